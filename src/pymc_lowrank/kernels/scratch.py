"""Each thread's working memory for the row kernel, kept from one call to the next."""

import threading
from functools import lru_cache
from typing import Any

import numpy as np

from pymc_lowrank.kernels.cholesky import line
from pymc_lowrank.kernels.gram import gram_workspace
from pymc_lowrank.kernels.simd import aligned_zeros, lanes_of, stride_of
from pymc_lowrank.kernels.tiles import gram_height, tile_plan

# A pivot that keeps less than this share of its diagonal has lost too many digits.
_LEAST_RETAINED: dict[Any, float] = {np.float32: 1e-4, np.float64: 1e-15}
_local = threading.local()


class Scratch:
    """Buffers for rows of `rank` factors and `size` unknowns. Nothing in them outlives a chunk."""

    def __init__(self, rank: int, size: int, dtype: type) -> None:
        lanes, stride, height = lanes_of(dtype), stride_of(rank, dtype), gram_height(rank)
        pitch = stride + 2 * lanes
        triangle = line(size + 4, lanes) + lanes * lanes
        lengths = [(height + 2) * pitch, size + 1, size, 2]
        self.buffers = (
            *(aligned_zeros(lanes * length, dtype) for length in lengths),
            *(aligned_zeros(triangle, dtype) for _ in range(3)),
        )
        self.layout = (tile_plan(rank, lanes), rank, size, height, pitch, _LEAST_RETAINED[dtype])
        self.workspace = gram_workspace(stride, dtype)


def scratch(rank: int, size: int, dtype: type) -> Scratch:
    """Return this thread's buffers."""
    if not hasattr(_local, "get"):
        _local.get = lru_cache(4)(Scratch)
    return _local.get(rank, size, dtype)
