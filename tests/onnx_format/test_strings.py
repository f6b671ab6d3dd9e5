"""Categories and class labels that are strings, against ONNX Runtime."""

import math
import pickle

import numpy as np
import onnx.parser
import pytest

import ulna
import ulna.compat.onnxruntime
from harness import assert_same
from onnx_format.models import oracle
from ulna import tools
from ulna.internals import Internals

LABELS = ["white", "rosé", "red"]
PICKED = "i = ArgMax<axis = 1, keepdims = 0>(x)"
CLASSES = 'classlabels_strings = ["white", "rosé", "red"]'
LINEAR = f"{CLASSES}, coefficients = [1., 0., 0., 0., 1., 0., 0., 0., 1.]"
STUMPS = """nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_featureids = [0, 0, 0],
    nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_values = [1., 0., 0.], nodes_truenodeids = [1, 0, 0],
    nodes_falsenodeids = [2, 0, 0], class_treeids = [0, 0], class_nodeids = [1, 2], class_ids = [2, 1],
    class_weights = [1., 1.]"""


def labelling(nodes, outputs="string[n] y"):
    constants = 'string[3] names = {"white", "rosé", "red"},' if "names" in nodes else ""
    return onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 3]>
        g (float[n, 3] x) => ({outputs}) <{constants} int64[1] flat = {{-1}}> {{ {nodes} }}"""
    )


@pytest.mark.parametrize(
    "nodes",
    [
        f"y, scores = ai.onnx.ml.LinearClassifier<{LINEAR}, intercepts = [0., 0., 0.]>(x)",
        f"a, scores = ai.onnx.ml.SVMClassifier<{LINEAR}, rho = [0.], kernel_params = [0., 0., 0.]>(x) y = Identity(a)",
        f"a, scores = ai.onnx.ml.TreeEnsembleClassifier<{CLASSES}, {STUMPS}>(x) y = Cast<to = 8>(a)",
        f"{PICKED} a = ai.onnx.ml.ArrayFeatureExtractor(names, i) b = Concat<axis = 0>(a) y = Reshape(b, flat)",
        f'{PICKED} a = Constant<value = string[3] {{"same", "other", "same"}}>() y = Gather(a, i)',
    ],
    ids=["linear", "svm", "trees", "initializer", "constant"],
)
def test_a_session_gives_labels_that_are_strings(nodes):
    model, feed = labelling(nodes), {"x": np.float32([[0, 1, 3], [2, 0, 1], [0, 2, 1], [3, 1, 0]])}
    ours, theirs = ulna.compat.onnxruntime.InferenceSession(model.SerializeToString()), oracle(model)
    (expected,) = theirs.run(None, feed)
    for y in (*ours.run(None, feed), *ours.run(["y"], feed)):
        assert (y.dtype, y.tolist()) == (expected.dtype, expected.tolist())
    assert [(y.type, y.shape) for y in ours.get_outputs()] == [(y.type, y.shape) for y in theirs.get_outputs()]


def test_labels_are_indices_to_a_model_and_are_kept_in_a_compiled_file(tmp_path):
    model = ulna.load(labelling(f"{PICKED} y = Gather(names, i)").SerializeToString())
    feed = {"x": np.eye(3, dtype=np.float32)[::-1]}
    assert_same(model.run(feed)["y"], np.int64([2, 1, 0]))
    assert model.vocabularies == {"y": tuple(LABELS)}
    model.save(path := tmp_path / "compiled.onnx")
    assert ulna.compat.onnxruntime.InferenceSession(path).run(None, feed)[0].tolist() == LABELS[::-1]


@pytest.mark.parametrize(
    ("nodes", "outputs"),
    [
        ("z = Cast<to = 1>(y)", "string[n] y, float[n] z"),
        ("z = Concat<axis = 0>(y, i)", "string[m] z"),
        ("z = Equal(y, i)", "string[n] y, bool[n] z"),
        ("z = Gather(i, y)", "string[n] y, int64[n] z"),
        ("z = StringConcat(y, y)", "string[n] z"),
        ("z = ai.onnx.ml.OneHotEncoder<cats_int64s = [0, 1]>(y)", "string[n] y, float[n, 2] z"),
        ('z = ai.onnx.ml.OneHotEncoder<cats_strings = ["red"]>(i)', "string[n] y, float[n, 1] z"),
        ("z = Cast<to = 8>(i)", "string[n] y, string[n] z"),
        ("z = Identity(y)", "string[n] y, int64[n] z"),
        (
            "c = Constant<value = bool {1}>() z = If<then_branch = a () => (float[n] p) { p = Cast<to = 1>(y) },"
            " else_branch = b () => (float[n] q) { q = Cast<to = 1>(i) }>(c)",
            "string[n] y, float[n] z",
        ),
    ],
    ids=["parsed", "mixed", "equal", "indices", "joined", "numbers", "looked up", "printed", "misdeclared", "subgraph"],
)
def test_other_uses_of_strings_are_refused(nodes, outputs):
    with pytest.raises(ulna.UnsupportedError, match="string"):
        ulna.load(labelling(f"{PICKED} y = Gather(names, i) {nodes}", outputs).SerializeToString())


def test_labels_with_bytes_or_numbers_beside_them_are_refused():
    listed = labelling(f"{PICKED} y = Gather(names, i)")
    listed.graph.initializer[0].raw_data = np.int64([7, 8, 9]).tobytes()
    both = labelling(f"y, scores = ai.onnx.ml.LinearClassifier<{LINEAR}, classlabels_ints = [7, 8, 9]>(x)")
    forms = 'values_strings = ["red"], values_tensor = float[1] {1}'
    twice = labelling(f"{PICKED} y = ai.onnx.ml.LabelEncoder<keys_int64s = [0], {forms}>(i)")
    for model in (listed, both, twice):
        with pytest.raises(ulna.UnsupportedError, match="string"):
            ulna.load(model.SerializeToString())


def test_diff_passes_over_labels_that_another_engine_gives_as_strings():
    model = labelling(f"{PICKED} y = Gather(names, i)").SerializeToString()
    report = tools.diff(model, np.eye(3, dtype=np.float32), reference="onnxruntime")
    assert ([x.step.name for x in report.layers], report.first_divergence, report.unseen) == (["i"], None, ["y"])


ONE_HOT = 'ai.onnx.ml.OneHotEncoder<cats_strings = ["red", "", "rosé"]>'
ENCODE = "ai.onnx.ml.LabelEncoder"
KEYS = 'keys_strings = ["rosé", "nan", "white"]'
FEED = {
    "a": np.array([["red"], ["rosé"], ["blue"], [""], ["green"], ["white"], ["blue"]], object),
    "b": np.array([["red"], ["white"], ["blue"], ["rosé"], ["pink"], [""], ["green"]], object),
}


def categorizing(nodes, outputs):
    return onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["": 19, "ai.onnx.ml": 4]>
        g (string[n, 1] a, string[n, 1] b) => ({outputs}) <int64[1] one = {{1}}> {{ {nodes} }}"""
    )


