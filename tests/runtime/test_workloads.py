"""The workload contract: queue descriptors, tensor handles and workloads, without a runtime."""

import re

import numpy as np
import pytest

import ulna
from harness import REFERENCE, assert_same, load_network, one_layer
from runtime.samples import VECTOR, X, on_threads
from ulna import InvalidArgumentError, Quantization, TensorInfo, backends, layers
from ulna.backends import (
    ExecutionData,
    HostTensorHandle,
    LoadContext,
    QueueDescriptor,
    WorkingMemDescriptor,
    WorkloadInfo,
    backend_registry,
    reference,
)

ADD, RELU = layers.ElementwiseBinary("add"), layers.Activation("relu")
BYTES = TensorInfo([3], "uint8", Quantization(0.5, 10))

# By kind: the parameters, the inputs' infos and values, and the result.
LAYERS = {
    "Activation": (layers.Activation("linear", 2, 1), [(VECTOR, X)], [-1, 5, -5]),
    "Addition": (ADD, [(VECTOR, X), (TensorInfo([]), 10)], [9, 12, 7]),
    "Dequantize": (layers.Dequantize(), [(BYTES, [0, 10, 255])], [-5, 0, 122.5]),
    "Fill": (layers.Fill([3], 1.5), [(TensorInfo([1], "int32"), [3])], [1.5, 1.5, 1.5]),
    "StridedSlice": (layers.StridedSlice([4], [0], [-2], end_mask=1), [(TensorInfo([5]), range(5))], [4, 2, 0]),
}


def handle(info=VECTOR, values=None):
    return HostTensorHandle(info, None if values is None else np.array(values, info.dtype))


def contents(tensor_handle):
    with tensor_handle.map() as array:
        return array.tolist()


def create(engine, data):
    with engine.selected():
        info = WorkloadInfo([x.info for x in data.inputs], [y.info for y in data.outputs], "mine", LoadContext(1))
    workload = backend_registry.get(engine.backend).create_workload(data, info)
    workload.post_allocation_configure()
    return workload


def queue(kind):
    parameters, inputs, _ = LAYERS[kind]
    return getattr(backends, f"{kind}QueueDescriptor")(parameters, [handle(*x) for x in inputs], [handle()])


@pytest.mark.parametrize("kind", LAYERS)
def test_execute_is_repeatable(engine, kind):
    workload = create(engine, queue(kind))
    for _ in range(3):
        with workload.data.outputs[0].map() as y:
            y[:] = np.nan
        workload.execute()
        assert contents(workload.data.outputs[0]) == LAYERS[kind][2]


@pytest.mark.parametrize("kind", LAYERS)
def test_execute_async_leaves_the_workloads_own_handles_alone(engine, kind):
    data, mine = queue(kind), queue(kind)
    with data.inputs[0].map() as x:
        x[...] = 0
    workload = create(engine, data)
    workload.execute_async(ExecutionData(WorkingMemDescriptor(mine.inputs, mine.outputs)))
    assert contents(mine.outputs[0]) == LAYERS[kind][2]
    assert contents(workload.data.outputs[0]) == [0, 0, 0]


def test_execute_async_from_several_threads(engine):
    info = TensorInfo([20_000])
    workload = create(engine, QueueDescriptor(ADD, [handle(info), handle(info)], [handle(info)]))

    def work(thread):
        x, y = np.empty(info.shape, "f"), np.empty(info.shape, "f")
        data = ExecutionData(WorkingMemDescriptor([HostTensorHandle(info, x)] * 2, [HostTensorHandle(info, y)]))
        for value in range(100 * thread, 100 * thread + 50):
            x[:] = value
            workload.execute_async(data)
            assert (y == 2 * value).all()

    on_threads(4, work)


@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [([], [VECTOR]), ([VECTOR], []), ([TensorInfo([2])], [VECTOR]), ([VECTOR], [TensorInfo([3], "int32")])],
)
def test_execute_async_checks_its_working_memory(engine, inputs, outputs):
    memory = WorkingMemDescriptor([*map(handle, inputs)], [*map(handle, outputs)])
    with pytest.raises(InvalidArgumentError, match=r"'mine'.*expected working memory"):
        create(engine, queue("Activation")).execute_async(ExecutionData(memory))


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        ([], [handle()], "Mine: expected 2 input(s), found 0"),
        ([handle()], [handle()], "Mine: expected 2 input(s), found 1"),
        ([handle()] * 3, [handle()], "Mine: expected 2 input(s), found 3"),
        ([handle()] * 2, [], "Mine: expected 1 output(s), found 0"),
        ([handle(), None], [handle()], "tensor handle for input 1, found None"),
        ([handle()] * 2, [X], "tensor handle for output 0"),
    ],
)
def test_handles_are_counted(inputs, outputs, message):
    with pytest.raises(InvalidArgumentError, match=re.escape(message)):
        QueueDescriptor(ADD, inputs, outputs).validate_inputs_outputs("Mine", 2, 1)


