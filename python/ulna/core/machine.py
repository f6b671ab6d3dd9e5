"""What this process may use of the machine: its instruction sets and its cores."""

from __future__ import annotations

import functools
import math
import os
import sys
from collections.abc import Iterable

from ulna import _native
from ulna.core import system
from ulna.core.records import NamedTuple
from ulna.errors import InvalidArgumentError

_Folder = str | os.PathLike[str]

_MOST_DEFAULT_THREADS = 8
# Of the fastest core's capacity. Little cores have about half or less, and a three-tier chip's middle ones far more.
_LEAST_BIG_CAPACITY = 2 / 3


def supported_isas() -> list[str]:
    """The instruction sets that this CPU can run, from slowest to fastest."""
    return [isa for isa, supported in _native.instruction_sets().items() if supported]


def best_isa() -> str:
    """The fastest that this CPU can run, up to the one that ULNA_ISA names."""
    built = _native.instruction_sets()
    names = list(built)
    cap = os.environ.get("ULNA_ISA", "").strip().lower() or names[-1]
    if cap not in built:
        raise InvalidArgumentError(f"expected ULNA_ISA to be one of {', '.join(names)}, found {cap!r}")
    return next(isa for isa in reversed(names[: names.index(cap) + 1]) if built[isa])


def level2_cache_bytes() -> int:
    """One core's L2, or a common size where the system does not say."""
    return _native.memory_hierarchy()[0]


def level3_cache_bytes() -> int:
    """The L3 that cores share, or 0 where the system knows of none."""
    return _native.memory_hierarchy()[1]


class Target(NamedTuple):
    """What a plan is bound for."""

    isa: str
    threads: int
    level2_bytes: int
    level3_bytes: int
    spilled_bytes_per_cycle: float
    uncached_bytes_per_cycle: float

    @classmethod
    def here(cls, isa: str, threads: int) -> Target:
        caches = level2_cache_bytes(), level3_cache_bytes()
        return cls(isa, threads, *caches, *_native.memory_hierarchy()[2:])


def cache_directory(name: str) -> str:
    if chosen := os.environ.get("ULNA_CACHE_DIR"):
        return os.path.join(os.path.abspath(os.path.expanduser(chosen)), name)
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or system.cache_home(), "ulna", name)


def _text(*path: _Folder) -> str:
    """This module does without pathlib, whose import takes as long as loading a small cached model."""
    try:
        with open(os.path.join(*path), "rb", buffering=0) as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def usable_cores() -> int:
    return _native.usable_cores()


def default_threads() -> int:
    """The big cores that affinity and the cgroup quota allow, at most 8."""
    if sys.platform == "linux":
        most = min(_big_cores_here(frozenset(os.sched_getaffinity(0))), cgroup_quota("/"))
    else:
        most = system.performance_cores()
    return max(1, int(min(usable_cores(), most, _MOST_DEFAULT_THREADS)))


@functools.cache
def _big_cores_here(cpus: frozenset[int]) -> float:
    """It takes a file for each core, and unlike a quota it does not change."""
    return big_cores("/", cpus)


def big_cores(root: _Folder, cpus: Iterable[int]) -> float:
    """How many of `cpus` Linux rates near the fastest of them, or infinity if it does not tell them apart."""
    try:
        capacities = [int(_text(root, f"sys/devices/system/cpu/cpu{cpu}/cpu_capacity")) for cpu in cpus]
    except ValueError:
        return math.inf
    least = _LEAST_BIG_CAPACITY * max(capacities)
    return sum(capacity >= least for capacity in capacities) if min(capacities) < least else math.inf


def cgroup_quota(root: _Folder) -> float:
    """The tightest CPU quota on this process, in cores, under cgroup version 1 or 2."""
    limits = [" ".join(map(_text, files)).split() for files in _quota_files(os.fspath(root))]
    quotas = (int(limit[0]) / int(limit[1]) for limit in limits if len(limit) == 2 and limit[0].isdigit())
    return min(quotas, default=math.inf)


@functools.cache
def _quota_files(root: str) -> list[list[str]]:
    """For each group that can have a quota, those that give it and its period."""
    memberships = [line.split(":", 2) for line in _text(root, "proc/self/cgroup").splitlines()]

    def groups(controller: str) -> list[str]:
        """The process's own and those above it. Version 2 names no controller."""
        paths = (fields[2] for fields in memberships if len(fields) == 3 and controller in fields[1].split(","))
        names = [*filter(None, next(paths, "").split("/"))]
        return [os.path.join(root, "sys/fs/cgroup", controller, *names[:depth]) for depth in range(len(names) + 1)]

    found = [[f"{group}/cpu.max"] for group in groups("")]
    found += [[f"{group}/cpu.cfs_quota_us", f"{group}/cpu.cfs_period_us"] for group in groups("cpu")]
    return [files for files in found if os.path.exists(files[0])]
