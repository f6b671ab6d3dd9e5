"""Shapes, tensor infos and tensors."""

# ruff: noqa: N802, N803  (the names are Arm NN's)

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import ulna
from ulna.compat._errors import CompatRuntimeError, CompatTypeError, CompatValueError, raising
from ulna.compat.pyarmnn import _constants as constants
from ulna.layers.numerics import decode, encode
from ulna.tensor import Array, DType

__all__ = [
    "ConstTensor",
    "Tensor",
    "TensorInfo",
    "TensorShape",
    "dequantize",
    "make_input_tensors",
    "make_output_tensors",
    "quantize",
    "workload_tensors_to_ndarray",
]

_DTYPES: dict[int, DType] = {
    constants.DataType_Float16: np.dtype("float16"),
    constants.DataType_Float32: np.dtype("float32"),
    constants.DataType_QAsymmU8: np.dtype("uint8"),
    constants.DataType_Signed32: np.dtype("int32"),
    constants.DataType_Boolean: np.dtype("bool"),
    constants.DataType_QSymmS16: np.dtype("int16"),
    constants.DataType_QSymmS8: np.dtype("int8"),
    constants.DataType_QAsymmS8: np.dtype("int8"),
    constants.DataType_Signed64: np.dtype("int64"),
}
_DATA_TYPES = {dtype: data_type for data_type, dtype in _DTYPES.items()}


class TensorShape:
    def __init__(self, dimensions: Sequence[int] = ()) -> None:
        self._sizes = [int(size) for size in dimensions]

    def GetNumDimensions(self) -> int:
        return len(self._sizes)

    def GetNumElements(self) -> int:
        return math.prod(self._sizes)

    def __getitem__(self, index: int) -> int:
        if not 0 <= index < len(self._sizes):
            raise CompatRuntimeError(f"dimension {index} is outside a shape of rank {len(self._sizes)}")
        return self._sizes[index]

    def __setitem__(self, index: int, size: int) -> None:
        self[index]
        self._sizes[index] = size

    def __len__(self) -> int:
        return len(self._sizes)

    def __iter__(self) -> Iterator[int]:
        return iter(self._sizes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorShape) and self._sizes == other._sizes

    def __str__(self) -> str:
        counts = f"NumDimensions: {len(self)}, NumElements: {self.GetNumElements()}"
        return f"TensorShape{{Shape({', '.join(map(str, self))}), {counts}}}"


class TensorInfo:
    def __init__(
        self,
        shape: "TensorShape | TensorInfo | None" = None,
        dataType: int = constants.DataType_Float32,
        quantizationScale: float = 0.0,
        quantizationOffset: int = 0,
        isConstant: bool = False,
    ) -> None:
        self._shape = TensorShape(
            () if shape is None else [*(shape.GetShape() if isinstance(shape, TensorInfo) else shape)]
        )
        self._type, self._scale, self._offset = dataType, float(np.float32(quantizationScale)), quantizationOffset
        self._is_constant = isConstant
        if isinstance(shape, TensorInfo):
            vars(self).update(vars(shape), _shape=self._shape)

    def GetShape(self) -> TensorShape:
        return self._shape

    def SetShape(self, newShape: TensorShape) -> None:
        self._shape = TensorShape([*newShape])

    def GetNumDimensions(self) -> int:
        return len(self._shape)

    def GetNumElements(self) -> int:
        return self._shape.GetNumElements()

    def GetNumBytes(self) -> int:
        return self.GetNumElements() * _dtype(self).itemsize

    def GetDataType(self) -> int:
        return self._type

    def SetDataType(self, type: int) -> None:
        self._type = type

    def GetQuantizationScale(self) -> float:
        return self._scale

    def SetQuantizationScale(self, scale: float) -> None:
        self._scale = float(np.float32(scale))

    def GetQuantizationOffset(self) -> int:
        return self._offset

    def SetQuantizationOffset(self, offset: int) -> None:
        self._offset = offset

    def IsQuantized(self) -> bool:
        return _dtype(self).kind in "iu" and _dtype(self).itemsize <= 2

    def IsConstant(self) -> bool:
        return self._is_constant

    def SetConstant(self, IsConstant: bool = True) -> None:
        self._is_constant = IsConstant

    def IsTypeSpaceMatch(self, other: "TensorInfo") -> bool:
        same_scale = (self._scale, self._offset) == (other._scale, other._offset)
        return self._type == other._type and (same_scale or not self.IsQuantized())

    def __str__(self) -> str:
        return (
            f"TensorInfo{{DataType: {self._type}, IsQuantized: {self.IsQuantized():d}, "
            f"QuantizationScale: {self._scale:f}, QuantizationOffset: {self._offset}, "
            f"NumDimensions: {self.GetNumDimensions()}, NumElements: {self.GetNumElements()}}}"
        )


