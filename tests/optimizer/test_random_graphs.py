"""Seeded random graphs keep their results, and never get more to transpose."""

import contextlib
import math
import os

import numpy as np
import pytest

from optimizer.graphs import NCHW, NHWC, Graph, kinds, simplified
from ulna import InvalidArgumentError
from ulna import layers as lay
from ulna.graph.builder import Builder
from ulna.optimizer.cancel_transposes import cancel_transposes
from ulna.optimizer.merge_moves import merge_transposes
from ulna.optimizer.passes import simplify
from ulna.optimizer.rewrites import apply_rewrites

SEEDS = range(5 * int(os.environ.get("ULNA_TEST_EXAMPLES", 40)))


def pick(rng, options):
    return options[rng.integers(len(options))]


def any_axis(rng, x):
    return int(rng.integers(-len(x.shape), len(x.shape)))


def transpose(rng, x, peer):
    return x.transpose(rng.permutation(len(x.shape)).tolist())


def reshape(rng, x, peer):
    shape, axis = list(x.shape), any_axis(rng, x) % len(x.shape)
    if len(shape) > 1 and (len(shape) > 4 or rng.random() < 0.5):
        shape[axis : axis + 2] = [math.prod(shape[axis : axis + 2])]
    else:
        factor = pick(rng, [n for n in range(1, shape[axis] + 1) if shape[axis] % n == 0])
        shape[axis : axis + 1] = factor, shape[axis] // factor
    return x.reshape(*shape)


def take(rng, x, peer):
    slices = [slice(None)] * len(x.shape)
    axis = any_axis(rng, x)
    slices[axis] = slice(int(rng.integers(x.shape[axis])), None, pick(rng, [1, 1, 2, -1]))
    return x[tuple(slices)]


def gather(rng, x, peer):
    axis = any_axis(rng, x)
    shape = pick(rng, [(2,), (1, 2), () if len(x.shape) > 1 else (1,)])
    return x.gather(rng.integers(-x.shape[axis], x.shape[axis], shape), axis)


def pad(rng, x, peer):
    padding = [(0, 0)] * len(x.shape)
    padding[any_axis(rng, x)] = tuple(rng.integers(2, size=2).tolist())
    return x.pad(*padding, mode=pick(rng, [lay.PaddingMode.CONSTANT] * 3 + [lay.PaddingMode.EDGE]))


def concat(rng, x, peer):
    return x.graph.concat(any_axis(rng, x), x, peer)


def reduce(rng, x, peer):
    return x.reduce(pick(rng, ["MEAN", "MAX"]), any_axis(rng, x), keep=len(x.shape) == 1 or rng.random() < 0.6)


def resize(rng, x, peer):
    return x.then(lay.Resize(tuple(n + (rng.random() < 0.4) for n in x.shape)))


def softmax(rng, x, peer):
    return x.then(lay.Softmax(any_axis(rng, x)))


def activation(rng, x, peer):
    return x.act(pick(rng, ["relu", "bounded_relu", "tanh", "sigmoid", "hard_sigmoid"]))


def combine(rng, x, peer):
    return x.graph.binary(pick(rng, ["ADD", "SUB", "MAXIMUM"]), x, peer)


def centre(rng, x, peer):
    return x - pick(rng, [x.mean(any_axis(rng, x)), x.mean(0, keep=False)])


def with_constant(rng, x, peer):
    shape = [n if rng.random() < 0.4 else 1 for n in x.shape][rng.integers(len(x.shape) + 1) :]
    operands = x, pick(rng, [x.graph.constant(*shape), x.graph.constant(x.shape[-1]), 1, 0, 0.5])
    return x.graph.binary(pick(rng, ["ADD", "SUB", "MUL", "MAXIMUM"]), *operands[:: pick(rng, [1, -1])])


def spatial(rng, x, peer):
    if len(x.shape) != 4:
        return x.dense(3)
    padding = ((1, 1), (1, 1))
    layer = pick(
        rng,
        [
            lambda x: x.conv(),
            lambda x: x.depthwise(padding=padding),
            lambda x: x.pool("MAX", (3, 3), padding=padding),
            lambda x: x.pool("AVERAGE", (3, 3), padding=padding),
        ],
    )
    return layer(x.transpose(NHWC)).transpose(NCHW) if rng.random() < 0.7 else layer(x)


