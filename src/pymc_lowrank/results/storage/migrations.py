"""Bringing what a file of an earlier format holds up to the present one."""

from collections.abc import Callable
from typing import Any

import xarray as xr

from pymc_lowrank.data.scaling import is_by_column
from pymc_lowrank.results.storage import plain_data

type Groups = dict[str, xr.Dataset]

# These describe files that exist. They must not follow the present defaults.
_FORMAT_1_HYPERPRIORS = {
    "a": ["LogNormal", 1.0, 1.5],
    "b": ["LogNormal", 1.0, 1.5],
    "rate": ["LogNormal", 1.0, 1.5],
    "factor_sd": ["HalfNormal", 1.0],
    "sigma": ["HalfNormal", 1.0],
    "offset_mean": ["Normal", 1.0],
    "offset_sd": ["HalfNormal", 1.0],
    "offset_coef_sd": ["HalfNormal", 1.0],
    "coef_sd": ["LogNormal", 1.0, 1.5],
    "noise_shape": ["Shifted", 4.0, "LogNormal", 6.0, 1.5],
    "nu": ["Shifted", 3.0, "Gamma", 2.0, 0.1],
}


def _record_defaults(groups: Groups, options: dict[str, Any]) -> None:
    """Format 1 left out the defaults that the model was built with."""
    if "/sampler_state" not in groups:
        return
    units = (groups["/constant_data"][name].values for name in ("loc", "scale"))
    defaults = {
        "noise": options.get("noise", "shared"),
        "standardize": "column" if is_by_column(*units) else "global",
        "offsets": True,
        "hyperpriors": _FORMAT_1_HYPERPRIORS,
    }
    state = plain_data.unpack(groups["/sampler_state"]) | {"defaults": defaults}
    # Some checkpoints plan more draws than they leave room for.
    held, plan = groups["/posterior"].sizes["draw"] if "/posterior" in groups else 0, state["plan"]
    plan["keep"] = max(plan["keep"], held + plan["draws"])
    groups["/sampler_state"] = plain_data.pack(state)


def _drop_traits(groups: Groups, options: dict[str, Any]) -> None:
    """Format 2 has `traits`, which `old_traces` reads, in place of a description."""
    for name in ("/sampler_state", "/larger_run/sampler_state"):
        if name in groups:
            state = plain_data.unpack(groups[name])
            state.get("fingerprint", {}).pop("traits", None)
            groups[name] = plain_data.pack(state)


def _record_treatment(groups: Groups, options: dict[str, Any]) -> None:
    """Up to format 3, every cell was shown to one family, which by default was the normal."""
    for name in ("/sampler_state", "/larger_run/sampler_state"):
        if name in groups and (state := plain_data.unpack(groups[name]))["defaults"]:
            state["defaults"] |= {"columns": "shared", "likelihood": "normal"}
            state["defaults"] |= {"outliers": "keep", "replicates": "independent"}
            groups[name] = plain_data.pack(state)


def _record_no_time(groups: Groups, options: dict[str, Any]) -> None:
    """Up to format 4, no side was taken to be in time."""
    for name in ("/sampler_state", "/larger_run/sampler_state"):
        if name in groups and (state := plain_data.unpack(groups[name]))["defaults"]:
            state["defaults"]["time"] = None
            groups[name] = plain_data.pack(state)


# Each changes the groups and options of one format, in place, into those of the next.
_STEPS: dict[int, Callable[[Groups, dict[str, Any]], None]] = {
    1: _record_defaults,
    2: _drop_traits,
    3: _record_treatment,
    4: _record_no_time,
}


def migrate(version: int, groups: Groups, options: dict[str, Any]) -> None:
    """Update, in place, what was read from a file of format `version`."""
    for older in range(version, max(_STEPS) + 1):
        _STEPS[older](groups, options)
