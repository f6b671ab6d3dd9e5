"""Files that are read again later, and may by then have been replaced, moved or written over."""

import mmap
import os
import weakref
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ulna.core import system
from ulna.errors import ModelError, is_from_system, reading

# Contents are checked in blocks of this size, which is a whole number of pages everywhere.
_BLOCK = 64 << 10
_STRETCHES = 64
# Little enough to be still in the cache when it is summed.
_READ_BYTES = 4 * _BLOCK
_PIECE_BYTES = 16 * _BLOCK


class OpenFile:
    """Gives the same contents each time, whatever has since become of its name, or else an error.

    A file's times prove nothing, since `cp -p` restores them and `touch` moves them. So each block is compared with a
    sum of what was first read there.
    """

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        with reading(path):
            self._descriptor = system.open_for_reading(path)
            weakref.finalize(self, os.close, self._descriptor).atexit = False
            status = os.fstat(self._descriptor)
        self.size, self._modified = status.st_size, status.st_mtime_ns
        self._sums: dict[int, int] = {}

    @property
    def seems_changed(self) -> bool:
        """Only a hint, of whether what has been read is worth keeping."""
        return os.fstat(self._descriptor).st_mtime_ns != self._modified

    def read(self, offset: int, size: int) -> tuple[mmap.mmap, int]:
        """Pages that hold those bytes, and where in them the bytes start.

        Such pages go back to the system when they are dropped, as the heap's might not.
        """
        first, end = offset // _BLOCK, -(-(offset + size) // _BLOCK)
        try:
            pages = system.new_pages((end - first) * _BLOCK)
        except OSError as error:
            if not is_from_system(error):
                raise
            raise MemoryError(f"{size} bytes of {self._path.name!r}") from None
        with reading(self._path), memoryview(pages) as view:
            for start in range(0, len(pages), _READ_BYTES):
                part = view[start : min(start + _READ_BYTES, self.size - first * _BLOCK)]
                count = system.read_at(self._descriptor, first * _BLOCK + start, part)
                sums = enumerate(_block_sums(view[start : start + _READ_BYTES]), first + start // _BLOCK)
                if count < len(part) or any(self._sums.setdefault(block, found) != found for block, found in sums):
                    advice = "load it again, and replace a model in use by renaming another onto it"
                    raise ModelError(f"{str(self._path)!r} was written over after the model was loaded; {advice}")
        return pages, offset % _BLOCK

    def pieces(self, offset: int, size: int) -> Iterator[memoryview]:
        for first in range(offset, offset + size, _PIECE_BYTES):
            pages, start = self.read(first, count := min(_PIECE_BYTES, offset + size - first))
            yield memoryview(pages)[start : start + count]

    def read_bytes(self, offset: int, size: int) -> bytes:
        pages, start = self.read(offset, size)
        return pages[start : start + size]


def _block_sums(blocks: memoryview) -> list[int]:
    """Each stretch of a block has a weight of its own, so that rows which change places change the sum."""
    words = np.frombuffer(blocks, np.uint64).reshape(-1, _STRETCHES, _BLOCK // 8 // _STRETCHES)
    sums: list[int] = (np.einsum("bsw->bs", words) @ np.arange(1, 2 * _STRETCHES, 2, dtype=np.uint64)).tolist()
    return sums
