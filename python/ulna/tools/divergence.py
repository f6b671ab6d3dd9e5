"""`diff`: the first layer at which two engines really part ways.

An error that is carried along makes every later layer look wrong. So each layer is also run alone, on the reference's
values for its inputs, and only that error counts against it.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ulna._native import ancestors
from ulna.errors import require
from ulna.formats import ModelFile, parse
from ulna.formats.source import Lowering, Source
from ulna.graph.network import Network
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import Activation, Softmax
from ulna.optimizer import optimize
from ulna.optimizer.placement import resolve_backends
from ulna.plans.arrays import input_arrays
from ulna.plans.summaries import Block
from ulna.runtime import LoadedNetwork
from ulna.tensor import Array, TensorInfo
from ulna.tools.feeding import Feed, random_inputs, with_strings
from ulna.tools.peer_tensors import PEER_TENSORS
from ulna.tools.steps import Step, blocks_of, steps_of

# Engines compute these from terms of about 1, so however small the result, it is only good to a rounding of 1.
_SATURATING = {"sigmoid", "tanh", "hard_sigmoid", "soft_relu", "elu"}
_UNIT_ROUNDING = 4 * float(np.finfo(np.float32).eps)


@dataclass(frozen=True)
class LayerError:
    """Integers differ by steps. Floats differ by a fraction of the largest magnitude in the reference's tensor."""

    #: Named after the file's tensor that is compared.
    step: Step
    unit: str
    accumulated: float
    #: With the layer fed the reference's inputs.
    isolated: float
    allowed: float

    @property
    def diverges(self) -> bool:
        return self.isolated > self.allowed


@dataclass(frozen=True)
class Diff:
    reference: str
    backend: str
    layers: list[LayerError]
    #: The name of the first layer that errs by more than is allowed when fed the reference's inputs.
    first_divergence: str | None
    memory_plan: list[Block]
    #: Layers whose own results another engine does not show. They count as part of the next tensor that it does.
    unseen: list[str] = field(default_factory=list)


def diff(
    model: ModelFile,
    inputs: Any = None,
    *,
    reference: str = "CpuRef",
    backend: str = "CpuAcc",
    every_layer: bool = False,
    tolerance: float = 1e-3,
    shapes: Mapping[str, Sequence[int]] | None = None,
    signature: str | None = None,
    threads: int | None = None,
) -> Diff:
    """Compares `backend` with a `reference`, which is a backend, "litert" or "onnxruntime". CpuRef fills any gaps.

    Layers that the backend fuses are compared as one, so the kernels are those of a real run. With `every_layer`, and
    against other engines, which round differently after each, all of the file's layers are compared one by one.
    `tolerance` is for floats. Without `inputs`, random ones of `shapes` are used.
    """
    is_peer = reference in PEER_TENSORS
    for backend_id in [backend] if is_peer else [reference, backend]:
        resolve_backends([backend_id])  # one that is unavailable would leave CpuRef to be compared with itself
    require(not (is_peer and signature), f"against {reference}, only the default signature can be compared")
    source = parse(model, signature)
    dtypes = {spec.name: spec.dtype for spec in source.inputs}
    feed = random_inputs(source, shapes) if inputs is None else input_arrays(inputs, dtypes)
    traced = Traced(source, feed)
    starts = {x: feed[name] for name, x in traced.inputs.items()}
    starts |= {variable.current: variable.initial for variable in traced.variables.values()}

    def run(
        backend_id: str, given: Mapping[Tensor, Array], wanted: Sequence[Tensor], fuse: bool = True
    ) -> tuple[dict[Tensor, Array], LoadedNetwork]:
        part, used = _extract(given, wanted)
        loaded = LoadedNetwork(optimize(part, [*dict.fromkeys([backend_id, "CpuRef"])], threads=threads, fuse=fuse))
        return dict(zip(wanted, loaded.run(dict(zip(part.inputs, map(given.__getitem__, used)))).values())), loaded

    outputs = [*dict.fromkeys(traced.outputs.values())]
    results, production = run(backend, starts, outputs)
    points = [y for layer in traced.layers for y in layer.outputs if y in traced.names]
    # The layers of a branch that was taken have no tensors in the main graph. Each is known by its last result.
    named = {y.producer.name for y in points if y.producer}
    inner = {layer.outputs[0]: name for name, layer in {x.name: x for x in traced.layers}.items() if name not in named}
    unseen = []
    if is_peer:
        values = PEER_TENSORS[reference](model, with_strings(source, feed), [traced.names[y] for y in points])
        # LiteRT leaves some tensors unwritten, such as those of a state that it updates in place.
        expected = {y: np.asarray(values[traced.names[y]]) for y in points if traced.names[y] in values}
        expected = {y: value.reshape(y.shape) for y, value in expected.items() if value.size == y.info.size}
        unseen = [*inner.values(), *(traced.names[y] for y in points if y not in expected)]
    else:
        traced.names |= inner
        points = [y for layer in traced.layers for y in layer.outputs if y in traced.names]
        points = points if every_layer else _surviving(points, production, outputs)
        expected = run(reference, starts, points)[0]
    points = list(expected)
    accumulated = run(backend, starts, points)[0] | results

    layers, given, positions = [], dict(starts), {y: position for position, y in enumerate(points)}
    for y in points:
        part, used = _extract(given, [y])
        alone, loaded = run(backend, given, [y])
        given[y] = expected[y]
        if y.dtype.kind in "fc":
            unit, allowed = "relative", tolerance
            if any(map(_saturates, part.layers)):
                allowed = max(tolerance, _UNIT_ROUNDING / _magnitude(expected[y]))
        else:  # only Ulna's own integer arithmetic is bound to give the same bits
            rounds_alike = not is_peer and all(x.dtype.kind != "f" for x in used)
            unit, allowed = "steps", float(not rounds_alike and y.dtype.kind != "b" and y.dtype.itemsize <= 2)
        step = _summary(
            traced.names[y], y, steps_of([loaded._summary()]), tuple(positions[x] for x in used if x in positions)
        )
        layers.append(
            LayerError(step, unit, _error(accumulated[y], expected[y]), _error(alone[y], expected[y]), allowed)
        )
    first = next((layer.step.name for layer in layers if layer.diverges), None)
    return Diff(reference, backend, layers, first, blocks_of([production._summary()]), unseen)


