"""The parts of ONNX's protobuf messages that Ulna reads, under the names and numbers of onnx.proto.

cpp/bindings/protobuf.cpp decodes them. Importing protobuf would add a fifth to a first load, and it copies the weights.
"""

from __future__ import annotations

from typing import Any, ClassVar, TypeAlias

from ulna import _native
from ulna.core.records import NamedTuple
from ulna.errors import ModelError

#: The bytes of an array of float32, float64 and int64.
FloatArray: TypeAlias = bytes
DoubleArray: TypeAlias = bytes
IntArray: TypeAlias = bytes

_IR_VERSION_TAG = b"\x08"  # what every exporter's file starts with
_TYPES = {"int": "i", "float": "f", "str": "t", "memoryview": "b"}
_ARRAYS = {"FloatArray": "f", "DoubleArray": "d", "IntArray": "i"}
_DEFAULTS = {"int": 0, "float": 0.0, "str": "", **dict.fromkeys(_ARRAYS, b"")}


class Field(NamedTuple):
    name: str
    #: i, f or d for a number, t for text, b for a view of the file's bytes, or m for a message of that class.
    #: s is m, but small ones with the same bytes are one object, which must not be changed.
    type: str
    #: o for one value, r for a tuple of them, or a for an array.
    form: str
    message: Any


class Message:
    """A field that the file leaves out is None if it may be, and otherwise 0 or empty."""

    #: By number.
    fields: ClassVar[tuple[Field | None, ...]]

    def __init__(self, **values: Any) -> None:
        vars(self).update(values)


def _number(number: int) -> Any:
    return number


class StringStringEntryProto(Message):
    key: str = _number(1)
    value: str = _number(2)


class OperatorSetIdProto(Message):
    domain: str = _number(1)
    version: int = _number(2)


class TensorProto(Message):
    FLOAT, INT64, STRING = 1, 7, 8
    EXTERNAL = 1

    dims: tuple[int, ...] = _number(1)
    data_type: int = _number(2)
    float_data: FloatArray = _number(4)
    int32_data: IntArray = _number(5)
    string_data: tuple[str, ...] = _number(6)
    int64_data: IntArray = _number(7)
    name: str = _number(8)
    raw_data: memoryview | None = _number(9)
    double_data: DoubleArray = _number(10)
    uint64_data: IntArray = _number(11)
    external_data: tuple[StringStringEntryProto, ...] = _number(13)
    data_location: int = _number(14)


class SparseTensorProto(Message):
    values: TensorProto = _number(1)
    indices: TensorProto = _number(2)
    dims: tuple[int, ...] = _number(3)


class Dimension(Message):
    dim_value: int | None = _number(1)
    dim_param: str = _number(2)


class TensorShapeProto(Message):
    dim: tuple[Dimension, ...] = _number(1)


class TensorType(Message):
    elem_type: int = _number(1)
    shape: TensorShapeProto | None = _number(2)


class TypeProto(Message):
    tensor_type: TensorType = _number(1)
    sequence_type: memoryview | None = _number(4)
    map_type: memoryview | None = _number(5)
    opaque_type: memoryview | None = _number(7)
    sparse_tensor_type: memoryview | None = _number(8)
    optional_type: memoryview | None = _number(9)


class ValueInfoProto(Message):
    name: str = _number(1)
    type: TypeProto = _number(2)


class AttributeProto(Message):
    FLOAT, INT, STRING, TENSOR, GRAPH, FLOATS, INTS, STRINGS, SPARSE_TENSOR = 1, 2, 3, 4, 5, 6, 7, 8, 11

    name: str = _number(1)
    f: float = _number(2)
    i: int = _number(3)
    s: str = _number(4)
    t: TensorProto = _number(5)
    g: GraphProto = _number(6)
    floats: tuple[float, ...] = _number(7)
    ints: tuple[int, ...] = _number(8)
    strings: tuple[str, ...] = _number(9)
    type: int = _number(20)
    ref_attr_name: str = _number(21)
    sparse_tensor: SparseTensorProto | None = _number(22)


class NodeProto(Message):
    input: tuple[str, ...] = _number(1)
    output: tuple[str, ...] = _number(2)
    name: str = _number(3)
    op_type: str = _number(4)
    attribute: tuple[AttributeProto, ...] = _number(5)
    domain: str = _number(7)
    overload: str = _number(8)


class GraphProto(Message):
    node: tuple[NodeProto, ...] = _number(1)
    name: str = _number(2)
    initializer: tuple[TensorProto, ...] = _number(5)
    doc_string: str = _number(10)
    input: tuple[ValueInfoProto, ...] = _number(11)
    output: tuple[ValueInfoProto, ...] = _number(12)
    sparse_initializer: tuple[SparseTensorProto, ...] = _number(15)


class FunctionProto(Message):
    name: str = _number(1)
    input: tuple[str, ...] = _number(4)
    output: tuple[str, ...] = _number(5)
    node: tuple[NodeProto, ...] = _number(7)
    opset_import: tuple[OperatorSetIdProto, ...] = _number(9)
    domain: str = _number(10)
    attribute_proto: tuple[AttributeProto, ...] = _number(11)
    overload: str = _number(13)


class ModelProto(Message):
    ir_version: int = _number(1)
    producer_name: str = _number(2)
    producer_version: str = _number(3)
    domain: str = _number(4)
    model_version: int = _number(5)
    doc_string: str = _number(6)
    graph: GraphProto = _number(7)
    opset_import: tuple[OperatorSetIdProto, ...] = _number(8)
    metadata_props: tuple[StringStringEntryProto, ...] = _number(14)
    functions: tuple[FunctionProto, ...] = _number(25)


def _describe(kind: type[Message]) -> None:
    """Puts each field's number into `fields`, and its default in that number's place."""
    fields = {}
    for name, annotation in kind.__annotations__.items():
        item = annotation.removeprefix("tuple[").removesuffix(", ...]").removesuffix(" | None")
        form = "a" if item in _ARRAYS else "r" if annotation.startswith("tuple") else "o"
        code = _ARRAYS.get(item) or _TYPES.get(item, "m")
        message = globals()[item] if code == "m" else None
        fields[getattr(kind, name)] = field = Field(name, "s" if message is AttributeProto else code, form, message)
        is_message = annotation == item and field.message
        setattr(kind, name, () if form == "r" else field.message() if is_message else _DEFAULTS.get(annotation))
    kind.fields = tuple(map(fields.get, range(max(fields) + 1)))


for _kind in Message.__subclasses__():
    _describe(_kind)


def parse_model(data: bytes | memoryview) -> ModelProto:
    """Its raw data are views of `data`."""
    try:
        model = _native.decode_message(ModelProto, memoryview(data))
    except (EOFError, ValueError) as error:
        if data[:1] == _IR_VERSION_TAG:
            fault = "truncated" if isinstance(error, EOFError) else "corrupt"
            raise ModelError(f"the ONNX file is {fault}: its {len(data)} bytes are not a whole model") from None
        model = ModelProto()
    if model.graph is not ModelProto.graph:
        return model
    if data[4:8] == b"ORTM":
        raise ModelError("expected a TFLite or ONNX model, found ONNX Runtime's own .ort format; use the .onnx file")
    raise ModelError(f"expected a TFLite or ONNX model, found a file that starts with {bytes(data[:16])!r}")
