"""The recurrent layers' meanings against ONNX Runtime, and each fast engine against those meanings."""

import numpy as np
import pytest

import ulna
from harness import assert_matches_reference, load_network, random_inputs
from layers.support import assert_all_same, floats, meaning, network_of, onnx_runtime
from ulna import Quantization, TensorInfo
from ulna.layers import Activation, GateCoupling, Gru, Lstm, Rnn

LENGTHS = np.array([5, 2, 0], np.int32)
RELU, SIGMOID = Activation("relu"), Activation("sigmoid")
HIDDEN, CELL = Quantization(1 / 100, -3), Quantization(2**-12)


def float_inputs(layer, time=5, batch=3, width=7, cells=6):
    size = cells - 1 if getattr(layer, "projection", False) else cells
    states = {"hidden": TensorInfo((batch, size)), "cell": TensorInfo((batch, cells))}
    shapes = layer.shapes(batch, width, states) | {"x": (time, batch, width)}
    names = ("x", *layer.states, *layer.parameters)
    arrays = {name: floats(*shapes[name], seed=seed) for seed, name in enumerate(names)}
    for name in {"weights", "recurrent_weights", "projection"} & set(names):
        arrays[name] /= np.sqrt(np.float32(shapes[name][1]))
    return arrays | ({"lengths": LENGTHS} if layer.has_lengths else {})


def quantized(array, quantization, dtype=np.int8):
    scale, zero_point = quantization.broadcastable(array.ndim)
    return (np.rint(array / scale) + zero_point).astype(dtype), quantization


def by_row(matrix):
    return quantized(matrix, Quantization(np.abs(matrix).max(1) / 127, axis=0))


def integer_inputs(layer, real):
    """An LSTM's inputs as a converter would quantise them."""
    stored = real | {"x": quantized(real["x"], Quantization(1 / 110, 9)), "hidden": quantized(real["hidden"], HIDDEN)}
    stored["cell"] = quantized(real["cell"], CELL, np.int16)
    stored |= {name: by_row(real[name]) for name in ("weights", "recurrent_weights", "projection") if name in real}
    for name in {"peephole", "normalization"} & set(real):
        stored[name] = quantized(real[name], Quantization(2**-14), np.int16)
    bias_scale = 2**-24 if layer.normalization else np.array(stored["weights"][1].scales) / 110
    stored["bias"] = np.rint(real["bias"] / bias_scale).astype(np.int32)
    if layer.projection:
        bias_scale = np.array(stored["projection"][1].scales) * layer.unprojected.scale
        stored["projection_bias"] = np.rint(real["projection_bias"] / bias_scale).astype(np.int32)
    return stored


def as_onnx(layer, inputs):
    """ONNX stacks an LSTM's gates as input, output, forget, candidate."""

    def stacked(name, order=(0, 3, 1, 2)):
        parts = np.split(inputs[name], len(order)) if isinstance(layer, Lstm) else None
        return np.concatenate([parts[index] for index in order]) if parts else inputs[name]

    bias = np.concatenate([stacked("bias"), inputs.get("recurrent_bias", 0 * inputs["bias"])])
    parameters = [stacked("weights"), stacked("recurrent_weights"), bias]
    rest = [inputs[name] for name in layer.states] + ([stacked("peephole", (0, 2, 1))] if "peephole" in inputs else [])
    return [inputs["x"], *(p[None] for p in parameters), inputs.get("lengths"), *(array[None] for array in rest)]


