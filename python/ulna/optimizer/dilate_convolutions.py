"""Finds the dilated convolution that TensorFlow writes as space-to-batch, a plain convolution and batch-to-space."""

import math

from ulna.core.records import replace
from ulna.graph.builder import Builder
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import Reshape, Transpose
from ulna.optimizer.axis_orders import inverse
from ulna.optimizer.matching import convolution_of, made_by
from ulna.optimizer.rewrites import rewrite


@rewrite(Transpose, after=(Reshape,))
def dilate_convolutions(network: Builder, layer: Layer, to_space: Transpose) -> Tensor | None:
    """Space is [batch, rows, block, columns, block, channels], and batches are [*blocks, batch, *image, channels]."""
    (batches,), y = layer.inputs, layer.output
    axes = y.rank // 2 - 1
    to_batch = (*range(2, 2 * axes + 1, 2), 0, *range(1, 2 * axes, 2), 2 * axes + 1)
    if axes < 1 or tuple(to_space.permutation) != inverse(to_batch) or not y.info.size:
        return None
    if not (unflatten := made_by(batches, Reshape)) or not network.sole_consumer(batches):
        return None
    (result,) = unflatten[1]
    found = convolution_of(result)
    if not found or not network.sole_consumer(result):
        return None
    convolution, (x, *parameters) = found
    if max((*convolution.strides, *convolution.dilations), default=1) > 1 or any(map(any, convolution.padding)):
        return None
    if not (flatten := made_by(x, Reshape)) or not (split := made_by(flatten[1][0], Transpose)):
        return None
    (space,), blocks = split[1], y.shape[2:-1:2]
    if tuple(split[0].permutation) != to_batch or space.shape[::2] != y.shape[::2]:
        return None
    # A one-dimensional convolution is written with a height of 1.
    ones = (1,) * (x.rank - 2 - axes)
    if any(t.shape != (math.prod(s.shape[::2]), *ones, *s.shape[1::2]) for t, s in ((x, space), (result, y))):
        return None
    image = (space.shape[0], *ones, *(n * block for n, block in zip(space.shape[1::2], blocks)), space.shape[-1])
    dilated = replace(convolution, dilations=ones + blocks)
    inputs = network.reshape(space, image), *parameters
    convolved = network.add(dilated, *inputs, name=result.name, dtype=y.dtype, quantization=y.quantization)
    return network.reshape(convolved, y.shape)
