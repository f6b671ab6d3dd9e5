"""`Model.save`, `ulna compile`, and loading what they write."""

import json
import os
import pickle
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter as LiteRT

import ulna
from compiled.c_library import MODEL_ERROR, CError, Session
from compiled.support import (
    DIGITS,
    IMAGE,
    TAGS,
    assert_equal,
    flipped,
    never_tracing,
    sections,
    value_offsets,
    with_checksums_repaired,
)
from harness import public_model
from onnx_format.models import floats, parse
from shapes.test_plans import DYNAMIC, ENCODER, PINNED, WORK, sentences, with_weights
from ulna import _native, tools
from ulna.cli import main
from ulna.core.machine import supported_isas
from ulna.plans.stored import PLANS, CompiledFile

FROZEN = Path(__file__).with_name("files")


@pytest.fixture
def digits(tmp_path):
    ulna.load(DIGITS).save(tmp_path / "digits.tflite")
    return tmp_path / "digits.tflite"


def test_a_compiled_file_runs_with_no_trace_and_says_the_same_of_itself(digits):
    plain = ulna.load(DIGITS)
    batch = {"image": np.repeat(IMAGE["image"], 3, 0)}
    expected = plain.run(batch), plain.run(IMAGE), plain.placement
    with never_tracing():
        for model in map(ulna.load, [digits, digits.read_bytes(), memoryview(digits.read_bytes())]):
            assert (model.inputs, model.outputs) == (plain.inputs, plain.outputs)
            assert_equal(model.run(batch), expected[0])
            with ulna.Profiler() as profiler:
                assert_equal(model.run(IMAGE), expected[1])
            assert model.placement == expected[2]
            assert len({event.guid for event in profiler.events}) == len(profiler.events) > 2


def test_all_else_reads_the_model_inside(digits):
    model, plain = ulna.load(digits), ulna.load(DIGITS)
    os.unlink(shutil.move(shutil.copy(digits, digits.with_name("copy")), digits.with_name("moved")))
    assert_equal(model.run(IMAGE, ["logits"]), plain.run(IMAGE, ["logits"]))
    assert_equal(ulna.load(digits, ["CpuRef"]).run(IMAGE), plain.run(IMAGE))
    assert_equal(pickle.loads(pickle.dumps(model)).run(IMAGE), plain.run(IMAGE))
    assert tools.inspect(digits).placement == tools.inspect(DIGITS).placement


def test_a_compiled_tflite_file_is_still_one(digits):
    assert digits.read_bytes().startswith(DIGITS.read_bytes())
    results = []
    for interpreter in (LiteRT(str(digits)), LiteRT(str(DIGITS))):
        interpreter.allocate_tensors()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], IMAGE["image"])
        interpreter.invoke()
        results.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("name", WORK)
def test_shapes_that_were_never_run_are_covered_for_python_and_c(name, tmp_path):
    model, feeds, _ = WORK[name]
    ulna.load(data := model.SerializeToString()).save(path := tmp_path / "model")
    plain = ulna.load(data, threads=1)
    if "mask" not in feeds[0] and feeds[0]["x"].dtype.kind == "f":
        feeds = [*feeds, {**feeds[1], "x": np.where(feeds[1]["x"] == feeds[1]["x"].min(), np.inf, feeds[1]["x"])}]
    feeds = feeds[:-1] if name == "duration" else feeds
    expected = [plain.run(feed) for feed in feeds]
    with never_tracing(), Session(path) as session:
        compiled = ulna.load(path, threads=1)
        for feed, results in zip(feeds, expected):
            assert_equal(compiled.run(feed), results)
            assert_equal(session.run(feed), results)


def test_a_pinned_size_is_covered_where_it_was_run_or_asked_for_even_by_a_later_build(tmp_path, capsys):
    model, path = ulna.load(PINNED.SerializeToString()), tmp_path / "model"
    feeds = {size: {"x": floats(size), "z": floats(3)} for size in (11, 12, 13, 20, 21, 22)}
    model.run(feeds[11])
    with mock.patch.object(_native, "BUILD_ID", "0" * 16):
        model.save(path, shapes=[{"x": [12], "z": [3]}])
    with pytest.raises(CError, match=r"another build.*`ulna compile FILE") as caught:
        Session(path)
    assert caught.value.status == MODEL_ERROR
    assert main(["compile", str(path), "--shape", "x=20..22", "--shape", "z=3"]) == 0
    assert "pins a size" in capsys.readouterr().err
    with Session(path) as session:
        for size in (11, 12, 20, 21, 22):
            assert_equal(session.run(feeds[size]), model.run(feeds[size]))
        with pytest.raises(CError, match="--shape x=13 --shape z=3"):
            session.run(feeds[13])
    assert_equal(ulna.load(path).run(feeds[13]), model.run(feeds[13]))


