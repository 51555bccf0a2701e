"""A side whose rows depend on their neighbours, drawn one colour of their graph at a time."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from pymc_lowrank.inference.gibbs.fields import Precision, TimePrecision
from pymc_lowrank.inference.gibbs.gaussian import GaussianPrior, as_matrix, times
from pymc_lowrank.inference.gibbs.regression import Block, Regression
from pymc_lowrank.inference.gibbs.sides import SideUpdate
from pymc_lowrank.inference.gibbs.symbols import State, Symbols
from pymc_lowrank.kernels import RowIndex, RowUpdate
from pymc_lowrank.kernels.fields import colour, neighbour_sums
from pymc_lowrank.models.structure import MatchedSide


class Neighbours:
    """Some Gaussian rows during one pass over the colours, as their `gaps` from their mean."""

    def __init__(self, prior: GaussianPrior, state: State) -> None:
        rows, self.mean, self._field = prior.rows(state), prior.mean_by_row(state), prior.field
        self.gaps, self.precision = np.subtract(rows, self.mean, order="C"), prior.precision(state)
        if self._field:
            self._matrix, self._drift = self._field.matrix(state), self._field.drift(state)

    def given_the_rest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the multipliers of some rows' precision, and those times the rows' means."""
        if not self._field:
            return np.ones((len(points), 1)), self.mean[points]
        own = self._matrix[2][self._field.diagonal[points]]
        pull = own * self.mean[points] - neighbour_sums(self._matrix, self.gaps, points)
        return own, pull if self._drift is None else pull + self._drift[points]


class FieldUpdate(SideUpdate):
    """Gaussian factors and offsets, of which either or both are a Markov field."""

    share = 0.5

    def __init__(self, symbols: Symbols, side: MatchedSide, start: State, spectrum: Any) -> None:
        super().__init__(symbols, side, start, spectrum)
        self.prior = GaussianPrior(symbols, side.gaussians[0], start)
        self.priors.insert(0, self.prior)

    def divide(self, index: RowIndex, others: Iterable[Precision]) -> None:
        """Group the rows so that no two of a group are neighbours, here or in the `others`."""
        fields = [*(prior.field for prior in self.priors if prior.field), *others]
        pattern = sum((field.pattern for field in fields[1:]), fields[0].pattern)
        colours = colour(pattern.indptr.astype(np.intp), pattern.indices.astype(np.intp))
        # A first row with a prior of its own is a group by itself.
        self._first = max(prior.skipped for prior in self.priors)
        colours[: self._first] = -1 - np.arange(self._first)
        self._blocks = [Block.of(index, np.flatnonzero(colours == k)) for k in np.unique(colours)]
        self._is_empty = (index.counts == 0) & (colours >= 0)

    def factors(self, state: State) -> np.ndarray:
        """Read the factors."""
        return self.prior.rows(state)

    def store(self, state: State, coordinates: np.ndarray) -> None:
        """Set the factors as they are."""
        self.prior.store(state, coordinates)

    def assign(self, state: State, coordinates: np.ndarray) -> np.ndarray:
        """Set the factors, scaled to the size that the prior gives them if d can make up for it."""
        sizes, precision = np.ones(coordinates.shape[1]), self.prior.precision(state)
        if self.spectrum and precision.ndim == 1:
            sizes = np.sqrt(self.prior.squares(state, coordinates) * precision / self.prior.count)
        self.store(state, coordinates / sizes)
        return sizes

    def log_prior(self, state: State) -> np.ndarray | None:
        """Give each component's log density, up to a constant, if they are independent."""
        return self.prior.log_density(state)

    def update(self, state: State, regression: Regression, rng: np.random.Generator) -> RowUpdate:
        """Draw the factors and the offsets."""
        for prior in self.priors if self._is_empty.any() else ():
            self._fill_empty_stretches(state, prior, rng)
        parts = [Neighbours(prior, state) for prior in self.priors]
        rows = np.hstack([part.gaps + part.mean for part in parts])
        rank, fits = self.prior.width, []
        spans = [slice(0, rank), slice(rank, rank + 1)][: len(parts)]
        for block in self._blocks:
            points, own = block.rows, regression.restricted(block)
            precision = np.zeros((rows.shape[1],) * 2)
            linear, own.diagonals = np.zeros((2, len(points), rows.shape[1]))
            for prior, part, span in zip(self.priors, parts, spans, strict=True):
                scales, pull = part.given_the_rest(points)
                linear[:, span] = times(pull, part.precision)
                if part.precision.ndim == 1:
                    own.diagonals[:, span] = scales * part.precision
                elif points[0] < self._first:
                    precision[span, span] = scales * part.precision
                else:
                    precision[span, span], own.scales = part.precision, scales[:, 0]
                if points[0] < prior.skipped:
                    firmness, level = prior.start(state, points[0])
                    precision[span, span] += as_matrix(firmness)
                    linear[:, span] += times(level, firmness)
            fits.append(own.draw(rng, rows[points], (precision, linear)))
            rows[points] = fits[-1].rows
            for part, span in zip(parts, spans, strict=True):
                part.gaps[points] = rows[points, span] - part.mean[points]
        self.store(state, self.store_offset(state, rows))
        return regression.merged(rows, self._blocks, fits)

    def _fill_empty_stretches(
        self, state: State, prior: GaussianPrior, rng: np.random.Generator
    ) -> None:
        """Draw blackouts and forecasts whole, since one row at a time they would creep."""
        if not isinstance(prior.field, TimePrecision):
            return
        rows, gaps, scale, root = prior.rows(state), prior.gaps(state), prior.precision(state), None
        if scale.ndim == 2:
            root, scale = np.linalg.cholesky(scale), np.ones(len(scale))
            gaps = gaps @ root
        nothing = np.zeros(gaps.shape)
        moved = prior.field.draw_along(state, gaps, scale, (nothing, nothing), rng, self._is_empty)
        change = moved - gaps
        prior.store(state, rows + (change if root is None else change @ np.linalg.inv(root)))
