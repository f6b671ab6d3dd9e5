"""The cache gives what compiling would, or else is silently passed over."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest

import ulna
from compiled.support import DIGITS, IMAGE, assert_equal, flipped, never_tracing, sections
from harness import link, not_on_windows, public_model, remove_folder
from models.test_public_models import MODELS, inputs_for
from onnx_format.models import floats
from onnx_format.test_blocks import product
from shapes.test_plans import PINNED, WORK, with_weights
from ulna import _native, tools
from ulna.cli import main
from ulna.compat.onnxruntime import InferenceSession, SessionOptions
from ulna.compat.tflite import Interpreter
from ulna.formats.blocks import make_panels
from ulna.internals import Internals
from ulna.plans import cache, writing
from ulna.plans.stored import BLOBS

X = np.ones((1, 2), np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ULNA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("ULNA_CACHE_LIMIT", "1G")
    return tmp_path / "cache/plans"


def scaling(path, factor, **how):
    model = with_weights("g (float[n, 2] x) => (float[n, 2] y) { y = MatMul(x, w) }", w=np.eye(2, dtype="f") * factor)
    onnx.save(model, path, **how)
    return path


def factor_of(model):
    return ulna.load(model).run(X)["y"][0, 0]


@pytest.mark.parametrize("name", MODELS)
def test_a_hit_gives_the_bits_of_a_miss(name, folder):
    missed = ulna.load(public_model(name), threads=1)
    feeds = [inputs_for(name, missed, sample) for sample in range(2)]
    expected = [missed.run(feed) for feed in feeds]
    with never_tracing():
        hit = ulna.load(public_model(name), threads=1)
        for feed, results in zip(feeds, expected):
            assert_equal(hit.run(feed), results)
        assert (hit.inputs, hit.outputs, hit.placement) == (missed.inputs, missed.outputs, missed.placement)
    remove_folder(folder)


@pytest.mark.parametrize("name", WORK)
def test_variants_gather_from_load_to_load(name, tmp_path):
    model, feeds, _ = WORK[name]
    onnx.save(model, path := tmp_path / "m.onnx")
    plain, feeds = ulna.load(path.read_bytes()), feeds[:7]
    expected = [plain.run(feed) for feed in feeds]
    for feed, results in zip(feeds, expected):
        assert_equal(ulna.load(path).run(feed), results)
    with never_tracing():
        hit = ulna.load(path)
        for feed, results in reversed([*zip(feeds, expected)]):
            assert_equal(hit.run(feed), results)


def test_a_hit_imports_no_importer_optimiser_or_layer():
    code = f"""import sys, numpy as np, ulna
ulna.load({str(DIGITS)!r}).run(np.zeros((1, 28, 28, 1), np.int8))
parts = {{name.split(".")[1] for name in sys.modules if name.startswith("ulna.")}}
print(*sorted(parts), *{{"dataclasses"}} & {{*sys.modules}})
ulna.layers.Activation, ulna.Network, ulna.backends.Backend"""
    miss, hit = (subprocess.check_output([sys.executable, "-c", code], text=True).split() for _ in range(2))
    assert {"formats", "layers", "optimizer"} < set(miss)
    assert hit == ["_bytecode", "_native", "core", "errors", "loading", "model", "plans", "tensor"]


def imported_on_a_hit(code):
    command = [sys.executable, "-c", f"import sys, numpy as np\n{code}\nprint(*sys.modules)"]
    (*first, _), (*second, modules) = (subprocess.check_output(command, text=True).splitlines() for _ in range(2))
    assert first == second
    return set(modules.split())


def test_a_session_describes_and_runs_a_cached_model_without_parsing_it(tmp_path):
    text = """<ir_version: 8, opset_import: ["" : 17], producer_name: "p", metadata_props: ["k": "v"]>
        g (float[n, 2] x, float factor, float[2] bias) => (float[n, 2] y) <float[2] bias = {1, 2}>
        { scaled = Mul(x, factor)  y = Add(scaled, bias) }"""
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "m.onnx")
    modules = imported_on_a_hit(f"""import ulna.compat.onnxruntime as ort