class Traced(Lowering):
    """The whole model as one network. Values that decide a shape are computed from the inputs at hand."""

    def __init__(self, source: Source, feed: Feed) -> None:
        super().__init__()
        self._feed = feed
        for spec in source.inputs:
            self.add_input(spec.name, TensorInfo(feed[spec.name].shape, spec.dtype, spec.quantization))
        self.tensors = tensors = source.build(self, dict(self.inputs))
        self.outputs = {spec.name: tensors[spec.name] for spec in source.outputs}
        #: The file's names.
        self.names = {tensor: name for name, tensor in (*tensors.items(), *self.outputs.items())}

    def _ask(self, unknown: Sequence[Tensor]) -> list[Array]:
        self.outputs = {str(index): x for index, x in enumerate(unknown)}
        return list(self.evaluate(self._feed).values())


def _surviving(tensors: list[Tensor], production: LoadedNetwork, outputs: Container[Tensor]) -> list[Tensor]:
    """Those that fusion has left in memory, perhaps in another layout or sign. Asking for them undoes no fusion."""
    kept = {(y.name, y.dtype.itemsize, y.info.size) for layer in production.memory_plan.layers for y in layer.outputs}
    return [
        y
        for y in tensors
        if y in outputs
        or (y.producer and any((n, y.dtype.itemsize, y.info.size) in kept for n in (y.name, y.producer.name)))
    ]


def _extract(given: Container[Tensor], wanted: Sequence[Tensor]) -> tuple[Network, list[Tensor]]:
    """A copy of the layers between two sets of tensors, and the given tensors that it takes as inputs."""
    inside: set[Layer] = set()
    pending = list(wanted)
    while pending:
        x = pending.pop()
        if x not in given and x.producer and x.producer not in inside:
            inside.add(x.producer)
            pending += x.producer.inputs
    part, used = Network(), list[Tensor]()
    copies: dict[Tensor, Tensor] = {}

    def copy(x: Tensor) -> Tensor:
        if x not in copies:
            copies[x] = x.copy_constant() if x.is_constant else part.add_input(f"input {len(used)}", x.info)
            used.extend([] if x.is_constant else [x])
        return copies[x]

    for layer in filter(inside.__contains__, ancestors(wanted)):
        made = part.add_layer(layer.descriptor, [*map(copy, layer.inputs)], layer.output_infos, name=layer.name)
        for old, new in zip(layer.outputs, made):
            new.name = old.name
            if old not in given:
                copies[old] = new
    for index, y in enumerate(wanted):
        part.add_output(f"output {index}", copy(y))
    return part, used


def _summary(name: str, y: Tensor, steps: list[Step], sources: tuple[int, ...]) -> Step:
    """One record for the steps that computed a tensor."""
    kind, backend, kernel = (
        " + ".join(dict.fromkeys(filter(None, (getattr(step, key) for step in steps))))
        for key in ("kind", "backend", "kernel")
    )
    return Step(name, kind, backend, f"{y.dtype}{list(y.shape)}", sources, kernel, sum(s.multiply_adds for s in steps))


def _error(found: Array, expected: Array) -> float:
    if expected.dtype.kind not in "fc":  # in this order, no width of integer overflows or loses bits
        high, low = (pick(found, expected).astype(np.uint64).ravel() for pick in (np.maximum, np.minimum))
        return float((high - low).max(initial=0))
    with np.errstate(all="ignore"):
        same = (found == expected) | (np.isnan(found) & np.isnan(expected))
        gap = np.nan_to_num(np.where(same, 0, np.abs(found - expected)), nan=np.inf, posinf=np.inf).max(initial=0)
    return float(gap) / _magnitude(expected)


def _magnitude(values: Array) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0)) or 1.0


def _saturates(layer: Layer) -> bool:
    descriptor = layer.descriptor
    return isinstance(descriptor, Softmax) or (
        isinstance(descriptor, Activation) and descriptor.function.value in _SATURATING
    )
