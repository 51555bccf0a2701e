"""Small expressions as plain data, so that a trace can compute them again without its model.

A recipe is a variable's name, or a list of an operation's name and its arguments. Only NumPy's and
SciPy's ufuncs and the operations listed here can be named, so a recipe cannot run code.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import pymc as pm
from pytensor import scalar
from pytensor.compile.ops import ViewOp
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import Join
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.subtensor import Subtensor, get_idx_list
from scipy import special

from pymc_lowrank.graphs.evaluation import Formula
from pymc_lowrank.graphs.queries import op_of

type Recipe = str | list[Any]

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "constant": np.array,
    "shuffle": lambda how, x: np.expand_dims(
        np.transpose(x, how[0]).squeeze(tuple(how[1])), how[2]
    ),
    "sum": lambda axes, x: np.sum(x, axes if axes is None else tuple(axes)),
    "cumsum": lambda axis, x: np.cumsum(x, axis),
    "join": lambda axis, *parts: np.concatenate(parts, axis),
    "index": lambda at, x: x[tuple(slice(*i) if isinstance(i, list) else i for i in at)],
}
_UFUNCS = {k: v for k, v in (vars(special) | vars(np)).items() if isinstance(v, np.ufunc)}


def write(expression: TensorVariable, model: pm.Model, expand: bool = False) -> Recipe | None:
    """Write an expression of a model's named variables, or None if it is not simple enough.

    With `expand`, a Deterministic is written as what it is made of, and not as its name.
    """
    if model.named_vars.get(expression.name) is expression and not expand:
        return expression.name
    if set(model.basic_RVs).isdisjoint(ancestors([expression])):
        return ["constant", _constant(expression)]
    op, inputs = op_of(expression), expression.owner.inputs
    if isinstance(op, scalar.Identity | scalar.Cast | ViewOp) and expression.dtype == "float64":
        return write(inputs[0], model)
    head: list[Any]
    if isinstance(op, DimShuffle):
        kept = len(op.shuffle)
        head = ["shuffle", [[*op.shuffle, *op.drop], [*range(kept, inputs[0].ndim)], op.augment]]
    elif isinstance(op, Sum) or (isinstance(op, CumOp) and op.mode == "add"):
        head = ["sum" if isinstance(op, Sum) else "cumsum", op.axis]
    elif isinstance(op, Join):
        head = ["join", op.axis]
    elif isinstance(op, Subtensor) and set(model.basic_RVs).isdisjoint(ancestors(inputs[1:])):
        head, inputs = ["index", _constant(get_idx_list(inputs, op.idx_list))], inputs[:1]
    else:
        ufunc = ("matmul",) if isinstance(op, Dot) else getattr(op, "nfunc_spec", None) or ("",)
        head = [ufunc[0].rpartition(".")[2], None]
    arguments = [write(part, model) for part in inputs]
    return head + arguments if head[0] in _OPERATIONS | _UFUNCS and all(arguments) else None


def _constant(value: Any) -> Any:
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    if isinstance(value, tuple):
        return [_constant(part) for part in value]
    return np.asarray(Formula([value]).one({})).tolist() if hasattr(value, "owner") else value


def names(recipe: Recipe) -> set[str]:
    """Name the variables that a recipe reads."""
    return {recipe} if isinstance(recipe, str) else set().union(*map(names, recipe[2:]))


def evaluate(recipe: Recipe, values: dict[str, np.ndarray]) -> np.ndarray:
    """Compute a recipe from one value of each variable."""
    if isinstance(recipe, str):
        return values[recipe]
    name, setting, *parts = recipe
    arguments = [evaluate(part, values) for part in parts]
    if name in _OPERATIONS:
        return _OPERATIONS[name](setting, *arguments)
    return reduce(_UFUNCS[name], arguments) if len(parts) > 1 else _UFUNCS[name](*arguments)
