"""The TFLite and ONNX parsers, and the deserializer."""

# ruff: noqa: N802, N803, N815  (the names are Arm NN's)

import os
from dataclasses import dataclass

import ulna
from ulna.compat._errors import CompatRuntimeError, raising
from ulna.compat.pyarmnn._network import INetwork
from ulna.compat.pyarmnn._tensors import TensorInfo, armnn_info
from ulna.formats import parse, read
from ulna.formats.armnn.graph import Graph
from ulna.formats.inner_tensors import tflite_tensor_indices
from ulna.formats.outline import format_of
from ulna.formats.source import Cut, Source
from ulna.tools.feeding import input_shapes

__all__ = ["IDeserializer", "IOnnxParser", "ITfLiteParser", "TfLiteParserOptions"]

Bindings = dict[str, tuple[int, TensorInfo]]


def tensor_infos(source: Source) -> tuple[dict[str, ulna.TensorInfo], dict[str, ulna.TensorInfo]]:
    """Arm NN has only static shapes, so open dimensions of the inputs are 1."""
    network = source.lower(input_shapes(source))
    if isinstance(network, Cut):
        raise CompatRuntimeError("the model's shapes depend on its inputs' values; run it with ulna.load")
    return {n: x.info for n, x in network.inputs.items()}, {n: y.info for n, y in network.outputs.items()}


def with_bindings(graph: Graph) -> tuple[Source, dict[int, str], dict[int, str]]:
    """The names of its inputs and outputs by binding id."""
    inputs = {record.descriptor: spec.name for record, spec in zip(graph.input_records, graph.inputs)}
    return graph, inputs, {record.descriptor: spec.name for record, spec in zip(graph.output_records, graph.outputs)}


def _parsed(path: str | os.PathLike[str], expected_format: str) -> tuple[Source, bytes]:
    source, data = parse(path), read(path)
    if format_of(data) != expected_format:
        raise CompatRuntimeError(f"expected a model in {expected_format}, found one in {format_of(data)}")
    return source, data


class _Parser:
    _format: str

    def __init__(self) -> None:
        self._inputs: Bindings = {}
        self._outputs: Bindings = {}

    def _binding_ids(self, data: bytes) -> dict[str, int]:
        return {}

    def CreateNetworkFromBinaryFile(self, graphFile: str | os.PathLike[str]) -> INetwork:
        with raising(CompatRuntimeError):
            source, data = _parsed(graphFile, self._format)
            ids = self._binding_ids(data)
            self._inputs, self._outputs = (
                {name: (ids.get(name, index), armnn_info(info)) for index, (name, info) in enumerate(side.items())}
                for side in tensor_infos(source)
            )
        network = INetwork()
        inputs, outputs = ({id: name for name, (id, _) in side.items()} for side in (self._inputs, self._outputs))
        network._parsed = source, inputs, outputs
        return network


def _binding(bindings: Bindings, name: str) -> tuple[int, TensorInfo]:
    if name not in bindings:
        raise CompatRuntimeError(f"expected a tensor among {[*bindings]}, found {name!r}")
    return bindings[name][0], TensorInfo(bindings[name][1])


class IDeserializer:
    """As in Arm NN, `layerId` is not used, and a name that several inputs or outputs share finds one of them."""

    def __init__(self) -> None:
        self._inputs: Bindings = {}
        self._outputs: Bindings = {}

    def CreateNetworkFromBinary(self, graphFile: str | os.PathLike[str]) -> INetwork:
        with raising(CompatRuntimeError):
            graph = _parsed(graphFile, "Arm NN")[0]
            assert isinstance(graph, Graph)
            self._inputs, self._outputs = (
                {x.name: (x.descriptor, armnn_info(info)) for x, info in reversed([*zip(records, infos.values())])}
                for records, infos in zip((graph.input_records, graph.output_records), tensor_infos(graph))
            )
        network = INetwork()
        network._parsed = with_bindings(graph)
        return network

    def GetNetworkInputBindingInfo(self, layerId: int, name: str) -> tuple[int, TensorInfo]:
        return _binding(self._inputs, name)

    def GetNetworkOutputBindingInfo(self, layerId: int, name: str) -> tuple[int, TensorInfo]:
        return _binding(self._outputs, name)


class IOnnxParser(_Parser):
    _format = "ONNX"

    def GetNetworkInputBindingInfo(self, name: str) -> tuple[int, TensorInfo]:
        return _binding(self._inputs, name)

    def GetNetworkOutputBindingInfo(self, name: str) -> tuple[int, TensorInfo]:
        return _binding(self._outputs, name)


@dataclass(slots=True)
class TfLiteParserOptions:
    """Neither makes a difference: shapes are always inferred, and an unsupported operator is always an error."""

    m_InferAndValidate: bool = False
    m_StandInLayerForUnsupported: bool = False


class ITfLiteParser(_Parser):
    """It shows one subgraph, the main one. Any others are the branches and loop bodies of that."""

    _format = "TFLite"

    def __init__(self, options: TfLiteParserOptions | None = None) -> None:
        super().__init__()

    def _binding_ids(self, data: bytes) -> dict[str, int]:
        """As in Arm NN, the low byte is the subgraph and the rest is the tensor's index."""
        return {name: index << 8 for name, index in tflite_tensor_indices(data).items()}

    def _main(self, subgraphId: int, bindings: Bindings) -> Bindings:
        if not 0 <= subgraphId < self.GetSubgraphCount():
            raise CompatRuntimeError(f"expected a subgraph below {self.GetSubgraphCount()}, found {subgraphId}")
        return bindings

    def GetSubgraphCount(self) -> int:
        return 1 if self._outputs else 0

    def GetSubgraphInputTensorNames(self, subgraphId: int) -> tuple[str, ...]:
        return tuple(self._main(subgraphId, self._inputs))

    def GetSubgraphOutputTensorNames(self, subgraphId: int) -> tuple[str, ...]:
        return tuple(self._main(subgraphId, self._outputs))

    def GetNetworkInputBindingInfo(self, subgraphId: int, name: str) -> tuple[int, TensorInfo]:
        return _binding(self._main(subgraphId, self._inputs), name)

    def GetNetworkOutputBindingInfo(self, subgraphId: int, name: str) -> tuple[int, TensorInfo]:
        return _binding(self._main(subgraphId, self._outputs), name)
