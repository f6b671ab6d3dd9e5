"""Element types, and the arrays that TensorProtos hold or point to."""

import math

import numpy as np

from ulna.core import limits
from ulna.errors import ModelError, UnsupportedError
from ulna.formats.onnx.schema import Message, messages
from ulna.formats.onnx.storage import Storage
from ulna.formats.stored import LEAST_STORED_BYTES, Stored
from ulna.tensor import Array, DataType, DType, TensorInfo

_TYPES: dict[int, DType] = {
    1: DataType.FLOAT32,
    2: DataType.UINT8,
    3: DataType.INT8,
    4: DataType.UINT16,
    5: DataType.INT16,
    6: DataType.INT32,
    7: DataType.INT64,
    9: DataType.BOOL,
    10: DataType.FLOAT16,
    11: DataType.FLOAT64,
    12: DataType.UINT32,
    13: DataType.UINT64,
}
_BFLOAT16 = 16
_PACKED = {21: (4, DataType.UINT8), 22: (4, DataType.INT8), 25: (2, DataType.UINT8), 26: (2, DataType.INT8)}
#: Types that Ulna lacks, but whose constants it reads into a wider type.
WIDENED = {_BFLOAT16, *_PACKED}
_TYPED_FIELDS = {"float32": "float_data", "float64": "double_data", "int64": "int64_data"}
_TYPED_FIELDS |= {"uint32": "uint64_data", "uint64": "uint64_data"}
# Views of the file fall at any address. Up to this size an aligned copy costs nothing.
_COPIED_BYTES = 4096


def type_name(code: int) -> str:
    types = messages().TensorProto.DataType
    return str(types.Name(code)).lower() if code in types.values() else f"number {code}"


def element_type(code: int) -> DType:
    if code not in _TYPES:
        raise UnsupportedError(f"element type {type_name(code)}")
    return _TYPES[code]


def element_code(dtype: DType) -> int:
    """The reverse of `element_type`."""
    if (code := next((code for code, known in _TYPES.items() if known == dtype), None)) is None:
        raise UnsupportedError(f"element type {dtype}")
    return code


def external_bytes(proto: Message) -> int:
    """Roughly, for the types that are read into wider ones."""
    if proto.data_location != proto.EXTERNAL:
        return 0
    return math.prod(_shape(proto)) * _TYPES.get(proto.data_type, DataType.UINT8).itemsize


def stored_tensor(proto: Message, storage: Storage, raw: memoryview | None) -> Stored | None:
    """For a large tensor whose bytes in a file are its elements as they are."""
    if proto.data_type not in _TYPES or (dtype := _TYPES[proto.data_type]) == DataType.BOOL:
        return None
    if math.prod(shape := _shape(proto)) * dtype.itemsize < LEAST_STORED_BYTES:
        return None
    return storage.left_in_file(proto, TensorInfo(shape, dtype), raw)


def read_tensor(proto: Message, storage: Storage, raw: memoryview | None = None) -> Array:
    """A read-only array, which is a view of `raw` if that is large."""
    shape, code = _shape(proto), proto.data_type
    count = math.prod(shape)
    if code in _PACKED:
        bits, dtype = _PACKED[code]
        packed = _elements(proto, DataType.UINT8, -(-count * bits // 8), storage, raw)
        # Shifting each field to the top of its byte and back extends the sign of a signed type.
        tops = packed[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        array = (tops.view(dtype) >> (8 - bits)).ravel()[:count]
    elif code == _BFLOAT16:
        array = (_elements(proto, DataType.UINT16, count, storage, raw).astype(np.uint32) << 16).view(np.float32)
    elif element_type(code) == DataType.BOOL:
        array = _elements(proto, DataType.UINT8, count, storage, raw) != 0
    else:
        array = _elements(proto, element_type(code), count, storage, raw)
    return read_only(array.reshape(shape))


def read_sparse_tensor(proto: Message, storage: Storage) -> Array:
    values, indices = read_tensor(proto.values, storage), read_tensor(proto.indices, storage)
    shape = _shape(proto)
    limits.TENSOR.check(f"sparse tensor {proto.values.name!r}", math.prod(shape) * values.itemsize)
    dense = np.zeros(shape, values.dtype)
    try:
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape)] = values
    except (IndexError, TypeError, ValueError):
        raise ModelError(f"the indices of sparse tensor {proto.values.name!r} do not fit {list(shape)}") from None
    return read_only(dense)


def read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array


def _shape(proto: Message) -> tuple[int, ...]:
    shape = tuple(proto.dims[:])
    if len(shape) > limits.MAX_RANK or min(shape, default=0) < 0 or math.prod(filter(None, shape)) >= 2**56:
        raise ModelError(f"a tensor has the impossible shape {list(shape)}")
    return shape


def _elements(proto: Message, dtype: DType, count: int, storage: Storage, raw: bytes | memoryview | None) -> Array:
    size = count * dtype.itemsize
    is_lent = raw is not None and storage.lends_bytes
    if proto.data_location == proto.EXTERNAL:
        raw = storage.external_data(proto, size)
    elif raw is None and proto.HasField("raw_data"):
        raw = proto.raw_data
    if raw is None:
        listed = getattr(proto, _TYPED_FIELDS.get(dtype.name, "int32_data"))
        if len(listed) != count:
            raise ModelError(f"tensor {proto.name!r}: expected {count} elements, found {len(listed)}")
        if dtype == DataType.FLOAT16:
            return np.array(listed).astype(np.uint16).view(dtype)
        return np.array(listed).astype(dtype, copy=False)
    if len(raw) != size:
        raise ModelError(f"tensor {proto.name!r}: expected {size} bytes, found {len(raw)}")
    array = np.frombuffer(raw, dtype)
    return array.copy() if is_lent or size <= _COPIED_BYTES else array
