"""Float convolutions along one axis by Winograd's method, which halves their multiplies."""

import math
from typing import Any

import numpy as np

from ulna import _native
from ulna.backends.cpu.rules import Recipe, Site
from ulna.backends.cpu.tuned.convolution import LEAST_PREFETCHED_BYTES, float_constant, packed_once
from ulna.backends.cpu.tuned.fused import Ending
from ulna.backends.cpu.tuned.lanes import tile_cost
from ulna.backends.cpu.tuned.packing import IsaTraits, isa_traits, padded
from ulna.backends.cpu.tuned.windows import window_arguments
from ulna.backends.cpu.tuned.winograd import (
    COST_OF_A_TRANSFORMED_VECTOR,
    COST_OF_A_WEIGHT_VECTOR,
    LEAST_CHANNELS,
    LEAST_GAIN,
    evaluations,
    transformed_panels,
)
from ulna.core import dims
from ulna.core.records import NamedTuple
from ulna.layers import Convolution

_TILE = 4
# Transformed weights are about twice the size. Larger layers run on short lines, where the memory buys little.
_MOST_WEIGHT_BYTES = 4 << 20
# A block's planes stay in L1 with the smaller, and the larger repays reading weights that are not in L2.
_SMALL_BLOCK_TILES, _LARGE_BLOCK_TILES = 24, 48


class _Tiling(NamedTuple):
    """cpp/steps/winograd_line.cpp says how taps are grouped."""

    span: int
    groups: int

    @classmethod
    def cheapest(cls, taps: int) -> "_Tiling":
        if taps <= 5:
            return cls(taps + _TILE - 1, 1)
        ways = cls(7, -(-taps // _TILE)), cls(8, -(-(taps - 1) // _TILE))
        return min(ways, key=lambda way: way.span * way.groups)


def winograd_line_recipe(layer: Convolution, site: Site, ending: Ending) -> Recipe | None:
    x, weights, y = site.inputs[0], site.inputs[1], site.outputs[0]
    if x.quantization or layer.exact or layer.groups > 1 or not site.context.assumes_finite:
        return None
    window, traits = layer.window(weights.shape), isa_traits(site.context.isa)
    along, across = (1, 0) if window.kernel[0] == 1 else (0, 1)
    taps, dilation, channels, outputs = window.kernel[along], window.dilations[along], x.shape[3], y.shape[3]
    is_line = window.kernel[across] == 1 and dims.same((x.shape[1 + across], y.shape[1 + across]), (1, 1))
    if not is_line or dims.is_open(window.padding[across]) or window.padding[across][0] or window.strides[along] > 1:
        return None
    if taps < 2 or channels < LEAST_CHANNELS or 2 * outputs < traits.lanes or 4 * weights.size > _MOST_WEIGHT_BYTES:
        return None

    # An open length is taken to be long.
    length = 1024 * dilation if dims.is_open(y.shape[1 + along]) else int(y.shape[1 + along])
    tiling, vectors = _Tiling.cheapest(taps), -(-outputs // traits.lanes)
    tiles = length // (_TILE * dilation) * dilation + min(dilation, length % (_TILE * dilation))
    reading_a_tap = channels * vectors * COST_OF_A_WEIGHT_VECTOR
    transforming = (-(-channels // traits.lanes) + vectors / 2) * COST_OF_A_TRANSFORMED_VECTOR
    plane = tiles * (tile_cost(tiling.groups * channels, vectors) + transforming) + tiling.groups * reading_a_tap
    if LEAST_GAIN * tiling.span * plane > length * tile_cost(taps * channels, vectors) + taps * reading_a_tap:
        return None

    def arguments() -> dict[str, Any]:
        packed = packed_once(site, (_pack, tiling), lambda: _pack(site, tiling, traits))
        is_large = packed["weights"].nbytes >= LEAST_PREFETCHED_BYTES
        return {
            "axis": window_arguments(window, x.shape, y.shape)["yx"[along]],
            "lines": x.shape[0],
            "channels": channels,
            "outputs": outputs,
            **tiling._asdict(),
            **packed,
            **ending.arguments(),
            "input_slope": ending.input_slope,
            "block_tiles": _LARGE_BLOCK_TILES if is_large else _SMALL_BLOCK_TILES,
            "prefetches": is_large,
        }

    return Recipe(
        "winograd_line", arguments, ending.step_inputs, kernel=f"float_winograd_line_{taps}", takes_input_slope=True
    )


def _pack(site: Site, tiling: _Tiling, traits: IsaTraits) -> dict[str, Any]:
    weights, (span, groups) = float_constant(site, 1), tiling
    taps, width = math.prod(weights.shape[1:3]), span - _TILE + 1
    points = [0.0] * (1 - span % 2) + [sign * p for p in _native.LINE_POINTS[span] for sign in (1, -1)]
    transform = np.zeros((span, groups, groups * _TILE + 1))
    for group in range(groups):
        own = width if group == groups - 1 else _TILE
        transform[:, group, group * _TILE :][:, :own] = evaluations(points, width)[:, :own]
    return {
        "weights": transformed_panels(weights, transform.reshape(span * groups, -1)[:, :taps], traits),
        "bias": padded(float_constant(site, 2, len(weights)), traits.lanes).copy(),
    }
