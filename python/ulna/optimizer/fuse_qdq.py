"""Turns float layers between Dequantize and Quantize into the integer layers that they stand for."""

import functools
import math

import numpy as np

from ulna.core.dims import nominal
from ulna.core.records import replace
from ulna.errors import InvalidArgumentError
from ulna.graph.builder import Builder
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import (
    ArgMinMax,
    BatchMatMul,
    BroadcastTo,
    Concat,
    Dequantize,
    Descriptor,
    ElementwiseBinary,
    Gather,
    GatherNd,
    Pad,
    PaddingMode,
    Pooling,
    PoolingAlgorithm,
    Quantize,
    Reduce,
    ReduceOperation,
    Reshape,
    Resize,
    Rounding,
    Softmax,
    StridedSlice,
    Transpose,
)
from ulna.layers.activation import Pointwise
from ulna.layers.numerics import decode, encode, every_value, stored_bounds
from ulna.layers.weighted import Weighted
from ulna.optimizer.matching import is_float
from ulna.optimizer.rewrites import rewrite
from ulna.tensor import DataType, Quantization, TensorInfo

_SELECTING = (StridedSlice, Gather, GatherNd)
# Reshapes and transposes merge, so only a contrived chain is longer. The bound keeps the pass linear.
_LONGEST_CHAIN = 8
# Leaves half of an int32 for the sum of products.
_LARGEST_BIAS = 2**30
_SMALLEST_SCALE = 1e-30


def _chain_from_dequantize(x: Tensor) -> list[Layer] | None:
    """The Dequantize that `x` comes from, then the layers that have only moved it since. They may have been folded."""
    chain: list[Layer] = []
    while len(chain) < _LONGEST_CHAIN and (layer := x.producer or x.origin) and layer.inputs:
        chain.insert(0, layer)
        x = layer.inputs[0]
        if isinstance(layer.descriptor, Dequantize):
            return chain if x.quantization and is_float(layer.output) else None
        if not isinstance(layer.descriptor, Reshape | Transpose | StridedSlice):
            break
    return None


def is_dequantized(x: Tensor) -> bool:
    return _chain_from_dequantize(x) is not None


def _is_narrow(x: Tensor, channel_axis: int | None = None) -> bool:
    """Whether `x` stands for 8- or 16-bit integers with one scale, or one for each index along `channel_axis`."""
    if not (chain := _chain_from_dequantize(x)):
        return False
    info = chain[0].inputs[0].info
    if info.quantization and info.quantization.axis is not None:
        try:
            for move in chain[1:]:
                (info,) = move.descriptor.infer([info])
        except InvalidArgumentError:  # the move does not keep the quantised axis whole
            return False
    return info.dtype.itemsize <= 2 and info.quantization is not None and info.quantization.axis in (None, channel_axis)


def _own(x: Tensor) -> Tensor:
    """The inputs of a folded layer still belong to the network that this one was copied from."""
    return x.copy_constant() if x.is_constant else x


def _integers(network: Builder, x: Tensor) -> Tensor:
    chain = _chain_from_dequantize(x)
    assert chain
    x = _own(chain[0].inputs[0])
    for move in chain[1:]:
        x = network.add(move.descriptor, x, name=move.name)
    return x


def _weights_and_bias(network: Builder, layer: Layer, x: Tensor) -> list[Tensor]:
    """The layer's other inputs as integers, with the bias at the scale of the products of `x` and the weights."""
    assert isinstance(layer.descriptor, Weighted)
    _, real_weights, *rest = layer.inputs
    weights = _integers(network, real_weights)
    if not rest:
        return [weights]
    assert weights.quantization
    bias, scales = rest[0], np.array(weights.quantization.scales)
    chain = _chain_from_dequantize(bias)
    stored = chain[0].inputs[0] if chain and len(chain) == 1 else None
    given = stored.quantization if stored and stored.dtype == DataType.INT32 else None
    if stored and given and not any(given.zero_points) and np.allclose(given.scales, x.info.scale * scales, 1e-6, 0):
        return [weights, _own(stored)]
    # Next to nothing is left of a pruned channel's weights, so at their scale its bias would overflow. They get a
    # coarser one, which moves each product by less than two ten-millionths of that bias.
    finest = np.maximum(np.abs(bias.value) / _LARGEST_BIAS, _SMALLEST_SCALE).astype(np.float64) / x.info.scale
    if np.any(scales < finest):
        scales = np.maximum(scales, finest).astype(np.float32)
        coarser = Quantization(scales, weights.quantization.zero_points, layer.descriptor.channel_axis)
        weights = network.add(Quantize(weights.dtype, coarser, Rounding.HALF_EVEN), real_weights)
    products = Quantization(x.info.scale * scales, 0, axis=0)
    return [weights, network.add(Quantize(DataType.INT32, products, Rounding.HALF_EVEN), bias)]


