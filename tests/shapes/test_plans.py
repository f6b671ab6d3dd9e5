"""Whole models whose shapes change: how often they are traced, and that no shape depends on those before it."""

import itertools
import threading
from random import Random
from unittest import mock

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter as LiteRT
from onnx import numpy_helper

import ulna
from harness import assert_same, public_model, random_array
from onnx_format.models import floats, oracle, parse
from shapes.growing import counting_traces
from tflite_writer import SAME, Graph, LiteRt, write
from ulna import Quantization, TensorInfo, _native, tools
from ulna.compat.tflite import Interpreter
from ulna.compiler import Tracer
from ulna.core.machine import Target
from ulna.internals import Internals
from ulna.plans.encoding import encode
from ulna.plans.specs import Place, ProgramSpec, Register, StepSpec
from ulna.tools.views import view_of


@pytest.fixture
def traces():
    """The variants that are traced during the test."""
    with counting_traces() as variants:
        yield variants


def with_weights(text, **weights):
    model = parse(text)
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def load(model, **options):
    return ulna.load(model.SerializeToString(), ["CpuAcc"], **options)


ENCODER = with_weights(
    """g (int64[batch, length] ids, float[batch, length] mask) => (float[batch, 32] y) {
        zero = Constant<value_int = 0>()  one = Constant<value_int = 1>()
        heads = Constant<value_ints = [0, 0, 4, 8]>()  middle = Constant<value_ints = [1, 2]>()
        shape = Shape(ids)  length = Gather(shape, one)  places = Range(zero, length, one)
        a = Gather(words, ids)  b = Gather(positions, places)  c = Add(a, b)
        x = LayerNormalization(c, gain)  p = MatMul(x, w)  split = Reshape(p, heads)
        q = Transpose<perm = [0, 2, 1, 3]>(split)  k = Transpose<perm = [0, 2, 3, 1]>(split)
        scores = MatMul(q, k)  bias = Unsqueeze(mask, middle)  masked = Add(scores, bias)
        weights = Softmax(masked)  mixed = MatMul(weights, q)  joined = Transpose<perm = [0, 2, 1, 3]>(mixed)
        like = Shape(x)  rows = Reshape(joined, like)  axes = Constant<value_ints = [1]>()
        y = ReduceMean<keepdims = 0>(rows, axes)
    }""",
    words=floats(50, 32),
    positions=floats(200, 32),
    gain=floats(32),
    w=floats(32, 32) / 8,
)
SEGMENTER = with_weights(
    """g (float[batch, 3, height, width] x) => (float[batch, 16, height, width] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, first)  b = Relu(a)
        c = Conv<pads = [1, 1, 1, 1], strides = [2, 2], group = 16>(b, depthwise)
        d = Conv<pads = [1, 1, 1, 1]>(c, second)  pooled = GlobalAveragePool(d)  gate = Sigmoid(pooled)
        e = Mul(d, gate)  sizes = Shape(b)  larger = Resize<mode = "linear">(e, , , sizes)  y = Add(larger, b)
    }""",
    first=floats(16, 3, 3, 3),
    depthwise=floats(16, 1, 3, 3),
    second=floats(16, 16, 3, 3) / 8,
)
DECODER_STEP = with_weights(
    """g (float[1, 8] x, float[seen, 8] past) => (float[1, 8] y, float[total, 8] present) {
        key = MatMul(x, w)  present = Concat<axis = 0>(past, key)  keys = Transpose(present)
        scores = MatMul(x, keys)  weights = Softmax(scores)  y = MatMul(weights, present)
    }""",
    w=floats(8, 8),
)
DETECTOR = parse(
    """g (float[n] x) => (float[m] y) {
        zero = Constant<value_float = 0.0>()  kept = Greater(x, zero)  found = Compress(x, kept)  y = Sqrt(found)
    }"""
)
SPEAKER = parse(
    """g (float[n] x) => (float[m, n] y) {
        lengths = Abs(x)  total = ReduceSum(lengths)  frames = Cast<to = 7>(total)  width = Shape(x)
        shape = Concat<axis = 0>(frames, width)  wide = Expand(x, shape)  y = Tanh(wide)
    }"""
)
BRANCHES = parse(
    """g (float[n, 4] x) => (float[n, 4] y) {
        total = ReduceSum<keepdims = 0>(x)  zero = Constant<value_float = 0.0>()  positive = Greater(total, zero)
        trips = Constant<value_int = 3>()
        chosen = If(positive) <
            then_branch = a () => (float[n, 4] r) { r = Relu(x) }, else_branch = b () => (float[n, 4] s) { s = Neg(x) }>
        y = Loop(trips, , chosen) <
            body = c (int64 i, bool on, float[n, 4] v) => (bool more, float[n, 4] u) {
                more = Identity(on)  t = Softmax<axis = 0>(v)  u = Add(t, x)
            }>
    }"""
)
DYNAMIC = with_weights(
    """g (float[n, 24] x) => (float[n, 40] y) {
        q, scale, zero = DynamicQuantizeLinear(x)  sums = MatMulInteger(q, w, zero)
        real = Cast<to = 1>(sums)  y = Mul(real, scale)
    }""",
    w=floats(24, 40, low=-60, high=60, dtype=np.int8),
)
QDQ = with_weights(
    """g (float[1, 8, height, width] x) => (float[1, 8, height, width] y) {
        scale = Constant<value_float = 0.015625>()  step = Constant<value_float = 0.25>()
        q = QuantizeLinear(x, scale, zero)  a = DequantizeLinear(q, scale, zero)  b = DequantizeLinear(w, scale, zero)
        c = Conv<pads = [1, 1, 1, 1]>(a, b)  d = QuantizeLinear(c, step, zero)  y = DequantizeLinear(d, step, zero)
    }""",
    w=floats(8, 8, 3, 3, low=-60, high=60, dtype=np.int8),
    zero=np.array(0, np.int8),
)


