"""What is known of a tensor before it has contents: shape, element type and quantisation."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ulna._native import recalled
from ulna.core.limits import MAX_RANK
from ulna.core.records import frozen
from ulna.errors import InvalidArgumentError, require

if TYPE_CHECKING:
    from dataclasses import field

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Buffer: TypeAlias = bytes | memoryview
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

_PLAIN = frozenset([int])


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
    except (KeyError, TypeError, ValueError):
        raise InvalidArgumentError(f"{spelling} is not an element type of Ulna") from None


def _float32_vector(values: Any) -> Array:
    if isinstance(values, np.ndarray) and values.dtype == DataType.FLOAT32:
        return values.flatten()
    with np.errstate(over="ignore"):
        return np.array(values, np.float32).ravel()


@frozen(init=False)
class Quantization:
    """real = (stored - zero_point) * scale, with one pair for the tensor or one for each index along `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None
    if TYPE_CHECKING:
        _scales: Array
        #: The lowest and highest zero point.
        _zero_range: tuple[int, int]
        _hash: int

    def __init__(
        self, scale: float | Iterable[float], zero_point: int | Iterable[int] = 0, axis: int | None = None
    ) -> None:
        try:
            scales, zero_points = _float32_vector(scale), np.asarray(zero_point, np.int64).ravel().tolist()
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidArgumentError(f"expected numbers as scales and zero points: {error}") from None
        values, count = tuple(scales.tolist()), scales.size
        require(count, "quantisation needs at least one scale")
        if not (0 < values[0] < math.inf if count == 1 else scales.min() > 0 and scales.max() < math.inf):
            bad = next(value for value in scales if not 0 < value < math.inf)
            raise InvalidArgumentError(f"a quantisation scale must be positive and finite, found {bad}")
        require(len(zero_points) in (1, count), f"found {len(zero_points)} zero points for {count} scales")
        require(count == 1 or axis is not None, f"{count} scales need an axis")
        zero_range = min(zero_points), max(zero_points)
        vars(self).update(
            scales=values,
            zero_points=tuple(zero_points) * (count // len(zero_points)),
            axis=axis if count > 1 else None,
            _scales=scales,
            _zero_range=zero_range,
            # Of numbers only, so that it holds in a process that unpickles this. A few channels tell tensors apart.
            _hash=hash((values[:4], values[-1], zero_range)),
        )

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

    def along(self, axis: int) -> Quantization:
        """The same parameters, for a tensor whose quantised axis has moved to `axis`."""
        if self.axis in (None, axis):
            return self
        moved = object.__new__(Quantization)
        vars(moved).update(vars(self), axis=axis)
        return moved

    def broadcastable(self, rank: int) -> tuple[Array, Array]:
        """The scales and zero points, shaped to broadcast against a tensor of that rank."""
        shape = () if self.axis is None else (-1,) + (1,) * (rank - 1 - self.axis % rank)
        low, high = self._zero_range
        zero_points = np.full(len(self.scales), low, np.int64) if low == high else np.array(self.zero_points, np.int64)
        return self._scales.copy().reshape(shape), zero_points.reshape(shape)

    def __str__(self) -> str:
        if self.axis is None:
            return f"scale {self.scale:.6g}, zero point {self.zero_point}"
        return f"{len(self.scales)} scales along axis {self.axis}"


@frozen(init=False)
class TensorInfo:
    shape: Shape
    dtype: DType
    quantization: Quantization | None
    if TYPE_CHECKING:  # these follow from the fields, and are worked out once
        rank: int = field(init=False)
        size: int = field(init=False)
        nbytes: int = field(init=False)

    def __init__(
        self, shape: Iterable[int], dtype: Any = DataType.FLOAT32, quantization: Quantization | None = None
    ) -> None:
        try:
            shape = factors = tuple(shape)
            if not _PLAIN.issuperset(map(type, shape)):
                from ulna.core.dims import settled

                shape = tuple(map(settled, shape))
                # Many shapes share the product of their open sizes.
                factors = tuple(sorted(shape, key=lambda size: type(size) is int))
        except (TypeError, ValueError, OverflowError):
            raise InvalidArgumentError(f"expected a shape of integers, found {shape!r}") from None
        dtype = as_data_type(dtype)
        for size in shape:
            if size < 0:
                raise InvalidArgumentError(f"dimensions cannot be negative, found {list(shape)}")
        if len(shape) > MAX_RANK:
            raise InvalidArgumentError(f"expected a rank of at most {MAX_RANK}, found {len(shape)}")
        if quantization is not None:
            quantization = _checked_quantization(quantization, shape, dtype)
        size, values = math.prod(factors), self.__dict__
        values["shape"], values["dtype"], values["quantization"] = shape, dtype, quantization
        values["rank"], values["size"], values["nbytes"] = len(shape), size, size * dtype.itemsize

    @property
    def scale(self) -> float:
        """The one scale; 1 when not quantised."""
        return self.quantization.scale if self.quantization else 1.0

    @property
    def zero_point(self) -> int:
        """The one zero point; 0 when not quantised."""
        return self.quantization.zero_point if self.quantization else 0

    def with_shape(self, shape: Iterable[int]) -> TensorInfo:
        if self.quantization:
            return TensorInfo(shape, self.dtype, self.quantization)
        return plain_info(shape, self.dtype)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}" + (f" ({self.quantization})" if self.quantization else "")


#: With no quantisation. A model's tensors have few shapes between them, so most of these are made already.
plain_info: Callable[[Any, DType], TensorInfo] = recalled(TensorInfo)


def largest_magnitude(info: TensorInfo) -> int:
    """Of a stored value less its zero point."""
    low, high = integer_range(info.dtype)
    lowest_zero, highest_zero = info.quantization._zero_range if info.quantization else (0, 0)
    return max(high - lowest_zero, highest_zero - low)


def integer_range(dtype: DType) -> tuple[int, int]:
    bits = 8 * dtype.itemsize
    return (0, 2**bits - 1) if dtype.kind == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _checked_quantization(quantization: Quantization, shape: Shape, dtype: DType) -> Quantization:
    if not isinstance(quantization, Quantization):
        raise InvalidArgumentError(f"expected a Quantization, found {type(quantization).__name__}")
    if dtype.kind not in "iu":
        raise InvalidArgumentError(f"only integers can be quantised, found {dtype}")
    low, high = integer_range(dtype)
    if quantization._zero_range[0] < low or quantization._zero_range[1] > high:
        raise InvalidArgumentError(f"a zero point is outside the range of {dtype} ({quantization})")
    axis = quantization.axis
    if axis is None:
        return quantization
    if not -len(shape) <= axis < len(shape) or shape[axis] != len(quantization.scales):
        raise InvalidArgumentError(f"{quantization} do not fit shape {list(shape)}")
    return quantization.along(axis % len(shape))