def _dtype(info: TensorInfo) -> DType:
    if info.GetDataType() not in _DTYPES:
        raise CompatValueError(f"data type {info.GetDataType()} is not supported")
    return _DTYPES[info.GetDataType()]


def native_info(info: TensorInfo) -> ulna.TensorInfo:
    scale, offset = info.GetQuantizationScale() or 1.0, info.GetQuantizationOffset()
    return ulna.TensorInfo(
        info.GetShape(), _dtype(info), ulna.Quantization(scale, offset) if info.IsQuantized() else None
    )


def armnn_info(info: ulna.TensorInfo) -> TensorInfo:
    if info.dtype not in _DATA_TYPES:
        raise CompatRuntimeError(f"Arm NN has no data type for {info.dtype}")
    q = info.quantization
    scale, offset = (q.scales[0], q.zero_points[0]) if q else (0.0, 0)
    return TensorInfo(TensorShape(info.shape or (1,)), _DATA_TYPES[info.dtype], scale, offset)


class _TensorBase:
    _info: TensorInfo
    _memory: Array

    def GetInfo(self) -> TensorInfo:
        return self._info

    def GetShape(self) -> TensorShape:
        return self._info.GetShape()

    def GetDataType(self) -> int:
        return self._info.GetDataType()

    def GetNumDimensions(self) -> int:
        return self._info.GetNumDimensions()

    def GetNumElements(self) -> int:
        return self._info.GetNumElements()

    def GetNumBytes(self) -> int:
        return self._info.GetNumBytes()

    def get_memory_area(self) -> Array:
        return self._memory

    def __str__(self) -> str:
        return (
            f"{type(self).__name__}{{DataType: {self.GetDataType()}, NumBytes: {self.GetNumBytes()}, "
            f"NumDimensions: {self.GetNumDimensions()}, NumElements: {self.GetNumElements()}}}"
        )


class Tensor(_TensorBase):
    """Flat memory for an output. A copy of a Tensor shares it."""

    def __init__(self, info: "TensorInfo | Tensor") -> None:
        self._info = TensorInfo(info.GetInfo() if isinstance(info, Tensor) else info)
        self._memory = info._memory if isinstance(info, Tensor) else np.zeros(info.GetNumElements(), _dtype(info))


class ConstTensor(_TensorBase):
    """A read-only view of an array. The caller's own array stays writeable."""

    def __init__(self, info: "TensorInfo | _TensorBase | None" = None, data: Any = None) -> None:
        if isinstance(info, _TensorBase):
            data, info = info.get_memory_area(), info.GetInfo()
        self._info = TensorInfo(info)
        dtype = _dtype(self._info)
        if info is None:
            self._memory = np.empty(0, dtype)
            return
        if not isinstance(data, np.ndarray):
            raise CompatTypeError(f"expected a NumPy array, found {type(data).__name__}")
        if data.dtype != dtype and (dtype.kind, data.dtype) != ("b", np.uint8):
            raise CompatTypeError(f"expected an array of {dtype}, found {data.dtype}")
        if data.size != info.GetNumElements():
            raise CompatValueError(f"expected {info.GetNumElements()} elements, found {data.size}")
        self._memory = np.asarray(data, dtype, order="C").view()
        self._memory.flags.writeable = False


def make_input_tensors(
    inputs_binding_info: Sequence[tuple[int, TensorInfo]], input_data: Sequence[Array]
) -> list[tuple[int, ConstTensor]]:
    if len(inputs_binding_info) != len(input_data):
        raise CompatValueError(f"expected {len(inputs_binding_info)} input(s), found {len(input_data)}")
    return [(binding, ConstTensor(info, data)) for (binding, info), data in zip(inputs_binding_info, input_data)]


def make_output_tensors(outputs_binding_info: Sequence[tuple[int, TensorInfo]]) -> list[tuple[int, Tensor]]:
    return [(binding, Tensor(info)) for binding, info in outputs_binding_info]


def workload_tensors_to_ndarray(workload_tensors: Sequence[tuple[int, _TensorBase]]) -> list[Array]:
    return [tensor.get_memory_area().reshape([*tensor.GetShape()]) for _, tensor in workload_tensors]


def _scalar_info(scale: float, offset: int, dtype: str) -> ulna.TensorInfo:
    if dtype not in ("uint8", "int8", "int16", "int32"):
        raise CompatValueError(f"expected uint8, int8, int16 or int32, found {dtype!r}")
    with raising(CompatValueError):
        return ulna.TensorInfo((), dtype, ulna.Quantization(scale, offset))


def quantize(value: float, scale: float, offset: int, target_dtype: str) -> int:
    return int(encode(np.array(value, np.float32), _scalar_info(scale, offset, target_dtype)))


def dequantize(value: int, scale: float, offset: int, from_dtype: str) -> float:
    return float(decode(np.array(value), _scalar_info(scale, offset, from_dtype)))
