"""Reductions, softmax and normalisation."""

import math
from collections.abc import Sequence

from ulna.backends.cpu.rules import STORED_TYPES, Choice, Expansion, Recipe, Site, accept_if, accept_types, rule
from ulna.backends.cpu.tuned.elementwise import accept_float32, with_type
from ulna.backends.cpu.tuned.movement import row_axes
from ulna.backends.cpu.tuned.pooling import accept_integer_sum, accept_real, real_type
from ulna.core import dims
from ulna.core.records import frozen, replace
from ulna.graph.builder import Builder
from ulna.graph.nodes import Tensor
from ulna.layers import (
    NO_CLAMP,
    ArgMinMax,
    BinaryOperation,
    BroadcastTo,
    Descriptor,
    L2Normalization,
    Normalization,
    Reduce,
    ReduceOperation,
    Softmax,
)
from ulna.layers.base import Infos, normalize_axes
from ulna.layers.numerics import Clamp
from ulna.tensor import DataType, Shape, TensorInfo


def _slabs(shape: Shape, axes: Sequence[int]) -> dict[str, int] | None:
    """The tensor as [outer, length, inner], or None if other axes lie between these."""
    long = [axis for axis in normalize_axes(axes, len(shape)) if not dims.same(shape[axis], 1)]
    first, end = (long[0], long[-1] + 1) if long else (len(shape), len(shape))
    length = math.prod(shape[first:end])
    if not dims.same(length, math.prod(shape[axis] for axis in long)):
        return None
    accept_if(length < 2**31, "its axis is too long")
    rows = math.prod(shape[: min(first, row_axes(shape))])
    return {"outer": math.prod(shape[:first]), "length": length, "inner": math.prod(shape[end:]), "rows": rows}


def _axes_last(rank: int, axes: Sequence[int]) -> tuple[int, ...]:
    moved = normalize_axes(axes, rank)
    return *(axis for axis in range(rank) if axis not in moved), *moved


def _inverse(permutation: Sequence[int]) -> list[int]:
    return [permutation.index(axis) for axis in range(len(permutation))]


@rule(Reduce)
def _reduce(layer: Reduce, site: Site) -> Choice:
    (x,), (y,) = site.inputs, site.outputs
    accept_if(layer.operation is not ReduceOperation.PROD, "it has no vector kernel")
    accept_real(x, y)
    accept_integer_sum(x, layer.count(x))
    if slabs := _slabs(x.shape, layer.axes):
        averages = layer.operation is ReduceOperation.MEAN
        scaling = {
            "operation": "sum" if averages else layer.operation.value,
            "ratio": x.scale / y.scale,
            "averages": averages,
        }
        return Recipe("reduce", lambda: {**slabs, **real_type(x, y), **scaling})

    def build(builder: Builder, inputs: list[Tensor]) -> Tensor:
        rows = builder.reshape(builder.transpose(inputs[0], _axes_last(x.rank, layer.axes)), (y.size, layer.count(x)))
        return builder.reshape(builder.add(Reduce(layer.operation, (1,)), rows, quantization=y.quantization), y.shape)

    return Expansion(build)


@rule(ArgMinMax)
def _arg_extreme(layer: ArgMinMax, site: Site) -> Choice:
    (x,), (y,) = site.inputs, site.outputs
    accept_types(x.dtype == DataType.FLOAT32 or x.dtype in STORED_TYPES, x.dtype)
    accept_if(y.dtype.itemsize >= 4 and not layer.last, "it has no vector kernel")
    slabs = _slabs(x.shape, [layer.axis])
    assert slabs
    if dims.same(slabs["inner"], 1):
        choices = {"largest": layer.largest, "wide": y.dtype.itemsize == 8}
        return Recipe("arg_extreme", lambda: {**slabs, **real_type(x, x), **choices})
    order = _axes_last(x.rank, [layer.axis])
    return Expansion(lambda builder, inputs: builder.add(replace(layer, axis=-1), builder.transpose(inputs[0], order)))


@rule(Softmax)
def _softmax(layer: Softmax, site: Site) -> Choice:
    (x,), (y,) = site.inputs, site.outputs
    slabs = _slabs(x.shape, [layer.axis])
    assert slabs
    if not x.quantization:
        accept_float32(x)
        return Recipe("softmax", lambda: {**slabs, "beta": float(layer.beta), "log": layer.log})

    accept_if(layer.has_integer_formula(x), "it has no integer formula")
    accept_if(
        x.dtype in STORED_TYPES and y.dtype in STORED_TYPES and x.dtype.itemsize == y.dtype.itemsize,
        f"there is no kernel from {x.dtype} to {y.dtype}",
    )
    if dims.same(slabs["inner"], 1) and x.dtype == y.dtype:
        scaling = {"multiplier": float(layer.output_multiplier(y))}
        return Recipe(
            "integer_softmax", lambda: {**slabs, **real_type(x, y), **scaling, "exponentials": layer.exponentials(x)}
        )

    def build(builder: Builder, inputs: list[Tensor]) -> Tensor:
        order = _axes_last(x.rank, [layer.axis])
        rows = builder.transpose(builder.requantize(inputs[0], with_type(x, y.dtype)), order)
        return builder.transpose(
            builder.add(replace(layer, axis=-1), rows, quantization=y.quantization), _inverse(order)
        )

    return Expansion(build)


