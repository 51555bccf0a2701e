"""Refusing arguments, in the same words everywhere."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any


def check_count(name: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    """Refuse anything but an integer from `least` to `most`."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        limits = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be an integer {limits}, not {value!r}.")
    return int(value)


def check_counts(least: int = 1, **optional: Any) -> None:
    """Apply `check_count` to those of the named arguments that are not None."""
    for name, value in optional.items():
        if value is not None:
            check_count(name, value, least)


def check_number(name: str, value: Any, *, zero: bool = False, optional: bool = False) -> None:
    """Refuse anything but a finite, positive number, or zero or None where they are allowed."""
    if optional and value is None:
        return
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and (0 < value < math.inf or (zero and value == 0))):
        kind = "non-negative" if zero else "positive"
        raise ValueError(f"{name} must be a {kind} number, not {value!r}.")


def check_share(name: str, value: Any) -> None:
    """Refuse a probability or a share that is not strictly between 0 and 1."""
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise ValueError(f"{name} must lie between 0 and 1, not {value!r}.")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Refuse anything that is not among the choices."""
    if value not in tuple(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
