"""Tensor arithmetic that adds layers, so that an operator reads like its formula."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ulna import layers
from ulna.core.dims import is_dim, recalled, same
from ulna.core.spans import Span
from ulna.errors import InvalidArgumentError
from ulna.graph.builder import Builder
from ulna.graph.nodes import Tensor
from ulna.layers import BinaryOperation, ComparisonOperation, ReduceOperation, UnaryOperation
from ulna.layers.base import normalize_axis
from ulna.layers.elementwise import unclamped
from ulna.tensor import Array, DType

#: Numbers and arrays become constants of the other operand's type.
Operand: TypeAlias = Tensor | Array | float


_activation = recalled(layers.Activation)


def along(values: Array, axis: int, rank: int) -> Array:
    """Shaped so that, against a tensor of that rank, the last axis of `values` meets `axis`."""
    return values.reshape(*values.shape, *[1] * (rank - 1 - axis))


class Algebra:
    """Methods return their input when there is nothing to do."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.layer: Callable[..., Tensor] = builder.add
        self.reshape = builder.reshape
        self.transpose = builder.transpose
        self.slice = builder.slice
        self.iota = builder.iota

    # Making and converting tensors.

    def constant(self, value: Any, dtype: Any = None) -> Tensor:
        if is_dim(value):
            return self.builder.sizes([value], (), np.dtype(dtype or np.int64))
        return self.builder.add_constant(np.asarray(value, dtype))

    def positions(self, count: int, axis: int, rank: int) -> Tensor:
        """0, 1, 2 and so on, shaped to run along `axis` of a tensor of that rank."""
        return self.reshape(self.iota(count), (count, *[1] * (rank - 1 - axis)))

    def full(self, shape: Iterable[int], value: float, dtype: DType) -> Tensor:
        return self.broadcast(self.constant(value, dtype), shape)

    def like(self, value: Operand, other: Tensor) -> Tensor:
        if isinstance(value, Tensor):
            return value
        if is_dim(value):
            return self.constant(value, other.dtype)
        with np.errstate(all="ignore"):
            return self.constant(np.asarray(value).astype(other.dtype))

    def cast(self, x: Tensor, dtype: DType) -> Tensor:
        return x if x.dtype == dtype else self.layer(layers.Cast(dtype), x)

    def plain(self, x: Tensor) -> Tensor:
        """The stored integers, without their Quantization."""
        return self.layer(layers.Reinterpret(x.dtype), x) if x.quantization else x

    # Moving elements.

    def scalar(self, x: Tensor) -> Tensor:
        if x.info.size != 1:
            raise InvalidArgumentError(f"expected {x.name!r} to hold one element, found {x.info}")
        return self.reshape(x, ())

    def broadcast(self, x: Tensor, shape: Iterable[int]) -> Tensor:
        shape = tuple(shape)
        return x if same(shape, x.shape) else self.layer(layers.BroadcastTo(shape), x)

    def concat(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        return tensors[0] if len(tensors) == 1 else self.layer(layers.Concat(axis), *tensors)

    def stack(self, tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
        return self.concat([self.unsqueeze(x, axis) for x in tensors], axis)

    def split(self, x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]:
        axis = normalize_axis(axis, x.rank)
        if sum(sizes) != x.shape[axis] or any(size < 0 for size in sizes):
            raise InvalidArgumentError(f"cannot split an axis of length {x.shape[axis]} into {list(sizes)}")
        return [
            self.slice(x, {axis: Span(start, size)})
            for start, size in zip(itertools.accumulate(sizes, initial=0), sizes)
        ]

    def take(self, x: Tensor, index: int, axis: int = 0) -> Tensor:
        """One index along an axis, which is dropped."""
        axis = normalize_axis(axis, x.rank)
        if not 0 <= index < x.shape[axis]:
            raise InvalidArgumentError(f"index {index} is outside axis {axis} of {x.info}")
        return self.reshape(self.slice(x, {axis: Span(index, 1)}), x.shape[:axis] + x.shape[axis + 1 :])

    def flip(self, x: Tensor, axis: int) -> Tensor:
        return self.slice(x, {axis: Span.backwards(x.shape[axis])})

    def unsqueeze(self, x: Tensor, axis: int) -> Tensor:
        axis = normalize_axis(axis, x.rank + 1)
        return self.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))

    def move_axis(self, x: Tensor, source: int, destination: int) -> Tensor:
        order = list(range(x.rank))
        order.insert(normalize_axis(destination, x.rank), order.pop(normalize_axis(source, x.rank)))
        return self.transpose(x, order)

    def gather(self, x: Tensor, indices: Tensor | Array, axis: int = 0) -> Tensor:
        return self.layer(layers.Gather(axis), x, indices if isinstance(indices, Tensor) else self.constant(indices))

    def pad(self, x: Tensor, padding: dict[int, tuple[int, int]], value: float = 0) -> Tensor:
        pairs = tuple(padding.get(axis, padding.get(axis - x.rank, (0, 0))) for axis in range(x.rank))
        return self.layer(layers.Pad(pairs, value=value), x) if not same(pairs, ((0, 0),) * x.rank) else x

    # Arithmetic.

    def _pair(self, a: Operand, b: Operand) -> tuple[Tensor, Tensor]:
        if isinstance(a, Tensor) and isinstance(b, Tensor):
            return a, b
        model = a if isinstance(a, Tensor) else b
        assert isinstance(model, Tensor)
        return self.like(a, model), self.like(b, model)

    def binary(self, operation: BinaryOperation, a: Operand, b: Operand) -> Tensor:
        return self.layer(unclamped(operation), *self._pair(a, b))

    def add(self, a: Tensor, b: Operand | None) -> Tensor:
        """`b` may be an optional input."""
        return a if b is None else self.binary(BinaryOperation.ADD, a, b)

    def sub(self, a: Operand, b: Operand) -> Tensor:
        return self.binary(BinaryOperation.SUB, a, b)

    def mul(self, a: Tensor, b: Operand) -> Tensor:
        return a if isinstance(b, int | float) and b == 1 else self.binary(BinaryOperation.MUL, a, b)

    def div(self, a: Operand, b: Operand) -> Tensor:
        return self.binary(BinaryOperation.DIV, a, b)

    def maximum(self, a: Operand, b: Operand) -> Tensor:
        return self.binary(BinaryOperation.MAXIMUM, a, b)

    def minimum(self, a: Operand, b: Operand) -> Tensor:
        return self.binary(BinaryOperation.MINIMUM, a, b)

    def both(self, a: Operand, b: Operand) -> Tensor:
        return self.binary(BinaryOperation.AND, a, b)

    def unary(self, operation: str, x: Tensor) -> Tensor:
        return self.layer(layers.ElementwiseUnary(UnaryOperation(operation)), x)

    def activation(self, function: str, x: Tensor, a: float | None = None, b: float | None = None) -> Tensor:
        return self.layer(_activation(function, a, b), x)

    def compare(self, a: Operand, operation: str, b: Operand) -> Tensor:
        return self.layer(layers.Comparison(ComparisonOperation(operation)), *self._pair(a, b))

    def select(self, condition: Tensor | Array, a: Operand, b: Operand) -> Tensor:
        condition = condition if isinstance(condition, Tensor) else self.constant(condition)
        return self.layer(layers.Select(), condition, *self._pair(a, b))

    def reduce(self, operation: str, x: Tensor, axes: Iterable[int], keep_dims: bool = True) -> Tensor:
        axes = tuple(axes)
        return self.layer(layers.Reduce(ReduceOperation(operation), axes, keep_dims), x) if axes else x

    def matmul(self, a: Tensor, b: Tensor, **output: Any) -> Tensor:
        """NumPy's matmul."""
        if not a.rank or not b.rank:
            raise InvalidArgumentError(f"cannot multiply matrices of shapes {list(a.shape)} and {list(b.shape)}")
        if b.rank == 1:
            y = self.matmul(a, self.unsqueeze(b, 1), **output)
            return self.reshape(y, y.shape[:-1])
        if b.rank == 2 and b.is_constant and (a.dtype.kind == "f" or a.quantization):
            return self.layer(layers.FullyConnected(), a, self.transpose(b, (1, 0)), **output)
        if a.rank == 1:
            y = self.matmul(self.unsqueeze(a, 0), b, **output)
            return self.reshape(y, y.shape[:-2] + y.shape[-1:])
        return self.layer(layers.BatchMatMul(), a, b, **output)