ONNX_CASES = [
    (Rnn(), {}),
    (Rnn(activation=RELU, reverse=True), {"activations": ["Relu"], "direction": "reverse"}),
    (Gru(), {}),
    (Gru(linear_before_reset=True, has_lengths=True), {"linear_before_reset": 1}),
    (Gru(gate_clip=0.5, reverse=True), {"clip": 0.5, "direction": "reverse"}),
    (Lstm(), {}),
    (Lstm(peephole=True, gate_clip=0.75), {"clip": 0.75}),
    (Lstm(reverse=True, has_lengths=True), {"direction": "reverse"}),
    (Lstm(coupling=GateCoupling.FORGET_FROM_INPUT), {"input_forget": 1}),
    (Lstm(candidate_activation=RELU, output_activation=SIGMOID), {"activations": ["Sigmoid", "Relu", "Sigmoid"]}),
]
TFLITE_FORMS = [
    Lstm(coupling=GateCoupling.INPUT_FROM_FORGET, peephole=True, cell_clip=0.5),
    Lstm(normalization=True, gate_scales=(2e-4, 3e-4, 2e-4, 1e-4), peephole=True),
    Lstm(projection=True, projection_clip=0.7, unprojected=Quantization(1 / 120, 2)),
]
LAYERS = [layer for layer, _ in ONNX_CASES] + TFLITE_FORMS
LSTMS = [layer for layer in LAYERS if isinstance(layer, Lstm) and layer.candidate_activation != RELU]


@pytest.mark.parametrize(("layer", "attributes"), ONNX_CASES)
def test_meaning(layer, attributes):
    inputs, outputs = float_inputs(layer), 1 + len(layer.states)
    y, *states = onnx_runtime(layer.kind.upper(), as_onnx(layer, inputs), outputs, hidden_size=6, **attributes)
    assert_all_same(meaning(layer, *inputs.values()), [y[:, 0], *(state[0] for state in states)])


@pytest.mark.parametrize("layer", LSTMS)
def test_integer_lstm_follows_the_float_one(layer):
    real = float_inputs(layer, cells=24)
    results = meaning(layer, *integer_inputs(layer, real).values())
    for stored, expected, quantization in zip(results, meaning(layer, *real.values()), (HIDDEN, HIDDEN, CELL)):
        got = (stored.astype(int) - quantization.zero_point) * quantization.scale
        np.testing.assert_allclose(got, expected, atol=2 * HIDDEN.scale)


def with_constant_parameters(layer, inputs):
    def info(x):
        return TensorInfo(x[0].shape, x[0].dtype, x[1]) if isinstance(x, tuple) else TensorInfo(x.shape, x.dtype)

    network = network_of(layer, *(x if name in layer.parameters else info(x) for name, x in inputs.items()))
    return network, random_inputs(network) | ({f"x{len(inputs) - 1}": LENGTHS} if layer.has_lengths else {})


@pytest.mark.parametrize(("width", "cells"), [(7, 6), (33, 67)])
@pytest.mark.parametrize("layer", LAYERS)
def test_float_steps(fast_engine, layer, width, cells):
    network, feeds = with_constant_parameters(layer, float_inputs(layer, width=width, cells=cells))
    assert_matches_reference(network, fast_engine, feeds)


@pytest.mark.parametrize(("time", "batch"), [(1, 1), (30, 1), (2, 9)])
@pytest.mark.parametrize("layer", [Lstm(), Gru()])
def test_hybrid_step(fast_engine, layer, time, batch):
    inputs = float_inputs(layer, time, batch, cells=70)
    inputs |= {name: by_row(inputs[name]) for name in ("weights", "recurrent_weights")}
    assert_matches_reference(with_constant_parameters(layer, inputs)[0], fast_engine)


@pytest.mark.parametrize(("width", "cells"), [(7, 6), (33, 67)])
@pytest.mark.parametrize("layer", LSTMS)
def test_integer_step(fast_engine, layer, width, cells):
    inputs = integer_inputs(layer, float_inputs(layer, width=width, cells=cells))
    network, feeds = with_constant_parameters(layer, inputs)
    assert_matches_reference(network, fast_engine, feeds)


def test_a_length_beyond_the_sequence_is_an_error(engine):
    layer = Gru(has_lengths=True)
    network, feeds = with_constant_parameters(layer, float_inputs(layer, time=4))
    with pytest.raises(ulna.InvalidArgumentError, match="lengths from 0 to 4, found 5"):
        load_network(network, engine).run(feeds)


def test_a_wrong_parameter_is_named():
    inputs = float_inputs(Lstm()) | {"recurrent_weights": floats(24, 5)}
    with pytest.raises(ulna.InvalidArgumentError, match=r"recurrent_weights of shape \[24, 6\]"):
        meaning(Lstm(), *inputs.values())
