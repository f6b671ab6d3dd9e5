"""Convolutions."""

from typing import Any, Literal

from ulna import layers
from ulna.core.dims import maximum, minimum, recalled
from ulna.core.spans import Span
from ulna.errors import InvalidArgumentError, require
from ulna.formats.onnx.operators.windows import AutoPad, Layout, pairs, window_of
from ulna.formats.onnx.scope import Scope
from ulna.formats.onnx.table import Ints, operator
from ulna.graph.nodes import Tensor
from ulna.layers.window import Window

_OUTPUTS_LAST = layers.Transpose((1, 2, 3, 0))


def kernel_of(x: Tensor, weights: Tensor, kernel_shape: Ints) -> Ints:
    require(x.rank == weights.rank >= 3, "expected an image and weights of one rank, 3 or more")
    if kernel_shape not in ((), weights.shape[2:]):
        raise InvalidArgumentError(f"kernel_shape is {list(kernel_shape)}, but the weights are {weights.info}")
    return weights.shape[2:]


@recalled
def _descriptor(x: Ints, weights: Ints, window: Window, groups: int, exact: bool) -> layers.Descriptor:
    if not all(window.output_size(x[2:])):
        raise InvalidArgumentError(f"a window of {list(window.extents)} does not fit an image of {list(x[2:])}")
    window = Layout.window(window)
    geometry = window.strides, window.padding, window.dilations
    if len(x) <= 4 and groups == x[1] > 1 and weights[1] == 1:
        return layers.DepthwiseConvolution(*geometry)
    return layers.Convolution(*geometry, groups=groups, exact=exact)


def convolve(
    s: Scope,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    window: Window,
    groups: int,
    exact: bool = False,
    **output: Any,
) -> Tensor:
    layout, descriptor = Layout(s, x.rank - 2), _descriptor(x.shape, weights.shape, window, groups, exact)
    if type(descriptor) is layers.DepthwiseConvolution:
        weights = s.builder.add(_OUTPUTS_LAST, s.unsqueeze(weights, 2) if x.rank == 3 else weights)
    else:
        weights = layout.enter(weights)
    return layout.leave(s.builder.add(descriptor, layout.enter(x), weights, *([bias] if bias else []), **output))


@operator("Conv")
def conv(
    s: Scope,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    window = window_of(x.shape[2:], kernel_of(x, weights, kernel_shape), strides, pads, dilations, auto_pad)
    return convolve(s, x, weights, bias, window, group)


@operator("ConvTranspose")
def conv_transpose(
    s: Scope,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    kernel, image = kernel_of(x, weights, kernel_shape), x.shape[2:]
    rank = len(kernel)
    window = Window.checked(kernel, strides, () if auto_pad == "VALID" else pairs(pads, rank), dilations)
    extra, padding = output_padding or (0,) * rank, window.padding
    if output_shape or auto_pad.startswith("SAME"):
        full = layers.TransposeConvolution(output_padding=extra).full_size(image, window)
        same = tuple(minimum(size * stride, most) for size, stride, most in zip(image, window.strides, full))
        excess = [size - wanted for size, wanted in zip(full, output_shape[-rank:] or same, strict=True)]
        extra = tuple(more + maximum(0, -total) for more, total in zip(extra, excess))
        halves = [(maximum(0, total) // 2, (maximum(0, total) + 1) // 2) for total in excess]
        padding = tuple((small, large) if auto_pad == "SAME_UPPER" else (large, small) for small, large in halves)

    require(group > 0 and weights.shape[0] % group == 0, f"the weights do not divide into {group} groups")
    inputs, outputs = weights.shape[0] // group, weights.shape[1]
    grouped = s.move_axis(s.reshape(weights, (group, inputs, outputs, *kernel)), 1, -1)
    layout = Layout(s, rank)
    window = layout.window(Window(kernel, window.strides, padding, window.dilations))
    weights = s.reshape(grouped, (group * outputs, *window.kernel, inputs))
    descriptor = layers.TransposeConvolution(
        window.strides,
        window.padding,
        window.dilations,
        groups=group,
        output_padding=(0, *extra) if rank == 1 else extra,
    )
    return layout.leave(s.layer(descriptor, layout.enter(x), weights, *([bias] if bias else [])))


@operator("CausalConvWithState", outputs=2)
def causal_conv_with_state(
    s: Scope,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    activation: Literal["none", "silu", "swish"] = "none",
    dilation: int = 1,
) -> tuple[Tensor, Tensor]:
    (_, channels, length), window = x.shape, Window.checked(kernel_of(x, weights, ()), (), (), (dilation,))
    history = window.extents[0] - 1
    signal = s.concat([past, x], 2) if past else s.pad(x, {2: (history, 0)})
    require(signal.shape[2] == history + length, f"expected a past of length {history}")
    y = convolve(s, signal, weights, bias, window, channels) if length else x
    return y if activation == "none" else s.activation("silu", y), s.slice(
        signal, {2: Span.between(length, length + history)}
    )
