"""One-operator models against ONNX Runtime, over attributes, opsets, ranks, scalars and empty tensors."""

from itertools import product

import numpy as np
import pytest

from harness import load_model
from onnx_format.models import case, const, floats, integers

SHAPES = [(), (0, 3), (2, 1, 19)]
BROADCASTS = [((), ()), ((1, 4, 6, 3), ()), ((), (1, 8, 1)), ((1, 4, 4, 3, 2), (1, 4, 4, 1, 2)), ((0, 3), (3,))]
UNARY = """Abs Neg Sign Exp Floor Ceil Round Erf Sin Cos Atan Sinh Cosh Asinh Sigmoid Tanh Relu Softplus Softsign
    HardSwish Mish Gelu Identity IsNaN IsInf"""
REDUCTIONS = "Sum Mean Max Min Prod L1 L2 SumSquare LogSum LogSumExp"


def flags(*shape):
    return np.asarray(floats(*shape) > 0)


def elementwise():
    for shape in SHAPES:
        yield from (case(name, floats(*shape)) for name in UNARY.split())
        yield from (case(name, floats(*shape, low=0.1, high=0.9)) for name in ("Log", "Sqrt", "Reciprocal", "Asin"))
    for name in ("Tan", "Acos", "Atanh"):
        yield case(name, floats(9, low=-0.9, high=0.9))
    yield case("Acosh", floats(9, low=1, high=9))
    for (a, b), name in product(BROADCASTS, ["Add", "Sub", "Mul", "Div", "Max", "Min", "Greater", "LessOrEqual"]):
        yield case(name, floats(*a), const(floats(*b, low=0.5)))
    for name in ("Add", "Div", "Mod", "Equal", "BitwiseAnd", "BitwiseXor", "Min"):
        yield case(name, integers(3, 7, dtype=np.int32), np.array([-3, -2, -1, 1, 2, 3, 4], np.int32))
    for name in ("And", "Or", "Xor"):
        yield case(name, flags(3, 4), flags(4))
    for name in ("Elu", "Selu", "Celu", "LeakyRelu", "HardSigmoid", "ThresholdedRelu"):
        yield from (case(name, floats(19), **attributes) for attributes in ({}, {"alpha": 0.3}))
    yield case("Not", flags(5))
    yield case("Gelu", floats(19), approximate="tanh")
    yield case("Shrink", floats(19), bias=0.2, lambd=0.7)
    yield case("Mod", floats(9), floats(9, low=0.5), fmod=1)
    yield case("Pow", floats(9, low=0.1), const(2))
    yield case("Pow", integers(9, low=0), const(2.0))
    yield case("Mean", floats(2, 3), floats(3), floats())
    yield case("Sum", floats(2, 3))
    yield case("Where", flags(2, 1), floats(3), floats())
    yield case("PRelu", floats(1, 3, 4, 4), const(floats(3, 1, 1)))
    yield case("BitShift", integers(5, low=0, dtype=np.uint8), const([2], np.uint8), direction="LEFT")
    yield case("Clip", floats(19), opset=7, min=-0.5)
    yield case("Clip", floats(19), None, const(0.5))
    yield case("Clip", floats(19), const(1.0), const(0.5))
    yield case("Clip", integers(19), np.array(-3), np.array(4))
    yield case("Dropout", floats(2, 3), opset=7, ratio=0.3)
    yield case("Dropout", floats(2, 3), outputs=2)
    yield from (case("Cast", floats(9, low=0, high=99), to=to) for to in (2, 3, 5, 6, 7, 9, 10, 11))
    yield case("CastLike", integers(4), floats(0))


