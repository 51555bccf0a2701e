"""The posterior mean of every cell in some rows, by matrix products and not cell by cell."""

from typing import Any

import numpy as np

from pymc_lowrank._jit import cached_njit
from pymc_lowrank._threads import run_spans, single_threaded_blas
from pymc_lowrank.results.posterior import Posterior
from pymc_lowrank.results.trace import ALL

# Cells of one draw that stay in the processor's cache between their product and their sum.
_TILE = 1 << 16
# Rows in one thread's matrix product, enough to repay packing the other side.
_PRODUCT_ROWS = 512
# Abramowitz and Stegun 7.1.28: erfc(x) is this polynomial to the power -16, to within 3e-7.
_ERFC = (4.30638e-5, 2.765672e-4, 1.520143e-4, 9.2705272e-3, 4.22820123e-2, 7.05230784e-2, 1.0)
_ZERO, _HALF, _ONE, _FAR = (np.float32(x) for x in (0, 0.5, 1, 5))


def row_means(posterior: Posterior, rows: Any) -> np.ndarray:
    """Return the expected values of whole rows, in the data's units, averaged over all samples."""
    shape = np.arange(posterior.shape[0])[rows].size, posterior.shape[1]
    is_linear = not (posterior.is_discrete or "link" in posterior)
    with single_threaded_blas():  # the spans of rows have the cores already
        mean = (_linear_sum if is_linear else _stepped_sum)(posterior, rows, shape)
    mean *= (1 if posterior.is_discrete else posterior.constant("scale")) / posterior.samples
    if not posterior.is_discrete:
        mean += posterior.constant("loc")
    return mean


def _by_side(
    posterior: Posterior, term: str, absent: float, draws: slice, rows: Any, shape: tuple[int, int]
) -> list[np.ndarray]:
    """Read the rows' and the columns' offsets, or noise multipliers, as samples x positions."""
    samples = len(range(posterior.samples)[draws])
    return [
        posterior.values(name, draws, positions)
        if (name := f"{dim}_{term}") in posterior
        else np.full((samples, size), absent)
        for dim, positions, size in zip(("row", "col"), (rows, ALL), shape, strict=True)
    ]


def _linear_sum(posterior: Posterior, rows: Any, shape: tuple[int, int]) -> np.ndarray:
    products, offsets = np.zeros(shape, posterior.factor_dtype), [np.zeros(n) for n in shape]

    def add(block: slice) -> None:
        # Side by side, the samples' components act as one wide factorisation.
        left, right = (np.concatenate(side, axis=1) for side in posterior.factors(block, rows))

        def work(start: int, stop: int) -> None:
            products[start:stop] += left[start:stop] @ right.T

        run_spans(work, shape[0], posterior.cores, _PRODUCT_ROWS)
        for axis, side in enumerate(_by_side(posterior, "offset", 0, block, rows, shape)):
            offsets[axis] += side.sum(axis=0, dtype=np.float64)

    for block in posterior.blocks():
        add(block)
    total = products + offsets[1]
    total += offsets[0][:, None]
    return total


def _steps(posterior: Posterior, draws: slice) -> tuple[np.ndarray, np.ndarray]:
    """Write each draw's expected value as a floor plus steps in z: ramps, or else probit curves.

    The steps are samples x steps x (place, steepness, rise).
    """
    if posterior.is_discrete:
        levels, cuts = posterior.constant("levels"), posterior.values("cutpoints", draws)
        floors = np.full(len(cuts), levels[0])
        parts = cuts, 0.5**0.5 / posterior.values("sigma", draws)[:, None], np.diff(levels)
    else:
        knots, heights = (posterior.values(name, draws) for name in ("link_knots", "link"))
        floors, parts = heights[:, 0], (knots[:, :-1], 1 / np.diff(knots), np.diff(heights))
    return floors, np.stack(np.broadcast_arrays(*parts), axis=-1)


def _stepped_sum(posterior: Posterior, rows: Any, shape: tuple[int, int]) -> np.ndarray:
    total = np.zeros(shape)

    def add(block: slice) -> None:
        floors, steps = _steps(posterior, block)
        left, right = posterior.factors(block, rows)
        offsets = _by_side(posterior, "offset", 0, block, rows, shape)
        roots = map(np.sqrt, _by_side(posterior, "noise", 1, block, rows, shape))
        arrays = left, right.mT, steps, *offsets, *roots
        left, right, steps, row_offset, col_offset, row_root, col_root = (
            np.array(array, np.float32, order="C") for array in arrays
        )

        def work(start: int, stop: int) -> None:
            tile = slice(start, stop)
            total[tile] += floors.sum(dtype=np.float64)
            for s in range(len(left)):
                sides = row_offset[s, tile], col_offset[s], row_root[s, tile], col_root[s]
                products = left[s, tile] @ right[s]
                _add_steps(products, sides, steps[s], posterior.is_discrete, total[tile])

        run_spans(work, shape[0], posterior.cores, max(_TILE // shape[1], 8))

    for block in posterior.blocks():
        add(block)
    return total


@cached_njit(nogil=True, fastmath=True, error_model="numpy")
def _add_steps(
    products: np.ndarray, sides: tuple, steps: np.ndarray, probit: bool, total: np.ndarray
) -> None:
    row_offset, col_offset, row_root, col_root = sides
    width = products.shape[1]
    z, line = np.empty(width, np.float32), np.empty(width, np.float32)
    for i in range(len(products)):
        for j in range(width):
            z[j], line[j] = products[i, j] + row_offset[i] + col_offset[j], 0
        for k in range(len(steps)):
            place, steepness, rise = steps[k, 0], steps[k, 1], steps[k, 2]
            if probit:
                steepness *= row_root[i]
                for j in range(width):
                    line[j] += rise * _half_erfc((place - z[j]) * steepness * col_root[j])
            else:
                for j in range(width):
                    line[j] += rise * min(max((z[j] - place) * steepness, _ZERO), _ONE)
        for j in range(width):
            total[i, j] += line[j]


@cached_njit(nogil=True, fastmath=True, error_model="numpy")
def _half_erfc(x: np.float32) -> np.float32:
    """Return erfc(x) / 2 by arithmetic alone, which vectorises where the library's does not."""
    size, power = min(abs(x), _FAR), _ZERO
    for coefficient in _ERFC:
        power = power * size + np.float32(coefficient)
    for _ in range(4):
        power *= power
    return _HALF / power if x > 0 else _ONE - _HALF / power
