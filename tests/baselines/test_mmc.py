import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.special import expit

from pymc_lowrank import Observations
from pymc_lowrank._warnings import ConvergenceWarning
from pymc_lowrank.baselines import MMC, DivergenceError, SoftImpute, lpav
from pymc_lowrank.baselines.link import MAX_KNOTS, IsotonicLink
from pymc_lowrank.synthetic import low_rank


def logistic(steepness):
    return low_rank(300, 200, 5, noise=0, missing=0.65, steepness=steepness, random_seed=0)


def rmse(fit, data):
    return np.sqrt(np.mean((fit.impute() - data.truth)[~data.observed] ** 2))


def with_replacement(matrix, size, rng):
    rows, cols = (rng.integers(length, size=size) for length in matrix.shape)
    return Observations(rows, cols, matrix[rows, cols], *map(range, matrix.shape))


def everywhere(fit, shape):
    return fit.predict(*np.indices(shape).reshape(2, -1)).reshape(shape)


@pytest.fixture(scope="module")
def mild():
    data = logistic(1)
    return data, MMC(5, penalty=0, random_seed=0).fit(data.matrix, monitor=data.test)


@pytest.mark.parametrize("rank", [2, 15])
def test_one_step_is_the_published_formula_with_repeated_draws(rank):
    matrix = low_rank(30, 20, 2, noise=0.1, steepness=2, random_seed=1).noisy
    data = with_replacement(matrix, 900, np.random.default_rng(1))
    counts = np.zeros(matrix.shape)
    np.add.at(counts, (data.rows, data.cols), 1)
    u, d, vt = np.linalg.svd(matrix.size * counts * matrix / len(data))
    z = (u[:, :rank] * d[:rank]) @ vt[:rank]
    seen = z[data.rows, data.cols]
    expected = np.interp(z, np.sort(seen), np.sort(lpav(seen, data.values)))
    fit = MMC(rank, method="one-step", standardize=False, max_iter=1, random_seed=0).fit(data)
    assert counts.max() > 2 and fit.converged_
    np.testing.assert_allclose(everywhere(fit, matrix.shape), expected, atol=1e-8)


def test_the_one_step_error_falls_with_the_number_of_observations():
    truth, rng = logistic(1).truth, np.random.default_rng(2)
    sizes = np.array([10_000, 40_000, 160_000])
    fits = (
        MMC(5, method="one-step", random_seed=0).fit(with_replacement(truth, size, rng))
        for size in sizes
    )
    errors = [np.mean((everywhere(fit, truth.shape) - truth) ** 2) for fit in fits]
    # The bound is a floor that no sample removes, plus terms that fall like |Ω|^(-1/2) or faster.
    whole = MMC(5, method="one-step", random_seed=0).fit(truth)
    excess = np.array(errors) - np.mean((everywhere(whole, truth.shape) - truth) ** 2)
    assert (np.diff(np.log(excess)) / np.diff(np.log(sizes)) < -0.5).all()


def test_a_mild_link_is_undone(mild):
    data, fit = mild
    assert rmse(fit, data) < 0.01


def test_the_error_falls_geometrically_with_the_iterations(mild):
    data, fit = mild
    errors = fit.history_["monitor_rmse"]
    assert (np.diff(np.log(errors.loc[[1, 5, 15, 40]])) < -0.5).all()
    assert errors.iloc[-1] == pytest.approx(rmse(fit, data))


def test_the_fitted_link_is_the_logistic_curve(mild):
    z = np.linspace(-1.5, 1.5, 200)
    values = mild[1].link(z)
    slope, intercept = np.polyfit(z, np.log(values / (1 - values)), 1)
    np.testing.assert_allclose(values, expit(slope * z + intercept), atol=2e-3)
    assert np.ptp(values) > 0.7


def test_a_steep_link_halves_the_error_of_soft_impute():
    data = logistic(10)
    fits = MMC(5, tol=1e-4, random_seed=0), SoftImpute(random_seed=0)
    monotone, linear = (rmse(fit.fit(data.matrix), data) for fit in fits)
    assert monotone < linear / 2


@pytest.mark.parametrize("method", ["calibrated", "least-squares"])
def test_the_rank_grows_to_the_true_one(method):
    data = low_rank(100, 80, 3, noise=0.05, steepness=2, random_seed=3)
    fit = MMC(method=method, random_seed=0).fit(data.matrix)
    assert fit.converged_ and fit.rank_ == 3
    assert rmse(fit, data) < 0.05  # the noise in one observation


def test_least_squares_reaches_a_lower_training_error_than_the_calibrated_loss():
    data = low_rank(100, 80, 2, noise=0.1, steepness=2, random_seed=4).matrix
    calibrated, squares = (
        MMC(2, method=method, penalty=0.3, random_seed=0).fit(data).history_["objective"].iloc[-1]
        for method in ("calibrated", "least-squares")
    )
    assert squares < 0.99 * calibrated


def test_the_pooled_link_of_many_cells_is_close_to_the_exact_one():
    rng = np.random.default_rng(5)
    z = rng.normal(size=20 * MAX_KNOTS)
    x = np.tanh(3 * z) + 0.3 * rng.normal(size=len(z))
    grid = np.linspace(-6, 6, 500)
    np.testing.assert_allclose(
        IsotonicLink.fit(z, x, 2.0)(grid), IsotonicLink.exact(z, x, 2.0)(grid), atol=5e-3
    )


def test_a_step_that_is_too_long_is_reported():
    with pytest.raises(DivergenceError, match="smaller step"):
        MMC(5, penalty=0, step=1e9, random_seed=0).fit(logistic(1).matrix)


@pytest.mark.parametrize("step", [1e-9, 50.0])
def test_a_step_that_gets_nowhere_is_reported(step):
    with pytest.warns(ConvergenceWarning):
        fit = MMC(5, penalty=0, step=step, max_iter=30, random_seed=0).fit(logistic(1).matrix)
    assert not fit.converged_


def test_the_plots_show_the_link_and_the_errors(mild):
    _, fit = mild
    left, right = Figure().subplots(1, 2)
    fit.plot_link(left)
    fit.plot_history(right)
    z, values = left.lines[0].get_data()
    np.testing.assert_allclose(values, fit.link(z))
    training, monitored = (line.get_ydata() for line in right.lines)
    np.testing.assert_allclose(monitored, fit.history_["monitor_rmse"])
    assert monitored[-1] / 3 < training[-1] < monitored[-1]
