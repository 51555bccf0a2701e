import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import isotonic_regression, lsq_linear

from pymc_lowrank.baselines import lpav


def quadratic_programme(z, x, weights, lipschitz):
    """Solve for the first value and the bounded rises with a general active-set solver."""
    knots = np.unique(z)
    design = (z[:, None] >= knots) * np.sqrt(weights)[:, None]
    bounds = np.r_[-np.inf, np.zeros(len(knots) - 1)], np.r_[np.inf, lipschitz * np.diff(knots)]
    rises = lsq_linear(design, x * np.sqrt(weights), bounds, "bvls", tol=1e-15, max_iter=10_000).x
    return (z[:, None] >= knots) @ rises


SHAPES = {
    "noise": lambda z, rng: rng.normal(size=len(z)),
    "noisy curve": lambda z, rng: np.tanh(3 * z) + 0.2 * rng.normal(size=len(z)),
    "increasing": lambda z, rng: z**3,
    "decreasing": lambda z, rng: -z,
    "saw-tooth": lambda z, rng: np.argsort(np.argsort(z)) % 2 * 5.0,
    "constant": lambda z, rng: np.full(len(z), 2.5),
    "one outlier": lambda z, rng: 1e3 * (np.arange(len(z)) == 3),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("lipschitz", [1e-3, 1.0, 100.0])
@pytest.mark.parametrize("decimals", [1, 12], ids=["ties", "distinct"])
def test_equals_a_general_solver(shape, lipschitz, decimals):
    rng = np.random.default_rng(0)
    z = rng.normal(size=80).round(decimals)
    x, weights = SHAPES[shape](z, rng), np.exp(2 * rng.normal(size=80))
    expected = quadratic_programme(z, x, weights, lipschitz)
    np.testing.assert_allclose(lpav(z, x, lipschitz, weights), expected, rtol=0, atol=1e-7)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(-3, 3), st.integers(1, 4)), min_size=1),
    st.sampled_from([0.25, 1.0, 8.0]),
)
def test_equals_a_general_solver_where_breakpoints_coincide(points, lipschitz):
    z, x, weights = np.array(points, float).T
    expected = quadratic_programme(z, x, weights, lipschitz)
    np.testing.assert_allclose(lpav(z, x, lipschitz, weights), expected, rtol=0, atol=1e-7)


@pytest.mark.parametrize("lipschitz", [1e12, np.inf])
def test_becomes_isotonic_regression_as_the_bound_grows(lipschitz):
    rng = np.random.default_rng(1)
    z = np.sort(rng.normal(size=20_000))
    x, weights = z + rng.normal(size=len(z)), rng.uniform(0.1, 2, len(z))
    expected = isotonic_regression(x, weights=weights).x
    np.testing.assert_allclose(lpav(z, x, lipschitz, weights), expected, rtol=0, atol=1e-7)


def test_a_long_fit_meets_the_optimality_conditions():
    rng = np.random.default_rng(2)
    z = np.sort(rng.uniform(-3, 3, 100_000))
    x = np.tanh(2 * z) + rng.normal(size=len(z))
    fitted = lpav(z, x)
    rise, allowed, pull = np.diff(fitted), np.diff(z), np.cumsum(x - fitted)
    assert rise.min() >= 0 and (rise - allowed).max() < 1e-12
    assert abs(pull[-1]) < 1e-6
    assert rise[pull[:-1] > 1e-6].max() < 1e-12
    assert (allowed - rise)[pull[:-1] < -1e-6].max() < 1e-12


def test_a_zero_bound_gives_the_weighted_mean():
    np.testing.assert_allclose(lpav([2, 0, 1], [9, 1, 2], 0, weights=[1, 1, 2]), 3.5)


def test_no_points_give_no_values():
    assert lpav([], []).shape == (0,)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1], [0, np.nan]), r"x\[1\] is nan"),
        (([0, 1], np.ma.array([0, 1], mask=[1, 0])), r"x\[0\] is nan"),
        (([0, 1], [0]), "x has 1 values"),
        (([[0, 1]], [0, 1]), "one-dimensional"),
        (([0, 1], [0, 1], -1), "lipschitz"),
        (([0, 1], [0, 1], 1, [1, 0]), r"weights\[1\]"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        lpav(*arguments)
