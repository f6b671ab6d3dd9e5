"""Records as bytes, which cpp/plans/decoder.h reads. A value is a letter, a 64-bit number and then what it holds."""

import dataclasses
import functools
import struct
from typing import Any

import numpy as np

from ulna import _native
from ulna.core.streams import Stream
from ulna.plans.specs import Register
from ulna.plans.variants import Encoded
from ulna.tensor import Array, DType

_pack = struct.Struct("<cq").pack


@functools.cache
def _encoded_type(dtype: DType) -> bytes:
    return _pack(b"d", ord(dtype.kind) | dtype.itemsize << 8)


def encode(root: Any) -> Encoded:
    """Raises OverflowError for an integer of more than 64 bits."""
    blobs: dict[int, tuple[int, Array]] = {}
    streams: dict[Stream, int] = {}

    def other(value: Any) -> bytes:
        if type(value) is Register:
            return _pack(b"r", value.index)
        if isinstance(value, np.ndarray):
            return _pack(b"a", blobs.setdefault(id(value), (len(blobs), value))[0]) + _encoded_type(value.dtype)
        if isinstance(value, np.dtype):
            return _encoded_type(value)
        if isinstance(value, Stream):
            return _pack(b"s", streams.setdefault(value, len(streams)))
        if dataclasses.is_dataclass(value):
            parts = [type(value).__name__, *(getattr(value, field.name) for field in dataclasses.fields(value))]
            return _pack(b"R", len(parts) - 1) + b"".join(_native.encode(part, other) for part in parts)
        return _native.encode(value.item() if isinstance(value, np.generic) else value.__index__(), other)

    table = _native.encode(root, other)
    return Encoded(table, [blob for _, blob in blobs.values()], list(streams))
