"""Priors to swap in, as in ``adaptive_spectral(data, priors={"d": priors.horseshoe})``.

A prior is a function that takes a variable's name and returns the variable. If it accepts `dims`
it gets the variable's dims, and if it accepts `scale`, a size that suits the data. Those that suit
both are signed on the factors U and V, and positive on the spectrum d.
"""

import inspect
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

type Dims = tuple[str, ...]
type Prior = Callable[..., TensorVariable] | Any


def half_normal(name: str, dims: Dims, scale: float) -> TensorVariable:
    """Make a half-normal variable. As a spectrum it shrinks all components alike."""
    return pm.HalfNormal(name, scale, dims=dims)


def log_normal(name: str, dims: Dims, scale: float) -> TensorVariable:
    """Make a variable that is within a factor of 20 of `scale`, 19 times in 20."""
    return pm.LogNormal(name, np.log(scale), 1.5, dims=dims)


def normal(name: str, dims: Dims, scale: float) -> TensorVariable:
    """Make a normal variable around zero."""
    return pm.Normal(name, 0, scale, dims=dims)


def _is_signed(dims: Dims) -> bool:
    """Tell factors, which have two dims, from a spectrum."""
    return len(dims) > 1


def laplace(name: str, dims: Dims, scale: float) -> TensorVariable:
    """Make the Bayesian lasso's prior. As a spectrum it is exponential."""
    if _is_signed(dims):
        return pm.Laplace(name, 0, scale, dims=dims)
    return pm.Exponential(name, 1 / scale, dims=dims)


def student_t(name: str, dims: Dims, scale: float) -> TensorVariable:
    """Make a variable with heavy tails: three degrees of freedom."""
    if _is_signed(dims):
        return pm.StudentT(name, 3, sigma=scale, dims=dims)
    return pm.HalfStudentT(name, 3, sigma=scale, dims=dims)


def non_negative(name: str, dims: Dims, scale: float) -> TensorVariable:
    """Make exponential factors. On both sides, that is non-negative matrix factorization."""
    return pm.Exponential(name, 1 / scale, dims=dims)


def _spike_or_slab(name: str, dims: Dims, scale: float, slab: TensorVariable) -> TensorVariable:
    """Mix a narrow normal and a wide one. The indicators are summed out, so NUTS works too."""
    weights = pt.stack([1 - slab, slab], axis=-1)
    if _is_signed(dims):
        return pm.NormalMixture(name, weights, 0, sigma=scale * np.array([0.03, 2]), dims=dims)
    return pm.Mixture(name, weights, pm.HalfNormal.dist(scale * np.array([0.003, 2])), dims=dims)


def spike_and_slab(name: str, dims: Dims, scale: float) -> TensorVariable:
    """Make each entry nearly zero or else free, with the share of free ones learned.

    On factors, each component has its own share.
    """
    share = pm.Beta(f"{name}_slab", 1, 1, dims="component" if _is_signed(dims) else None)
    return _spike_or_slab(name, dims, scale, share)


def cumulative_shrinkage(name: str, dims: Dims, scale: float) -> TensorVariable:
    """Make a spike and slab in which each component is likelier than the last to be switched off.

    It is the process of Legramanti, Durante and Dunson (2020), with five active a priori.
    """
    kept = pm.Beta(f"{name}_kept", 5, 1, dims="component")
    return _spike_or_slab(name, dims, scale, pt.exp(pt.cumsum(pt.log(kept))))


def horseshoe(name: str, dims: Dims, scale: float) -> TensorVariable:
    """Make entries that are either near zero or left alone.

    On factors, the spectrum or the other side's size plays the part of the global scale.
    """
    if _is_signed(dims):
        return pm.Normal(name, 0, scale * pm.HalfCauchy(f"{name}_local", 1, dims=dims), dims=dims)
    overall = pm.HalfCauchy(f"{name}_global", scale / 10)
    local = pm.HalfCauchy(f"{name}_local", 1, dims=dims)
    return pm.HalfNormal(name, overall * local, dims=dims)


def multiplicative_gamma(name: str, dims: Dims, scale: float) -> TensorVariable:
    """Make a spectrum that tends to fall from one component to the next.

    The precisions are running products of Gamma variables, as in Bhattacharya and Dunson (2011).
    """
    ratio = pm.Gamma(f"{name}_ratio", 2, 1, dims=dims)
    return pm.HalfNormal(name, 3 * scale * pt.exp(-pt.cumsum(pt.log(ratio)) / 2), dims=dims)


def ard(name: str, scale: float) -> TensorVariable:
    """Give each component of Gaussian factors its own scale: automatic relevance determination.

    Use it in `pmf` as ``priors={"factor_sd": ard}``. It switches off what the data does not need.
    """
    return pm.LogNormal(name, np.log(scale / 3), 1.5, dims="component")


def from_table(entry: list[Any], name: str, scale: float) -> TensorVariable:
    """Make a variable from an entry of `defaults.HYPERPRIORS`, in units of `scale`."""
    match entry:
        case ["Shifted", least, *excess]:
            return least + from_table(excess, f"{name}_excess", scale)
        case ["LogNormal", median, log_sd]:
            return pm.LogNormal(name, np.log(median * scale), log_sd)
        case ["Gamma", shape, rate]:
            return pm.Gamma(name, shape, rate / scale)
        case ["HalfNormal", sd]:
            return pm.HalfNormal(name, sd * scale)
        case ["Beta", first, second]:
            return pm.Beta(name, first, second)
        case ["Normal", sd]:
            return pm.Normal(name, 0, sd * scale)
    raise ValueError(f"The hyperprior {entry!r} of {name!r} is not one that this version knows.")


def describe(prior: Prior, variable: TensorVariable) -> str:
    """Name a user's prior: by its function if that has a name, or else by what it made."""
    if isinstance(prior, Real | np.ndarray | list):
        return np.array2string(np.asarray(prior), threshold=4)
    if (name := getattr(prior, "__name__", "<lambda>")) != "<lambda>":
        return name
    return variable.str_repr().partition(" ")[2].lstrip("~= ")


def create(prior: Prior, name: str, dims: Dims, scale: float) -> TensorVariable:
    """Turn a function, an object with `create_variable` or a fixed number into a variable."""
    if isinstance(prior, Real | np.ndarray | list):
        shape = [pm.modelcontext(None).dim_lengths[dim].eval() for dim in dims]
        return pm.Data(name, np.full(shape, prior, np.float64), dims=dims)
    make = getattr(prior, "create_variable", prior)
    if isinstance(prior, TensorVariable) or not callable(make):
        raise TypeError(
            f"The prior of {name!r} must be a number, an object with create_variable, or a "
            f"function such as `lambda name, dims: pm.HalfNormal(name, dims=dims)`, not {prior!r}."
        )
    accepted = inspect.signature(make).parameters
    variable = make(name, **{k: v for k, v in [("dims", dims), ("scale", scale)] if k in accepted})
    if not isinstance(variable, TensorVariable):
        raise TypeError(f"The prior of {name!r} must return a PyMC variable, not {variable!r}.")
    if variable.ndim < len(dims):
        raise ValueError(f"The prior of {name!r} must make a variable with dims={dims}.")
    model = pm.modelcontext(None)
    if name not in model.named_vars:
        return pm.Deterministic(name, variable, dims=dims or None)
    if model[name] is not variable:
        raise ValueError(f"The prior of {name!r} must return the variable that it gave that name.")
    if dims:
        model.named_vars_to_dims.setdefault(name, dims)
    return variable
