"""CpuRef: every layer, computed by its meaning in NumPy. It is the oracle for the other backends."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import ClassVar

from ulna.backends import (
    ActivationQueueDescriptor,
    Backend,
    BaseWorkload,
    DequantizeQueueDescriptor,
    FillQueueDescriptor,
    QueueDescriptor,
    StridedSliceQueueDescriptor,
    Support,
    TensorHandle,
    Workload,
    WorkloadInfo,
)
from ulna.errors import InvalidArgumentError
from ulna.graph.nodes import Layer

__all__ = [
    "RefActivationWorkload",
    "RefBackend",
    "RefBaseWorkload",
    "RefDequantizeWorkload",
    "RefFillWorkload",
    "RefLayerWorkload",
    "RefStridedSliceWorkload",
]


class RefBaseWorkload(BaseWorkload):
    backend = "CpuRef"
    kernel = "numpy"
    queue_descriptor: ClassVar[type[QueueDescriptor]] = QueueDescriptor

    def __init__(self, data: QueueDescriptor, info: WorkloadInfo) -> None:
        if not isinstance(data, self.queue_descriptor):
            expected, found = self.queue_descriptor.__name__, type(data).__name__
            raise InvalidArgumentError(f"{type(self).__name__}: expected {expected}, found {found}")
        super().__init__(data, info)

    def compute(self, inputs: Sequence[TensorHandle], outputs: Sequence[TensorHandle]) -> None:
        layer, info = self.data.parameters, self.info
        with ExitStack() as mapped:
            arrays = [mapped.enter_context(handle.map()) for handle in inputs]
            results = layer._run_named(info.name, arrays, info.input_infos, info.output_infos)
            for handle, result in zip(outputs, results, strict=True):
                assert (result.shape, result.dtype) == (handle.info.shape, handle.info.dtype), self
                if not (output := mapped.enter_context(handle.map())).flags.writeable:
                    raise InvalidArgumentError(f"{self}: an output's array is read-only")
                output[...] = result


class RefActivationWorkload(RefBaseWorkload):
    queue_descriptor = ActivationQueueDescriptor


class RefDequantizeWorkload(RefBaseWorkload):
    queue_descriptor = DequantizeQueueDescriptor


class RefFillWorkload(RefBaseWorkload):
    queue_descriptor = FillQueueDescriptor


class RefStridedSliceWorkload(RefBaseWorkload):
    queue_descriptor = StridedSliceQueueDescriptor


class RefLayerWorkload(RefBaseWorkload):
    """Any other layer."""


_WORKLOADS = {workload.queue_descriptor: workload for workload in RefBaseWorkload.__subclasses__()}


class RefBackend(Backend):
    id = "CpuRef"

    def supports(self, layer: Layer) -> Support:
        return Support(True)

    def create_workload(self, data: QueueDescriptor, info: WorkloadInfo) -> Workload:
        return _WORKLOADS.get(type(data), RefLayerWorkload)(data, info)
