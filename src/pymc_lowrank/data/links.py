"""Which columns are ever observed together. The data says nothing of how the others are related."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pymc_lowrank.data.observations import Observations

# Larger tables are not searched.
_MOST_CELLS, _MOST_COLUMNS = 20_000_000, 5000
# Two columns are kept apart by design if, by chance, they would share this many rows.
_EXPECTED = 12


def blocks(rows: np.ndarray, cols: np.ndarray, shape: tuple[int, ...]) -> list[np.ndarray] | None:
    """Find each row's and column's block, if several that share no cell hold much of the data."""
    m, n = shape
    if len(rows) > _MOST_CELLS or m + n > _MOST_CELLS or 2 * np.bincount(cols).min() > m:
        return None
    graph = sparse.coo_array((np.ones(len(rows), bool), (rows, cols + m)), (m + n, m + n))
    numbers = connected_components(graph, directed=False)[1]
    sizes = np.sort(np.bincount(numbers[rows]))
    is_split = len(sizes) > 1 and sizes[-2] >= max(_EXPECTED, len(rows) / 1000)
    return np.split(numbers, [m]) if is_split else None


def never_together(table: Observations, any_pair: bool) -> np.ndarray:
    """List pairs of well observed columns that share no row: `any_pair`, or those of two blocks."""
    (m, n), none = table.shape, np.empty((0, 2), int)
    if n > _MOST_COLUMNS or m * n > 4 * _MOST_CELLS:
        return none
    counts = table.counts[1]
    if 2 * counts[counts > 0].min() > m:
        return none
    if any_pair:
        seen = np.zeros((m, n), np.float32)
        seen[table.rows, table.cols] = 1
        are_apart = seen.T @ seen == 0
    elif found := blocks(table.rows, table.cols, table.shape):
        are_apart = found[1][:, None] != found[1]
    else:
        return none
    pairs = np.argwhere(np.triu(are_apart))
    return pairs[counts[pairs].prod(axis=1) >= _EXPECTED * np.count_nonzero(table.counts[0])]
