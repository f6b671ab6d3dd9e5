"""The attention step at lengths that span its blocks, and the bits of a whole decoder's logits."""

from unittest import mock

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

import ulna
from harness import REFERENCE, assert_same, load_model
from onnx_format.models import bytes_of, case, const, floats, model_of, oracle, parse
from ulna.backends import Support, backend_registry
from ulna.backends.reference import RefBackend
from ulna.compiler import Tracer
from ulna.core import machine
from ulna.internals import Internals
from ulna.layers.attention import Attention, Rotary

I32 = np.int32


def grouped(length, lasts, slots, *more, **attributes):
    """Six query heads share two key heads. The slots of the cache that are not in use hold NaN."""
    batch = len(lasts)
    caches = [floats(batch, 2, slots, 16) for _ in range(2)]
    for cache in caches:
        for item, last in enumerate(lasts):
            cache[item, :, max(0, last + 1 - length) :] = np.nan
    inputs = floats(batch, length, 160), None, None, *caches, I32(lasts), np.array(max(lasts) + 1, I32), *more
    return case("com.microsoft.GroupQueryAttention", *inputs, num_heads=6, kv_num_heads=2, outputs=3, **attributes)


def examples():
    tables = const(floats(200, 8, low=-1, high=1)), const(floats(200, 8, low=-1, high=1))
    yield grouped(70, [69, 40], 0, *tables, do_rotary=1)
    yield grouped(1, [130, 63, 64], 130, *tables, do_rotary=1, rotary_interleaved=1)
    yield grouped(5, [129], 199, None, None, None, floats(1, 6, 5, 130), floats(6), softcap=2.0)
    yield grouped(40, [149], 110, local_window_size=50)
    q, k, v = floats(2, 4, 33, 5), floats(2, 2, 70, 5), floats(2, 2, 70, 19)
    blinding = floats(4, 33, 70) > 0
    blinding[:, 3], blinding[:, 4, :64] = False, False
    yield case("Attention", q, k, v, blinding, opset=23)
    yield case("Attention", q, k, v, None, None, None, np.array([70, 20]), opset=24, is_causal=1)
    yield case("Attention", q * 30, k, v, floats(2, 1, 33, 140), k, v, opset=23, outputs=3, tolerance=3e-5)
    x = floats(2, 67, 24)
    yield case("com.microsoft.MultiHeadAttention", x, x, x, None, I32([67, 30]), num_heads=2, unidirectional=1)


EXAMPLES = [*examples()]


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_agrees_with_onnx_runtime(example, engine):
    example.check(engine)


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
@pytest.mark.parametrize("multiplies", [True, False])
def test_a_preferred_backend_gets_plain_layers_if_it_multiplies_matrices(multiplies, example, monkeypatch):
    class Plain(RefBackend):
        id = "Plain"

        def supports(self, layer):
            return Support(multiplies and not isinstance(layer.descriptor, Attention | Rotary), "it is not taken")

    monkeypatch.setitem(backend_registry._backends, "Plain", Plain())
    model = ulna.load(example.model(example._oracle_results).SerializeToString(), ["Plain", "CpuAcc"])
    for got, expected in zip(model.run(example.feed).values(), example._oracle_results, strict=True):
        assert_same(got, expected, example.tolerance)
    assert {layer.backend for layer in model.placement} == {"Plain" if multiplies else "CpuAcc"}
    assert ("Attention" in [layer.kind for layer in model.placement]) != multiplies


@pytest.mark.parametrize("length", [1, 30])
@pytest.mark.parametrize("outputs", [3, 4])
def test_a_float16_cache_agrees_with_float32(length, outputs, engine):
    """Only the result needs rounding. A fourth output makes it plain layers."""
    halves = [floats(*shape, dtype=np.float16) for shape in [(1, length, 160), *[(1, 2, 150, 16)] * 2]]

    def example(x, k, v):
        inputs = x, None, None, k, v, I32([139]), np.array(140, I32)
        attributes = {"num_heads": 6, "kv_num_heads": 2, "qk_output": 2 * (outputs - 3)}
        return case("com.microsoft.GroupQueryAttention", *inputs, outputs=outputs, **attributes)

    expected = [y.astype(np.float16) for y in example(*(x.astype(np.float32) for x in halves))._oracle_results]
    narrow = example(*halves)
    y, *presents = load_model(narrow.model(expected).SerializeToString(), engine).run(narrow.feed).values()
    assert y.dtype == np.float16
    assert np.abs(y - expected[0]).max() <= np.spacing(np.abs(expected[0]).max())
    assert all(np.array_equal(*pair) for pair in zip(presents[:2], expected[1:]))


