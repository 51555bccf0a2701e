"""Row and column labels: checking them, writing them in messages, and looking them up."""

import datetime
import unicodedata
import weakref
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from pymc_lowrank._warnings import warn
from pymc_lowrank.data.frames import as_pandas

_REMEDIES = {
    "row": "If those are different rows, as after `pd.concat`, call `reset_index(drop=True)`. If "
    "they are replicates, list the values one to a line and use `Observations.from_long`.",
    "column": "Give the columns distinct names, for example with `set_axis`.",
}
# The spellings of each set of labels that has been searched, by its id, for as long as it lives.
_SPELLINGS: dict[int, dict[str, int]] = {}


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


def check_labels(labels: Any, axis: str, remedy: str | None = None) -> pd.Index:
    """Return the labels as an index, refusing missing and repeated ones."""
    labels = labels if isinstance(labels, pd.Index) else pd.Index(labels)
    for level in range(labels.nlevels):
        if (missing := labels.get_level_values(level).isna()).any():
            raise ValueError(
                f"The {axis} label at position {missing.argmax()} is missing. Give it one, or drop "
                'blank lines with `dropna(how="all")`.'
            )
    if not labels.is_unique:
        raise ValueError(
            f"The {axis} label {show(labels[labels.duplicated()][0])} is repeated. "
            + (remedy or _REMEDIES.get(axis, "Give each one once."))
        )
    return labels


def as_index(wanted: Any, labels: pd.Index) -> pd.Index:
    """Turn one label, or a sequence of them, into an index that can be looked up in `labels`."""
    if isinstance(wanted, pd.Index):
        return wanted
    wanted = as_pandas(wanted)
    if not pd.api.types.is_list_like(wanted) or (
        isinstance(wanted, tuple) and labels.nlevels > 1 and not isinstance(wanted[0], tuple)
    ):
        wanted = [wanted]
    if getattr(wanted, "ndim", 1) != 1:
        raise ValueError(f"Labels must be one-dimensional, not of shape {wanted.shape}.")
    return pd.Index(wanted)


def _spelling(label: Any) -> str:
    """Write a label without what tells its variants apart: its type, and spaces around words."""
    if isinstance(label, tuple):
        return "\0".join(map(_spelling, label))
    if isinstance(label, float | np.floating) and float(label).is_integer():
        return str(int(label))
    if isinstance(label, datetime.datetime):
        return str(label.replace(tzinfo=None)).removesuffix(" 00:00:00")
    text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    return " ".join(unicodedata.normalize("NFKC", text).split())


def _twin(labels: pd.Index, label: Any) -> int | None:
    """Find the position of a label that differs from this one only by type, spaces or case."""
    if id(labels) not in _SPELLINGS:
        spellings = [_spelling(known) for known in labels]
        positions = {spelling.casefold(): i for i, spelling in enumerate(spellings)}
        _SPELLINGS[id(labels)] = positions | {spelling: i for i, spelling in enumerate(spellings)}
        weakref.finalize(labels, _SPELLINGS.pop, id(labels), None)
    positions, spelling = _SPELLINGS[id(labels)], _spelling(label)
    return positions.get(spelling, positions.get(spelling.casefold()))


def warn_of_twins(labels: pd.Index, axis: str) -> None:
    """Warn of distinct labels that are probably one label, written in two ways."""
    if labels.dtype.kind != "O" or isinstance(labels, pd.PeriodIndex | pd.IntervalIndex):
        return
    spellings = pd.Index([_spelling(label).casefold() for label in labels], dtype=object)
    if (repeated := spellings.duplicated()).any():
        first, second = labels[spellings == spellings[repeated.argmax()]][:2]
        others = f" There are {repeated.sum() - 1:,} more like them." if repeated.sum() > 1 else ""
        warn(
            f"The {axis} labels {show(first)} and {show(second)} differ only by spaces, case or "
            f"type, and are treated as distinct.{others} If they are the same, clean them with "
            "`.astype(str).str.strip().str.casefold()`."
        )


def find(labels: pd.Index, wanted: Any, axis: str, strict: bool = True) -> np.ndarray:
    """Return the positions of `wanted` in `labels`.

    Unless `strict`, an unknown label gets -1, or with a warning the position of a known label that
    differs from it only by type or spaces.
    """
    wanted = as_index(wanted, labels)
    positions = labels.get_indexer(wanted)
    if (is_unknown := positions < 0).any():
        unknown = wanted[is_unknown].unique()
        if strict:
            others = f" (and {len(unknown) - 1:,} more)" if len(unknown) > 1 else ""
            raise UnknownLabelError(
                f"Unknown {axis} label {show(unknown[0])}{others}. {_hint(labels, unknown[0])}"
            )
        if not (labels.dtype.kind in "iuf" and unknown.dtype.kind in "iuf"):
            matches = _match_twins(labels, unknown, axis)
            positions[is_unknown] = matches[unknown.get_indexer(wanted[is_unknown])]
    return positions.astype(np.int32)


def _match_twins(labels: pd.Index, unknown: pd.Index, axis: str) -> np.ndarray:
    matches, examples = np.full(len(unknown), -1), {}
    for i, label in enumerate(unknown):
        if (twin := _twin(labels, label)) is not None:
            # Case alone can tell real ids apart, so that is not taken for a match.
            is_match = _spelling(labels[twin]) == _spelling(label)
            matches[i] = twin if is_match else -1
            examples[is_match] = f"The {axis} label {show(label)}", show(labels[twin])
    for is_match, (label, known) in examples.items():
        outcome = f"was taken for {known}" if is_match else f"was not taken for {known}"
        difference = "type or spaces" if is_match else "case"
        warn(
            f"{label} {outcome}, from which it differs only by {difference}. Write the labels "
            "alike on both sides, for example with `astype` or `.str.strip()`."
        )
    return matches


def _hint(labels: pd.Index, label: Any) -> str:
    if (position := _twin(labels, label)) is not None:
        twin = labels[position]
        if isinstance(twin, str) == isinstance(label, str):
            return f"Did you mean {show(twin)}?"
        return f"Did you mean {show(twin)}? Labels match by type as well as by value."
    by_text = {_spelling(known).casefold(): known for known in labels[:5000]}
    if isinstance(label, str) and (close := get_close_matches(label.casefold(), by_text, n=1)):
        return f"Did you mean {show(by_text[close[0]])}?"
    return f"The labels begin {', '.join(map(show, labels[:3]))}."
