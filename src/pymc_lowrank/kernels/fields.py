"""Gaussian Markov fields: several series over the same points, under a sparse precision Q.

Q is in compressed sparse rows, and its `entries` have one column for all series or one for each.
Arrays over points and series have the series last, so that the inner loops are vectorised.
"""

import numpy as np

from pymc_lowrank._jit import cached_njit

_kernel = cached_njit(nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})


@cached_njit(inline="always")
def _add_product(
    total: np.ndarray, i: int, factors: np.ndarray, j: int, values: np.ndarray, line: int
) -> None:
    """Add a line of `values`, times one factor for all series or one for each, to `total`'s."""
    if factors.shape[1] == 1:
        factor = factors[j, 0]
        for k in range(total.shape[1]):
            total[i, k] += factor * values[line, k]
    else:
        for k in range(total.shape[1]):
            total[i, k] += factors[j, k] * values[line, k]


@_kernel
def colour(indptr: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Give each point the first colour that none of its neighbours has yet."""
    colours, taken = np.full(indptr.size - 1, -1), np.full(indptr.size + 1, -1)
    for point in range(colours.size):
        for entry in range(indptr[point], indptr[point + 1]):
            taken[colours[indices[entry]]] = point
        colours[point] = 0
        while taken[colours[point]] == point:
            colours[point] += 1
    return colours


@_kernel
def neighbour_sums(matrix: tuple, values: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Multiply by the lines of Q for some points, without its diagonal."""
    indptr, indices, entries = matrix
    sums = np.zeros((points.size, values.shape[1]))
    for i, point in enumerate(points):
        for entry in range(indptr[point], indptr[point + 1]):
            if indices[entry] != point:
                _add_product(sums, i, entries, entry, values, indices[entry])
    return sums


@_kernel
def innovations(
    terms: np.ndarray, coefficients: np.ndarray, values: np.ndarray, transposed: bool
) -> np.ndarray:
    """Multiply by D, or its transpose: each point's `terms`, or -1 for none, and their factors."""
    sums = np.zeros(values.shape)
    for point in range(len(terms)):
        for a, term in enumerate(terms[point]):
            if term >= 0:
                target, source = (term, point) if transposed else (point, term)
                _add_product(sums, target, coefficients, a, values, source)
    return sums


@_kernel
def unwind(order: np.ndarray, earlier: np.ndarray, rho: np.ndarray, values: np.ndarray) -> None:
    """Turn an autoregression's innovations into its values, in place."""
    for point in order:
        for a, term in enumerate(earlier[point]):
            if term >= 0:
                _add_product(values, point, rho, a, values, term)


@_kernel
def assemble(places: np.ndarray, pairs: np.ndarray, weights: np.ndarray, size: int) -> np.ndarray:
    """Add up Q from each pair of each innovation's terms, given where those lie among `size`."""
    entries = np.zeros((size, pairs.shape[1]))
    for point in range(len(places)):
        for pair, place in enumerate(places[point]):
            if place >= 0:
                for k in range(pairs.shape[1]):
                    entries[place, k] += weights[point] * pairs[pair, k]
    return entries


@_kernel
def lag_moments(terms: np.ndarray, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Give each series' weighted Gram matrix of the `terms`, as terms x terms x series."""
    count = terms.shape[1]
    moments = np.zeros((count, count, values.shape[1]))
    for point in range(len(terms)):
        weight = weights[point]
        for a in range(count):
            for b in range(a + 1):
                if terms[point, a] >= 0 and terms[point, b] >= 0:
                    first, second = values[terms[point, a]], values[terms[point, b]]
                    total = moments[a, b]
                    for k in range(total.size):
                        total[k] += weight * first[k] * second[k]
    for a in range(count):
        for b in range(a):
            moments[b, a] = moments[a, b]
    return moments


@_kernel
def draw_windows(
    matrix: tuple, scale: np.ndarray, windows: tuple, likelihood: tuple, normals: np.ndarray,
    values: np.ndarray,
) -> None:  # fmt: skip
    """Draw each series a window at a time, in place, by a banded Cholesky factor.

    A series has the prior precision Q times its `scale`, and the `likelihood` adds a precision and
    a linear term to each value. `windows` has the points in order, each one's place in that order,
    the windows' starts and stops, and the furthest apart that neighbours within one window lie.
    """
    indptr, indices, entries = matrix
    order, places, starts, stops, reach = windows
    precision, linear = likelihood
    count, scales = values.shape[1], scale.reshape(1, -1)
    longest = (stops - starts).max() if starts.size else 0
    # band[i, j] is the entry j places left of the diagonal. The diagonal is kept inverted.
    band, solution = np.empty((longest, reach + 1, count)), np.empty((longest, count))
    for window in range(starts.size):
        start, length = starts[window], stops[window] - starts[window]
        for i in range(length):
            point, line, own = order[start + i], band[i], solution[i]
            line[:], own[:] = 0.0, 0.0
            for entry in range(indptr[point], indptr[point + 1]):
                j = places[indices[entry]] - start
                if not 0 <= j < length:
                    _add_product(solution, i, entries, entry, values, indices[entry])
                elif j <= i:
                    _add_product(line, i - j, entries, entry, scales, 0)
            for k in range(count):
                own[k] = linear[point, k] - scale[k] * own[k]
                line[0, k] += precision[point, k]
            for j in range(min(i, reach), 0, -1):
                above = band[i - j]
                for far in range(min(i, reach), j, -1):
                    for k in range(count):
                        line[j, k] -= line[far, k] * above[far - j, k]
                for k in range(count):
                    factor = line[j, k] * above[0, k]
                    line[j, k] = factor
                    line[0, k] -= factor * factor
                    own[k] -= factor * solution[i - j, k]
            for k in range(count):
                line[0, k] = 1 / np.sqrt(line[0, k])
                own[k] *= line[0, k]
        for i in range(length - 1, -1, -1):
            point, own = order[start + i], solution[i]
            for j in range(1, min(length - 1 - i, reach) + 1):
                for k in range(count):
                    own[k] -= band[i + j, j, k] * solution[i + j, k]
            for k in range(count):
                own[k] = values[point, k] = (own[k] + normals[point, k]) * band[i, 0, k]
