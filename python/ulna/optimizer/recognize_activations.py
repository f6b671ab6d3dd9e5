"""Finds activation functions that an exporter spelled out in float arithmetic."""

import math
from itertools import zip_longest

import numpy as np

from ulna.core.dims import same
from ulna.graph.builder import Builder
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import (
    NO_CLAMP,
    RELU,
    Activation,
    ActivationFunction,
    BinaryOperation,
    Cast,
    Comparison,
    ComparisonOperation,
    Dequantize,
    Descriptor,
    ElementwiseBinary,
    ElementwiseUnary,
    Select,
    UnaryOperation,
)
from ulna.layers.numerics import Clamp
from ulna.optimizer.matching import (
    argument,
    either_way,
    is_close,
    is_float,
    linear_step,
    made_by,
    operands,
    scalar_value,
)
from ulna.optimizer.rewrites import rewrite
from ulna.tensor import DataType

_B, _F = BinaryOperation, ActivationFunction

# No function here is spelled with a longer run of layers. The bound keeps the pass linear.
_DEPTH = 5
_STEPS = Activation, ElementwiseBinary, ElementwiseUnary, Dequantize
_ROOT, _CUBIC = math.sqrt(2 / math.pi), 0.044715


def _half(number: float) -> float:
    return float(np.float16(number))


# What GELU takes the erf or tanh of, as polynomials: with exact constants, and with those of a float16 model.
_ERF_ARGUMENTS = [[0, slope] for slope in (math.sqrt(0.5), _half(math.sqrt(0.5)), 1 / _half(math.sqrt(2)))]
_TANH_ARGUMENTS = [
    [0, _ROOT, 0, _ROOT * _CUBIC],
    [0, _half(_ROOT), 0, _half(_ROOT) * _half(_CUBIC)],
    [0, _half(_ROOT), 0, _half(_ROOT * _CUBIC)],
]


def _is_clamped(layer: Layer) -> bool:
    return type(layer.descriptor) is ElementwiseBinary and layer.descriptor.clamp != NO_CLAMP


def _unrounded(y: Tensor) -> Tensor | None:
    """The float32 tensor that `y` is, but for a cast to float16 and back."""
    if not (widened := made_by(y, Dequantize)):
        return None
    cast = made_by(widened[1][0], Cast)
    return cast[1][0] if cast and cast[0].dtype == DataType.FLOAT16 and is_float(cast[1][0]) else None


def _linear(network: Builder, y: Tensor, skips_roundings: bool = False) -> tuple[Tensor, float, float]:
    """(x, a, b) with y = a * x + b, going back as far as nothing else needs the steps."""
    a, b = 1.0, 0.0
    for _ in range(_DEPTH):
        if skips_roundings and network.sole_consumer(y):
            y = _unrounded(y) or y
        layer = y.producer
        if not layer or _is_clamped(layer) or not (step := linear_step(layer)) or not network.sole_consumer(y):
            break
        y, a, b = step[0], a * step[1], a * step[2] + b
    return y, a, b


def _clamped_linear(network: Builder, y: Tensor) -> tuple[Tensor, float, float, Clamp] | None:
    """(x, a, b, bounds) with y = a * x + b, clamped."""
    if not (layer := y.producer):
        return None
    descriptor = layer.descriptor
    if type(descriptor) is Activation and descriptor.function is _F.HARD_SIGMOID:
        step, bounds = (layer.inputs[0], descriptor.a, descriptor.b), (0.0, 1.0)
    elif type(descriptor) is Activation and descriptor.as_clamp:
        step, bounds = (layer.inputs[0], 1, 0), descriptor.as_clamp
    elif type(descriptor) is ElementwiseBinary and _is_clamped(layer) and (found := linear_step(layer)):
        step, bounds = found, descriptor.clamp
    else:
        return None
    x, a, b = _linear(network, step[0])
    return x, step[1] * a, step[1] * b + step[2], bounds


def _polynomial(y: Tensor, x: Tensor, depth: int = _DEPTH) -> list[float] | None:
    """The coefficients of `y` as a polynomial in `x`, lowest power first."""
    if y is x:
        return [0, 1]
    if (constant := scalar_value(y)) is not None:
        return [constant]
    y = _unrounded(y) or y
    if not depth or not y.producer or _is_clamped(y.producer):
        return None
    if (power := operands(y, _B.POWER)) and power[0] is x and scalar_value(power[1]) == 3:
        return [0, 0, 0, 1]
    if argument(y, _F.SQUARE) is x:
        return [0, 0, 1]
    if (step := linear_step(y.producer)) and (inner := _polynomial(step[0], x, depth - 1)):
        return [step[1] * inner[0] + step[2], *(step[1] * c for c in inner[1:])]
    terms = operands(y, _B.ADD)
    pair = terms or operands(y, _B.MUL)
    if not pair or not (p := _polynomial(pair[0], x, depth - 1)) or not (q := _polynomial(pair[1], x, depth - 1)):
        return None
    if terms:
        return [a + b for a, b in zip_longest(p, q, fillvalue=0.0)]
    powers = range(len(p) + len(q) - 1)
    return [sum(a * q[n - i] for i, a in enumerate(p) if 0 <= n - i < len(q)) for n in powers]


def _is_polynomial(y: Tensor | None, x: Tensor, choices: list[list[float]]) -> bool:
    if not y or not (found := _polynomial(y, x)):
        return False
    return any(all(is_close(*pair) for pair in zip_longest(found, one, fillvalue=0.0)) for one in choices)


