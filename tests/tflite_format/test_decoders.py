"""What litert-torch writes for a decoder: composites, and full-size caches that are updated by slice."""

from unittest import mock

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType

import ulna
from harness import assert_same, load_model
from tflite_writer import Graph, LiteRt, write
from ulna import TensorInfo
from ulna.compat.tflite import Interpreter
from ulna.internals import Internals

_rng = np.random.default_rng(0)
F32, SWAP = np.float32, [0, 2, 1, 3]
ATTENTION = "odml.scaled_dot_product_attention"


def floats(*shape):
    return _rng.uniform(-2, 2, shape).astype(F32)


def graph_of(feed):
    graph = Graph()
    return graph, [graph.input(name, TensorInfo(x.shape, x.dtype)) for name, x in feed.items()]


def kinds(model):
    return [layer.kind for layer in model.placement]


def decomposed_attention(feed, scale, logit_cap=None):
    """Without a mask it is causal."""
    g, (q, k, v, *mask) = graph_of(feed)
    (batch, length, heads, size), keys = q.info.shape, k.info.shape[1]

    def by_head(x):
        x = g.add("TRANSPOSE", x, SWAP, output=x.info.with_shape([x.info.shape[axis] for axis in SWAP]))
        repeats = np.arange(heads, dtype=np.int32) * x.info.shape[1] // heads
        return g.add("GATHER", x, repeats, axis=1, output=TensorInfo((batch, heads, *x.info.shape[2:])))

    q, k, v = map(by_head, (q, k, v))
    scores = g.add("BATCH_MATMUL", q, k, adj_y=True, output=TensorInfo((batch, heads, length, keys)))
    scores = g.add("MUL", scores, F32(scale))
    if logit_cap:
        scores = g.add("MUL", g.add("TANH", g.add("DIV", scores, F32(logit_cap))), F32(logit_cap))
    scores = g.add("ADD", scores, mask[0] if mask else np.triu(np.full((length, keys), -1e9, F32), 1))
    y = g.add("BATCH_MATMUL", g.add("SOFTMAX", scores, beta=1.0), v, adj_y=False, output=q.info)
    return g.returning(g.add("TRANSPOSE", y, SWAP, output=TensorInfo((batch, length, heads, size))))


def attention_file(feed, name=ATTENTION, **attributes):
    g, inputs = graph_of(feed)
    y = g.add("STABLEHLO_COMPOSITE", *inputs, name="y", composite=(name, attributes), decomposition_subgraph_index=1)
    numbers = {"scale": attributes.get("scale", 8**-0.5), "logit_cap": attributes.get("logit_cap")}
    return write(g.returning(y), decomposed_attention(feed, **numbers))


def heads(groups=2, mask=(1, 1, 5, 70)):
    feed = {"q": floats(2, 5, 4, 8), "k": floats(2, 70, groups, 8), "v": floats(2, 70, groups, 8)}
    return feed | ({"mask": floats(*mask)} if mask else {})


@pytest.mark.parametrize(
    ("feed", "details", "is_one_layer"),
    [
        (heads(), {"scale": 0.25}, True),
        (heads(4, (2, 4, 5, 70)), {}, True),
        (heads(1, (2, 1, 1, 70)), {"scale": 0.5, "logit_cap": 3.0}, True),
        (heads(mask=None), {"scale": 0.25}, False),
        (heads(mask=(5, 70)), {"scale": 0.25}, False),
        (heads(mask=(1, 1, 5, 1)), {"scale": 0.25}, False),
        (heads(), {"scale": 0.25, "window": 3}, False),
        (heads(), {"scale": 0.25, "name": "other.attention"}, False),
    ],
)
def test_attention_is_one_layer_where_its_name_says_all(feed, details, is_one_layer, engine):
    data = attention_file(feed, **details)
    assert_same(load_model(data, engine).run(feed)["y"], LiteRt(data).run(feed)["y"])
    assert ("Attention" in kinds(ulna.load(data))) == is_one_layer


def test_attention_agrees_with_xnnpack_which_goes_by_the_name_alone():
    feed = {name: x[:1] for name, x in heads(4).items()}
    g, inputs = graph_of(feed)
    composite = ATTENTION, {"scale": 0.25}
    y = g.add("STABLEHLO_COMPOSITE", *inputs, name="y", composite=composite, decomposition_subgraph_index=1)
    other, (q, *_) = graph_of(feed)
    data = write(g.returning(y), other.returning(other.add("NEG", q)))
    assert_same(ulna.load(data).run(feed)["y"], LiteRt(data, OpResolverType.AUTO).run(feed)["y"])


