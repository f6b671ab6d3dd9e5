"""Ways to evaluate one layer, and one ONNX operator to compare it with."""

import numpy as np
import onnxruntime
from onnx import helper

import ulna
from harness import assert_same


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(np.float32)


def network_of(descriptor, *inputs):
    """Like `harness.one_layer`, for a layer with any number of outputs."""
    network = ulna.Network()
    tensors = [
        network.add_input(f"x{index}", x)
        if isinstance(x, ulna.TensorInfo)
        else network.add_constant(*(x if isinstance(x, tuple) else (x,)))
        for index, x in enumerate(inputs)
    ]
    for index, y in enumerate(network.add_layer(descriptor, tensors)):
        network.add_output(f"y{index}", y)
    return network


def meaning(descriptor, *arrays):
    """The layer's outputs, which must be as it inferred them."""
    network = network_of(descriptor, *arrays)
    results = list(network.evaluate({}).values())
    assert [(y.shape, y.dtype) for y in results] == [(y.shape, y.dtype) for y in network.outputs.values()]
    return results


def onnx_runtime(operator, inputs, outputs=1, opset=20, **attributes):
    """None leaves an input out."""
    names = ["" if x is None else f"x{index}" for index, x in enumerate(inputs)]
    feeds = {name: np.asarray(x) for name, x in zip(names, inputs) if name}
    results = [f"y{index}" for index in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(operator, names, results, **attributes)],
        operator,
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in results],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def assert_all_same(got, expected, tolerance=1e-5):
    for index, pair in enumerate(zip(got, expected, strict=True)):
        assert_same(*pair, tolerance, f"output {index}")
