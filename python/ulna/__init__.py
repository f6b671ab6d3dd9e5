"""Ulna runs TFLite, ONNX and Arm NN models on CPUs and OpenCL GPUs. Start with `load`."""

from typing import TYPE_CHECKING

from ulna import _bytecode  # noqa: F401  # first, since it serves the imports below
from ulna.core import late_names
from ulna.core.preparation import collector_paused as _collector_paused
from ulna.errors import BackendError, Error, InvalidArgumentError, ModelError, UnsupportedError

with _collector_paused("importing Ulna"):
    from ulna.model import Model, load
    from ulna.plans.descriptions import TensorSpec
    from ulna.tensor import DataType, Quantization, TensorInfo

if TYPE_CHECKING:
    from ulna import backends, layers
    from ulna.graph.control_flow import If, While
    from ulna.graph.network import Network
    from ulna.graph.nodes import Layer, Tensor
    from ulna.optimizer import OptimizedNetwork, optimize
    from ulna.plans.summaries import Placement
    from ulna.profiling import Event, Profiler
    from ulna.runtime import LoadedNetwork, Runtime, WorkingMemory

__version__ = "0.1.0"

__all__ = [
    "BackendError",
    "DataType",
    "Error",
    "Event",
    "If",
    "InvalidArgumentError",
    "Layer",
    "LoadedNetwork",
    "Model",
    "ModelError",
    "Network",
    "OptimizedNetwork",
    "Placement",
    "Profiler",
    "Quantization",
    "Runtime",
    "Tensor",
    "TensorInfo",
    "TensorSpec",
    "UnsupportedError",
    "While",
    "WorkingMemory",
    "backends",
    "layers",
    "load",
    "optimize",
]

# A model whose plan is stored needs none of these, and importing them takes longer than loading it.
_LATE = {
    "backends": (),
    "layers": (),
    "graph.control_flow": ("If", "While"),
    "graph.network": ("Network",),
    "graph.nodes": ("Layer", "Tensor"),
    "optimizer": ("OptimizedNetwork", "optimize"),
    "plans.summaries": ("Placement",),
    "profiling": ("Event", "Profiler"),
    "runtime": ("LoadedNetwork", "Runtime", "WorkingMemory"),
}

if not TYPE_CHECKING:
    __getattr__, __dir__ = late_names(__name__, _LATE)
