"""Convolutions and fully connected layers, as matrix products."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from ulna.backends.cpu.rules import Recipe, Site, accept_if, first_that_holds
from ulna.backends.cpu.tuned.fused import Ending
from ulna.backends.cpu.tuned.half_products import pack_halves, suits_halves
from ulna.backends.cpu.tuned.integer_products import IntegerInput, centred_weights, fits_int8, requantization
from ulna.backends.cpu.tuned.lanes import Filling, Layout, fillings
from ulna.backends.cpu.tuned.packing import (
    IsaTraits,
    Packed,
    as_units,
    byte_pairs,
    integer_panels,
    isa_traits,
    narrow_panels,
    panels,
)
from ulna.backends.cpu.tuned.windows import accept_window, window_arguments
from ulna.core import dims
from ulna.core.records import frozen, replace
from ulna.layers import Convolution, FullyConnected
from ulna.layers.base import Infos
from ulna.layers.numerics import centred, decode
from ulna.layers.weighted import Weighted
from ulna.layers.window import Window
from ulna.plans.specs import Alternatives
from ulna.tensor import Array, DataType, TensorInfo

_POINTWISE = Window((1, 1), (1, 1), ((0, 0), (0, 0)), (1, 1))
_MOST_ROW_BYTES = 2**26
# Up to here, reading the weights is the whole cost, and so 8-bit ones are best left as they are.
_MOST_HYBRID_PIXELS = 2
_LEAST_HYBRID_WEIGHTS = 16 << 10
_LEAST_LARGE_WEIGHTS = 64 << 10
# A fixed count of rows above this gains nothing from narrow weights, and pays a little to widen them.
_MOST_NARROW_PIXELS = 16
# Weights this large are unlikely to be in L2 when their layer starts.
LEAST_PREFETCHED_BYTES = 128 << 10


@frozen
class IntegerSums(FullyConnected):
    """A quantised FullyConnected that stops at its exact int32 sums."""

    def infer(self, inputs: Infos) -> list[TensorInfo]:
        return [TensorInfo(super().infer(inputs)[0].shape, DataType.INT32)]

    def evaluate(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        return [sum(arrays[2:], self.products(*map(centred, arrays[:2], inputs))).astype(np.int32)]


def float_constant(site: Site, index: int, size: int = 0) -> Array:
    """Input `index` as float32, or `size` zeros if the layer has no such input."""
    if index >= len(site.inputs):
        return np.zeros(size, np.float32)
    tensor = site.constant(index, "the weights and bias")
    return (
        tensor.value
        if tensor.dtype is DataType.FLOAT32
        else decode(tensor.value, tensor.info).astype(np.float32, copy=False)
    )


def constants_of(site: Site) -> list[Any]:
    constants = [*site.constants[1:]]
    accept_if(None not in constants, "the weights and bias must be constant")
    return constants


def packed_once(site: Site, key: Hashable, pack: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """A step's arguments that are made from its constants, for all the variants of a model."""

    def make() -> Packed:
        arguments = pack()
        return Packed({**arguments, "weights": site.context._settle(arguments["weights"])})

    return site.shared(key, constants_of(site), make).for_step()


