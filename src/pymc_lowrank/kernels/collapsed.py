"""Moving the columns of a full, narrow table, with its rows integrated out.

Given the other columns, column j is normal with mean ``fitted @ v_j + b_j`` and variance
``|spread @ v_j|² + ψ_j``, where `fitted` and `spread` are the mean and the root covariance of a
row's factors. The table enters only through a square root of its scatter, so nothing here grows
with the number of rows. Each row of a matrix is `padded` to a whole number of SIMD vectors.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from pymc_lowrank._jit import cached_njit
from pymc_lowrank.kernels.simd import load, padded, splat, store, total, width

_OPTIONS = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}, "_nrt": False}
_kernel = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
# Inlining a function that has one caller saves Numba from compiling it twice.
_inline = njit(inline="always", **_OPTIONS)
_SHRINKS, _PASSES, _SCALE_TRIES = 60, 2, 4


class Table(NamedTuple):
    """What the moves hold fixed. The last of a row's `size` factors may be its offset."""

    rows: float  # the number of rows
    root: np.ndarray  # R', where R'R is the scatter of the columns and then a column of ones
    row_mean: np.ndarray
    row_precision: np.ndarray  # the rows' prior, with the offset in units of its sd
    precision: np.ndarray  # the prior of a column's factors and, if it has one, its offset
    linear: np.ndarray
    floors: np.ndarray  # added to each column's squared error
    noise_shape: float  # of the Gamma prior on σ²/ψ; zero if those ratios are fixed
    noise_rate: float
    free: tuple[bool, bool]  # whether σ and the offsets' sd move, under flat priors


class Columns(NamedTuple):
    """What the moves change, in place."""

    factors: np.ndarray  # with a last column of the offsets' sd, if the rows have offsets
    offsets: np.ndarray
    variances: np.ndarray  # ψ
    scales: np.ndarray  # σ, and the offsets' sd


@_kernel
def _add(target: np.ndarray, weight: float, source: np.ndarray) -> None:
    i, weights = 0, splat(source, weight)
    while i < source.size:
        store(target, i, load(target, i) + weights * load(source, i))
        i += width(source)


@_kernel
def _set(target: np.ndarray, weight: float, source: np.ndarray) -> None:
    i, weights = 0, splat(source, weight)
    while i < source.size:
        store(target, i, weights * load(source, i))
        i += width(source)


@_kernel
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    i, sums = 0, splat(second, 0)
    while i < second.size:
        sums += load(first, i) * load(second, i)
        i += width(second)
    return total(sums)


@_kernel
def _centre(table: Table, columns: Columns, j: int, out: np.ndarray) -> None:
    """Write one column's data less its mean."""
    level = columns.offsets[j] + _dot(columns.factors[j], table.row_mean)
    _set(out, 1.0, table.root[j])
    _add(out, -level, table.root[-1])


@_kernel
def _regress(table: Table, columns: Columns, left_out: int, work: tuple) -> float:
    """Find the rows' factors from all columns but one; return half the log det of their precision.

    `work` gets the `fitted` deviations from the mean, and the inverse of the precision's Cholesky
    factor, with a row for each factor.
    """
    fitted, inverse, gram, centred, _ = work
    size = len(gram)
    for k in range(size):
        _set(fitted[k], 0.0, table.root[-1])
        _set(gram[k], 1.0, table.row_precision[k])
        _set(inverse[k], 0.0, gram[k])
        inverse[k, k] = 1.0
    for j in range(len(columns.factors)):
        if j != left_out:
            _centre(table, columns, j, centred)
            precision = 1 / columns.variances[j]
            for k in range(size):
                weight = precision * columns.factors[j, k]
                _add(fitted[k], weight, centred)
                _add(gram[k], weight, columns.factors[j])
    half_log_det = 0.0
    for k in range(size):  # Cholesky, and forward substitution with it
        pivot = math.sqrt(gram[k, k])
        half_log_det += math.log(pivot)
        _set(gram[k], 1 / pivot, gram[k])
        _set(fitted[k], 1 / pivot, fitted[k])
        _set(inverse[k], 1 / pivot, inverse[k])
        for i in range(k + 1, size):
            _add(gram[i], -gram[k, i], gram[k])
            _add(fitted[i], -gram[k, i], fitted[k])
            _add(inverse[i], -gram[k, i], inverse[k])
    for k in range(size - 1, -1, -1):
        for i in range(k + 1, size):
            _add(fitted[k], -gram[k, i], fitted[i])
        _set(fitted[k], 1 / gram[k, k], fitted[k])
    return half_log_det


