"""A Dim is the integer that it stands for: at its example, and at any other values that its tape lets through."""

import itertools
import math
import operator
from random import Random

import numpy as np
import pytest

from ulna import _native
from ulna.core import dims
from ulna.core.dims import Trace
from ulna.core.machine import Target
from ulna.core.spans import Span
from ulna.plans.specs import VariantSpec
from ulna.plans.state import State
from ulna.plans.tape import Tape, with_values
from ulna.plans.variants import TracedVariant, with_state

COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
OPERATIONS = [
    *[operator.add, operator.sub, operator.mul, dims.minimum, dims.maximum],
    lambda a, b: a // b if b else a,
    lambda a, b: a % b if b else a,
    lambda a, b: (a + 2) // 3,
    lambda a, b: abs(a),
    lambda a, b: dims.gcd(abs(a) + 1, abs(b) + 1),
    lambda a, b: dims.at_least(a, b),
    lambda a, b: dims.scaled(a, 0.3),
    lambda a, b: dims.scaled(a, 1.5),
    *(lambda a, b, compare=compare: a if compare(a, b) else b + 1 for compare in COMPARISONS),
]


def traced(function, *example):
    """`function` as the native tape computes it from an input's shape: None where a guard fails."""
    trace = Trace()
    results = function(*(trace.symbol(place, f"s{place}", size) for place, size in enumerate(example, 1)))
    tape = Tape(trace)
    results = tape.without_dims(results)
    session = _native.Session(Target.here("portable", 1), {"x": np.dtype(np.uint8)}, None)
    session.add(with_state(TracedVariant(VariantSpec(tape.instructions), 0), State()))

    def bound(*sizes):
        session.prepare([sizes])
        return with_values(results, session.latest()[0].registers) if session.latest() else None

    return bound


def random_function(seed):
    def function(*sizes):
        random, values = Random(seed), [*sizes, 1, 2, 8, -3]
        for _ in range(7):
            values.append(random.choice(OPERATIONS)(random.choice(values[:2] + values[-3:]), random.choice(values)))
        return values

    return function


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_random_arithmetic_and_branches(first):
    served = 0
    for seed in range(first, first + 100):
        function, random = random_function(seed), Random(seed)
        example = random.randint(1, 12), random.randint(1, 12)
        bound = traced(function, *example)
        assert bound(*example) == function(*example), seed
        for sizes in itertools.product([0, 1, 2, 3, 5, 8, 9, 24], repeat=2):
            if (results := bound(*sizes)) is not None:
                assert results == function(*sizes), (seed, sizes)
                served += 1
    assert served > 1500


def test_window_arithmetic_needs_no_guards():
    def pyramid(height, width):
        for _ in range(5):
            height, width = (height + 2 - 3) // 2 + 1, -(-width // 2)
        return height, width, height * width * 96 // height

    bound = traced(pyramid, 224, 320)
    for sizes in [(1, 1), (33, 31), (4000, 7)]:
        assert bound(*sizes) == pyramid(*sizes)


@pytest.mark.parametrize("read", [int, float, np.asarray, lambda size: len(range(size)), lambda size: size / 2])
def test_reading_a_value_pins_it(read):
    bound = traced(lambda size: [int(read(size))], 6)
    assert bound(6) == [read(6)]
    assert bound(7) is None


def test_a_pin_names_its_layer():
    trace = Trace()
    height, width = trace.symbol(0, "height", 4), trace.symbol(1, "width", 4)
    token = dims.current_layer.set("pool")
    int(height + 1)
    dims.current_layer.reset(token)
    assert trace.symbols == {"height": "pool", "width": ""}
    assert dims.is_open(width)
    assert not dims.is_open(height)


def test_an_optional_comparison_leaves_no_guard():
    bound = traced(lambda a, b: [dims.same(a, b), dims.same(a * b, b * a)], 4, 4)
    assert bound(4, 4) == bound(4, 5) == [False, True]


def test_a_product_of_many_sums_is_not_multiplied_out():
    def volume(*sizes):
        return [math.prod(size + 1 for size in sizes)]

    assert traced(volume, *[2] * 24)(*[1, 3] * 12) == [8**12]


def test_overflow_fails_the_tape():
    bound = traced(lambda a, b: [a * b * b], 2, 2)
    assert bound(2**20, 2**20) == [2**60]
    assert bound(2**22, 2**22) is None


@pytest.mark.parametrize("step", [-3, -1, 1, 2])
def test_spans_slice_as_ranges_do(step):
    for start, stop in itertools.product([None, -7, -2, 0, 1, 5, 2**62], repeat=2):
        bound = traced(lambda size: [(x := Span.sliced(size, start, stop, step)).start, x.count, x.step], 9)  # noqa: B023
        assert bound(9) is not None
        for size in range(12):
            expected = [*range(size)[start:stop:step]]
            assert [*Span.sliced(size, start, stop, step)] == expected
            assert bound(size) is None or [*Span(*bound(size))] == expected


def test_a_result_is_recalled_only_for_arguments_that_mean_the_same():
    calls = []
    described = dims.recalled(lambda *values: calls.append(values) or repr(values))
    trace, other = Trace(), Trace()
    n, m, elsewhere = trace.symbol(0, "n", 3), trace.symbol(1, "m", 3), other.symbol(0, "n", 3)
    guards = list(trace.guards)
    for _ in range(2):
        for values in [(3, "a"), (n, "a"), (m, "a"), (elsewhere, "a"), (((3,), None),), (Span.whole(n),)]:
            assert described(*values) == repr(values)
    assert (len(calls), trace.guards) == (6, guards)
    assert [described(x) for x in (0, 0.0, -0.0, [0])] == ["(0,)", "(0.0,)", "(-0.0,)", "([0],)"]


def test_sizes_are_not_the_same_for_having_one_example():
    trace = Trace()
    n, m = trace.symbol(0, "n", 3), trace.symbol(1, "m", 3)
    guards = list(trace.guards)
    assert dims.same((2, (n + 1 - 1,)), (2, (n,)))
    assert not any(dims.same(*pair) for pair in [(n, m), ((n,), (3,)), ((n,), (n, n)), (n, 4), (2, 3)])
    assert trace.guards == guards
