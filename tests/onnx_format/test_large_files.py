"""Weights that stay in their file once they are packed."""

import os
import pickle
import shutil
import sys
from unittest import mock

import numpy as np
import onnx
import pytest

import ulna
from harness import assert_same, not_on_windows, remove_folder
from onnx_format.models import floats, parse
from runtime.samples import run_script
from ulna.backends.cpu.tuned import convolution
from ulna.core.files import OpenFile
from ulna.formats import LEAST_OPEN_BYTES
from ulna.internals import Internals

WIDTH = 1024
DEPTH = LEAST_OPEN_BYTES // (4 * WIDTH**2) + 1
WEIGHT_MIB = 4 * DEPTH
X = floats(1, WIDTH)
# Each layer moves the features along by one place.
Y = np.roll(X, DEPTH) * np.prod(1 + np.arange(DEPTH, dtype="f"))


@pytest.fixture(scope="module", params=[False, True], ids=["inside", "beside"])
def original(request, tmp_path_factory):
    nodes = " ".join(f"t{i + 1} = MatMul(t{i}, w{i})" for i in range(DEPTH))
    model = parse(f"g (float[n, {WIDTH}] t0) => (float[n, {WIDTH}] y) {{ {nodes} y = Identity(t{DEPTH}) }}")
    shift = np.roll(np.eye(WIDTH, dtype="f"), 1, axis=1)
    shift[0, 0] = 1e-30  # or they would be held in 16 bits
    model.graph.initializer.extend(onnx.numpy_helper.from_array(shift * (1 + i), f"w{i}") for i in range(DEPTH))
    path = tmp_path_factory.mktemp("large") / "model.onnx"
    onnx.save(model, path, save_as_external_data=request.param, location="weights")
    yield path
    remove_folder(path.parent)


@pytest.fixture
def path(original, tmp_path):
    yield shutil.copytree(original.parent, tmp_path / "copy") / original.name
    remove_folder(tmp_path / "copy")


def weights_of(path):
    return max(path.parent.iterdir(), key=os.path.getsize)


def has_run(path):
    model = ulna.load(path, threads=1)
    assert_same(model.run(X)["y"], Y)
    return model


def assert_can_read_again(model):
    assert model.run(X, ["w2"])["w2"][0, 1] == 3
    assert_same(pickle.loads(pickle.dumps(model)).run(X)["y"], Y)


@not_on_windows("fork")
def test_weights_are_held_once_and_shared_with_forked_children(original):
    script = f"""
        import os, sys
        import numpy as np, ulna, ulna.compiler, ulna.formats.onnx
        def mib(field):
            with open("/proc/self/smaps_rollup") as lines:
                return next(int(line.split()[1]) for line in lines if line.startswith(field)) >> 10
        x, start = np.ones((1, {WIDTH}), "f"), mib("Anonymous")
        model = ulna.load(sys.argv[1], threads=1)
        if not os.fork():
            model.run(x)
            print(mib("Private_Dirty"), flush=True)
            os._exit(0)
        os.wait()
        model.run(x)
        print(mib("Anonymous") - start)
    """
    in_child, in_parent = map(int, run_script(script, original))
    assert in_child < WEIGHT_MIB / 2
    assert WEIGHT_MIB <= in_parent < 1.5 * WEIGHT_MIB


def test_each_weight_is_let_go_as_soon_as_it_is_packed(original, monkeypatch):
    model, pack, held = ulna.load(original), convolution._pack_narrow, []

    def counting(*arguments):
        held.append(sum(x._held is not None for x in Internals(model).source._storage._stored))
        return pack(*arguments)

    monkeypatch.setattr(convolution, "_pack_narrow", counting)
    model.run(X)
    assert held == [*range(DEPTH, 0, -1)]


def test_known_weights_are_not_read_for_a_new_shape(original):
    model = has_run(original)
    model.run(np.tile(X, (2, 1)))
    with mock.patch.object(OpenFile, "read", side_effect=AssertionError):
        assert_same(model.run(np.tile(X, (40, 1)))["y"], np.tile(Y, (40, 1)))


def test_the_reference_backend_reads_them_too(original):
    assert_same(ulna.load(original, ["CpuRef"]).run(X)["y"], Y)


def test_the_file_may_be_touched_rewritten_alike_replaced_or_deleted(path):
    model, weights = has_run(path), weights_of(path)
    weights.write_bytes(weights.read_bytes())
    os.utime(weights, (1, 1))
    (other := path.with_name("other")).write_bytes(b"another version")
    if sys.platform == "win32":  # which will rename an open file, but not replace it
        weights.rename(path.with_name("earlier"))
    other.replace(weights)
    path.unlink()
    assert_can_read_again(model)


@pytest.mark.parametrize("change", ["shortened", "one number", "rows swapped"])
def test_a_file_that_is_written_over_never_gives_other_weights(path, change):
    model, weights = has_run(path), weights_of(path)
    status, middle, row = weights.stat(), 10 << 20, 4 * WIDTH
    with weights.open("r+b") as file:
        file.seek(middle)
        rows = file.read(2 * row)
        file.seek(middle)
        if change == "shortened":
            file.truncate()
        else:
            file.write(b"\x01" if change == "one number" else rows[row:] + rows[:row])
    os.utime(weights, ns=(status.st_atime_ns, status.st_mtime_ns))
    for use in (lambda: pickle.dumps(model), lambda: model.run(X, ["w2"])):
        with pytest.raises(ulna.ModelError, match="was written over"):
            use()
    assert_same(model.run(X)["y"], Y)


def test_the_memory_limit_is_checked_before_the_weights_are_read(original, monkeypatch):
    monkeypatch.setenv("ULNA_MEMORY_LIMIT", "16M")
    with (
        mock.patch.object(OpenFile, "read", autospec=True, side_effect=OpenFile.read) as read,
        pytest.raises(ulna.ModelError, match="ULNA_MEMORY_LIMIT"),
    ):
        ulna.load(original)
    assert sum(call.args[2] for call in read.call_args_list) < 100


@pytest.mark.parametrize("reader", ["ulna.core.system.read_at", "os.stat"])
def test_an_alarms_timeout_is_not_taken_for_a_fault_of_the_file(original, reader):
    with mock.patch(reader, side_effect=TimeoutError), pytest.raises(TimeoutError):
        ulna.load(original)


def test_constants_between_packed_weights_keep_their_values(tmp_path):
    """The memory around a weight goes with it. These are too small, or of the wrong type, to be left in the file."""
    nodes = " ".join(f"p{i} = MatMul(t{i}, w{i}) t{i + 1} = Add(p{i}, b{i})" for i in range(DEPTH))
    model = parse(f"g (float[4, {WIDTH}] t0) => (float[4, {WIDTH}] t{DEPTH}) {{ {nodes} }}")
    constants = {}
    for i in range(DEPTH):
        constants[f"w{i}"] = np.eye(WIDTH, dtype="f") + np.float32(1e-30)
        constants[f"b{i}"] = np.full((4, WIDTH), 1 + i, "f")
        constants[f"m{i}"] = np.ones((128, WIDTH), bool)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())
    onnx.save(model, tmp_path / "model.onnx")
    loaded, feed = ulna.load(tmp_path / "model.onnx"), np.zeros((4, WIDTH), "f")
    assert_same(loaded.run(feed)[f"t{DEPTH}"], feed + DEPTH * (DEPTH + 1) / 2)
    for name, value in loaded.run(feed, ["b3", "m3", "w3"]).items():
        assert np.array_equal(value, constants[name])
