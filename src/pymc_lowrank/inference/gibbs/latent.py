"""The observed cells, and the latent matrix at them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pymc_lowrank.inference.gibbs.gaussian import GaussianPrior
from pymc_lowrank.inference.gibbs.regression import SideTargets
from pymc_lowrank.inference.gibbs.residuals import Residual
from pymc_lowrank.inference.gibbs.sides import SideUpdate
from pymc_lowrank.inference.gibbs.spectrum import Spectrum
from pymc_lowrank.inference.gibbs.symbols import State, Symbols
from pymc_lowrank.kernels import RowIndex, cell_products
from pymc_lowrank.kernels.coordinates import link_table
from pymc_lowrank.likelihoods import Targets
from pymc_lowrank.models.structure import UnsupportedModelError


def constant(symbols: Symbols, name: str, expression: Any = None) -> np.ndarray:
    """Read data that the step holds fixed, or an expression of it."""
    formula = symbols.named(name) if expression is None else symbols.formula(expression)
    if formula.inputs:
        raise UnsupportedModelError(f"{name} must be data, not random")
    return formula.one({})


class Latent:
    """The cells' positions, indexed from both sides."""

    def __init__(
        self, symbols: Symbols, sides: Sequence[SideUpdate], spectrum: Spectrum | None, start: State
    ) -> None:
        self.sides, self.spectrum = sides, spectrum
        self.rows, self.cols = (constant(symbols, f"{side.dim}_index") for side in sides)
        self.shape = m, n = tuple(len(side.factors(start)) for side in sides)
        for positions, size in (self.rows, m), (self.cols, n):
            if positions.min() < 0 or positions.max() >= size:
                raise ValueError("row_index or col_index points outside the factors.")
        self.indexes = RowIndex(self.rows, self.cols, m), RowIndex(self.cols, self.rows, n)
        self.residuals = [
            Residual(
                GaussianPrior(symbols, side.residual, start),
                i,
                (self.rows, self.cols),
                self.indexes,
            )
            for i, side in enumerate(symbols.structure.sides)
            if side.residual
        ]
        self.series = None
        for residual in self.residuals:
            times, series = (self.rows, self.cols)[:: -1 if residual.side else 1]
            self.series = self.cols, series, residual.field.places[times]
        terms = symbols.structure.extra
        self._extra = symbols.formula(sum(terms[1:], terms[0])) if terms else None

    def extra(self, state: State) -> np.ndarray | None:
        """Give the sum of the terms that are not the step's own, if there are any."""
        if self._extra is None:
            return None
        return np.broadcast_to(self._extra.one(state), self.rows.shape)

    def factors(self, state: State) -> tuple[np.ndarray, np.ndarray]:
        """Give the factors of both sides, with the spectrum in the first."""
        left, right = (side.factors(state) for side in self.sides)
        return (left * self.spectrum.value(state) if self.spectrum else left), right

    def __call__(self, state: State, threads: int | None) -> np.ndarray:
        """Give z at the cells."""
        z = cell_products(*self.factors(state), self.rows, self.cols, threads)
        for side, positions in zip(self.sides, (self.rows, self.cols), strict=True):
            if (offsets := side.offsets(state)) is not None:
                z += offsets.take(positions)
        for residual in self.residuals:
            z += residual.at(state)
        return z if self._extra is None else z + self.extra(state)

    def targets(self, state: State, targets: Targets) -> list[SideTargets]:
        """Put a family's targets in each side's order, less any extra terms but not residuals."""
        values, extra, correction = targets.values[:, 0], self.extra(state), targets.correction
        link = targets.link and link_table(targets.link.knots[0], targets.link.heights[0])
        values = values if extra is None or link else values - extra
        weights = None if targets.weights is None else targets.weights[:, 0]
        # Its ranges are those of all of z.
        hidden = targets.hidden if extra is None and not self.residuals else None
        arrays = values, weights, extra if link else None

        def corrected(z: np.ndarray) -> np.ndarray:
            assert correction
            return correction((z if extra is None else z + extra)[:, None])[:, 0]

        def for_side(index: RowIndex, cells: tuple[np.ndarray, np.ndarray]) -> SideTargets:
            values, weights, extra = (None if a is None else a.take(index.order) for a in arrays)
            return SideTargets(
                values,
                weights,
                extra,
                link,
                correction and corrected,
                cells,
                hidden,
                targets.finish,
            )

        return list(map(for_side, self.indexes, [(self.rows, self.cols), (self.cols, self.rows)]))
