"""What a trace needs to know of its model, read from the graph and stored in the model's data."""

import json
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pymc as pm

from pymc_lowrank.data.treatment import Treatment
from pymc_lowrank.graphs import recipes
from pymc_lowrank.graphs.queries import Dependencies, parameters
from pymc_lowrank.graphs.recipes import Recipe
from pymc_lowrank.likelihoods import Family
from pymc_lowrank.likelihoods.replicated import SHARE
from pymc_lowrank.models import conjugacy, formulas, side_priors
from pymc_lowrank.models.defaults import DESCRIPTION
from pymc_lowrank.models.formulas import AXES
from pymc_lowrank.models.markov import InTime
from pymc_lowrank.models.structure import match_side


@dataclass(frozen=True)
class Description:
    """A model, as far as predictions and diagnostics need it.

    Attributes
    ----------
    family : str
        The likelihood's name.
    sides : dict
        The `SidePrior.kind` of "row" and of "col", or "other".
    needs : dict
        The variables that predictions are made from, as recipes by the part that they play.
    new_rows : dict
        Those that only new rows and columns need.
    derived : dict
        The dims and the recipe of each Deterministic, for a trace that has left it out.
    has_extra_terms : bool
        Whether z has hand-written terms.
    treatment : dict or None
        What was done with each column. None means that one family was shown every cell.
    """

    family: str
    sides: dict[str, str]
    needs: dict[str, Recipe]
    new_rows: dict[str, Recipe]
    derived: dict[str, list[Any]]
    has_extra_terms: bool
    treatment: dict[str, Any] | None = None

    @property
    def has_fixed_rank(self) -> bool:
        """Whether the model cannot shrink one component more than another."""
        return "d" not in self.needs and set(self.sides.values()) == {"isotropic normal"}

    @property
    def is_censored(self) -> bool:
        """Whether the model has censoring limits."""
        return "lower" in self.needs or "upper" in self.needs


def add_description(
    model: pm.Model,
    family: type[Family],
    limits: list[str],
    has_extra_terms: bool,
    treatment: Treatment,
) -> None:
    """Describe a model whose x has just been observed, in a way that `pm.sample` carries along."""
    graph, named, sides = Dependencies(model), model.named_vars, {}
    # The graph of x was made from, or checked against, each of these that the model has.
    needs = ["U", "V", "d", "sigma", "loc", "scale", formulas.INTERCEPT, SHARE, *limits]
    needs += family.given_names()
    new_rows: dict[str, Any] = {}
    for axis in AXES:
        dim, prior = axis.dim, match_side(graph, axis, model.free_RVs)
        needs += [f"{dim}_index", f"{dim}_offset", f"{dim}_noise"]
        needs += [f"{dim}_residual"] * (getattr(named.get(f"{dim}_residual"), "ndim", 0) == 2)
        sides[dim] = prior.kind if prior else "other"
        parts = {axis.factors: prior.new_rows(model) if prior else {}}
        offset, noise = (named.get(f"{dim}_{part}") for part in ("offset", "noise"))
        if rows := conjugacy.gaussian_rows(offset, False, graph, model.free_RVs):
            mean = side_priors.mean_of_new_rows(rows, model, axis)[0]
            sd = rows.scale**-0.5 if rows.field else parameters(offset)[1]
            parts[offset.name] = {} if isinstance(rows.field, InTime) else mean | {"sd": sd}
        if conjugacy.is_noise_prior(noise, graph, model.free_RVs):
            parts[noise.name] = {"shape": parameters(noise)[0]}
        if f"{dim}_feature_centre" in named:
            parts[dim] = {"features": named[f"{dim}_features"]}
        for owner, found in parts.items():
            new_rows |= {f"{owner}_{role}": recipes.write(v, model) for role, v in found.items()}
    dims = model.named_vars_to_dims
    small = (v for v in model.deterministics if "cell" not in dims.get(v.name, ()))
    derived = {v.name: [dims.get(v.name, ()), recipes.write(v, model, expand=True)] for v in small}
    description = Description(
        family.name,
        sides,
        {name: name for name in needs if name in named},
        {role: recipe for role, recipe in new_rows.items() if recipe},
        {name: entry for name, entry in derived.items() if entry[1]},
        has_extra_terms,
        treatment.to_plain(),
    )
    model.add_coord(DESCRIPTION, [json.dumps(asdict(description))])
    pm.Data("model", np.ones(1), dims=DESCRIPTION)
