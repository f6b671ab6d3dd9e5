"""Stores inner 8-bit tensors as the type that the CPU's dot product reads, so that no convolution has to convert.

Adding 128 to both the values and the zero point changes no result, since every formula uses their difference.
"""

from ulna.backends.cpu.rules import BACKEND_ID
from ulna.backends.cpu.tuned.convolution import IntegerSums
from ulna.backends.cpu.tuned.elementwise import with_type
from ulna.backends.cpu.tuned.packing import isa_traits
from ulna.core.context import LoadContext
from ulna.core.records import replace
from ulna.graph.builder import Builder
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import (
    Activation,
    ArgMinMax,
    BroadcastTo,
    Concat,
    Dequantize,
    ElementwiseBinary,
    ElementwiseUnary,
    Pad,
    Pooling,
    Quantize,
    Reduce,
    Reshape,
    Resize,
    Softmax,
    StridedSlice,
    Transpose,
)
from ulna.layers.weighted import Weighted
from ulna.tensor import DataType

_TAKE_EITHER = (Weighted, IntegerSums, Activation, ElementwiseUnary, Quantize, Dequantize, ArgMinMax)
_NEED_ONE_TYPE = (
    BroadcastTo,
    Concat,
    ElementwiseBinary,
    Pad,
    Pooling,
    Reduce,
    Reshape,
    Resize,
    Softmax,
    StridedSlice,
    Transpose,
)


def unify_signedness(network: Builder, context: LoadContext) -> None:
    wanted = DataType.INT8 if isa_traits(context.isa).dot_bytes_is_signed else DataType.UINT8
    seen: set[Tensor] = set()
    for layer in network.layers:
        y = layer.output
        if y.dtype.itemsize == 1 and y.dtype != wanted and y.quantization and y not in seen:
            tensors, layers = _tied_to(y)
            seen |= tensors
            if all(_may_change(network, tensor) for tensor in tensors):
                _change(network, tensors, layers, wanted)


def _tied_to(start: Tensor) -> tuple[set[Tensor], set[Layer]]:
    """The computed tensors that must have the same type as `start`, and the layers that tie them."""
    tensors, layers, unvisited = {start}, set(), [start]
    while unvisited:
        tensor = unvisited.pop()
        for layer in (tensor.producer, *tensor.consumers):
            if layer and layer not in layers and isinstance(layer.descriptor, _NEED_ONE_TYPE):
                layers.add(layer)
                found = {x for x in layer.inputs + layer.outputs if not x.is_constant} - tensors
                tensors |= found
                unvisited += found
    return tensors, layers


def _may_change(network: Builder, tensor: Tensor) -> bool:
    if (
        not tensor.producer
        or network.is_result(tensor)
        or not tensor.quantization
        or tensor.quantization.axis is not None
    ):
        return False
    users = (tensor.producer, *tensor.consumers)
    return all(u.backend == BACKEND_ID and isinstance(u.descriptor, _TAKE_EITHER + _NEED_ONE_TYPE) for u in users)


def _change(network: Builder, tensors: set[Tensor], layers: set[Layer], dtype: object) -> None:
    for tensor in tensors:
        tensor.info = with_type(tensor.info, dtype)
        if tensor.producer and isinstance(quantize := tensor.producer.descriptor, Quantize):
            assert tensor.quantization
            tensor.producer.descriptor = replace(quantize, dtype=tensor.dtype, quantization=tensor.quantization)
    for layer in layers:
        for index, x in enumerate(layer.inputs):
            if x.is_constant:
                x.consumers.remove(layer)
                layer.inputs[index] = network.requantize(x, with_type(x.info, dtype))
                layer.inputs[index].consumers.append(layer)
