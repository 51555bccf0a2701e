"""The observed cells of a matrix, with its labels."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pymc_lowrank._warnings import warn
from pymc_lowrank.data.blocks import LAST, number_blocks, steps_from_the_end
from pymc_lowrank.data.column_types import ColumnType, is_text, recode, write_column
from pymc_lowrank.data.labels import check_labels, find, name_cell, show, warn_of_twins
from pymc_lowrank.data.long_tables import warn_if_long
from pymc_lowrank.data.tables import Layout, read_long, read_matrix, write_matrix


class Observations:
    """The observed cells of a matrix. Usually built by `from_long` or `from_matrix`.

    Parameters
    ----------
    rows, cols : array of int
        The position of each observation. A cell may appear more than once, as replicates.
    values : array of float
        The observed values, all finite. Text is held as the numbers of its levels.
    row_labels, col_labels : sequence
        One distinct label per row and per column, those with no observations included.
    layout : dict, optional
        A note of the table's original types, for `fill`. The default is a DataFrame.
    allow_empty : bool
        Accept a matrix with nothing observed, which no model can be fitted to.

    Examples
    --------
    >>> Observations.from_matrix([[1.0, np.nan], [0.0, 4.0]])
    <Observations: 3 values in 2 rows x 2 columns (75% of cells)>
    """

    def __init__(
        self,
        rows: ArrayLike,
        cols: ArrayLike,
        values: ArrayLike,
        row_labels: Any,
        col_labels: Any,
        layout: Layout | None = None,
        allow_empty: bool = False,
    ) -> None:
        self.row_labels = check_labels(row_labels, "row")
        self.col_labels = check_labels(col_labels, "column")
        self.layout = layout or {"kind": "frame"}
        self.values = _frozen(values, np.float64)
        if not (self.values.size or allow_empty):
            raise ValueError("Nothing is observed: the data has no value that is not missing.")
        self.rows = _positions(rows, len(self.row_labels), "row")
        self.cols = _positions(cols, len(self.col_labels), "column")
        if self.values.ndim != 1 or not self.rows.shape == self.cols.shape == self.values.shape:
            raise ValueError("rows, cols and values must be one-dimensional and of one length.")
        if not (finite := np.isfinite(self.values)).all():
            first = finite.argmin()
            raise ValueError(f"{self.describe(first)}; it must be finite.")

    @classmethod
    def from_long(
        cls,
        frame: Any,
        row: Hashable,
        col: Hashable,
        value: Hashable,
        *,
        row_labels: Any = None,
        col_labels: Any = None,
    ) -> Self:
        """Read a DataFrame with one line per observation.

        Parameters
        ----------
        frame : DataFrame
            From pandas, polars or Arrow. A line whose value is missing adds its labels but no
            observation.
        row, col, value : column names
            Where to find the row label, the column label and the value.
        row_labels, col_labels : sequence, optional
            All the labels, in the order wanted, to add rows or columns that have no lines.
            By default, the labels found, sorted.
        """
        return cls(*read_long(frame, row, col, value, row_labels, col_labels))

    @classmethod
    def from_matrix(cls, data: Any) -> Self:
        """Read an array, a masked array, a wide DataFrame, a DataArray or a SciPy sparse matrix.

        A DataFrame may be from pandas, polars or Arrow. NaN, nulls and masked entries are missing.
        In a sparse matrix every stored entry is observed, zeros too, and every other cell is
        missing. A column may hold numbers, text, categories, booleans or dates.
        """
        contents = read_matrix(data)
        observations = cls(*contents)
        warn_of_twins(contents.row_labels, "row")
        warn_of_twins(contents.col_labels, "column")
        warn_if_long(contents)
        return observations

    @classmethod
    def coerce(cls, data: Any) -> Self:
        """Return `data` if it is an `Observations` already, or else `from_matrix` of it."""
        return data if isinstance(data, cls) else cls.from_matrix(data)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and of columns."""
        return len(self.row_labels), len(self.col_labels)

    @property
    def types(self) -> dict[int, ColumnType]:
        """The dtype or the levels of each column that is not float64, by position."""
        return self.layout.get("types", {})

    def by_column(self) -> list[np.ndarray]:
        """Split the values into an array for each column."""
        return np.split(
            self.values[np.argsort(self.cols, kind="stable")], self.counts[1].cumsum()[:-1]
        )

    def require_numbers(self, what: str) -> None:
        """Refuse a table that has text, where its levels would be taken for numbers."""
        for j, kind in self.types.items():
            if is_text(kind):
                raise ValueError(
                    f"{what} needs numbers, and the column {show(self.col_labels[j])} holds "
                    f"{show(kind['levels'][0]) if len(kind['levels']) else 'none'}. Drop it, "
                    "make it the index, or code it with `pd.get_dummies`."
                )

    @cached_property
    def counts(self) -> tuple[np.ndarray, np.ndarray]:
        """The number of observations in each row, and in each column."""
        m, n = self.shape
        rows, cols = np.bincount(self.rows, minlength=m), np.bincount(self.cols, minlength=n)
        rows.flags.writeable = cols.flags.writeable = False
        return rows, cols

    @property
    def cell_labels(self) -> tuple[pd.Index, pd.Index]:
        """Each observation's row label and column label, as `Fit.predict` takes them."""
        return self.row_labels[self.rows], self.col_labels[self.cols]

    @cached_property
    def is_constant(self) -> bool:
        """Whether there are several values, and all are equal."""
        return len(self) > 1 and self.values.min() == self.values.max()

    @cached_property
    def has_replicates(self) -> bool:
        """Whether some cell has more than one observation."""
        cells = self.rows * np.int64(self.shape[1]) + self.cols
        return not (np.diff(cells) > 0).all() and not np.diff(np.sort(cells)).all()

    def warn_if_constant(self) -> None:
        """Warn of data that holds only positive examples, such as purchases or clicks."""
        if self.is_constant and len(self) < self.shape[0] * self.shape[1]:
            warn(
                f"All {len(self):,} observed values are equal to {self.values[0]:g}, so every cell "
                "is predicted as that. If a missing cell means that nothing happened, as with "
                'purchases or clicks, fill some or all with 0 and pass likelihood="binary".'
            )

    def describe(self, number: Any) -> str:
        """Begin a message about one observation."""
        labels = self.row_labels[self.rows[number]], self.col_labels[self.cols[number]]
        return f"The cell at {name_cell(*labels)} holds {self.values[number]:.15g}"

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        m, n = self.shape
        return (
            f"<Observations: {len(self):,} values in {m:,} rows x {n:,} columns "
            f"({100 * len(self) / (m * n):.3g}% of cells)>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # Through the constructor, so that the arrays are read-only in other processes too.
        cells = self.rows, self.cols, self.values
        return type(self), (*cells, self.row_labels, self.col_labels, self.layout, True)

    def subset(self, index: Any, allow_empty: bool = False) -> Self:
        """Keep the observations picked by positions or a mask, with the same labels and shape."""
        if isinstance(index, slice) and index == slice(None):
            return self
        cells = self.rows[index], self.cols[index], self.values[index]
        return type(self)(*cells, self.row_labels, self.col_labels, self.layout, allow_empty)

    def transpose(self) -> Self:
        """Swap rows and columns. The original type of table is forgotten."""
        cells = self.cols, self.rows, self.values
        return type(self)(*cells, self.col_labels, self.row_labels, allow_empty=True)

    def split(
        self,
        test_share: float = 0.2,
        random_seed: Any = None,
        *,
        blocks: int | str | None = None,
        time: str | None = "auto",
    ) -> tuple[Self, Self]:
        """Split the cells at random into (train, test), each in the original order.

        The replicates of a cell stay together.

        Parameters
        ----------
        test_share : float
        random_seed : int or Generator, optional
        blocks : int or str, optional
            Hold out whole stretches of a series: so many steps, or a period of the dates such as
            "D" or "M". "last" holds out the last `test_share` of the times, in every series.
        time : {"auto", "row", "col"}
            The side that blocks run along. "auto" is the one with dates, or else the columns.
        """
        if blocks == LAST:
            units = steps_from_the_end(self, time)
            count = units.max() + 1
        else:
            units, count = number_units(self, blocks, time)
        held = int(test_share * count) if 0 < test_share < 1 else 0
        if not held:
            what = "observed cells" if blocks is None else "times" if blocks == LAST else "blocks"
            raise ValueError(f"test_share={test_share} of {count:,} {what} leaves one part empty.")
        order = (
            np.arange(count)
            if blocks == LAST
            else np.random.default_rng(random_seed).permutation(count)
        )
        is_test = np.zeros(count, bool)
        is_test[order[:held]] = True
        return self.subset(~is_test[units]), self.subset(is_test[units])

    def locate(self, rows: Any, cols: Any, strict: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Turn paired labels into positions. A single label is paired with all of the others.

        An unknown label raises a `KeyError` with a hint or, unless `strict`, gets position -1.
        """
        i = find(self.row_labels, rows, "row", strict)
        j = find(self.col_labels, cols, "column", strict)
        if len(i) != len(j) and 1 not in (len(i), len(j)):
            raise ValueError(f"rows and cols come in pairs, but there are {len(i)} and {len(j)}.")
        return (np.repeat(i, len(j)), j) if len(i) == 1 else (i, np.resize(j, len(i)))

    def _cell_means(self) -> pd.Series:
        flat = self.rows.astype(np.int64) * self.shape[1] + self.cols
        return pd.Series(self.values).groupby(flat, sort=False).mean()

    def at(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """Give the values at some positions: NaN for a hole, and the mean of replicates."""
        near = self.subset(np.isin(self.rows, rows), allow_empty=True)
        return near._cell_means().reindex(rows.astype(np.int64) * self.shape[1] + cols).to_numpy()

    def in_terms_of(self, model: "Observations", partners: np.ndarray) -> Self:
        """Give text the numbers that it has in another table, whose columns `partners` names.

        A column whose partner is -1 is left as it is.
        """
        values, types = self.values, dict(self.types)
        for j in sorted({*types, *np.flatnonzero(np.isin(partners, [*model.types])).tolist()}):
            own, wanted = types.get(j), model.types.get(partners[j], {})
            if "levels" in wanted:
                cells = self.cols == j
                values = values.copy() if values is self.values else values
                values[cells], types[j] = recode(values[cells], own, wanted)
            elif own and is_text(own) and len(own["levels"]) and partners[j] >= 0:
                entry = own["levels"][0]
                raise ValueError(
                    f"The column {show(self.col_labels[j])} holds {show(entry)}, but the model "
                    "knows it as a column of numbers."
                )
        layout = self.layout | ({"types": types} if types else {})
        return type(self)(
            self.rows, self.cols, values, self.row_labels, self.col_labels, layout, True
        )

    def to_frame(self) -> pd.DataFrame:
        """List the observations as a DataFrame with columns row, col and value."""
        rows = self.row_labels.to_flat_index()[self.rows]
        cols = self.col_labels.to_flat_index()[self.cols]
        return pd.DataFrame(
            {"row": rows, "col": cols, "value": self.entries(self.cols, self.values)}
        )

    def entries(self, cols: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Turn values in some columns, one column to a line, into text where they stand for it."""
        texts = {j: kind for j, kind in self.types.items() if is_text(kind) and j in cols}
        entries = values.astype(object) if texts else values
        for j, kind in texts.items():
            own = values[cols == j]
            entries[cols == j] = (
                write_column(own.ravel(), kind, True).to_numpy(object).reshape(own.shape)
            )
        return entries

    def fill(self, matrix: ArrayLike, copy: bool = True, drawn: bool = False) -> Any:
        """Take the missing cells from `matrix`, and return the table in its original type.

        Observed cells keep their values; one with replicates gets their mean. Long input gives a
        wide DataFrame. With ``copy=False`` a float64 `matrix` is overwritten. Columns of numbers
        that had holes are float64, unless the values were `drawn` and so suit their dtypes.
        """
        full = np.array(matrix, dtype=np.float64, order="C", copy=True if copy else None)
        if full.shape != self.shape:
            raise ValueError(f"Expected a matrix of shape {self.shape}, not {full.shape}.")
        means = self._cell_means()
        full.reshape(-1)[means.index] = means.to_numpy()
        exact = (
            drawn | (self.counts[1] >= self.shape[0]) | np.isnan(full).any(axis=0)
            if self.types
            else None
        )
        return write_matrix(full, self.row_labels, self.col_labels, self.layout, exact)


def number_units(
    data: Observations, blocks: int | str | None, time: str | None
) -> tuple[np.ndarray, int]:
    """Give each cell the number of its block, or else its own, and count those."""
    if blocks is None:
        return number_cells(data.rows, data.cols, data.shape[1])
    return number_blocks(data, blocks, time)


def number_cells(rows: np.ndarray, cols: np.ndarray, width: int) -> tuple[np.ndarray, int]:
    """Give each observation its cell's number, and count the cells.

    Splitting by these numbers keeps a method from being tested on a cell that it has seen.
    """
    numbers, cells = pd.factorize(rows * np.int64(width) + cols)
    return numbers, len(cells)


def _frozen(data: ArrayLike, dtype: type) -> np.ndarray:
    """Return a read-only array, shared with `data` only if nobody can write to that."""
    shareable = isinstance(data, np.ndarray) and data.base is None and not data.flags.writeable
    array: np.ndarray = np.array(data, dtype=dtype, order="C", copy=None if shareable else True)
    array.flags.writeable = False
    return array


def _positions(data: ArrayLike, size: int, axis: str) -> np.ndarray:
    positions = np.asarray(data)
    if positions.dtype.kind not in "iu":
        raise TypeError(f"The {axis} positions must be integers, not {positions.dtype}.")
    if size > np.iinfo(np.int32).max:
        raise ValueError(f"{size:,} {axis}s are more than the limit of 2,147,483,647.")
    if positions.size and (positions.min() < 0 or positions.max() >= size):
        raise ValueError(f"The {axis} positions must lie between 0 and {size - 1}.")
    return _frozen(positions, np.int32)
