"""How a quantised convolution's exact sums are formed on each instruction set, and brought back to 8 or 16 bits."""

from typing import Any

import numpy as np

from ulna.backends.cpu.rules import STORED_TYPES, Site, accept_if, accept_types
from ulna.backends.cpu.tuned.packing import IsaTraits
from ulna.core.records import frozen
from ulna.layers.numerics import Clamp, round_steps, scaled, stored_bounds
from ulna.layers.weighted import Weighted
from ulna.tensor import Array, DataType, TensorInfo, largest_magnitude


def accept_integer_types(layer: Weighted, site: Site) -> None:
    x, weights = site.inputs[:2]
    accept_types(x.dtype in STORED_TYPES, x.dtype)
    accept_types(weights.dtype.itemsize == 1, x.dtype, weights.dtype)
    if _may_overflow(layer, site):
        centred_weights(layer, site)


def _bias(site: Site) -> Array:
    """Held to where adding a sum to it cannot wrap round."""
    bias = site.constant(2, "the bias").value if len(site.inputs) > 2 else np.zeros(1, np.int32)
    return bias.astype(np.int64) if bias.itemsize < 8 else np.clip(bias.astype(np.int64), -(2**62), 2**62)


def _may_overflow(layer: Weighted, site: Site) -> bool:
    x, weights = site.inputs[:2]
    terms = weights.size // weights.shape[layer.channel_axis]
    return terms * largest_magnitude(weights) * largest_magnitude(x) + int(np.abs(_bias(site)).max()) >= 2**31


def centred_weights(layer: Weighted, site: Site) -> Array:
    """[outputs, the rest] less their zero points, as int8 or int16. Raises Declined if an int32 sum could overflow."""
    weights, (y,) = site.constant(1, "the weights"), site.outputs
    assert weights.quantization
    values = np.moveaxis(weights.value, layer.channel_axis, 0).reshape(y.shape[-1], -1)
    if values.dtype == np.uint8 or any(weights.quantization.zero_points):
        values = values - np.array(weights.quantization.zero_points, np.int16)[:, None]
    if _may_overflow(layer, site):
        values = values.astype(np.int16)
        bias, reach = _bias(site), np.abs(values).sum(axis=1, dtype=np.int64) * largest_magnitude(site.inputs[0])
        if y.quantization:
            # Quantisers give a pruned channel a tiny scale and a huge bias. Its result is the same whatever its sum.
            multipliers = layer.multipliers(site.inputs, y)
            lowest, highest = (round_steps(scaled(end, multipliers), y) for end in (bias - reach, bias + reach))
            values[lowest == highest] = reach[lowest == highest] = 0
        accept_if(((bias - reach >= -(2**31)) & (bias + reach < 2**31)).all(), "its sums could overflow 32 bits")
    return np.asarray(values)


@frozen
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
        sums = centred.sum(axis=1, dtype=np.int32).astype(np.int64) if self.zero_point else np.zeros(len(centred), int)
        return np.asarray(_bias(site) - self.zero_point * sums).astype(np.int32)


def fits_int8(values: Array) -> bool:
    return values.dtype == np.int8 or bool(values.min() >= -128 and values.max() <= 127)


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
