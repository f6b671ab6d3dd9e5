"""An ONNX file as a Source."""

import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ulna.core import limits
from ulna.core.files import OpenFile
from ulna.core.forking import fork_safe_lock
from ulna.core.records import replace
from ulna.errors import Error, ModelError, StepsNeeded, UnsupportedError
from ulna.formats.onnx.maps import declare_maps_as_rows
from ulna.formats.onnx.panels import WEIGHTS, hold_in_panels
from ulna.formats.onnx.reader import Reader, declared_shape
from ulna.formats.onnx.schema import GraphProto, TensorProto, ValueInfoProto, parse_model
from ulna.formats.onnx.scope import Scope
from ulna.formats.onnx.storage import Storage
from ulna.formats.onnx.tensors import element_type
from ulna.formats.source import Cut, ExternalData, Lowering, Runner, Source
from ulna.graph.nodes import Tensor
from ulna.plans.descriptions import Header, TensorSpec
from ulna.plans.stored import ExternalKey
from ulna.tensor import Array, Buffer, DataType

# Before this version every initializer had to be listed as an input, which then did not mean that it could be fed.
_OVERRIDING_IR_VERSION = 4
# For open sizes, where nothing but types is wanted. Windows need more than 1, and pyramids a whole multiple.
_TRIED_SIZES = (1, 256)


