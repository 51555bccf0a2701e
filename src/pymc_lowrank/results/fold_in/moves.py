"""Chains for the new rows under each draw, from the same `Family.augment` that a sweep uses."""

from collections.abc import Callable
from itertools import cycle

import numpy as np

from pymc_lowrank.kernels.piecewise import PiecewiseLinear
from pymc_lowrank.likelihoods import Family, Targets
from pymc_lowrank.likelihoods.dispersion import step_precisions
from pymc_lowrank.results.fold_in.noise import draw_precisions, estimate_precisions
from pymc_lowrank.results.fold_in.regression import Regressions

# From z and the noise levels, as samples x cells, to the distribution of the cells.
type Cells = Callable[[np.ndarray, np.ndarray], Family]
# From the rows' precisions to new coordinates, and each row's weighted sum of squared residuals.
type Move = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

_NOISE_STEPS = 2
_NEWTON_STEPS = 12
_HALVINGS = 4
_SHRINKS = 10


def run_chain(
    problem: Regressions,
    cells: Cells,
    x: np.ndarray,
    precisions: np.ndarray,
    shape: np.ndarray | None,
    sweeps: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows' last coordinates and precisions. `shape` is of any prior on those."""

    def at(white: np.ndarray | None) -> Family:
        sd = (problem.precision * precisions[:, problem.rows]) ** -0.5
        return cells(problem.latent(white), sd)

    white, current = None, at(None)
    is_conjugate = current.has_gaussian_noise()
    rows, x = problem.rows, x[current.heads]
    targets = current.augment(x, rng) if len(rows) else Targets(np.empty((0, 1)))
    through_link = targets.link and linked(problem, targets.values.T, targets.link, rng)
    for sweep in range(sweeps):
        if through_link:
            white, squares = through_link(precisions)
        else:
            if sweep and len(rows):
                targets = (current := at(white)).augment(x, rng)
            weights = np.ones(1) if targets.weights is None else targets.weights.T
            noise = (problem.precision, precisions) if is_conjugate else (1, np.ones(problem.shape))
            moved, squares = problem.solve(targets.values.T, noise[0] * weights, noise[1], rng)
            # Uncorrected steps first, since a start far from the mode would never be left.
            if targets.correction and white is not None and 2 * sweep >= sweeps:
                gain = targets.correction(problem.latent(moved).T) - targets.correction(current.z)
                passed = problem.row_sums(gain.T) > -rng.standard_exponential(problem.shape)
                moved = np.where(passed[..., None], moved, white)
            white = moved
        if shape is not None and is_conjugate:
            precisions = draw_precisions(problem, shape, squares, rng)
        elif shape is not None:
            precisions = step_precisions(at(white), x, rows, precisions.T, shape.T, shape.T, rng).T
    assert white is not None
    return white, precisions


def conditional_mean(problem: Regressions, y: np.ndarray, shape: np.ndarray | None) -> np.ndarray:
    """Solve for normal cells without drawing. `shape` is that of the rows' noise prior, if any."""
    row_weights = np.ones(problem.shape)
    white, squares = problem.solve(y, problem.precision, row_weights, exact=True)
    if shape is None:
        return white
    for _ in range(_NOISE_STEPS):
        row_weights = estimate_precisions(problem, shape, white, squares, row_weights)
        white, squares = problem.solve(y, problem.precision, row_weights, exact=True)
    return white


def linked(
    problem: Regressions, y: np.ndarray, link: PiecewiseLinear, rng: np.random.Generator
) -> Move:
    """Elliptical slice sample around the Gaussian that linearises the link at each row's mode."""

    def g(z: np.ndarray) -> np.ndarray:
        return link(z.T).T

    def squares(z: np.ndarray) -> np.ndarray:
        return problem.row_sums(problem.precision * (y - g(z)) ** 2)

    reach = np.diff(link.knots).mean(axis=1, keepdims=True) / 2
    typical = np.ptp(link.heights, axis=1, keepdims=True) / np.ptp(link.knots, axis=1)[:, None]

    def linearise(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slope = np.maximum((g(z + reach) - g(z - reach)) / (2 * reach), 1e-3 * typical + 1e-12)
        return z + (y - g(z)) / slope, problem.precision * slope**2

    # Gauss-Newton with step halving, from a regression on the inverse of the link.
    ones = np.ones(problem.shape)
    inverse = np.array(
        [np.interp(y[0], *pair) for pair in zip(link.heights, link.knots, strict=True)]
    )
    white = problem.solve(inverse, problem.precision * typical**2, ones)[0]
    z = problem.latent(white)
    cost = squares(z) + np.vecdot(white, white)
    for _ in range(_NEWTON_STEPS):
        goal = problem.solve(*linearise(z), ones)[0]
        for _ in range(_HALVINGS):
            trial = squares(problem.latent(goal)) + np.vecdot(goal, goal)
            white = np.where((trial < cost)[..., None], goal, white)
            cost, goal = np.minimum(trial, cost), (goal + white) / 2
        z = problem.latent(white)
    targets, fitted = linearise(z)
    # Where the link flattens, the posterior has longer tails than the Gaussian: vary its width.
    widths = cycle([fitted, fitted / 4, fitted, fitted / 30])

    def excess(coordinates: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return twice the negative log likelihood that the Gaussian does not account for."""
        z = problem.latent(coordinates)
        return squares(z) - problem.row_sums(weights * (targets - z) ** 2)

    def move(row_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nonlocal white
        weights = next(widths)
        centre = problem.solve(targets, weights, row_weights)[0]
        here, there = white - centre, problem.solve(targets, weights, row_weights, rng)[0] - centre
        level = excess(white, weights) + 2 * rng.standard_exponential(problem.shape) / row_weights
        angle = rng.uniform(0, 2 * np.pi, problem.shape)
        low, high, waiting = angle - 2 * np.pi, angle, np.ones(problem.shape, bool)
        for _ in range(_SHRINKS):  # a row that runs out of tries stays where it is
            trial = centre + here * np.cos(angle)[..., None] + there * np.sin(angle)[..., None]
            accepted = waiting & (excess(trial, weights) < level)
            white = np.where(accepted[..., None], trial, white)
            waiting &= ~accepted
            if not waiting.any():
                break
            low, high = np.where(angle < 0, angle, low), np.where(angle < 0, high, angle)
            angle = rng.uniform(low, high)
        return white, squares(problem.latent(white))

    return move
