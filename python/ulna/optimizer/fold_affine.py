"""Folds scaling and shifting by constants, such as batch normalisation, into float weights and biases."""

from ulna.core.dims import same
from ulna.core.records import replace
from ulna.graph.builder import Builder
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import (
    NO_CLAMP,
    Activation,
    ActivationFunction,
    BinaryOperation,
    BroadcastTo,
    Convolution,
    DepthwiseConvolution,
    ElementwiseBinary,
    FullyConnected,
    Reduce,
    ReduceOperation,
    Reshape,
)
from ulna.layers.weighted import Sliding, Weighted
from ulna.optimizer.matching import (
    amend,
    behind_reshape,
    clamped,
    either_way,
    is_float,
    is_per_channel,
    operands,
    remake,
    scalar_value,
)
from ulna.optimizer.rewrites import rewrite

_B = BinaryOperation
# A larger one may be there to centre its input, whose digits the sums would then lose.
_MOST_FOLDED_OFFSET = 8


def _weighted_behind(network: Builder, x: Tensor) -> tuple[Layer, Weighted] | None:
    """The float layer with constant weights that computes `x` for its one consumer."""
    source = behind_reshape(network, x) if is_float(x) else None
    layer = source and source.producer
    if not layer or not isinstance(layer.descriptor, Weighted) or not x.info.size:
        return None
    constant = all(t.is_constant for t in layer.inputs[1:]) and all(map(is_float, layer.inputs[2:]))
    return (layer, layer.descriptor) if constant else None


def _is_finite(constant: Tensor, *, divisor: bool = False) -> bool:
    magnitudes = abs(constant.value)
    return bool(magnitudes.max() < 1e18 and (not divisor or magnitudes.min() > 1e-18))


def _scaled(network: Builder, layer: Layer, operation: BinaryOperation, factors: Tensor) -> list[Tensor]:
    """The layer's inputs, with its weights and bias multiplied or divided by a factor for each output channel."""
    assert isinstance(layer.descriptor, Weighted)
    x, weights, *bias = layer.inputs
    along_channels = network.reshape(factors, factors.shape + (1,) * (weights.rank - 1 - layer.descriptor.channel_axis))
    scaled_bias = (network.binary(operation, b, factors) for b in bias)
    return [x, network.binary(operation, weights, along_channels), *scaled_bias]


def _shifted(network: Builder, inputs: list[Tensor], offsets: Tensor, channels: int) -> list[Tensor]:
    if len(inputs) == 3:
        return [*inputs[:2], network.binary(_B.ADD, inputs[2], offsets)]
    return [*inputs, offsets if offsets.shape == (channels,) else network.add(BroadcastTo((channels,)), offsets)]


@rewrite(_B.ADD, _B.SUB, _B.MUL, _B.DIV, after=(Weighted, Reshape), rounds=True)
def fold_into_producer(network: Builder, layer: Layer, binary: ElementwiseBinary) -> Tensor | None:
    operation, subtracted = binary.operation, layer.inputs[0].is_constant and binary.operation is _B.SUB
    x, constant = layer.inputs[::-1] if layer.inputs[0].is_constant and operation is not _B.DIV else layer.inputs
    if not constant.is_constant:
        return None
    if not (found := _weighted_behind(network, x)):
        return None
    producer, weighted = found
    channels = producer.output.shape[-1]
    if not is_per_channel(constant, x) or constant.info.size not in (1, channels):
        return None
    if (subtracted or operation in (_B.MUL, _B.DIV)) and not is_float(producer.inputs[1]):
        return None
    if not _is_finite(constant, divisor=operation is _B.DIV):
        return None
    if weighted.clamp != NO_CLAMP:
        factor = scalar_value(constant)
        if operation is not _B.MUL or factor is None or factor <= 0:
            return None
        weighted = replace(weighted, clamp=(weighted.clamp[0] * factor, weighted.clamp[1] * factor))  # type: ignore[type-var]
    constant = network.reshape(constant, (constant.info.size,))
    if operation in (_B.MUL, _B.DIV):
        inputs = _scaled(network, producer, operation, constant)
    elif subtracted:
        inputs = _shifted(network, _scaled(network, producer, _B.MUL, network.scalar(-1, x)), constant, channels)
    else:
        offsets = constant if operation is _B.ADD else network.binary(_B.MUL, constant, -1)
        inputs = _shifted(network, producer.inputs, offsets, channels)
    return clamped(network, network.reshape(amend(network, producer, weighted, inputs), x.shape), binary.clamp)