@pytest.mark.parametrize("last", [-1, 8, 2**31 - 1])
def test_a_position_outside_the_cache_is_an_error(last, engine):
    example = grouped(1, [7], 7)
    model = load_model(example.model(example._oracle_results).SerializeToString(), engine)
    with pytest.raises(ulna.InvalidArgumentError, match=rf"1 key\(s\) from position {last} do not fit a cache of 8"):
        model.run(example.feed | {"x5": I32([last])})


@pytest.mark.parametrize("slots", [2100, 2170])
def test_a_large_cache_is_copied_whole_as_it_is_read(slots, fast_engine):
    grouped(1, [2100, 1030], slots).check(fast_engine)


def test_a_query_is_not_reached_by_nan_in_later_tokens(engine):
    q, k, v = (floats(1, 1, 20, 4) for _ in range(3))
    example = case("Attention", q, k, v, opset=23, is_causal=1)
    (expected,) = example._oracle_results
    k[0, 0, 15, 0] = v[0, 0, 9, 1] = expected[0, 0, 15:] = expected[0, 0, 9:, 1] = np.nan
    example.check(engine, [expected])


@pytest.mark.parametrize("shape", [(0, 3, 5, 4), (2, 0, 5, 4), (2, 3, 0, 4), (2, 3, 5, 0)], ids=str)
def test_empty_heads(shape, engine):
    batch, length, keys, size = shape
    q, k, v = floats(batch, 2, length, size), floats(batch, 1, keys, size), floats(batch, 1, keys, 3)
    means = np.broadcast_to(v.sum(2, keepdims=True) / max(keys, 1), (batch, 2, length, 3))
    example = case("Attention", q, k, v, np.ones((length, 2 * keys), bool), k, v, opset=23, scale=1.0, outputs=3)
    example.check(engine, [means, np.concatenate([k, k], 2), np.concatenate([v, v], 2)])


def test_memory_is_linear_in_the_length():
    graph = "g (float[1, 2, n, 8] x) => (float[1, 2, n, 8] y) { y = Attention<is_causal=1>(x, x, x) }"
    model = ulna.load(parse(graph, 23).SerializeToString(), threads=1)
    summary = Internals(model).first_stage({"x": (1, 2, 50_000, 8)})
    assert summary.arena_bytes + summary.scratch_bytes < 50_000 * 32


