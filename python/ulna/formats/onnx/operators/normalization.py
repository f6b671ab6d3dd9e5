"""Normalisation. Statistics are always taken in float32 or wider, whatever `stash_type` asks for."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ulna import layers
from ulna.errors import require
from ulna.formats.onnx.images import channels_first, image_behind
from ulna.formats.onnx.operators.reduction import norm
from ulna.formats.onnx.scope import Scope
from ulna.formats.onnx.table import Ints, operator
from ulna.graph.nodes import SMALL_CONSTANT, Tensor
from ulna.layers.base import normalize_axis
from ulna.tensor import DataType

Outputs = tuple[Tensor | None, ...]


def normalize(
    s: Scope, x: Tensor, axes: Ints, epsilon: float, scale: Tensor | None, bias: Tensor | None, centre: bool = True
) -> Tensor:
    scale = scale or s.like(1, x)
    return s.layer(layers.Normalization(axes, epsilon, centre), x, scale, bias or s.full(scale.shape, 0, x.dtype))


def _per_channel(s: Scope, values: Tensor, x: Tensor) -> Tensor:
    return s.reshape(values, values.shape + (1,) * (x.rank - 1 - values.rank))


def _variance(s: Scope, x: Tensor, mean: Tensor, axes: Ints) -> Tensor:
    return s.reduce("mean", s.binary(layers.BinaryOperation.SQUARED_DIFFERENCE, x, mean), axes)


def _as_line(s: Scope, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, epsilon: float) -> Sequence[Tensor]:
    """The factor and the offset. Folding the usual ones layer by layer would take longer than their convolution."""
    if all(
        x.is_constant and x.shape == scale.shape and x.info.size <= SMALL_CONSTANT
        for x in (scale, bias, mean, variance)
    ):
        factors = scale.value / np.sqrt(variance.value + epsilon)
        return s.constant(factors), s.constant(bias.value - mean.value * factors)
    factor = s.div(scale, s.unary("sqrt", s.add(variance, epsilon)))
    return factor, s.sub(bias, s.mul(mean, factor))


@operator("BatchNormalization", since=7, halves=True, outputs=5)
def batch_normalization(
    s: Scope,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: bool = True,
    training_mode: bool = False,
) -> Outputs:
    """Before opset 14, it is the outputs that say whether it uses the batch's own statistics."""
    working = max(x.dtype, scale.dtype, mean.dtype, DataType.FLOAT32)
    y_type, running_type = x.dtype, mean.dtype
    x, scale, bias, mean, variance = map(s.halves.widened, (x, scale, bias, mean, variance))
    running: Sequence[Tensor] = ()
    if training_mode or (s.node.opset < 14 and any(s.node.outputs[1:])):
        axes = (0, *range(2, x.rank)) if spatial else (0,)
        batch_mean = s.reduce("mean", x, axes)
        batch = [s.reshape(s.cast(y, mean.dtype), mean.shape) for y in (batch_mean, _variance(s, x, batch_mean, axes))]
        running = [s.add(s.mul(old, momentum), s.mul(new, 1 - momentum)) for old, new in zip((mean, variance), batch)]
        mean, variance = batch
        running += mean, s.unary("rsqrt", s.add(variance, epsilon))  # ONNX Runtime's saved_var is this
    scale, bias, mean, variance = (s.cast(y, working) for y in (scale, bias, mean, variance))
    factor, offset = (s.cast(y, x.dtype) for y in _as_line(s, scale, bias, mean, variance, epsilon))
    if (image := image_behind(x)) and factor.shape == offset.shape == image.shape[-1:]:
        y = channels_first(s.builder, s.add(s.mul(image, factor), offset), x.info)
    else:
        y = s.add(s.mul(x, _per_channel(s, factor, x)), _per_channel(s, offset, x))
    return s.halves.narrowed(y, y_type), *(s.halves.narrowed(each, running_type) for each in running)


@operator("InstanceNormalization")
def instance_normalization(s: Scope, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return normalize(s, x, tuple(range(2, x.rank)), epsilon, _per_channel(s, scale, x), _per_channel(s, bias, x))


@operator("GroupNormalization")
def group_normalization(
    s: Scope, x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    """Opset 18 has a scale and a bias for each group, and opset 21 for each channel."""
    batch, channels, *image = x.shape
    require(num_groups > 0 and channels % num_groups == 0, f"{channels} channels do not make {num_groups} groups")
    grouped = s.reshape(x, (batch, num_groups, channels // num_groups, math.prod(image)))
    scale, bias = (s.reshape(y, (num_groups, -1, 1)) for y in (scale, bias))
    return s.reshape(normalize(s, grouped, (2, 3), epsilon, scale, bias), x.shape)


def _axes_from(axis: int, x: Tensor) -> Ints:
    return tuple(range(normalize_axis(axis, x.rank), x.rank))


@operator("LayerNormalization", halves=True, outputs=3)
def layer_normalization(
    s: Scope,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> Outputs:
    axes, wide = _axes_from(axis, x), s.halves.widened
    y = s.halves.narrowed(normalize(s, wide(x), axes, epsilon, wide(scale), bias and wide(bias)), x.dtype)
    if not any(s.node.outputs[1:]):
        return (y,)
    x = s.cast(wide(x), DataType.FLOAT32)
    mean = s.reduce("mean", x, axes)
    return y, mean, s.unary("rsqrt", s.add(_variance(s, x, mean, axes), epsilon))


@operator("RMSNormalization", "SimplifiedLayerNormalization", halves=True)
def rms_normalization(
    s: Scope, x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    x, factors = s.halves.widened(x), s.halves.widened(scale)
    y = normalize(s, x, _axes_from(axis, x), epsilon, factors, None, centre=False)
    return s.halves.narrowed(s.cast(y, factors.dtype), scale.dtype)


@operator("MeanVarianceNormalization")
def mean_variance_by_flags(
    s: Scope, x: Tensor, *, across_channels: bool = False, normalize_variance: bool = True
) -> Tensor:
    axes = (0, *range(1 if across_channels else 2, x.rank))
    return mean_variance_normalization(s, x, axes=axes) if normalize_variance else s.sub(x, s.reduce("mean", x, axes))


@operator("MeanVarianceNormalization", since=9)
def mean_variance_normalization(s: Scope, x: Tensor, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    mean = s.reduce("mean", x, axes)
    return s.div(s.sub(x, mean), s.add(s.unary("sqrt", _variance(s, x, mean, axes)), epsilon))


@operator("LpNormalization")
def lp_normalization(s: Scope, x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    length = norm(s, x, p, (axis,))
    return s.div(x, s.select(s.compare(length, "equal", 0), 1, length))


@operator("LRN")
def local_response_normalization(
    s: Scope, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    descriptor = layers.LocalResponseNormalization((size - 1) // 2, size // 2, bias, alpha / size, beta)
    return s.move_axis(s.layer(descriptor, s.move_axis(x, 1, -1)), -1, 1)
