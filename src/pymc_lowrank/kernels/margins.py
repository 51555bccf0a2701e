"""Monotone margins: each value is a rising, piecewise linear function of a hidden normal one.

A margin passes through (height, knot) pairs. Its heights are a weighted mean of a few candidates.
A *position* is a knot's number plus a share of the way to the next. A value that stands for a range
of hidden ones (a whole number, a level, a bound) has a *span* of positions.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pymc_lowrank._jit import cached_njit
from pymc_lowrank.kernels.truncated import draw_truncated

_kernel = cached_njit(nogil=True, error_model="numpy")
_PAIR_MOVES, _SHRINKS = 6, 40


class Margins(NamedTuple):
    """Some margins, one to a line, padded to one number of knots."""

    knots: np.ndarray  # in the data's units; a repeated knot is a value with a probability
    candidates: np.ndarray  # margins x knots x candidates
    sizes: np.ndarray  # the number of knots in use
    bounds: np.ndarray  # the least and the greatest value; beyond an infinite one, it is linear
    steps: np.ndarray  # the spacing of rounded values, or zero
    are_whole: np.ndarray  # whether draws are whole numbers, whatever the step
    has_levels: np.ndarray  # whether the knots are the only values


def fixed(array: Any, dtype: Any) -> np.ndarray:
    """Give a read-only view: one array type, so that Numba compiles once, and no copy."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def as_margins(arrays: Any) -> Margins:
    """Give arrays the types that the kernels are compiled for."""
    dtypes = np.float64, np.float64, np.intp, np.float64, np.float64, np.bool_, np.bool_
    return Margins(*map(fixed, arrays, dtypes))


@_kernel
def _count_below(rising: np.ndarray, size: int, x: float, or_equal: bool) -> int:
    """Search without branches, which a processor could not predict."""
    first = 0
    while size > 1:
        half = size >> 1
        probe = rising[np.uint64(first + half - 1)]
        first += half * ((probe < x) | (or_equal & (probe == x)))
        size -= half
    return first + ((rising[np.uint64(first)] < x) | (or_equal & (rising[np.uint64(first)] == x)))


@_kernel
def _position(rising: np.ndarray, size: int, x: float, last: bool) -> float:
    """Find the first or the last position at which knots, or heights, reach x."""
    piece = min(max(_count_below(rising, size, x, last) - 1, 0), size - 2)
    gap = x - rising[np.uint64(piece)]
    return piece + (gap / (rising[np.uint64(piece + 1)] - rising[np.uint64(piece)]) if gap else 0.0)


@_kernel
def _at(rising: np.ndarray, size: int, position: float) -> float:
    if math.isinf(position):
        return position
    piece = np.uint64(min(max(position, 0.0), size - 2.0))
    return rising[piece] + (position - piece) * (rising[piece + np.uint64(1)] - rising[piece])


@_kernel
def _value(margins: Margins, g: int, position: float) -> float:
    knots, size, step = margins.knots[g], margins.sizes[g], margins.steps[g]
    x = _at(knots, size, min(max(position, -1e300), 1e300))
    if step:  # Not `math.floor`, whose integer overflows far beyond a bound.
        x = knots[0] + step * np.floor((x - knots[0]) / step + 0.5)
    return min(max(x, margins.bounds[g, 0]), margins.bounds[g, 1])


