import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import pymc_lowrank as plr
from pymc_lowrank.likelihoods import find
from pymc_lowrank.likelihoods.negative_binomial import polya_gamma

pytestmark = pytest.mark.filterwarnings("ignore::pymc_lowrank.ConvergenceWarning")

FAMILIES = ["poisson", "negative_binomial"]
MADE = plr.synthetic.low_rank(80, 50, 2, random_seed=0)
COUNTS = np.random.default_rng(0).poisson(8 * np.exp(0.6 * MADE.truth))
TABLE = np.where(MADE.observed, COUNTS, np.nan)
RUN = {"max_rank": 6, "tune": 150, "draws": 50, "chains": 1, "random_seed": 1, "progressbar": False}
seeded = settings(max_examples=25, derandomize=True, deadline=None)


def cells(family, z, sd=0.5):
    one = np.ones((1, 1))
    return find(family)(np.atleast_2d(z), sd * one, 0.5 * one, one, {})


@pytest.mark.parametrize("family", FAMILIES)
def test_a_fit_finds_the_rank_and_draws_only_counts(family):
    fit = plr.complete(TABLE, likelihood=family, **RUN)
    drawn = np.array(fit.imputations(3, random_seed=0))
    assert fit.rank == 2
    assert (drawn >= 0).all() and (drawn == drawn.round()).all()
    assert np.std(np.log(fit.impute()[~MADE.observed] / 8) - 0.6 * MADE.truth[~MADE.observed]) < 0.2


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("value", [-1.0, 2.5, 1e9])
def test_a_value_that_is_no_count_is_named(family, value):
    with pytest.raises(ValueError, match=r"row 0, column 1 holds .*, but .* for counts"):
        plr.models.pmf([[1.0, value]], 1, likelihood=family)


def test_the_poisson_has_no_noise_level_to_vary():
    assert "col_noise" not in plr.models.pmf(TABLE, 1, likelihood="poisson").named_vars
    with pytest.raises(ValueError, match="noise must be one of 'shared'"):
        plr.models.pmf(TABLE, 1, likelihood="poisson", noise="col")


@pytest.mark.parametrize("family", FAMILIES)
def test_predictions_use_the_density_of_the_pymc_model(family):
    at, x = cells(family, np.linspace(-4, 6, 6)[:, None]), np.array([0, 3, 1, 0, 70, 900])
    expected = pm.logp(at.distribution(), x[:, None]).eval(mode="FAST_COMPILE")
    np.testing.assert_allclose(at.logpdf(x), expected, rtol=1e-6)
    np.testing.assert_allclose(at.cdf(x) - at.below(x), np.exp(expected), rtol=1e-5, atol=1e-12)
    np.testing.assert_allclose([at.mean(), at.variance()], at.law().stats())


@seeded
@given(st.sampled_from(FAMILIES), st.floats(-6, 12), st.floats(0, 3), st.floats(0.01, 0.99))
def test_a_quantile_is_the_least_count_that_reaches_its_level(family, centre, spread, level):
    at = cells(family, centre + spread * np.random.default_rng(0).normal(size=(3, 10)))
    x = at.summary([level])[:, 2]
    assert (at.cdf(x).mean(axis=1) >= level).all() and (at.below(x).mean(axis=1) < level).all()


@seeded
@given(st.floats(0.05, 500), st.floats(-25, 25))
def test_polya_gamma_draws_have_their_known_laplace_transform(shape, tilt):
    draws = polya_gamma(np.random.default_rng(0), np.array(shape), np.full(20_000, tilt))
    rate = 1 / draws.mean()
    expected = (np.cosh(tilt / 2) / np.cosh(np.sqrt(tilt**2 / 4 + rate / 2))) ** shape
    values = np.exp(-rate * draws)
    assert abs(values.mean() - expected) < 4.5 * stats.sem(values)


@pytest.mark.parametrize("tilt", [0, 1.9, 3.9, 7.9, 20])
def test_one_gamma_for_the_series_tail_keeps_the_skewness(tilt):
    scales = 2 / ((np.pi * (2 * np.arange(10**6) + 1)) ** 2 + tilt**2)
    head, tail = np.split(scales, [1 + int(tilt / 2)])
    third_cumulant = (head**3).sum() + (tail**2).sum() ** 2 / tail.sum()
    assert third_cumulant == pytest.approx((scales**3).sum(), rel=2e-3)


@pytest.mark.parametrize(("count", "sd"), [(2, 0.5), (2, 0.005), (5000, 0.5), (5000, 0.005)])
def test_the_targets_never_claim_far_more_precision_than_the_counts_give(count, sd):
    at, x = (
        cells("negative_binomial", np.full((50, 1), np.log(count) - 0.5), sd),
        np.full((50, 1), count),
    )
    weights = at.augment(x, np.random.default_rng(0)).weights
    assert weights.mean() < 5 + 2 * count / (1 + sd**2 * count)


@seeded
@given(st.floats(-3, 17), st.floats(-14, -10))
def test_a_vanishing_dispersion_gives_the_poisson(z, log_sd):
    at, limit = (cells(family, [z], 10**log_sd) for family in reversed(FAMILIES))
    x = np.floor(limit.mean() + limit.mean() ** 0.5)
    np.testing.assert_allclose(at.logpdf(x), limit.logpdf(x), atol=1e-5)
    np.testing.assert_allclose(at.cdf(x), limit.cdf(x), atol=1e-4)


@pytest.mark.parametrize("alpha", [0.1, 9_999, 10_001, 1e6])
def test_the_density_is_the_same_on_both_sides_of_its_shortcuts(alpha):
    at, x = cells("negative_binomial", np.full((5, 1), 3.0), alpha**-0.5), [0, 1, 16, 17, 5000]
    np.testing.assert_allclose(at.logpdf(x), at.law().logpmf(np.c_[x]), rtol=1e-8)


def test_polya_gamma_draws_refuse_a_tilt_that_is_not_finite():
    with pytest.raises(FloatingPointError, match="not finite"):
        polya_gamma(np.random.default_rng(0), np.ones(1), np.full(1, np.nan))


def test_one_count_at_the_limit_does_not_stop_the_sampler():
    table = TABLE.copy()
    table[3, 3] = 1e8
    fit = plr.complete(table, likelihood="poisson", **RUN | {"tune": 300})
    errors = np.log(fit.impute() / 8) - 0.6 * MADE.truth
    assert np.median(np.abs(errors[~MADE.observed])) < 0.2