session = ort.InferenceSession({str(path)!r})
print(session.get_inputs(), session.get_overridable_initializers(), session.get_modelmeta())
(y,) = session.run([session.get_outputs()[0].name], {{"x": np.ones((3, 2), "f"), "factor": np.array(2, "f")}})
assert y.tolist() == [[3, 4]] * 3""")
    assert not modules & {"ulna.formats", "ulna.layers", "ulna.optimizer"}


@pytest.mark.parametrize("order", [1, -1], ids=["before a run", "after one"])
def test_inferred_output_shapes_are_cached(order, tmp_path):
    text = '<ir_version: 8, opset_import: ["" : 17]> g (float[n, 2] x) => (float[?, ?] y) { y = Transpose(x) }'
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "m.onnx")

    def shapes():
        session = InferenceSession(path)
        steps = [lambda: session.get_outputs()[0].shape, lambda: session.run(None, {"x": X})[0].shape]
        return [step() for step in steps[::order]][::order]

    assert shapes() == [[2, "n"], (2, 1)]
    with mock.patch("ulna.formats.parse_compiled", side_effect=AssertionError("the model was parsed")):
        assert shapes() == [[2, "n"], (2, 1)]
    options = SessionOptions()
    options.add_free_dimension_override_by_name("n", 5)
    assert InferenceSession(path, options).get_outputs()[0].shape == [2, 5]
    assert shapes() == [[2, "n"], (2, 1)]


def test_an_interpreter_runs_a_cached_model_without_reading_its_operators():
    modules = imported_on_a_hit(f"""from ulna.compat.tflite import Interpreter
interpreter = Interpreter({str(DIGITS)!r})
interpreter.allocate_tensors()
interpreter.invoke()
print(interpreter.get_input_details(), interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))""")
    assert not modules & {"ulna.formats.tflite.file", "ulna.layers", "ulna.optimizer", "ulna.backends"}


@pytest.mark.parametrize("changed", ["m.onnx", "w"])
def test_a_file_replaced_by_one_of_the_same_size_and_time_is_seen(changed, tmp_path):
    how = {"save_as_external_data": True, "location": "w", "size_threshold": 0} if changed == "w" else {}
    path, before = scaling(tmp_path / "m.onnx", 2, **how), (tmp_path / changed).stat()
    assert factor_of(path) == 2
    with never_tracing():
        held = ulna.load(path)
    (tmp_path / changed).unlink()
    scaling(path, 3, **how)
    os.utime(tmp_path / changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (tmp_path / changed).stat().st_size == before.st_size
    assert factor_of(path) == 3
    # The model that was loaded earlier traces its own copy, and the entry that it then writes fools no one.
    assert held.run(np.ones((4, 2), np.float32))["y"].tolist() == [[2, 2]] * 4
    assert factor_of(path) == 3


@not_on_windows("a link to be followed before the .. after it")
def test_the_file_that_a_link_leads_to_is_the_one_compared(tmp_path):
    (tmp_path / "real/inner").mkdir(parents=True)
    link(tmp_path / "link", tmp_path / "real/inner")
    scaling(tmp_path / "m.onnx", 2)
    for factor in (2, 3):
        scaling(tmp_path / "real/m.onnx", factor)
        assert factor_of(f"{tmp_path}/link/../m.onnx") == factor


def test_saving_onto_external_data_is_refused_on_a_miss_and_on_a_hit(tmp_path):
    path = scaling(tmp_path / "m.onnx", 2, save_as_external_data=True, location="w", size_threshold=0)
    weights = (tmp_path / "w").read_bytes()
    for _ in range(2):
        with pytest.raises(ulna.InvalidArgumentError, match="keeps its weights there"):
            ulna.load(path).save(tmp_path / "w")
    assert (tmp_path / "w").read_bytes() == weights


def test_external_data_that_has_left_the_folder_is_refused_as_on_a_miss(tmp_path):
    (tmp_path / "own").mkdir()
    path = scaling(tmp_path / "own/m.onnx", 2, save_as_external_data=True, location="w", size_threshold=0)
    assert factor_of(path) == 2
    link(tmp_path / "own/w", (tmp_path / "own/w").rename(tmp_path / "w"))
    with pytest.raises(ulna.ModelError, match="outside"):
        ulna.load(path)


def test_a_new_variant_shares_the_mapped_weights(tmp_path):
    ulna.load(path := scaling(tmp_path / "m.onnx", 2)).run(X)
    model = ulna.load(path)
    model.run(np.ones((4, 2), np.float32))
    stored, traced = ({blob.ctypes.data for blob in x.encoded.blobs} for x in model._opened.variants[None])
    assert traced
    assert traced <= stored


def test_a_hit_lays_out_block_weights_only_if_it_has_to_trace(tmp_path):
    onnx.save(product(16, 32, level=4), path := tmp_path / "m.onnx")
    one, many = floats(1, 32), floats(5, 32)
    ulna.load(path).run(one)
    with mock.patch("ulna.formats.blocks.make_panels", side_effect=make_panels) as made:
        session = InferenceSession(path)
        session.run(None, {"x": one})
        assert not made.called
        (found,) = session.run(None, {"x": many})
        assert made.called
    np.testing.assert_array_equal(found, ulna.load(path.read_bytes()).run(many)["y"])


def test_a_damaged_entry_is_a_miss_and_is_replaced(folder):
    expected = ulna.load(DIGITS).run(IMAGE)
    (entry,) = folder.iterdir()
    data = entry.read_bytes()
    inside = [offset + size // 2 for _, kind, offset, size in sections(data) if size and kind != 7]
    for spoilt in [
        *(flipped(data, at) for at in [*inside, -2, -20, -40]),
        data[: len(data) // 2],
        b"",
        bytes(len(data)),
    ]:
        entry.write_bytes(spoilt)
        assert_equal(ulna.load(DIGITS).run(IMAGE), expected)
        with never_tracing():
            assert_equal(ulna.load(DIGITS).run(IMAGE), expected)


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_disk_that_fails_halfway_leaves_nothing(code, folder, tmp_path):
    with mock.patch.object(writing.Writer, "_place", side_effect=OSError(code, os.strerror(code))) as failing:
        assert factor_of(scaling(tmp_path / "m.onnx", 2)) == 2
    assert (failing.called, [*folder.iterdir()]) == (True, [])


def test_a_cache_that_cannot_be_made_is_not_used(folder, tmp_path):
    folder.parent.write_text("in the way")
    path = scaling(tmp_path / "m.onnx", 2)
    assert factor_of(path) == 2
    folder.parent.unlink()
    assert factor_of(path) == 2
    with never_tracing():
        assert factor_of(path) == 2


@not_on_windows("permission bits")
def test_a_cache_that_others_can_write_to_is_not_used(folder, tmp_path):
    path = scaling(tmp_path / "m.onnx", 2)
    assert factor_of(path) == 2
    folder.chmod(0o777)
    with never_tracing(), pytest.raises(AssertionError, match="traced"):
        factor_of(path)


def test_a_killed_writer_harms_no_one_and_is_swept_up(folder, tmp_path):
    path = scaling(tmp_path / "m.onnx", 2)
    code = f"""import os, numpy as np, ulna, ulna.plans.writing as writing
