"""Applies the passes to the networks inside If and While layers."""

from collections.abc import Callable
from dataclasses import replace

from ulna.graph.builder import Builder
from ulna.graph.control_flow import If, While
from ulna.graph.network import Network


def simplify_branches(network: Builder, simplify: Callable[[Builder], None]) -> None:
    def simplified(inner: Network) -> Network:
        copy = Builder.copy_of(inner)
        simplify(copy)
        return copy

    for layer in network.layers:
        if type(layer.descriptor) in (If, While):
            inner = {name: simplified(n) for name, n in vars(layer.descriptor).items() if isinstance(n, Network)}
            layer.descriptor = replace(layer.descriptor, **inner)  # type: ignore[type-var]
