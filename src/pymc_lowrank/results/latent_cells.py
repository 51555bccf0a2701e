"""The latent matrix z under the posterior. It averages products of factors, never factors."""

from typing import Any

import numpy as np

from pymc_lowrank._jit import cached_njit
from pymc_lowrank._threads import run_chunks
from pymc_lowrank.results.trace import ALL, Trace


@cached_njit(nogil=True, fastmath={"reassoc", "contract"})
def _products(
    left: np.ndarray, right: np.ndarray, rows: np.ndarray, cols: np.ndarray, out: np.ndarray
) -> None:
    for s in range(out.shape[0]):
        for cell in range(out.shape[1]):
            u, v, total = left[s, rows[cell]], right[s, cols[cell]], out.dtype.type(0)
            for k in range(u.size):
                total += u[k] * v[k]
            out[s, cell] = total


def products(
    left: np.ndarray, right: np.ndarray, rows: np.ndarray, cols: np.ndarray, out: np.ndarray
) -> np.ndarray:
    """Fill `out`, samples x cells, from factors of samples x positions x components."""
    left, right = (np.require(side, out.dtype, ["C", "W"]) for side in (left, right))
    _products(left, right, *(np.require(a, np.uint32, ["C", "W"]) for a in (rows, cols)), out)
    return out


class _Used:
    """The rows, or the columns, that some cells lie in, and each cell's place among them."""

    def __init__(self, positions: np.ndarray, size: int) -> None:
        if positions.size and not 0 <= positions.min() <= positions.max() < size:
            raise IndexError("A cell lies outside the matrix.")
        used, places = np.unique(positions, return_inverse=True)
        self.read: Any = used
        # A slice reads without copying, which pays unless most of it is not needed.
        if used.size and used[-1] - used[0] < 4 * used.size:
            self.read, places = slice(used[0], used[-1] + 1), positions - used[0]
        self.places = places.astype(np.uint32)


class LatentCells:
    """The latent values and noise scales of some cells, read in one pass over the draws."""

    def __init__(
        self,
        trace: Trace,
        rows: np.ndarray,
        cols: np.ndarray,
        draws: slice = ALL,
        threads: int | None = None,
    ) -> None:
        used = {"row": _Used(rows, trace.shape[0]), "col": _Used(cols, trace.shape[1])}
        # A slice may read four times the rows that are used.
        share = (
            4 * (2 * len(rows) + 1) / min(trace.shape if trace.residuals else [sum(trace.shape)])
        )
        blocks = trace.blocks(draws, min(share, 1))
        ends = np.cumsum([0, *(len(range(trace.samples)[block]) for block in blocks)])
        dtype = trace.factor_dtype
        self._products = np.empty((ends[-1], len(rows)), dtype)

        def work(i: int) -> None:
            factors = trace.factors(blocks[i], used["row"].read, used["col"].read)
            out = self._products[ends[i] : ends[i + 1]]
            products(*factors, used["row"].places, used["col"].places, out)
            for name in trace.residuals:
                out += trace.values(name, blocks[i], used["row"].read)[:, used["row"].places, cols]

        if len(rows):
            run_chunks(work, len(blocks), threads)

        def tables(term: str) -> list[tuple[np.ndarray, np.ndarray]]:
            return [
                (trace.values(name, draws, side.read).T.astype(np.float64, "C"), side.places)
                for dim, side in used.items()
                if (name := f"{dim}_{term}") in trace
            ]

        self._offsets = tables("offset")
        self._scales = [(precision**-0.5, places) for precision, places in tables("noise")]
        self._sigma = trace.values("sigma", draws).astype(np.float64).reshape(1, -1)

    def z(self, cells: slice = ALL) -> np.ndarray:
        """Return the latent values, as cells x samples."""
        z = self._products[:, cells].T.astype(np.float64, "C")
        for table, places in self._offsets:
            z += table.take(places[cells], axis=0)
        return z

    def sd(self, cells: slice = ALL) -> np.ndarray:
        """Return the noise scales, with a single row if all cells share them."""
        sd = self._sigma
        for table, places in self._scales:
            sd = sd * table.take(places[cells], axis=0)
        return sd
