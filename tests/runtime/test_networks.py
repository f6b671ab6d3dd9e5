"""Loaded networks: working memory, debug callbacks, profiles and variables."""

import copy
import json
import pickle

import numpy as np
import pytest

import ulna
from harness import load_network
from runtime.samples import VECTOR, X, on_threads, relu_plus_input
from ulna import InvalidArgumentError, TensorInfo, layers

Y = [-1, 4, -3]


def test_optimizing_leaves_the_network_as_it_was(engine):
    network = relu_plus_input()
    before = [(layer, layer.descriptor, list(layer.inputs), layer.backend) for layer in network.layers]
    assert load_network(network, engine).run(X)["y"].tolist() == Y
    assert [(layer, layer.descriptor, layer.inputs, layer.backend) for layer in network.layers] == before


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda network: pickle.loads(pickle.dumps(network))])
def test_a_network_can_be_copied(copied):
    network = relu_plus_input()
    other = copied(network)
    assert set(other.layers).isdisjoint(network.layers)
    assert load_network(other).run(X)["y"].tolist() == Y


def test_threads_with_a_working_memory_each(engine):
    loaded = load_network(relu_plus_input(), engine)

    def work(thread):
        memory = loaded.create_working_memory()
        for scale in range(100 * thread, 100 * thread + 50):
            assert loaded.run(X * scale, memory)["y"].tolist() == [y * scale for y in Y]

    on_threads(4, work)


def test_a_working_memory_serves_only_its_own_network(engine):
    first, second = (load_network(relu_plus_input(), engine) for _ in range(2))
    with pytest.raises(InvalidArgumentError, match="another network"):
        first.run(X, second.create_working_memory())


def test_a_debug_callback_sees_every_layer(engine):
    loaded, seen = load_network(relu_plus_input(), engine, fuse=False), []

    def look(guid, slot, handle):
        with handle.map() as y:
            seen.append((guid, slot, y.tolist()))

    loaded.register_debug_callback(look)
    assert loaded.run(X)["y"].tolist() == Y
    loaded.register_debug_callback(None)
    loaded.run(X)
    assert seen == [(loaded.workloads[0].guid, 0, [0, 2, 0]), (loaded.workloads[1].guid, 0, Y)]


def accumulator():
    network = ulna.Network()
    total = network.add_variable("total", np.zeros(3, "f"))
    y = network.add(layers.ElementwiseBinary("add"), total, network.add_input("x", VECTOR))
    network.assign_variable("total", y)
    network.add_output("y", y)
    return network


def test_a_callback_that_raises_leaves_the_network_and_its_state_usable(engine):
    loaded = load_network(accumulator(), engine)
    loaded.run(X)
    loaded.register_debug_callback(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        loaded.run(X)
    loaded.register_debug_callback(None)
    assert loaded.run(X)["y"].tolist() == (2 * X).tolist()
    loaded.reset()
    assert loaded.run(X)["y"].tolist() == X.tolist()


def test_a_failed_run_names_its_layer_and_leaves_the_network_usable(engine):
    network = ulna.Network()
    indices = network.add_input("i", TensorInfo([1], "int32"))
    network.add_output("y", network.add(layers.Gather(), network.add_constant(X), indices, name="look-up"))
    loaded = load_network(network, engine)
    with pytest.raises(InvalidArgumentError, match=r"Gather layer 'look-up': index 3"):
        loaded.run([3])
    assert loaded.run([1])["y"].tolist() == [2]


def test_outputs_that_are_inputs_constants_or_repeats_are_new_arrays(engine):
    network = relu_plus_input()
    network.add_output("again", network.outputs["y"])
    network.add_output("input", network.inputs["x"])
    network.add_output("view", network.add(layers.Reshape([1, 3]), network.inputs["x"]))
    network.add_output("constant", network.add_constant(np.float32([7])))
    loaded, x = load_network(network, engine), X.copy()
    for _ in range(2):
        outputs = loaded.run(x)
        assert [y.tolist() for y in outputs.values()] == [Y, Y, X.tolist(), [X.tolist()], [7]]
        for index, y in enumerate(outputs.values()):
            y[...] = index
        assert [y.flat[0] for y in outputs.values()] == [0, 1, 2, 3, 4]


def test_a_profile_has_the_layers_in_order(engine, tmp_path):
    loaded = load_network(relu_plus_input(), engine, fuse=False)
    with ulna.Profiler() as profiler:
        assert loaded.run(X)["y"].tolist() == Y
        on_threads(1, lambda _: loaded.run(X))
    loaded.run(X)
    first, second = profiler.events
    assert [(e.layer, e.kind, e.backend) for e in profiler.events] == [
        ("relu", "Activation", engine.backend),
        ("sum", "Addition", engine.backend),
    ]
    assert first.start <= first.start + first.duration <= second.start
    profiler.write_chrome_trace(tmp_path / "trace.json")
    assert [event["name"] for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]] == [
        "relu",
        "sum",
    ]


def test_a_backends_rewrite_may_assign_infos_and_outputs():
    first, last = relu_plus_input().layers
    first.output.info = TensorInfo((2, 5), "int8", quantization := ulna.Quantization(0.5))
    y = last.outputs[0] = first.output
    assert last.output is y
    assert (y.shape, y.rank, y.dtype, y.quantization) == ((2, 5), 2, np.int8, quantization)
