"""The model's graph, restated as functions of the sampler's state."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace
from pytensor.tensor import TensorVariable

from pymc_lowrank.graphs.evaluation import Formula
from pymc_lowrank.models.structure import Structure

# Each free variable's untransformed value by name, and statistics under names with a dot.
# Entries are replaced, never written to, so a shallow copy is a snapshot.
type State = dict[str, Any]
type Point = dict[str, np.ndarray]


class Symbols:
    """A placeholder for each free variable, so that expressions stop at the variables."""

    def __init__(self, structure: Structure) -> None:
        self.structure, self.model = structure, structure.model
        self.placeholders = {rv: rv.type(rv.name) for rv in self.model.free_RVs}
        self._values = self.placeholders | {
            rv: self.model.rvs_to_values[rv] for rv in self.model.observed_RVs
        }

    def of(self, expression: TensorVariable) -> TensorVariable:
        """Write an expression of random variables in placeholders."""
        if expression in self._values:
            return self._values[expression]
        parents = {rv: self._values[rv] for rv in self.structure.graph.of([expression])}
        return graph_replace(expression, parents) if parents else expression

    def formula(self, *expressions: TensorVariable) -> Formula:
        """Make a function of the state."""
        return Formula([self.of(expression) for expression in expressions])

    def named(self, name: str, default: Any = None) -> Formula:
        """Make a function of the state for one of the model's variables, or else for a default."""
        named = self.model.named_vars
        return self.formula(named[name] if name in named else pt.as_tensor(default))

    def inputs(self, rv: TensorVariable) -> list[TensorVariable]:
        """List the inputs of a random variable, in placeholders."""
        return [self.of(part) for part in rv.owner.inputs]

    def logp(self, term: TensorVariable) -> TensorVariable:
        """Give the log density of a random variable, or the value of a potential."""
        if term not in self._values:
            return self.of(term)
        node = term.owner.clone_with_new_inputs(self.inputs(term))
        return pm.logp(node.outputs[term.index], self._values[term])

    def forward(self, rv: TensorVariable) -> TensorVariable:
        """Give a variable's value on the transformed scale that points hold."""
        transform, value = self.model.rvs_to_transforms[rv], self.placeholders[rv]
        return transform.forward(value, *self.inputs(rv)) if transform else value


class Codec:
    """Converts between PyMC's points and states."""

    def __init__(self, symbols: Symbols, own: Sequence[TensorVariable]) -> None:
        model = symbols.model
        self._names = [rv.name for rv in model.free_RVs]
        self._decode = Formula(model.replace_rvs_by_values(model.free_RVs))
        # Moving a variable moves the bounds of any other that is transformed by it.
        forward = {rv: symbols.forward(rv) for rv in model.free_RVs}
        names = {rv.name for rv in own}
        written = [rv for rv in forward if names & Formula([forward[rv]]).inputs]
        self._keys = [model.rvs_to_values[rv].name for rv in written]
        self._encode = Formula([forward[rv] for rv in written])

    def decode(self, point: Point) -> State:
        """Read a point."""
        return dict(zip(self._names, self._decode(point), strict=True))

    def encode(self, state: State, point: Point) -> Point:
        """Write a new point, with the keys in the order of the old one, as PyMC's traces need."""
        values = zip(self._keys, self._encode(state), strict=True)
        return point | {key: np.asarray(value, point[key].dtype, "C") for key, value in values}
