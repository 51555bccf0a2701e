"""Distributions over the observed cells whose parameters are not one for each cell."""

from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.logprob.abstract import _logprob
from pytensor.tensor import TensorVariable


class CellsRV(SymbolicRandomVariable):
    """A vector of independent values. A subclass says how to `draw` it and gives its `density`."""

    @staticmethod
    def draw(rng: Any, *parameters: Any) -> tuple[Any, TensorVariable]:
        """Return the generator's next state, and the values."""
        raise NotImplementedError

    @staticmethod
    def density(value: Any, *parameters: Any) -> TensorVariable:
        """Return each value's log density or log probability."""
        raise NotImplementedError

    @classmethod
    def dist(cls, *parameters: Any) -> TensorVariable:
        """Make the variable outside any model."""
        inputs = [pt.random.shared_rng(seed=None), *map(pt.as_tensor, parameters)]
        inner = [variable.type() for variable in inputs]
        cores = (
            ",".join(f"a{i}_{axis}" for axis in range(p.ndim)) for i, p in enumerate(inputs[1:])
        )
        signature = f"[rng],({'),('.join(cores)})->[rng],()"
        return cls(inner, list(cls.draw(*inner)), extended_signature=signature)(*inputs)


@_logprob.register(CellsRV)
def _logp(op: CellsRV, values: Any, rng: Any, *parameters: Any, **kwargs: Any) -> TensorVariable:
    return op.density(*values, *parameters)


def standard_normal(rng: Any, like: TensorVariable) -> tuple[Any, TensorVariable]:
    """Return the generator's next state, and a draw for each entry of a vector."""
    return pm.Normal.dist(shape=like.shape, rng=rng, return_next_rng=True)


def log_normal_cdf(t: TensorVariable) -> TensorVariable:
    """Give log Φ, with its digits and its gradient in the lower tail."""
    low, high = pt.minimum(t, 0), pt.maximum(t, 0)
    below = pt.log(pt.erfcx(-low / 2**0.5) / 2) - low**2 / 2
    return pt.switch(t < 0, below, pt.log1p(-pt.erfc(high / 2**0.5) / 2))
