"""One side's rows given the other side: a regression, and four ways to sample it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pymc_lowrank._threads import run_chunks
from pymc_lowrank.kernels import RowIndex, RowUpdate, cell_products, draw_rows, solve_rows
from pymc_lowrank.kernels.coordinates import scan_rows, slice_rows
from pymc_lowrank.kernels.statistics import RowStatistics

# The rows' prior precision, and that times their prior mean if it is not zero.
type PriorTerms = tuple[np.ndarray, np.ndarray | None]

# Adler's over-relaxation: each new row is drawn with this correlation to the old one.
RELAXATION = -0.5


@dataclass
class SideTargets:
    """A family's `Targets` in one side's order.

    With a `link`, a table from `link_table`, the `values` are those of the link at z + `extra`.
    A `correction` takes z in the data's order, in which `cells` has each one's row and partner.
    """

    values: Any
    weights: np.ndarray | None
    extra: np.ndarray | None
    link: Any
    correction: Any
    cells: tuple[np.ndarray, np.ndarray]
    hidden: Any = None
    finish: Any = None


@dataclass
class Block:
    """Some rows, with an index of their own, and their cells' places in the whole side's."""

    rows: np.ndarray
    index: RowIndex
    cells: np.ndarray

    @classmethod
    def of(cls, index: RowIndex, rows: np.ndarray) -> Self:
        """Pick rows, in rising order, from a side's index."""
        cells = np.flatnonzero(np.isin(index.owners, rows))
        owners = rows.searchsorted(index.owners[cells])
        return cls(rows, RowIndex(owners, index.indices[cells], len(rows)), cells)


