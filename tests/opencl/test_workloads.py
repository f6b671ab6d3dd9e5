from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ulna
from harness import Engine, assert_matches_reference, assert_same, load_network, one_layer, random_inputs
from opencl.cases import Cases
from ulna import Quantization, TensorInfo, layers
from ulna.backends import (
    AdditionQueueDescriptor,
    ExecutionData,
    HostTensorHandle,
    QueueDescriptor,
    WorkingMemDescriptor,
    WorkloadInfo,
)
from ulna.backends.opencl import ClAdditionWorkload, ClTensorHandle
from ulna.backends.opencl import backend as cl_backend
from ulna.backends.opencl.device import Device, current_device

GPU = Engine("GpuAcc")
ADD = layers.ElementwiseBinary(layers.BinaryOperation.ADD)


def filled(kind, values, dtype=np.float32, quantization=None):
    handle = kind(TensorInfo(np.shape(values), dtype, quantization))
    with handle.map() as array:
        array[...] = values
    return handle


def contents(handle):
    with handle.map() as array:
        return array.tolist()


def addition(a, b, y, layer=ADD):
    return ClAdditionWorkload(AdditionQueueDescriptor(layer, [a, b], [y]), WorkloadInfo([a.info, b.info], [y.info]))


@pytest.mark.parametrize("kind", [ClTensorHandle, HostTensorHandle])
def test_addition_broadcasts_and_clamps(kind):
    y = kind(TensorInfo([2, 4]))
    layer = layers.ElementwiseBinary(layers.BinaryOperation.ADD, layers.RELU6)
    addition(filled(kind, [[-2, 0, 2, 4], [1, 3, 5, 7]]), filled(kind, [1, 1, 1, 1]), y, layer).execute()
    assert contents(y) == [[0, 1, 3, 5], [2, 4, 6, 6]]


def test_quantised_addition_saturates():
    a, y = (filled(ClTensorHandle, [100, -100, 3, 0], np.int8, Quantization(1)) for _ in range(2))
    addition(a, a, y).execute()
    assert contents(y) == [127, -128, 6, 0]


def test_addition_checks_its_descriptor():
    x = ClTensorHandle(TensorInfo([4]))
    info = WorkloadInfo([x.info] * 2, [x.info])
    with pytest.raises(ulna.InvalidArgumentError, match=r"ClAdditionWorkload: expected 2 input\(s\), found 1"):
        ClAdditionWorkload(AdditionQueueDescriptor(ADD, [x], [x]), info)
    with pytest.raises(ulna.InvalidArgumentError, match="expected AdditionQueueDescriptor"):
        ClAdditionWorkload(QueueDescriptor(ADD, [x, x], [x]), info)


def test_addition_is_configured_once_and_timed_on_the_device(monkeypatch):
    x, y = filled(ClTensorHandle, [1, 2, 3, 4]), ClTensorHandle(TensorInfo([4]))
    workload = addition(x, x, y)
    monkeypatch.delattr("ulna.backends.opencl.workloads.ClWorkload._bind")
    monkeypatch.setattr("time.perf_counter", lambda: 7.0)
    with ulna.Profiler() as profiler:
        workload.execute()
    (event,) = profiler.events
    assert (event.name, event.backend, event.guid) == ("ClAdditionWorkload_Execute", "GpuAcc", workload.guid)
    assert event.duration > 0  # although the host's clock stood still
    assert contents(y) == [2, 4, 6, 8]


def test_addition_runs_on_other_handles():
    x, y, other = (
        filled(ClTensorHandle, [1, 2, 3, 4]),
        ClTensorHandle(TensorInfo([4])),
        HostTensorHandle(TensorInfo([4])),
    )
    workload = addition(x, x, y)
    workload.execute_async(ExecutionData(WorkingMemDescriptor([x, filled(HostTensorHandle, [5] * 4)], [other])))
    assert (contents(other), contents(y)) == ([6, 7, 8, 9], [0] * 4)
    workload.replace_input_tensor_handle(other, 0)
    workload.execute()
    assert contents(y) == [7, 9, 11, 13]


def test_the_runtime_adds_with_a_fused_activation_in_one_workload():
    network = one_layer(ADD, TensorInfo([2, 4]), TensorInfo([2, 4]))
    network.outputs["y"] = network.add(layers.Activation("sigmoid"), network.outputs["y"])
    assert [type(workload) for workload in load_network(network, GPU).workloads] == [ClAdditionWorkload]


