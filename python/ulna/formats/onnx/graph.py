"""What is kept of a file: light nodes, already checked against the table of operators."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from ulna.core.forking import cached_property
from ulna.core.records import frozen
from ulna.graph.nodes import Tensor
from ulna.tensor import TensorInfo

#: What a name stands for while lowering: a tensor, a sequence of them, or an optional that is absent.
Value: TypeAlias = Tensor | list[Tensor] | None


@frozen
class Node:
    name: str
    op_type: str
    #: The version of the operator's domain that the model imports.
    opset: int
    #: An empty name is an optional input or output that is left out.
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    lower: Callable[..., Any]
    attributes: Mapping[str, Any]
    #: Whether inputs may be other values than plain tensors, and whether they keep their Quantization.
    takes_any_value: bool
    takes_quantized: bool
    #: Whether float16 inputs come as they are.
    takes_halves: bool
    #: The inputs, and the names that the node's subgraphs take from around them.
    reads: tuple[str, ...]
    #: The inputs of a type that Ulna lacks, which were read into a wider one.
    widened: frozenset[str] = frozenset()

    def __str__(self) -> str:
        return f"{self.op_type} node {self.name!r}"

    def renamed(self, name: str, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> "Node":
        """For one with no subgraphs."""
        flags = self.takes_any_value, self.takes_quantized, self.takes_halves
        return Node(name, self.op_type, self.opset, inputs, outputs, self.lower, self.attributes, *flags, inputs)

    @cached_property
    def kept(self) -> dict[Any, Any]:
        """For an operator to keep what it works out from large attributes, from one lowering to the next."""
        return {}


@frozen
class Graph:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    #: Initializers and the outputs of Constant nodes. Each lowering takes copies.
    constants: dict[str, Tensor]
    #: Each after those that it reads from.
    nodes: Sequence[Node]
    #: The names that it takes from enclosing graphs.
    captures: tuple[str, ...]
    #: The outputs' types, where the file declares them in full.
    output_infos: tuple[TensorInfo | None, ...] = ()
