"""Moves a reshape past a function of one element, which then follows the layer that a backend can fuse it with."""

from ulna.graph.builder import Builder
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import Dequantize, Descriptor, Quantize, Reshape
from ulna.layers.activation import Pointwise
from ulna.optimizer.matching import made_by
from ulna.optimizer.rewrites import rewrite


@rewrite(Pointwise, Quantize, Dequantize, after=(Reshape,))
def delay_reshapes(network: Builder, layer: Layer, descriptor: Descriptor) -> Tensor | None:
    (x,), y = layer.inputs, layer.output
    if not (reshape := made_by(x, Reshape)) or not network.sole_consumer(x) or not reshape[1][0].producer:
        return None
    if y.quantization and y.quantization.axis is not None:
        return None
    (source,) = reshape[1]
    return network.reshape(network.add_layer(descriptor, [source], [y.info.with_shape(source.shape)])[0], y.shape)
