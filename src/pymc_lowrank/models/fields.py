"""Gaussian Markov fields: rows that resemble their neighbours in time, or in a graph.

A value has a row for each point. It is a vector, or a matrix with a column for each component. The
precision is Q ⊗ `tau`, where Q is sparse and `tau` is a number, a diagonal or a matrix.
"""

from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import Distribution, SymbolicRandomVariable, _support_point
from pymc.distributions.shape_utils import _change_dist_size, shape_from_dims
from pymc.logprob.abstract import _logprob
from pymc.model import modelcontext
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.tensor import TensorVariable
from scipy import sparse
from scipy.sparse.linalg import splu

from pymc_lowrank.data.neighbours import Graph, read_graph
from pymc_lowrank.data.times import regular_lags
from pymc_lowrank.kernels.fields import unwind


def order_of(earlier: np.ndarray) -> np.ndarray:
    """List the points so that each comes after those that it is regressed on."""
    if (earlier < np.arange(len(earlier))[:, None]).all():
        return np.arange(len(earlier))
    sorter = TopologicalSorter({t: own[own >= 0].tolist() for t, own in enumerate(earlier)})
    try:
        return np.array([*sorter.static_order()])
    except CycleError:
        raise ValueError("In `lags`, a point is among its own predecessors.") from None


class _Colouring(Op):
    """Turns white noise into a field whose `tau` is one. A subclass has the `colour` itself."""

    __props__ = ()

    def make_node(self, noise: Any, *parameters: Any) -> Apply:
        return Apply(self, [noise, *parameters], [noise.type()])

    def perform(self, node: Apply, inputs: list, outputs: list) -> None:
        outputs[0][0] = self.colour(*inputs)


class _Unwind(_Colouring):
    @staticmethod
    def colour(noise: np.ndarray, rho: Any, earlier: Any, weights: Any) -> np.ndarray:
        values = np.array(noise / np.sqrt(weights)[:, None], order="C")
        unwind(order_of(earlier), earlier, np.array(np.atleast_2d(rho).T, order="C"), values)
        return values


