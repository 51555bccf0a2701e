"""Piecewise linear functions, and the normal equations of their heights at the knots."""

from typing import NamedTuple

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
    whole = (
        a if a.shape == pieces.shape else np.full(pieces.shape, a)
        for a in (shares, weights, values)
    )
    cells = tuple(np.require(a, np.float64, ["C", "W"]).ravel() for a in whole)
    _add_up(np.require(pieces, np.intp, ["C", "W"]).ravel(), cells, sums)
    return sums[:, 0], sums[:-1, 1], sums[:, 2]


@cached_njit(nogil=True, error_model="numpy")
def _interpolate(z: np.ndarray, knots: np.ndarray, heights: np.ndarray, out: np.ndarray) -> None:
    last = knots.shape[1] - 1
    for cell in range(z.shape[0]):
        for s in range(z.shape[1]):
            value, k = z[cell, s], 0
            for inner in range(1, last):
                k += knots[s, inner] <= value
            share = min(max((value - knots[s, k]) / (knots[s, k + 1] - knots[s, k]), 0.0), 1.0)
            out[cell, s] = heights[s, k] + share * (heights[s, k + 1] - heights[s, k])


@cached_njit(nogil=True, fastmath=True, error_model="numpy")
def _sum_ramps(z: np.ndarray, knots: np.ndarray, heights: np.ndarray) -> np.ndarray:
    out = np.full(z.shape, heights[0])
    for i in range(len(z)):
        for k in range(len(knots) - 1):
            start, width, rise = knots[k], knots[k + 1] - knots[k], heights[k + 1] - heights[k]
            slope = rise / width
            for j in range(z.shape[1]):
                out[i, j] += slope * min(max(z[i, j] - start, np.float32(0)), width)
    return out


class PiecewiseLinear(NamedTuple):
    """A function for each draw, flat beyond its knots. Both arrays are draws x knots."""

    knots: np.ndarray
    heights: np.ndarray

    def __call__(self, z: np.ndarray) -> np.ndarray:
        """Apply each draw's function to its own column of `z`, or a single one to all of it."""
        if len(self.knots) not in (1, z.shape[1]):
            raise ValueError(f"Expected values for {len(self.knots)} draws, not {z.shape[1]}.")
        columns = z.reshape(-1, len(self.knots))
        out = np.empty(columns.shape)
        _interpolate(*(np.require(a, np.float64, ["C", "W"]) for a in (columns, *self)), out)
        return out.reshape(z.shape)

    def in_single_precision(self, z: np.ndarray) -> np.ndarray:
        """Apply the first function to a matrix as a sum of ramps, which vectorises."""
        arrays = z, self.knots[0], self.heights[0]
        return _sum_ramps(*(np.require(array, np.float32, ["C", "W"]) for array in arrays))
