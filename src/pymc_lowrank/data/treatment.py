"""What is done with each column of a table, and the matrix that a model then sees.

In that matrix a column that is left out has no place, and an unordered one has a column for each
level. Those are its *latent* columns.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from pymc_lowrank.data.kinds import SHARED, VARIABLES
from pymc_lowrank.data.observations import Observations, number_cells
from pymc_lowrank.data.support import Support

# The note of a modelled quantity whose numbers only stand for its levels.
TEXT = "text"
ASKED = "as asked"


@dataclass(frozen=True, eq=False)
class Quantity:
    """One variable, or the one quantity of a whole matrix.

    Attributes
    ----------
    family : str or None
        None if it is left out, and then `note` says why.
    width : int
        The number of its latent columns.
    fences : tuple
        Values outside these are not shown to the model.
    label, names
        The column's label and the names of its levels, as text, for a trace that has no table.
    """

    family: str | None
    support: Support = field(default_factory=Support)
    width: int = 1
    fences: tuple[float, float] = (-np.inf, np.inf)
    note: str = ""
    label: str = ""
    names: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Treatment:
    """A table's `quantities`: one for each column if its `kind` is "variables", or else one."""

    kind: str
    quantities: list[Quantity]
    drops_copies: bool = False

    @classmethod
    def plain(cls, family: str) -> Self:
        """Show every cell to one family."""
        return cls(SHARED, [Quantity(family)])

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> Self:
        """Undo `to_plain`."""
        quantities = [
            Quantity(**q | {"support": Support(**q["support"])}) for q in plain["quantities"]
        ]
        return cls(plain["kind"], quantities, plain["drops_copies"])

    def to_plain(self) -> dict[str, Any]:
        """Write it as JSON can hold it."""
        return asdict(self)

    def owners(self, cols: np.ndarray) -> np.ndarray:
        """Give the number of each column's quantity."""
        return cols if self.kind == VARIABLES else np.zeros_like(cols)

    @cached_property
    def widths(self) -> np.ndarray:
        """The number of latent columns of each quantity."""
        return np.array([quantity.width for quantity in self.quantities])

    @cached_property
    def is_one_to_one(self) -> bool:
        """Whether the latent columns are the table's own."""
        return bool((self.widths == 1).all())

    def is_modelled(self, cols: np.ndarray) -> np.ndarray:
        """Tell the columns that are not left out."""
        return self.widths[self.owners(cols)] > 0

    def sources(self, width: int) -> np.ndarray:
        """Give the table's column behind each latent one."""
        return np.arange(width) if self.is_one_to_one else np.arange(width).repeat(self.widths)

    def expand(self, cols: np.ndarray) -> tuple[Any, np.ndarray]:
        """List the latent cells of some cells: the one that each belongs to, and its column."""
        if self.is_one_to_one:
            return slice(None), cols
        widths = self.widths[cols]
        cells = np.arange(len(cols)).repeat(widths)
        shifts = (self.widths.cumsum() - self.widths)[cols] - (widths.cumsum() - widths)
        return cells, np.arange(len(cells)) + shifts[cells]

    def heads(self, cols: np.ndarray) -> Any:
        """Index the first latent cell of each of some cells, among all that `expand` lists."""
        return (
            slice(None)
            if self.widths.max() == 1
            else self.widths[cols].cumsum() - self.widths[cols]
        )

    def is_suspect(self, table: Observations) -> np.ndarray:
        """Tell the observations that lie outside their fences."""
        low, high = np.transpose([quantity.fences for quantity in self.quantities])
        at = table.cols if self.kind == VARIABLES else 0
        is_suspect = (table.values < low[at]) | (table.values > high[at])
        for j in np.flatnonzero((self.widths > 1) & np.isinf(low)):  # numbers that are classes
            own = table.cols == j
            is_suspect[own] = ~np.isin(table.values[own], self.quantities[j].support.levels)
        return is_suspect

    def shown(self, table: Observations) -> Any:
        """Index the observations that a model is shown."""
        kept = ~self.is_suspect(table)
        if not self.is_one_to_one:
            kept &= self.is_modelled(table.cols)
        if self.drops_copies:
            kept &= ~pd.Index(number_cells(table.rows, table.cols, table.shape[1])[0]).duplicated()
        return slice(None) if kept.all() else np.flatnonzero(kept)

    def fitted(self, table: Observations) -> Observations:
        """Keep the observations that a model is shown."""
        shown = self.shown(table)
        return table if isinstance(shown, slice) else table.subset(shown, allow_empty=True)

    def table(self, matrix: Observations) -> Observations:
        """Undo `matrix`, given the first latent cell of each cell, as far as text can."""
        labels, types = matrix.col_labels, {}
        if not self.is_one_to_one:
            labels = pd.Index([quantity.label for quantity in self.quantities])
        for j, owner in enumerate(self.owners(np.arange(len(labels)))):
            if (quantity := self.quantities[owner]).note == TEXT:
                numbers = np.array(quantity.support.levels)
                types[j] = {
                    "levels": pd.Index(quantity.names),
                    "numbers": numbers,
                    "is_numeric": False,
                }
        cols = self.sources(len(labels))[matrix.cols]
        layout = {"kind": "frame"} | ({"types": types} if types else {})
        return Observations(matrix.rows, cols, matrix.values, matrix.row_labels, labels, layout)

    def matrix(self, fitted: Observations) -> Observations:
        """Lay the `fitted` cells out in latent columns. Each of a cell's levels has its value."""
        if self.is_one_to_one:
            return fitted
        cells, cols = self.expand(fitted.cols)
        labels = fitted.col_labels[self.sources(fitted.shape[1])]
        if self.widths.max() > 1:
            names = [
                f"={n}" if q.width > 1 else ""
                for q in self.quantities
                for n in (q.names or [""])[: q.width]
            ]
            labels = pd.Index([f"{label}{name}" for label, name in zip(labels, names, strict=True)])
            # Distinct labels can read alike.
            labels = (
                labels if labels.is_unique else labels + [f" ({i})" for i in range(len(labels))]
            )
        arrays = fitted.rows[cells], cols, fitted.values[cells]
        return Observations(*arrays, fitted.row_labels, labels, allow_empty=True)
