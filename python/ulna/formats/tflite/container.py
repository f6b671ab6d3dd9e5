"""What a file holds besides its operators. It is all that an Interpreter needs to describe a cached model.

Only reading a constant imports the graph and its layers.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from ulna.core.limits import MAX_RANK
from ulna.core.records import NamedTuple
from ulna.errors import InvalidArgumentError, ModelError
from ulna.formats.flatbuffer import READ_ERRORS, Table, span
from ulna.tensor import Array, DataType, DType, Quantization, Shape, TensorInfo

if TYPE_CHECKING:
    from ulna.graph.nodes import Tensor

T = TypeVar("T")

_TYPES: dict[int, DType] = {
    0: DataType.FLOAT32,
    1: DataType.FLOAT16,
    2: DataType.INT32,
    3: DataType.UINT8,
    4: DataType.INT64,
    6: DataType.BOOL,
    7: DataType.INT16,
    8: DataType.COMPLEX64,
    9: DataType.INT8,
    10: DataType.FLOAT64,
    12: DataType.UINT64,
    15: DataType.UINT32,
    16: DataType.UINT16,
}
#: Types that only constants may have, with what they are widened to and their size in bits.
WIDENED_TYPES: dict[int, tuple[DType, int]] = {
    17: (DataType.INT8, 4),
    18: (DataType.FLOAT32, 16),
    19: (DataType.INT8, 2),
    20: (DataType.UINT8, 4),
}
_RESOURCE = 13
_BLOCKWISE = 2


class Signature(NamedTuple):
    """An entry point. Its inputs and outputs map the signature's own names to the names of tensors."""

    name: str
    inputs: dict[str, str]
    outputs: dict[str, str]
    subgraph: int


class TensorRecord(NamedTuple):
    name: str
    info: TensorInfo
    #: The shape with None for each dimension that may change.
    open_shape: tuple[int | None, ...]
    #: A constant, of which each lowering takes a copy.
    constant: Tensor | None
    #: State that an operator such as LSTM updates in place.
    is_variable: bool
    #: A handle to a resource variable, which has no elements of its own.
    is_resource: bool
    #: Unset for a tensor of unknown rank, and for every scalar in a file that is older than this flag.
    has_rank: bool = False


class StatedQuantization(NamedTuple):
    """What the file says of a tensor, whether or not an operator reads it."""

    scales: Array
    zero_points: Array
    axis: int


@contextmanager
def reading_tables() -> Iterator[None]:
    try:
        yield
    except READ_ERRORS as error:
        raise ModelError(f"the TFLite file is truncated or corrupt: {error}") from None


class Container:
    def __init__(self, data: bytes) -> None:
        self.data = data
        with reading_tables():
            self._root = model = Table.root(data)
            if (version := model.scalar(0, "<I")) != 3:
                raise ModelError(f"expected version 3 of the TFLite schema, found {version}")
            self._subgraphs = model.tables(2)
            self._buffers = model.tables(4)
            self.metadata = {entry.text(0): self.buffer(entry.scalar(1, "<I")) for entry in model.tables(6)}
            self.signatures = [self._signature(signature) for signature in model.tables(7)]

    def tensors(self, subgraph: int) -> Tensors:
        with reading_tables():
            return Tensors(self, item_at(self._subgraphs, subgraph, "subgraph"))

    def buffer(self, index: int) -> memoryview:
        if index == 0 and not self._buffers:
            return memoryview(b"")
        buffer = item_at(self._buffers, index, "buffer")
        # Models over 2 GB keep their buffers after the flatbuffer. An offset of 1 is the converter's placeholder.
        offset = buffer.scalar(1, "<Q")
        return span(self.data, offset, buffer.scalar(2, "<Q")) if offset > 1 else buffer.span(0)

    def _signature(self, signature: Table) -> Signature:
        index = signature.scalar(4, "<I")
        names = self.tensors(index).names
        inputs, outputs = (
            {entry.text(0): item_at(names, entry.scalar(1, "<I"), "tensor") for entry in signature.tables(slot)}
            for slot in (0, 1)
        )
        return Signature(signature.text(2), inputs, outputs, index)


