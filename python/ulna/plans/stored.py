"""Reads compiled files. cpp/c_api/stored_plans.cpp reads the same records, and docs/compiling.md gives the layout."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ulna import _native
from ulna.core import limits
from ulna.core.forking import cached_property
from ulna.core.records import NamedTuple
from ulna.errors import Error, ModelError, damaged, reading
from ulna.plans.descriptions import Description, Header, Port, TensorSpec
from ulna.plans.variants import Encoded
from ulna.tensor import Array, Buffer, DType, Quantization, Shape

if TYPE_CHECKING:
    from ulna.core.streams import Stream
    from ulna.plans.specs import VariableSpec

#: The kinds of section.
MODEL, EXTERNAL, SIGNATURE, PLANS, BLOBS, ORIGIN, EXAMPLES = range(1, 8)
ALIGNMENT = 64
MAGIC = b"ULNAPLAN"
#: With its own offset, it follows the model at the next multiple of its alignment.
MARKER, MARKER_ALIGNMENT = b"ULNAMORE", 256

ModelFile: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview
#: The tensors that a run is asked for, or None for the model's outputs.
OutputNames: TypeAlias = tuple[str, ...] | None
#: A part of ONNX external data: its file, its offset there, and its size.
ExternalKey: TypeAlias = tuple[str, int, int]


class StoredVariable(NamedTuple):
    name: str
    blob: int
    is_assigned: bool
    dtype: DType
    shape: Shape


class StoredVariant(NamedTuple):
    stage: int
    table: Buffer
    #: For each blob, three 64-bit numbers: its section, its offset there, and its size.
    places: Buffer
    variables: Sequence[StoredVariable]
    #: Each one's seed and number.
    streams: Sequence[tuple[int | None, int | None]]
    notes: Buffer


class StoredPlan(NamedTuple):
    """A section of plans is a list of these, of which the first is for the signature that was asked for."""

    signature: str | None
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    variants: Sequence[StoredVariant]
    #: The limits that it was traced under, a Description and its OutputNames; or nothing if the plan is only for C.
    description: Buffer


class Section(NamedTuple):
    kind: int
    name: bytes
    offset: int
    size: int


def plans_name(isa: str) -> bytes:
    return f"{isa} {_native.BUILD_ID}".encode()


def signature_name(signature: str | None) -> bytes:
    return b"" if signature is None else b"=" + signature.encode(errors="surrogatepass")


@contextmanager
def _trusting_nothing() -> Iterator[None]:
    """Records whose checksums hold can still be of the wrong form, if they were forged."""
    try:
        yield
    except ModelError:
        raise
    except (AttributeError, Error, LookupError, OverflowError, TypeError, ValueError):
        raise damaged("a record has the wrong form") from None


class CompiledFile:
    """A section's checksum is checked when it is first wanted."""

    def __init__(self, native: _native.CompiledFile) -> None:
        self.native, self.sections = native, [Section(*fields) for fields in native.sections()]
        self._bytes = np.frombuffer(memoryview(native), np.uint8)
        #: The positions of the sections that are known to be whole.
        self.checked: set[int] = set()

    @classmethod
    def open(cls, model: Any) -> CompiledFile | None:
        """From a path or bytes, with all of it checked. None if it does not end as a compiled file does."""
        if isinstance(model, bytes | bytearray):
            native = _native.CompiledFile.copy(model) if model.endswith(MAGIC) else None
        elif isinstance(model, memoryview):
            return cls.open(model.tobytes())
        elif isinstance(model, str | os.PathLike) and os.path.isfile(model):
            with reading(model), open(model, "rb", buffering=0) as stream:
                stream.seek(max(0, os.fstat(stream.fileno()).st_size - len(MAGIC)))
                native = _native.CompiledFile.map(stream.fileno()) if stream.read() == MAGIC else None
        else:
            return None
        if native is None:
            return None
        file = cls(native)
        for position in range(len(file.sections)):
            native.check(position, False)
            file.checked.add(position)
        return file

    def positions(self, kind: int, name: bytes | None = None) -> list[int]:
        return [at for at, x in enumerate(self.sections) if x.kind == kind and name in (None, x.name)]

    def read(self, position: int) -> Array:
        _, _, offset, size = self.sections[position]
        if position not in self.checked:
            self.native.check(position, True)
            self.checked.add(position)
        return self._bytes[offset : offset + size]

    @property
    def model(self) -> memoryview:
        return self.read(0).data

    @property
    def external_keys(self) -> dict[int, ExternalKey]:
        """By the positions of their sections."""
        with _trusting_nothing():
            names = {at: self.sections[at].name.decode().split(" ", 1) for at in self.positions(EXTERNAL)}
            return {at: (path, int(offset), self.sections[at].size) for at, (offset, path) in names.items()}

    @property
    def external(self) -> Mapping[ExternalKey, memoryview]:
        return {key: self.read(position).data for position, key in self.external_keys.items()}

    @property
    def signature(self) -> str | None:
        """The one that it was compiled for."""
        with _trusting_nothing():
            return next(
                (self.sections[at].name.decode(errors="surrogatepass") for at in self.positions(SIGNATURE)), None
            )

    @property
    def isas(self) -> list[str]:
        """Those that it has plans for, by whichever build."""
        return [self.sections[at].name.split(b" ")[0].decode(errors="replace") for at in self.positions(PLANS)]

    def examples(self, signature: str | None) -> list[tuple[int, ...]]:
        """The values of runs that its plans were made to cover, so that another build can cover them too."""
        with _trusting_nothing():
            return [
                tuple(self.read(at).view("<i8").tolist()) for at in self.positions(EXAMPLES, signature_name(signature))
            ]

    def release_model(self) -> None:
        """Takes the model's own pages out of this process's memory, until they are read again."""
        for position in (0, *self.positions(EXTERNAL)):
            self.native.release(position)

    def plans(self, isa: str, signature: str | None) -> tuple[Description, FileVariants] | None:
        """None unless this build made them, under the limits that are now in force."""
        variants = {}
        for position in self.positions(PLANS, plans_name(isa)):
            with _trusting_nothing():
                for plan in _native.decode(self.read(position).data, (StoredPlan, StoredVariant, StoredVariable, Port)):
                    if plan.signature == signature and plan.description:
                        records = Description, Header, TensorSpec, Quantization
                        its_limits, description, names = _native.decode(plan.description, records)
                        if its_limits == limits.settings():
                            found = description.validated()
                            variants[names] = [FileVariant(self, x) for x in plan.variants]
        return (found, variants) if variants else None


