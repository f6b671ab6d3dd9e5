"""What ONNX Runtime's sessions take that `ulna.load` does not."""

import copy
import pickle
import threading
from unittest import mock

import numpy as np
import onnx
import pytest

import ulna.compat.onnxruntime as ort
from onnx_format.models import parse
from ulna.formats.source import Source

GAIN = parse("g (float[2] x, float gain) => (float[2] y) { y = Mul(x, gain) }")


def test_lists_take_the_input_type_and_a_vector_does_for_a_scalar():
    session = ort.InferenceSession(GAIN.SerializeToString())
    assert session.run(None, {"x": [True, False], "gain": np.float32([3])})[0].tolist() == [3, 0]
    assert session.get_inputs()[1].shape == []
    with pytest.raises(ort.InvalidArgument, match="cannot be read as float32"):
        session.run(None, {"x": [1, [2]], "gain": [1]})


def test_metadata_needs_no_file(tmp_path):
    model = parse("named (float x) => (float y) { y = Neg(x) }")
    model.producer_name, model.producer_version, model.model_version, model.graph.doc_string = (
        "maker",
        "2",
        7,
        "negates",
    )
    onnx.save(model, path := tmp_path / "model.onnx")
    session = ort.InferenceSession(path)
    path.unlink()
    assert session.get_modelmeta() == ort.ModelMetadata("maker", "named", "", "", "negates", 7, {})


def test_external_data_for_bytes(tmp_path):
    model = parse("g (float[3] x) => (float[3] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 2, 3]), "w"))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="data", size_threshold=0)
    data, options = (tmp_path / "model.onnx").read_bytes(), ort.SessionOptions()
    with pytest.raises(ort.InvalidProtobuf, match="by its path"):
        ort.InferenceSession(data, options)
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path))
    assert ort.InferenceSession(data, options).run(None, {"x": [1, 1, 1]})[0].tolist() == [2, 3, 4]


@pytest.mark.parametrize("result", ["u = Neg(v)", "u = Concat<axis = 0>(v, x)"], ids=["steady", "growing"])
@pytest.mark.parametrize("backend", ["CpuAcc", "CpuRef"])
def test_another_thread_ends_an_endless_run(monkeypatch, backend, result):
    monkeypatch.setenv("ULNA_TRIP_LIMIT", str(2**62))
    model = parse(f"""g (float[2] x, int64 n) => (float[?] y) {{
        y = Loop(n, "", x) <body = b (int64 i, bool c, float[?] v) => (bool d, float[?] u) {{
            d = Identity(c) {result}
        }}>
    }}""")
    session, options = ort.InferenceSession(model.SerializeToString(), backends=[backend]), ort.RunOptions()
    threading.Timer(0.1, setattr, (options, "terminate", True)).start()
    with pytest.raises(ort.Fail, match="terminate"):
        session.run(None, {"x": [1, 2], "n": np.array(2**61)}, options)
    assert session.run(None, {"x": [1, 2], "n": np.array(0)})[0].tolist() == [1, 2]


def test_an_outputs_shape_is_inferred_once_and_only_when_read():
    model = parse("g (float[n, 3] x) => (float[] y, float[] z) { y = Transpose(x) z = Neg(x) }")
    with mock.patch.object(Source, "lower", autospec=True, side_effect=Source.lower) as lower:
        session = ort.InferenceSession(model.SerializeToString())
        assert ([y.name for y in session.get_outputs()], lower.call_count) == (["y", "z"], 0)
        expected = [ort.NodeArg("y", "tensor(float)", [3, "n"]), ort.NodeArg("z", "tensor(float)", ["n", 3])]
        assert session.get_outputs() == expected == copy.deepcopy(session.get_outputs())
        assert (repr(session.get_outputs()), lower.call_count) == (repr(expected), 1)


