"""Computes once what several layers compute alike."""

from collections.abc import Hashable
from itertools import filterfalse
from operator import attrgetter

from ulna.graph.builder import Builder
from ulna.graph.nodes import Layer

_is_constant = attrgetter("is_constant")


def share_duplicates(network: Builder) -> None:
    first_of: dict[Hashable, Layer] = {}
    for layer in network.layers:
        # A twin can still appear further down, as merges make their inputs shared. So every layer is remembered, but
        # by a key that is cheap to make; constants are only compared between likely twins.
        shallow = type(layer.descriptor), *filterfalse(_is_constant, layer.inputs)
        first = first_of.setdefault(shallow, layer)
        if first is layer:
            continue
        first_of.setdefault(_key(first), first)
        if (twin := first_of.setdefault(_key(layer), layer)) is not layer:
            for old, new in zip(layer.outputs, twin.outputs):
                network.replace(old, new)


def _key(layer: Layer) -> Hashable:
    return layer.descriptor, *(x.key if x.is_constant else x for x in layer.inputs), *layer.output_infos
