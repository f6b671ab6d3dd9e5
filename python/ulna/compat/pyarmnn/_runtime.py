"""Optimize, the runtime and its profiler."""

# ruff: noqa: N802, N803, N815  (the names are Arm NN's)

import itertools
import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

import ulna
from ulna.backends import LoadContext, backend_registry
from ulna.compat._armnn import profiler_json
from ulna.compat._errors import CompatRuntimeError, raising
from ulna.compat.pyarmnn._network import INetwork
from ulna.compat.pyarmnn._parsers import tensor_infos, with_bindings
from ulna.compat.pyarmnn._records import built_graph
from ulna.compat.pyarmnn._tensors import ConstTensor, Tensor, TensorInfo, armnn_info
from ulna.internals import Internals
from ulna.tools.inspection import Inspection
from ulna.tools.page import to_dot
from ulna.tools.steps import steps_of

__all__ = [
    "BackendId",
    "BackendOption",
    "BackendOptions",
    "CreationOptions",
    "IDeviceSpec",
    "INetworkProperties",
    "IOptimizedNetwork",
    "IProfiler",
    "IRuntime",
    "Optimize",
    "OptimizerOptions",
    "ProfilerData",
    "get_profiling_data",
]

T = TypeVar("T")
Bound = dict[int, tuple[str, ulna.TensorInfo]]


@dataclass(frozen=True)
class BackendId:
    _id: str

    def Get(self) -> str:
        return self._id

    def IsCpuRef(self) -> bool:
        return self._id == "CpuRef"

    __str__ = Get


class IDeviceSpec:
    def GetSupportedBackends(self) -> set[BackendId]:
        return {BackendId(name) for name, support in ulna.Runtime().backends().items() if support}

    def __str__(self) -> str:
        return f"IDeviceSpec {{ supportedBackends: [{', '.join(sorted(map(str, self.GetSupportedBackends())))}]}}"


@dataclass(frozen=True)
class BackendOption:
    _name: str
    _value: bool | int | float | str

    def GetName(self) -> str:
        return self._name

    def GetValue(self) -> bool | int | float | str:
        return self._value


class BackendOptions(list[BackendOption]):
    def __init__(self, backend: BackendId) -> None:
        self._backend = backend

    def GetBackendId(self) -> BackendId:
        return self._backend

    def AddOption(self, option: BackendOption) -> None:
        self.append(option)

    def GetOptionCount(self) -> int:
        return len(self)

    def GetOption(self, idx: int) -> BackendOption:
        return self[idx]


@dataclass(slots=True)
class OptimizerOptions:
    """m_ReduceFp32ToFp16 and the model option NumberOfThreads take effect."""

    m_ReduceFp32ToFp16: bool = False
    m_Debug: bool = False
    m_ReduceFp32ToBf16: bool = False
    m_shapeInferenceMethod: int = 0
    m_ImportEnabled: bool = False
    m_ModelOptions: Sequence[BackendOptions] = ()
    m_ExportEnabled: bool = False


@dataclass(slots=True)
class CreationOptions:
    m_DynamicBackendsPath: str = ""
    m_EnableGpuProfiling: bool = False
    m_GpuAccTunedParameters: Any = None
    m_ProfilingOptions: Any = None
    m_BackendOptions: list[BackendOptions] = field(default_factory=list)


@dataclass(slots=True)
class INetworkProperties:
    m_AsyncEnabled: bool = False
    m_InputSource: int = 0
    m_OutputSource: int = 0
    m_ProfilingEnabled: bool = False
    m_OutputNetworkDetailsMethod: int = 0
    m_ExternalMemoryManagementEnabled: bool = False


class IProfiler:
    """It stays readable after its network is unloaded."""

    def __init__(self) -> None:
        self._enabled = False
        self._runs: list[tuple[float, Sequence[ulna.Event]]] = []

    def EnableProfiling(self, enableProfiling: bool) -> None:
        self._enabled = enableProfiling

    def IsProfilingEnabled(self) -> bool:
        return self._enabled

    def as_json(self) -> str:
        return profiler_json(self._runs)

    def event_log(self) -> str:
        events = [event for _, events in self._runs for event in events]
        lines = [f"{e.name} | {e.duration * 1e3:.6f} | {e.backend} | {e.layer!r}" for e in events]
        return "\n".join(["Event Sequence - Name | Duration (ms) | Device | Layer", *lines, ""])


class ProfilerData(NamedTuple):
    inference_data: dict[str, Any]
    per_workload_execution_data: dict[str, Any]


def get_profiling_data(profiler: IProfiler) -> ProfilerData:
    def times(event: dict[str, Any]) -> dict[str, Any]:
        measurement = next(value for key, value in event.items() if key.startswith("Wall clock time"))
        return {"execution_time": measurement["raw"], "time_unit": measurement["unit"]}

    if not profiler._runs:
        raise CompatRuntimeError("the profiler has no runs; call EnableProfiling(True) before EnqueueWorkload")
    execute = json.loads(profiler.as_json())["ArmNN"]["inference_measurements_#1"]["Execute_#2"]
    workloads = {key: times(e) | {"backend": e["backend"]} for key, e in execute.items() if "Workload" in key}
    return ProfilerData(times(execute), workloads)


