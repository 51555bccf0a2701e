"""A low-rank estimate of the matrix."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pymc_lowrank.baselines.cells import ScaledCells
from pymc_lowrank.baselines.svd import thin_qr
from pymc_lowrank.kernels import cell_products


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

    def rmse(self, cells: ScaledCells) -> float:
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
