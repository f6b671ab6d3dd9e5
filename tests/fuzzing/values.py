"""Replacements for numbers, lists and arrays: near misses, and the values at which arithmetic breaks."""

import math

import numpy as np

_SMALL = [0, 0, 1, 1, -1, -1, 2, 3, 4, 5, -2, -3, 7, 8, 16, 17, 33, 64, 65]
_LARGE = [127, -128, 255, 1000, 2**15, 2**16 + 1, 2**24, 2**30, 2**31 - 1, -(2**31), 2**32, 2**62, 2**63 - 1, -(2**63)]
_REALS = [0.0, -0.0, 1.0, -1.0, 0.5, 3.0, 1e-45, 1e-30, 1e-6, 1e6, 1e30, 3e38, -3e38, math.inf, -math.inf, math.nan]


def integer(random, old, bits=32):
    near = [old + 1, old - 1, 2 * old, -old]
    new = random.choice(random.choices([near, _SMALL, _LARGE], [3, 4, 2])[0])
    return max(-(2 ** (bits - 1)), min(new, 2 ** (bits - 1) - 1))


def real(random):
    return random.choice(_REALS)


def sequence(random, old, element):
    """A list with an element changed by `element(old)`, or dropped, added or moved."""
    new = list(old)
    at = random.randrange(len(new)) if new else 0
    match random.randrange(9) if new else 0:
        case 0:
            new.insert(at, element(new[at] if new else 0))
        case 1:
            del new[at]
        case 2:
            random.shuffle(new)
        case 3:
            return new[:at]
        case _:
            new[at] = element(new[at])
    return new


def array(random, old):
    """The same shape and type, with one element changed, or all of them."""
    new = old.copy()
    if new.size:
        at = random.randrange(new.size)
        value = integer(random, int(new.flat[at]), 64) if new.dtype.kind in "biu" else real(random)
        with np.errstate(all="ignore"):
            new.flat[at if random.random() < 0.8 else slice(None)] = np.array(value).astype(new.dtype)
    return new


def resized(random, shapes):
    """Gives one axis length a new value in all of the shapes, which keeps more models valid than changing one."""
    lengths = sorted({length for shape in shapes for length in shape}) or [1]
    old = random.choice(lengths)
    new = abs(integer(random, old, 31))
    return [[new if length == old else length for length in shape] for shape in shapes]
