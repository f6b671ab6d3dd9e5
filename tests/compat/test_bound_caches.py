"""I/O binding that gives an output the memory of an input."""

from unittest import mock

import numpy as np
import onnxruntime
import pytest

import ulna
from harness import assert_same
from onnx_format.models import floats, model_of, parse
from onnx_format.test_attention import CACHES, TEXTS, decoder, with_halves
from ulna.compat import onnxruntime as ort
from ulna.core import machine
from ulna.internals import Internals

PRESENTS = ("keys0", "values0", "keys1", "values1")
UNUSED = 7.0


def run_bound(session, feed, targets):
    """Every output, and the names of those that the run itself wrote to their targets."""
    binding, direct, run_into = session.io_binding(), set(), Internals.run_into
    wrap = (ort if isinstance(session, ort.InferenceSession) else onnxruntime).OrtValue.ortvalue_from_numpy
    names = [y.name for y in session.get_outputs()]
    for name, x in feed.items():
        binding.bind_cpu_input(name, x)
    for name in names:
        binding.bind_ortvalue_output(name, wrap(targets[name])) if name in targets else binding.bind_output(name)

    def watched(self, *arguments):
        results = run_into(self, *arguments)
        direct.update(name for name, y in targets.items() if np.shares_memory(results[name], y))
        return results

    with mock.patch.object(Internals, "run_into", watched):
        session.run_with_iobinding(binding)
    return dict(zip(names, binding.copy_outputs_to_cpu())), direct


def session_of(model, threads=1, **keywords):
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    with mock.patch.object(machine, "usable_cores", return_value=threads):
        return ort.InferenceSession(model.SerializeToString(), options, **keywords)


def feed_of(texts, start, end, caches):
    return {"ids": texts[:, start:end], "mask": np.ones((len(texts), end), np.int64), **dict(zip(CACHES, caches))}


@pytest.mark.parametrize(("threads", "batch", "attributes"), [(1, 1, {}), (3, 3, {"local_window_size": 40})])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_shared_cache_gives_the_unbound_run_s_results(threads, batch, attributes, dtype):
    model = decoder(4, **attributes)
    session = session_of(with_halves(model) if dtype is np.float16 else model, threads)
    caches = [np.zeros((batch, 2, 200, 16), dtype) for _ in CACHES]
    ends = [62, 63, 64, 65, 67, 130, 131]
    for start, end in zip([0, *ends], ends):
        feed = feed_of(TEXTS[:batch], start, end, caches)
        expected = session.run(None, feed)
        for cache in caches if start else ():
            cache[:, :, -1] = UNUSED
        got, direct = run_bound(session, feed, dict(zip(PRESENTS, caches)))
        assert direct == set(PRESENTS)
        for name in PRESENTS if start else ():
            assert (got[name][:, :, -1] == UNUSED).all()  # so the rest of the cache was not written
            got[name][:, :, -1] = 0
        assert all(np.array_equal(*pair) for pair in zip(got.values(), expected, strict=True)), end


@pytest.mark.parametrize("length", [1, 20])
def test_only_the_new_keys_and_values_are_written_as_in_onnx_runtime(length):
    model = decoder(0)
    before = [floats(1, 2, 200, 16) for _ in CACHES]
    ours, theirs = ([x.copy() for x in before] for _ in range(2))
    sessions = session_of(model), onnxruntime.InferenceSession(model.SerializeToString())
    got, expected = (
        run_bound(session, feed_of(TEXTS[:1], 70, 70 + length, caches), dict(zip(PRESENTS, caches)))[0]
        for session, caches in zip(sessions, (ours, theirs))
    )
    for name in got:
        assert_same(got[name], expected[name], 1e-4)
    for old, new in zip(before, ours):
        assert np.flatnonzero((old != new).any((0, 1, 3))).tolist() == [*range(70, 70 + length)]


def test_sequences_of_different_lengths_share_a_cache():
    session, lengths = session_of(decoder(4)), np.array([[140], [65], [3]])
    caches = [floats(3, 2, 200, 16) * (np.arange(200) < lengths - 1)[:, None, :, None] for _ in CACHES]
    feed = feed_of(TEXTS, 139, 140, caches) | {"mask": np.int64(np.arange(140) < lengths)}
    expected = session.run(None, feed)
    got, direct = run_bound(session, feed, dict(zip(PRESENTS, caches)))
    assert direct == set(PRESENTS)
    assert all(np.array_equal(*pair) for pair in zip(got.values(), expected, strict=True))


ATTEND = "y, a, b = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2>(q, q, q, k, v, last, total)"
SCATTER = "a = ScatterND(k, at, row)"


