"""Small inputs that other engines have got wrong, with values worked out by hand."""

import numpy as np
import pytest

import ulna
from harness import load_model
from onnx_format.models import case, const, floats, parse

F = np.float32


def iota(*shape):
    return np.arange(np.prod(shape), dtype=F).reshape(shape)


def row_resized(coordinates):
    sizes = const([1, 1, 1, 10])
    return case("Resize", F([[[[5, 1]]]]), None, None, sizes, mode="linear", coordinate_transformation_mode=coordinates)


def pitfalls():
    for dtype in (np.int16, np.int32, np.int64, bool):
        yield case("Slice", np.array([0, 8, 8, 0], dtype), const([1]), const([3])), np.array([8, 8], dtype)
    yield case("Slice", iota(2, 4), const([0, 1]), const([2**63 - 1] * 2)), F([[1, 2, 3], [5, 6, 7]])
    yield case("Slice", iota(2, 3, 4), const([0, 2]), const([1, 4]), const([-2, -1])), F([[[2, 3]], [[14, 15]]])
    yield case("Unsqueeze", iota(3), const([0, 2])), iota(1, 3, 1)
    yield case("Slice", iota(10), const([9]), const([0]), None, const([-3])), F([9, 6, 3])
    yield case("Slice", iota(4), const([-1]), const([-(2**63)]), None, const([-1])), F([3, 2, 1, 0])
    yield case("Slice", const(iota(128, 8, 2)), const([0]), np.array([41])), iota(41, 8, 2)
    for axis in (1, -1):
        inputs = np.int8([[1, 1, 1], [4, 4, 4]]), const([0.5, 2, 10]), const([0, 1, -1], np.int8)
        yield case("DequantizeLinear", *inputs, axis=axis), F([[0.5, 0, 20], [2, 6, 50]])
    a, b = floats(1, 4, 4, 3, 2), floats(1, 4, 4, 1, 2)
    yield case("Add", a, b), a + b
    yield case("Greater", const(0.5), a), a < 0.5
    unit, tiny = (const(1.0), const(0, np.int8)), (const(1e-6), const(0, np.int8))
    inputs = np.int8([1, -1, 5, 0]), *unit, np.int8([0, 0, -5, 0]), *unit, *tiny
    yield case("com.microsoft.QLinearAdd", *inputs), np.int8([127, -128, 0, 0])
    huge = np.resize(F([5e29, -5e29]), 19)
    yield case("Sigmoid", huge), F(huge > 0)
    yield case("Tanh", huge), np.sign(huge)
    taps = np.outer([2, 2, 3, 2, 2], [2, 2, 3, 2, 2])
    for group, depth in [(4, 1), (1, 4)]:
        inputs = np.ones((1, 4, 5, 5), F), const(np.full((4, depth, 3, 3), 1 / 9 / depth, F)), const(np.ones(4, F))
        yield case("Conv", *inputs, group=group, dilations=[2, 2], pads=[2] * 4), np.tile(F(1 + taps / 9), (1, 4, 1, 1))
    yield (
        case("Conv", F([[[[1]], [[10]]]]), const(iota(4, 1, 1, 1) + 1), group=2),
        F([1, 2, 30, 40]).reshape(1, 4, 1, 1),
    )
    yield row_resized("asymmetric"), F([[[[5, 4.2, 3.4, 2.6, 1.8, 1, 1, 1, 1, 1]]]])
    yield row_resized("align_corners"), F([[[np.linspace(5, 1, 10)]]])
    yield row_resized("half_pixel"), F([[[[5, 5, 5, 4.2, 3.4, 2.6, 1.8, 1, 1, 1]]]])
    yield case("ReduceMean", np.tile(F([7, 7, 3]), (1, 3, 3, 1)), const([3])), np.full((1, 3, 3, 1), 17 / 3, F)
    yield case("GlobalAveragePool", np.full((1, 4, 112, 112), 6, np.float16)), np.full((1, 4, 1, 1), 6, np.float16)
    yield case("Gather", iota(3, 2), np.array(1)), F([2, 3])
    yield case("Gather", iota(3, 4, 2, 3, 2), const(0)), iota(4, 2, 3, 2)
    yield case("ArgMax", iota(1, 2, 3, 19), axis=-1, keepdims=0), np.full((1, 2, 3), 18)
    yield case("MatMul", iota(1, 5, 8), const(np.eye(8, dtype=F))), iota(1, 5, 8)


@pytest.mark.parametrize(("example", "expected"), list(pitfalls()), ids=lambda value: getattr(value, "op_type", ""))
def test_value(example, expected, engine):
    example.check(engine, [expected])


@pytest.mark.parametrize(
    ("weights", "widening"),
    [(np.float16([2, -0.5]), "Cast<to = 1>(stored)"), (np.int8([4, -2]), "DequantizeLinear<axis = 0>(stored, scales)")],
)
def test_weights_of_another_type(weights, widening, engine):
    model = parse(f"""g (float[1, 1, 3, 3] x) => (float[1, 2, 3, 3] y) <float[2] scales = {{0.5, 0.25}}> {{
        w = {widening} y = Conv(x, w)
    }}""")
    model.graph.initializer.append(const(weights.reshape(2, 1, 1, 1)))
    model.graph.initializer[-1].name = "stored"
    x = iota(1, 1, 3, 3)
    np.testing.assert_allclose(load_model(model.SerializeToString(), engine).run(x)["y"], np.hstack([2 * x, -x / 2]))


def test_a_fill_follows_the_input_shape(engine):
    graph = """g (float[?, ?] x) => (float[?, ?] y) {
        s = Shape(x) f = ConstantOfShape<value = float[1] {1.5}>(s) y = Add(x, f)
    }"""
    model = load_model(parse(graph).SerializeToString(), engine)
    for x in (iota(2, 3), iota(4, 1)):
        np.testing.assert_array_equal(model.run(x)["y"], x + 1.5)


def test_slice_vectors_of_unequal_length():
    example = case("Slice", iota(4, 4), const([0, 0]), const([2]))
    with pytest.raises(ulna.ModelError, match="of one length"):
        ulna.load(example.model([iota(2, 4)]).SerializeToString())


def test_changing_the_batch(engine):
    def load(rows):
        graph = f"g (float[1, 2, 2, 3] x) => (float[1, 12] y) <int64[2] s = {{{rows}, 12}}> {{ y = Reshape(x, s) }}"
        return load_model(parse(graph).SerializeToString(), engine)

    flexible, fixed = load(-1), load(1)
    for batch in (1, 3, 1):
        np.testing.assert_array_equal(flexible.run(iota(batch, 2, 2, 3))["y"], iota(batch, 12))
    with pytest.raises(ulna.InvalidArgumentError, match="Reshape node 'y'"):
        fixed.run(iota(3, 2, 2, 3))
    np.testing.assert_array_equal(fixed.run(iota(1, 2, 2, 3))["y"], iota(1, 12))
