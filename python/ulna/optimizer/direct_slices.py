"""Slices straight from the tensor that the elements come from, past the reshapes and transposes on the way."""

import functools
import math
from collections.abc import Sequence
from typing import TypeAlias

from ulna.core import dims
from ulna.core.spans import Span
from ulna.graph.builder import Builder
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import Concat, Descriptor, Gather, Reshape, StridedSlice, Transpose
from ulna.optimizer.matching import made_by
from ulna.optimizer.rewrites import rewrite
from ulna.tensor import Shape

#: The length and the stride, in elements, of each axis of a view.
Axes: TypeAlias = list[tuple[int, int]]
#: A layer's descriptor, and the shapes of its input and output.
_Move: TypeAlias = tuple[Descriptor, Shape, Shape]

# A channel split takes three layers; the bound keeps the pass linear.
_LONGEST_CHAIN = 4


@rewrite(Gather)
def slice_instead(network: Builder, layer: Layer, gather: Gather) -> Tensor | None:
    """For a gather of constant indices that rise evenly."""
    x, indices = layer.inputs
    size = x.shape[gather.axis]
    if gather.batch_dims or not indices.is_constant or not 0 < indices.info.size <= size:
        return None
    taken = [index + size if index < 0 else index for index in indices.value.ravel().tolist()]
    step = taken[1] - taken[0] if len(taken) > 1 else 1
    span = Span(taken[0], len(taken), step)
    if dims.is_open(step) or step < 1 or span.start < 0 or span.last >= size:
        return None
    if not dims.same(taken, [span.start + step * index for index in range(span.count)]):
        return None
    return network.reshape(network.slice(x, {gather.axis: span}), layer.output.shape)


@rewrite(StridedSlice)
def slice_from_source(network: Builder, layer: Layer, descriptor: StridedSlice) -> Tensor | None:
    (x,), y = layer.inputs, layer.output
    if not y.info.size:
        return None
    chain = [layer]
    while len(chain) <= _LONGEST_CHAIN and (move := chain[0].inputs[0].producer):
        if not isinstance(move.descriptor, Reshape | Transpose | StridedSlice):
            break
        chain.insert(0, move)
    moves = tuple([(move.descriptor, move.inputs[0].shape, move.output.shape) for move in chain])
    if found := _earliest_source(moves):
        start, direct = found
        return network.reshape(network.slice(chain[start].inputs[0], dict(enumerate(direct))), y.shape)
    if _is_plain(descriptor, x.shape, y.shape):
        return None
    # Axes come and go only in reshapes, so that other passes meet one kind of slice.
    return network.reshape(network.slice(x, dict(enumerate(descriptor.resolve(x.shape)[0]))), y.shape)


@dims.recalled
def _is_plain(descriptor: StridedSlice, x: Shape, y: Shape) -> bool:
    """Whether it leaves some elements out, and keeps every axis."""
    ranges = descriptor.resolve(x)[0]
    return dims.same(y, tuple(span.count for span in ranges)) and not dims.same(ranges, tuple(map(Span.whole, x)))


@rewrite(StridedSlice, after=(Concat,))
def slice_from_part(network: Builder, layer: Layer, descriptor: StridedSlice) -> Tensor | None:
    """For a slice of a concatenation that stays within one of the parts."""
    (x,) = layer.inputs
    if not (concat := made_by(x, Concat)) or not layer.output.info.size:
        return None
    axis, ranges = concat[0].axis, list(descriptor.resolve(x.shape)[0])
    for part in concat[1]:
        taken, size = ranges[axis], part.shape[axis]
        low, high = (taken.start, taken.last) if taken.step > 0 else (taken.last, taken.start)
        if not dims.same(dims.at_least(low, size), 1):
            if not dims.same(dims.at_least(high, size), 0) or part.is_constant:
                return None
            return network.reshape(network.slice(part, dict(enumerate(ranges))), layer.output.shape)
        ranges[axis] = Span(taken.start - size, taken.count, taken.step)
    return None


@dims.recalled
def _earliest_source(chain: Sequence[_Move]) -> tuple[int, list[Span]] | None:
    """The first move of whose input the chain's result is a slice, and that slice."""
    for start in range(len(chain) - 1):
        # Skipping reshapes alone saves nothing.
        saves = not all(isinstance(move, Reshape) for move, _, _ in chain[start:-1])
        if saves and (direct := dims.unguarded(functools.partial(_direct, chain[start:]))):
            return start, direct
    return None


def _direct(chain: Sequence[_Move]) -> list[Span] | None:
    view = _view(chain)
    return view and _as_ranges(*view, chain[0][1])


def _view(chain: Sequence[_Move]) -> tuple[Axes, int] | None:
    """The chain's result as a view of its input, with the offset of the first element."""
    shape = chain[0][1]
    axes, offset = [(size, math.prod(shape[axis + 1 :])) for axis, size in enumerate(shape)], 0
    for move, before, after in chain:
        if isinstance(move, Transpose):
            axes = [axes[axis] for axis in move.permutation]
            continue
        if isinstance(move, StridedSlice):
            ranges = move.resolve(before)[0]
            offset += sum(indices.start * stride for indices, (_, stride) in zip(ranges, axes))
            axes = [(indices.count, indices.step * stride) for indices, (_, stride) in zip(ranges, axes)]
        if (reshaped := _reshaped(axes, after)) is None:
            return None
        axes = reshaped
    return axes, offset


def _runs(axes: Axes) -> Axes:
    """The same view with as few axes as can be."""
    runs: Axes = []
    for size, stride in axes:
        if runs and dims.same(runs[-1][1], size * stride):
            runs[-1] = runs[-1][0] * size, stride
        elif not dims.same(size, 1):
            runs.append((size, stride))
    return runs


def _reshaped(axes: Axes, shape: Shape) -> Axes | None:
    runs, result = _runs(axes), []
    for size in reversed(shape):
        length, stride = runs.pop() if runs else (1, 1)
        if length % size:
            return None
        result.append((size, stride))
        if not dims.same(length, size):
            runs.append((length // size, stride * size))
    return result[::-1]


def _as_ranges(axes: Axes, offset: int, shape: Shape) -> list[Span] | None:
    """The forward slice of a tensor of that shape that holds the view's elements in the same order."""
    runs, ranges, unit = _runs(axes), [], 1
    for size in reversed(shape):
        start, count, step = offset // unit % size, 1, 1
        if runs and ((dims.is_open(size) and dims.same(runs[-1][1], unit)) or runs[-1][1] < unit * size):
            length, stride = runs.pop()
            if stride <= 0 or stride % unit:
                return None
            step = stride // unit
            count = min(length, Span.between(start, size, step).count)
            if not dims.same(count, length):
                if count * step != size or length % count:
                    return None
                runs.append((length // count, stride * count))
        ranges.append(Span(start, count, step))
        unit *= size
    return None if runs else ranges[::-1]


REWRITES = (slice_instead, slice_from_source, slice_from_part)
