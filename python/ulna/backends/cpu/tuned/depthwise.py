"""Depthwise convolutions with one output for each channel."""

import math
from typing import Any

import numpy as np

from ulna.backends.cpu.rules import Recipe, Site, first_that_holds
from ulna.backends.cpu.tuned.convolution import constants_of, float_constant
from ulna.backends.cpu.tuned.fused import Ending
from ulna.backends.cpu.tuned.integer_products import IntegerInput, centred_weights, fits_int8, requantization
from ulna.backends.cpu.tuned.packing import IsaTraits, Packed, aligned_empty, as_units, isa_traits, padded, split_words
from ulna.backends.cpu.tuned.windows import accept_window, window_arguments
from ulna.core import dims
from ulna.layers import DepthwiseConvolution
from ulna.layers.window import Window
from ulna.plans.specs import Alternatives
from ulna.tensor import TensorInfo

_MOST_COLUMN_VECTORS = 3
_LONGEST_PERIOD = 15
_LEAST_COLUMN_IMAGE = 12


def depthwise_recipe(layer: DepthwiseConvolution, site: Site, ending: Ending) -> Recipe:
    x, y = site.inputs[0], site.outputs[0]
    window = layer.window(site.inputs[1].shape)
    accept_window(window, x)
    step = "integer_depthwise" if x.quantization else "float_depthwise"

    def arguments(packed: Packed) -> dict[str, Any]:
        return {**window_arguments(window, x.shape, y.shape), **packed.for_step(), **ending.arguments()}

    def integers() -> dict[str, Any]:
        # After this many chunks the channels line up again, or the row ends.
        traits = isa_traits(site.context.isa)
        chunk, channels = 4 * traits.lanes, x.shape[3]
        phases = channels // math.gcd(channels, chunk)
        phases = phases if dims.is_open(y.shape[2]) else min(phases, -(-y.shape[2] * channels // chunk))
        key = step, _slides(window), phases, layer.clamp, x.dtype, x.quantization, y.dtype, y.quantization
        return arguments(site.shared(key, constants_of(site), lambda: _pack_integers(layer, site, phases, traits)))

    def floats() -> Alternatives:
        traits = isa_traits(site.context.isa)

        def with_period(period: int) -> dict[str, Any]:
            return arguments(
                site.shared((step, period), constants_of(site), lambda: _pack_floats(site, period, traits))
            )

        period = _column_period(window, y, traits.lanes) if ending.has_whole_pixels else 0
        is_large = dims.at_least(dims.minimum(*y.shape[1:3]), _LEAST_COLUMN_IMAGE) if period else 0
        return first_that_holds([(is_large, period), (1, 0)], with_period)

    return Recipe(
        step,
        integers if x.quantization else floats,
        ending.step_inputs,
        kernel=f"{step}_{'x'.join(map(str, window.kernel))}",
    )


@dims.recalled
def _column_period(window: Window, y: TensorInfo, lanes: int) -> int:
    """After how many vectors the column kernel's weights repeat, or 0 where the row kernel is better at any size."""
    channels = y.shape[3]
    period = channels // math.gcd(channels, lanes)
    fits = window.kernel[0] in (3, 5) and window.strides == (1, 1) and window.dilations[0] == 1
    is_narrow = channels <= _MOST_COLUMN_VECTORS * lanes and period <= _LONGEST_PERIOD
    # Whole vectors waste no lane in the row kernel. Narrower ones have too little work between its calls.
    return period if fits and is_narrow and channels % max(lanes, 16) else 0


def _pack_floats(site: Site, period: int, traits: IsaTraits) -> Packed:
    channels, taps = site.outputs[0].shape[3], float_constant(site, 1)[0]
    rows = np.concatenate(
        [float_constant(site, 2, channels)[None], (taps.swapaxes(0, 1) if period else taps).reshape(-1, channels)]
    )
    rows = rows[:, np.arange(period * traits.lanes) % channels] if period else padded(rows, traits.lanes)
    by_vector = rows.reshape(len(rows), -1, traits.lanes).transpose(1, 0, 2)
    weights = aligned_empty(by_vector.shape, np.float32)
    weights[...] = by_vector
    return Packed({"weights": weights, "period": period})


def _slides(window: Window) -> bool:
    """Whether the kernel that shares input rows between output rows takes this window."""
    height, width = window.kernel
    return ((height == 3 and width <= 3) or height == 5) and window.strides[0] <= 2 and window.dilations[0] == 1


def _pack_integers(layer: DepthwiseConvolution, site: Site, phases: int, traits: IsaTraits) -> Packed:
    """cpp/kernels/depthwise.h has the layout, and dot/depthwise.cpp the order of a chunk's elements."""
    x, y, window = site.inputs[0], site.outputs[0], layer.window(site.inputs[1].shape)
    channels, values = x.shape[3], centred_weights(layer, site)
    vector, lane = np.arange(4)[:, None], np.arange(traits.lanes)
    if traits.has_dot_bytes and x.dtype.itemsize == y.dtype.itemsize == 1 and fits_int8(values):
        staged, stored = IntegerInput.for_bytes(x, traits), values.astype(np.int8)
        order = 16 * (lane // 4) + 4 * vector + lane % 4
    else:
        staged, stored = IntegerInput.for_words(x), values.astype(np.int16)
        order = vector // 2 * 2 * traits.lanes + 8 * (lane // 4) + 4 * (vector % 2) + lane % 4

    height = window.kernel[0] if _slides(window) else 1
    groups = as_units(stored.reshape(channels, height, -1)).reshape(channels, height, -1).transpose(2, 1, 0)
    multipliers = layer.multipliers(site.inputs, y)
    table = np.vstack([staged.folded_bias(site, values), multipliers.view(np.int32), groups.reshape(-1, channels)])
    elements = np.arange(phases)[:, None] * order.size + order.ravel()
    weights = aligned_empty((phases, len(table), order.size), np.int32)
    weights[...] = table.take(elements % channels, axis=1).transpose(1, 0, 2)
    if staged.size == 2 and traits.splits_words:
        split_words(weights[:, 2:], traits.lanes)
    return Packed(
        {
            **staged.arguments(),
            "weights": weights,
            "slides": _slides(window),
            "input_size": x.dtype.itemsize,
            "result_size": y.dtype.itemsize,
            "requantization": requantization(y, layer.clamp, multipliers),
        }
    )