def _takes_bias(x: Tensor, weights: Tensor, bias: Tensor) -> bool:
    if not bias.is_constant or not bias.info.size or not math.isfinite(largest := np.abs(bias.value).max()):
        return False
    a, b = (chain[0].inputs[0] for t in (x, weights) if (chain := _chain_from_dequantize(t)))
    assert b.quantization
    # Coarser weights would be noticed in a 16-bit result.
    return a.dtype.itemsize == 1 or bool(largest < a.info.scale * min(b.quantization.scales) * _LARGEST_BIAS)


def _stored(x: Tensor) -> TensorInfo:
    """The type and quantisation of the integers behind `x`, which have one scale."""
    chain = _chain_from_dequantize(x)
    assert chain
    return chain[0].inputs[0].info.with_shape(())


@functools.lru_cache(maxsize=4096)
def _keeps_every_value(function: Pointwise | None, x: TensorInfo, quantize: Quantize) -> bool:
    """Whether the integer form of a function, or of none, gives what the floats do. The two may differ near ties."""
    if function is None and (x.dtype, x.quantization) == (quantize.dtype, quantize.quantization):
        return True
    values = every_value(x)
    x, real = x.with_shape(values.shape), TensorInfo(values.shape)
    y = TensorInfo(values.shape, quantize.dtype, quantize.quantization)
    floats = function.run([decode(values, x)], [real], [real]) if function else [decode(values, x)]
    return np.array_equal(quantize.run(floats, [real], [y]), (function or quantize).run([values], [x], [y]))


def _rounds_alike(layer: Layer, quantize: Quantize) -> bool:
    """Whether the layer has an integer form that sends ties where `quantize` does."""
    stored, y = list(map(_stored, layer.inputs)), TensorInfo((), quantize.dtype, quantize.quantization)
    match descriptor := layer.descriptor:
        case Pointwise():
            return _keeps_every_value(descriptor, stored[0], quantize)
        case ElementwiseBinary():
            has_formula = descriptor.multipliers(stored, y) is not None
        case Pooling():
            has_formula = descriptor.algorithm is not PoolingAlgorithm.L2
        case Reduce():
            has_formula = descriptor.operation is not ReduceOperation.PROD
        case _:
            return isinstance(descriptor, BatchMatMul | Resize | Softmax)
    return has_formula or quantize.rounding is Rounding.HALF_AWAY


def _has_integer_form(network: Builder, y: Tensor, quantize: Quantize) -> bool:
    """Whether the layer that computes `y`, for a Quantize alone, reads nothing but dequantised integers."""
    if not (layer := y.producer) or not network.sole_consumer(y):
        return False
    if isinstance(layer.descriptor, Weighted):
        x, weights, *bias = layer.inputs
        narrow = _is_narrow(x) and _is_narrow(weights, layer.descriptor.channel_axis)
        return narrow and all(_takes_bias(x, weights, b) for b in bias)
    return all(map(_is_narrow, layer.inputs)) and _rounds_alike(layer, quantize)


