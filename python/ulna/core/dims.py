"""Open sizes as symbols.

A `Dim` behaves exactly as the integer that it stands for. Where the known ranges do not decide a comparison, it is
answered from the example being traced, and recorded as a guard that later shapes must meet too. So code that knows
nothing of Dims is right, and what it makes is only less general. Constant results are plain ints.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np

from ulna import _native
from ulna._native import instances_in
from ulna._native import recalled as recalled
from ulna.core import polynomials
from ulna.core.polynomials import Bounds, Polynomial
from ulna.core.records import NamedTuple

T = TypeVar("T")

#: What a guard says of its polynomial.
Relation: TypeAlias = Literal["is_zero", "is_not_zero", "is_not_negative", "prefers_not_zero"]

LARGEST_SIZE = 2**48
_NOMINAL_SIZE = 256
# A product of n sums has 2^n terms, so one with more than this is not multiplied out.
_MOST_TERMS = 256
_WHOLE = int, np.integer

#: The layer being worked on, which is blamed for any size that it pins.
current_layer: ContextVar[str] = ContextVar("ulna_layer", default="")
_may_guard: ContextVar[bool] = ContextVar("ulna_may_guard", default=True)


class _Undecided(Exception):  # noqa: N818
    """Unwinds `unguarded`."""


def _scale(size: int, ratio: float) -> int:
    return math.floor(np.float32(size * ratio))


_OPERATIONS: dict[str, Callable[[Any, Any], int]] = {
    "divide": lambda a, b: a // max(b, 1),  # only a nominal divisor can be less
    "multiply": operator.mul,
    "minimum": min,
    "maximum": max,
    "gcd": math.gcd,
    "scale": _scale,
}


class Atom(NamedTuple):
    """A variable of the polynomials: a symbol, or the result of an operation that they cannot express."""

    operation: str
    #: For a symbol, its place among the values of a run, and its name.
    operands: tuple[Any, Any]
    symbols: frozenset[str]


class Trace:
    """The symbols of one compilation, and what it has assumed of them."""

    def __init__(self) -> None:
        self.atoms: list[Atom] = []
        self.guards: list[tuple[Relation, Polynomial]] = []
        #: By name, each with the layer that first needed its value, or "" if none has.
        self.symbols: dict[str, str] = {}
        self.is_sealed = False
        # Each atom's.
        self._ranges: list[Bounds] = []
        self._examples: list[int] = []
        self._nominals: list[int] = []
        self._dims: dict[Polynomial, Dim] = {}
        self._atom_numbers: dict[tuple[Any, ...], int] = {}
        #: What `recalled` functions have given for its Dims.
        self.results: dict[tuple[Any, ...], Any] = {}
        # Those that needed a guard where none was allowed, and how many there were. Another may settle them.
        self._undecided: dict[tuple[Any, ...], int] = {}
        # What guards have shown, of polynomials as `polynomials.split` leaves them.
        self._facts: dict[Polynomial, Bounds] = {}
        self._not_zero: set[Polynomial] = set()
        self._substitutions: dict[int, Polynomial] = {}

    @classmethod
    def of_exactly(cls, values: Iterable[int]) -> "Trace":
        trace = cls()
        for place, value in enumerate(values):
            trace.fix(place, value)
        return trace

    def symbol(self, place: int, name: str, example: int) -> int:
        """Stands for one of a run's values. One that is not positive, or too large for a size, stays plain."""
        if not 1 <= example <= LARGEST_SIZE:
            return self.fix(place, example)
        number = self._new_atom(Atom("symbol", (place, name), frozenset([name])), example, _NOMINAL_SIZE)
        self._ranges[number] = 1, LARGEST_SIZE
        self.symbols[name] = ""
        self.guards.append(("is_not_negative", polynomials.linear(number, 1, -1)))
        self.guards.append(("is_not_negative", polynomials.linear(number, -1, LARGEST_SIZE)))
        return settled(self.dim(polynomials.linear(number)))

    def fix(self, place: int, value: int) -> int:
        """Guards that one of a run's values is `value`."""
        number = self._new_atom(Atom("symbol", (place, ""), frozenset()), value, 0)
        self.guards.append(("is_zero", polynomials.linear(number, 1, -value)))
        return value

    def prefer_not_zero(self, size: int) -> None:
        """Keeps the shapes for which it is zero for a better variant. Nothing may rely on that."""
        self.guards.append(("prefers_not_zero", _polynomial(size)))

    def dim(self, polynomial: Polynomial) -> Any:
        if self._substitutions:
            polynomial = polynomials.substitute(polynomial, self._substitutions)
        if (value := polynomials.constant_value(polynomial)) is not None:
            return value
        if (dim := self._dims.get(polynomial)) is None:
            dim = self._dims[polynomial] = Dim(self, polynomial, len(self._dims))
        dim.substitutions = len(self._substitutions)
        return dim

    def apply(self, operation: Callable[..., T], a: Any, b: Any) -> T:
        """`operation(self, a, b)` on their polynomials."""
        if self._undecided and not _may_guard.get() and self._undecided.get((operation, a, b)) == len(self.guards):
            raise _Undecided
        try:
            return operation(self, _settled_polynomial(a), _settled_polynomial(b))
        except _Undecided:
            self._undecided[operation, a, b] = len(self.guards)
            raise

    def forget(self) -> None:
        """Frees it at once, when its Dims are done with. They and it are all cycles."""
        for part in (
            self._dims,
            self._undecided,
            self.results,
            self.atoms,
            self.guards,
            self._facts,
            self._atom_numbers,
        ):
            part.clear()

    # Ranges.

    def bounds(self, polynomial: Polynomial) -> Bounds:
        low, high = polynomials.bounds(polynomial, self._ranges)
        if self._facts and low < high:
            factor, core, offset = polynomials.split(polynomial)
            if fact := self._facts.get(core):
                first, last = fact if factor > 0 else fact[::-1]
                return max(low, factor * first + offset), min(high, factor * last + offset)
        return low, high

    def _atom_bounds(self, atom: Atom) -> Bounds:
        if atom.operation == "symbol":
            return -(2**63), 2**63
        first = self.bounds(atom.operands[0])
        second = (atom.operands[1],) * 2 if atom.operation == "scale" else self.bounds(atom.operands[1])
        if atom.operation == "gcd":
            return 1, min(first[1], second[1])
        corners = [_OPERATIONS[atom.operation](a, b) for a in first for b in second]
        return min(corners), max(corners)

    def _new_atom(self, atom: Atom, example: int, nominal: int) -> int:
        self._examples.append(example)
        self._nominals.append(nominal)
        self._ranges.append(self._atom_bounds(atom))
        self.atoms.append(atom)
        return len(self.atoms) - 1

    def _opaque(self, operation: str, a: Polynomial, b: Any) -> Polynomial:
        if (number := self._atom_numbers.get((operation, a, b))) is None:
            example, nominal = (
                _OPERATIONS[operation](
                    polynomials.value(a, at), b if operation == "scale" else polynomials.value(b, at)
                )
                for at in (self._examples, self._nominals)
            )
            symbols = self._symbols(a if operation == "scale" else a + b)
            number = self._new_atom(Atom(operation, (a, b), symbols), example, nominal)
            self._atom_numbers[operation, a, b] = number
        low, high = self._ranges[number]
        return polynomials.constant(low) if low == high else polynomials.linear(number)

    def _symbols(self, polynomial: Polynomial) -> frozenset[str]:
        return frozenset().union(*[self.atoms[atom].symbols for atoms, _ in polynomial for atom in atoms])

    def _learn(self, polynomial: Polynomial, low: int, high: int) -> None:
        """That its value lies within these bounds."""
        factor, core, offset = polynomials.split(polynomial)
        ends = (low - offset, high - offset) if factor > 0 else (offset - high, offset - low)
        known = self.bounds(core)
        self._facts[core] = fact = max(known[0], -(-ends[0] // abs(factor))), min(known[1], ends[1] // abs(factor))
        if len(core) > 1 or len(core[0][0]) > 1:
            return
        first = core[0][0][0]
        for number in range(first, len(self.atoms)):
            if number == first or self.atoms[number].operation != "symbol":
                low, high = fact if number == first else self._atom_bounds(self.atoms[number])
                low, high = self._ranges[number] = max(low, self._ranges[number][0]), min(high, self._ranges[number][1])
                if low == high and number not in self._substitutions:
                    self._substitute(number, polynomials.constant(low))

    def _substitute(self, atom: int, polynomial: Polynomial) -> None:
        self._substitutions[atom] = polynomial
        self.results.clear()

    # Comparisons.

    def _guard(self, relation: Relation, polynomial: Polynomial) -> None:
        if not _may_guard.get():
            raise _Undecided
        assert not self.is_sealed, "a size was looked at after its plan was written"
        self.guards.append((relation, polynomial))

    def _is_at_least(self, a: Polynomial, b: Polynomial) -> bool:
        excess = polynomials.add(a, b, -1)
        low, high = self.bounds(excess)
        if low >= 0 or high < 0:
            return low >= 0
        holds = polynomials.value(excess, self._examples) >= 0
        self._guard("is_not_negative", excess if holds else polynomials.add(polynomials.constant(-1), excess, -1))
        self._learn(excess, *((0, high) if holds else (low, -1)))
        return holds

    def _is_equal(self, a: Polynomial, b: Polynomial) -> bool:
        difference = polynomials.add(a, b, -1)
        low, high = self.bounds(difference)
        if low > 0 or high < 0 or low == high:
            return low == high == 0
        factor, core, offset = polynomials.split(difference)
        simplest = polynomials.add(core, polynomials.constant(offset // factor))
        if offset % factor or simplest in self._not_zero:
            return False
        if polynomials.value(difference, self._examples):
            self._guard("is_not_zero", simplest)
            self._not_zero.add(simplest)
            if 0 in (low, high):
                self._learn(difference, low or 1, high or -1)
            return False
        self._guard("is_zero", simplest)
        self._learn(difference, 0, 0)
        # From here on, one side is written as the other, so that products of them are seen to be equal too.
        for atom, other in polynomials.solutions(polynomials.substitute(simplest, self._substitutions)):
            if self.bounds(other)[0] >= min(self._ranges[atom][0], 1):
                self._substitute(atom, other)
                break
        return True

    def pin(self, dim: "Dim") -> int:
        """Its value, which every shape that shares the plan must then have."""
        guards = len(self.guards)
        self.apply(Trace._is_equal, dim, dim.example)
        if len(self.guards) > guards:
            for name in sorted(self._symbols(dim.polynomial)):
                self.symbols[name] = self.symbols[name] or current_layer.get() or "an input"
        return dim.example

    # Arithmetic.

    def _add(self, a: Polynomial, b: Polynomial) -> Any:
        return self.dim(polynomials.add(a, b))

    def _subtract(self, a: Polynomial, b: Polynomial) -> Any:
        return self.dim(polynomials.add(a, b, -1))

    def _multiply(self, a: Polynomial, b: Polynomial) -> Any:
        return self.dim(
            polynomials.multiply(a, b) if len(a) * len(b) <= _MOST_TERMS else self._opaque("multiply", a, b)
        )

    def _divide(self, a: Polynomial, b: Polynomial) -> Any:
        if not self._is_at_least(b, polynomials.constant(1)):
            if self._is_equal(b, ()):
                raise ZeroDivisionError("integer division or modulo by zero")
            a, b = (polynomials.add((), x, -1) for x in (a, b))
        if (quotient := polynomials.exact_quotient(a, b)) is not None:
            return self.dim(quotient)
        if (divisor := polynomials.constant_value(b)) is None:
            return self.dim(self._opaque("divide", a, b))
        whole, rest, divisor = polynomials.reduce_fraction(a, divisor)
        if polynomials.constant_value(rest) is not None:
            return self.dim(whole)
        quotient = self._divide_rest(rest, divisor)
        if polynomials.constant_value(remainder := polynomials.add(rest, quotient, -divisor)) is None:
            self._learn(remainder, 0, divisor - 1)
        return self.dim(polynomials.add(whole, quotient))

    def _divide_rest(self, a: Polynomial, divisor: int) -> Polynomial:
        """(p // j + q) // k is (p + j q) // (j k), so an image that is halved five times needs one atom."""
        for atoms, coefficient in a:
            if coefficient == len(atoms) == 1 and (inner := self.atoms[atoms[0]]).operation == "divide":
                others = polynomials.add(a, polynomials.linear(atoms[0]), -1)
                if (unit := polynomials.constant_value(inner.operands[1])) and len(others) == len(a) - 1 <= 1:
                    numerator = polynomials.add(inner.operands[0], others, unit)
                    if polynomials.constant_value(others) is not None:
                        return _polynomial(self._divide(numerator, polynomials.constant(unit * divisor)))
        return self._opaque("divide", a, polynomials.constant(divisor))

    def _minimum(self, a: Polynomial, b: Polynomial) -> Any:
        low, high = self.bounds(polynomials.add(a, b, -1))
        return self.dim(b if low >= 0 else a if high <= 0 else self._opaque("minimum", a, b))

    def _maximum(self, a: Polynomial, b: Polynomial) -> Any:
        low, high = self.bounds(polynomials.add(a, b, -1))
        return self.dim(a if low >= 0 else b if high <= 0 else self._opaque("maximum", a, b))

    def _gcd(self, a: Polynomial, b: Polynomial) -> Any:
        for multiple, factor in ((a, b), (b, a)):
            if polynomials.exact_quotient(multiple, factor) is not None:
                return self.dim(factor)
        return self.dim(self._opaque("gcd", a, b))


def _polynomial(value: Any) -> Polynomial:
    return value.polynomial if type(value) is Dim else polynomials.constant(value)


def _settled_polynomial(size: Any) -> Polynomial:
    if type(size) is not Dim:
        return polynomials.constant(int(size))
    return size.polynomial if size.substitutions == len(size.trace._substitutions) else _polynomial(settled(size))


def _is_whole(value: Any) -> bool:
    return type(value) is Dim or isinstance(value, _WHOLE)


def _plain(value: Any) -> Any:
    return value if type(value) is Dim else int(value)


def _arithmetic(symbolic: Callable[..., Any] | None, plain: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def method(self: "Dim", other: Any) -> Any:
        if symbolic and _is_whole(other):
            operands = (other, self) if reflected else (self, other)
            return self.trace.apply(symbolic, *operands)
        if not (_is_whole(other) or isinstance(other, float | np.ndarray | np.generic | Sequence)):
            return NotImplemented
        return plain(other, int(self)) if reflected else plain(int(self), other)

    return recalled(method)


def _comparison(plain: Callable[[Any, Any], Any], least: Callable[[Any], Any], holds: bool) -> Any:
    """It is `holds` where the Dim is at least `least(other)`."""

    def method(self: "Dim", other: Any) -> Any:
        if isinstance(other, float | np.floating) and not math.isfinite(other):
            return plain(0, other)
        if not (_is_whole(other) or isinstance(other, float | np.floating)):
            return plain(int(self), other)
        bound = least(_plain(other) if _is_whole(other) else other)
        return self.trace.apply(Trace._is_at_least, self, bound) == holds

    return recalled(method)


class Dim(_native.OpenSize):
    """Not a subclass of int, whose value `range` and NumPy would read unseen. Whatever needs that value pins it."""

    __slots__ = ("polynomial", "substitutions", "trace")
    __array_priority__ = 1

    def __init__(self, trace: Trace, polynomial: Polynomial, number: int) -> None:
        self.trace = trace
        self.polynomial = polynomial
        self.number = number
        self.results = trace.results
        #: How many its trace had made when it was last found to be as simple as it can be.
        self.substitutions = 0
        self.example = polynomials.value(polynomial, trace._examples)

    def __index__(self) -> int:
        return self.trace.pin(self)

    def __float__(self) -> float:
        return float(self.trace.pin(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.trace.pin(self), dtype)

    __hash__ = _native.OpenSize.__hash__

    def __repr__(self) -> str:
        return str(self.example)

    def __format__(self, specification: str) -> str:
        return format(self.example, specification)

    @recalled
    def __bool__(self) -> bool:
        return not self.trace.apply(Trace._is_equal, self, 0)

    @recalled
    def __eq__(self, other: object) -> Any:
        if isinstance(other, float | np.floating):
            return float(other).is_integer() and self == int(other)
        if type(other) is Dim and other.trace is not self.trace:
            return False
        if not _is_whole(other):
            return int(self) == other if isinstance(other, np.ndarray) else NotImplemented
        return self is other or self.trace.apply(Trace._is_equal, self, _plain(other))

    @recalled
    def __ne__(self, other: object) -> Any:
        return int(self) != other if isinstance(other, np.ndarray) else not self == other

    __ge__ = _comparison(operator.ge, math.ceil, True)
    __lt__ = _comparison(operator.lt, math.ceil, False)
    __gt__ = _comparison(operator.gt, lambda other: math.floor(other) + 1, True)
    __le__ = _comparison(operator.le, lambda other: math.floor(other) + 1, False)

    __add__ = __radd__ = _arithmetic(Trace._add, operator.add)
    __mul__ = __rmul__ = _arithmetic(Trace._multiply, operator.mul)
    __sub__ = _arithmetic(Trace._subtract, operator.sub)
    __rsub__ = _arithmetic(Trace._subtract, operator.sub, reflected=True)
    __floordiv__ = _arithmetic(Trace._divide, operator.floordiv)
    __rfloordiv__ = _arithmetic(Trace._divide, operator.floordiv, reflected=True)
    __truediv__ = _arithmetic(None, operator.truediv)
    __rtruediv__ = _arithmetic(None, operator.truediv, reflected=True)
    __pow__ = _arithmetic(None, operator.pow)
    __rpow__ = _arithmetic(None, operator.pow, reflected=True)

    @recalled
    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return maximum(self, -self)

    def __floor__(self) -> Any:
        return self

    __ceil__ = __floor__


def settled(size: Any) -> int:
    """An int, or a Dim as simple as the guards so far have made it."""
    if type(size) is not Dim:
        return int(size)
    result: Any = size if size.substitutions == len(size.trace._substitutions) else size.trace.dim(size.polynomial)
    return result  # type: ignore[no-any-return]


def is_dim(value: object) -> bool:
    return type(value) is Dim


def is_open(value: Any) -> bool:
    """Whether it is a Dim that may still vary, or a tuple or list with one inside."""
    if type(value) is int or not (found := instances_in(value, Dim)):
        return False
    return Dim in map(type, map(settled, found))


def symbols_in(value: Any) -> frozenset[str]:
    """The names of those that a size depends on, or any size inside a tuple or list."""
    sizes: Iterable[Any] = map(settled, set(instances_in(value, Dim)))
    return frozenset().union(*(size.trace._symbols(size.polynomial) for size in sizes if type(size) is Dim))


def nominal(size: Any) -> int:
    """Its value if every symbol were a middling size, for ranking choices that are all correct."""
    simplest: Any = size if type(size) is int else settled(size)
    return polynomials.value(simplest.polynomial, simplest.trace._nominals) if type(simplest) is Dim else simplest


def unguarded(compute: Callable[[], T]) -> T | None:
    """Its result, or None if that would need a guard. It must change nothing before it returns."""
    token = _may_guard.set(False)
    try:
        return compute()
    except _Undecided:
        return None
    finally:
        _may_guard.reset(token)


@_native.same_or
@recalled
def same(a: Any, b: Any) -> bool:
    """Whether two sizes, or shapes, are equal for every shape of the plan. It is for optional rewrites."""
    return bool(unguarded(lambda: a == b))


def _either(symbolic: Callable[..., Any], plain: Callable[[int, int], int]) -> Callable[..., int]:
    def pair(a: Any, b: Any) -> Any:
        dim = a if type(a) is Dim else b
        return dim.trace.apply(symbolic, _plain(a), _plain(b)) if type(dim) is Dim else plain(a, b)

    return recalled(lambda *sizes: functools.reduce(pair, sizes))


#: These record no guard. The arguments of `gcd` are positive.
minimum, maximum, gcd = _either(Trace._minimum, min), _either(Trace._maximum, max), _either(Trace._gcd, math.gcd)


def total(counts: Mapping[Any, int]) -> int:
    """The sum of each size times its count, with no Dim for each partial sum."""
    found: Polynomial = ()
    for size, count in counts.items():
        found = polynomials.add(found, _polynomial(size), count)
    traces = [size.trace for size in counts if type(size) is Dim]
    return settled(traces[0].dim(found)) if traces else polynomials.value(found, ())


@recalled
def at_least(size: int, bound: int) -> int:
    """1 or 0, with no guard, for a choice that is left until a plan is bound."""
    return int(size >= bound) if type(size) is type(bound) is int else minimum(1, maximum(0, size - bound + 1))


def scaled(size: Any, ratio: float) -> int:
    """The product, rounded to float32 and then down."""
    if type(size) is not Dim:
        return _scale(size, ratio)
    numerator, denominator = ratio.as_integer_ratio()
    if denominator <= 2**10 and abs(numerator) <= 2**10 and -(2**24) < size * numerator < 2**24:
        return settled(size * numerator // denominator)
    if not -(2**40) < size < 2**40 or not abs(ratio) < 2**20:
        return _scale(int(size), ratio)
    return settled(size.trace.dim(size.trace._opaque("scale", size.polynomial, ratio)))
