"""Access to the file's tables, at a cost that suits start-up.

Operator options and enumerations come from the `tflite` package's generated modules, each loaded on its own, since
importing the package loads all 190. The tables that a model has hundreds of are read by slot number instead, because
a generated accessor finds the table's layout anew for each field.
"""

import functools
import importlib.machinery
import importlib.util
import re
import struct
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ulna.tensor import Array

#: What reading outside the file raises.
READ_ERRORS = (struct.error, ValueError, TypeError, IndexError, OverflowError)

_signed = struct.Struct("<i").unpack_from
_unsigned = struct.Struct("<I").unpack_from
_MOST_SLOTS = 16


class Table:
    """A table's fields by slot number. One that is absent reads as zero or as empty."""

    __slots__ = ("_layouts", "data", "offsets", "position")

    def __init__(self, data: bytes, position: int, layouts: dict[int, tuple[int, ...]]) -> None:
        self.data, self.position, self._layouts = data, position, layouts
        start = position - _signed(data, position)[0]
        if start not in layouts:
            if start < 0:
                raise ValueError("a table's layout lies before the file")
            count = min(struct.unpack_from("<H", data, start)[0] // 2 - 2, _MOST_SLOTS)
            layouts[start] = struct.unpack_from(f"<{count}H", data, start + 4) + (0,) * (_MOST_SLOTS - count)
        self.offsets = layouts[start]

    @classmethod
    def root(cls, data: bytes) -> "Table":
        return cls(data, _unsigned(data)[0], {})

    def scalar(self, slot: int, code: str) -> int:
        offset = self.offsets[slot]
        return struct.unpack_from(code, self.data, self.position + offset)[0] if offset else 0

    def table(self, slot: int) -> "Table | None":
        if not (offset := self.offsets[slot]):
            return None
        at = self.position + offset
        return Table(self.data, at + _unsigned(self.data, at)[0], self._layouts)

    def _vector(self, slot: int) -> tuple[int, int]:
        """Where a vector's elements start, and how many they are."""
        if not (offset := self.offsets[slot]):
            return 0, 0
        at = self.position + offset
        at += _unsigned(self.data, at)[0]
        return at + 4, _unsigned(self.data, at)[0]

    def numbers(self, slot: int, code: str = "i") -> tuple[int, ...]:
        start, count = self._vector(slot)
        return struct.unpack_from(f"<{count}{code}", self.data, start)

    def array(self, slot: int, dtype: str) -> Array:
        start, count = self._vector(slot)
        return np.frombuffer(self.data, dtype, count, start)

    def span(self, slot: int, element_size: int = 1) -> memoryview:
        start, count = self._vector(slot)
        return span(self.data, start, count * element_size)

    def text(self, slot: int) -> str:
        return str(self.span(slot), "utf-8", "replace")

    def tables(self, slot: int) -> list["Table"]:
        start, count = self._vector(slot)
        offsets = struct.unpack_from(f"<{count}I", self.data, start)
        return [Table(self.data, start + 4 * index + offset, self._layouts) for index, offset in enumerate(offsets)]


def span(data: bytes, start: int, size: int) -> memoryview:
    if start + size > len(data):
        raise ValueError(f"{size} bytes at offset {start} lie outside its {len(data)} bytes")
    return memoryview(data)[start : start + size]


@functools.cache
def _generated(name: str) -> ModuleType:
    package = importlib.util.find_spec("tflite")
    assert package, "the tflite package is not installed"
    spec = importlib.machinery.PathFinder.find_spec(f"tflite.{name}", package.submodule_search_locations)
    assert spec
    assert spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@functools.cache
def enumeration(name: str) -> dict[int, str]:
    return {value: key for key, value in vars(getattr(_generated(name), name)).items() if not key.startswith("_")}


class Options(dict[str, Any]):
    """An operator's options by their names in the schema. As in TFLite, those of an absent table are zero."""

    def __missing__(self, name: str) -> int:
        return 0


@functools.cache
def _options_schema(name: str) -> tuple[Any, dict[str, Callable[[Any], Any]], int]:
    """An options table's class, its accessors by field, and how many slots it has."""
    module = _generated(name)
    reader = getattr(module, name)
    accessors = {}
    for function in vars(module):
        if field := function.partition(f"{name}Add")[2]:
            accessor = getattr(reader, f"{field}AsNumpy", getattr(reader, field))
            accessors[re.sub("(?<=.)([A-Z])", r"_\1", field).lower()] = accessor
    slots: list[int] = []
    getattr(module, f"{name}Start")(SimpleNamespace(StartObject=slots.append))
    return reader, accessors, slots[0]


def read_options(name: str, table: Table) -> Options:
    """Fields that are newer than the schema come out as `field_N`, so that they can be refused."""
    reader, accessors, slots = _options_schema(name)
    instance = reader()
    instance.Init(table.data, table.position)
    options = Options({field: read(instance) for field, read in accessors.items()})
    options.update((f"field_{slot}", True) for slot in range(slots, _MOST_SLOTS) if table.offsets[slot])
    return options
