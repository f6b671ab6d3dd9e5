"""Operators that pick or place elements by position. Indices that decide no shape are left to run time."""

from collections.abc import Sequence

import numpy as np

from ulna.errors import InvalidArgumentError, require
from ulna.formats.tflite.scope import Lower, Operation, stored_as
from ulna.graph.nodes import Tensor
from ulna.layers import (
    BinaryOperation,
    Cast,
    Comparison,
    ComparisonOperation,
    Concat,
    Gather,
    GatherNd,
    Reinterpret,
    Select,
    StridedSlice,
)
from ulna.layers.base import normalize_axis
from ulna.tensor import DataType

_B = BinaryOperation
_C = ComparisonOperation


def _entries(x: Tensor) -> Sequence[int | None]:
    """A vector's elements, with None for those that only a run can give. Converters pack them one by one."""
    require(x.rank == 1 and x.dtype.kind == "i", f"expected a vector of integers, found {x.info}")
    parts = x.producer.inputs if x.producer and isinstance(x.producer.descriptor, Concat) else [x]
    return [n for part in parts for n in (part.value.tolist() if part.is_constant else [None] * part.shape[0])]


def _element(op: Operation, vector: Tensor, index: int) -> Tensor:
    return op.builder.slice(vector, {0: range(index, index + 1)})


def _count(op: Operation, size: int, like: Tensor | None = None) -> Tensor:
    return op.constant(np.arange(op.table_size(size)), like.dtype if like else DataType.INT32)


def _strided_slice(op: Operation) -> Tensor:
    x, options = op[0], op.options
    masks = {field: options[field] for field in ("begin_mask", "end_mask", "shrink_axis_mask")}
    masks |= {field: options[field] for field in ("ellipsis_mask", "new_axis_mask")}
    if not op[1].is_constant and (picked := _pick_at_run_time(op, masks)):
        return picked
    begin, end, strides = op.vectors(1, 2, 3)
    if options["offset"] and len(begin) == len(end):
        end = tuple(start + length for start, length in zip(begin, end))
    return op.builder.add(StridedSlice(begin, end, strides, **masks), x)


def _pick_at_run_time(op: Operation, masks: dict[str, int]) -> Tensor | None:
    """A slice such as x[:, i], whose run-time entries all drop their axis, is a gather."""
    x, (begin, end, strides) = op[0], (_entries(op[position]) for position in (1, 2, 3))
    plain = not (masks["ellipsis_mask"] or masks["new_axis_mask"] or op.options["offset"])
    if not plain or not len(begin) == len(end) == len(strides) <= x.rank or None in strides:
        return None
    picked = []
    for axis, (start, stop) in enumerate(zip(begin, end)):
        shrunk, from_first, to_last = (masks[f"{mask}_mask"] >> axis & 1 for mask in ("shrink_axis", "begin", "end"))
        if not shrunk and ((start is None and not from_first) or (stop is None and not to_last)):
            return None
        if start is None and not from_first:
            picked.append(axis)
    for axis in picked:
        x = op.builder.add(Gather(axis), x, _element(op, op[1], axis))
    first, last, steps = (tuple(n or 0 for n in vector) for vector in (begin, end, strides))
    return op.builder.add(StridedSlice(first, last, steps, **masks), x)


def _slice(op: Operation) -> Tensor:
    x, begin, sizes = op[0], _entries(op[1]), _entries(op[2])
    if any(size is None or (start is None and size < 0) for start, size in zip(begin, sizes)):
        begin, sizes = op.vectors(1, 2)
    mismatch = f"cannot take sizes {list(sizes)} from {list(begin)} of {x.info}"
    require(len(begin) == len(sizes) == x.rank, mismatch)
    ranges = {}
    for axis, (start, size) in enumerate(zip(begin, sizes)):
        assert size is not None
        first = start or 0
        ranges[axis] = range(first, x.shape[axis] if size == -1 else first + size)
        require(0 <= first <= ranges[axis].stop <= x.shape[axis], mismatch)
        if start is None:
            indices = op.builder.binary(_B.ADD, _element(op, op[1], axis), _count(op, size, op[1]))
            x = op.builder.add(Gather(axis), x, indices)
    return op.builder.slice(x, ranges)


def _gather(op: Operation) -> Tensor:
    batch_dims = op.options["batch_dims"]
    batch_dims += op[1].rank if batch_dims < 0 else 0
    return op.builder.add(Gather(op.options["axis"], batch_dims), op[0], op[1])


def _embedding_lookup(op: Operation) -> Tensor:
    """A quantised table with a float output stays quantised, and only the rows that are looked up are widened."""
    builder, ids = op.builder, op[0]
    table = op.weights(1, ids) if op.declared().dtype.kind == "f" else op[1]
    quantization = table.quantization
    if not quantization or quantization.axis is None:
        rows = builder.add(Gather(), table, ids)
        return op.real(rows) if op.declared().dtype == DataType.FLOAT32 else rows
    require(quantization.axis == 0 and not any(quantization.zero_points), f"cannot look up rows of {table.info}")
    rows = builder.add(Cast(DataType.FLOAT32), builder.add(Gather(), builder.add(Reinterpret(table.dtype), table), ids))
    scales = builder.add(Gather(), op.constant(quantization.broadcastable(table.rank)[0]), ids)
    return builder.binary(_B.MUL, rows, scales)


