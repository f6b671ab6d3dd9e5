"""Memory that starts on a cache line."""

import threading
import weakref
from typing import Any

import numpy as np

from ulna._native import bytes_to_line

#: Buffers start on a cache line, so that no full-width vector access straddles two.
ALIGNMENT = 64

# NumPy asks for huge pages from 4 MiB on. A small model would leave most of one empty, so its slab is smaller.
_FIRST_SLAB_BYTES, _SLAB_BYTES = 2 << 20, 8 << 20
_LEAST_CARVED_BYTES, _MOST_CARVED_BYTES = 128 << 10, 4 << 20

_carving = threading.local()


def aligned_bytes(size: int) -> np.ndarray[Any, np.dtype[Any]]:
    raw = np.empty(size + ALIGNMENT, np.uint8)
    start = bytes_to_line(raw)
    return raw[start : start + size]


def weight_bytes(size: int) -> np.ndarray[Any, np.dtype[Any]]:
    """Weights that are packed together mostly go together, so they can share huge pages, which are quicker to get."""
    if not _LEAST_CARVED_BYTES <= size < _MOST_CARVED_BYTES:
        return aligned_bytes(size)
    latest, start = getattr(_carving, "place", (lambda: None, 0))
    if (slab := latest()) is None or start + size > len(slab):
        is_first = slab is None and size + ALIGNMENT <= _FIRST_SLAB_BYTES
        slab = np.empty(_FIRST_SLAB_BYTES if is_first else _SLAB_BYTES, np.uint8)
        start = bytes_to_line(slab)
    _carving.place = weakref.ref(slab), start + size + -size % ALIGNMENT
    return slab[start : start + size]
