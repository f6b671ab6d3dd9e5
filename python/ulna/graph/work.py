"""Counts a layer's bytes, and its multiply-adds, those inside branches and loops too."""

from collections.abc import Iterator

from ulna.core import dims
from ulna.graph.control_flow import If, While
from ulna.graph.network import Network
from ulna.graph.nodes import Layer, Tensor
from ulna.graph.size_arithmetic import elements_of
from ulna.layers import BinaryOperation, Comparison, ComparisonOperation, ElementwiseBinary, Reshape

# They read only what they write.
_SELECTING = "Gather", "GatherNd", "BlockGather", "StridedSlice"


def moved_bytes(layer: Layer) -> tuple[int, tuple[int, ...]]:
    """Those of its constants, and of each of its other operands."""
    written = [y.info.nbytes for y in layer.outputs]
    if layer.descriptor.kind in _SELECTING:
        return 0, (*written, *written)
    constant, read = 0, []
    for x in layer.inputs:
        if x.is_constant:
            constant += x.info.nbytes
        else:
            read.append(x.info.nbytes)
    return constant, (*read, *written)


def multiply_adds(layer: Layer) -> int:
    """An If counts as its larger branch. A While counts as one trip, unless it only counts up to a known number."""
    descriptor = layer.descriptor
    if isinstance(descriptor, If):
        return dims.maximum(_total(descriptor.then_network), _total(descriptor.else_network))
    if isinstance(descriptor, While):
        return _trips(descriptor, layer.inputs) * (
            _total(descriptor.condition_network) + _total(descriptor.body_network)
        )
    return descriptor.multiply_adds(layer.input_infos, layer.output_infos)


def _total(network: Network) -> int:
    return sum(map(multiply_adds, network.layers))


def _trips(loop: While, arguments: list[Tensor]) -> int:
    tested, parameters = [*loop.condition_network.inputs.values()], [*loop.body_network.inputs.values()]
    results = [*map(_unshaped, loop.body_network.outputs.values()), *parameters[len(loop.body_network.outputs) :]]

    def steady(x: Tensor) -> int | None:
        """The value of a tensor of the condition, if it is known and no trip changes it."""
        if x not in tested:
            return _number(x)
        first, result = _number(arguments[place := tested.index(x)]), results[place]
        return first if result is parameters[place] or dims.same(_number(result), first) else None

    (condition,) = loop.condition_network.outputs.values()
    counts = []
    for test in _conjuncts(condition):
        if dims.same(steady(test), 1):
            continue
        compared = _operands(test, Comparison(ComparisonOperation.LESS))
        if not compared or compared[0] not in tested:
            return 1
        place = tested.index(compared[0])
        start, end = _number(arguments[place]), steady(compared[1])
        terms = _operands(results[place], ElementwiseBinary(BinaryOperation.ADD))
        counts_up = parameters[place] in terms and any(dims.same(_number(term), 1) for term in terms)
        if start is None or end is None or not counts_up:
            return 1
        counts.append(dims.maximum(end - start, 0))
    trips = loop.trip_limit
    for count in counts:
        trips = dims.minimum(trips, count)
    return trips if counts else 1


def _conjuncts(x: Tensor) -> Iterator[Tensor]:
    """Each once, however often the conjunctions share it."""
    seen, pending = set(), [_unshaped(x)]
    while pending:
        if (x := pending.pop()) not in seen:
            seen.add(x)
            pending += (parts := _operands(x, ElementwiseBinary(BinaryOperation.AND)))
            if not parts:
                yield x


def _operands(y: Tensor, descriptor: Comparison | ElementwiseBinary) -> list[Tensor]:
    """Of the layer that gives `y`, if it is of that kind."""
    return [*map(_unshaped, y.producer.inputs)] if y.producer and y.producer.descriptor == descriptor else []


def _unshaped(x: Tensor) -> Tensor:
    while x.producer and isinstance(x.producer.descriptor, Reshape):
        x = x.producer.inputs[0]
    return x


def _number(x: Tensor) -> int | None:
    elements = elements_of(x)
    return elements[0] if elements and len(elements) == 1 else None
