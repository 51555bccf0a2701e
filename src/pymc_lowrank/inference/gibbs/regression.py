"""One side's rows given the other side: a regression, and four ways to sample it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_lowrank._threads import run_chunks
from pymc_lowrank.kernels import RowIndex, RowUpdate, cell_products, draw_rows, solve_rows
from pymc_lowrank.kernels.coordinates import scan_rows, slice_rows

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
            current=rows, relaxation=RELAXATION, classes=self.classes, **self._options(),
        )  # fmt: skip

    def measure(self, rows: np.ndarray) -> RowUpdate:
        """Describe the fit of some rows without moving them."""
        # Only the sums are needed. A strong dummy prior keeps the solve from being ill-conditioned.
        firm = 1e20 * np.eye(rows.shape[1])
        arguments = self.index, self.targets.values, self.partners, firm
        return solve_rows(*arguments, current=rows, relaxation=1, **self._options())

    def _by_cell(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give each column's partners, a column of ones included, and each cell's weight and z."""
        index = self.index
        own = np.repeat(np.arange(len(rows), dtype=np.int32), index.counts)
        partners = np.ones((rows.shape[1], len(self.partners)))
        partners[: self.partners.shape[1]] = self.partners.T
        weights = np.broadcast_to(self.row_weights, len(rows))[own]
        if self.partner_weights is not None:
            weights *= self.partner_weights[index.indices]
        if self.targets.weights is not None:
            weights *= self.targets.weights
        z = cell_products(rows, partners.T, own, index.indices, self.threads)
        if self.shifts is not None:
            z += self.shifts[index.indices]
        return partners, weights, z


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
        scan_rows(rng, cells, partners, _prior(rows, *prior), radii, rows)
        return self.measure(rows)


class CorrectedRegression(Regression):
    """A Gaussian proposal for a likelihood that is not, accepted or refused row by row."""

    def draw(self, rng: np.random.Generator, rows: np.ndarray, prior: PriorTerms) -> RowUpdate:
        """Move the rows, reversibly. The result's sums are those of the proposal."""
        fit = super().draw(rng, rows, prior)
        passed = self.gains(rows, fit.rows) > -rng.standard_exponential(len(rows))
        return fit._replace(rows=np.where(passed[:, None], fit.rows, rows))

    def gains(self, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        """Give each row's log acceptance ratio, for a move that is reversible under the targets."""
        (own, other), partners = self.targets.cells, np.ones((len(self.partners), old.shape[1]))
        partners[:, : self.partners.shape[1]] = self.partners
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
        return self._slice(rng, rows, _prior(rows, *prior), order)

    def measure(self, rows: np.ndarray) -> RowUpdate:
        """Describe the fit of some rows without moving them."""
        unused = _prior(rows, np.eye(rows.shape[1]), None)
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


def _prior(rows: np.ndarray, precision: np.ndarray, linear: np.ndarray | None) -> tuple:
    return np.array(precision, order="C"), np.full(rows.shape, 0.0 if linear is None else linear)
