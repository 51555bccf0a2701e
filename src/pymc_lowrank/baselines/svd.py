"""Singular value decompositions of sparse matrices, alone or plus a low-rank one."""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator, svds


def thin_qr(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the economy QR decomposition."""
    return linalg.qr(matrix, mode="economic", check_finite=False)


def sparse_plus_low_rank(
    matrix: sparse.csr_array, left: np.ndarray, right: np.ndarray
) -> LinearOperator:
    """Represent ``matrix + left @ right.T`` without forming it."""
    return aslinearoperator(matrix) + aslinearoperator(left) @ aslinearoperator(right.T)


def leading_svd(
    matrix: sparse.csr_array, rank: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the leading singular vectors and values (u, d, v), to working precision."""
    m, n = matrix.shape
    if not (matrix @ rng.standard_normal(n)).any():  # ARPACK fails on a zero matrix.
        return np.eye(m, rank), np.zeros(rank), np.eye(n, rank)
    if 2 * rank >= min(m, n):
        # The factors asked for are about as large as the matrix itself.
        u, d, vt = np.linalg.svd(matrix.toarray(), full_matrices=False)
    else:
        u, d, vt = svds(matrix, rank, rng=rng)
    order = np.argsort(-d)[:rank]
    return u[:, order], d[order], vt[order].T


def refine_svd(
    operator: LinearOperator, basis: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Improve a guess at the leading right singular vectors by one subspace iteration."""
    q, _ = thin_qr(operator.matmat(basis))
    v, d, ut = np.linalg.svd(operator.rmatmat(q), full_matrices=False)
    return q @ ut.T, d, v
