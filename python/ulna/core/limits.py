"""Limits on what a model may ask for. Each is far above what real models need, and has an environment variable."""

from __future__ import annotations

import math
import os

from ulna import _native
from ulna.core.records import NamedTuple
from ulna.errors import InvalidArgumentError, ModelError

_SUFFIXES = {"K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


class Limit(NamedTuple):
    variable: str
    default: int
    unit: str

    @property
    def value(self) -> int:
        """Read anew each time, so that a program can change it between loads."""
        if not (text := os.environ.get(self.variable, "").strip()):
            return self.default
        scale = _SUFFIXES.get(text[-1].upper(), 1) if self.unit == "bytes" else 1
        if not (digits := text[:-1] if scale > 1 else text).isdecimal():
            raise InvalidArgumentError(f"expected {self.variable} to be a whole number of {self.unit}, found {text!r}")
        return int(digits) * scale

    def exceeded(self, subject: str, amount: int | None = None) -> ModelError:
        needs = "more than" if amount is None else f"{amount:,} {self.unit}, which is over"
        limit = f"the limit of {self.value:,} {self.unit}"
        return ModelError(f"{subject} needs {needs} {limit}; {self.variable} raises that limit")

    def check(self, subject: str, amount: int) -> None:
        if amount > self.value:
            raise self.exceeded(subject, amount)


TENSOR = Limit("ULNA_TENSOR_LIMIT", 4 << 30, "bytes")
MEMORY = Limit("ULNA_MEMORY_LIMIT", 16 << 30, "bytes")
LAYERS = Limit("ULNA_LAYER_LIMIT", 200_000, "layers")
NESTING = Limit("ULNA_NESTING_LIMIT", 32, "levels")
TRIPS = Limit("ULNA_TRIP_LIMIT", 1_000_000, "trips")
#: In a development build, Python files change without a new build id, so cached plans could be stale.
CACHE = Limit("ULNA_CACHE_LIMIT", 0 if _native.IS_DEVELOPMENT_BUILD else 4 << 30, "bytes")


def caches_from_memory() -> bool:
    if (text := os.environ.get("ULNA_CACHE_FROM_MEMORY", "").strip()) not in ("", "0", "1"):
        raise InvalidArgumentError(f"expected ULNA_CACHE_FROM_MEMORY to be 0 or 1, found {text!r}")
    return text == "1"


def check_table(subject: str, *lengths: int) -> None:
    """For an array that a layer or importer works with, whose size a few bytes of a file could otherwise set freely."""
    TENSOR.check(subject, 4 * math.prod(filter(None, lengths)))


def settings() -> tuple[int, ...]:
    """The limits that a plan depends on."""
    return tuple(limit.value for limit in (TENSOR, MEMORY, LAYERS, NESTING, TRIPS))


def check_settings() -> None:
    """So that a misspelt limit is not reported as a fault of the model that first meets it."""
    _ = settings(), CACHE.value, caches_from_memory()


#: Not adjustable: NumPy stops at 64, and some layers' meanings double the rank.
MAX_RANK = 32
