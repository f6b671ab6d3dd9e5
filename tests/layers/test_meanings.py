"""The rarer layers' meanings, against ONNX Runtime and known values."""

import itertools

import numpy as np
import pytest

import ulna
from harness import load_network
from layers.support import assert_all_same, floats, meaning, network_of, onnx_runtime
from ulna import Quantization, TensorInfo, layers

TIES = np.array([[3, 1, 3, -(2**31), 1], [0, 0, 7, 0, 2]], np.int32)
INDICES = np.array([[1, -1, 0], [1, 2, -3]])


@pytest.mark.parametrize(("k", "axis", "largest"), [(3, -1, True), (5, 1, False), (1, 0, True)])
def test_top_k(k, axis, largest):
    expected = onnx_runtime("TopK", [TIES, [k]], 2, axis=axis, largest=largest)
    assert_all_same(meaning(layers.TopK(k, axis, largest), TIES), expected)


@pytest.mark.parametrize(("axis", "exclusive", "reverse"), list(itertools.product([0, -1], [0, 1], [0, 1])))
def test_cum_sum(axis, exclusive, reverse):
    expected = onnx_runtime("CumSum", [floats(3, 2, 4), axis], exclusive=exclusive, reverse=reverse)
    assert_all_same(meaning(layers.CumSum(axis, exclusive, reverse), floats(3, 2, 4)), expected)


@pytest.mark.parametrize("x", [TIES, np.array(3), np.array(False), np.zeros((0, 2), np.float32)], ids=repr)
def test_non_zero(x):
    coordinates, count = meaning(layers.NonZero(), x)
    np.testing.assert_array_equal(coordinates[:count], np.argwhere(x))


@pytest.mark.parametrize("ascending", [False, True])
@pytest.mark.parametrize("x", [TIES.ravel(), TIES[:, [0, 1, 0, 4, 1]].T], ids=["elements", "rows"])
def test_unique(x, ascending):
    x = x.astype(np.int64)
    values, first, inverse, counts, count = meaning(layers.Unique(ascending), x)
    expected = onnx_runtime("Unique", [x], 4, sorted=ascending, axis=0)
    assert_all_same([values[:count], first[:count], inverse, counts[:count]], expected)


@pytest.mark.parametrize("axis", [0, -1])
def test_gather_elements(axis):
    expected = onnx_runtime("GatherElements", [floats(3, 4), INDICES], axis=axis)
    assert_all_same(meaning(layers.GatherElements(axis), floats(3, 4), INDICES), expected)


@pytest.mark.parametrize("reduction", layers.ScatterReduction, ids=str)
def test_scatters(reduction):
    name, inputs = reduction.name.lower(), [floats(3, 4), INDICES, floats(2, 3)]
    expected = onnx_runtime("ScatterElements", inputs, reduction=name)
    assert_all_same(meaning(layers.ScatterElements(0, reduction), *inputs), expected)
    inputs = [floats(3, 4, 2), np.array([[0, 1], [-1, 3], [0, 1]]), floats(3, 2)]
    assert_all_same(meaning(layers.ScatterNd(reduction), *inputs), onnx_runtime("ScatterND", inputs, reduction=name))


def test_rfft_cuts_and_pads():
    x = floats(2, 3, 10)
    rows, columns = (np.exp(-2j * np.pi * np.outer(range(n), range(n)) / n) for n in (4, 8))
    expected = (rows[:, :3] @ x[..., :8] @ columns[:, :5]).astype(np.complex64)
    assert_all_same(meaning(layers.Rfft((4, 8)), x), [expected])


@pytest.mark.parametrize(("part", "value"), [(layers.ComplexAbs, 5), (layers.RealPart, 3), (layers.ImaginaryPart, -4)])
def test_complex_parts(part, value):
    assert meaning(part(), np.array(3 - 4j, np.complex64)) == [value]


def test_local_response_normalization():
    x = floats(2, 7, 3, 3)
    (expected,) = onnx_runtime("LRN", [x], size=5, alpha=2.0, beta=0.75, bias=1.5)
    layer = layers.LocalResponseNormalization(2, 2, bias=1.5, alpha=2 / 5, beta=0.75)
    assert_all_same(meaning(layer, np.moveaxis(x, 1, -1)), [np.moveaxis(expected, 1, -1)])


def test_l2_normalization():
    x = np.array([[3, -4], [0, 0]])
    assert_all_same(meaning(layers.L2Normalization(), x.astype(np.float32)), [np.float32(x / 5)])
    (stored,) = meaning(layers.L2Normalization(), (np.int8(x + 2), Quantization(0.01, 2)))
    assert stored.tolist() == [[62, -78], [2, 2]]


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("outside", layers.Outside, ids=str)
@pytest.mark.parametrize("interpolation", layers.Interpolation, ids=str)
def test_grid_sample(interpolation, outside, align_corners):
    # ONNX Runtime also folds the position of a cubic sample, where the specification folds only its pixels.
    reach = 0.8 if (interpolation.name, outside.name) == ("CUBIC", "BORDER") else 2.5
    x, grid = floats(2, 3, 5, 6), floats(2, 4, 7, 2) * reach
    modes = {"mode": interpolation.value, "padding_mode": outside.value, "align_corners": align_corners}
    (expected,) = onnx_runtime("GridSample", [x, grid], **modes)
    got = meaning(layers.GridSample(interpolation, outside, align_corners), np.moveaxis(x, 1, -1), grid)
    assert_all_same(got, [np.moveaxis(expected, 1, -1)])