def mixed_network():
    """GpuAcc, a layer that it declines, and GpuAcc again, with one tensor that goes round the middle."""
    c, convolution = Cases(), layers.Convolution()
    skip = c.add(convolution, c.x((1, 4, 4, 8)), *c.weights(convolution, (8, 1, 1, 8), (np.float32, None)))
    y = c.add(layers.Reshape((16, 8)), c.add(layers.Activation("tanh"), skip))
    y = c.add(layers.Reduce(layers.ReduceOperation.PROD, (0,)), c.add(layers.StridedSlice((3,), (5,), (1,)), y))
    c.network.add_output("y", c.add(ADD, skip, y))
    return c.network


def copies(loaded):
    """How many tensors each workload uploads and downloads."""
    on_device = [workload.data for workload in loaded.workloads if workload.backend == "GpuAcc"]
    count = lambda handles: sum(handle.use.is_copied for handle in handles if hasattr(handle, "use"))  # noqa: E731
    return [(count(data.inputs), count(data.outputs)) for data in on_device]


def test_tensors_are_copied_only_where_the_backend_changes():
    loaded = load_network(mixed_network(), GPU, fallback=True, fuse=False)
    assert copies(loaded) == [(1, 0), (0, 0), (0, 0), (0, 1), (1, 1)]
    assert len(loaded._parts) == 3


@pytest.mark.parametrize("shares_memory", [True, False])
def test_copies_work_by_mapping_and_by_transfer(shares_memory, monkeypatch):
    info = current_device().info
    monkeypatch.setattr(info, "shares_memory", shares_memory)
    device = Device(info)
    for module in "backend", "workloads":
        monkeypatch.setattr(f"ulna.backends.opencl.{module}.current_device", lambda: device)
    assert_matches_reference(mixed_network(), GPU, fallback=True)


def test_a_view_on_the_cpu_between_two_device_layers(monkeypatch):
    supports = cl_backend.ClBackend.supports
    declined = ulna.backends.Support(False, "left to the CPU")
    monkeypatch.setattr(
        cl_backend.ClBackend,
        "supports",
        lambda self, layer: declined if layer.name == "view" else supports(self, layer),
    )
    network = one_layer(layers.Activation("sigmoid"), TensorInfo([2, 4]))
    view = network.add(layers.Reshape((8,)), network.outputs["y"], name="view")
    network.outputs["y"] = network.add(layers.Activation("sigmoid"), view)
    inputs = random_inputs(network)
    loaded = ulna.Runtime().load_network(ulna.optimize(network, ["GpuAcc", "CpuAcc"], fuse=False))
    assert_same(loaded.run(inputs)["y"], network.evaluate(inputs)["y"])


def test_concurrent_runs_keep_apart():
    network = mixed_network()
    loaded, feeds = load_network(network, GPU, fallback=True), [random_inputs(network, seed) for seed in range(64)]
    with ThreadPoolExecutor(4) as pool:
        for feed, outputs in zip(feeds, pool.map(loaded.run, feeds)):
            assert_same(outputs["y"], network.evaluate(feed)["y"])


@pytest.mark.parametrize(("fp16", "tolerance"), [(False, 1e-5), (True, 5e-3)])
def test_debug_callbacks_and_profiles_show_every_layer(fp16, tolerance):
    network = mixed_network()
    inputs, seen = random_inputs(network), []
    loaded = load_network(network, GPU, fallback=True, fuse=False, fp16=fp16)
    with ulna.Profiler() as profiler:
        outputs = loaded.run(inputs)
    assert [event.guid for event in profiler.events] == [workload.guid for workload in loaded.workloads]
    loaded.register_debug_callback(lambda guid, slot, handle: seen.append(np.float32(contents(handle))))
    assert_same(loaded.run(inputs)["y"], outputs["y"], 0)
    network.outputs = {layer.name: layer.output for layer in network.layers}
    for got, expected in zip(seen, network.evaluate(inputs).values(), strict=True):
        assert_same(got, expected, tolerance)


def test_fp16_stores_halves_and_sums_in_float32():
    """A sum of 4,096 ones would stop at 2,048 in float16."""
    network = ulna.Network()
    x = network.add(layers.Activation("abs"), network.add_input("x", TensorInfo([1, 4096])))
    network.add_output("y", network.add(layers.FullyConnected(), x, network.add_constant(np.ones((4, 4096), "f"))))
    loaded = load_network(network, GPU, fp16=True)
    assert loaded.run(np.full((1, 4096), 1 + 2**-12, np.float32))["y"].tolist() == [[4096] * 4]


def test_variables_carry_between_runs():
    network = ulna.Network()
    total = network.add(ADD, network.add_variable("total", np.zeros(4, "f")), network.add_input("x", TensorInfo([4])))
    network.assign_variable("total", total)
    network.add_output("y", total)
    loaded = load_network(network, GPU)
    assert [loaded.run(np.ones(4, "f"))["y"][0] for _ in range(3)] == [1, 2, 3]
