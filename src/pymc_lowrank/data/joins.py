"""Lining a table of side information up with the labels of the rows or columns that it describes.

`read_csv`, polars and Arrow leave the ids in a column. Joining such a table on its line numbers
would give each row another row's features.
"""

from collections.abc import Hashable
from typing import Any

import pandas as pd
import xarray as xr

from pymc_lowrank._warnings import warn
from pymc_lowrank.data.frames import as_pandas
from pymc_lowrank.data.labels import check_labels, find, show


def _is_line_numbers(index: pd.Index) -> bool:
    """Tell an index that pandas may have made up, perhaps sorted or filtered since."""
    return index.name is None and index.dtype.kind in "iu"


def _counts_from_zero(index: pd.Index) -> bool:
    return _is_line_numbers(index) and index.equals(pd.RangeIndex(len(index)))


def index_by_name(table: pd.DataFrame, name: Hashable) -> pd.DataFrame:
    """Move the column that has the same `name` as the labels, if there is one, to the index."""
    is_there = name is not None and name in table.columns and table.index.name != name
    return table.set_index(name) if is_there and _is_line_numbers(table.index) else table


def index_by_ids(table: pd.DataFrame, labels: pd.Index, what: str) -> pd.DataFrame:
    """Move the column that holds the `labels`, if there is one, to the index."""
    table = index_by_name(table, labels.name)
    if not _is_line_numbers(table.index):
        return table
    by_index = labels.isin(table.index).sum()

    def holds_labels(column: pd.Series) -> bool:
        found = labels.isin(column).sum() if column.is_unique and column.dtype.kind != "b" else 0
        # A few numbers can match by chance, but only ids can outdo the index.
        is_better = found > by_index or (found == by_index and found > 2)
        is_index = pd.Index(column.to_numpy(object)).equals(table.index.astype(object))
        return is_better and 2 * found > min(len(labels), len(table)) and not is_index

    names = [name for name, column in table.items() if holds_labels(column)]
    if not names:
        return table
    choice = f"Say which with `{what}.set_index({show(names[0])})`"
    if len(names) > 1:
        raise ValueError(
            f"The columns {show(names[0])} and {show(names[1])} of {what} could both be its "
            f"labels. {choice}."
        )
    if _counts_from_zero(labels) and by_index == len(labels):
        warn(
            f"{what} was joined on its index, but its column {show(names[0])} could be the labels "
            f"too. {choice}, or give the index a name with `rename_axis` if it is right."
        )
        return table
    return table.set_index(names[0])


def align(given: Any, labels: pd.Index, dim: str) -> pd.DataFrame:
    """Put side information in the order of the labels, with gaps for those that it lacks."""
    what, given = f"{dim}_features", as_pandas(given)
    if isinstance(given, xr.DataArray):
        given = given.to_pandas()
    if not isinstance(given, pd.DataFrame | pd.Series):
        if len(given) != len(labels):
            raise ValueError(
                f"{what} has {len(given):,} unlabelled lines for {len(labels):,} {dim}s."
            )
        return pd.DataFrame(given, index=labels)
    table = index_by_ids(pd.DataFrame(given), labels, what)
    index = check_labels(table.index, what, "Keep one line for each label.")
    positions = find(index, labels, what, strict=False)
    if (lacking := positions < 0).any() and _counts_from_zero(index):
        problem = (
            f"{what} is indexed by line number, and has no line {show(labels[lacking.argmax()])}. "
            f"Give it the {dim}s' labels with `set_index` or `set_axis`, or name its index with "
            "`rename_axis` if those numbers are the labels."
        )
        if lacking.all() or len(index) == len(labels):
            raise ValueError(problem)
        warn(problem)
    elif lacking.all():
        find(index, labels, what)
    return table.reset_index(drop=True).reindex(positions).set_axis(labels)
