"""Integer operators against ONNX Runtime.

Weights are uint8 or have seven bits, because its uint8 by int8 kernels saturate on CPUs without VNNI.
"""

from itertools import product

import numpy as np
import pytest
from onnx import TensorProto, helper

from harness import REFERENCE, load_model
from onnx_format.models import assert_matches_oracle, bytes_of, case, const, floats, integers, model_of, parse
from ulna.formats import parse as parse_file
from ulna.internals import Internals

U8, I8 = np.uint8, np.int8


def parameters(scale, zero_point, dtype=U8, kind=const):
    return kind(np.asarray(scale, np.float32)), kind(np.asarray(zero_point, dtype))


def operand(*shape, scale=0.02, zero_point=120, kind=const):
    return bytes_of(U8, *shape), *parameters(scale, zero_point, kind=kind)


def weights(*shape, channels=None):
    scales = floats(channels, low=0.01, high=0.03) if channels else 0.02
    return const(integers(*shape, low=-63, high=63, dtype=I8)), *parameters(scales, np.zeros_like(scales), I8)


def conversions():
    ties = np.float32([[-300, -1.25, -0.75], [0.25, 0.75, 300]])
    for kind, dtype in product((const, np.asarray), (U8, I8, np.int16)):
        for values in [(0.5, 3), ([0.5, 2, 10], [0, 1, 2])]:
            yield case("QuantizeLinear", ties, *parameters(*values, dtype, kind), axis=-1)
            yield case("DequantizeLinear", bytes_of(dtype, 2, 3), *parameters(*values, dtype, kind))
    blocks = parameters(floats(2, 3, low=0.1), integers(2, 3), I8)
    yield case("QuantizeLinear", floats(2, 5), *blocks, block_size=2)
    yield case("DequantizeLinear", bytes_of(I8, 2, 5), *blocks, block_size=2)
    yield case("QuantizeLinear", floats(), const(0.1))
    yield case("DequantizeLinear", bytes_of(U8, 0, 2), const(0.1))
    yield case("DequantizeLinear", bytes_of(U8, 2, 2), *parameters([0, -1], [1, 2]))
    yield case("DequantizeLinear", integers(4, dtype=np.int32), const(0.1))
    for code, values in {TensorProto.INT4: [-8, -1, 0, 7, 3], TensorProto.UINT4: [0, 15, 8, 7, 3]}.items():
        packed = helper.make_tensor("", code, [5], values)
        yield case("DequantizeLinear", packed, floats(low=0.1), helper.make_tensor("", code, [], [2]))
    yield from (case("DynamicQuantizeLinear", x, outputs=3) for x in (floats(3, 19), floats(5, low=1), floats(4) * 0))


