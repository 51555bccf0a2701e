"""A persistent residual: an autoregression for each series, beside the low-rank part.

Where there is little noise, the factors and the residual pin each other. So a time's factors are
drawn with its residuals integrated out, and a series' factors also with their sum held fixed.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from pymc_lowrank.inference.gibbs.fields import TimePrecision
from pymc_lowrank.inference.gibbs.gaussian import GaussianPrior
from pymc_lowrank.inference.gibbs.neighbours import Neighbours
from pymc_lowrank.inference.gibbs.regression import Block, PriorTerms, Regression, SideTargets
from pymc_lowrank.inference.gibbs.symbols import State
from pymc_lowrank.kernels import RowIndex, RowUpdate
from pymc_lowrank.kernels.normals import standard_normals


class Residual:
    """The residual along one side, which is held as times x series.

    Attributes
    ----------
    side : int
        The side that is time.
    places : list of ndarray
        Each cell's place in the residual: in each side's order, and last in the data's.
    """

    def __init__(self, prior: GaussianPrior, side: int, cells: Any, indexes: Any) -> None:
        assert isinstance(prior.field, TimePrecision)
        self.prior, self.field, self.side = prior, prior.field, side
        places = cells[side].astype(np.intp) * prior.width + cells[1 - side]
        self.places = [*(places[index.order] for index in indexes), places]
        # The regressions of its mean on indicators, such as those of the days.
        self._spells = [
            (sparse.csr_array(regressor.features), above)
            for regressor, above in prior.regressions
            if (np.count_nonzero(regressor.features, axis=1) == 1).all()
            and np.isin(regressor.features, (0, 1)).all()
        ]
        self._compressed: dict[int, RowIndex] = {}

    def at(self, state: State, order: int = -1) -> np.ndarray:
        """Read it at the cells."""
        return np.take(state[self.prior.name], self.places[order])

    def draw_series(
        self, state: State, regression: Regression, rows: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Draw each series, given the time side's `rows` and a regression that leaves it out."""
        weights, mean = regression.cell_weights(), self.prior.mean_by_row(state)
        gaps = self.prior.rows(state) - mean
        errors = (
            regression.targets.values - regression.fitted(rows) - mean.take(self.places[self.side])
        )
        sums = weights, weights * errors
        precision, linear = (
            np.bincount(self.places[self.side], own, gaps.size).reshape(gaps.shape) for own in sums
        )
        scale = self.prior.precision(state)
        gaps = self.field.draw_along(state, gaps, scale, (precision, linear), rng)
        # Given the residual these would hardly move in a gap, so they are drawn with it in tow.
        for indicators, above in self._spells:
            if (firmness := above.precision(state)).ndim == 1:
                levels, centre = above.rows(state), above.mean(state)
                total = firmness + indicators.T @ precision
                pull = indicators.T @ (linear - precision * gaps)
                pull += firmness * ((0.0 if centre is None else centre) - levels)
                steps = pull / total + rng.standard_normal(total.shape) / np.sqrt(total)
                above.store(state, levels + steps)
                mean, linear = mean + (shift := indicators @ steps), linear - precision * shift
        state[self.prior.name] = mean + gaps

    def trade(self, state: State, latent: Any, rng: np.random.Generator, threads: Any) -> None:
        """Draw the series' factors with z held fixed: a regression of its innovations on time's."""
        times, series = latent.sides[self.side], latent.sides[1 - self.side]

        def fitted() -> np.ndarray:
            factors, offsets = latent.factors(state), series.offsets(state)
            product = factors[self.side] @ factors[1 - self.side].T
            return product if offsets is None else product + offsets

        whole, design = state[self.prior.name] + fitted(), series.partners(state, times)
        if series.offset:
            design = np.column_stack([design, np.ones(len(design))])
        roots = np.sqrt(self.field.weights(state))[:, None]
        # All series have one design, so as many cells as it has columns can stand for each.
        basis, partners = np.linalg.qr(self.field.innovations(state, design) * roots)
        steps = self.field.innovations(state, whole - self.prior.mean_by_row(state))
        values = steps.T @ (basis * roots)
        if (size := len(partners)) not in self._compressed:
            rows, cols = np.indices(values.shape).reshape(2, -1)
            self._compressed[size] = RowIndex(rows, cols, len(values))
        targets = SideTargets(values.ravel(), None, None, None, None, (np.empty(0), np.empty(0)))
        index, weights = self._compressed[size], self.prior.precision(state)
        regression = Regression(index, targets, partners, None, weights, None, threads)
        # This keeps the draw joint: blocks of components would take the offset for one of them.
        regression.diagonals = np.zeros((1, partners.shape[1]))
        fit = series.update(state, regression, rng)
        if latent.spectrum:
            latent.spectrum.rescale(state, fit, rng)
        state[self.prior.name] = whole - fitted()


@dataclass
class AbsorbingRegression(Regression):
    """The time side's regression, on targets that still hold the residual.

    Each colour is drawn with its own residuals integrated out, and then those are drawn.
    """

    residual: Any = None
    state: Any = None

    def __post_init__(self) -> None:
        self._neighbours = Neighbours(self.residual.prior, self.state)

    def restricted(self, block: Block) -> Regression:
        """Give the regression of one colour."""
        own = _Colour(**vars(self._plain().restricted(block)))
        own.neighbours, own.block = self._neighbours, block
        return own

    def _plain(self) -> Regression:
        return Regression(*(getattr(self, name) for name in Regression.__dataclass_fields__))

    def merged(self, rows: np.ndarray, blocks: list[Block], fits: list[RowUpdate]) -> RowUpdate:
        """Keep the new residual, and describe the fit given it."""
        self.state[self.residual.prior.name] = self._neighbours.gaps + self._neighbours.mean
        values = self.targets.values - self.residual.at(self.state, self.residual.side)
        return replace(self._plain(), targets=replace(self.targets, values=values)).measure(rows)


class _Colour(Regression):
    neighbours: Neighbours
    block: Block

    def draw(self, rng: np.random.Generator, rows: np.ndarray, prior: PriorTerms) -> RowUpdate:
        scales, pull = self.neighbours.given_the_rest(self.block.rows)
        firmness, mean = scales * self.neighbours.precision, pull / scales
        places = self.index.owners * mean.shape[1] + self.index.indices
        weights, targets = self.cell_weights(), self.targets
        total = firmness + np.bincount(places, weights, mean.size).reshape(mean.shape)
        kept = (firmness / total).take(places)
        self.targets = replace(
            targets,
            values=targets.values - mean.take(places),
            weights=kept if targets.weights is None else kept * targets.weights,
        )
        fit = super().draw(rng, rows, prior)
        errors = weights * (self.targets.values - self.fitted(fit.rows))
        change = np.bincount(places, errors, mean.size).reshape(mean.shape) / total
        noise = standard_normals(rng, mean.size, np.float32).reshape(mean.shape)
        drawn = mean + change + noise / np.sqrt(total)
        self.neighbours.gaps[self.block.rows] = drawn - self.neighbours.mean[self.block.rows]
        return fit