@pytest.mark.parametrize(
    ("samples", "maximum", "half_pixel"), list(itertools.product([0, 2], [False, True], [False, True]))
)
def test_roi_align(samples, maximum, half_pixel):
    x, images = floats(2, 3, 8, 9), np.array([1, 0, 1])
    regions = np.array([[0, 1, 15, 13], [3, 3, 4, 4.5], [-6, 9, 25, 30]], np.float32)
    (expected,) = onnx_runtime(
        "RoiAlign",
        [x, regions, images],
        output_height=2,
        output_width=3,
        sampling_ratio=samples,
        spatial_scale=0.5,
        mode="max" if maximum else "avg",
        coordinate_transformation_mode="half_pixel" if half_pixel else "output_half_pixel",
    )
    got = meaning(layers.RoiAlign((2, 3), samples, 0.5, maximum, half_pixel), np.moveaxis(x, 1, -1), regions, images)
    assert_all_same(got, [np.moveaxis(expected, 1, -1)])


@pytest.mark.parametrize(("limit", "overlap", "score"), [(5, 0.2, 0.0), (40, 0.0, -2.0), (3, 0.5, 5.0)])
def test_non_max_suppression(limit, overlap, score):
    boxes, scores, thresholds = floats(2, 30, 4), floats(2, 3, 30), np.float32([[overlap], [score]])
    picked, picked_scores, count = meaning(layers.NonMaxSuppression(limit), boxes, scores, *thresholds)
    assert_all_same([picked[:count]], onnx_runtime("NonMaxSuppression", [boxes, scores, [limit], *thresholds]))
    np.testing.assert_array_equal(picked_scores[:count], scores[*picked[:count].T])


def test_soft_suppression_lowers_scores():
    boxes, scores = np.float32([[[0, 0, 1, 1], [0, 0, 1, 2], [5, 5, 6, 6]]]), np.float32([[[0.9, 0.8, 0.7]]])
    picked, lowered, _ = meaning(layers.NonMaxSuppression(3, sigma=0.5), boxes, scores, np.float32(1), np.float32(0))
    assert picked[:, 2].tolist() == [0, 2, 1]
    np.testing.assert_allclose(lowered, [0.9, 0.7, 0.8 * np.exp(-0.25)], rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "columns", "classes", "scores", "count"),
    [
        ({}, [0, 10, None], [0, 1, 0], [0.9, 0.6, 0], 2),
        ({"regular": True}, [0, 0.1, 10], [0, 1, 1], [0.9, 0.8, 0.6], 3),
        ({"classes_per_detection": 2}, [0, 0, 10, 10, None, None], [0, 1, 1, 0, 0, 0], [0.9, 0.1, 0.6, 0.2, 0, 0], 2),
    ],
)
def test_detection_post_process(options, columns, classes, scores, count):
    """The second box overlaps the first, and is of another class."""
    anchors = np.float32([[0.5, 0.5, 1, 1], [0.5, 0.5, 1, 1], [0.5, 10.5, 1, 1]])
    encodings = np.float32([[[0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 0]]])
    given = np.float32([[[1, 0.9, 0.1], [1, 0.7, 0.8], [1, 0.2, 0.6]]])
    layer = layers.DetectionPostProcess(
        classes=2, max_detections=3, score_threshold=0.3, overlap_threshold=0.5, **options
    )
    boxes = [[0] * 4 if left is None else [0, left, 1, left + 1] for left in columns]
    expected = [np.float32([values]) for values in (boxes, classes, scores, count)]
    assert_all_same(meaning(layer, encodings, given, anchors), expected)


def test_determinant():
    assert_all_same(meaning(layers.Determinant(), floats(2, 3, 3)), onnx_runtime("Det", [floats(2, 3, 3)]))


@pytest.mark.parametrize(("normal", "mean", "deviation"), [(True, 0, 1), (False, 0.5, 12**-0.5)])
def test_random(normal, mean, deviation):
    one, other = (load_network(network_of(layers.Random((20000,), np.float16, normal, seed=-3))) for _ in range(2))
    first, second = (one.run({})["y0"].astype(float) for _ in range(2))
    np.testing.assert_allclose([first.mean(), first.std()], [mean, deviation], atol=0.03)
    np.testing.assert_array_equal(first, other.run({})["y0"])
    assert (first != second).mean() > 0.99
    assert normal or 0 <= first.min() <= first.max() < 1


INDEX = TensorInfo((2, 3), "int32")
REFUSED = [
    (layers.TopK(4), [TensorInfo((2, 3))], "cannot take 4"),
    (layers.GatherElements(0), [TensorInfo((5, 2)), INDEX], "do not fit"),
    (layers.ScatterNd(), [TensorInfo((2, 2, 2, 5)), INDEX, TensorInfo((2, 4))], r"updates of float32\[2, 5\]"),
    (layers.Rfft((0,)), [TensorInfo((4,))], "positive lengths"),
    (layers.ComplexAbs(), [TensorInfo((4,))], "expected complex64"),
    (layers.GridSample(), [TensorInfo((1, 4, 4, 2)), TensorInfo((1, 4, 4, 3))], "does not fit"),
    (layers.NonMaxSuppression(1), [TensorInfo((1, 5, 4)), TensorInfo((1, 5, 1)), *[TensorInfo(())] * 2], "do not fit"),
]


@pytest.mark.parametrize(("layer", "inputs", "message"), REFUSED, ids=[case[0].kind for case in REFUSED])
def test_refusals(layer, inputs, message):
    with pytest.raises(ulna.InvalidArgumentError, match=message):
        layer.validate(inputs)
