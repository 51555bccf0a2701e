"""A vector type for Numba, as wide as this CPU's registers.

Arrays are flat and offsets count elements. Nothing checks bounds: callers pad their buffers.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import DTypeLike

# Numba keys its cache by the same feature string, so cached kernels always match this width.
_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()
VECTOR_BYTES = 64 if "+avx512f" in _FEATURES else 32
FUSE = ("contract",)


def lanes_of(dtype: DTypeLike) -> int:
    """Count the elements of `dtype` in one vector."""
    return VECTOR_BYTES // np.dtype(dtype).itemsize


def aligned_zeros(size: int, dtype: DTypeLike) -> np.ndarray:
    """Allocate a flat array that starts on a cache line."""
    raw = np.zeros(size * np.dtype(dtype).itemsize + 64, np.uint8)
    start = -raw.__array_interface__["data"][0] % 64
    return raw[start : start + raw.size - 64].view(dtype)


def stride_of(width: int, dtype: DTypeLike) -> int:
    """Round a row's length up to a whole number of vectors."""
    lanes = lanes_of(dtype)
    return max(-(-width // lanes), 1) * lanes


def padded(matrix: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Copy a matrix so that each row is a whole number of aligned vectors."""
    count, width = matrix.shape
    lanes, stride = lanes_of(dtype), stride_of(width, dtype)
    # The spare vectors let a tile read past the last row.
    result = aligned_zeros(count * stride + 2 * lanes, dtype)[: count * stride].reshape(-1, stride)
    result[:, :width] = matrix
    return result


class Vector(types.Type):
    """The Numba type of one register of floats."""

    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        self.lanes = VECTOR_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype}x{self.lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


class Emitter:
    """Writes LLVM instructions on vectors of one element type."""

    def __init__(self, context: Any, builder: ir.IRBuilder, dtype: types.Float) -> None:
        self.context, self.builder = context, builder
        self.lanes = Vector(dtype).lanes
        self.type = context.get_value_type(Vector(dtype))
        self.suffix = f"v{self.lanes}f{dtype.bitwidth}"

    def data(self, array_type: types.Array, array: Any) -> Any:
        """Point at an array's first element."""
        return self.context.make_array(array_type)(self.context, self.builder, array).data

    def at(self, pointer: Any, offset: Any) -> Any:
        """Advance a pointer by a constant or a computed offset."""
        offset = cgutils.intp_t(offset) if isinstance(offset, int) else offset
        return self.builder.gep(pointer, [offset], inbounds=True)

    def load(self, pointer: Any) -> Any:
        """Read a vector."""
        return self.builder.load(self.builder.bitcast(pointer, self.type.as_pointer()), align=4)

    def store(self, pointer: Any, vector: Any) -> None:
        """Write a vector."""
        self.builder.store(vector, self.builder.bitcast(pointer, self.type.as_pointer()), align=4)

    def shuffle(self, first: Any, second: Any, picks: list[int]) -> Any:
        """Choose lanes from two vectors laid end to end."""
        mask = ir.Constant(ir.VectorType(cgutils.int32_t, self.lanes), picks)
        return self.builder.shuffle_vector(first, second, mask)

    def splat(self, scalar: Any) -> Any:
        """Copy a scalar to every lane."""
        single = self.builder.insert_element(self.type(None), scalar, cgutils.int32_t(0))
        return self.shuffle(single, single, [0] * self.lanes)

    def call(self, name: str, result: Any, *arguments: Any, flags: tuple[str, ...] = ()) -> Any:
        """Call an LLVM intrinsic that is overloaded on this vector type."""
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(
            self.builder.module, signature, f"llvm.{name}.{self.suffix}"
        )
        return self.builder.call(function, arguments, fastmath=flags)


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """Read the vector at ``array[offset]``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        emit = Emitter(context, builder, array.dtype)
        return emit.load(emit.at(emit.data(array, arguments[0]), arguments[1]))

    return Vector(array.dtype)(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write a vector at ``array[offset]``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit = Emitter(context, builder, array.dtype)
        emit.store(emit.at(emit.data(array, arguments[0]), arguments[1]), arguments[2])

    return types.void(array, types.intp, vector), generate


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start bringing the cache line at ``array[offset]`` in from memory."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit, word = Emitter(context, builder, array.dtype), cgutils.int32_t
        address = builder.bitcast(
            emit.at(emit.data(array, arguments[0]), arguments[1]), cgutils.voidptr_t
        )
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(2), word(1)])  # read, to level 2, data

    return types.void(array, types.intp), generate


@intrinsic
def splat(_: Any, like: Any, scalar: Any) -> Any:
    """Fill a vector of the array `like`'s element type."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return Emitter(context, builder, like.dtype).splat(arguments[1])

    return Vector(like.dtype)(like, like.dtype), generate


@intrinsic
def width(_: Any, like: Any) -> Any:
    """Count the lanes for the array `like`'s element type, as a compile-time constant."""
    return types.intp(like), lambda *_: cgutils.intp_t(Vector(like.dtype).lanes)


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    """Take each lane's square root."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        emit = Emitter(context, builder, vector.dtype)
        return emit.call("sqrt", emit.type, arguments[0])

    return vector(vector), generate


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """Add up the lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        emit = Emitter(context, builder, vector.dtype)
        zero = emit.type.element(-0.0)
        return emit.call("vector.reduce.fadd", zero.type, zero, arguments[0], flags=("reassoc",))

    return vector.dtype(vector), generate


@intrinsic
def transpose(_: Any, source: Any, start: Any, pitch: Any, target: Any, offset: Any) -> Any:
    """Transpose the square whose rows lie `pitch` apart in `source` into consecutive vectors."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit = Emitter(context, builder, source.dtype)
        lanes = emit.lanes
        first = emit.at(emit.data(source, arguments[0]), arguments[1])
        steps = [builder.mul(arguments[2], cgutils.intp_t(i)) for i in range(lanes)]
        rows = [emit.load(emit.at(first, step)) for step in steps]
        size = lanes // 2
        while size:  # swap the off-diagonal blocks of each size
            low = [j - size + lanes if j & size else j for j in range(lanes)]
            high = [j + lanes if j & size else j + size for j in range(lanes)]
            for i in (i for i in range(lanes) if not i & size):
                pair = rows[i], rows[i + size]
                rows[i], rows[i + size] = emit.shuffle(*pair, low), emit.shuffle(*pair, high)
            size //= 2
        destination = emit.at(emit.data(target, arguments[3]), arguments[4])
        for i, row in enumerate(rows):
            emit.store(emit.at(destination, i * lanes), row)

    return types.void(source, types.intp, types.intp, target, types.intp), generate


def _define(operations: tuple[Callable[..., Any], ...], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=FUSE)

        return left(left, right), generate

    def implement(left, right):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        # Numba requires this signature to equal the lambda's, annotations included.
        if isinstance(left, Vector) and left == right:
            return lambda left, right: apply(left, right)

    for operation in operations:
        overload(operation)(implement)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul, operator.imul), "fmul")
_define((operator.truediv,), "fdiv")
