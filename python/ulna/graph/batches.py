"""Proves that a network keeps the items of a batch apart, so that each gets the result that it would get alone.

A tensor that holds items has a stride: its element at flat index i belongs to item i // stride % batch. A reshape keeps
that, and any other layer must leave alone the axis along which the items lie.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence

from ulna import layers
from ulna._native import ancestors
from ulna.core import dims
from ulna.core.spans import Span
from ulna.graph.control_flow import If, While
from ulna.graph.network import Network
from ulna.graph.nodes import Layer, Tensor
from ulna.layers.activation import Pointwise
from ulna.layers.recurrent_base import Recurrent
from ulna.layers.sizes import Iota, Sizes
from ulna.layers.weighted import Sliding

_ELEMENTWISE = (
    *(Pointwise, layers.Quantize, layers.Dequantize, layers.Cast, layers.Reinterpret),
    *(layers.ElementwiseBinary, layers.Comparison, layers.Select, layers.BroadcastTo),
    *(layers.ComplexAbs, layers.RealPart, layers.ImaginaryPart),
)

#: For a layer's inputs and then its outputs, the axis along which each has the items, or None where it is shared.
_Axes = tuple[Sequence[int | None], Sequence[int]]


class MixingError(Exception):
    """Its message names what may mix the items."""


def item_stride(x: Tensor) -> int:
    """Of a tensor whose first axis is the batch."""
    return _inner(x, 0)


def follow_items(results: Collection[Tensor], strides: Mapping[Tensor, int], batch: int) -> dict[Tensor, int]:
    """The strides of all the tensors that hold items, given those of some inputs. Raises MixingError."""
    found = dict(strides)
    counts: set[Tensor] = set()  # those whose values depend on how many items there are
    for layer in ancestors(results):
        descriptor = layer.descriptor
        is_sizes = isinstance(descriptor, Sizes | Iota)
        if not counts.isdisjoint(layer.inputs) or (is_sizes and _depends_on(descriptor, batch)):
            counts.update(layer.outputs)
        if not any(x in found for x in layer.inputs):
            continue
        after = None if layer.output in counts else _strides_after(layer, found, batch)
        if after is None:
            raise MixingError(str(layer))
        found.update((y, stride) for y, stride in zip(layer.outputs, after) if stride is not None)
    if counted := [y for y in results if y in counts]:
        raise MixingError(f"{counted[0].name!r}, which depends on their number,")
    return found


def _depends_on(descriptor: layers.Descriptor, batch: int) -> bool:
    return not dims.symbols_in(batch).isdisjoint(dims.symbols_in([*vars(descriptor).values()]))


def _divides(a: int, b: int) -> bool:
    return bool(dims.unguarded(lambda: a > 0 and b % a == 0))


def _inner(x: Tensor, axis: int) -> int:
    return math.prod(x.shape[axis + 1 :])


def _axis_of(x: Tensor, stride: int, batch: int) -> int | None:
    within = (a for a in range(x.rank) if _divides(_inner(x, a), stride) and _divides(stride * batch, _inner(x, a - 1)))
    return next(within, None)


def _strides_after(layer: Layer, strides: Mapping[Tensor, int], batch: int) -> Sequence[int | None] | None:
    if isinstance(layer.descriptor, layers.Reshape):
        return [strides[layer.inputs[0]]]
    if isinstance(layer.descriptor, If | While):
        return _through_networks(layer, strides, batch)
    index, first = next((index, x) for index, x in enumerate(layer.inputs) if x in strides)
    if (axis := _axis_of(first, strides[first], batch)) is None or not (axes := _axes(layer, index, axis)):
        return None
    length, step = first.shape[axis], strides[first] // _inner(first, axis)
    for x, own in zip(layer.inputs, [*axes[0], *[None] * len(layer.inputs)]):
        is_along = own is not None and own >= 0 and dims.same(x.shape[own], length)
        if x in strides:
            if own is None or not is_along or not dims.same(strides[x], step * _inner(x, own)):
                return None
        elif own is not None and is_along and not _is_alike_for_all(x, own, step, batch):
            return None
    if not all(dims.same(y.shape[own], length) for y, own in zip(layer.outputs, axes[1])):
        return None
    return [step * _inner(y, own) for y, own in zip(layer.outputs, axes[1])]


def _is_alike_for_all(x: Tensor, axis: int, step: int, batch: int) -> bool:
    """A constant may have a row for each item. Anything else that long is a repetition, or state of the item's own."""
    if not x.is_constant:
        return True
    rows = x.value.reshape(-1, int(batch), int(step * _inner(x, axis)))
    return bool((rows == rows[:, :1]).all())


