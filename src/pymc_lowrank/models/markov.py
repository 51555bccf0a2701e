"""Recognising Gaussian Markov fields: this package's own, and those of PyMC."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.timeseries import AutoRegressiveRV, RandomWalkRV
from pytensor import scalar
from pytensor.tensor import TensorVariable

from pymc_lowrank.graphs.queries import Dependencies, bare, is_zero, op_of, parameters
from pymc_lowrank.models.fields import AutoregressionRV, GraphFieldRV


class Start(NamedTuple):
    """A normal prior of their own on the first rows, which then have no innovations.

    The mean and the precision broadcast to components x rows, unless the precision `is_matrix`.
    """

    rows: int
    mean: TensorVariable
    precision: TensorVariable
    is_matrix: bool = False


@dataclass(eq=False)
class InTime:
    """An autoregression. With no table of `earlier` points, its lags are 1, 2 and so on.

    If it `has_constant`, that is the first entry of `rho`.
    """

    rho: TensorVariable
    earlier: TensorVariable | None = None
    weights: TensorVariable | None = None
    start: Start | None = None
    has_constant: bool = False

    @property
    def is_shared(self) -> bool:
        """Whether all components have one Q, and no term but that."""
        return self.rho.ndim == 1 and self.start is None

    @property
    def routes(self) -> dict[str, TensorVariable]:
        """The parameters that the step can learn."""
        return {"rho": self.rho} | ({} if self.weights is None else {"weights": self.weights})

    @property
    def fixed(self) -> list[TensorVariable]:
        """The others."""
        return [*self.start[1:3]] if self.start else [self.earlier]


@dataclass(eq=False)
class OnGraph:
    """A conditional autoregression, on the tables of a `GraphField` or on the W of `pm.CAR`."""

    alpha: TensorVariable
    fixed: list[TensorVariable]

    is_shared, start = True, None

    @property
    def routes(self) -> dict[str, TensorVariable]:
        """The parameters that the step can learn."""
        return {"alpha": self.alpha}


class Found(NamedTuple):
    """A field, its mean, and its precision or else its `covariance` across the components."""

    field: InTime | OnGraph
    mean: TensorVariable
    tau: TensorVariable | None
    is_component_first: bool = False
    covariance: TensorVariable | None = None


def match(variable: TensorVariable, graph: Dependencies) -> Found | None:
    """Read a variable as a field."""
    if graph.model.rvs_to_transforms.get(variable, True):
        return None
    op, found = op_of(variable), None
    if isinstance(op, AutoregressionRV | GraphFieldRV):
        _, mean, tau, first, *rest = parameters(variable)
        own = InTime(first, *rest) if isinstance(op, AutoregressionRV) else OnGraph(first, rest)
        found = None if tau.ndim == 2 and not own.is_shared else Found(own, mean, tau)
    elif isinstance(op, pm.CAR.rv_type):
        mean, links, alpha, tau, _ = parameters(variable)
        mean = pt.atleast_2d(mean).T if variable.ndim == 2 and mean.ndim else mean
        if not (alpha.ndim or tau.ndim):
            found = Found(OnGraph(alpha, [links]), mean, tau, True)
    elif isinstance(op, AutoRegressiveRV | RandomWalkRV):
        found = _match_series(variable)
    is_data = found and (found.field.start or not graph.of(found.field.fixed))
    return found if is_data else None


def _match_series(variable: TensorVariable) -> Found | None:
    op, zero = op_of(variable), pt.constant(0.0, dtype="float64")
    if isinstance(op, AutoRegressiveRV):
        rho, sd, first = map(bare, variable.owner.inputs[:3])
        if not isinstance(op_of(first), pm.Normal.rv_type):
            return None
        level, spread = parameters(first)
        own = InTime(rho, None, None, Start(op.ar_order, level, spread**-2.0), op.constant_term)
        return Found(own, zero, sd**-2.0, True)
    first, step = variable.owner.inputs[:2]
    if type(op_of(first)) is not type(op_of(step)):
        return None
    if isinstance(op_of(step), pm.Normal.rv_type):
        (level, spread), (drift, sd) = parameters(first), parameters(step)
        start = Start(1, pt.atleast_1d(level)[:, None], pt.atleast_1d(spread)[:, None] ** -2.0)
        rho = pt.stack([drift + zero, pt.ones_like(drift + zero)], axis=-1)
        return Found(InTime(rho, None, None, start, True), zero, sd**-2.0, True)
    if isinstance(op_of(step), pm.MvNormal.rv_type) and variable.ndim == 2:
        (level, spread), (drift, covariance) = parameters(first), parameters(step)
        start = Start(1, level[:, None], pt.linalg.inv(spread), True)
        if is_zero(drift):
            return Found(
                InTime(pt.constant(np.ones(1)), None, None, start), zero, None, False, covariance
            )
    return None


def factors_of(product: TensorVariable) -> list[Any]:
    """Split a product into its `bare` factors."""
    product = bare(product)
    if not isinstance(op_of(product), scalar.Mul):
        return [product]
    return [factor for part in product.owner.inputs for factor in factors_of(part)]
