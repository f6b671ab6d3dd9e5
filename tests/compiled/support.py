import struct
from pathlib import Path
from unittest import mock

import numpy as np

from ulna import _native
from ulna.compiler import Tracer

DIGITS = Path(__file__).parents[2] / "examples/digits/digits.tflite"
IMAGE = {"image": np.random.default_rng(0).integers(-128, 128, (1, 28, 28, 1), np.int8)}
ENTRY, FOOTER = struct.Struct("<IIQQQ"), struct.Struct("<QQII8s")
_VALUE = struct.Struct("<cq")
TAGS = b"NBirftbdaslmR"


def value_offsets(data, start, end):
    """Those of nested tables too."""
    while start + _VALUE.size <= end and data[start] in TAGS:
        yield start
        tag, number = _VALUE.unpack_from(data, start)
        start += _VALUE.size
        if tag == b"b":
            yield from value_offsets(data, start, start + number)
        start += number if tag in b"tb" else 0


def assert_equal(found, expected):
    assert list(found) == list(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, name, strict=True)


def never_tracing():
    return mock.patch.object(Tracer, "trace", side_effect=AssertionError("it was traced"))


def sections(data):
    """Each one's place in the index, kind, offset and size, read as docs/compiling.md lays them out."""
    at, found = FOOTER.unpack(data[-FOOTER.size :])[0], []
    while at + ENTRY.size <= len(data) - FOOTER.size:
        kind, _, offset, size, name_size = ENTRY.unpack_from(data, at)
        found.append((at, kind, offset, size))
        at += ENTRY.size + name_size
    return found


def with_checksums_repaired(data):
    data = bytearray(data)
    for at, _, offset, size in sections(data):
        struct.pack_into("<I", data, at + 4, _native.crc32c(data[offset : offset + size], 0))
    index = FOOTER.unpack(data[-FOOTER.size :])[0]
    struct.pack_into("<I", data, len(data) - 16, _native.crc32c(data[index : -FOOTER.size], 0))
    return bytes(data)


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
