"""The columns of a table of variables that a model can do nothing with."""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

from pymc_lowrank.data.column_types import ColumnType, is_text
from pymc_lowrank.data.support import MOST_LEVELS, is_whole

IDENTIFIER, FREE_TEXT, DATES = "ID", "ID or free text", "dates"
_ID_NAME = re.compile(r"(?i:(^|[_ .])id$|^id[_ .]|^(rownames|index|unnamed: 0)$)|[a-z]I[dD]$")
_TIME_NAME = re.compile(r"(?i)year|month|week|day|hour|time|age")
_DATE = re.compile(r"\d{4}-\d\d-\d\d.*|\d\d?[./]\d\d?[./]\d{2,4}.*")
# Fewer distinct whole numbers than this can be consecutive by chance.
_LONG_RUN = 20


def _is_dates(levels: pd.Index) -> bool:
    kind = pd.api.types.infer_dtype(levels)
    return kind.startswith(("date", "time", "period")) or (
        kind == "string" and all(map(_DATE.fullmatch, levels[:100]))
    )


def why_left_out(
    label: Hashable, kind: ColumnType | None, distinct: np.ndarray, counts: np.ndarray
) -> str | None:
    """Say why a column with these values is not modelled, or None if it is."""
    if len(distinct) < 2:
        return "constant" if counts.sum() > 1 else "one value" if len(distinct) else "empty"
    if kind and is_text(kind) and not getattr(kind["levels"], "ordered", False):
        if _is_dates(kind["levels"]):
            return DATES
        if len(distinct) > max(counts.sum() / 2, 5) or counts.max() == 1:
            return FREE_TEXT
    if kind and len(kind.get("levels", ())) > MOST_LEVELS and is_text(kind):
        return f"more than {MOST_LEVELS} levels"
    if not is_text(kind) and is_whole(distinct):
        is_run = _LONG_RUN <= counts.sum() == len(distinct) > np.ptp(distinct) / 2
        is_named = _ID_NAME.search(str(label)) and len(distinct) > 2
        if is_named or (is_run and not _TIME_NAME.search(str(label))):
            return IDENTIFIER
    return None
