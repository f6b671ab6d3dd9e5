"""Fills the lanes of a matrix product that has few output channels, with neighbouring pixels or more of the depth."""

import math
from collections.abc import Sequence

import numpy as np

from ulna.backends.cpu.tuned.packing import IsaTraits, aligned_empty, padded
from ulna.core import dims
from ulna.core.records import NamedTuple, frozen
from ulna.layers.window import Window
from ulna.tensor import Array, DataType, Shape, TensorInfo

_LEAST_MERGED_PIXELS = 1024
_MOST_MERGED_VECTORS = 2
# As in cpp/kernels/gemm.h.
_MOST_FOLDED_VECTORS, _MOST_FOLDED_PIXELS = 3, 8
_COST_OF_FINISHING = 6
# Of two shuffles and an addition, which share no port with the multiplies on AMD's cores, and do on Intel's.
_COST_OF_FOLDING = 2
_LEAST_COST_OF_A_UNIT = 1.6


@frozen
class Layout:
    """The matrix that a layer's weights become."""

    groups: int
    #: The stretches of adjacent input that each output reads.
    runs: int
    merged: int
    stride: int
    fold: int

    def matrix(self, weights: Array, kernel: Shape) -> Array:
        """[outputs, everything else] as [groups, outputs, runs, elements]."""
        if self.merged > 1:
            taps = weights.reshape(len(weights), *kernel, -1)
            wide = kernel[1] + (self.merged - 1) * self.stride
            weights = np.zeros((self.merged, len(taps), kernel[0], wide, taps.shape[3]), weights.dtype)
            for pixel, shifted in enumerate(weights):
                shifted[:, :, pixel * self.stride :][:, :, : kernel[1]] = taps
            weights = weights.reshape(self.merged * len(taps), -1)
        return weights.reshape(self.groups, len(weights) // self.groups, self.runs, -1)

    def folded(self, units: Array) -> Array:
        """A matrix of 4-byte units as [run][k][output][fold]. A run's last k steps back, over weights of 0."""
        _, outputs, runs, count = units.shape
        spread = units[0]
        if extra := count % self.fold:
            zeros = np.zeros((outputs, runs, self.fold - extra), units.dtype)
            spread = np.concatenate([spread[..., :-extra], zeros, spread[..., -extra:]], -1)
        packed = aligned_empty((spread.size // outputs // self.fold, outputs, self.fold), units.dtype)
        packed[...] = spread.reshape(outputs, -1, self.fold).swapaxes(0, 1)
        return packed

    def bias(self, values: Array, lanes: int) -> Array:
        """Only the first of a channel's lanes has it."""
        return self._by_group(
            padded(values[:, None], self.fold).ravel() if self.fold > 1 else values, self.merged, lanes
        )

    def scales(self, values: Array, lanes: int) -> Array:
        return self._by_group(values, _MOST_FOLDED_PIXELS if self.fold > 1 else self.merged, lanes)

    def _by_group(self, values: Array, pixels: int, lanes: int) -> Array:
        repeated = np.concatenate([values] * pixels) if pixels > 1 else values.copy()
        return padded(repeated.reshape(self.groups, -1), lanes)


class Filling(NamedTuple):
    #: Of an output pixel, in vector multiply-adds.
    cost: float
    #: This many neighbouring output pixels are computed as one, whose window covers all of theirs.
    merged: int = 1
    #: Each channel has this many lanes; see cpp/kernels/folded_inl.h.
    fold: int = 1
    #: Whether it multiplies some inputs by 0, which would spread a NaN.
    adds_zeros: bool = False
    #: 1 or 0, for whether it fits the image.
    fits: int = 1


@dims.recalled
def fillings(window: Window, x: TensorInfo, weights: TensorInfo, y: TensorInfo, traits: IsaTraits) -> Sequence[Filling]:
    """From the cheapest on."""
    per_unit = 1 if not x.quantization else 4 if traits.has_dot_bytes and x.dtype.itemsize == 1 else 2
    rows, outputs, lanes = window.kernel[0], y.shape[3], traits.lanes

    def run_units(merged: int) -> int:
        return -(-(window.kernel[1] + (merged - 1) * window.strides[1]) * x.shape[-1] // per_unit)

    def cost(merged: int) -> float:
        return tile_cost(rows * run_units(merged), -(-merged * outputs // lanes)) / merged

    found = [Filling(cost(1))]
    if outputs > _MOST_MERGED_VECTORS * lanes:
        return found
    if not x.quantization or (per_unit == 4 and y.dtype.itemsize == 1 and _is_plain_int8(weights)):
        for fold in (1 << power for power in range(1, min(lanes, run_units(1)).bit_length())):
            if outputs * fold % lanes == 0 and (vectors := outputs * fold // lanes) <= _MOST_FOLDED_VECTORS:
                multiplies = max(vectors, _LEAST_COST_OF_A_UNIT) * rows * -(-run_units(1) // fold)
                finishing = (_COST_OF_FINISHING + (fold - 1) * _COST_OF_FOLDING) * outputs / lanes
                found.append(Filling(multiplies + finishing, 1, fold, run_units(1) % fold != 0))
    # Merging is of no use where it costs more than a way that is always allowed.
    bound = min(way.cost for way in found if not way.adds_zeros)
    is_open, width = dims.is_open(y.shape[2]), dims.nominal(y.shape[2])
    for merged in range(2, lanes + 1):
        # Each count that only may divide an open width needs weights of its own, so few of those are offered.
        is_offered = is_open and merged.bit_count() == 1
        if (width % merged and not is_offered) or cost(merged) >= bound:
            continue
        if dims.same(is_large := dims.at_least(math.prod(y.shape[:3]), _LEAST_MERGED_PIXELS), 0):
            break
        divides = 1 - dims.at_least(y.shape[2] % merged, 1)
        if dims.same(divides, 1) or (is_offered and dims.is_open(divides)):
            found.append(Filling(cost(merged), merged, 1, True, is_large * divides))
    return sorted(found, key=lambda way: way[:3])


def _is_plain_int8(weights: TensorInfo) -> bool:
    quantization = weights.quantization
    return weights.dtype == DataType.INT8 and quantization is not None and not any(quantization.zero_points)


def tile_cost(units: int, vectors: int) -> float:
    """Of one pixel, in vector multiply-adds. With one vector, the loads take longer than the arithmetic."""
    return max(vectors, _LEAST_COST_OF_A_UNIT) * units + vectors * _COST_OF_FINISHING