@_kernel
def _residual(table: Table, columns: Columns, j: int, fitted: np.ndarray, out: np.ndarray) -> None:
    _centre(table, columns, j, out)
    for k in range(len(fitted)):
        _add(out, -columns.factors[j, k], fitted[k])


@_inline
def _log_density(table: Table, columns: Columns, work: tuple) -> float:
    """Give the log likelihood of the whole table."""
    cost = 2 * table.rows * _regress(table, columns, len(columns.factors), work)
    fitted, _, _, error, _ = work
    for j, variance in enumerate(columns.variances):
        _residual(table, columns, j, fitted, error)
        cost += table.rows * math.log(variance) + (_dot(error, error) + table.floors[j]) / variance
    for k in range(len(fitted)):
        for i in range(len(fitted)):
            if table.row_precision[k, i]:
                cost += table.row_precision[k, i] * _dot(fitted[k], fitted[i])
    return -cost / 2


@_kernel
def _stretch(columns: Columns, size: int, which: int, factor: float) -> None:
    columns.scales[which] *= factor
    for j in range(len(columns.factors)):
        if which:
            columns.factors[j, size - 1] *= factor
        else:
            columns.variances[j] *= factor * factor


@_inline
def _move_scales(rng: np.random.Generator, table: Table, columns: Columns, work: tuple) -> None:
    """Take Metropolis steps of many sizes on σ and on the offsets' sd."""
    current, which, step = -math.inf, 0, 0.0
    for _ in range(_SCALE_TRIES + 1):  # the first try is the present value, to get its density
        _stretch(columns, len(work[0]), which, math.exp(step))
        proposed = _log_density(table, columns, work)
        if proposed + step - current > math.log(rng.random()):
            current = proposed
        else:
            _stretch(columns, len(work[0]), which, math.exp(-step))
        which = int(rng.random() < 0.5) if table.free[0] == table.free[1] else int(table.free[1])
        step = 2 * table.rows ** (-0.7 * rng.random()) * (2 * rng.random() - 1)


@_kernel
def _along(t: float, line: tuple, noise: tuple) -> tuple[float, float]:
    """Give the log density and ψ a step `t` along a line, on which three terms are quadratics."""
    squares, uncertainty, prior, variance, stretch, holds_total = line
    count, shape, rate = noise
    change = t * (uncertainty[1] + t * uncertainty[2])
    variance = variance * math.exp(t) if stretch else variance - holds_total * change
    whole = uncertainty[0] + change + variance
    density = count * math.log(whole) + (squares[0] + t * (squares[1] + t * squares[2])) / whole
    density = t * (prior[0] + t * prior[1]) - density / 2 - rate / variance
    if stretch or holds_total:
        density += stretch * t - (shape + 1) * math.log(variance)
    return density, variance


@_inline
def _slice(
    rng: np.random.Generator, reach: float, line: tuple, noise: tuple
) -> tuple[float, float]:
    """Slice-sample along a line; return the step and the new ψ."""
    level = _along(0.0, line, noise)[0] + math.log(rng.random())
    low = -reach * rng.random()
    high = low + reach
    for _ in range(_SHRINKS):
        t = low + (high - low) * rng.random()
        density, variance = _along(t, line, noise)
        if density > level:
            return t, variance
        low, high = (t, high) if t < 0 else (low, t)
    return 0.0, line[3]