def cached_attention(length, position, hidden):
    visible = np.arange(200) <= position + np.arange(length)[:, None]
    feed = {"q": floats(1, length, 4, 8), "k": floats(1, 200, 2, 8), "v": floats(1, 200, 2, 8)}
    feed["mask"] = np.where(visible, 0, hidden).astype(F32)[None, None]
    decomposition = decomposed_attention(feed, 0.25)
    feed |= {"new": floats(1, length, 2, 8), "start": np.array([0, position, 0, 0], np.int32)}
    g, (q, k, v, mask, new, start) = graph_of(feed)
    k, v = (g.add("DYNAMIC_UPDATE_SLICE", x, new, start, name=name) for x, name in ((k, "keys"), (v, "values")))
    composite = ATTENTION, {"scale": 0.25}
    y = g.add("STABLEHLO_COMPOSITE", q, k, v, mask, name="y", composite=composite, decomposition_subgraph_index=1)
    return write(g.returning(y, k, v), decomposition), feed


@pytest.mark.parametrize(("length", "position", "hidden"), [(1, 64, -np.inf), (30, 50, -2e38), (3, 197, -4.0)])
def test_attention_over_a_full_size_cache(length, position, hidden, engine):
    data, feed = cached_attention(length, position, hidden)
    got, expected = load_model(data, engine).run(feed), LiteRt(data).run(feed)
    for name in expected:
        assert_same(got[name], expected[name])


def test_attention_stops_at_the_last_key_that_it_sees():
    data, feed = cached_attention(2, 64, -np.inf)
    expected = LiteRt(data).run(feed)["y"]
    feed["k"][:, 66:] = feed["v"][:, 66:] = np.nan
    feed["mask"][0, 0, 1], expected[0, 1] = -np.inf, 0
    assert_same(ulna.load(data).run(feed)["y"], expected)


def test_nothing_but_its_update_copies_a_cache():
    data, feed = cached_attention(1, 64, -np.inf)
    summary = Internals(ulna.load(data, ["CpuAcc"])).first_stage({name: x.shape for name, x in feed.items()})
    assert summary.arena_bytes < feed["k"].nbytes / 2


@pytest.mark.parametrize(
    ("cache", "update", "start"),
    [((1, 500, 2, 8), (1, 3, 2, 8), [0, 9, 0, 0]), ((1, 2, 8, 500), (1, 2, 8, 3), [0, 0, 0, 9])],
)
def test_updating_a_cache_takes_one_pass_over_it(cache, update, start):
    feed = {"cache": floats(*cache), "update": floats(*update), "start": np.array(start, np.int32)}
    g, inputs = graph_of(feed)
    data = write(g.returning(g.add("DYNAMIC_UPDATE_SLICE", *inputs, name="y")))
    model = ulna.load(data, ["CpuAcc"])
    assert np.array_equal(model.run(feed)["y"], LiteRt(data).run(feed)["y"])
    (summary,) = Internals(model).latest()
    assert summary.steps[-1].kernel == "scatter"
    assert summary.arena_bytes < feed["cache"].nbytes / 10


def test_a_signature_runner_reads_and_returns_a_cache_with_no_copies_of_its_own():
    feed = {"cache": floats(9, 4), "update": floats(1, 4), "start": np.array([2, 0], np.int32)}
    (main, (x, *_)), (g, inputs) = graph_of(feed), graph_of(feed)
    g.returning(g.add("DYNAMIC_UPDATE_SLICE", *inputs, name="y"), inputs[0])
    data = write(main.returning(main.add("NEG", x)), g, signatures={"main": 0, "decode": 1})
    runner, runs, run = Interpreter(model_content=data).get_signature_runner("decode"), [], ulna.Model.run

    def watched(model, given, names):
        runs.append((given, results := run(model, given, names)))
        return results

    with mock.patch.object(ulna.Model, "run", watched):
        y, same = runner(**{f"input_{index}": x for index, x in enumerate(feed.values())}).values()
    ((given, results),) = runs
    assert given["cache"] is feed["cache"]
    assert y is results["y"]
    assert np.array_equal(y, np.concatenate([feed["cache"][:2], feed["update"], feed["cache"][3:]]))
    assert np.array_equal(same, feed["cache"])
    assert not np.shares_memory(same, feed["cache"])


def test_a_cache_that_is_bound_to_its_output_is_updated_in_place():
    data, feed = cached_attention(2, 64, -np.inf)
    model = ulna.load(data, ["CpuAcc"])
    expected = model.run(feed)
    got = model.run(feed, into={"keys": feed["k"], "values": feed["v"]})
    assert np.shares_memory(got["keys"], feed["k"])
    assert np.shares_memory(got["values"], feed["v"])
    assert all(np.array_equal(got[name], expected[name]) for name in expected)


@pytest.mark.parametrize("backend", ["CpuAcc", "CpuRef"])
def test_an_output_is_copied_to_an_array_that_cannot_be_written_directly(backend):
    data, feed = cached_attention(2, 64, -np.inf)
    model, strided = ulna.load(data, [backend]), np.zeros((*feed["k"].shape, 2), np.float32)[..., 0]
    assert model.run(feed, into={"keys": strided})["keys"] is strided
    np.testing.assert_array_equal(strided, model.run(feed)["keys"])


