"""Folds ReLU and its bounded forms into the layer before them."""

from dataclasses import replace

from ulna.graph.builder import Builder
from ulna.layers import Activation, ElementwiseBinary, Pooling
from ulna.layers.weighted import Weighted


def fuse_clamps(network: Builder) -> None:
    for layer, activation in network.each(Activation):
        (x,), outer = layer.inputs, activation.as_clamp
        # A quantised activation is a table that rounds in its own way, so it keeps its place.
        if outer is None or x.quantization or not x.producer or not network.sole_consumer(x):
            continue
        inner = x.producer.descriptor
        if isinstance(inner, Weighted | ElementwiseBinary | Pooling):
            low, high = (min(max(bound, outer[0]), outer[1]) for bound in inner.clamp)
            fused = replace(inner, clamp=(low, high))  # type: ignore[type-var]
            network.rewrite(layer, fused, x.producer.inputs, name=x.producer.name)
