"""The distributions of an entry that are normal given a hidden scale or class, or within bounds."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_lowrank.graphs.queries import op_of, parameters
from pymc_lowrank.kernels.normals import standard_normals
from pymc_lowrank.kernels.statistics import Options
from pymc_lowrank.models.own_priors import OwnFactors


class Law(NamedTuple):
    """A law's parameters, and one or both of two functions of their values as rows x components.

    `given_scales` takes a generator and the entries first. It draws any hidden scales, and gives
    the entries' means and precisions under them. `options` gives the kernel's table.
    """

    parameters: list[TensorVariable]
    given_scales: Callable[..., tuple[np.ndarray, np.ndarray]] | None = None
    options: Callable[..., Options] | None = None

    @property
    def is_normal(self) -> bool:
        """Whether it has no hidden scales."""
        return self.given_scales is _normal


def _normal(rng: Any, values: Any, mean: Any, sd: Any) -> tuple[Any, Any]:
    return mean, 1 / (sd * sd)


def _laplace(rng: np.random.Generator, values: Any, mean: Any, scale: Any) -> tuple[Any, Any]:
    # The precision is inverse Gaussian. This is Michael, Schucany and Haas's draw, finite at 0.
    gaps = np.abs(values - mean) / scale
    half = standard_normals(rng, gaps.size, np.float32).reshape(gaps.shape) ** 2 / 2
    variance = gaps + half + np.sqrt(half * (half + 2 * gaps))
    is_kept = rng.random(gaps.shape, np.float32) * (variance + gaps) <= variance
    return mean, np.where(is_kept, 1 / variance, variance / (gaps * gaps)) / (scale * scale)


def _student_t(
    rng: np.random.Generator, values: Any, nu: Any, mean: Any, sd: Any
) -> tuple[Any, Any]:
    draws = rng.standard_gamma((nu + 1) / 2 if nu.size > 1 else (nu.item() + 1) / 2, values.shape)
    return mean, 2 * draws / (nu * sd * sd + (values - mean) ** 2)


def _truncated(mean: Any, sd: Any, lower: Any, upper: Any) -> Options:
    return Options.of_normals(0.0, mean[..., None], sd[..., None] ** -2.0, (lower, upper))


def _exponential(scale: Any) -> Options:
    return Options(np.array([0 * scale, -1 / scale, 0 * scale])[..., None], (0.0, np.inf))


def _mixture(weights: Any, means: Any, sds: Any) -> Options:
    return Options.of_normals(np.log(weights), means, sds**-2.0)


def _given_classes(
    rng: np.random.Generator, values: Any, weights: Any, means: Any, sds: Any
) -> tuple[Any, Any]:
    # In single precision, with the classes first, so that NumPy works on whole vectors.
    parts = np.broadcast_arrays(np.log(weights / sds), means, 1 / (sds * sds))
    levels, means, precisions = (np.moveaxis(part, -1, 0).astype(np.float32, "C") for part in parts)
    scores = levels - precisions / 2 * np.square(values.astype(np.float32) - means)
    totals = np.exp(scores - scores.max(axis=0))
    level = rng.random(values.shape, np.float32) * totals.sum(axis=0)
    mean, precision = means[0], precisions[0]
    for m in range(1, len(means)):
        level -= totals[m - 1]
        precision = np.where(level >= 0, precisions[m], precision)
        mean = np.where(level >= 0, means[m], mean) if means.any() else mean
    return mean, precision


def _mixture_parameters(law: TensorVariable) -> list[TensorVariable] | None:
    weights, *components = parameters(law)
    if not all(isinstance(op_of(own), pm.Normal.rv_type) for own in components):
        return None
    parts = zip(*map(parameters, components), strict=True)
    stacked = (pt.stack(pt.broadcast_arrays(*own), -1) if len(own) > 1 else own[0] for own in parts)
    return [pt.atleast_Nd(own, n=3) for own in (weights, *stacked)]


def read_law(prior: OwnFactors) -> Law | None:
    """Find the law of a prior's entries, if it is one of these."""
    op, transform = op_of(prior.law), getattr(prior.transform, "name", None)
    if prior.potentials or not prior.is_entry_wise:
        return None
    if transform == "log" and isinstance(op, pm.Exponential.rv_type):
        return Law(parameters(prior.law), options=_exponential)
    if transform == "log" and isinstance(op, pm.HalfNormal.rv_type):
        return Law([*parameters(prior.law), *map(pt.as_tensor, prior.bounds)], options=_truncated)
    if transform == "interval" and isinstance(op, pm.TruncatedNormal.rv_type):
        mean, sd, lower, upper = parameters(prior.law)
        bounds = pt.maximum(lower, prior.bounds[0]), pt.minimum(upper, prior.bounds[1])
        return Law([mean, sd, *bounds], options=_truncated)
    if transform is None and isinstance(op, pm.Mixture.rv_type):
        found = _mixture_parameters(prior.law)
        return Law(found, _given_classes, _mixture) if found else None
    for kind, function in (pm.Normal, _normal), (pm.Laplace, _laplace), (pm.StudentT, _student_t):
        if transform is None and isinstance(op, kind.rv_type):
            return Law(parameters(prior.law), function)
    return None
