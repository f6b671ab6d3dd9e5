"""What loaded networks and plans both record of the layers that they run."""

from collections.abc import Sequence

from ulna.graph.network import Network
from ulna.graph.nodes import Layer
from ulna.graph.work import moved_bytes, multiply_adds
from ulna.plans.specs import OutputSpec, VariableSpec
from ulna.plans.summaries import StepNote


def step_notes(layers: Sequence[Layer], kernels: Sequence[str], guids: Sequence[int]) -> list[StepNote]:
    positions = {layer: position for position, layer in enumerate(layers)}

    def sources(layer: Layer) -> tuple[int, ...]:
        """Looks through the reshapes and joins that the memory plan has made free."""
        found, pending = set(), list(layer.inputs)
        while pending:
            if (producer := pending.pop().producer) in positions:
                found.add(positions[producer])
            elif producer:
                pending += producer.inputs
        return tuple(sorted(found))

    return [
        StepNote(
            layer.name,
            layer.descriptor.kind,
            layer.backend,
            kernel,
            guid,
            layer.output.dtype,
            layer.output.shape,
            sources(layer),
            multiply_adds(layer),
            bool(layer.inputs) and layer.inputs[0].dtype.kind == "f",
            *moved_bytes(layer),
        )
        for layer, kernel, guid in zip(layers, kernels, guids)
    ]


def output_specs(network: Network) -> list[OutputSpec]:
    return [OutputSpec(name, y.dtype, y.shape) for name, y in network.outputs.items()]


def variable_specs(network: Network) -> list[VariableSpec]:
    return [VariableSpec(name, x.initial, x.next is not None) for name, x in network.variables.items()]


def bytes_held(network: Network, layers: Sequence[Layer]) -> int:
    """By the constants, and by one run outside its arena."""
    tensors = [x for layer in layers for x in layer.inputs if x.is_constant]
    tensors += *network.inputs.values(), *network.results, *(v.current for v in network.variables.values())
    return sum([x.info.nbytes for x in dict.fromkeys(tensors)])
