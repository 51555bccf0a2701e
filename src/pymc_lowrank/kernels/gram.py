"""One row's Gram matrix, summed in register tiles read straight from the factor array.

For a row with partners j and targets y the result is the lower triangle of the Gram matrix of
the vectors (v_j, 1, y_j): the normal equations of factors and offset, and the sum of squares.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pymc_lowrank._jit import cached_njit
from pymc_lowrank.kernels.simd import Emitter, aligned_zeros, load, prefetch, splat, store, width
from pymc_lowrank.kernels.tiles import TILES

# Cells summed at a time, so that the factors they read stay in the L1 cache between tiles.
RUN = 128
# Factor arrays with more entries than this outgrow the second-level cache.
_CACHED = 1 << 19


def gram_workspace(stride: int, dtype: type) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Allocate the border, and the buffer and positions of partners scaled by cell weights."""
    scaled = aligned_zeros((RUN + 4) * stride, dtype)
    return aligned_zeros(2 * RUN, dtype), scaled, np.arange(RUN, dtype=np.uint32)


@intrinsic
def _add_tile(
    _: Any, tile: Any, source: Any, partners: Any, border: Any, gram: Any, where: Any
) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit = Emitter(context, builder, source.dtype)
        factors, index, edge, output = (
            emit.data(kind, value)
            for kind, value in zip(signature.args[1:5], arguments[1:5], strict=True)
        )
        stride, start, count, row, column, corner, pitch, to_border, keep = cgutils.unpack_tuple(
            builder, arguments[5]
        )
        index, output = emit.at(index, start), emit.at(output, corner)
        left, right = emit.at(factors, row), emit.at(factors, column)
        keep = cgutils.is_not_null(builder, keep)
        finished = builder.append_basic_block()
        switch = builder.switch(arguments[0], finished)
        for number, lines in enumerate(TILES):
            block = builder.append_basic_block()
            switch.add_case(number, block)
            builder.position_at_end(block)
            sums = {
                (line, k): cgutils.alloca_once_value(builder, emit.type(None))
                for line in lines
                for k in range(line.vectors)
            }
            with cgutils.for_range(builder, count) as loop:
                partner = builder.zext(builder.load(emit.at(index, loop.index)), cgutils.intp_t)
                offset = builder.mul(partner, stride)
                wide = [
                    emit.load(emit.at(emit.at(right, offset), k * emit.lanes))
                    for k in range(max(line.vectors for line in lines))
                ]
                for line in lines:
                    if line.in_border:
                        scalar = emit.at(emit.at(edge, loop.index), line.row * RUN)
                    else:
                        scalar = emit.at(emit.at(left, offset), line.row)
                    narrow = emit.splat(builder.load(scalar))
                    for k in range(line.vectors):
                        so_far = builder.load(sums[line, k])
                        added = emit.call("fmuladd", emit.type, narrow, wide[k], so_far)
                        builder.store(added, sums[line, k])
            for (line, k), value in sums.items():
                down = cgutils.intp_t(line.row)
                down = builder.add(down, to_border) if line.in_border else down
                place = emit.at(emit.at(output, builder.mul(pitch, down)), k * emit.lanes)
                before = builder.select(keep, emit.load(place), emit.type(None))
                emit.store(place, builder.fadd(before, builder.load(value)))
            builder.branch(finished)
        builder.position_at_end(finished)

    place = types.UniTuple(types.intp, 9)
    return types.void(types.intp, source, partners, border, gram, place), generate


@cached_njit(nogil=True, fastmath={"reassoc", "contract"}, _nrt=False)
def row_gram(
    start: int,
    stop: int,
    cells: tuple,
    partners: tuple,
    plan: np.ndarray,
    workspace: tuple,
    gram: np.ndarray,
    origin: int,
    pitch: int,
) -> tuple[float, float, float]:
    """Write the Gram matrix of cells `start` to `stop` at ``gram[origin]``.

    Returns the corner that the tiles leave out: the weighted sums of 1, y and y².
    """
    indices, targets, cell_roots = cells
    factors, stride, roots, shifts = partners
    border, scaled, in_order = workspace
    weighted = cell_roots.size > 0
    ones = cross = squares = 0.0
    for first in range(start, max(stop, start + 1), RUN):
        count = min(RUN, stop - first)
        for e in range(np.uint64(count)):
            cell = np.uint64(first) + e
            partner = indices[cell]
            border[e] = roots[partner]
            border[np.uint64(RUN) + e] = targets[cell] - shifts[partner]
        if factors.size > _CACHED:  # prefetch the factors that the next cells will read
            for ahead in range(first + count, min(first + 2 * count, indices.size)):
                for k in range(0, stride, 16):
                    prefetch(factors, indices[np.uint64(ahead)] * stride + k)
        if weighted:
            for c in range(count):
                root = splat(scaled, cell_roots[first + c])
                border[c] *= cell_roots[first + c]
                for k in range(0, stride, width(scaled)):
                    vector = load(factors, indices[first + c] * stride + k)
                    store(scaled, c * stride + k, root * vector)
        run_ones = run_cross = run_squares = border.dtype.type(0)
        for e in range(np.uint64(count)):
            one = border[e]
            target = border[np.uint64(RUN) + e] * one
            border[np.uint64(RUN) + e] = target
            run_ones += one * one
            run_cross += one * target
            run_squares += target * target
        ones, cross, squares = ones + run_ones, cross + run_cross, squares + run_squares

        source, index, begin = (scaled, in_order, 0) if weighted else (factors, indices, first)
        for t in range(plan.shape[0]):
            row, column = plan[t, 1], plan[t, 2]
            corner = origin + row * pitch + column
            where = (stride, begin, count, row, column, corner, pitch, plan[t, 3], first - start)
            _add_tile(plan[t, 0], source, index, border, gram, where)
    return ones, cross, squares
