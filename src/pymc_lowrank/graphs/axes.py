"""Telling whether the slices of a variable along one axis stay apart in some expressions."""

from collections.abc import Callable, Sequence
from typing import Any

import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor import scalar
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import Alloc, Join
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from pytensor.tensor.special import LogSoftmax, Softmax
from pytensor.tensor.subtensor import IncSubtensor, Subtensor

from pymc_lowrank.graphs.queries import bare, op_of

# Stands for the axis of a value in which the slices have met.
_MIXED = -1


def kept_axes(
    terms: Sequence[TensorVariable], variable: TensorVariable, axis: int
) -> list[int] | None:
    """Find each term's axis along which slice i depends on slice i of the variable alone.

    It is None if any term has no such axis, or that cannot be told. Parameter checks are ignored.
    """
    found = _follow(terms, {variable: axis})
    kept = [found.get(term, _MIXED) for term in terms]
    return None if _MIXED in kept or variable.type.broadcastable[axis] else kept


def _follow(outputs: Sequence[Any], found: dict[Any, int]) -> dict[Any, int]:
    for node in toposort(outputs, blockers=list(found)):
        inputs = (
            node.inputs[:1]
            if isinstance(node.op, CheckAndRaise | CheckParameterValue)
            else node.inputs
        )
        axes = {i: found[part] for i, part in enumerate(inputs) if part in found}
        if not axes or isinstance(node.op, Shape | Shape_i):
            continue
        if isinstance(node.op, OpFromGraph):
            inner = _follow(
                node.op.inner_outputs, {node.op.inner_inputs[i]: a for i, a in axes.items()}
            )
            pairs = zip(node.outputs, node.op.inner_outputs, strict=True)
            found |= {outer: inner[own] for outer, own in pairs if own in inner}
            continue
        moved = {_MIXED if axis == _MIXED else _moved(node, i, axis) for i, axis in axes.items()}
        found |= dict.fromkeys(node.outputs, moved.pop() if len(moved) == 1 else _MIXED)
    return found


def _moved(node: Apply, position: int, axis: int) -> int:
    """Follow an axis of one of a node's inputs to its outputs."""
    op, ndim = node.op, node.inputs[position].ndim
    if isinstance(op, Elemwise | ViewOp | SpecifyShape | CheckAndRaise):
        return axis
    if isinstance(op, DimShuffle) and axis in op.new_order:
        return op.new_order.index(axis)
    if isinstance(op, Alloc) and position == 0:
        return axis + node.outputs[0].ndim - ndim
    if isinstance(op, Blockwise) and axis < op.batch_ndim(node):
        return axis
    if isinstance(getattr(op, "core_op", op), Dot) and axis == ndim - 2 + position:
        return axis
    if isinstance(op, CAReduce | CumOp | Softmax | LogSoftmax | Join) and op.axis is not None:
        along = [own % ndim for own in (op.axis if isinstance(op.axis, tuple) else [op.axis])]
        if axis not in along:
            return axis - sum(own < axis for own in along) * isinstance(op, CAReduce)
    if isinstance(op, Subtensor | IncSubtensor) and node.outputs[0].ndim >= ndim - 1:
        is_whole = all(index == slice(None) for index in op.idx_list[: axis + 1])
        is_aligned = position == 0 or ndim == node.outputs[0].ndim - sum(
            not isinstance(index, slice) for index in op.idx_list
        )
        return axis if is_whole and is_aligned else _MIXED
    return _MIXED


def unsummed(term: TensorVariable) -> list[TensorVariable]:
    """Write a total as the arrays that it is the sum of."""
    term = bare(term)
    op, inputs = op_of(term), term.owner.inputs if term.owner else []
    if isinstance(op, Sum):
        return unsummed(inputs[0])
    if term.ndim:
        return [term]
    if isinstance(op, scalar.Add | scalar.Sub | scalar.Neg):
        signs = (
            [-1]
            if len(inputs) == 1
            else [1, -1]
            if isinstance(op, scalar.Sub)
            else [1] * len(inputs)
        )
        return [
            sign * own for sign, part in zip(signs, inputs, strict=True) for own in unsummed(part)
        ]
    if isinstance(op, scalar.Mul | scalar.TrueDiv):
        for i, part in enumerate(inputs[: 1 if isinstance(op, scalar.TrueDiv) else None]):
            if (parts := unsummed(part))[0].ndim:
                return [term.owner.op(*inputs[:i], own, *inputs[i + 1 :]) for own in parts]
    return [term]


def with_checks(terms: list[TensorVariable], restate: Callable[..., Any]) -> list[TensorVariable]:
    """Restate PyMC's parameter checks, which would raise for a whole batch, and drop copies."""
    new: dict[Any, Any] = {}
    for node in toposort(terms):
        inputs = [new.get(part, part) for part in node.inputs]
        if isinstance(node.op, CheckParameterValue):
            outputs = [restate(inputs[0], pt.all(inputs[1:]))]
        elif isinstance(node.op, ViewOp) or (isinstance(node.op, Alloc) and _keeps_shape(node)):
            outputs = inputs[:1]
        else:
            outputs = node.clone_with_new_inputs(inputs, strict=False).outputs
        new |= zip(node.outputs, outputs, strict=True)
    return [new.get(term, term) for term in terms]


def _keeps_shape(node: Apply) -> bool:
    return node.inputs[0].type.broadcastable == node.outputs[0].type.broadcastable
