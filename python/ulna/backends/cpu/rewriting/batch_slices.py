"""Runs a large batch through the whole network a few items at a time, so that it needs no more cache than they do."""

from collections import Counter

from ulna import _native, layers
from ulna.backends.cpu.rules import BACKEND_ID, Choice, Recipe, Site, rule
from ulna.core import dims
from ulna.core.machine import Target
from ulna.core.records import frozen, replace
from ulna.core.spans import Span
from ulna.graph.builder import Builder
from ulna.graph.network import Network
from ulna.graph.nodes import Layer
from ulna.layers.activation import Pointwise
from ulna.layers.base import Descriptor, Infos, normalize_axes
from ulna.layers.weighted import Weighted
from ulna.plans.encoding import encode
from ulna.plans.specs import BatchSpec
from ulna.tensor import TensorInfo

_LEAST_LAYERS = 4


@frozen(eq=False)
class BatchSlices(Descriptor):
    """`body`, for each of `count` equal slices of the inputs' and outputs' first axis."""

    body: Network
    count: int

    arity = (1, 1024)

    def infer(self, inputs: Infos) -> list[TensorInfo]:
        return [y.info.with_shape((y.shape[0] * self.count, *y.shape[1:])) for y in self.body.outputs.values()]

    def multiply_adds(self, inputs: Infos, outputs: Infos) -> int:
        return self.count * sum(x.descriptor.multiply_adds(x.input_infos, x.output_infos) for x in self.body.layers)


@rule(BatchSlices)
def _batch_slices(layer: BatchSlices, site: Site) -> Choice:
    return Recipe(
        "sequence",
        lambda: {
            "program": site.compiler.program(layer.body),
            "repeats": layer.count,
            "input_bytes": [x.nbytes // layer.count for x in site.inputs],
            "output_bytes": [y.nbytes // layer.count for y in site.outputs],
        },
        kernel=f"{layer.count}_batch_slices",
    )


def separate_items(network: Builder) -> BatchSpec | None:
    """What the cost model needs, if the network has a batch whose items it provably keeps apart."""
    batch, *others = [x.shape[0] if x.rank > 1 else 1 for x in network.inputs.values()] or [1]
    if dims.nominal(batch) < 2 or not all(dims.same(batch, other) for other in others) or network.variables:
        return None
    members = network.layers
    if len(members) < _LEAST_LAYERS or not dims.unguarded(lambda: all(_keeps_items_apart(x, batch) for x in members)):
        return None
    if dims.is_open(batch) and not _only_counts_items(network, batch):
        return None
    sizes = Counter([layer.output.info.nbytes for layer in members])
    weights = sum(layer.inputs[1].info.nbytes for layer in members if isinstance(layer.descriptor, Weighted))
    return BatchSpec(batch, dims.total(sizes), dims.maximum(*sizes), weights)


def _only_counts_items(network: Builder, batch: int) -> bool:
    """Whether nothing but the tensors' first axes depends on an open batch, so that a smaller one computes alike."""
    tensors = [*network.inputs.values(), *[layer.output for layer in network.layers]]
    others: list[object] = [(x[0] // batch, *x[1:]) for x in dict.fromkeys([x.shape for x in tensors])]
    for layer in network.layers:
        if isinstance(layer.descriptor, layers.StridedSlice):
            others += ([*vars(span).values()] for span in layer.descriptor.resolve(layer.inputs[0].shape)[0][1:])
        elif not isinstance(layer.descriptor, layers.Reshape | layers.Resize):
            others += vars(layer.descriptor).values()
    return dims.symbols_in(batch).isdisjoint(dims.symbols_in(others))


def slice_batch(network: Builder, target: Target) -> None:
    """For a fixed batch. An open one is sliced when its plan is bound."""
    if any(dims.is_open(x.shape[:1]) for x in network.inputs.values()) or not (batch := separate_items(network)):
        return
    if (count := _native.choose_slices(encode(BatchSpec(*map(dims.nominal, batch))), target)) == 1:
        return
    members, body = network.layers, Builder()

    def sliced(info: TensorInfo) -> TensorInfo:
        return info.with_shape((info.shape[0] // count, *info.shape[1:]))

    copies = {x: body.add_input(name, sliced(x.info)) for name, x in network.inputs.items()}
    for layer in members:
        inputs, y = [x.copy_constant() if x.is_constant else copies[x] for x in layer.inputs], sliced(layer.output.info)
        descriptor = layer.descriptor
        if isinstance(descriptor, layers.StridedSlice):
            taken = body.slice(inputs[0], dict(enumerate(descriptor.resolve(layer.inputs[0].shape)[0][1:], 1)))
            descriptor, inputs = layers.Reshape(y.shape), [taken]
        elif isinstance(descriptor, layers.Reshape | layers.Resize):
            descriptor = replace(descriptor, shape=y.shape)
        (copies[layer.output],) = body.add_layer(descriptor, inputs, [y], name=layer.name)
    body.outputs = {name: copies[y] for name, y in network.outputs.items()}

    results = network.add_layer(BatchSlices(body, count), list(network.inputs.values()), name=members[-1].name)
    assert results[0].producer
    results[0].producer.backend = BACKEND_ID
    old, network.outputs = network.outputs, dict(zip(network.outputs, results))
    for (name, replaced), result in zip(old.items(), results):
        result.name = name
        network.discard(replaced)


def _keeps_items_apart(layer: Layer, batch: int) -> bool:
    """Whether each of `batch` equal slices of the output's first axis depends only on the same slice of the inputs."""
    descriptor, y = layer.descriptor, layer.output
    computed = [x for x in layer.inputs if not x.is_constant]
    if layer.backend != BACKEND_ID or not computed or not all(_can_slice(x.info, batch) for x in (*computed, y)):
        return False
    first = layer.inputs[0]
    if isinstance(descriptor, layers.Reshape):
        return True
    if any(x.shape[0] != y.shape[0] for x in computed):
        return False
    broadcasts = all(x.rank == y.rank for x in computed) and all(
        x.rank < y.rank or x.shape[0] == 1 for x in layer.inputs if x.is_constant
    )
    match descriptor:
        case Weighted():
            return computed == [first] and first.rank > 1
        case (
            Pointwise()
            | layers.Pooling()
            | layers.Quantize()
            | layers.Dequantize()
            | layers.Cast()
            | layers.Reinterpret()
        ):
            return True
        case layers.ElementwiseBinary() | layers.Comparison() | layers.Select():
            return broadcasts
        case layers.BatchMatMul():
            return broadcasts and y.rank > 2
        case layers.Normalization():
            return broadcasts and 0 not in normalize_axes(descriptor.axes, first.rank)
        case layers.Reduce():
            return 0 not in normalize_axes(descriptor.axes, first.rank)
        case layers.Softmax() | layers.ArgMinMax() | layers.Concat():
            return descriptor.axis % first.rank != 0 and len(computed) == len(layer.inputs)
        case layers.Transpose():
            return descriptor.permutation[0] == 0
        case layers.Pad():
            return descriptor.padding[0] == (0, 0)
        case layers.Resize():
            return not descriptor.resizes(0, first.shape[0])
        case layers.StridedSlice():
            return descriptor.resolve(first.shape)[0][0] == Span.whole(first.shape[0])
        case layers.Gather():
            return first.is_constant and descriptor.axis % first.rank == 0
    return False


@dims.recalled
def _can_slice(x: TensorInfo, batch: int) -> bool:
    is_per_axis = x.quantization is not None and x.quantization.axis is not None
    return x.rank > 0 and bool(x.size) and x.shape[0] % batch == 0 and not is_per_axis