def gemm_recipe(layer: Weighted, site: Site, ending: Ending) -> Recipe:
    x, weights, y = site.inputs[0], site.inputs[1], site.outputs[0]
    if isinstance(layer, Convolution):
        window, groups, image, result = layer.window(weights.shape), layer.groups, x.shape, y.shape
        accept_window(window, x)
    else:
        accept_if(0 < x.shape[-1] * 4 < _MOST_ROW_BYTES, "its rows are empty or too long")
        window, groups = _POINTWISE, 1
        image = result = (1, math.prod(x.shape[:-1]), 1, x.shape[-1])
    is_hybrid = (
        not x.quantization
        and weights.dtype == DataType.INT8
        and weights.size >= _LEAST_HYBRID_WEIGHTS
        and math.prod(y.shape[:-1]) <= _MOST_HYBRID_PIXELS
        and weights.quantization is not None
        and weights.quantization.axis in (None, 0)
        and not any(weights.quantization.zero_points)
    )
    in_halves = (
        site.context._multiplies_halves and not (x.quantization or is_hybrid) and suits_halves(layer, weights.shape)
    )

    # A large matrix that few rows may pass through is bound by memory. Summing in order then costs nothing.
    is_large = not x.quantization and isinstance(layer, FullyConnected) and weights.size >= _LEAST_LARGE_WEIGHTS
    # On AMX bfloat16 weights take tiles, and a row's bits must not depend on how many there are.
    may_narrow = is_large and (site.context.isa == "amx" or dims.is_open(image[1]) or image[1] <= _MOST_NARROW_PIXELS)

    joins_columns, (down, across) = groups == 1 and window.dilations[1] == 1, window.strides

    def alternatives() -> Alternatives:
        if not (joins_columns and ending.has_whole_pixels) or is_hybrid or is_large or isinstance(layer, IntegerSums):
            return [(1, arguments(Filling(0)))]
        may_add_zeros = bool(x.quantization) or site.context.assumes_finite
        may_merge = isinstance(layer, Convolution)
        result_info = y if may_merge else y.with_shape((*result[:3], y.shape[-1]))
        ways = fillings(window, x, weights, result_info, isa_traits(site.context.isa))
        allowed = [way for way in ways if (may_add_zeros or not way.adds_zeros) and (may_merge or way.merged == 1)]
        return first_that_holds([(way.fits, way) for way in allowed], arguments)

    def arguments(way: Filling) -> dict[str, Any]:
        traits, merged = isa_traits(site.context.isa), way.merged
        layout = Layout(groups, window.kernel[0] * (1 if joins_columns else window.kernel[1]), merged, across, way.fold)
        floats = _pack_hybrid if is_hybrid else _pack_narrow if may_narrow else _pack_floats
        pack = _pack_integers if x.quantization else _pack_halves if in_halves else floats
        key = pack, layout, layer.clamp, x.dtype, x.quantization, y.dtype, y.quantization
        packed = packed_once(site, key, lambda: pack(layer, site, layout, traits))
        kernel = window.kernel[0], window.kernel[1] + (merged - 1) * across
        wide = replace(window, kernel=kernel, strides=(down, across * merged)) if merged > 1 else window
        return {
            **window_arguments(wide, image, (*result[:2], result[2] // merged)),
            "staging": "copy",
            "padding_pattern": 0,
            "sum_factor": 0,
            "result": "floats",
            **packed,
            **ending.arguments(merged),
            "input_size": x.dtype.itemsize,
            "groups": groups,
            "group_outputs": y.shape[-1] // groups * merged,
            "joins_columns": joins_columns,
            "fold": way.fold if way.fold > 1 else None,
            "has_zero_weights": None if x.quantization else way.adds_zeros,
            "sums_in_order": None if x.quantization else is_large and not is_hybrid,
            # Tiles round differently, and only many rows repay them.
            "may_use_tiles": not is_large or site.compiler.takes_whole_sequences,
            "prefetches": packed["weights"].nbytes >= LEAST_PREFETCHED_BYTES,
        }

    numbers = "integer" if x.quantization else "hybrid" if is_hybrid else "fp16" if in_halves else "float"
    kernel = f"{numbers}_gemm_{window.kernel[0]}x{window.kernel[1]}"
    return Recipe("convolution", alternatives, ending.step_inputs, kernel=kernel)


def _pack_real(weights: Array, site: Site, layout: Layout, traits: IsaTraits) -> dict[str, Any]:
    matrix = layout.matrix(weights, weights.shape[1:-1])
    return {
        "weights": layout.folded(matrix) if layout.fold > 1 else panels(matrix.reshape(*matrix.shape[:2], -1), traits),
        "bias": layout.bias(float_constant(site, 2, len(weights)), traits.lanes),
    }


def _pack_floats(layer: Weighted, site: Site, layout: Layout, traits: IsaTraits) -> dict[str, Any]:
    return {"product": "floats", **_pack_real(float_constant(site, 1), site, layout, traits)}


def _pack_narrow(layer: Weighted, site: Site, layout: Layout, traits: IsaTraits) -> dict[str, Any]:
    weights = float_constant(site, 1)
    if not (narrow := narrow_panels(weights, traits)):
        return {"product": "floats", **_pack_real(weights, site, layout, traits)}
    bias = layout.bias(float_constant(site, 2, len(weights)), traits.lanes)
    return {"product": narrow[0], "weights": narrow[1], "bias": bias}


def _pack_halves(layer: Weighted, site: Site, layout: Layout, traits: IsaTraits) -> dict[str, Any]:
    return pack_halves(float_constant(site, 1), float_constant(site, 2, site.inputs[1].shape[0]), layout, traits)


def _pack_hybrid(layer: Weighted, site: Site, layout: Layout, traits: IsaTraits) -> dict[str, Any]:
    weights = site.constant(1, "the weights")
    assert weights.quantization
    scales = np.broadcast_to(np.array(weights.quantization.scales, np.float32), weights.shape[0])
    packed = _pack_real(weights.value, site, layout, traits)
    return {"product": "hybrid", "scales": layout.scales(scales, traits.lanes), **packed}


def _integer_product(
    values: Array, x: TensorInfo, weights: TensorInfo, traits: IsaTraits
) -> tuple[IntegerInput, dict[str, Any]]:
    """The fastest exact product of the input by these centred weights."""
    if x.dtype.itemsize == 1 and traits.has_byte_pairs and (pairs := byte_pairs(values, traits)):
        return IntegerInput.for_bytes(x, traits), pairs
    if x.dtype.itemsize == 1 and traits.has_dot_bytes:
        assert weights.quantization
        # One zero point for all channels can be taken out of the weights, to be made up by the sum of each pixel.
        middle = 128 if weights.dtype == DataType.UINT8 else 0
        sum_factor = 0 if fits_int8(values) else middle - weights.quantization.zero_points[0]
        if fits_int8(shifted := values - sum_factor if sum_factor else values):
            packed = integer_panels(shifted.astype(np.int8, copy=False), traits)
            return IntegerInput.for_bytes(x, traits), {"product": "bytes", "sum_factor": sum_factor, "weights": packed}
    packed = integer_panels(values.astype(np.int16, copy=False), traits)
    return IntegerInput.for_words(x), {"product": "words", "weights": packed}


def _pack_integers(layer: Weighted, site: Site, layout: Layout, traits: IsaTraits) -> dict[str, Any]:
    x, weights, y = site.inputs[0], site.inputs[1], site.outputs[0]
    centred_values = centred_weights(layer, site)
    values = layout.matrix(centred_values, weights.shape[1:-1])
    if layout.fold > 1:
        units = as_units(values.astype(np.int8, copy=False)).reshape(*values.shape[:3], -1)
        staged, product = IntegerInput.for_bytes(x, traits), {"product": "bytes", "weights": layout.folded(units)}
    else:
        staged, product = _integer_product(values, x, weights, traits)
    arguments = {
        **staged.arguments(),
        **product,
        "bias": layout.bias(staged.folded_bias(site, centred_values), traits.lanes),
    }
    if isinstance(layer, IntegerSums):
        return {**arguments, "result": "sums"}
    multipliers = layer.multipliers(site.inputs, y)
    return {
        **arguments,
        "result": "bytes" if y.dtype.itemsize == 1 else "words",
        "scales": layout.scales(multipliers, traits.lanes),
        "requantization": requantization(y, layer.clamp, multipliers),
    }
