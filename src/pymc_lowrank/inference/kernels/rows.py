"""The row kernel: every row's Gaussian conditional, solved or drawn. All models share it."""

from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numba import njit

from pymc_lowrank._threads import run_chunks
from pymc_lowrank.inference.kernels.cholesky import add_moments, back_substitute, factorise, line
from pymc_lowrank.inference.kernels.gram import gram_height, gram_workspace, row_gram, tile_plan
from pymc_lowrank.inference.kernels.index import RowIndex
from pymc_lowrank.inference.kernels.simd import (
    aligned_zeros,
    lanes_of,
    load,
    padded,
    splat,
    store,
    transpose,
    width,
)

# A pivot that keeps less than this share of its diagonal has lost too many digits.
_LEAST_RETAINED = {np.float32: 1e-4, np.float64: 1e-15}
# Squared errors are differences of larger sums. In float32 those may be this many times larger.
_LARGEST_CANCELLATION = 2e3


class RowUpdate(NamedTuple):
    """The result of `solve_rows`.

    Attributes
    ----------
    rows : numpy.ndarray
        The new rows, with the offset, if any, in the last column.
    squares : numpy.ndarray
        Each row's sum of squared residuals, with the partners' and the cells' weights.
    moments : numpy.ndarray
        The weighted Gram matrix, over all cells, of each column's contribution to the fit and of
        the negated targets. Scaling the columns by s leaves a squared error of [s, 1]ᵀ M [s, 1].
    components : slice or numpy.ndarray
        The components that `moments` covers, before the offset.
    """

    rows: np.ndarray
    squares: np.ndarray
    moments: np.ndarray
    components: slice | np.ndarray = slice(None)


@njit(cache=True, nogil=True, _nrt=False)
def _solve_chunk(
    bounds: tuple,
    indptr: np.ndarray,
    cells: tuple,
    partners: tuple,
    layout: tuple,
    prior: tuple,
    move: tuple,
    workspace: tuple,
    buffers: tuple,
    outputs: tuple,
) -> bool:
    first, last = bounds
    plan, rank, size, height, pitch, least_retained = layout
    precision, linear, row_weights = prior
    current, normals, relaxation = move
    squares_by_lane, gram, factor, solution, retained, weight = buffers
    rows, squares, moments = outputs
    lanes = width(gram)
    square = (height + 2) * pitch
    ones_row, target_row = height * pitch, (height + 1) * pitch
    right_side = line(size, lanes)
    toward_mean = splat(gram, 1 - relaxation)
    spread = splat(gram, np.sqrt(1 - relaxation * relaxation))
    sound = True
    for batch in range(first, last, lanes):
        count = min(lanes, last - batch)
        for lane in range(count):
            row, origin = batch + lane, lane * square
            ones, cross, targets = row_gram(
                indptr[row], indptr[row + 1], cells, partners, plan, workspace,
                squares_by_lane, origin, pitch,
            )  # fmt: skip
            squares_by_lane[origin + ones_row + rank] = ones
            squares_by_lane[origin + target_row + rank] = cross
            squares_by_lane[origin + target_row + size] = targets
        for lane in range(lanes):
            # Spare lanes hold stale sums; a weight of zero keeps them out of everything.
            weight[lane] = row_weights[batch + lane] if lane < count else 0

        scale = load(weight, 0)
        for i in range(size + 1):
            source = i * pitch if i < rank else (ones_row if i < size else target_row)
            target = line(i, lanes)
            for k in range(0, i + 1, lanes):
                transpose(squares_by_lane, source + k, square, gram, target + k * lanes)
            for k in range(i + 1):
                place = target + k * lanes
                store(factor, place, scale * load(gram, place) + splat(gram, precision[i, k]))
        if linear.size:
            for lane in range(count):
                for k in range(size):
                    factor[right_side + k * lanes + lane] += linear[batch + lane, k]

        factorise(factor, size, retained)
        for k in range(size):
            place = k * lanes
            noise = load(normals, (batch - first) * size + place)
            store(solution, place, toward_mean * load(factor, right_side + place) + spread * noise)
        back_substitute(factor, size, solution)
        for k in range(size * lanes):
            sound &= retained[k] > least_retained
        for lane in range(count):
            for k in range(size):
                value = solution[k * lanes + lane] + relaxation * current[batch + lane, k]
                solution[k * lanes + lane] = rows[batch + lane, k] = value
        add_moments(gram, size, solution, weight, moments)
        for lane in range(count):
            squares[batch + lane] = solution[size * lanes + lane]
    return sound


@cache
def _triangle(size: int) -> np.ndarray:
    """Map each entry of a symmetric matrix to its place in the packed lower triangle."""
    larger = np.maximum.outer(np.arange(size), np.arange(size))
    return larger * (larger + 1) // 2 + np.minimum.outer(np.arange(size), np.arange(size))


