"""The dtypes of a frame's columns: reading them as numbers, and writing numbers back as them.

Text, categories, booleans and dates are held as *levels*, each with a number that stands for it.
"""

from collections.abc import Callable
from typing import Any, NotRequired, TypedDict

import numpy as np
import pandas as pd

from pymc_lowrank.data.labels import find
from pymc_lowrank.data.numbers import is_meant_as_numbers, to_numbers

_AS_CLASSES = ' If the column holds classes and not amounts, convert it with `astype("category")`.'


class ColumnType(TypedDict):
    """A column's type, as plain data. A column of float64 needs none."""

    dtype: NotRequired[str]  # of a column of numbers
    levels: NotRequired[pd.Index]  # of any other, in its own dtype
    numbers: NotRequired[np.ndarray]  # that stand for the levels, rising
    is_numeric: NotRequired[bool]  # whether those are the levels' own values, as 0 and 1 are


def _with_levels(
    levels: pd.Index, numbers: np.ndarray, codes: np.ndarray, is_numeric: bool = False
) -> tuple[np.ndarray, ColumnType]:
    numbers = np.asarray(numbers, np.float64)
    values = np.append(numbers, np.nan)[codes]
    return values, {"levels": levels, "numbers": numbers, "is_numeric": is_numeric}


def _factorize(column: pd.Series) -> tuple[np.ndarray, ColumnType]:
    """Give the distinct entries numbers, in sorted order if they have one."""
    try:
        codes, distinct = pd.factorize(column, sort=True)
    except TypeError:  # Lists and the like are each their own level.
        codes, distinct = np.where(column.notna(), column.notna().cumsum() - 1, -1), column.dropna()
    levels = pd.Index(distinct, dtype=column.dtype, tupleize_cols=False).rename(None)
    return _with_levels(levels, np.arange(len(levels)), codes)


def _read_categories(column: pd.Series) -> tuple[np.ndarray, ColumnType]:
    categories, codes = column.cat.categories, column.cat.codes.to_numpy()
    is_numeric = categories.dtype.kind in "biuf" and (
        categories.is_monotonic_increasing or not column.cat.ordered
    )
    numbers = categories.to_numpy(np.float64) if is_numeric else np.arange(len(categories))
    used = np.unique(codes[codes >= 0])
    used = used[numbers[used].argsort()]
    levels = pd.CategoricalIndex(pd.Categorical.from_codes(used, dtype=column.dtype))
    return _with_levels(levels, numbers[used], pd.Index(used).get_indexer(codes), is_numeric)


def read_column(
    column: pd.Series, name_entry: Callable[[int], str], is_known_text: bool = False
) -> tuple[np.ndarray, ColumnType | None]:
    """Convert a column to float64, with NaN for missing, and note its type."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _read_categories(column)
    if pd.api.types.infer_dtype(column, skipna=True) == "boolean":
        levels = pd.Index([False, True], dtype=column.dtype)
        codes = column.astype("boolean").to_numpy(np.intp, na_value=-1)
        return _with_levels(levels, np.arange(2), codes, is_numeric=True)
    if column.dtype.kind in "iuf":
        values = to_numbers(column, name_entry)
        # Long identifiers have more digits than a float keeps.
        if (
            column.dtype.kind != "f"
            and (np.abs(values) > 2**53).any()
            and column.dropna().is_unique
        ):
            return _factorize(column)
        return values, None if column.dtype == np.float64 else {"dtype": str(column.dtype)}
    if column.dtype.kind not in "mM":
        is_blank = [isinstance(entry, str) and not entry.strip() for entry in column]
        column = column.mask(np.array(is_blank, bool))
        if not is_known_text and is_meant_as_numbers(column):
            return to_numbers(column, name_entry, _AS_CLASSES), None
    return _factorize(column)


def pooled(types: dict[int, ColumnType]) -> dict[int, ColumnType]:
    """Give the columns of one ordered dtype all the levels that they use, as one scale."""
    scales: dict[Any, list[int]] = {}
    for j, kind in types.items():
        if getattr(kind.get("levels"), "ordered", False):
            scales.setdefault(kind["levels"].dtype, []).append(j)
    for first, *others in scales.values():
        levels = types[first]["levels"].append([types[j]["levels"] for j in others]).unique()
        numbers = np.unique(np.concatenate([types[j]["numbers"] for j in (first, *others)]))
        scale = types[first] | {"levels": levels.sort_values(), "numbers": numbers}
        types = types | dict.fromkeys((first, *others), scale)
    return types


def is_text(kind: ColumnType | None) -> bool:
    """Tell a column whose numbers only stand for its levels."""
    return kind is not None and "levels" in kind and not kind["is_numeric"]


def nearest_levels(values: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Give the position of the number nearest to each value, or -1 for NaN."""
    return np.where(np.isnan(values), -1, ((numbers[1:] + numbers[:-1]) / 2).searchsorted(values))


def write_column(values: np.ndarray, kind: ColumnType, exact: bool) -> Any:
    """Undo `read_column`. Numbers stay float64 unless they are `exact` and fit their dtype."""
    if "levels" in kind:
        levels = pd.Series(kind["levels"], dtype=kind["levels"].dtype)
        return levels.reindex(nearest_levels(values, kind["numbers"])).reset_index(drop=True)
    if not exact:
        return values
    dtype = pd.api.types.pandas_dtype(kind["dtype"])
    if dtype.kind in "iu":
        limits = np.iinfo(getattr(dtype, "numpy_dtype", dtype))
        known = values[~np.isnan(values)]
        fits = ((known == known.round()) & (limits.min <= known) & (known <= limits.max)).all()
        if not fits or (isinstance(dtype, np.dtype) and len(known) < len(values)):
            return values
    return pd.Series(values).astype(dtype)


def recode(
    values: np.ndarray, own: ColumnType | None, wanted: ColumnType
) -> tuple[np.ndarray, ColumnType]:
    """Give values the numbers that another table has for the same levels, adding any new ones."""
    known, numbers = wanted["levels"], wanted["numbers"]
    distinct, places = np.unique(values, return_inverse=True)
    levels = pd.Index(distinct)
    if own and "levels" in own:
        levels = own["levels"][nearest_levels(distinct, own["numbers"])]
    if wanted["is_numeric"] and not is_text(own):
        codes = pd.Index(numbers).get_indexer(distinct)
    else:
        codes = find(known.astype(object), levels.astype(object), "level", strict=False).astype(
            np.intp
        )
    if (is_new := codes < 0).any():
        codes[is_new] = len(known) + np.arange(is_new.sum())
        added = numbers.max(initial=-1) + 1 + np.arange(is_new.sum())
        known = known.astype(object).append(levels[is_new].astype(object))
        numbers = np.append(numbers, added)
    return numbers[codes[places]], wanted | {"levels": known, "numbers": numbers}