def products():
    y = parameters(0.1, 100)
    for kind in (const, np.asarray):
        yield case(
            "MatMulInteger", bytes_of(U8, 2, 3, 19), kind(bytes_of(U8, 19, 4)), bytes_of(U8), kind(bytes_of(U8, 4))
        )
        yield case("QLinearMatMul", *operand(2, 3, 9, kind=kind), *weights(9, 4, channels=4), *y, steps=1)
        for (group, inputs), image in product([(1, 4), (2, 2), (4, 1)], [(7,), (5, 6)]):
            kernel, bias = weights(8, inputs, *[3] * len(image), channels=8), const(integers(8, dtype=np.int32) * 99)
            options = {"group": group, "pads": [1] * 2 * len(image), "steps": 1}
            yield case("QLinearConv", *operand(1, 4, *image, kind=kind), *kernel, *y, bias, **options)
    yield case("MatMulInteger", bytes_of(U8, 5), bytes_of(U8, 5, 2))
    yield case("QLinearMatMul", *operand(2, 3, 9), *operand(2, 9, 4), *y, steps=1)
    for channels, group in [(4, 1), (80, 1), (80, 2)]:
        x, kernel = bytes_of(U8, 1, channels, 4, 4) | 224, const(bytes_of(U8, 2, channels // group, 3, 3) | 224)
        yield case("ConvInteger", x, kernel, np.array(3, U8), const(1, U8), pads=[1, 1, 1, 1], group=group)
    x, kernel = bytes_of(U8, 1, 28, 16, 16) | 224, const(bytes_of(U8, 32, 28, 3, 3) | 224)  # large enough for Winograd
    yield case("ConvInteger", x, kernel, np.array(3, U8), const(1, U8))
    bias = const(integers(4, dtype=np.int32) * 99)
    yield case("com.microsoft.QGemm", *operand(3, 9), *weights(4, 9, channels=4), bias, *y, transB=1, steps=1)
    yield case("com.microsoft.QGemm", *operand(9, 3), *weights(9, 4), bias, transA=1, alpha=0.5)
    b, scale, zero_point = weights(9, 4, channels=4)
    yield case("com.microsoft.DynamicQuantizeMatMul", floats(2, 3, 9), b, scale, zero_point, const(floats(4)))
    yield case(
        "com.microsoft.MatMulIntegerToFloat", bytes_of(U8, 3, 9), b, floats(low=0.1), scale, bytes_of(U8), zero_point
    )


def qlinear():
    for kind in (const, np.asarray):
        x, other, y = (
            operand(1, 3, 5, 6, kind=kind),
            operand(1, 3, 5, 6, scale=0.03, zero_point=9),
            parameters(0.04, 90),
        )
        for name, inputs, attributes in [
            ("Add", (*x, *operand(6), *y), {}),
            ("Mul", (*x, *other, *y), {}),
            ("Sigmoid", (*x, *parameters(1 / 256, 0)), {}),
            ("LeakyRelu", (*x, *y), {"alpha": 0.2}),
            ("Softmax", (*x, *parameters(1 / 256, 0)), {"axis": 1}),
            ("GlobalAveragePool", (*x, *y), {"channels_last": 0}),
            ("GlobalAveragePool", (*x, *y), {"channels_last": 1}),
            ("AveragePool", (*x, *y), {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1], "count_include_pad": 1}),
            ("AveragePool", (*x, *y), {"kernel_shape": [2, 2], "channels_last": 1}),
            ("Concat", (*y, *x, *other), {"axis": 1}),
        ]:
            example = case(f"com.microsoft.QLinear{name}", *inputs, steps=1, **attributes)
            if name == "Softmax":
                example.attributes["opset"] = 13
            if name != "Softmax" or kind is const:
                yield example


FAMILIES = (conversions, products, qlinear)


@pytest.mark.parametrize("example", [example for family in FAMILIES for example in family()], ids=str)
def test_agrees_with_onnx_runtime(example, engine):
    example.check(engine)


def test_qlinear_where(engine):
    """By hand, since ONNX Runtime crashes on it."""
    a, b = (U8([14, 18]), *parameters(0.5, 10)), (U8([3, 200]), *parameters(2, 0))
    case("com.microsoft.QLinearWhere", np.array([True, False]), *a, *b, *parameters(1, 5)).check(engine, [U8([7, 255])])


def test_quantisation_never_leaks_into_plain_integer_operators(engine):
    model = parse("""
        g (float[1, 1, 2, 2] x) => (uint8[1, 1, 2, 2] sum, float[1, 1, 2, 2] cast, uint8[1, 2, 2, 2] joined,
                                    uint8[1, 1, 2, 4] padded, float[1, 1, 1, 1] other_scale)
        <float half = {0.5}, float tenth = {0.1}, uint8 zero = {100}, int64[8] pads = {0, 0, 0, 1, 0, 0, 0, 1}> {
            a = QuantizeLinear(x, half, zero)
            b = QuantizeLinear(x, tenth, zero)
            sum = Add(a, b)
            cast = Cast<to = 1>(a)
            joined = Concat<axis = 1>(a, b)
            padded = Pad(a, pads)
            pooled = MaxPool<kernel_shape = [2, 2]>(a)
            other_scale = DequantizeLinear(pooled, tenth)
        }""")
    assert_matches_oracle(model, [{"x": floats(1, 1, 2, 2)}], engine)


def test_qlinear_convolution_is_an_integer_layer():
    example = case("QLinearConv", *operand(1, 4, 5, 5), *weights(8, 4, 3, 3, channels=8), *parameters(0.1, 100))
    network = parse_file(example.model().SerializeToString()).lower({"x0": (1, 4, 5, 5)})
    assert {y.dtype for layer in network.layers for y in layer.outputs} == {np.dtype(U8)}


@pytest.mark.parametrize("ending", ["Identity(z)", "Gelu(z)", "Relu(z)", "Add(z, x)"])
@pytest.mark.parametrize("weights_type", [U8, I8])
def test_a_dynamic_product_is_one_step_with_its_ending(ending, weights_type, fast_engine):
    graph = f"""g (float[rows, 70] x) => (float[rows, 70] y) {{
        steps, scale, zero = DynamicQuantizeLinear(x) sums = MatMulInteger(steps, w, zero, w_zero)
        scales = Mul(scale, w_scales) reals = Cast<to = 1>(sums) scaled = Mul(reals, scales) z = Add(scaled, bias)
        y = {ending}
    }}"""
    constants = {"w": bytes_of(weights_type, 70, 70), "w_zero": weights_type(3), "bias": floats(70)}
    data = model_of(graph, **constants, w_scales=floats(70) / 100).SerializeToString()
    model, reference = load_model(data, fast_engine, threads=2), load_model(data, REFERENCE)
    for rows in (1, 13, 200):
        x = floats(rows, 70)
        np.testing.assert_allclose(model.run(x)["y"], reference.run(x)["y"], rtol=1e-6, atol=1e-6)
    kinds = [step.kind for step in Internals(model).latest()[0].steps]
    assert kinds == ["DynamicQuantize", "Multiplication", "IntegerMatMul"]
