"""Predictions from hand-made traces, against the same sums done the slow plain way."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp
from traces import LIKELIHOODS, every_cell, expected, fake_trace, flat, recorded_cdf

from pymc_lowrank import likelihoods
from pymc_lowrank.data.observations import Observations
from pymc_lowrank.results import posterior, trace
from pymc_lowrank.results.fit import Fit

CONTINUOUS = ["normal", "student_t", "monotone"]


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_the_mean_averages_products_of_factors(likelihood):
    idata, data = fake_trace(likelihood)
    table = Fit(idata).predict(*every_cell(data))
    assert list(table) == ["mean", "sd", "lower", "upper"]
    np.testing.assert_allclose(table["mean"], expected(idata).mean(-1).ravel(), atol=1e-6)


@pytest.mark.parametrize("uneven_noise", [False, True])
@pytest.mark.parametrize("likelihood", CONTINUOUS)
def test_intervals_are_quantiles_of_the_mixture_over_draws(likelihood, uneven_noise):
    idata, data = fake_trace(likelihood, uneven_noise=uneven_noise)
    table = Fit(idata).predict(*every_cell(data), prob=0.8)
    for end, level in ("lower", 0.1), ("upper", 0.9):
        reached = recorded_cdf(idata, table[end].to_numpy().reshape(data.shape)).mean(-1)
        np.testing.assert_allclose(reached, level, atol=2e-5)


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_simulated_observations_have_the_stated_mean_and_sd(likelihood):
    idata, _ = fake_trace(likelihood)
    if likelihood == "student_t":
        idata["posterior"]["nu"] = idata["posterior"]["nu"] + 8  # so that the variance settles
    fit, rng = Fit(idata), np.random.default_rng(0)
    stated = fit.predict(2, 3).iloc[0]
    values = fit.posterior.at(np.full(2000, 2), np.full(2000, 3)).sample(rng).ravel()
    squares = (values - stated["mean"]) ** 2
    assert abs(values.mean() - stated["mean"]) < 4 * stats.sem(values)
    assert abs(squares.mean() - stated["sd"] ** 2) < 4 * stats.sem(squares)


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_without_noise_it_describes_the_expected_value(likelihood):
    idata, data = fake_trace(likelihood)
    table = Fit(idata).predict(*every_cell(data), noise=False)
    draws = expected(idata).reshape(len(table), -1)
    np.testing.assert_allclose(table["sd"], draws.std(axis=1), atol=1e-9)
    np.testing.assert_allclose(table["upper"], np.quantile(draws, 0.95, 1, method="weibull"))


@pytest.mark.parametrize("likelihood", ["binary", "ordinal"])
def test_class_probabilities_are_probit_masses(likelihood):
    idata, data = fake_trace(likelihood)
    fit, cells = Fit(idata), every_cell(data)
    table = fit.probabilities(*cells)
    assert list(table) == np.unique(data.values).tolist()
    for level, cumulative in table.cumsum(axis=1).items():
        wanted = recorded_cdf(idata, np.full(data.shape, level)).mean(-1).ravel()
        np.testing.assert_allclose(cumulative, wanted, atol=1e-6)
        masses = np.exp(fit.posterior.at(*cells).logpdf(np.full(len(table), level)))
        np.testing.assert_allclose(masses.mean(axis=1), table[level], atol=1e-6)
    ends = fit.predict(*cells, prob=0.8)
    inside = (table.columns.values >= ends[["lower"]].values) & (
        table.columns.values <= ends[["upper"]].values
    )
    assert (table.where(inside).sum(axis=1) >= 0.8).all()


@pytest.mark.parametrize("likelihood", CONTINUOUS)
def test_the_density_is_the_slope_of_the_distribution(likelihood):
    idata, data = fake_trace(likelihood)
    x = expected(idata).mean(-1) + 0.3
    slope = (recorded_cdf(idata, x + 1e-6) - recorded_cdf(idata, x - 1e-6)).mean(-1) / 2e-6
    logs = Fit(idata).posterior.at(*every_cell(data)).logpdf(x.ravel())
    np.testing.assert_allclose(np.exp(logsumexp(logs, 1)) / 40, slope.ravel(), rtol=1e-5)


def test_a_censored_value_has_the_mass_beyond_its_limit_and_predictions_do_not_stop_there():
    upper = np.linspace(-1, 1, 9)
    idata, data = fake_trace(traits=["censored"], constants={"upper": ("col", upper)})
    fit = Fit(idata)
    at = fit.posterior.at_observed()
    beyond = 1 - recorded_cdf(idata, np.broadcast_to(upper, data.shape))[data.rows, data.cols]
    np.testing.assert_allclose(np.exp(at.logpdf(upper[data.cols])), beyond, atol=1e-12)
    assert (at.sample(np.random.default_rng(0)) <= upper[data.cols, None]).all()
    assert (fit.predict(data.rows, data.cols)["mean"] > upper[data.cols]).any()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.floats(1e-3, 1e3), st.floats(0.001, 0.999), st.booleans(), st.integers(0, 99))
def test_quantiles_are_found_however_far_apart_the_draws_are(spread, level, heavy, seed):
    rng = np.random.default_rng(seed)
    centre, sd = spread * rng.normal(size=(3, 8)), rng.lognormal(size=(3, 8))
    family, one = likelihoods.find("student_t" if heavy else "normal"), np.ones((1, 1))
    cells = family(centre, sd, 0 * one, one, {"nu": rng.uniform(1, 9, 8)})
    assert cells.cdf(cells.summary([level])[:, 2]).mean(axis=1) == pytest.approx(level, abs=2e-4)


def test_results_do_not_depend_on_how_the_work_is_cut_up(monkeypatch):
    idata, data = fake_trace()
    rows, cols = np.random.default_rng(0).integers(9, size=(2, 300))
    whole, table = Fit(idata).predict(rows, cols), Fit(idata, data).impute()
    monkeypatch.setattr(posterior, "_PIECE", 200)
    monkeypatch.setattr(posterior, "_PASS_BYTES", 1)
    monkeypatch.setattr(trace, "_BLOCK_BYTES", 2000)
    pd.testing.assert_frame_equal(Fit(idata).predict(rows, cols), whole)
    np.testing.assert_allclose(Fit(idata, data).impute(), table)


def test_one_label_pairs_with_many_and_a_series_lends_its_index():
    fit = Fit(fake_trace()[0])
    cols = pd.Series([4, 1, 4], index=list("xyz"))
    table = fit.predict(3, cols)
    assert list(table.index) == ["x", "y", "z"]
    np.testing.assert_allclose(table, fit.predict([3, 3, 3], [4, 1, 4]))
    assert fit.predict([], []).shape == (0, 4)


def test_hand_written_terms_must_be_given_and_are_added_on_the_working_scale():
    idata, data = fake_trace(traits=["extra_terms"])
    fit, scale = Fit(idata, data), idata["constant_data"]["scale"].values
    for call in (lambda: fit.predict(0, 0)), fit.impute, fit.top_n:
        with pytest.raises(ValueError, match="hand-written terms"):
            call()
    rows, cols = every_cell(data)
    slope, covariate = idata["posterior"]["sigma"], xr.DataArray(rows - cols, dims="cell")
    base = fit.predict(rows, cols, extra=0)["mean"]
    wanted = base + scale[cols] * float(slope.mean()) * (rows - cols)
    np.testing.assert_allclose(fit.predict(rows, cols, extra=slope * covariate)["mean"], wanted)
    filled = fit.impute(extra=lambda i, j: np.outer(np.subtract(i, j), flat(idata, "sigma")))
    np.testing.assert_allclose(filled, data.fill(wanted.to_numpy().reshape(data.shape)))


def test_the_link_ignores_a_stretch_of_z_that_it_makes_up_for():
    idata, _ = fake_trace("monotone")
    stretched = idata.copy(deep=True)
    for name in "d", "row_offset", "col_offset":
        stretched["posterior"][name] = 3 * idata["posterior"][name]
    stretched["constant_data"]["link_knots"] = 3 * idata["constant_data"]["link_knots"]
    link = Fit(idata).link(col=2)
    pd.testing.assert_frame_equal(Fit(stretched).link(col=2), link)
    assert link["mean"].is_monotonic_increasing
    assert (link["lower"] < link["upper"]).all()
    assert link["mean"].iloc[0] < np.median(expected(idata)[:, 2]) < link["mean"].iloc[-1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.predict(0, 0, prob=90), "prob must lie between 0 and 1"),
        (lambda fit: fit.predict([0, 1], [0, 1, 2]), "in pairs"),
        (lambda fit: fit.predict(0, 0, unknown="mean"), "unknown must be"),
        (lambda fit: fit.predict(0, [0, 1], extra=[1, 2, 3]), "`extra` has shape"),
        (lambda fit: fit.probabilities(0, 0), "binary"),
        (lambda fit: fit.link(), "monotone"),
        (lambda fit: Fit(xr.DataTree()), "not the trace of a low-rank model"),
        (lambda fit: Fit(fit.idata, Observations.from_matrix([[1]])), r"\(12, 9\) matrix"),
    ],
)
def test_a_wrong_request_is_refused_with_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(Fit(fake_trace()[0]))
