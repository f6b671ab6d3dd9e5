"""Convolutions become dilated, lose taps, or move ahead of a resize."""

import itertools

import pytest

from optimizer.graphs import Graph, check, kinds, simplified
from ulna import Quantization
from ulna import layers as lay

TO_BATCH, TO_SPACE = (2, 4, 0, 1, 3, 5), (2, 3, 0, 4, 1, 5)


def sandwich(x, convolve, blocks_back=(2, 3)):
    """A 7x8 image in blocks of 2x3, padded as TensorFlow pads for a SAME 3x3 convolution."""
    batch = x.shape[0]
    x = x.pad((0, 0), (2, 3), (3, 4), (0, 0)).reshape(batch, 6, 2, 5, 3, 4).transpose(TO_BATCH)
    y = convolve(x.reshape(6 * batch, 6, 5, 4))
    y = y.reshape(*blocks_back, batch, *y.shape[1:]).transpose(TO_SPACE)
    return y.reshape(batch, y.shape[1] * y.shape[2], y.shape[3] * y.shape[4], -1)[:, :7, :8]


def one_dimensional(g):
    x = g.input(2, 6, 2, 4).transpose((2, 0, 1, 3)).reshape(4, 1, 6, 4)
    return x.weighted(lay.Convolution(), (5, 1, 3, 4)).reshape(2, 2, 4, 5).transpose((1, 2, 0, 3))


DILATED = {
    "float": (lambda g: sandwich(g.input(2, 7, 8, 4), lambda x: x.conv(5, 3)).act("relu"), "Convolution"),
    "quantised": (lambda g: sandwich(g.quantized(1, 7, 8, 4), lambda x: x.depthwise()), "DepthwiseConvolution"),
    "one dimension": (one_dimensional, "Reshape Convolution Reshape"),
    "other blocks back": (lambda g: sandwich(g.input(1, 7, 8, 4), lambda x: x.conv(5, 3), (3, 2)), None),
    "strided": (lambda g: sandwich(g.input(1, 7, 8, 4), lambda x: x.conv(strides=(1, 2))), None),
}


@pytest.mark.parametrize(("build", "expected"), DILATED.values(), ids=DILATED)
def test_dilation(build, expected):
    check(build, expected)


@pytest.mark.parametrize(("size", "stride", "taps"), [(1, 1, 1), (2, 2, 2), (2, 1, 3), (3, 2, 3)])
def test_taps_that_meet_only_padding_are_dropped(size, stride, taps):
    options = {"strides": (stride, 1), "padding": ((1, 1), (1, 1))}
    result = check(lambda g: g.input(1, size, 4, 2).conv(5, 3, **options), "Convolution")
    assert result.layers[0].inputs[1].shape == (5, taps, 3, 2)


def test_trimming_keeps_every_bit():
    for size, stride, dilation, before, after in itertools.product((1, 2), (1, 3), (1, 2), range(5), range(5)):
        if before + size + after > 2 * dilation:
            graph, padding = Graph(), ((before, after), (after, before))
            x = graph.quantized(1, size, size, 8)
            simplified(graph.finish(x.depthwise(strides=(stride, 1), dilations=(dilation,) * 2, padding=padding)))


def enlarged(x, method="LINEAR", size=(6, 8), **output):
    return x.then(lay.Resize((x.shape[0], *size, x.shape[3]), lay.ResizeMethod[method]), **output)


def small(g, channels=96):
    return g.input(2, 3, 4, channels)


def large(g):
    return g.input(2, 6, 8, 5)


RESIZED = {
    "linear": (lambda g: enlarged(small(g)).conv(8) * 2, "Convolution Resize"),
    "linear and clamp": (lambda g: enlarged(small(g)).conv(8).act("relu"), "Convolution Resize RELU"),
    "nearest and clamp": (lambda g: enlarged(small(g), "FLOOR").conv(8).act("relu"), "Convolution Resize"),
    "quantised nearest": (lambda g: enlarged(g.quantized(1, 3, 4, 32), "FLOOR").conv(8), "Convolution Resize"),
    "one part": (
        lambda g: g.concat(3, large(g), enlarged(small(g)), large(g)).conv(8).act("relu"),
        "Concat Convolution Convolution Resize Addition",
    ),
    "one pixel": (
        lambda g: g.concat(3, enlarged(g.input(2, 1, 1, 64)), large(g)).conv(8),
        "Convolution Convolution Addition",
    ),
    # Near misses.
    "quantised linear": (lambda g: enlarged(g.quantized(1, 3, 4, 32)).conv(8), "Resize Convolution"),
    "requantised nearest": (
        lambda g: enlarged(g.quantized(1, 3, 4, 32), "FLOOR", quantization=Quantization(0.07)).conv(8),
        "Resize Convolution",
    ),
    "3x3": (lambda g: enlarged(small(g)).conv(8, 3), "Resize Convolution"),
    "padded": (lambda g: enlarged(small(g)).conv(8, padding=((1, 0), (0, 0))), "Resize Convolution"),
    "shrunk": (lambda g: enlarged(small(g), size=(2, 2)).conv(8), "Resize Convolution"),
    "few channels": (lambda g: enlarged(small(g, 3)).conv(8), "Resize Convolution"),
    "resized tensor as an output": (lambda g: ((x := enlarged(small(g))), x.conv(8)), "Resize Convolution"),
    "joined along rows": (
        lambda g: g.concat(1, enlarged(small(g)), g.input(2, 1, 8, 96)).conv(8),
        "Resize Concat Convolution",
    ),
}


@pytest.mark.parametrize(("build", "expected"), RESIZED.values(), ids=RESIZED)
def test_order_of_resize_and_convolution(build, expected):
    graph = Graph()
    assert kinds(simplified(graph.finish(build(graph)))) == expected.split()