class OnnxSource(Source):
    """External data is what `external` holds, or is read from under `folder`.

    If the file was opened through a link, `real_folder` is where it really is, and links to data may lead there too.
    """

    is_stateless = True

    def __init__(
        self,
        file: Buffer | OpenFile,
        folder: Path | None,
        real_folder: Path | None = None,
        external: ExternalData | None = None,
    ) -> None:
        self._file, self._storage = file, Storage((folder, real_folder or folder) if folder else (), external)
        if isinstance(file, OpenFile):
            limits.MEMORY.check("the model's file", file.size)
        model = parse_model(self._storage.open_model(file) if isinstance(file, OpenFile) else file)
        reader = Reader(model, self._storage)
        constants = {x.name for x in model.graph.initializer} | {x.values.name for x in model.graph.sparse_initializer}
        inputs = [x for x in model.graph.input if x.name not in constants]
        self.map_keys = declare_maps_as_rows(model.graph)
        self.vocabularies = _vocabularies(model.graph)
        outputs = list({y.name: y for y in model.graph.output}.values())
        self.inputs = [_spec(x, "input", reader) for x in inputs]
        self.outputs = [_spec(y, "output", reader) for y in outputs]
        self._graph = reader.read()
        # A mapped copy comes with a plan, so its weights may never be wanted.
        may_have_blocks = not reader.op_types.isdisjoint(WEIGHTS)
        self._panels_lock = fork_safe_lock() if may_have_blocks and isinstance(file, memoryview) else None
        if may_have_blocks and not self._panels_lock:
            hold_in_panels(self._graph, self._released)
        defaults = [x for x in model.graph.input if x.name in constants and model.ir_version >= _OVERRIDING_IR_VERSION]
        self.overridable = [
            TensorSpec(x.name, declared_shape(x), self._graph.constants[x.name].dtype) for x in defaults
        ]

        described = {
            "producer": f"{model.producer_name} {model.producer_version}".strip(),
            "producer_name": model.producer_name,
            "graph_name": model.graph.name,
            "domain": model.domain,
            "description": model.doc_string,
            "graph_description": model.graph.doc_string,
            "version": str(model.model_version),
        }
        self.metadata: dict[str, str] = described
        self.properties: dict[str, str] = {entry.key: entry.value for entry in model.metadata_props}
        #: The version of each operator domain, of which the standard's is "".
        self.opsets: dict[str, int] = {entry.domain: entry.version for entry in model.opset_import}
        self.dimension_names: dict[str, tuple[str | None, ...]] = {
            x.name: _dimension_names(x) for x in (*inputs, *defaults, *outputs)
        }
        if untyped := [x.name for x in inputs if not x.type.tensor_type.elem_type]:
            raise ModelError(f"input {untyped[0]!r} has no element type")
        if untyped := [y.name for y in outputs if not y.type.tensor_type.elem_type]:
            self._infer_types(untyped)

    @property
    def size(self) -> int:
        return self._storage.size + (self._file.size if isinstance(self._file, OpenFile) else len(self._file))

    @property
    def header(self) -> Header:
        return Header(
            self.dimension_names, self.overridable, self.map_keys, self.vocabularies, self.metadata, self.properties
        )

    def parts(self) -> Iterator[tuple[ExternalKey | None, Iterable[Buffer]]]:
        file = self._file
        yield None, file.pieces(0, file.size) if isinstance(file, OpenFile) else [file]
        yield from self._storage.parts()

    def release(self) -> None:
        self._storage.release()

    def overriding(self, names: Collection[str]) -> "OnnxSource":
        """The same model, with these of its `overridable` as inputs."""
        source, graph = copy.copy(self), self._graph
        source.inputs = [*self.inputs, *(spec for spec in self.overridable if spec.name in names)]
        constants = {name: constant for name, constant in graph.constants.items() if name not in names}
        source._graph = replace(graph, inputs=tuple(spec.name for spec in source.inputs), constants=constants)
        return source

    def with_sizes(self, sizes: Mapping[str, int]) -> "OnnxSource":
        """The same model, with the inputs' open dimensions of these names fixed."""

        def fixed(spec: TensorSpec) -> TensorSpec:
            pairs = zip(spec.shape or (), self.dimension_names[spec.name])
            shape = tuple(sizes.get(name) if size is None and name else size for size, name in pairs)
            return spec if spec.shape is None else replace(spec, shape=shape)

        source = copy.copy(self)
        source.inputs = [*map(fixed, self.inputs)]
        return source

    def in_steps(self, request: StepsNeeded, outputs: Sequence[str] | None, load: Callable[[Source], Runner]) -> Runner:
        from ulna.formats.onnx.stepping import model_in_steps

        names = tuple(self.output_names({}) if outputs is None else outputs)
        return model_in_steps(self, replace(self._graph, outputs=names), request.position, load)

    def _released(self, packed: Array) -> Array:
        self.release()
        return packed

    def pack_weights(self, settle: Callable[[Array], Array]) -> None:
        if self._panels_lock:
            with self._panels_lock:
                hold_in_panels(self._graph, settle)

    def build(self, builder: Lowering, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        self.pack_weights(self._released)
        scope = Scope(builder)
        scope.run(self._graph, [inputs[name] for name in self._graph.inputs])
        return {name: value for name, value in scope.values.items() if isinstance(value, Tensor)}

    def _infer_types(self, names: list[str]) -> None:
        """Outputs that were added to look inside a model are often only a name."""
        for size in _TRIED_SIZES:
            shapes = {spec.name: tuple(size if n is None else n for n in spec.shape or ()) for spec in self.inputs}
            try:
                network = self.lower(shapes, outputs=names)
                break
            except Error as error:
                problem = f"output {names[0]!r} has no element type, and none can be inferred: {error}"
        else:
            raise ModelError(problem)
        if isinstance(network, Cut):
            raise ModelError(f"output {names[0]!r} has no element type, and none can be inferred")
        found = network.outputs
        self.outputs = [replace(y, dtype=found[y.name].dtype) if y.name in found else y for y in self.outputs]


def _vocabularies(graph: GraphProto) -> dict[str, tuple[str, ...]]:
    if all(x.type.tensor_type.elem_type != TensorProto.STRING for x in (*graph.input, *graph.output)):
        return {}
    from ulna.formats.onnx.strings import declare_strings_as_indices

    return declare_strings_as_indices(graph)


def _dimension_names(value_info: ValueInfoProto) -> tuple[str | None, ...]:
    shape = value_info.type.tensor_type.shape
    return tuple(dim.dim_param or None for dim in shape.dim) if shape else ()


def _spec(value_info: ValueInfoProto, role: str, reader: Reader) -> TensorSpec:
    name, dtype = value_info.name, DataType.FLOAT32
    if kind := next((field for field in vars(value_info.type) if field != "tensor_type"), None):
        reader.refuse(f"an {role} of {kind.replace('_', ' ')}", repr(name))
    elif code := value_info.type.tensor_type.elem_type:
        try:
            dtype = element_type(code)
        except UnsupportedError as error:
            reader.refuse(str(error), f"{role} {name!r}")
    return TensorSpec(name, declared_shape(value_info), dtype)