def _gated(network: Builder, x: Tensor, factor: Tensor) -> tuple[ActivationFunction, float] | None:
    """(f, k) with x * factor = k * f(x)."""
    gate, a, b = _linear(network, factor, skips_roundings=True)
    if not network.sole_consumer(gate):
        return None
    if b == 0:
        if _is_polynomial(argument(gate, _F.SIGMOID), x, [[0, 1]]):
            return _F.SILU, a
        if (clamped := _clamped_linear(network, gate)) and clamped[0] is x:
            _, slope, offset, (low, high) = clamped
            if low == 0 < high and is_close(6 * slope, high) and is_close(2 * offset, high):
                return _F.HARD_SWISH, a * high
    elif is_close(a, b):
        if _is_polynomial(argument(gate, UnaryOperation.ERF), x, _ERF_ARGUMENTS):
            return _F.GELU, 2 * a
        tanh = made_by(gate, Activation)
        if tanh and tanh[0] == Activation(_F.TANH) and _is_polynomial(tanh[1][0], x, _TANH_ARGUMENTS):
            return _F.GELU_TANH, 2 * a
    return None


@rewrite(_B.MUL, after=_STEPS, rounds=True)
def gated_activation(network: Builder, layer: Layer, _: ElementwiseBinary) -> Tensor | None:
    """SiLU, hard-swish and GELU: x times a function of x. A factor left over cancels with the one that follows."""
    y = layer.output
    if not is_float(y) or any(x.is_constant for x in layer.inputs):
        return None
    for first, second in either_way(operands(y, _B.MUL)):
        x, a, b = _linear(network, first, skips_roundings=True)
        if b == 0 and same(x.shape, y.shape) and (found := _gated(network, x, second)):
            activated, k = network.add(Activation(found[0]), x), a * found[1]
            return activated if is_close(k, 1) else network.binary(_B.MUL, activated, k)
    return None


@rewrite(_B.MUL, _B.DIV, Activation, after=_STEPS, rounds=True)
def hard_sigmoid(network: Builder, layer: Layer, descriptor: Descriptor) -> Tensor | None:
    """A line clamped to [0, 1], or clamped to [0, n] and then divided by n."""
    y, k = layer.output, 1.0
    if not is_float(y) or (isinstance(descriptor, Activation) and descriptor.function is _F.HARD_SIGMOID):
        return None
    if not _is_clamped(layer) and (step := linear_step(layer)) and step[2] == 0 and network.sole_consumer(step[0]):
        y, k = step[:2]
    if not (clamped := _clamped_linear(network, y)):
        return None
    x, a, b, (low, high) = clamped
    if low != 0 or not is_close(k * high, 1) or x in layer.inputs:
        return None
    return network.add(Activation(_F.HARD_SIGMOID, k * a, k * b), x)


def _scaled(network: Builder, y: Tensor) -> tuple[Tensor, Tensor | float]:
    """(x, c) with y = x * c for a constant c."""
    for x, c in either_way(operands(y, _B.MUL)):
        if c.is_constant and c.info.size > 1 and same(x.shape, y.shape) and network.sole_consumer(y):
            return x, c
    x, a, b = _linear(network, y)
    return (x, a) if b == 0 else (y, 1.0)


def _negative_part(network: Builder, y: Tensor, x: Tensor) -> float | None:
    """k with y = k * min(x, 0)."""
    if (difference := operands(y, _B.SUB)) and difference[0] is x and argument(difference[1], _F.ABS) is x:
        return 2
    if (clamped := _clamped_linear(network, y)) and clamped[0] is x and clamped[2] == 0:
        return clamped[1] if clamped[3] == (RELU if clamped[1] < 0 else (-math.inf, 0)) else None
    return None


def _rectifier(network: Builder, x: Tensor, slope: Tensor | float, k: float = 1) -> Tensor:
    if isinstance(slope, Tensor):
        return network.binary(_B.PRELU, x, slope if k == 1 else network.binary(_B.MUL, slope, k))
    return network.add(Activation(_F.LEAKY_RELU, slope * k), x)


@rewrite(_B.MAXIMUM, _B.ADD, _B.SUB, after=_STEPS, rounds=True)
def leaky_rectifier(network: Builder, layer: Layer, binary: ElementwiseBinary) -> Tensor | None:
    """max(x, slope * x), and relu(x) plus a multiple of the negative part of x."""
    y = layer.output
    if not is_float(y) or binary.clamp != NO_CLAMP:
        return None
    for x, other in either_way(operands(y, _B.MAXIMUM)):
        source, slope = _scaled(network, other)
        if source is x and not isinstance(slope, Tensor) and 0 < slope < 1:
            return _rectifier(network, x, slope)
    sign = -1 if binary.operation is _B.SUB else 1
    for positive, other in either_way(operands(y, _B.ADD)) or either_way(operands(y, _B.SUB))[:1]:
        relu = made_by(positive, Activation)
        if relu and relu[0].as_clamp == RELU and same(positive.shape, y.shape):
            negative, slope = _scaled(network, other)
            if k := _negative_part(network, negative, relu[1][0]):
                return _rectifier(network, relu[1][0], slope, sign * k)
    return None


@rewrite(Select)
def selected_rectifier(network: Builder, layer: Layer, _: Select) -> Tensor | None:
    """x where it is positive, and slope * x elsewhere."""
    condition, x, other = layer.inputs
    if not is_float(x) or not (comparison := made_by(condition, Comparison)):
        return None
    if comparison[0].operation in (ComparisonOperation.LESS, ComparisonOperation.LESS_EQUAL):
        x, other = other, x
    elif comparison[0].operation not in (ComparisonOperation.GREATER, ComparisonOperation.GREATER_EQUAL):
        return None
    source, slope = _scaled(network, other)
    if comparison[1][0] is source is x and scalar_value(comparison[1][1]) == 0 and same(x.shape, layer.output.shape):
        return _rectifier(network, x, slope)
    return None


REWRITES = (gated_activation, hard_sigmoid, leaky_rectifier, selected_rectifier)
