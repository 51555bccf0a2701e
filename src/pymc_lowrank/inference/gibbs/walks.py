"""Random-walk Metropolis on a variable whose density is too large to slice-sample."""

from typing import Any

import numpy as np
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from pymc_lowrank.graphs.axes import kept_axes, with_checks
from pymc_lowrank.graphs.evaluation import Formula
from pymc_lowrank.inference.gibbs.symbols import State
from pymc_lowrank.kernels.normals import standard_normals


def summed_apart(terms: list[TensorVariable], variable: TensorVariable) -> tuple[Any, list[int]]:
    """Add up the terms, keeping those of a variable's axes along which it is independent."""
    terms = with_checks(
        [term for term in terms if variable in ancestors([term])], lambda own, _: own
    )
    kept = {axis: kept_axes(terms, variable, axis) for axis in range(variable.ndim)}
    axes, total = [axis for axis, own in kept.items() if own], None
    for i, term in enumerate(terms):
        own = [kept[axis][i] for axis in axes]  # type: ignore[index]
        term = term.dimshuffle(*own, *(axis for axis in range(term.ndim) if axis not in own))
        term = term.sum(axis=tuple(range(len(own), term.ndim))) if term.ndim > len(own) else term
        total = term if total is None else total + term
    return total, axes


class Walk:
    """Steps of one variable on its unconstrained scale. Independent parts are judged apart.

    Parameters
    ----------
    value : TensorVariable
        The variable's placeholder.
    transform, inputs
        Its transform, or None, and that transform's arguments.
    terms : list
        All the terms of the log density that it enters.
    start : State
    """

    def __init__(
        self, value: TensorVariable, transform: Any, inputs: list, terms: list, start: State
    ) -> None:
        self.name, forward = value.name, transform.forward(value, *inputs) if transform else value
        free = forward.type(".free")
        backward = transform.backward(free, *inputs) if transform else free
        terms = graph_replace(terms, {value: backward}, strict=False)
        terms += [transform.log_jac_det(free, *inputs)] if transform else []
        total, self._axes = summed_apart(terms, free)
        self.free, self._both = Formula([forward]).one, Formula([backward, total])
        self._density, self._ndim = Formula([total]).one, free.ndim
        # About how many terms hold each part in place.
        given = start | {".free": self.free(start)}
        sizes = [np.size(own) for own in Formula(with_checks(terms, lambda own, _: own))(given)]
        self.pull = max(sizes) / np.size(self._density(given))

    def at(self, state: State, free: np.ndarray) -> list[np.ndarray]:
        """Give the value at a point on the unconstrained scale, and each part's log density."""
        return self._both(state | {".free": free})

    def where(self, passed: np.ndarray, new: np.ndarray, old: np.ndarray) -> np.ndarray:
        """Take the new value of the parts that have passed."""
        others = tuple(axis for axis in range(self._ndim) if axis not in self._axes)
        return np.where(np.expand_dims(passed, others), new, old)

    def propose(self, state: State, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Give a new value, and each part's log density ratio."""
        free = np.asarray(self.free(state))
        size = 2.4 * 10 ** rng.uniform(-0.4, 0.4) / self.pull**0.5
        steps = standard_normals(rng, free.size, np.float32).reshape(free.shape)
        value, after = self.at(state, free + size * steps)
        return value, after - self._density(state | {".free": free})

    def update(self, state: State, rng: np.random.Generator) -> None:
        """Take one step."""
        value, ratios = self.propose(state, rng)
        passed = ratios > -rng.standard_exponential(np.shape(ratios))
        state[self.name] = self.where(passed, value, state[self.name])