@rule(L2Normalization)
def _l2_normalization(layer: L2Normalization, site: Site) -> Choice:
    (x,), (y,) = site.inputs, site.outputs
    accept_real(x, y)
    # A quantised norm is 0 or at least 1, so only a larger epsilon would need more than a float32.
    accept_if(not x.quantization or layer.epsilon <= 1, "its epsilon is over one step")
    slabs, scaling = _slabs(x.shape, [layer.axis]) or {}, {"epsilon": float(layer.epsilon), "scale": y.scale}
    return Recipe("l2_normalization", lambda: {**slabs, **real_type(x, y), **scaling, "rows": None})


@frozen
class ColumnStatistics(Descriptor):
    """For x as [outer, length, inner]: the multiplier and the addend that normalise each column."""

    outer: int
    length: int
    inner: int
    epsilon: float

    arity = (3, 3)

    def infer(self, inputs: Infos) -> list[TensorInfo]:
        return [TensorInfo((self.outer, 2, self.inner))]


@frozen
class ChannelAffine(Descriptor):
    """Applies ColumnStatistics. Apart from them it works row by row, and so can join the layers after it in a chain."""

    clamp: Clamp = NO_CLAMP

    arity = (2, 2)

    def infer(self, inputs: Infos) -> list[TensorInfo]:
        return [inputs[0]]


@rule(ColumnStatistics)
def _column_statistics(layer: ColumnStatistics, site: Site) -> Choice:
    return Recipe("column_statistics", lambda: vars(layer))


@rule(ChannelAffine)
def _channel_affine(layer: ChannelAffine, site: Site) -> Choice:
    x, (outer, _, inner) = site.inputs[0], site.inputs[1].shape
    length = x.size // (outer * inner)
    rows = dims.gcd(length, math.prod(x.shape[1:2]))
    layout = {"outer": outer, "slab_rows": rows, "row_length": length // rows, "inner": inner}
    return Recipe("channel_affine", lambda: {**layout, "low": layer.clamp[0], "high": layer.clamp[1]})


@rule(Normalization)
def _normalization(layer: Normalization, site: Site) -> Choice:
    accept_float32(*site.inputs)
    x = site.inputs[0]
    axes, slabs = normalize_axes(layer.axes, x.rank), _slabs(x.shape, layer.axes)
    along = tuple(size if axis in axes else 1 for axis, size in enumerate(x.shape))
    across = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    parameters = [(1,) * (x.rank - p.rank) + p.shape for p in site.inputs[1:]]
    is_rows = slabs is not None and dims.same(slabs["inner"], 1)
    if slabs and is_rows and dims.same(parameters, [along, along]):
        return Recipe("normalize_rows", lambda: {**slabs, "epsilon": float(layer.epsilon), "centre": layer.centre})

    def all_fit(shape: Shape) -> bool:
        return all(
            dims.same(size, 1) or dims.same(size, limit)
            for parameter in parameters
            for size, limit in zip(parameter, shape)
        )

    def build(builder: Builder, inputs: list[Tensor]) -> Tensor:
        def spread(shape: Shape, *tensors: Tensor) -> list[Tensor]:
            return [
                builder.reshape(p, shape)
                if dims.same(p.info.size, math.prod(shape))
                else builder.add(BroadcastTo(shape), p)
                for p in tensors
            ]

        value, scale, bias = inputs
        if is_rows and all_fit(along):
            return builder.add(layer, value, *spread(along, scale, bias))
        if slabs and not is_rows and layer.centre and all_fit(across):
            columns = ColumnStatistics(slabs["outer"], slabs["length"], slabs["inner"], float(layer.epsilon))
            return builder.add(ChannelAffine(), value, builder.add(columns, value, *spread(across, scale, bias)))
        order = tuple(range(x.rank)) if slabs and (is_rows or layer.centre) else _axes_last(x.rank, axes)
        plain = replace(layer, axes=tuple(order.index(axis) for axis in axes))
        normal = builder.add(plain, builder.transpose(value, order), builder.scalar(1, value), builder.scalar(0, value))
        scaled = builder.binary(BinaryOperation.MUL, builder.transpose(normal, _inverse(order)), scale)
        return builder.binary(BinaryOperation.ADD, scaled, bias)

    return Expansion(build)
