"""Chooses how each convolution and fully connected layer is computed."""

from dataclasses import replace

import numpy as np

from ulna.backends.cpu.rules import Expansion, Plan, Site, accept_if, accept_types, rule
from ulna.backends.cpu.tuned.convolution import IntegerSums, accept_window, constants_of, gemm_recipe
from ulna.backends.cpu.tuned.depthwise import depthwise_recipe
from ulna.backends.cpu.tuned.elementwise import accept_float32
from ulna.backends.cpu.tuned.fused import Ending, Fused
from ulna.backends.cpu.tuned.integer_products import STORED_TYPES, accept_integer_types
from ulna.backends.cpu.tuned.winograd import winograd_recipe
from ulna.graph.builder import Builder
from ulna.graph.nodes import Tensor
from ulna.layers import (
    BroadcastTo,
    Convolution,
    DepthwiseConvolution,
    Descriptor,
    FullyConnected,
    Reinterpret,
    TransposeConvolution,
)
from ulna.layers.numerics import decode
from ulna.layers.weighted import Weighted
from ulna.layers.window import Window
from ulna.tensor import Array, Quantization

__all__ = ["IntegerSums"]

# With fewer outputs than this for each channel, vectors are fuller if the input's channels are repeated instead.
_LEAST_GROUPED_MULTIPLIER = 8


def _accept(layer: Weighted, site: Site) -> None:
    constants_of(site)
    x, y = site.inputs[0], site.outputs[0]
    accept_if(isinstance(layer, FullyConnected) or x.rank <= 4, "there is no kernel for volumes")
    if not x.quantization:
        accept_float32(x)
        return
    accept_types(y.dtype in STORED_TYPES or isinstance(layer, IntegerSums), y.dtype)
    accept_integer_types(layer, site)


@rule(Convolution, DepthwiseConvolution, FullyConnected, IntegerSums, Fused)
def _weighted(descriptor: Descriptor, site: Site) -> Plan:
    assert isinstance(descriptor, Weighted | Fused)
    layer, site, ending = Ending.of(descriptor, site)
    _accept(layer, site)
    x, y = site.inputs[0], site.outputs[0]
    if isinstance(layer, Convolution) and x.rank == 3:
        return _as_image(layer, site)
    if not isinstance(layer, DepthwiseConvolution):
        direct = gemm_recipe(layer, site, ending)
        return (isinstance(layer, Convolution) and winograd_recipe(layer, site, ending)) or direct
    if x.shape[3] == y.shape[3]:
        return depthwise_recipe(layer, site, ending)
    accept_window(layer.window(site.inputs[1].shape), x.with_shape((*x.shape[:3], y.shape[3])))
    return Expansion(lambda builder, inputs: _without_multiplier(builder, layer, inputs, site))


def _as_image(layer: Convolution | TransposeConvolution, site: Site) -> Expansion:
    """A one-dimensional convolution, as an image of height 1."""
    window, (y,) = layer.window(site.inputs[1].shape), site.outputs
    flat = replace(
        layer, strides=(1, *window.strides), padding=((0, 0), *window.padding), dilations=(1, *window.dilations)
    )
    if isinstance(flat, TransposeConvolution) and flat.output_padding:
        flat = replace(flat, output_padding=(0, *flat.output_padding))
    x = site.inputs[0]
    accept_window(flat.window((1, 1, *window.kernel, 1)), x.with_shape((x.shape[0], 1, *x.shape[1:])))

    def build(builder: Builder, inputs: list[Tensor]) -> Tensor:
        images = [builder.reshape(x, (x.shape[0], 1, *x.shape[1:])) for x in inputs[:2]]
        result = builder.add(flat, *images, *inputs[2:], dtype=y.dtype, quantization=y.quantization)
        return builder.reshape(result, y.shape)

    return Expansion(build)


def _without_multiplier(builder: Builder, layer: DepthwiseConvolution, inputs: list[Tensor], site: Site) -> Tensor:
    (x, weights, *bias), (y,) = inputs, site.outputs
    channels, multiplier = x.shape[3], y.shape[3] // x.shape[3]
    if channels == 1 or multiplier >= _LEAST_GROUPED_MULTIPLIER:
        grouped = Convolution(layer.strides, layer.padding, layer.dilations, layer.clamp, channels)
        return builder.add_layer(grouped, [x, builder.transpose(weights, (3, 1, 2, 0)), *bias], [y])[0]
    repeated = builder.add(BroadcastTo((*x.shape, multiplier)), builder.reshape(x, (*x.shape, 1)))
    return builder.add_layer(layer, [builder.reshape(repeated, (*x.shape[:3], y.shape[3])), weights, *bias], [y])[0]


