"""Gives each result a layer of its own to write it, so that it can live in a buffer of its own."""

from ulna.graph.builder import Builder
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import Reshape


def copy_results(network: Builder) -> None:
    taken: set[Tensor] = set()

    def own(tensor: Tensor, name: str) -> Tensor:
        if tensor.producer is None or tensor in taken:
            copy = Tensor(name, tensor.info)
            copy.producer = Layer(name, Reshape(tensor.shape), [tensor], [copy])  # by hand, as a constant would fold
            tensor.consumers.append(copy.producer)
            tensor = copy
        taken.add(tensor)
        return tensor

    network.outputs = {name: own(y, name) for name, y in network.outputs.items()}
    for name, variable in network.variables.items():
        if variable.next:
            variable.next = own(variable.next, name)
