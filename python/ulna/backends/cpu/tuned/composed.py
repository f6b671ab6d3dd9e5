"""Uncommon layers, as combinations of those that have kernels."""

import functools
import math
from collections.abc import Iterable

from ulna import layers
from ulna.backends.cpu.rules import Choice, Expansion, Site, accept_if, rule
from ulna.backends.cpu.tuned.elementwise import accept_float32
from ulna.core.records import replace
from ulna.core.spans import Span
from ulna.graph.builder import Builder
from ulna.graph.nodes import Tensor
from ulna.layers import NO_CLAMP, BinaryOperation, ComparisonOperation, PoolingAlgorithm, ReduceOperation
from ulna.layers.numerics import Clamp
from ulna.layers.weighted import Sliding
from ulna.tensor import DataType

_MOST_TAPS = 1024


def _total(builder: Builder, terms: Iterable[Tensor], clamp: Clamp) -> Tensor:
    total = functools.reduce(functools.partial(builder.binary, BinaryOperation.ADD), terms)
    return total if clamp == NO_CLAMP else builder.add(layers.Activation.clamping(clamp), total)


@rule(layers.LocalResponseNormalization)
def _local_response(layer: layers.LocalResponseNormalization, site: Site) -> Choice:
    (x,) = site.inputs
    accept_float32(x)
    before, after = (min(reach, x.shape[-1] - 1) for reach in (layer.before, layer.after))

    def build(builder: Builder, inputs: list[Tensor]) -> Tensor:
        squares = builder.add(layers.Activation("square"), inputs[0])
        padded = builder.add(layers.Pad(((0, 0),) * (x.rank - 1) + ((before, after),)), squares)
        shifts = (builder.slice(padded, {-1: Span(i, x.shape[-1])}) for i in range(before + after + 1))
        base = builder.add(layers.Activation("linear", layer.alpha, layer.bias), _total(builder, shifts, NO_CLAMP))
        return builder.binary(BinaryOperation.MUL, inputs[0], builder.binary(BinaryOperation.POWER, base, -layer.beta))

    accept_if(before + after < _MOST_TAPS, "its window is too wide")
    return Expansion(build).accepted(site)


@rule(layers.Pooling)
def _l2_pooling(layer: layers.Pooling, site: Site) -> Choice:
    accept_if(layer.algorithm is PoolingAlgorithm.L2, "")
    accept_float32(*site.inputs)

    def build(builder: Builder, inputs: list[Tensor]) -> Tensor:
        mean = replace(layer, algorithm=PoolingAlgorithm.AVERAGE, clamp=NO_CLAMP)
        squares = builder.add(mean, builder.add(layers.Activation("square"), inputs[0]))
        return _total(builder, [builder.add(layers.Activation("sqrt"), squares)], layer.clamp)

    return Expansion(build).accepted(site)


@rule(layers.Pooling)
def _volume_pooling(layer: layers.Pooling, site: Site) -> Choice:
    """Each plane first, and then across the planes."""
    (x,), (y,) = site.inputs, site.outputs
    accept_if(x.rank == 5 and layer.algorithm is not PoolingAlgorithm.L2, "")
    accept_float32(x)

    def along(axes: slice, clamp: Clamp) -> layers.Pooling:
        w = layer.window
        parts = w.kernel[axes], w.strides[axes], w.padding[axes], w.dilations[axes]
        return layers.Pooling(layer.algorithm, *parts, clamp, layer.counted_padding[axes])

    def build(builder: Builder, inputs: list[Tensor]) -> Tensor:
        planes = builder.reshape(inputs[0], (x.shape[0] * x.shape[1], *x.shape[2:]))
        columns = builder.reshape(
            builder.add(along(slice(1, 3), NO_CLAMP), planes), (*x.shape[:2], math.prod(y.shape[2:]))
        )
        return builder.reshape(builder.add(along(slice(1), layer.clamp), columns), y.shape)

    return Expansion(build).accepted(site)


