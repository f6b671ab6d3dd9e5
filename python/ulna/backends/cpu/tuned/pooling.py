"""Pooling and resizing."""

import math
from typing import Any

from ulna.backends.cpu.rules import STORED_TYPES, Choice, Expansion, Recipe, Site, accept_if, accept_types, rule
from ulna.backends.cpu.tuned.movement import remap
from ulna.backends.cpu.tuned.windows import accept_window, window_arguments
from ulna.core.records import replace
from ulna.graph.builder import Builder
from ulna.graph.nodes import Tensor
from ulna.layers import NO_CLAMP, Descriptor, Pooling, PoolingAlgorithm, Resize, ResizeMethod
from ulna.layers.numerics import Clamp, multiplier, stored_bounds
from ulna.tensor import DataType, Shape, TensorInfo


def accept_real(x: TensorInfo, y: TensorInfo) -> None:
    accept_types(x.dtype == DataType.FLOAT32 or (x.dtype in STORED_TYPES and x.quantization), x.dtype)
    accept_types(x.dtype == y.dtype, x.dtype, y.dtype)
    accept_if(x.size, "its input is empty")


def accept_integer_sum(x: TensorInfo, count: int) -> None:
    accept_if(not x.quantization or count * 256**x.dtype.itemsize < 2**31, "its sums could overflow 32 bits")


def real_type(x: TensorInfo, y: TensorInfo, clamp: Clamp = NO_CLAMP) -> dict[str, Any]:
    """The arguments of cpp/steps/real_type.h."""
    low, high = clamp if y.dtype.kind == "f" else stored_bounds(clamp, y)
    return {"type": x.dtype, "input_zero": x.zero_point, "zero_point": y.zero_point, "low": low, "high": high}


def then_requantized(layer: Descriptor, y: TensorInfo) -> Expansion:
    """For a layer that only picks elements: it runs in its input's quantisation, and a table follows."""
    return Expansion(lambda builder, inputs: builder.requantize(builder.add(layer, *inputs), y))


@rule(Pooling)
def _pooling(layer: Pooling, site: Site) -> Choice:
    (x,), (y,), window = site.inputs, site.outputs, layer.window
    is_maximum = layer.algorithm is PoolingAlgorithm.MAX
    accept_if(layer.algorithm is not PoolingAlgorithm.L2 and x.rank <= 4, "it has no kernel of its own")
    if x.rank == 3:
        return _as_image(layer, x, y).accepted(site)
    accept_window(window, x)
    if is_maximum and (x.dtype, x.quantization) != (y.dtype, y.quantization):
        accept_real(x, x)
        accept_if(layer.clamp == NO_CLAMP and y.dtype in STORED_TYPES, "there is no kernel that also requantises")
        return then_requantized(layer, y)
    if not (is_maximum and x.dtype in STORED_TYPES):
        accept_real(x, y)
        accept_integer_sum(x, math.prod(window.kernel))

    def arguments() -> dict[str, Any]:
        down, across = layer.counted_padding or ((0, 0), (0, 0))
        average = None if is_maximum else {"ratio": x.scale / y.scale, "counted_y": down, "counted_x": across}
        return {**window_arguments(window, x.shape, y.shape), **real_type(x, y, layer.clamp), "average": average}

    return Recipe("pooling", arguments, kernel=f"{layer.algorithm.value}_pooling")


def _as_image(layer: Pooling, x: TensorInfo, y: TensorInfo) -> Expansion:
    w, counted = layer.window, layer.counted_padding and ((0, 0), *layer.counted_padding)
    flat = Pooling(
        layer.algorithm, (1, *w.kernel), (1, *w.strides), ((0, 0), *w.padding), (1, *w.dilations), layer.clamp, counted
    )
    return _reshaped(flat, (x.shape[0], 1, *x.shape[1:]), y)


def _reshaped(layer: Descriptor, shape: Shape, y: TensorInfo) -> Expansion:
    """`layer`, on the input given this shape."""

    def build(builder: Builder, inputs: list[Tensor]) -> Tensor:
        result = builder.add(layer, builder.reshape(inputs[0], shape), dtype=y.dtype, quantization=y.quantization)
        return builder.reshape(result, y.shape)

    return Expansion(build)


@rule(Resize)
def _resize(layer: Resize, site: Site) -> Choice:
    (x,), (y,) = site.inputs, site.outputs
    axes = [axis for axis, size in enumerate(x.shape) if layer.resizes(axis, size)]

    def samples(axis: int) -> dict[str, Any]:
        return {
            "input": x.shape[axis],
            "output": y.shape[axis],
            "method": layer.method.value,
            "coordinates": layer.coordinates.value,
            "scale": float(layer.scales[axis]) if layer.scales else None,
        }

    if layer.method is not ResizeMethod.LINEAR or all(x.shape[axis] == 1 for axis in axes):
        if (x.dtype, x.quantization) == (y.dtype, y.quantization):
            return remap(x, y, {axis: samples(axis) for axis in axes})
        accept_types(x.dtype in STORED_TYPES and y.dtype in STORED_TYPES, x.dtype)
        return then_requantized(layer, y)

    accept_real(x, y)
    down = 1 if x.rank == 4 and set(axes) <= {1, 2} else min(axes[0], x.rank - 2)
    if down < 0:
        return _reshaped(
            replace(layer, shape=(1, *y.shape), scales=layer.scales and (1.0, *layer.scales)), (1, *x.shape), y
        )
    accept_if(axes[-1] <= down + 1, "only two neighbouring axes can be interpolated")

    return Recipe(
        "resize",
        lambda: {
            **real_type(x, y),
            "batch": math.prod(x.shape[:down]),
            "y": samples(down),
            "x": samples(down + 1),
            "channels": math.prod(x.shape[down + 2 :]),
            "multiplier": float(multiplier(x.scale / y.scale)),
        },
    )