@_kernel
def spans_of(margins: Margins, owners: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Give each value's first and last position. One that cannot occur counts as the nearest."""
    spans = np.empty((2, values.size))
    for cell, g in enumerate(owners):
        knots, size, half = margins.knots[g], margins.sizes[g], margins.steps[g] / 2
        lower, upper = margins.bounds[g, 0], margins.bounds[g, 1]
        x = min(max(values[cell], lower), upper)
        if margins.has_levels[g]:
            x = knots[int(_position(knots, size, x, False) + 0.5)]
        spans[0, cell] = _position(knots, size, x - half, False) if x - half > lower else -math.inf
        spans[1, cell] = _position(knots, size, x + half, True) if x + half < upper else math.inf
        # A value that is a rounding error below a pile lands on its start, and belongs to it.
        if spans[0, cell] == spans[1, cell] and 0 <= spans[1, cell] < size - 1:
            piece = int(spans[1, cell])
            if knots[piece] == knots[piece + 1]:
                spans[1, cell] = piece + 1
    return spans


@_kernel
def mix(candidates: np.ndarray, weights: np.ndarray, heights: np.ndarray) -> None:
    """Write one margin's heights."""
    for k in range(len(candidates)):
        height = 0.0
        for c in range(weights.size):
            height += candidates[k, c] * weights[c]
        heights[k] = height


@_kernel
def heights_at(
    margins: Margins, weights: np.ndarray, owners: np.ndarray, positions: np.ndarray
) -> np.ndarray:
    """Give the heights at positions, one for each cell or for each cell and draw."""
    out, heights = np.empty((owners.size, len(weights))), np.empty(weights.shape[2])
    for cell, g in enumerate(owners):
        for s in range(len(weights)):
            position = positions[cell, min(s, positions.shape[1] - 1)]
            if s < positions.shape[1]:
                for c in range(heights.size):
                    heights[c] = _at(margins.candidates[g, :, c], margins.sizes[g], position)
            height = 0.0
            for c in range(heights.size):
                height += heights[c] * weights[s, g, c]
            out[cell, s] = position if math.isinf(position) else height
    return out


@_kernel
def locate(margins: Margins, heights: np.ndarray, owners: np.ndarray, hidden: np.ndarray) -> tuple:
    """Give the positions of hidden values, within the knots at a bound, and their values."""
    positions, values = np.empty(hidden.size), np.empty(hidden.size)
    for cell, g in enumerate(owners):
        size = margins.sizes[g]
        position = _position(heights[g], size, hidden[cell], False)
        values[cell] = _value(margins, g, position)
        position = max(position, 0.0) if math.isfinite(margins.bounds[g, 0]) else position
        positions[cell] = (
            min(position, size - 1) if math.isfinite(margins.bounds[g, 1]) else position
        )
    return positions, values


@_kernel
def moments(
    margins: Margins, weights: np.ndarray, owners: np.ndarray, cells: tuple, nodes: np.ndarray
) -> tuple:
    """Give the mean and variance of the values at ``z + sd * nodes[draw]``, as cells x draws."""
    z, sd = cells
    means, variances = np.empty(z.shape), np.empty(z.shape)
    heights, count, first = np.empty(margins.knots.shape[1]), nodes.shape[1], 0
    while first < owners.size:  # a run of cells of one margin at a time, which share its heights
        g, last = owners[first], first + 1
        while last < owners.size and owners[last] == g:
            last += 1
        size = margins.sizes[g]
        for s in range(z.shape[1]):
            mix(margins.candidates[g, :size], weights[s, g], heights)
            for cell in range(first, last):
                pivot, total, squares = 0.0, 0.0, 0.0
                for q in range(count):
                    hidden = z[cell, s] + sd[cell % len(sd), s] * nodes[s, q]
                    x = _value(margins, g, _position(heights, size, hidden, False))
                    pivot = pivot if q else x
                    total, squares = total + (x - pivot), squares + (x - pivot) ** 2
                means[cell, s] = pivot + total / count
                variances[cell, s] = squares / count - (total / count) ** 2
        first = last
    return means, variances


@_kernel
def draw_hidden(
    rng: np.random.Generator, heights: np.ndarray, size: int, cells: tuple, values: np.ndarray
) -> None:
    """Draw the hidden values of one margin's cells. Those of infinite variance are skipped."""
    first, last, means, variances = cells
    for cell in range(values.size):
        if variances[cell] < math.inf:
            values[cell] = lower = _at(heights, size, first[cell])
            if first[cell] < last[cell]:
                upper, sd = _at(heights, size, last[cell]), math.sqrt(variances[cell])
                values[cell] = draw_truncated(rng, means[cell], sd, lower, upper)


@_kernel
def _log_slopes(heights: np.ndarray, direction: np.ndarray, counts: np.ndarray, t: float) -> float:
    """Give the change in the log Jacobian when the heights move by `t` times a direction."""
    change = 0.0
    for k in range(counts.size - 1):
        if counts[k]:
            rise = (direction[k + 1] - direction[k]) / (heights[k + 1] - heights[k])
            change += counts[k] * math.log(1 + t * rise)
    return change


@_kernel
def _move_weights(
    rng: np.random.Generator, candidates: np.ndarray, prior: np.ndarray, sums: tuple, margin: tuple
) -> None:
    """Slice-sample the weight between random pairs of candidates, under a Dirichlet prior."""
    (diagonal, beside, linear, counts), (weights, heights) = sums, margin
    size, direction, pull = counts.size, np.empty(counts.size), np.empty(counts.size)
    for _ in range(_PAIR_MOVES):
        a = int(weights.size * rng.random())
        b = (a + 1 + int((weights.size - 1) * rng.random())) % weights.size
        slope, curvature = 0.0, 0.0
        for k in range(size):
            direction[k] = candidates[k, a] - candidates[k, b]
        for k in range(size):
            pull[k] = diagonal[k] * direction[k] + (beside[k - 1] * direction[k - 1] if k else 0.0)
            pull[k] += beside[k] * direction[k + 1] if k + 1 < size else 0.0
            slope, curvature = slope + linear[k] * direction[k], curvature + pull[k] * direction[k]
        low, high, level = -weights[a], weights[b], -rng.standard_exponential()
        for _ in range(_SHRINKS):
            t = low + (high - low) * rng.random()
            gain = t * (slope - t * curvature / 2) + _log_slopes(heights, direction, counts, t)
            gain += (prior[a] - 1) * math.log1p(t / weights[a])
            if gain + (prior[b] - 1) * math.log1p(-t / weights[b]) > level:
                weights[a], weights[b] = weights[a] + t, weights[b] - t
                for k in range(size):
                    heights[k], linear[k] = heights[k] + t * direction[k], linear[k] - t * pull[k]
                break
            low, high = (t, high) if t < 0 else (low, t)


@_kernel
def reshape(
    rng: np.random.Generator, candidates: np.ndarray, prior: np.ndarray, margin: tuple,
    cells: tuple, values: np.ndarray,
) -> None:  # fmt: skip
    """Move one margin's weights and heights, reversibly, and its cells' hidden values with them.

    Fixed values would pin the heights. So each keeps its position, or its distance from a bound.
    """
    (first, last, means, variances), heights, size = cells, margin[1], len(candidates)
    diagonal, beside, linear, counts = (
        np.zeros(size),
        np.zeros(size),
        np.zeros(size),
        np.zeros(size),
    )
    positions, change = np.zeros(values.size), np.empty(size)
    for cell in range(values.size):
        if variances[cell] < math.inf:
            position = first[cell]
            is_below = position == -math.inf and values[cell] <= heights[0]
            is_above = last[cell] == math.inf and values[cell] >= heights[size - 1]
            if is_below or is_above:
                position = is_above * (size - 1.0)
            elif position < last[cell]:
                position = _position(heights, size, values[cell], False)
            positions[cell], piece = position, np.uint64(min(max(position, 0.0), size - 2.0))
            above, precision = piece + np.uint64(1), 1 / variances[cell]
            share, error = position - piece, means[cell] - values[cell]
            diagonal[piece] += precision * (1 - share) ** 2
            beside[piece] += precision * (1 - share) * share
            diagonal[above] += precision * share**2
            linear[piece] += precision * (1 - share) * error
            linear[above] += precision * share * error
            counts[piece] += not (is_below or is_above) and heights[piece] < heights[above]
    for k in range(size):
        change[k] = heights[k]
    _move_weights(rng, candidates, prior, (diagonal, beside, linear, counts), margin)
    for k in range(size):
        change[k] = heights[k] - change[k]
    for cell in range(values.size):
        values[cell] += _at(change, size, positions[cell])


@_kernel
def update(
    rng: np.random.Generator, margins: Margins, weights: np.ndarray, prior: np.ndarray,
    starts: np.ndarray, cells: tuple,
) -> np.ndarray:  # fmt: skip
    """Draw the hidden values of cells sorted by margin, then the weights if they have a prior."""
    first, last, means, variances = cells
    values, heights = np.empty(means.size), np.empty(margins.knots.shape[1])
    for g in range(len(weights)):
        part, candidates = (
            slice(starts[g], starts[g + 1]),
            margins.candidates[g, : margins.sizes[g]],
        )
        own = first[part], last[part], means[part], variances[part]
        mix(candidates, weights[g], heights)
        draw_hidden(rng, heights, len(candidates), own, values[part])
        if len(prior):
            reshape(rng, candidates, prior[g], (weights[g], heights), own, values[part])
    return values
