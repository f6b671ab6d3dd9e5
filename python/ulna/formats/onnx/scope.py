"""Lowers a Graph, node by node."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from ulna.errors import InvalidArgumentError, UnsupportedError
from ulna.formats.onnx.algebra import Algebra
from ulna.formats.onnx.graph import Graph, Node, Value
from ulna.formats.source import Lowering, ValuesNeeded
from ulna.graph.nodes import Tensor

# Operators check what users get wrong. These are what a file that breaks the standard's other rules runs into.
_MALFORMED = (ArithmeticError, LookupError, MemoryError, ValueError)


def tensors_in(values: Iterable[Value]) -> Iterator[Tensor]:
    for value in values:
        yield from [value] if isinstance(value, Tensor) else value or ()


class Scope(Algebra):
    """The values of one graph's names during one lowering. It is what an operator's function works with."""

    #: The node being lowered.
    node: Node

    def __init__(self, builder: Lowering, captured: Mapping[str, Value] | None = None) -> None:
        super().__init__(builder)
        self.values: dict[str, Value] = {"": None, **(captured or {})}

    def wants(self, output: int) -> bool:
        """Whether the node has this optional output."""
        return any(self.node.outputs[output : output + 1])

    def inline(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        """Adds the layers of one of the node's subgraphs."""
        try:
            return Scope(self.builder, {name: self.values[name] for name in graph.captures}).run(graph, inputs)
        finally:
            self.builder.context = self.node.name

    def run(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        if len(inputs) != len(graph.inputs):
            raise InvalidArgumentError(f"its graph takes {len(graph.inputs)} input(s), but is given {len(inputs)}")
        values = self.values
        values.update(zip(graph.inputs, inputs))
        values.update((name, Tensor(name, info, array)) for name, (info, array) in graph.constants.items())
        for index, node in enumerate(graph.nodes):
            self.node = node
            self.builder.context = node.name
            try:
                self._lower(node)
            except ValuesNeeded as request:
                still_read = {name for later in graph.nodes[index:] for name in later.reads}.union(graph.outputs)
                request.live.update(tensors_in(map(values.get, still_read)))
                raise
            except UnsupportedError as error:
                raise UnsupportedError(f"{node}: {error}") from None
            except (InvalidArgumentError, *_MALFORMED) as error:
                found = ", ".join(str(x.info) for x in tensors_in(values[name] for name in node.inputs[:8]))
                raise InvalidArgumentError(f"{node}: {error} (its inputs are {found or 'none'})") from None
        return [values[name] for name in graph.outputs]

    def _lower(self, node: Node) -> None:
        inputs = [self.values[name] for name in node.inputs]
        for index, x in enumerate(inputs):
            if isinstance(x, Tensor):
                if (quantization := x.info.quantization) and not (node.takes_quantized and quantization.axis is None):
                    inputs[index] = self.plain(x)
            elif node.inputs[index] and not node.takes_any_value:
                raise InvalidArgumentError(f"expected {node.inputs[index]!r} to be a tensor")
        results = node.lower(self, *inputs, **node.attributes)
        if not isinstance(results, tuple):
            results = (results,)
        if len(results) < len(node.outputs):
            raise InvalidArgumentError(f"it has {len(node.outputs)} outputs, but gives {len(results)}")
        for name, y in zip(node.outputs, results):
            if name:
                self.values[name] = y
                if isinstance(y, Tensor) and y.name in ("", node.name):
                    y.name = name