@_inline
def _move_column(
    rng: np.random.Generator, table: Table, columns: Columns, j: int, rank: int, work: tuple
) -> None:
    """Move one column's factors, offset and noise, a number at a time."""
    _regress(table, columns, j, work)
    fitted, inverse, spread, error, uncertainty = work
    factors, size, free = columns.factors[j], len(fitted), len(table.precision)
    _residual(table, columns, j, fitted, error)
    _set(uncertainty, 0.0, factors)
    for k in range(size):
        _add(fitted[k], table.row_mean[k], table.root[-1])
        for i in range(size):
            spread[k, i] = inverse[i, k]
        _add(uncertainty, factors[k], spread[k])
    rate = table.noise_rate * columns.scales[0] ** 2 + table.floors[j] / 2
    noise = table.rows, table.noise_shape, rate
    # Starting anywhere and going either way makes the whole pass reversible.
    turns = free + (table.noise_shape > 0)
    k, way = int(turns * rng.random()), 1 if rng.random() < 0.5 else turns - 1
    for _ in range(_PASSES * turns):
        k = (k + way) % turns
        squares, uncertainties = (
            (_dot(error, error), 0.0, 0.0),
            (_dot(uncertainty, uncertainty), 0.0, 0.0),
        )
        prior, reach, holds_total = (0.0, 0.0), 3.0, False
        regressor = fitted[k] if k < rank else table.root[-1]
        if k < free:
            squares = squares[0], -2 * _dot(error, regressor), _dot(regressor, regressor)
            pull = table.linear[j, k]
            for i in range(free):
                pull -= table.precision[k, i] * (factors[i] if i < rank else columns.offsets[j])
            prior, reach = (pull, -table.precision[k, k] / 2), 3 / math.sqrt(table.precision[k, k])
        if k < rank:
            uncertainties = (
                uncertainties[0],
                2 * _dot(uncertainty, spread[k]),
                _dot(spread[k], spread[k]),
            )
            # A component that loads on one column acts like that column's noise, so move both.
            holds_total = table.noise_shape > 0 and rng.random() < 0.5
        line = squares, uncertainties, prior, columns.variances[j], k == free, holds_total
        t, columns.variances[j] = _slice(rng, reach, line, noise)
        if k < rank:
            factors[k] += t
            _add(uncertainty, t, spread[k])
        elif k < free:
            columns.offsets[j] += t
        if k < free:
            _add(error, -t, regressor)


@cached_njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)
def _scan(
    rng: np.random.Generator, table: Table, columns: Columns, rank: int, visits: int, work: tuple
) -> None:
    count = len(columns.factors)
    for _ in range(visits):
        j = int((count + 0.5 * (table.free[0] or table.free[1])) * rng.random())
        if j < count:
            _move_column(rng, table, columns, j, rank, work)
        else:
            _move_scales(rng, table, columns, work)


def scan_columns(
    rng: np.random.Generator, table: Table, columns: Columns, rank: int, seconds: float
) -> None:
    """Visit random columns and now and then the scales, reversibly, for about so many `seconds`."""
    (count, size), length = columns.factors.shape, table.root.shape[1]
    # A formula and not the clock, so that a seed gives the same draws on any machine.
    visit = 1e-6 + 0.4e-6 * size + 0.1e-9 * size * (count + size) * (length + size + 16)

    def pad(matrix: np.ndarray) -> np.ndarray:
        return padded(matrix, np.float64)

    fitted, square = pad(np.zeros((size + 1, length))), pad(np.zeros((2 * size + 1, size)))
    buffers = fitted[:size], square[:size], square[size:-1], fitted[-1], square[-1]
    table = table._replace(
        root=pad(table.root),
        row_mean=pad(table.row_mean[None])[0],
        row_precision=pad(table.row_precision),
    )
    own = columns._replace(factors=pad(columns.factors))
    _scan(rng, table, own, rank, int(seconds / visit) + 1, buffers)
    columns.factors[:] = own.factors[:, :size]
