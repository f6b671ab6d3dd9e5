"""Computes activations and residual additions as part of the convolution before them."""

import numpy as np

from ulna.backends.cpu.rewriting.editing import (
    is_channel_constant,
    only_reader,
    other_input,
    own_layers,
    own_producer,
    substitute,
)
from ulna.backends.cpu.tuned.elementwise import is_table
from ulna.backends.cpu.tuned.fused import FloatTail, Fused, IntegerTail
from ulna.backends.cpu.tuned.reduction import ChannelAffine
from ulna.core.dims import same
from ulna.core.records import replace
from ulna.graph.builder import Builder
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import (
    NO_CLAMP,
    Activation,
    ActivationFunction,
    BinaryOperation,
    Convolution,
    DepthwiseConvolution,
    ElementwiseBinary,
    FullyConnected,
    Pad,
    PaddingMode,
    Reshape,
)
from ulna.layers.weighted import Weighted
from ulna.tensor import DataType


def fuse_tails(network: Builder) -> None:
    for layer, core in own_layers(network, Weighted):  # type: ignore[type-abstract]
        y = layer.output
        if not _has_tail(layer):
            continue
        tail: FloatTail | IntegerTail = IntegerTail(y.info) if y.quantization else FloatTail(core.clamp)
        residual: list[Tensor] = []
        end = y
        while reader := only_reader(network, y):
            if _keeps_channels(reader):
                y = reader.output
                continue
            longer: FloatTail | IntegerTail | None
            if isinstance(tail, IntegerTail):
                longer = _extend_integers(tail, reader, y)
            else:
                longer = extend_floats(network, tail, reader, y, getattr(core, "groups", 1) == 1)
            if longer is None:
                break
            if longer.has_residual and not residual:
                residual = [other_input(reader, y)]
            tail, end, y = longer, reader.output, reader.output
        if end is not layer.output:
            *pixels, _ = shape = layer.output.shape
            if not end.quantization:
                residual = [network.reshape(x, (*pixels, x.shape[-1])) for x in map(_without_zero_channels, residual)]
            fused = network.add(Fused(core, tail, end.info.with_shape(shape)), *layer.inputs, *residual)
            substitute(network, end, network.reshape(fused, end.shape))

    for layer, affine in own_layers(network, ChannelAffine):
        reader = only_reader(network, layer.output)
        clamp = reader.descriptor.as_clamp if reader and isinstance(reader.descriptor, Activation) else None
        if reader and clamp and affine.clamp == NO_CLAMP:
            substitute(network, reader.output, network.add(ChannelAffine(clamp), *layer.inputs))


def _has_tail(layer: Layer) -> bool:
    """Whether the layer is one step that can end in one. By now, only unusual layers are still expansions."""
    x, y = layer.inputs[0], layer.output
    if not y.info.size or not (y.quantization or y.dtype == DataType.FLOAT32):
        return False
    return isinstance(layer.descriptor, Convolution | DepthwiseConvolution | FullyConnected) and not x.is_constant


def _keeps_channels(layer: Layer) -> bool:
    """Whether it only arranges float pixels anew, as after a convolution along one axis."""
    x, y = layer.inputs[0], layer.output
    return isinstance(layer.descriptor, Reshape) and y.dtype == DataType.FLOAT32 and same(x.shape[-1:], y.shape[-1:])


def _addition(layer: Layer, y: Tensor) -> ElementwiseBinary | None:
    """The layer's descriptor, if it adds a tensor of the same shape to `y`."""
    add = layer.descriptor
    is_add = isinstance(add, ElementwiseBinary) and add.operation is BinaryOperation.ADD
    return add if is_add and isinstance(add, ElementwiseBinary) and same(other_input(layer, y).shape, y.shape) else None


def _extend_integers(tail: IntegerTail, reader: Layer, y: Tensor) -> IntegerTail | None:
    if tail.addition:
        return None
    if addition := _addition(reader, y):
        return replace(tail, addition=addition)
    result = reader.output.info
    if (
        not tail.table
        and y.dtype.itemsize == result.dtype.itemsize == 1
        and is_table(reader.descriptor, y.info, result)
    ):
        return replace(tail, table=(reader.descriptor, result))
    return None


def extend_floats(network: Builder, tail: FloatTail, reader: Layer, y: Tensor, may_add: bool) -> FloatTail | None:
    descriptor = reader.descriptor
    if addition := _addition(reader, y):
        if tail.has_residual or tail.runs_afterwards or not may_add or (tail.activates and addition.clamp != NO_CLAMP):
            return None
        if tail.activates:
            return replace(tail, has_residual=True, residual_last=True)
        return replace(tail, has_residual=True, clamp=addition.clamp)
    if tail.activates:
        return None
    if isinstance(descriptor, Activation):
        if descriptor.function is ActivationFunction.LEAKY_RELU:
            return replace(tail, slopes=network.add_constant(np.float32(descriptor.a)))
        return replace(tail, clamp=descriptor.as_clamp) if descriptor.as_clamp else replace(tail, activation=descriptor)
    if descriptor == ElementwiseBinary(BinaryOperation.PRELU) and same(reader.output.shape, y.shape):
        slopes = reader.inputs[1]
        if is_channel_constant(slopes):
            return replace(tail, slopes=slopes)
    return None


def _without_zero_channels(residual: Tensor) -> Tensor:
    """An epilogue takes channels that its residual lacks as zeros, so they need not be added to it."""
    if found := own_producer(residual, Pad):
        layer, pad = found
        *others, (before, _) = pad.padding
        pads_channels_only = same((before, *others), (0, *[(0, 0)] * len(others))) and layer.inputs[0].info.size
        if pad.mode is PaddingMode.CONSTANT and pad.value == 0 and pads_channels_only:
            return layer.inputs[0]
    return residual