writing.Writer._place = lambda *_: os.kill(os.getpid(), 9)
ulna.load({str(path)!r}).run(np.ones((1, 2), "f"))"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == (9 if sys.platform == "win32" else -9)
    (partial,) = folder.iterdir()
    os.utime(partial, (0, 0))
    assert factor_of(path) == 2
    assert [entry.suffix for entry in folder.iterdir()] == [".plan"]


def test_two_writers_at_once(folder, tmp_path):
    path, place = scaling(tmp_path / "m.onnx", 2), writing.Writer._place

    def overtaken(*arguments):
        with mock.patch.object(writing.Writer, "_place", place):
            assert factor_of(path) == 2
        return place(*arguments)

    with mock.patch.object(writing.Writer, "_place", overtaken):
        assert factor_of(path) == 2
    with never_tracing():
        assert (factor_of(path), len([*folder.iterdir()])) == (2, 1)


def wide(path, factor=1):
    """Each rank of `x` needs a variant, and the weights dwarf those."""
    weights = np.eye(2, 1 << 16, dtype="f") * factor
    onnx.save(with_weights("g (float[] x) => (float[] y) { y = MatMul(x, w) }", w=weights), path)
    return path


def factors_at(model, *ranks):
    return [model.run(X.reshape(*[1] * (rank - 1), 2))["y"].flat[0] for rank in ranks]


@pytest.fixture
def whole_writes():
    with mock.patch.object(writing, "write", side_effect=writing.write) as spy:
        yield spy


def test_a_large_entry_is_extended_by_its_writer_and_by_later_loads(folder, tmp_path, whole_writes):
    first = ulna.load(path := wide(tmp_path / "m.onnx"))
    assert factors_at(first, 2) == [1]
    (entry,) = folder.iterdir()
    before = entry.read_bytes()
    assert factors_at(first, 3) == [1]
    later = ulna.load(path)
    assert factors_at(later, 4, 5, 2) == [1, 1, 1]
    after = entry.read_bytes()
    assert (whole_writes.call_count, after.startswith(before), len(after) < len(before) * 1.1) == (1, True, True)
    with never_tracing():
        assert factors_at(ulna.load(path), 2, 3, 4, 5) == [1] * 4
    assert [*folder.iterdir()] == [entry]


