"""The options of sessions and of runs."""

import enum
import warnings
from dataclasses import dataclass, field
from typing import Any

from ulna import _native
from ulna.compat._errors import CompatRuntimeError
from ulna.compat.onnxruntime._exceptions import Fail


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99
    ORT_ENABLE_LAYOUT = 3


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class _NoEntryError(CompatRuntimeError, KeyError):
    pass


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise _NoEntryError(f"there is no config entry {key!r}")
    return entries[key]


class _Settings:
    """A dataclass with slots, whose pickles may be older than some of its fields."""

    __slots__ = ()

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        type(self).__init__(self)
        for name, value in state[1].items():
            setattr(self, name, value)


@dataclass(slots=True)
class SessionOptions(_Settings):
    """The first three take effect, as do sizes fixed by name and the entry that names the folder of external data.

    `optimized_model_filepath` gets a plain copy. With ORT_DISABLE_ALL, outputs keep the file's names for their sizes.
    The rest tune ONNX Runtime's own workings, and are accepted but unused.
    """

    intra_op_num_threads: int = 0
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _sizes: dict[str, int] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes[name] = int(size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Those dimensions stay open, so they take this size as they do any other."""

    def has_providers(self) -> bool:
        return False

    def register_custom_ops_library(self, path: str) -> None:
        """A model that needs one of its operators is refused by that operator's name."""
        warnings.warn(f"Ulna does not load the custom operators of {path!r}", stacklevel=2)


def _terminated() -> Fail:
    return Fail("the run was ended, because RunOptions.terminate is set")


@dataclass(slots=True)
class RunOptions(_Settings):
    """Only `terminate` takes effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _stop: _native.StopFlag = field(
        default_factory=lambda: _native.StopFlag(_terminated), init=False, repr=False, compare=False
    )

    @property
    def terminate(self) -> bool:
        """Any thread may set it. Runs with these options then fail, until it is cleared."""
        return self._stop.is_set

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._stop.is_set = bool(value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        return None, {name: getattr(self, name) for name in (*self.__slots__, "terminate") if name != "_stop"}
