"""CpuAcc's rules, in order. The first that takes a layer wins."""

import functools
import importlib
from collections.abc import Iterator

from ulna.backends.cpu.rules import Rule
from ulna.layers import Descriptor

# By the module that defines a layer, those that have its rules. Within one, rules are in the order in which they are
# written. A module is imported only when those before it have not taken a layer, so the commonest come first.
_MODULES = {
    "activation": "tuned.elementwise tuned.halves general.doubles general.elementwise",
    "attention": "tuned.attention",
    "blocks": "tuned.blocks",
    "channel_norms": "tuned.reduction tuned.composed tuned.halves",
    "conversion": "tuned.elementwise general.elementwise tuned.movement tuned.dynamic tuned.halves",
    "convolution": "tuned.weighted",
    "elementwise": "tuned.elementwise tuned.halves general.elementwise",
    "fused": "tuned.weighted",
    "indexing": "tuned.movement general.indexed",
    "movement": "tuned.movement",
    "pooling": "tuned.pooling tuned.composed tuned.halves",
    "random": "general.sources",
    "reduction": "tuned.reduction tuned.composed tuned.halves general.doubles general.elementwise",
    "resize": "tuned.pooling tuned.halves",
    "scatter": "general.indexed",
    "sizes": "general.sources",
    "weighted": "tuned.weighted tuned.transposed tuned.composed tuned.halves tuned.matmul general.products",
}
# These have all of their rules in the general module of the same name.
_APART = "classical", "control_flow", "detection", "recurrent", "sampling", "searching", "spectral"
_MODULES |= {family: f"general.{family}" for family in _APART}


def rules_for(kind: type[Descriptor]) -> Iterator[Rule[Descriptor]]:
    for module in _modules_for(kind.__module__):
        yield from _by_kind(module).get(kind, ())


@functools.cache
def _modules_for(home: str) -> list[str]:
    """Most of the layers that only CpuAcc has have their rules beside them."""
    own = [home] if home.startswith("ulna.backends.cpu.") else []
    return own + [f"ulna.backends.cpu.{name}" for name in _MODULES.get(home.rpartition(".")[2], "").split()]


@functools.cache
def _by_kind(module: str) -> dict[type[Descriptor], list[Rule[Descriptor]]]:
    rules: dict[type[Descriptor], list[Rule[Descriptor]]] = {}
    for rule in (value for value in vars(importlib.import_module(module)).values() if isinstance(value, Rule)):
        for kind in rule.kinds:
            rules.setdefault(kind, []).append(rule)
    return rules
