"""Evaluating small PyTensor graphs with NumPy.

The step needs a dozen expressions of a few operations each. Compiling them would take longer than
most fits do, and this way they can be shared between threads.
"""

import importlib
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial, reduce
from operator import itemgetter
from typing import Any

import numpy as np
import pymc as pm
from pymc.initial_point import make_initial_point_expression
from pymc.pytensorf import find_rng_nodes, replace_rng_nodes, reseed_rngs
from pytensor import scalar
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.raise_op import Assert
from pytensor.tensor import TensorType
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from pytensor.tensor.math import Dot, Max, Sum
from scipy import linalg

type Values = Mapping[Any, Any]


class Formula:
    """A function from named values to the values of some expressions.

    What depends on constants and data alone is computed once, here.

    Parameters
    ----------
    outputs : sequence of variables
    inputs : collection of variables, optional
        Variables to look up by name, beside those that nothing computes.
    """

    def __init__(self, outputs: Sequence[Variable], inputs: Collection[Variable] = ()) -> None:
        slots: dict[Variable, int] = {}
        self._values: list[Any] = []
        self._inputs: list[tuple[int, Any]] = []
        self._steps: list[tuple[Callable[..., Any], list[int], int]] = []

        def new_slot(value: Any = None) -> int:
            self._values.append(value)
            return len(self._values) - 1

        def slot(variable: Variable) -> int:
            if variable not in slots:
                slots[variable] = new_slot()
                if isinstance(variable, SharedVariable):
                    self._values[-1] = variable.get_value(borrow=True)
                elif isinstance(variable, Constant):
                    self._values[-1] = variable.data
                else:
                    self._inputs.append((slots[variable], variable.name or variable))
                    varying.add(slots[variable])
            return slots[variable]

        def add(function: Callable[..., Any], arguments: list[int]) -> int:
            if varying.isdisjoint(arguments):
                with np.errstate(all="ignore"):
                    return new_slot(function(*(self._values[i] for i in arguments)))
            self._steps.append((function, arguments, new_slot()))
            varying.add(len(self._values) - 1)
            return len(self._values) - 1

        varying: set[int] = set()
        done: dict[tuple, list[int]] = {}
        for node in toposort(outputs, blockers=inputs):
            arguments = [slot(variable) for variable in node.inputs]
            if (key := (node.op, *arguments)) not in done:
                if direct := _direct(node):
                    done[key] = [add(direct, arguments)]
                else:
                    together = add(_general(node), arguments)
                    done[key] = [add(itemgetter(i), [together]) for i in range(len(node.outputs))]
            slots.update(zip(node.outputs, done[key], strict=True))
        self._outputs = [slot(variable) for variable in outputs]
        needed = {*self._outputs, *(i for _, arguments, _ in self._steps for i in arguments)}
        self._values = [value if i in needed else None for i, value in enumerate(self._values)]

    @property
    def inputs(self) -> set[Any]:
        """The names of the values that the outputs depend on."""
        return {name for _, name in self._inputs}

    def __call__(self, given: Values) -> list[Any]:
        """Evaluate the outputs. They may be views of inputs or constants: do not write to them."""
        values = self._values.copy()
        for slot, name in self._inputs:
            values[slot] = given[name]
        for function, arguments, slot in self._steps:
            values[slot] = function(*map(values.__getitem__, arguments))
        return [values[slot] for slot in self._outputs]

    def one(self, given: Values) -> Any:
        """Evaluate the only output."""
        return self(given)[0]


def _reduce(function: np.ufunc, axes: Any, value: Any) -> Any:
    # NumPy is slow along a short last axis, such as that of a mixture's components.
    if np.size(value) > 1000 and axes == (value.ndim - 1,) and 1 < value.shape[-1] <= 4:
        return reduce(function, np.moveaxis(value, -1, 0))
    return function.reduce(value, axis=axes)


