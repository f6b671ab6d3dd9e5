"""Large constants that stay in their file once they are packed, so that a model does not hold its weights twice."""

import bisect
import mmap
import weakref
from collections.abc import Iterator, Sequence

import numpy as np

from ulna.core import system
from ulna.core.files import OpenFile
from ulna.core.records import frozen
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import Descriptor
from ulna.layers.base import Infos
from ulna.tensor import Array, TensorInfo

#: A smaller constant stays in memory.
LEAST_STORED_BYTES = 64 << 10


def _flat(memory: mmap.mmap, info: TensorInfo, start: int) -> Array:
    return np.frombuffer(memoryview(memory).toreadonly(), info.dtype, info.size, start)


class Pages:
    """A file in memory. What lies between the arrays that are still in use goes back to the system.

    A huge page is free only once all of it has gone, so the bytes around an array must go with it. Packed weights then
    take the same memory, which on a virtual machine is up to twenty times as quick to touch as new memory.
    """

    def __init__(self, memory: mmap.mmap) -> None:
        self.memory = memory
        # Of the arrays in use, in order, between two empty ones.
        self._starts = [-1, len(memory)]
        self._ends = {-1: 0}

    def array(self, info: TensorInfo, start: int) -> Array:
        """All are made before any is dropped. No other view of the memory may outlast that."""
        flat = _flat(self.memory, info, start)
        bisect.insort(self._starts, start)
        self._ends[start] = start + flat.nbytes
        weakref.finalize(flat, self._drop, start).atexit = False  # every view of it keeps `flat` alive
        return flat.reshape(info.shape)

    def _drop(self, start: int) -> None:
        self._starts.remove(start)
        after = bisect.bisect(starts := self._starts.copy(), start)  # another thread may be dropping one too
        first = -(-self._ends[starts[after - 1]] // mmap.PAGESIZE) * mmap.PAGESIZE
        if first < (end := starts[after] // mmap.PAGESIZE * mmap.PAGESIZE):
            system.discard_pages(self.memory, first, end - first)


class Stored:
    """A constant's elements. They are held from loading until `release`, and then only for as long as a step uses them.

    They lie at `offset` in the file, and in `pages` if that holds the whole file.
    """

    def __init__(self, info: TensorInfo, file: OpenFile, offset: int, pages: Pages | None = None) -> None:
        self.info, self._file, self._offset = info, file, offset
        self._held: Array | None = pages.array(info, offset) if pages else self._from_file()
        self._latest = weakref.ref(self._held.base)
        self._is_read = False

    def _from_file(self) -> Array:
        memory, start = self._file.read(self._offset, self.info.nbytes)
        return _flat(memory, self.info, start).reshape(self.info.shape)

    def read(self) -> Array:
        self._is_read = True
        if (array := self._held) is None:
            flat = self._latest()
            if flat is None:
                self._held = array = self._from_file()
            else:
                self._held = array = flat.reshape(self.info.shape)
            self._latest = weakref.ref(array.base)
        return array

    def pieces(self) -> Iterator[memoryview]:
        """Its bytes, of which none stay in memory."""
        return self._file.pieces(self._offset, self.info.nbytes)

    def release(self) -> None:
        """One that nothing has read is kept, since a later stage or another branch has yet to pack it."""
        if self._is_read:
            self._held = None

    def tensor(self, name: str) -> Tensor:
        """A constant that is read when its value is asked for, as a folded one is computed."""
        tensor = Tensor(name, self.info)
        Layer(name, _Read(self), [], [tensor])._fold()
        return tensor


@frozen
class _Read(Descriptor):
    stored: Stored

    def evaluate(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        return [self.stored.read()]
