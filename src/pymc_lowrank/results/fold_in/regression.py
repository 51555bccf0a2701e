"""One small regression for every pair of a draw and a new row, all given to the row kernel."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pymc_lowrank.kernels import RowIndex, marginal, solve_rows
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
            levels = trace.family.levels_of(trace.given(slice(1))) if other == COL else None
            owners = used if levels is None else used - levels[0][used]
            self.precision *= trace.values(f"{other.dim}_noise", draws, owners)[:, places]

    @cached_property
    def factors(self) -> np.ndarray:
        """What the coordinates are regressed on, the offset's one included: samples x partners."""
        ones = np.ones((*self._design.shape[:2], len(self._identity) - self._design.shape[2]))
        return np.dstack([self._design, ones])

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
        index, values, design, terms = self._arguments(targets, weights, row_weights)
        update = solve_rows(index, values, design, self._identity, rng=rng, exact=exact, **terms)
        return update.rows.reshape(*self.shape, -1), update.squares.reshape(self.shape)

    def _arguments(self, targets: np.ndarray, weights: np.ndarray, row_weights: np.ndarray) -> Any:
        """Give the kernel's index, targets and partners, and then its options."""
        terms = {
            "row_weights": row_weights.ravel(),
            "cell_weights": (weights * self._offset_sd**2).ravel(),
            "threads": 1,  # threads are used across blocks of draws
        }
        scaled = ((targets - self._base) / self._offset_sd).ravel()
        return self._index, scaled, self._design.reshape(-1, self._design.shape[-1]), terms

    def row_sums(self, values: np.ndarray) -> np.ndarray:
        """Add up each row's cells."""
        return np.bincount(self._rows, values.ravel(), self._index.counts.size).reshape(self.shape)


class ClassRegressions(Regressions):
    """The same under a mixture. A row's class is drawn with its factors integrated out."""

    def __init__(self, prior: RowPrior, *arguments: Any) -> None:
        super().__init__(prior, *arguments)
        self._log_weights, self._priors = (part[arguments[-1]] for part in prior.classes)

    def solve(
        self,
        targets: np.ndarray,
        weights: np.ndarray,
        row_weights: np.ndarray,
        rng: np.random.Generator | None = None,
        exact: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw the classes and then the coordinates."""
        assert rng
        (samples, count), (_, width, size) = self.shape, self.factors.shape
        cells = ((np.arange(samples)[:, None] * width + self._places) * count + self.rows).ravel()
        own = weights * row_weights[:, self.rows] * self._offset_sd**2
        precisions, totals = (
            np.bincount(cells, part.ravel(), samples * width * count).reshape(samples, width, count)
            for part in (own, own * (targets - self._base) / self._offset_sd)
        )
        packed = marginal.bordered_likelihoods(
            self.factors, precisions, totals / precisions.clip(1e-300)
        )
        spare = -(samples * count) % marginal.LANES
        packed = np.pad(packed.swapaxes(0, 1).reshape(packed.shape[1], -1), [(0, 0), (0, spare)])
        draws, classes = np.pad(np.arange(samples).repeat(count), (0, spare)), self._priors.shape[1]
        priors, options = (
            self._priors.reshape(samples * classes, -1),
            classes * draws + np.arange(classes)[:, None],
        )
        evidence = marginal.log_evidence(packed, priors, options) + self._log_weights.take(options)
        drawn = marginal.solve(packed, priors, options[0] + marginal.choose(evidence, rng), rng)
        white = drawn[:, : samples * count].T.reshape(samples, count, size)
        return white, self.row_sums(weights * (targets - self.latent(white)) ** 2)
