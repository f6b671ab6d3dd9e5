"""Runs a 1x1 convolution before the image is enlarged: one mixes channels and the other pixels, so they commute."""

import math

from ulna.core.dims import nominal, same
from ulna.core.records import replace
from ulna.graph.builder import Builder
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import NO_CLAMP, BinaryOperation, Concat, Convolution, ElementwiseBinary, Resize, ResizeMethod
from ulna.optimizer.matching import clamped, is_float, made_by
from ulna.optimizer.rewrites import rewrite

# What one more pass over an element is taken to cost, in multiply-adds. Memory, not arithmetic, bounds such a pass.
_PASS_COST = 8


def _is_pointwise(layer: Layer, convolution: Convolution) -> bool:
    x, weights, *_ = layer.inputs
    same_pixels = max(convolution.strides, default=1) == 1 and all(same(pair, (0, 0)) for pair in convolution.padding)
    return same_pixels and set(weights.shape[1:-1]) == {1} and x.info.size > 0


def _enlargement(network: Builder, y: Tensor, passes: float) -> tuple[Resize, Tensor] | None:
    """The resize of pixels that gives `y`, and its input, if convolving that instead pays for more `passes`."""
    if not (found := made_by(y, Resize)) or not network.sole_consumer(y):
        return None
    resize, (x,) = found
    if resize.resizes(0, x.shape[0]) or resize.resizes(x.rank - 1, x.shape[-1]) or x.quantization != y.quantization:
        return None
    saved = x.shape[-1] * (1 - nominal(x.info.size) / nominal(y.info.size)) if nominal(y.info.size) else 0
    return (resize, x) if saved >= _PASS_COST * passes else None


def _enlarge(network: Builder, resize: Resize, x: Tensor) -> Tensor:
    return network.add(replace(resize, shape=(*resize.shape[:-1], x.shape[-1])), x)


@rewrite(Convolution, after=(Resize,), rounds=True)
def convolve_before_resize(network: Builder, layer: Layer, convolution: Convolution) -> Tensor | None:
    (x, weights, *bias), y = layer.inputs, layer.output
    if convolution.groups != 1 or not made_by(x, Resize) or not _is_pointwise(layer, convolution):
        return None
    # What follows can no longer fuse with the convolution, and the resize may get more channels.
    if not (found := _enlargement(network, x, 1 if y.shape[-1] <= x.shape[-1] else 4)):
        return None
    resize, small = found
    interpolates = resize.method is ResizeMethod.LINEAR
    if not (is_float(x) and is_float(weights)) and (interpolates or not x.quantization):
        return None
    first = replace(convolution, clamp=NO_CLAMP) if interpolates else convolution
    convolved = network.add(first, small, weights, *bias, dtype=y.dtype, quantization=y.quantization)
    return clamped(network, _enlarge(network, resize, convolved), convolution.clamp if interpolates else NO_CLAMP)


@rewrite(Convolution, after=(Concat,), rounds=True)
def convolve_part_before_resize(network: Builder, layer: Layer, convolution: Convolution) -> Tensor | None:
    """A convolution of joined channels is the sum of a convolution of each part."""
    x, weights, *bias = layer.inputs
    if not (concat := made_by(x, Concat)) or concat[0].axis % x.rank != x.rank - 1 or not network.sole_consumer(x):
        return None
    if convolution.groups != 1 or not is_float(x) or not is_float(weights) or not weights.is_constant:
        return None
    parts = concat[1]
    for index, part in enumerate(parts if _is_pointwise(layer, convolution) and len(parts) > 1 else ()):
        if not (found := _enlargement(network, part, 6)):
            continue
        (resize, small), others = found, parts[:index] + parts[index + 1 :]
        start = sum(before.shape[-1] for before in parts[:index])
        own = range(start, start + part.shape[-1])
        spans = [network.slice(weights, {-1: span}) for span in (range(start), range(own.stop, x.shape[-1])) if span]
        if not spans or all(other.is_constant for other in others):
            return None
        unclamped = replace(convolution, clamp=NO_CLAMP)
        coarse = network.add(unclamped, small, network.slice(weights, {-1: own}), *bias)
        if not same(math.prod(small.shape[1:-1]), 1):  # one pixel is simply broadcast
            coarse = _enlarge(network, resize, coarse)
        fine = network.add(unclamped, _joined(network, others), _joined(network, spans))
        return network.add(ElementwiseBinary(BinaryOperation.ADD, convolution.clamp), fine, coarse)
    return None


def _joined(network: Builder, parts: list[Tensor]) -> Tensor:
    return network.add(Concat(-1), *parts) if len(parts) > 1 else parts[0]


REWRITES = (convolve_before_resize, convolve_part_before_resize)
