"""Activations, conversions and arithmetic, element by element."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ulna.backends.cpu.rules import STORED_TYPES, Choice, Expansion, Recipe, Site, accept_if, accept_types, rule
from ulna.backends.cpu.tuned.movement import row_axes
from ulna.core.records import frozen
from ulna.graph.builder import Builder
from ulna.graph.nodes import Tensor
from ulna.layers import (
    Activation,
    BinaryOperation,
    Dequantize,
    Descriptor,
    ElementwiseBinary,
    ElementwiseUnary,
    Quantize,
    Rounding,
)
from ulna.layers.base import Infos
from ulna.layers.numerics import every_value, stored_bounds
from ulna.tensor import Array, DataType, Quantization, Shape, TensorInfo

_VECTOR_UNARY = {"abs", "neg", "exp", "log", "sqrt", "rsqrt", "reciprocal", "erf", "sin", "cos"}
_B = BinaryOperation
_VECTOR_BINARY = {_B.ADD, _B.SUB, _B.MUL, _B.DIV, _B.MAXIMUM, _B.MINIMUM, _B.SQUARED_DIFFERENCE, _B.PRELU}


def accept_float32(*infos: TensorInfo) -> None:
    for info in infos:
        accept_types(info.dtype == DataType.FLOAT32, info.dtype)


def _rows(shape: Shape) -> dict[str, int]:
    split = row_axes(shape)
    return {"rows": math.prod(shape[:split]), "row_elements": math.prod(shape[split:])}


@frozen
class Table(Descriptor):
    """Any function from 8 or 16 bits to 8 or 16 bits, as its outputs in the order of the input's bit patterns."""

    entries: bytes
    output: TensorInfo

    def infer(self, inputs: Infos) -> list[TensorInfo]:
        return [self.output]

    def evaluate(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        return [np.frombuffer(self.entries, outputs[0].dtype)[arrays[0].view(f"u{arrays[0].itemsize}")]]


def is_table(layer: Descriptor, x: TensorInfo, y: TensorInfo) -> bool:
    if not isinstance(layer, Activation | ElementwiseUnary | Quantize | Table):
        return False
    return all(i.quantization and i.quantization.axis is None and i.dtype.itemsize <= 2 for i in (x, y))


def byte_table(layer: Descriptor, x: TensorInfo, y: TensorInfo, site: Site) -> Array:
    """The layer's own meaning for every input, so it cannot differ from CpuRef."""
    values = every_value(x)
    if isinstance(layer, Table):
        return layer.evaluate([values], [x], [y])[0]
    inputs, outputs = [x.with_shape(values.shape)], [y.with_shape(values.shape)]
    return site.shared(("table", layer, *inputs, *outputs), [], lambda: layer.run([values], inputs, outputs)[0])


@rule(Activation, ElementwiseUnary, Quantize, Table)
def _table(layer: Descriptor, site: Site) -> Choice:
    (x,), (y,) = site.inputs, site.outputs
    accept_types(is_table(layer, x, y), x.dtype)
    sizes = {"from_size": x.dtype.itemsize, "to_size": y.dtype.itemsize}
    return Recipe("table", lambda: {**_rows(x.shape), **sizes, "table": byte_table(layer, x, y, site)})


def unary_function(layer: Activation | ElementwiseUnary) -> dict[str, Any]:
    if isinstance(layer, ElementwiseUnary):
        return {"function": layer.operation.value, "a": 0, "b": 0}
    if clamp := layer.as_clamp:
        return {"function": "bounded_relu", "a": clamp[1], "b": clamp[0]}
    return {"function": layer.function.value, "a": layer.a, "b": layer.b}


@rule(Activation, ElementwiseUnary)
def _unary(layer: Descriptor, site: Site) -> Choice:
    assert isinstance(layer, Activation | ElementwiseUnary)
    accept_float32(*site.inputs)
    function = unary_function(layer)
    accept_if(isinstance(layer, Activation) or function["function"] in _VECTOR_UNARY, "it has no vector kernel")
    return Recipe("unary", lambda: {**_rows(site.outputs[0].shape), **function}, kernel=function["function"])


@rule(Quantize, Dequantize)
def _affine(layer: Descriptor, site: Site) -> Choice:
    (x,), (y,) = site.inputs, site.outputs
    quantizes = isinstance(layer, Quantize)
    real, stored = (x, y) if quantizes else (y, x)
    accept_float32(real)
    if stored.dtype == DataType.FLOAT16:
        return Recipe("widen_halves", lambda: _rows(x.shape))
    quantization = stored.quantization
    accept_types(stored.dtype in STORED_TYPES, stored.dtype)
    assert quantization
    return Recipe(
        "affine",
        lambda: {
            **_rows(x.shape),
            "type": stored.dtype,
            "quantizes": quantizes,
            "ties_to_even": isinstance(layer, Quantize) and layer.rounding is Rounding.HALF_EVEN,
            "inner": 1 if quantization.axis is None else math.prod(x.shape[quantization.axis + 1 :]),
            "scales": np.array(quantization.scales, np.float32),
            "zero_points": np.array(quantization.zero_points, np.int32),
        },
        kernel="quantize" if quantizes else "dequantize",
    )


def quantized_binary(layer: ElementwiseBinary, inputs: Infos, y: TensorInfo) -> dict[str, Any]:
    multipliers = layer.multipliers(inputs, y)
    assert multipliers
    low, high = stored_bounds(layer.clamp, y)
    return {
        "operation": layer.operation.name,
        "type": y.dtype,
        "a_zero": inputs[0].zero_point,
        "b_zero": inputs[1].zero_point,
        "zero_point": y.zero_point,
        "low": low,
        "high": high,
        "first": float(multipliers[0]),
        "second": float(multipliers[-1]),
    }


def _broadcast_layout(inputs: Infos, shape: Shape) -> dict[str, Any]:
    a, b = ((1,) * (len(shape) - x.rank) + x.shape for x in inputs)
    return {"a": a, "b": b, "rows": _rows(shape)["rows"]}


def with_type(x: TensorInfo, dtype: Any) -> TensorInfo:
    """The same real numbers in the other 8-bit type, or in this one."""
    shift = 0 if x.dtype == dtype else 128 if x.dtype == DataType.INT8 else -128
    return TensorInfo(x.shape, dtype, Quantization(x.scale, x.zero_point + shift))


@rule(ElementwiseBinary)
def _binary(layer: ElementwiseBinary, site: Site) -> Choice:
    inputs, (y,) = site.inputs, site.outputs
    accept_if(layer.operation in _VECTOR_BINARY, "it has no vector kernel")
    if not y.quantization:
        accept_float32(y)
        floats = {"operation": layer.operation.name, "low": layer.clamp[0], "high": layer.clamp[1]}
        return Recipe("binary", lambda: {**_broadcast_layout(inputs, y.shape), **floats})

    accept_if(layer.operation is not _B.DIV, "quantised division has no integer formula")
    same_size = all(x.dtype in STORED_TYPES and x.dtype.itemsize == y.dtype.itemsize for x in (*inputs, y))
    accept_types(same_size, *(x.dtype for x in (*inputs, y)))
    if all(x.dtype == y.dtype for x in inputs):
        return Recipe("binary", lambda: {**_broadcast_layout(inputs, y.shape), **quantized_binary(layer, inputs, y)})

    def in_one_type(builder: Builder, tensors: list[Tensor]) -> Tensor:
        converted = [builder.requantize(x, with_type(x.info, y.dtype)) for x in tensors]
        return builder.add_layer(layer, converted, [y])[0]

    return Expansion(in_one_type)