def movement():
    x = floats(2, 3, 4)
    yield from (case("Reshape", x, const(shape)) for shape in ([0, -1], [4, 0, 2], [-1]))
    yield case("Reshape", floats(0, 3), const([3, 0]), allowzero=1)
    yield case("Reshape", floats(1, 1), const([], np.int64))
    yield from (case("Flatten", x, axis=axis) for axis in (0, 2, 3, -1))
    yield case("Squeeze", floats(1, 3, 1))
    yield case("Squeeze", floats(1, 3, 1), opset=11, axes=[-1])
    yield case("Unsqueeze", floats(), const([0, -1]))
    yield case("Unsqueeze", x, opset=7, axes=[4, 1])
    yield from (case("Transpose", floats(*shape)) for shape in SHAPES)
    yield case("Concat", x, floats(2, 0, 4), floats(2, 1, 4), axis=-2)
    yield case("Split", x, outputs=2, opset=7, axis=2, split=[1, 3])
    yield case("Split", x, const([0, 3]), outputs=2, axis=1)
    yield case("Split", floats(7), outputs=3, num_outputs=3)
    yield case("Expand", floats(3, 1), const([2, 1, 4]))
    yield from (case("Tile", x, const(counts)) for counts in ([2, 1, 3], [1, 0, 1]))
    yield case("Shape", x, start=-2)
    yield case("Size", floats())
    yield case("ConstantOfShape", np.array([2, 0, 3]), value=const([7]))
    yield case("ConstantOfShape", const([], np.int64))
    for bounds in ([1, 10, 3], [10, 1, -4], [3, 3, 1], np.float32([0, 1, 0.3])):
        yield case("Range", *map(np.array, bounds))
    yield case("EyeLike", floats(3, 4), k=1)
    yield from (case("Trilu", x, np.array(k), upper=upper) for k, upper in product((-1, 2), (0, 1)))
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield case("Pad", x, const([0, 1, 2, 1, 0, 1]), mode=mode)
    yield case("Pad", x, const([0, -1, 2, 0, 1, -1]), floats())
    yield case("Pad", integers(2, 3), const([1, 2]), const(7), const([-1]))
    yield case("Pad", x, opset=7, pads=[0, 0, 1, 0, 0, 1], value=1.5)
    yield case("CenterCropPad", floats(5, 4), const([2, 7]))
    yield from (case("DepthToSpace", floats(1, 8, 2, 3), blocksize=2, mode=mode) for mode in ("DCR", "CRD"))
    yield case("SpaceToDepth", floats(1, 2, 4, 6), blocksize=2)


def indexing():
    x, big = floats(3, 4, 5), 2**63 - 1
    for start, end, step in [(1, big, 1), (-1, -big, -1), (-99, -99, -1), (99, 0, -2), (3, 1, 1), (-99, 99, 3)]:
        yield case("Slice", x, const([start]), const([end]), const([-1]), const([step]))
    yield case("Slice", x, opset=9, starts=[1, 0], ends=[2, -1])
    yield from (
        case("Slice", integers(4, dtype=t), const([1]), const([3])) for t in (np.int16, np.int32, np.int64, bool)
    )
    yield case("Slice", x, np.array([1]), np.array([3]))
    for shape, axis in product([(), (0,), (2, 2)], (0, -1)):
        yield case("Gather", x, integers(*shape, low=-3, high=2), axis=axis)
    yield case("Gather", const([5, 6, 7]), const(-1))
    yield case("GatherElements", x, integers(3, 2, 5, low=-4, high=3), axis=1)
    yield case("GatherND", x, integers(3, 2, 1, low=-4, high=3), batch_dims=1)
    for reduction in ("add", "mul", "max", "min"):
        yield case("ScatterElements", x, integers(3, 6, 5, low=0, high=3), floats(3, 6, 5), axis=1, reduction=reduction)
    yield case("ScatterND", x, np.array([[0, 1], [2, -1]]), floats(2, 5))
    yield case("Scatter", floats(2, 3), np.array([[1, 0, 1]]), floats(1, 3), opset=9)
    yield case("OneHot", integers(2, 3, low=-6, high=6), const(5), const([0.5, 2.0]), axis=1)
    yield case("ReverseSequence", x, np.array([1, 3, 2, 3]))
    yield from (case("TopK", x, const([2]), outputs=2, axis=1, largest=largest) for largest in (0, 1))
    yield case("TopK", x, opset=9, outputs=2, k=3)
    yield from (case("NonZero", values) for values in (flags(3, 4), np.zeros(3, np.float32)))
    yield from (case("Compress", x, flags(4), **attributes) for attributes in ({}, {"axis": 1}))
    yield from (case("Unique", integers(20), outputs=4, sorted=order) for order in (0, 1))
    yield case("Unique", integers(2, 9, low=0, high=1), outputs=4, axis=1)
    boxes, scores = floats(2, 30, 4, low=0), floats(2, 3, 30)
    for centred, limit, threshold in product((0, 1), (3, big), (0.5, 9.0)):
        limits = const([limit]), const([0.3]), const([threshold])
        yield case("NonMaxSuppression", boxes, scores, *limits, center_point_box=centred)


