"""3x3 convolutions by Winograd's method, where that is faster: floats, and 8-bit values without a byte dot product."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ulna import _native
from ulna.backends.cpu.rules import Recipe, Site
from ulna.backends.cpu.tuned.convolution import LEAST_PREFETCHED_BYTES, float_constant, packed_once
from ulna.backends.cpu.tuned.fused import Ending
from ulna.backends.cpu.tuned.integer_products import IntegerInput, centred_weights, requantization
from ulna.backends.cpu.tuned.lanes import fillings, tile_cost
from ulna.backends.cpu.tuned.packing import (
    IsaTraits,
    aligned_empty,
    isa_traits,
    padded,
    panel_widths,
    split_words,
    transpose_into,
)
from ulna.backends.cpu.tuned.windows import window_arguments
from ulna.core import dims
from ulna.core.machine import level2_cache_bytes
from ulna.layers import Convolution
from ulna.tensor import Array, DataType, largest_magnitude

# By the tile's size. Infinity is the last point of each.
_POINTS = {2: (0, 1, -1), 4: _native.WINOGRAD_POINTS}
# Integers have whole points, and a factor for each that makes the weights whole.
_WHOLE_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 2, -2)}
_WHOLE_FACTORS = {2: (2, 2, 2, 2), 4: (24, 24, 24, 24, 24, 6)}

# The cost model, in vector multiply-adds.
COST_OF_A_TRANSFORMED_VECTOR = 5
COST_OF_A_WEIGHT_VECTOR = 8
LEAST_GAIN = 1.15
# With fewer inputs, writing the output is the main cost, and a direct convolution can join a chain.
LEAST_CHANNELS = 8
# With fewer pairs of channels, a direct convolution costs less than working out where NaN and infinity go.
_LEAST_NON_FINITE_PAIRS = 24 * 24

_LEAST_BLOCK_TILES, _MOST_BLOCK_TILES = 24, 48

# An open image is taken to be a square with one of these sides, down to the 9 / 16 of its pixels where the next begins.
_CLASS_SIDES = (64, 32, 16, 8, 4, 2)
# A class gets a variant of its own only for a layer that would otherwise lose this much, or some tens of microseconds.
_LEAST_REGRET = 200_000


def _is_exact(layer: Convolution, site: Site, size: int) -> bool:
    """Whether transformed weights fit int16, and the scaled sums int32."""
    x, weights = site.inputs[:2]
    most_sum, growth = (2**29, 9) if size == 2 else (2**25, 144)
    largest = largest_magnitude(weights)
    if growth * largest < 2**15 and 9 * x.shape[3] * 255 * largest < most_sum:
        return True
    magnitudes = np.abs(centred_weights(layer, site), dtype=np.int16)
    return bool(growth * int(magnitudes.max()) < 2**15 and 255 * int(magnitudes.sum(axis=1).max()) < most_sum)


def _cheapest(costs: Callable[[int, int, int], dict[int, float]], batch: int, height: int, width: int) -> int:
    """The choice decides how weights are packed, so for an open image it is made by classes of size."""
    batch = 1 if dims.is_open(batch) else int(batch)  # as in the slices of a large one
    fixed = [int(size) for size in (height, width) if not dims.is_open(size)]
    images = [(*fixed, max(1, n * n // fixed[0])) if fixed else (n, n) for n in _CLASS_SIDES]
    if len(fixed) == 2:
        images = [tuple(fixed)]
    elif dims.is_open(height):
        images = [image[::-1] for image in images]
    choice = None
    for side, image in zip(_CLASS_SIDES, images):
        each = costs(batch, *image)
        best = min(each, key=each.__getitem__)
        if choice is not None and each[choice] - each[best] < _LEAST_REGRET:
            continue
        if choice is not None and 4 * height * width >= 9 * side * side:
            break
        choice = best
    return choice or 0


def winograd_recipe(layer: Convolution, site: Site, ending: Ending) -> Recipe | None:
    x, y, window = site.inputs[0], site.outputs[0], layer.window(site.inputs[1].shape)
    if (window.kernel, window.strides, window.dilations, layer.groups) != ((3, 3), (1, 1), (1, 1), 1):
        return None
    if x.shape[3] < LEAST_CHANNELS:
        return None
    if not x.quantization and layer.exact:
        return None
    if not x.quantization and not site.context.assumes_finite and x.shape[3] * y.shape[3] < _LEAST_NON_FINITE_PAIRS:
        return None
    traits = isa_traits(site.context.isa)
    if x.quantization and (traits.has_dot_bytes or x.dtype.itemsize > 1 or y.dtype.itemsize > 1):
        return None
    outputs = y.shape[3]
    units, vectors = -(-x.shape[3] // (2 if x.quantization else 1)), -(-outputs // traits.lanes)
    reading_a_tap = units * vectors * COST_OF_A_WEIGHT_VECTOR

    def costs(batch: int, height: int, width: int) -> dict[int, float]:
        """By the size of the tile, which is 0 for a direct convolution."""
        ways = fillings(window, x, site.inputs[1], y.with_shape((batch, height, width, outputs)), traits)
        direct = batch * height * width * ways[0].cost + 9 * reading_a_tap
        plane = tile_cost(units, vectors) + (-(-units // traits.lanes) + vectors / 2) * COST_OF_A_TRANSFORMED_VECTOR
        tiled = {n: (n + 2) ** 2 * (batch * -(-height // n) * -(-width // n) * plane + reading_a_tap) for n in _POINTS}
        faster = {size: cost for size, cost in tiled.items() if cost * LEAST_GAIN <= direct or dims.is_open(y.shape)}
        return {n: c for n, c in faster.items() if not x.quantization or is_exact(n)} | {0: direct / LEAST_GAIN}

    is_exact = functools.cache(functools.partial(_is_exact, layer, site))
    if not (size := _cheapest(costs, *y.shape[:3])):
        return None

    def arguments() -> dict[str, Any]:
        pack = _pack_integers if x.quantization else _pack_floats
        key = pack, size, layer.clamp, x.dtype, x.quantization, y.dtype, y.quantization
        packed = packed_once(site, key, lambda: pack(layer, site, size, traits))
        # As many tiles as keep a block's planes in L2, but at least enough to repay reading the weights.
        tile_bytes = (size + 2) ** 2 * 4 * (units + min(vectors, traits.panel_vectors) * traits.lanes)
        fitting = _MOST_BLOCK_TILES if 3 * _MOST_BLOCK_TILES * tile_bytes < level2_cache_bytes() else _LEAST_BLOCK_TILES
        return {
            **window_arguments(window, x.shape, y.shape),
            **packed,
            **ending.arguments(),
            "weight_signs": None if x.quantization or site.context.assumes_finite else _weight_signs(site),
            "tile": size,
            "outputs": outputs,
            "block_tiles": fitting,
            "prefetches": packed["weights"].nbytes >= LEAST_PREFETCHED_BYTES,
        }

    numbers = "integer" if x.quantization else "float"
    return Recipe("winograd", arguments, ending.step_inputs, kernel=f"{numbers}_winograd_{size}x{size}")


def evaluations(points: Sequence[float], taps: int) -> Array:
    """The matrix from taps to planes: one for each of the points, and last for infinity."""
    finite = (float(p) ** np.arange(taps) / math.prod(p - q for q in points if q != p) for p in points)
    return np.array([*finite, np.eye(taps)[-1]])


def _transformed(weights: Array, size: int, traits: IsaTraits) -> Array:
    """A tile's planes are in column order. int16 is scaled to stay whole."""
    points, factors = (_POINTS[size], (1,)) if weights.itemsize == 4 else (_WHOLE_POINTS[size], _WHOLE_FACTORS[size])
    scaled = evaluations(points, 3) * np.array(factors)[:, None]
    return transformed_panels(weights, np.einsum("ry,cx->cryx", scaled, scaled).reshape(-1, 9), traits)


