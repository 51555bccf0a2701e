"""Describing a trace from before descriptions, in a file of format 1 or 2 or saved by ArviZ."""

from collections.abc import Mapping
from typing import Any

import xarray as xr

from pymc_lowrank.models.description import Description

# These describe traces that exist. They must not follow the present models.
_NEEDS = ["U", "V", "d", "sigma", "loc", "scale", "z_intercept", "lower", "upper"]
_NEEDS += ["nu", "cutpoints", "levels", "link", "link_knots"]
_NEEDS += [f"{dim}_{part}" for dim in ("row", "col") for part in ("index", "offset", "noise")]
_NEW_ROWS = [f"{name}_{part}" for name in "UV" for part in ("mean", "coef", "precision")]
_NEW_ROWS += [
    f"{dim}_{part}"
    for dim in ("row", "col")
    for part in ("offset_mean", "offset_coef", "offset_sd", "noise_shape", "features")
]


def describe_by_traits(variables: Mapping[Any, xr.Variable]) -> Description:
    """Read the `traits` of such a trace, whose variables always had these names."""
    family, *traits = map(str, variables["trait"].values)
    kind = (
        "normal-wishart" if "U_precision" in variables else "ball" if "d" in variables else "other"
    )
    sides = dict.fromkeys(("row", "col"), "isotropic normal" if "fixed_rank" in traits else kind)
    needs: dict[str, Any] = {name: name for name in _NEEDS if name in variables}
    new_rows: dict[str, Any] = {name: name for name in _NEW_ROWS if name in variables}
    needs |= {name: name for name in ("U", "V", "sigma", "loc", "scale")}
    return Description(family, sides, needs, new_rows, {}, "extra_terms" in traits)
