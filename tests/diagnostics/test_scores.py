import warnings

import arviz as az
import numpy as np
import pandas as pd
import pytest
from diagnostics.planted import planted
from scipy import stats
from traces import dense, fake_trace

from pymc_lowrank import Observations, baselines, diagnostics, synthetic
from pymc_lowrank.data.limits import limit_at
from pymc_lowrank.results.posterior import Posterior

CENSORED = {"traits": ["censored"], "constants": {"upper": ((), 0.5)}}


def simulate(idata, size, stretch=1.0):
    """Draw test values from the fit's own predictive distribution, or a wider one."""
    posterior, rng = Posterior(idata), np.random.default_rng(1)
    rows, cols = (rng.integers(side, size=size) for side in posterior.shape)
    limits = (limit_at(posterior.limit(side), cols) for side in ("lower", "upper"))
    at = posterior.censor(posterior.at(rows, cols), *limits)
    values = at.sample(rng)[np.arange(size), rng.integers(posterior.samples, size=size)]
    if stretch != 1:
        values = at.average() + stretch * (values - at.average())
    data = posterior.observations
    return Observations(rows, cols, values, data.row_labels, data.col_labels)


def test_scores_match_the_closed_forms_of_a_normal():
    idata, left, right = planted((60, 40), spread=0, draws=100)
    idata["posterior"]["sigma"].values[:] = 2.0
    test = simulate(idata, 2000)
    t = (test.values - (left * [60, 40] @ right.T)[test.rows, test.cols]) / 2
    found = diagnostics.score(idata, test, prob=0.8, value_range=(1, 5))
    mae, normal = 2 * np.abs(t).mean(), stats.norm
    expected = {"rmse": 2 * np.sqrt(np.mean(t**2)), "mae": mae, "nmae": mae / 4}
    expected["log_density"] = normal.logpdf(t).mean() - np.log(2)
    expected["coverage"] = np.mean(np.abs(t) < normal.ppf(0.9))
    assert found.drop("crps").to_dict() == pytest.approx(expected)
    cells = diagnostics.score_cells(idata, test)
    np.testing.assert_allclose(cells["pit"], normal.cdf(t))
    errors = cells["crps"] - 2 * (t * (2 * normal.cdf(t) - 1) + 2 * normal.pdf(t) - np.pi**-0.5)
    assert abs(errors.mean()) < 4 * errors.sem()
    assert found["crps"] == pytest.approx(cells["crps"].mean())


@pytest.mark.parametrize(
    ("likelihood", "options"),
    [(name, {}) for name in ("normal", "student_t", "monotone", "binary", "ordinal")]
    + [("normal", CENSORED)],
)
def test_a_calibrated_fit_has_uniform_pit_and_nominal_coverage(likelihood, options):
    idata, _ = fake_trace(likelihood, **options)
    test = simulate(idata, 4000)
    assert stats.kstest(diagnostics.score_cells(idata, test)["pit"], "uniform").pvalue > 1e-3
    assert abs(diagnostics.score(idata, test)["coverage"] - 0.9) < 4 * np.sqrt(0.09 / 4000)


def test_an_overconfident_fit_is_caught():
    idata, _ = fake_trace()
    test = simulate(idata, 2000, stretch=1.5)
    assert diagnostics.score(idata, test)["coverage"] < 0.8
    assert stats.kstest(diagnostics.score_cells(idata, test)["pit"], "uniform").pvalue < 1e-6


def test_test_values_are_matched_by_label():
    idata, *_ = planted(draws=5)
    test = simulate(idata, 50)
    lines = test.to_frame().iloc[::-1]
    again = Observations.from_long(lines, "row", "col", "value")
    assert diagnostics.score(idata, again)["rmse"] == pytest.approx(
        diagnostics.score(idata, test)["rmse"]
    )
    with pytest.raises(KeyError, match="'new'"):
        diagnostics.score(idata, pd.DataFrame({"c0": [1.0]}, ["new"]))


def test_a_baseline_gets_the_point_scores_alone():
    data = synthetic.low_rank(20, 15, 2, random_seed=0)
    baseline, test = baselines.SoftImpute(1.0, random_seed=0).fit(data.train), data.test
    found = diagnostics.score(baseline, test)
    assert found["mae"] == pytest.approx(
        np.abs(baseline.predict(test.rows, test.cols) - test.values).mean()
    )
    assert list(found.dropna().index) == ["rmse", "mae", "nmae"]


@pytest.mark.parametrize("options", [{"prob": 90}, {"value_range": (5, 1)}, {"value_range": 0}])
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        diagnostics.score(*fake_trace(), **options)


def test_pointwise_log_likelihood_is_in_the_datas_units():
    idata, data = fake_trace()
    z, sd = (values[data.rows, data.cols] for values in dense(idata))
    loc, scale = (idata["constant_data"][name].values[data.cols, None] for name in ("loc", "scale"))
    expected = stats.norm.logpdf(data.values[:, None], loc + scale * z, scale * sd)
    found = diagnostics.log_likelihood(idata, max_cells=20)["log_likelihood"]["x"]
    assert found.shape == (2, 20, 20)
    np.testing.assert_allclose(found.values.reshape(40, 20).T, expected[found["cell"]])


def test_chunked_loo_is_arvizs_and_feeds_compare():
    good, poor = planted(spread=0.005)[0], planted(spread=0.005)[0]
    poor["posterior"]["U"].values[:] *= 0.5
    with warnings.catch_warnings(action="error"):
        ours = diagnostics.loo(good, max_cells=300)
    theirs = az.loo(diagnostics.log_likelihood(good, max_cells=300), pointwise=True)
    assert (ours.elpd, ours.se, ours.p) == pytest.approx((theirs.elpd, theirs.se, theirs.p), 1e-3)
    np.testing.assert_allclose(ours.pareto_k, theirs.pareto_k)
    table = az.compare({"poor": diagnostics.log_likelihood(poor, max_cells=300), "good": ours})
    assert list(table.index) == ["good", "poor"]


def test_loo_warns_of_high_pareto_k_and_copes_with_certain_cells():
    with pytest.warns(UserWarning, match="Pareto k is above"):
        assert diagnostics.loo(planted(spread=0.2)[0], max_cells=100).warning
    idata, _ = fake_trace(draws=50, traits=["censored"], constants={"upper": ((), -1e3)})
    assert diagnostics.loo(idata).elpd == 0