@rule(layers.Convolution)
def _volume_convolution(layer: layers.Convolution, site: Site) -> Choice:
    """A sum of image convolutions, one for each plane of the kernel."""
    (x, weights), (y,) = site.inputs[:2], site.outputs
    accept_if(x.rank == 5 and weights.shape[1] <= _MOST_TAPS, "")
    accept_float32(x, weights)
    window = layer.window(weights.shape)
    flat = replace(
        layer, strides=window.strides[1:], padding=window.padding[1:], dilations=window.dilations[1:], clamp=NO_CLAMP
    )

    def build(builder: Builder, inputs: list[Tensor]) -> Tensor:
        padded = builder.add(layers.Pad(((0, 0), window.padding[0], *((0, 0),) * 3)), inputs[0])

        def term(tap: int) -> Tensor:
            start, step = tap * window.dilations[0], window.strides[0]
            planes = builder.slice(padded, {1: Span(start, y.shape[1], step)})
            images = builder.reshape(planes, (y.shape[0] * y.shape[1], *x.shape[2:]))
            kernel = builder.reshape(
                builder.slice(inputs[1], {1: range(tap, tap + 1)}), (y.shape[4], *weights.shape[2:])
            )
            return builder.add(flat, images, kernel, *(inputs[2:] if tap == 0 else ()))

        return builder.reshape(_total(builder, map(term, range(weights.shape[1])), layer.clamp), y.shape)

    return Expansion(build).accepted(site)


@rule(layers.Convolution, layers.DepthwiseConvolution)
def _computed_kernel(layer: Sliding, site: Site) -> Choice:
    """Weights that are known only at run time, as in trackers and style networks: a sum over the taps."""
    (x, weights), (y,) = site.inputs[:2], site.outputs
    accept_if(not all(site.constants[1:]), "")
    accept_float32(x, weights)
    is_depthwise, window = isinstance(layer, layers.DepthwiseConvolution), layer.window(weights.shape)
    accept_if(x.shape[-1] == weights.shape[-1] and math.prod(window.kernel) <= _MOST_TAPS, "")

    def build(builder: Builder, inputs: list[Tensor]) -> Tensor:
        padded = builder.add(layers.Pad(((0, 0), *window.padding, (0, 0))), inputs[0])
        terms = []
        for tap, spans in window.slices(y.shape[1:-1]):
            pixels = builder.slice(
                padded,
                {
                    axis: Span.sliced(padded.shape[axis], span.start, span.stop, span.step or 1)
                    for axis, span in enumerate(spans)
                },
            )
            kernel = builder.slice(inputs[1], {axis: range(i, i + 1) for axis, i in enumerate(tap, 1)})
            if is_depthwise:
                terms.append(builder.binary(BinaryOperation.MUL, pixels, kernel))
            else:
                terms.append(
                    builder.add(layers.FullyConnected(), pixels, builder.reshape(kernel, (y.shape[-1], x.shape[-1])))
                )
        return _total(builder, terms + inputs[2:], layer.clamp)

    return Expansion(build).accepted(site)


@rule(layers.ArgMinMax)
def _arg_extreme(layer: layers.ArgMinMax, site: Site) -> Choice:
    (x,), (y,) = site.inputs, site.outputs
    accept_if(layer.last or (x.dtype.kind in "ib" and x.dtype.itemsize != 2 and not x.quantization), "")

    def build(builder: Builder, inputs: list[Tensor]) -> Tensor:
        (values,), final = inputs, x.shape[layer.axis] - 1
        if layer.last:
            from_end = builder.add(
                replace(layer, last=False), builder.slice(values, {layer.axis: Span.backwards(final + 1)})
            )
            return builder.binary(BinaryOperation.SUB, builder.sizes([final], (), from_end.dtype), from_end)
        best = builder.add(
            layers.Reduce(ReduceOperation.MAX if layer.largest else ReduceOperation.MIN, (layer.axis,), True), values
        )
        hits = builder.add(
            layers.Cast(DataType.UINT8), builder.add(layers.Comparison(ComparisonOperation.EQUAL), values, best)
        )
        return builder.add(replace(layer, largest=True), hits)

    accept_if(y.dtype in (DataType.INT32, DataType.INT64), "")
    return Expansion(build).accepted(site)
