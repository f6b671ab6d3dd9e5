"""Layers after a convolution are put on its channels-last result, where they can be."""

import gc

import numpy as np
import pytest

import ulna
from onnx_format.models import assert_matches_oracle, floats, model_of, parse
from ulna import formats
from ulna.graph.nodes import Layer

# Every axis has one length, so that only the values can show a wrong one.
X = floats(3, 3, 3, 3)
CONSTANTS = {
    "w": floats(3, 3, 1, 1),
    "one": floats(),
    "vector": floats(3, low=1),
    "channels": floats(3, 1, 1),
    "whole_channels": floats(1, 3, 1, 1),
    "rows": floats(3, 1),
    "items": floats(3, 1, 1, 1),
    "planes": floats(3, 3, 3),
    "deep": floats(1, 1, 1, 1, 1),
    "last": np.array([-1]),
    "first_two": np.array([1, 0]),
}
# From `a` to `b`, and whether that needs no transposes.
BETWEEN = {
    "b = Relu(a)": True,
    "b = Sub(one, a)": True,
    "b = Mul(a, channels)": True,
    "b = Sub(whole_channels, a)": True,
    "b = BatchNormalization(a, vector, vector, vector, vector)": True,
    "c = Conv(x, w) b = Sub(a, c)": True,
    "c = GlobalAveragePool(a) b = Mul(c, a)": True,
    "c = Neg(a) b = Concat<axis = -2>(a, c)": True,
    "b = ReduceMax(a, last)": True,
    "c = ReduceSum(a, first_two) b = Add(c, channels)": True,
    "b = Mul(a, vector)": False,
    "b = Mul(a, rows)": False,
    "b = Mul(a, items)": False,
    "b = Mul(a, planes)": False,
    "b = Sub(a, x)": False,
    "b = Concat<axis = 0>(a, x)": False,
    "c = Add(a, deep) b = ReduceMax<keepdims = 0>(c, last)": False,
    "c = ReduceMax<keepdims = 0>(a, last) b = Add(a, c)": False,
}


def between_convolutions(nodes):
    return model_of(f"g (float[N, 3, H, W] x) => (float[] y) {{ a = Conv(x, w) {nodes} y = Conv(b, w) }}", **CONSTANTS)


def lowered(model, **options):
    return formats.parse(model.SerializeToString()).lower({"x": X.shape}, **options)


@pytest.mark.parametrize("nodes", BETWEEN)
def test_agrees_with_onnx_runtime(nodes, engine):
    model = between_convolutions(nodes)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    assert_matches_oracle(model, [{"x": X}], engine)


@pytest.mark.parametrize("nodes", BETWEEN)
def test_which_need_no_transposes(nodes):
    transposes = [
        layer for layer in lowered(between_convolutions(nodes)).layers if layer.descriptor.kind == "Transpose"
    ]
    inner = [layer for layer in transposes if layer.inputs[0].name != "x" and layer.output.name != "y"]
    assert (not inner) == BETWEEN[nodes]


def test_inner_tensors_are_still_channels_first():
    results = ulna.load(between_convolutions("b = Relu(a)").SerializeToString()).run(X, ["a", "b"])
    expected = np.einsum("oi,nihw->nohw", CONSTANTS["w"][..., 0, 0], X)
    np.testing.assert_allclose(results["a"], expected, atol=1e-5)
    np.testing.assert_allclose(results["b"], np.maximum(expected, 0), atol=1e-5)


def test_an_error_has_the_files_shapes():
    model = model_of(
        "g (float[1, 3, 4, 5] x) => (float[] y) { a = Conv(x, w) y = Add(a, c) }", w=CONSTANTS["w"], c=floats(2, 1, 1)
    )
    with pytest.raises(ulna.ModelError, match=r"shapes \[1, 3, 4, 5\] and \[2, 1, 1\] do not broadcast"):
        ulna.load(model.SerializeToString())


def test_a_cut_carries_only_the_image_that_is_read_later(engine):
    model = between_convolutions("c = Relu(a) b = Neg(c) found = NonZero(b)")
    model.graph.output[0].type.tensor_type.ClearField("shape")
    model.graph.output.append(parse("g () => (int64[4, F] found) {}").graph.output[0])
    assert_matches_oracle(model, [{"x": X}], engine)
    cut = lowered(model)
    sources = [cut.network.outputs[name].producer.descriptor.kind for name in cut.carried.values()]
    assert "Convolution" not in sources
    assert "Activation" not in sources


def test_a_trace_leaves_no_layers_to_the_cycle_collector():
    data = between_convolutions(
        "c = BatchNormalization(a, vector, vector, vector, vector) b = Relu(c)"
    ).SerializeToString()
    gc.collect()
    gc.disable()
    try:
        before = sum(type(x) is Layer for x in gc.get_objects())
        ulna.load(data).run(X)
        assert sum(type(x) is Layer for x in gc.get_objects()) == before
    finally:
        gc.enable()
