"""Drops layers that change nothing, and merges neighbours that only move data."""

from ulna.core.dims import same
from ulna.core.records import replace
from ulna.graph.builder import Builder
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import (
    BroadcastTo,
    Cast,
    Concat,
    Descriptor,
    Pad,
    PaddingMode,
    Quantize,
    Reduce,
    Reinterpret,
    Reshape,
    Resize,
    Transpose,
)
from ulna.layers.base import normalize_axes
from ulna.optimizer.matching import made_by, remake
from ulna.optimizer.rewrites import rewrite


@rewrite(Reshape, Reinterpret, Cast, Quantize, Pad, BroadcastTo, Resize)
def drop_identity(network: Builder, layer: Layer, descriptor: Descriptor) -> Tensor | None:
    (x,) = layer.inputs
    resamples = isinstance(descriptor, Resize) and any(scale != 1 for scale in descriptor.scales)
    return x if same(x.info, layer.output.info) and not resamples else None


@rewrite(Reshape, Reinterpret, after=(Reshape, Reinterpret))
def merge_relabellings(network: Builder, layer: Layer, descriptor: Descriptor) -> Tensor | None:
    if not (inner := made_by(layer.inputs[0], type(descriptor))):
        return None
    (x,) = inner[1]
    return x if same(x.info, layer.output.info) else network.add(descriptor, x)


@rewrite(Transpose)
def merge_transposes(network: Builder, layer: Layer, outer: Transpose) -> Tensor | None:
    (x,) = layer.inputs
    if inner := made_by(x, Transpose):
        return network.transpose(inner[1][0], (inner[0].permutation[axis] for axis in outer.permutation))
    return x if list(outer.permutation) == sorted(outer.permutation) else None


@rewrite(Transpose, BroadcastTo)
def reshape_instead(network: Builder, layer: Layer, move: Transpose | BroadcastTo) -> Tensor | None:
    """For a layer that only moves or adds axes of length 1."""
    return None if move.view_offset(layer.input_infos) is None else network.reshape(layer.inputs[0], layer.output.shape)


@rewrite(Reshape, after=(Reduce,))
def reshape_reduction(network: Builder, layer: Layer, _: Reshape) -> Tensor | None:
    """For a reshape that drops the axes that a reduction kept, or restores those that it dropped."""
    (x,) = layer.inputs
    if not (found := made_by(x, Reduce)) or not network.sole_consumer(x):
        return None
    other = replace(found[0], keep_dims=not found[0].keep_dims)
    if not same(other.infer([found[1][0].info])[0].shape, layer.output.shape):
        return None
    return remake(network, layer, other, found[1])


@rewrite(Reduce)
def drop_reduction(network: Builder, layer: Layer, reduce: Reduce) -> Tensor | None:
    """For a reduction of single elements."""
    (x,) = layer.inputs
    unchanged = same(reduce.count(x.info), 1) and x.info.with_shape(layer.output.shape) == layer.output.info
    return network.reshape(x, layer.output.shape) if unchanged else None


@rewrite(Reduce, after=(Reduce,))
def merge_reductions(network: Builder, layer: Layer, outer: Reduce) -> Tensor | None:
    (x,) = layer.inputs
    if not (found := made_by(x, Reduce)) or x.dtype.kind != "f" or not network.sole_consumer(x):
        return None
    inner, (source,) = found
    if (inner.operation, inner.keep_dims) != (outer.operation, outer.keep_dims):
        return None
    first = normalize_axes(inner.axes, source.rank)
    left = [axis for axis in range(source.rank) if inner.keep_dims or axis not in first]
    return network.add(replace(outer, axes=tuple(sorted({*first, *(left[axis] for axis in outer.axes)}))), source)


@rewrite(Pad, after=(Pad,))
def merge_pads(network: Builder, layer: Layer, outer: Pad) -> Tensor | None:
    inner = made_by(layer.inputs[0], Pad)
    if not inner or not inner[0].mode is outer.mode is PaddingMode.CONSTANT or inner[0].value != outer.value:
        return None
    padding = tuple((a[0] + b[0], a[1] + b[1]) for a, b in zip(inner[0].padding, outer.padding))
    return network.add(replace(outer, padding=padding), *inner[1])


@rewrite(Concat)
def merge_concats(network: Builder, layer: Layer, concat: Concat) -> Tensor | None:
    rank = layer.output.rank

    def joins_alike(other: Layer | None) -> bool:
        join = other and other.descriptor
        return isinstance(join, Concat) and (join.axis - concat.axis) % rank == 0

    def is_nested(x: Tensor) -> bool:
        return joins_alike(x.producer) and joins_alike(network.sole_consumer(x))

    if is_nested(layer.output):  # left to the outermost, which keeps a long chain linear
        return None
    parts, pending = [], layer.inputs[::-1]
    while pending:
        x = pending.pop()
        if x.producer and is_nested(x):
            pending += x.producer.inputs[::-1]
        elif x.info.size or not x.is_constant:
            parts.append(x)
    if len(parts) == 1:
        return parts[0] if parts[0].info == layer.output.info else None
    return network.add(concat, *parts) if parts != layer.inputs and layer.output.info.size else None


REWRITES = (
    drop_identity,
    merge_relabellings,
    merge_transposes,
    reshape_reduction,
    drop_reduction,
    merge_reductions,
    merge_pads,
    merge_concats,
)
