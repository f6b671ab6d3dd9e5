"""Reading files: what they declare, where their weights are, and all that is refused."""

import contextlib
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import ulna
from harness import link
from onnx_format.models import floats, parse
from ulna import formats
from ulna.formats.onnx import OnnxSource

WEIGHTS = floats(40, 50)


def linear():
    model = parse("g (float[N, 40] x) => (float[N, 50] y) { product = MatMul(x, w) y = Relu(product) }")
    model.graph.initializer.append(numpy_helper.from_array(WEIGHTS, "w"))
    return model


def assert_is_linear(model):
    x = floats(2, 40)
    np.testing.assert_allclose(ulna.load(model).run(x)["y"], np.maximum(x @ WEIGHTS, 0), atol=1e-4)


def test_declarations_and_metadata():
    model = linear()
    model.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, WEIGHTS.shape))
    model.graph.output[0].type.tensor_type.shape.dim[0].dim_value = -1
    model.producer_name, model.producer_version = "maker", "1.2"
    helper.set_model_props(model, {"labels": "a, b"})
    source = formats.parse(model.SerializeToString())
    assert [(x.name, x.shape) for x in (*source.inputs, *source.outputs)] == [("x", (None, 40)), ("y", (None, 50))]
    assert source.dimension_names == {"x": ("N", None), "w": (None, None), "y": (None, None)}
    assert (source.metadata["producer"], source.properties) == ("maker 1.2", {"labels": "a, b"})


def test_every_tensor_can_be_asked_for():
    x = floats(1, 40)
    results = ulna.load(linear().SerializeToString()).run(x, outputs=["product", "w", "x"])
    for got, expected in zip(results.values(), (x @ WEIGHTS, WEIGHTS, x), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-4)


@pytest.mark.parametrize("node", ["y = Neg(x)", "pairs = Constant<value_ints = [2, -1]>()  y = Reshape(x, pairs)"])
def test_an_output_that_is_only_a_name_gets_its_type(node):
    model = parse(f"g (float[N] x) => (float[] y) {{ shape = Shape(x) {node} }}")
    model.graph.output.add().name = "shape"
    assert [y.dtype for y in ulna.load(model.SerializeToString()).outputs] == [np.float32, np.int64]


@pytest.mark.parametrize("attributes", ["value = float {3}, mark = 1", 'a_mark = "value", value_float = 3.0'])
def test_a_constant_may_carry_the_marks_of_a_tool(attributes):
    model = parse(f"g (float x) => (float y) {{ c = Constant<{attributes}>() y = Mul(x, c) }}")
    assert ulna.load(model.SerializeToString()).run(2.0)["y"] == 6


def test_unsorted_nodes():
    model = linear()
    model.graph.node.reverse()
    assert_is_linear(model.SerializeToString())


def test_weights_are_views_of_the_file_shared_by_all_lowerings():
    data = linear().SerializeToString()
    source = formats.parse(data)
    first, second = (source.lower({"x": (batch, 40)}, outputs=["w"]).outputs["w"].value for batch in (1, 2))
    assert first is second
    assert np.shares_memory(first, np.frombuffer(data, np.uint8))


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("dtype", "? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8".split())  # noqa: SIM905
def test_element_types(dtype, raw):
    values = np.array([[0, 1, 100], [-1, -100, 7]]).astype(dtype)
    code = helper.np_dtype_to_tensor_dtype(values.dtype)
    tensor = helper.make_tensor("w", code, values.shape, values.tobytes() if raw else values, raw)
    graph = helper.make_graph([], "g", [], [helper.make_tensor_value_info("w", code, None)], [tensor])
    np.testing.assert_array_equal(
        ulna.load(helper.make_model(graph).SerializeToString()).run({})["w"], values, strict=True
    )


def test_sparse_and_bfloat16_constants():
    model = parse("g (float[2, 2] x) => (float[2, 2] y) { wide = Cast<to = 1>(narrow) y = Sum(x, sparse, wide) }")
    model.graph.initializer.append(helper.make_tensor("narrow", TensorProto.BFLOAT16, [2], [0.5, -3]))
    values, indices = (
        numpy_helper.from_array(np.float32([10, 20]), "sparse"),
        numpy_helper.from_array(np.array([[0, 1], [1, 0]])),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 2]))
    assert ulna.load(model.SerializeToString()).run(np.zeros((2, 2), np.float32))["y"].tolist() == [
        [0.5, 7],
        [20.5, -3],
    ]


