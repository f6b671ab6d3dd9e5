"""Plans with one or two numbers at their limits, given straight to a Session. Native code must run or refuse them."""

import os
import resource
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np

import ulna
from conformance.cases import CASES, WEIGHTED
from conformance.draft import Draft
from conformance.graphs import BLOCKS, grow
from fuzzing import values
from fuzzing.campaign import RAN, REFUSED
from shapes.test_plans import WORK
from ulna import _native
from ulna.backends import LoadContext
from ulna.compiler import Tracer
from ulna.core.machine import Target, supported_isas
from ulna.formats import parse
from ulna.formats.source import Source
from ulna.graph.builder import Builder
from ulna.plans.descriptions import TensorSpec
from ulna.plans.specs import Register
from ulna.plans.state import State
from ulna.plans.variants import Variants

# Tracing takes far longer than binding and running.
MUTANTS_OF_A_PLAN = 20
_MOST_NEW_BYTES = 100 << 20
_LAYER_CASES = [(case, kind) for case, kinds in CASES.items() for kind in kinds]
_TYPES = [np.dtype(name) for name in ("bool", "int8", "uint8", "int16", "int32", "int64", "float16", "float32")]
# A plan cannot lift its own limit, and Python's notes are not native code's business.
_KEPT = ("memory_limit", "notes", "label", "name", "variables")


class NetworkSource(Source):
    def __init__(self, network):
        self._network = network
        self.inputs = [TensorSpec(name, x.shape, x.dtype, x.quantization) for name, x in network.inputs.items()]

    def build(self, builder, inputs):
        raise NotImplementedError

    def lower(self, shapes, known_values=(), outputs=None):
        return Builder.copy_of(self._network)


def _subject(random, seeds):
    """A source and its feeds: one tuned layer, a graph of them, any operator, or a model with open sizes."""
    match random.randrange(4):
        case 0:
            case, kind = random.choice(_LAYER_CASES)
            draft = Draft(random, kind)
            draft.output(case(draft))
        case 1:
            draft = Draft(random, random.choice(WEIGHTED))
            grow(draft, (1, draft.between(6, 20), draft.between(1, 12), draft.channels(20)), BLOCKS, 4)
        case 2:
            data, feed = random.choice(seeds)
            return parse(data, None), [feed]
        case _:
            model, feeds, _ = random.choice(list(WORK.values()))
            return parse(model.SerializeToString(), None), random.choices(feeds[:3], k=2)
    return NetworkSource(draft.network), [draft.inputs]


class Leaf(NamedTuple):
    #: The keys that lead to it from the variant.
    path: tuple
    value: Any


def _children(node):
    if hasattr(node, "_fields"):
        return [(name, getattr(node, name)) for name in node._fields if name not in _KEPT]
    return node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list | tuple) else ()


def _leaves(node, path=()):
    is_numbers = isinstance(node, list | tuple) and all(isinstance(item, int | Register) for item in node)
    if (is_numbers and not hasattr(node, "_fields")) or isinstance(
        node, int | float | Register | np.ndarray | np.dtype
    ):
        yield Leaf(path, node)
    if not isinstance(node, np.ndarray):
        for key, child in _children(node):
            yield from _leaves(child, (*path, key))


def _replaced(node, path, value):
    if not path:
        return value
    key, rest = path[0], path[1:]
    if hasattr(node, "_fields"):
        return node._replace(**{key: _replaced(getattr(node, key), rest, value)})
    changed = dict(node) if isinstance(node, dict) else list(node)
    changed[key] = _replaced(node[key], rest, value)
    return tuple(changed) if isinstance(node, tuple) else changed


def _changed(random, old):
    match old:
        case bool():
            return not old
        case int():
            return values.integer(random, old, 64)
        case Register():
            return random.choice([Register(values.integer(random, old.index)), values.integer(random, 1, 64)])
        case float():
            return values.real(random)
        case np.dtype():
            return random.choice(_TYPES)
        case np.ndarray():
            shorter = old.ravel()[: random.choice([0, old.size // 2, old.size - 1])].copy()
            return shorter if random.random() < 0.3 else values.array(random, old)
    is_ours = all(isinstance(item, int | Register) for item in old) and old
    return values.sequence(random, old, lambda item: _changed(random, item)) if is_ours else old


def mutate(random, variant):
    leaves = list(_leaves(variant))
    arguments = [leaf for leaf in leaves if "alternatives" in leaf.path]
    # Deepest first, so that a list is not shortened under a path into it.
    chosen = random.choices(arguments if arguments and random.random() < 0.7 else leaves, k=random.choice([1, 1, 2]))
    for leaf in sorted(chosen, key=lambda leaf: -len(leaf.path)):
        variant = _replaced(variant, leaf.path, _changed(random, leaf.value))
    return variant


class Replay:
    """Stands in for a Tracer, with the variants that one has made."""

    declined_late = False

    def __init__(self, tracer):
        self._tracer, self.variants, self.mutant = tracer, {}, None

    def release(self):
        pass

    def trace(self, values, earlier, assumes_finite):
        key = len(earlier), assumes_finite
        if self.mutant is None:
            self.variants[key] = self._tracer.trace(values, earlier, assumes_finite)
        elif key not in self.variants:
            raise ulna.InvalidArgumentError("the plan has no such stage")
        return (self.mutant or {}).get(key, self.variants[key])


def cap_memory():
    """A step makes its tables before its operands are checked, so a huge size is refused only by the allocator."""
    if "libasan" in os.environ.get("LD_PRELOAD", ""):
        return  # it has a cap of its own
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + _MOST_NEW_BYTES, resource.RLIM_INFINITY))


def attempt(seeds, number):
    """Whether any of a plan's mutants ran."""
    cap_memory()
    random = Random(number)
    source, feeds = _subject(random, seeds)
    cache = random.choice([1 << 10, 1 << 13, 1 << 19])
    target = Target(random.choice(supported_isas()), random.choice([1, 2]), cache, 6 * cache, 1e-3, 1e-3)
    context = LoadContext(target.threads)
    context.isa = target.isa
    replay = Replay(Tracer(source, source.inputs, None, context))
    types = {spec.name: spec.dtype for spec in source.inputs}

    def runs():
        session = _native.Session(target, types, Variants(lambda: replay, State()))
        with suppress(ulna.Error):
            return all(session.run(feed) is not None for feed in feeds)
        return False

    if not runs():
        return REFUSED
    outcomes = []
    for _ in range(MUTANTS_OF_A_PLAN):
        key = random.choice(list(replay.variants))
        replay.mutant = {key: mutate(random, replay.variants[key])}
        outcomes.append(runs())
    return RAN if any(outcomes) else REFUSED
