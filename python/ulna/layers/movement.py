"""Layers that rearrange, repeat or make elements without computing on them."""

import math
import sys
from collections.abc import Sequence
from enum import Enum

import numpy as np

from ulna.core.dims import same
from ulna.core.records import frozen
from ulna.errors import InvalidArgumentError, require
from ulna.layers.base import Descriptor, Infos, Movement, broadcast_shape, normalize_axis, require_per_tensor
from ulna.layers.numerics import encode
from ulna.tensor import Array, DataType, DType, Quantization, Shape, TensorInfo, integer_range


class _View(Movement):
    def run(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        """It can give no warning, and silencing those would be most of the cost of folding it."""
        return [np.asarray(self.compute(*arrays))]


@frozen
class Reshape(_View):
    """One dimension may be -1, for whatever is left."""

    shape: Shape

    def infer(self, inputs: Infos) -> list[TensorInfo]:
        (x,) = inputs
        shape = self.shape
        if shape.count(-1) == 1 and (known := -math.prod(shape)) > 0:
            shape = tuple(x.size // known if size == -1 else size for size in shape)
        if any(size < 0 for size in shape) or math.prod(shape) != x.size:
            raise InvalidArgumentError(f"cannot reshape {list(x.shape)} to {list(self.shape)}")
        if not x.quantization or x.quantization.axis is None:
            return [x.with_shape(shape)]
        outer, size = math.prod(x.shape[: x.quantization.axis]), len(x.quantization.scales)
        for axis in range(len(shape)):
            if (math.prod(shape[:axis]), shape[axis]) == (outer, size):
                return [TensorInfo(shape, x.dtype, x.quantization.along(axis))]
        raise InvalidArgumentError(f"reshaping {x} to {list(shape)} would lose its quantised axis")

    def compute(self, *inputs: Array) -> Array:
        return inputs[0].reshape(self.shape)

    def view_offset(self, inputs: Infos) -> int:
        return 0


@frozen
class Transpose(_View):
    """Output axis i is input axis `permutation[i]`."""

    permutation: tuple[int, ...]

    def infer(self, inputs: Infos) -> list[TensorInfo]:
        (x,) = inputs
        if sorted(self.permutation) != list(range(x.rank)):
            raise InvalidArgumentError(f"{list(self.permutation)} is not a permutation of the axes of {x}")
        shape = tuple(map(x.shape.__getitem__, self.permutation))
        if not x.quantization or x.quantization.axis is None:
            return [x.with_shape(shape)]
        return [TensorInfo(shape, x.dtype, x.quantization.along(self.permutation.index(x.quantization.axis)))]

    def compute(self, *inputs: Array) -> Array:
        return inputs[0].transpose(self.permutation)

    def view_offset(self, inputs: Infos) -> int | None:
        moved = [axis for axis in self.permutation if not same(inputs[0].shape[axis], 1)]
        return 0 if moved == sorted(moved) else None


@frozen
class Concat(Movement):
    """Joins tensors of one type and quantisation along `axis`."""

    axis: int

    arity = (1, sys.maxsize)

    def infer(self, inputs: Infos) -> list[TensorInfo]:
        first = inputs[0]
        require_per_tensor(first)
        axis = normalize_axis(self.axis, first.rank)
        before, after = first.shape[:axis], first.shape[axis + 1 :]
        for x in inputs:
            fits = x.rank == first.rank and (x.shape[:axis], x.shape[axis + 1 :]) == (before, after)
            if not fits or x.dtype != first.dtype or x.quantization != first.quantization:
                raise InvalidArgumentError(f"cannot join {first} and {x} along axis {self.axis}")
        return [first.with_shape((*before, sum(x.shape[axis] for x in inputs), *after))]

    def compute(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, self.axis)


@frozen
class BroadcastTo(Movement):
    shape: Shape

    def infer(self, inputs: Infos) -> list[TensorInfo]:
        (x,) = inputs
        require_per_tensor(x)
        if broadcast_shape(x.shape, self.shape) != self.shape:
            raise InvalidArgumentError(f"cannot broadcast {list(x.shape)} to {list(self.shape)}")
        return [x.with_shape(self.shape)]

    def compute(self, *inputs: Array) -> Array:
        return np.broadcast_to(inputs[0], self.shape)

    def view_offset(self, inputs: Infos) -> int | None:
        return 0 if same(inputs[0].size, math.prod(self.shape)) else None


def stored_value(value: float, info: TensorInfo) -> Array:
    """One real number as an element of `info`. Plain integers truncate and saturate."""
    if info.dtype.kind in "iu" and not info.quantization:
        low, high = integer_range(info.dtype)
        return np.array(0 if math.isnan(value) else int(max(low, min(high, value))), info.dtype)
    with np.errstate(over="ignore"):
        return encode(np.array(value, np.float32 if info.quantization else None), info.with_shape(()))


class PaddingMode(Enum):
    CONSTANT = "constant"
    REFLECT = "reflect"
    SYMMETRIC = "symmetric"
    EDGE = "edge"
    WRAP = "wrap"


@frozen
class Pad(Movement):
    """`padding` has a (before, after) pair for each axis. `value` is a real number, so 0 means the zero point."""

    padding: tuple[tuple[int, int], ...]
    mode: PaddingMode = PaddingMode.CONSTANT
    value: float = 0

    def infer(self, inputs: Infos) -> list[TensorInfo]:
        (x,) = inputs
        require_per_tensor(x)
        if len(self.padding) != x.rank or any(amount < 0 for pair in self.padding for amount in pair):
            raise InvalidArgumentError(f"expected {x.rank} pairs of padding, none negative, found {self.padding}")
        if self.mode is not PaddingMode.CONSTANT:
            require(
                all(size or not any(pair) for size, pair in zip(x.shape, self.padding)), "an empty axis has no edge"
            )
        return [x.with_shape(size + sum(pair) for size, pair in zip(x.shape, self.padding))]

    def sources(self, axis: int, size: int) -> Array:
        """For each output index along `axis`, the input index that it copies, or -1 for the constant."""
        indices = np.arange(size)
        if self.mode is PaddingMode.CONSTANT:
            return np.pad(indices, self.padding[axis], constant_values=-1)
        return np.asarray(np.pad(indices, self.padding[axis], self.mode.value))

    def evaluate(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        (x,) = arrays
        if x.ndim == 0:
            return [x]
        if self.mode is PaddingMode.CONSTANT:
            return [np.pad(x, self.padding, constant_values=stored_value(self.value, inputs[0]))]
        return [np.pad(x, self.padding, self.mode.value)]


@frozen
class Fill(Descriptor):
    """A tensor full of the real number `value`.

    It needs no input. As in Arm NN, it may be given a shape tensor, of which only the length is checked.
    """

    shape: Shape
    value: float
    dtype: DType = DataType.FLOAT32
    quantization: Quantization | None = None

    arity = (0, 1)

    def infer(self, inputs: Infos) -> list[TensorInfo]:
        if inputs and (inputs[0].shape != (len(self.shape),) or inputs[0].dtype.kind != "i"):
            raise InvalidArgumentError(f"expected a shape tensor of {len(self.shape)} integers, found {inputs[0]}")
        y = TensorInfo(self.shape, self.dtype, self.quantization)
        require_per_tensor(y, "the output")
        return [y]

    def evaluate(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        return [np.broadcast_to(stored_value(self.value, outputs[0]), self.shape)]
