"""Layers that pick elements by position."""

import math
from collections.abc import Iterable
from operator import attrgetter

import numpy as np

from ulna.core.dims import recalled, same
from ulna.core.records import frozen
from ulna.core.spans import Span
from ulna.errors import InvalidArgumentError, require
from ulna.layers.base import Infos, Movement, normalize_axis, require_indices, require_per_tensor
from ulna.tensor import Array, Shape, TensorInfo


@recalled
def _resolve(
    shape: Shape, begins: Shape, ends: Shape, strides: Shape, masks: tuple[int, ...]
) -> tuple[tuple[Span, ...], Shape]:
    begin_mask, end_mask, shrink_axis_mask, ellipsis_mask, new_axis_mask = masks
    count = len(begins)
    if len(ends) != count or len(strides) != count:
        lengths = f"{count}, {len(ends)} and {len(strides)}"
        raise InvalidArgumentError(f"expected begin, end and strides of one length, found {lengths}")
    entries = (1 << count) - 1
    ellipsis = ellipsis_mask & entries
    require(ellipsis.bit_count() <= 1, "expected at most one ellipsis")
    sliced_axes = (entries & ~ellipsis & ~new_axis_mask).bit_count()
    if sliced_axes > len(shape):
        raise InvalidArgumentError(f"cannot slice {sliced_axes} axes of shape {list(shape)}")

    ranges: list[Span] = []
    result: list[int] = []

    def take_whole(axes: int) -> None:
        sizes = shape[len(ranges) : len(ranges) + axes]
        ranges.extend(map(Span.whole, sizes))
        result.extend(sizes)

    for entry, (begin, end, stride) in enumerate(zip(begins, ends, strides)):
        bit = 1 << entry
        if ellipsis & bit:
            take_whole(len(shape) - sliced_axes)
            continue
        if new_axis_mask & bit:
            result.append(1)
            continue
        require(stride != 0, "a stride cannot be 0")
        size = shape[len(ranges)]
        if shrink_axis_mask & bit:
            require(stride > 0, "a shrunk axis needs a positive stride")
            index = 0 if begin_mask & bit else begin
            require(-size <= index < size, f"index {index} is outside an axis of length {size}")
            ranges.append(Span(index + size if index < 0 else index, 1))
            continue
        start, stop = None if begin_mask & bit else begin, None if end_mask & bit else end
        ranges.append(Span.sliced(size, start, stop, stride))
        result.append(ranges[-1].count)
    take_whole(len(shape) - len(ranges))
    return tuple(ranges), tuple(result)


@frozen
class StridedSlice(Movement):
    """TensorFlow's strided slice. Bit i of each mask refers to entry i of the vectors, not to axis i."""

    begin: tuple[int, ...]
    end: tuple[int, ...]
    strides: tuple[int, ...]
    begin_mask: int = 0
    end_mask: int = 0
    shrink_axis_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0

    @classmethod
    def of_ranges(cls, ranges: Iterable[Span | range]) -> "StridedSlice":
        """The slice that takes these indices along each axis."""
        return _taking(tuple(map(Span.of, ranges)))

    def resolve(self, shape: Shape) -> tuple[tuple[Span, ...], Shape]:
        """The indices taken along each input axis, and the output's shape."""
        masks = self.begin_mask, self.end_mask, self.shrink_axis_mask, self.ellipsis_mask, self.new_axis_mask
        return _resolve(shape, self.begin, self.end, self.strides, masks)

    def infer(self, inputs: Infos) -> list[TensorInfo]:
        require_per_tensor(inputs[0])
        return [inputs[0].with_shape(self.resolve(inputs[0].shape)[1])]

    def compute(self, *inputs: Array) -> Array:
        (x,) = inputs
        ranges, shape = self.resolve(x.shape)
        if 0 in shape:
            return np.empty(shape, x.dtype)
        return np.asarray(x[tuple(span.as_slice() for span in ranges)]).reshape(shape)

    def view_offset(self, inputs: Infos) -> int | None:
        (x,) = inputs
        ranges, shape = self.resolve(x.shape)
        if 0 in shape:
            return None
        offset, stride, taken = 0, 1, 1
        for indices, size in zip(reversed(ranges), reversed(x.shape)):
            if not same(indices.count, 1) and not same((indices.step, taken), (1, stride)):
                return None
            offset += indices.start * stride
            stride *= size
            taken *= indices.count
        return offset * x.dtype.itemsize


