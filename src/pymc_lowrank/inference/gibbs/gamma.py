"""Vectors of Gamma variables with one shape and one rate: noise weights, and GASR's γ."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_lowrank.graphs.queries import parameters
from pymc_lowrank.inference.gibbs.symbols import State, Symbols


class GammaPrior:
    """The prior of such a vector, as numbers."""

    def __init__(self, symbols: Symbols, rv: TensorVariable, start: State) -> None:
        self.name, count = rv.name, len(start[rv.name])
        self.parameters = symbols.formula(*parameters(rv))
        shape, scale = (symbols.of(part).astype("float64") for part in parameters(rv))
        total, logs = pt.dscalar(f"{self.name}.sum"), pt.dscalar(f"{self.name}.logs")
        normaliser = shape * pt.log(scale) + pt.gammaln(shape)
        self.evidence = shape * logs - total / scale - count * normaliser

    def draw(self, state: State, rng: np.random.Generator, count: Any, total: np.ndarray) -> None:
        """Draw the vector under a likelihood of the form value^count · exp(-total · value)."""
        shape, scale = self.parameters(state)
        draws = rng.standard_gamma(shape + count, total.shape) / (1 / scale + total)
        # A shape near zero can give exactly zero, which has no logarithm.
        state[self.name] = np.maximum(draws, 1e-300)

    def record_sums(self, state: State) -> None:
        """Record the statistics of `evidence`."""
        state[f"{self.name}.sum"] = state[self.name].sum()
        state[f"{self.name}.logs"] = np.log(state[self.name]).sum()
