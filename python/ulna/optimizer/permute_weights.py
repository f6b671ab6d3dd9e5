"""Reorders a fully connected layer's weights instead of the image that is flattened for it."""

import math

from ulna.core.dims import is_open
from ulna.graph.builder import Builder
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import FullyConnected, Reshape, Transpose
from ulna.optimizer.axis_orders import inverse
from ulna.optimizer.matching import made_by, remake
from ulna.optimizer.rewrites import rewrite


@rewrite(FullyConnected, after=(Reshape,))
def permute_weights(network: Builder, layer: Layer, descriptor: FullyConnected) -> Tensor | None:
    x, weights, *bias = layer.inputs
    if not weights.is_constant or (weights.quantization and weights.quantization.axis):
        return None
    if not (reshape := made_by(x, Reshape)) or not (transpose := made_by(reshape[1][0], Transpose)):
        return None
    order, shape = transpose[0].permutation, reshape[1][0].shape
    kept = next((axis for axis, source in enumerate(order) if source != axis), 0)
    moved = math.prod(shape[kept:])
    if not x.info.size or is_open(moved) or x.shape[-1] % moved:
        return None
    unflattened = network.reshape(weights, (weights.shape[0], x.shape[-1] // moved, *shape[kept:]))
    reordered = network.transpose(unflattened, (0, 1, *(axis - kept + 2 for axis in inverse(order)[kept:])))
    inputs = [network.reshape(transpose[1][0], x.shape), network.reshape(reordered, weights.shape), *bias]
    return remake(network, layer, descriptor, inputs)
