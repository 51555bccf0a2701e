"""The variables between the latent matrix and the data: noise, cut points, link and limits."""

from typing import Any

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable
from scipy.special import ndtri

from pymc_lowrank._checks import check_choice
from pymc_lowrank.data.limits import check_within, read_limit
from pymc_lowrank.data.observations import Observations
from pymc_lowrank.models import formulas, priors
from pymc_lowrank.models.parts import Parts

LIKELIHOODS = ("normal", "student_t", "binary", "ordinal", "monotone")
NOISES = {"shared": (), "row": ("row",), "col": ("col",), "both": ("row", "col")}
MOST_LEVELS = 50
# Knots at normal quantiles, so that each piece of the link sees about as many cells.
_KNOTS = np.concatenate([[-8, -5], 1.5 * ndtri(np.arange(1, 64) / 64), [5, 8]])


class Likelihood:
    """A choice of likelihood, checked against the data. See `Cells` for the arguments."""

    def __init__(self, obs: Observations, name: str, noise: str, lower: Any, upper: Any) -> None:
        check_choice("likelihood", name, LIKELIHOODS)
        check_choice("noise", noise, NOISES)
        self.name, self.noisy_dims = name, NOISES[noise]
        self.is_discrete = name in ("binary", "ordinal")
        given = {"lower": lower, "upper": upper}
        self.limits = {side: read_limit(obs, side, v) for side, v in given.items() if v is not None}
        for side, limit in self.limits.items():
            check_within(obs, side, limit)
        if self.limits and name not in ("normal", "student_t"):
            raise ValueError(
                f'Censoring goes with the "normal" and "student_t" likelihoods, not with {name!r}, '
                "which learns by itself what happens at the ends of the scale."
            )
        self.traits = [name] + ["censored"] * bool(self.limits)
        self.values = obs.values
        if self.is_discrete:
            self.levels = _levels(obs.values, name)
            self.values = np.searchsorted(self.levels, obs.values)

    def observe(self, parts: Parts, z: TensorVariable) -> TensorVariable:
        """Add this likelihood's variables to the model, and last of all the observed x."""
        model = parts.model
        needed = {"nu": self.name == "student_t", "link": self.name == "monotone"}
        needed |= {"cutpoints": self.is_discrete, "lower": False, "upper": False}
        for name, is_needed in needed.items():
            if name in model.named_vars and not is_needed:
                raise ValueError(f"The name {name!r} is kept for a likelihood: rename yours.")
        if self.is_discrete:
            self._classes(parts)
        else:
            parts.hyperprior("sigma", parts.unit)
        for dim in self.noisy_dims:
            if f"{dim}_noise" not in model.named_vars:
                shape = parts.hyperprior(f"{dim}_noise_shape", entry="noise_shape")
                pm.Gamma(f"{dim}_noise", shape, shape, dims=dim)
        if self.name == "student_t":
            parts.hyperprior("nu")
        if self.name == "monotone":
            _link(parts)
        for side, limit in self.limits.items():
            pm.Data(side, limit.values, dims=limit.dims)
        x = formulas.observation(model, z)
        return model.register_rv(x, "x", observed=self.values, dims=("cell",))

    def _classes(self, parts: Parts) -> None:
        count = len(self.levels)
        parts.model.add_coords({"level": range(count), "cut": range(count - 1)})
        pm.Data("levels", self.levels, dims="level")
        pm.Data("sigma", np.array(1.0))
        if self.name == "binary":
            pm.Data("cutpoints", np.zeros(1), dims="cut")
            return

        def cutpoints(name: str, dims: priors.Dims) -> TensorVariable:
            # Where they would lie if z explained a third of the variance.
            guess = 1.25 * ndtri(np.cumsum(np.bincount(self.values))[:-1] / len(self.values))
            first = parts.prior("first_cutpoint", lambda name: pm.Normal(name, guess[0], 3))
            if count == 2:
                return first[None]
            parts.model.add_coord("gap", range(count - 2))
            gaps = parts.prior("cutpoint_gaps", priors.log_normal, np.diff(guess), ("gap",))
            return formulas.ascending(first, gaps)

        parts.prior("cutpoints", cutpoints, dims=("cut",))


def _levels(values: np.ndarray, name: str) -> np.ndarray:
    levels = np.unique(values)
    if name == "binary" and np.isin(levels, (0, 1)).all():
        return np.array([0.0, 1.0])
    most = 2 if name == "binary" else MOST_LEVELS
    if not 2 <= len(levels) <= most:
        wanted = "two" if most == 2 else f"2 to {most}"
        raise ValueError(
            f"The {name} likelihood needs {wanted} distinct values, and the data has "
            f"{len(levels):,}."
        )
    return levels


def _link(parts: Parts) -> None:
    """Make a rising, piecewise linear function, whose prior mean is close to the identity."""
    knots = parts.unit * _KNOTS
    parts.model.add_coords({"knot": range(len(knots)), "piece": range(len(knots) - 1)})
    pm.Data("link_knots", knots, dims="knot")
    first = pm.Normal("link_start", knots[0], 8 * parts.unit)
    steps = pm.Exponential("link_steps", 1 / np.diff(knots), dims="piece")
    pm.Deterministic("link", formulas.ascending(first, steps), dims="knot")
