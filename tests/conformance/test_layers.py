"""One layer at a time: CpuAcc takes it, and agrees with CpuRef on every instruction set and thread count."""

from random import Random

import numpy as np
import pytest
from hypothesis import given

from conformance.cases import ANY_WIDTH, CASES, check, numpy_index, slice_of
from conformance.draft import QUANTIZED, RANDOMS, Draft
from harness import ENGINES

ROWS = [pytest.param(case, kind, id=f"{case.__name__}-{kind}") for case, kinds in CASES.items() for kind in kinds]


@pytest.mark.parametrize(("case", "kind"), ROWS)
@given(random=RANDOMS)
def test_small(case, kind, random):
    draft = Draft(random, kind, extreme=kind in QUANTIZED and random.randint(0, 4) == 4)
    check(draft.output(case(draft)), threads=[draft.pick(1, 3)])


@pytest.mark.parametrize(("case", "kind"), ROWS)
def test_large_enough_for_threads_to_share(case, kind):
    for seed in range(2):
        draft = Draft(Random(f"{case.__name__} {kind} {seed}"), kind, large=True)
        check(draft.output(case(draft)))


@pytest.mark.parametrize("kind", ANY_WIDTH)
@given(random=RANDOMS)
def test_strided_slice_is_numpy_indexing(kind, random):
    draft = Draft(random, kind)
    x = draft.input(draft.shape())
    index = numpy_index(draft, x.shape)
    draft.output(draft.add(slice_of(index), x))
    for engine in ENGINES:
        np.testing.assert_array_equal(draft.results(engine)["y0"], draft.inputs["x0"][index], str(engine), strict=True)