@pytest.mark.parametrize("first", ["", "import onnx"])
def test_onnx_is_not_imported_and_still_can_be(first, tmp_path):
    onnx.save(linear(), tmp_path / "m.onnx")
    script = f"""{first}
import sys, ulna
ulna.load("m.onnx")
assert ("onnx" in sys.modules) == ("google.protobuf" in sys.modules) == {bool(first)}
import copy, onnx
onnx.checker.check_model(copy.deepcopy(onnx.load("m.onnx")))
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.fixture
def external(tmp_path):
    """Saves a model whose weights are said to be where the arguments say."""
    folder = tmp_path / "model"
    (folder / "data").mkdir(parents=True)
    for path in (folder / "data" / "weights", tmp_path / "secret"):
        path.write_bytes(bytes(3) + WEIGHTS.tobytes())

    def save(location, offset=3, **entries):
        if location == "link":
            link(folder / "link", tmp_path / "secret")
        model = linear()
        (tensor,) = model.graph.initializer
        tensor.ClearField("raw_data")
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in {"location": location.format(tmp_path), "offset": offset, **entries}.items():
            tensor.external_data.add(key=key, value=str(value))
        (folder / "m.onnx").write_bytes(model.SerializeToString())
        return folder / "m.onnx"

    return save


def test_external_data(external):
    assert_is_linear(external("data/weights", length=WEIGHTS.nbytes))
    with pytest.raises(ulna.ModelError, match="load the model by its path"):
        ulna.load(external("data/weights").read_bytes())


@pytest.mark.parametrize(
    ("location", "entries", "message"),
    [
        ("../secret", {}, "outside the model's folder"),
        ("{}/secret", {}, "outside the model's folder"),
        ("link", {}, "outside the model's folder"),
        ("missing", {}, "no such file"),
        ("data", {}, "no such file"),
        ("data/weights", {"offset": 4}, "too short"),
        ("data/weights", {"offset": -1}, "too short"),
        ("data/weights", {"length": 8}, "expected 8000 bytes"),
        ("data/weights", {"offset": "x"}, "cannot be read"),
    ],
)
def test_bad_external_data(external, location, entries, message):
    with pytest.raises(ulna.ModelError, match=f"tensor 'w'.*{message}"):
        ulna.load(external(location, **entries))


def test_a_model_and_its_data_may_both_be_links_into_a_store(tmp_path):
    """This is how Hugging Face's cache is laid out."""
    store, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    store.mkdir()
    snapshot.mkdir()
    onnx.save(linear(), store / "1", format="protobuf", save_as_external_data=True, location="m.data")
    (store / "m.data").rename(store / "2")
    link(snapshot / "m.onnx", store / "1")
    link(snapshot / "m.data", store / "2")
    source = OnnxSource((snapshot / "m.onnx").read_bytes(), snapshot, store)
    np.testing.assert_array_equal(source.lower({"x": (1, 40)}, outputs=["w"]).outputs["w"].value, WEIGHTS)


def test_all_that_is_unsupported_is_in_one_message_even_with_open_shapes():
    model = parse("""g (float[N] x, string[1] words, seq(float) items, bool c) => (float[N] y) <int4[1] narrow = {1}> {
        a = Frobnicate(x, words)
        b = Relu<slope = 2.0>(a)
        d = Pad<mode = "mirror">(b, b)
        e = Cast<to = 17>(d)
        f = QuantizeLinear(x, x, narrow)
        y = If(c) <then_branch = t () => (float[N] r) { r = local.Hidden(x) },
                   else_branch = u () => (float[N] r) { r = Frobnicate(x) }>
    }""")
    with pytest.raises(ulna.UnsupportedError) as refusal:
        ulna.load(model.SerializeToString())
    assert str(refusal.value).split("\n  ")[1:] == [
        "element type string (input 'words')",
        "an input of sequence type ('items')",
        "operator 'Frobnicate' (node 'a' and 1 more)",
        "Relu with attribute 'slope' (node 'b')",
        "Pad with attribute 'mode' = 'mirror' (node 'd')",
        "Cast with attribute 'to' = element type float8e4m3fn (node 'e')",
        "QuantizeLinear with element type int4 (node 'f')",
        "operator 'local.Hidden' (node 'r')",
    ]


