"""The priors of a side that is ordered in time, or that has a graph."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.tensor import TensorVariable

from pymc_lowrank.data.neighbours import Graph
from pymc_lowrank.data.observations import Observations
from pymc_lowrank.data.seasons import find_periods
from pymc_lowrank.data.times import clock_of
from pymc_lowrank.models.fields import Autoregression, GraphField
from pymc_lowrank.models.parts import Parts

_GRAPH = {"edges": ("edge", "edge_end"), "edge_weights": ("edge",), "eigenvalues": ("linked",)}
_TIME = "gaps", "lags", "residual_lags", "spells"
# The lags of a season, in steps further back than its period.
_AROUND = {"lag": (-1, 0, 1, 2), "residual_lag": (0, 1)}
_MOST_SPELLS = 100
# The prior of the coefficients is near a random walk with a little momentum. These are the sds of
# their sum and of each later one: around that, and for a component around the components' mean.
_MOMENTUM, _AROUND_A_WALK, _AROUND_THE_MEAN = 0.2, (0.05, 0.3), (0.1, 0.2)
# The log-sd of each series' own scale for its spells.
_SPELL_SPREAD = 0.7


def add_time(data: Observations, dim: str) -> None:
    """Add the gaps, the lags and any spells of the columns of `data`, as the model's `dim`."""
    model, clock = pm.modelcontext(None), clock_of(data.col_labels)
    periods = find_periods(data, clock)
    pm.Data(f"{dim}_gaps", clock.gaps, dims=dim)
    for name, around in _AROUND.items():
        steps = range(1, around[-1] + 2 if periods else 3)
        seasons = [(period, further) for period in periods for further in around]
        lags = {lag: own for own in seasons if (lag := round(own[0]) + own[1]) not in steps}
        model.add_coord(f"{dim}_{name}", [*steps, *lags])
        pm.Data(f"{dim}_{name}s", clock.earlier(steps, lags.values()), dims=(dim, f"{dim}_{name}"))
    if periods:
        length = periods[0] * np.ceil(np.ptp(clock.wall) / periods[0] / _MOST_SPELLS)
        spells = np.unique((clock.wall + 0.5) // length, return_inverse=True)[1]
        pm.Data(f"{dim}_spells", spells, dims=dim)


def add_graph(graph: Graph, dim: str) -> None:
    """Add a graph on the model's `dim`."""
    model = pm.modelcontext(None)
    for (name, dims), values in zip(_GRAPH.items(), graph.normalised().tables(), strict=True):
        dims = tuple(f"{dim}_{own}" for own in dims)
        for own, size in zip(dims, values.shape, strict=True):
            model.add_coord(own, range(size))
        pm.Data(f"{dim}_{name}", values, dims=dims)


def restore(constant_data: xr.Dataset) -> None:
    """Add the times and the graphs that an earlier model of the same data had."""
    model = pm.modelcontext(None)
    for name in (f"{dim}_{part}" for dim in ("row", "col") for part in (*_TIME, *_GRAPH)):
        if (array := constant_data.get(name)) is not None:
            for dim in (dim for dim in array.dims if dim not in model.coords):
                model.add_coord(dim, array.get_index(dim))
            pm.Data(name, array.to_numpy(), dims=array.dims)


def is_ordered(parts: Parts, dim: str) -> bool:
    """Tell a side that has times or a graph."""
    return any(f"{dim}_{part}" in parts.model.named_vars for part in ("lags", "edges"))


def field(parts: Parts, name: str, dims: tuple[str, ...], mean: Any, tau: Any) -> TensorVariable:
    """Make rows that resemble their neighbours along the first of `dims`."""
    model, dim = parts.model, dims[0]
    if f"{dim}_edges" not in model.named_vars:
        are_apart = len(dims) > 1 and getattr(tau, "ndim", 0) < 2
        return _in_time(parts, name, dims, f"{dim}_lag", mean, tau, are_apart)
    alpha = parts.hyperprior(f"{name}_alpha", entry="graph_alpha")
    graph = tuple(model[f"{dim}_{part}"] for part in _GRAPH)
    return GraphField(name, graph, alpha, mean, tau, dims=dims)


def residual(parts: Parts, dim: str, other: str) -> TensorVariable:
    """Make what each series has of its own, and keeps from one time to the next."""
    model, name, mean = parts.model, f"{dim}_residual", 0.0
    if name in model.named_vars:
        return model[name]
    sd = parts.hyperprior(f"{name}_sd", parts.unit, "residual_sd")
    shape = parts.hyperprior(f"{name}_shape", entry="residual_shape")
    tau = pm.Gamma(f"{name}_precision", shape, shape * sd**2, dims=other)
    if (spells := model.named_vars.get(f"{dim}_spells")) is not None:
        model.add_coord(f"{dim}_spell", range(count := spells.get_value().max() + 1))
        typical = parts.hyperprior(f"{name}_spell_sd", parts.unit, "spell_sd")
        own = pm.LogNormal(f"{name}_spell_scale", pt.log(typical), _SPELL_SPREAD, dims=other)
        mean = pt.eye(count)[spells] @ pm.Normal(
            f"{name}_spell", 0, own, dims=(f"{dim}_spell", other)
        )
    return _in_time(parts, name, (dim, other), f"{dim}_residual_lag", mean, tau, False)


def _coefficients(name: str, dims: tuple[str, ...]) -> TensorVariable:
    """Make an autoregression's coefficients: one set, or one for each component around a mean."""
    count = len(pm.modelcontext(None).coords[dims[-1]])
    # The first coefficient makes up for the others, so that their sum has a prior of its own.
    turn = np.eye(count)
    turn[0, 1:] = -1

    def around(name: str, centre: Any, sds: tuple[float, float], dims: Any) -> TensorVariable:
        variances = np.array([sds[0], *[sds[1]] * (count - 1)]) ** 2
        return pm.MvNormal(name, centre, turn * variances @ turn.T, dims=dims)

    centre = turn[:, 0] - _MOMENTUM * turn[:, 1]
    if len(dims) == 1:
        return around(name, centre, _AROUND_A_WALK, dims)
    return around(
        name, around(f"{name}_mean", centre, _AROUND_A_WALK, dims[-1]), _AROUND_THE_MEAN, dims
    )


def _in_time(
    parts: Parts, name: str, dims: tuple[str, ...], lag: str, mean: Any, tau: Any, are_apart: bool
) -> TensorVariable:
    earlier, gaps = parts.model[f"{lag}s"], parts.model[f"{dims[0]}_gaps"]
    rho = parts.prior(f"{name}_rho", _coefficients, dims=(dims[-1], lag) if are_apart else (lag,))
    start = parts.hyperprior(f"{name}_start_sd", entry="start_sd")
    weights = pt.switch(earlier[:, 0] < 0, start**-2, 1.0)
    if np.ptp(gaps.get_value()) > 1e-6:
        weights = weights * gaps ** -parts.hyperprior(f"{name}_gap_power", entry="gap_power")
    shape = parts.hyperprior(f"{name}_step_shape", entry="step_shape")
    weights = pm.Gamma(f"{name}_step_weight", shape, shape, dims=dims[0]) * weights
    return Autoregression(name, rho, earlier, mean, tau, weights, dims=dims)
