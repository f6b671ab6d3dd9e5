"""Chooses how each convolution and fully connected layer is computed."""

from ulna.backends.cpu.rules import STORED_TYPES, Choice, Expansion, Site, accept_if, accept_types, rule
from ulna.backends.cpu.tuned.convolution import IntegerSums, constants_of, gemm_recipe
from ulna.backends.cpu.tuned.depthwise import depthwise_recipe
from ulna.backends.cpu.tuned.elementwise import accept_float32
from ulna.backends.cpu.tuned.fused import Ending, Fused
from ulna.backends.cpu.tuned.integer_products import accept_integer_types
from ulna.backends.cpu.tuned.windows import accept_window
from ulna.backends.cpu.tuned.winograd import winograd_recipe
from ulna.backends.cpu.tuned.winograd_line import winograd_line_recipe
from ulna.core.records import replace
from ulna.graph.builder import Builder
from ulna.graph.nodes import Tensor
from ulna.layers import (
    BroadcastTo,
    Convolution,
    DepthwiseConvolution,
    Descriptor,
    FullyConnected,
    TransposeConvolution,
)
from ulna.layers.weighted import Weighted

__all__ = ["IntegerSums"]

# With fewer outputs than this for each channel, vectors are fuller if the input's channels are repeated instead.
_LEAST_GROUPED_MULTIPLIER = 8


def accept_weighted(layer: Weighted, site: Site) -> None:
    constants_of(site)
    x, y = site.inputs[0], site.outputs[0]
    accept_if(isinstance(layer, FullyConnected) or x.rank <= 4, "there is no kernel for volumes")
    if not x.quantization:
        accept_float32(x)
        return
    accept_types(y.dtype in STORED_TYPES or isinstance(layer, IntegerSums), y.dtype)
    accept_integer_types(layer, site)


@rule(Convolution, DepthwiseConvolution, FullyConnected, IntegerSums, Fused)
def _weighted(descriptor: Descriptor, site: Site) -> Choice:
    assert isinstance(descriptor, Weighted | Fused)
    layer, site, ending = Ending.of(descriptor, site)
    accept_weighted(layer, site)
    x, y = site.inputs[0], site.outputs[0]
    if isinstance(layer, Convolution) and x.rank == 3:
        return as_image(layer, site)
    if not isinstance(layer, DepthwiseConvolution):
        direct = gemm_recipe(layer, site, ending)
        if not isinstance(layer, Convolution) or site.inputs[1].shape[1:3] == (1, 1):
            return direct
        return winograd_recipe(layer, site, ending) or winograd_line_recipe(layer, site, ending) or direct
    if x.shape[3] == y.shape[3]:
        return depthwise_recipe(layer, site, ending)
    accept_window(layer.window(site.inputs[1].shape), x.with_shape((*x.shape[:3], y.shape[3])))
    return Expansion(lambda builder, inputs: _without_multiplier(builder, layer, inputs, site))


def as_image(layer: Convolution | TransposeConvolution, site: Site) -> Expansion:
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
