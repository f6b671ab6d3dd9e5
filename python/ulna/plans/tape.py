"""Writes a trace's guards, and the arithmetic behind its Dims, as a tape."""

import functools
import struct
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from ulna import _native
from ulna.core.dims import Dim, Trace, settled
from ulna.core.polynomials import Polynomial
from ulna.plans.specs import Instruction, Register
from ulna.tensor import Shape

T = TypeVar("T")

# The term in a guard that a value is the least int64, as the end of a backward slice often is. No register holds it.
_LEAST_NEGATED = (), 2**63


def flat_shapes(shapes: Iterable[Shape]) -> list[int]:
    """The values that a run starts with, which symbols are places in: each input's rank, and then its sizes."""
    return [value for shape in shapes for value in (len(shape), *shape)]


class Tape:
    """Guards come first and in the order of the trace, so each is tested before the arithmetic that it protects."""

    def __init__(self, trace: Trace) -> None:
        trace.is_sealed = True
        self._trace = trace
        self._registers: dict[Instruction, int] = {}
        self._written: dict[Polynomial | int, int] = {}
        for relation, polynomial in trace.guards:
            is_least = relation == "is_zero" and _LEAST_NEGATED in polynomial
            self._write(relation, self._above_least(polynomial) if is_least else self._polynomial(polynomial))

    @property
    def instructions(self) -> list[Instruction]:
        return list(self._registers)

    def without_dims(self, value: T) -> T:
        """A copy of tuples, lists and dicts, however nested, with a Register for each Dim."""
        return _native.replace_each(value, Dim, functools.cache(self._register)) if self._trace.symbols else value

    def _register(self, dim: Dim) -> Register | int:
        size: Any = settled(dim)
        return Register(self._polynomial(size.polynomial)) if type(size) is Dim else size

    def _write(self, operation: str, a: int, b: int = 0) -> int:
        return self._registers.setdefault((operation, a, b), len(self._registers))

    def _constant(self, value: int) -> int:
        if not -(2**63) <= value < 2**63:
            raise OverflowError(f"{value} does not fit a tape")
        return self._write("constant", value)

    def _polynomial(self, polynomial: Polynomial) -> int:
        if polynomial not in self._written:
            total = None
            for atoms, coefficient in polynomial or [((), 0)]:
                factors = [*map(self._atom, atoms)]
                term, *others = factors if factors and coefficient == 1 else [*factors, self._constant(coefficient)]
                for factor in others:
                    term = self._write("multiply", term, factor)
                total = term if total is None else self._write("add", total, term)
            assert total is not None
            self._written[polynomial] = total
        return self._written[polynomial]

    def _above_least(self, polynomial: Polynomial) -> int:
        """Adds that term in two parts."""
        rest = self._polynomial(tuple(term for term in polynomial if term != _LEAST_NEGATED))
        return self._write("add", self._write("add", rest, self._constant(2**63 - 1)), self._constant(1))

    def _atom(self, number: int) -> int:
        if number not in self._written:
            operation, (a, b), *_ = self._trace.atoms[number]
            if operation == "symbol":
                self._written[number] = self._write(operation, a)
            elif operation == "scale":
                bits = self._constant(struct.unpack("q", struct.pack("d", b))[0])
                self._written[number] = self._write(operation, self._polynomial(a), bits)
            else:
                self._written[number] = self._write(operation, self._polynomial(a), self._polynomial(b))
        return self._written[number]


def with_values(value: T, registers: Sequence[int]) -> T:
    """The reverse of `Tape.without_dims`, for one binding."""
    return _native.replace_each(value, Register, lambda register: registers[register.index])