@dataclass(frozen=True)
class IOptimizedNetwork:
    _model: ulna.Model
    _inputs: Bound
    _outputs: Bound

    def SerializeToDot(self) -> str:
        feed = {name: np.zeros(info.shape, info.dtype) for name, info in self._inputs.values()}
        return to_dot(Inspection("", 0, [], [], {}, steps=steps_of(Internals(self._model).stages(feed))))


def Optimize(
    network: INetwork,
    backendPreferences: Sequence[BackendId],
    deviceSpec: IDeviceSpec,
    options: OptimizerOptions | None = None,
) -> tuple[IOptimizedNetwork, tuple[str, ...]]:
    options = options or OptimizerOptions()
    wanted = [*map(str, backendPreferences)]
    settings = {option.GetName(): option.GetValue() for group in options.m_ModelOptions for option in group}
    threads = int(settings.pop("NumberOfThreads", 0)) or None
    ignored = [*settings, *(name for name in ("m_Debug", "m_ReduceFp32ToBf16") if getattr(options, name))]
    with raising(CompatRuntimeError):
        backends = [name for name in wanted if name in backend_registry and backend_registry.get(name).availability()]
        if not backends:
            raise CompatRuntimeError(f"none of the preferred backends {wanted} is available: {deviceSpec}")
        source, inputs, outputs = network._parsed or with_bindings(built_graph(network._layers))
        model = ulna.Model(source, backends, LoadContext(threads, options.m_ReduceFp32ToFp16))
        bound = [
            {binding: (name, infos[name]) for binding, name in names.items()}
            for names, infos in zip((inputs, outputs), tensor_infos(source))
        ]
        messages = [f"WARNING: the option {name} is ignored" for name in ignored] + [
            f"WARNING: {layer.kind} layer {layer.layer!r} is not supported on {backend} ({why}), so it falls back"
            for layer in model.placement
            for backend, why in layer.declined.items()
        ]
    return IOptimizedNetwork(model, *bound), tuple(messages)


def _lookup(table: Mapping[int, T], key: int, what: str) -> T:
    if key not in table:
        raise CompatRuntimeError(f"expected {what} among {[*table]}, found {key}")
    return table[key]


class IRuntime:
    def __init__(self, options: CreationOptions | None = None) -> None:
        if options and options.m_DynamicBackendsPath:
            raise CompatRuntimeError("Ulna loads no backend libraries; it finds backends by their entry points")
        self._networks: dict[int, tuple[IOptimizedNetwork, IProfiler]] = {}
        self._ids = itertools.count()

    def GetDeviceSpec(self) -> IDeviceSpec:
        return IDeviceSpec()

    def LoadNetwork(
        self, network: IOptimizedNetwork, networkProperties: INetworkProperties | None = None
    ) -> tuple[int, str]:
        network_id, profiler = next(self._ids), IProfiler()
        profiler.EnableProfiling(bool(networkProperties and networkProperties.m_ProfilingEnabled))
        self._networks[network_id] = network, profiler
        return network_id, ""

    def UnloadNetwork(self, networkId: int) -> None:
        self._loaded(networkId)
        del self._networks[networkId]

    def _loaded(self, network_id: int) -> tuple[IOptimizedNetwork, IProfiler]:
        return _lookup(self._networks, network_id, "a network id")

    def GetProfiler(self, networkId: int) -> IProfiler:
        return self._loaded(networkId)[1]

    def GetInputTensorInfo(self, networkId: int, layerId: int) -> TensorInfo:
        return armnn_info(_lookup(self._loaded(networkId)[0]._inputs, layerId, "an input id")[1])

    def GetOutputTensorInfo(self, networkId: int, layerId: int) -> TensorInfo:
        return armnn_info(_lookup(self._loaded(networkId)[0]._outputs, layerId, "an output id")[1])

    def EnqueueWorkload(
        self,
        networkId: int,
        inputTensors: Sequence[tuple[int, ConstTensor]],
        outputTensors: Sequence[tuple[int, Tensor]],
    ) -> None:
        network, profiler = self._loaded(networkId)
        feed = dict(_view(network._inputs, *pair, "input") for pair in inputTensors)
        buffers = [_view(network._outputs, *pair, "output") for pair in outputTensors]
        with raising(CompatRuntimeError):
            if profiler._enabled:
                with ulna.Profiler() as recorder:
                    start = time.perf_counter()
                    outputs = network._model.run(feed)
                    profiler._runs.append((time.perf_counter() - start, recorder.events))
            else:
                outputs = network._model.run(feed)
        for name, buffer in buffers:
            buffer[...] = outputs[name]


def _view(bound: Bound, binding: int, tensor: ConstTensor | Tensor, role: str) -> tuple[str, Any]:
    (name, info), memory = _lookup(bound, binding, f"an {role} id"), tensor.get_memory_area()
    if (memory.size, memory.dtype) != (info.size, info.dtype):
        raise CompatRuntimeError(f"{role} {binding}: expected {info}, found {memory.size} elements of {memory.dtype}")
    return name, memory.reshape(info.shape)