def _one_hot(op: Operation) -> Tensor:
    builder, indices, depth = op.builder, op[0], op.integer(1)
    axis = normalize_axis(op.options["axis"], indices.rank + 1)
    column = builder.reshape(indices, (*indices.shape[:axis], 1, *indices.shape[axis:]))
    classes = builder.reshape(_count(op, depth, indices), (depth,) + (1,) * (indices.rank - axis))
    on, off = (op.converted(builder.reshape(op[position], ())) for position in (2, 3))
    return builder.add(Select(), builder.add(Comparison(_C.EQUAL), column, classes), on, off)


def _reverse_sequence(op: Operation) -> Tensor:
    builder, x, lengths = op.builder, op[0], op.ranked(1, 1)
    time, batch = (normalize_axis(op.options[field], x.rank) for field in ("seq_dim", "batch_dim"))
    order = (batch, time, *(axis for axis in range(x.rank) if axis not in (batch, time)))
    steps, lengths = _count(op, x.shape[time], lengths), builder.reshape(lengths, (*lengths.shape, 1))
    mirrored = builder.binary(_B.SUB, builder.binary(_B.SUB, lengths, 1), steps)
    sources = builder.add(Select(), builder.add(Comparison(_C.LESS), steps, lengths), mirrored, steps)
    y = builder.add(Gather(1, 1), builder.transpose(x, order), sources)
    return builder.transpose(y, np.argsort(order).tolist())


def _dynamic_update_slice(op: Operation) -> Tensor:
    """The update is stretched over the whole tensor, one axis after another, and then chosen where it belongs."""
    builder, x, starts = op.builder, op[0], op.ranked(2, 1)
    update, inside = stored_as(builder, op[1], x.info), None
    if not x.rank == update.rank == starts.shape[0] or any(part > size for part, size in zip(update.shape, x.shape)):
        raise InvalidArgumentError(f"cannot write {update.info} into {x.info} at {starts.info}")
    if not update.info.size:
        return x

    def clamped(indices: Tensor, highest: int) -> Tensor:
        return builder.binary(_B.MINIMUM, builder.binary(_B.MAXIMUM, indices, 0), highest)

    for axis, (part, size) in enumerate(zip(update.shape, x.shape)):
        if part < size:
            offsets = builder.binary(_B.SUB, _count(op, size, starts), clamped(_element(op, starts, axis), size - part))
            sources = clamped(offsets, part - 1)
            hit = builder.add(Comparison(_C.EQUAL), offsets, sources)
            hit = builder.reshape(hit, (size,) + (1,) * (x.rank - 1 - axis))
            inside = hit if inside is None else builder.binary(_B.AND, inside, hit)
            update = update if part == 1 else builder.add(Gather(axis), update, sources)
    return update if inside is None else builder.add(Select(), inside, update, x)


def _with_diagonal(op: Operation, matrices: Tensor, diagonal: Tensor, rows: int, columns: int) -> Tensor:
    require(diagonal.shape[-1] == min(rows, columns), f"a diagonal of {diagonal.info} does not fit {matrices.info}")
    shape = (*diagonal.shape, 1) if rows <= columns else (*diagonal.shape[:-1], 1, columns)
    mask = op.builder.add(Comparison(_C.EQUAL), op.builder.reshape(_count(op, rows), (rows, 1)), _count(op, columns))
    return op.builder.add(Select(), mask, op.converted(op.builder.reshape(diagonal, shape)), op.converted(matrices))


def _matrix_diag(op: Operation) -> Tensor:
    x = op[0]
    require(x.rank, "expected a diagonal, found a scalar")
    zero = op.builder.add_constant(np.array(x.info.zero_point, x.dtype), x.quantization)
    return _with_diagonal(op, zero, x, x.shape[-1], x.shape[-1])


def _matrix_set_diag(op: Operation) -> Tensor:
    require(op[0].rank >= 2 and op[1].rank, f"expected matrices and diagonals, found {op[0].info} and {op[1].info}")
    return _with_diagonal(op, op[0], op[1], *op[0].shape[-2:])


OPERATORS: dict[str, Lower] = {
    "STRIDED_SLICE": _strided_slice,
    "SLICE": _slice,
    "GATHER": _gather,
    "GATHER_ND": lambda op: op.builder.add(GatherNd(), op[0], op[1]),
    "EMBEDDING_LOOKUP": _embedding_lookup,
    "ONE_HOT": _one_hot,
    "REVERSE_SEQUENCE": _reverse_sequence,
    "DYNAMIC_UPDATE_SLICE": _dynamic_update_slice,
    "MATRIX_DIAG": _matrix_diag,
    "MATRIX_SET_DIAG": _matrix_set_diag,
}