@pytest.mark.parametrize(
    ("into", "message"),
    [
        ([], "a dict of arrays"),
        ({"k": np.zeros(1)}, "name outputs among"),
        ({"keys": np.broadcast_to(0, 3)}, "a writable array"),
        ({"keys": np.zeros(3)}, r"found float64\[3\]"),
    ],
)
def test_arrays_that_cannot_take_an_output_are_refused(into, message):
    data, feed = cached_attention(2, 64, -np.inf)
    with pytest.raises(ulna.InvalidArgumentError, match=message):
        ulna.load(data).run(feed, into=into)


def cache_in_a_variable(reads_the_old):
    """Writes two rows, and then gathers one, which may fail."""
    cache = TensorInfo((1, 9, 4))

    def handle(g):
        return g.add("VAR_HANDLE", output=g.tensor(None, TensorInfo(()), type="RESOURCE"), shared_name="cache")

    g, (new, start, row) = graph_of(rows_at(0, 0))
    g.add("CALL_ONCE", outputs=[], init_subgraph_index=1)
    variable = handle(g)
    old = g.add("READ_VARIABLE", variable, output=cache)
    updated = g.add("DYNAMIC_UPDATE_SLICE", old, new, start)
    g.add("ASSIGN_VARIABLE", variable, updated, outputs=[])
    source = g.add("SUB", updated, old) if reads_the_old else updated
    y = g.add("GATHER", source, row, axis=1, name="y", output=TensorInfo((1, 1, 4)))
    first = Graph()
    first.add("ASSIGN_VARIABLE", handle(first), floats(*cache.shape), outputs=[])
    return write(g.returning(y), first.returning())


def rows_at(position, row):
    return {"new": floats(1, 2, 4), "start": np.int32([0, position, 0]), "row": np.int32([row])}


@pytest.mark.parametrize("reads_the_old", [False, True])
def test_a_variable_is_updated_in_place_and_a_failed_run_is_undone(reads_the_old):
    data = cache_in_a_variable(reads_the_old)
    model, peer = ulna.load(data, ["CpuAcc"]), LiteRt(data)
    for position, row in [(0, 1), (2, 0), (3, 4), (7, 2), (0, 5), (0, 6)]:
        feed = rows_at(position, row)
        assert np.array_equal(model.run(feed)["y"], peer.run(feed)["y"])
        with pytest.raises(ulna.InvalidArgumentError, match="index 9 is outside"):
            model.run(rows_at(5, 9))
    (cell,) = model._state.cells.values()
    assert np.array_equal(cell.next, cell.initial) != reads_the_old  # nothing was written aside


def decomposed_norm(feed, reduction, reshaped_after, factor):
    g, (x, gain) = graph_of(feed)
    *rows, width = x.info.shape
    kept = TensorInfo((*rows, 1))
    keeps = reshaped_after is None
    y = g.add(reduction, g.add("MUL", x, x), [-1], keep_dims=keeps, output=kept if keeps else TensorInfo(rows))
    steps = [("MUL", F32(1 / width))] * (reduction == "SUM") + [("ADD", F32(0.01)), ("RSQRT",)]
    for done, step in enumerate([*steps, None]):
        y = g.add("RESHAPE", y, list(kept.shape), output=kept) if done == reshaped_after else y
        y = g.add(step[0], y, *step[1:]) if step else g.add("MUL", x, y)
    return g.returning(g.add("MUL", g.add("MUL", y, F32(factor)) if factor else y, gain))


@pytest.mark.parametrize(
    ("shape", "reduction", "reshaped_after", "factor", "is_one_layer"),
    [
        ((2, 5, 24), "MEAN", None, None, True),
        ((2, 5, 24), "MEAN", 0, None, True),
        ((2, 5, 24), "SUM", None, 0.5, True),
        *(((2, 5, 24), "SUM", after, None, True) for after in range(4)),
        ((1, 1, 24), "SUM", -1, None, True),
        ((24, 24), "SUM", -1, None, False),  # each column is divided by a row's root
    ],
)
def test_rms_norm_is_found_in_its_decomposition(shape, reduction, reshaped_after, factor, is_one_layer, engine):
    feed = {"x": floats(*shape), "gain": floats(24)}
    g, (x,) = graph_of({"x": feed["x"]})
    composite = "odml.rms_norm", {"epsilon": 0.01}
    y = g.add("STABLEHLO_COMPOSITE", x, feed["gain"], name="y", composite=composite, decomposition_subgraph_index=1)
    data = write(g.returning(y), decomposed_norm(feed, reduction, reshaped_after, factor))
    del feed["gain"]
    assert_same(load_model(data, engine).run(feed)["y"], LiteRt(data).run(feed)["y"])
    assert (kinds(ulna.load(data)) == ["Normalization"]) == is_one_layer
