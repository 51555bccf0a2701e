"""Telling a table of variables from a matrix of one shared quantity."""

import numpy as np
import pandas as pd

from pymc_lowrank.data.column_types import is_text
from pymc_lowrank.data.observations import Observations
from pymc_lowrank.data.scaling import choose_scaling
from pymc_lowrank.data.support import count_values, has_few_levels
from pymc_lowrank.data.suspects import find_fences
from pymc_lowrank.data.times import are_times

VARIABLES, SHARED = KINDS = "variables", "shared"

# With this many values a column can learn a margin of its own, and loses little by it.
_ENOUGH = 20
# A table with no names is taken for variables if it is this narrow, and this many times as tall.
_NARROW, _TALL = 50, 4
_DENSE = 0.4
# Named columns of few values are one quantity if their spreads and means are this close.
_ALIKE = 3.0


def has_one_scale(table: Observations) -> bool:
    """Tell whether the numbers mean the same in all columns, as those of unrelated text do not."""
    if not (texts := [kind for kind in table.types.values() if is_text(kind)]):
        return True
    dtypes = {kind["levels"].dtype for kind in texts}
    return (
        len(texts) == table.shape[1]
        and len(dtypes) == 1
        and getattr(dtypes.pop(), "ordered", False)
    )


def _are_alike(by_column: pd.DataFrame) -> bool:
    spreads = by_column["std"][(by_column["count"] > 2) & (by_column["std"] > 0)]
    if spreads.empty:
        return False
    gap = np.ptp(by_column["mean"])
    return spreads.max() < _ALIKE**2 * spreads.min() and gap < 2 * _ALIKE * spreads.median()


def choose_kind(table: Observations) -> str:
    """Choose between the two kinds. Where either could be, variables are the safer guess."""
    (m, n), (distinct, counts) = table.shape, count_values(table.values)
    if not has_one_scale(table):
        return VARIABLES
    if len(distinct) < 2 or m < 3 or are_times(table.col_labels):
        return SHARED
    low, high = find_fences(distinct, counts)
    if distinct[0] < low or distinct[-1] > high:
        table = table.subset((low <= table.values) & (table.values <= high))
    if choose_scaling(table) == "column":
        return VARIABLES
    is_dense = len(table) >= _DENSE * m * n
    is_rating = has_few_levels(len(distinct), len(table)) and not is_dense
    if table.layout.get("long") or table.layout["kind"] == "sparse" or is_rating:
        return SHARED
    if not is_dense and n > _NARROW:
        return SHARED
    cells = pd.DataFrame({"value": table.values, "whole": table.values == table.values.round()})
    grouped = cells.groupby(table.cols)
    by_column = grouped["value"].agg(["count", "mean", "std"])
    is_long = by_column["count"] >= _ENOUGH
    if pd.api.types.infer_dtype(table.col_labels) == "string":
        return VARIABLES if is_long.mean() >= 0.5 or not _are_alike(by_column) else SHARED
    is_whole, is_constant = grouped["whole"].all()[is_long], by_column["std"][is_long] == 0
    varied = by_column[by_column["std"] > 0]
    gaps = (by_column["mean"][is_long][is_constant] - varied["mean"].median()).abs()
    is_mixed = (
        is_whole[~is_constant].nunique() > 1 or (gaps > _ALIKE**2 * varied["std"].max()).any()
    )
    is_tall = n <= _NARROW and m >= _TALL * n and is_long.mean() >= 0.5
    return VARIABLES if is_mixed or is_tall else SHARED
