"""Runs a graph in pieces, around a loop whose shapes change from trip to trip.

Unrolling such a loop would lower everything before it again on each trip. As a model of its own, with open sizes, its
body is traced once.
"""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ulna import _native
from ulna.core import limits
from ulna.core.records import NamedTuple, replace
from ulna.errors import InvalidArgumentError, StepsNeeded, require
from ulna.formats.onnx.graph import Graph, Node
from ulna.formats.onnx.operators.control_flow import branch, loop
from ulna.formats.onnx.operators.subnetworks import only_grows
from ulna.formats.onnx.scope import Scope, call_function
from ulna.formats.source import Lowering, Runner, Source
from ulna.graph.control_flow import limit_message
from ulna.graph.nodes import Tensor
from ulna.plans.descriptions import TensorSpec
from ulna.tensor import Array, DType

#: What a name stands for in a run: an array, a sequence of them, or an optional that is absent.
_Value: TypeAlias = Array | list[Array] | None
#: A value's element types: one, one for each item of a sequence, or none.
_Form: TypeAlias = DType | tuple[DType, ...] | None
#: Makes a model of a source.
_Load: TypeAlias = Callable[[Source], Runner]

# A sequence that changes its length has a new form on each trip.
_MOST_FORMS = 8
_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")


class _Loader(NamedTuple):
    #: The whole model, whose constants the pieces have.
    owner: Source
    load: _Load


def model_in_steps(owner: Source, graph: Graph, position: int, load: _Load) -> Runner:
    """For a model's main graph, in which the node at `position` holds the loop."""
    split = _Split(graph, position, _Loader(owner, load))

    def run(feed: Mapping[str, Array]) -> dict[str, Array]:
        results = dict(zip(graph.outputs, split.run([feed[name] for name in graph.inputs])))
        return {name: y for name, y in results.items() if isinstance(y, np.ndarray)}

    return run


