"""Drawing rows a block of components at a time, which costs r·block per cell instead of r²."""

from typing import Any

import numpy as np

from pymc_lowrank.kernels.index import RowIndex, cell_products
from pymc_lowrank.kernels.rows import RowUpdate, solve_rows

BLOCK = 32
# Up to this rank, one joint draw is cheaper than the passes over the residuals that blocks need.
LARGEST_JOINT = 64


def draw_rows(
    index: RowIndex,
    targets: np.ndarray,
    other: np.ndarray,
    precision: np.ndarray,
    *,
    current: np.ndarray,
    rng: np.random.Generator,
    linear: np.ndarray | None = None,
    threads: int | None = None,
    **options: Any,
) -> RowUpdate:
    """Draw as `solve_rows` does, by random blocks if the rank is large. The move is reversible."""
    rank, size = other.shape[1], precision.shape[-1]
    options |= {"rng": rng, "threads": threads}
    if rank <= LARGEST_JOINT or precision.ndim > 2 or options.get("diagonals") is not None:
        return solve_rows(
            index, targets, other, precision, current=current, linear=linear, **options
        )
    cells = index.owners, index.indices
    rows, residuals = current.copy(), targets.copy()
    linear = np.broadcast_to(0.0 if linear is None else linear, rows.shape)
    blocks = np.array_split(rng.permutation(rank), -(-rank // BLOCK))
    # Each block is fitted to the residuals of all the other blocks, updated as we go.
    left, right = -rows[:, :rank], other.copy()
    left[:, blocks[0]] = 0
    for block, following in zip(blocks, [*blocks[1:], blocks[0][:0]], strict=True):
        residuals += cell_products(left, right, *cells, threads)
        free = np.concatenate([block, np.arange(rank, size)])
        coupling = precision[:, free].copy()
        coupling[free] = 0
        pull = linear[:, free] - rows @ coupling if coupling.any() else linear[:, free]
        update = solve_rows(
            index, residuals, other[:, block], precision[np.ix_(free, free)],
            current=rows[:, free], linear=pull, **options,
        )  # fmt: skip
        rows[:, free] = update.rows
        both = np.concatenate([block, following])
        left, right = rows[:, both], other[:, both]
        left[:, : len(block)] *= -1
    return RowUpdate(rows, update.squares, update.moments, block)
