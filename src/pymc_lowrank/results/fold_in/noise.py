"""The noise level of a new row, in models where each row has its own."""

import numpy as np

from pymc_lowrank.results.fold_in.regression import Regressions

_BURN_IN = 6


def draw_precisions(
    problem: Regressions, shape: np.ndarray, squares: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw each row's precision under a Gamma(shape, shape) prior."""
    return rng.gamma(shape + problem.counts / 2, 1 / (shape + squares / 2))


def estimate_precisions(
    problem: Regressions,
    shape: np.ndarray,
    white: np.ndarray,
    squares: np.ndarray,
    precisions: np.ndarray,
) -> np.ndarray:
    """Improve each row's precision, given the coordinates and squares of its mean under them."""
    # The coordinates' own size stands for the squares that fitting them has removed.
    squares = squares + np.vecdot(white, white) / precisions
    return (2 * shape + problem.counts) / (2 * shape + squares)


def pilot(
    problem: Regressions, y: np.ndarray, shape: np.ndarray, rng: np.random.Generator | None
) -> tuple[np.ndarray, np.ndarray]:
    """Burn the precisions in under a few draws. Return the rows' squares, and each cell's discount.

    The partners' draws never saw the new cells, so a residual holds their error twice over: the
    truth's distance from their mean, and the draw's. Taken for noise, that would make intervals too
    wide. The discount is the share of a residual's variance that is noise.

    Without `rng` nothing is drawn, and the precisions are estimated.
    """
    precisions = np.ones(problem.shape)
    fitted = problem.latent(problem.solve(y, problem.precision, precisions, exact=not rng)[0])
    partner_error = 2 * fitted.var(axis=0) * problem.precision.mean(axis=0)
    for _ in range(_BURN_IN):
        discount = 1 / (1 + partner_error * precisions.mean(axis=0)[problem.rows])
        white, squares = problem.solve(y, problem.precision * discount, precisions, rng, not rng)
        if rng is None:
            precisions = estimate_precisions(problem, shape, white, squares, precisions)
        else:
            precisions = draw_precisions(problem, shape, squares, rng)
    return squares, discount
