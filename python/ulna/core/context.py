"""The options and shared data that workloads are made with."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from ulna import _native
from ulna.core import machine
from ulna.errors import InvalidArgumentError

T = TypeVar("T")
_Array = np.ndarray[Any, np.dtype[Any]]

#: The Profiler that this thread has entered, or None.
current_profiler: ContextVar[Any] = ContextVar("ulna_profiler", default=None)

DEFAULT_BACKENDS = ("CpuAcc", "CpuRef")

# What the native thread pool has room for.
_MOST_THREADS = 64


class LoadContext:
    """One serves all the variants and networks of a model, which is how they share weights."""

    def __init__(self, threads: int | None = None, fp16: bool = False) -> None:
        if threads is not None and (type(threads) is not int or threads < 1):
            raise InvalidArgumentError(f"expected threads to be a positive integer, found {threads!r}")
        #: No more than there are cores, since threads that take turns on one would only wait for each other.
        self.threads = min(threads, machine.usable_cores(), _MOST_THREADS) if threads else machine.default_threads()
        self.isa = machine.best_isa()
        #: Whether backends may store or multiply floats as float16.
        self.fp16 = fp16
        #: Whether a kernel may turn the neighbours of a NaN or an infinity into NaN.
        self.assumes_finite = True
        #: Is given each array of weights as soon as it is packed, and returns it or an equal one.
        self._settle: Callable[[_Array], _Array] = lambda packed: packed
        self._shared: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()

    @property
    def _multiplies_halves(self) -> bool:
        """Whether CpuAcc does. Its plans then differ from those in compiled files, which are for float32."""
        return bool(self.fp16 and _native.isa_traits()[self.isa]["has_halves"])

    def _copy(self) -> LoadContext:
        import copy

        return copy.copy(self)

    def _for_any_values(self) -> LoadContext:
        """With the same shared objects."""
        context = self._copy()
        context.assumes_finite = False
        return context

    def _for_isa(self, isa: str) -> LoadContext:
        """For a compiled file. It may be one that this CPU cannot run."""
        context = self._copy()
        context.fp16 = False
        if isa != self.isa:
            context.isa, context._shared = isa, weakref.WeakValueDictionary()
        return context

    def shared(self, key: Hashable, make: Callable[[], T]) -> T:
        """The object for `key`, made only if no live workload holds one already."""
        value: T | None = self._shared.get(key)
        if value is None:
            value = self._shared[key] = make()
        return value
