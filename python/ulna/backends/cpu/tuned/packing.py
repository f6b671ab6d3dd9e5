"""Lays weights out in the order that the kernels read them."""

import functools
import itertools
import math
from typing import Any

import numpy as np

from ulna import _native
from ulna.core.memory import aligned_bytes, weight_bytes
from ulna.core.records import NamedTuple, frozen
from ulna.tensor import Array, Shape

# Of the instructions that a product of words takes.
_MOST_PAIRED_SHARE = 0.97


class IsaTraits(NamedTuple):
    """cpp/runtime/traits.h says what these mean."""

    lanes: int
    panel_vectors: int
    has_dot_bytes: bool
    dot_bytes_is_signed: bool
    splits_words: bool
    pairs_depth: bool
    has_byte_pairs: bool
    has_halves: bool


@functools.cache
def isa_traits(isa: str) -> IsaTraits:
    return IsaTraits(**_native.isa_traits()[isa])


@frozen
class Packed:
    """A layer's constants as its step's arguments."""

    arguments: dict[str, Any]

    def for_step(self) -> dict[str, Any]:
        """The step holds on to the weights, so it is they that keep this object, and its place in the cache, alive."""
        weights = self.arguments["weights"].view(_Owned)
        weights.owner = self
        return {**self.arguments, "weights": weights}


class _Owned(np.ndarray[Any, Any]):
    owner: object


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def aligned_empty(shape: Shape, dtype: Any) -> Array:
    return np.ndarray(shape, dtype, weight_bytes(math.prod(shape) * np.dtype(dtype).itemsize))


def padded(values: Array, unit: int, axis: int = -1) -> Array:
    """With zeros added to make `axis` a multiple of `unit`."""
    size = values.shape[axis]
    if size % unit == 0:
        return values
    shape = list(values.shape)
    shape[axis] = -size % unit
    return np.concatenate([values, np.zeros(shape, values.dtype)], axis)


def panel_widths(outputs: int, traits: IsaTraits) -> list[int]:
    """The channels in each panel of cpp/kernels/gemm.h, padding included."""
    return [
        vectors * traits.lanes for vectors in _native.panel_vectors(-(-outputs // traits.lanes), traits.panel_vectors)
    ]


def transpose_into(target: Array, source: Array) -> None:
    """From [count, rows, columns] to [count, columns, at least the rows], filled with zeros."""
    if source.itemsize == 4 and source.strides[1] != 4:  # where NumPy takes several times as long
        _native.transpose_matrices(source, target)
    else:
        target[..., : source.shape[1]] = source.swapaxes(1, 2)
        target[..., source.shape[1] :] = 0


def panels(weights: Array, traits: IsaTraits, pairs_depth: bool = False) -> Array:
    """[groups, outputs, depth] as [group][panel][depth][vector][lane]."""
    groups, outputs, depth = weights.shape
    packed = aligned_empty((groups, round_up(outputs, traits.lanes) * depth), weights.dtype)
    if weights.itemsize == 4 and weights.strides[1] != 4 and not pairs_depth:
        _native.pack_panels(weights, packed, traits.lanes, traits.panel_vectors)
        return packed
    first = 0
    for width in panel_widths(outputs, traits):
        target = packed[:, first * depth : (first + width) * depth].reshape(groups, depth, width)
        transpose_into(target, weights[:, first : first + width])
        if pairs_depth:
            even = target[:, : depth // 2 * 2]
            even[...] = even.reshape(groups, depth // 2, 2, width).swapaxes(2, 3).reshape(even.shape)
        first += width
    return packed


def narrow_panels(weights: Array, traits: IsaTraits) -> tuple[str, Array] | None:
    """The panels of [outputs, depth] floats as "bfloat16" or "float16", if either holds them all exactly."""
    # Neither type fills the lowest 13 bits, so one row rules out most matrices.
    if (weights[0].view(np.uint32) & 0x1FFF).any():
        return None
    (outputs, depth), widths = weights.shape, panel_widths(len(weights), traits)
    packed = aligned_bytes(2 * round_up(outputs, traits.lanes) * depth).view(np.uint16)  # it may well be dropped
    turned = np.empty(depth * widths[0], np.float32)

    def fits(first: int, width: int, kind: str) -> bool:
        transpose_into(panel := turned[: depth * width].reshape(1, depth, width), weights[None, first : first + width])
        return _native.narrow_floats(panel, packed[first * depth :][: panel.size], kind == "bfloat16")

    for kind in ("bfloat16", "float16"):
        if all(fits(first, width, kind) for first, width in zip(itertools.accumulate(widths, initial=0), widths)):
            return kind, packed
    return None


def as_units(runs: Array) -> Array:
    """[..., runs, elements] of int8 or int16 as [..., units] of 4 bytes, with each run padded to whole units."""
    units = np.ascontiguousarray(padded(runs, 4 // runs.itemsize)).view(np.int32)
    return units.reshape(*runs.shape[:-2], -1)


def split_words(units: Array, lanes: int) -> None:
    """Reorders each vector of int16 pairs along the last axis, from [lane][2] to [2][lane]."""
    words = units.view(np.int16)
    words[...] = words.reshape(-1, lanes, 2).swapaxes(1, 2).reshape(words.shape)


def integer_panels(runs: Array, traits: IsaTraits) -> Array:
    """[groups, outputs, runs, elements] of int8 or int16, as the instruction set's product reads them."""
    packed = panels(as_units(runs), traits, runs.itemsize == 1 and traits.pairs_depth)
    if runs.itemsize == 2 and traits.splits_words:
        split_words(packed, traits.lanes)
    return packed


def byte_pairs(runs: Array, traits: IsaTraits) -> dict[str, Any] | None:
    """[groups, outputs, runs, elements] as a product of byte pairs, unless that would be no faster than words."""
    groups, outputs, count, elements = runs.shape
    # Skylake has only two ports for 512-bit arithmetic, and loads are free beside it.
    counts_loads = traits.lanes < 16
    weights, offsets, orders, table, instructions = _native.pack_byte_pairs(
        padded(runs.astype(np.int16, copy=False), 4), traits.lanes, counts_loads
    )
    per_word_unit = sum(2 * width // traits.lanes + counts_loads for width in panel_widths(outputs, traits))
    if instructions > _MOST_PAIRED_SHARE * groups * count * -(-elements // 2) * per_word_unit:
        return None
    aligned = aligned_empty(weights.shape, weights.dtype)
    aligned[...] = weights
    return {"product": "pairs", "weights": aligned, "offsets": offsets, "orders": orders, "panels": table}