MOVES = [transpose, transpose, reshape, reshape, take, gather, pad]
INTEGER_STEPS = [*MOVES, concat, reduce, resize, softmax, activation, combine, spatial, spatial]
FLOAT_STEPS = [*INTEGER_STEPS, centre, with_constant, with_constant, with_constant, spatial]


def random_network(seed, steps, quantized=False):
    graph = Graph(seed)
    rng = graph.rng
    values = [(graph.quantized if quantized else graph.input)(pick(rng, [1, 2]), 4, pick(rng, [1, 3]), 6)]
    for _ in range(rng.integers(3, 14)):
        x = values[-1] if rng.random() < 0.85 else pick(rng, values)
        y = pick(rng, steps)(rng, x, pick(rng, [peer for peer in values if peer.shape == x.shape]))
        if math.prod(y.shape) < 2000:
            values.append(y)
    return graph.finish([values[-1], *(x for x in values if rng.random() < 0.1)])


def test_empty_tensors_keep_their_shapes():
    steps = [transpose, transpose, pad, concat, softmax, activation, combine, with_constant, with_constant]
    for seed in SEEDS:
        graph = Graph(seed)
        x = graph.input(*graph.rng.permutation([0, 1, 2, 3]).tolist())
        for _ in range(6):
            with contextlib.suppress(InvalidArgumentError):  # an empty axis has no edge to repeat
                x = pick(graph.rng, [*steps, lambda rng, x, peer: x.dense(3)[:, :1]])(graph.rng, x, x)
        simplified(graph.finish(x))


def test_dequantised_movement_keeps_its_bits():
    for seed in SEEDS:
        graph = Graph(seed)
        x = graph.quantized(2, 4, 3, 6).dequantize()
        for _ in range(4):
            x = pick(graph.rng, MOVES)(graph.rng, x, x)
        assert not {"Quantize", "Dequantize"} & set(kinds(simplified(graph.finish(x.quantize(0.03, -5))))), seed


def transposed_elements(network):
    transposes = (x for x in network.layers if isinstance(x.descriptor, lay.Transpose))
    return sum(x.output.info.size + 64 for x in transposes if x.descriptor.view_offset(x.input_infos) is None)


@pytest.mark.parametrize(
    ("steps", "quantized"),
    [(MOVES, False), (FLOAT_STEPS, False), (INTEGER_STEPS, True)],
    ids=["moves", "float", "int8"],
)
def test_results_are_kept(steps, quantized):
    before = after = 0
    for seed in SEEDS:
        network = random_network(seed, steps, quantized)
        try:
            after += len(simplified(network, tolerance=1e-4).layers)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
        before += len(network.layers)
    assert after < 0.9 * before


def test_reordering_never_adds_transposing():
    for seed in SEEDS:
        network = Builder.copy_of(random_network(seed, FLOAT_STEPS))
        apply_rewrites(network, [merge_transposes])
        before = transposed_elements(network)
        cancel_transposes(network)
        assert transposed_elements(network) <= before, f"seed {seed}"


LONG_CHAINS = {
    "elementwise": (lambda x, first: x.act("tanh"), "TANH", 3000),
    "clamps": (lambda x, first: x.act("relu"), "RELU", 1),
    "transposes": (lambda x, first: x.transpose((0, 1, 3, 2)), "Transpose", 0),
    "concats": (lambda x, first: x.graph.concat(1, x, first), "Concat", 1),
}


@pytest.mark.parametrize(("step", "kind", "count"), LONG_CHAINS.values(), ids=LONG_CHAINS)
def test_chains_longer_than_the_recursion_limit(step, kind, count):
    graph = Graph()
    x = first = graph.input(1, 2, 3, 4).transpose(NCHW)
    for _ in range(3000):
        x = step(x, first)
    network = Builder.copy_of(graph.finish(x.transpose(NHWC)))
    simplify(network)
    assert kinds(network) == [kind] * count


def test_a_long_run_of_factors_folds_into_large_weights():
    graph = Graph()
    x = graph.input(1, 40).dense(40)
    for _ in range(100):
        x = x * np.full(40, 1.01, np.float32) + 0.5
    assert kinds(simplified(graph.finish(x))) == ["FullyConnected"]
