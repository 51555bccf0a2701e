"""The training cells as the baselines hold them, and ridge regressions on them."""

from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_lowrank.data.observations import number_cells
from pymc_lowrank.kernels import RowIndex, solve_rows


class ScaledCells:
    """Observed cells on the working scale, sorted by row. Replicates stay separate."""

    def __init__(
        self, rows: np.ndarray, cols: np.ndarray, values: np.ndarray, shape: tuple[int, int]
    ) -> None:
        order = np.argsort(rows, kind="stable")
        self.rows, self.cols, self.values = rows[order], cols[order], values[order]
        self.shape = shape
        self.counts = np.bincount(rows, minlength=shape[0]), np.bincount(cols, minlength=shape[1])
        self._indptr = np.append(0, np.cumsum(self.counts[0])).astype(np.int32)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def density(self) -> float:
        """Observations per cell of the matrix."""
        return len(self) / (self.shape[0] * self.shape[1])

    def split(self, share: float, rng: np.random.Generator) -> tuple["ScaledCells", "ScaledCells"]:
        """Return a training and a validation part. A lone cell has to serve as both."""
        cells, count = number_cells(self.rows, self.cols, self.shape[1])
        if count == 1:
            return self, self
        held = (rng.permutation(count) < max(int(share * count), 1))[cells]
        train, validation = (
            ScaledCells(self.rows[part], self.cols[part], self.values[part], self.shape)
            for part in (~held, held)
        )
        return train, validation

    def sums(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Add up one value per cell along the rows, and along the columns."""
        matrix, (m, n) = self.matrix(values), self.shape
        return matrix @ np.ones(n), np.ones(m) @ matrix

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
