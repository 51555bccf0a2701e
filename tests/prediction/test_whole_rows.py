"""Completed tables and top-N lists, against dense sums."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from traces import LIKELIHOODS, dense, every_cell, expected, fake_trace

from pymc_lowrank import _memory
from pymc_lowrank.results import whole_rows
from pymc_lowrank.results.fit import Fit


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("uneven_noise", [False, True])
@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_impute_fills_in_the_posterior_mean(likelihood, uneven_noise, dtype):
    idata, data = fake_trace(likelihood, uneven_noise=uneven_noise, dtype=dtype)
    table, wanted = Fit(idata, data).impute(), expected(idata).mean(-1)
    wanted[data.rows, data.cols] = data.values
    np.testing.assert_allclose(table, wanted, atol=1e-5)
    np.testing.assert_array_equal(table[data.rows, data.cols], data.values)


@pytest.mark.parametrize("likelihood", ["normal", "monotone"])
def test_impute_keeps_its_digits_far_from_zero(likelihood):
    idata, data = fake_trace(likelihood, constants={"loc": ("col", np.full(9, 1e9 + 7))})
    table, wanted = Fit(idata, data).impute(), expected(idata).mean(-1)
    wanted[data.rows, data.cols] = data.values
    np.testing.assert_allclose(table, wanted, rtol=0, atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"quantile": 0.1}, {"quantile": 0.9, "noise": True}])
@pytest.mark.parametrize("likelihood", ["normal", "monotone", "ordinal"])
def test_top_n_lists_the_best_unseen_cells_in_order(likelihood, options, monkeypatch):
    monkeypatch.setattr(whole_rows, "_PRODUCT_BLOCK", 150)
    monkeypatch.setattr(whole_rows, "_CELL_BLOCK", 100)
    idata, data = fake_trace(likelihood, shape=(12, 30))
    fit = Fit(idata, data)
    column = {None: "mean", 0.1: "lower", 0.9: "upper"}[options.get("quantile")]
    scores = fit.predict(*every_cell(data), 0.8, noise=options.get("noise", False))[column]
    scores = scores.to_numpy(copy=True).reshape(data.shape)
    scores[data.rows, data.cols] = -np.inf
    top = fit.top_n(3, **options)
    assert list(top["rank"]) == [1, 2, 3] * 12
    np.testing.assert_allclose(top["score"], -np.sort(-scores)[:, :3].ravel(), atol=1e-5)
    np.testing.assert_allclose(top["score"], scores[top["row"], top["col"]], atol=1e-5)


def test_top_n_of_some_rows_gives_all_their_candidates_if_there_are_few():
    idata, data = fake_trace()
    fit = Fit(idata, data)
    top = fit.top_n(100, [7, 2])
    assert list(top["row"].unique()) == [7, 2]
    assert set(top["col"][top["row"] == 2]) == set(range(9)) - set(data.cols[data.rows == 2])
    assert len(fit.top_n(100, [7, 2], exclude_seen=False)) == 18
    assert fit.top_n(3, []).empty


def test_an_imputation_takes_all_its_cells_from_one_draw():
    idata, data = fake_trace()
    idata["posterior"]["sigma"] = 1e-9 * idata["posterior"]["sigma"]
    draws = np.array([data.fill(draw) for draw in np.moveaxis(expected(idata), -1, 0)])
    tables = Fit(idata, data).imputations(8, random_seed=0)
    distances = np.array([np.abs(draws - table).max(axis=(1, 2)) for table in tables])
    assert distances.min(axis=1).max() < 1e-6
    assert len(set(distances.argmin(axis=1))) == 8


def test_imputations_carry_each_cell_s_own_noise():
    idata, data = fake_trace()
    tables = np.dstack(Fit(idata, data).imputations(40, random_seed=0))
    scale = idata["constant_data"]["scale"].values[:, None]
    noise = (tables - expected(idata)) / (scale * dense(idata)[1])
    missing = np.isnan(data.fill(np.full(data.shape, np.nan)))
    assert stats.kstest(noise[missing].ravel(), "norm").pvalue > 1e-3


def test_imputations_of_classes_are_classes_and_repeat_with_the_seed():
    fit = Fit(fake_trace("ordinal")[0])
    first, second = fit.imputations(2, random_seed=1)
    assert set(np.unique(first)) == {1, 2, 4, 5}
    assert not first.equals(second)
    pd.testing.assert_frame_equal(fit.imputations(2, random_seed=1)[0], first)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.imputations(41), "imputations.* from 1 to 40"),
        (lambda fit: fit.imputations(2.5), "imputations.* from 1 to 40"),
        (lambda fit: fit.top_n(0), "at least 1"),
        (lambda fit: fit.top_n(quantile=10), "between 0 and 1"),
        (lambda fit: fit.impute(extra=[1, 2]), "must be a function"),
    ],
)
def test_a_wrong_request_is_refused_with_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(Fit(fake_trace()[0]))


def test_a_table_too_large_for_memory_is_refused_with_its_size(monkeypatch):
    fit = Fit(fake_trace()[0])
    monkeypatch.setattr(_memory, "available", lambda: 500)
    with pytest.raises(MemoryError, match="12 x 9 would take 864 bytes"):
        fit.impute()
