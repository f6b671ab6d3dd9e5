"""A TFLite file's entry point, as a Source."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING

from ulna.errors import InvalidArgumentError, StepsNeeded
from ulna.formats.source import Cut, Lowering, Runner, Source
from ulna.formats.tflite.container import Signature, unused_name
from ulna.formats.tflite.file import File, OperatorRecord, Subgraph
from ulna.formats.tflite.flatbuffer import Options
from ulna.formats.tflite.operators import OPERATORS
from ulna.formats.tflite.scope import Program, Scope
from ulna.formats.tflite.support import load_subgraphs
from ulna.graph.nodes import Tensor
from ulna.plans.descriptions import Port, TensorSpec
from ulna.tensor import Shape

if TYPE_CHECKING:
    from ulna.formats.tflite.operators.variables import Uses


class TfLiteSource(Source):
    """One entry point of a file: the named signature, or else the first subgraph.

    With `shared`, it shares resource variables with the file's other entry points. With `interpreted` it does so too,
    and its state tensors are inputs and outputs, after the file's own.
    """

    def __init__(
        self, data: bytes, signature: str | None = None, *, interpreted: bool = False, shared: bool = False
    ) -> None:
        file = File(data)
        self.metadata: dict[str, memoryview] = file.metadata
        self.signatures: list[Signature] = file.signatures
        entries = {entry.name: entry.subgraph for entry in self.signatures}
        if signature is not None and not (isinstance(signature, str) and signature in entries):
            raise InvalidArgumentError(f"expected a signature among {list(entries)}, found {signature!r}")
        self._entry = 0 if signature is None else entries[signature]
        others = {0, *entries.values()} - {self._entry} if interpreted or shared else ()
        self.data, self.shares_variables = data, bool(others and _uses(file, [self._entry]).used)
        self._program = _program(file, self._entry, others if self.shares_variables else ())
        graph = self._program.subgraphs[self._entry]
        if any(operator.kind.startswith("custom:") for operator in graph.operators):
            from ulna.formats.tflite.operators.searching import declare_detection_shapes

            declare_detection_shapes(graph)
        _separate_repeated_outputs(graph)
        if interpreted:
            self._program.subgraphs[self._entry] = graph = _with_state_exposed(graph)
        self._graph, self.is_stateless = graph, not self.has_state
        self._specify(unranked=any(x.has_rank for x in graph.tensors))
        # In a file that marks no rank, an input without a shape is a scalar if the graph can run with one.
        if any(spec.shape == () and not graph.tensors[i].has_rank for i, spec in zip(graph.inputs, self.inputs)):
            self._specify(unranked=self._fewest_elements is None)

    def _specify(self, unranked: bool) -> None:
        """`unranked` says whether a tensor with neither a shape nor a marked rank may have any shape."""

        def spec(index: int) -> TensorSpec:
            x = self._graph.tensors[index]
            is_open = index in self._graph.exposed_state or (unranked and not x.has_rank and not x.open_shape)
            return TensorSpec(x.name, None if is_open else x.open_shape, x.info.dtype, x.info.quantization)

        self.inputs, self.outputs = [*map(spec, self._graph.inputs)], [*map(spec, self._graph.outputs)]

    @property
    def has_state(self) -> bool:
        return self._program.has_state

    @property
    def _stored_shapes(self) -> dict[str, Shape]:
        return {x.name: x.info.shape for x in map(self._graph.tensors.__getitem__, self._graph.inputs)}

    @functools.cached_property
    def _fewest_elements(self) -> int | None:
        """In any layer's output at the stored shapes, or None if the graph cannot run with those."""
        try:
            lowered = self.lower(self._stored_shapes)
        except InvalidArgumentError:
            return None
        network = lowered.network if isinstance(lowered, Cut) else lowered
        return min((layer.output.info.size for layer in network.layers), default=1)

    @property
    def default_shapes(self) -> dict[str, Shape] | None:
        """The stored shapes, unless what is open in them are placeholders, which fail or leave nothing."""
        shapes = self._stored_shapes
        doubtful = any(
            not shapes[x.name] if x.shape is None else (None, 1) in zip(x.shape, shapes[x.name]) for x in self.inputs
        )
        return None if doubtful and not self._fewest_elements else shapes

    def entry_points(self, signature: str | None) -> Mapping[str | None, Source]:
        subgraphs = {signature: self._entry, None: 0} | {entry.name: entry.subgraph for entry in self.signatures}
        sources = {index: TfLiteSource(self.data, name, shared=True) for name, index in subgraphs.items()}
        return {name: sources[index] for name, index in subgraphs.items()}

    def ports(self, signature: str | None) -> tuple[list[Port], list[Port]]:
        named = next((entry for entry in self.signatures if entry.name == signature), Signature("", {}, {}, 0))

        def described(
            specs: Sequence[TensorSpec], indices: Sequence[int], aliases: Mapping[str, str]
        ) -> list[list[Port]]:
            """A port for each name that the signature gives each tensor."""
            return [
                [
                    Port.of(spec)._replace(
                        alias=alias, position=index, stored_shape=self._graph.tensors[index].info.shape
                    )
                    for alias in [alias for alias, name in aliases.items() if name == spec.name] or [""]
                ]
                for spec, index in zip(specs, indices)
            ]

        inputs = described(self.inputs, self._graph.inputs, named.inputs)
        outputs = described(self.outputs, self._graph.outputs, named.outputs)
        return [ports[0] for ports in inputs], [port for ports in outputs for port in ports]

    def build(self, builder: Lowering, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        scope = Scope(self._program, self._entry, builder, {}, is_entry=True)
        scope.run([inputs[spec.name] for spec in self.inputs])
        if scope.variables:
            from ulna.formats.tflite.operators.variables import keep_variables

            keep_variables(scope)
        return scope

    def in_steps(self, request: StepsNeeded, outputs: Sequence[str] | None, load: Callable[[Source], Runner]) -> Runner:
        from ulna.formats.tflite.stepping import model_in_steps

        names = self.output_names({}) if outputs is None else outputs
        return model_in_steps(self._program, self._entry, names, request.position, load)


def _uses(file: File, entries: Collection[int]) -> "Uses":
    from ulna.formats.tflite.operators.variables import Uses

    return Uses.of_entries(file, entries)


def _program(file: File, entry: int, other_entries: Collection[int]) -> Program:
    if not other_entries:
        return Program(load_subgraphs(file, entry, OPERATORS), OPERATORS)
    own, others = _uses(file, [entry]), _uses(file, other_entries)
    # Whichever entry point runs first, the variables have the same first values.
    prologue = [call for index, call in others.initializers.items() if index not in own.initializers]
    return Program(load_subgraphs(file, entry, OPERATORS, prologue), OPERATORS, others.used, others.assigned)


def _with_state_exposed(graph: Subgraph) -> Subgraph:
    used = {index for operator in graph.operators for index in (*operator.inputs, *operator.outputs)}
    state = [index for index, x in enumerate(graph.tensors) if x.is_variable and not x.constant and index in used]
    return graph._replace(
        inputs=tuple(dict.fromkeys((*graph.inputs, *state))),
        outputs=list(dict.fromkeys((*graph.outputs, *state))),
        exposed_state={*state} - {*graph.inputs},
    )


def _separate_repeated_outputs(graph: Subgraph) -> None:
    """Outputs go by name, so a tensor that is listed again is given a second one."""
    outputs: dict[int, None] = {}
    for index in graph.outputs:
        if index in outputs:
            record = graph.tensors[index]
            name = unused_name(f"{record.name}_{len(graph.tensors)}", {x.name for x in graph.tensors})
            graph.operators.append(OperatorRecord("DENSIFY", (index,), (len(graph.tensors),), Options(), b"", ()))
            index = len(graph.tensors)
            graph.tensors.append(record._replace(name=name, constant=None, is_variable=False))
        outputs[index] = None
    graph.outputs[:] = outputs