@recalled
def _taking(spans: tuple[Span, ...]) -> StridedSlice:
    begin, end, strides = (tuple(map(attrgetter(part), spans)) for part in ("start", "stop", "step"))
    return StridedSlice(begin, end, strides, end_mask=sum(1 << axis for axis, stop in enumerate(end) if stop < 0))


def checked_indices(indices: Array, size: int) -> Array:
    """Indices into an axis of that length, with negative ones counted from its end."""
    outside = (indices < -size) | (indices >= size)
    if outside.any():
        raise InvalidArgumentError(f"index {indices[outside].flat[0]} is outside an axis of length {size}")
    indices = indices.astype(np.int64)
    return np.where(indices < 0, indices + size, indices)


def _require_shared_batch(x: TensorInfo, indices: TensorInfo, batch_dims: int) -> None:
    require_per_tensor(x)
    require_indices(indices)
    if not 0 <= batch_dims <= min(x.rank, indices.rank) or x.shape[:batch_dims] != indices.shape[:batch_dims]:
        raise InvalidArgumentError(f"{x} and {indices} do not share {batch_dims} batch dimension(s)")


@frozen
class Gather(Movement):
    """Inputs: values and indices into `axis`. The first `batch_dims` axes of both are walked together."""

    axis: int = 0
    batch_dims: int = 0

    arity = (2, 2)

    def _shape(self, x: Shape, indices: Shape) -> Shape:
        axis = normalize_axis(self.axis, len(x))
        require(self.batch_dims <= axis, f"axis {axis} is among the {self.batch_dims} batch dimension(s)")
        return x[:axis] + indices[self.batch_dims :] + x[axis + 1 :]

    def infer(self, inputs: Infos) -> list[TensorInfo]:
        x, indices = inputs
        _require_shared_batch(x, indices, self.batch_dims)
        return [x.with_shape(self._shape(x.shape, indices.shape))]

    def compute(self, *inputs: Array) -> Array:
        x, indices = inputs
        axis = self.axis % x.ndim
        indices = checked_indices(indices, x.shape[axis])
        if not self.batch_dims:
            return np.asarray(np.take(x, indices, axis))
        y = np.empty(self._shape(x.shape, indices.shape), x.dtype)
        for batch in np.ndindex(x.shape[: self.batch_dims]):
            y[batch] = np.take(x[batch], indices[batch], axis - self.batch_dims)
        return y


@frozen
class GatherNd(Movement):
    """Inputs: values, and indices whose last axis holds coordinates into the axes that follow the batch."""

    batch_dims: int = 0

    arity = (2, 2)

    def infer(self, inputs: Infos) -> list[TensorInfo]:
        x, indices = inputs
        _require_shared_batch(x, indices, self.batch_dims)
        if indices.rank <= self.batch_dims or self.batch_dims + indices.shape[-1] > x.rank:
            raise InvalidArgumentError(f"{indices} does not hold coordinates into {x}")
        return [x.with_shape(indices.shape[:-1] + x.shape[self.batch_dims + indices.shape[-1] :])]

    def compute(self, *inputs: Array) -> Array:
        x, indices = inputs
        batch_shape, indexed = x.shape[: self.batch_dims], self.batch_dims + indices.shape[-1]
        batches = np.arange(math.prod(batch_shape)).reshape(batch_shape + (1,) * (indices.ndim - 1 - self.batch_dims))
        rows = np.broadcast_to(batches, indices.shape[:-1])
        for coordinate, size in enumerate(x.shape[self.batch_dims : indexed]):
            rows = rows * size + checked_indices(indices[..., coordinate], size)
        return np.asarray(x.reshape(math.prod(x.shape[:indexed]), *x.shape[indexed:])[rows])
