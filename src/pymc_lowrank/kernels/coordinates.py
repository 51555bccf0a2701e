"""Updating factors one number at a time, on running sums at the cells."""

import math

import numpy as np

from pymc_lowrank._jit import cached_njit
from pymc_lowrank.kernels.truncated import draw_truncated

_kernel = cached_njit(nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})


@_kernel
def _firmness(prior: tuple, i: int, k: int) -> float:
    """Give the prior precision of one coordinate, given the rest of its row."""
    precision, _, scales, diagonals = prior
    return scales[i] * precision[k, k] + diagonals[i, k]


@_kernel
def _prior_pull(prior: tuple, rows: np.ndarray, i: int, k: int) -> float:
    """Give the prior precision of one coordinate times its mean, given the rest of its row."""
    precision, linear, scales, _ = prior
    pull = precision[k, k] * rows[i, k]
    for other in range(rows.shape[1]):
        pull -= precision[k, other] * rows[i, other]
    return linear[i, k] + scales[i] * pull


@_kernel
def scan_rows(
    rng: np.random.Generator,
    cells: tuple,
    partners: np.ndarray,
    prior: tuple,
    radii: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Draw each entry of `rows` from its normal conditional, in place, a column after another.

    The first columns stay within balls of the given `radii`, under no other prior. `cells` holds
    indptr, indices, weights and residuals, and `partners` one row for each column of `rows`.
    """
    indptr, indices, weights, residuals = cells
    for k in range(rows.shape[1]):
        in_ball, column = k < radii.size, partners[k]
        room = radii[k] ** 2 if in_ball else np.inf
        for i in range(rows.shape[0]):
            room -= rows[i, k] ** 2
        for i in range(rows.shape[0]):
            old, curvature, slope = rows[i, k], 0.0, 0.0
            for cell in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
                partner = column[indices[cell]]
                curvature += weights[cell] * partner * partner
                slope += weights[cell] * partner * residuals[cell]
            slope += curvature * old
            if not in_ball:
                curvature += _firmness(prior, i, k)
                slope += _prior_pull(prior, rows, i, k)
            bound = math.sqrt(max(room, 0.0) + old * old)
            if curvature > 0:
                new = draw_truncated(rng, slope / curvature, curvature**-0.5, -bound, bound)
            else:
                new = bound * (2 * rng.random() - 1)
            room += old * old - new * new
            rows[i, k] = new
            for cell in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
                residuals[cell] -= (new - old) * column[indices[cell]]


def link_table(knots: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, ...]:
    """Lay out a piecewise linear function so that finding a piece takes one comparison."""
    gaps = np.diff(knots)
    grid = np.arange(knots[0], knots[-1] + gaps.min(), gaps.min())
    pieces = np.minimum(np.searchsorted(knots, grid, "right") - 1, len(gaps) - 1).astype(np.uint32)
    slopes = np.append(np.diff(values) / gaps, 0)
    return np.array(knots), np.array(values), slopes, pieces, 1 / gaps.min()


@_kernel
def _link_error(
    table: tuple, cells: tuple, first: int, last: int, direction: np.ndarray, step: float
) -> float:
    """Sum the weighted squared errors of some cells, with z moved along a direction."""
    knots, values, slopes, pieces, density = table
    _, _, weights, z, targets = cells
    total, lowest, highest = 0.0, knots[0], knots[-1]
    for offset in range(np.uint64(last - first)):
        cell = np.uint64(first) + offset
        at = min(max(z[cell] + step * direction[offset], lowest), highest)
        piece = pieces[np.uint32((at - lowest) * density)]
        piece = np.uint32(piece + (at > knots[piece + np.uint32(1)]))
        error = targets[cell] - values[piece] - slopes[piece] * (at - knots[piece])
        total += weights[cell] * error * error
    return total


@_kernel
def slice_rows(
    rng: np.random.Generator,
    span: tuple,
    cells: tuple,
    partners: np.ndarray,
    prior: tuple,
    table: tuple,
    order: np.ndarray,
    outputs: tuple,
) -> None:
    """Move the entries of some rows by elliptical slice sampling, through a piecewise linear link.

    `cells` holds indptr, indices, weights, z and targets; `outputs` the rows and their errors.
    """
    indptr, indices, _, z, _ = cells
    rows, errors = outputs
    for i in range(span[0], span[1]):
        first, last = indptr[i], indptr[i + 1]
        direction = np.zeros(last - first)
        error = _link_error(table, cells, first, last, direction, 0.0)
        for k in order:
            for offset in range(last - first):
                direction[offset] = partners[k, indices[first + offset]]
            here = rows[i, k] - _prior_pull(prior, rows, i, k) / _firmness(prior, i, k)
            across = rng.standard_normal() / math.sqrt(_firmness(prior, i, k))
            limit = error + 2 * rng.standard_exponential()
            # A steep link makes the slice narrow, and a bracket of random size finds it in fewer
            # tries.
            width = 2 * math.pi * math.exp(-4 * rng.random() ** 2)
            low = -width * rng.random()
            high = low + width
            while high - low > 1e-12:
                angle = low + (high - low) * rng.random()
                step = here * (math.cos(angle) - 1) + across * math.sin(angle)
                tried = _link_error(table, cells, first, last, direction, step)
                if tried <= limit:
                    error = tried
                    rows[i, k] += step
                    for offset in range(last - first):
                        z[first + offset] += step * direction[offset]
                    break
                low, high = (angle, high) if angle < 0 else (low, angle)
        errors[i] = error
