"""Row and column labels: checking them, writing them in messages, and looking them up."""

from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd


class UnknownLabelError(KeyError):
    """A row or column label that the data does not have."""

    def __str__(self) -> str:
        return str(self.args[0])


def show(label: Any) -> str:
    """Write a label as the user would type it."""
    if isinstance(label, tuple):
        return f"({', '.join(map(show, label))})"
    return repr(label.item() if isinstance(label, np.generic) else label)


def name_cell(row: Any, col: Any) -> str:
    """Name a cell in a message."""
    return f"row {show(row)}, column {show(col)}"


def check_labels(labels: Any, axis: str) -> pd.Index:
    """Return the labels as an index, refusing missing and repeated ones."""
    labels = labels if isinstance(labels, pd.Index) else pd.Index(labels)
    for level in range(labels.nlevels):
        if (missing := labels.get_level_values(level).isna()).any():
            raise ValueError(f"The {axis} label at position {missing.argmax()} is missing.")
    if not labels.is_unique:
        raise ValueError(f"The {axis} label {show(labels[labels.duplicated()][0])} is repeated.")
    return labels


def as_index(wanted: Any, labels: pd.Index) -> pd.Index:
    """Turn one label, or a sequence of them, into an index that can be looked up in `labels`."""
    if isinstance(wanted, pd.Index):
        return wanted
    if not pd.api.types.is_list_like(wanted) or (
        isinstance(wanted, tuple) and labels.nlevels > 1 and not isinstance(wanted[0], tuple)
    ):
        wanted = [wanted]
    if getattr(wanted, "ndim", 1) != 1:
        raise ValueError(f"Labels must be one-dimensional, not of shape {wanted.shape}.")
    return pd.Index(wanted)


def find(labels: pd.Index, wanted: Any, axis: str, strict: bool = True) -> np.ndarray:
    """Return the positions of `wanted` in `labels`. Unless `strict`, unknown labels get -1."""
    wanted = as_index(wanted, labels)
    positions = labels.get_indexer(wanted)
    if strict and (positions < 0).any():
        unknown = wanted[positions < 0].unique()
        others = f" (and {len(unknown) - 1:,} more)" if len(unknown) > 1 else ""
        raise UnknownLabelError(
            f"Unknown {axis} label {show(unknown[0])}{others}. {_hint(labels, unknown[0])}"
        )
    return positions.astype(np.int32)


def _hint(labels: pd.Index, label: Any) -> str:
    text, known = str(label).strip().casefold(), labels[:100_000]
    by_text = {str(candidate).strip().casefold(): candidate for candidate in known}
    if text in by_text:
        twin = by_text[text]
        if isinstance(twin, str) == isinstance(label, str):
            return f"Did you mean {show(twin)}?"
        return f"Did you mean {show(twin)}? Labels match by type as well as by value."
    if isinstance(label, str) and (close := get_close_matches(text, list(by_text)[:5000], n=1)):
        return f"Did you mean {show(by_text[close[0]])}?"
    return f"The labels begin {', '.join(map(show, labels[:3]))}."