def decoder(level, **attributes):
    """Two blocks as onnxruntime-genai writes them, with 4-bit weights."""
    constants = {"words": floats(50, 96), "cos": floats(200, 8, low=-1, high=1), "sin": floats(200, 8, low=-1, high=1)}
    constants |= {"gain": floats(96), "one": np.array([1]), "axis": np.array(1)}
    options = "".join(f", {name}={value}" for name, value in attributes.items())

    def product(name, x, depth, channels):
        constants[f"{name}_w"] = bytes_of(np.uint8, channels, depth // 32, 16)
        constants[f"{name}_s"] = floats(channels * depth // 32) / 50
        given = f"K={depth}, N={channels}, block_size=32, accuracy_level={level}"
        return f"{name} = com.microsoft.MatMulNBits<{given}>({x}, {name}_w, {name}_s)"

    nodes = """counts = ReduceSum(mask, one)  before = Sub(counts, one)  last = Cast<to=6>(before)
        shape = Shape(mask)  size = Gather(shape, axis)  total = Cast<to=6>(size)
        sum0 = Gather(words, ids)  x0 = SimplifiedLayerNormalization(sum0, gain)"""
    for i in range(2):
        nodes += f"""
        {product(f"qkv{i}", f"x{i}", 96, 160)}
        a{i}, keys{i}, values{i} = com.microsoft.GroupQueryAttention<num_heads=6, kv_num_heads=2, do_rotary=1{options}>(
            qkv{i}, "", "", k{i}, v{i}, last, total, cos, sin)
        {product(f"o{i}", f"a{i}", 96, 96)}
        h{i}, "", "", mid{i} = com.microsoft.SkipSimplifiedLayerNormalization(sum{i}, o{i}, gain)
        {product(f"gate{i}", f"h{i}", 96, 64)}  {product(f"up{i}", f"h{i}", 96, 64)}
        s{i} = Sigmoid(gate{i})  silu{i} = Mul(gate{i}, s{i})  gated{i} = Mul(silu{i}, up{i})
        {product(f"down{i}", f"gated{i}", 64, 96)}
        x{i + 1}, "", "", sum{i + 1} = com.microsoft.SkipSimplifiedLayerNormalization(mid{i}, down{i}, gain)"""
    pasts = ", ".join(f"float[batch, 2, past, 16] {name}" for name in CACHES)
    presents = ", ".join(f"float[batch, 2, total, 16] {kind}{i}" for i in range(2) for kind in ("keys", "values"))
    return model_of(
        f"""g (int64[batch, length] ids, int64[batch, total] mask, {pasts})
        => (float[batch, length, 50] logits, {presents}) {{ {nodes}  {product("logits", "x2", 96, 50)} }}""",
        **constants,
    )


CACHES = ("k0", "v0", "k1", "v1")
TEXTS = np.random.default_rng(0).integers(0, 50, (3, 140))


def logits_of(run, texts, pieces, dtype=np.float32):
    """The texts are fed in pieces of these lengths."""
    caches, results = [np.zeros((len(texts), 2, 0, 16), dtype)] * 4, []
    for end, length in zip(np.cumsum(pieces), pieces):
        feed = {"ids": texts[:, end - length : end], "mask": np.ones((len(texts), end), np.int64)}
        logits, *caches = run(feed | dict(zip(CACHES, caches)))
        results.append(logits)
    return np.concatenate(results, 1)


def runner(model):
    return lambda feed: model.run(feed).values()


def test_a_decoder_agrees_with_onnx_runtime():
    proto, pieces = decoder(0), [66, 1, 1, 4, 30]
    session = oracle(proto)
    expected = logits_of(lambda feed: session.run(None, feed), TEXTS[:1], pieces)
    for model in (load_model(proto.SerializeToString(), REFERENCE), ulna.load(proto.SerializeToString(), ["CpuAcc"])):
        assert_same(logits_of(runner(model), TEXTS[:1], pieces), expected, 1e-4)


@pytest.mark.parametrize(("level", "attributes"), [(4, {}), (0, {"local_window_size": 70})])
def test_logits_have_the_same_bits_however_the_work_is_divided(level, attributes, fast_engine):
    data = decoder(level, **attributes).SerializeToString()
    with mock.patch.object(machine, "usable_cores", return_value=3):
        one, three = (load_model(data, fast_engine, fallback=False, threads=threads) for threads in (1, 3))
    assert three.threads == 3
    whole = np.concatenate([logits_of(runner(one), text[None], [140]) for text in TEXTS])
    assert np.isfinite(whole).all()
    for model, pieces in [(one, [1] * 140), (three, [140]), (three, [3, 60, 2, 1, 5, 6, 62, 1])]:
        assert np.array_equal(logits_of(runner(model), TEXTS, pieces), whole), (model.threads, pieces)

    lengths = np.array([[140], [65], [3]])
    feed = {"ids": TEXTS, "mask": np.int64(np.arange(140) < lengths)}
    padded = one.run(feed | dict.fromkeys(CACHES, np.zeros((3, 2, 0, 16), np.float32)))["logits"]
    assert np.array_equal(padded[feed["mask"] > 0], whole[feed["mask"] > 0])


def with_halves(model):
    for x in model.graph.initializer:
        if x.data_type == x.FLOAT:
            x.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(x).astype(np.float16), x.name))
    for x in (*model.graph.input[2:], *model.graph.output):
        x.type.tensor_type.elem_type = TensorProto.FLOAT16
    return model


def test_a_float16_cache_stays_narrow_and_keeps_the_bits_of_the_logits(fast_engine):
    model = load_model(with_halves(decoder(4)).SerializeToString(), fast_engine, fallback=False)
    whole, divided = (logits_of(runner(model), TEXTS, x, np.float16) for x in ([140], [3, 60, 2, 1, 5, 68, 1]))
    assert np.isfinite(whole).all()
    assert np.array_equal(whole, divided)
    feed = {"ids": (1, 1), "mask": (1, 9000)} | dict.fromkeys(CACHES, (1, 2, 8999, 16))
    assert Internals(model).first_stage(feed).arena_bytes < 2 * 9000 * 16


def test_a_decoder_is_traced_once_for_prompts_and_once_for_what_follows():
    model = ulna.load(decoder(4).SerializeToString())
    with mock.patch.object(Tracer, "trace", autospec=True, side_effect=Tracer.trace) as traces:
        for pieces in ([5, 1, 1, 30, 1], [90, 2, 1]):
            logits_of(runner(model), TEXTS[:1], pieces)
    assert traces.call_count == 2


HEADS = """q = Transpose<perm = [0, 2, 1, 3]>(a)  v = Transpose<perm = [0, 2, 1, 3]>(c)
    k = Transpose<perm = [0, 2, 3, 1]>(b)"""
ENDING = "p = Softmax(s)  o = MatMul(p, v)  y = Transpose<perm = [0, 2, 1, 3]>(o)"
FLATTENED = f"""{HEADS}  r = Shape<start = 1, end = 2>(a)  n = Shape<start = 1, end = 2>(b)
    qs = Concat<axis = 0>(any, r, size)  ks = Concat<axis = 0>(any, size, n)  vs = Concat<axis = 0>(any, n, size)
    q3 = Reshape(q, qs)  k3 = Reshape(k, ks)  v3 = Reshape(v, vs)  t3 = MatMul(q3, k3)
    four = Concat<axis = 0>(any, heads, r, n)  three = Concat<axis = 0>(any, r, n)
    t = Reshape(t3, four)  u = Add(t, mask)  s = Reshape(u, three)  p = Softmax(s)  o = MatMul(p, v3)
    os = Concat<axis = 0>(any, heads, r, size)  o4 = Reshape(o, os)  y = Transpose<perm = [0, 2, 1, 3]>(o4)"""
