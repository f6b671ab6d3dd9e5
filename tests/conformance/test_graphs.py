"""Random graphs, optimised on CpuAcc, against CpuRef as they were written. This guards fusion and the memory plan."""

from random import Random

import pytest
from hypothesis import given, settings

from conformance.cases import WEIGHTED, check
from conformance.draft import RANDOMS, Draft
from conformance.graphs import BLOCKS, CHAINS, grow

# Rounding errors add up from layer to layer.
TOLERANCE = 1e-4


@pytest.mark.parametrize("kind", WEIGHTED)
@settings(max_examples=settings.default.max_examples // 2)
@given(random=RANDOMS)
def test_small_images(kind, random):
    d = Draft(random, kind)
    shape = (d.pick(1, 1, 2), d.between(1, 14), d.between(1, 18), d.channels(40))
    check(grow(d, shape, BLOCKS, d.between(5, 24)), threads=[d.pick(1, 3)], tolerance=TOLERANCE)


@pytest.mark.parametrize("kind", ["float32", "int8", "uint8"])
@pytest.mark.parametrize("shape", [(1, 96, 96, 32), (1, 131, 77, 3), (2, 67, 90, 16), (1, 113, 113, 8)], ids=str)
def test_images_too_large_for_the_cache(kind, shape):
    check(grow(Draft(Random(f"{kind} {shape}"), kind), shape, CHAINS, 8), tolerance=TOLERANCE)
