"""Drops the taps of a kernel that only ever meet padding, as they do on images smaller than the kernel."""

from ulna.core.dims import is_open
from ulna.core.records import replace
from ulna.graph.builder import Builder
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import Convolution, DepthwiseConvolution
from ulna.optimizer.matching import remake
from ulna.optimizer.rewrites import rewrite


@rewrite(Convolution, DepthwiseConvolution)
def trim_kernels(network: Builder, layer: Layer, convolution: Convolution | DepthwiseConvolution) -> Tensor | None:
    (x, weights, *bias), y = layer.inputs, layer.output
    if (
        is_open(convolution.padding)
        or not any(map(any, convolution.padding))
        or not weights.is_constant
        or not y.info.size
    ):
        return None
    if weights.quantization and weights.quantization.axis is not None:  # which StridedSlice does not take
        return None
    window, kept, padding = convolution.window(weights.shape), {}, []
    per_axis = zip(window.kernel, window.strides, window.dilations, window.padding)
    for axis, (taps, stride, dilation, (before, after)) in enumerate(per_axis, 1):
        if is_open(x.shape[axis]):
            kept[axis] = range(taps)
            padding.append((before, after))
            continue
        travel = (y.shape[axis] - 1) * stride
        leading = max(0, before - travel) // dilation
        # The stride may leave some of the padding at the end unvisited.
        trailing = max(0, min(after, (taps - 1) * dilation + 1 - before - x.shape[axis])) // dilation
        kept[axis] = range(leading, taps - trailing)
        padding.append((before - leading * dilation, after - trailing * dilation))
    if tuple(map(len, kept.values())) == tuple(window.kernel) or not all(kept.values()):
        return None
    trimmed = replace(convolution, padding=tuple(padding))
    return remake(network, layer, trimmed, [x, network.slice(weights, kept), *bias])
