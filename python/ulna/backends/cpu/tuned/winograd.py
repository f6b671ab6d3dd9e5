"""Float 3x3 convolutions by Winograd's method, where that is faster."""

import math
from typing import Any

import numpy as np

from ulna.backends.cpu.rules import Recipe, Site
from ulna.backends.cpu.tuned.convolution import LEAST_PREFETCHED_BYTES, constants_of, float_constant, window_arguments
from ulna.backends.cpu.tuned.fused import Ending
from ulna.backends.cpu.tuned.packing import IsaTraits, Packed, aligned_empty, isa_traits, padded, panel_widths
from ulna.backends.machine import level2_cache_bytes
from ulna.layers import Convolution
from ulna.tensor import Array

# By the tile's size, as cpp/kernels/winograd.h has them. Infinity is the last point of each.
_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}

# The cost model, in cycles of a core with two multipliers.
_CYCLES_PER_TRANSFORMED_VECTOR = 3.0
_WEIGHT_BYTES_PER_CYCLE = 16
_LEAST_GAIN = 1.2
_BLOCK_SHARE = 0.4


def winograd_recipe(layer: Convolution, site: Site, ending: Ending) -> Recipe | None:
    x, y, window = site.inputs[0], site.outputs[0], layer.window(site.inputs[1].shape)
    if x.quantization or (window.kernel, window.strides, window.dilations, layer.groups) != ((3, 3), (1, 1), (1, 1), 1):
        return None
    traits = isa_traits(site.context.isa)
    batch, height, width, outputs = y.shape
    channels, vectors = x.shape[3], -(-outputs // traits.lanes)

    def tiles(size: int) -> int:
        return -(-height // size) * -(-width // size)

    def cycles(products: int, taps: int, transformed_vectors: int) -> float:
        arithmetic = (
            products * taps * (vectors * (channels / 2 + 1) + transformed_vectors * _CYCLES_PER_TRANSFORMED_VECTOR)
        )
        return batch * arithmetic + taps * channels * vectors * traits.lanes * 4 / _WEIGHT_BYTES_PER_CYCLE

    transformed = -(-channels // traits.lanes) + vectors
    cost, size = min((cycles(tiles(size), (size + 2) ** 2, transformed), size) for size in _POINTS)
    if cost * _LEAST_GAIN > cycles(height * width, 9, 0):
        return None

    def arguments() -> dict[str, Any]:
        packed = site.shared(("winograd", size), constants_of(site), lambda: _pack(site, size, traits)).for_step()
        # Whole GEMM tiles, as many as keep a block's planes in L2; but at least enough to repay reading the weights.
        tile_bytes = (size + 2) ** 2 * 4 * (channels + min(vectors, traits.panel_vectors) * traits.lanes)
        fitting = min(48, max(24, int(level2_cache_bytes() * _BLOCK_SHARE / tile_bytes) // 24 * 24))
        blocks = max(1, round(tiles(size) / fitting))
        return {
            **window_arguments(window, x.shape, y.shape),
            **packed,
            **ending.arguments(traits.lanes),
            "outputs": outputs,
            "large_tiles": size == 4,
            "block_tiles": fitting if blocks > 2 else -(-tiles(size) // blocks),
            "prefetches": packed["weights"].nbytes >= LEAST_PREFETCHED_BYTES,
        }

    return Recipe("winograd", arguments, ending.step_inputs, kernel=f"winograd_{size}x{size}")


def _filter_transform(size: int) -> Array:
    points = _POINTS[size]
    rows = [np.array([1, p, p * p]) / math.prod(p - q for q in points if q != p) for p in points]
    return np.array([*rows, [0, 0, 1]])


def _pack(site: Site, size: int, traits: IsaTraits) -> Packed:
    """[panel][plane][input channel][vector][lane], with a tile's planes in column order."""
    weights = padded(float_constant(site, 1), traits.lanes, axis=0)
    outputs, channels, line = weights.shape[0], weights.shape[3], _filter_transform(size)
    transform = np.einsum("ry,cx->cryx", line, line).reshape(-1, 9).astype(np.float32)
    packed = aligned_empty((len(transform) * channels * outputs,), np.float32)
    first = 0
    for width in panel_widths(outputs, traits):
        taps = weights[first : first + width].reshape(width, -1).T.reshape(9, -1)
        target = packed[first * len(transform) * channels :][: len(transform) * taps.shape[1]]
        np.matmul(transform, taps, out=target.reshape(len(transform), -1))
        first += width
    return Packed(
        {"weights": packed, "bias": padded(float_constant(site, 2, site.outputs[0].shape[3]), traits.lanes).copy()}
    )
