"""Finds layer, instance and RMS normalisation that an exporter spelled out in float arithmetic."""

import math

from ulna.core.dims import is_open, same
from ulna.graph.builder import Builder
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import (
    NO_CLAMP,
    Activation,
    ActivationFunction,
    BinaryOperation,
    ElementwiseBinary,
    ElementwiseUnary,
    Normalization,
    Reduce,
    ReduceOperation,
    Reshape,
    UnaryOperation,
)
from ulna.layers.base import normalize_axes
from ulna.optimizer.matching import (
    argument,
    clamped,
    either_way,
    is_close,
    is_float,
    is_per_channel,
    made_by,
    operands,
    scalar_value,
)
from ulna.optimizer.rewrites import rewrite
from ulna.tensor import Shape

_B = BinaryOperation


def _mean(y: Tensor) -> tuple[Tensor, tuple[int, ...]] | None:
    """What `y` is the mean of, and over which axes."""
    found = made_by(y, Reduce)
    if not found or found[0].operation is not ReduceOperation.MEAN or not found[0].keep_dims:
        return None
    return found[1][0], normalize_axes(found[0].axes, y.rank)


def _unreshaped(y: Tensor) -> Tensor:
    while found := made_by(y, Reshape):
        y = found[1][0]
    return y


def _spelled_mean(y: Tensor, shape: Shape) -> tuple[Tensor, tuple[int, ...]] | None:
    """As `_mean`, for one that is used in `shape`, and may be a sum times a constant or have lost its axes."""
    factor = None
    for term, constant in either_way(operands(y := _unreshaped(y), _B.MUL)):
        if (value := scalar_value(constant)) is not None:
            y, factor = _unreshaped(term), value
    operation = ReduceOperation.MEAN if factor is None else ReduceOperation.SUM
    if not (found := made_by(y, Reduce)) or found[0].operation is not operation:
        return None
    (x,) = found[1]
    axes = normalize_axes(found[0].axes, x.rank)
    count = math.prod(x.shape[axis] for axis in axes)
    if factor is not None and (is_open(count) or not is_close(factor * count, 1)):
        return None
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return (x, axes) if same((1,) * (x.rank - len(shape)) + shape, kept) else None


def _deviation(y: Tensor) -> tuple[Tensor, Tensor | None] | None:
    """(x, m) with y = (x - m)², where m may be None."""
    if pair := operands(y, _B.SQUARED_DIFFERENCE):
        return (pair[1], pair[0]) if (mean := _mean(pair[0])) and mean[0] is pair[1] else (pair[0], pair[1])
    if not (x := argument(y, ActivationFunction.SQUARE)):
        return None
    pair = operands(x, _B.SUB)
    return (pair[0], pair[1]) if pair and (mean := _mean(pair[1])) and mean[0] is pair[0] else (x, None)


def _statistics(y: Tensor, root: UnaryOperation) -> tuple[Normalization, Tensor, Tensor | None] | None:
    """If `y` is that root of a variance plus epsilon: the normalisation, its input, and its mean if it has one."""
    if not (variance := argument(_unreshaped(y), root)):
        return None
    epsilon = 0.0
    for term, constant in either_way(operands(_unreshaped(variance), _B.ADD)):
        if (value := scalar_value(constant)) is not None and value > 0:
            variance, epsilon = term, value
    if not (squares := _spelled_mean(variance, y.shape)) or not (deviation := _deviation(squares[0])):
        return None
    x, mean = deviation
    if mean and _mean(mean) != (x, squares[1]):
        return None
    return Normalization(squares[1], epsilon, centre=mean is not None), x, mean


def _normalized(
    network: Builder, descriptor: Normalization, x: Tensor, scale: Tensor | None, bias: Tensor | None = None
) -> Tensor:
    return network.add(descriptor, x, scale or network.scalar(1, x), bias or network.scalar(0, x))


@rewrite(_B.MUL, _B.DIV, after=(Activation, ElementwiseUnary, Reshape), rounds=True)
def divided_by_deviation(network: Builder, layer: Layer, binary: ElementwiseBinary) -> Tensor | None:
    """(x - mean) / sqrt(variance + epsilon), as PyTorch exports it, or x / sqrt(mean(x²) + epsilon)."""
    if not is_float(layer.output) or binary.clamp != NO_CLAMP:
        return None
    divides = binary.operation is _B.DIV
    for centred, root in either_way(layer.inputs)[: 1 if divides else 2]:
        found = _statistics(root, UnaryOperation.SQRT if divides else UnaryOperation.RSQRT)
        if found and network.sole_consumer(root):
            descriptor, x, mean = found
            if list(operands(centred, _B.SUB)) == [x, mean] if mean else centred is x:
                return _normalized(network, descriptor, x, None)
    return None


@rewrite(_B.ADD, after=(ElementwiseBinary,), rounds=True)
def scaled_and_shifted(network: Builder, layer: Layer, binary: ElementwiseBinary) -> Tensor | None:
    """x * k + (bias - mean * k) with k = scale / sqrt(variance + epsilon), as TensorFlow exports it."""
    y = layer.output
    if not is_float(y):
        return None
    for product, shift in either_way(layer.inputs):
        if not network.sole_consumer(shift):
            continue
        difference = operands(shift, _B.SUB)
        bias, moved = difference if difference else (None, argument(shift, UnaryOperation.NEG))
        for x, k in either_way(operands(product, _B.MUL)) if moved else ():
            for root, scale in (*either_way(operands(k, _B.MUL)), (k, None)):
                found = _statistics(root, UnaryOperation.RSQRT)
                if not found or found[1] is not x or not same(x.shape, y.shape) or not network.sole_consumer(product):
                    continue
                if moved and (found[2], k) in either_way(operands(moved, _B.MUL)):
                    return clamped(network, _normalized(network, found[0], x, scale, bias), binary.clamp)
    return None


@rewrite(_B.MUL, _B.ADD, after=(Normalization,), rounds=True)
def absorb_scale_and_bias(network: Builder, layer: Layer, binary: ElementwiseBinary) -> Tensor | None:
    if not is_float(layer.output):
        return None
    for y, operand in either_way(layer.inputs):
        if not (found := made_by(y, Normalization)) or not network.sole_consumer(y) or not is_per_channel(operand, y):
            continue
        descriptor, (x, scale, bias) = found
        if not is_float(scale) or not is_float(bias):
            continue
        unscaled, unbiased = scalar_value(scale) == 1, scalar_value(bias) == 0
        folds = operand.is_constant and scale.is_constant and bias.is_constant
        if binary.operation is _B.ADD and (unbiased or folds):
            bias = operand if unbiased else network.binary(_B.ADD, bias, operand)
        elif binary.operation is _B.MUL and ((unscaled and unbiased) or folds):
            scale = operand if unscaled else network.binary(_B.MUL, scale, operand)
            bias = bias if unbiased else network.binary(_B.MUL, bias, operand)
        else:
            continue
        return clamped(network, network.add(descriptor, x, scale, bias), binary.clamp)
    return None


REWRITES = (divided_by_deviation, scaled_and_shifted, absorb_scale_and_bias)
