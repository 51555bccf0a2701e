"""The expressions that join a model's named variables.

A model is built from these, and checked against them: the sampler rebuilds each one from the
model's variables and compares graphs, so it never takes a name on trust.
"""

from collections.abc import Collection
from typing import NamedTuple

import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_lowrank.likelihoods import Family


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


def residual(model: pm.Model, dim: str) -> TensorVariable:
    """Look up the residual that persists along `dim`, which is its first axis, at the cells."""
    other = ROW if dim == COL.dim else COL
    return model[f"{dim}_residual"][model[f"{dim}_index"], model[f"{other.dim}_index"]]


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


def observation(
    model: pm.Model, z: TensorVariable, family: type[Family], limits: Collection[str]
) -> TensorVariable:
    """Give the distribution of the observed cells, in the data's units, around the latent z."""
    sd = model["sigma"]
    for dim in ("row", "col"):
        if f"{dim}_noise" in model.named_vars:
            sd = sd / at_cells(model, pt.sqrt(model[f"{dim}_noise"]), dim)
    loc, scale = (at_cells(model, model[name], "col") for name in ("loc", "scale"))
    given = {name: model[name] for name in family.given_names()}
    given |= {side: limit(model, side) for side in limits}
    return family(z, sd, loc, scale, given, model["col_index"]).distribution()


def limit(model: pm.Model, side: str) -> TensorVariable:
    """Give a censoring limit at the observed cells."""
    by_column = tuple(model.named_vars_to_dims.get(side, ())) == ("col",)
    return at_cells(model, model[side], "col") if by_column else model[side]
