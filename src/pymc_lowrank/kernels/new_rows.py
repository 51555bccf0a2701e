"""Collapsed chains for new rows of a narrow table, which go on from one posterior draw to the next.

Given its factors, a row's hidden values hardly move if their noise is small. So they are drawn with
the factors integrated out, and each draw starts from where the last one left them.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_lowrank._jit import cached_njit
from pymc_lowrank.kernels import collapsed, marginal
from pymc_lowrank.kernels.collapsed import Columns, Table, Unseen
from pymc_lowrank.kernels.margins import draw_hidden, mix
from pymc_lowrank.kernels.simd import aligned_zeros

_kernel = cached_njit(nogil=True, error_model="numpy")
# The first draw gets this many times the sweeps of the others.
_BURN_IN = 5


class Draws(NamedTuple):
    """What each posterior draw holds fixed, with the draws on the first axis."""

    factors: np.ndarray
    offsets: np.ndarray
    variances: np.ndarray
    weights: np.ndarray  # of the margins' candidates
    priors: np.ndarray  # of each class, bordered
    log_weights: np.ndarray
    noise_shapes: np.ndarray  # of the Gamma prior on a row's precision, or zero


@_kernel
def _pack(table: Table, columns: Columns, used: np.ndarray, out: np.ndarray) -> None:
    """Write what `marginal.bordered_likelihoods` gives, less the constant, which no draw needs."""
    size = columns.factors.shape[1]
    for entry in range(len(out)):
        for row in range(out.shape[1]):
            out[entry, row] = 0.0
    for j in used:
        factors, weights, values, entry = columns.factors[j], table.weights[j], table.values[j], 0
        for i in range(size + 1):
            for k in range(min(i + 1, size)):
                own, gain = out[entry], factors[k] / columns.variances[j]
                if i < size:
                    for row in range(own.size):
                        own[row] += gain * factors[i] * weights[row]
                else:
                    for row in range(own.size):
                        own[row] += gain * weights[row] * (values[row] - columns.offsets[j])
                entry += 1


@_kernel
def _carry_over(
    rng: np.random.Generator, table: Table, unseen: Unseen, j: int, stretch: float, pivot: float
) -> None:
    """Bring a column's hidden values to a new draw's scale, and within its margin's spans."""
    values, g, variances = table.values[j], unseen.owners[j], np.empty(table.values.shape[1])
    for row in range(values.size):
        values[row] = values[row] if math.isnan(pivot) else pivot + stretch * (values[row] - pivot)
        variances[row] = 1e-12 if table.weights[j, row] else math.inf
    if g >= 0:
        heights = np.empty(unseen.margins.sizes[g])
        mix(unseen.margins.candidates[g, : heights.size], unseen.weights[g], heights)
        cells = unseen.spans[0, j], unseen.spans[1, j], values.copy(), variances
        draw_hidden(rng, heights, heights.size, cells, values)


@_kernel
def _draw_noise(
    rng: np.random.Generator, table: Table, columns: Columns, shape: float, rows: np.ndarray,
    precisions: np.ndarray,
) -> None:  # fmt: skip
    for row in range(precisions.size):
        count, squares = 0, 0.0
        for j in range(len(table.values)):
            if table.weights[j, row]:
                error = table.values[j, row] - columns.offsets[j]
                for k in range(len(rows)):
                    error -= columns.factors[j, k] * rows[k, row]
                count, squares = count + 1, squares + error * error / columns.variances[j]
        precisions[row] = rng.standard_gamma(shape + count / 2) / (shape + squares / 2)
        for j in range(len(table.values)):
            table.weights[j, row] = precisions[row] * (table.weights[j, row] > 0)


@_kernel
def _run(
    rng: np.random.Generator, draws: Draws, table: Table, unseen: Unseen, plan: tuple,
    buffers: tuple,
    outputs: tuple,
) -> None:  # fmt: skip
    (used, pivots, sweeps), (all_rows, all_precisions) = plan, outputs
    packed, options, which, evidence, covariances, solving, scanning = buffers
    size, length = all_rows.shape[1:]
    for s in range(len(all_rows)):
        columns, rows = Columns(draws.factors[s], draws.offsets[s], draws.variances[s]), all_rows[s]
        own = Unseen(unseen[0], draws.weights[s], unseen[2], unseen[3], unseen[4], unseen[5])
        problem = packed, draws.priors[s], size
        for j in used:
            stretch = math.sqrt(draws.variances[s, j] / draws.variances[max(s - 1, 0), j])
            _carry_over(rng, table, own, j, stretch, pivots[j])
        for _ in range(sweeps if s else _BURN_IN * sweeps):
            _pack(table, columns, used, packed)
            marginal.integrate(problem, options, solving, evidence)
            for row in range(length):
                best = -math.inf
                for k in range(len(options)):  # The largest of these has the right distribution.
                    score = math.log(evidence[0][k, row] / rng.standard_exponential())
                    score += draws.log_weights[s, k] - evidence[1][k, row] / 2
                    best, which[row] = max(best, score), k if score > best else which[row]
                for k in range(size):
                    rows[k, row] = 0.0
            marginal.substitute(problem, which, solving, rows, covariances)
            for j in used:
                if own.owners[j] >= 0 or own.contests[j, 1]:
                    collapsed.include(table, columns, j, -1.0, (rows, covariances), scanning)
                    collapsed.move_hidden(rng, table, columns.variances[j], own, j, False, scanning)
                    collapsed.include(table, columns, j, 1.0, (rows, covariances), scanning)
            _pack(table, columns, used, packed)
            for k in range(size):
                for row in range(length):
                    rows[k, row] = rng.standard_normal()
            marginal.substitute(problem, which, solving, rows, covariances[:0])
            if draws.noise_shapes[s]:
                _draw_noise(rng, table, columns, draws.noise_shapes[s], rows, all_precisions[s])


def draw_new_rows(
    rng: np.random.Generator,
    draws: Draws,
    table: Table,
    unseen: Unseen,
    pivots: np.ndarray,
    sweeps: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows as draws x components x rows, and their precisions.

    A column with a pivot that is not NaN has hidden values of any scale around it.
    """
    (samples, _, size), length, classes = (
        draws.factors.shape,
        table.values.shape[1],
        draws.priors.shape[1],
    )
    outputs = np.empty((samples, size, length)), np.ones((samples, length))
    buffers = (
        np.empty((draws.priors.shape[2], length)),
        np.arange(classes)[:, None].repeat(length, axis=1),
        np.zeros(length, np.intp),
        tuple(np.empty((2, classes, length))),
        aligned_zeros(length * size * (size + 1) // 2, np.float64),
        marginal.workspace(size),
        collapsed.workspace(length, size),
    )
    plan = np.flatnonzero(table.weights.any(axis=1)), pivots, sweeps
    _run(rng, draws, table, unseen, plan, buffers, outputs)
    return outputs
