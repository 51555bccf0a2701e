"""The expressions that join a model's named variables.

A model is built from these, and checked against them: the sampler rebuilds each one from the
model's variables and compares graphs, so it never takes a name on trust.
"""

from typing import NamedTuple

import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable


class Axis(NamedTuple):
    """The names of one side of the matrix: its dim and its factors."""

    dim: str
    factors: str


ROW, COL = AXES = Axis("row", "U"), Axis("col", "V")
# The sum of the hand-written terms of z, if they are all scalars.
INTERCEPT = "z_intercept"


def is_component_first(model: pm.Model, name: str) -> bool:
    """Tell the layout of factors in a ball, which lies along the last axis, from the usual one."""
    return tuple(model.named_vars_to_dims.get(name, ()))[:1] == ("component",)


def at_cells(model: pm.Model, values: TensorVariable, dim: str) -> TensorVariable:
    """Look up each observed cell's row or column."""
    return values[model[f"{dim}_index"]]


def product(model: pm.Model) -> TensorVariable:
    """Sum U·d·V over the components, at the observed cells."""
    left, right = (
        model[name].T if is_component_first(model, name) else model[name] for name in "UV"
    )
    if "d" in model.named_vars:
        left = left * model["d"]
    return (at_cells(model, left, "row") * at_cells(model, right, "col")).sum(axis=-1)


def ball_with_features(model: pm.Model, axis: Axis) -> tuple[TensorVariable, TensorVariable]:
    """Split a ball into the rows' own factors and coefficients; give the factors and the latter."""
    ball, features = model[f"{axis.factors}_ball"], model[f"{axis.dim}_features"]
    count = features.shape[0]
    coefficients = model[f"{axis.factors}_coef_sd"] * ball[:, count:].T
    return ball[:, :count] + (features @ coefficients).T, coefficients


def ascending(first: TensorVariable, steps: TensorVariable) -> TensorVariable:
    """Climb from `first` by positive steps."""
    return first + pt.concatenate([pt.zeros(1), pt.cumsum(steps)])


def _interpolate(z: TensorVariable, knots: TensorVariable, link: TensorVariable) -> TensorVariable:
    inside = pt.clip(z, knots[0], knots[-1])
    piece = pt.clip(pt.searchsorted(knots, inside) - 1, 0, knots.shape[0] - 2)
    slopes = (link[1:] - link[:-1]) / (knots[1:] - knots[:-1])
    return link[piece] + slopes[piece] * (inside - knots[piece])


def observation(model: pm.Model, z: TensorVariable) -> TensorVariable:
    """Give the distribution of the observed cells, in the data's units, around the latent z."""
    named = model.named_vars
    sd = model["sigma"]
    for dim in ("row", "col"):
        if f"{dim}_noise" in named:
            sd = sd / at_cells(model, pt.sqrt(model[f"{dim}_noise"]), dim)
    if "cutpoints" in named:
        return pm.OrderedProbit.dist(z, model["cutpoints"], sd)
    if "link" in named:
        z = _interpolate(z, model["link_knots"], model["link"])
    loc, scale = (at_cells(model, model[name], "col") for name in ("loc", "scale"))
    if "nu" in named:
        x = pm.StudentT.dist(nu=model["nu"], mu=loc + scale * z, sigma=scale * sd)
    else:
        x = pm.Normal.dist(loc + scale * z, scale * sd)
    lower, upper = limits = [limit(model, name) for name in ("lower", "upper")]
    return x if limits == [None, None] else pm.Censored.dist(x, lower, upper)


def limit(model: pm.Model, name: str) -> TensorVariable | None:
    """Give a censoring limit at the observed cells, if the model has it."""
    if name not in model.named_vars:
        return None
    by_column = tuple(model.named_vars_to_dims.get(name, ())) == ("col",)
    return at_cells(model, model[name], "col") if by_column else model[name]
