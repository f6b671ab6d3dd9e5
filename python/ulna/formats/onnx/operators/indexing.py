"""Operators that pick or place elements by position."""

import numpy as np

from ulna import layers
from ulna.errors import require
from ulna.formats.onnx.operators.shapes import is_shape_arithmetic
from ulna.formats.onnx.scope import Scope
from ulna.formats.onnx.table import Ints, operator
from ulna.graph.nodes import Tensor
from ulna.layers.base import normalize_axis
from ulna.tensor import DataType


@operator("Slice", quantized=True)
def slice_by_attributes(s: Scope, x: Tensor, *, starts: Ints, ends: Ints, axes: Ints | None = None) -> Tensor:
    return _slice(s, x, starts, ends, axes, None)


@operator("Slice", since=10, quantized=True)
def slice_by_inputs(
    s: Scope, x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    vectors = [starts, ends, axes, steps]
    require(all(v.dtype.kind == "i" for v in vectors if v), "expected integer starts, ends, axes and steps")
    first, last, along, by = (None if v is None else tuple(v.ravel().tolist()) for v in s.resolved(*vectors))
    return _slice(s, x, first or (), last or (), along, by)


def _slice(s: Scope, x: Tensor, starts: Ints, ends: Ints, axes: Ints | None, steps: Ints | None) -> Tensor:
    axes = tuple(range(len(starts))) if axes is None else axes
    steps = (1,) * len(starts) if steps is None else steps
    lengths = [len(starts), len(ends), len(axes), len(steps)]
    require(len(set(lengths)) == 1, f"expected starts, ends, axes and steps of one length, found {lengths}")
    require(all(steps), "a step cannot be 0")
    ranges = {}
    for start, end, axis, step in zip(starts, ends, axes, steps):
        size = x.shape[normalize_axis(axis, x.rank)]
        # Unlike Python, ONNX moves a start before the first element to that element when stepping backwards too.
        ranges[axis % x.rank] = range(size)[max(start, -size) : end : max(-size - 1, min(size + 1, step))]
    return s.slice(x, ranges)


@operator("Gather", quantized=True)
def gather(s: Scope, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    if axis == 0 and x.rank and is_shape_arithmetic(x) and is_shape_arithmetic(indices):
        return s.constant(x.value[indices.value])
    return s.gather(x, s.plain(indices), normalize_axis(axis, x.rank))


@operator("GatherND")
def gather_nd(s: Scope, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return s.layer(layers.GatherNd(batch_dims), x, indices)


@operator("OneHot")
def one_hot(s: Scope, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    count, axis = int(s.number(depth)), normalize_axis(axis, indices.rank + 1)
    require(count > 0, f"expected a positive depth, found {count}")
    require(values.shape == (2,), "expected two values, for off and on")
    indices = s.unsqueeze(s.cast(indices, DataType.INT64), axis)
    indices = s.select(s.compare(indices, "less", 0), s.add(indices, count), indices)
    classes = np.arange(count).reshape(-1, *[1] * (indices.rank - 1 - axis))
    return s.select(s.compare(indices, "equal", classes), s.take(values, 1), s.take(values, 0))
