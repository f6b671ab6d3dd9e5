"""Replaces float arithmetic that has a cheaper form, or does nothing."""

import math

import numpy as np

from ulna.core.dims import same
from ulna.core.records import replace
from ulna.graph.builder import Builder
from ulna.graph.nodes import SMALL_CONSTANT, Layer, Tensor
from ulna.layers import (
    NO_CLAMP,
    Activation,
    ActivationFunction,
    BinaryOperation,
    Descriptor,
    ElementwiseBinary,
    ElementwiseUnary,
    Pooling,
    Reduce,
    Reshape,
    Transpose,
    UnaryOperation,
)
from ulna.optimizer.fuse_qdq import is_dequantized
from ulna.optimizer.matching import argument, clamped, either_way, is_close, is_float, operands, scalar_value
from ulna.optimizer.rewrites import rewrite
from ulna.tensor import Array

_B = BinaryOperation
_SQUARE = Activation(ActivationFunction.SQUARE)
_POWERS: dict[float, Descriptor] = {
    2: _SQUARE,
    0.5: ElementwiseUnary(UnaryOperation.SQRT),
    -0.5: ElementwiseUnary(UnaryOperation.RSQRT),
    -1: ElementwiseUnary(UnaryOperation.RECIPROCAL),
}
_UNSIGNED = (ActivationFunction.SQUARE, UnaryOperation.ABS, UnaryOperation.EXP)
_NEUTRAL = {_B.ADD: 0, _B.SUB: 0, _B.MUL: 1, _B.DIV: 1, _B.POWER: 1}
_COMMUTATIVE = (_B.ADD, _B.MUL, _B.MAXIMUM, _B.MINIMUM)


def _is_ordinary(values: Array) -> bool:
    """Far enough from overflow and underflow that reciprocals and products of two are normal float32 numbers."""
    return bool(np.all((np.abs(values) > 1e-18) & (np.abs(values) < 1e18)))


def _has_exact_reciprocal(values: Array) -> bool:
    """Only powers of two have one: 41 times the float nearest to 1 / 41 is less than 1."""
    return all(abs(math.frexp(value)[0]) == 0.5 for value in values.flat) and _is_ordinary(values)


def _is_unsigned(x: Tensor, depth: int = 6) -> bool:
    """Whether it cannot be -0 or minus infinity, where a root is not the power of a half."""
    if (layer := x.producer) is None or not depth:
        return (c := scalar_value(x)) is not None and c > 0
    if any(argument(x, function) for function in _UNSIGNED):
        return True
    keeps_signs = isinstance(layer.descriptor, Reduce | Pooling | Reshape | Transpose)
    keeps_signs |= any(operands(x, operation) for operation in (_B.ADD, _B.MUL, _B.DIV, _B.MAXIMUM, _B.POWER))
    is_square = bool(operands(x, _B.SQUARED_DIFFERENCE))
    return is_square or (keeps_signs and all(_is_unsigned(operand, depth - 1) for operand in layer.inputs))


@rewrite(ElementwiseBinary)
def simplify_binary(network: Builder, layer: Layer, binary: ElementwiseBinary) -> Tensor | None:
    (x, other), operation = layer.inputs, binary.operation
    if not is_float(x):
        return None
    if x is other:
        return network.add(_SQUARE, x) if operation is _B.MUL and binary.clamp == NO_CLAMP else None
    if x.is_constant and operation is _B.DIV and scalar_value(x) == 1 and same(other.shape, layer.output.shape):
        return network.add(_POWERS[-1], other) if binary.clamp == NO_CLAMP else None
    if x.is_constant and operation in _COMMUTATIVE:
        x, other = other, x
    if not other.is_constant or not same(x.shape, layer.output.shape):
        return None
    if other.info.size > SMALL_CONSTANT:
        return None
    c = scalar_value(other)
    if operation in _NEUTRAL and (c == _NEUTRAL[operation] if c is not None else _all(other, _NEUTRAL[operation])):
        return clamped(network, x, binary.clamp)
    if operation is _B.POWER and c in _POWERS and binary.clamp == NO_CLAMP:
        return network.add(_POWERS[c], x) if c % 1 == 0 or _is_unsigned(x) else None
    if operation in (_B.MAXIMUM, _B.MINIMUM) and c is not None and math.isfinite(c):
        bounds = (c, math.inf) if operation is _B.MAXIMUM else (-math.inf, c)
        return clamped(network, network.add(Activation.clamping(bounds), x), binary.clamp)
    if operation is _B.PRELU and c is not None and binary.clamp == NO_CLAMP and not is_dequantized(other):
        return network.add(Activation(ActivationFunction.LEAKY_RELU, c), x)
    if operation is _B.DIV and not is_dequantized(other) and _has_exact_reciprocal(other.value):
        return network.add(replace(binary, operation=_B.MUL), x, network.add_constant(1 / other.value))
    return None


def _all(constant: Tensor, value: float) -> bool:
    return all(element == value for element in constant.value.flat)


@rewrite(_B.MUL, after=(ElementwiseBinary,), rounds=True)
def merge_factors(network: Builder, layer: Layer, binary: ElementwiseBinary) -> Tensor | None:
    x, factor = layer.inputs[::-1] if layer.inputs[0].is_constant else layer.inputs
    if not is_float(x) or not factor.is_constant or not same(x.shape, layer.output.shape):
        return None
    for source, first in either_way(operands(x, _B.MUL)):
        if not first.is_constant or not same(source.shape, x.shape) or not network.sole_consumer(x):
            continue
        if (a := scalar_value(first)) and (b := scalar_value(factor)) and is_close(a * b, 1):
            return clamped(network, source, binary.clamp)
        no_larger = 1 in (first.info.size, factor.info.size) or same(first.shape, factor.shape)
        if no_larger and all(c.info.size > SMALL_CONSTANT or _is_ordinary(c.value) for c in (first, factor)):
            return network.add(binary, source, network.binary(_B.MUL, first, factor))
    return None


@rewrite(_B.DIV, after=(ElementwiseBinary,), rounds=True)
def cancel_factor(network: Builder, layer: Layer, binary: ElementwiseBinary) -> Tensor | None:
    """x * c / c, which is what recognition leaves of a hard-swish that divides last."""
    x, divisor = layer.inputs
    for source, factor in either_way(operands(x, _B.MUL)) if is_float(x) else ():
        if (c := scalar_value(factor)) and c == scalar_value(divisor) and same(source.shape, layer.output.shape):
            return clamped(network, source, binary.clamp) if math.isfinite(c) else None
    return None


@rewrite(ElementwiseUnary)
def reciprocal_root(network: Builder, layer: Layer, unary: ElementwiseUnary) -> Tensor | None:
    (root,) = layer.inputs
    if unary.operation is UnaryOperation.RECIPROCAL and is_float(root) and network.sole_consumer(root):
        x = argument(root, UnaryOperation.SQRT)
        return x and network.add(_POWERS[-0.5], x)
    return None


REWRITES = (merge_factors, simplify_binary, cancel_factor, reciprocal_root)
