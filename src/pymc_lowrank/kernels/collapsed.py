"""Moving the columns of a narrow table, one at a time, with its rows integrated out.

Each row has a normal posterior, from `kernels.marginal`. A column is taken out of them all, which
leaves each of its cells a normal prediction from the rest of its row. Its factors, its noise and
its hidden values move under those predictions, and then it is put back.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_lowrank._jit import cached_njit
from pymc_lowrank.kernels.cholesky import line
from pymc_lowrank.kernels.margins import Margins, draw_hidden, mix, reshape
from pymc_lowrank.kernels.simd import aligned_zeros, load, splat, store, total, width
from pymc_lowrank.kernels.truncated import draw_truncated

_kernel = cached_njit(nogil=True, error_model="numpy")
_SHRINKS = 60
# Ratios of variances are multiplied over this many vectors before their logarithm is taken.
_PRODUCT = 32


class Table(NamedTuple):
    """The cells, as columns x rows, and the priors of the columns."""

    values: np.ndarray  # moved in place, where they are hidden
    weights: np.ndarray  # a cell's precision is this over its column's ψ; zero for a hole
    precision: np.ndarray  # the prior of a column's factors and, if it has one, its offset
    linear: np.ndarray
    noise_shapes: np.ndarray  # of the inverse Gamma prior on each ψ; zero where that is fixed
    noise_rates: np.ndarray


class Columns(NamedTuple):
    """What the moves change, in place."""

    factors: np.ndarray  # with a last column of ones, if the rows have offsets
    offsets: np.ndarray
    variances: np.ndarray  # ψ


class Unseen(NamedTuple):
    """What is known of the values, in columns where they are not the data itself."""

    margins: Margins
    weights: np.ndarray  # of the margins' candidates, moved in place if they have a prior
    prior: np.ndarray
    owners: np.ndarray  # each column's margin, or -1
    contests: np.ndarray  # for the column of a level, its first rival and the end of them
    spans: np.ndarray  # two of columns x rows; in a contest, the first is the winning column


@_kernel
def include(table: Table, columns: Columns, j: int, sign: float, rows: tuple, work: tuple) -> None:
    """Put a column into the rows' posteriors, or take it out; leave its errors and their spread."""
    (means, covariances), (errors, spreads), pull = rows, work[:2], work[-1]
    factors, size, lanes = columns.factors[j], len(means), width(pull)
    for first in range(0, errors.size, lanes):
        own = covariances[first // lanes * line(size, lanes) :]
        error = load(table.values[j], first) - splat(pull, columns.offsets[j])
        for i in range(size):
            row, factor = line(i, lanes), splat(pull, factors[i])
            inner = load(own, row + i * lanes) * factor
            for k in range(i):
                entry = load(own, row + k * lanes)
                inner += entry * splat(pull, factors[k])
                store(pull, k * lanes, load(pull, k * lanes) + entry * factor)
            store(pull, i * lanes, inner)
            error -= factor * load(means[i], first)
        spread = splat(pull, 0)
        for i in range(size):
            spread += splat(pull, factors[i]) * load(pull, i * lanes)
        precision = splat(pull, sign / columns.variances[j]) * load(table.weights[j], first)
        kept = splat(pull, 1) / (splat(pull, 1) + precision * spread)
        store(errors, first, error * kept)
        store(spreads, first, spread * kept)
        for i in range(size):
            row, gain = line(i, lanes), precision * kept * load(pull, i * lanes)
            store(means[i], first, load(means[i], first) + gain * error)
            for place in range(0, (i + 1) * lanes, lanes):
                store(own, row + place, load(own, row + place) - gain * load(pull, place))


@_kernel
def _aim(table: Table, columns: Columns, j: int, k: int, rows: tuple, work: tuple) -> tuple:
    """Prepare to move factor k, or else the offset. Along that line the spreads are quadratics.

    Returns their weighted sums of slopes and curvatures, and the information on the move.
    """
    (means, covariances), factors, size = rows, columns.factors[j], len(rows[0])
    errors, spreads, seen, regressors, slopes, curvatures, gains, shares, pull = work
    lanes, zero = width(pull), splat(pull, 0)
    all_slopes = all_curvatures = information = cross = squares = count = zero
    for first in range(0, errors.size, lanes):
        regressor, slope, curvature = splat(pull, 1), zero, zero
        if k < size:
            own = covariances[first // lanes * line(size, lanes) :]
            for i in range(size):
                entry = line(max(i, k), lanes) + min(i, k) * lanes
                slope += load(own, entry) * splat(pull, 2 * factors[i])
            regressor, curvature = load(means[k], first), load(own, line(k, lanes) + k * lanes)
        weight, error = load(table.weights[j], first), load(errors, first)
        inverse = splat(pull, 1) / (
            weight * load(spreads, first) + splat(pull, columns.variances[j])
        )
        store(regressors, first, regressor)
        store(slopes, first, slope)
        store(curvatures, first, curvature)
        store(gains, first, weight * inverse)
        store(shares, first, load(seen, first) * inverse)
        all_slopes, all_curvatures = (
            all_slopes + weight * slope,
            all_curvatures + weight * curvature,
        )
        information += weight * regressor * regressor
        cross, squares = cross + weight * regressor * error, squares + weight * error * error
        count += load(seen, first)
    cells, scatter = max(total(count), 1.0), total(information) + 1e-300
    # A slice's width must be the same from any point of the line, as the least squared error is.
    least = max(total(squares) - total(cross) ** 2 / scatter, 1e-300)
    return total(all_slopes) / cells, total(all_curvatures) / cells, (cells - 1) * scatter / least


@_kernel
def _cost(t: float, extra: float, work: tuple) -> float:
    """Give twice the negative log likelihood after a step `t`, with `extra` added to ψ."""
    errors, _, _, regressors, slopes, curvatures, gains, shares, pull = work
    lanes, step, one = width(pull), splat(pull, t), splat(pull, 1)
    squares, logs = splat(pull, 0), 0.0
    for start in range(0, errors.size, _PRODUCT * lanes):
        product = one
        for first in range(start, min(start + _PRODUCT * lanes, errors.size), lanes):
            gain, error = load(gains, first), load(errors, first) - step * load(regressors, first)
            ratio = one + gain * step * (load(slopes, first) + step * load(curvatures, first))
            ratio += splat(pull, extra) * load(shares, first)
            squares += gain * error * error / ratio
            product *= ratio
        store(pull, 0, product)
        for lane in range(lanes):
            logs += math.log(pull[lane])
    return logs + total(squares) if math.isfinite(logs) else math.inf


@_kernel
def _move_number(
    rng: np.random.Generator, table: Table, columns: Columns, j: int, k: int, rank: int,
    rows: tuple, work: tuple,
) -> None:  # fmt: skip
    """Slice-sample one of a column's factors, or after them its offset, or after that its ψ."""
    factors, old, is_noise = columns.factors[j], columns.variances[j], k == len(table.precision)
    shape, rate = table.noise_shapes[j], table.noise_rates[j]
    slope, curvature, information = _aim(
        table, columns, j, k if k < rank else len(factors), rows, work
    )
    # A component that loads on one column acts like that column's noise, so move both.
    if not (k < rank and shape > 0 and rng.random() < 0.5):
        slope = curvature = 0.0
    pull, firmness, reach = 0.0, 0.0, 3.0
    if not is_noise:
        pull, firmness = table.linear[j, k], table.precision[k, k]
        for i in range(len(table.precision)):
            pull -= table.precision[k, i] * (factors[i] if i < rank else columns.offsets[j])
        reach = 6 / math.sqrt(firmness + information)
    level = -_cost(0.0, 0.0, work) / 2 - rng.standard_exponential()
    low = -reach * rng.random()
    high = low + reach
    for _ in range(_SHRINKS):
        t = low + (high - low) * rng.random()
        step = 0.0 if is_noise else t
        new = old * math.exp(t) if is_noise else old - t * (slope + t * curvature)
        prior = step * (pull - firmness * step / 2) + is_noise * t
        prior -= (shape + 1) * math.log(new / old) + rate * (1 / new - 1 / old)
        if new > 0 and prior - _cost(step, new - old, work) / 2 > level:
            columns.variances[j] = new
            if k < rank:
                factors[k] += step
            else:
                columns.offsets[j] += step
            errors, spreads, _, regressors, slopes, curvatures = work[:6]
            for i in range(errors.size):
                errors[i] -= step * regressors[i]
                spreads[i] += step * (slopes[i] + step * curvatures[i])
            return
        low, high = (t, high) if t < 0 else (low, t)


@_kernel
def move_hidden(
    rng: np.random.Generator, table: Table, variance: float, hidden: Unseen, j: int, reshapes: bool,
    work: tuple,
) -> None:  # fmt: skip
    """Draw a column's hidden values, or else move its margin."""
    errors, spreads, _, means, variances = work[:5]
    values, weights, g = table.values[j], table.weights[j], hidden.owners[j]
    for i in range(errors.size):
        means[i], variances[i] = values[i] - errors[i], max(spreads[i], 0.0) + variance / weights[i]
    if g >= 0:
        candidates = hidden.margins.candidates[g, : hidden.margins.sizes[g]]
        heights, cells = (
            np.empty(len(candidates)),
            (hidden.spans[0, j], hidden.spans[1, j], means, variances),
        )
        mix(candidates, hidden.weights[g], heights)
        if reshapes:
            reshape(rng, candidates, hidden.prior[g], (hidden.weights[g], heights), cells, values)
        else:
            draw_hidden(rng, heights, heights.size, cells, values)
    else:
        for i in range(errors.size):
            if weights[i]:
                winner, lower, upper = int(hidden.spans[0, j, i]), -math.inf, math.inf
                if winner == j:
                    for rival in range(hidden.contests[j, 0], hidden.contests[j, 1]):
                        lower = lower if rival == j else max(lower, table.values[rival, i])
                else:
                    upper = table.values[winner, i]
                values[i] = draw_truncated(rng, means[i], math.sqrt(variances[i]), lower, upper)
    for i in range(errors.size):
        errors[i] = values[i] - means[i]


@_kernel
def _scan(
    rng: np.random.Generator, table: Table, columns: Columns, hidden: Unseen, plan: tuple,
    rows: tuple, work: tuple,
) -> None:  # fmt: skip
    (order, moves, rank), free, seen = plan, len(table.precision), work[2]
    for visit, j in enumerate(order):
        include(table, columns, j, -1.0, rows, work)
        for i in range(seen.size):
            seen[i] = table.weights[j, i] > 0
        has_margin = hidden.owners[j] >= 0
        for k in moves[visit]:
            if k < free or (k == free and table.noise_shapes[j] > 0):
                _move_number(rng, table, columns, j, k, rank, rows, work)
            elif k == free + 1 and (has_margin or hidden.contests[j, 1]):
                move_hidden(rng, table, columns.variances[j], hidden, j, False, work)
            elif k == free + 2 and has_margin and len(hidden.prior):
                move_hidden(rng, table, columns.variances[j], hidden, j, True, work)
        include(table, columns, j, 1.0, rows, work)


def workspace(length: int, size: int) -> tuple:
    """Allocate the buffers for `length` rows of `size` unknowns."""
    by_row = aligned_zeros(8 * length, np.float64).reshape(8, -1)
    return *by_row, aligned_zeros(8 * size, np.float64)


def scan_columns(
    rng: np.random.Generator, table: Table, columns: Columns, hidden: Unseen, rank: int,
    rows: tuple, scans: int,
) -> None:  # fmt: skip
    """Visit the columns and make each one's moves, in random orders, which is reversible."""
    (count, length), size = table.values.shape, len(rows[0])
    order = rng.permuted(np.tile(np.arange(count), (scans, 1)), axis=1).ravel()
    moves = rng.permuted(np.tile(np.arange(len(table.precision) + 3), (len(order), 1)), axis=1)
    _scan(rng, table, columns, hidden, (order, moves, rank), rows, workspace(length, size))