def sentences(batch, length):
    return {"ids": np.arange(batch * length).reshape(batch, length) % 50, "mask": floats(batch, length)}


PICTURES = [(1, 20, 24), (1, 37, 19), (2, 16, 16), (1, 90, 70), (3, 9, 50), (1, 64, 64), (1, 8, 11)]
#: A model, its feeds, and the most traces that they may need.
WORK = {
    "encoder": (ENCODER, [sentences(b, n) for b, n in [(1, 7), (1, 30), (3, 12), (2, 2), (1, 150), (5, 33)]], 1),
    "segmenter": (SEGMENTER, [{"x": floats(b, 3, h, w)} for b, h, w in PICTURES], 4),
    # An empty cache and one of a single row have variants of their own.
    "growing cache": (DECODER_STEP, [{"x": floats(1, 8), "past": floats(n, 8)} for n in range(40)], 3),
    "count of detections": (DETECTOR, [{"x": np.append(floats(n), np.float32(1))} for n in range(3, 40, 3)], 2),
    "duration": (SPEAKER, [{"x": floats(n, low=1)} for n in range(2, 20)], 2),
    "if and loop": (BRANCHES, [{"x": floats(n, 4)} for n in range(2, 20)], 1),
    "dynamically quantised": (DYNAMIC, [{"x": floats(n, 24)} for n in (2, 3, 17, 64, 5)], 1),
    "qdq": (QDQ, [{"x": floats(1, 8, h, w)} for _, h, w in PICTURES], 2),
}


@pytest.mark.parametrize("name", WORK)
def test_few_traces_serve_every_shape(name, traces):
    model, feeds, most = WORK[name]
    loaded, owner = load(model), oracle(model)
    traces.clear()
    for feed in feeds:
        for got, expected in zip(loaded.run(feed).values(), owner.run(None, feed), strict=True):
            assert_same(got, expected)
    assert 1 <= len(traces) <= most
    assert all(variant.program for variant in traces)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("name", WORK)
def test_a_shape_has_the_same_bits_whatever_ran_before(name, threads):
    model, feeds, _ = WORK[name]
    feeds = feeds[:7]
    alone = [load(model, threads=threads).run(feed) for feed in feeds]
    for seed in range(2):
        loaded = load(model, threads=threads)
        for index in Random(seed).sample(range(len(feeds)), len(feeds)):
            np.testing.assert_equal(loaded.run(feeds[index]), alone[index])


def test_an_encoder_needs_few_traces_for_every_size(traces):
    model, owner = load(ENCODER), oracle(ENCODER)
    for batch, length in itertools.product((1, 2, 7), range(1, 201, 3)):
        feed = sentences(batch, length)
        assert_same(model.run(feed)["y"], owner.run(None, feed)[0])
    assert len(traces) <= 4


def test_a_plan_does_not_depend_on_its_example(traces):
    for feed in (sentences(2, 9), sentences(5, 77)):
        load(ENCODER).run(feed)
    first, second = (variant._replace(notes=None) for variant in traces)
    np.testing.assert_equal(first, second)