@rewrite(_B.ADD, after=(ElementwiseBinary,), rounds=True)
def fold_past_addition(network: Builder, layer: Layer, binary: ElementwiseBinary) -> Tensor | None:
    """(product + y) + bias, as in a recurrent cell, becomes (product + bias) + y."""
    for total, constant in either_way(layer.inputs):
        if not constant.is_constant or not network.sole_consumer(total):
            continue
        for x, other in either_way(operands(total, _B.ADD)):
            found = _weighted_behind(network, x)
            if not found or found[1].clamp != NO_CLAMP or found[0].output is not x or other.is_constant:
                continue
            if is_per_channel(constant, x) and _is_finite(constant):
                return network.add(binary, network.binary(_B.ADD, x, constant), other)
    return None


@rewrite(Activation, after=(Weighted, Reshape), rounds=True)
def fold_linear_activation(network: Builder, layer: Layer, activation: Activation) -> Tensor | None:
    """A hard sigmoid is a line and a clamp, both of which the producer can do."""
    (x,) = layer.inputs
    if activation.function not in (ActivationFunction.LINEAR, ActivationFunction.HARD_SIGMOID):
        return None
    found = _weighted_behind(network, x)
    if not found or found[1].clamp != NO_CLAMP or not is_float(found[0].inputs[1]):
        return None
    producer, weighted = found
    inputs = _scaled(network, producer, _B.MUL, network.scalar(activation.a, x))
    inputs = _shifted(network, inputs, network.scalar(activation.b, x), producer.output.shape[-1])
    y = network.reshape(amend(network, producer, weighted, inputs), x.shape)
    return clamped(network, y, NO_CLAMP if activation.function is ActivationFunction.LINEAR else (0.0, 1.0))


@rewrite(Convolution, DepthwiseConvolution, FullyConnected, after=(ElementwiseBinary,), rounds=True)
def fold_into_consumer(network: Builder, layer: Layer, weighted: Weighted) -> Tensor | None:
    """Factors and divisors, which leave the padding as it is."""
    scaled, weights, *bias = layer.inputs
    if not (is_float(weights) and weights.is_constant and is_float(scaled)):
        return None
    division = either_way(operands(scaled, _B.DIV))[:1]
    for x, factors in division or either_way(operands(scaled, _B.MUL)):
        if not factors.is_constant or not is_per_channel(factors, x) or not network.sole_consumer(scaled):
            continue
        if factors.info.size in (1, weights.shape[-1]) and x.info.size and _is_finite(factors, divisor=bool(division)):
            factors = network.reshape(factors, (factors.info.size,))
            weights = network.binary(_B.DIV if division else _B.MUL, weights, factors)
            return remake(network, layer, weighted, [x, weights, *bias])
    return None


@rewrite(Convolution, DepthwiseConvolution, after=(ElementwiseBinary,), rounds=True)
def fold_offset_into_consumer(network: Builder, layer: Layer, convolution: Sliding) -> Tensor | None:
    """An offset would reach any padding too. Then it can only change places with a factor, so that that is folded."""
    shifted, weights, *bias = layer.inputs
    if not (terms := operands(shifted, _B.ADD)) or not network.sole_consumer(shifted):
        return None
    if not all(is_float(x) and x.is_constant for x in (weights, *bias)):
        return None
    for x, offsets in either_way(terms):
        if not (offsets.is_constant and is_float(x) and x.info.size and is_per_channel(offsets, x)):
            continue
        if not abs(offsets.value).max() <= _MOST_FOLDED_OFFSET or offsets.info.size not in (1, weights.shape[-1]):
            continue
        if all(same(size, 0) for sizes in convolution.padding for size in sizes):
            offsets = network.reshape(offsets, (offsets.info.size,))
            axes = tuple(axis for axis in range(weights.rank) if axis != convolution.channel_axis)
            sums = network.add(Reduce(ReduceOperation.SUM, axes), network.binary(_B.MUL, weights, offsets))
            return remake(network, layer, convolution, _shifted(network, [x, weights, *bias], sums, sums.info.size))
        for unscaled, factor in either_way(operands(x, _B.MUL)):
            is_scalar = scalar_value(factor) is not None and same(unscaled.shape, x.shape)
            if is_scalar and _is_finite(factor, divisor=True) and network.sole_consumer(x):
                moved = network.binary(_B.ADD, unscaled, network.binary(_B.DIV, offsets, factor))
                return remake(network, layer, convolution, [network.binary(_B.MUL, moved, factor), weights, *bias])
    return None


REWRITES = (
    fold_into_producer,
    fold_past_addition,
    fold_linear_activation,
    fold_into_consumer,
    fold_offset_into_consumer,
)
