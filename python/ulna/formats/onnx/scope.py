"""Lowers a Graph, node by node."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ulna.core import dims
from ulna.errors import InvalidArgumentError, StepsNeeded, UnsupportedError
from ulna.formats.onnx.graph import Graph, Node, Value
from ulna.formats.onnx.halves import Halves
from ulna.formats.onnx.images import add_in_any_order
from ulna.formats.source import Lowering, ValuesNeeded
from ulna.graph.algebra import Algebra
from ulna.graph.nodes import Tensor
from ulna.tensor import Array, DataType

# Operators check what users get wrong. These are what a file that breaks the standard's other rules runs into.
_MALFORMED = (ArithmeticError, LookupError, TypeError, ValueError)


def tensors_in(values: Iterable[Value]) -> Iterator[Tensor]:
    for value in values:
        yield from [value] if isinstance(value, Tensor) else value or ()


class Scope(Algebra):
    """The values of one graph's names during one lowering. It is what an operator's function works with."""

    builder: Lowering
    #: The node being lowered.
    node: Node

    def __init__(self, builder: Lowering) -> None:
        super().__init__(builder)
        self.layer = functools.partial(add_in_any_order, builder)
        self.values: dict[str, Value] = {"": None}
        self.halves = Halves(builder)
        #: Whether a loop here could be run trip by trip.
        self.may_step = builder.may_step
        #: The constants or Sizes that tensors turned out to equal at earlier cuts, so that none cuts twice.
        self._answers: dict[Tensor, Tensor] = {}

    def settled(self, value: Value) -> Value:
        return self._answers.get(value, value) if isinstance(value, Tensor) else value

    def settle(self, *tensors: Tensor | None) -> None:
        """For tensors that decide a shape. Any that are not known cut the model here, all at once."""
        if unsettled := [x for x in tensors if x and not x.is_constant and x not in self._answers]:
            self._answers.update(zip(unsettled, self.builder.resolved(*unsettled)))

    def known(self, x: Tensor) -> Array:
        """This pins any open sizes in it, which the methods below do not."""
        self.settle(x)
        return self.builder.known(self._answers.get(x, x))[0]

    def elements(self, x: Tensor) -> tuple[Any, ...]:
        if x.is_constant:
            return tuple(x.value.ravel().tolist())
        self.settle(x)
        return self.builder.elements(self._answers[x])[0]

    def ints(self, x: Tensor) -> tuple[int, ...]:
        if x.dtype.kind not in "iu":
            raise InvalidArgumentError(f"expected {x.name!r} to hold integers, found {x.info}")
        return self.elements(x)

    def number(self, x: Tensor) -> Any:
        if x.info.size != 1:
            raise InvalidArgumentError(f"expected {x.name!r} to hold one element, found {x.info}")
        return self.elements(x)[0]

    def integer(self, x: Tensor) -> int:
        return dims.settled(self.number(x))

    def numbers(self, *tensors: Tensor) -> list[Any]:
        self.settle(*tensors)
        return list(map(self.number, tensors))

    @staticmethod
    def tensor(value: Value) -> Tensor:
        if not isinstance(value, Tensor):
            raise InvalidArgumentError(f"expected a tensor, found {'nothing' if value is None else 'a sequence'}")
        return value

    @staticmethod
    def tried(y: Tensor) -> Tensor:
        """Computes a constant that can fail, so that it fails here, where a branch that holds it can be put off."""
        if y.is_constant:
            _ = y.value
        return y

    def wants(self, output: int) -> bool:
        """Whether the node has this optional output."""
        return any(self.node.outputs[output : output + 1])

    def inline(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        """Adds the layers of one of the node's subgraphs."""
        inner = Scope(self.builder)
        inner.values.update((name, self.values[name]) for name in graph.captures)
        inner._answers, inner.halves = self._answers, self.halves
        inner.may_step = self.may_step and self.node.op_type not in ("Scan", "SequenceMap")
        try:
            return inner.run(graph, inputs)
        finally:
            self.builder.context = self.node.name

    def run(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        if len(inputs) != len(graph.inputs):
            raise InvalidArgumentError(f"its graph takes {len(graph.inputs)} input(s), but is given {len(inputs)}")
        values = self.values
        values.update(zip(graph.inputs, inputs))
        values.update(zip(graph.constants, map(Tensor.copy_constant, graph.constants.values())))
        for index, node in enumerate(graph.nodes):
            self.node = node
            self.builder.context = node.name
            try:
                self._lower(node)
            except ValuesNeeded as request:
                still_read = {name for later in graph.nodes[index:] for name in later.reads}.union(graph.outputs)
                request.live.update(tensors_in(map(values.get, still_read)))
                request.live.update(self.halves.behind(request.live))
                raise
            except StepsNeeded as request:
                request.position = index
                raise
            except UnsupportedError as error:
                raise UnsupportedError(f"{node}: {error}") from None
            except (InvalidArgumentError, *_MALFORMED) as error:
                found = ", ".join(str(x.info) for x in tensors_in(values[name] for name in node.inputs[:8]))
                raise InvalidArgumentError(f"{node}: {error} (its inputs are {found or 'none'})") from None
        return [values[name] for name in graph.outputs]

    def _lower(self, node: Node) -> None:
        inputs = [*map(self.values.__getitem__, node.inputs)]
        if self._answers:
            inputs = list(map(self.settled, inputs))
        for x in inputs:
            if type(x) is not Tensor or x.quantization or x.dtype is DataType.FLOAT16:
                results = self._lower_converting(node, inputs)
                break
        else:
            results = node.lower(self, *inputs, **node.attributes)
        if not isinstance(results, tuple):
            results = (results,)
        if len(node.outputs) > len(results) and any(node.outputs[len(results) :]):
            raise InvalidArgumentError(f"it has {len(node.outputs)} outputs, but gives {len(results)}")
        for name, y in zip(node.outputs, results):
            if name:
                self.values[name] = y
                if type(y) is Tensor and y.name in ("", node.name):
                    y.name = name

    def _lower_converting(self, node: Node, inputs: list[Value]) -> Any:
        has_halves = False
        for index, x in enumerate(inputs):
            if isinstance(x, Tensor):
                has_halves |= x.dtype == DataType.FLOAT16
                if (quantization := x.quantization) and not (node.takes_quantized and quantization.axis is None):
                    inputs[index] = self.plain(x)
            elif node.inputs[index] and not node.takes_any_value:
                raise InvalidArgumentError(f"expected {node.inputs[index]!r} to be a tensor")
        gives_halves = False
        if has_halves and not node.takes_halves:
            gives_halves = next(x.dtype for x in tensors_in(inputs) if x.dtype.kind == "f") == DataType.FLOAT16
            inputs = [self.halves.widened(x) if isinstance(x, Tensor) else x for x in inputs]
        results = node.lower(self, *inputs, **node.attributes)
        if not gives_halves:
            return results
        return tuple(y and self.halves.narrowed(y) for y in (results if isinstance(results, tuple) else (results,)))


def call_function(s: Scope, *inputs: Value, body: Graph) -> tuple[Value, ...]:
    return tuple(s.inline(body, [*inputs, *[None] * (len(body.inputs) - len(inputs))]))
