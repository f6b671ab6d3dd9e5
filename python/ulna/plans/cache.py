"""Compiled files that `load` keeps by itself. Whatever goes wrong here costs only a compilation."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from ulna import _native
from ulna.core import limits, machine, system
from ulna.errors import ModelError, is_from_system
from ulna.plans.stored import ORIGIN, CompiledFile

if TYPE_CHECKING:
    from ulna.plans.writing import Contents, Written

SUFFIX = ".plan"


def directory() -> str:
    return machine.cache_directory("plans")


@contextmanager
def ignoring_failure() -> Iterator[None]:
    try:
        yield
    except (ModelError, MemoryError, OSError, OverflowError, ValueError) as error:
        if isinstance(error, OSError) and not is_from_system(error):
            raise  # such as the TimeoutError of a signal handler


class Entry:
    """The place in the cache for one model, loaded in one way."""

    def __init__(self, name: str, signature: str | None, isa: str) -> None:
        how = signature, isa, limits.settings(), machine.level2_cache_bytes(), _native.BUILD_ID, np.__version__
        self._key = os.fsencode(name) + b"\0" + ascii(how).encode()
        self._path = os.path.join(directory(), f"{_native.crc32c(self._key, 0):08x}{SUFFIX}")

    def find(self) -> CompiledFile | None:
        """It is used only if its copy of the model equals the model as it is now. Times and sizes prove nothing."""
        with ignoring_failure():
            if not system.is_private(os.path.dirname(self._path)) or not os.path.isfile(self._path):
                return None
            file = mapped(self._path)
            if file.positions(ORIGIN, self._key) and self._is_current(file):
                with ignoring_failure():
                    os.utime(self._path)
                return file
        return None

    def _is_current(self, file: CompiledFile) -> bool:
        raise NotImplementedError

    def write(self, contents: Contents, size: int, earlier: Written | None) -> Written | None:
        """`size` is about what it will take. `earlier` is the entry as this model last knew it."""
        from ulna.plans.cache_upkeep import prune
        from ulna.plans.extending import extend
        from ulna.plans.writing import write

        contents, written = contents._replace(origin=self._key), None
        with ignoring_failure():
            os.makedirs(folder := os.path.dirname(self._path), 0o700, exist_ok=True)
            if system.is_private(folder) and 2 * size <= min(limits.CACHE.value, system.free_bytes(folder)):
                with ignoring_failure():
                    written = earlier and extend(self._path, contents, earlier)
                written = written or write(self._path, contents, 0o600)
                prune(folder, limits.CACHE.value)
        return written


class _FileEntry(Entry):
    def __init__(self, model: str, signature: str | None, isa: str) -> None:
        # `abspath` would cancel a link against a ".." after it.
        self._model = model if os.path.isabs(model) else os.path.join(os.getcwd(), model)
        super().__init__(os.path.realpath(self._model), signature, isa)

    def _is_current(self, file: CompiledFile) -> bool:
        folder = os.path.dirname(self._model)
        parts = {at: (os.path.join(folder, name), offset) for at, (name, offset, _) in file.external_keys.items()}
        # As when the model is parsed, links may not lead out of its folders.
        if parts:
            folders = folder, os.path.dirname(os.path.realpath(self._model))
            own = tuple(os.path.join(os.path.realpath(x), "") for x in folders)
            if not all(os.path.realpath(path).startswith(own) for path, _ in parts.values()):
                return False
        for position, (path, offset) in {0: (self._model, 0), **parts}.items():
            if not os.path.isfile(path):
                return False
            with open(path, "rb", buffering=0) as stream:
                if position == 0 and os.fstat(stream.fileno()).st_size != file.sections[0].size:
                    return False
                if not file.native.equals(position, stream.fileno(), offset):
                    return False
            file.checked.add(position)
        return True


class _MemoryEntry(Entry):
    def __init__(self, model: bytes, signature: str | None, isa: str) -> None:
        self._model = model
        super().__init__(f"{len(model):,} bytes from memory, CRC-32C {_native.crc32c(model, 0):08x}", signature, isa)

    def find(self) -> CompiledFile | None:
        """Only once, since the entry outlives the load and must not keep a second copy of the model alive."""
        file = super().find()
        del self._model
        return file

    def _is_current(self, file: CompiledFile) -> bool:
        is_same = len(file.model) == len(self._model) and self._model.startswith(file.model)
        file.release_model()
        return is_same


def entry_for(model: object, has_external_data: bool, signature: str | None, isa: str) -> Entry | None:
    """Bytes may have been decrypted, so they reach the disk only if the user has said that they may."""
    with ignoring_failure():
        if isinstance(model, str | os.PathLike) and os.path.isfile(model):
            return _FileEntry(os.fsdecode(model), signature, isa)
        if isinstance(model, bytes | bytearray | memoryview) and limits.caches_from_memory() and not has_external_data:
            return _MemoryEntry(bytes(model), signature, isa)
    return None


def mapped(path: str) -> CompiledFile:
    with open(path, "rb", buffering=0) as stream:
        return CompiledFile(_native.CompiledFile.map(stream.fileno()))