def test_an_extension_may_bring_weights_of_its_own(tmp_path, whole_writes):
    text = "g (float[n, 2] x) => (float[] y, float[] z) { y = MatMul(x, v)  z = MatMul(x, w) }"
    onnx.save(with_weights(text, v=floats(2, 1 << 16), w=floats(2, 1 << 16)), path := tmp_path / "m.onnx")
    expected = [ulna.load(path).run(X, [name]) for name in "yz"]
    with never_tracing():
        for name, results in zip("yz", expected):
            assert_equal(ulna.load(path).run(X, [name]), results)
    assert whole_writes.call_count == 1


def test_an_entry_that_has_been_replaced_or_removed_is_not_extended(folder, tmp_path):
    old = ulna.load(path := wide(tmp_path / "m.onnx", 2))
    assert factors_at(old, 2) == [2]
    assert factors_at(ulna.load(wide(path, 3)), 2) == [3]
    assert factors_at(old, 3) == [2]
    assert factors_at(ulna.load(path), 3, 2) == [3, 3]
    main(["cache", "clear"])
    assert factors_at(old, 4) == [2]
    with never_tracing():
        assert factors_at(ulna.load(wide(path, 2)), 2, 3, 4) == [2, 2, 2]


def test_a_damaged_entry_is_not_extended(folder, tmp_path):
    assert factors_at(ulna.load(path := wide(tmp_path / "m.onnx")), 2) == [1]
    (entry,) = folder.iterdir()
    data = entry.read_bytes()
    entry.write_bytes(flipped(data, next(offset for _, kind, offset, _ in sections(data) if kind == BLOBS)))
    assert factors_at(ulna.load(path), 3, 2) == [1, 1]
    with never_tracing():
        assert factors_at(ulna.load(path), 3, 2) == [1, 1]


def test_a_load_in_the_middle_of_an_extension_is_only_a_miss(folder, tmp_path):
    model, place = ulna.load(path := wide(tmp_path / "m.onnx")), writing.Writer._place
    assert factors_at(model, 2) == [1]

    def overtaken(*arguments):
        with mock.patch.object(writing.Writer, "_place", place):
            assert factors_at(ulna.load(path), 4) == [1]
        return place(*arguments)

    with mock.patch.object(writing.Writer, "_place", overtaken):
        assert factors_at(model, 3) == [1]
    with never_tracing():
        assert (factors_at(ulna.load(path), 2, 3), len([*folder.glob("*.plan")])) == ([1, 1], 1)


def test_extensions_waste_little(folder, tmp_path, whole_writes):
    ranks = range(2, 26)
    assert factors_at(ulna.load(wide(tmp_path / "m.onnx")), *ranks) == [1] * len(ranks)
    data = next(folder.iterdir()).read_bytes()
    assert 1 < whole_writes.call_count < len(ranks) / 2
    assert sum(size for *_, size in sections(data)) > 0.85 * len(data)