@dataclass
class Regression:
    """The likelihood of a side's rows, which are drawn jointly. See `solve_rows` for the terms."""

    index: RowIndex
    targets: SideTargets
    partners: np.ndarray
    shifts: np.ndarray | None
    row_weights: np.ndarray | float
    partner_weights: np.ndarray | None
    threads: int | None
    classes: np.ndarray | None = None
    scales: np.ndarray | None = None
    diagonals: np.ndarray | None = None

    def _options(self) -> dict:
        return {
            "shifts": self.shifts,
            "row_weights": self.row_weights,
            "other_weights": self.partner_weights,
            "cell_weights": self.targets.weights,
            "threads": self.threads,
        }

    def draw(self, rng: np.random.Generator, rows: np.ndarray, prior: PriorTerms) -> RowUpdate:
        """Move the rows, reversibly, under a Gaussian prior."""
        return draw_rows(
            self.index, self.targets.values, self.partners, prior[0], linear=prior[1], rng=rng,
            current=rows, relaxation=RELAXATION, classes=self.classes, scales=self.scales,
            diagonals=self.diagonals, **self._options(),
        )  # fmt: skip

    def measure(self, rows: np.ndarray) -> RowUpdate:
        """Describe the fit of some rows without moving them."""
        # Only the sums are needed. A strong dummy prior keeps the solve from being ill-conditioned.
        firm = 1e20 * np.eye(rows.shape[1])
        arguments = self.index, self.targets.values, self.partners, firm
        return solve_rows(*arguments, current=rows, relaxation=1, **self._options())

    def statistics(self, rows: np.ndarray) -> RowStatistics:
        """Sum each row's cells, for moves from these rows under any prior."""
        return RowStatistics(
            self.index, self.targets.values, self.partners, rows, **self._options()
        )

    def passes(self, rng: np.random.Generator, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        """Tell the rows whose move stands, if it was reversible under the targets: here, all."""
        return np.ones(len(old), bool)

    def restricted(self, block: Block) -> "Regression":
        """Give the regression of some of the rows."""
        whole, weights = self.targets, np.asarray(self.row_weights)
        values, own, extra = (
            None if part is None else part.take(block.cells)
            for part in (whole.values, whole.weights, whole.extra)
        )
        return replace(
            self,
            index=block.index,
            targets=replace(whole, values=values, weights=own, extra=extra),
            row_weights=weights[block.rows] if weights.ndim else weights,
        )

    def merged(self, rows: np.ndarray, blocks: list[Block], fits: list[RowUpdate]) -> RowUpdate:
        """Describe the fit of all rows, from those of the `restricted` regressions."""
        squares = np.empty(len(rows))
        for block, fit in zip(blocks, fits, strict=True):
            squares[block.rows] = fit.squares
        return RowUpdate(rows, squares, np.sum([fit.moments for fit in fits], axis=0))

    def cell_weights(self) -> np.ndarray:
        """Give each cell's precision."""
        index = self.index
        weights = np.broadcast_to(self.row_weights, len(index.counts)).repeat(index.counts)
        if self.partner_weights is not None:
            weights *= self.partner_weights.take(index.indices)
        return weights if self.targets.weights is None else weights * self.targets.weights

    def _design(self, size: int) -> np.ndarray:
        """Give the partners, and a column of ones if the rows have offsets."""
        design = np.ones((len(self.partners), size))
        design[:, : self.partners.shape[1]] = self.partners
        return design

    def fitted(self, rows: np.ndarray) -> np.ndarray:
        """Give what some rows make of the cells."""
        cells = self.index.owners, self.index.indices
        z = cell_products(rows, self._design(rows.shape[1]), *cells, self.threads)
        return z if self.shifts is None else z + self.shifts.take(cells[1])

    def _by_cell(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give each column's partners, a column of ones included, and each cell's weight and z."""
        return self._design(rows.shape[1]).T.copy(), self.cell_weights(), self.fitted(rows)

    def _prior(self, rows: np.ndarray, precision: np.ndarray, linear: np.ndarray | None) -> tuple:
        """Lay the prior out for the kernels that move one entry at a time."""
        linear, diagonals = (
            np.full(rows.shape, 0.0 if part is None else part) for part in (linear, self.diagonals)
        )
        scales = np.full(len(rows), 1.0 if self.scales is None else self.scales)
        return np.array(precision, order="C"), linear, scales, diagonals


class ElementwiseRegression(Regression):
    """The same likelihood, sampled one entry at a time as in the GASR paper."""

    def draw(
        self, rng: np.random.Generator, rows: np.ndarray, prior: PriorTerms, radii: Any = None
    ) -> RowUpdate:
        """Move the rows, holding the first columns within balls of the given `radii` if any."""
        partners, weights, z = self._by_cell(rows)
        cells = (
            self.index.indptr,
            self.index.indices.view(np.uint32),
            weights,
            self.targets.values - z,
        )
        rows, radii = np.array(rows, order="C"), np.empty(0) if radii is None else np.abs(radii)
        scan_rows(rng, cells, partners, self._prior(rows, *prior), radii, rows)
        return self.measure(rows)


class CorrectedRegression(Regression):
    """A Gaussian proposal for a likelihood that is not, accepted or refused row by row."""

    def draw(self, rng: np.random.Generator, rows: np.ndarray, prior: PriorTerms) -> RowUpdate:
        """Move the rows, reversibly. The result's sums are those of the proposal."""
        fit = super().draw(rng, rows, prior)
        passed = self.passes(rng, rows, fit.rows)
        return fit._replace(rows=np.where(passed[:, None], fit.rows, rows))

    def passes(self, rng: np.random.Generator, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        """Decide on each row's move."""
        return self.gains(old, new) > -rng.standard_exponential(len(old))

    def restricted(self, block: Block) -> Regression:
        """Give the regression of some rows, whose correction is read off that of all cells."""
        own, places, whole = super().restricted(block), self.index.order[block.cells], self.targets

        def correction(z: np.ndarray) -> np.ndarray:
            everywhere = np.zeros(len(whole.values))
            everywhere[places] = z
            return whole.correction(everywhere)[places]

        cells = block.index.owners, block.index.indices
        own.targets = replace(own.targets, correction=correction, cells=cells)
        return own

    def gains(self, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        """Give each row's log acceptance ratio, for a move that is reversible under the targets."""
        (own, other), partners = self.targets.cells, self._design(old.shape[1])
        shifts = 0.0 if self.shifts is None else self.shifts.take(other)
        before, after = (
            self.targets.correction(
                cell_products(rows, partners, own, other, self.threads) + shifts
            )
            for rows in (old, new)
        )
        return np.bincount(own, after - before, len(old))


class LinkedRegression(Regression):
    """A likelihood through a piecewise linear link, which is not Gaussian in the rows."""

    def draw(self, rng: np.random.Generator, rows: np.ndarray, prior: PriorTerms) -> RowUpdate:
        """Move the entries in a random order, which makes the whole move reversible."""
        order = rng.permutation(rows.shape[1])
        return self._slice(rng, rows, self._prior(rows, *prior), order)

    def measure(self, rows: np.ndarray) -> RowUpdate:
        """Describe the fit of some rows without moving them."""
        unused = self._prior(rows, np.eye(rows.shape[1]), None)
        return self._slice(np.random.default_rng(0), rows, unused, np.arange(0))

    def _slice(
        self, rng: np.random.Generator, rows: np.ndarray, prior: tuple, order: np.ndarray
    ) -> RowUpdate:
        index, targets = self.index, self.targets
        partners, weights, z = self._by_cell(rows)
        if targets.extra is not None:
            z += targets.extra
        cells = index.indptr, index.indices.view(np.uint32), weights, z, targets.values
        outputs = rows, errors = np.array(rows, order="C"), np.empty(len(rows))
        seeds = rng.integers(2**63, size=len(index.bounds) - 1)

        def work(chunk: int) -> None:
            span = tuple(index.bounds[chunk : chunk + 2].tolist())
            source = np.random.default_rng(seeds[chunk])
            slice_rows(source, span, cells, partners, prior, targets.link, order, outputs)

        run_chunks(work, len(seeds), self.threads)
        return RowUpdate(rows, errors / self.row_weights, np.empty((0, 0)))
