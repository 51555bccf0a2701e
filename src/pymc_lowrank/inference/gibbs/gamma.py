"""Vectors of Gamma variables with one shape: noise weights, and GASR's γ."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_lowrank.graphs.queries import op_of, parameters
from pymc_lowrank.inference.gibbs.symbols import State, Symbols
from pymc_lowrank.models.beta_prime import BetaPrimeRV, log_normaliser


class GammaPrior:
    """The prior of such a vector, as numbers."""

    def __init__(self, symbols: Symbols, rv: TensorVariable, start: State) -> None:
        self.name, count = rv.name, len(start[rv.name])
        self.parameters = symbols.formula(*parameters(rv))
        shape, scale = (symbols.of(part).astype("float64") for part in parameters(rv))
        total, logs = pt.dscalar(f"{self.name}.sum"), pt.dscalar(f"{self.name}.logs")
        normaliser = shape * pt.log(scale) + pt.gammaln(shape)
        self.evidence = shape * logs - total / scale - count * normaliser

    def shape_and_rate(self, state: State, rng: np.random.Generator) -> tuple[Any, Any]:
        """Give the prior's shape, and its rate for all entries or for each."""
        shape, scale = self.parameters(state)
        return shape, 1 / scale

    def draw(self, state: State, rng: np.random.Generator, count: Any, total: np.ndarray) -> None:
        """Draw the vector under a likelihood of the form value^count · exp(-total · value)."""
        shape, rate = self.shape_and_rate(state, rng)
        draws = rng.standard_gamma(shape + count, total.shape) / (rate + total)
        # A shape near zero can give exactly zero, which has no logarithm.
        state[self.name] = np.maximum(draws, 1e-300)

    def record_sums(self, state: State) -> None:
        """Record the statistics of `evidence`."""
        state[f"{self.name}.sum"] = state[self.name].sum()
        state[f"{self.name}.logs"] = np.log(state[self.name]).sum()


class BetaPrimePrior(GammaPrior):
    """A vector whose entries are Gamma variables, each given a Gamma rate that is drawn for it."""

    def __init__(self, symbols: Symbols, rv: TensorVariable, start: State) -> None:
        self.name, self.parameters = rv.name, symbols.formula(*parameters(rv))
        shape = symbols.of(parameters(rv)[0]).astype("float64")
        self.evidence = shape * pt.dscalar(f"{self.name}.logs") - len(
            start[rv.name]
        ) * log_normaliser(shape)

    def shape_and_rate(self, state: State, rng: np.random.Generator) -> tuple[Any, Any]:
        """Draw the rates given the entries."""
        shape, values = self.parameters.one(state), state[self.name]
        return shape, rng.standard_gamma(2 * shape, len(values)) / (1 + values)

    def record_sums(self, state: State) -> None:
        """Record the statistic of `evidence`."""
        values = state[self.name]
        state[f"{self.name}.logs"] = np.sum(np.log(values) - 2 * np.log1p(values))


def read_gamma(symbols: Symbols, rv: TensorVariable, start: State) -> GammaPrior:
    """Choose the updates for such a vector."""
    return (BetaPrimePrior if isinstance(op_of(rv), BetaPrimeRV) else GammaPrior)(
        symbols, rv, start
    )
