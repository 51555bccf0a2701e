"""The posterior mean of every cell in some rows, by matrix products and not cell by cell."""

from typing import Any

import numpy as np

from pymc_lowrank._threads import run_spans, single_threaded_blas
from pymc_lowrank.results.posterior import Posterior
from pymc_lowrank.results.trace import ALL

# Cells of one draw that stay in the processor's cache between their product and their sum.
_TILE = 1 << 16
# Rows in one thread's matrix product, enough to repay packing the other side.
_PRODUCT_ROWS = 512


def row_means(posterior: Posterior, rows: Any) -> np.ndarray:
    """Return the expected values of whole rows, in the data's units, averaged over all samples."""
    shape = np.arange(posterior.shape[0])[rows].size, posterior.shape[1]
    is_linear, is_scaled = posterior.family.is_linear, posterior.family.is_scaled
    with single_threaded_blas():  # the caller already runs on all threads
        mean = (_linear_sum if is_linear else _sum_by_draw)(posterior, rows, shape)
    mean *= (posterior.constant("scale") if is_linear or is_scaled else 1) / posterior.samples
    if is_linear or is_scaled:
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


def _sum_by_draw(posterior: Posterior, rows: Any, shape: tuple[int, int]) -> np.ndarray:
    total, family = np.zeros(shape), posterior.family
    loc, scale = (posterior.constant(name).astype(np.float32) for name in ("loc", "scale"))
    if family.is_scaled:  # Single precision cannot hold the data's units, so they are added last.
        loc, scale = np.zeros_like(loc), np.ones_like(scale)

    def add(block: slice) -> None:
        given = posterior.given(block)
        left, right = posterior.factors(block, rows)
        row_offset, col_offset = _by_side(posterior, "offset", 0, block, rows, shape)
        # The offsets enter the product as two more components.
        left = np.dstack([left, row_offset, np.ones_like(row_offset)]).astype(np.float32)
        right = np.dstack([right, np.ones_like(col_offset), col_offset]).mT.astype(np.float32, "C")
        row_sd, col_sd = (p**-0.5 for p in _by_side(posterior, "noise", 1, block, rows, shape))
        row_sd = (row_sd * posterior.values("sigma", block)[:, None]).astype(np.float32)
        col_sd = col_sd.astype(np.float32)

        def work(start: int, stop: int) -> None:
            for s in range(len(left)):
                z, sd = left[s, start:stop] @ right[s], np.outer(row_sd[s, start:stop], col_sd[s])
                own = {name: values[s : s + 1] for name, values in given.items()}
                total[start:stop] += family(z, sd, loc, scale, own).block_mean()

        run_spans(work, shape[0], posterior.cores, max(_TILE // shape[1], 8))

    for block in posterior.blocks():
        add(block)
    return total
