"""The file as plain records, with every index and size checked."""

from ulna.core.records import NamedTuple
from ulna.formats.flatbuffer import Table, span
from ulna.formats.tflite.container import Container, TensorRecord, item_at, reading_tables
from ulna.formats.tflite.flatbuffer import Options, enumeration, read_options

# Newer than the `tflite` package's schema.
_STABLEHLO_CASE = 209
# The options that lie in the schema's second union.
_SECOND_OPTIONS = {
    "REDUCE_WINDOW": "ReduceWindowOptions",
    "STABLEHLO_COMPOSITE": "StableHLOCompositeOptions",
    "STABLEHLO_GATHER": "StablehloGatherOptions",
    "STABLEHLO_PAD": "StablehloPadOptions",
    "STABLEHLO_REDUCE_WINDOW": "StablehloReduceWindowOptions",
    "STABLEHLO_SCATTER": "StablehloScatterOptions",
}

# Converters leave scales on shapes, indices and biases, where nothing reads them. Only beside these operators does a
# tensor of 32 or 64 bits stand for real numbers.
_READ_WIDE_SCALES = {"QUANTIZE", "DEQUANTIZE"}
_WRITE_WIDE_SCALES = {"QUANTIZE", "FULLY_CONNECTED", "CONV_2D", "BATCH_MATMUL"}


class OperatorRecord(NamedTuple):
    #: The builtin's name in the schema, or "custom:" and the custom code.
    kind: str
    #: Tensor indices, with -1 for an optional input that is left out.
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: Options
    custom_options: bytes
    intermediates: tuple[int, ...]


class Subgraph(NamedTuple):
    tensors: list[TensorRecord]
    operators: list[OperatorRecord]
    inputs: tuple[int, ...]
    outputs: list[int]
    #: Tensor types and encodings that Ulna lacks, in words.
    unsupported: list[str]
    #: State tensors that were made inputs and outputs. An operator that finds one of another batch size starts afresh.
    exposed_state: set[int]


class File(Container):
    """Subgraphs are read when asked for, so one signature does not pay for, or fail on, the others."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._options: dict[object, Options] = {}
        with reading_tables():
            self._kinds = [_operator_kind(code) for code in self._root.tables(1)]

    def operators(self, subgraph: int) -> list[OperatorRecord]:
        """A subgraph's operators, without the cost of its tensors."""
        with reading_tables():
            return [self._operator(table) for table in item_at(self._subgraphs, subgraph, "subgraph").tables(3)]

    def subgraph(self, index: int) -> Subgraph:
        operators, tensors = self.operators(index), self.tensors(index)
        graph = Subgraph([], operators, tensors.inputs, list(tensors.outputs), [], set())
        used, real = {*graph.inputs, *graph.outputs}, set[int]()
        for operator in operators:
            used.update((index for index in operator.inputs if index != -1), operator.outputs)
            real.update(operator.inputs if operator.kind in _READ_WIDE_SCALES else ())
            real.update(operator.outputs if operator.kind in _WRITE_WIDE_SCALES else ())
        for place in used.union(*(operator.intermediates for operator in operators)):
            item_at(tensors.names, place, "tensor")
        with reading_tables():
            for place in range(len(tensors.names)):
                graph.tensors.append(tensors.record(place, place in real, graph.unsupported if place in used else None))
        return graph

    def _operator(self, table: Table) -> OperatorRecord:
        kind = item_at(self._kinds, table.scalar(0, "<I"), "operator code")
        options = Options()
        if (name := enumeration("BuiltinOptions").get(table.scalar(3, "B"), "NONE")) != "NONE" and (
            fields := table.table(4)
        ):
            options = self._read_options(name, fields)
        elif kind in _SECOND_OPTIONS and (fields := table.table(12)):
            options = read_options(_SECOND_OPTIONS[kind], fields)
        elif kind == "STABLEHLO_CASE" and (fields := table.table(12)):
            options = Options(branch_subgraph_indices=fields.numbers(0))
        custom = b""
        if kind.startswith("custom:"):
            offset = table.scalar(9, "<Q")
            custom = bytes(span(self.data, offset, table.scalar(10, "<Q")) if offset > 1 else table.span(5))
        return OperatorRecord(kind, table.numbers(1), table.numbers(2), options, custom, table.numbers(8))

    def _read_options(self, name: str, table: Table) -> Options:
        if "Conv" not in name:
            return read_options(name, table)
        # Most of a model's options are a few convolutions' over and over, and those hold nothing but scalars.
        key = name, table.offsets, self.data[table.position + 4 : table.position + max(table.offsets) + 4]
        if key not in self._options:
            self._options[key] = read_options(name, table)
        return self._options[key]


def _operator_kind(code: Table) -> str:
    # The first field is one byte wide. Codes above 127 are in the second, which older files lack.
    number = max(code.scalar(0, "b"), code.scalar(3, "<i"))
    if number == _STABLEHLO_CASE:
        return "STABLEHLO_CASE"
    name = enumeration("BuiltinOperator").get(number, f"builtin operator {number}")
    return f"custom:{code.text(1)}" if name == "CUSTOM" else name
