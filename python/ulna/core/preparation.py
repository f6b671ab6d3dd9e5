"""What holds while a model is read, lowered, optimised and loaded."""

from __future__ import annotations

import functools
import gc
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ulna.core import system
from ulna.errors import ModelError, out_of_memory

_MOST_DROPPED_BYTES = 64 << 20

_pauses: list[object] = []
_dropped_sizes: list[int] = []


@contextmanager
def preparing(activity: str) -> Iterator[None]:
    """Arithmetic on a model's numbers gives IEEE results, not warnings, and exhaustion is an error of Ulna's."""
    try:
        with collector_paused(activity), np.errstate(all="ignore"):
            yield
    except MemoryError as error:
        raise out_of_memory(activity, error) from None
    except RecursionError:
        raise ModelError(f"{activity}: it nests too deeply for Python's recursion limit") from None


@contextmanager
def collector_paused(activity: str) -> Iterator[None]:
    """It would otherwise walk the whole process, more than once, only because a graph is many small objects."""
    if pausing := gc.isenabled():
        _pauses.append(None)
        gc.disable()
    try:
        yield
        _age_once(activity)
    finally:
        if pausing:
            gc.enable()
            del _pauses[-1:]


@functools.cache
def _age_once(activity: str) -> None:
    """Moves all that is young to the collector's oldest generation, unread.

    After the first time that anything is done, most of that is the classes and functions that it imported. Walking
    those on their way there adds a tenth to a first load.
    """
    if not gc.get_freeze_count():  # or what the program has frozen would thaw too
        gc.freeze()
        gc.unfreeze()


def _resume_in_child() -> None:
    if _pauses:
        _pauses.clear()
        gc.enable()


system.register_at_fork(after_in_child=_resume_in_child)


def count_when_dropped(owner: object, size: int) -> None:
    """A graph has cycles, so its constants outlive their owner until a full collection, which ignores their size."""
    weakref.finalize(owner, _dropped_sizes.append, size).atexit = False


def collect_dropped() -> None:
    if (total := sum(_dropped_sizes)) > _MOST_DROPPED_BYTES:
        gc.collect()
        total = 0
    _dropped_sizes[:] = [total]