def reductions():
    x = floats(2, 3, 4, low=0.1)
    for name in REDUCTIONS.split():
        yield case(f"Reduce{name}", x, opset=11, axes=[0, -1], keepdims=0)
        yield case(f"Reduce{name}", x, const([1]))
        yield case(f"Reduce{name}", x)
        yield case(f"Reduce{name}", floats(low=0.1))
    yield from (case(f"Reduce{name}", floats(2, 0), const([1])) for name in ("Sum", "Prod", "Max", "L2"))
    yield from (case(f"Reduce{name}", integers(3, 5), const([1])) for name in ("Sum", "Max", "L1"))
    yield case("ReduceSum", x, noop_with_empty_axes=1)
    for name, last in product(("ArgMax", "ArgMin"), (0, 1)):
        yield case(
            name, integers(3, 19, low=0, high=3, dtype=np.float32), axis=-1, keepdims=last, select_last_index=last
        )
    for name, opset, axis in product(("Softmax", "LogSoftmax", "Hardmax"), (11, 13), (0, 1, -1)):
        yield case(name, x, opset=opset, axis=axis)
    yield case("Softmax", floats(0, 3))
    yield from (case("CumSum", x, const(1), exclusive=a, reverse=b) for a, b in product((0, 1), (0, 1)))
    yield case("SoftmaxCrossEntropyLoss", x, integers(2, 4, low=0, high=2), floats(3, low=0.5), ignore_index=1)


def matrices():
    for a, b in [((4,), (4,)), ((4,), (2, 4, 3)), ((2, 5, 4), (4,)), ((2, 1, 5, 4), (3, 4, 2)), ((2, 5, 4), (4, 3))]:
        yield from (case("MatMul", floats(*a), kind(floats(*b))) for kind in (const, np.asarray))
    yield from (case("MatMul", floats(*a), const(floats(*b))) for a, b in [((0, 4), (4, 3)), ((2, 0), (0, 3))])
    yield case("MatMul", integers(2, 3), const(integers(3, 2)))
    yield case("Det", floats(2, 3, 3))
    for kind, transposed, bias in product((const, np.asarray), (0, 1), [(), (4,), (1, 4), (4, 1)]):
        inputs = floats(4, 4), kind(floats(4, 4)), kind(floats(*bias))
        yield case("Gemm", *inputs, alpha=0.5, beta=2.0, transA=transposed, transB=transposed)
    for equation, shapes in {
        "bhqd,bhkd->bhqk": [(2, 3, 4, 5), (2, 3, 6, 5)],
        "...ij,jk": [(2, 3, 4), (4, 5)],
        "...i,...i->...": [(2, 1, 4), (1, 3, 4)],
        "iij->ji": [(3, 3, 2)],
        "i,j": [(3,), (4,)],
        "ab,bc,cd->da": [(2, 3), (3, 4), (4, 5)],
        "ab,cb->": [(2, 3), (4, 3)],
    }.items():
        yield case("Einsum", *(floats(*shape) for shape in shapes), equation=equation)


def normalization():
    for image in [(), (5,), (3, 4)]:
        x, (scale, bias, mean) = floats(2, 6, *image), (const(floats(6)) for _ in range(3))
        yield case("BatchNormalization", x, scale, bias, mean, const(floats(6, low=0.1)), epsilon=0.01)
        if image:
            yield case("InstanceNormalization", x, scale, bias)
            yield case("GroupNormalization", x, scale, bias, num_groups=2)
    x = floats(2, 6, 3, 4)
    yield case("BatchNormalization", x, *(const(floats(6, 3, 4, low=0.1)) for _ in range(4)), opset=7, spatial=0)
    yield case("LayerNormalization", x, const(floats(3, 4)), const(floats(3, 4)), axis=2, outputs=3)
    yield case("LayerNormalization", x, floats(4))
    yield case("RMSNormalization", x, const(floats(4)), opset=23)
    yield case("SimplifiedLayerNormalization", x, const(floats(4)), epsilon=0.1)
    yield case("MeanVarianceNormalization", x)
    yield from (case("LpNormalization", x, axis=1, p=p) for p in (1, 2))
    yield case("LRN", x, size=3, alpha=0.1, beta=0.6, bias=2.0)


def windows(rank):
    yield {}
    yield {"strides": [2] * rank, "pads": [1] * rank + [0] * rank}
    yield {"dilations": [2] * rank, "pads": [1] * 2 * rank}
    yield from ({"strides": [2] * rank, "auto_pad": mode} for mode in ("SAME_UPPER", "SAME_LOWER", "VALID"))