CATEGORIZING = {
    "one-hot": (f"y = {ONE_HOT}(a) z = {ONE_HOT}(b)", "float[n, 1, 3] y, float[n, 1, 3] z"),
    "ordinal": (f"y = {ENCODE}<{KEYS}, values_int64s = [4, 5, 6]>(a)", "int64[n, 1] y"),
    "a column": (
        "c = Concat<axis = 1>(a, b) d = ai.onnx.ml.ArrayFeatureExtractor(c, one)"
        f"y = {ENCODE}<{KEYS}, values_floats = [4., 5., 6.], default_float = 0.5>(d)",
        "float[n, 1] y",
    ),
    "imputed": (
        f'c = {ENCODE}<keys_strings = [""], values_int64s = [1], default_int64 = 0>(a) d = Cast<to = 9>(c)'
        f'e = {ENCODE}<keys_int64s = [1], values_strings = ["rosé"]>(one) y = Where(d, e, a) z = {ONE_HOT}(y)',
        "string[n, 1] y, float[n, 1, 3] z",
    ),
    "translated": (f'y = {ENCODE}<{KEYS}, values_strings = ["red", "x", "red"]>(a)', "string[n, 1] y"),
    "with a default": (
        f'y = {ENCODE}<{KEYS}, values_strings = ["p", "q", "r"], default_string = "">(b)',
        "string[n, 1] y",
    ),
    "in tensors": (
        f'y = {ENCODE}<keys_tensor = string[2] {{"red", ""}}, values_tensor = string[2] {{"p", "q"}},'
        'default_tensor = string[1] {"r"}>(a)',
        "string[n, 1] y",
    ),
    "compared": ("y = Equal(a, b)", "bool[n, 1] y"),
    "with constants": ('c = Constant<value = string[2] {"red", "pink"}>() y = Equal(c, b)', "bool[n, 2] y"),
    "passed on": (
        "c = Concat<axis = 1>(b, a) d = Transpose(c) y, z = Split<num_outputs = 2>(d) w = Shape(c)",
        "string[1, n] y, string[1, n] z, int64[2] w",
    ),
    "counted": (
        "c = Concat<axis = 1>(a, b) y = TfIdfVectorizer<max_gram_length = 2, max_skip_count = 0, min_gram_length = 1,"
        'mode = "TF", ngram_counts = [0, 2], ngram_indexes = [0, 1, 2],'
        'pool_strings = ["red", "green", "rosé", "white"]>(c)',
        "float[n, 3] y",
    ),
}


