"""Dense algebra on a batch of small systems at once, one system in each vector lane.

A batch of matrices is a packed lower triangle of vectors. The matrix of `size` unknowns has one
more row, which holds the right-hand side and, on the diagonal, the targets' sum of squares.
"""

import numpy as np

from pymc_lowrank._jit import cached_njit
from pymc_lowrank.kernels.simd import load, splat, sqrt, store, width

_kernel = cached_njit(nogil=True, _nrt=False)


@cached_njit(inline="always")
def line(row: int, lanes: int) -> int:
    """Locate a row of the packed triangle."""
    return (row * (row + 1) >> 1) * lanes


@_kernel
def factorise(matrix: np.ndarray, size: int, retained: np.ndarray) -> None:
    """Overwrite P with its Cholesky factor L, diagonal inverted, and the last row h with L⁻¹h.

    `retained` gets each pivot as a share of its diagonal entry: the precision that survived.
    The buffer needs three spare rows.
    """
    lanes = width(matrix)
    one = splat(matrix, 1)
    for j in range(size):
        top, column = line(j, lanes), j * lanes
        inverse = one
        for i in range(j, size + 1, 4):
            a = line(i, lanes)
            b = a + (i + 1) * lanes
            c = b + (i + 2) * lanes
            d = c + (i + 3) * lanes
            first, second = load(matrix, a + column), load(matrix, b + column)
            third, fourth = load(matrix, c + column), load(matrix, d + column)
            k = 0
            while k < column:
                known = load(matrix, top + k)
                first -= known * load(matrix, a + k)
                second -= known * load(matrix, b + k)
                third -= known * load(matrix, c + k)
                fourth -= known * load(matrix, d + k)
                k += lanes
            if i == j:
                store(retained, column, first / load(matrix, a + column))
                inverse = one / sqrt(first)
                first = one
            store(matrix, a + column, first * inverse)
            store(matrix, b + column, second * inverse)
            store(matrix, c + column, third * inverse)
            store(matrix, d + column, fourth * inverse)


@_kernel
def back_substitute(factor: np.ndarray, size: int, vector: np.ndarray) -> None:
    """Overwrite `vector` with L⁻ᵀ times it."""
    lanes = width(factor)
    for i in range(size - 1, -1, -1):
        row = line(i, lanes)
        solved = load(vector, i * lanes) * load(factor, row + i * lanes)
        store(vector, i * lanes, solved)
        for k in range(0, i * lanes, lanes):
            store(vector, k, load(vector, k) - solved * load(factor, row + k))


@_kernel
def add_moments(
    gram: np.ndarray, size: int, solution: np.ndarray, weight: np.ndarray, moments: np.ndarray
) -> None:
    """Append to `solution` its sum of squared residuals, and add its terms to `moments`.

    With w the solution followed by -1, that sum is wᵀGw, and the terms are weight·w_i·w_j·G_ij.
    """
    lanes = width(gram)
    store(solution, size * lanes, splat(gram, -1))
    scale = load(weight, 0)
    squares = splat(gram, 0)
    for i in range(size + 1):
        row, own = line(i, lanes), load(solution, i * lanes)
        scaled = scale * own
        inner = term = splat(gram, 0)
        for k in range(0, (i + 1) * lanes, lanes):
            term = load(gram, row + k) * load(solution, k)
            inner += term
            store(moments, row + k, load(moments, row + k) + scaled * term)
        squares += own * (inner + inner - term)
    store(solution, size * lanes, squares)
