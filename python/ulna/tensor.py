"""What is known of a tensor before it has contents: shape, element type and quantisation."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from ulna.errors import InvalidArgumentError, require
from ulna.limits import MAX_RANK

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]


class DataType:
    """The element types. They are NumPy dtypes, so either spelling works everywhere."""

    BOOL = np.dtype("bool")
    INT8 = np.dtype("int8")
    UINT8 = np.dtype("uint8")
    INT16 = np.dtype("int16")
    UINT16 = np.dtype("uint16")
    INT32 = np.dtype("int32")
    UINT32 = np.dtype("uint32")
    INT64 = np.dtype("int64")
    UINT64 = np.dtype("uint64")
    FLOAT16 = np.dtype("float16")
    FLOAT32 = np.dtype("float32")
    FLOAT64 = np.dtype("float64")
    COMPLEX64 = np.dtype("complex64")


_DATA_TYPES: dict[object, DType] = {value: value for name, value in vars(DataType).items() if name.isupper()}


def as_data_type(spelling: Any) -> DType:
    try:
        return _DATA_TYPES[np.dtype(spelling)]
    except (KeyError, TypeError):
        raise InvalidArgumentError(f"{spelling} is not an element type of Ulna") from None


@dataclass(frozen=True, init=False)
class Quantization:
    """real = (stored - zero_point) * scale, with one pair for the tensor or one for each index along `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None
    _hash: int = field(repr=False, compare=False)

    def __init__(
        self, scale: float | Iterable[float], zero_point: int | Iterable[int] = 0, axis: int | None = None
    ) -> None:
        with np.errstate(over="ignore"):
            scales = np.asarray(scale, np.float32).ravel()
        zero_points = np.asarray(zero_point, np.int64).ravel().tolist()
        count = scales.size
        require(count, "quantisation needs at least one scale")
        if not (scales.min() > 0 and scales.max() < math.inf):
            bad = next(value for value in scales if not 0 < value < math.inf)
            raise InvalidArgumentError(f"a quantisation scale must be positive and finite, found {bad}")
        require(len(zero_points) in (1, count), f"found {len(zero_points)} zero points for {count} scales")
        require(count == 1 or axis is not None, f"{count} scales need an axis")
        object.__setattr__(self, "scales", tuple(scales.tolist()))
        object.__setattr__(self, "zero_points", tuple(zero_points * (count // len(zero_points))))
        object.__setattr__(self, "axis", axis if count > 1 else None)
        object.__setattr__(self, "_hash", hash((self.scales, self.zero_points)))

    def __hash__(self) -> int:
        return self._hash

    @property
    def scale(self) -> float:
        require(self.axis is None, "expected one scale, found per-axis quantisation")
        return self.scales[0]

    @property
    def zero_point(self) -> int:
        require(self.axis is None, "expected one zero point, found per-axis quantisation")
        return self.zero_points[0]

    def along(self, axis: int) -> "Quantization":
        """The same parameters, for a tensor whose quantised axis has moved to `axis`."""
        return self if self.axis in (None, axis) else Quantization(self.scales, self.zero_points, axis)

    def broadcastable(self, rank: int) -> tuple[Array, Array]:
        """The scales and zero points, shaped to broadcast against a tensor of that rank."""
        shape = () if self.axis is None else (-1,) + (1,) * (rank - 1 - self.axis % rank)
        return np.array(self.scales, np.float32).reshape(shape), np.array(self.zero_points, np.int64).reshape(shape)

    def __str__(self) -> str:
        if self.axis is None:
            return f"scale {self.scale:.6g}, zero point {self.zero_point}"
        return f"{len(self.scales)} scales along axis {self.axis}"


@dataclass(frozen=True, init=False, slots=True)
class TensorInfo:
    shape: Shape
    dtype: DType
    quantization: Quantization | None

    def __init__(
        self, shape: Iterable[int], dtype: Any = DataType.FLOAT32, quantization: Quantization | None = None
    ) -> None:
        shape = tuple(map(int, shape))
        dtype = as_data_type(dtype)
        if shape and min(shape) < 0:
            raise InvalidArgumentError(f"dimensions cannot be negative, found {list(shape)}")
        if len(shape) > MAX_RANK:
            raise InvalidArgumentError(f"expected a rank of at most {MAX_RANK}, found {len(shape)}")
        if quantization is not None:
            quantization = _checked_quantization(quantization, shape, dtype)
        object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "dtype", dtype)
        object.__setattr__(self, "quantization", quantization)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def scale(self) -> float:
        """The one scale; 1 when not quantised."""
        return self.quantization.scale if self.quantization else 1.0

    @property
    def zero_point(self) -> int:
        """The one zero point; 0 when not quantised."""
        return self.quantization.zero_point if self.quantization else 0

    def with_shape(self, shape: Iterable[int]) -> "TensorInfo":
        return TensorInfo(shape, self.dtype, self.quantization)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}" + (f" ({self.quantization})" if self.quantization else "")


def integer_range(dtype: DType) -> tuple[int, int]:
    bits = 8 * dtype.itemsize
    return (0, 2**bits - 1) if dtype.kind == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _checked_quantization(quantization: Quantization, shape: Shape, dtype: DType) -> Quantization:
    if dtype.kind not in "iu":
        raise InvalidArgumentError(f"only integers can be quantised, found {dtype}")
    low, high = integer_range(dtype)
    if min(quantization.zero_points) < low or max(quantization.zero_points) > high:
        raise InvalidArgumentError(f"a zero point is outside the range of {dtype} ({quantization})")
    axis = quantization.axis
    if axis is None:
        return quantization
    if not -len(shape) <= axis < len(shape) or shape[axis] != len(quantization.scales):
        raise InvalidArgumentError(f"{quantization} do not fit shape {list(shape)}")
    return quantization.along(axis % len(shape))
