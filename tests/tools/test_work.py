"""The multiply-adds that `inspect` counts inside branches and loops."""

import numpy as np
import pytest

import ulna
from onnx_format.models import parse
from tflite_writer import Graph, write
from ulna import TensorInfo, tools
from ulna.internals import Internals

PRODUCT = "z = MatMul(v, w)"
TWICE = "u = MatMul(v, w) t = Relu(u) z = MatMul(t, w)"
BODY = f"body = b (int64 i, bool c, float[n, 2] v) => (bool d, float[n, 2] z) {{ d = Identity(c) {PRODUCT} }}"
LOOP = f"z = Loop(five, , x) <{BODY.replace('z', 'q')}>"
SCAN = "b (float[1, 2] v, float[2] row) => (float[1, 2] z) { u = MatMul(v, w) z = Add(u, row) }"


def branches(first, second):
    return ", ".join(
        f"{name}_branch = b () => (float[n, 2] z) {{ {body.replace('(v', '(x')} }}"
        for name, body in (("then", first), ("else", second))
    )


def model(nodes):
    constants = "float[2, 2] w = {1, 2, 3, 4}, float[1, 2] start = {1, 1}, int64 five = {5}"
    return parse(f"g (float[n, 2] x, bool on, int64 count) => (float[m, 2] y) <{constants}> {{ {nodes} }}")


@pytest.mark.parametrize("backend", ["CpuAcc", "CpuRef"])
@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        (f"y = If(on) <{branches(PRODUCT, TWICE)}>", 2 * 12),
        (f"y = Loop(five, , x) <{BODY}>", 5 * 12),
        (f"y = Loop(count, , x) <{BODY}>", 12),
        (f"y = Loop(five, on, x) <{BODY}>", 12),
        (f"y = Scan(start, x) <num_scan_inputs = 1, body = {SCAN}>", 3 * 4),
        (f"y = If(on) <{branches(PRODUCT, LOOP)}>", 5 * 12),
    ],
)
def test_onnx(nodes, expected, backend):
    report = tools.inspect(model(nodes).SerializeToString(), [backend], shapes={"x": (3, 2)})
    assert {step.kind for step in report.steps} & {"If", "While"}
    assert report.multiply_adds == expected


def test_the_count_follows_an_open_size_without_pinning_it():
    loaded = ulna.load(model(f"y = If(on) <{branches(PRODUCT, TWICE)}>").SerializeToString())
    for rows in (3, 7):
        stage = Internals(loaded).first_stage({"x": (rows, 2), "on": (), "count": ()})
        assert (sum(step.multiply_adds for step in stage.steps), stage.symbols) == (8 * rows, {"n": ""})


@pytest.mark.parametrize(("step", "expected"), [(1, 4 * 6), (2, 4)])
def test_a_tflite_loop_that_counts(step, expected):
    main, condition, body, infos = Graph(), Graph(), Graph(), [TensorInfo((), "int32"), TensorInfo((1, 2))]
    number, _ = (condition.input(None, info) for info in infos)
    condition.returning(condition.add("LESS", number, 8, output=TensorInfo((), "bool")))
    number, x = (body.input(None, info) for info in infos)
    product = body.add("FULLY_CONNECTED", x, np.float32([[1, 2], [3, 4]]), None)
    body.returning(body.add("ADD", number, step), product)
    _, y = main.add("WHILE", 2, main.input("x", infos[1]), outputs=infos, cond_subgraph_index=1, body_subgraph_index=2)
    assert tools.inspect(write(main.returning(y), condition, body)).multiply_adds == expected
