"""A short way to write networks, and the check that every optimiser test makes."""

import numpy as np

import ulna
from harness import assert_same, random_array, random_inputs
from ulna import Quantization, TensorInfo
from ulna import layers as lay
from ulna.graph.builder import Builder
from ulna.layers import BinaryOperation, ReduceOperation, UnaryOperation
from ulna.optimizer.passes import simplify

NHWC, NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


def _operator(operation, reflected=False):
    return lambda a, b: a.graph.binary(operation, *((b, a) if reflected else (a, b)))


class Value:
    """A tensor, with operators and methods that add layers."""

    def __init__(self, graph, tensor):
        self.graph, self.tensor, self.shape = graph, tensor, tensor.shape

    __add__, __radd__ = _operator("ADD"), _operator("ADD", True)
    __sub__, __rsub__ = _operator("SUB"), _operator("SUB", True)
    __mul__, __rmul__ = _operator("MUL"), _operator("MUL", True)
    __truediv__, __rtruediv__ = _operator("DIV"), _operator("DIV", True)
    __pow__ = _operator("POWER")

    def __neg__(self):
        return self.unary("NEG")

    def __getitem__(self, slices):
        slices = (*np.index_exp[slices], *[slice(None)] * len(self.shape))
        return self.then(lay.StridedSlice.of_ranges(tuple(range(n)[s] for n, s in zip(self.shape, slices))))

    def then(self, descriptor, *others, **output):
        return self.graph.add(descriptor, self, *others, **output)

    def act(self, function, *parameters, **output):
        return self.then(lay.Activation(function, *parameters), **output)

    def clip(self, low, high):
        return self.act("bounded_relu", high, low)

    def unary(self, operation):
        return self.then(lay.ElementwiseUnary(UnaryOperation[operation]))

    def transpose(self, permutation):
        return self.then(lay.Transpose(tuple(permutation)))

    def reshape(self, *shape):
        return self.then(lay.Reshape(shape))

    def pad(self, *padding, **options):
        return self.then(lay.Pad(padding, **options))

    def gather(self, indices, axis):
        return self.then(lay.Gather(axis), indices if isinstance(indices, Value) else np.array(indices, np.int32))

    def reduce(self, operation, *axes, keep=True):
        return self.then(lay.Reduce(ReduceOperation[operation], axes, keep))

    def mean(self, *axes, keep=True):
        return self.reduce("MEAN", *axes, keep=keep)

    def pool(self, algorithm, kernel=(2, 2), **options):
        return self.then(lay.Pooling(lay.PoolingAlgorithm[algorithm], kernel, **options))

    def weighted(self, descriptor, shape, bias=True, **output):
        channels, graph = shape[descriptor.channel_axis], self.graph
        if self.tensor.quantization:
            weights = graph.constant(*shape, dtype="int8", quantization=Quantization(0.004))
            return self.then(descriptor, weights, *[graph.constant(channels, dtype="int32")] * bias, **output)
        return self.then(descriptor, graph.constant(*shape), *[graph.constant(channels)] * bias)

    def conv(self, channels=None, kernel=1, bias=True, **options):
        shape = (channels or self.shape[-1], kernel, kernel, self.shape[-1] // options.get("groups", 1))
        return self.weighted(lay.Convolution(**options), shape, bias)

    def depthwise(self, kernel=3, multiplier=1, **options):
        return self.weighted(lay.DepthwiseConvolution(**options), (1, kernel, kernel, self.shape[-1] * multiplier))

    def dense(self, outputs=4, bias=True):
        return self.weighted(lay.FullyConnected(), (outputs, self.shape[-1]), bias)

    def quantize(self, scale=0.05, zero_point=3, dtype="int8"):
        return self.then(lay.Quantize(np.dtype(dtype), Quantization(scale, zero_point), lay.Rounding.HALF_EVEN))

    def dequantize(self):
        return self.then(lay.Dequantize())


class Graph:
    def __init__(self, seed=0):
        self.network = ulna.Network()
        self.rng = np.random.default_rng(seed)

    def input(self, *shape, dtype="float32", quantization=None):
        info = TensorInfo(shape, dtype, quantization)
        return Value(self, self.network.add_input(f"x{len(self.network.inputs)}", info))

    def quantized(self, *shape, scale=0.03, zero_point=-5, dtype="int8"):
        return self.input(*shape, dtype=dtype, quantization=Quantization(scale, zero_point))

    def constant(self, *shape, dtype="float32", quantization=None):
        value = random_array(TensorInfo(shape, dtype, quantization), self.rng)
        return Value(self, self.network.add_constant(value, quantization))

    def add(self, descriptor, *inputs, **output):
        def tensor(x):
            if isinstance(x, Value):
                return x.tensor
            return self.network.add_constant(x if isinstance(x, np.ndarray) else np.float32(x))

        return Value(self, self.network.add(descriptor, *map(tensor, inputs), **output))

    def binary(self, operation, a, b, **options):
        return self.add(lay.ElementwiseBinary(BinaryOperation[operation], **options), a, b)

    def concat(self, axis, *parts):
        return self.add(lay.Concat(axis), *parts)

    def finish(self, outputs):
        for index, y in enumerate(outputs if isinstance(outputs, tuple | list) else [outputs]):
            self.network.add_output(f"y{index}", y.tensor)
        return self.network


def kinds(network):
    """Each layer's kind, or for functions of one element the function."""
    descriptors = [layer.descriptor for layer in network.layers]
    return [
        d.function.name
        if isinstance(d, lay.Activation)
        else d.operation.name
        if isinstance(d, lay.ElementwiseUnary)
        else d.kind
        for d in descriptors
    ]


def simplified(network, steps=0, tolerance=1e-5):
    """A simplified copy, checked to be well formed and to give the same results: integers within `steps`."""
    result = Builder.copy_of(network)
    simplify(result)
    layers = set(result.layers)
    for layer in layers:
        layer.descriptor.validate(layer.input_infos, layer.output_infos)
        for x in (*layer.inputs, *layer.outputs):
            assert x.is_constant or layers.issuperset(x.consumers), f"{x} is read by a dead layer"
    inputs = random_inputs(network)
    got = result.evaluate(inputs)
    for name, expected in network.evaluate(inputs).items():
        assert result.outputs[name].info == network.outputs[name].info
        if steps and expected.dtype.kind in "iu":
            assert np.abs(got[name].astype(int) - expected).max() <= steps
        else:
            assert_same(got[name], expected, tolerance, name)
    return result


def check(build, expected, steps=0):
    """`expected` lists the kinds of the layers that are left, in any order. None means that all of them are."""
    graph = Graph()
    network = graph.finish(build(graph))
    result = simplified(network, steps)
    expected = kinds(Builder.copy_of(network)) if expected is None else expected.split()
    assert sorted(kinds(result)) == sorted(expected), f"expected {expected}, found {kinds(result)}"
    return result
