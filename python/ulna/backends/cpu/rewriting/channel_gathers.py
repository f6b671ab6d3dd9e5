"""Computes joins, shuffles and splits of channels in one pass, straight from the tensors that they started from."""

import math

import numpy as np

from ulna.backends.cpu.rewriting.editing import own_layers, substitute
from ulna.backends.cpu.rules import Choice, Recipe, Site, rule
from ulna.backends.cpu.tuned.movement import row_axes
from ulna.core import dims
from ulna.core.records import frozen
from ulna.core.spans import Span
from ulna.graph.builder import Builder
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import Concat, Descriptor, Reshape, StridedSlice, Transpose
from ulna.layers.base import Infos, Movement
from ulna.tensor import Array, Shape, TensorInfo

# The kernel moves 16 bytes at a time, and gains nothing on a handful of pixels.
_LEAST_PIXEL_BYTES = 16
_LEAST_PIXELS = 16
_MOST_SOURCES = 4
_SOURCE_SHIFT = 32


@frozen(eq=False)
class ChannelGather(Descriptor):
    """Channel c of each pixel is channel `channels[c]` of the same pixel of input `sources[c]`."""

    sources: Array
    channels: Array
    output: TensorInfo

    arity = (1, _MOST_SOURCES)

    def infer(self, inputs: Infos) -> list[TensorInfo]:
        return [self.output]


@rule(ChannelGather)
def _channel_gather(layer: ChannelGather, site: Site) -> Choice:
    y, size = layer.output, layer.output.dtype.itemsize
    pixels = y.size // len(layer.sources)
    rows = dims.gcd(pixels, math.prod(y.shape[: row_axes(y.shape)]))
    return Recipe(
        "channel_gather",
        lambda: {
            "rows": rows,
            "row_pixels": pixels // rows,
            "pixel_bytes": [x.nbytes // pixels for x in site.inputs],
            "sources": np.repeat(layer.sources, size).astype(np.int32),
            "offsets": (layer.channels[:, None] * size + np.arange(size)).astype(np.int32),
        },
    )


@frozen
class _Origins:
    """Where each element of a pixel came from, as the source's number << _SOURCE_SHIFT | its channel."""

    pixels: int
    codes: Array
    #: Whether some layer on the way has moved elements one by one, which plain copies do slowly.
    is_shuffled: bool = False


@dims.recalled
def _pixel_axes(shape: Shape, pixels: int) -> int | None:
    return next((count for count in range(len(shape), -1, -1) if dims.same(math.prod(shape[:count]), pixels)), None)


def _follow(layer: Layer, origins: list[_Origins]) -> _Origins | None:
    """The output's origins, if the layer keeps to each pixel."""
    descriptor, shape, pixels = layer.descriptor, layer.inputs[0].shape, origins[0].pixels
    is_shuffled = any(origin.is_shuffled for origin in origins)
    if isinstance(descriptor, Reshape):
        return origins[0]
    count = _pixel_axes(shape, pixels)
    if count is None or not all(dims.same(origin.pixels, pixels) for origin in origins):
        return None
    if not all(dims.same(x.shape[:count], shape[:count]) for x in layer.inputs):  # parts joined along their pixels
        return None
    codes = [origin.codes.reshape((1,) * count + x.shape[count:]) for origin, x in zip(origins, layer.inputs)]
    if isinstance(descriptor, Concat) and descriptor.axis % len(shape) >= count:
        return _Origins(pixels, descriptor.compute(*codes).ravel(), is_shuffled)
    if isinstance(descriptor, Transpose) and descriptor.permutation[:count] == tuple(range(count)):
        return _Origins(pixels, descriptor.compute(*codes).ravel(), True)
    if isinstance(descriptor, StridedSlice) and (inner := _within_pixel(descriptor, shape, count)):
        return _Origins(pixels, inner.compute(*codes).ravel(), is_shuffled or inner.strides[-1] != 1)
    return None


@dims.recalled
def _within_pixel(descriptor: StridedSlice, shape: Shape, count: int) -> StridedSlice | None:
    """The same slice of one pixel, if it takes all of the first `count` axes."""
    ranges = descriptor.resolve(shape)[0]
    is_plain = not dims.is_open([[*vars(span).values()] for span in ranges[count:]])
    if is_plain and dims.same(ranges[:count], tuple(map(Span.whole, shape[:count]))):
        return StridedSlice.of_ranges((Span(0, 1),) * count + ranges[count:])
    return None


def gather_channels(network: Builder) -> None:
    sources: dict[Tensor, int] = {}
    known: dict[Tensor, _Origins] = {}

    def origins_of(x: Tensor) -> _Origins | None:
        if x in known and not _is_needed(network, x):
            return known[x]
        if (
            x.rank < 2
            or dims.is_open(x.shape[-1])
            or x.shape[-1] * x.dtype.itemsize < _LEAST_PIXEL_BYTES
            or dims.nominal(x.info.size) < _LEAST_PIXELS * x.shape[-1]
        ):
            return None
        number = sources.setdefault(x, len(sources))
        return _Origins(x.info.size // x.shape[-1], number << _SOURCE_SHIFT | np.arange(x.shape[-1]))

    for layer, descriptor in own_layers(network, Movement):
        if isinstance(descriptor, _FOLLOWED) and layer.output.info.size:
            origins = [found for x in layer.inputs if (found := origins_of(x))]
            if len(origins) == len(layer.inputs) and (result := _follow(layer, origins)):
                known[layer.output] = result

    by_number = list(sources)
    ends = [
        y for y, origins in known.items() if origins.is_shuffled and not all(r.output in known for r in y.consumers)
    ]
    for y in dict.fromkeys(ends + [y for y in known if known[y].is_shuffled and _is_needed(network, y)]):
        codes = known[y].codes
        used = sorted({*(numbers := codes >> _SOURCE_SHIFT).tolist()})
        if y.producer and len(used) <= _MOST_SOURCES and len(codes) * y.dtype.itemsize >= _LEAST_PIXEL_BYTES:
            gather = ChannelGather(np.array(used).searchsorted(numbers), codes % (1 << _SOURCE_SHIFT), y.info)
            new = network.add(gather, *(by_number[number] for number in used), name=y.producer.name)
            substitute(network, y, new)
            by_number = [new if x is y else x for x in by_number]


_FOLLOWED = (Concat, Reshape, StridedSlice, Transpose)


def _is_needed(network: Builder, tensor: Tensor) -> bool:
    """Whether the tensor has to exist anyway, so that it is the better place to start from."""
    return network.is_result(tensor) or not all(isinstance(r.descriptor, _FOLLOWED) for r in tensor.consumers)
