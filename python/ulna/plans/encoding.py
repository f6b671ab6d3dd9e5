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


class _Encoder:
    def __init__(self) -> None:
        self.blobs: dict[int, tuple[int, Array]] = {}
        self.streams: dict[Stream, int] = {}

    def other(self, value: Any) -> bytes:
        """For what the native encoder does not know."""
        if type(value) is Register:
            return _pack(b"r", value.index)
        if isinstance(value, np.ndarray):
            number, _ = self.blobs.setdefault(id(value), (len(self.blobs), value))
            return _pack(b"a", number) + _encoded_type(value.dtype)
        if isinstance(value, np.dtype):
            return _encoded_type(value)
        if isinstance(value, Stream):
            return _pack(b"s", self.streams.setdefault(value, len(self.streams)))
        if dataclasses.is_dataclass(value):
            parts = [type(value).__name__, *(getattr(value, field.name) for field in dataclasses.fields(value))]
            return _pack(b"R", len(parts) - 1) + b"".join(_native.encode(part, self.other) for part in parts)
        return _native.encode(value.item() if isinstance(value, np.generic) else value.__index__(), self.other)


def encode(root: Any) -> Encoded:
    """Raises OverflowError for an integer of more than 64 bits."""
    table = _native.encode(root, (encoder := _Encoder()).other)
    return Encoded(table, [blob for _, blob in encoder.blobs.values()], list(encoder.streams))
