"""Transpose convolutions. Each of the stride's phases is an ordinary convolution, and their results interleave."""

import itertools
import math

import numpy as np

from ulna.backends.cpu.rules import Choice, Expansion, Site, accept_if, rule
from ulna.backends.cpu.tuned.convolution import float_constant
from ulna.backends.cpu.tuned.weighted import accept_weighted, as_image
from ulna.backends.cpu.tuned.windows import accept_window
from ulna.core import dims
from ulna.core.records import NamedTuple
from ulna.core.spans import Span
from ulna.graph.builder import Builder
from ulna.graph.nodes import Tensor
from ulna.layers import BroadcastTo, Concat, Convolution, Reinterpret, TransposeConvolution
from ulna.layers.numerics import decode
from ulna.layers.window import Window
from ulna.tensor import Array, Quantization

_MOST_STRIDE, _MOST_RUNS = 1024, 16
# With fewer outputs than this, one convolution for all phases fills vectors better, even with zeros for missing taps.
_LEAST_SPLIT_OUTPUTS = 16


class _Run(NamedTuple):
    """Neighbouring phases along one axis that have the same taps. Tap j reads the input j pixels back."""

    phases: range
    taps: range


def _runs(window: Window, axis: int, allows_zeros: bool, prefers_one: bool) -> list[_Run]:
    """A float cannot be given a weight of zero instead of none, since it may be NaN."""
    stride, dilation, extent = window.strides[axis], window.dilations[axis], window.extents[axis]
    if allows_zeros and prefers_one:
        return [_Run(range(stride), range(-(-extent // stride)))]
    repeat = math.lcm(stride, dilation)
    by_phase = {
        first % stride: range(first // stride, -(-(extent - first % stride) // stride), repeat // stride)
        for first in range(0, min(extent, repeat), dilation)
    }
    runs = []
    for taps, group in itertools.groupby(range(stride), lambda phase: by_phase.get(phase, range(allows_zeros))):
        phases = list(group)
        runs.append(_Run(range(phases[0], phases[-1] + 1), taps))
    return runs


@rule(TransposeConvolution)
def _transposed(layer: TransposeConvolution, site: Site) -> Choice:
    accept_weighted(layer, site)
    accept_if(max(layer.strides) <= _MOST_STRIDE, "its stride is too long")
    x, (y,), window = site.inputs[0], site.outputs, layer.window(site.inputs[1].shape)
    is_narrow = y.shape[-1] // layer.groups < _LEAST_SPLIT_OUTPUTS
    runs = [_runs(window, axis, x.quantization is not None, is_narrow) for axis in range(x.rank - 2)]
    accept_if(max(map(len, runs)) <= _MOST_RUNS, "its phases differ too much")
    if x.rank == 3:
        return as_image(layer, site)

    # The blocks of stride x stride outputs to compute: those that the result lies in, and any that all runs give.
    blocks = []
    for axis, along in enumerate(runs):
        taps, stride, cut = [run.taps for run in along if run.taps], window.strides[axis], window.padding[axis][0]
        start = dims.minimum(cut // stride, *(t[-1] for t in taps))
        stop = dims.maximum(-(-(cut + y.shape[1 + axis]) // stride), *(x.shape[1 + axis] + t[0] for t in taps))
        blocks.append(Span(start, stop - start))
    reach = tuple(-(-extent // stride) for extent, stride in zip(window.extents, window.strides))
    padding = tuple((taps - 1, block.stop - size) for taps, block, size in zip(reach, blocks, x.shape[1:3]))
    accept_window(Window(reach, (1, 1), padding, (1, 1)), x)

    def build(builder: Builder, inputs: list[Tensor]) -> Tensor:
        def joined(parts: list[Tensor], axis: int) -> Tensor:
            return parts[0] if len(parts) == 1 else builder.add(Concat(axis), *parts)

        bands = []
        for down in runs[0]:
            parts = [_phases(builder, layer, inputs, site, (down, across), blocks) for across in runs[1]]
            bands.append(builder.transpose(joined(parts, 5), (0, 1, 4, 2, 5, 3, 6)))
        image = (block.count * stride for block, stride in zip(blocks, window.strides))
        whole = builder.reshape(joined(bands, 2), (y.shape[0], *image, y.shape[3]))
        starts = (cut - block.start * stride for (cut, _), block, stride in zip(window.padding, blocks, window.strides))
        return builder.slice(whole, {axis: Span(start, y.shape[axis]) for axis, start in enumerate(starts, 1)})

    return Expansion(build)


def _phases(
    builder: Builder,
    layer: TransposeConvolution,
    inputs: list[Tensor],
    site: Site,
    runs: tuple[_Run, _Run],
    blocks: list[Span],
) -> Tensor:
    """[batch, block row, block column, group, row phase, column phase, output]"""
    (x, weights, *bias), (y,), groups = inputs, site.outputs, layer.groups
    shape = (
        y.shape[0],
        *(block.count for block in blocks),
        groups,
        *(len(run.phases) for run in runs),
        y.shape[3] // groups,
    )
    if not all(run.taps for run in runs):
        values = np.clip(float_constant(site, 2, y.shape[3]), *layer.clamp).reshape(groups, 1, 1, -1)
        return builder.add(BroadcastTo(shape), builder.add_constant(values))
    for index, given in enumerate(bias):
        plain = builder.reshape(builder.add(Reinterpret(given.dtype), given), (groups, 1, 1, -1))
        bias[index] = builder.reshape(builder.add(BroadcastTo(shape[3:]), plain), (-1,))
    padding = tuple(
        (run.taps[-1] - block.start, block.stop - run.taps[0] - size)
        for run, block, size in zip(runs, blocks, x.shape[1:3])
    )
    dilations = tuple(run.taps.step if len(run.taps) > 1 else 1 for run in runs)
    convolution = Convolution(padding=padding, dilations=dilations, clamp=layer.clamp, groups=groups)
    phased = _phase_weights(builder, weights, layer, site, runs)
    return builder.reshape(
        builder.add(convolution, x, phased, *bias, dtype=y.dtype, quantization=y.quantization), shape
    )


def _phase_weights(
    builder: Builder, weights: Tensor, layer: TransposeConvolution, site: Site, runs: tuple[_Run, _Run]
) -> Tensor:
    """[group, row phase, column phase, output] by taps, reversed, with zeros where the kernel has no tap."""
    window, groups, outputs = layer.window(weights.shape), layer.groups, weights.shape[0]
    quantization = weights.quantization if site.inputs[0].quantization else None

    def make() -> Array:
        values = weights.value if quantization else decode(weights.value, weights.info)
        (down, across), (height, width) = window.strides, (-(-e // s) for e, s in zip(window.extents, window.strides))
        full = np.empty((outputs, height * down, width * across, weights.shape[3]), values.dtype)
        full[...] = quantization.broadcastable(4)[1] if quantization else 0
        full[:, *(slice(0, extent, step) for extent, step in zip(window.extents, window.dilations))] = values
        split = full.reshape(groups, -1, height, down, width, across, weights.shape[3])
        taken = split[:, :, *(slice(r.start, r.stop, r.step) for run in runs for r in (run.taps, run.phases))]
        by_phase = taken[:, :, ::-1, :, ::-1].transpose(0, 3, 5, 1, 2, 4, 6)
        result = by_phase.reshape(-1, *by_phase.shape[4:]).copy()  # views of it keep it shared only if it is no view
        result.flags.writeable = False
        return result

    values = site.shared(
        ("phases", window.strides, window.dilations, groups, runs, bool(quantization)), [weights], make
    )
    if not quantization or quantization.axis is None:
        return builder.add_constant(values, quantization)
    order = np.repeat(np.arange(outputs).reshape(groups, 1, -1), len(values) // outputs, axis=1).ravel()
    scales, zero_points = np.array(quantization.scales)[order], np.array(quantization.zero_points)[order]
    return builder.add_constant(values, Quantization(scales, zero_points, 0))
