"""What a model is built with when it is not told. `benchmarks/defaults.py` is the evidence.

A model's name, its builder and a model written by hand all get their defaults from here, through
`Cells`. Each depends on the data alone, so that changing one option changes nothing else.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_lowrank._checks import check_choice
from pymc_lowrank.data.observations import Observations
from pymc_lowrank.data.scaling import Standardize, choose_scaling

PRESETS = ("auto", "paper")
# Plain data, so that a file can record them. `priors.from_table` says how to read an entry.
HYPERPRIORS: dict[str, list[Any]] = {
    # With γ integrated out d has a tail like d^-a, so a must seldom be below 1.
    "a": ["Gamma", 4.0, 1.25],
    "b": ["LogNormal", 0.3, 2.0],
    "rate": ["LogNormal", 1.0, 1.5],
    "factor_sd": ["HalfNormal", 1.0],
    "sigma": ["HalfNormal", 1.0],
    "offset_mean": ["Normal", 1.0],
    "offset_sd": ["HalfNormal", 1.0],
    "offset_coef_sd": ["HalfNormal", 1.0],
    "coef_sd": ["LogNormal", 1.0, 1.5],
    # Without a lower bound, one nearly constant column would undo the pooling of all the others.
    "noise_shape": ["Shifted", 4.0, "LogNormal", 6.0, 1.5],
    # With ν below 3, spare components end up fitting part of the noise.
    "nu": ["Shifted", 3.0, "Gamma", 2.0, 0.1],
}
# A table looks like ratings if its rows' or columns' counts vary this much beyond chance.
_UNEVEN = 0.3
_SHORTEST_SIDE = 50


@dataclass(frozen=True)
class Defaults:
    """The value of each option that is left out."""

    noise: str
    standardize: Standardize
    offsets: bool
    hyperpriors: Mapping[str, list[Any]]


@dataclass
class Choices:
    """How a model was built.

    Attributes
    ----------
    defaults : Defaults
    options : dict
        The noise, scaling and so on that it got, whether they were given or left out.
    given : dict
        A short description of what else was passed: the builder, priors, limits and features.
    hyperpriors : set of str
        The entries of ``defaults.hyperpriors`` that it uses.
    """

    defaults: Defaults
    options: dict[str, Any] = field(default_factory=dict)
    given: dict[str, str] = field(default_factory=dict)
    hyperpriors: set[str] = field(default_factory=set)


_RECORDED: ContextVar[tuple[Defaults | None, xr.Dataset | None]] = ContextVar(
    "recorded", default=(None, None)
)


@contextmanager
def as_recorded(defaults: Defaults | None, constants: xr.Dataset | None) -> Iterator[None]:
    """Build models with an earlier fit's defaults, and with its scaling and encoded features."""
    token = _RECORDED.set((defaults, constants))
    try:
        yield
    finally:
        _RECORDED.reset(token)


def recorded_constants() -> xr.Dataset | None:
    """Return the constant data of the fit whose model is being built again, if there is one."""
    return _RECORDED.get()[1]


def choose(observations: Observations, preset: str) -> Defaults:
    """Choose the defaults for this data. The preset "paper" turns every automatic choice off."""
    check_choice("defaults", preset, PRESETS)
    if recorded := _RECORDED.get()[0]:
        return recorded
    if preset == "paper":
        return Defaults("shared", False, False, HYPERPRIORS)
    m, n = observations.shape
    # In a tall table each row has too few values to learn its own noise, and vice versa.
    noise = "both" if is_like_ratings(observations) else "col" if n <= m else "row"
    return Defaults(noise, choose_scaling(observations), True, HYPERPRIORS)


def is_like_ratings(observations: Observations) -> bool:
    """Tell a sparse table in which some rows or columns have far more values than others."""
    m, n = observations.shape
    if min(m, n) < _SHORTEST_SIDE or 2 * len(observations) > m * n:
        return False
    # Not `observations.counts`, which would allocate for a vast shape before it can be refused.
    counts = (np.bincount(positions) for positions in (observations.rows, observations.cols))
    seen = [count[count > 0] for count in counts]
    return any(count.var() - count.mean() > (_UNEVEN * count.mean()) ** 2 for count in seen)


def choices_of(model: pm.Model) -> Choices | None:
    """Read how a model was built, as `Cells.observe` noted it."""
    return getattr(model["x"].tag, "choices", None)
