"""Folds a constant Pad into the padding of the convolution or pooling that reads it, and a crop into that before it."""

import math

from ulna.core.dims import same, unguarded
from ulna.core.records import replace
from ulna.graph.builder import Builder
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import (
    Activation,
    Convolution,
    DepthwiseConvolution,
    ElementwiseBinary,
    Pad,
    PaddingMode,
    Pooling,
    PoolingAlgorithm,
    StridedSlice,
)
from ulna.layers.movement import stored_value
from ulna.layers.weighted import Weighted
from ulna.layers.window import Padding
from ulna.optimizer.matching import convolution_of, made_by, remake
from ulna.optimizer.rewrites import rewrite
from ulna.tensor import integer_range


def _spatial_pad(padded: Tensor) -> tuple[Tensor, Padding, float] | None:
    found = made_by(padded, Pad)
    if not found or found[0].mode is not PaddingMode.CONSTANT or not found[1][0].info.size:
        return None
    pad, (x,) = found
    return None if not same((*pad.padding[0], *pad.padding[-1]), (0,) * 4) else (x, pad.padding[1:-1], pad.value)


def _sum(padding: Padding, more: Padding) -> Padding:
    return tuple((a[0] + b[0], a[1] + b[1]) for a, b in zip(padding, more or ((0, 0),) * len(padding)))


def _is_at_least(x: Tensor, value: float) -> bool:
    """Whether no element of `x` can be less than `value`."""
    if x.dtype.kind in "iu":
        return bool(stored_value(value, x.info) == integer_range(x.dtype)[0])
    descriptor = x.producer and x.producer.descriptor
    if isinstance(descriptor, Weighted | ElementwiseBinary | Pooling):
        return value <= descriptor.clamp[0]
    bounds = descriptor.as_clamp if isinstance(descriptor, Activation) else None
    return value <= (bounds[0] if bounds else -math.inf)


@rewrite(Convolution, DepthwiseConvolution, after=(Pad,))
def pad_convolution(network: Builder, layer: Layer, convolution: Convolution | DepthwiseConvolution) -> Tensor | None:
    if not (found := _spatial_pad(layer.inputs[0])) or found[2] != 0:
        return None
    padded = replace(convolution, padding=_sum(found[1], convolution.padding))
    return remake(network, layer, padded, [found[0], *layer.inputs[1:]])


@rewrite(Pooling, after=(Pad,))
def pad_pooling(network: Builder, layer: Layer, pooling: Pooling) -> Tensor | None:
    if not (found := _spatial_pad(layer.inputs[0])):
        return None
    x, padding, value = found
    padded = replace(pooling, padding=_sum(padding, pooling.padding))
    if pooling.algorithm is not PoolingAlgorithm.MAX:
        counted = replace(padded, counted_padding=_sum(padding, pooling.counted_padding))
        return remake(network, layer, counted, [x]) if value == 0 else None
    # The constant cannot win a maximum if every window holds an element that is at least as large.
    always_overlaps = all(n < taps for pair, taps in zip(padded.padding, pooling.kernel) for n in pair)
    if always_overlaps and max(pooling.dilations, default=1) == 1 and _is_at_least(x, value):
        return remake(network, layer, padded, [x])
    return None


@rewrite(StridedSlice, after=(Convolution, DepthwiseConvolution))
def crop_convolution(network: Builder, layer: Layer, crop: StridedSlice) -> Tensor | None:
    """Outputs that are cropped away need not be padded for."""
    (x,), y = layer.inputs, layer.output
    found = convolution_of(x)
    if not found or not x.producer or not network.sole_consumer(x) or not y.info.size:
        return None
    convolution, inputs = found
    ranges, window = crop.resolve(x.shape)[0], convolution.window(inputs[1].shape)
    cropped = (x.shape[0], *(taken.count for taken in ranges[1:-1]), x.shape[-1])
    if not same(y.shape, cropped) or any(taken.step != 1 for taken in ranges):
        return None
    padding = tuple(
        (before - taken.start * stride, after - (size - taken.stop) * stride)
        for (before, after), stride, taken, size in zip(window.padding, window.strides, ranges[1:], x.shape[1:])
    )
    if not unguarded(lambda: all(amount >= 0 for pair in padding for amount in pair)):
        return None
    return network.add_layer(replace(convolution, padding=padding), inputs, [y.info], name=x.producer.name)[0]


REWRITES = (pad_convolution, pad_pooling, crop_convolution)
