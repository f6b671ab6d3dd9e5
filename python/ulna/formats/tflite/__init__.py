"""TFLite files: `file` reads one, `support` checks it, and `scope` lowers it with the table in `operators`."""

from collections.abc import Mapping

from ulna.errors import InvalidArgumentError
from ulna.formats.source import Lowering, Source, TensorSpec
from ulna.formats.tflite.file import File, OperatorRecord, Signature, Subgraph, TensorRecord, unused_name
from ulna.formats.tflite.flatbuffer import Options
from ulna.formats.tflite.operators import OPERATORS
from ulna.formats.tflite.operators.searching import declare_detection_shapes
from ulna.formats.tflite.scope import Program, Scope, stored_as
from ulna.formats.tflite.support import load_subgraphs
from ulna.graph.nodes import Tensor
from ulna.tensor import Shape


class TfLiteSource(Source):
    """One entry point of a file: the named signature, or else the first subgraph."""

    def __init__(self, data: bytes, signature: str | None = None) -> None:
        file = File(data)
        self.metadata: dict[str, memoryview] = file.metadata
        self.signatures: list[Signature] = file.signatures
        entries = {entry.name: entry.subgraph for entry in self.signatures}
        if signature is not None and not (isinstance(signature, str) and signature in entries):
            raise InvalidArgumentError(f"expected a signature among {list(entries)}, found {signature!r}")
        self._entry = 0 if signature is None else entries[signature]
        self._program = Program(load_subgraphs(file, self._entry, OPERATORS), OPERATORS)
        self._graph = graph = self._program.subgraphs[self._entry]
        declare_detection_shapes(graph)
        _separate_repeated_outputs(graph)
        self.inputs = [_spec(graph.tensors[index]) for index in graph.inputs]
        self.outputs = [_spec(graph.tensors[index]) for index in graph.outputs]

    @property
    def default_shapes(self) -> dict[str, Shape] | None:
        """The stored shapes, unless their open dimensions are placeholders that the graph cannot run with."""
        records = [self._graph.tensors[index] for index in self._graph.inputs]
        shapes = {x.name: x.info.shape for x in records}
        if any(pair == (None, 1) for x in records for pair in zip(x.open_shape[1:], x.info.shape[1:])):
            try:
                self.lower(shapes)
            except InvalidArgumentError:
                return None
        return shapes

    def build(self, builder: Lowering, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        scope = Scope(self._program, self._entry, builder, {})
        scope.run([inputs[spec.name] for spec in self.inputs])
        for name, variable in builder.variables.items():
            if scope.variables[name] is not variable.current:
                builder.context = name
                builder.assign_variable(name, stored_as(builder, scope.variables[name], variable.current.info))
        builder.context = ""
        return scope


def _spec(record: TensorRecord) -> TensorSpec:
    return TensorSpec(record.name, record.open_shape, record.info.dtype, record.info.quantization)


def _separate_repeated_outputs(graph: Subgraph) -> None:
    """Outputs go by name, so a tensor that is listed again is given a second one."""
    outputs: dict[int, None] = {}
    for index in graph.outputs:
        if index in outputs:
            record = graph.tensors[index]
            name = unused_name(f"{record.name}_{len(graph.tensors)}", {x.name for x in graph.tensors})
            graph.operators.append(OperatorRecord("DENSIFY", (index,), (len(graph.tensors),), Options(), b"", ()))
            index = len(graph.tensors)
            graph.tensors.append(record._replace(name=name, value=None))
        outputs[index] = None
    graph.outputs[:] = outputs
