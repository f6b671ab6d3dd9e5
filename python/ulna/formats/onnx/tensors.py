"""Element types, and the arrays that TensorProtos hold or point to."""

import math

import numpy as np

from ulna.core import limits
from ulna.core.dims import recalled
from ulna.errors import ModelError, UnsupportedError
from ulna.formats.onnx.schema import SparseTensorProto, TensorProto
from ulna.formats.onnx.storage import Storage
from ulna.formats.stored import LEAST_STORED_BYTES, Stored
from ulna.graph.nodes import Tensor
from ulna.tensor import Array, DataType, DType, Shape, TensorInfo, plain_info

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
#: Where the elements are listed if they are not raw data, and as what. Other types are in `int32_data`.
_TYPED_FIELDS: dict[DType, tuple[str, DType]] = {
    DataType.FLOAT32: ("float_data", DataType.FLOAT32),
    DataType.FLOAT64: ("double_data", DataType.FLOAT64),
    DataType.INT64: ("int64_data", DataType.INT64),
    DataType.UINT32: ("uint64_data", DataType.UINT64),
    DataType.UINT64: ("uint64_data", DataType.UINT64),
}
_TYPE_NAMES = """undefined float uint8 int8 uint16 int16 int32 int64 string bool float16 double uint32 uint64 complex64
complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz uint4 int4 float4e2m1 float8e8m0 uint2 int2
float6e2m3 float6e3m2"""
# Views of the file fall at any address. Up to this size an aligned copy costs nothing.
_COPIED_BYTES = 4096


def type_name(code: int) -> str:
    return dict(enumerate(_TYPE_NAMES.split())).get(code, f"number {code}")


def element_type(code: int) -> DType:
    if code not in _TYPES:
        raise UnsupportedError(f"element type {type_name(code)}")
    return _TYPES[code]


def element_code(dtype: DType) -> int:
    """The reverse of `element_type`."""
    if (code := next((code for code, known in _TYPES.items() if known == dtype), None)) is None:
        raise UnsupportedError(f"element type {dtype}")
    return code


def external_bytes(proto: TensorProto) -> int:
    """Roughly, for the types that are read into wider ones."""
    if proto.data_location != proto.EXTERNAL:
        return 0
    return math.prod(_shape(proto)) * _TYPES.get(proto.data_type, DataType.UINT8).itemsize


def stored_tensor(proto: TensorProto, storage: Storage) -> Stored | None:
    """For a large tensor whose bytes in a file are its elements as they are."""
    if proto.data_location != proto.EXTERNAL and not storage.lends_bytes:
        return None
    if proto.data_type not in _TYPES or (dtype := _TYPES[proto.data_type]) == DataType.BOOL:
        return None
    if math.prod(shape := _shape(proto)) * dtype.itemsize < LEAST_STORED_BYTES:
        return None
    return storage.left_in_file(proto, TensorInfo(shape, dtype))


def plain_constant(proto: TensorProto, name: str, storage: Storage) -> Tensor | None:
    """The commonest kind, whose elements lie as they are in a file that stays in memory. None for any other."""
    raw, info = proto.raw_data, _plain_info(proto.dims, proto.data_type)
    if raw is None or info is None or len(raw) != info.nbytes or proto.data_location or storage.lends_bytes:
        return None
    return Tensor(name, info, np.ndarray(info.shape, info.dtype, bytes(raw) if len(raw) <= _COPIED_BYTES else raw))


@recalled
def _plain_info(shape: Shape, code: int) -> TensorInfo | None:
    is_plain = code in _TYPES and _TYPES[code] != DataType.BOOL and _is_possible(shape)
    return plain_info(shape, _TYPES[code]) if is_plain else None


def read_tensor(proto: TensorProto, storage: Storage) -> Array:
    """A read-only array, which is a view of its raw data if that is large."""
    shape, code = _shape(proto), proto.data_type
    count = math.prod(shape)
    if code in _PACKED:
        bits, dtype = _PACKED[code]
        packed = _elements(proto, DataType.UINT8, -(-count * bits // 8), storage)
        # Shifting each field to the top of its byte and back extends the sign of a signed type.
        tops = packed[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        array = (tops.view(dtype) >> (8 - bits)).ravel()[:count]
    elif code == _BFLOAT16:
        array = (_elements(proto, DataType.UINT16, count, storage).astype(np.uint32) << 16).view(np.float32)
    elif element_type(code) == DataType.BOOL:
        array = _elements(proto, DataType.UINT8, count, storage) != 0
    else:
        array = _elements(proto, element_type(code), count, storage)
    return read_only(array.reshape(shape))


def read_sparse_tensor(proto: SparseTensorProto, storage: Storage) -> Array:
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


def _is_possible(shape: Shape) -> bool:
    return len(shape) <= limits.MAX_RANK and min(shape, default=0) >= 0 and math.prod(filter(None, shape)) < 2**56


def _shape(proto: TensorProto | SparseTensorProto) -> Shape:
    if not _is_possible(shape := proto.dims):
        raise ModelError(f"a tensor has the impossible shape {list(shape)}")
    return shape


def _elements(proto: TensorProto, dtype: DType, count: int, storage: Storage) -> Array:
    size, is_external = count * dtype.itemsize, proto.data_location == proto.EXTERNAL
    raw = storage.external_data(proto, size) if is_external else proto.raw_data
    if raw is None:
        field, listed_type = _TYPED_FIELDS.get(dtype, ("int32_data", DataType.INT64))
        if len(listed := np.frombuffer(getattr(proto, field), listed_type)) != count:
            raise ModelError(f"tensor {proto.name!r}: expected {count} elements, found {len(listed)}")
        return listed.astype(np.uint16).view(dtype) if dtype == DataType.FLOAT16 else listed.astype(dtype, copy=False)
    if len(raw) != size:
        raise ModelError(f"tensor {proto.name!r}: expected {size} bytes, found {len(raw)}")
    array = np.frombuffer(raw, dtype)
    return array.copy() if size <= _COPIED_BYTES or (storage.lends_bytes and not is_external) else array