@pytest.mark.parametrize(
    ("path", "shapes"),
    [
        ("onnx/paddleocr_det_v1_1_fp32.onnx", [(1, 3, 32 * h, 32 * w) for h in range(2, 12) for w in (2, 3, 8, 13)]),
        ("onnx/paddleocr_cls_fp32.onnx", [(b, 3, 48, w) for b in (1, 2, 6) for w in (48, 100, 192, 321)]),
    ],
)
def test_public_models_need_few_traces(path, shapes, traces):
    model = ulna.load(public_model(path), ["CpuAcc"])
    for shape in shapes:
        model.run(np.zeros(shape, np.float32))
    assert len(traces) <= 4
    assert all(variant.program for variant in traces)


def test_resizing_a_tflite_input(traces):
    graph = Graph()
    x = graph.input("x", TensorInfo((1, 8, 8, 3)))
    y = graph.add("CONV_2D", x, floats(8, 3, 3, 3), floats(8), stride_h=2, stride_w=2, padding=SAME)
    data = write(graph.returning(y))
    ours, theirs = Interpreter(model_content=data), LiteRT(model_content=data)
    for batch, height, width in PICTURES:
        picture, results = floats(batch, height, width, 3), []
        for interpreter in (ours, theirs):
            interpreter.resize_tensor_input(x.index, picture.shape)
            interpreter.allocate_tensors()
            interpreter.set_tensor(x.index, picture)
            interpreter.invoke()
            results.append(interpreter.get_tensor(y.index))
        assert_same(*results)
    assert len(traces) <= 3


def sizes_of(graph, x, first, last):
    shape = graph.add("SHAPE", x, output=TensorInfo((4,), "int32"), out_type=schema.TensorType.INT32)
    return graph.add("STRIDED_SLICE", shape, [first], [last], [1])


@pytest.mark.parametrize("kind", ["float32", "int8", "hybrid"])
def test_a_tflite_model_that_computes_its_shapes(kind, traces):
    """As the converter writes Keras's UpSampling2D and Reshape for an input of open size."""
    info = TensorInfo((1, 1, 1, 8), *(["int8", Quantization(0.02, 3)] if kind == "int8" else []))
    weights, bias = floats(8, 3, 3, 8) / 16, np.zeros(8, "int32" if kind == "int8" else "float32")
    if kind != "float32":
        weights = (weights * 1000).astype(np.int8), Quantization([0.001] * 8, [0] * 8, 0)
    graph = Graph()
    x = graph.input("x", info, open_shape=[-1, -1, -1, 8])
    y = graph.add("CONV_2D", x, weights, bias, stride_h=2, stride_w=2, padding=SAME)
    size = graph.add("MUL", sizes_of(graph, y, 1, 3), [2, 2])
    y = graph.add("RESIZE_NEAREST_NEIGHBOR", y, size, half_pixel_centers=True)
    rows = graph.add("CONCATENATION", sizes_of(graph, y, 0, 1), [-1, 8], axis=0)
    data = write(graph.returning(graph.add("RESHAPE", y, rows, name="y")))
    model, owner = ulna.load(data, ["CpuAcc"]), LiteRt(data)
    traces.clear()
    for shape in PICTURES:
        feed = {"x": random_array(info.with_shape((*shape, 8)), np.random.default_rng(0))}
        got, expected = model.run(feed)["y"], owner.run(feed)["y"]
        if kind == "int8":
            np.testing.assert_allclose(got.astype(int), expected.astype(int), rtol=0, atol=1, strict=True)
        else:  # LiteRT rounds what meets dynamic-range weights to 8 bits
            assert_same(got, expected, 0.02 if kind == "hybrid" else 1e-5)
    assert len(traces) == 1
    assert tools.inspect(data, shapes={"x": (2, 5, 6, 8)}).symbols == {"x[0]": "", "x[1]": "", "x[2]": ""}


@pytest.mark.parametrize(("centres", "corners"), [(False, False), (True, False), (False, True)])
@pytest.mark.parametrize(("times", "over"), [(2, 1), (3, 1), (41, 1), (1, 2), (7, 5)])
def test_tflite_finds_the_nearest_pixel_in_float32_at_every_size(times, over, centres, corners, traces):
    graph = Graph()
    x = graph.input("x", TensorInfo((1, 4, 4, 1)), open_shape=[1, -1, -1, 1])
    size = graph.add("FLOOR_DIV", graph.add("MUL", sizes_of(graph, x, 1, 3), [times]), [over])
    y = graph.add("RESIZE_NEAREST_NEIGHBOR", x, size, name="y", half_pixel_centers=centres, align_corners=corners)
    data = write(graph.returning(y))
    model, owner = ulna.load(data, ["CpuAcc"]), LiteRt(data)
    traces.clear()
    for width in range(5, 100, 3):
        feed = {"x": floats(1, 4, width, 1)}
        assert_same(model.run(feed)["y"], owner.run(feed)["y"], 0)
    assert len(traces) == 1


