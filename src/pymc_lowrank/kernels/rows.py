"""The row kernel: every row's Gaussian conditional, solved or drawn. All models share it."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from pymc_lowrank._jit import cached_njit
from pymc_lowrank._threads import run_spans
from pymc_lowrank.kernels.cholesky import add_moments, back_substitute, factorise, line
from pymc_lowrank.kernels.gram import row_gram
from pymc_lowrank.kernels.index import RowIndex
from pymc_lowrank.kernels.normals import standard_normals
from pymc_lowrank.kernels.scratch import scratch
from pymc_lowrank.kernels.simd import lanes_of, load, padded, splat, store, total, transpose, width

# Squared errors are differences of larger sums, which in float32 may be this many times larger.
LARGEST_CANCELLATION = 2e3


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


@cached_njit(nogil=True, _nrt=False)
def _solve_chunks(
    bounds: np.ndarray,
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
    plan, rank, size, height, pitch, least_retained = layout
    precisions, classes, linear, row_weights, scales, diagonals = prior
    current, normals, relaxation = move
    squares_by_lane, solution, retained, weight, gram, factor, moments = buffers
    rows, squares, sums = outputs
    lanes = width(gram)
    square = (height + 2) * pitch
    ones_row, target_row = height * pitch, (height + 1) * pitch
    right_side = line(size, lanes)
    toward_mean = splat(gram, 1 - relaxation)
    spread = splat(gram, np.sqrt(1 - relaxation * relaxation))
    sound, chunk, batch = True, 0, bounds[0]
    while chunk < len(sums):
        last = bounds[chunk + 1]
        if batch == bounds[chunk]:
            for k in range(sums.shape[1]):
                store(moments, k * lanes, splat(gram, 0))
        count = min(lanes, last - batch)
        for lane in range(lanes):
            # SIMD lanes beyond the last row are given rows with no cells.
            row, origin = min(batch + lane, last), lane * square
            ones, cross, targets = row_gram(
                indptr[row], indptr[min(row + 1, last)], cells, partners, plan, workspace,
                squares_by_lane, origin, pitch,
            )  # fmt: skip
            squares_by_lane[origin + ones_row + rank] = ones
            squares_by_lane[origin + target_row + rank] = cross
            squares_by_lane[origin + target_row + size] = targets
            weight[lane] = row_weights[batch + lane] if lane < count else 0
            weight[lanes + lane] = scales[batch + lane] if lane < count and len(scales) else 1

        scale, firmness = load(weight, 0), load(weight, lanes)
        for i in range(size + 1):
            source = i * pitch if i < rank else (ones_row if i < size else target_row)
            target = line(i, lanes)
            for k in range(0, i + 1, lanes):
                transpose(squares_by_lane, source + k, square, gram, target + k * lanes)
            for k in range(i + 1):
                place = target + k * lanes
                shared = firmness * splat(gram, precisions[0, i, k])
                store(factor, place, scale * load(gram, place) + shared)
        for lane in range(lanes if len(diagonals) else 0):
            for k in range(size):
                place = np.uint64(line(k, lanes) + k * lanes + lane)
                factor[place] += diagonals[min(batch + min(lane, count - 1), len(diagonals) - 1), k]
        for lane in range(count if len(classes) else 0):
            own = precisions[1 + classes[batch + lane]]
            for i in range(size):
                for k in range(i + 1):
                    factor[np.uint64(line(i, lanes) + k * lanes + lane)] += own[i, k]
        if len(linear) == 1:
            for k in range(size):
                place = right_side + k * lanes
                store(factor, place, load(factor, place) + splat(gram, linear[0, k]))
        else:
            for lane in range(count):
                for k in range(size):
                    factor[np.uint64(right_side + k * lanes + lane)] += linear[batch + lane, k]

        factorise(factor, size, retained)
        for k in range(size):
            place = k * lanes
            noise = load(normals, (batch + chunk * lanes) * size + place)
            store(solution, place, toward_mean * load(factor, right_side + place) + spread * noise)
        back_substitute(factor, size, solution)
        for k in range(size * lanes):
            sound &= retained[k] > least_retained
        for lane in range(count):
            old, new = current[min(batch + lane, len(current) - 1)], rows[batch + lane]
            for k in range(size):
                place = np.uint64(k * lanes + lane)
                solution[place] = new[k] = solution[place] + relaxation * old[k]
        add_moments(gram, size, solution, weight, moments)
        for lane in range(count):
            squares[batch + lane] = solution[size * lanes + lane]
        batch += count
        if batch == last:
            for k in range(sums.shape[1]):
                sums[chunk, k] = total(load(moments, k * lanes))
            chunk += 1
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
    classes: np.ndarray | None = None,
    scales: np.ndarray | None = None,
    diagonals: np.ndarray | None = None,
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
    classes : numpy.ndarray, optional
        Each row's place in `precision`, which is then a stack of matrices.
    scales, diagonals : numpy.ndarray, optional
        For each row, a multiplier of `precision`, and what is then added to its diagonal.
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
    count, rank, size = index.counts.size, other.shape[1], precision.shape[-1]
    if size - rank not in (0, 1) or targets.size != index.indices.size:
        raise ValueError("The precision does not fit the factors, or the targets the index.")
    chunks = index.bounds.size - 1
    weights = np.empty(count)
    weights[:] = row_weights
    linear_rows, start = _by_row(linear, count, size), _by_row(current, count, size)
    places = np.array(() if classes is None else classes, np.intp)
    scales = np.array(() if scales is None else scales, np.float64)
    diagonals = np.empty((0, size)) if diagonals is None else _by_row(diagonals, count, size)
    rows, squares = np.empty((count, size)), np.empty(count)
    # One thread does all the chunks in one call, so that it never waits for the GIL in between.
    span = chunks if threads == 1 else 1

    def attempt(dtype: Any) -> RowUpdate | None:
        lanes = lanes_of(dtype)
        cells, partners = lay_out_cells(
            index, targets, other, dtype, shifts, other_weights, cell_weights
        )
        # The first matrix is added to all rows. The others are the classes' differences from it.
        bordered = np.zeros(
            (1 if classes is None else 1 + len(precision), size + 1, size + 1), dtype
        )
        bordered[:, :size, :size] = (
            precision if classes is None else [precision[0], *(precision - precision[0])]
        )
        sums, sound = np.empty((chunks, (size + 1) * (size + 2) // 2)), []
        draws = (count + chunks * lanes) * size  # each chunk's last batch has spare lanes
        normals = np.zeros(draws, dtype) if rng is None else standard_normals(rng, draws, dtype)

        def work(first: int, last: int) -> None:
            own = scratch(rank, size, dtype)
            move = start, normals[first * lanes * size :], float(relaxation)
            is_sound = _solve_chunks(
                index.bounds[first : last + 1], index.indptr, cells, partners, own.layout,
                (bordered, places, linear_rows, weights, scales, diagonals), move,
                own.workspace, own.buffers, (rows, squares, sums[first:last]),
            )  # fmt: skip
            sound.append(is_sound)

        run_spans(work, chunks, threads, span)
        moments = sums.sum(axis=0)[_triangle(size + 1)]
        precise = weights @ squares >= moments[-1, -1] / LARGEST_CANCELLATION
        if not all(sound) or (dtype is np.float32 and not precise):
            return None
        # Rounding can push a perfect fit's error below zero.
        return RowUpdate(rows, np.maximum(squares, 0), moments)

    with np.errstate(over="ignore", invalid="ignore"):
        update = (None if exact else attempt(np.float32)) or attempt(np.float64)
    if update is None:
        raise np.linalg.LinAlgError(
            "A row's precision matrix is singular even in float64: the prior is too weak for "
            "the noise level, or a value is not finite."
        )
    return update


def lay_out_cells(
    index: RowIndex,
    targets: np.ndarray,
    other: np.ndarray,
    dtype: Any,
    shifts: np.ndarray | None = None,
    other_weights: np.ndarray | None = None,
    cell_weights: np.ndarray | None = None,
) -> tuple[tuple, tuple]:
    """Give the cells and the partners as `row_gram` takes them."""
    factors, roots = padded(other, dtype), np.ones(len(other), dtype)
    if other_weights is not None:
        factors *= np.sqrt(other_weights, out=roots)[:, None]
    shifts = np.zeros(len(other)) if shifts is None else np.array(shifts, np.float64)
    cell_roots = np.sqrt(() if cell_weights is None else cell_weights, dtype=dtype)
    cells = index.indices.view(np.uint32), np.require(targets, np.float64, ["C", "W"]), cell_roots
    return cells, (factors.ravel(), factors.shape[1], roots, shifts)


def _by_row(values: np.ndarray | None, count: int, size: int) -> np.ndarray:
    """Give a matrix of values for each row, or with one row that serves all."""
    lines = np.zeros((1, size)) if values is None else np.atleast_2d(values)
    if lines.shape not in ((1, size), (count, size)):
        raise ValueError(f"Expected {count} rows of {size} values, or one, not {lines.shape}.")
    return np.require(lines, np.float64, ["C", "W"])
