"""Local rewrites, and the single walk that applies any number of them."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ulna.core.records import frozen
from ulna.graph.builder import Builder
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import BinaryOperation, ElementwiseBinary

#: Takes a layer and its descriptor. Returns a tensor equal to the layer's output, or None having added nothing.
Replacement: TypeAlias = Callable[[Builder, Layer, Any], Tensor | None]


@frozen
class Rewrite:
    kinds: frozenset[type | BinaryOperation]
    replacement: Replacement
    rounds: bool = False


def _fitting(rewrites: Sequence[Rewrite], kind: type | BinaryOperation) -> list[Rewrite]:
    kinds = kind.__mro__ if isinstance(kind, type) else (kind, *ElementwiseBinary.__mro__)
    return [each for each in rewrites if not each.kinds.isdisjoint(kinds)]


def rewrite(*kinds: type | BinaryOperation, rounds: bool = False) -> Callable[[Replacement], Rewrite]:
    """Declares a rewrite for patterns that end in a layer of one of these kinds or operations.

    One that `rounds` floats in another way is not applied where their last bits decide something.
    """
    return lambda replacement: Rewrite(frozenset(kinds), replacement, rounds)


def apply_rewrites(network: Builder, rewrites: Sequence[Rewrite], decisive: set[Tensor] | None = None) -> None:
    """Visits producers first, new layers included, so a rewrite sees inputs that are already as simple as they get.

    `decisive` holds the tensors whose last bits must stay, and gains those that replace them.
    """
    decisive = set() if decisive is None else decisive
    pending = network.layers[::-1]
    known, by_kind = set(pending), dict[object, list[Rewrite]]()
    while pending:
        layer = pending.pop()
        descriptor = layer.descriptor
        kind = descriptor.operation if type(descriptor) is ElementwiseBinary else type(descriptor)
        if (fitting := by_kind.get(kind)) is None:
            fitting = by_kind[kind] = _fitting(rewrites, kind)
        if not fitting or layer.output.producer is not layer:
            continue
        network.context = layer.name
        decides = layer.output in decisive
        for each in fitting:
            if not (decides and each.rounds) and (new := each.replacement(network, layer, descriptor)):
                if added := _added_layers(new, known):
                    new.name = layer.output.name
                if decides:
                    decisive.update((new, *(part.output for part in added)))
                network.replace(layer.output, new)
                pending += reversed(added)
                break
    network.context = ""


def _added_layers(tensor: Tensor, known: set[Layer]) -> list[Layer]:
    """The layers behind `tensor` that were not yet `known`, producers first."""
    added: list[Layer] = []
    stack = [(tensor.producer, False)]
    while stack:
        layer, inputs_done = stack.pop()
        if layer and inputs_done:
            added.append(layer)
        elif layer and layer not in known:
            known.add(layer)
            stack.append((layer, True))
            stack += [(x.producer, False) for x in layer.inputs if x.producer and x.producer not in known]
    return added
