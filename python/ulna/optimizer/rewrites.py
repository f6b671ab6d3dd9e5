"""Local rewrites, and the single walk that applies any number of them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ulna._native import new_ancestors, producer_kinds
from ulna.core.records import frozen
from ulna.graph.builder import Builder
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import BinaryOperation, ElementwiseBinary

#: Takes a layer and its descriptor. Returns a tensor equal to the layer's output, or None having added nothing.
Replacement: TypeAlias = Callable[[Builder, Layer, Any], Tensor | None]


_Kind: TypeAlias = type | BinaryOperation


@frozen(eq=False)
class Rewrite:
    kinds: frozenset[_Kind]
    after: tuple[type, ...]
    replacement: Replacement
    rounds: bool

    def follows(self, producers: frozenset[type]) -> bool:
        return not self.after or any(issubclass(producer, self.after) for producer in producers)


def rewrite(*kinds: _Kind, after: tuple[type, ...] = (), rounds: bool = False) -> Callable[[Replacement], Rewrite]:
    """Declares a rewrite for patterns that end in a layer of one of these kinds or operations.

    With `after`, it is only tried where a layer of one of those kinds computes an input. One that `rounds` floats in
    another way is not applied where their last bits decide something.
    """
    return lambda replacement: Rewrite(frozenset(kinds), after, replacement, rounds)


class _Index(dict[tuple[_Kind, frozenset[type]], list[Rewrite]]):
    """The rewrites to try, by the kind of a layer and those of its producers."""

    def __init__(self, rewrites: Sequence[Rewrite]) -> None:
        self._rewrites = rewrites

    def __missing__(self, key: tuple[_Kind, frozenset[type]]) -> list[Rewrite]:
        kind, producers = key
        kinds = kind.__mro__ if isinstance(kind, type) else (kind, *ElementwiseBinary.__mro__)
        self[key] = [each for each in self._rewrites if not each.kinds.isdisjoint(kinds) and each.follows(producers)]
        return self[key]


_index_of = functools.cache(_Index)


def apply_rewrites(network: Builder, rewrites: Sequence[Rewrite], decisive: set[Tensor] | None = None) -> None:
    """Visits producers first, new layers included, so a rewrite sees inputs that are already as simple as they get.

    `decisive` holds the tensors whose last bits must stay, and gains those that replace them.
    """
    decisive = set() if decisive is None else decisive
    pending = network.layers[::-1]
    known, index = set(pending), _index_of(tuple(rewrites))
    while pending:
        layer = pending.pop()
        descriptor = layer.descriptor
        kind = descriptor.operation if type(descriptor) is ElementwiseBinary else type(descriptor)
        if not (fitting := index[kind, producer_kinds(layer)]) or (y := layer.output).producer is not layer:
            continue
        network.context = layer.name
        decides = y in decisive
        for each in fitting:
            if not (decides and each.rounds) and (new := each.replacement(network, layer, descriptor)):
                if added := new_ancestors([new], known):
                    new.name = y.name
                if decides:
                    decisive.update((new, *(part.output for part in added)))
                network.replace(y, new)
                pending += reversed(added)
                break
    network.context = ""
