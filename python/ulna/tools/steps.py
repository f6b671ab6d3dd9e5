"""A loaded model as plain records: the steps that it runs and the memory that they use."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ulna.backends import Workload
from ulna.graph.memory_plan import Block
from ulna.graph.nodes import Layer
from ulna.runtime import LoadedNetwork


@dataclass(frozen=True)
class Step:
    """A layer as it runs, after fusion."""

    name: str
    kind: str
    backend: str
    #: The first output's type and shape.
    output: str
    #: The positions of the earlier steps that it reads from.
    sources: tuple[int, ...]
    kernel: str = ""
    multiply_adds: int = 0


def planned(networks: Sequence[LoadedNetwork]) -> Iterator[tuple[Layer, Workload]]:
    for network in networks:
        yield from zip(network.memory_plan.layers, network.workloads)


def steps_of(networks: Sequence[LoadedNetwork]) -> list[Step]:
    positions = {layer: position for position, (layer, _) in enumerate(planned(networks))}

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
        Step(
            layer.name,
            layer.descriptor.kind,
            layer.backend,
            f"{layer.output.dtype}{list(layer.output.shape)}",
            sources(layer),
            getattr(workload, "kernel", ""),
            layer.descriptor.multiply_adds(layer.input_infos, layer.output_infos),
        )
        for layer, workload in planned(networks)
    ]


def blocks_of(networks: Sequence[LoadedNetwork]) -> list[Block]:
    """The arena's blocks, with lifetimes counted in steps of the whole model."""
    blocks, start = [], 0
    for network in networks:
        blocks += [replace(b, first=b.first + start, last=b.last + start) for b in network.memory_plan.blocks]
        start += len(network.workloads)
    return blocks
