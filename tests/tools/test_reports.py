import json
import re
import shutil
import subprocess
from pathlib import Path
from unittest import mock
from urllib.parse import unquote

import numpy as np
import onnx
import pytest

import ulna
from harness import needs_openvino, public_model
from onnx_format.models import model_of
from tflite_writer import Graph, write
from ulna import TensorInfo, tools
from ulna.backends import backend_registry
from ulna.backends.reference import RefBackend, RefLayerWorkload
from ulna.core import machine
from ulna.tools import bounds
from ulna.tools.peer_tensors import PEER_TENSORS

DIGITS = Path(__file__).parents[2] / "examples/digits/digits.tflite"
HOSTILE = '</td><script>document.title="taken"</script>\x1b[2J"]; $title\\'


def onnx_model(graph):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17, "acme": 1]> g {graph}').SerializeToString()


def with_hostile_names():
    graph = Graph()
    x = graph.add("LOGISTIC", graph.input(HOSTILE + "in", TensorInfo((1, 4096))), name=HOSTILE)
    return write(graph.returning(graph.add("FULLY_CONNECTED", x, np.ones((2, 4096), np.float32), None, name="y")))


def test_inspect():
    report = tools.inspect(DIGITS, ["CpuRef"], shapes={"image": (2, 28, 28, 1)})
    assert report.operators == {"CONV_2D": 3, "FULLY_CONNECTED": 1, "SOFTMAX": 1}
    assert report.multiply_adds == 2 * (12 * 12 * 16 * 25 + 5 * 5 * 32 * 144 + 2 * 2 * 48 * 288 + 10 * 192)
    assert [step.sources for step in report.steps] == [(), *((index,) for index in range(len(report.steps) - 1))]
    assert report.arena_bytes == max(block.offset + block.size for block in report.memory_plan)
    assert not report.problems


@pytest.mark.parametrize("batch", [1, 8])
def test_inspect_counts_what_fused_steps_hold(batch):
    weights = np.random.default_rng(0).uniform(-1, 1, (4, 8, 1, 1, 8)).astype(np.float32)
    graph = Graph()
    x = graph.input("x", TensorInfo((batch, 512, 512, 8)))
    for index, w in enumerate(weights):
        x = graph.add("CONV_2D", x, w, np.full(8, index + 1, np.float32), name=f"y{index}", stride_h=1, stride_w=1)
    report = tools.inspect(write(graph.returning(x)), ["CpuAcc"])
    assert len(report.steps) < len(weights)
    assert report.constant_bytes == weights.nbytes + 4 * 8 * 4
    assert report.scratch_bytes >= 512 * 8 * 4


def test_inspect_describes_models_that_cannot_run():
    graph = Graph()
    tflite = write(graph.returning(graph.add("Mystery", graph.input("x", TensorInfo((1, 4))), name="y", custom=b"")))
    for model in (tflite, onnx_model("(float[1, 4] x) => (float[1, 4] y) { y = acme.Mystery(x) }")):
        report = tools.inspect(model)
        assert [(spec.name, spec.shape) for spec in report.inputs + report.outputs] == [("x", (1, 4)), ("y", (1, 4))]
        assert [*report.operators.values()] == [1]
        assert "Mystery" in report.problems[0]


class FaultyWorkload(RefLayerWorkload):
    def compute(self, inputs, outputs):
        super().compute(inputs, outputs)
        with outputs[0].map() as y:
            y[..., 0] = 100


class FaultyBackend(RefBackend):
    id = "Faulty"

    def create_workload(self, data, info):
        return FaultyWorkload(data, info) if info.name == "conv2" else super().create_workload(data, info)


