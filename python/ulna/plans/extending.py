"""Adds variants to a cache entry without writing its model and weights again."""

import os
from collections.abc import Iterable

from ulna.core import system
from ulna.plans import stored
from ulna.plans.protocols import Variant
from ulna.plans.stored import CompiledFile, FileVariant
from ulna.plans.writing import ENTRY, FOOTER, HUGE_PAGE, BlobIndex, Contents, Writer, Written, aside

# Each extension strands the plans before it. They may take this share of the file.
_MOST_WASTE = 1 / 8


def as_written(file: CompiledFile | None, variants: Iterable[Variant]) -> Written | None:
    """None if there is no file, or it was damaged and none of `variants` is from it."""
    if not file or not (own := [x for x in variants if isinstance(x, FileVariant)]):
        return None
    blobs, data = BlobIndex(), memoryview(file.native)
    for variant in own:
        for blob, place in zip(variant.encoded.blobs, variant.places):
            blobs.setdefault(blob, tuple(place))
    return Written(bytes(data[_index_offset(data) :]), blobs)


def extend(path: str, contents: Contents, earlier: Written) -> Written | None:
    """None if the file is no longer as it was, or is better written anew.

    It grows under another name, so that no one opens it torn and only one process adds to it. Those that have mapped it
    see no change.
    """
    if not (kept := _kept_entries(earlier.end)) or not _ends_with(path, earlier.end):
        return None
    with aside(path) as temporary:
        os.rename(path, temporary)
        if not _ends_with(temporary, earlier.end):
            return None
        with open(temporary, "ab", HUGE_PAGE) as stream:
            written = Writer(stream, kept, earlier.blobs).write(contents._replace(parts=()))
        system.replace(temporary, path)
    return written


def _index_offset(end: bytes | memoryview) -> int:
    return int(FOOTER.unpack(end[-FOOTER.size :])[0])


def _kept_entries(end: bytes) -> list[bytes]:
    """Those of the model and the blobs, which come before the plans. There are none if the rest is too large."""
    entries, at, kept_bytes = [], 0, 0
    while (fields := ENTRY.unpack_from(end, at))[0] != stored.PLANS:
        *_, size, name_size = fields
        entries.append(end[at : (at := at + ENTRY.size + name_size)])
        kept_bytes += size
    return entries if kept_bytes >= (1 - _MOST_WASTE) * (_index_offset(end) + len(end)) else []


def _ends_with(path: str, end: bytes) -> bool:
    """`end` has the file's length and each section's checksum."""
    with open(path, "rb") as stream:
        stream.seek(_index_offset(end))
        return stream.read(len(end) + 1) == end
