"""Checks on the options that users give."""

from numbers import Integral, Real
from typing import Any

import numpy as np


def check_number(
    name: str, value: Any, *, whole: bool = False, zero: bool = False, optional: bool = False
) -> None:
    """Refuse an option that is not a finite, positive number (or zero, or None, if allowed)."""
    if optional and value is None:
        return
    numeric = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not (numeric and np.isfinite(value) and (value > 0 or (zero and value == 0))):
        kind = f"{'non-negative' if zero else 'positive'} {'integer' if whole else 'number'}"
        raise ValueError(f"{name} must be a {kind}, not {value!r}.")


def check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    """Refuse an option that is not among the choices."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
