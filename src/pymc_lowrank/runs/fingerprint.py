"""Telling whether a model is the one that made a trace, although a file holds no code.

A fingerprint has a few numbers for each term of the log density, each Deterministic and each piece
of data, all taken at the point where the first chain stopped.
"""

from typing import Any

import numpy as np
import pymc as pm

from pymc_lowrank.graphs.evaluation import Formula
from pymc_lowrank.graphs.queries import op_of, parameters
from pymc_lowrank.inference.gibbs.symbols import Point
from pymc_lowrank.inference.recorder import recorded_deterministics
from pymc_lowrank.models.defaults import choices_of
from pymc_lowrank.models.structure import Structure, UnsupportedModelError

type Fingerprint = dict[str, list[float]]

# Far above the rounding that differs between machines.
_TOLERANCE = 1e-6


def _expressions(model: pm.Model) -> dict[str, Any]:
    # The observations are compared elsewhere, and the description follows from the rest.
    data = [v for v in model.data_vars if v.name not in ("row_index", "col_index", "model")]
    named = {variable.name: variable for variable in data + recorded_deterministics(model)}
    terms = [*model.basic_RVs, *model.potentials]
    try:
        # The rest of x follows from named variables. Its density would take cells x components.
        named |= {f"term {i} of z": term for i, term in enumerate(Structure(model).extra)}
        terms.remove(model["x"])
    except UnsupportedModelError:
        pass
    # PyMC's density of these would solve a system for each row.
    for rv in [rv for rv in model.free_RVs if isinstance(op_of(rv), pm.MvNormal.rv_type)]:
        named |= zip((f"{rv.name}'s mean", f"{rv.name}'s covariance"), parameters(rv), strict=True)
        terms.remove(rv)
    for rv in [rv for rv in model.free_RVs if isinstance(op_of(rv), pm.Mixture.rv_type)]:
        weights, *components = parameters(rv)
        parts = [weights, *(part for component in components for part in parameters(component))]
        named |= {f"parameter {i} of {rv.name}": part for i, part in enumerate(parts)}
        terms.remove(rv)
    densities = model.logp(terms, jacobian=False, sum=False) if terms else []
    values = model.replace_rvs_by_values(list(named.values()))
    return dict(zip([*named, *map(str, terms)], [*values, *densities], strict=True))


def _digest(value: Any) -> list[float]:
    flat = np.nan_to_num(np.ravel(value).astype(np.float64), posinf=1.0, neginf=-1.0)
    return [float(x) for x in (np.abs(flat).sum(), flat.sum(), flat @ np.cos(np.arange(flat.size)))]


def take(model: pm.Model, point: Point) -> Fingerprint:
    """Take a model's fingerprint at a point."""
    expressions = _expressions(model)
    with np.errstate(all="ignore"):
        values = Formula(list(expressions.values()))(point)
    return dict(zip(expressions, map(_digest, values), strict=True))


def differences(model: pm.Model, state: dict[str, Any]) -> list[str]:
    """Name the variables in which a model differs from the one behind a sampler's saved state."""
    if "fingerprint" not in state:  # Format 1 has none, which leaves the hyperpriors to check.
        choices, recorded = choices_of(model), state["defaults"]["hyperpriors"]
        if choices is None:
            return []
        return sorted(
            n for n in choices.hyperpriors if choices.defaults.hyperpriors[n] != recorded[n]
        )
    old, new = state["fingerprint"], take(model, state["chains"][0]["point"])

    def agree(name: str) -> bool:
        return np.allclose(old[name], new[name], rtol=0, atol=_TOLERANCE * old[name][0] + 1e-12)

    return [name for name in old | new if not (name in old and name in new and agree(name))]
