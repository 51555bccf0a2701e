"""Cutting a Gram matrix into tiles, each summed in registers in one pass over the cells."""

from functools import cache
from typing import NamedTuple

import numpy as np

from pymc_lowrank.kernels.simd import VECTOR_BYTES


class Line(NamedTuple):
    """Some vectors of one row of a tile. The border's two rows are the ones and the targets."""

    row: int
    vectors: int
    in_border: bool = False


def _rows(count: int, vectors: int, first: int = 0) -> tuple[Line, ...]:
    return tuple(Line(first + i, vectors) for i in range(count))


def _border(vectors: int) -> tuple[Line, ...]:
    return Line(0, vectors, True), Line(1, vectors, True)


# Eight to twelve sums keep both FMA units busy, and fit in sixteen registers.
_GENERAL = [_rows(4, 3), _rows(4, 2), _rows(8, 1), *(_border(vectors) for vectors in (4, 3, 2, 1))]
# Fewer passes are faster, so a small matrix is one tile. With thirty-two registers, one of two
# vectors is two tiles, which mix short rows with long ones to balance loads against arithmetic.
_IS_WIDE = VECTOR_BYTES == 64
_WHOLE = {rows: _rows(rows, 1) + _border(1) for rows in (8, 12, 16)[: 3 if _IS_WIDE else 1]}
_HALVES = [(*_rows(8, 1), *_rows(8, 2, 16), line) for line in _border(2) if _IS_WIDE]
TILES = (*_GENERAL, *_WHOLE.values(), *_HALVES)


def gram_height(rank: int) -> int:
    """Count the rows that factor tiles may write; the two border rows follow."""
    return -(-rank // 8) * 8


def _cover(rank: int, lanes: int) -> list[tuple[tuple[Line, ...], int, int]]:
    """List tiles, with their first row and column, that cover the lower triangle and the border."""
    if rank <= lanes:
        return [(_WHOLE[min(rows for rows in _WHOLE if rows >= rank)], 0, 0)]
    if lanes == 16 and 24 < rank <= 32:
        return [(_HALVES[0], 0, 0), (_HALVES[1], 8, 0)]
    tiles, row = [], 0
    while row < rank:
        vectors = (min(row + 4, rank) - 1) // lanes + 1
        if row % 8 == 0 and row + 8 <= lanes:
            tiles.append((_rows(8, 1), row, 0))
            row += 8
            continue
        done = 0
        while done < vectors:
            take = 2 if vectors - done in (1, 2, 4) else 3
            tiles.append((_rows(4, take), row, done * lanes))
            done += take
        row += 4
    # The last rows span every column, so starting with them hides the cache misses.
    tiles.reverse()
    vectors = -(-rank // lanes)
    return tiles + [(_border(min(4, vectors - k)), 0, k * lanes) for k in range(0, vectors, 4)]


@cache
def tile_plan(rank: int, lanes: int) -> np.ndarray:
    """Give each tile's number, first row, first column, and rows from there to the border."""
    return np.array(
        [
            (TILES.index(tile), row, column, gram_height(rank) - row)
            for tile, row, column in _cover(rank, lanes)
        ],
        np.intp,
    )
