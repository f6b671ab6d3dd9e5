"""Kernels for layers that move, repeat or make elements, and for resizing."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ulna.backends.opencl.kernel import Kernel, KernelSite, Operand, Table, View, accept, accept_real, c_type, lanes_for
from ulna.backends.opencl.rules.strides import Walk, strides_of
from ulna.core.records import replace
from ulna.layers import BroadcastTo, Concat, Descriptor, Fill, Pad, Resize, ResizeMethod, StridedSlice, Transpose
from ulna.layers.movement import stored_value
from ulna.layers.numerics import multiplier
from ulna.tensor import Array, DataType, DType, Shape


def as_bits(*operands: Operand) -> tuple[list[Operand], DType]:
    """The operands as a copy between them sees them, and the type of their elements in the kernel.

    Types of one size then share a program. Only a copy into or out of half storage converts.
    """
    size, *others = {x.storage.itemsize for x in operands}
    if others:
        return [*operands], DataType.FLOAT32
    accept(size <= 8, f"it has no kernels for {operands[0].storage}")
    bits = np.dtype(f"u{size}")
    return [replace(x, storage=bits) for x in operands], bits


def _element(value: float, y: Operand, element: DType) -> Array:
    with np.errstate(over="ignore"):
        stored = stored_value(value, y.info)
        return stored.astype(element) if element.kind == "f" else stored.astype(y.storage).view(element)


def _copy(
    x: Operand, y: Operand, shape: Shape, strides: Sequence[Sequence[int]], x_start: int = 0, y_start: int = 0
) -> Kernel:
    """`strides` are the output's and then the input's."""
    (x, y), element = as_bits(x, y)
    walk = Walk(shape, strides)
    kernel = walk.map_kernel(y, "stored", y_start)
    vector = c_type(element, walk.lanes)
    kernel.epilogue.append(f"const {vector} v = ({vector})({walk.load(kernel, 1, x, 'stored', x_start)});")
    return kernel


def reshape(layer: Descriptor, site: KernelSite) -> list[Kernel]:
    (x,), y = site.inputs, site.output
    accept(
        x.info.dtype == y.info.dtype or "f" not in (x.storage.kind, y.storage.kind), "it does not reinterpret floats"
    )
    return [_copy(x, y, (y.info.size,), [[1], [1]])]


def transpose(layer: Transpose, site: KernelSite) -> list[Kernel]:
    (x,), shape = site.inputs, site.output.info.shape
    strides = strides_of(x.info.shape)
    return [_copy(x, site.output, shape, [strides_of(shape), [strides[axis] for axis in layer.permutation]])]


def broadcast_to(layer: BroadcastTo, site: KernelSite) -> list[Kernel]:
    (x,), shape = site.inputs, site.output.info.shape
    return [_copy(x, site.output, shape, [strides_of(shape), strides_of(x.info.shape, shape)])]


def strided_slice(layer: StridedSlice, site: KernelSite) -> list[Kernel]:
    (x,) = site.inputs
    ranges, strides = layer.resolve(x.info.shape)[0], strides_of(x.info.shape)
    shape = tuple(span.count for span in ranges)
    steps = [indices.step * stride for indices, stride in zip(ranges, strides)]
    start = sum(indices.start * stride for indices, stride in zip(ranges, strides))
    return [_copy(x, site.output, shape, [strides_of(shape), steps], start)]


def concat(layer: Concat, site: KernelSite) -> list[Kernel]:
    y = site.output
    strides = strides_of(y.info.shape)
    starts = itertools.accumulate((x.info.shape[layer.axis] * strides[layer.axis] for x in site.inputs), initial=0)
    return [
        _copy(x, y, x.info.shape, [strides, strides_of(x.info.shape)], y_start=start)
        for x, start in zip(site.inputs, starts)
        if x.info.size
    ]


def fill(layer: Fill, site: KernelSite) -> list[Kernel]:
    (y,), element = as_bits(site.output)
    walk = Walk((y.info.size,), [[1]])
    kernel = walk.map_kernel(y, "stored")
    vector = c_type(element, walk.lanes)
    kernel.value("value", _element(layer.value, site.output, element), element)
    kernel.epilogue.append(f"const {vector} v = ({vector})(value);")
    return [kernel]


def _remap(x: Operand, y: Operand, sources: list[Array], view: View, outside: Array) -> Kernel:
    """`sources` has, for each axis, the input coordinate of each output coordinate, or -1."""
    offsets = [np.where(at < 0, -1, at * stride) for at, stride in zip(sources, strides_of(x.info.shape))]
    offsets = offsets or [np.zeros(1, int)]
    lanes = lanes_for(len(offsets[-1]))
    if lanes == 4:
        firsts = offsets[-1][::4, None]
        if np.array_equal(offsets[-1].reshape(-1, 4), np.where(firsts < 0, -1, firsts + np.arange(4))):
            offsets[-1] = firsts.ravel()
        else:
            lanes = 1
    sizes = [len(axis) for axis in offsets]
    kernel = Kernel("remap", count=math.prod(sizes), lanes=lanes)
    kernel.walk(sizes)
    # The table starts with a 0, which is where the axes that the tensor lacks look.
    kernel.per_axis("starts", list(itertools.accumulate(sizes[:-1], initial=1)), 0)
    kernel.read("sources", Table(DataType.INT32, lambda: np.concatenate([[0], *offsets])), "stored")
    kernel.read("x", x, view)
    kernel.write(y, view)
    kernel.define(element=c_type(outside.dtype, lanes))
    kernel.value("outside", outside, outside.dtype)
    return kernel


def _remap_bits(site: KernelSite, sources: list[Array], outside: float = 0) -> Kernel:
    (x, y), element = as_bits(site.inputs[0], site.output)
    return _remap(x, y, sources, "stored", _element(outside, site.output, element))


def pad(layer: Pad, site: KernelSite) -> list[Kernel]:
    sources = [layer.sources(axis, size) for axis, size in enumerate(site.inputs[0].info.shape)]
    return [_remap_bits(site, sources, layer.value)]


def resize(layer: Resize, site: KernelSite) -> list[Kernel]:
    (x,), y = site.inputs, site.output
    samples = [layer.samples(axis, size) for axis, size in enumerate(x.info.shape)]
    axes = [axis for axis, size in enumerate(x.info.shape) if layer.resizes(axis, size)]
    nearest = [first for first, _, _ in samples]
    interpolates = layer.method is ResizeMethod.LINEAR and axes
    if not interpolates and (x.info.dtype, x.info.quantization) == (y.info.dtype, y.info.quantization):
        accept(not x.info.quantization or x.storage.itemsize <= 2, f"its kernel does not take {x.info}")
        return [_remap_bits(site, nearest)]
    accept_real(x.info)
    accept_real(y.info)
    kernel = _interpolate(x, y, axes, samples) if interpolates else _remap(x, y, nearest, "float", np.zeros((), "f"))
    if y.info.quantization:
        kernel.scale(multiplier(x.info.scale / y.info.scale))
        kernel.settle(y.info)
    return [kernel]


def _interpolate(x: Operand, y: Operand, axes: list[int], samples: list[tuple[Array, Array, Array]]) -> Kernel:
    accept(axes[-1] - axes[0] <= 1, "it interpolates along one axis, or two neighbours")
    two = len(axes) == 2
    rows, columns = samples[axes[0]] if two else (np.zeros(1),) * 3, samples[axes[-1]]
    first, second, weights = (np.concatenate(parts) for parts in zip(rows, columns))
    channels = math.prod(x.info.shape[axes[-1] + 1 :])
    kernel = Kernel("resize", count=y.info.size // lanes_for(channels), lanes=lanes_for(channels))
    kernel.read("x", x)
    kernel.read("neighbours", Table(DataType.INT32, lambda: np.stack([first, second], 1)), "stored")
    kernel.read("weights", Table(DataType.FLOAT32, lambda: weights))
    kernel.write(y)
    kernel.integers(height=x.info.shape[axes[0]] if two else 1, width=x.info.shape[axes[-1]], channels=channels)
    kernel.integers(output_height=len(rows[0]), output_width=len(columns[0]), resizes_rows=two)
    return kernel
