"""Pooling."""

import math
from typing import Any

import numpy as np

from ulna import layers
from ulna.core.limits import check_table
from ulna.core.records import replace
from ulna.core.spans import Span
from ulna.errors import require
from ulna.formats.onnx.operators.reduction import norm
from ulna.formats.onnx.operators.windows import AutoPad, Layout, pairs, window_of
from ulna.formats.onnx.scope import Scope
from ulna.formats.onnx.table import Ints, operator
from ulna.graph.nodes import Tensor
from ulna.layers import PoolingAlgorithm
from ulna.layers.window import Padding, Window


def _rounded_up(window: Window, image: Ints, ceil_mode: bool) -> Window:
    """ceil_mode adds a last window that overhangs the padding, if that starts inside the image.

    ONNX Runtime rounds the count of steps towards zero, so for a window larger than the image it too rounds up.
    """
    require(all(image), "the image is empty")
    padding = []
    for size, (before, after), extent, stride in zip(image, window.padding, window.extents, window.strides):
        overhang = (extent - size - before - after) % stride
        last_start = size + after + overhang - extent
        rounds_up = ceil_mode or extent > size + before + after
        padding.append((before, after + overhang if rounds_up and last_start < size else after))
    return replace(window, padding=tuple(padding))


def _pool(
    s: Scope, algorithm: PoolingAlgorithm, x: Tensor, window: Window, counted: Padding = (), **output: Any
) -> Tensor:
    layout = Layout(s, x.rank - 2)
    window = layout.window(window)
    counted = layout.padding(counted) if any(map(any, counted)) else ()
    descriptor = layers.Pooling(
        algorithm, window.kernel, window.strides, window.padding, window.dilations, counted_padding=counted
    )
    return layout.leave(s.layer(descriptor, layout.enter(x), **output))


def average(s: Scope, x: Tensor, window: Window, ceil_mode: bool, count_padding: bool, **output: Any) -> Tensor:
    """The standard's reference counts ceil_mode's overhang as padding, while PyTorch and ONNX Runtime do not.

    Models must give what they were trained to, so it is counted only in dilated windows, which PyTorch lacks. Without
    ceil_mode, only a window larger than the image overhangs, and ONNX Runtime counts that before opset 19.
    """
    rounded = _rounded_up(window, x.shape[2:], ceil_mode)
    counts_overhang = max(window.dilations) > 1 or (not ceil_mode and s.node.opset < 19)
    counted = (rounded if counts_overhang else window).padding if count_padding else ()
    return _pool(s, PoolingAlgorithm.AVERAGE, x, rounded, counted, **output)