REPEATED = f"""q = Transpose<perm = [0, 2, 1, 3]>(a)  n = Shape<start = 2, end = 3>(shared)  negated = Neg(shared)
    whole = Concat<axis = 0>(any, heads, n, size)
    k5 = Unsqueeze(shared, third)  ke = Expand(k5, twice)  kr = Reshape(ke, whole)
    v5 = Unsqueeze(negated, third)  ve = Expand(v5, twice)  v = Reshape(ve, whole)
    k = Transpose<perm = [0, 1, 3, 2]>(kr)  t = MatMul(q, k)  s = Add(t, mask)  {ENDING}"""
WITHOUT_NAN = f"""{HEADS}  t = MatMul(q, k)  seen = Greater(mask, lowest)  bias = Where(seen, mask, hidden)
    s = Add(t, bias)  w = Softmax(s)  blind = IsNaN(w)  p = Where(blind, zero, w)  {ENDING[16:]}"""
WRITTEN_OUT = {
    "zeros for NaN": (WITHOUT_NAN, ["comparison", "select", "attention"]),
    "a number for NaN": (WITHOUT_NAN.replace("blind, zero", "blind, number"), None),
    "divided": (f"{HEADS}  t = MatMul(q, k)  u = Div(t, number)  s = Add(mask, u)  {ENDING}", ["attention"]),
    "keys scaled": (f"{HEADS}  m = Mul(number, k)  s = MatMul(q, m)  {ENDING}", ["attention"]),
    "flattened": (FLATTENED, ["attention"]),
    "repeated heads": (REPEATED, ["neg", "attention"]),
    "repeated, and both sides scaled": (
        REPEATED.replace("t = MatMul(q, k)", "l = Mul(q, number)  r = Mul(k, number)  t = MatMul(l, r)"),
        ["neg", "attention"],
    ),
    "scaled after the mask": (f"{HEADS}  t = MatMul(q, k)  u = Add(t, mask)  s = Mul(u, number)  {ENDING}", None),
    "two masks": (f"{HEADS}  t = MatMul(q, k)  u = Add(t, mask)  s = Add(u, mask)  {ENDING}", None),
    "a number added": (f"{HEADS}  t = MatMul(q, k)  s = Add(t, number)  {ENDING}", None),
    "over the queries": (f"{HEADS}  s = MatMul(q, k)  {ENDING.replace('Softmax', 'Softmax<axis = 2>')}", None),
    "scores read twice": (f"{HEADS}  t = MatMul(q, k)  s = Add(t, t)  {ENDING}", None),
}


@pytest.mark.parametrize("name", WRITTEN_OUT)
def test_attention_that_is_written_out_becomes_the_step(name):
    nodes, kernels = WRITTEN_OUT[name]
    proto = model_of(
        f"""g (float[batch, rows, 4, 8] a, float[batch, keys, 4, 8] b, float[batch, keys, 4, 8] c,
            float[batch, 2, keys, 8] shared, float[batch, 1, rows, keys] mask) => (float[batch, rows, 4, 8] y)
        {{ {nodes} }}""",
        **{name: np.array([value]) for name, value in {"any": -1, "heads": 4, "size": 8, "third": 2}.items()},
        twice=np.array([1, 1, 2, 1, 1]),
        **{name: np.array(x, np.float32) for name, x in {"zero": 0, "lowest": -1e9, "hidden": -np.inf}.items()},
        number=np.array(1.7, np.float32),
    )
    model, session = ulna.load(proto.SerializeToString(), ["CpuAcc"]), oracle(proto)
    for batch, rows, keys in [(2, 3, 5), (3, 40, 70), (1, 1, 300)]:
        feed = {"a": floats(batch, rows, 4, 8), "b": floats(batch, keys, 4, 8), "c": floats(batch, keys, 4, 8)}
        feed |= {"shared": floats(batch, 2, keys, 8), "mask": floats(batch, 1, rows, keys)}
        feed["mask"][:, :, 1:2] = feed["mask"][0, :, :, 2:4] = np.finfo(np.float32).min / 4
        assert_same(model.run(feed)["y"], session.run(None, feed)[0])
        found = [step.kernel for step in Internals(model).latest()[0].steps]
        assert (found == kernels) if kernels else ("attention" not in found), found
