"""Block-quantised weights: their values, their bits and their memory."""

import gc
import tracemalloc
from unittest import mock

import numpy as np
import onnx
import pytest
from onnx import helper

import ulna
from harness import REFERENCE, assert_same, load_model
from onnx_format.models import bytes_of, case, const, floats, integers, model_of, oracle
from ulna.backends import Support, backend_registry
from ulna.backends.reference import RefBackend
from ulna.compiler import Tracer
from ulna.core import machine
from ulna.internals import Internals

INT4, UINT4 = map(helper.tensor_dtype_to_np_dtype, (onnx.TensorProto.INT4, onnx.TensorProto.UINT4))


def product(channels, depth, bits=4, block_size=32, level=0, zero_points=None):
    """A MatMulNBits with a bias, for any number of rows."""
    blocks = -(-depth // block_size)
    constants = {
        "w": bytes_of(np.uint8, channels, blocks, block_size * bits // 8),
        "s": floats(channels * blocks) / 2**bits,
        "b": floats(channels),
    }
    if zero_points == "packed":
        constants["z"] = bytes_of(np.uint8, channels * -(-blocks * bits // 8))
    elif zero_points:
        constants["z"] = floats(channels * blocks, low=0, high=2**bits - 1)
    attributes = f"K={depth}, N={channels}, bits={bits}, block_size={block_size}, accuracy_level={level}"
    node = f'y = com.microsoft.MatMulNBits<{attributes}>(x, w, s, {"z" if zero_points else chr(34) * 2}, "", b)'
    return model_of(f"g (float[rows, {depth}] x) => (float[rows, {channels}] y) {{ {node} }}", **constants)


def kinds(model):
    return [layer.kind for layer in model.placement]


FORMS = [(4, 32, None), (4, 16, "packed"), (4, 128, "float"), (8, 32, None), (8, 16, "packed")]


@pytest.mark.parametrize(("bits", "block_size", "zero_points"), FORMS)
def test_float_rows_match_onnx_runtime(bits, block_size, zero_points, engine):
    proto = product(70, 150, bits, block_size, 0, zero_points)
    model, session = load_model(proto.SerializeToString(), engine, fallback=False), oracle(proto)
    for x in (floats(1, 150), floats(9, 150), floats(0, 150)):
        assert_same(model.run(x)["y"], session.run(None, {"x": x})[0])
    assert kinds(model) == ["BlockProduct"]


@pytest.mark.parametrize(("bits", "block_size", "zero_points"), FORMS)
def test_level_4_rounds_each_group_of_inputs(bits, block_size, zero_points, engine):
    proto = product(70, 160, bits, block_size, 4, zero_points)
    model = load_model(proto.SerializeToString(), engine, fallback=False)
    next(a for a in proto.graph.node[0].attribute if a.name == "accuracy_level").i = 0
    steps = integers(67, 160 // min(block_size, 32), min(block_size, 32), low=-126, high=126).astype(np.float32)
    steps[..., 5] = -127
    scales, errors = floats(*steps.shape[:2], 1) / 127, floats(*steps.shape, low=-0.4, high=0.4) * (steps != -127)
    exact, rough = ((x * scales).reshape(67, 160) for x in (steps, steps + errors))
    assert_same(model.run(rough)["y"], oracle(proto).run(None, {"x": exact})[0])


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize(("bits", "block_size", "zero_points"), [(4, 32, None), (8, 16, "packed")])
def test_a_row_has_the_same_bits_among_any_rows_and_threads(bits, block_size, zero_points, level, fast_engine):
    data, x = product(277, 200, bits, block_size, level, zero_points).SerializeToString(), floats(261, 200)
    x[4, 7], x[6, 9], x[8] = np.nan, np.inf, 1e-40
    with mock.patch.object(machine, "usable_cores", return_value=3):
        one, three = (load_model(data, fast_engine, threads=threads) for threads in (1, 3))
    assert three.threads == 3
    alone = np.concatenate([one.run(row[None])["y"] for row in x])
    assert np.flatnonzero(~np.isfinite(alone).all(1)).tolist() == [4, 6]
    for rows in (1, 2, 3, 8, 9, 65, 261):
        for model in (one, three):
            assert np.array_equal(model.run(x[-rows:])["y"], alone[-rows:], equal_nan=True), (rows, model.threads)


@pytest.mark.parametrize("rows", [1, 20])
def test_a_code_at_its_zero_point_is_exactly_zero(rows, engine):
    constants = {"w": np.full((3, 1, 16), 0x33, np.uint8), "s": floats(3) / 7, "z": np.full(3, 3, np.uint8)}
    node = "y = com.microsoft.MatMulNBits<K=32, N=3, bits=4, block_size=32>(x, w, s, z)"
    proto = model_of(f"g (float[{rows}, 32] x) => (float[{rows}, 3] y) {{ {node} }}", **constants)
    assert not load_model(proto.SerializeToString(), engine).run(floats(rows, 32))["y"].any()


@pytest.mark.parametrize("threads", [1, 2])
def test_products_of_one_input_are_one_step_with_the_same_bits(threads, fast_engine):
    forms = [(70, None), (16, None), (200, "packed"), (33, None), (48, None), (5, None)]
    parts = [product(channels, 96, level=4, zero_points=zero_points) for channels, zero_points in forms]
    whole = onnx.ModelProto()
    whole.CopyFrom(parts[0])
    for number, part in enumerate(parts[1:]):
        renamed = onnx.compose.add_prefix_graph(part.graph, f"{number}_", rename_inputs=False)
        renamed.node[0].input[0] = "x"
        for field in ("node", "initializer", "output"):
            getattr(whole.graph, field).extend(getattr(renamed, field))
    model, *alone = (load_model(x.SerializeToString(), fast_engine, threads=threads) for x in (whole, *parts))
    for rows in (3, 1, 70):
        x = floats(rows, 96)
        for y, part in zip(model.run(x).values(), alone, strict=True):
            np.testing.assert_array_equal(y, part.run(x)["y"])
    assert len(Internals(model).latest()[0].steps) == 3


def test_the_rows_stay_open():
    model = ulna.load(product(16, 32, level=4).SerializeToString())
    with mock.patch.object(Tracer, "_variant", autospec=True, side_effect=Tracer._variant) as traces:
        for rows in (5, 2, 3, 70, 300):
            model.run(floats(rows, 32))
    assert traces.call_count == 1


@pytest.mark.parametrize(
    ("dtype", "axis", "has_zero_points", "nodes"),
    [
        (INT4, 0, False, "y = MatMul(x, w)"),
        (UINT4, 0, False, "y = Gemm<alpha=0.5, beta=2.0>(x, w, c)"),
        (INT4, 1, True, "y = Gemm<transB=1>(x, w)"),
        (np.int8, 1, False, "t = Transpose(w) y = MatMul(x, t)"),
        (np.int8, 0, True, "y = MatMul(x, w)"),
        (np.uint8, 0, True, "y = MatMul(x, w)"),
        (UINT4, 1, True, "y = Gather(w, i)"),
        (INT4, 1, False, "y = MatMul(x, w)"),  # blocks across the channels, which are expanded
    ],
)
def test_blocked_dequantize_linear(dtype, axis, has_zero_points, nodes, engine):
    shape = (41, 2) if axis else (2, 41)
    constants = {"q": bytes_of(np.uint8, 41, 41).astype(dtype), "s": floats(*shape) / 16, "c": floats(41)}
    constants |= {"z": bytes_of(np.uint8, *shape).astype(dtype)} if has_zero_points else {}
    weights = f"w = DequantizeLinear<axis={axis}, block_size=32>(q, s{', z' * has_zero_points})"
    proto = model_of(f"g (float[3, 41] x, int64[3] i) => (float[3, 41] y) {{ {weights} {nodes} }}", **constants)
    model, feed = load_model(proto.SerializeToString(), engine), {"x": floats(3, 41), "i": np.array([40, -2, 0])}
    assert_same(model.run(feed)["y"], oracle(proto).run(None, feed)[0])
    assert kinds(model)[0].startswith("Block") == ((axis, nodes) != (1, "y = MatMul(x, w)"))
    stored = model.run(feed, ["q", "s"])
    assert np.array_equal(stored["q"], constants["q"].astype(int))
    assert np.array_equal(stored["s"], constants["s"])
    if "Gather" in nodes:
        with pytest.raises(ulna.InvalidArgumentError, match="index 41 is outside an axis of length 41"):
            model.run(feed | {"i": np.array([0, 41, 0])})


def gathers():
    name, indices = "com.microsoft.GatherBlockQuantized", np.array([[18, -19], [0, 7]])
    for dtype in (INT4, UINT4):
        for zero_points in (None, const(bytes_of(np.uint8, 19, 3).astype(dtype))):
            table = const(bytes_of(np.uint8, 19, 40).astype(dtype))
            yield case(name, table, indices, const(floats(19, 3)), zero_points, block_size=16)
    table, scales = const(bytes_of(np.uint8, 19, 32)), const(floats(19, 2, dtype=np.float16))
    yield case(name, table, indices.astype(np.int32), scales, block_size=32, tolerance=1e-3)


@pytest.mark.parametrize("example", [*gathers()], ids=str)
def test_gathers_match_onnx_runtime(example, engine):
    example.check(engine)


@pytest.mark.parametrize("is_external", [False, True])
def test_tied_weights_are_held_once_and_never_as_floats(is_external, tmp_path, monkeypatch):
    """One table is gathered from, and multiplied by in both branches. The scales fit float16."""
    for module in ("ulna.formats", "ulna.formats.onnx.storage"):
        monkeypatch.setattr(f"{module}.LEAST_OPEN_BYTES", 0)
    multiply = "com.microsoft.MatMulNBits<K=512, N=4096, block_size=32, accuracy_level=4>"
    graph = f"""g (int64[rows] ids, bool flag) => (float[rows, 4096] y) {{
        table = Reshape(w, shape)
        x = com.microsoft.GatherBlockQuantized<block_size=32>(table, ids, s)
        y = If(flag) <
            then_branch = a () => (float[rows, 4096] p) {{ p = {multiply}(x, w, s, "", "", b) }},
            else_branch = b () => (float[rows, 4096] q) {{ q = {multiply}(x, w, s) }}
        >
    }}"""
    codes, scales = bytes_of(np.uint8, 4096, 16, 16), floats(4096, 16, dtype=np.float16).astype(np.float32) * 2
    proto = model_of(graph, w=codes, s=scales, b=floats(4096), shape=np.array([4096, 256]))
    feeds = [{"ids": np.array(ids), "flag": np.array(len(ids) > 1)} for ids in ([5], [4095, 0, -4097])]
    expected = [load_model(proto.SerializeToString(), REFERENCE).run(feed)["y"] for feed in feeds]
    assert np.array_equal(expected[1][2], onnx.numpy_helper.to_array(proto.graph.initializer[2]))
    onnx.save(proto, path := tmp_path / "tied.onnx", save_as_external_data=is_external)
    ulna.load(path).run(feeds[0])  # for its imports

    tracemalloc.start()
    try:
        model = ulna.load(path)
        for feed, wanted in zip(feeds, expected):
            assert_same(model.run(feed)["y"], wanted)
        gc.collect()
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < codes.nbytes + scales.nbytes + 100_000
    assert peak < 3 * codes.nbytes
    # Nor are the file's own pages kept, which tracemalloc does not see.
    assert [stored._latest() for stored in model._source._storage._stored] == [None, None]


def test_weights_that_do_not_fit_are_refused():
    example = case("com.microsoft.MatMulNBits", floats(1, 32), const(bytes_of(np.uint8, 4, 2, 16)), const(floats(8)))
    for attributes, message in [({"K": 64, "N": 4}, "do not fit an input"), ({"K": 32, "N": 3}, "MatMulNBits node")]:
        example.attributes = attributes | {"block_size": 32}
        with pytest.raises(ulna.ModelError, match=message):
            ulna.load(example.model([floats(1, 4)]).SerializeToString())


def test_a_preferred_backend_that_takes_only_float_products_gets_float_weights(monkeypatch):
    class OnlyFloats(RefBackend):
        id = "OnlyFloats"

        def supports(self, layer):
            return Support(isinstance(layer.descriptor, ulna.layers.FullyConnected), "not a float product")

    monkeypatch.setitem(backend_registry._backends, "OnlyFloats", OnlyFloats())
    proto, x = product(5, 40, zero_points="packed"), floats(2, 40)
    for backends, kind in [(["OnlyFloats", "CpuAcc"], "FullyConnected"), (["CpuRef", "OnlyFloats"], "BlockProduct")]:
        model = ulna.load(proto.SerializeToString(), backends)
        assert_same(model.run(x)["y"], oracle(proto).run(None, {"x": x})[0])
        assert [(layer.kind, layer.backend) for layer in model.placement] == [(kind, backends[0])]