class _Spread(_Colouring):
    @staticmethod
    def colour(noise: np.ndarray, alpha: Any, edges: Any, weights: Any, _: Any) -> np.ndarray:
        links = Graph(edges, weights, len(noise)).matrix()
        precision = (sparse.eye_array(len(noise)) - alpha * links).tocsc()
        # With no pivoting this is L·D·Lᵀ in another order, and Q⁻¹L√D has the right covariance.
        factor = splu(precision, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
        root = factor.L @ (np.sqrt(factor.U.diagonal())[:, None] * noise)
        return factor.solve(root[factor.perm_r])


class FieldRV(SymbolicRandomVariable):
    """A field, with the inputs rng, zeros of its shape, mu and tau, and then those of its Q."""

    colour: type[_Colouring]

    @classmethod
    def rv_op(cls, *parameters: Any, size: Any = None) -> TensorVariable:
        """Colour white noise along the points, and then across the components."""
        inputs = [pt.random.shared_rng(seed=None), *map(pt.as_tensor, parameters)]
        rng, zeros, mu, tau, *own = inner = [variable.type() for variable in inputs]
        next_rng, noise = rng.normal(size=_columns(zeros).shape)
        noise = cls.colour()(noise, *own)
        if tau.ndim == 2:
            noise = pt.linalg.solve_triangular(pt.linalg.cholesky(tau).T, noise.T, lower=False).T
        else:
            noise = noise / pt.sqrt(tau)
        value = pt.specify_shape(mu + (noise if zeros.ndim == 2 else noise[:, 0]), zeros.shape)
        cores = [",".join(f"a{i}_{k}" for k in range(p.ndim)) for i, p in enumerate(inputs[1:])]
        signature = f"[rng],({'),('.join(cores)})->[rng],({cores[0]})"
        return cls(inner, [next_rng, value], extended_signature=signature)(*inputs)

    @staticmethod
    def halves(gaps: TensorVariable, *own: Any) -> tuple[Any, Any, TensorVariable]:
        """Give A and B for which AᵀB is gapsᵀ·Q·gaps, and the log determinant of Q."""
        raise NotImplementedError


def _columns(value: TensorVariable) -> TensorVariable:
    return value if value.ndim == 2 else value[:, None]


@_logprob.register(FieldRV)
def _logp(op: FieldRV, values: Any, rng: Any, zeros: Any, *given: Any, **_: Any) -> TensorVariable:
    (mu, tau, *own), (value,) = given, values
    count, width = (gaps := _columns(value - mu)).shape
    left, right, log_determinant = op.halves(gaps, *own)
    if tau.ndim == 2:
        roots, left = pt.diagonal(pt.linalg.cholesky(tau)), left @ tau
    else:
        roots, left = pt.sqrt(tau) * pt.ones(width), left * tau
    density = count * pt.log(roots).sum() + width * log_determinant / 2 - (left * right).sum() / 2
    density -= count * width * np.log(2 * np.pi) / 2
    return check_parameters(density, ~pt.isnan(density), msg="tau and Q positive definite")


@_support_point.register(FieldRV)
def _mean(op: FieldRV, rv: Any, rng: Any, zeros: Any, mu: Any, *_: Any) -> TensorVariable:
    return zeros + mu


@_change_dist_size.register(FieldRV)
def _keep_size(op: FieldRV, rv: TensorVariable, new_size: Any, expand: bool = False) -> Any:
    if len(tuple(new_size)):
        raise NotImplementedError("A field has a row for each point, and no batch dimensions.")
    return rv


class AutoregressionRV(FieldRV):
    """The random variable behind `Autoregression`."""

    name, colour = "autoregression", _Unwind
    _print_name = ("Autoregression", "\\operatorname{Autoregression}")

    @staticmethod
    def halves(gaps: TensorVariable, *own: Any) -> tuple[Any, Any, TensorVariable]:
        """Give the innovations, with their weights and without."""
        rho, earlier, weights = own
        before = gaps[earlier] * (earlier >= 0)[..., None]
        steps = gaps - (before * pt.atleast_2d(rho).T).sum(axis=1)
        return weights[:, None] * steps, steps, pt.log(weights).sum()


class GraphFieldRV(FieldRV):
    """The random variable behind `GraphField`."""

    name, colour = "graph_field", _Spread
    _print_name = ("GraphField", "\\operatorname{GraphField}")

    @staticmethod
    def halves(gaps: TensorVariable, *own: Any) -> tuple[Any, Any, TensorVariable]:
        """Give a line for each point, and then one for each edge."""
        alpha, edges, weights, eigenvalues = own
        left = pt.concatenate([gaps, -2 * alpha * weights[:, None] * gaps[edges[:, 0]]])
        right = pt.concatenate([gaps, gaps[edges[:, 1]]])
        return left, right, pt.log1p(-alpha * eigenvalues).sum()


class _Field(Distribution):
    """What the two distributions share: a shape that is given, and not broadcast."""

    def __new__(cls, name: str, *args: Any, **kwargs: Any) -> Any:
        """Add the variable to the current model."""
        if "shape" not in kwargs:
            dims = (kwargs["dims"],) if isinstance(kwargs["dims"], str) else kwargs["dims"]
            kwargs["shape"] = shape_from_dims(dims, modelcontext(None))
        return super().__new__(cls, name, *args, **kwargs)

    @classmethod
    def _of(cls, shape: Any, mu: Any, tau: Any, *own: Any) -> TensorVariable:
        mu, tau = (pt.as_tensor(part).astype("float64") for part in (mu, tau))
        return super().dist([pt.zeros(shape), mu, tau, *own])


class Autoregression(_Field):
    """Rows in time: each is a regression on earlier rows, plus a normal innovation.

    Unlike `pm.AR` it takes any lags, such as those of seasons, and time is its first axis.

    Parameters
    ----------
    rho : tensor
        A coefficient for each lag, or components x lags. ``[1.0]`` is a random walk.
    lags : list of int, or array
        The lags, 1, 2 and so on by default. One that reaches before the start is taken as 1. Or a
        table of points x lags with the position of each earlier point, and -1 for none.
    mu : tensor
        What the rows return to.
    tau : tensor
        The precision of an innovation: a number, one for each component, or a matrix.
    weights : tensor
        A multiplier of `tau` for each point. Gamma variables give heavy-tailed steps, and a small
        first one leaves the start free.

    Examples
    --------
    >>> import pymc as pm
    >>> weekly = Autoregression.dist([0.5, 0.4], lags=[1, 7], shape=(30, 2))
    >>> pm.draw(weekly, mode="FAST_COMPILE").shape
    (30, 2)
    """

    rv_type = AutoregressionRV
    rv_op = AutoregressionRV.rv_op

    @classmethod
    def dist(
        cls, rho: Any, lags: Any = None, mu: Any = 0.0, tau: Any = 1.0, weights: Any = 1.0, *,
        shape: Any,
    ) -> TensorVariable:  # fmt: skip
        """Make the variable outside any model."""
        rho, weights = (pt.as_tensor(part).astype("float64") for part in (rho, weights))
        count = pt.as_tensor(shape, ndim=1)[0]
        if lags is None or np.ndim(lags) == 1:
            width = int(rho.shape[-1].eval(mode="FAST_COMPILE"))
            lags = range(1, width + 1) if lags is None else lags
            if len(lags) != width or min(lags) < 1:
                raise ValueError(f"rho needs {width} lags, each 1 or more, and got {[*lags]}.")
            lags = regular_lags(int(count.eval(mode="FAST_COMPILE")), lags)
        return cls._of(
            shape, mu, tau, rho, lags, weights if weights.ndim else weights * pt.ones(count)
        )


class GraphField(_Field):
    """Rows on a graph: a conditional autoregression that, unlike `pm.CAR`, allows lone points.

    Q is I - α·A, where A is the adjacency matrix with each entry divided by the square root of its
    two ends' degrees. Given its neighbours, every row has the precision `tau`.

    Parameters
    ----------
    graph : array or sparse matrix
        The adjacency matrix.
    alpha : tensor
        From 0, for independent rows, up to but not including 1.
    mu, tau : tensor
        As for `Autoregression`.
    """

    rv_type = GraphFieldRV
    rv_op = GraphFieldRV.rv_op

    @classmethod
    def dist(
        cls, graph: Any, alpha: Any, mu: Any = 0.0, tau: Any = 1.0, *, shape: Any
    ) -> TensorVariable:
        """Make the variable outside any model."""
        if not isinstance(graph, tuple):
            graph = read_graph(graph, range(graph.shape[0]), "graph").normalised().tables()
        return cls._of(shape, mu, tau, pt.as_tensor(alpha).astype("float64"), *graph)