@pytest.mark.parametrize(
    ("opset", "node", "message"), [(99, "Relu(x)", "opset 99"), (6, "Add<broadcast = 1>(x, x)", "broadcast")]
)
def test_opsets_out_of_range(opset, node, message):
    with pytest.raises(ulna.UnsupportedError, match=message):
        ulna.load(parse(f"g (float[2] x) => (float[2] y) {{ y = {node} }}", opset).SerializeToString())


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Relu(ghost)", "'ghost' is used, but"),
        ("z = Relu(x)", "'y' is used, but"),
        ("a = Relu(y) y = Relu(a)", "depends on its own output"),
        ("y = Relu(x) y = Neg(x)", "'y' is given a value twice"),
        ("y = Add(x)", "input 1 is missing"),
        ('y = Add("", x)', "input 0 is missing"),
        ("y = Concat(x, x)", "attribute 'axis' is missing"),
        ('y = Softmax<axis = "last">(x)', "attribute 'axis': expected int, found str"),
        ("y = Softmax<axis = 5>(x)", "Softmax node 'y': axis 5 is outside"),
        ("y = Conv(x, x)", "Conv node 'y': expected an image"),
        ("y = DepthToSpace<blocksize = 0>(x)", "DepthToSpace node 'y'"),
        ("s = SequenceConstruct(x) y = Relu(s)", "expected 's' to be a tensor"),
        ("y = local.Again(x)", "ULNA_NESTING_LIMIT"),
    ],
)
def test_malformed_graphs(nodes, message):
    function = '<domain: "local", opset_import: ["local": 1]> Again (a) => (b) { b = local.Again(a) }'
    with pytest.raises(ulna.ModelError, match=message):
        ulna.load(parse(f"g (float[2] x) => (float[2] y) {{ {nodes} }}", functions=function).SerializeToString())


@pytest.mark.parametrize(
    ("dims", "message"), [([40, 51], "expected 8160 bytes"), ([-40, -50], "impossible"), ([2**40] * 2, "impossible")]
)
def test_malformed_tensors(dims, message):
    model = linear()
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(ulna.ModelError, match=message):
        ulna.load(model.SerializeToString())


@pytest.mark.parametrize(
    "data", [b"hello, world", b'{"a": 1}', b"\x89PNG\r\n\x1a\n" + bytes(99), bytes(99), b"\xff" * 99]
)
def test_other_files(data):
    with pytest.raises(ulna.ModelError, match="expected a TFLite or ONNX model, found a file that starts with"):
        ulna.load(data)


def test_a_truncated_file_is_called_that():
    with pytest.raises(ulna.ModelError, match="truncated"):
        ulna.load(linear().SerializeToString()[:4000])


def test_damage_anywhere_gives_only_ulna_errors():
    data = parse("""g (float[1, 2, 4, 4] x) => (float[1, 8] y) <float[2, 1, 1, 1] w = {1, 2}, int64[2] s = {1, -1}> {
        a = Conv<group = 2, pads = [0, 0, 0, 0]>(x, w)
        b = MaxPool<kernel_shape = [2, 2], strides = [2, 2], auto_pad = "VALID">(a)
        y = Reshape(b, s)
    }""").SerializeToString()
    loaded = 0
    for index in range(len(data)):
        for damaged in (
            data[:index],
            *(data[:index] + bytes([data[index] ^ bit]) + data[index + 1 :] for bit in (1, 2, 128)),
        ):
            with contextlib.suppress(ulna.Error):
                loaded += bool(ulna.load(damaged, ["CpuRef"]))
    assert 0 < loaded < 3 * len(data)


def test_a_node_that_repeats_another_is_checked_against_its_own_inputs():
    nodes = "a = Concat <axis = 0> (x, x) y = Concat <axis = 0> (a, z)"
    model = parse(f"g (float[1, 2] x, float[1, 3] z) => (float[3, 2] y) {{ {nodes} }}")
    with pytest.raises(ulna.ModelError, match="node 'y'"):
        ulna.load(model.SerializeToString())


def test_random_nodes_that_are_alike_give_different_numbers():
    model = parse("g (float[99] x) => (float[99] a, float[99] b) { a = RandomUniformLike(x) b = RandomUniformLike(x) }")
    a, b = ulna.load(model.SerializeToString()).run(floats(99)).values()
    assert not np.array_equal(a, b)
