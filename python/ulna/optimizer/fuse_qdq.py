"""Turns float layers between Dequantize and Quantize into the integer layers that they stand for."""

import numpy as np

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
    Quantize,
    Reduce,
    Reshape,
    Resize,
    Rounding,
    Softmax,
    StridedSlice,
    Transpose,
)
from ulna.layers.activation import Pointwise
from ulna.layers.weighted import Weighted
from ulna.optimizer.matching import is_float
from ulna.optimizer.rules import rule
from ulna.tensor import Array, DataType, Quantization, TensorInfo

_COMPUTING = (BatchMatMul, ElementwiseBinary, Pointwise, Pooling, Reduce, Resize, Softmax)
_SELECTING = (StridedSlice, Gather, GatherNd)
# Reshapes and transposes merge, so only a contrived chain is longer. The bound keeps the pass linear.
_LONGEST_CHAIN = 8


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


def _sum_scales(x: Tensor, weights: Tensor) -> Array:
    chains = _chain_from_dequantize(x), _chain_from_dequantize(weights)
    a, b = (c[0].inputs[0].quantization for c in chains if c)
    assert a
    assert b
    return np.asarray(a.scale * np.array(b.scales))


def _bias_fits(bias: Tensor, scales: Array) -> bool:
    return bias.is_constant and bool(scales.min() > 1e-37 and np.all(np.abs(bias.value) < scales * 2**30))


def _integer_bias(network: Builder, bias: Tensor, scales: Array) -> Tensor:
    chain = _chain_from_dequantize(bias)
    stored = chain[0].inputs[0] if chain and len(chain) == 1 else None
    given = stored.quantization if stored and stored.dtype == DataType.INT32 else None
    if stored and given and not any(given.zero_points) and np.all(np.abs(given.scales / scales - 1) <= 1e-6):
        return _own(stored)
    return network.add(Quantize(DataType.INT32, Quantization(scales, 0, axis=0), Rounding.HALF_EVEN), bias)


def _has_integer_form(network: Builder, y: Tensor) -> bool:
    """Whether the layer that computes `y`, for a Quantize alone, reads nothing but dequantised integers."""
    if not (layer := y.producer) or not network.sole_consumer(y):
        return False
    if isinstance(layer.descriptor, Weighted):
        x, weights, *bias = layer.inputs
        narrow = _is_narrow(x) and _is_narrow(weights, layer.descriptor.channel_axis)
        return narrow and all(_bias_fits(b, _sum_scales(x, weights)) for b in bias)
    return isinstance(layer.descriptor, _COMPUTING) and all(map(_is_narrow, layer.inputs))


def _integer_layer(network: Builder, layer: Layer, quantize: Quantize) -> Tensor:
    inputs = [_integers(network, x) for x in layer.inputs[:2]]
    inputs += [_integer_bias(network, bias, _sum_scales(*layer.inputs[:2])) for bias in layer.inputs[2:]]
    info = TensorInfo(layer.output.shape, quantize.dtype, quantize.quantization)
    return network.add_layer(layer.descriptor, inputs, [info], name=layer.name)[0]


def _moved_inputs(layer: Layer) -> list[Tensor]:
    """The inputs that can be quantised instead of the output, to the same effect."""
    if isinstance(pad := layer.descriptor, Pad):
        return layer.inputs if pad.mode is not PaddingMode.CONSTANT or pad.value == 0 else []
    if isinstance(layer.descriptor, _SELECTING):
        return layer.inputs[:1]
    return layer.inputs if isinstance(layer.descriptor, Reshape | Transpose | Concat | BroadcastTo) else []


@rule(Quantize)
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
        if x.is_constant or _is_narrow(x) or _has_integer_form(network, x):
            leaves[x] = None
        elif x.producer and network.sole_consumer(x) and (moved := _moved_inputs(x.producer)):
            moves.append(x.producer)
            pending += moved
        else:
            return None
    quantized = {}
    for x in leaves:
        if _is_narrow(x):
            quantized[x] = network.requantize(_integers(network, x), layer.output.info)
        else:
            quantized[x] = _integer_layer(network, x.producer, quantize) if x.producer else network.add(quantize, x)
    for move in reversed(moves):
        quantized[move.output] = network.add(
            move.descriptor, *(quantized.get(x, x) for x in move.inputs), name=move.name
        )
    return quantized[y]


@rule(*_SELECTING)
def select_before_dequantize(network: Builder, layer: Layer, descriptor: Descriptor) -> Tensor | None:
    """Above all, an embedding table stays as small as it was stored."""
    x, *indices = layer.inputs
    source = x.producer or x.origin
    if not source or not isinstance(source.descriptor, Dequantize):
        return None
    (stored,) = source.inputs
    if stored.quantization and stored.quantization.axis is not None:
        return None
    if not x.is_constant and (not network.sole_consumer(x) or layer.output.info.size > x.info.size):
        return None
    return network.add(source.descriptor, network.add(descriptor, _own(stored), *indices))


@rule(ArgMinMax)
def rank_integers(network: Builder, layer: Layer, descriptor: ArgMinMax) -> Tensor | None:
    """Dequantising keeps the order."""
    (x,) = layer.inputs
    return network.add(descriptor, _integers(network, x)) if _is_narrow(x) and network.sole_consumer(x) else None


RULES = (integer_layers, select_before_dequantize, rank_integers)
