"""One update of the new rows for each kind of likelihood.

A move takes the rows' noise multipliers and returns new coordinates with each row's weighted sum
of squared residuals. It keeps its own latent variables between calls.
"""

from collections.abc import Callable
from itertools import cycle

import numpy as np

from pymc_lowrank.kernels import truncated_normal
from pymc_lowrank.likelihoods import Link
from pymc_lowrank.results.fold_in.noise import estimate_precisions
from pymc_lowrank.results.fold_in.regression import Regressions

type Move = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

_NOISE_STEPS = 2
_NEWTON_STEPS = 12
_HALVINGS = 4
_SHRINKS = 10


def augmented(
    problem: Regressions,
    lower: np.ndarray,
    upper: np.ndarray,
    nu: np.ndarray | None,
    rng: np.random.Generator,
) -> Move:
    """Gibbs sample with each noisy value known to lie in [lower, upper], a point if it was seen.

    That covers normal, censored, binary and ordinal cells. Student-t noise adds a Gamma weight.
    """
    z, weights = problem.latent(), problem.precision
    lower, upper = np.broadcast_to(lower, z.shape), np.broadcast_to(upper, z.shape)
    hidden = np.flatnonzero((lower < upper).any(axis=0))
    lower, upper, targets = lower[:, hidden], upper[:, hidden], lower.copy()

    def move(row_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nonlocal z, weights
        if hidden.size:
            sd = (weights[:, hidden] * row_weights[:, problem.rows[hidden]]) ** -0.5
            targets[:, hidden] = truncated_normal(rng, z[:, hidden], sd, lower, upper)
        white, squares = problem.solve(targets, weights, row_weights, rng)
        if hidden.size or nu is not None:
            z = problem.latent(white)
        if nu is not None:
            errors = problem.precision * (targets - z) ** 2
            rate = nu[:, None] + errors * row_weights[:, problem.rows]
            tails = 2 * rng.standard_gamma((nu[:, None] + 1) / 2, z.shape) / rate
            weights, squares = problem.precision * tails, problem.row_sums(errors * tails)
        return white, squares

    return move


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


def linked(problem: Regressions, y: np.ndarray, link: Link, rng: np.random.Generator) -> Move:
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
    inverse = np.array([np.interp(y, *pair) for pair in zip(link.heights, link.knots, strict=True)])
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
