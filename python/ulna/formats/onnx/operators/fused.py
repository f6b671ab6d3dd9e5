"""ONNX Runtime's fused operators, spelled out again. The optimiser and the backends fuse in their own way."""

from typing import Literal

import numpy as np

from ulna import layers
from ulna.errors import require
from ulna.formats.onnx.operators.convolution import conv
from ulna.formats.onnx.operators.matrices import gemm
from ulna.formats.onnx.operators.normalization import normalize
from ulna.formats.onnx.operators.quantization import dequantize_linear, dynamic_quantize_linear, matmul_integer
from ulna.formats.onnx.operators.windows import AutoPad
from ulna.formats.onnx.scope import Scope
from ulna.formats.onnx.table import Floats, Ints, operator
from ulna.graph.nodes import Tensor
from ulna.layers import BinaryOperation
from ulna.tensor import DataType

ActivationName = Literal["Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "Clip"]
_ACTIVATIONS = {"LeakyRelu": "leaky_relu", "HardSigmoid": "hard_sigmoid"}


def _activated(s: Scope, x: Tensor, name: ActivationName | None, parameters: Floats) -> Tensor:
    if name == "Clip":
        return s.activation("bounded_relu", x, parameters[1], parameters[0])
    if name in _ACTIVATIONS:
        return s.activation(_ACTIVATIONS[name], x, *parameters[:2])
    return s.activation(name.lower(), x) if name else x


@operator("com.microsoft.FusedConv")
def fused_conv(
    s: Scope,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: ActivationName | None = None,
    activation_params: Floats = (),
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    y = conv(
        s,
        x,
        weights,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return _activated(s, s.add(y, residual), activation, activation_params)


@operator("com.microsoft.FusedGemm")
def fused_gemm(
    s: Scope,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: ActivationName | None = None,
    activation_alpha: float | None = None,
    activation_beta: float = 0.5,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
) -> Tensor:
    if activation_alpha is None:
        activation_alpha = 0.01 if activation == "LeakyRelu" else 0.2
    y = gemm(s, a, b, c, alpha=alpha, beta=beta, trans_a=trans_a, trans_b=trans_b)
    return _activated(s, y, activation, (activation_alpha, activation_beta))


@operator("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def fused_matmul(
    s: Scope,
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
    trans_batch_a: bool = False,
    trans_batch_b: bool = False,
) -> Tensor:
    def arranged(x: Tensor, rows_first: bool, transposed: bool) -> Tensor:
        x = s.move_axis(x, 0, -2) if rows_first else x
        return s.move_axis(x, -1, -2) if transposed and x.rank > 1 else x

    return s.mul(s.matmul(arranged(a, trans_batch_a, trans_a), arranged(b, trans_batch_b, trans_b)), alpha)


@operator("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(
    s: Scope,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    sums = s.cast(matmul_integer(s, a, b, a_zero, b_zero), DataType.FLOAT32)
    scale = s.mul(s.cast(a_scale, sums.dtype), s.cast(b_scale, sums.dtype))
    return s.add(s.cast(s.mul(sums, scale), a_scale.dtype), bias)


@operator("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    s: Scope, a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    a, a_scale, a_zero = dynamic_quantize_linear(s, a)
    return matmul_integer_to_float(s, a, b, a_scale, b_scale, a_zero, b_zero, bias)


def _unpacked(s: Scope, packed: Tensor, bits: int, count: int) -> Tensor:
    """The first `count` fields of each row of bytes, lowest bits first."""
    require(packed.dtype == DataType.UINT8, f"expected packed bytes, found {packed.info}")
    fields = s.both(s.binary(BinaryOperation.SHIFT_RIGHT, s.unsqueeze(packed, -1), np.arange(0, 8, bits)), 2**bits - 1)
    return s.slice(s.reshape(fields, (*packed.shape[:-1], packed.shape[-1] * 8 // bits)), {-1: range(count)})


def _dequantized_rows(
    s: Scope, packed: Tensor, scales: Tensor, zero_points: Tensor | None, bits: int, block_size: int, width: int
) -> Tensor:
    if not zero_points:
        zero_points = s.constant(2 ** (bits - 1))
    elif zero_points.dtype == DataType.UINT8:
        zero_points = _unpacked(s, zero_points, bits, scales.shape[-1])
    return dequantize_linear(s, _unpacked(s, packed, bits, width), scales, zero_points, axis=-1, block_size=block_size)


@operator("com.microsoft.MatMulNBits")
def matmul_n_bits(
    s: Scope,
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    g_idx: None = None,
    bias: Tensor | None = None,
    *,
    block_size: int,
    k: int,
    n: int,
    accuracy_level: int = 0,
    bits: Literal[2, 4, 8] = 4,
    weight_prepacked: Literal[0] = 0,
) -> Tensor:
    """The weights are expanded to floats, which meets every `accuracy_level`."""
    rows = s.reshape(packed, (n, -1)), s.reshape(scales, (n, -1)), zero_points and s.reshape(zero_points, (n, -1))
    weights = _dequantized_rows(s, *rows, bits, block_size, k)
    return s.layer(layers.FullyConnected(), x, weights, *([bias] if bias else []))


@operator("com.microsoft.GatherBlockQuantized")
def gather_block_quantized(
    s: Scope,
    packed: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: Literal[2, 4, 8] = 4,
    block_size: int = 128,
    gather_axis: Literal[0] = 0,
    quantize_axis: Literal[1, -1] = 1,
) -> Tensor:
    require(packed.rank == 2, "expected a table of rank 2")
    rows = s.gather(packed, indices), s.gather(scales, indices), zero_points and s.gather(zero_points, indices)
    return _dequantized_rows(s, *rows, bits, block_size, packed.shape[1] * 8 // bits)


@operator("com.microsoft.SkipLayerNormalization", outputs=4)
def skip_layer_normalization(
    s: Scope,
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor | None, ...]:
    """The two outputs in the middle are for training, and ONNX Runtime does not compute them either."""
    total = s.add(s.add(x, bias), skip)
    centre = "Simplified" not in s.node.op_type
    return normalize(s, total, (total.rank - 1,), epsilon, scale, shift, centre), None, None, total


@operator("com.microsoft.SkipSimplifiedLayerNormalization", outputs=4)
def skip_rms_normalization(
    s: Scope, x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor | None, ...]:
    return skip_layer_normalization(s, x, skip, scale, None, bias, epsilon=epsilon)


@operator("com.microsoft.EmbedLayerNormalization", outputs=3)
def embed_layer_normalization(
    s: Scope,
    tokens: Tensor,
    segments: Tensor | None,
    token_table: Tensor,
    position_table: Tensor,
    segment_table: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    total = s.add(s.gather(token_table, tokens), s.gather(position_table, positions or np.arange(tokens.shape[1])))
    if segments and segment_table:
        total = s.add(total, s.gather(segment_table, segments))
    lengths = s.reduce("sum", mask, (1,), keep_dims=False) if mask else s.full(tokens.shape[:1], 0, DataType.INT32)
    return normalize(s, total, (2,), epsilon, scale, shift), lengths, total