def test_external_data_goes_inside(tmp_path):
    model = onnx.ModelProto()
    model.CopyFrom(ENCODER)
    (tmp_path / "original").mkdir()
    onnx.save(
        model, original := tmp_path / "original/m.onnx", save_as_external_data=True, location="w", size_threshold=0
    )
    ulna.load(original).save(tmp_path / "compiled")
    shutil.rmtree(tmp_path / "original")
    feed = sentences(2, 5)
    for backends in (["CpuAcc"], ["CpuRef"]):
        expected = ulna.load(ENCODER.SerializeToString(), backends).run(feed)
        assert_equal(ulna.load(tmp_path / "compiled", backends).run(feed), expected)


def test_the_best_plan_that_the_cpu_can_run_is_taken_and_weights_are_stored_once(tmp_path):
    big = with_weights("g (float[n, 256] x) => (float[n, 256] y) { y = MatMul(x, w) }", w=floats(256, 256))
    model, path = ulna.load(big.SerializeToString()), tmp_path / "model"
    model.save(path, isas=["neondot", "portable", "avx512vnni" if "neon" in supported_isas() else "neon"])
    assert path.stat().st_size < 4.2 * 256 * 256 * 4
    with never_tracing():
        assert ulna.load(path).isa in ("portable", "neondot")
    foreign = next(isa for isa in ("neon", "avx2") if isa not in supported_isas())
    model.save(path, isas=[foreign])
    assert_equal(ulna.load(path).run(x := floats(3, 256)), model.run(x))
    with pytest.raises(CError, match="another CPU"):
        Session(path)


def test_other_limits_are_heeded(digits, monkeypatch):
    monkeypatch.setenv("ULNA_MEMORY_LIMIT", "1K")
    with pytest.raises(ulna.ModelError, match="ULNA_MEMORY_LIMIT"):
        ulna.load(digits)


def test_seeded_numbers_go_on_from_variant_to_variant_and_unseeded_ones_differ(tmp_path):
    text = (
        "g (float[n] x) => (float[n] a, float[n] b) { a = RandomUniformLike<seed = 3.0>(x)  b = RandomNormalLike(x) }"
    )
    plain = ulna.load(parse(text).SerializeToString())
    plain.save(path := tmp_path / "model")
    with Session(path) as session:
        compiled = ulna.load(path)
        for x in map(floats, (1, 6, 1, 9)):
            results = [model.run({"x": x}) for model in (plain, compiled, session)]
            assert len({y["a"].tobytes() for y in results}) == 1
            assert len({y["b"].tobytes() for y in results}) == 3


