import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pymc_lowrank import Observations
from pymc_lowrank.baselines import HASI, RelaxedMAP, SoftImpute
from pymc_lowrank.synthetic import low_rank

PLAIN = {"offsets": False, "standardize": False, "tol": 1e-11, "max_iter": 20_000, "random_seed": 0}
MATRIX = low_rank(30, 20, 3, noise=0.5, missing=0.4, random_seed=0).matrix


def dense(fit):
    u, d, v = fit.factors_
    return (u * d) @ v.T


def objective(z, penalty):
    return np.nansum((MATRIX - z) ** 2) / 2 + penalty * np.linalg.norm(z, "nuc")


def threshold_repeatedly(thresholds, z=None):
    """The published iteration, on the dense matrix."""
    z = np.zeros(MATRIX.shape) if z is None else z
    for _ in range(5000):
        u, d, vt = np.linalg.svd(np.where(np.isnan(MATRIX), z, MATRIX), full_matrices=False)
        z, before = (u * np.maximum(d - thresholds(np.linalg.svdvals(z)), 0)) @ vt, z
        if np.abs(z - before).max() < 1e-10:
            return z
    raise AssertionError("The reference did not converge.")


@pytest.mark.parametrize("solver", ["als", "svd"])
@pytest.mark.parametrize("penalty", [1.0, 6.0])
def test_soft_impute_solves_the_nuclear_norm_problem(solver, penalty):
    expected = threshold_repeatedly(lambda d: penalty)
    fit = SoftImpute(penalty, solver=solver, **PLAIN).fit(MATRIX)
    np.testing.assert_allclose(dense(fit), expected, atol=2e-3)
    assert fit.rank_ == np.linalg.matrix_rank(expected, tol=1e-6)
    assert fit.history_["objective"].iloc[-1] == pytest.approx(objective(expected, penalty))


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.integers(1, 8), st.integers(1, 8), st.floats(0.1, 5), st.sampled_from(["als", "svd"]))
def test_a_full_matrix_has_its_singular_values_thresholded(m, n, penalty, solver):
    matrix = np.random.default_rng([m, n]).normal(size=(m, n))
    u, d, vt = np.linalg.svd(matrix, full_matrices=False)
    fit = SoftImpute(penalty, solver=solver, **PLAIN).fit(matrix)
    np.testing.assert_allclose(dense(fit), (u * np.maximum(d - penalty, 0)) @ vt, atol=1e-3)


@pytest.mark.parametrize("solver", ["als", "svd"])
def test_seeing_every_cell_twice_halves_the_penalty(solver):
    once = Observations.from_matrix(MATRIX)
    twice = once.subset(np.tile(np.arange(len(once)), 2))
    fit = SoftImpute(8.0, solver=solver, **PLAIN).fit(twice)
    np.testing.assert_allclose(dense(fit), threshold_repeatedly(lambda d: 4.0), atol=2e-3)


def test_the_solvers_agree_when_there_are_offsets():
    shifted = MATRIX + np.arange(30)[:, None] / 10 + np.arange(20) % 3
    options = PLAIN | {"offsets": True}
    als, svd = (SoftImpute(3.0, solver=name, **options).fit(shifted) for name in ("als", "svd"))
    np.testing.assert_allclose(als.impute(), svd.impute(), atol=2e-3)


def test_the_path_gives_the_separate_fits_in_the_order_asked():
    penalties = [3.0, 12.0, 1e3, 6.0]
    path = SoftImpute(**PLAIN).path(MATRIX, penalties)
    assert [fit.penalty for fit in path] == penalties
    for fit in path:
        expected = threshold_repeatedly(lambda d, fit=fit: fit.penalty)
        np.testing.assert_allclose(dense(fit), expected, atol=2e-3)


def test_each_fit_of_the_path_starts_from_the_one_before():
    first, second = SoftImpute(**PLAIN).path(MATRIX, [3.0, 3.0])
    assert len(second.history_) - len(first.history_) <= 5 < len(first.history_)


@pytest.mark.parametrize("solver", ["als", "svd"])
def test_hasi_follows_the_published_iteration(solver):
    start = threshold_repeatedly(lambda d: 5.0)
    expected = threshold_repeatedly(lambda d: 5.0 * 10 / (10 + d), start)
    fit = HASI(5.0, beta=10.0, solver=solver, **PLAIN).fit(MATRIX)
    np.testing.assert_allclose(dense(fit), expected, atol=2e-3)
    assert fit.factors_[1][0] > np.linalg.norm(start, 2) + 1


def test_hasi_with_a_large_beta_is_soft_impute():
    fit = HASI(3.0, beta=1e9, **PLAIN).fit(MATRIX)
    np.testing.assert_allclose(dense(fit), threshold_repeatedly(lambda d: 3.0), atol=2e-3)


@pytest.mark.parametrize("penalty", [1.0, 6.0])
def test_the_relaxed_problem_has_the_nuclear_norm_problems_value_and_solution(penalty):
    expected = threshold_repeatedly(lambda d: penalty)
    fit = RelaxedMAP(penalty, max_rank=16, **PLAIN).fit(MATRIX)
    u, d, v = fit.factors_
    assert d.min() >= 0
    assert max(np.linalg.norm(side, axis=0).max() for side in (u, v)) <= 1 + 1e-6
    relaxed_value = np.nansum((MATRIX - dense(fit)) ** 2) / 2 + penalty * d.sum()
    assert relaxed_value == pytest.approx(objective(expected, penalty), rel=1e-6)
    np.testing.assert_allclose(dense(fit), expected, atol=5e-3)
    assert fit.rank_ == np.linalg.matrix_rank(expected, tol=1e-6)


def test_each_relaxed_component_balances_its_own_penalty():
    penalties = np.array([1.0, 2.0, 4.0, 50.0])
    fit = RelaxedMAP(penalties, **PLAIN).fit(MATRIX)
    (u, d, v), residual = fit.factors_, np.nan_to_num(MATRIX - dense(fit))
    assert d[2] > 1 and d[3] < 1e-6
    np.testing.assert_allclose((residual @ v)[:, :3], (u * penalties)[:, :3], atol=5e-3)
    np.testing.assert_allclose((residual.T @ u)[:, :3], (v * penalties)[:, :3], atol=5e-3)
