"""Applies the passes to the networks inside If and While layers."""

from collections.abc import Callable

from ulna.core.records import replace
from ulna.graph.builder import Builder
from ulna.graph.control_flow import If, While
from ulna.graph.network import Network
from ulna.graph.nodes import Tensor


def simplify_branches(network: Builder, simplify: Callable[[Builder, bool], None], decisive: set[Tensor]) -> None:
    def simplified(inner: Network, results_decide: bool) -> Network:
        copy = Builder.copy_of(inner)
        simplify(copy, results_decide)
        return copy

    for layer in network.layers:
        if type(layer.descriptor) in (If, While):
            # A loop's results are read by its condition and by its next trip.
            decide = type(layer.descriptor) is While or not decisive.isdisjoint(layer.outputs)
            fields = vars(layer.descriptor).items()
            inner = {name: simplified(n, decide) for name, n in fields if isinstance(n, Network)}
            layer.descriptor = replace(layer.descriptor, **inner)  # type: ignore[type-var]