def test_the_least_recently_used_go_first(folder, tmp_path, monkeypatch, capsys):
    paths = [shutil.copy(DIGITS, tmp_path / f"{name}.tflite") for name in "abcd"]
    for age, path in enumerate(paths[:3]):
        ulna.load(path)
        os.utime(newest := max(folder.iterdir(), key=os.path.getmtime), (age, age))
    monkeypatch.setenv("ULNA_CACHE_LIMIT", str(newest.stat().st_size * 7 // 2))
    ulna.load(paths[0]), ulna.load(paths[3])
    assert main(["cache", "--json"]) == 0
    assert {Path(entry["model"]).stem for entry in json.loads(capsys.readouterr().out)["entries"]} == {*"acd"}
    assert main(["cache"]) == 0
    assert str(paths[3]) in capsys.readouterr().out
    held = ulna.load(paths[0])
    assert main(["cache", "clear"]) == 0
    # Windows may keep the mapped one under a temporary name.
    assert [*folder.glob("*.plan" if sys.platform == "win32" else "*")] == []
    assert_equal(held.run(IMAGE), ulna.load(DIGITS.read_bytes()).run(IMAGE))


@pytest.mark.parametrize("form", [bytes, bytearray, memoryview])
def test_bytes_are_cached_on_request(form, folder, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("ULNA_CACHE_FROM_MEMORY", "1")
    models = [form(scaling(tmp_path / "m.onnx", factor).read_bytes()) for factor in (2, 3)]
    assert [*map(factor_of, models)] == [2, 3]
    Interpreter(model_content=DIGITS.read_bytes())
    with never_tracing():
        assert [*map(factor_of, models)] == [2, 3]
        assert InferenceSession(models[1]).run(None, {"x": X})[0][0, 0] == 3
        Interpreter(model_content=DIGITS.read_bytes()).allocate_tensors()
    assert main(["cache"]) == 0
    assert capsys.readouterr().out.count("bytes from memory") == 3


def test_bytes_with_the_same_checksum_are_told_apart(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("ULNA_CACHE_FROM_MEMORY", "1")
    monkeypatch.setattr(cache, "_native", mock.Mock(wraps=_native, BUILD_ID="", crc32c=lambda *_: 0))
    assert [factor_of(scaling(tmp_path / "m.onnx", factor).read_bytes()) for factor in (2, 3, 2)] == [2, 3, 2]
    assert len([*folder.iterdir()]) == 1


def test_bytes_with_external_data_are_never_cached(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("ULNA_CACHE_FROM_MEMORY", "1")
    options = SessionOptions()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path))
    for factor in (2, 3):
        (tmp_path / "w").unlink(missing_ok=True)
        path = scaling(tmp_path / "m.onnx", factor, save_as_external_data=True, location="w", size_threshold=0)
        assert InferenceSession(path.read_bytes(), options).run(None, {"x": X})[0][0, 0] == factor
    assert [*folder.glob("*")] == []


def test_a_request_to_cache_bytes_must_be_clear(monkeypatch):
    monkeypatch.setenv("ULNA_CACHE_FROM_MEMORY", "no")
    with pytest.raises(ulna.InvalidArgumentError, match="ULNA_CACHE_FROM_MEMORY to be 0 or 1"):
        ulna.load(DIGITS)


def test_what_is_not_cached(folder, tmp_path, monkeypatch):
    ulna.load(DIGITS.read_bytes()), ulna.load(DIGITS, ["CpuRef"])
    onnx.save(PINNED, tmp_path / "pinned.onnx")
    ulna.load(tmp_path / "pinned.onnx").run({"x": floats(9), "z": floats(3)})
    Internals(resized := ulna.load(scaling(tmp_path / "m.onnx", 2))).allow_any_shape("x")
    resized.run(np.ones((2, 2, 2), np.float32))
    for limit in ("0", "1K"):
        monkeypatch.setenv("ULNA_CACHE_LIMIT", limit)
        ulna.load(DIGITS)
    assert [*folder.glob("*")] == []


def test_another_build_instruction_set_or_limit_has_its_own_entry(folder, monkeypatch):
    ulna.load(DIGITS)
    for change in (
        lambda: monkeypatch.setattr(_native, "BUILD_ID", "0" * 16),
        lambda: monkeypatch.setenv("ULNA_ISA", "portable"),
        lambda: monkeypatch.setenv("ULNA_TRIP_LIMIT", "5"),
    ):
        change()
        ulna.load(DIGITS)
    assert len([*folder.iterdir()]) == 4


def test_bench_times_both_loads_and_leaves_the_cache_alone(folder):
    (timing,) = tools.bench(DIGITS, rounds=1, round_seconds=0.001)
    assert timing.load_seconds > 0 < timing.cached_load_seconds
    assert not folder.exists()


def test_a_plan_for_some_outputs_computes_only_those_and_is_cached_beside_the_others(tmp_path):
    text = """<ir_version: 8, opset_import: ["" : 17]> g (float[n] x) => (float[n] a, float[n] b, float[n] c)
        { a = Neg(x)  b = Abs(x)  c = Sqrt(b) }"""
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "m.onnx")
    feed, expected = {"x": np.float32([4, -9])}, {"a": [-4, 9], "b": [4, 9], "c": [2, 3]}

    def steps_of(session, names):
        with ulna.Profiler() as profiler:
            assert [y.tolist() for y in session.run(names, feed)] == [expected[name] for name in names]
        return len(profiler.events)

    def check(session):
        choices = ["a"], ["b", "a"], ["c"], ["a", "b"], ["a", "b", "c"]
        assert [steps_of(session, names) for names in choices] == [1, 2, 3, 2, 3]

    check(InferenceSession(path))
    with never_tracing():
        check(InferenceSession(path))
