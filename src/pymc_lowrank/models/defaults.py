"""What a model is built with when it is not told. `benchmarks/defaults.py` is the evidence.

A model's name, its builder and a model written by hand all get their defaults from here, through
`Cells`. Each depends on the data, and on options only where those say what kind of data it is.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_lowrank._checks import check_choice
from pymc_lowrank.data.kinds import KINDS, SHARED, VARIABLES, choose_kind
from pymc_lowrank.data.observations import Observations
from pymc_lowrank.data.scaling import Standardize
from pymc_lowrank.data.seasons import TIMES, choose_time
from pymc_lowrank.data.treatment import Treatment
from pymc_lowrank.likelihoods import AUTO, PLAIN, choice

# The dim whose only label is a model's description, as JSON.
DESCRIPTION = "description"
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
    # How close a mixture's means lie, next to the spread within a class.
    "class_closeness": ["Gamma", 1.0, 1.0],
    # Without a lower bound, one nearly constant column would undo the pooling of all the others.
    "noise_shape": ["Shifted", 4.0, "LogNormal", 6.0, 1.5],
    # The same for unrelated columns, whose prior has room for such a one.
    "variable_noise_shape": ["Shifted", 0.5, "LogNormal", 3.0, 1.5],
    # The sd of the first step in time, over that of the others.
    "start_sd": ["LogNormal", 5.0, 1.5],
    # A step's variance grows as this power of its length: 1 is a random walk's.
    "gap_power": ["LogNormal", 0.7, 0.7],
    # Half the degrees of freedom of a step in time.
    "step_shape": ["Shifted", 1.5, "LogNormal", 4.0, 1.5],
    "residual_sd": ["HalfNormal", 0.5],
    "residual_shape": ["Shifted", 1.0, "LogNormal", 4.0, 1.5],
    "spell_sd": ["HalfNormal", 0.2],
    "graph_alpha": ["Beta", 2.0, 1.0],
    # With ν below 3, spare components end up fitting part of the noise.
    "nu": ["Shifted", 3.0, "Gamma", 2.0, 0.1],
}
# A table looks like ratings if its rows' or columns' counts vary this much beyond chance.
_UNEVEN = 0.3
_SHORTEST_SIDE = 50
# A matrix this many times as wide as it is tall has too few values in a column to learn its noise.
_LONG = 10


@dataclass(frozen=True)
class Defaults:
    """The value of each option that is left out."""

    noise: str
    standardize: Standardize
    offsets: bool
    hyperpriors: Mapping[str, list[Any]]
    columns: str
    likelihood: str
    outliers: str
    replicates: str
    time: str | None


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


def recorded_treatment() -> Treatment | None:
    """Return what that fit did with each column, if it recorded that."""
    if (constants := recorded_constants()) is None or DESCRIPTION not in constants:
        return None
    plain = json.loads(constants[DESCRIPTION].item()).get("treatment")
    return plain and Treatment.from_plain(plain)


def choose(table: Observations, options: Mapping[str, Any]) -> tuple[Defaults, Treatment]:
    """Choose the defaults for this data, and then what to do with each of its columns.

    `options` are arguments of `Cells`, with None or nothing for those that are left out.
    """
    given = {name: value for name, value in options.items() if value is not None}
    check_choice("defaults", given.get("defaults", "auto"), PRESETS)
    check_choice("columns", given.get("columns", AUTO), (AUTO, *KINDS))
    check_choice("outliers", given.get("outliers", "omit"), ("omit", "keep"))
    check_choice("time", options.get("time", AUTO), (AUTO, *TIMES))
    given["time"] = options.get("time", AUTO)
    if "likelihood" in given:
        given["likelihood"] = choice.names_of(given["likelihood"])
    chosen = _RECORDED.get()[0] or _defaults(table, given)
    # A censored table is whole: a column that is all at its limit is not a constant.
    is_censored = "lower" in given or "upper" in given
    treatment = recorded_treatment() or choice.treat(
        table,
        chosen.columns,
        given.get("likelihood", chosen.likelihood),
        given.get("bounds"),
        screens=given.get("outliers", chosen.outliers) == "omit" and not is_censored,
        keeps_all=is_censored,
    )
    return chosen, treatment


def _defaults(table: Observations, given: dict[str, Any]) -> Defaults:
    is_paper = given.get("defaults") == "paper"
    # Limits and scaling are those of a normal likelihood, so they ask for one.
    likelihood = PLAIN if is_paper or {"lower", "upper", "standardize"} & given.keys() else AUTO
    kind = given.get("columns", AUTO)
    if kind == AUTO:
        by_scaling = {False: SHARED, "global": SHARED, "column": VARIABLES}
        kind = (
            choice.implied_kind(given.get("likelihood", likelihood), table)
            or (VARIABLES if isinstance(given.get("bounds"), Mapping) else None)
            or (SHARED if "col" in TIMES.get(given["time"], ()) else None)
            or (SHARED if is_paper else by_scaling.get(given.get("standardize")))
            or choose_kind(table)
        )
    if is_paper:
        return Defaults(
            "shared", False, False, HYPERPRIORS, kind, likelihood, "keep", "independent", None
        )
    scaling: Standardize = "column" if kind == VARIABLES else "global"
    # Such columns are times. Noise of their own would discount the peaks, which matter most.
    noise = "row" if kind == SHARED and table.shape[1] >= _LONG * table.shape[0] else "both"
    linked = {dim for dim in TIMES["both"] if f"{dim}_graph" in given}
    time = choose_time(table, kind, linked) if given["time"] == AUTO else None
    return Defaults(noise, scaling, True, HYPERPRIORS, kind, likelihood, "omit", "correlated", time)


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
