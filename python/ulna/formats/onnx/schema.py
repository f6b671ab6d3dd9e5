"""ONNX's protobuf messages, without the cost of importing `onnx` or of copying the weights."""

import functools
import importlib.util
from pathlib import Path
from typing import Any, TypeAlias

from google.protobuf.message import DecodeError

from ulna.errors import ModelError, UnsupportedError

Message: TypeAlias = Any

_GRAPH_FIELD, _INITIALIZER_FIELD, _RAW_DATA_FIELD = 7, 5, 9
_IR_VERSION_TAG = b"\x08"  # what every exporter's file starts with
_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


@functools.cache
def messages() -> Any:
    """The `onnx` package's generated module alone. Protobuf hands the same classes to a real `import onnx`."""
    package = importlib.util.find_spec("onnx")
    if package is None or package.origin is None:
        raise UnsupportedError("reading ONNX files needs the `onnx` package, which is not installed")
    spec = importlib.util.spec_from_file_location("onnx_ml_pb2", Path(package.origin).with_name("onnx_ml_pb2.py"))
    assert spec
    assert spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def parse_model(data: bytes | memoryview) -> tuple[Message, list[tuple[Message, memoryview | None]]]:
    """A ModelProto without its graph's initializers, and each of those with a view of its raw data.

    Protobuf would copy the weights twice, once into the message and once out of it.
    """
    model = messages().ModelProto()
    initializers = []
    try:
        graphs = _merge_all_but(_GRAPH_FIELD, model, memoryview(data))
        for graph in graphs:
            for encoded in _merge_all_but(_INITIALIZER_FIELD, model.graph, graph):
                tensor = messages().TensorProto()
                raw_data = _merge_all_but(_RAW_DATA_FIELD, tensor, encoded)
                initializers.append((tensor, raw_data[-1] if raw_data else None))
    except (DecodeError, EOFError, UnicodeDecodeError) as error:
        if data[:1] == _IR_VERSION_TAG:
            fault = "truncated" if isinstance(error, EOFError) else "corrupt"
            raise ModelError(f"the ONNX file is {fault}: its {len(data)} bytes are not a whole model") from None
        graphs = []
    if not graphs and data[4:8] == b"ORTM":
        raise ModelError("expected a TFLite or ONNX model, found ONNX Runtime's own .ort format; use the .onnx file")
    if not graphs:
        raise ModelError(f"expected a TFLite or ONNX model, found a file that starts with {bytes(data[:16])!r}")
    return model, initializers


def _merge_all_but(number: int, message: Message, encoded: memoryview) -> list[memoryview]:
    """Decodes the other fields into `message`, and returns the contents of those with this number."""
    withheld = []
    merged = position = 0
    while position < len(encoded):
        start = position
        tag, position = _varint(encoded, position)
        if tag & 7 == _LENGTH_DELIMITED:
            size, position = _varint(encoded, position)
        elif tag & 7 == _VARINT and tag:
            size, position = 0, _varint(encoded, position)[1]
        elif tag & 7 in _FIXED_SIZES:
            size = _FIXED_SIZES[tag & 7]
        else:
            raise DecodeError
        position += size
        if tag == number << 3 | _LENGTH_DELIMITED:
            if merged < start:
                message.MergeFromString(encoded[merged:start])
            withheld.append(encoded[position - size : position])
            merged = position
    if position > len(encoded):
        raise EOFError
    message.MergeFromString(encoded[merged:])
    return withheld


def _varint(encoded: memoryview, position: int) -> tuple[int, int]:
    """The number at `position`, and the position after it."""
    value = shift = 0
    while position < len(encoded) and shift < 64:
        byte, position = encoded[position], position + 1
        if byte < 0x80:
            return value | byte << shift, position
        value, shift = value | (byte & 0x7F) << shift, shift + 7
    raise EOFError
