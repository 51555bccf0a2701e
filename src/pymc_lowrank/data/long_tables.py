"""Recognising a table with one line for each value that was passed as a matrix."""

import re
from itertools import combinations

import numpy as np

from pymc_lowrank._warnings import warn
from pymc_lowrank.data.column_types import is_text
from pymc_lowrank.data.labels import show
from pymc_lowrank.data.tables import Contents

# Two ids and a value, with perhaps a date and one more.
_WIDTHS, _FEWEST_ROWS, _MOST_ROWS = range(3, 6), 8, 200_000
_ID_NAME = re.compile(r"(?i:(^|[_ ])(id|user|item|movie|film|product|row|col)(id)?$)|[a-z]I[dD]$")


def _is_key(first: np.ndarray, second: np.ndarray) -> bool:
    """Tell two columns of codes whose pairs never repeat, although by chance many would."""
    size = len(first)
    alike = [np.sum(n * (n - 1.0)) / (size * (size - 1)) for n in map(np.bincount, (first, second))]
    expected = size * (size - 1) / 2 * alike[0] * alike[1]
    pairs = np.unique(first * np.int64(size) + second, return_counts=True)[1]
    return expected > 8 and np.sum(pairs * (pairs - 1)) / 2 < expected / 20


def warn_if_long(table: Contents) -> None:
    """Warn if two columns hold entries that look like the labels of rows and columns."""
    height, labels = min(len(table.row_labels), _MOST_ROWS), table.col_labels
    if len(labels) not in _WIDTHS or height < _FEWEST_ROWS:
        return
    head, codes = slice(table.rows.searchsorted(height)), {}
    for j, label in enumerate(labels):
        if (
            is_text(table.layout.get("types", {}).get(j))
            and len(table.layout["types"][j]["levels"]) < 5
        ):
            continue
        column = table.values[head][table.cols[head] == j]
        if len(column) == height and (column == column.round()).all():
            levels, numbers = np.unique(column, return_inverse=True)
            if 1 < len(levels) < height:
                codes[label] = numbers
    for pair in combinations(codes, 2):
        if all(_ID_NAME.search(str(name)) for name in pair) or _is_key(
            *map(codes.__getitem__, pair)
        ):
            names = ", ".join(map(show, [*pair, next(name for name in labels if name not in pair)]))
            warn(
                f"The columns {show(pair[0])} and {show(pair[1])} look like the row and column "
                "labels of a long table, but are being fitted as values. If each line is one cell, "
                f"pass `Observations.from_long(frame, {names})`."
            )
            return
