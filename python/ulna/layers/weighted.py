"""Convolutions and matrix products: sums of products, which are exact when quantised."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from ulna.core import limits
from ulna.core.records import frozen
from ulna.errors import InvalidArgumentError, require
from ulna.layers.base import Descriptor, Infos, broadcast_shape, require_clamp, require_rank, require_real
from ulna.layers.numerics import NO_CLAMP, Clamp, centred, decode, multiplier, round_steps, scaled
from ulna.layers.window import Padding, Window
from ulna.tensor import Array, DataType, Shape, TensorInfo


class Weighted(Descriptor):
    """Inputs: x, weights, and optionally a bias for each output channel.

    A float x takes float or quantised weights. A quantised x takes quantised weights, which may have a scale for
    each output channel, and an integer bias whose scale is the product of those two.
    """

    clamp: Clamp
    arity = (2, 3)
    #: The weights' axis of output channels.
    channel_axis: ClassVar[int] = 0

    @abstractmethod
    def output_shape(self, x: TensorInfo, weights: TensorInfo) -> Shape: ...

    @abstractmethod
    def products(self, x: Array, weights: Array) -> Array:
        """The sums of products, before bias and clamp."""

    def infer(self, inputs: Infos) -> list[TensorInfo]:
        x, weights, *bias = inputs
        require_real(x)
        require_clamp(self.clamp)
        shape = self.output_shape(x, weights)
        if not weights.quantization and (x.quantization or weights.dtype.kind != "f"):
            raise InvalidArgumentError(f"weights of {weights} do not suit an input of {x}")
        if x.quantization and weights.quantization and weights.quantization.axis not in (None, self.channel_axis):
            raise InvalidArgumentError(f"expected weights quantised along axis {self.channel_axis}, found {weights}")
        if bias and (bias[0].shape != shape[-1:] or bias[0].dtype.kind != ("i" if x.quantization else "f")):
            kind = "integer" if x.quantization else "float"
            raise InvalidArgumentError(f"expected {kind} bias of shape [{shape[-1]}], found {bias[0]}")
        return [x.with_shape(shape)]

    def multiply_adds(self, inputs: Infos, outputs: Infos) -> int:
        return math.prod(outputs[0].shape[:-1]) * inputs[1].size

    def compute(self, *inputs: Array) -> Array:
        x, weights, *bias = inputs
        return np.asarray(np.clip(sum(bias, self.products(x, weights)), *self.clamp))

    @staticmethod
    def multipliers(inputs: Infos, output: TensorInfo) -> Array:
        """What each output channel's integer sum is multiplied by."""
        assert inputs[1].quantization
        ratios = inputs[0].scale * inputs[1].quantization._scales.astype(np.float64) / output.scale
        return multiplier(ratios if ratios.shape == output.shape[-1:] else np.broadcast_to(ratios, output.shape[-1:]))

    def evaluate(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        if not inputs[0].quantization:
            return super().evaluate(arrays, inputs, outputs)
        sums = sum(arrays[2:], self.products(*_exact_operands(arrays, inputs)).astype(np.int64))
        return [round_steps(scaled(sums, self.multipliers(inputs, outputs[0])), outputs[0], self.clamp)]


def _exact_operands(arrays: Sequence[Array], inputs: Infos) -> list[Array]:
    """The first two inputs as float64, which holds these sums exactly and has a fast matrix product."""
    return [centred(array, info).astype(np.float64) for array, info in zip(arrays[:2], inputs)]


def _grouped_product(pixels: Array, weights: Array, groups: int) -> Array:
    """[..., groups * inputs] by [groups * outputs, inputs], each group on its own."""
    count, outputs, inputs = math.prod(pixels.shape[:-1]), weights.shape[0] // groups, weights.shape[1]
    rows = pixels.reshape(count, groups, inputs).transpose(1, 0, 2)
    result = rows @ np.ascontiguousarray(weights).reshape(groups, outputs, inputs).transpose(0, 2, 1)
    return np.asarray(result.transpose(1, 0, 2).reshape(*pixels.shape[:-1], groups * outputs))


def _at_tap(weights: Array, tap: Shape) -> Array:
    return np.asarray(np.moveaxis(weights, 0, -2)[tap])


def _require_groups(x: TensorInfo, weights: TensorInfo, groups: int) -> None:
    if x.rank < 3 or weights.rank != x.rank:
        raise InvalidArgumentError(f"expected an image and weights of one rank, 3 or more, found {x} and {weights}")
    if groups < 1 or x.shape[-1] != weights.shape[-1] * groups or weights.shape[0] % groups:
        raise InvalidArgumentError(f"weights of {weights} in {groups} group(s) do not fit an input of {x}")


@frozen
class Sliding(Weighted):
    """Empty tuples stand for strides of 1, no padding and no dilation."""

    strides: Shape = ()
    padding: Padding = ()
    dilations: Shape = ()
    clamp: Clamp = NO_CLAMP

    def window(self, weights: Shape) -> Window:
        return Window.checked(weights[1:-1], self.strides, self.padding, self.dilations)


@frozen
class Convolution(Sliding):
    """x is [batch, *image, channels] and the weights are [outputs, *kernel, channels / groups].

    With `exact`, floats are only multiplied and added as written, so that whole numbers give exact sums. Otherwise a
    backend may use a method that rounds, such as Winograd's.
    """

    groups: int = 1
    exact: bool = False

    def output_shape(self, x: TensorInfo, weights: TensorInfo) -> Shape:
        _require_groups(x, weights, self.groups)
        return self.window(weights.shape).output_shape(x.shape, weights.shape[0])

    def products(self, x: Array, weights: Array) -> Array:
        taps = self.window(weights.shape).taps(x)
        return np.asarray(sum(_grouped_product(pixels, _at_tap(weights, tap), self.groups) for tap, pixels in taps))


@frozen
class DepthwiseConvolution(Sliding):
    """x is [batch, height, width, channels] and the weights are [1, *kernel, channels * multiplier]."""

    channel_axis = 3

    def output_shape(self, x: TensorInfo, weights: TensorInfo) -> Shape:
        require_rank(x, 4)
        require_rank(weights, 4, "the weights")
        if weights.shape[0] != 1 or not x.shape[3] or weights.shape[3] % x.shape[3]:
            raise InvalidArgumentError(f"depthwise weights of {weights} do not fit an input of {x}")
        return self.window(weights.shape).output_shape(x.shape, weights.shape[3])

    def products(self, x: Array, weights: Array) -> Array:
        x = np.repeat(x, weights.shape[3] // x.shape[3], axis=3)
        return np.asarray(sum(pixels * weights[0, *tap] for tap, pixels in self.window(weights.shape).taps(x)))


@frozen
class TransposeConvolution(Sliding):
    """The gradient of `Convolution`, with weights [outputs, *kernel, channels / groups].

    `padding` is cut from the full result, after `output_padding` has been added to its end.
    """

    groups: int = 1
    output_padding: Shape = ()

    def full_size(self, image: Shape, window: Window) -> Shape:
        extra = self.output_padding or (0,) * len(image)
        require(
            len(extra) == len(image) and all(n >= 0 for n in extra),
            f"output padding {list(extra)} does not fit the image",
        )
        return tuple((n - 1) * s + e + more for n, s, e, more in zip(image, window.strides, window.extents, extra))

    def output_shape(self, x: TensorInfo, weights: TensorInfo) -> Shape:
        _require_groups(x, weights, self.groups)
        window = self.window(weights.shape)
        full = self.full_size(x.shape[1:-1], window)
        limits.check_table("the result before its padding is cut", x.shape[0], *full, weights.shape[0])
        sizes = (size - sum(pair) for size, pair in zip(full, window.padding))
        return (x.shape[0], *sizes, weights.shape[0])

    def multiply_adds(self, inputs: Infos, outputs: Infos) -> int:
        return math.prod(inputs[0].shape[:-1]) * inputs[1].size

    def products(self, x: Array, weights: Array) -> Array:
        window = self.window(weights.shape)
        size = self.full_size(x.shape[1:-1], window)
        full = np.zeros((x.shape[0], *size, weights.shape[0]), np.result_type(x, weights))
        for tap, pixels in window.slices(x.shape[1:-1]):
            full[pixels] += _grouped_product(x, _at_tap(weights, tap), self.groups)
        return full[:, *(slice(before, n - after) for n, (before, after) in zip(size, window.padding))]


@frozen
class FullyConnected(Weighted):
    """x is [..., inputs] and the weights are [outputs, inputs]."""

    clamp: Clamp = NO_CLAMP

    def output_shape(self, x: TensorInfo, weights: TensorInfo) -> Shape:
        require_rank(weights, 2, "the weights")
        if x.shape[-1:] != weights.shape[1:]:
            raise InvalidArgumentError(f"weights of {weights} do not fit an input of {x}")
        return (*x.shape[:-1], weights.shape[0])

    def products(self, x: Array, weights: Array) -> Array:
        return np.asarray(x @ weights.T)


def _product_shape(a: Shape, b: Shape) -> Shape:
    if len(a) < 2 or len(b) < 2 or a[-1] != b[-2]:
        raise InvalidArgumentError(f"cannot multiply matrices of shapes {list(a)} and {list(b)}")
    return (*broadcast_shape(a[:-2], b[:-2]), a[-2], b[-1])


@frozen
class BatchMatMul(Descriptor):
    """[..., m, k] by [..., k, n], with the leading axes broadcast."""

    arity = (2, 2)

    def infer(self, inputs: Infos) -> list[TensorInfo]:
        a, b = inputs
        if a.quantization:
            require_real(a)
            require_real(b)
        if a.dtype != b.dtype and not (b.quantization and (a.quantization or a.dtype.kind == "f")):
            raise InvalidArgumentError(f"cannot multiply {a} by {b}")
        return [a.with_shape(_product_shape(a.shape, b.shape))]

    def multiply_adds(self, inputs: Infos, outputs: Infos) -> int:
        return outputs[0].size * inputs[0].shape[-1]

    def evaluate(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        (a, b), (y,) = inputs, outputs
        if not a.quantization:
            return [np.matmul(*map(decode, arrays, inputs)).astype(y.dtype, copy=False)]
        return [round_steps(scaled(np.matmul(*_exact_operands(arrays, inputs)), a.scale * b.scale / y.scale), y)]


@frozen
class IntegerMatMul(Descriptor):
    """(a - a's zero point) by (b - b's zero point) as int32. Inputs: 8-bit a and b, then their zero points.

    The zero points are tensors that broadcast against their matrices, so they may be computed at run time.
    """

    arity = (4, 4)

    def infer(self, inputs: Infos) -> list[TensorInfo]:
        for matrix, zero_point in zip(inputs[:2], inputs[2:]):
            if matrix.dtype not in (DataType.INT8, DataType.UINT8) or zero_point.dtype != matrix.dtype:
                raise InvalidArgumentError(f"expected 8-bit values and zero point, found {matrix} and {zero_point}")
            if broadcast_shape(matrix.shape, zero_point.shape) != matrix.shape:
                raise InvalidArgumentError(f"a zero point of {zero_point} does not fit {matrix}")
        return [TensorInfo(_product_shape(inputs[0].shape, inputs[1].shape), DataType.INT32)]

    def multiply_adds(self, inputs: Infos, outputs: Infos) -> int:
        return outputs[0].size * inputs[0].shape[-1]

    def evaluate(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        a, b, a_zero, b_zero = (array.astype(np.float64) for array in arrays)
        return [((a - a_zero) @ (b - b_zero)).astype(np.int64).astype(np.int32)]
