"""Reading a column as numbers, and saying what to do about an entry that is not one."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from pymc_lowrank.data.labels import show
from pymc_lowrank.data.support import has_few_levels

_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}([,.'’ \u00a0\u202f])\d{3}(?:\1\d{3})*(?:(?!\1)([.,])\d+)?"
)
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+(?:[eE][-+]?\d+)?")
_LIMIT = re.compile(r"[<>≤≥]=?\s*[-+]?[\d.,]+")
_DECORATED = re.compile(
    r"[^\w\s]{1,2}\s?[\d.,]*\d[^\w\s]?|[-+]?[\d.,]*\d\s?(?:[^\w\s]|[^\W\d]{1,3})"
)


_MISSING = {
    "nan",
    "n/a",
    "na",
    "n.a.",
    "nd",
    "n.d.",
    "null",
    "missing",
    "#n/a",
    "#div/0!",
    "#value!",
}
# A few bands such as "3+" or "<5" are levels, if each comes up this often.
_BANDS, _REPEATS = 12, 3


def is_meant_as_numbers(column: pd.Series) -> bool:
    """Tell numbers, which may be written in a way that pandas did not read, from other entries."""
    entries = column.dropna().astype(object)
    entries = entries[:: 1 + len(entries) // 10_000]
    if not all(map(pd.api.types.is_scalar, entries)):
        return False
    counts = pd.Series([_as_text(entry) for entry in entries], dtype=object).value_counts()
    text = counts.index.to_series()
    is_marker = text.str.lower().isin(_MISSING) | ~text.str.contains(r"\w")
    is_plain = pd.to_numeric(text, errors="coerce").notna()
    is_number = is_plain | text.str.fullmatch(_GROUPED) | text.str.fullmatch(_DECIMAL_COMMA)
    if (is_number | is_marker).all():
        return True
    # A rare word among a few common numbers is a level too, unless it is a header.
    is_word = text.str.isalpha() & ~is_marker & (text != _as_text(entries.iloc[0]))
    is_level = (counts >= _REPEATS) | (is_word & has_few_levels(len(text), counts.sum()))
    if len(text) <= _BANDS and is_level[~is_number].all():
        return False
    is_decorated = text.str.fullmatch(_LIMIT) | text.str.fullmatch(_DECORATED)
    return is_number.mean() >= 0.5 or (
        len(text) > _BANDS and (is_number | is_decorated).mean() > 0.8
    )


def _as_text(entry: Any) -> str:
    return "0" if isinstance(entry, bool | np.bool_ | complex) else str(entry).strip()


def to_numbers(column: pd.Series, name_entry: Callable[[int], str], advice: str = "") -> np.ndarray:
    """Convert a column to float64, with NaN for missing. Errors name the entry at fault."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    entries = column.astype(object)
    numbers = pd.to_numeric(entries, errors="coerce")
    if numbers.dtype.kind == "c":
        first = int(np.argmax(numbers.to_numpy().imag != 0))
        raise ValueError(f"{name_entry(first)} holds a complex number; values must be real.")
    for position in np.flatnonzero(numbers.isna() & entries.notna()).tolist():
        entry = entries.iloc[position]
        if not (isinstance(entry, str) and entry.strip().lower() in ("", "nan")):
            raise ValueError(
                f"{name_entry(position)} holds {show(entry)}, which is not a number. "
                + _remedy(entry, entries.dropna().iloc[:1000], bool(numbers.notna().any()))
                + advice
            )
    return numbers.to_numpy(dtype=np.float64, na_value=np.nan)


def _remedy(entry: Any, column: pd.Series, has_numbers: bool) -> str:
    """Name the option of pandas that reads such an entry. Nothing is guessed here."""
    text, reading = str(entry).strip(), "Read the file with pandas' "
    if grouped := _GROUPED.fullmatch(text):
        mark, point = grouped.groups()
        if mark == "," and _DECIMAL_COMMA.fullmatch(text):
            return reading + '`thousands=","` if the comma groups digits, or else `decimal=","`.'
        decimal = ', decimal=","' if point == "," or mark == "." else ""
        return reading + f'`thousands="{mark}"{decimal}`.'
    if _DECIMAL_COMMA.fullmatch(text):
        return reading + '`decimal=","`.'
    if _LIMIT.fullmatch(text):
        return "For a censored value, write the limit alone and pass it as `lower` or `upper`."
    if _DECORATED.fullmatch(text):
        return (
            "Take the sign or unit off with `Series.str.replace`, so that plain numbers are left."
        )
    if has_numbers and any(map(str.isdigit, text)) and not text.startswith("#"):
        return "Correct it to a plain number, or to NaN if it is not known."
    if isinstance(entry, str) and (has_numbers or not any(map(str.isalnum, text))):
        header = " If it is part of the header, use `skiprows=` or `header=`."
        return (
            f'If it marks a missing value, read the file with pandas\' `na_values="{text}"`.'
            + header * (column.iloc[0] is entry)
        )
    return (
        "The values of a long table must be numbers. For text, pivot it to a column for each "
        "variable."
    )
