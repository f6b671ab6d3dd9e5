"""ONNX's images are channels-first, and those of Ulna's layers are channels-last.

Each operator on images is wrapped in transposes. Between two convolutions most of them would only cancel, so layers
that work in either order are put straight on the channels-last tensors. optimizer/cancel_transposes.py does the rest.
"""

import functools
from collections.abc import Sequence
from typing import Any

from ulna.core.dims import recalled
from ulna.errors import InvalidArgumentError, ModelError
from ulna.graph.builder import Builder
from ulna.graph.nodes import Tensor
from ulna.layers import Concat, Descriptor, ElementwiseBinary, Reduce, Transpose
from ulna.layers.activation import Pointwise
from ulna.layers.base import normalize_axes, normalize_axis
from ulna.tensor import TensorInfo

_ANY_ORDER = Pointwise, ElementwiseBinary, Concat, Reduce


@functools.cache
def _to_first(rank: int) -> Transpose:
    return Transpose((0, rank - 1, *range(1, rank - 1)))


@functools.cache
def _to_last(rank: int) -> Transpose:
    return Transpose((0, *range(2, rank), 1))


def image_behind(x: Tensor) -> Tensor | None:
    """The tensor of which `x` is `channels_first`."""
    layer = x.producer
    return layer.inputs[0] if layer and layer.descriptor is _to_first(x.rank) else None


def channels_last(builder: Builder, x: Tensor) -> Tensor:
    return image_behind(x) or builder.add(_to_last(x.rank), x)


def channels_first(builder: Builder, image: Tensor, info: TensorInfo | None = None) -> Tensor:
    """`info` is the result's, if that is at hand."""
    return builder.add_unchecked(_to_first(image.rank), (image,), info or _first_info(image.info))


@recalled
def _first_info(image: TensorInfo) -> TensorInfo:
    return _to_first(image.rank).infer([image])[0]


def add_in_any_order(builder: Builder, descriptor: Descriptor, *inputs: Tensor, **options: Any) -> Tensor:
    """As `Builder.add`, but on the images behind the inputs where that can be done."""
    if not options and isinstance(descriptor, _ANY_ORDER) and (images := _images_behind(builder, descriptor, inputs)):
        try:
            y = builder.add(_for_channels_last(descriptor, inputs[0].rank), *images)
            return channels_first(builder, y, inputs[0].info if y.info is images[0].info else None)
        except (InvalidArgumentError, ModelError):
            pass  # the message should have the shapes that the file has
    return builder.add(descriptor, *inputs, **options)


def _images_behind(builder: Builder, descriptor: Descriptor, inputs: Sequence[Tensor]) -> list[Tensor] | None:
    images: list[Any] = [*map(image_behind, inputs)]
    if len(images) == 1 and isinstance(descriptor, Pointwise):
        return images if images[0] and not inputs[0].quantization else None
    if not any(images) or (isinstance(descriptor, Reduce) and not descriptor.keep_dims):
        return None
    rank, found = next(filter(None, images)).rank, []
    for x, image in zip(inputs, images):
        if not image and x.is_constant and isinstance(descriptor, ElementwiseBinary):
            image = _along_last_axis(builder, x, rank)
        elif image and image.rank != rank:
            return None
        if not image or x.quantization:
            return None
        found.append(image)
    return found


def _along_last_axis(builder: Builder, constant: Tensor, rank: int) -> Tensor | None:
    """For one that has a single value, or one for each channel."""
    size = constant.info.size
    if constant.rank > rank or not size or (size != 1 and constant.shape[1 - rank :] != (size, *[1] * (rank - 2))):
        return None
    return constant if size == 1 else builder.reshape(constant, (size,))


def _for_channels_last(descriptor: Descriptor, rank: int) -> Descriptor:
    if isinstance(descriptor, Concat):
        return Concat(_to_first(rank).permutation[normalize_axis(descriptor.axis, rank)])
    if isinstance(descriptor, Reduce):
        axes = sorted(_to_first(rank).permutation[axis] for axis in normalize_axes(descriptor.axes, rank))
        return Reduce(descriptor.operation, tuple(axes), True)
    return descriptor
