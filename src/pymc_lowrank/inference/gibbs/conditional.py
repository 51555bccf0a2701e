"""Sampling a variable under any prior, from just the terms of the log density that it enters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace, vectorize_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from pymc_lowrank.graphs.axes import kept_axes, with_checks
from pymc_lowrank.graphs.evaluation import Formula
from pymc_lowrank.inference.gibbs.generic import slice_sample
from pymc_lowrank.inference.gibbs.symbols import State, Symbols

# Entries that depend on each other move one by one, and at most this many at a time.
_MOST_ENTRIES = 8
_CANDIDATES = ".candidates"


class Conditional:
    """One variable's log density given the rest, for a batch of candidates at once.

    Parameters
    ----------
    symbols : Symbols
    rv : TensorVariable
        A scalar or a vector.
    evidence : sequence of TensorVariable
        Stand-ins for the large terms that the variable enters, written in sufficient statistics.
    transformed : bool
        Take candidates on the variable's unconstrained scale.
    """

    def __init__(
        self,
        symbols: Symbols,
        rv: TensorVariable,
        evidence: Sequence[TensorVariable] = (),
        transformed: bool = True,
    ) -> None:
        self.name, value = rv.name, symbols.placeholders[rv]
        large = {*symbols.structure.large_priors, symbols.model["x"]}
        small = [term for term in [rv, *symbols.structure.graph.children(rv)] if term not in large]
        terms = [symbols.logp(term) for term in small]
        terms += [term for term in evidence if value in ancestors([term])]
        transform, forward, free = symbols.model.rvs_to_transforms[rv], symbols.forward(rv), value
        if transform and transformed:
            free = symbols.model.rvs_to_values[rv].type(".free")
            backward = transform.backward(free, *symbols.inputs(rv))
            terms = graph_replace(terms, {value: backward}, strict=False)
            terms.append(transform.log_jac_det(free, *symbols.inputs(rv)))
            self._forward, self._backward = Formula([forward]), Formula([backward])
        else:
            # A transform may narrow the support, as `ordered` does.
            if transform and transform.name != "log":
                terms.append(pt.switch(pt.isnan(forward), -np.inf, 0.0))
            self._forward, self._backward = Formula([value]), Formula([value.type(".free")])

        unchecked = with_checks(terms, lambda checked, _: checked)
        self.is_separable = free.ndim == 1 and all(term.ndim == 1 for term in unchecked)
        self.is_separable = self.is_separable and kept_axes(unchecked, free, 0) is not None
        if self.is_separable:
            total = pt.add(*unchecked) if len(unchecked) > 1 else unchecked[0]
        else:
            terms = with_checks(terms, lambda logp, ok: pt.switch(ok, logp, -np.inf))
            total = sum(term.sum() if term.ndim else term for term in terms)
        batch = pt.tensor(_CANDIDATES, dtype=free.dtype, shape=(None, *free.type.shape))
        self._density = Formula([vectorize_graph(total, {free: batch})])

    def __call__(self, state: State, candidates: np.ndarray) -> np.ndarray:
        """Evaluate each candidate."""
        density = self.by_entry(state, candidates)
        return density.sum(axis=1) if self.is_separable else density

    def by_entry(self, state: State, candidates: np.ndarray) -> np.ndarray:
        """Evaluate each entry of each candidate if they are independent, or else each candidate."""
        state[_CANDIDATES] = candidates
        return self._density.one(state)

    def slice(self, state: State, rng: np.random.Generator, only: Any = slice(None)) -> None:
        """Slice-sample the variable, or `only` some of its entries."""
        current = np.array(self._forward.one(state), np.float64)
        if not current.ndim:
            current = slice_sample(
                lambda ys: self.by_entry(state, ys[:, 0])[:, None], current[None], rng
            )[0]
        elif self.is_separable:
            current[only] = slice_sample(lambda ys: self.by_entry(state, ys), current, rng)[only]
        else:
            for k in rng.permutation(np.arange(current.size)[only])[:_MOST_ENTRIES]:

                def along(ys: np.ndarray, k: int = k) -> np.ndarray:
                    candidates = np.repeat(current[None], len(ys), axis=0)
                    candidates[:, k] = ys[:, 0]
                    return self.by_entry(state, candidates)[:, None]

                current[k] = slice_sample(along, current[k : k + 1], rng)[0]
        state[self.name] = self._backward.one(state | {".free": current})

    def propose(self, state: State, step: Any) -> tuple[State, float]:
        """Take a step on the unconstrained scale; give the new state and its log density ratio."""
        current = self._forward.one(state)
        both = np.array([current, current + step])
        before, after = self(state, both)
        return state | {self.name: self._backward.one(state | {".free": both[1]})}, after - before


def lone_scale(symbols: Symbols, rv: Any, child: str) -> Conditional | None:
    """Read a positive number that has no random parents and enters `child` alone."""
    model, structure = symbols.model, symbols.structure
    if rv not in structure.hyperparameters or rv.ndim or structure.graph.of(rv.owner.inputs):
        return None
    is_log = getattr(model.rvs_to_transforms[rv], "name", None) == "log"
    is_alone = structure.graph.children(rv) == [model[child]]
    return Conditional(symbols, rv) if is_log and is_alone else None
