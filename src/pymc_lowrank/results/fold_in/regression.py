"""One small regression for every pair of a draw and a new row, all given to the row kernel."""

import numpy as np
from numpy.typing import ArrayLike

from pymc_lowrank.kernels import RowIndex, solve_rows
from pymc_lowrank.models.formulas import COL, ROW
from pymc_lowrank.results.fold_in.prior import RowPrior
from pymc_lowrank.results.latent_cells import products


class Regressions:
    """The new rows' cells under a block of draws. Arrays over cells are samples x cells.

    The unknowns are the rows' standard coordinates, so that one prior serves all draws.

    Parameters
    ----------
    prior : RowPrior
    mean : ndarray
        The prior means under these draws: samples x rows x coordinates.
    rows, partners : ndarray
        The cells, sorted by new row.
    shifts : ndarray
        Known terms of z at the cells.
    draws : slice
    """

    def __init__(
        self,
        prior: RowPrior,
        mean: np.ndarray,
        rows: np.ndarray,
        partners: np.ndarray,
        shifts: np.ndarray,
        draws: slice,
    ) -> None:
        trace, other = prior.trace, COL if prior.axis == ROW else ROW
        samples, count, size = mean.shape
        used, places = np.unique(partners, return_inverse=True)
        self.rows, self.shape = rows, (samples, count)
        self.counts = np.bincount(rows, minlength=count)

        first = np.arange(samples, dtype=np.int32)[:, None]
        self._rows = (first * count + rows.astype(np.int32)).ravel()
        stacked = (first * len(used) + places.astype(np.int32)).ravel()
        self._index = RowIndex(self._rows, stacked, samples * count)
        self._places, self._identity = places, np.eye(size)

        factors = trace.values(other.factors, draws, used)
        d = trace.values("d", draws) if "d" in trace else np.ones((samples, prior.rank))
        self._offset_sd = prior.offset_sd[draws]
        self._design = np.ascontiguousarray(prior.whiten(factors, draws))

        self._base = self._products(mean, factors, d[:, None]) + shifts
        if f"{other.dim}_offset" in trace:
            self._base += trace.values(f"{other.dim}_offset", draws, used)[:, places]
        #: The noise precision of each cell, apart from its row's own multiplier.
        self.precision = np.ones(self._base.shape) / trace.values("sigma", draws)[:, None] ** 2
        if f"{other.dim}_noise" in trace:
            self.precision *= trace.values(f"{other.dim}_noise", draws, used)[:, places]

    def _products(
        self, coordinates: np.ndarray, partners: np.ndarray, d: ArrayLike = 1
    ) -> np.ndarray:
        rank, out = partners.shape[-1], np.zeros((len(partners), len(self.rows)), partners.dtype)
        if coordinates[..., :rank].any():  # a prior mean is often zero
            products(coordinates[..., :rank] * d, partners, self.rows, self._places, out)
        return out + coordinates[..., rank:].sum(axis=-1)[:, self.rows]

    def latent(self, white: np.ndarray | None = None) -> np.ndarray:
        """Return z at the cells, given standard coordinates or else at the prior mean."""
        if white is None:
            return self._base
        return self._base + self._offset_sd * self._products(white, self._design)

    def solve(
        self,
        targets: np.ndarray,
        weights: np.ndarray,
        row_weights: np.ndarray,
        rng: np.random.Generator | None = None,
        exact: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw the coordinates, or without `rng` take their mean, given noisy targets for z.

        Also returns each row's weighted sum of squared residuals, without `row_weights`.
        """
        update = solve_rows(
            self._index,
            ((targets - self._base) / self._offset_sd).ravel(),
            self._design.reshape(-1, self._design.shape[-1]),
            self._identity,
            row_weights=row_weights.ravel(),
            cell_weights=(weights * self._offset_sd**2).ravel(),
            rng=rng,
            exact=exact,
            threads=1,  # threads are used across blocks of draws
        )
        return update.rows.reshape(*self.shape, -1), update.squares.reshape(self.shape)

    def row_sums(self, values: np.ndarray) -> np.ndarray:
        """Add up each row's cells."""
        return np.bincount(self._rows, values.ravel(), self._index.counts.size).reshape(self.shape)
