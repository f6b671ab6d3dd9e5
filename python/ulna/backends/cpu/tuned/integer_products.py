"""How a quantised convolution's exact sums are formed on each instruction set, and brought back to 8 or 16 bits."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ulna.backends.cpu.rules import Site, accept_if
from ulna.backends.cpu.tuned.packing import IsaTraits
from ulna.layers.numerics import Clamp, stored_bounds
from ulna.tensor import Array, DataType, TensorInfo, integer_range

STORED_TYPES = (DataType.UINT8, DataType.INT8, DataType.INT16)


def _reach(info: TensorInfo) -> int:
    """The largest magnitude that a value less its zero point can have."""
    assert info.quantization
    low, high = integer_range(info.dtype)
    return max(high - min(info.quantization.zero_points), max(info.quantization.zero_points) - low)


def accept_integer_types(site: Site, channel_axis: int) -> None:
    x, weights, *bias = site.inputs
    accept_if(x.dtype in STORED_TYPES, f"there is no kernel for {x.dtype}")
    accept_if(weights.dtype.itemsize == 1, f"there is no kernel for {weights.dtype} weights")
    biases = np.abs(site.constant(2, "the bias").value.astype(np.float64)) if bias else np.zeros(1)
    if weights.size // weights.shape[channel_axis] * _reach(weights) * _reach(x) + biases.max() >= 2**31:
        magnitudes = np.abs(centred_weights(site, channel_axis)).sum(axis=1, dtype=np.float64)
        accept_if((magnitudes * _reach(x) + biases).max() < 2**31, "its sums could overflow 32 bits")


def centred_weights(site: Site, channel_axis: int) -> Array:
    """[outputs, everything else], less their zero points."""
    weights = site.constant(1, "the weights")
    assert weights.quantization
    values = np.moveaxis(weights.value, channel_axis, 0).reshape(weights.shape[channel_axis], -1)
    zero_points = np.array(weights.quantization.zero_points, np.int16)[:, None]
    return values - zero_points if zero_points.any() else values.astype(np.int16)


@dataclass(frozen=True)
class IntegerInput:
    """How the input is staged for a product of bytes or of words."""

    staging: str
    #: The zero point after staging.
    zero_point: int
    size: int

    @classmethod
    def for_bytes(cls, x: TensorInfo, traits: IsaTraits) -> "IntegerInput":
        if (x.dtype == DataType.INT8) == traits.dot_bytes_is_signed:
            return cls("copy", x.zero_point, 1)
        return cls("flip", x.zero_point + (128 if x.dtype == DataType.INT8 else -128), 1)

    @classmethod
    def for_words(cls, x: TensorInfo) -> "IntegerInput":
        return cls({"int16": "copy", "int8": "widen_signed", "uint8": "widen_unsigned"}[x.dtype.name], x.zero_point, 2)

    def arguments(self) -> dict[str, Any]:
        pattern = self.zero_point % 256**self.size * (0x01010101 if self.size == 1 else 0x00010001)
        return {"staging": self.staging, "padding_pattern": pattern}

    def folded_bias(self, site: Site, centred: Array) -> Array:
        """The bias less the zero point's part of each sum. It may wrap, as the sums then wrap back."""
        bias = site.constant(2, "the bias").value.astype(np.int64) if len(site.inputs) > 2 else 0
        return np.asarray(bias - self.zero_point * centred.sum(axis=1, dtype=np.int64)).astype(np.int32)


def fits_int8(values: Array) -> bool:
    return bool(values.min() >= -128 and values.max() <= 127)


def requantization(y: TensorInfo, clamp: Clamp, multipliers: Array) -> dict[str, Any]:
    """cpp/kernels/epilogue.h says what these mean."""
    shift = 128 if y.dtype == DataType.INT8 else 0
    low, high = stored_bounds(clamp, y)
    return {
        "zero_point": y.zero_point + shift,
        "low": low + shift,
        "high": high + shift,
        "flip": bool(shift),
        "may_overflow": bool(multipliers.max() >= 1),
    }
