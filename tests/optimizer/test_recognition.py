"""Spelled-out activations and normalisations become one layer."""

import math

import pytest

from optimizer.graphs import NCHW, NHWC, check
from ulna import layers as lay

ROOT = math.sqrt(2 / math.pi)


def maximum(a, b):
    return a.graph.binary("MAXIMUM", a, b)


def minimum(a, b):
    return a.graph.binary("MINIMUM", a, b)


def where(operation, x, threshold, a, b):
    return x.then(lay.Comparison(lay.ComparisonOperation[operation]), threshold).then(lay.Select(), a, b)


def slopes(x):
    return x.graph.constant(x.shape[-1])


def layer_norm(x, axes=(-1,), mean_axes=None):
    centred = x - x.mean(*(mean_axes or axes))
    return centred / ((centred**2).mean(*axes) + 1e-3).unary("SQRT")


def moments(x):
    mean = x.mean(1, 2)
    return mean, (x.graph.binary("SQUARED_DIFFERENCE", x, mean).mean(1, 2) + 1e-3).unary("RSQRT")


def instance_norm(x, scale=None, bias=None, subtracted=None):
    mean, k = moments(x)
    k = k * scale if scale else k
    moved = (subtracted or mean) * k
    return x * k + (bias - moved if bias else -moved)


def styles(x):
    return x.graph.input(2, 1, 1, 6)


def channels_first_norm(x):
    y = layer_norm(x.transpose(NCHW), (2, 3))
    return (y * x.graph.constant(6, 1, 1) + x.graph.constant(6, 1, 1)).transpose(NHWC)


CASES = {
    "hard swish": (lambda x: x * (x + 3).clip(0, 6) / 6, "HARD_SWISH"),
    "hard swish, divided first": (lambda x: (x + 3).clip(0, 6) / 6 * x, "HARD_SWISH"),
    "hard swish, x divided": (lambda x: x * (1 / 6) * minimum((3 + x).act("relu"), 6), "HARD_SWISH"),
    "hard swish by hard sigmoid": (lambda x: x * x.act("hard_sigmoid"), "HARD_SWISH"),
    "hard swish after a convolution": (
        lambda x: (y := x.conv() + 1) * (y + 3).clip(0, 6) / 6,
        "Convolution HARD_SWISH",
    ),
    "hard swish, rough factor": (lambda x: x * (x + 3).clip(0, 6) * 0.1667, "HARD_SWISH Multiplication"),
    "hard sigmoid": (lambda x: (x + 3).clip(0, 6) / 6, "HARD_SIGMOID"),
    "hard sigmoid of Keras": (lambda x: (x * 0.4 + 0.5).clip(0, 1), "HARD_SIGMOID"),
    "silu": (lambda x: x.act("sigmoid") * x, "SILU"),
    "gelu": (lambda x: x * ((x / math.sqrt(2)).unary("ERF") + 1) * 0.5, "GELU"),
    "gelu, halved first": (lambda x: 0.5 * x * (1 + (x * math.sqrt(0.5)).unary("ERF")), "GELU"),
    "gelu by tanh": (lambda x: 0.5 * x * (1 + (ROOT * (x + 0.044715 * x**3)).act("tanh")), "GELU_TANH"),
    "gelu, factored": (lambda x: x * (0.5 * (1 + (x * ROOT * (1 + 0.044715 * x * x)).act("tanh"))), "GELU_TANH"),
    "leaky by maximum": (lambda x: maximum(x * 0.2, x), "LEAKY_RELU"),
    "leaky by two relus": (lambda x: x.act("relu") - 0.1 * (-x).act("relu"), "LEAKY_RELU"),
    "leaky by select": (lambda x: where("GREATER", x, 0, x, x * 0.3), "LEAKY_RELU"),
    "leaky by prelu": (lambda x: x.graph.binary("PRELU", x, 0.3), "LEAKY_RELU"),
    "prelu of Keras": (lambda x: x.act("relu") + slopes(x) * (-x).act("relu"), "Prelu"),
    "prelu by minimum": (lambda x: minimum(x, 0) * slopes(x) + maximum(x, 0), "Prelu"),
    "prelu by magnitude": (lambda x: x.act("relu") + slopes(x) * (x - x.unary("ABS")) * 0.5, "Prelu"),
    "prelu by select": (lambda x: where("LESS", x, 0, x * slopes(x), x), "Prelu"),
    "layer norm": (lambda x: layer_norm(x) * slopes(x) + slopes(x), "Normalization"),
    "layer norm, scaled twice": (lambda x: (layer_norm(x) + slopes(x)) * slopes(x) * 2, "Normalization"),
    "layer norm, centred twice": (
        lambda x: (x - x.mean(3)) * ((d := x - x.mean(3)) * d).mean(3).unary("RSQRT"),
        "Normalization",
    ),
    "layer norm and residual": (lambda x: layer_norm(x) + x, "Normalization Addition"),
    "rms norm": (lambda x: slopes(x) * (x * (1 / ((x**2).mean(-1) + 1e-6).unary("SQRT"))), "Normalization"),
    "instance norm": (lambda x: instance_norm(x, slopes(x), slopes(x)), "Normalization"),
    "instance norm, bare": (instance_norm, "Normalization"),
    "instance norm, run-time style": (lambda x: instance_norm(x, styles(x), styles(x)), "Normalization"),
    "instance norm, channels first": (channels_first_norm, "Normalization"),
    # Near misses.
    "hard swish, other offset": (lambda x: x * x.graph.binary("ADD", x, 2, clamp=lay.RELU6), None),
    "hard swish, other slope": (lambda x: x * x.act("hard_sigmoid", 0.2), None),
    "gate of another tensor": (lambda x: x * x.act("tanh").act("sigmoid"), None),
    "gate as an output": (lambda x: ((gate := x.act("sigmoid")), x * gate), None),
    "quick gelu": (lambda x: x * (x * 1.702).act("sigmoid"), None),
    "gelu, other width": (lambda x: x * ((x * 0.7).unary("ERF") + 1) * 0.5, None),
    "gelu, other offset": (lambda x: x * ((x * math.sqrt(0.5)).unary("ERF") + 2), None),
    "gelu, other cubic": (lambda x: x * (1 + (ROOT * (x + 0.05 * x**3)).act("tanh")), None),
    "steep maximum": (lambda x: maximum(x * 2, x), None),
    "select at one": (lambda x: where("GREATER", x, 1, x, x * 0.3), None),
    "relu subtracted": (lambda x: x.clip(-math.inf, 0) * 0.1 - x.act("relu"), None),
    "statistics of two axes": (
        lambda x: layer_norm(x, (3,), mean_axes=(2,)),
        "Reduce Subtraction SQUARE Reduce Addition SQRT Division",
    ),
    "another mean subtracted": (lambda x: instance_norm(x, subtracted=x.mean(1)), None),
}


@pytest.mark.parametrize(("build", "expected"), CASES.values(), ids=CASES)
def test_recognition(build, expected):
    check(lambda g: build(g.input(2, 4, 5, 6)), expected)


def test_quantised_arithmetic_is_left_as_it_is():
    check(lambda g: (x := g.quantized(50)) * x.act("sigmoid"), None)
