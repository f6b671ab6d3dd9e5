"""Convolutions and fully connected layers, as matrix products."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ulna.backends.cpu.rules import Recipe, Site, accept_if
from ulna.backends.cpu.tuned.fused import Ending
from ulna.backends.cpu.tuned.integer_products import IntegerInput, centred_weights, fits_int8, requantization
from ulna.backends.cpu.tuned.packing import IsaTraits, Packed, as_units, isa_traits, panels, per_channel
from ulna.layers import Convolution, FullyConnected
from ulna.layers.base import Infos
from ulna.layers.numerics import centred, decode
from ulna.layers.weighted import Weighted
from ulna.layers.window import Window
from ulna.tensor import Array, DataType, Shape, TensorInfo

_POINTWISE = Window((1, 1), (1, 1), ((0, 0), (0, 0)), (1, 1))
_MOST_ROW_BYTES = 2**26
# Up to here, reading the weights is the whole cost, and so 8-bit ones are best left as they are.
_MOST_HYBRID_PIXELS = 2
_LEAST_HYBRID_WEIGHTS = 16 << 10
# Weights this large are unlikely to be in L2 when their layer starts.
_LEAST_PREFETCHED_BYTES = 128 << 10


@dataclass(frozen=True)
class IntegerSums(FullyConnected):
    """A quantised FullyConnected that stops at its exact int32 sums."""

    def infer(self, inputs: Infos) -> list[TensorInfo]:
        return [TensorInfo(super().infer(inputs)[0].shape, DataType.INT32)]

    def evaluate(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        return [sum(arrays[2:], self.products(*map(centred, arrays[:2], inputs))).astype(np.int32)]


def window_arguments(window: Window, x: Shape, y: Shape) -> dict[str, Any]:
    """The geometry of cpp/kernels/window.h, for images of [batch, height, width, channels]."""

    def axis(i: int) -> tuple[int, ...]:
        return x[1 + i], y[1 + i], window.kernel[i], window.strides[i], window.dilations[i], window.padding[i][0]

    return {"batch": x[0], "channels": x[3], "y": axis(0), "x": axis(1)}


def accept_window(window: Window, x: TensorInfo) -> None:
    accept_if(x.size, "its input is empty")
    staged_row = (x.shape[2] + sum(window.padding[1])) * x.shape[3] * 4
    tall = window.extents[0] + window.strides[0]
    accept_if(staged_row * tall < 2**31 and math.prod(window.kernel) * x.shape[3] < 2**24, "its window is too large")


def float_constant(site: Site, index: int, size: int = 0) -> Array:
    """Input `index` as float32, or `size` zeros if the layer has no such input."""
    if index >= len(site.inputs):
        return np.zeros(size, np.float32)
    tensor = site.constant(index, "the weights and bias")
    return decode(tensor.value, tensor.info).astype(np.float32, copy=False)


def constants_of(site: Site) -> list[Any]:
    return [site.constant(index, "the weights and bias") for index in range(1, len(site.inputs))]


def gemm_recipe(layer: Weighted, site: Site, ending: Ending) -> Recipe:
    x, weights, y = site.inputs[0], site.inputs[1], site.outputs[0]
    if isinstance(layer, Convolution):
        window, groups, image, result = layer.window(weights.shape), layer.groups, x.shape, y.shape
        accept_window(window, x)
    else:
        accept_if(0 < x.shape[-1] * 4 < _MOST_ROW_BYTES, "its rows are empty or too long")
        window, groups = _POINTWISE, 1
        image = result = (1, math.prod(x.shape[:-1]), 1, x.shape[-1])
    joins_columns = groups == 1 and window.dilations[1] == 1
    runs = window.kernel[0] * (1 if joins_columns else window.kernel[1])
    layout = groups, y.shape[-1] // groups, runs, -1
    is_hybrid = (
        not x.quantization
        and weights.dtype == DataType.INT8
        and weights.size >= _LEAST_HYBRID_WEIGHTS
        and math.prod(y.shape[:-1]) <= _MOST_HYBRID_PIXELS
        and weights.quantization is not None
        and weights.quantization.axis in (None, 0)
        and not any(weights.quantization.zero_points)
    )

    def arguments() -> dict[str, Any]:
        traits = isa_traits(site.context.isa)
        pack = _pack_integers if x.quantization else _pack_hybrid if is_hybrid else _pack_floats
        key = pack, layout, layer.clamp, x.dtype, x.quantization, y.dtype, y.quantization
        packed = site.shared(key, constants_of(site), lambda: Packed(pack(layer, site, layout, traits))).for_step()
        return {
            **window_arguments(window, image, result),
            "staging": "copy",
            "padding_pattern": 0,
            "sum_factor": 0,
            "result": "floats",
            **packed,
            **ending.arguments(traits.lanes),
            "input_size": x.dtype.itemsize,
            "groups": groups,
            "group_outputs": layout[1],
            "joins_columns": joins_columns,
            "prefetches": packed["weights"].nbytes >= _LEAST_PREFETCHED_BYTES,
        }

    numbers = "integer" if x.quantization else "hybrid" if is_hybrid else "float"
    return Recipe(
        "convolution", arguments, ending.step_inputs, kernel=f"{numbers}_gemm_{'x'.join(map(str, window.kernel))}"
    )


def _pack_floats(layer: Weighted, site: Site, layout: Shape, traits: IsaTraits) -> dict[str, Any]:
    groups, outputs = layout[:2]
    return {
        "product": "floats",
        "weights": panels(float_constant(site, 1).reshape(groups, outputs, -1), traits),
        "bias": per_channel(float_constant(site, 2, groups * outputs), groups, traits.lanes),
    }


def _pack_hybrid(layer: Weighted, site: Site, layout: Shape, traits: IsaTraits) -> dict[str, Any]:
    groups, outputs = layout[:2]
    weights = site.constant(1, "the weights")
    assert weights.quantization
    scales = np.broadcast_to(np.array(weights.quantization.scales, np.float32), groups * outputs)
    return {
        "product": "hybrid",
        "weights": panels(weights.value.reshape(groups, outputs, -1), traits),
        "bias": per_channel(float_constant(site, 2, groups * outputs), groups, traits.lanes),
        "scales": per_channel(scales, groups, traits.lanes),
    }


def _pack_integers(layer: Weighted, site: Site, layout: Shape, traits: IsaTraits) -> dict[str, Any]:
    x, y, quantization = site.inputs[0], site.outputs[0], site.inputs[1].quantization
    assert quantization
    values, groups = centred_weights(layer, site), layout[0]
    # One zero point for all channels can be taken out of the weights, to be made up by the sum of each pixel.
    middle = 128 if site.inputs[1].dtype == DataType.UINT8 else 0
    sum_factor = 0 if fits_int8(values) else middle - quantization.zero_points[0]
    shifted = values - sum_factor if sum_factor else values
    if traits.has_dot_bytes and x.dtype.itemsize == 1 and fits_int8(shifted):
        staged, product, stored = IntegerInput.for_bytes(x, traits), "bytes", shifted.astype(np.int8)
    else:
        staged, product, stored, sum_factor = IntegerInput.for_words(x), "words", values, 0
    arguments = {
        **staged.arguments(),
        "product": product,
        "sum_factor": sum_factor,
        "weights": panels(as_units(stored.reshape(layout)), traits),
        "bias": per_channel(staged.folded_bias(site, values), groups, traits.lanes),
    }
    if isinstance(layer, IntegerSums):
        return {**arguments, "result": "sums"}
    multipliers = layer.multipliers(site.inputs, y)
    return {
        **arguments,
        "result": "bytes" if y.dtype.itemsize == 1 else "words",
        "scales": per_channel(multipliers, groups, traits.lanes),
        "requantization": requantization(y, layer.clamp, multipliers),
    }