def _through_networks(layer: Layer, strides: Mapping[Tensor, int], batch: int) -> Sequence[int | None] | None:
    """All items must take the same branch, or as many trips."""

    def through(network: Network, given: Sequence[int | None]) -> list[int | None]:
        known = {x: stride for x, stride in zip(network.inputs.values(), given) if stride is not None}
        return [*map(follow_items(network.outputs.values(), known, batch).get, network.outputs.values())]

    def joined(a: Sequence[int | None], b: Sequence[int | None]) -> list[int | None] | None:
        agree = all(x is None or y is None or dims.same(x, y) for x, y in zip(a, b))
        return [y if x is None else x for x, y in zip(a, b)] if agree else None

    descriptor, given = layer.descriptor, [*map(strides.get, layer.inputs)]
    if isinstance(descriptor, If):
        branches = (through(network, given[1:]) for network in (descriptor.then_network, descriptor.else_network))
        return joined(*branches) if given[0] is None else None
    assert isinstance(descriptor, While)
    while (carried := joined(given, through(descriptor.body_network, given))) is not None:
        if all((x is None) == (y is None) for x, y in zip(carried, given)):
            return carried if through(descriptor.condition_network, given)[0] is None else None
        given[: len(carried)] = carried
    return None


def _axes(layer: Layer, index: int, axis: int) -> _Axes | None:
    """Given that input `index` has the items along `axis`. Inputs that are left out are shared."""
    descriptor, x, y = layer.descriptor, layer.inputs[index], layer.output
    broadcast = [axis + other.rank - x.rank for other in layer.inputs], [axis + y.rank - x.rank]
    kept: _Axes = [axis] * len(layer.inputs), [axis] * len(layer.outputs)
    first_only: _Axes = [axis], kept[1]

    def unless(axes: Iterable[int], result: _Axes, drops: bool = False) -> _Axes | None:
        used = {a % x.rank for a in axes}
        return None if axis in used else (result[0], [axis - sum(a < axis for a in used)]) if drops else result

    match descriptor:
        case _ if isinstance(descriptor, _ELEMENTWISE):
            return broadcast
        case Sliding() | layers.Pooling():
            return first_only if axis == 0 else None
        case layers.GridSample():
            return kept if axis == 0 else None
        case layers.FullyConnected() | layers.LocalResponseNormalization():
            return unless([-1], first_only)
        case layers.BatchMatMul() | layers.IntegerMatMul():
            if axis < x.rank - 2:
                return broadcast
            is_free = index < 2 and axis == x.rank - 2 + index
            return ([*[None] * index, axis], broadcast[1]) if is_free else None
        case layers.Normalization():
            return unless(descriptor.axes, broadcast)
        case layers.Reduce():
            return unless(descriptor.axes, kept, drops=not descriptor.keep_dims)
        case layers.ArgMinMax():
            return unless([descriptor.axis], kept, drops=True)
        case layers.Softmax() | layers.L2Normalization() | layers.CumSum() | layers.TopK() | layers.Concat():
            return unless([descriptor.axis], kept)
        case layers.GatherElements() | layers.ScatterElements():
            return unless([descriptor.axis], kept)
        case layers.Rfft():
            return unless(range(-len(descriptor.lengths), 0), kept)
        case layers.Determinant():
            return unless([-2, -1], kept)
        case layers.Transpose():
            return [axis], [[a % x.rank for a in descriptor.permutation].index(axis)]
        case layers.Pad():
            return kept if dims.same(tuple(descriptor.padding[axis]), (0, 0)) else None
        case layers.Resize():
            return None if descriptor.resizes(axis, x.shape[axis]) else kept
        case layers.StridedSlice():
            return _sliced(descriptor, x, y, axis)
        case layers.Gather():
            return _gathered(descriptor, layer, index, axis)
        case layers.GatherNd():
            return _gathered_by_coordinates(descriptor, layer, index, axis)
        case layers.ScatterNd():
            depth, rows = layer.inputs[1].shape[-1], layer.inputs[1].rank - 1
            own = axis if index == 0 else axis - rows + depth
            return ([own, None, own - depth + rows], [own]) if index != 1 and own >= depth else None
        case Recurrent():
            states = len(layer.outputs) - 1
            inputs = [1, *[0] * states, *[None] * (len(layer.inputs) - states - 1)]
            return [*inputs[:-1], 0] if descriptor.has_lengths else inputs, [1, *[0] * states]
    return None


def _sliced(descriptor: layers.StridedSlice, x: Tensor, y: Tensor, axis: int) -> _Axes | None:
    spans = descriptor.resolve(x.shape)[0]
    if not dims.same(spans[axis], Span.whole(x.shape[axis])):
        return None
    inner = math.prod(span.count for span in spans[axis + 1 :])
    matches = (a for a in range(y.rank) if dims.same((_inner(y, a), y.shape[a]), (inner, x.shape[axis])))
    return next((([axis], [a]) for a in matches), None)


def _gathered(descriptor: layers.Gather, layer: Layer, index: int, axis: int) -> _Axes | None:
    table, indices = layer.inputs
    along, shared = descriptor.axis % table.rank, descriptor.batch_dims
    if axis < shared:
        return [axis, axis], [axis]
    if index == 1:
        return [None, axis], [along + axis - shared]
    return None if axis == along else ([axis], [axis if axis < along else axis + indices.rank - shared - 1])


def _gathered_by_coordinates(descriptor: layers.GatherNd, layer: Layer, index: int, axis: int) -> _Axes | None:
    indices, shared = layer.inputs[1], descriptor.batch_dims
    if axis < shared:
        return [axis, axis], [axis]
    if index == 1:
        return ([None, axis], [axis]) if axis < indices.rank - 1 else None
    return ([axis], [axis + layer.output.rank - layer.inputs[0].rank]) if axis >= shared + indices.shape[-1] else None
