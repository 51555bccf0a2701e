"""The normal equations of a piecewise linear function's heights at its knots."""

import numpy as np

from pymc_lowrank._jit import cached_njit


@cached_njit(nogil=True)
def _add_up(pieces: np.ndarray, cells: tuple, sums: np.ndarray) -> None:
    shares, weights, values = cells
    for cell, piece in enumerate(pieces):
        upper = weights[cell] * shares[cell]
        lower = weights[cell] - upper
        sums[piece, 0] += lower * (1 - shares[cell])
        sums[piece, 1] += lower * shares[cell]
        sums[piece, 2] += lower * values[cell]
        sums[piece + 1, 0] += upper * shares[cell]
        sums[piece + 1, 2] += upper * values[cell]


def knot_moments(
    pieces: np.ndarray, shares: np.ndarray, weights: np.ndarray, values: np.ndarray, knots: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Regress values on heights at knots, when each lies a share of the way along a piece.

    Returns the diagonal and the off-diagonal of the normal equations, and their right side.
    """
    if not 0 <= pieces.min() <= pieces.max() < knots - 1:
        raise IndexError("A value lies on no piece: it is not a class, or is not finite.")
    sums = np.zeros((knots, 3))
    cells = tuple(np.require(a, np.float64, ["C", "W"]) for a in (shares, weights, values))
    _add_up(np.require(pieces, np.intp, ["C", "W"]), cells, sums)
    return sums[:, 0], sums[:-1, 1], sums[:, 2]
