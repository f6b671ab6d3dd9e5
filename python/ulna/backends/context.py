"""The options and shared data that workloads are made with."""

import math
import os
import weakref
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar

from ulna.errors import InvalidArgumentError

T = TypeVar("T")

_MOST_DEFAULT_THREADS = 8
_MOST_THREADS = 64


class LoadContext:
    """One serves all the networks of a model, which is how they share weights."""

    def __init__(self, threads: int | None = None, fp16: bool = False) -> None:
        if threads is not None and (type(threads) is not int or not 1 <= threads <= _MOST_THREADS):
            raise InvalidArgumentError(
                f"expected threads to be an integer from 1 to {_MOST_THREADS}, found {threads!r}"
            )
        self.threads = threads or default_threads()
        #: Whether backends may store floats as float16.
        self.fp16 = fp16
        self._shared: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()

    def shared(self, key: Hashable, make: Callable[[], T]) -> T:
        """The object for `key`, made only if no live workload holds one already."""
        value: T | None = self._shared.get(key)
        if value is None:
            value = self._shared[key] = make()
        return value


def default_threads() -> int:
    """The cores that affinity and the cgroup quota allow, at most 8."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(min(cores, _MOST_DEFAULT_THREADS, cgroup_quota(Path("/")))))


def cgroup_quota(root: Path) -> float:
    """The tightest CPU quota on this process, in cores, under cgroup version 1 or 2."""

    def words(path: Path) -> list[str]:
        try:
            return path.read_text().split()
        except OSError:
            return []

    mount = root / "sys/fs/cgroup"
    limits = [words(mount / "cpu/cpu.cfs_quota_us") + words(mount / "cpu/cpu.cfs_period_us")]
    own = Path(next((line[4:] for line in words(root / "proc/self/cgroup") if line.startswith("0::/")), ""))
    limits += [words(mount / group / "cpu.max") for group in (own, *own.parents)]
    quotas = (int(limit[0]) / int(limit[1]) for limit in limits if len(limit) == 2 and limit[0].isdigit())
    return min(quotas, default=math.inf)
