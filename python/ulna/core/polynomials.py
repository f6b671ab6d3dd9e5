"""Polynomials with integer coefficients, over variables that are known by their numbers."""

import math
from collections.abc import Iterator, Mapping
from typing import TypeAlias

from ulna import _native

#: Each term's variables, in order, and its coefficient. Terms of lower degree come first, and none is zero.
Polynomial: TypeAlias = tuple[tuple[tuple[int, ...], int], ...]
#: The lowest and highest value.
Bounds: TypeAlias = tuple[int, int]

value, bounds = _native.polynomial_value, _native.polynomial_bounds


def _of(terms: Mapping[tuple[int, ...], int]) -> Polynomial:
    return tuple([(variables, terms[variables]) for variables in sorted(sorted(terms), key=len) if terms[variables]])


def constant(value: int) -> Polynomial:
    return (((), value),) if value else ()


def linear(variable: int, coefficient: int = 1, offset: int = 0) -> Polynomial:
    return (*constant(offset), ((variable,), coefficient))


def constant_value(a: Polynomial) -> int | None:
    return 0 if not a else None if a[-1][0] else a[0][1]


def add(a: Polynomial, b: Polynomial, times: int = 1) -> Polynomial:
    """a + times * b"""
    if not b:
        return a
    if not b[-1][0]:  # most sums are with a constant
        offset, rest = (a[0][1], a[1:]) if a and not a[0][0] else (0, a)
        offset += times * b[0][1]
        return (((), offset), *rest) if offset else rest
    terms = dict(a)
    for variables, coefficient in b:
        terms[variables] = terms.get(variables, 0) + times * coefficient
    return _of(terms)


def multiply(a: Polynomial, b: Polynomial) -> Polynomial:
    if not a or not b:
        return ()
    if not (a[-1][0] and b[-1][0]):  # and most products are with one
        factor, other = (b[0][1], a) if a[-1][0] else (a[0][1], b)
        return tuple([(variables, factor * c) for variables, c in other])
    terms: dict[tuple[int, ...], int] = {}
    for ours, first in a:
        for theirs, second in b:
            variables = tuple(sorted(ours + theirs))
            terms[variables] = terms.get(variables, 0) + first * second
    return _of(terms)


def exact_quotient(a: Polynomial, b: Polynomial) -> Polynomial | None:
    """By long division, if that leaves nothing over."""
    quotient: Polynomial = ()
    while a:
        (variables, coefficient), left = a[-1], list(a[-1][0])
        if coefficient % b[-1][1] or any(variables.count(v) < b[-1][0].count(v) for v in b[-1][0]):
            return None
        for variable in b[-1][0]:
            left.remove(variable)
        term = ((tuple(left), coefficient // b[-1][1]),)
        quotient, a = add(quotient, term), add(a, multiply(term, b), -1)
    return quotient


def reduce_fraction(a: Polynomial, divisor: int) -> tuple[Polynomial, Polynomial, int]:
    """(w, r, d) such that a // divisor is w + r // d, with r and d as small as they can simply be made."""
    whole = {variables: c // divisor for variables, c in a if not variables or c % divisor == 0}
    rest = add(a, _of(whole), -divisor)
    common = math.gcd(divisor, *(c for variables, c in rest if variables))
    return _of(whole), _of({variables: c // common for variables, c in rest}), divisor // common


def split(a: Polynomial) -> tuple[int, Polynomial, int]:
    """(f, p, c) such that a, which is not constant, is f * p + c. All multiples and shifts of a share their p."""
    offset, terms = (0, a) if a[0][0] else (a[0][1], a[1:])
    if len(terms) == 1:
        return terms[0][1], ((terms[0][0], 1),), offset
    factor = math.gcd(*[c for _, c in terms]) * (1 if terms[-1][1] > 0 else -1)
    return factor, terms if factor == 1 else tuple([(variables, c // factor) for variables, c in terms]), offset


def solutions(a: Polynomial) -> Iterator[tuple[int, Polynomial]]:
    """The variables that `a` being zero gives as polynomials in the others, the latest first."""
    for term in reversed(a):
        variables, coefficient = term
        if abs(coefficient) == len(variables) == 1 and sum(variables[0] in others for others, _ in a) == 1:
            yield variables[0], add((), add(a, (term,), -1), -coefficient)


def substitute(a: Polynomial, values: Mapping[int, Polynomial]) -> Polynomial:
    if not any(variable in values for variables, _ in a for variable in variables):
        return a
    result: Polynomial = ()
    for variables, coefficient in a:
        term = constant(coefficient)
        for variable in variables:
            term = multiply(term, substitute(values[variable], values) if variable in values else linear(variable))
        result = add(result, term)
    return result