@pytest.mark.parametrize(
    ("nodes", "places", "direct"),
    [
        (ATTEND, {"a": "k", "b": "v"}, "ab"),
        (ATTEND, {"a": "k"}, "a"),
        (ATTEND, {"a": "v", "b": "k"}, ""),
        (ATTEND, {"a": "astride"}, ""),
        (ATTEND, {"a": "spare", "b": "spare"}, ""),
        (ATTEND, {"a": "spare", "b": "v"}, "ab"),
        (ATTEND.replace("k, v", "k, k"), {"a": "k"}, ""),
        (ATTEND.replace("y,", "t,") + "  m = ReduceMax(k)  y = Add(t, m)", {"a": "k", "b": "v"}, "b"),
        (ATTEND.replace("y,", "t,") + "  m = ReduceSum(a)  y = Add(t, m)", {"a": "k", "b": "v"}, "b"),
        (f"{SCATTER}  y = ReduceSum(a)  b = Sub(v, y)", {"a": "k", "b": "v"}, "a"),
        (f"{SCATTER}  b = Sub(a, k)  y = Neg(q)", {"a": "k"}, ""),
        ("y = ReduceSum(k)  a = Mul(v, y)  b = Neg(a)", {"a": "k", "b": "astride"}, ""),
        ("y = ReduceSum(k)  a = Mul(v, y)  b = Neg(a)", {"a": "k", "b": "v"}, "ab"),
        ("a = Identity(v)  b = Identity(k)  y = Neg(q)", {"a": "k", "b": "v"}, "b"),
    ],
)
@pytest.mark.parametrize("backend", ["CpuAcc", "CpuRef"])
def test_an_output_that_would_spoil_something_is_copied_afterwards(nodes, places, direct, backend):
    cache = "float[1, 2, 8, 8]"
    graph = f"g (float[1, 1, 16] q, {cache} k, {cache} v, int32[1] last) => (y, a, b) {{ {nodes} }}"
    constants = {"total": np.array(6, np.int32), "at": np.array([[0, 1, 5]]), "row": floats(1, 8)}
    session = session_of(model_of(graph, **constants), backends=[backend])
    memory = floats(3, 2, 8, 8)
    memory[:, :, 6:] = UNUSED * ("(a)" in nodes)  # so that it shows if a later layer sees what was left there
    views = {"k": memory[:1], "v": memory[1:2], "spare": memory[2:], "astride": memory.ravel()[64:192]}
    feed = {"q": floats(1, 1, 16), "k": views["k"], "v": views["v"], "last": np.array([5], np.int32)}
    targets = {name: views[place].reshape(1, 2, 8, 8) for name, place in places.items()}

    expected, after = dict(zip("yab", session.run(None, feed))), memory.copy()
    for name, target in targets.items():
        start = (target.ctypes.data - memory.ctypes.data) // 4
        after.ravel()[start : start + target.size] = expected[name].ravel()
    got, written = run_bound(session, feed, targets)
    assert written == set(direct if backend == "CpuAcc" else "")
    assert np.array_equal(got["y"], expected["y"])
    used = slice(6 if "Group" in nodes and written else None)
    assert np.array_equal(memory[:, :, used], after[:, :, used])


def test_the_standard_operators_update_a_cache_in_place():
    graph = """g (float[1, 2, 1, 8] q, float[1, 2, 9, 8] k, int64[1] at, int64[1] count) => (y, present) {
        present = TensorScatter(k, q, at)  y = Attention(q, present, present, "", "", "", count) }"""
    session = session_of(parse(graph, 24))
    feed = {"q": floats(1, 2, 1, 8), "k": floats(1, 2, 9, 8), "at": np.array([4]), "count": np.array([5])}
    expected = session.run(None, feed)
    got, direct = run_bound(session, feed, {"present": feed["k"]})
    assert direct == {"present"}
    assert all(np.array_equal(*pair) for pair in zip(got.values(), expected, strict=True))


def test_a_growing_cache_may_start_where_its_past_does():
    graph = "g (float[2, n] past, float[2, 1] new) => (present) { present = Concat<axis=1>(past, new) }"
    memory, new = floats(12), floats(2, 1)
    past = memory[:10].reshape(2, 5)
    expected = np.concatenate([past, new], 1)
    got, direct = run_bound(session_of(parse(graph)), {"past": past, "new": new}, {"present": memory.reshape(2, 6)})
    assert not direct
    assert np.array_equal(got["present"], expected)


def test_a_profiled_run_updates_in_place_too():
    caches = [floats(1, 2, 200, 16) for _ in CACHES]
    with ulna.Profiler() as profiler:
        _, direct = run_bound(session_of(decoder(4)), feed_of(TEXTS[:1], 5, 6, caches), dict(zip(PRESENTS, caches)))
    assert direct == set(PRESENTS)
    assert [event.kind for event in profiler.events].count("Attention") == 2
