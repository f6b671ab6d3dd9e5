"""Folds ReLU and its bounded forms into the layers before them."""

import numpy as np

from ulna.core.records import replace
from ulna.graph.builder import Builder
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import NO_CLAMP, Activation, Concat, ElementwiseBinary, Pooling, PoolingAlgorithm
from ulna.layers.numerics import Clamp, every_value, stored_bounds
from ulna.layers.weighted import Weighted
from ulna.optimizer.matching import amend, behind_reshape, made_by
from ulna.optimizer.rewrites import rewrite


@rewrite(Activation)
def fuse_clamps(network: Builder, layer: Layer, activation: Activation) -> Tensor | None:
    (x,), clamp = layer.inputs, activation.as_clamp
    if clamp is None or (x.quantization and not _only_clips(layer, clamp)):
        return None
    if clamp == NO_CLAMP:
        return x
    if producer := _able_to_clamp(network, x):
        return _with_clamp(network, producer, clamp, x)
    if (concat := made_by(x, Concat)) and network.sole_consumer(x):
        producers = [producer for part in concat[1] if (producer := _able_to_clamp(network, part))]
        if len(producers) == len(concat[1]):
            return network.add(concat[0], *(_with_clamp(network, p, clamp, t) for p, t in zip(producers, concat[1])))
    return None


def _only_clips(layer: Layer, clamp: Clamp) -> bool:
    """A quantised activation is a table that rounds in its own way, so it is compared with the clamp entry by entry."""
    info = layer.inputs[0].info
    if info != layer.output.info or info.dtype.itemsize != 1:
        return False
    values = every_value(info)
    return np.array_equal(layer.evaluate([values])[0], np.clip(values, *stored_bounds(clamp, info)))


def _able_to_clamp(network: Builder, x: Tensor) -> Layer | None:
    source = behind_reshape(network, x)
    if not source or not (layer := source.producer):
        return None
    # On quantised tensors, only the layers that end in the integer formulas' clamp.
    match descriptor := layer.descriptor:
        case Weighted():
            able = True
        case Pooling():
            able = not x.quantization or descriptor.algorithm is not PoolingAlgorithm.L2
        case ElementwiseBinary():
            able = not x.quantization or descriptor.multipliers(layer.input_infos, source.info) is not None
        case _:
            able = not x.quantization and isinstance(descriptor, Activation) and descriptor.as_clamp is not None
    return layer if able else None


def _with_clamp(network: Builder, layer: Layer, outer: Clamp, like: Tensor) -> Tensor:
    def after(inner: Clamp) -> Clamp:
        return min(max(inner[0], outer[0]), outer[1]), min(max(inner[1], outer[0]), outer[1])

    descriptor = layer.descriptor
    if isinstance(descriptor, Weighted | ElementwiseBinary | Pooling):
        descriptor = replace(descriptor, clamp=after(descriptor.clamp))  # type: ignore[type-var]
    elif isinstance(descriptor, Activation) and descriptor.as_clamp:
        descriptor = Activation.clamping(after(descriptor.as_clamp))
    return network.reshape(amend(network, layer, descriptor, layer.inputs), like.shape)
