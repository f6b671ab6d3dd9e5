"""Drops the taps of a kernel that only ever meet padding, as they do on images smaller than the kernel."""

import math

from ulna.core.dims import is_open, recalled
from ulna.core.records import replace
from ulna.graph.builder import Builder
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import Convolution, DepthwiseConvolution
from ulna.layers.window import Padding, Window
from ulna.optimizer.matching import remake
from ulna.optimizer.rewrites import rewrite
from ulna.tensor import Shape


@rewrite(Convolution, DepthwiseConvolution)
def trim_kernels(network: Builder, layer: Layer, convolution: Convolution | DepthwiseConvolution) -> Tensor | None:
    (x, weights, *bias), y = layer.inputs, layer.output
    if not weights.is_constant or not (found := _trimmed(convolution.window(weights.shape), x.shape, y.shape)):
        return None
    if weights.quantization and weights.quantization.axis is not None:  # which StridedSlice does not take
        return None
    kept, padding = found
    return remake(network, layer, replace(convolution, padding=padding), [x, network.slice(weights, kept), *bias])


@recalled
def _trimmed(window: Window, x: Shape, y: Shape) -> tuple[dict[int, range], Padding] | None:
    """The taps to keep along each axis of the weights, and the padding for those."""
    if is_open(window.padding) or not any(map(any, window.padding)) or not math.prod(y):
        return None
    kept, padding = {}, []
    per_axis = zip(window.kernel, window.strides, window.dilations, window.padding)
    for axis, (taps, stride, dilation, (before, after)) in enumerate(per_axis, 1):
        if is_open(x[axis]):
            kept[axis] = range(taps)
            padding.append((before, after))
            continue
        travel = (y[axis] - 1) * stride
        leading = max(0, before - travel) // dilation
        # The stride may leave some of the padding at the end unvisited.
        trailing = max(0, min(after, (taps - 1) * dilation + 1 - before - x[axis])) // dilation
        kept[axis] = range(leading, taps - trailing)
        padding.append((before - leading * dilation, after - trailing * dilation))
    is_whole = tuple(map(len, kept.values())) == tuple(window.kernel)
    return None if is_whole or not all(kept.values()) else (kept, tuple(padding))