@rule(TransposeConvolution)
def _transposed(layer: TransposeConvolution, site: Site) -> Plan:
    """Each of the stride's phases is an ordinary convolution. All are computed as one, and then interleaved."""
    _accept(layer, site)
    if site.inputs[0].rank == 3:
        return _as_image(layer, site)
    (y,), window, groups = site.outputs, layer.window(site.inputs[1].shape), layer.groups
    (down, across), taps = window.strides, [-(-e // s) for e, s in zip(window.extents, window.strides)]
    # The blocks of stride x stride outputs that the result lies in.
    blocks = [range(p[0] // s, -(-(p[0] + n) // s)) for p, s, n in zip(window.padding, window.strides, y.shape[1:3])]
    image = site.inputs[0].shape[1:3]
    padding = tuple((t - 1, max(0, b.stop - n)) for t, b, n in zip(taps, blocks, image))
    accept_window(Window(tuple(taps), (1, 1), padding, (1, 1)), site.inputs[0])

    def build(builder: Builder, inputs: list[Tensor]) -> Tensor:
        x, weights, *bias = inputs
        phased = _phase_weights(builder, weights, window, groups, site)
        for index, values in enumerate(bias):
            spread = BroadcastTo((groups, down * across, y.shape[3] // groups))
            plain = builder.add(Reinterpret(values.dtype), values)
            bias[index] = builder.reshape(builder.add(spread, builder.reshape(plain, (groups, 1, -1))), (-1,))
        skipped = [min(b.start, p[0]) for b, p in zip(blocks, padding)]
        trimmed = tuple((p[0] - skip, p[1]) for p, skip in zip(padding, skipped))
        convolution = Convolution(padding=trimmed, clamp=layer.clamp, groups=groups)
        result = builder.add(convolution, x, phased, *bias, dtype=y.dtype, quantization=y.quantization)
        batch, height, width, _ = result.shape
        result = builder.reshape(result, (batch, height, width, groups, down, across, -1))
        result = builder.transpose(result, (0, 1, 4, 2, 5, 3, 6))
        result = builder.reshape(result, (batch, height * down, width * across, y.shape[3]))
        starts = (p[0] - skip * s for p, skip, s in zip(window.padding, skipped, window.strides))
        return builder.slice(
            result, {axis: range(start, start + y.shape[axis]) for axis, start in enumerate(starts, 1)}
        )

    return Expansion(build)


def _phase_weights(builder: Builder, weights: Tensor, window: Window, groups: int, site: Site) -> Tensor:
    """[group, row phase, column phase, output] by taps, reversed, with zeros where the kernel has no tap."""
    (down, across), outputs = window.strides, weights.shape[0]
    quantization = weights.quantization if site.inputs[0].quantization else None

    def make() -> Array:
        values = weights.value if quantization else decode(weights.value, weights.info)
        height, width = (-(-e // s) for e, s in zip(window.extents, window.strides))
        full = np.empty((outputs, height * down, width * across, weights.shape[3]), values.dtype)
        full[...] = quantization.broadcastable(4)[1] if quantization else 0
        full[:, *(slice(0, extent, step) for extent, step in zip(window.extents, window.dilations))] = values
        split = full.reshape(groups, -1, height, down, width, across, weights.shape[3])[:, :, ::-1, :, ::-1]
        result = split.transpose(0, 3, 5, 1, 2, 4, 6).copy()
        result.shape = -1, height, width, weights.shape[3]
        result.flags.writeable = False
        return result

    if quantization and quantization.axis is not None:
        order = np.repeat(np.arange(outputs).reshape(groups, 1, -1), down * across, axis=1).ravel()
        spread = Quantization(np.array(quantization.scales)[order], np.array(quantization.zero_points)[order], 0)
    key = "phases", window.strides, window.dilations, groups, bool(quantization)
    per_axis = quantization and quantization.axis is not None
    return builder.add_constant(site.shared(key, [weights], make), spread if per_axis else quantization)
