"""The geometry of a window that slides over channels-last images, for convolution and pooling."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from ulna.core import dims, limits
from ulna.core.forking import cached_property
from ulna.core.records import frozen
from ulna.errors import InvalidArgumentError
from ulna.tensor import Array, Shape

Padding: TypeAlias = tuple[tuple[int, int], ...]

_USUAL_PADDING = 2


def same_padding(image: Shape, kernel: Shape, strides: Shape, dilations: Shape) -> Padding:
    """TensorFlow's SAME: enough for ceil(size / stride) outputs, with any odd element at the end."""
    if min(strides, default=1) < 1:
        raise InvalidArgumentError(f"expected positive strides, found {list(strides)}")
    totals = (
        dims.maximum(0, (taps - 1) * dilation - (size - 1) % stride)
        for size, taps, stride, dilation in zip(image, kernel, strides, dilations)
    )
    return tuple((total // 2, total - total // 2) for total in totals)


@dims.recalled
def _output_size(image: Shape, padding: Padding, extents: Shape, strides: Shape) -> Shape:
    sizes: Shape = ()
    for size, (before, after), extent, stride in zip(image, padding, extents, strides):
        sizes += ((size + (before + after - extent)) // stride + 1,)
        if sizes[-1] < 0:
            raise InvalidArgumentError(f"a window of {list(extents)} does not fit an image of {list(image)}")
    return sizes


@frozen
class Window:
    kernel: Shape
    strides: Shape
    padding: Padding
    dilations: Shape

    @staticmethod
    @dims.recalled
    def checked(kernel: Shape, strides: Shape, padding: Padding, dilations: Shape) -> "Window":
        """Empty tuples stand for strides of 1, no padding and no dilation."""
        rank = len(kernel)
        window = Window(kernel, strides or (1,) * rank, padding or ((0, 0),) * rank, dilations or (1,) * rank)
        for name, values in (("kernel", kernel), ("strides", window.strides), ("dilations", window.dilations)):
            if len(values) != rank or not values or any(value < 1 for value in values):
                raise InvalidArgumentError(f"expected {name} to be {rank} positive numbers, found {list(values)}")
        if len(window.padding) != rank or any(amount < 0 for pair in window.padding for amount in pair):
            raise InvalidArgumentError(f"expected {rank} pairs of padding, none negative, found {padding}")
        return window

    @cached_property
    def extents(self) -> Shape:
        return tuple((taps - 1) * dilation + 1 for taps, dilation in zip(self.kernel, self.dilations))

    def output_size(self, image: Shape) -> Shape:
        if len(image) != len(self.kernel):
            raise InvalidArgumentError(f"expected {len(self.kernel)} spatial axes, found {list(image)}")
        return _output_size(image, self.padding, self.extents, self.strides)

    @cached_property
    def _pads_much(self) -> bool:
        return any(dims.is_open(pair) or sum(pair) > _USUAL_PADDING for pair in self.padding)

    def output_shape(self, x: Shape, channels: int) -> Shape:
        size = self.output_size(x[1:-1])
        if self._pads_much:
            limits.check_table("the padded input", x[0], *(n + sum(p) for n, p in zip(x[1:], self.padding)), x[-1])
        return (x[0], *size, channels)

    def slices(self, size: Shape) -> Iterator[tuple[Shape, tuple[slice, ...]]]:
        """For each tap, the pixels of the padded image that it meets over `size` positions."""
        for tap in np.ndindex(self.kernel):
            starts = (index * dilation for index, dilation in zip(tap, self.dilations))
            spans = (slice(start, start + n * stride, stride) for start, n, stride in zip(starts, size, self.strides))
            yield tap, (slice(None), *spans)

    def taps(self, x: Array, outside: float = 0) -> Iterator[tuple[Shape, Array]]:
        """Each tap's position in the kernel, with the input that it sees at every output pixel."""
        padded = np.pad(x, ((0, 0), *self.padding, (0, 0)), constant_values=outside)
        for tap, pixels in self.slices(self.output_size(x.shape[1:-1])):
            yield tap, padded[pixels]