def _with_bounds_rounded(descriptor: Descriptor, y: TensorInfo, rounding: Rounding) -> Descriptor:
    """An integer layer rounds its clamp away from zero, so a bound that is a tie moves to the step that it means."""
    if not isinstance(descriptor, Weighted | ElementwiseBinary | Pooling):
        return descriptor
    with np.errstate(all="ignore"):
        bounds = encode(np.array(descriptor.clamp, np.float32), y, rounding)
    if tuple(bounds.tolist()) == stored_bounds(descriptor.clamp, y):
        return descriptor
    return replace(descriptor, clamp=tuple(decode(bounds, y).tolist()))  # type: ignore[type-var]


def _integer_layer(network: Builder, layer: Layer, quantize: Quantize) -> Tensor:
    inputs = [_integers(network, layer.inputs[0])]
    if isinstance(layer.descriptor, Weighted):
        inputs += _weights_and_bias(network, layer, inputs[0])
    else:
        inputs += (_integers(network, x) for x in layer.inputs[1:])
    info = TensorInfo(layer.output.shape, quantize.dtype, quantize.quantization)
    descriptor = _with_bounds_rounded(layer.descriptor, info.with_shape((2,)), quantize.rounding)
    return network.add_layer(descriptor, inputs, [info], name=layer.name)[0]


def _moved_inputs(layer: Layer) -> list[Tensor]:
    """The inputs that can be quantised instead of the output, to the same effect."""
    if isinstance(pad := layer.descriptor, Pad):
        return layer.inputs if pad.mode is not PaddingMode.CONSTANT or pad.value == 0 else []
    if isinstance(layer.descriptor, _SELECTING):
        return layer.inputs[:1]
    return layer.inputs if isinstance(layer.descriptor, Reshape | Transpose | Concat | BroadcastTo) else []


@rewrite(Quantize)
def integer_layers(network: Builder, layer: Layer, quantize: Quantize) -> Tensor | None:
    """Goes back through data movement, and rewrites if every branch starts from integers."""
    (y,) = layer.inputs
    if not is_float(y) or quantize.quantization.axis is not None or layer.output.dtype.itemsize > 2:
        return None
    moves: list[Layer] = []
    leaves: dict[Tensor, None] = {}
    pending = [y]
    while pending:
        x = pending.pop()
        if x.is_constant or _is_narrow(x) or _has_integer_form(network, x, quantize):
            leaves[x] = None
        elif x.producer and network.sole_consumer(x) and (moved := _moved_inputs(x.producer)):
            moves.append(x.producer)
            pending += moved
        else:
            return None
    by_floats = {x for x in leaves if _is_narrow(x) and not _keeps_every_value(None, _stored(x), quantize)}
    if y in by_floats:
        return None
    quantized = {}
    for x in leaves:
        if x in by_floats:
            quantized[x] = network.add(quantize, x)
        elif _is_narrow(x):
            quantized[x] = network.requantize(_integers(network, x), layer.output.info)
        else:
            quantized[x] = _integer_layer(network, x.producer, quantize) if x.producer else network.add(quantize, x)
    for move in reversed(moves):
        quantized[move.output] = network.add(
            move.descriptor, *(quantized.get(x, x) for x in move.inputs), name=move.name
        )
    return quantized[y]


@rewrite(*_SELECTING)
def select_before_dequantize(network: Builder, layer: Layer, descriptor: Descriptor) -> Tensor | None:
    """Above all, an embedding table stays as small as it was stored."""
    x, *indices = layer.inputs
    source = x.producer or x.origin
    if not source or not isinstance(source.descriptor, Dequantize):
        return None
    (stored,) = source.inputs
    if stored.quantization and stored.quantization.axis is not None:
        return None
    if not x.is_constant and (not network.sole_consumer(x) or nominal(layer.output.info.size) > nominal(x.info.size)):
        return None
    return network.add(source.descriptor, network.add(descriptor, _own(stored), *indices))


@rewrite(ArgMinMax)
def rank_integers(network: Builder, layer: Layer, descriptor: ArgMinMax) -> Tensor | None:
    """Dequantising keeps the order."""
    (x,) = layer.inputs
    return network.add(descriptor, _integers(network, x)) if _is_narrow(x) and network.sole_consumer(x) else None


REWRITES = (integer_layers, select_before_dequantize, rank_integers)