@pytest.mark.parametrize(
    ("kind", "parameters", "inputs", "outputs", "message"),
    [
        ("Activation", ADD, [VECTOR], [VECTOR], "expected Activation parameters"),
        ("Activation", None, [VECTOR], [VECTOR], "expected Activation parameters"),
        ("Activation", RELU, [VECTOR] * 2, [VECTOR], "expected 1 input(s), found 2"),
        ("Activation", RELU, [VECTOR], [VECTOR] * 2, "expected 1 output(s), found 2"),
        ("Activation", RELU, [VECTOR], [TensorInfo([4])], "expected output shape [3], found [4]"),
        ("Activation", RELU, [VECTOR], [BYTES], "expected the output to be float32[3]"),
        ("Addition", layers.ElementwiseBinary("mul"), [VECTOR] * 2, [VECTOR], "expected Addition parameters"),
        ("Addition", ADD, [VECTOR], [VECTOR], "expected 2 input(s), found 1"),
        ("Addition", ADD, [VECTOR, TensorInfo([2])], [VECTOR], "[3] and [2] do not broadcast"),
        ("Addition", ADD, [VECTOR, BYTES], [VECTOR], "expected inputs of one type"),
        ("Dequantize", layers.Dequantize(), [VECTOR], [VECTOR], "expected a quantised or float16 input"),
        ("Dequantize", layers.Dequantize(), [BYTES], [BYTES], "expected the output to be float32[3]"),
        ("Fill", layers.Fill([3], 1), [TensorInfo([2], "int32")], [VECTOR], "expected a shape tensor of 1 integers"),
        ("StridedSlice", layers.StridedSlice([0], [3], [0]), [VECTOR], [VECTOR], "a stride cannot be 0"),
        ("StridedSlice", layers.StridedSlice([0, 0], [3], [1]), [VECTOR], [VECTOR], "of one length"),
        ("StridedSlice", layers.StridedSlice([0], [3], [1]), [BYTES], [VECTOR], "like the input"),
    ],
)
def test_a_workload_validates_when_it_is_made(engine, kind, parameters, inputs, outputs, message):
    data = getattr(backends, f"{kind}QueueDescriptor")(parameters, [*map(handle, inputs)], [*map(handle, outputs)])
    with pytest.raises(InvalidArgumentError, match=f"{kind}QueueDescriptor of layer 'mine': .*{re.escape(message)}"):
        create(engine, data)


def test_handles_must_match_the_workload_info():
    with pytest.raises(InvalidArgumentError, match=re.escape("expected a handle of float32[3], found float32[2]")):
        QueueDescriptor(RELU, [handle(TensorInfo([2]))], [handle()]).validate(WorkloadInfo([VECTOR], [VECTOR]))


def test_a_workload_has_its_own_guid_and_its_own_copy_of_the_descriptor(engine):
    data = queue("Activation")
    first, second = create(engine, data), create(engine, data)
    data.inputs.clear()
    assert first.guid != second.guid
    assert (type(first.data), len(first.data.inputs)) == (type(data), 1)


def test_imported_arrays_are_not_copied(engine):
    x, y = X.copy(), np.zeros(3, "f")
    workload = create(engine, QueueDescriptor(RELU, [HostTensorHandle(VECTOR, x)], [HostTensorHandle(VECTOR, y)]))
    x *= -1
    workload.execute()
    assert y.tolist() == [1, 0, 3]
    workload.data.inputs[0].import_array(X)
    workload.execute()
    assert y.tolist() == [0, 2, 0]


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros(2, "f"), "found float32[2]"),
        (np.zeros(3), "found float64[3]"),
        ([1.0, 2.0, 3.0], "found list"),
        (np.zeros(6, "f")[::2], "contiguous"),
        (np.zeros(13, "u1")[1:].view("f"), "aligned"),
    ],
)
def test_an_unsuitable_array_cannot_be_imported(array, message):
    with pytest.raises(InvalidArgumentError, match=re.escape(message)):
        HostTensorHandle(VECTOR, array)


