"""Turns protobuf messages into Graphs, and refuses all that is unsupported in one message."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ulna.core import limits
from ulna.core.records import frozen, replace
from ulna.core.streams import Stream
from ulna.errors import ModelError, UnsupportedError
from ulna.formats.onnx import table
from ulna.formats.onnx.graph import Graph, Node
from ulna.formats.onnx.operators import find
from ulna.formats.onnx.schema import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    SparseTensorProto,
    TensorProto,
    ValueInfoProto,
)
from ulna.formats.onnx.scope import call_function
from ulna.formats.onnx.storage import Storage
from ulna.formats.onnx.tensors import (
    WIDENED,
    element_type,
    external_bytes,
    plain_constant,
    read_only,
    read_sparse_tensor,
    read_tensor,
    stored_tensor,
    type_name,
)
from ulna.graph.nodes import Tensor
from ulna.tensor import Array, TensorInfo, plain_info

# The only operators whose results do not change when a constant input is read into a wider type.
_WIDENING_READERS = {"Cast", "DequantizeLinear", "com.microsoft.DequantizeLinear", "com.microsoft.GatherBlockQuantized"}
_CONSTANT_TYPES = {"value_float": "f4", "value_floats": "f4", "value_int": "i8", "value_ints": "i8"}
_CONSTANT_VALUES = {"value", "sparse_value", "value_string", "value_strings", *_CONSTANT_TYPES}
_A = AttributeProto
_NUMBERS = {_A.INT: "i", _A.INTS: "ints", _A.FLOAT: "f", _A.FLOATS: "floats"}
#: Where an attribute of each of these types has its value.
_PLAIN_FIELDS = {**_NUMBERS, _A.STRING: "s", _A.STRINGS: "strings"}
_NO_NAMES: frozenset[str] = frozenset()
_NO_ARGUMENTS: Mapping[str, AttributeProto] = {}
_PLACEHOLDER = read_only(np.zeros(()))


def declared_shape(value_info: ValueInfoProto) -> tuple[int | None, ...] | None:
    """Some exporters write -1 for an open dimension."""
    if (shape := value_info.type.tensor_type.shape) is None:
        return None
    return tuple(None if dim.dim_value is None or dim.dim_value < 0 else dim.dim_value for dim in shape.dim)


def _declared_info(value_info: ValueInfoProto) -> TensorInfo | None:
    shape = declared_shape(value_info)
    try:
        dtype = element_type(value_info.type.tensor_type.elem_type)
    except UnsupportedError:
        return None
    return None if shape is None else TensorInfo([size or 0 for size in shape], dtype)


def _opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry): entry.version for entry in imports}


def _domain(proto: NodeProto | FunctionProto | OperatorSetIdProto) -> str:
    return "" if proto.domain == "ai.onnx" else proto.domain


def _inputs(node: NodeProto, absent: frozenset[str]) -> tuple[str, ...]:
    """Without any gaps at the end."""
    names = tuple("" if name in absent else name for name in node.input) if absent else node.input
    while names and not names[-1]:
        names = names[:-1]
    return names


@frozen
class _Context:
    """What a graph inherits from the model, or from the function call that it is in."""

    opsets: Mapping[str, int]
    arguments: Mapping[str, AttributeProto] = _NO_ARGUMENTS
    prefix: str = ""
    depth: int = 0
    #: The function's inputs that the call leaves out.
    absent: frozenset[str] = frozenset()


class Reader:
    def __init__(self, model: ModelProto, storage: Storage) -> None:
        self._model = model
        self._storage = storage
        self._functions = {(_domain(f), f.name, f.overload): f for f in model.functions}
        self._function_nodes = 0
        self._stream_numbers = itertools.count()
        #: Of the nodes read so far, those in subgraphs and functions too.
        self.op_types: set[str] = set()
        self._widened: dict[str, str] = {}
        self._refusals: dict[str, list[str]] = defaultdict(list)

    def refuse(self, what: str, where: str) -> None:
        self._refusals[what].append(where)

    def read(self) -> Graph:
        """The main graph. Raises whatever has been refused."""
        opsets = _opsets(self._model.opset_import) or {"": 1}
        if opsets.get("", 0) > table.NEWEST_OPSET:
            self.refuse(f"opset {opsets['']}", f"the newest known is {table.NEWEST_OPSET}")
        self._storage.expect(sum([external_bytes(x) for x in self._model.graph.initializer if x.data_location]))
        graph = self._graph(self._model.graph, _Context(opsets))
        self._storage.end_reading()
        if self._refusals:
            lines = (
                f"\n  {what} ({places[0]}{f' and {len(places) - 1} more' if places[1:] else ''})"
                for what, places in self._refusals.items()
            )
            raise UnsupportedError("the model needs what Ulna does not support:" + "".join(lines))
        if "" in graph.outputs or "" in graph.inputs:
            raise ModelError("an input or output of the model has no name")
        if graph.captures:
            raise ModelError(f"tensor {graph.captures[0]!r} is used, but no input, initializer or node gives it")
        if not graph.outputs:
            raise ModelError("the model has no outputs")
        return graph

    def _graph(self, proto: GraphProto, context: _Context) -> Graph:
        constants = {tensor.name: self._initializer(tensor) for tensor in proto.initializer}
        for sparse in proto.sparse_initializer:
            constants[sparse.values.name] = _as_constant(sparse.values.name, self._tensor(sparse.values.name, sparse))
        inputs = tuple(x.name for x in proto.input if x.name not in constants)
        graph = self._body(inputs, tuple(y.name for y in proto.output), constants, proto.node, context)
        return replace(graph, output_infos=tuple(map(_declared_info, proto.output)))

    def _initializer(self, proto: TensorProto) -> Tensor:
        if constant := plain_constant(proto, proto.name, self._storage):
            return constant
        if stored := stored_tensor(proto, self._storage):
            return stored.tensor(proto.name)
        return _as_constant(proto.name, self._tensor(proto.name, proto))

    def _body(
        self,
        inputs: tuple[str, ...],
        outputs: tuple[str, ...],
        constants: dict[str, Tensor],
        protos: Sequence[NodeProto],
        context: _Context,
    ) -> Graph:
        if context.depth > limits.NESTING.value:
            raise limits.NESTING.exceeded("the nesting of subgraphs and functions")
        nodes, defined = [], [*inputs, *constants]
        # Most nodes repeat an earlier one but for their names, and need no second check.
        models: dict[tuple[Any, ...], Node] = {}
        for proto in protos:
            defined += proto.output
            name = context.prefix + (proto.name or "".join(proto.output[:1]))
            form = proto.op_type, proto.domain, proto.attribute, len(proto.output), *map(bool, proto.input)
            if (model := models.get(form)) and not (self._widened or self._refusals):
                nodes.append(model.renamed(name, proto.input[: len(model.inputs)], proto.output))
                continue
            try:
                if proto.op_type == "Constant" and not _domain(proto):
                    constant = self._constant(proto, context)
                    constants[constant.name] = constant
                    continue
                nodes.append(node := self._node(proto, name, context))
                if not context.absent and _is_repeatable(node):
                    models[form] = node
            except ModelError as error:
                raise ModelError(f"{proto.op_type!r} node {name!r}: {error}") from None
        for name in self._widened.keys() & outputs:
            self.refuse(f"element type {self._widened[name]}", f"output {name!r}")
        local = {"", *defined}
        if len(local) <= len(defined) - defined.count(""):
            name = next(name for name, count in Counter(defined).items() if name and count > 1)
            raise ModelError(f"tensor {name!r} is given a value twice")
        used = dict.fromkeys(itertools.chain(*[node.reads for node in nodes], outputs))
        captures = tuple(itertools.filterfalse(local.__contains__, used))
        return Graph(inputs, outputs, constants, _sorted(nodes), captures)

    def _tensor(self, name: str, proto: TensorProto | SparseTensorProto) -> Array:
        try:
            if isinstance(proto, SparseTensorProto):
                return read_sparse_tensor(proto, self._storage)
            if proto.data_type in WIDENED:
                self._widened[name] = type_name(proto.data_type)
            return read_tensor(proto, self._storage)
        except UnsupportedError as error:
            self.refuse(str(error), f"tensor {name!r}")
            return _PLACEHOLDER

    def _constant(self, proto: NodeProto, context: _Context) -> Tensor:
        # Tools leave their own marks on constants, and ONNX Runtime lets them.
        attributes = {key: value for key, value in _attributes(proto, context).items() if key in _CONSTANT_VALUES}
        if len(attributes) != 1 or len(proto.output) != 1:
            raise ModelError("expected one value and one output")
        ((kind, attribute),), (name,) = attributes.items(), proto.output
        value = _PLACEHOLDER
        if attribute.type in (attribute.TENSOR, attribute.SPARSE_TENSOR):
            if not attribute.sparse_tensor and (constant := plain_constant(attribute.t, name, self._storage)):
                return constant
            value = self._tensor(name, attribute.sparse_tensor or attribute.t)
        elif kind in _CONSTANT_TYPES and attribute.type in _NUMBERS:
            value = read_only(np.array(self._value(attribute, context)).astype(_CONSTANT_TYPES[kind]))
        else:
            self.refuse(f"Constant with attribute {kind!r}", f"tensor {name!r}")
        return _as_constant(name, value)

    def _node(self, proto: NodeProto, name: str, context: _Context) -> Node:
        domain, attributes = _domain(proto), _attributes(proto, context)
        op_type = repr(f"{domain}.{proto.op_type}" if domain else proto.op_type)[1:-1]  # it goes into messages
        inputs, outputs, opset = _inputs(proto, context.absent), proto.output, context.opsets.get(domain, 1)

        def refuse(what: str) -> None:
            self.refuse(f"{op_type} with {what}", f"node {name!r}")

        widened = frozenset(self._widened.keys() & inputs) if self._widened else _NO_NAMES
        for x in () if op_type in _WIDENING_READERS else widened:
            refuse(f"element type {self._widened[x]}")
        operator = find(op_type, opset)
        self.op_types.add(op_type)
        if operator is None and (function := self._functions.get((domain, proto.op_type, proto.overload))):
            body = self._function(function, inputs, attributes, replace(context, prefix=f"{name}/"))
            return Node(name, op_type, opset, inputs, outputs, call_function, {"body": body}, True, True, True, inputs)
        values, reads = {}, inputs
        for key, attribute in attributes.items():
            values[key] = self._value(attribute, context)
            if attribute.type == attribute.GRAPH:
                reads += values[key].captures
        if operator is None:
            version = f" of opset {opset}" if op_type in table.OPERATORS else ""
            self.refuse(f"operator {op_type!r}{version}", f"node {name!r}")
            return Node(name, op_type, opset, inputs, outputs, call_function, {}, True, True, True, inputs)

        try:
            operator.check_inputs(inputs)
        except UnsupportedError as error:
            refuse(str(error))
        if any(outputs[operator.most_outputs :]):
            refuse(f"{len(outputs)} outputs")
        arguments = operator.bind(values, refuse)
        if isinstance(stream := arguments.get("seed"), Stream):
            arguments["seed"] = replace(stream, number=next(self._stream_numbers))
        flags = operator.takes_any_value, operator.takes_quantized
        halves = operator.takes_halves or operator.takes_any_value
        return Node(name, op_type, opset, inputs, outputs, operator.lower, arguments, *flags, halves, reads, widened)

    def _function(
        self,
        function: FunctionProto,
        inputs: tuple[str, ...],
        attributes: Mapping[str, AttributeProto],
        caller: _Context,
    ) -> Graph:
        """The function's body, with this call's attributes in place."""
        self._function_nodes += len(function.node) + 1
        if self._function_nodes > limits.LAYERS.value:  # functions that call each other multiply
            raise limits.LAYERS.exceeded("expanding the model's functions")
        arguments = {default.name: default for default in function.attribute_proto} | dict(attributes)
        absent = frozenset(function.input) - {x for x, given in zip(function.input, inputs) if given}
        opsets = {**caller.opsets, **_opsets(function.opset_import)}
        context = _Context(opsets, arguments, caller.prefix, caller.depth + 1, absent)
        body = self._body(function.input, function.output, {}, function.node, context)
        if body.captures:
            raise ModelError(f"its function uses {body.captures[0]!r}, which nothing gives")
        return body

    def _value(self, attribute: AttributeProto, context: _Context) -> Any:
        if holder := _PLAIN_FIELDS.get(attribute.type):
            return getattr(attribute, holder)
        match attribute.type:
            case attribute.TENSOR:
                if attribute.t.data_type in WIDENED:
                    self.refuse(f"element type {type_name(attribute.t.data_type)}", f"attribute {attribute.name!r}")
                return self._tensor(attribute.t.name or attribute.name, attribute.t)
            case attribute.GRAPH:
                return self._graph(attribute.g, replace(context, depth=context.depth + 1))
        return None


def _is_repeatable(node: Node) -> bool:
    """A subgraph, a function's body and a random stream are each one node's own."""
    return len(node.outputs) == 1 and {Graph, Stream}.isdisjoint(map(type, node.attributes.values()))


def _attributes(node: NodeProto, context: _Context) -> dict[str, AttributeProto]:
    """A node's attributes, with references replaced by the arguments of the function call that it is in."""
    found = {}
    for own in node.attribute:
        if attribute := context.arguments.get(own.ref_attr_name) if own.ref_attr_name else own:
            found[own.name] = attribute
    return found


def _as_constant(name: str, value: Array) -> Tensor:
    return Tensor(name, plain_info(value.shape, value.dtype), value)


def _sorted(nodes: list[Node]) -> list[Node]:
    """The standard asks for sorted nodes, but tools that edit graphs do not all keep them so."""
    later: set[str] = set()
    for node in reversed(nodes):
        later.update(filter(None, node.outputs))
        if not later.isdisjoint(node.reads):
            break
    else:
        return nodes
    producers = {name: index for index, node in enumerate(nodes) for name in node.outputs if name}
    needs = {index: [producers[name] for name in node.reads if name in producers] for index, node in enumerate(nodes)}
    import graphlib

    try:
        return [nodes[index] for index in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        raise ModelError(f"{nodes[error.args[1][0]]} depends on its own output") from None
