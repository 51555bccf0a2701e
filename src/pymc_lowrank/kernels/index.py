"""Cells grouped by row, and products of factors at cells."""

from functools import cached_property

import numpy as np

from pymc_lowrank._jit import cached_njit
from pymc_lowrank._threads import run_spans
from pymc_lowrank.kernels.simd import load, padded, splat, total, width

# One row's solve costs about as much as summing this many cells.
_ROW_COST = 80


@cached_njit(nogil=True)
def _counting_sort(rows: np.ndarray, free: np.ndarray, order: np.ndarray) -> None:
    for cell in range(rows.size):
        order[free[rows[cell]]] = cell
        free[rows[cell]] += 1


class RowIndex:
    """Cells in compressed sparse row order, replicates kept.

    Parameters
    ----------
    rows, cols : numpy.ndarray
        The position of each cell. Swap them to index by column.
    n_rows : int
        The number of rows, empty ones included.

    Attributes
    ----------
    indptr, indices : numpy.ndarray
        As in `scipy.sparse.csr_array`.
    order : numpy.ndarray
        ``values[order]`` puts per-cell values in this index's order.
    counts : numpy.ndarray
        The number of cells in each row.
    bounds : numpy.ndarray
        Row ranges of less and less work, so that threads finish together. They depend on the data
        alone, so results never depend on the number of threads.
    """

    def __init__(self, rows: np.ndarray, cols: np.ndarray, n_rows: int) -> None:
        self.counts = np.bincount(rows, minlength=n_rows)
        self.indptr = np.concatenate([[0], np.cumsum(self.counts)])
        self.order = np.empty(rows.size, np.int32)
        _counting_sort(_positions(rows), self.indptr.copy(), self.order)
        self.indices = np.asarray(cols, np.int32)[self.order]
        work = self.indptr + _ROW_COST * np.arange(n_rows + 1)
        chunks = max(1, 2 * int(np.sqrt(work[-1] / 28_000)))
        ends = np.round(work[-1] * (1 - np.linspace(1, 0, chunks + 1) ** 1.7))
        self.bounds = np.unique(np.searchsorted(work, ends))

    @cached_property
    def owners(self) -> np.ndarray:
        """The row of each cell, in this index's order."""
        return np.repeat(np.arange(len(self.counts), dtype=np.int32), self.counts)


def _positions(positions: np.ndarray) -> np.ndarray:
    # One array type, so that Numba compiles once; unsigned, so that it skips wraparound checks.
    view = np.ascontiguousarray(positions, np.int32).view(np.uint32)
    view.flags.writeable = False
    return view


@cached_njit(nogil=True, _nrt=False)
def _products(
    left: np.ndarray, right: np.ndarray, rows: np.ndarray, cols: np.ndarray, out: np.ndarray
) -> None:
    stride = left.shape[1]
    for cell in range(out.size):
        row, col = rows[cell] * stride, cols[cell] * stride
        product = splat(left, 0)
        k = 0
        while k < stride:
            product += load(left, row + k) * load(right, col + k)
            k += width(left)
        out[cell] = total(product)


def cell_products(
    left: np.ndarray,
    right: np.ndarray,
    rows: np.ndarray,
    cols: np.ndarray,
    threads: int | None = None,
) -> np.ndarray:
    """Compute ``(left @ right.T)[rows, cols]`` without the matrix, in the factors' precision."""
    dtype = np.result_type(left, right, np.float32)
    left, right = padded(left, dtype), padded(right, dtype)
    rows, cols = _positions(rows), _positions(cols)
    if rows.size != cols.size or left.shape[1] != right.shape[1]:
        raise ValueError("The factors, or the row and column positions, differ in size.")
    if rows.size and (rows.max() >= len(left) or cols.max() >= len(right)):
        raise IndexError("A cell lies outside the factors.")
    out = np.empty(rows.size, dtype)

    def work(start: int, stop: int) -> None:
        _products(left, right, rows[start:stop], cols[start:stop], out[start:stop])

    run_spans(work, rows.size, threads)
    return out
