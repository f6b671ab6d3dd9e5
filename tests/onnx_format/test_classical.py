"""Trees, linear models, support vector machines and encoders, against ONNX Runtime."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import ulna
import ulna.compat.onnxruntime
from harness import FAST_ENGINES, assert_same, load_model
from onnx_format.models import case, floats, integers, oracle
from ulna.formats.onnx.forests import MODES

_rng = np.random.default_rng(0)
# Features and thresholds both come from these, so that every comparison meets its edge.
EDGES = np.float32([-np.inf, -2, -1e-45, -0.0, 0, 1e-45, 0.5, 1, np.nextafter(np.float32(1), 2), 3, np.inf])
ROWS = _rng.choice([*EDGES, np.nan], (70, 4)).astype(np.float32)
TRANSFORMS = "NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"


def ml(name, *inputs, **attributes):
    return case(f"ai.onnx.ml.{name}", *inputs, outputs=1 + name.endswith("Classifier"), **attributes)


def reals(count, **bounds):
    return floats(count, **bounds).tolist()


def random_trees(count, prefix, targets_of, modes=MODES[:6], low=-1):
    """The attributes of the older operators. The third tree is one leaf."""
    nodes, weights = [], []

    def grow(tree, ids, depth):
        nodes.append(node := [tree, next(ids), int(_rng.integers(4)), "LEAF", 0.0, 0, 0, int(_rng.integers(2))])
        if depth and (depth > 3 or _rng.random() < 0.7):
            node[3:5] = str(_rng.choice(modes)), float(_rng.choice(EDGES))
            node[5:7] = grow(tree, ids, depth - 1), grow(tree, ids, depth - 1)
        else:
            weights.extend((tree, node[1], target, _rng.uniform(low, 1) / count) for target in targets_of(tree))
        return node[1]

    for tree in range(count):
        grow(tree, itertools.count(), 0 if tree == 2 else 4)
    names = "treeids nodeids featureids modes values truenodeids falsenodeids missing_value_tracks_true"
    attributes = {f"nodes_{name}": column for name, column in zip(names.split(), zip(*nodes))}
    names = "treeids nodeids ids weights"
    return attributes | {f"{prefix}_{name}": column for name, column in zip(names.split(), zip(*weights))}


def in_double(attributes):
    doubled = [name for name in attributes if name.endswith(("_values", "_weights"))]
    tensors = {f"{name}_as_tensor": numpy_helper.from_array(np.float64(attributes[name])) for name in doubled}
    return {name: value for name, value in attributes.items() if name not in doubled} | tensors


def trees():
    for mode in MODES[:6]:
        yield ml("TreeEnsembleRegressor", ROWS, n_targets=1, **random_trees(3, "target", lambda _: [0], [mode]))
    for how in ("SUM", "AVERAGE", "MIN", "MAX"):
        options = {"n_targets": 3, "aggregate_function": how}
        yield ml("TreeEnsembleRegressor", ROWS, **options, **random_trees(15, "target", lambda _: [2, 0]))
        forest = random_trees(15, "target", lambda n: [n % 3])
        yield ml("TreeEnsembleRegressor", ROWS, base_values=reals(3), **options, **forest)
    forest = random_trees(4, "target", lambda _: [0], low=0.2) | {"n_targets": 1}
    yield ml("TreeEnsembleRegressor", ROWS, post_transform="PROBIT", tolerance=1e-3, **forest)
    yield ml("TreeEnsembleRegressor", ROWS[:1], post_transform="LOGISTIC", **forest)
    yield ml("TreeEnsembleRegressor", np.float64(ROWS) + 1e-12, **in_double(forest))
    for transform in TRANSFORMS:
        options = {"post_transform": transform, "classlabels_int64s": [7, -1, 9]}
        yield ml("TreeEnsembleClassifier", ROWS, **options, **random_trees(9, "class", lambda _: range(3), low=0))
        forest = random_trees(6, "class", lambda n: [n % 3])
        yield ml("TreeEnsembleClassifier", integers(9, 4, low=-2, high=3), base_values=reals(3), **options, **forest)
        for low, base in ((0, {}), (-1, {"base_values": [0.1]})):
            forest = random_trees(4, "class", lambda _: [0], low=low) | base
            yield ml("TreeEnsembleClassifier", ROWS, post_transform=transform, classlabels_int64s=[7, 9], **forest)


def newer_trees():
    """A tree that tests membership, and shares a branch with another. Children come before their parents."""
    for dtype, how in zip((np.float32, np.float64) * 2, range(4)):
        tensors = {"nodes_modes": np.uint8([1, 6, 6, 2]), "nodes_splits": np.array([0.5, 0, 0, 0], dtype)}
        tensors["membership_values"] = np.array([3, 1, 2, np.nan, 5, np.nan], dtype)
        tensors["leaf_weights"] = floats(4, dtype=dtype)
        lists = {"nodes_truenodeids": [0, 0, 2, 3], "nodes_trueleafs": [1, 0, 1, 1], "nodes_featureids": [0, 1, 2, 3]}
        lists |= {"nodes_falsenodeids": [1, 2, 1, 0], "nodes_falseleafs": [1, 1, 0, 0], "tree_roots": [2, 3]}
        lists |= {"leaf_targetids": [0, 1, 1, 0], "nodes_missing_value_tracks_true": [1, 0, 0, 1]}
        lists |= {name: numpy_helper.from_array(value) for name, value in tensors.items()}
        x = _rng.choice([-1, 0, 1, 2, 3, 4, 5], (60, 4)).astype(dtype)
        yield ml("TreeEnsemble", x, n_targets=2, aggregate_function=how, **lists)


def margins():
    x = floats(9, 4)
    for transform in TRANSFORMS:
        three = {"coefficients": reals(12), "post_transform": transform}
        yield ml("LinearRegressor", x, intercepts=reals(3), targets=3, **three)
        yield ml("LinearClassifier", x, intercepts=reals(3), classlabels_ints=[4, 2, 0], **three)
        yield ml("SVMClassifier", x, rho=[0.5], kernel_params=[0.0, 0, 0], classlabels_ints=[4, 2, 0], **three)
        one = {"coefficients": reals(4), "intercepts": [0.5], "post_transform": transform}
        yield ml("LinearClassifier", integers(9, 4), classlabels_ints=[4, 2], **one)
    yield ml("SVMRegressor", x, coefficients=reals(4), rho=[0.5], kernel_params=[0.0, 0, 0])
    for index, kind in enumerate(("LINEAR", "POLY", "RBF", "SIGMOID")):
        kernel = {"kernel_type": kind, "kernel_params": [0.25, 0.5, 3], "support_vectors": reals(23 * 4)}
        for one_class in (0, 1):
            yield ml("SVMRegressor", x, coefficients=reals(23), rho=[0.5], n_supports=23, one_class=one_class, **kernel)
        for counts in ([20, 3], [5, 9, 2, 7]):
            pairs = len(counts) * (len(counts) - 1) // 2
            kernel |= {"vectors_per_class": counts, "classlabels_ints": [4, 2, 0, 9][: len(counts)]}
            kernel |= {"coefficients": reals(23 * (len(counts) - 1)), "rho": reals(pairs)}
            yield ml("SVMClassifier", x, post_transform=TRANSFORMS[index], **kernel)
            yield ml("SVMClassifier", x, prob_a=reals(pairs, low=-0.2, high=0), prob_b=reals(pairs), **kernel)
    far = {"kernel_type": "RBF", "kernel_params": [1.0, 0, 0], "support_vectors": [5000.0, -5000.0], "n_supports": 2}
    yield ml("SVMRegressor", floats(5, 1) + 5000, coefficients=[1.0, 1.0], rho=[0.0], **far)


def encoders():
    yield ml("FeatureVectorizer", floats(3, 2), floats(3, 2, 2), floats(3, 1), inputdimensions=[2, 3, 2])
    yield ml("OneHotEncoder", integers(3, 2, low=0, high=3), cats_int64s=[2, 0, 1])
    yield ml("OneHotEncoder", np.float32([2.5, 0, -1]), cats_int64s=[2, 0, -1], zeros=0)
    yield ml(
        "LabelEncoder", integers(3, 3, low=0, high=3), keys_int64s=[2, 0], values_floats=[0.5, 7], default_float=9.0
    )
    yield ml("LabelEncoder", np.float32([1, np.nan, 2]), keys_floats=[np.nan, 2], values_int64s=[2**60 + 1, 7])
    extremes = np.int64([-(2**63), -4, -3, -2, -1, 0, 1, 2, 2**62, 2**63 - 2, 2**63 - 1])
    for keys in ([-3, 1, -1], [2**63 - 1, 2**63 - 3], [-(2**63)], [2**62, -3, 2**63 - 1]):
        yield ml("LabelEncoder", extremes, keys_int64s=keys, values_int64s=[5, 6, 7][: len(keys)], default_int64=9)


FAMILIES = trees, newer_trees, margins, encoders


@pytest.mark.parametrize("example", [example for family in FAMILIES for example in family()], ids=str)
def test_agrees_with_onnx_runtime(example, engine):
    example.check(engine)


def loaded(example, **options):
    """With any number of rows."""
    model = example.model(oracle(example.model()).run(None, example.feed))
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "rows"
    return ulna.load(model.SerializeToString(), **options)


@pytest.mark.parametrize("rows", [0, 1, 1000])
def test_a_forest_gives_the_same_bits_on_any_backend_and_threads(rows):
    example = ml("TreeEnsembleRegressor", ROWS, n_targets=2, **random_trees(23, "target", lambda _: [0, 1]))
    x, choices = np.resize(ROWS, (rows, 4)), [(["CpuRef"], 1), (["CpuAcc"], 1), (["CpuAcc"], 2)]
    results = {loaded(example, backends=backends, threads=n).run(x)["y0"].tobytes() for backends, n in choices}
    assert [len(result) for result in results] == [rows * 8]


@pytest.mark.parametrize("family", FAMILIES)
def test_cpu_acc_takes_every_layer(family):
    for example in family():
        model = load_model(example.model().SerializeToString(), FAST_ENGINES[-1], fallback=False)
        assert {layer.backend for layer in model.placement} == {"CpuAcc"}


STUMP = {"nodes_treeids": [0, 0, 0], "nodes_nodeids": [0, 1, 2], "nodes_featureids": [0, 0, 0]}
STUMP |= {"nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"], "nodes_values": [0.0, 0, 0], "n_targets": 1}
STUMP |= {"nodes_truenodeids": [1, 0, 0], "nodes_falsenodeids": [2, 0, 0], "target_weights": [1.0, 2]}
STUMP |= {"target_treeids": [0, 0], "target_nodeids": [1, 2], "target_ids": [0, 0]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_truenodeids": [5, 0, 0]}, "not there"),
        ({"nodes_nodeids": [0, 1, 1]}, "an id of its own"),
        ({"nodes_featureids": [4, 0, 0]}, "at least 5 features"),
        ({"nodes_featureids": [-1, 0, 0]}, "feature that cannot be there"),
        ({"nodes_values": [0.0]}, "one length"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "modes"),
        ({"target_ids": [0, 1]}, "none of the 1 target"),
        ({"target_ids": [0, 2**31 - 2], "target_nodeids": [1, 1], "n_targets": 2**31 - 1}, "ULNA_TENSOR_LIMIT"),
    ],
)
def test_a_broken_tree_is_refused(change, message):
    with pytest.raises(ulna.ModelError, match=message):
        ulna.load(ml("TreeEnsembleRegressor", ROWS, **STUMP | change).model([ROWS[:, :1]]).SerializeToString())


def test_two_classes_with_a_score_each_take_the_larger():
    """ONNX Runtime would give 1 for any positive second score."""
    stump = {name.replace("target_", "class_"): value for name, value in STUMP.items() if name != "n_targets"}
    stump |= {"class_treeids": [0] * 4, "class_nodeids": [1, 1, 2, 2], "class_ids": [0, 1, 0, 1]}
    stump |= {"class_weights": [0.75, 0.25, 0.25, 0.75], "classlabels_int64s": [7, 9]}
    expected = [np.int64([7, 9]), np.float32([[0.75, 0.25], [0.25, 0.75]])]
    ml("TreeEnsembleClassifier", np.float32([[-1], [1]]), **stump).check(FAST_ENGINES[-1], expected)


def test_transforms_are_numbered_as_the_standard_says(engine):
    """ONNX Runtime 1.32 takes 1 for LOGISTIC and 2 for SOFTMAX."""
    example = next(newer_trees())
    (y,) = oracle(example.model()).run(None, example.feed)
    for number, expected in ((1, np.exp(y) / np.exp(y).sum(1, keepdims=True)), (2, 1 / (1 + np.exp(-y)))):
        ml("TreeEnsemble", *example.inputs, **example.attributes, post_transform=number).check(engine, [expected])


def test_an_unknown_category_fails_unless_it_may_be_zeros(engine):
    example = ml("OneHotEncoder", np.int64([3]), cats_int64s=[2, 0], zeros=0)
    with pytest.raises(ulna.InvalidArgumentError, match=r"unknown categories.*outside"):
        load_model(example.model([floats(1, 2)]).SerializeToString(), engine).run(example.feed)


def test_the_maps_of_zip_map_are_rows_but_to_a_session():
    example = ml("ZipMap", floats(2, 3), classlabels_int64s=[7, 2, 5])
    model, score = example.model(), helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    maps = helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.INT64, score))
    model.graph.output[0].CopyFrom(helper.make_value_info("y0", maps))
    assert_same(ulna.load(data := model.SerializeToString()).run(example.feed)["y0"], example.feed["x0"])
    ours, theirs = (
        (session.run(None, example.feed), [(y.type, y.shape) for y in session.get_outputs()])
        for session in (ulna.compat.onnxruntime.InferenceSession(data), oracle(model))
    )
    assert ours == theirs
