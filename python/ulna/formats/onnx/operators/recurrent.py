"""RNN, GRU and LSTM."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from ulna import layers
from ulna.errors import require
from ulna.formats.onnx.operators.quantization import dequantize_linear
from ulna.formats.onnx.scope import Scope
from ulna.formats.onnx.table import Floats, operator
from ulna.graph.nodes import Tensor
from ulna.layers import Activation, GateCoupling

Direction = Literal["forward", "reverse", "bidirectional"]
#: Each activation's function, and the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[str, Floats]] = {
    "relu": ("relu", ()),
    "tanh": ("tanh", ()),
    "sigmoid": ("sigmoid", ()),
    "softplus": ("soft_relu", ()),
    "leakyrelu": ("leaky_relu", (0.01,)),
    "elu": ("elu", (1.0,)),
    "affine": ("linear", (1.0, 0.0)),
    "scaledtanh": ("tanh", (1.0, 1.0)),
    "hardsigmoid": ("hard_sigmoid", (0.2, 0.5)),
}
ActivationName = Literal[
    "Relu",
    "Tanh",
    "Sigmoid",
    "Softplus",
    "LeakyRelu",
    "Elu",
    "Affine",
    "ScaledTanh",
    "HardSigmoid",
    "relu",
    "tanh",
    "sigmoid",
]
Names = tuple[ActivationName, ...]
#: From a direction's index, its activations and the options that all layers take: a layer and its parameters.
Cell = Callable[[int, list[Activation], dict[str, Any]], tuple[layers.Descriptor, list[Tensor]]]


def _activations(names: Sequence[str], alphas: Floats, betas: Floats) -> list[Activation]:
    """The alphas and betas are used up in order, by the activations that take them."""
    supplies = iter(alphas), iter(betas)
    rows = (_ACTIVATIONS[name.lower()] for name in names)
    return [Activation(function, *map(next, supplies, defaults)) for function, defaults in rows]


def _run(
    s: Scope,
    cell: Cell,
    x: Tensor,
    size: int,
    states: Sequence[Tensor | None],
    lengths: Tensor | None,
    activations: list[Activation],
    each: int,
    direction: Direction,
    clip: float,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    """One layer for each direction, with `each` activations."""
    swap = (1, 0, 2) if batch_first else (0, 1, 2)
    x, results = s.transpose(x, swap), []
    for index, reverse in enumerate({"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]):
        options = {"reverse": reverse, "has_lengths": lengths is not None, "gate_clip": clip}
        descriptor, parameters = cell(index, activations[index * each : (index + 1) * each], options)
        initial = [s.take(s.transpose(h, swap), index) if h else s.full((x.shape[1], size), 0, x.dtype) for h in states]
        results.append(s.builder.add_layer(descriptor, [x, *initial, *parameters, *([lengths] if lengths else [])]))
    steps, *lasts = zip(*results)
    y = s.stack(steps, 1)
    return s.move_axis(y, 2, 0) if batch_first else y, *(s.transpose(s.stack(last), swap) for last in lasts)


def _size(recurrent_weights: Tensor, hidden_size: int) -> int:
    size = recurrent_weights.shape[-1]
    require(hidden_size in (0, size), f"hidden_size is {hidden_size}, but the weights are for {size}")
    return size


def _biases(s: Scope, bias: Tensor | None, index: int, weights: Tensor) -> list[Tensor]:
    """The input's and the hidden state's."""
    rows = weights.shape[1]
    return s.split(s.take(bias, index) if bias else s.full((2 * rows,), 0, weights.dtype), (rows, rows), 0)


@operator("RNN", since=7, outputs=2)
def rnn(
    s: Scope,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Names = ("Tanh",) * 2,
    clip: float = math.inf,
    direction: Direction = "forward",
    hidden_size: int = 0,
    layout: bool = False,
) -> tuple[Tensor, ...]:
    def cell(index: int, chosen: list[Activation], options: dict[str, Any]) -> tuple[layers.Rnn, list[Tensor]]:
        parameters = [s.take(w, index), s.take(r, index), s.add(*_biases(s, bias, index, w))]
        return layers.Rnn(activation=chosen[0], **options), parameters

    functions = _activations(activations, activation_alpha, activation_beta)
    return _run(s, cell, x, _size(r, hidden_size), [hidden], lengths, functions, 1, direction, clip, layout)


@operator("GRU", since=7, outputs=2)
def gru(
    s: Scope,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Names = ("Sigmoid", "Tanh") * 2,
    clip: float = math.inf,
    direction: Direction = "forward",
    hidden_size: int = 0,
    layout: bool = False,
    linear_before_reset: bool = False,
) -> tuple[Tensor, ...]:
    def cell(index: int, chosen: list[Activation], options: dict[str, Any]) -> tuple[layers.Gru, list[Tensor]]:
        layer = layers.Gru(
            gate_activation=chosen[0], activation=chosen[1], linear_before_reset=linear_before_reset, **options
        )
        return layer, [s.take(w, index), s.take(r, index), *_biases(s, bias, index, w)]

    functions = _activations(activations, activation_alpha, activation_beta)
    return _run(s, cell, x, _size(r, hidden_size), [hidden], lengths, functions, 2, direction, clip, layout)


@operator("LSTM", "com.microsoft.DynamicQuantizeLSTM", outputs=3)
def lstm(
    s: Scope,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    state: Tensor | None = None,
    peephole: Tensor | None = None,
    w_scale: Tensor | None = None,
    w_zero: Tensor | None = None,
    r_scale: Tensor | None = None,
    r_zero: Tensor | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Names = ("Sigmoid", "Tanh", "Tanh") * 2,
    clip: float = math.inf,
    direction: Direction = "forward",
    hidden_size: int = 0,
    input_forget: bool = False,
    layout: bool = False,
) -> tuple[Tensor, ...]:
    """The quantised form has scales and transposed weights. It runs as a float LSTM of the dequantised weights."""
    if w_scale and r_scale:
        w, r = _dequantized(s, w, w_scale, w_zero), _dequantized(s, r, r_scale, r_zero)
    size = _size(r, hidden_size)

    def reordered(gates: Tensor, order: Sequence[int] = (0, 2, 3, 1)) -> Tensor:
        """ONNX stacks the gates as input, output, forget, candidate."""
        return s.reshape(s.gather(s.reshape(gates, (len(order), size, *gates.shape[1:])), np.array(order)), gates.shape)

    def cell(index: int, chosen: list[Activation], options: dict[str, Any]) -> tuple[layers.Lstm, list[Tensor]]:
        layer = layers.Lstm(
            gate_activation=chosen[0],
            candidate_activation=chosen[1],
            output_activation=chosen[2],
            coupling=GateCoupling.FORGET_FROM_INPUT if input_forget else GateCoupling.NONE,
            peephole=peephole is not None,
            **options,
        )
        parameters = list(map(reordered, (s.take(w, index), s.take(r, index), s.add(*_biases(s, bias, index, w)))))
        return layer, [*parameters, reordered(s.take(peephole, index), (0, 2, 1))] if peephole else parameters

    functions = _activations(activations, activation_alpha, activation_beta)
    return _run(s, cell, x, size, [hidden, state], lengths, functions, 3, direction, clip, layout)


def _dequantized(s: Scope, weights: Tensor, scale: Tensor, zero_point: Tensor | None) -> Tensor:
    shape = (weights.shape[0], 1, -1)
    real = dequantize_linear(s, weights, s.reshape(scale, shape), zero_point and s.reshape(zero_point, shape))
    return s.move_axis(real, 1, 2)