def listed(outputs):
    return [(y.dtype, y.tolist()) for y in outputs]


@pytest.mark.parametrize("name", CATEGORIZING)
def test_a_session_takes_categories_that_are_strings(name):
    model = categorizing(*CATEGORIZING[name])
    ours, theirs = ulna.compat.onnxruntime.InferenceSession(model.SerializeToString()), oracle(model)
    for rows in (slice(None), slice(4, 5), slice(None, None, -2)):
        feed = {name: x[rows].copy() for name, x in FEED.items()}
        assert listed(ours.run(None, feed)) == listed(theirs.run(None, feed))
    for described in ("get_inputs", "get_outputs"):
        found, expected = ([(x.name, x.type) for x in getattr(session, described)()] for session in (ours, theirs))
        assert found == expected


@pytest.mark.parametrize(
    "a",
    [
        np.array([["rosé"], ["nan"]]),
        np.array([["rosé"], ["nan"]], "T"),
        np.array([["rosé".encode()], [b"nan"]]),
        np.array([["rosé"], [np.nan]], object),
        [["rosé"], ["nan"]],
    ],
    ids=["unicode", "variable width", "bytes", "objects", "list"],
)
def test_strings_come_in_every_form(a):
    data, feed = categorizing(*CATEGORIZING["ordinal"]).SerializeToString(), {"a": a, "b": FEED["b"][:2]}
    assert ulna.compat.onnxruntime.InferenceSession(data).run(None, feed)[0].tolist() == [[4], [5]]
    assert ulna.load(data).run(feed)["y"].tolist() == [[4], [5]]


@pytest.mark.parametrize(
    ("a", "message"),
    [(np.int64([[0]]), "expected strings, found int64"), (np.array([[b"\xff"]]), "utf-8"), ([["a"], []], "as strings")],
)
def test_a_session_says_what_is_no_array_of_strings(a, message):
    session = ulna.compat.onnxruntime.InferenceSession(categorizing(*CATEGORIZING["ordinal"]).SerializeToString())
    with pytest.raises(ulna.InvalidArgumentError, match=f"input 'a'.*{message}"):
        session.run(None, {"a": a, "b": [["red"]]})


def test_a_model_takes_strings_or_indices_wherever_it_was_kept(tmp_path):
    model = ulna.load(categorizing(*CATEGORIZING["ordinal"]).SerializeToString())
    indices = {"a": np.int64([[2], [0], [3], [-1]]), "b": np.zeros((4, 1), np.int64)}
    model.run(indices)
    model.save(path := tmp_path / "compiled.onnx")
    for kept in (model, ulna.load(path), pickle.loads(pickle.dumps(model))):
        assert kept.vocabularies == {"a": ("rosé", "nan", "white"), "b": ()}
        for feed in (indices, indices | {"a": [["white"], ["rosé"], ["red"], [""]]}):
            assert kept.run(feed)["y"].tolist() == [[6], [4], [-1], [-1]]


def test_the_work_of_a_look_up_does_not_grow_with_the_categories():
    keys = ", ".join(f'"{n}"' for n in range(5000))
    nodes = f"y = {ENCODE}<keys_strings = [{keys}], values_int64s = {[*range(5000)]}>(a)"
    model, rows = ulna.load(categorizing(nodes, "int64[n, 1] y").SerializeToString()), np.arange(100).reshape(-1, 1)
    assert_same(model.run({"a": (rows * 50).astype(str), "b": rows})["y"], rows * 50)
    (stage,) = Internals(model).latest()
    assert max(math.prod(step.shape) for step in stage.steps) == rows.size


def test_tools_give_another_engine_the_strings(tmp_path):
    onnx.save(categorizing(*CATEGORIZING["imputed"]), path := tmp_path / "model.onnx")
    report = tools.diff(path, dict.fromkeys("ab", np.arange(-1, 5).reshape(-1, 1)), reference="onnxruntime")
    assert report.first_divergence is None
    assert "z" in [x.step.name for x in report.layers]
    timings = tools.bench(path, against=["onnxruntime"], rounds=1, round_seconds=0)
    assert [timing.problem for timing in timings] == [None, None]


def test_text_is_refused_as_unsupported_and_not_as_malformed():
    nodes, outputs = CATEGORIZING["counted"]
    with pytest.raises(ulna.UnsupportedError, match="StringNormalizer"):
        ulna.load(
            categorizing(f"n = StringNormalizer(a) {nodes.replace('(a, b)', '(n, b)')}", outputs).SerializeToString()
        )
