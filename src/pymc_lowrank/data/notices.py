"""Telling the user what was done with their table, and what in it looks wrong."""

import numpy as np
import pandas as pd

from pymc_lowrank._warnings import warn
from pymc_lowrank.data.column_types import is_text, nearest_levels
from pymc_lowrank.data.identifiers import DATES, FREE_TEXT, IDENTIFIER
from pymc_lowrank.data.kinds import VARIABLES
from pymc_lowrank.data.labels import name_cell, show, warn_of_twins
from pymc_lowrank.data.links import never_together
from pymc_lowrank.data.observations import Observations
from pymc_lowrank.data.treatment import ASKED, Quantity, Treatment

_NAMED = 5
# Matches the warning about columns that are left out, for callers to whom it does not apply.
STAY_MISSING = ".*their missing cells stay missing"


def _some(items: list[str], count: int) -> str:
    return "; ".join(items[:_NAMED]) + (f"; and {count - _NAMED:,} more" if count > _NAMED else "")


def _entry(table: Observations, number: int) -> str:
    col, value = int(table.cols[number]), table.values[number : number + 1]
    text = f"{value[0]:.15g}"
    if "levels" in (kind := table.types.get(col, {})):
        text = show(kind["levels"][nearest_levels(value, kind["numbers"])[0]])
    return f"{text} at {name_cell(table.row_labels[table.rows[number]], table.col_labels[col])}"


def warn_of_suspects(treatment: Treatment, table: Observations) -> None:
    """Name the cells that a model is not shown because their values are out of keeping."""
    if (cells := np.flatnonzero(treatment.is_suspect(table))).size:
        # Each distinct value is named before any is repeated.
        cells = cells[np.argsort(pd.Index(table.values[cells]).duplicated(), kind="stable")]
        warn(
            f"The model ignores {len(cells):,} cell{'s' * (len(cells) > 1)} unlike all the other "
            f"values, as typing errors, codes for missing or unknown levels are: "
            f"{_some([_entry(table, cell) for cell in cells[:_NAMED]], len(cells))}. They are "
            "returned as they are. Correct them, or make them NaN to have them filled in. If they "
            'are real, fit with outliers="keep".'
        )


def warn_of_contradictions(table: Observations, rows: np.ndarray) -> None:
    """Name the rows that a fit could explain only as noise."""
    if len(rows):
        names = _some([*map(show, table.row_labels[rows[:_NAMED]])], len(rows))
        warn(
            "These rows break a relation between columns that holds almost exactly in the others, "
            f"as a wrong total does: {names}. Until they are corrected, their holes are filled "
            "with little help from their other values."
        )


def _needs_nothing(quantity: Quantity, is_full: bool) -> bool:
    """Tell a column that nobody would expect to be filled in."""
    return is_full or quantity.note in (ASKED, IDENTIFIER, FREE_TEXT, DATES)


def left_out(treatment: Treatment, table: Observations, with_holes: bool = False) -> str:
    """List the columns that are not modelled, or only those whose holes may come as a surprise."""
    names = [
        f"{show(table.col_labels[j])} ({quantity.note})"
        for j, quantity in enumerate(treatment.quantities)
        if not quantity.width
        and not (with_holes and _needs_nothing(quantity, table.counts[1][j] >= table.shape[0]))
    ]
    return _some(names, len(names))


def warn_of_table(treatment: Treatment, table: Observations, fitted: Observations) -> None:
    """Give every warning about a table that is about to be fitted."""
    table.warn_if_constant()
    warn_of_suspects(treatment, table)
    for j, kind in table.types.items():
        if is_text(kind) and treatment.is_modelled(np.array(j)):
            warn_of_twins(kind["levels"], f"column {show(table.col_labels[j])}'s")
    if listed := left_out(treatment, table, with_holes=True):
        warn(
            f"These columns are not modelled, so their missing cells stay missing: {listed}. To "
            "model one that has two distinct values, name its family in `likelihood`."
        )
    if treatment.drops_copies:
        warn(
            "Every cell that is listed more than once has the same value each time, as after a "
            "join that repeated lines. Each is counted once. `drop_duplicates` does the same."
        )
    if len(pairs := never_together(fitted, any_pair=treatment.kind == VARIABLES)):
        names = [" and ".join(map(show, table.col_labels[pair])) for pair in pairs[:_NAMED]]
        warn(
            f"Some columns are never observed in the same row: {_some(names, len(pairs))}. The "
            "data cannot show how they are related, so do not estimate that from imputations."
        )
