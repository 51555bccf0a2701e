"""Questions about a model's graph, asked without compiling anything."""

from collections.abc import Iterable
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor import scalar
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import equal_computations
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import get_underlying_scalar_constant_value
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.exceptions import NotScalarConstantError

_WHOLE_SUPPORT = "log", "logodds", "simplex", "ball", "cholesky-cov"


def op_of(variable: TensorVariable) -> Any:
    """Return the operation that made a variable, looking inside Elemwise and Blockwise."""
    op = variable.owner and variable.owner.op
    return op.scalar_op if isinstance(op, Elemwise) else getattr(op, "core_op", op)


def parameters(variable: TensorVariable) -> list[TensorVariable]:
    """List a random variable's parameters, `bare`."""
    return [bare(parameter) for parameter in variable.owner.op.dist_params(variable.owner)]


def bare(variable: TensorVariable) -> TensorVariable:
    """Remove copies and broadcasting along leading axes, which change no value."""
    op = op_of(variable)
    if isinstance(op, scalar.Identity | scalar.Second) or _is_view(op):
        return bare(variable.owner.inputs[-1])
    return variable


def _is_view(op: Any) -> bool:
    return (isinstance(op, DimShuffle) and op.is_left_expand_dims) or isinstance(op, ViewOp)


def summands(variable: TensorVariable) -> list[TensorVariable]:
    """Split a sum into its `bare` terms."""
    variable = bare(variable)
    if isinstance(op_of(variable), scalar.Add):
        return [term for part in variable.owner.inputs for term in summands(part)]
    if isinstance(op_of(variable), scalar.Sub):
        kept, taken = variable.owner.inputs
        return [*summands(kept), -taken]
    return [variable]


def is_zero(term: TensorVariable) -> bool:
    """Tell a constant that is zero throughout, such as the start of Python's `sum`."""
    try:
        return get_underlying_scalar_constant_value(term) == 0
    except NotScalarConstantError:
        return isinstance(op_of(term), scalar.Neg) and is_zero(term.owner.inputs[0])


def same(first: TensorVariable, second: TensorVariable) -> bool:
    """Tell whether two expressions are one computation, or two distributions one distribution."""
    first, second = bare(first), bare(second)
    if first is second:
        return True
    if hasattr(op_of(first), "dist_params"):
        # Named variables are compared by identity, since two with equal priors still differ.
        unnamed = second.name is None and type(op_of(first)) is type(op_of(second))
        return unnamed and all(map(same, parameters(first), parameters(second)))
    return equal_computations([first], [second])


class Dependencies:
    """Which variables enter which terms of a model's log density."""

    def __init__(self, model: pm.Model) -> None:
        self.model = model
        self._random = set(model.basic_RVs)
        self._parents = {rv: self.of(rv.owner.inputs) for rv in model.basic_RVs}
        self._parents |= {potential: self.of([potential]) for potential in model.potentials}

    def of(self, expressions: Iterable[TensorVariable]) -> set[TensorVariable]:
        """Find the random variables that expressions are computed from."""
        return self._random.intersection(ancestors(list(expressions), blockers=self._random))

    def children(self, variable: TensorVariable) -> list[TensorVariable]:
        """List the random variables and potentials that a variable enters."""
        return [term for term, parents in self._parents.items() if variable in parents]

    def is_plain(self, variable: TensorVariable, distribution: Any) -> bool:
        """Tell a free variable of a distribution, with no transform that narrows its support."""
        if variable not in self.model.free_RVs or not isinstance(
            op_of(variable), distribution.rv_type
        ):
            return False
        transform = self.model.rvs_to_transforms[variable]
        return transform is None or transform.name in _WHOLE_SUPPORT


def ascending(first: TensorVariable, steps: TensorVariable) -> TensorVariable:
    """Climb from `first` by positive steps."""
    return first + pt.concatenate([pt.zeros(1), pt.cumsum(steps)])