@operator("AveragePool")
def average_pool(
    s: Scope,
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    window = window_of(x.shape[2:], kernel_shape, strides, pads, dilations, auto_pad)
    return average(s, x, window, ceil_mode, count_include_pad)


@operator("LpPool", since=2)
def lp_pool(
    s: Scope,
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    window = _rounded_up(
        window_of(x.shape[2:], kernel_shape, strides, pads, dilations, auto_pad), x.shape[2:], ceil_mode
    )
    powers = s.binary(layers.BinaryOperation.POWER, s.unary("abs", x), p)
    sums = s.mul(_pool(s, PoolingAlgorithm.AVERAGE, powers, window, window.padding), math.prod(kernel_shape))
    return s.binary(layers.BinaryOperation.POWER, sums, 1 / p)


@operator("MaxPool", quantized=True, outputs=2)
def max_pool(
    s: Scope,
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: bool = False,
    strides: Ints = (),
) -> tuple[Tensor, Tensor | None]:
    window = _rounded_up(
        window_of(x.shape[2:], kernel_shape, strides, pads, dilations, auto_pad), x.shape[2:], ceil_mode
    )
    y = _pool(s, PoolingAlgorithm.MAX, x, window)
    return y, _indices_of_maxima(s, s.plain(x), window, storage_order) if s.wants(1) else None


def _tap_positions(s: Scope, image: Ints, window: Window) -> Tensor:
    """[*output, taps]: the pixel that each tap of each window meets, counted row by row, or -1 in the padding."""
    size, rank = window.output_size(image), len(image)
    check_table("the table of a window's taps", *size, *window.kernel)
    pixels, inside = s.constant(0), s.constant(True)
    for axis, taps in enumerate(np.indices(window.kernel).reshape(rank, -1)):
        starts = s.mul(s.positions(size[axis], axis, rank + 1), window.strides[axis])
        at = s.add(s.sub(starts, window.padding[axis][0]), taps * window.dilations[axis])
        inside = s.both(inside, s.both(s.compare(at, "greater_equal", 0), s.compare(at, "less", image[axis])))
        pixels = s.add(s.mul(pixels, image[axis]), at)
    return s.select(inside, pixels, -1)


def _indices_of_maxima(s: Scope, x: Tensor, window: Window, column_major: bool) -> Tensor:
    (batch, channels), image = x.shape[:2], x.shape[2:]
    area, taps = math.prod(image), _tap_positions(s, image, window)
    # Padding repeats the window's first real pixel, which wins a tie anyway.
    is_padding = s.compare(taps, "less", 0)
    taps = s.select(is_padding, s.reduce("min", s.select(is_padding, area - 1, taps), [-1]), taps)
    seen = s.gather(s.reshape(x, (batch, channels, area)), taps, 2)
    first_taps = s.reshape(s.mul(s.iota(math.prod(taps.shape[:-1])), taps.shape[-1]), taps.shape[:-1])
    winners = s.gather(s.reshape(taps, (taps.info.size,)), s.add(s.layer(layers.ArgMinMax(-1), seen), first_taps))
    if column_major:
        by_column = s.transpose(s.reshape(s.iota(area), image[::-1]), reversed(range(len(image))))
        winners = s.gather(s.reshape(by_column, (area,)), winners)
    return s.add(winners, s.reshape(s.mul(s.iota(batch * channels), area), (batch, channels, *[1] * len(image))))


def spatial_axes(x: Tensor) -> range:
    require(x.rank >= 2, "expected a batch axis and a channel axis")
    require(all(x.shape[2:]), "the image is empty")
    return range(2, x.rank)


@operator("GlobalAveragePool")
def global_average_pool(s: Scope, x: Tensor) -> Tensor:
    return s.reduce("mean", x, spatial_axes(x))


@operator("GlobalMaxPool")
def global_max_pool(s: Scope, x: Tensor) -> Tensor:
    return s.reduce("max", x, spatial_axes(x))


@operator("GlobalLpPool", since=2)
def global_lp_pool(s: Scope, x: Tensor, *, p: int = 2) -> Tensor:
    return norm(s, x, p, tuple(spatial_axes(x)))


@operator("MaxUnpool")
def max_unpool(
    s: Scope,
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    window = Window.checked(kernel_shape, strides, pairs(pads, len(kernel_shape)), ())
    geometry = zip(x.shape[2:], window.strides, window.kernel, window.padding, strict=True)
    image = ((size - 1) * stride + taps - sum(pair) for size, stride, taps, pair in geometry)
    shape = s.ints(output_shape) if output_shape else (*x.shape[:2], *image)
    flat = s.full((math.prod(shape),), 0, x.dtype), s.reshape(indices, (x.info.size,)), s.reshape(x, (x.info.size,))
    return s.reshape(s.layer(layers.ScatterElements(), *flat), shape)


@operator("Col2Im")
def col2im(
    s: Scope,
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    s.settle(image_shape, block_shape)
    image, kernel = s.ints(image_shape), tuple(map(int, s.ints(block_shape)))
    taps = _tap_positions(s, image, window_of(image, kernel, strides, pads, dilations, "NOTSET"))
    batch, channels, area = x.shape[0], x.shape[1] // taps.shape[-1], math.prod(image)
    columns = s.reshape(x, (batch, channels, taps.info.size))
    # What falls in the padding has index -1, and is added to a spare last element.
    targets = s.broadcast(s.reshape(s.move_axis(taps, -1, 0), columns.shape[2:]), columns.shape)
    descriptor = layers.ScatterElements(2, layers.ScatterReduction.ADD)
    sums = s.layer(descriptor, s.full((batch, channels, area + 1), 0, x.dtype), targets, columns)
    return s.reshape(s.slice(sums, {2: Span.whole(area)}), (batch, channels, *image))
