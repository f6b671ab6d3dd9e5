"""Writes compiled files."""

import os
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import numpy as np

from ulna import _native
from ulna.core import limits, system
from ulna.core.records import NamedTuple
from ulna.plans import stored
from ulna.plans.descriptions import Description, Port
from ulna.plans.encoding import encode
from ulna.plans.protocols import Variant
from ulna.plans.stored import ExternalKey, FileVariant, OutputNames, StoredPlan, StoredVariable, StoredVariant
from ulna.tensor import Array, Buffer

_VERSION = 1
ENTRY, FOOTER = struct.Struct("<IIQQQ"), struct.Struct("<QQII8s")
_SAMPLE_BYTES = 64
# Little enough to be still in the cache when it is written, after its checksum.
_CHUNK_BYTES = 256 << 10
# What is written at once and on this boundary, Linux can keep and map as a huge page. Weights stream faster from those.
HUGE_PAGE = 2 << 20


class Plan(NamedTuple):
    signature: str | None
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    variants: Sequence[Variant]
    #: None if the plan is only for C.
    description: Description | None
    #: Only the cache has plans for some of the outputs.
    names: OutputNames = None


class Contents(NamedTuple):
    #: The model under None, and then its external data. Each comes in pieces.
    parts: Iterable[tuple[ExternalKey | None, Iterable[Buffer]]]
    #: By instruction set.
    plans: Mapping[str, Sequence[Plan]]
    #: By signature: the values of runs that the plans cover.
    examples: Mapping[str | None, Sequence[Sequence[int]]]
    #: A cache entry's key.
    origin: bytes | None = None


def as_bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


class BlobIndex:
    """Finds an array with the same bytes as another, and what was noted with it."""

    def __init__(self) -> None:
        self._by_sample: dict[tuple[int, bytes], list[tuple[Array, Any]]] = {}

    def find(self, blob: Array) -> Any:
        """None if there is none."""
        flat = as_bytes(blob)
        for other, found in self._by_sample.get(_sample(flat), ()):
            if np.shares_memory(flat[:1], other[:1]) or _equal(flat, other):
                return found
        return None

    def setdefault(self, blob: Array, note: Any) -> Any:
        if (found := self.find(blob)) is not None:
            return found
        self._by_sample.setdefault(_sample(flat := as_bytes(blob)), []).append((flat, note))
        return note


