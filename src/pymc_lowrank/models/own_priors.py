"""Recognising any prior under which the rows of one side's factors are independent."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from pymc_lowrank.graphs.axes import kept_axes, unsummed
from pymc_lowrank.graphs.queries import Dependencies, is_zero, parameters
from pymc_lowrank.models import formulas
from pymc_lowrank.models.formulas import Axis
from pymc_lowrank.models.markov import factors_of
from pymc_lowrank.models.side_priors import SidePrior

# The kinds of prior that tie the components to one orientation.
ENTRY_WISE, ROW_WISE, CONSTRAINED = ORIENTED = "entry-wise", "row-wise", "constrained"


@dataclass
class OwnFactors(SidePrior):
    """Any density that is a product over the rows. Potentials may add to it.

    Attributes
    ----------
    law : TensorVariable
        The distribution of the factors: the variable, or if non-centred, a normal like it.
    stretch : TensorVariable or None
        What a non-centred variable is multiplied by.
    potentials : list
    value : TensorVariable
        A placeholder for the factors.
    terms : list
        Arrays, in `value` and in random variables, whose sum is the log density.
    is_entry_wise : bool
        Whether it is a product over the entries too.
    """

    law: TensorVariable
    stretch: TensorVariable | None
    potentials: list[TensorVariable]
    value: TensorVariable
    terms: list[TensorVariable]
    transform: Any
    is_entry_wise: bool

    @classmethod
    def match(cls, graph: Dependencies, axis: Axis, free: Collection[Any]) -> Self | None:
        """Recognise such a variable, or a normal one times a positive scale."""
        model, factors = graph.model, graph.model[axis.factors]
        variable, law, stretch = factors, factors, None
        if factors not in model.free_RVs:
            if (found := _non_centred(factors, graph)) is None:
                return None
            variable, stretch = found
            law = pm.Normal.dist(0, abs(stretch) * parameters(variable)[1], shape=variable.shape)
        potentials = [term for term in graph.children(variable) if term in model.potentials]
        if (
            variable.ndim != 2
            or not variable.dtype.startswith("float")
            or (potentials and stretch is not None)
        ):
            return None
        value = variable.type(f"{axis.factors}.value")
        terms = [
            own for term in potentials for own in unsummed(term) if variable in ancestors([own])
        ]
        try:
            terms = [
                pm.logp(law, value, warn_rvs=False),
                *(graph_replace(own, {variable: value}) for own in terms),
            ]
        except NotImplementedError:
            return None
        transform = model.rvs_to_transforms[variable]
        checked = terms + ([transform.forward(value, *variable.owner.inputs)] if transform else [])
        along = int(formulas.is_component_first(model, axis.factors))
        if kept_axes(checked, value, along) is None:
            return None
        is_entry_wise = kept_axes(checked, value, 1 - along) is not None
        return cls(axis, variable, law, stretch, potentials, value, terms, transform, is_entry_wise)

    @property
    def kind(self) -> str:
        """Tell whether the entries are independent, and if not whether a constraint joins them."""
        return ENTRY_WISE if self.is_entry_wise else CONSTRAINED if self.transform else ROW_WISE

    @property
    def bounds(self) -> tuple[Any, Any]:
        """The limits that the transform puts on each entry."""
        name = getattr(self.transform, "name", None)
        if name == "interval":
            lower, upper = self.transform.args_fn(*self.variable.owner.inputs)
            return -np.inf if lower is None else lower, np.inf if upper is None else upper
        return {"log": (0.0, np.inf), "logodds": (0.0, 1.0)}.get(name or "", (-np.inf, np.inf))

    def new_rows(self, model: pm.Model) -> dict[str, TensorVariable]:
        """Give the bounds that all entries share. A file holds no code, and so no density."""
        lower, upper = (pt.as_tensor(bound).astype("float64") for bound in self.bounds)
        found = {"lower": lower, "upper": upper} if self.transform and self.is_entry_wise else {}
        return {
            role: bound.squeeze() for role, bound in found.items() if all(bound.type.broadcastable)
        }


def _non_centred(factors: TensorVariable, graph: Dependencies) -> tuple[Any, Any] | None:
    """Split factors into a normal variable around zero and the continuous scale that it has."""
    parts = factors_of(factors)
    for i, raw in enumerate(parts):
        others = parts[:i] + parts[i + 1 :]
        is_raw = (
            others
            and graph.is_plain(raw, pm.Normal)
            and raw.type.broadcastable == factors.type.broadcastable
            and is_zero(parameters(raw)[0])
            and not graph.model.rvs_to_transforms[raw]
            and raw not in (parents := graph.of(others))
            and all(parent.dtype.startswith("float") for parent in parents)
        )
        if is_raw:
            return raw, pt.mul(*others) if len(others) > 1 else others[0]
    return None
