"""Questions that patterns ask about how a tensor was made, and what their rewrites share."""

import math
from collections.abc import Sequence

from ulna._native import made_by as made_by
from ulna.core.dims import same
from ulna.graph.builder import Builder
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import (
    NO_CLAMP,
    Activation,
    ActivationFunction,
    BinaryOperation,
    Convolution,
    DepthwiseConvolution,
    Descriptor,
    ElementwiseBinary,
    ElementwiseUnary,
    Reshape,
    UnaryOperation,
)
from ulna.layers.numerics import Clamp
from ulna.tensor import DataType


def convolution_of(x: Tensor) -> tuple[Convolution | DepthwiseConvolution, list[Tensor]] | None:
    dense = made_by(x, Convolution)
    return dense if dense else made_by(x, DepthwiseConvolution)


def is_float(x: Tensor) -> bool:
    """Only float32 is rearranged: float16 would overflow, and whoever asks for float64 wants its digits."""
    return x.dtype == DataType.FLOAT32


def is_close(a: float, b: float) -> bool:
    """Equal but for the rounding of a few float32 constants."""
    return math.isclose(a, b, rel_tol=1e-6)


def scalar_value(x: Tensor) -> float | None:
    """The value of a float constant of one element."""
    return float(x.value.item()) if x.is_constant and x.dtype.kind == "f" and x.info.size == 1 else None


def is_per_channel(operand: Tensor, x: Tensor) -> bool:
    """Whether `operand` broadcasts into `x` and varies along the last axis at most."""
    size = operand.info.size
    return operand.rank <= x.rank and (
        same(size, 1) or (same((size,), operand.shape[-1:]) and same((size,), x.shape[-1:]))
    )


def operands(x: Tensor, operation: BinaryOperation) -> Sequence[Tensor]:
    """The two operands, if `x` is the unclamped result of that operation, and otherwise none."""
    binary = made_by(x, ElementwiseBinary)
    return binary[1] if binary and binary[0].operation is operation and binary[0].clamp == NO_CLAMP else ()


def either_way(pair: Sequence[Tensor]) -> Sequence[tuple[Tensor, Tensor]]:
    return ((pair[0], pair[1]), (pair[1], pair[0])) if pair else ()


def argument(x: Tensor, function: UnaryOperation | ActivationFunction) -> Tensor | None:
    """What `x` is that function of, whether as an Activation or as an ElementwiseUnary."""
    if activation := made_by(x, Activation):
        return activation[1][0] if activation[0].function.value == function.value else None
    unary = made_by(x, ElementwiseUnary)
    return unary[1][0] if unary and unary[0].operation.value == function.value else None


def linear_step(layer: Layer) -> tuple[Tensor, float, float] | None:
    """(x, a, b) if the layer computes a * x + b with scalars a and b, before any clamp."""
    descriptor, x = layer.descriptor, layer.inputs[0] if layer.inputs else None
    if x and type(descriptor) is Activation and descriptor.function is ActivationFunction.LINEAR:
        return x, descriptor.a, descriptor.b
    if x and type(descriptor) is ElementwiseUnary and descriptor.operation is UnaryOperation.NEG:
        return x, -1, 0
    if type(descriptor) is not ElementwiseBinary:
        return None
    for x, constant in either_way(layer.inputs):
        if (c := scalar_value(constant)) is not None and same(x.shape, layer.output.shape):
            match descriptor.operation:
                case BinaryOperation.DIV if c and x is layer.inputs[0]:
                    return x, 1 / c, 0
                case BinaryOperation.MUL:
                    return x, c, 0
                case BinaryOperation.ADD:
                    return x, 1, c
                case BinaryOperation.SUB:
                    return (x, 1, -c) if x is layer.inputs[0] else (x, -1, c)
    return None


def behind_reshape(network: Builder, x: Tensor) -> Tensor | None:
    """`x`, or what it is a reshape of, provided that nothing but the one consumer of `x` needs either."""
    if not network.sole_consumer(x):
        return None
    if reshape := made_by(x, Reshape):
        return reshape[1][0] if network.sole_consumer(reshape[1][0]) else None
    return x


def remake(network: Builder, layer: Layer, descriptor: Descriptor, inputs: Sequence[Tensor]) -> Tensor:
    """A new layer with the name and the output type of `layer`."""
    return network.add_layer(descriptor, inputs, layer.output_infos, name=layer.name)[0]


def amend(network: Builder, layer: Layer, descriptor: Descriptor, inputs: Sequence[Tensor]) -> Tensor:
    """`remake` for a change that cannot make it invalid, such as of its clamp or of the values of its weights."""
    return network.add_unchecked(descriptor, inputs, layer.output.info, layer.name)


def clamped(network: Builder, x: Tensor, clamp: Clamp) -> Tensor:
    return x if clamp == NO_CLAMP else network.add(Activation.clamping(clamp), x)
