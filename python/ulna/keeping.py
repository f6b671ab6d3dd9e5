"""What happens to an opened model as it is traced: its weights are held once, and its variants go into the cache."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from ulna.errors import ModelError
from ulna.loading import Opened
from ulna.plans import cache
from ulna.plans.specs import VariantSpec
from ulna.plans.stored import CompiledFile, ExternalKey, OutputNames
from ulna.plans.variants import TracedVariant
from ulna.tensor import Array, Buffer

if TYPE_CHECKING:
    from ulna.plans.protocols import Variant

# Each new one has all the entry's plans written again.
_MOST_CACHED_VARIANTS = 24
_MOST_EXAMPLES = 64
_LEAST_SETTLED_BYTES, _MOST_MAPPED_BYTES = 64 << 10, 8 << 20


def examples(opened: Opened, signature: str | None) -> list[tuple[int, ...]]:
    """The values of runs that have needed a variant."""
    try:
        stored = opened.file.examples(signature) if opened.file else []
    except ModelError as error:
        opened.recover(error)
        stored = []
    return [*dict.fromkeys([*stored, *(opened.new_examples if signature == opened.signature else ())])]


def add(opened: Opened, names: OutputNames, variant: TracedVariant, spec: VariantSpec, values: Sequence[int]) -> None:
    if spec.program is None:
        return
    if not spec.needed and len(opened.new_examples) < _MOST_EXAMPLES:
        opened.new_examples.append(tuple(values))
    if opened.file:
        variant.encoded = variant.encoded._replace(blobs=[_mapped_or_same(opened, x) for x in variant.encoded.blobs])
    # After a pinned stage, those that follow are of no use to another process.
    own = opened.variants.get(names, [])
    is_reachable = not variant.stage or any(other.stage == variant.stage - 1 for other in own)
    # Plans for some of the outputs must not take the room of the plan for all.
    count = len(own) if names is None else sum(map(len, list(opened.variants.values())))
    if opened.entry and is_reachable and not spec.notes.is_pinned and count < _MOST_CACHED_VARIANTS:
        opened.variants.setdefault(names, []).append(variant)
        if not spec.needed:
            _write(opened, opened.entry)
    if opened.file:
        opened.file.release_model()


def keep_inferred_shapes(opened: Opened, shapes: Mapping[str, Sequence[int | str | None]]) -> None:
    """If there is no variant yet, they are written with the first."""
    opened.description = opened.description._replace(inferred_shapes=shapes)
    if opened.entry and opened.variants:
        _write(opened, opened.entry)
    if opened.file:
        opened.file.release_model()


def _whole_variants(opened: Opened) -> dict[OutputNames, list[Variant]]:
    try:
        return {names: [x for x in each if x.encoded] for names, each in list(opened.variants.items())}
    except ModelError as error:
        opened.recover(error)
        return {}


def settle(opened: Opened, packed: Array) -> Array:
    """Called as each weight is packed, so that a trace never holds all of them in two forms."""
    if packed.nbytes < _LEAST_SETTLED_BYTES:
        return packed
    if opened.file is None:
        opened.source.release()
        return packed
    opened.file.release_model()
    return _mapped_or_same(opened, packed).reshape(-1).view(packed.dtype).reshape(packed.shape)


def _mapped_or_same(opened: Opened, blob: Array) -> Array:
    """So that weights which are packed again are not held twice."""
    if (index := opened.mapped) is None:
        from ulna.plans.writing import BlobIndex

        index = BlobIndex()
        for variant in (x for each in _whole_variants(opened).values() for x in each):
            for mapped in variant.encoded.blobs:
                index.setdefault(mapped, mapped)
        opened.mapped = index
    return blob if (found := index.find(blob)) is None else found


def _parts(opened: Opened) -> Iterator[tuple[ExternalKey | None, Iterable[Buffer]]]:
    """The source's. A mapped model leaves memory again as it is read."""

    def released(pieces: Iterable[Buffer], file: CompiledFile) -> Iterator[Buffer]:
        for piece in (memoryview(piece) for piece in pieces):
            for start in range(0, len(piece), _MOST_MAPPED_BYTES):
                yield piece[start : start + _MOST_MAPPED_BYTES]
                file.release_model()

    for key, pieces in opened.source.parts():
        yield key, released(pieces, opened.file) if opened.file else pieces


def _write(opened: Opened, entry: cache.Entry) -> None:
    from ulna.plans.extending import as_written
    from ulna.plans.writing import Contents, Plan

    known = examples(opened, opened.signature)
    source, variants = opened.source, _whole_variants(opened)
    ports = source.ports(opened.signature)
    plans = [Plan(opened.signature, *ports, each, opened.description, names) for names, each in variants.items()]
    every = [x for each in variants.values() for x in each]
    blobs = {blob.ctypes.data: blob.nbytes for variant in every for blob in variant.encoded.blobs}
    contents = Contents(_parts(opened), {opened.isa: plans}, {opened.signature: known[:_MOST_EXAMPLES]})
    if plans:
        # Taken, since a write changes it, even one that is interrupted.
        earlier, opened.written = opened.written or as_written(opened.file, every), None
        opened.written = entry.write(contents, source.size + sum(blobs.values()), earlier)