def _sample(flat: Array) -> tuple[int, bytes]:
    return flat.size, flat[:: flat.size // _SAMPLE_BYTES | 1].tobytes()


def _equal(a: Array, b: Array) -> bool:
    return all(
        np.array_equal(a[at : at + _CHUNK_BYTES], b[at : at + _CHUNK_BYTES]) for at in range(0, a.size, _CHUNK_BYTES)
    )


class Written(NamedTuple):
    """What it takes to add to a file."""

    #: Its index and footer.
    end: bytes
    #: With the place of each.
    blobs: BlobIndex


@contextmanager
def aside(path: str) -> Iterator[str]:
    """A temporary name beside it. Whatever still has that name at the end is removed."""
    temporary = system.temporary_beside(path)
    try:
        yield temporary
    finally:
        with suppress(OSError):
            os.unlink(temporary)


def write(path: str, contents: Contents, mode: int = 0o666) -> Written:
    """The file appears whole or not at all. One that it replaces gives it its permissions, and stays mapped."""
    with aside(path) as temporary:
        with open(temporary, "xb", HUGE_PAGE, opener=lambda name, flags: os.open(name, flags, mode)) as stream:
            with suppress(FileNotFoundError):
                system.set_permissions(stream.fileno(), os.stat(path).st_mode & mode)
            written = Writer(stream, [], BlobIndex()).write(contents)
        system.replace(temporary, path)
    return written


class Writer:
    """`index` and `blobs` have what is in the stream already."""

    def __init__(self, stream: BinaryIO, index: list[bytes], blobs: BlobIndex) -> None:
        self._stream, self._index, self._blobs = stream, index, blobs

    def write(self, contents: Contents) -> Written:
        for key, pieces in contents.parts:
            if key is None:
                self._section(stored.MODEL, b"", pieces)
                offset = self._align(stored.MARKER_ALIGNMENT)
                self._append(stored.MARKER + offset.to_bytes(8, "little"))
            else:
                self._section(stored.EXTERNAL, f"{key[1]} {key[0]}".encode(), pieces)
        for isa, plans in contents.plans.items():
            self._section(stored.PLANS, stored.plans_name(isa), [encode([*map(self._plan, plans)]).table])
        if (signature := next(iter(contents.plans.values()))[0].signature) is not None:
            self._section(stored.SIGNATURE, signature.encode(errors="surrogatepass"), [])
        for signature, examples in contents.examples.items():
            for values in examples:
                self._section(stored.EXAMPLES, stored.signature_name(signature), [np.array(values, "<i8").tobytes()])
        if contents.origin:
            self._section(stored.ORIGIN, contents.origin, [])
        index, offset = b"".join(self._index), self._stream.tell()
        size = offset + len(index) + FOOTER.size
        self._append(end := index + FOOTER.pack(offset, size, _native.crc32c(index, 0), _VERSION, stored.MAGIC))
        return Written(end, self._blobs)

    def _append(self, data: Buffer) -> None:
        rest = memoryview(data)
        while rest:
            room = HUGE_PAGE - self._stream.tell() % HUGE_PAGE
            if self._stream.write(rest[:room]) == room:
                self._stream.flush()
            rest = rest[room:]

    def _align(self, alignment: int) -> int:
        self._append(bytes(-self._stream.tell() % alignment))
        return self._stream.tell()

    def _section(self, kind: int, name: bytes, pieces: Iterable[Buffer]) -> None:
        offset, crc = self._align(stored.ALIGNMENT), 0
        for piece in (memoryview(piece) for piece in pieces):
            for start in range(0, len(piece), _CHUNK_BYTES):
                crc = _native.crc32c(chunk := piece[start : start + _CHUNK_BYTES], crc)
                self._append(chunk)
        self._index.append(ENTRY.pack(kind, crc, offset, self._stream.tell() - offset, len(name)) + name)

    def _plan(self, plan: Plan) -> StoredPlan:
        description = encode((limits.settings(), plan.description, plan.names)).table if plan.description else b""
        return StoredPlan(plan.signature, plan.inputs, plan.outputs, [*map(self._variant, plan.variants)], description)

    def _variant(self, variant: Variant) -> StoredVariant:
        """Its new blobs get a section, so that a run checks and maps little that it does not use."""
        _, blobs, streams = variant.encoded
        if isinstance(variant, FileVariant):
            return variant.record._replace(places=self._place(blobs))
        variables = [
            StoredVariable(x.name, number, x.is_assigned, x.initial.dtype, x.initial.shape)
            for number, x in enumerate(variant.variables, len(blobs))
        ]
        places = self._place([*blobs, *(np.ascontiguousarray(x.initial) for x in variant.variables)])
        seeds = [(stream.seed, stream.number) for stream in streams]
        return StoredVariant(variant.stage, variant.table, places, variables, seeds, encode(variant.notes).table)

    def _place(self, blobs: Sequence[Array]) -> bytes:
        places, pieces, offset = [], list[Buffer](), 0
        for blob in blobs:
            places.append(self._blobs.setdefault(blob, new := (len(self._index), offset, blob.nbytes)))
            if places[-1] is new:
                pieces += as_bytes(blob).data, bytes(-blob.nbytes % stored.ALIGNMENT)
                offset += blob.nbytes + len(pieces[-1])
        if pieces:
            self._section(stored.BLOBS, b"", pieces)
        return np.array(places, "<u8").tobytes()