@pytest.mark.parametrize("reference", ["CpuRef", "litert"])
def test_diff_finds_a_planted_fault_and_blames_nothing_after_it(reference, request):
    backend_registry.register("Faulty", FaultyBackend)
    request.addfinalizer(lambda: backend_registry.deregister("Faulty"))
    report = tools.diff(DIGITS, reference=reference, backend="Faulty")
    assert report.first_divergence == "conv2"
    assert [layer.step.name for layer in report.layers if layer.diverges] == ["conv2"]
    assert next(layer for layer in report.layers if layer.step.name == "conv3").accumulated > 1


@pytest.mark.parametrize("reference", ["CpuRef", "onnxruntime"])
def test_shapes_that_depend_on_values(reference):
    model = onnx_model("(float[6] x, int64[2] s) => (float[a, b] y) { r = Relu(x) t = Reshape(r, s) y = Softmax(t) }")
    feed = {"x": np.arange(6, dtype=np.float32), "s": np.array([2, 3])}
    report = tools.diff(model, feed, reference=reference)
    assert (report.first_divergence, report.layers[-1].step.output) == (None, "float32[2, 3]")
    assert "Softmax" in [layer.step.kind for layer in tools.profile(ulna.load(model), feed, runs=1).layers]


def test_profile(tmp_path):
    report = tools.profile(ulna.load(DIGITS, threads=1), runs=2, trace=tmp_path / "trace.json")
    assert sum(layer.share for layer in report.layers) == pytest.approx(1)
    assert len(json.loads((tmp_path / "trace.json").read_text())["traceEvents"]) == 2 * len(report.layers)
    for layer in report.layers:
        if layer.step.multiply_adds and layer.step.backend == "CpuAcc":
            assert layer.fraction_of_peak == pytest.approx(layer.gmacs_per_second / report.peaks["int8"])
            assert layer.bound_seconds >= layer.step.multiply_adds / report.peaks["int8"] / 1e9
    assert 0 < report.fraction_of_bound <= 1


@pytest.mark.parametrize(
    ("multiply_adds", "weight_bytes", "tensor_bytes", "nanoseconds"),
    [(4000, 0, (100, 100), 400), (0, 0, (300, 500), 100), (10, 60, (2000, 2000), 1030)],
    ids=["multiplies", "tensors in L2", "tensors in L3 and weights in memory"],
)
def test_a_bound_is_the_longer_of_multiplies_and_bytes(
    multiply_adds, weight_bytes, tensor_bytes, nanoseconds, monkeypatch
):
    monkeypatch.setattr(machine, "level2_cache_bytes", lambda: 1000)
    monkeypatch.setattr(machine, "level3_cache_bytes", lambda: 10_000)
    monkeypatch.setattr(bounds, "_peak", lambda *_: 10.0)
    monkeypatch.setattr(
        bounds, "_reading_rate", lambda size, *_: 8.0 if size <= 1000 else 4.0 if size <= 10_000 else 2.0
    )
    step = mock.Mock(multiply_adds=multiply_adds, weight_bytes=weight_bytes, tensor_bytes=tensor_bytes)
    assert bounds.Bounds("portable", 1, 20_000).seconds(step) == pytest.approx(nanoseconds / 1e9)


@needs_openvino
def test_bench_uses_the_engines_that_read_the_format(tmp_path):
    (tmp_path / "relu.onnx").write_bytes(onnx_model("(float[n] x) => (float[n] y) { y = Relu(x) }"))
    for model, peer in ((DIGITS, "litert"), (tmp_path / "relu.onnx", "onnxruntime")):
        timings = tools.bench(
            model, threads=1, against=["litert", "onnxruntime", "openvino"], rounds=2, round_seconds=0
        )
        assert [(t.engine, t.runs, t.problem) for t in timings] == [(e, 2, None) for e in ("ulna", peer, "openvino")]
        assert all(0 < t.median_seconds <= t.p95_seconds and t.peak_bytes and t.load_seconds for t in timings)


def test_names_stay_text_in_dot():
    line = next(line for line in tools.to_dot(tools.inspect(with_hostile_names())).splitlines() if "script" in line)
    assert re.fullmatch(r'  n0 \[label="([^"\\\x1b]|\\.)*", fillcolor="#\w+"\];', line)


