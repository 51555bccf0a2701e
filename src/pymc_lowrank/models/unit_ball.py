"""The uniform distribution on the unit ball."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import Distribution, SymbolicRandomVariable, _support_point
from pymc.distributions.shape_utils import get_support_shape_1d, rv_size_is_none
from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import _logprob
from pymc.logprob.transforms import Transform
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.utils import normalize_size_param

# Keeps the transform's ratios, and their gradients, finite at the centre.
_TINY = 1e-100


def _squared_norm(value: TensorVariable) -> TensorVariable:
    return pt.sum(value * value, axis=-1, keepdims=True) + _TINY


class UnitBallTransform(Transform):
    """Maps y to the point of the ball in its direction with squared norm 1 - exp(-|y|²)."""

    name = "ball"
    ndim_supp = 1

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """Leave the ball."""
        norm = _squared_norm(value)
        return value * pt.sqrt(-pt.log1p(-norm) / norm)

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """Enter the ball."""
        norm = _squared_norm(value)
        return value * pt.sqrt(-pt.expm1(-norm) / norm)

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        """Give the log of the volume that `backward` leaves of a unit volume."""
        norm = _squared_norm(value)[..., 0]
        return (value.shape[-1] - 2) / 2 * pt.log(-pt.expm1(-norm) / norm) - norm


class UnitBallRV(SymbolicRandomVariable):
    """The random variable behind `UnitBall`."""

    name = "unit_ball"
    extended_signature = "[rng],[size],()->[rng],(n)"
    _print_name = ("UnitBall", "\\operatorname{UnitBall}")

    @classmethod
    def rv_op(cls, n: Any, *, size: Any = None, rng: Any = None) -> Any:
        """Drop two coordinates of a uniform point on the sphere in n + 2 dimensions."""
        n, rng, size = pt.as_tensor(n), normalize_rng_param(rng), normalize_size_param(size)
        length = n.ravel()[0] if n.ndim else n
        batch = () if rv_size_is_none(size) else tuple(size)
        next_rng, normal = pm.Normal.dist(shape=(*batch, length + 2), rng=rng, return_next_rng=True)
        point = (normal / pt.sqrt(_squared_norm(normal)))[..., :-2]
        return cls(inputs=[rng, size, n], outputs=[next_rng, point])(rng, size, n)


class UnitBall(Distribution):
    """Vectors uniform on the unit ball, which lies along the last axis.

    Parameters
    ----------
    n : int, optional
        The dimension of the ball, if neither `dims` nor `shape` gives it.

    Examples
    --------
    >>> pm.draw(UnitBall.dist(shape=(3, 50)), random_seed=1).shape
    (3, 50)
    """

    rv_type = UnitBallRV
    rv_op = UnitBallRV.rv_op

    def __new__(cls, name: str, n: Any = None, **kwargs: Any) -> Any:
        """Add the variable to the current model."""
        n = get_support_shape_1d(n, dims=kwargs.get("dims"), observed=kwargs.get("observed"))
        return super().__new__(cls, name, n=n, **kwargs)

    @classmethod
    def dist(cls, n: Any = None, **kwargs: Any) -> TensorVariable:
        """Make the variable outside any model."""
        n = get_support_shape_1d(n, shape=kwargs.get("shape"))
        if n is None:
            raise ValueError("UnitBall needs its dimension: pass n, shape or dims.")
        return super().dist([pt.as_tensor(n).astype("int64")], **kwargs)


@_logprob.register(UnitBallRV)
def _logp(op: UnitBallRV, values: Any, *inputs: Any, **kwargs: Any) -> TensorVariable:
    (value,) = values
    half = value.shape[-1] / 2
    log_volume = half * np.log(np.pi) - pt.gammaln(half + 1)
    return pt.switch(_squared_norm(value)[..., 0] <= 1, -log_volume, -np.inf)


@_support_point.register(UnitBallRV)
def _centre(op: UnitBallRV, rv: TensorVariable, *inputs: Any) -> TensorVariable:
    return pt.zeros_like(rv)


@_default_transform.register(UnitBallRV)
def _transform(op: UnitBallRV, rv: TensorVariable) -> Transform:
    return UnitBallTransform()
