"""One update of the new rows for each kind of likelihood.

A move takes the rows' noise multipliers and returns new coordinates with each row's weighted sum
of squared residuals. It keeps its own latent variables between calls.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import erfcx, log_ndtr

from pymc_lowrank.inference.fold_in.regression import Regressions
from pymc_lowrank.inference.kernels import truncated_normal
from pymc_lowrank.inference.predictive import Link

type Move = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

_NEWTON_STEPS = 12
_HALVINGS = 4
_SHRINKS = 10


class Targets:
    """Noisy values, each known to lie in [lower, upper]: a point if it was seen exactly.

    That covers normal, censored, binary and ordinal cells.
    """

    def __init__(self, problem: Regressions, lower: np.ndarray, upper: np.ndarray) -> None:
        lower, upper, _ = np.broadcast_arrays(lower, upper, problem.precision)
        self.values = np.where(np.isfinite(lower), lower, upper)
        self.hidden = np.flatnonzero((lower < upper).any(axis=0))
        self.bounds = lower[:, self.hidden], upper[:, self.hidden]
        self._rows = problem.rows[self.hidden]

    def redraw(
        self, mean: np.ndarray, weights: np.ndarray, by_row: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Draw the hidden values, given their means and their noise precisions in two factors."""
        if self.hidden.size:
            sd = (weights[:, self.hidden] * by_row[:, self._rows]) ** -0.5
            mean = mean[:, self.hidden]
            self.values[:, self.hidden] = truncated_normal(rng, mean, sd, *self.bounds)


def augmented(
    problem: Regressions, targets: Targets, nu: np.ndarray | None, rng: np.random.Generator
) -> Move:
    """Gibbs sample the rows and any hidden targets. Student-t noise adds a Gamma weight a cell."""
    z, weights = problem.latent(), problem.precision

    def move(row_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nonlocal z, weights
        targets.redraw(z, weights, row_weights, rng)
        white, squares = problem.solve(targets.values, weights, row_weights, rng)
        if targets.hidden.size or nu is not None:
            z = problem.latent(white)
        if nu is not None:
            errors = problem.precision * (targets.values - z) ** 2
            rate = nu[:, None] + errors * row_weights[:, problem.rows]
            tails = 2 * rng.standard_gamma((nu[:, None] + 1) / 2, z.shape) / rate
            weights, squares = problem.precision * tails, problem.row_sums(errors * tails)
        return white, squares

    return move


class Linked:
    """Elliptical slice sampling around the Gaussian that linearises the link at each row's mode.

    Censored values are integrated out, which mixes several times faster than drawing them.
    """

    def __init__(
        self, problem: Regressions, targets: Targets, link: Link, rng: np.random.Generator
    ) -> None:
        self.problem, self.targets, self.link, self.rng = problem, targets, link, rng
        self.y = targets.values.copy()
        self.side = np.where(targets.bounds[1] == np.inf, 1.0, -1.0)
        self.typical = (np.ptp(link.heights, axis=1) / np.ptp(link.knots, axis=1))[:, None]
        self.white = self._find_mode()
        self.gaussian = self._linearise(problem.latent(self.white))

    def _g(self, z: np.ndarray) -> np.ndarray:
        return self.link(z.T).T

    def _cost(self, z: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
        """Return twice each row's negative log likelihood."""
        problem, hidden = self.problem, self.targets.hidden
        t = (self._g(z) - self.y) * np.sqrt(problem.precision * row_weights[:, problem.rows])
        costs = t * t
        costs[:, hidden] = -2 * log_ndtr(self.side * t[:, hidden])
        return problem.row_sums(costs)

    def _linearise(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the targets and weights of the Gaussian that approximates the likelihood at z."""
        reach = np.diff(self.link.knots).mean(axis=1, keepdims=True) / 2
        slope = (self._g(z + reach) - self._g(z - reach)) / (2 * reach)
        slope = np.maximum(slope, 1e-3 * self.typical + 1e-12)
        gaps, weights = self.y - self._g(z), self.problem.precision * slope**2
        hidden = self.targets.hidden
        root = self.side * np.sqrt(self.problem.precision[:, hidden])
        t = np.clip(-root * gaps[:, hidden], -1e3, 5)
        hazard = (2 / np.pi) ** 0.5 / erfcx(-t / 2**0.5)
        gaps[:, hidden] = 1 / (root * (hazard + t))
        weights[:, hidden] *= hazard * (hazard + t)
        return z + gaps / slope, weights

    def _find_mode(self) -> np.ndarray:
        """Run Gauss-Newton with step halving, from a regression on the inverse of the link."""
        problem, ones = self.problem, np.ones(self.problem.shape)

        def total(white: np.ndarray) -> np.ndarray:
            return self._cost(problem.latent(white), ones) + np.vecdot(white, white)

        draws = zip(self.y, self.link.heights, self.link.knots, strict=True)
        inverse = np.array([np.interp(*draw) for draw in draws])
        white = problem.solve(inverse, problem.precision * self.typical**2, ones)[0]
        cost = total(white)
        for _ in range(_NEWTON_STEPS):
            goal = problem.solve(*self._linearise(problem.latent(white)), ones)[0]
            for _ in range(_HALVINGS):
                trial = total(goal)
                white = np.where((trial < cost)[..., None], goal, white)
                cost, goal = np.minimum(trial, cost), (goal + white) / 2
        return white

    def __call__(self, row_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Make one move."""
        problem, rng, (targets, weights) = self.problem, self.rng, self.gaussian

        def excess(white: np.ndarray) -> np.ndarray:
            """Return the part of the cost that the Gaussian does not account for."""
            z = problem.latent(white)
            squares = problem.row_sums(weights * (targets - z) ** 2)
            return self._cost(z, row_weights) - row_weights * squares

        centre = problem.solve(targets, weights, row_weights)[0]
        here = self.white - centre
        there = problem.solve(targets, weights, row_weights, rng)[0] - centre
        level = excess(self.white) + 2 * rng.standard_exponential(problem.shape)
        angle = rng.uniform(0, 2 * np.pi, problem.shape)
        low, high, waiting = angle - 2 * np.pi, angle, np.ones(problem.shape, bool)
        for _ in range(_SHRINKS):  # a row that runs out of tries stays where it is
            trial = centre + here * np.cos(angle)[..., None] + there * np.sin(angle)[..., None]
            accepted = waiting & (excess(trial) < level)
            self.white = np.where(accepted[..., None], trial, self.white)
            waiting &= ~accepted
            if not waiting.any():
                break
            low, high = np.where(angle < 0, angle, low), np.where(angle < 0, high, angle)
            angle = rng.uniform(low, high)
        mean = self._g(problem.latent(self.white))
        self.targets.redraw(mean, problem.precision, row_weights, rng)
        return self.white, problem.row_sums(problem.precision * (self.targets.values - mean) ** 2)