def test_a_read_only_output_is_refused(engine):
    output = HostTensorHandle(VECTOR, np.frombuffer(bytes(12), "f"))
    with pytest.raises(ulna.Error, match="read-only"):
        create(engine, QueueDescriptor(RELU, [handle(VECTOR, X)], [output])).execute()


def test_handles_can_be_replaced(engine):
    data, y = queue("Addition"), handle()
    workload = create(engine, data)
    workload.execute()
    assert workload.supports_tensor_handle_replacement()
    workload.replace_input_tensor_handle(handle(TensorInfo([]), 100), 1)
    workload.replace_output_tensor_handle(y, 0)
    workload.execute()
    assert (contents(data.outputs[0]), contents(y)) == ([9, 12, 7], [99, 102, 97])


@pytest.mark.parametrize("role", ["input", "output"])
@pytest.mark.parametrize(
    ("replacement", "slot"), [(handle(), 1), (handle(), -1), (handle(BYTES), 0), (None, 0), (X, 0)]
)
def test_a_bad_replacement_changes_nothing(engine, role, replacement, slot):
    workload = create(engine, queue("Activation"))
    with pytest.raises(InvalidArgumentError, match=r"'mine': expected a"):
        getattr(workload, f"replace_{role}_tensor_handle")(replacement, slot)
    workload.execute()
    assert contents(workload.data.outputs[0]) == LAYERS["Activation"][2]


def test_a_debug_callback_sees_each_output(engine):
    workload, seen = create(engine, queue("Addition")), []
    workload.register_debug_callback(lambda guid, slot, y: seen.append((guid, slot, contents(y))))
    workload.execute()
    workload.register_debug_callback(None)
    workload.execute()
    assert seen == [(workload.guid, 0, [9, 12, 7])]


def test_memory_requirements(fast_engine):
    assert create(REFERENCE, queue("Addition")).get_memory_requirements() is None
    assert create(fast_engine, queue("Fill")).get_memory_requirements() is None
    a, b = TensorInfo((40, 50)), TensorInfo((50, 60))
    product = create(
        fast_engine, QueueDescriptor(layers.BatchMatMul(), [handle(a), handle(b)], [handle(TensorInfo((40, 60)))])
    )
    requirements = product.get_memory_requirements()  # room to pack an operand that only a run gives
    assert (requirements.size > 0, requirements.alignment) == (True, 64)


@pytest.mark.parametrize("kind", LAYERS)
def test_each_execution_is_an_event_named_after_the_class(engine, kind):
    data = queue(kind)
    workload = create(engine, data)
    with ulna.Profiler() as profiler:
        workload.execute()
        workload.execute_async(ExecutionData(WorkingMemDescriptor(data.inputs, data.outputs)))
    workload.execute()
    expected = f"{type(workload).__name__}_Execute", workload.guid, "mine", kind, engine.backend
    assert [(e.name, e.guid, e.layer, e.kind, e.backend) for e in profiler.events] == [expected] * 2


@pytest.mark.parametrize("kind", ["Activation", "Dequantize", "Fill", "StridedSlice"])
def test_the_runtime_uses_the_named_reference_workloads(kind):
    parameters, inputs, result = LAYERS[kind]
    loaded = load_network(one_layer(parameters, *(info for info, _ in inputs)), fuse=False)
    (workload,) = loaded.workloads
    assert type(workload) is getattr(reference, f"Ref{kind}Workload")
    assert type(workload).__mro__[1:3] == (reference.RefBaseWorkload, backends.BaseWorkload)
    assert type(workload.data) is getattr(backends, f"{kind}QueueDescriptor")
    with ulna.Profiler() as profiler:
        assert_same(loaded.run(np.array(inputs[0][1], inputs[0][0].dtype))["y"], np.float32(result))
    assert [event.name for event in profiler.events] == [f"Ref{kind}Workload_Execute"]


def test_a_named_workload_takes_only_its_own_queue_descriptor():
    with pytest.raises(InvalidArgumentError, match="expected FillQueueDescriptor, found ActivationQueueDescriptor"):
        reference.RefFillWorkload(queue("Activation"), WorkloadInfo([VECTOR], [VECTOR]))