class FileVariant:
    """It costs almost nothing until a run needs it."""

    def __init__(self, file: CompiledFile, record: StoredVariant) -> None:
        self._file, self.record, self.stage = file, record, record.stage
        self.table: Buffer = memoryview(record.table)

    @property
    def places(self) -> list[list[int]]:
        """Each blob's section, its offset there, and its size."""
        places: list[list[int]] = np.frombuffer(self.record.places, "<u8").reshape(-1, 3).tolist()
        return places

    @cached_property
    def encoded(self) -> Encoded:
        with _trusting_nothing():
            places = self.places
            sections = {position: self._file.read(position) for position in {place[0] for place in places}}
            blobs = [sections[position][offset : offset + size] for position, offset, size in places]
            return Encoded(self.table, blobs, [_stream(*fields) for fields in self.record.streams])

    @cached_property
    def variables(self) -> list[VariableSpec]:
        with _trusting_nothing():
            return [_variable(x, self.encoded.blobs[x.blob]) for x in self.record.variables]

    @cached_property
    def notes(self) -> Any:
        from ulna.plans.bindings import Notes

        with _trusting_nothing():
            return Notes.decoded(self.record.notes)


FileVariants: TypeAlias = dict[OutputNames, list[FileVariant]]


# Few models have these, and the others start sooner without the imports.
def _stream(seed: int | None, number: int | None) -> Stream:
    from ulna.core.streams import Stream

    return Stream(seed and int(seed), number and int(number))


def _variable(record: StoredVariable, blob: Array) -> VariableSpec:
    from ulna.plans.specs import VariableSpec

    return VariableSpec(str(record.name), blob.view(record.dtype).reshape(record.shape), record.is_assigned)


def refuse_if_cut_short(data: Buffer) -> None:
    """Without its end, a compiled file may still start with a whole model."""
    words, step = np.frombuffer(data, "<u8", len(data) // 8), MARKER_ALIGNMENT // 8
    for at in np.flatnonzero(words[:-1:step] == int.from_bytes(MARKER, "little")).tolist():
        if words[at * step + 1] == at * MARKER_ALIGNMENT:
            raise damaged("it is cut short, or its end has been changed")
