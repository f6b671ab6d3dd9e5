"""Layers that make a tensor from no input."""

from ulna.backends.cpu.rules import Choice, Expansion, Recipe, Site, accept_types, rule
from ulna.core.records import replace
from ulna.layers import Cast, Random
from ulna.layers.sizes import Iota, Sizes
from ulna.tensor import DataType


@rule(Sizes)
def _sizes(layer: Sizes, site: Site) -> Choice:
    if layer.dtype == DataType.INT64:
        return Recipe("sizes", lambda: {"values": layer.elements})
    wide = replace(layer, dtype=DataType.INT64)
    return Expansion(lambda builder, _: builder.add(Cast(layer.dtype), builder.add(wide)))


@rule(Random)
def _random(layer: Random, site: Site) -> Choice:
    accept_types(layer.dtype == DataType.FLOAT32, layer.dtype)
    options = {"count": site.outputs[0].size, "normal": bool(layer.normal)}
    return Recipe("random", lambda: {**options, "stream": layer._stream})


@rule(Iota)
def _iota(layer: Iota, site: Site) -> Choice:
    return Recipe("iota", lambda: {"count": layer.count})
