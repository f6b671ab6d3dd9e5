"""How each kind of layer does the same work on tensors whose axes are stored in another order."""

from typing import TypeAlias, TypeVar

from ulna.core.dims import nominal, same
from ulna.core.records import NamedTuple, replace
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import (
    ArgMinMax,
    BroadcastTo,
    Cast,
    Comparison,
    Concat,
    Dequantize,
    Descriptor,
    ElementwiseBinary,
    Gather,
    Normalization,
    Pad,
    Quantize,
    Reduce,
    Reinterpret,
    Reshape,
    Resize,
    Select,
    Softmax,
    StridedSlice,
)
from ulna.layers.activation import Pointwise
from ulna.layers.base import normalize_axes
from ulna.tensor import Shape

#: Stored axis i is the tensor's axis `order[i]`, as in a Transpose.
Order: TypeAlias = tuple[int, ...]
T = TypeVar("T")

ELEMENTWISE = (Pointwise, ElementwiseBinary, Comparison, Select, Quantize, Dequantize, Cast, Reinterpret)
#: Layers whose inputs may have fewer axes than their output.
BROADCASTING = (ElementwiseBinary, Comparison, Select, Normalization, BroadcastTo)


class Reordering(NamedTuple):
    descriptor: Descriptor
    inputs: list[Order]
    output: Order


def identity(rank: int) -> Order:
    return tuple(range(rank))


def inverse(order: Order) -> Order:
    return tuple(map(order.index, range(len(order))))


def permuted(values: tuple[T, ...], order: Order) -> tuple[T, ...]:
    return tuple(map(values.__getitem__, order))


def reorder(layer: Layer, known: Tensor, order: Order) -> Reordering | None:
    """The layer as it must be if `known`, an input or its output, is stored in `order`. None if it cannot be."""
    descriptor, y = layer.descriptor, layer.output
    if not layer.inputs or any(t.quantization and t.quantization.axis is not None for t in (*layer.inputs, y)):
        return None
    x = layer.inputs[0]
    if isinstance(descriptor, Reshape):
        other = _across_reshape(known.shape, order, (y if known is x else x).shape)
        if other is None:
            return None
        before, after = (order, other) if known is x else (other, order)
        return Reordering(Reshape(permuted(y.shape, after)), [before], after)
    if isinstance(descriptor, Reduce | ArgMinMax | Gather):
        return _with_axes_replaced(layer, descriptor, order) if known is x or x.rank == y.rank == known.rank else None
    if known.rank != y.rank or not (reordered := _same_axes(layer, order)):
        return None
    return Reordering(reordered, [_of_last_axes(order, t.rank) for t in layer.inputs], order)


def _same_axes(layer: Layer, order: Order) -> Descriptor | None:
    descriptor, x, y = layer.descriptor, layer.inputs[0], layer.output
    match descriptor:
        case Concat() | Softmax():
            return replace(descriptor, axis=order.index(descriptor.axis % y.rank))
        case Normalization():
            return replace(descriptor, axes=_stored_axes(descriptor.axes, order))
        case Pad():
            return replace(descriptor, padding=permuted(descriptor.padding, order))
        case BroadcastTo():
            return BroadcastTo(permuted(y.shape, order))
        case StridedSlice():
            ranges = descriptor.resolve(x.shape)[0]
            return (
                StridedSlice.of_ranges(permuted(ranges, order))
                if same(y.shape, tuple(span.count for span in ranges))
                else None
            )
        case Resize():
            resized = [axis for axis in order if descriptor.resizes(axis, x.shape[axis])]
            if x.quantization and resized != sorted(resized):  # interpolating in another order would round otherwise
                return None
            scales = descriptor.scales and permuted(descriptor.scales, order)
            return replace(descriptor, shape=permuted(y.shape, order), scales=scales)
    return descriptor if isinstance(descriptor, ELEMENTWISE) else None


def _with_axes_replaced(layer: Layer, descriptor: Reduce | ArgMinMax | Gather, order: Order) -> Reordering | None:
    """For a layer that puts no axes, or others, in the place of some of its input's."""
    rank, others = len(order), [identity(x.rank) for x in layer.inputs[1:]]
    if isinstance(descriptor, Reduce):
        axes, new_axes = normalize_axes(descriptor.axes, rank), int(descriptor.keep_dims)
        descriptor = replace(descriptor, axes=_stored_axes(axes, order))
    elif isinstance(descriptor, Gather) and descriptor.batch_dims:
        return None
    else:
        axes, new_axes = (descriptor.axis % rank,), sum(map(len, others))
        descriptor = replace(descriptor, axis=order.index(axes[0]))
    counts = [new_axes if axis in axes else 1 for axis in range(rank)]
    output = tuple(sum(counts[:axis]) + index for axis in order for index in range(counts[axis]))
    return Reordering(descriptor, [order, *others], output)


def _stored_axes(axes: tuple[int, ...], order: Order) -> tuple[int, ...]:
    return tuple(sorted({order.index(axis % len(order)) for axis in axes}))


def _of_last_axes(order: Order, rank: int) -> Order:
    missing = len(order) - rank
    return tuple(axis - missing for axis in order if axis >= missing) if missing else order


def _across_reshape(shape: Shape, order: Order, other: Shape) -> Order | None:
    """The order for shape `other` that lays elements out as `order` does for `shape`.

    There is one if each group of axes that the reshape splits or merges is stored together and in sequence.
    """
    stored = [axis for axis in order if not same(shape[axis], 1)]
    if stored == sorted(stored):
        return identity(len(other))
    if 0 in shape or all(same(size, 1) for size in other):
        return None
    ours, groups = sorted(stored, reverse=True), {}
    start = end = next(axis for axis, size in enumerate(other) if not same(size, 1))
    last = max(axis for axis, size in enumerate(other) if not same(size, 1))
    leading = identity(start)
    while ours:
        group, their_size = [ours.pop()], 1
        our_size = shape[group[0]]
        while not same(our_size, their_size):
            if nominal(our_size) < nominal(their_size) and ours:
                group.append(ours.pop())
                our_size *= shape[group[-1]]
            elif end < len(other):
                their_size *= other[end]
                end += 1
            else:  # open sizes that are equal only by a guard
                return None
        position = stored.index(group[0])
        if stored[position : position + len(group)] != group:
            return None
        groups[position] = range(start, len(other) if end > last else end)
        start = end
    return leading + tuple(axis for position in sorted(groups) for axis in groups[position])
