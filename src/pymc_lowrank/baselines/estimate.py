"""Low-rank estimates and the observed cells, with the linear algebra that joins them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator, svds

from pymc_lowrank.inference.kernels import RowIndex, cell_products, solve_rows


class Cells:
    """Observed cells on the working scale, sorted by row. Replicates stay separate."""

    def __init__(
        self, rows: np.ndarray, cols: np.ndarray, values: np.ndarray, shape: tuple[int, int]
    ) -> None:
        order = np.argsort(rows, kind="stable")
        self.rows, self.cols, self.values = rows[order], cols[order], values[order]
        self.shape = shape
        self.counts = self.sums(None)
        self._indptr = np.append(0, np.cumsum(self.counts[0])).astype(np.int32)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def density(self) -> float:
        """Observations per cell of the matrix."""
        return len(self) / (self.shape[0] * self.shape[1])

    def split(self, share: float, rng: np.random.Generator) -> tuple["Cells", "Cells"]:
        """Return a training and a validation part. A lone cell has to serve as both."""
        if len(self) == 1:
            return self, self
        held = rng.permutation(len(self)) < max(int(share * len(self)), 1)
        train, validation = (
            Cells(self.rows[part], self.cols[part], self.values[part], self.shape)
            for part in (~held, held)
        )
        return train, validation

    def sums(self, values: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Add up one value per cell along the rows, and along the columns."""
        m, n = self.shape
        return np.bincount(self.rows, values, m), np.bincount(self.cols, values, n)

    def matrix(self, values: np.ndarray) -> sparse.csr_array:
        """Arrange one value per cell as a sparse matrix, whose products add up replicates."""
        return sparse.csr_array((values, self.cols, self._indptr), self.shape)

    @cached_property
    def _sides(self) -> list[tuple[RowIndex, np.ndarray]]:
        m, n = self.shape
        indexes = RowIndex(self.rows, self.cols, m), RowIndex(self.cols, self.rows, n)
        return [(index, self.values[index.order]) for index in indexes]

    def ridge(
        self,
        axis: int,
        other: np.ndarray,
        penalties: np.ndarray,
        offsets: tuple[np.ndarray, np.ndarray],
        offset_ridge: float | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Regress each row (axis 0) or column (axis 1) on the other side's factors.

        Returns the new factors and offsets. The offsets are shrunk towards their mean, or stay as
        they are if `offset_ridge` is None.
        """
        own, linear = offsets[axis], np.zeros(len(penalties))
        if offset_ridge is not None:
            penalties = np.append(penalties, offset_ridge)
            linear = np.append(linear, offset_ridge * own.mean())
        update = solve_rows(
            *self._sides[axis], other, np.diag(penalties), linear=linear, shifts=offsets[1 - axis]
        )
        own = own if offset_ridge is None else update.rows[:, -1]
        return update.rows[:, : other.shape[1]], own


@dataclass(frozen=True)
class Estimate:
    """The matrix ``link(u @ diag(d) @ v.T + row_offset + col_offset)``, on the working scale.

    `link` takes the latent values and their rows, and is the identity if None.
    """

    u: np.ndarray
    d: np.ndarray
    v: np.ndarray
    row_offset: np.ndarray
    col_offset: np.ndarray
    link: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None

    @classmethod
    def zero(cls, shape: tuple[int, int]) -> Self:
        """Return the zero matrix."""
        m, n = shape
        return cls(np.zeros((m, 0)), np.zeros(0), np.zeros((n, 0)), np.zeros(m), np.zeros(n))

    def latent(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """Evaluate some cells before the link."""
        # The offsets ride along as two more components, which saves two passes over the cells.
        left = np.column_stack([self.u * self.d, self.row_offset, np.ones(len(self.u))])
        right = np.column_stack([self.v, np.ones(len(self.v)), self.col_offset])
        return cell_products(left, right, rows, cols)

    def at(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """Evaluate some cells."""
        return self.respond(self.latent(rows, cols), rows)

    def respond(self, latent: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Apply the link."""
        return latent if self.link is None else self.link(latent, rows)

    def block(self, rows: np.ndarray) -> np.ndarray:
        """Evaluate whole rows."""
        latent = (self.u[rows] * self.d) @ self.v.T + self.row_offset[rows, None] + self.col_offset
        return self.respond(latent, rows[:, None])

    def rmse(self, cells: Cells) -> float:
        """Measure the error on some observed cells."""
        return root_mean_square(self.at(cells.rows, cells.cols) - cells.values)

    def offset_cost(self, ridge: float | None) -> float:
        """Return the ridge penalty on the offsets, each side taken about its mean."""
        sides = self.row_offset, self.col_offset
        return (ridge or 0.0) * sum(len(side) * side.var() for side in sides) / 2

    def with_blanks(self) -> Self:
        """Append a row and a column that have no data."""
        u, v = (np.pad(side, ((0, 1), (0, 0))) for side in (self.u, self.v))
        a, b = (np.append(side, side.mean()) for side in (self.row_offset, self.col_offset))
        return replace(self, u=u, v=v, row_offset=a, col_offset=b)

    def keep(self, components: np.ndarray) -> Self:
        """Drop all but some components."""
        return replace(self, u=self.u[:, components], d=self.d[components], v=self.v[:, components])

    def with_factors(self, left: np.ndarray, right: np.ndarray) -> Self:
        """Replace the low-rank part by the singular value decomposition of ``left @ right.T``."""
        (q_left, r_left), (q_right, r_right) = thin_qr(left), thin_qr(right)
        u, d, vt = np.linalg.svd(r_left @ r_right.T, full_matrices=False)
        return replace(self, u=q_left @ u, d=d, v=q_right @ vt.T)


def root_mean_square(values: np.ndarray) -> float:
    """Return the root of the mean square."""
    return float(np.sqrt(values @ values / len(values)))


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
