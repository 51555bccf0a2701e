"""What all baselines share beyond the contract of every fit: tuning, options and reporting."""

import pickle
import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from pymc_lowrank._warnings import ConvergenceWarning
from pymc_lowrank.baselines import HASI, M3F, MMC, RelaxedMAP, SoftImpute
from pymc_lowrank.baselines.search import Search, Solution
from pymc_lowrank.synthetic import low_rank, power_law

DATA = low_rank(70, 50, 3, noise=0.5, random_seed=0)
METHODS = [SoftImpute, HASI, RelaxedMAP, M3F, MMC]
SET = {
    "als": SoftImpute(5.0, max_rank=3),
    "svd": SoftImpute(5.0, max_rank=3, solver="svd"),
    "hasi": HASI(5.0, max_rank=3, beta=50.0),
    "relaxed": RelaxedMAP(5.0, max_rank=3),
    "m3f": M3F(5.0, max_rank=3),
    "mmc-c": MMC(3, penalty=5.0),
    "mmc-ls": MMC(3, penalty=5.0, method="least-squares"),
}


def rmse(fit):
    return np.sqrt(np.mean((fit.impute() - DATA.truth)[~DATA.observed] ** 2))


@pytest.mark.parametrize("method", METHODS)
def test_the_settings_chosen_are_about_the_best_and_can_be_reused(method):
    fit = method(random_seed=0).fit(DATA.matrix)
    assert fit.rank_ == 3 and fit.converged_ and len(fit.validation_) > 5
    again = method(**fit.settings_, random_seed=0).fit(DATA.matrix)
    assert again.validation_.empty and rmse(again) == pytest.approx(rmse(fit), rel=0.02)
    for factor in (0.25, 4):
        other = replace(again, penalty=factor * again.penalty).fit(DATA.matrix)
        assert rmse(fit) < 1.05 * rmse(other)


def test_one_seed_gives_one_result_whatever_is_monitored():
    first = MMC(random_seed=1).fit(DATA.matrix)
    second = MMC(random_seed=1).fit(DATA.matrix, monitor=DATA.test)
    np.testing.assert_array_equal(first.impute(), second.impute())
    pd.testing.assert_frame_equal(first.validation_, second.validation_)


@pytest.mark.parametrize("name", SET)
def test_stopping_early_is_reported(name):
    with pytest.warns(ConvergenceWarning, match="after 2 iterations"):
        fit = replace(SET[name], max_iter=2).fit(DATA.matrix)
    assert not fit.converged_


@pytest.mark.filterwarnings("ignore::pymc_lowrank._warnings.ConvergenceWarning")
@pytest.mark.parametrize("name", [*SET, "one-step"])
def test_memory_grows_with_the_observations_and_not_the_matrix(name):
    data = power_law(20_000, 10_000, 20_000, 2, random_seed=0)
    baseline = replace(SET.get(name, MMC(3, method="one-step")), max_iter=2, random_seed=0)
    baseline.fit(DATA.matrix)  # compiles
    tracemalloc.start()
    try:
        baseline.fit(data).predict(data.rows, data.cols)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20_000 * 10_000 / 4


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "matrix",
    [[[2.0]], [[1.0, np.nan, 3.0]], [[1.0], [np.nan], [0.0]], np.zeros((4, 3)), np.eye(2)],
    ids=["one cell", "one row", "one column", "zeros", "full"],
)
def test_the_smallest_tables_are_completed_within_reason(method, matrix):
    fit = method(random_seed=0).fit(matrix)
    rows, cols = np.indices(np.shape(matrix)).reshape(2, -1)
    assert np.abs(fit.predict(rows, cols) - np.nanmean(matrix)).max() <= 2


@pytest.mark.parametrize("name", SET)
def test_an_unknown_label_is_a_row_with_no_data_on_request(name):
    fit = replace(SET[name], random_seed=0).fit(np.vstack([DATA.matrix, np.full(50, np.nan)]))
    with pytest.raises(KeyError, match="Unknown row label 'new'"):
        fit.predict("new", range(50))
    guess = fit.predict("new", range(50), unknown="prior")
    np.testing.assert_allclose(guess, fit.predict(70, range(50)), atol=0.05)


def test_a_fit_survives_pickling():
    fit = M3F(5.0, max_rank=3).fit(DATA.matrix)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).impute(), fit.impute())


def test_predicting_before_fitting_says_so():
    with pytest.raises(RuntimeError, match="not fitted"):
        SoftImpute().predict(0, 0)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        (SoftImpute, {"penalty": -1}, "penalty must be a positive number"),
        (SoftImpute, {"penalty": np.nan}, "penalty must be"),
        (SoftImpute, {"solver": "qr"}, "solver must be one of"),
        (SoftImpute, {"max_rank": 2.5}, "max_rank must be an integer of at least 1"),
        (SoftImpute, {"validation_share": 1}, "validation_share"),
        (SoftImpute, {"max_iter": None}, "max_iter must be"),
        (HASI, {"beta": 0}, "beta must be"),
        (RelaxedMAP, {"penalty": [1, 2], "max_rank": 3}, "2 penalties"),
        (M3F, {"max_levels": 1}, "max_levels"),
        (MMC, {"rank": 0}, "rank must be an integer of at least 1"),
        (MMC, {"lipschitz": None}, "lipschitz must be"),
        (MMC, {"method": "one-step", "step": 1}, "no step"),
    ],
)
def test_a_bad_option_is_named(method, options, message):
    with pytest.raises(ValueError, match=message):
        method(**options)


def test_the_search_leaves_a_tiny_penalty_that_only_suited_small_ranks():
    # Errors by hand: rank 1 likes no penalty, and higher ranks need one beyond a flat stretch.
    def solve(settings, start):
        rank, penalty = settings.values()
        error = 1 + penalty / 10 if rank == 1 else 2 if penalty < 1e-2 else 0.5 + (rank != 3) / 10
        return Solution(SimpleNamespace(rmse=lambda _: error), settings, [], True)

    search = Search(solve, None, top_penalty=1.0)
    search.grow({"rank": None, "penalty": 0.5}, "rank", 10)
    assert search.best.settings["rank"] == 3