def test_inspect_names_the_operator_whose_state_pins_the_batch():
    graph = Graph()
    x, state = graph.input("x", TensorInfo((1, 5, 3)), open_shape=[-1, -1, 3]), TensorInfo((1, 4))
    parameters = floats(4, 3), floats(4, 4), floats(4), graph.tensor("state", state, variable=True)
    y = graph.add("UNIDIRECTIONAL_SEQUENCE_RNN", x, *parameters, name="y", time_major=False)
    assert tools.inspect(write(graph.returning(y)), shapes={"x": (2, 9, 3)}).symbols == {"x[0]": "y", "x[1]": ""}


def test_a_large_open_batch_runs_in_slices(traces):
    with mock.patch("ulna.core.machine.level2_cache_bytes", return_value=16 << 10):
        model = load(SEGMENTER, threads=1)
        for batch in (4, 6):
            feed = {"x": floats(batch, 3, 20, 24)}
            assert_same(model.run(feed)["y"], oracle(SEGMENTER).run(None, feed)[0])
            assert [step.kind for step in Internals(model).latest()[0].steps] == ["BatchSlices"]
    assert len(traces) == 1


def test_nan_stays_in_its_window_at_every_shape(traces):
    model = with_weights(
        "g (float[1, 32, h, w] x) => (float[1, 32, h, w] y) { y = Conv<pads = [1, 1, 1, 1]>(x, k) }",
        k=floats(32, 32, 3, 3),
    )
    loaded = load(model)
    for size in (40, 48, 56):
        x = floats(1, 32, size, size)
        assert np.isfinite(loaded.run(x)["y"]).all()
        x[0, 0, 5, 5] = np.nan
        assert np.isnan(loaded.run(x)["y"]).sum() == 32 * 9
    assert [variant.assumes_finite for variant in traces] == [True, False]


PINNED = parse(
    """g (float[n] x, float[m] z) => (float[n] y, float[m] w) {
        size = Size(x)
        window = HannWindow(size)  y = Mul(x, window)  w = Relu(z)
    }"""
)


def test_pinned_variants_are_dropped_oldest_first(traces):
    model = load(PINNED)
    traces.clear()
    for size in [*range(2, 42), 41, 30, 2]:
        assert model.run({"x": floats(size), "z": floats(3)})["y"].shape == (size,)
    assert len(traces) == 41


def test_inspect_shows_symbols_and_what_pinned_them():
    assert tools.inspect(ENCODER.SerializeToString(), shapes={"ids": (2, 5), "mask": (2, 5)}).symbols == {
        "batch": "",
        "length": "",
    }
    report = tools.inspect(PINNED.SerializeToString(), shapes={"x": (9,), "z": (4,)})
    facts = "\n".join(view_of(report).facts)
    assert "change: m\n" in facts
    assert "n is pinned by window" in facts


def test_a_known_shape_does_not_wait_for_a_trace():
    model, started, finished, trace = load(PINNED), threading.Event(), threading.Event(), Tracer.trace
    model.run({"x": floats(5), "z": floats(3)})
    waits = []

    def stalling(*arguments):
        started.set()
        waits.append(finished.wait(30))
        return trace(*arguments)

    with mock.patch.object(Tracer, "trace", stalling):
        thread = threading.Thread(target=model.run, args=[{"x": floats(6), "z": floats(3)}])
        thread.start()
        assert started.wait(30)
        model.run({"x": floats(5), "z": floats(3)})
        model.run({"x": floats(5), "z": floats(8)})  # this only has to be bound
        finished.set()
        thread.join()
    assert waits == [True]


def test_threads_share_one_trace(traces):
    model, feeds, results = load(ENCODER), WORK["encoder"][1], {}
    threads = [threading.Thread(target=lambda i=i: results.update({i: model.run(feeds[i])})) for i in range(len(feeds))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(traces) == 1
    np.testing.assert_equal(results, dict(enumerate(map(model.run, feeds))))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"elements": 4, "element_size": 4, "elemnts": 4}, "elemnts is not one that it takes"),
        ({"elements": 4}, "element_size is missing"),
        ({"elements": Register(3), "element_size": 4}, "no such register"),
    ],
)
def test_a_step_refuses_wrong_arguments(arguments, message):
    spec = ProgramSpec([StepSpec("require_finite", [(1, arguments)], [Place(1)])])
    with pytest.raises(ulna.InvalidArgumentError, match=message):
        _native.Program(encode(spec), Target.here("portable", 1))