def _solve_each(op: SolveTriangular, matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Solve one triangular system for many vectors in one call."""
    options = {"lower": op.lower, "unit_diagonal": op.unit_diagonal, "check_finite": False}
    square, flat = matrix.reshape(matrix.shape[-2:]), vectors.reshape(-1, vectors.shape[-1])
    return linalg.solve_triangular(square, flat.T, **options).T.reshape(vectors.shape)


def _direct(node: Apply) -> Callable[..., Any] | None:
    """Find the NumPy function for a node with one output, if it has one."""
    op, dtype = node.op, getattr(node.outputs[0], "dtype", None)
    if isinstance(op, DimShuffle):
        order = [*op.shuffle, *op.drop]
        index = (
            *(None if axis == "x" else slice(None) for axis in op.new_order),
            *[0] * len(op.drop),
        )
        if order == sorted(order):
            return lambda value: np.asarray(value)[index]
        return lambda value: value.transpose(order)[index]
    if isinstance(op, ViewOp):
        return lambda value: value
    # PyMC gives a multivariate random walk a false check of a length that it never uses.
    if isinstance(op, Assert) and op.msg.startswith("support_shape"):
        return lambda value, *_: value
    if isinstance(op, Sum) and node.inputs[0].dtype == dtype:
        return partial(_reduce, np.add, op.axis)
    if isinstance(op, Max):
        return partial(_reduce, np.maximum, op.axis)
    if isinstance(op, Blockwise) and isinstance(op.core_op, SolveTriangular):
        is_shared = all(node.inputs[0].type.broadcastable[:-2])
        return partial(_solve_each, op.core_op) if is_shared and op.core_op.b_ndim == 1 else None
    if isinstance(getattr(op, "core_op", op), Dot):
        return np.matmul
    if not isinstance(op, Elemwise) or len(node.outputs) > 1:
        return None
    if isinstance(op.scalar_op, scalar.Cast | scalar.Identity):
        return partial(np.asarray, dtype=dtype)
    if isinstance(op.scalar_op, scalar.Second):
        return lambda shaped, value: np.broadcast_arrays(shaped, value)[1]
    if not (specification := getattr(op.scalar_op, "nfunc_spec", None)):
        return None
    module, _, name = specification[0].rpartition(".")
    function = getattr(importlib.import_module(module or "numpy"), name)
    if len(node.inputs) != specification[1]:
        function = partial(lambda pairwise, *values: reduce(pairwise, values), function)
    if dtype == "bool" or any(variable.dtype == dtype for variable in node.inputs):
        return function
    # NumPy would take the log of an int8 in half precision.
    return lambda *values: function(*(np.asarray(value, dtype) for value in values))


def _general(node: Apply) -> Callable[..., Sequence[Any]]:
    """Run a node's own Python implementation, going round those that would compile one."""
    op = node.op
    if isinstance(op, OpFromGraph):
        inner, keys = Formula(op.inner_outputs), [v.name or v for v in op.inner_inputs]
        return lambda *values: inner(dict(zip(keys, values, strict=True)))
    if isinstance(op, Blockwise):
        batch = op.batch_ndim(node)
        cores = [TensorType(v.dtype, v.type.shape[batch:])() for v in node.inputs]
        core = _general(op.core_op.make_node(*cores))
        if not batch:
            return core
        if len(node.outputs) == 1:
            looped = np.vectorize(lambda *values: core(*values)[0], signature=op.signature)
            return lambda *values: [looped(*values)]
        return np.vectorize(lambda *values: tuple(core(*values)), signature=op.signature)

    def perform(*values: Any) -> list[Any]:
        storage: list[list[Any]] = [[None] for _ in node.outputs]
        arrays = [np.asarray(v) if isinstance(v, float | np.generic) else v for v in values]
        op.perform(node, arrays, storage)
        return [cell[0] for cell in storage]

    return perform


def start_point(model: pm.Model, random_seed: Any = 0) -> dict[str, np.ndarray]:
    """Compute ``model.initial_point(random_seed)`` without compiling it."""
    expressions = make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies=model.rvs_to_initial_values,
        return_transformed=True,
    )
    # With initval="prior" a start is drawn. The model's own generators are left as they are.
    expressions = replace_rng_nodes(expressions)
    reseed_rngs(find_rng_nodes(expressions), random_seed)
    names = (model.rvs_to_values[variable].name for variable in model.free_RVs)
    return dict(zip(names, map(np.array, Formula(expressions)({})), strict=True))