def test_the_page_sorts_and_keeps_names_as_text_in_a_browser(tmp_path):
    if not shutil.which("chromium"):
        pytest.skip("install chromium")
    probe = """<script>
        const table = document.querySelector(".panes table"), names = () => [...table.tBodies[0].rows].map(
            row => row.lastChild.textContent);
        const macs = [...table.querySelectorAll("th")].find(th => th.textContent == "MACs");
        const seen = [document.title, document.querySelectorAll(".panes svg rect").length, names()];
        for (const _ of [0, 1]) { macs.click(); seen.push(names()); }
        document.documentElement.textContent = encodeURIComponent(JSON.stringify(seen));
    </script>"""
    page = tmp_path / "page.html"
    page.write_text(tools.to_html(tools.inspect(with_hostile_names(), ["CpuRef"]), "<b>") + probe, encoding="utf-8")
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = [
        "chromium",
        "--headless",
        "--no-sandbox",
        *offline,
        f"--user-data-dir={tmp_path}",
        "--dump-dom",
        page.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    seen = json.loads(unquote(re.sub("<.*?>", "", dom)))
    shown = HOSTILE.replace("\x1b", "\\x1b")
    assert seen == ["<b>", 2, [shown, "y"], ["y", shown], [shown, "y"]]


def test_diff_allows_for_rounding_in_a_saturated_function():
    model = onnx_model("(float[64] x) => (float[64] y) { y = Sigmoid(x) }")
    report = tools.diff(model, np.linspace(-16, -12, 64, dtype=np.float32), reference="onnxruntime")
    assert report.first_divergence is None
    assert report.layers[0].allowed == pytest.approx(2**-21 * np.exp(12), rel=1e-1)


BRANCHES = """(float[6] x, int64 n) => (float[a, b] y) {
    one = Constant<value_int = 1>()  c = Equal(n, one)
    y = If(c) <then_branch = t () => (float[a, b] p) { s = Constant<value_ints = [4, 4]>()  p = Reshape(x, s) },
        else_branch = e () => (float[a, b] q) {
            z = Constant<value_ints = [2, 3]>()  u = Exp(x)  v = Reshape(u, z)  q = Softmax(v) }> }"""


def test_inspect_does_not_blame_the_model_for_made_up_values():
    report = tools.inspect(onnx_model(BRANCHES))
    assert not report.problems
    assert "Reshape" in report.undecided


def test_diff_looks_inside_a_branch_or_says_that_it_cannot():
    model, feed = onnx_model(BRANCHES), {"x": np.arange(6, dtype=np.float32), "n": np.array(2)}
    own, peer = (tools.diff(model, feed, reference=name, every_layer=True) for name in ("CpuRef", "onnxruntime"))
    assert (len(own.layers), own.unseen, len(peer.layers), len(peer.unseen)) == (3, [], 1, 2)


def test_diff_compares_every_step():
    model = public_model("int8/mlperf_resnet8_int8.tflite")
    assert len(tools.diff(model).layers) == len(tools.inspect(model).steps)


@pytest.mark.parametrize("function", [tools.profile, tools.to_html, tools.to_dot])
def test_an_argument_of_the_wrong_kind(function):
    with pytest.raises(ulna.InvalidArgumentError, match="found str"):
        function(str(DIGITS))


def test_onnx_runtime_is_compared_with_sums_that_do_not_saturate():
    """Without VNNI, it would add each two of these products in 16 bits."""
    graph = "g (uint8[4, 64] x) => (int32[4, 16] y) { y = MatMulInteger(x, w) }"
    model = model_of(graph, w=np.full((64, 16), 127, np.int8)).SerializeToString()
    found = PEER_TENSORS["onnxruntime"](model, {"x": np.full((4, 64), 255, np.uint8)}, ["y"])
    assert (found["y"] == 64 * 255 * 127).all()
