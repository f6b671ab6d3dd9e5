"""A forked child has only the thread that forked, so it must never wait for one of the others."""

from __future__ import annotations

import _thread
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from ulna.core import system

T = TypeVar("T")

_locks: weakref.WeakSet[Any] = weakref.WeakSet()


def fork_safe_lock() -> _thread.RLock:
    """A reentrant lock that a forked child finds free, if another thread held it."""
    _locks.add(lock := _thread.RLock())
    return lock


def _free_orphaned_locks() -> None:
    for lock in _locks:
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()  # as `logging` and `threading` do with their own


system.register_at_fork(after_in_child=_free_orphaned_locks)


class cached_property(Generic[T]):  # noqa: N801
    """The one in `functools` holds a lock for the whole class on Python 3.11, which a child could inherit."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value: T = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value
