"""Small networks and model files whose right answers are easy to state, and a way to run a script in a new process."""

import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import ulna
from tflite_writer import SAME, Graph, write
from ulna import TensorInfo, layers

VECTOR = TensorInfo([3])
X = np.float32([-1, 2, -3])


def relu_plus_input():
    network = ulna.Network()
    x = network.add_input("x", VECTOR)
    relu = network.add(layers.Activation("relu"), x, name="relu")
    network.add_output("y", network.add(layers.ElementwiseBinary("add"), relu, x, name="sum"))
    return network


def arithmetic_model():
    """Inputs b and a, of [1, 3]. Outputs: square = total * total, and difference = a - b. Inside: total = a + b."""
    graph = Graph()
    b, a = (graph.input(name, TensorInfo((1, 3))) for name in "ba")
    difference, total = graph.add("SUB", a, b, name="difference"), graph.add("ADD", a, b, name="total")
    return write(graph.returning(graph.add("MUL", total, total, name="square"), difference))


def convolution_model(size=8, channels=16, **details):
    """y = conv(x) + x."""
    graph, rng = Graph(), np.random.default_rng(0)
    x = graph.input("x", TensorInfo((1, size, size, channels)), **details)
    weights, bias = (rng.uniform(-0.2, 0.2, shape).astype("f") for shape in [(channels, 3, 3, channels), channels])
    y = graph.add("CONV_2D", x, weights, bias, padding=SAME, stride_h=1, stride_w=1, name="convolution")
    return write(graph.returning(graph.add("ADD", y, x, name="y")))


def image(seed=0, size=8, channels=16, batch=1):
    return np.random.default_rng(seed).uniform(-1, 1, (batch, size, size, channels)).astype("f")


def accumulator_model():
    """y is the sum of the inputs so far. The batch is open, but the total is always of the first row."""

    def variable(graph):
        resource = graph.tensor(None, TensorInfo((), "int32"), type="RESOURCE")
        return graph.add("VAR_HANDLE", output=resource, container="", shared_name="total")

    start, graph = Graph(), Graph()
    start.add("ASSIGN_VARIABLE", variable(start), np.zeros((1, 3), "f"), outputs=[])
    x = graph.input("x", TensorInfo((1, 3)), open_shape=[-1, 3])
    graph.add("CALL_ONCE", outputs=[], init_subgraph_index=1)
    total = variable(graph)
    row = graph.add("SLICE", x, [0, 0], [1, 3])
    y = graph.add("ADD", graph.add("READ_VARIABLE", total, output=x.info), row, name="y")
    graph.add("ASSIGN_VARIABLE", total, y, outputs=[])
    return write(graph.returning(y), start)


def on_threads(count, function):
    """`function(index)` on threads that start together."""
    barrier = threading.Barrier(count)

    def run(index):
        barrier.wait()
        return function(index)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def run_script(source, *arguments):
    """What the script prints. It must end cleanly, with nothing on stderr."""
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", textwrap.dedent(source), *map(str, arguments)]
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, env=environment)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.split()
