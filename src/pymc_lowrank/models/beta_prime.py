"""The prior on the noise of unrelated columns: a ratio of two Gamma variables of one shape."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.continuous import PositiveContinuous
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.shape_utils import rv_size_is_none
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.utils import normalize_size_param


class BetaPrimeRV(SymbolicRandomVariable):
    """The random variable behind `BetaPrime`."""

    name = "beta_prime"
    extended_signature = "[rng],[size],()->[rng],()"
    _print_name = ("BetaPrime", "\\operatorname{BetaPrime}")

    @classmethod
    def rv_op(cls, alpha: Any, *, size: Any = None, rng: Any = None) -> Any:
        """Take the odds of a Beta variable."""
        alpha, rng, size = pt.as_tensor(alpha), normalize_rng_param(rng), normalize_size_param(size)
        next_rng, share = pm.Beta.dist(alpha, alpha, size=size, rng=rng, return_next_rng=True)
        return cls(inputs=[rng, size, alpha], outputs=[next_rng, share / (1 - share)])(
            rng, size, alpha
        )


class BetaPrime(PositiveContinuous):
    """Positive numbers around one, whose logarithms have the same long tail on both sides.

    Under a Gamma prior, one column with almost no noise would pull down the noise of all others.
    """

    rv_type = BetaPrimeRV
    rv_op = BetaPrimeRV.rv_op

    @classmethod
    def dist(cls, alpha: Any, **kwargs: Any) -> TensorVariable:
        """Make the variable outside any model."""
        return super().dist([alpha], **kwargs)

    def support_point(rv: Any, size: Any, alpha: Any) -> TensorVariable:
        """Start at the median."""
        return pt.ones_like(alpha) if rv_size_is_none(size) else pt.ones(size)

    def logp(value: Any, alpha: Any) -> TensorVariable:
        """Give the log density."""
        density = (alpha - 1) * pt.log(value) - 2 * alpha * pt.log1p(value) - log_normaliser(alpha)
        return pt.switch(value > 0, density, -np.inf)


def log_normaliser(alpha: Any) -> TensorVariable:
    """Give log B(α, α)."""
    return 2 * pt.gammaln(alpha) - pt.gammaln(2 * alpha)
