"""Where tensors' bytes lie: in the model's own file, or as external data in files beside it."""

import mmap
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from ulna.core import limits
from ulna.core.files import OpenFile
from ulna.errors import ModelError, is_from_system, reading
from ulna.formats import LEAST_OPEN_BYTES
from ulna.formats.onnx.schema import TensorProto
from ulna.formats.source import ExternalData
from ulna.formats.stored import Pages, Stored
from ulna.plans.stored import ExternalKey
from ulna.tensor import Buffer, TensorInfo

# Models with a file for each tensor would otherwise use up the process's descriptors.
_MOST_OPEN_FILES = 64


class Storage:
    """External data comes from `contents`, or from under the first of `folders`. Links may lead to the others."""

    def __init__(self, folders: Iterable[Path] = (), contents: ExternalData | None = None) -> None:
        self._folders = tuple(folders)
        self._external: dict[ExternalKey, Buffer | Stored] = dict(contents or {})
        self._files: dict[Path, OpenFile] = {}
        self._own: tuple[OpenFile, Pages] | None = None
        self._stored: list[Stored] = []
        self._read_again: set[OpenFile] = set()
        #: The bytes of external data that have been read.
        self.size = sum(map(len, (contents or {}).values()))
        self._expected = 0

    def open_model(self, file: OpenFile) -> memoryview:
        """The contents of the model's own file, in which large tensors are then left."""
        self._own = file, Pages(file.read(0, file.size)[0])
        return memoryview(self._own[1].memory)[: file.size].toreadonly()

    @property
    def lends_bytes(self) -> bool:
        """Whether a tensor that is not left in the file must be copied out of those contents."""
        return self._own is not None

    def end_reading(self) -> None:
        self._own = None

    def expect(self, size: int) -> None:
        """That much external data is about to be read."""
        limits.MEMORY.check("the external data", size)
        self._expected = size

    def parts(self) -> Iterator[tuple[ExternalKey, Iterable[Buffer]]]:
        return ((key, x.pieces() if isinstance(x, Stored) else [x]) for key, x in self._external.items())

    def release(self) -> None:
        if not any(file.seems_changed for file in self._read_again):
            for stored in self._stored:
                stored.release()

    def left_in_file(self, proto: TensorProto, info: TensorInfo) -> Stored | None:
        """None if the tensor is to be kept in memory."""
        if proto.data_location != proto.EXTERNAL:
            if not self._own or (raw := proto.raw_data) is None or len(raw) != info.nbytes:
                return None
            file, pages = self._own
            offset = _address(raw) - _address(pages.memory)
            self._read_again.add(file)
            self._stored.append(Stored(info, file, offset, pages))
            return self._stored[-1]
        if self._expected < LEAST_OPEN_BYTES or (key := self._key(proto, info.nbytes)) in self._external:
            return None
        path = self._path(proto, key)
        if path not in self._files and len(self._files) == _MOST_OPEN_FILES:
            return None
        file = self._files[path] = self._files.get(path) or OpenFile(path)
        self._external[key] = stored = Stored(info, file, key[1])
        self._read_again.add(file)
        self._stored.append(stored)
        return stored

    def external_data(self, proto: TensorProto, size: int) -> Buffer:
        if (key := self._key(proto, size)) not in self._external:
            path = self._path(proto, key)
            self._external[key] = _read_part(path, *key[1:])
        found = self._external[key]
        return found.read().tobytes() if isinstance(found, Stored) else found

    @staticmethod
    def _key(proto: TensorProto, size: int) -> ExternalKey:
        entries = {entry.key: entry.value for entry in proto.external_data}
        where = _where(proto, location := entries.get("location", ""))
        try:
            offset, length = int(entries.get("offset", 0)), int(entries.get("length", size))
        except ValueError as error:
            raise ModelError(f"{where}, which cannot be read: {error}") from None
        if length != size:
            raise ModelError(f"{where}: expected {size} bytes, found a length of {length}")
        return location, offset, size

    def _path(self, proto: TensorProto, key: ExternalKey) -> Path:
        """Of data that is about to be read."""
        location, offset, size = key
        where = _where(proto, location)
        if not self._folders:
            raise ModelError(f"{where}: load the model by its path, so that the file can be found beside it")
        try:
            path = Path(self._folders[0], location).resolve()
            if Path(location).is_absolute() or not any(path.is_relative_to(own.resolve()) for own in self._folders):
                raise ModelError(f"{where}, which is outside the model's folder (links are followed)")
            if not path.is_file():
                raise ModelError(f"{where}, but the model's folder has no such file")
            if not 0 <= offset <= path.stat().st_size - size:
                raise ModelError(f"{where}, which is too short for {size} bytes at offset {offset}")
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            if not is_from_system(error):
                raise
            raise ModelError(f"{where}, which cannot be read: {error}") from None
        self.size += size
        limits.MEMORY.check("the external data", self.size)
        return path


def _read_part(path: Path, offset: int, size: int) -> bytes:
    with reading(path), path.open("rb") as file:
        file.seek(offset)
        return file.read(size)


def _where(proto: TensorProto, location: str) -> str:
    return f"tensor {proto.name!r} is stored in {location!r}"


def _address(buffer: memoryview | mmap.mmap) -> int:
    return int(np.frombuffer(buffer, np.uint8).__array_interface__["data"][0])