def transformed_panels(weights: Array, transform: Array, traits: IsaTraits) -> Array:
    """[outputs, rows, columns, inputs] as [panel][row of the transform][unit of inputs][vector][lane].

    float32 stays float32, and int16 goes in pairs.
    """
    per_unit, transform, count = 4 // weights.itemsize, transform.astype(np.float32), transform.shape[1]
    weights = padded(padded(weights, traits.lanes, axis=0), per_unit)
    packed = aligned_empty((weights.size // count * len(transform),), weights.dtype)
    units = weights if per_unit == 1 else np.ascontiguousarray(weights).view(np.int32)
    units, first = units.reshape(len(weights), count, -1).swapaxes(0, 1), 0
    for width in panel_widths(len(weights), traits):
        transpose_into(turned := np.empty((count, units.shape[2], width), units.dtype), units[:, first : first + width])
        taps = turned.view(weights.dtype).reshape(count, -1)
        target = packed[first * len(transform) * weights.shape[3] :][: len(transform) * taps.shape[1]]
        np.matmul(transform, taps, out=target.reshape(len(transform), -1), casting="unsafe")
        first += width
    return packed


def _pack_floats(layer: Convolution, site: Site, size: int, traits: IsaTraits) -> dict[str, Any]:
    return {
        "transforms": "floats",
        "padding_pattern": 0,
        "weights": _transformed(float_constant(site, 1), size, traits),
        "bias": padded(float_constant(site, 2, site.outputs[0].shape[3]), traits.lanes).copy(),
    }


def _weight_signs(site: Site) -> Array:
    """As cpp/steps/non_finite.h has them."""
    weights = padded(float_constant(site, 1), 64, axis=0)
    by_word = weights.reshape(len(weights) // 64, 64, -1).swapaxes(1, 2)
    bits = np.stack([~(by_word < 0), ~(by_word > 0)], axis=2)
    return np.packbits(bits, bitorder="little").view(np.uint64)


def _pack_integers(layer: Convolution, site: Site, size: int, traits: IsaTraits) -> dict[str, Any]:
    x, y, values = site.inputs[0], site.outputs[0], centred_weights(layer, site)
    weights = _transformed(values.astype(np.int16).reshape(site.inputs[1].shape), size, traits)
    if traits.splits_words:
        split_words(weights, traits.lanes)
    unstaged, multipliers = IntegerInput("copy", x.zero_point, 1), layer.multipliers(site.inputs, y)
    return {
        "padding_pattern": unstaged.arguments()["padding_pattern"],
        "transforms": "signed_bytes" if x.dtype == DataType.INT8 else "unsigned_bytes",
        "weights": weights,
        "bias": padded(unstaged.folded_bias(site, values), traits.lanes),
        "scales": padded(multipliers, traits.lanes).copy(),
        "requantization": requantization(y, layer.clamp, multipliers),
    }