def solve_rows(
    index: RowIndex,
    targets: np.ndarray,
    other: np.ndarray,
    precision: np.ndarray,
    *,
    linear: np.ndarray | None = None,
    shifts: np.ndarray | None = None,
    row_weights: np.ndarray | float = 1.0,
    other_weights: np.ndarray | None = None,
    cell_weights: np.ndarray | None = None,
    rng: np.random.Generator | None = None,
    current: np.ndarray | None = None,
    relaxation: float = 0.0,
    exact: bool = False,
    threads: int | None = None,
) -> RowUpdate:
    """Solve or draw every row of a weighted Bayesian regression on the other side's factors.

    Row i has precision P = `precision` + Σ_j ω v_j v_jᵀ and mean P⁻¹(`linear` + Σ_j ω y v_j),
    where ω multiplies the three kinds of weight and y is the target less the partner's shift.

    Parameters
    ----------
    index : RowIndex
        The cells of each row.
    targets : numpy.ndarray
        The cells' values, in the index's order.
    other : numpy.ndarray
        The partners' factors, one row each.
    precision : numpy.ndarray
        The prior precision. One size larger than `other` is wide, it adds an offset to each row.
    linear : numpy.ndarray, optional
        The prior precision times the prior mean, shared or by row.
    shifts : numpy.ndarray, optional
        The partners' offsets.
    row_weights, other_weights, cell_weights : numpy.ndarray, optional
        Noise precisions by row, by partner, and by cell in the index's order.
    rng : numpy.random.Generator, optional
        Draw the rows. Without it they are the means: the ridge solutions.
    current : numpy.ndarray, optional
        The rows to over-relax from.
    relaxation : float
        The correlation of a new row with the current one, between -1 and 1.
    exact : bool
        Work in float64. Otherwise float32 is used unless it proves too coarse.
    threads : int, optional
        All cores by default. The result does not depend on it.

    Returns
    -------
    RowUpdate
    """
    count, rank, size = index.counts.size, other.shape[1], len(precision)
    if size - rank not in (0, 1) or targets.size != index.indices.size:
        raise ValueError("The precision does not fit the factors, or the targets the index.")
    chunks = index.bounds.size - 1
    seeds = None if rng is None else rng.integers(2**63, size=chunks).tolist()
    roots = np.ones(len(other)) if other_weights is None else np.sqrt(other_weights)
    if other_weights is not None:
        other = other * roots[:, None]
    shifts = np.zeros(len(other)) if shifts is None else np.array(shifts, np.float64)
    targets = np.require(targets, np.float64, ["C", "W"])
    bordered = np.zeros((size + 1, size + 1))
    bordered[:size, :size] = precision
    weights = np.empty(count)
    weights[:] = row_weights
    rows, squares = np.empty((count, size)), np.empty(count)

    def attempt(dtype: type) -> RowUpdate | None:
        lanes, factors = lanes_of(dtype), padded(other, dtype)
        stride, height = factors.shape[1], gram_height(rank)
        pitch = stride + 2 * lanes
        triangle = line(size + 4, lanes) + lanes * lanes
        cell_roots = (
            np.empty(0, dtype) if cell_weights is None else np.sqrt(cell_weights, dtype=dtype)
        )
        cells = (index.indices.view(np.uint32), targets, cell_roots)
        partners = (factors.ravel(), stride, roots.astype(dtype), shifts)
        layout = (tile_plan(rank, lanes), rank, size, height, pitch, _LEAST_RETAINED[dtype])
        prior = (bordered.astype(dtype), linear_rows, weights)
        lengths = [lanes * (height + 2) * pitch, triangle, triangle, triangle]
        ends = np.cumsum([0, *lengths, (size + 1) * lanes, size * lanes, lanes]).tolist()
        sums, sound = np.empty((chunks, line(size + 1, 1))), np.empty(chunks, bool)

        def work(chunk: int) -> None:
            first, last = index.bounds[chunk : chunk + 2].tolist()
            memory = aligned_zeros(ends[-1], dtype)
            by_lane, moments, *buffers = (memory[a:b] for a, b in pairwise(ends))
            draws = -(-(last - first) // lanes) * lanes * size
            if seeds is None:
                normals = np.zeros(draws, dtype)
            else:
                source = np.random.Generator(np.random.SFC64(seeds[chunk]))
                normals = source.standard_normal(draws, dtype)
            sound[chunk] = _solve_chunk(
                (first, last), index.indptr, cells, partners, layout, prior,
                (start, normals, float(relaxation)), gram_workspace(stride, dtype),
                (by_lane, *buffers), (rows, squares, moments),
            )  # fmt: skip
            sums[chunk] = moments[: sums.shape[1] * lanes].reshape(-1, lanes) @ np.ones(lanes)

        run_chunks(work, chunks, threads)
        moments = sums.sum(axis=0)[_triangle(size + 1)]
        precise = weights @ squares >= moments[-1, -1] / _LARGEST_CANCELLATION
        if not sound.all() or (dtype is np.float32 and not precise):
            return None
        # Rounding can push a perfect fit's error below zero.
        return RowUpdate(rows, np.maximum(squares, 0), moments)

    linear_rows = np.empty((0, 0)) if linear is None else _full(linear, count, size)
    start = _full(0.0 if current is None else current, count, size)
    with np.errstate(over="ignore", invalid="ignore"):
        update = (None if exact else attempt(np.float32)) or attempt(np.float64)
    if update is None:
        raise np.linalg.LinAlgError(
            "A row's precision matrix is singular even in float64: the prior is too weak for "
            "the noise level, or a value is not finite."
        )
    return update


def _full(values: np.ndarray | float, count: int, size: int) -> np.ndarray:
    if np.shape(values) == (count, size):
        return np.require(values, np.float64, ["C", "W"])
    return np.full((count, size), values, np.float64)
