"""Priors on one side's factors and offsets, with a regression on its features if it has any."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_lowrank.graphs.queries import Dependencies
from pymc_lowrank.models import formulas, markov, ordering
from pymc_lowrank.models.formulas import Axis
from pymc_lowrank.models.parts import Parts
from pymc_lowrank.models.unit_ball import UnitBall

# The prior mean of BPMF's rows weighs as much as this many rows.
_MEAN_WEIGHT = 2.0
CLASSES = 10
# A class's covariance is held near a multiple of the identity as firmly as by this many rows.
_CLASS_FREEDOM, _CLASS_VARIANCE = 25, 0.5


def _features(parts: Parts, dim: str) -> TensorVariable | None:
    return parts.model.named_vars.get(f"{dim}_features")


def chosen(parts: Parts, axis: Axis, scale: TensorVariable | float) -> TensorVariable:
    """Make factors from the user's prior for them. Any features then enter the offsets alone."""
    return parts.prior(axis.factors, None, scale, (axis.dim, "component"))


def ball(parts: Parts, axis: Axis) -> TensorVariable:
    """Make factors uniform on the unit ball. With features, their coefficients share the ball."""
    dim, name = axis
    if (features := _features(parts, dim)) is None:
        return UnitBall(name, dims=("component", dim))
    parts.model.add_coord(f"{dim}_and_feature", length=sum(features.get_value(borrow=True).shape))
    UnitBall(f"{name}_ball", dims=("component", f"{dim}_and_feature"))
    parts.hyperprior(f"{name}_coef_sd", entry="coef_sd")
    factors, coefficients = formulas.ball_with_features(parts.model, axis)
    pm.Deterministic(f"{name}_coef", coefficients, dims=(f"{dim}_feature", "component"))
    return pm.Deterministic(name, factors, dims=("component", dim))


def independent(parts: Parts, axis: Axis, sd: TensorVariable | float) -> TensorVariable:
    """Make normal factors with one `sd`, or one for each component."""
    dim, name = axis
    mean = 0.0
    if (features := _features(parts, dim)) is not None:
        coef_sd = sd * parts.hyperprior(f"{name}_coef_sd", entry="coef_sd")
        mean = features @ pm.Normal(
            f"{name}_coef", 0, coef_sd, dims=(f"{dim}_feature", "component")
        )
    if ordering.is_ordered(parts, dim):
        return ordering.field(parts, name, (dim, "component"), mean, sd**-2)
    return pm.Normal(name, mean, sd, dims=(dim, "component"))


def normal_wishart(parts: Parts, axis: Axis) -> TensorVariable:
    """Make multivariate normal factors, with a Normal-Wishart prior on their mean and precision."""
    dim, name = axis
    parts.model.add_coord("component_bis", range(parts.rank))
    zero, scale = np.zeros(parts.rank), np.eye(parts.rank) / parts.unit
    precision = pm.Wishart(
        f"{name}_precision", parts.rank, scale, dims=("component", "component_bis")
    )
    mean = pm.MvNormal(f"{name}_mean", zero, tau=_MEAN_WEIGHT * precision, dims="component")
    if (features := _features(parts, dim)) is not None:
        tau = parts.hyperprior(f"{name}_coef_sd", entry="coef_sd") ** -2 * precision
        dims = f"{dim}_feature", "component"
        mean = mean + features @ pm.MvNormal(f"{name}_coef", zero, tau=tau, dims=dims)
    if ordering.is_ordered(parts, dim):
        return ordering.field(parts, name, (dim, "component"), mean, precision)
    return pm.MvNormal(name, mean, tau=precision, dims=(dim, "component"))


def classes(parts: Parts, axis: Axis) -> TensorVariable:
    """Make factors from a mixture of Gaussians, each with a Normal-Wishart prior."""
    dim, name = axis
    if _features(parts, dim) is not None:
        raise ValueError(f'The mixture model takes no {dim} features. Use model="adaptive".')
    if f"{dim}_edges" in parts.model.named_vars:
        raise ValueError(f'The mixture model takes no {dim}_graph. Use model="adaptive".')
    parts.model.add_coords({"class": range(CLASSES), "component_bis": range(parts.rank)})
    dims, zero = ("class", "component", "component_bis"), np.zeros((CLASSES, parts.rank))
    weights = pm.Dirichlet(f"{name}_class_weights", np.ones(CLASSES), dims="class")
    scale = np.eye(parts.rank) / (_CLASS_FREEDOM - 1) / _CLASS_VARIANCE
    precision = pm.Wishart(f"{name}_class_precision", parts.rank + _CLASS_FREEDOM, scale, dims=dims)
    closeness = parts.hyperprior(f"{name}_class_closeness", entry="class_closeness")
    # PyMC's density of an MvNormal with a stack of `tau` is wrong, so this is its covariance.
    covariance = pt.linalg.inv(precision) / closeness
    mean = pm.MvNormal(f"{name}_class_mean", zero, covariance, dims=dims[:2])
    return pm.Mixture(name, weights, pm.MvNormal.dist(mean, tau=precision), dims=(dim, "component"))


def offset(parts: Parts, dim: str, has_mean: bool) -> TensorVariable:
    """Make a partially pooled offset for each row or column."""
    name = f"{dim}_offset"
    if name in parts.model.named_vars:
        return parts.model[name]
    mean = parts.hyperprior(f"{name}_mean", parts.unit, "offset_mean") if has_mean else 0.0
    if (features := _features(parts, dim)) is not None:
        coef_sd = parts.hyperprior(f"{name}_coef_sd", parts.unit, "offset_coef_sd")
        mean = mean + features @ pm.Normal(f"{name}_coef", 0, coef_sd, dims=f"{dim}_feature")
    sd = parts.hyperprior(f"{name}_sd", parts.unit, "offset_sd")
    # The step draws such offsets together with factors that are a field too.
    own = parts.model.named_vars.get(dict(formulas.AXES)[dim])
    if ordering.is_ordered(parts, dim) and markov.match(own, Dependencies(parts.model)):
        return ordering.field(parts, name, (dim,), mean, sd**-2)
    return pm.Normal(name, mean, sd, dims=dim)
