"""The conversions between stored and real numbers that docs/numerics.md defines."""

import math
from collections.abc import Callable
from enum import Enum
from typing import TypeAlias

import numpy as np

from ulna import _native
from ulna.tensor import Array, TensorInfo, integer_range

Clamp: TypeAlias = tuple[float, float]
NO_CLAMP: Clamp = (-math.inf, math.inf)
RELU: Clamp = (0.0, math.inf)
RELU6: Clamp = (0.0, 6.0)


class Rounding(Enum):
    HALF_AWAY = "half_away"
    HALF_EVEN = "half_even"


def round_half_away(x: Array) -> Array:
    whole = np.trunc(x)  # adding 0.5 instead would round the float just below a half upwards
    return np.asarray(whole + np.where(np.abs(x - whole) >= 0.5, np.sign(x), 0))


def centred(stored: Array, info: TensorInfo) -> Array:
    """The stored integers less their zero point, as int64."""
    zero_point = info.quantization.broadcastable(info.rank)[1] if info.quantization else 0
    return np.asarray(stored.astype(np.int64) - zero_point)


def decode(stored: Array, info: TensorInfo) -> Array:
    """The real numbers that a tensor stands for. Plain integers and booleans stay as they are."""
    if info.quantization:
        return np.asarray(centred(stored, info).astype(np.float32) * info.quantization.broadcastable(info.rank)[0])
    if stored.dtype != np.float16:
        return stored
    # NumPy takes four times as long, which showed in the loading of every model with such weights.
    _native.widen_floats(np.require(stored, None, ["C", "A"]), widened := np.empty(stored.shape, np.float32))
    return widened


def encode(real: Array, info: TensorInfo, rounding: Rounding = Rounding.HALF_AWAY) -> Array:
    """Real numbers as `info` stores them."""
    real = np.asarray(real)
    if not info.quantization:
        return real.astype(info.dtype, copy=False)
    scale, zero_point = info.quantization.broadcastable(info.rank)
    steps = real / scale
    steps = np.rint(steps) if rounding is Rounding.HALF_EVEN else round_half_away(steps)
    return _saturate(steps, zero_point, integer_range(info.dtype), info)


def stored_bounds(clamp: Clamp, info: TensorInfo) -> tuple[int, int]:
    """The lowest and highest integer that an output with this clamp can hold."""
    low, high = integer_range(info.dtype)

    def stored(real: float) -> int:
        steps = float(np.float32(max(-1e30, min(1e30, real / info.scale))))
        return max(low, min(high, info.zero_point + int(steps + math.copysign(0.5, steps))))

    return stored(clamp[0]), stored(clamp[1])


def multiplier(ratio: float | Array) -> Array:
    """A ratio of scales, worked out in float64, as the finite float32 that kernels multiply by."""
    return np.asarray(np.minimum(ratio, np.finfo(np.float32).max), np.float32)


def scaled(integers: Array, ratio: float | Array) -> Array:
    """Exact integers, converted to float32 and multiplied once."""
    return np.asarray(integers.astype(np.float32) * multiplier(ratio))


def round_steps(steps: Array, info: TensorInfo, clamp: Clamp = NO_CLAMP) -> Array:
    """The end of every integer formula: round half to even, add the zero point, clamp."""
    return _saturate(np.rint(steps), info.zero_point, stored_bounds(clamp, info), info)


def _saturate(steps: Array, zero_point: int | Array, bounds: tuple[int, int], info: TensorInfo) -> Array:
    steps = np.where(np.isnan(steps), 0, steps).astype(np.float64)
    return np.asarray(np.clip(steps + zero_point, *bounds)).astype(info.dtype)


def every_value(info: TensorInfo) -> Array:
    """All values of an 8- or 16-bit type, in the order of their bit patterns."""
    size = info.dtype.itemsize
    return np.arange(256**size, dtype=f"u{size}").view(info.dtype)


def apply_in_float64(function: Callable[[Array], Array], stored: Array, x: TensorInfo, y: TensorInfo) -> Array:
    """A function of one quantised value. NumPy's float32 functions vary with the CPU, hence float64."""
    return encode(function(centred(stored, x) * x.scale), y)