def test_any_damage_is_a_clear_error_in_python_and_c(digits):
    data, size = digits.read_bytes(), DIGITS.stat().st_size
    inside = [offset + length // 2 for _, _, offset, length in sections(data) if length]
    spoilt = [flipped(data, at) for at in [*inside, *range(len(data) - 80, len(data), 3)]]
    spoilt += [data[:end] for end in (size + 300, (size + len(data)) // 2, len(data) - 1)]
    spoilt += [data + b"\n", data[100:], b"ULNAPLAN"]
    for one in spoilt:
        digits.write_bytes(one)
        for model in (one, digits):
            with pytest.raises(ulna.ModelError, match="compiled model"):
                ulna.load(model)
            with pytest.raises(CError, match="compiled model"):
                Session(model)


def test_a_description_with_any_value_of_another_type_is_refused_or_harmless(tmp_path):
    model = parse("g (float x, float[2] z) => (float[2] y) { y = Add(x, z) }")
    ulna.load(model.SerializeToString()).save(tmp_path / "m")
    data, refused = (tmp_path / "m").read_bytes(), 0
    ((start, size),) = [(offset, size) for _, kind, offset, size in sections(data) if kind == PLANS]
    for at in (at for at in value_offsets(data, start, start + size) if at > data.index(b"Description")):
        for tag in TAGS:
            try:
                forged = ulna.load(with_checksums_repaired(data[:at] + bytes([tag]) + data[at + 1 :]))
                forged.run({"x": floats(), "z": floats(2)})
            except ulna.Error:
                refused += 1
    assert refused > 500


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"isas": ["sse2"]}, ulna.InvalidArgumentError, "among portable"),
        ({"isas": []}, ulna.InvalidArgumentError, "a list of instruction sets"),
        ({"shapes": [{"y": (1, 24)}]}, ulna.InvalidArgumentError, "expected shapes for"),
        ({"shapes": [{"x": (1, 25)}]}, ulna.InvalidArgumentError, "expected shape"),
        ({"path": "missing/model"}, ulna.InvalidArgumentError, "no such folder"),
        ({"shapes": None}, ulna.InvalidArgumentError, "a list of shapes"),
        ({"path": "a\0b"}, ulna.InvalidArgumentError, "not a file's name"),
        ({"path": "."}, ulna.InvalidArgumentError, "not a file"),
    ],
)
def test_a_refusal_leaves_the_old_file(arguments, error, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model").write_text("old")
    with pytest.raises(error, match=message):
        ulna.load(DYNAMIC.SerializeToString()).save(**{"path": "model", **arguments})
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("model", "old")]


def test_a_layer_that_needs_cpuref_is_named(tmp_path):
    model = ulna.load(parse("g (float[3, 3] x) => (float y) { [volume] y = Det(x) }").SerializeToString())
    with pytest.raises(ulna.UnsupportedError, match="volume"):
        model.save(tmp_path / "model")


def test_the_command_says_what_it_covers(tmp_path, capsys):
    onnx.save(ENCODER, original := tmp_path / "m.onnx")
    assert main(["compile", str(original)]) == 2
    assert "-o FILE" in capsys.readouterr().err
    assert main(["compile", str(original), "-o", str(tmp_path / "c"), "--isa", "neon,avx2", "--shape", "ids=3,9"]) == 0
    assert "ids=3,9 mask=3,9, and like values of batch, length" in capsys.readouterr().out
    assert main(["compile", str(tmp_path / "c"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["isas"] == CompiledFile.open(tmp_path / "c").isas == ["neon", "avx2"]


def test_an_update_keeps_the_shapes_cpus_and_permissions(tmp_path, capsys):
    original, path = str(public_model("onnx/silero_vad_fp32.onnx")), tmp_path / "model"
    assert main(["compile", original, "-o", str(path)]) == 2
    assert "--shape" in capsys.readouterr().err
    assert main(["compile", original, "-o", str(path), "--shape", "input=1,576", "--isa", "portable"]) == 0
    path.chmod(0o600)
    mode = path.stat().st_mode
    assert main(["compile", str(path), "--shape", "input=1,288", "--isa", "neon"]) == 0
    assert (CompiledFile.open(path).isas, path.stat().st_mode) == (["portable", "neon"], mode)
    with Session(path) as session:
        for length, rate in [(576, 16000), (288, 8000)]:
            given = {"input": floats(1, length), "state": floats(2, 1, 128), "sr": np.array(rate)}
            feed = {info.name.decode(): given[info.name.decode()] for info in session.inputs}
            assert_equal(session.run(feed), ulna.load(path, threads=1).run(feed))


def test_files_of_format_1_open_whole(tmp_path):
    """An earlier build wrote them, so their models are compiled again."""
    x = np.float32([[1, -2, 3]])
    assert ulna.load(FROZEN / "external_data.v1").run(x)["y"].tolist() == [[10, 12]]
    assert [y.tolist() for y in ulna.load(FROZEN / "signature.v1").run(x).values()] == [[[-1, 2, -3]]]
    assert [y.tolist() for y in ulna.load(FROZEN / "signature.v1", signature="size").run(x).values()] == [[[1, 2, 3]]]
    file = CompiledFile.open(FROZEN / "external_data.v1")
    assert (file.isas, file.examples(None)) == (["portable", "neon"], [(2, 5, 3)])
    assert main(["compile", str(FROZEN / "external_data.v1"), "-o", str(tmp_path / "new")]) == 0
    with Session(tmp_path / "new") as session:
        assert session.run({"x": x})["y"].tolist() == [[10, 12]]