class Tensors:
    """Those of one subgraph, each read when it is asked for. Call its methods within `reading_tables`."""

    def __init__(self, container: Container, subgraph: Table) -> None:
        self._container, self._tables = container, subgraph.tables(0)
        self.inputs, self.outputs = subgraph.numbers(1), subgraph.numbers(2)
        self.names = _unique_names([table.text(3) for table in self._tables], self.inputs + self.outputs)
        self._quantizations: dict[tuple[bytes, bytes, int], Quantization] = {}

    @property
    def has_state(self) -> bool:
        return any(table.scalar(5, "B") or table.scalar(1, "b") == _RESOURCE for table in self._tables)

    def record(self, index: int, real: bool = False, unsupported: list[str] | None = None) -> TensorRecord:
        """`real` keeps the scales of a wide type. A tensor that is used is given a list for what Ulna lacks.

        Any fault in one that is not used leaves it empty.
        """
        try:
            return self._read(self.names[index], self._tables[index], real)
        except NotImplementedError as error:
            if unsupported is not None:
                unsupported.append(str(error))
        except (ModelError, InvalidArgumentError) as error:
            if unsupported is not None:
                raise ModelError(f"tensor {self.names[index]!r}: {error}") from None
        return TensorRecord(self.names[index], TensorInfo(()), (), None, False, False)

    def stated_quantization(self, index: int) -> StatedQuantization:
        parameters = self._tables[index].table(4)
        if parameters is None or not parameters.span(2, 4):
            return StatedQuantization(np.empty(0, np.float32), np.empty(0, np.int64), 0)
        scales, zero_points = parameters.array(2, "<f4"), parameters.array(3, "<i8")
        if zero_points.size != scales.size:
            zero_points = np.resize(zero_points, scales.size)
        return StatedQuantization(scales, zero_points, parameters.scalar(6, "<i"))

    def _read(self, name: str, table: Table, real: bool) -> TensorRecord:
        shape, code = table.numbers(0), table.scalar(1, "b")
        if len(shape) > MAX_RANK:
            raise ModelError(f"expected a rank of at most {MAX_RANK}, found {len(shape)}")
        if code == _RESOURCE:
            return TensorRecord(name, TensorInfo(()), (), None, False, True)
        signature = table.numbers(7) if table.offsets[7] else ()
        if len(signature) not in (0, len(shape)):
            raise ModelError(f"shape signature {list(signature)} does not fit shape {list(shape)}")
        open_shape: tuple[int | None, ...] = shape
        if -1 in signature or -1 in shape:
            open_shape = tuple(None if -1 in sizes else sizes[0] for sizes in zip(shape, signature or shape))
            shape = tuple(1 if size == -1 else size for size in shape)
        dtype, value = self._contents(table, shape)
        quantization = constant = None
        if dtype.kind in "iu" and (real or dtype.itemsize <= 2) and (parameters := table.table(4)):
            if details := parameters.scalar(4, "B"):
                constant = self._dequantize_blocks(name, value, details, parameters.table(5))
            else:
                quantization = self._quantization(parameters, shape, value)
        info = constant.info if constant else TensorInfo(shape, dtype, quantization)
        if not constant and value is not None:
            from ulna.graph.nodes import Tensor

            constant = Tensor(name, info, value)
        return TensorRecord(
            name, info, open_shape, constant, bool(table.scalar(5, "B")), False, bool(table.scalar(8, "B"))
        )

    def _contents(self, table: Table, shape: Shape) -> tuple[DType, Array | None]:
        code, data, sparsity = table.scalar(1, "b"), self._container.buffer(table.scalar(2, "<I")), table.table(6)
        if table.scalar(10, "<I"):
            raise NotImplementedError("weights in a separate file")
        if code not in _TYPES and not (code in WIDENED_TYPES and data):
            from ulna.formats.tflite.flatbuffer import enumeration

            raise NotImplementedError(f"tensors of type {enumeration('TensorType').get(code, code)}")
        dtype = _TYPES[code] if code in _TYPES else WIDENED_TYPES[code][0]
        if min(shape, default=0) < 0:
            raise ModelError(f"dimensions cannot be negative, found {list(shape)}")
        if not data and not sparsity:
            return dtype, None
        from ulna.formats.tflite.constants import read_constant

        return dtype, read_constant(data, code, dtype, shape, sparsity)

    def _quantization(self, parameters: Table, shape: Shape, value: Array | None) -> Quantization | None:
        scales, zero_points = bytes(parameters.span(2, 4)), bytes(parameters.span(3, 8))
        if not scales:
            return None
        # Old converters gave a depthwise convolution's bias the quantised axis of its weights.
        axis = parameters.scalar(6, "<i") if len(shape) > 1 and len(scales) > 4 else 0
        if (key := (scales, zero_points, axis)) in self._quantizations:
            return self._quantizations[key]
        offsets = np.frombuffer(zero_points, np.int64) if zero_points.strip(b"\0") else 0
        floats = np.frombuffer(scales, np.float32)
        if value is not None and not floats.all():
            return Quantization(_without_zero_scales(floats, value, axis), offsets, axis)
        return self._quantizations.setdefault(key, Quantization(floats, offsets, axis))

    def _dequantize_blocks(self, name: str, value: Array | None, kind: int, details: Table | None) -> Tensor:
        from ulna.formats.tflite.constants import dequantize_blocks

        if kind != _BLOCKWISE or details is None or details.offsets[3] or value is None:
            raise NotImplementedError("custom and multi-axis quantisation")

        def constant(index: int) -> Array:
            table = item_at(self._tables, index, "tensor")
            if (elements := self._contents(table, table.numbers(0))[1]) is None:
                raise ModelError("expected the scales and zero points of its blocks to be constants")
            return elements

        zero_points = details.scalar(1, "<i")
        offsets = constant(zero_points) if zero_points > 0 else None
        return dequantize_blocks(name, value, constant(details.scalar(0, "<i")), offsets, details.scalar(2, "<i"))


def _without_zero_scales(scales: Array, value: Array, axis: int) -> Array:
    """Some converters give a pruned channel or tensor a scale of 0. With weights of 0, the least scale is the same."""
    per_channel = -value.ndim <= axis < value.ndim and value.shape[axis] == scales.size
    if (value.compress(scales == 0, axis) if per_channel else value).any():
        return scales
    return np.where(scales == 0, np.finfo(np.float32).tiny, scales)


def _unique_names(names: list[str], ports: Sequence[int]) -> list[str]:
    """Where tensors share a name, an input or output is the one to keep it."""
    taken = set(names)
    if len(taken) == len(names) and "" not in taken:
        return names
    kept = {""}
    first = (index for index in ports if 0 <= index < len(names))
    for index in dict.fromkeys((*first, *range(len(names)))):
        if names[index] in kept:
            names[index] = unused_name(f"{names[index] or 'tensor'}_{index}", taken)
            taken.add(names[index])
        kept.add(names[index])
    return names


def unused_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def item_at(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise ModelError(f"the model refers to {what} {index}, but has {len(items)}")
    return items[index]