@pytest.mark.parametrize(("level", "width"), [("ORT_DISABLE_ALL", "width"), ("ORT_ENABLE_ALL", 3)])
def test_without_optimisations_a_named_size_keeps_its_name(level, width):
    nodes = "both = Concat<axis = 0>(two, rest) s = Abs(both) y = Reshape(x, s)"
    model = parse(f"g (float[6] x) => (float[2, width] y) <int64[1] two = {{2}}, int64[1] rest = {{3}}> {{ {nodes} }}")
    for engine in (ort, pytest.importorskip("onnxruntime")):
        options = engine.SessionOptions()
        options.graph_optimization_level = getattr(engine.GraphOptimizationLevel, level)
        assert engine.InferenceSession(model.SerializeToString(), options).get_outputs()[0].shape == [2, width]


def test_a_size_that_only_held_for_an_example_is_not_reported():
    model = parse(
        "g (float[2, n] x) => (float[] y) { s = SplitToSequence<axis = 1>(x) y = ConcatFromSequence<axis = 1>(s) }"
    )
    assert ort.InferenceSession(model.SerializeToString()).get_outputs()[0].shape == [2, None]


def test_an_allocated_output_follows_its_shape():
    session = ort.InferenceSession(parse("g (float[n] x) => (float[n] y) { y = Neg(x) }").SerializeToString())
    (bound := session.io_binding()).bind_output("y")
    for x in ([1], [1, 2]):
        bound.bind_cpu_input("x", x)
        session.run_with_iobinding(bound)
    assert bound.copy_outputs_to_cpu()[0].tolist() == [-1, -2]


def test_sessions_and_options_pickle():
    options, run_options = ort.SessionOptions(intra_op_num_threads=1), ort.RunOptions(logid="mine")
    options.add_free_dimension_override_by_name("n", 2)
    run_options.terminate = True
    session = ort.InferenceSession(parse("g (float[n] x) => (float[n] y) { y = Neg(x) }").SerializeToString(), options)
    session, restored = pickle.loads(pickle.dumps((session, run_options)))
    assert (session.get_session_options(), restored, restored.terminate) == (options, run_options, True)
    assert (session.get_inputs()[0].shape, session.run(None, {"x": [1, 2]})[0].tolist()) == ([2], [-1, -2])


@pytest.mark.parametrize(
    ("is_external", "data_file", "expected"),
    [(False, None, []), (True, None, ["copy.onnx.data"]), (False, "own", ["own"])],
)
def test_the_optimised_model_is_a_copy_that_stands_alone(is_external, data_file, expected, tmp_path):
    model, weights = parse("g (float[999] x) => (float[999] y) { y = Add(x, w) }"), np.arange(999, dtype="f")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, path := tmp_path / "m.onnx", save_as_external_data=is_external, location="w")
    (folder := tmp_path / "elsewhere").mkdir()
    options = ort.SessionOptions(optimized_model_filepath=str(folder / "copy.onnx"))
    if data_file:
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", data_file)
    for _ in range(2):
        with pytest.warns(UserWarning, match="unoptimised"):
            ort.InferenceSession(path, options)
    assert sorted(file.name for file in folder.iterdir()) == ["copy.onnx", *expected]
    assert [(folder / name).stat().st_size for name in expected] == [weights.nbytes] * len(expected)
    assert ort.InferenceSession(folder / "copy.onnx").run(None, {"x": weights})[0].tolist() == (weights * 2).tolist()


@pytest.mark.filterwarnings("ignore:Ulna writes")
def test_an_optimised_model_that_cannot_be_written(tmp_path):
    data = parse("g (float x) => (float y) { y = Neg(x) }").SerializeToString()
    with pytest.warns(UserWarning, match="does not write"):
        ort.InferenceSession(data, ort.SessionOptions(optimized_model_filepath=str(tmp_path / "m.ort")))
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.Fail, match="cannot write"):
        ort.InferenceSession(data, ort.SessionOptions(optimized_model_filepath=str(tmp_path / "absent/m.onnx")))
    assert [*tmp_path.iterdir()] == []


def test_a_library_of_custom_operators_is_not_loaded():
    with pytest.warns(UserWarning, match="does not load"):
        ort.SessionOptions().register_custom_ops_library("libcustom.so")