def _items(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else () if value is None else (value,)


def _grouped(forms: Sequence[_Form], flat: Iterable[Any]) -> list[Any]:
    items = iter(flat)
    return [
        [next(items) for _ in form] if isinstance(form, tuple) else None if form is None else next(items)
        for form in forms
    ]


def _named(values: Sequence[Any], marker: Any) -> dict[str, Any]:
    """Tensors or arrays by their places among the values. A sequence, which may be empty, starts with `marker`."""
    named = {}
    for place, value in enumerate(values):
        if isinstance(value, list):
            named[f"{place} sequence"] = marker
        named.update((f"{place} item {index}", y) for index, y in enumerate(_items(value)))
    return named


def _values(named: Mapping[str, Array], count: int) -> list[_Value]:
    """The reverse of `_named`."""
    values: list[_Value] = [None] * count
    for name, y in named.items():
        place, role, *_ = name.split()
        if isinstance(sequence := values[int(place)], list):
            sequence.append(y)
        else:
            values[int(place)] = [] if role == "sequence" else y
    return values


class _Piece(Source):
    """A graph for inputs of one form and any shapes. A sequence is as many inputs or outputs as it has items."""

    def __init__(self, graph: Graph, forms: Sequence[_Form], owner: Source) -> None:
        self._graph, self._forms, self._owner = graph, forms, owner
        dtypes = [dtype for form in forms for dtype in _items(form)]
        self.inputs = [TensorSpec(str(index), None, dtype) for index, dtype in enumerate(dtypes)]
        self.outputs = []

    def release(self) -> None:
        self._owner.release()

    def build(self, builder: Lowering, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        scope = Scope(builder)
        named = _named(scope.run(self._graph, _grouped(self._forms, inputs.values())), scope.constant(False))
        return {name: scope.plain(y) for name, y in named.items()}

    def output_names(self, tensors: Mapping[str, Tensor]) -> list[str]:
        return list(tensors)

    def in_steps(self, request: StepsNeeded, outputs: Sequence[str] | None, load: _Load) -> Runner:
        split = _Split(self._graph, request.position, _Loader(self._owner, load))
        return lambda feed: _named(split.run(_grouped(self._forms, feed.values())), np.array(False))


class _Function:
    def __init__(self, graph: Graph, loader: _Loader) -> None:
        self.inputs, self._count = graph.inputs, len(graph.outputs)
        self._runner = functools.lru_cache(_MOST_FORMS)(lambda forms: loader.load(_Piece(graph, forms, loader.owner)))

    def __call__(self, arguments: Sequence[_Value]) -> list[_Value]:
        forms = tuple(
            tuple(x.dtype for x in value) if isinstance(value, list) else None if value is None else value.dtype
            for value in arguments
        )
        arrays = (x for value in arguments for x in _items(value))
        return _values(self._runner(forms)({str(index): x for index, x in enumerate(arrays)}), self._count)


def _subgraphs(node: Node) -> list[Graph]:
    return [value for value in node.attributes.values() if isinstance(value, Graph)]


def _draws(node: Node) -> bool:
    return node.op_type.startswith(_RANDOM) or any(_draws(inner) for graph in _subgraphs(node) for inner in graph.nodes)


class _Split:
    """The nodes before one that holds the loop, that node, and those after it."""

    def __init__(self, graph: Graph, position: int, loader: _Loader) -> None:
        self._graph, self._node, self._loader = graph, graph.nodes[position], loader
        # Weights and what is made of them alone go into every piece, where they can be folded and packed.
        self._constant = {"", *graph.constants}
        self._folded: list[Node] = []
        before = []
        for node in graph.nodes[:position]:
            if self._constant.issuperset(node.reads) and not _draws(node):
                self._folded.append(node)
                self._constant.update(node.outputs)
            else:
                before.append(node)

        later = graph.nodes[position + 1 :]
        made = {name for node in later for name in node.outputs}
        read = self._variable([*(name for node in later for name in node.reads), *graph.outputs])
        self._after = self._function(Graph(tuple(x for x in read if x not in made), graph.outputs, {}, later, ()))
        wanted = dict.fromkeys([*self._node.inputs, *self._variable(self._node.reads), *self._after.inputs])
        self._handed = tuple(name for name in wanted if name not in (*graph.inputs, *self._node.outputs, ""))
        self._bodies = {
            name: self._function(replace(x, inputs=(*x.inputs, *self._variable(x.captures))))
            for name, x in self._node.attributes.items()
            if isinstance(x, Graph)
        }
        self._before = self._function(Graph(graph.inputs, self._handed, {}, before, ()))

    def _variable(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for name in dict.fromkeys(names) if name not in self._constant)

    def _function(self, graph: Graph) -> _Function:
        """The constants that it reads are made in a scope of their own, since a subgraph's names may hide others."""
        own = {"", *graph.inputs, *graph.constants, *(name for node in graph.nodes for name in node.outputs)}
        read = dict.fromkeys([*(name for node in graph.nodes for name in node.reads), *graph.outputs])
        taken = tuple(name for name in read if name not in own and name in self._constant)
        if unknown := [name for name in read if name not in own and name not in self._constant]:
            raise InvalidArgumentError(f"the model has no tensor named {unknown[0]!r}")
        needed, folded = set(taken), []
        for node in reversed(self._folded):
            if not needed.isdisjoint(filter(None, node.outputs)):
                folded.append(node)
                needed.update(node.reads)
        constants = {name: value for name, value in self._graph.constants.items() if name in needed}
        maker = {"body": Graph((), taken, constants, folded[::-1], ())}
        call = replace(self._node, inputs=(), outputs=taken, lower=call_function, attributes=maker, reads=())
        return _Function(replace(graph, nodes=[call, *graph.nodes], captures=()), self._loader)

    def run(self, arguments: Sequence[_Value]) -> list[_Value]:
        node, values = self._node, {"": None, **dict(zip(self._graph.inputs, arguments))}
        if self._handed:
            values.update(zip(self._handed, self._before(arguments)))
        inputs = [values[name] for name in node.inputs]

        def call(name: str, passed: Sequence[_Value]) -> list[_Value]:
            body, count = self._bodies[name], len(node.attributes[name].inputs)
            return body([*passed, *[None] * (count - len(passed)), *(values[x] for x in body.inputs[count:])])

        if node.lower is loop:
            results = _loop(node, inputs, functools.partial(call, "body"))
        elif node.lower is branch:
            results = call("then_branch" if _number(inputs[0]) else "else_branch", ())
        else:
            results = call("body", inputs)
        require(not any(node.outputs[len(results) :]), f"{node}: it gives only {len(results)} output(s)")
        values.update((name, y) for name, y in zip(node.outputs, results) if name)
        return self._after([values[name] for name in self._after.inputs])


def _number(value: _Value) -> int:
    if not isinstance(value, np.ndarray) or value.size != 1 or not np.isfinite(value).all():
        raise InvalidArgumentError("expected a condition or a count to be a tensor of one finite element")
    return int(value.item())


def _loop(node: Node, inputs: Sequence[_Value], call: Callable[[Sequence[_Value]], list[_Value]]) -> list[_Value]:
    body: Graph = node.attributes["body"]
    (limit, goes_on), carried = [*inputs, None, None][:2], inputs[2:]
    most, count, trip_limit = np.inf if limit is None else _number(limit), len(carried), limits.TRIPS.value
    # The body is given these empty, so that its inputs keep one form.
    gathered = {
        index: list(value) for index, value in enumerate(carried) if isinstance(value, list) and only_grows(body, index)
    }
    rows: list[list[_Value]] = []
    while len(rows) < most and (goes_on is None or _number(goes_on)):
        require(len(rows) < trip_limit, f"{node}: {limit_message(trip_limit)}")
        _native.check_stop()
        passed = [[] if index in gathered else value for index, value in enumerate(carried)]
        goes_on, *results = call([np.array(len(rows), np.int64), np.array(True), *passed])
        carried = results[:count]
        rows.append(results[count:])
        for index, items in gathered.items():
            items += _items(carried[index])
    carried = [gathered.get(index, value) for index, value in enumerate(carried)]
    if not rows:
        infos = body.output_infos[1 + count :]
        return [*carried, *(np.zeros((0, *x.shape), x.dtype) if x else np.zeros(0, np.float32) for x in infos)]
    return [*carried, *(_stack(node, column) for column in zip(*rows))]


def _stack(node: Node, column: Sequence[_Value]) -> Array:
    arrays = [y for y in column if isinstance(y, np.ndarray)]
    is_even = len(arrays) == len(column) and len({(y.shape, y.dtype) for y in arrays}) == 1
    require(is_even, f"{node}: expected each trip to give a tensor of the same shape and type to be stacked")
    return np.stack(arrays)