def convolution():
    for rank, (group, inputs, outputs) in product((1, 2, 3), [(1, 4, 5), (2, 2, 6), (4, 1, 8)]):
        x, kernel = floats(2, 4, *(7, 6, 5)[:rank]), (3, 2, 3)[:rank]
        for window in list(windows(rank))[:: 3 if rank == 3 else 1]:
            bias = const(floats(outputs))
            yield case("Conv", x, const(floats(outputs, inputs, *kernel)), bias, group=group, **window)
            yield case("ConvTranspose", x, const(floats(4, outputs // group, *kernel)), bias, group=group, **window)
    x, weights = floats(1, 2, 4, 5), floats(2, 2, 3, 3)
    yield case("Conv", x, weights, floats(2))
    yield case("Conv", floats(0, 2, 4, 5), const(weights))
    yield case("ConvTranspose", x, const(weights), strides=[2, 3], output_padding=[1, 2])
    yield case("ConvTranspose", x, const(weights), strides=[2, 2], output_shape=[8, 10])
    yield case("ConvTranspose", x, const(floats(2, 2, 1, 1)), strides=[2, 2], auto_pad="SAME_UPPER")
    yield case("Col2Im", floats(1, 8, 12), const([4, 5]), const([2, 2]), pads=[1, 0, 1, 0], strides=[2, 1])
    inputs = floats(2, 4, 5, 5), floats(6, 2, 2, 2), floats(2, 16, 3, 3), floats(6), floats(2, 8, 3, 3)
    yield case("DeformConv", *inputs, group=2, offset_group=2, strides=[2, 2], pads=[1, 1, 1, 1])


def pooling():
    for rank in (1, 2, 3):
        x, kernel = floats(2, 3, *(8, 7, 6)[:rank]), [3] * rank
        for window in windows(rank):
            yield case("MaxPool", x, kernel_shape=kernel, **window)
            yield case("AveragePool", x, kernel_shape=kernel, count_include_pad=rank % 2, **window)
        window = {"kernel_shape": kernel, "strides": [2] * rank, "pads": [1] * 2 * rank, "ceil_mode": 1}
        yield from (case("MaxPool", x, outputs=2, storage_order=order, **window) for order in (0, 1))
        yield from (case("AveragePool", x, count_include_pad=count, **window) for count in (0, 1))
        yield case("LpPool", x, p=3, **window)
        yield from (case(f"Global{name}Pool", x) for name in ("Average", "Max", "Lp"))
    yield case(
        "MaxPool",
        integers(1, 2, 5, 5, dtype=np.int8),
        kernel_shape=[2, 2],
        pads=[1, 1, 1, 1],
        strides=[3, 3],
        ceil_mode=1,
    )
    yield case("MaxUnpool", floats(1, 1, 2, 2), np.array([[[[5, 7], [13, 15]]]]), kernel_shape=[2, 2], strides=[2, 2])


def sampling():
    x = floats(1, 2, 5, 7)
    targets = [
        (None, const([1.0, 1.0, 2.5, 0.65])),
        (None, None, const([1, 2, 3, 11])),
        (None, None, const([1, 2, 1, 14])),
    ]
    transformations = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
    for target, mode, coordinates in product(targets, ("nearest", "linear", "cubic"), transformations):
        yield case("Resize", x, *target, mode=mode, coordinate_transformation_mode=coordinates)
    for rounding in ("floor", "ceil", "round_prefer_ceil"):
        yield case("Resize", x, *targets[1], nearest_mode=rounding)
    for mode in ("linear", "cubic"):
        yield case("Resize", x, None, None, const([1, 2, 2, 3]), mode=mode, antialias=1)
    yield case("Resize", x, *targets[1], mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5)
    yield case("Resize", x, None, None, const([9, 9]), axes=[2, 3], keep_aspect_ratio_policy="not_larger")
    yield case("Resize", floats(1, 1, 10, 10), None, const([1.0, 1.0, 0.7, 0.7]))
    yield case("Resize", floats(1, 2, 6), None, np.float32([1, 1, 2]), mode="linear")
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    yield case("Resize", x, const([0, 0, 0.2, 0.3, 1, 1, 1.2, 0.8]), None, const([1, 2, 4, 3]), mode="linear", **crop)
    for mode in ("nearest", "linear"):
        yield case("Upsample", x, opset=7, scales=[1.0, 1.0, 2.0, 1.5], mode=mode)
        yield case("Upsample", x, const([1.0, 1.0, 2.0, 3.0]), opset=9, mode=mode)
        yield case("Resize", x, const([1.0, 1.0, 0.6, 0.6]), opset=10, mode=mode)
        yield case("Resize", x, const([1.0, 1.0, 1.5, 0.6]), opset=10, mode=mode)
    for mode, outside in product(("linear", "nearest"), ("zeros", "border", "reflection")):
        yield case("GridSample", x, floats(1, 3, 4, 2), mode=mode, padding_mode=outside)
    yield case("AffineGrid", floats(2, 2, 3), const([2, 1, 3, 4]), align_corners=1)
    for opset in (10, 16):
        regions = np.float32([[0, 0, 4, 3], [1.5, 1, 6, 4]]), np.array([0, 0])
        yield case("RoiAlign", x, *regions, opset=opset, output_height=2, output_width=3)


def recurrent():
    for (name, gates), direction in product(
        {"RNN": 1, "GRU": 3, "LSTM": 4}.items(), ("forward", "reverse", "bidirectional")
    ):
        count, states = 1 + (direction == "bidirectional"), 1 + (name == "LSTM")
        inputs = floats(4, 2, 3), const(floats(count, gates * 5, 3)), const(floats(count, gates * 5, 5) / 4)
        state = const(floats(count, gates * 10)), np.int32([4, 2]), *(floats(count, 2, 5) for _ in range(states))
        options = {"outputs": 1 + states, "direction": direction, "hidden_size": 5, "tolerance": 1e-4}
        yield case(name, *inputs, **options)
        yield case(name, *inputs, *state, **options)
        if name == "GRU":
            yield case(name, *inputs, *state, linear_before_reset=1, **options)
        if name == "LSTM":
            yield case(name, *inputs, *state, const(floats(count, 15)), input_forget=count - 1, **options)
            functions = {"activations": ["HardSigmoid", "LeakyRelu", "Tanh"] * count}
            functions |= {"activation_alpha": [0.3, 0.1] * count, "activation_beta": [0.4] * count}
            yield case(name, *inputs, **functions, **options)


def signals():
    for parts, inverse, length in product((1, 2), (0, 1), (None, const(5), const(16))):
        yield case("DFT", floats(2, 8, parts), length, const(1), inverse=inverse, tolerance=1e-4)
    yield case("DFT", floats(2, 7, 3, 1), opset=17, onesided=1, tolerance=1e-4)
    yield from (case("STFT", floats(2, 40, 1), const(6), const(floats(16)), onesided=half) for half in (0, 1))
    for name, periodic in product(("Hann", "Hamming", "Blackman"), (0, 1)):
        yield case(f"{name}Window", const(9), periodic=periodic)
    yield case("MelWeightMatrix", const(10), const(64), const(16000), const(20.0), const(7600.0))


FAMILIES = (
    elementwise,
    movement,
    indexing,
    reductions,
    matrices,
    normalization,
    convolution,
    pooling,
    sampling,
    recurrent,
    signals,
)


@pytest.mark.parametrize("example", [example for family in FAMILIES for example in family()], ids=str)
def test_agrees_with_onnx_runtime(example, engine):
    example.check(engine)


@pytest.mark.parametrize(
    ("example", "mean", "deviation"),
    [
        (case("RandomNormal", shape=[100, 100], mean=3.0, scale=2.0, seed=1.0), 3, 2),
        (case("RandomNormalLike", floats(100, 100), seed=1.5), 0, 1),
        (case("RandomUniform", shape=[100, 100], low=-1.0, high=5.0, seed=2.0), 2, 3**0.5),
        (case("RandomUniformLike", integers(100, 100), dtype=1, seed=3.0), 0.5, 12**-0.5),
        (case("Bernoulli", const(np.full((100, 100), 0.1, np.float32)), seed=4.0), 0.1, 0.3),
    ],
    ids=str,
)
def test_random_numbers_follow_their_distribution_and_seed(example, mean, deviation, engine):
    model, twin = (load_model(example.model().SerializeToString(), engine) for _ in range(2))
    first, second = (model.run(example.feed)["y0"] for _ in range(2))
    assert (first.shape, first.dtype) == ((100, 100), np.float32)
    np.testing.assert_allclose([first.mean(), first.std()], [mean, deviation], atol=0.05 * deviation)
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(first, twin.run(example.feed)["y0"])
