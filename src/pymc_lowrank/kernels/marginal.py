"""The rows of a dense table given its columns: their evidence, their moments and their draws.

Each row has its own likelihood and any one of some priors. Both are *bordered*: the packed lower
triangle of a precision matrix, followed by its linear term and a constant. A vector holds as many
rows as it has lanes, so the rows are padded to a multiple of `LANES`.
"""

import numpy as np

from pymc_lowrank._jit import cached_njit
from pymc_lowrank.kernels.cholesky import back_substitute, factorise, line
from pymc_lowrank.kernels.simd import aligned_zeros, lanes_of, load, splat, store, width

LANES = lanes_of(np.float64)
_kernel = cached_njit(nogil=True, _nrt=False)


def bordered_priors(precisions: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Pack normal densities, with the constant that makes each integrate to the same number."""
    linear = np.matvec(precisions, means)
    constant = np.vecdot(linear, means) - np.linalg.slogdet(precisions)[1]
    packed = precisions[..., *np.tril_indices(means.shape[-1])]
    return np.concatenate([packed, linear, constant[..., None]], axis=-1)


def bordered_likelihoods(
    factors: np.ndarray, precisions: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Pack each row's regression of `targets` on `factors`, with a column for each row.

    The last two are columns x rows, and a hole has no precision. Leading axes are kept.
    """
    i, k = np.tril_indices(factors.shape[-1])
    out = np.empty((*factors.shape[:-2], len(i) + factors.shape[-1] + 1, targets.shape[-1]))
    weighted = precisions * targets
    np.matmul((factors[..., i] * factors[..., k]).mT, precisions, out[..., : len(i), :])
    np.matmul(factors.mT, weighted, out[..., len(i) : -1, :])
    out[..., -1, :] = np.einsum("...jm,...jm->...m", weighted, targets)
    return out


@_kernel
def _factorise(problem: tuple, which: np.ndarray, first: int, work: tuple) -> None:
    """Add their priors to the likelihoods of one vector of rows, and factorise the sums."""
    (likelihoods, priors, size), (matrix, retained, _) = problem, work
    lanes, is_shared = width(matrix), True
    for lane in range(1, lanes):
        is_shared &= which[first + lane] == which[first]
    for entry in range(len(likelihoods)):
        if is_shared:
            prior = splat(matrix, priors[which[first], entry])
            store(matrix, entry * lanes, load(likelihoods[entry], first) + prior)
        else:
            for lane in range(lanes):
                prior_entry = priors[which[first + lane], entry]
                matrix[entry * lanes + lane] = likelihoods[entry, first + lane] + prior_entry
    factorise(matrix, size, retained)


@_kernel
def integrate(problem: tuple, which: np.ndarray, work: tuple, outputs: tuple) -> None:
    """Write the two parts of each row's evidence: a root of a determinant, and a sum of squares."""
    (roots, squares), size, matrix = outputs, problem[2], work[0]
    lanes = width(matrix)
    border = line(size, lanes)
    for first in range(0, which.shape[1], lanes):
        for option in range(len(which)):
            _factorise(problem, which[option], first, work)
            root, left = splat(matrix, 1), load(matrix, border + size * lanes)
            for k in range(size):
                root *= load(matrix, line(k, lanes) + k * lanes)
                left -= load(matrix, border + k * lanes) * load(matrix, border + k * lanes)
            store(roots[option], first, root)
            store(squares[option], first, left)


@_kernel
def substitute(
    problem: tuple, which: np.ndarray, work: tuple, rows: np.ndarray, out: np.ndarray
) -> None:
    """Turn standard normals into `rows`, in place, and write their covariances if there is room."""
    size, (matrix, _, inverse) = problem[2], work
    lanes = width(matrix)
    for first in range(0, which.size, lanes):
        _factorise(problem, which, first, work)
        for k in range(size):
            store(
                inverse,
                k * lanes,
                load(matrix, line(size, lanes) + k * lanes) + load(rows[k], first),
            )
        back_substitute(matrix, size, inverse)
        for k in range(size):
            store(rows[k], first, load(inverse, k * lanes))
        if out.size:
            covariance = out[first // lanes * line(size, lanes) :]
            for i in range(
                size
            ):  # Row i of the factor's inverse adds its square to the covariance.
                for k in range(i + 1):
                    store(inverse, k * lanes, splat(matrix, k == i))
                    store(covariance, line(i, lanes) + k * lanes, splat(matrix, 0))
                back_substitute(matrix, i + 1, inverse)
                for k in range(i + 1):
                    own, row = load(inverse, k * lanes), line(k, lanes)
                    for place in range(0, (k + 1) * lanes, lanes):
                        term = own * load(inverse, place)
                        store(covariance, row + place, load(covariance, row + place) + term)


def workspace(size: int) -> tuple:
    """Allocate the buffers for rows of `size` unknowns."""
    lengths = (size + 5) * (size + 6) // 2, size, size
    return tuple(aligned_zeros(length * LANES, np.float64) for length in lengths)


def _arguments(likelihoods: np.ndarray, priors: np.ndarray) -> tuple[tuple, tuple]:
    size = int((2 * len(likelihoods)) ** 0.5) - 1
    return (np.ascontiguousarray(likelihoods), np.ascontiguousarray(priors), size), workspace(size)


def log_evidence(likelihoods: np.ndarray, priors: np.ndarray, which: np.ndarray) -> np.ndarray:
    """Integrate each row's likelihood under the priors numbered `which`, as options x rows."""
    problem, work = _arguments(likelihoods, priors)
    roots, squares = np.empty((2, *which.shape))
    integrate(problem, np.require(which, np.intp, ["C", "W"]), work, (roots, squares))
    return np.log(roots) - squares / 2


def solve(
    likelihoods: np.ndarray, priors: np.ndarray, which: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw the rows, as components x rows."""
    problem, work = _arguments(likelihoods, priors)
    rows = rng.standard_normal((problem[2], len(which)))
    substitute(problem, np.require(which, np.intp, ["C", "W"]), work, rows, np.empty(0))
    return rows


def posterior_moments(
    likelihoods: np.ndarray, priors: np.ndarray, which: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give the rows' means, and their packed covariances one vector of rows after another."""
    problem, work = _arguments(likelihoods, priors)
    size = problem[2]
    means = np.zeros((size, len(which)))
    covariances = aligned_zeros(len(which) * size * (size + 1) // 2, np.float64)
    substitute(problem, np.require(which, np.intp, ["C", "W"]), work, means, covariances)
    return means, covariances


def choose(log_weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw one option for each row, from log weights of options x rows."""
    cumulative = np.exp(log_weights - log_weights.max(axis=0)).cumsum(axis=0)
    return (cumulative < rng.random(cumulative.shape[1:]) * cumulative[-1]).sum(axis=0)
