"""Lists, prunes and clears the cache."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress

from ulna.core import system
from ulna.core.records import NamedTuple
from ulna.plans.cache import SUFFIX, directory, ignoring_failure, mapped
from ulna.plans.stored import ORIGIN

# A temporary file that has not grown for this long has lost its writer.
_ABANDONED_SECONDS = 600


def _files(folder: str, suffix: str) -> list[tuple[str, os.stat_result]]:
    """The most recently used first."""
    found = []
    with suppress(FileNotFoundError):
        for name in os.listdir(folder):
            with suppress(FileNotFoundError):  # another process may be pruning
                if name.endswith(suffix):
                    found.append((path := os.path.join(folder, name), os.stat(path)))
    return sorted(found, key=lambda file: -file[1].st_mtime_ns)


def _remove(paths: Sequence[str]) -> None:
    for path in paths:
        with suppress(FileNotFoundError):
            system.remove(path)


def _sweep(temporaries: Sequence[str]) -> None:
    for path in temporaries:
        with suppress(FileNotFoundError, PermissionError):  # Windows keeps one that is still in use
            os.unlink(path)


def prune(folder: str, limit: int) -> None:
    long_ago, total = time.time() - _ABANDONED_SECONDS, 0
    _sweep([path for path, status in _files(folder, system.TEMPORARY_SUFFIX) if status.st_mtime < long_ago])
    _remove([path for path, status in _files(folder, SUFFIX) if (total := total + status.st_size) > limit])


def is_trusted() -> bool:
    """Whether only this user can write to it, if it exists."""
    return not os.path.isdir(directory()) or system.is_private(directory())


class Listed(NamedTuple):
    path: str
    size: int
    #: In seconds since 1970.
    last_used: float
    #: The model's path or, for one from memory, its size and checksum. None if the entry is damaged.
    model: str | None
    isa: str | None


def entries() -> list[Listed]:
    """The most recently used first."""
    listed = []
    for path, status in _files(directory(), SUFFIX):
        model = isa = None
        with ignoring_failure():
            file = mapped(path)
            for position, isa in zip(file.positions(ORIGIN), file.isas):  # noqa: B007
                model = os.fsdecode(file.sections[position].name.partition(b"\0")[0])
        listed.append(Listed(path, status.st_size, status.st_mtime, model, isa))
    return listed


def clear() -> None:
    """Models that are in use keep what they have mapped."""
    _sweep([path for path, _ in _files(directory(), system.TEMPORARY_SUFFIX)])
    _remove([path for path, _ in _files(directory(), SUFFIX)])
