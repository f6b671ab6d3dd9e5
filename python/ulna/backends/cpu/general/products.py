"""Products whose sums need more than 32 bits: of float64, of plain integers, and of 16-bit quantised values."""

import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np

from ulna.backends.cpu.rules import STORED_TYPES, Choice, Expansion, Recipe, Site, accept_if, accept_types, rule
from ulna.backends.cpu.tuned.convolution import IntegerSums
from ulna.core.spans import Span
from ulna.graph.builder import Builder
from ulna.graph.nodes import Tensor
from ulna.layers import (
    NO_CLAMP,
    BatchMatMul,
    BinaryOperation,
    Cast,
    Convolution,
    ElementwiseBinary,
    FullyConnected,
    Pad,
    Quantize,
    Reinterpret,
    Rounding,
)
from ulna.layers.numerics import Clamp, multiplier, stored_bounds
from ulna.layers.weighted import Weighted
from ulna.tensor import Array, DataType, Quantization, Shape, TensorInfo, largest_magnitude

_WIDE_TYPES = (DataType.FLOAT64, DataType.INT32, DataType.UINT32, DataType.INT64, DataType.UINT64)
# Each is a few layers.
_MOST_PARTS = 512


@rule(BatchMatMul)
def _wide(layer: BatchMatMul, site: Site) -> Recipe:
    (a, b), (y,) = site.inputs, site.outputs
    accept_if(a.dtype == b.dtype and a.dtype in _WIDE_TYPES and not a.quantization, "")
    batches = {"batch": y.shape[:-2], "left": a.shape[:-2], "right": b.shape[:-2]}
    sizes = {"rows": y.shape[-2], "depth": a.shape[-1], "columns": y.shape[-1]}
    return Recipe("wide_product", lambda: {**batches, **sizes, "type": a.dtype})


def _accept_exact_in_float64(a: TensorInfo, b: TensorInfo, y: TensorInfo) -> None:
    accept_if(a.quantization, "")
    accept_types(all(x.dtype in STORED_TYPES for x in (a, b, y)), a.dtype, b.dtype, y.dtype)
    accept_if(a.shape[-1] * largest_magnitude(a) * largest_magnitude(b) < 2**53, "its sums could overflow 53 bits")


def _centred(builder: Builder, x: Tensor) -> Tensor:
    """The stored integers less their zero points, as float64."""
    assert x.quantization
    wide = builder.add(Cast(DataType.FLOAT64), x)
    if not any(x.quantization.zero_points):
        return wide
    zero_points = np.asarray(x.quantization.broadcastable(x.rank)[1], np.float64)
    return builder.binary(BinaryOperation.SUB, wide, builder.add_constant(zero_points))


def _requantized(builder: Builder, sums: Tensor, multipliers: Array, y: TensorInfo, clamp: Clamp = NO_CLAMP) -> Tensor:
    low, high = (float(bound - y.zero_point) for bound in stored_bounds(clamp, y))
    scale = ElementwiseBinary(BinaryOperation.MUL, (low, high))
    steps = builder.add(scale, builder.add(Cast(DataType.FLOAT32), sums), builder.add_constant(np.array(multipliers)))
    rounded = builder.add(Quantize(y.dtype, Quantization(1, y.zero_point), Rounding.HALF_EVEN), steps)
    return builder.add(Reinterpret(y.dtype, y.quantization), rounded)


def _total(builder: Builder, terms: list[Tensor]) -> Tensor:
    wide = (builder.add(Cast(DataType.INT64), x) for x in terms)
    return functools.reduce(functools.partial(builder.binary, BinaryOperation.ADD), wide)


@rule(BatchMatMul)
def _quantized_in_float64(layer: BatchMatMul, site: Site) -> Choice:
    (a, b), (y,) = site.inputs, site.outputs
    _accept_exact_in_float64(a, b, y)

    def build(builder: Builder, inputs: list[Tensor]) -> Tensor:
        sums = builder.add(layer, *(_centred(builder, x) for x in inputs))
        return _requantized(builder, sums, multiplier(a.scale * b.scale / y.scale), y)

    return Expansion(build).accepted(site)


def _multipliers(x: TensorInfo, weights: TensorInfo, y: TensorInfo) -> Array:
    """As the layer's own, but one scale is not repeated for each channel, whose number may be open."""
    assert weights.quantization
    return multiplier(x.scale * np.array(weights.quantization.scales) / y.scale)


def _seen_by_taps(builder: Builder, layer: Convolution, x: Tensor, weights: Shape, y: Shape) -> Iterator[Tensor]:
    window = layer.window(weights)
    padded = builder.add(Pad(((0, 0), *window.padding, (0, 0))), x)
    for tap in np.ndindex(window.kernel):
        spans = (Span(i * d, size, s) for i, d, size, s in zip(tap, window.dilations, y[1:], window.strides))
        yield builder.slice(padded, dict(enumerate(spans, 1)))


@rule(Convolution, FullyConnected)
def _in_parts(layer: Weighted, site: Site) -> Choice:
    """The tuned kernels sum as many terms as 32 bits are sure to hold, and those sums are added in 64."""
    (x, weights), (y,) = site.inputs[:2], site.outputs
    accept_if(x.quantization and x.dtype in STORED_TYPES and weights.dtype.itemsize == 1, "")
    accept_if(all(site.constants[1:]) and y.dtype in STORED_TYPES and 0 < weights.shape[-1] == x.shape[-1], "")
    depth = weights.shape[-1]
    parts = -(-depth // ((2**31 - 1) // (largest_magnitude(x) * largest_magnitude(weights))))
    accept_if(parts * math.prod(weights.shape[1:-1]) <= _MOST_PARTS, "")

    def build(builder: Builder, inputs: list[Tensor]) -> Tensor:
        matrix = builder.add(Reinterpret(weights.dtype), inputs[1])
        matrix = builder.reshape(matrix, (weights.shape[0], math.prod(weights.shape[1:])))
        sums, taps = [], iter(inputs[:1])
        if isinstance(layer, Convolution):
            taps = _seen_by_taps(builder, layer, inputs[0], weights.shape, y.shape)
        for (tap, pixels), part in itertools.product(enumerate(taps), range(parts)):
            begin, end = depth * part // parts, depth * (part + 1) // parts
            columns = builder.slice(matrix, {1: range(tap * depth + begin, tap * depth + end)})
            columns = builder.add(Reinterpret(weights.dtype, weights.quantization), columns)
            sums.append(builder.add(IntegerSums(), builder.slice(pixels, {-1: range(begin, end)}), columns))
        return _requantized(builder, _total(builder, sums + inputs[2:]), _multipliers(x, weights, y), y, layer.clamp)

    return Expansion(build).accepted(site)


@rule(FullyConnected)
def _any_quantized_weights(layer: FullyConnected, site: Site) -> Choice:
    """Weights of 16 bits, or weights or a bias that are computed."""
    (x, weights), (y,) = site.inputs[:2], site.outputs
    _accept_exact_in_float64(x, weights, y)

    def build(builder: Builder, inputs: list[Tensor]) -> Tensor:
        rows = builder.reshape(_centred(builder, inputs[0]), (math.prod(x.shape[:-1]), x.shape[-1]))
        sums = builder.add(BatchMatMul(), rows, builder.transpose(_centred(builder, inputs[1]), (1, 0)))
        total = _total(builder, [builder.reshape(sums, y.shape), *inputs[2:]])
        return _requantized(builder, total, _multipliers(x, weights, y), y, layer.clamp)

    return Expansion(build).accepted(site)
