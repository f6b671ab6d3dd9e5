"""Categories and class labels that are strings. A model only moves and compares them, so it runs on their indices."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set

import numpy as np

from ulna.core.records import NamedTuple
from ulna.formats.onnx.schema import AttributeProto, GraphProto, NodeProto, TensorProto


class _Spelling(NamedTuple):
    """The two names of an attribute that lists what a node's first input or output may hold."""

    strings: str
    numbers: str
    is_output: bool


_ML = "ai.onnx.ml."
_SPELLINGS = {
    f"{_ML}LabelEncoder": (
        _Spelling("keys_strings", "keys_int64s", False),
        _Spelling("keys_tensor", "keys_int64s", False),
        _Spelling("values_strings", "values_int64s", True),
        _Spelling("values_tensor", "values_int64s", True),
    ),
    f"{_ML}LinearClassifier": (_Spelling("classlabels_strings", "classlabels_ints", True),),
    f"{_ML}OneHotEncoder": (_Spelling("cats_strings", "cats_int64s", False),),
    f"{_ML}SVMClassifier": (_Spelling("classlabels_strings", "classlabels_ints", True),),
    f"{_ML}TreeEnsembleClassifier": (_Spelling("classlabels_strings", "classlabels_int64s", True),),
    "TfIdfVectorizer": (_Spelling("pool_strings", "pool_int64s", False),),
}
_MOVERS = "Compress Expand Flatten Gather GatherElements GatherND Identity Reshape Slice Split Squeeze Tile Transpose"
#: These give elements of those inputs, and never look at them. So does a Cast to strings.
_MOVED = {
    **dict.fromkeys([*_MOVERS.split(), "Unsqueeze", f"{_ML}ArrayFeatureExtractor"], slice(1)),
    "Concat": slice(None),
    "Where": slice(1, 3),
}
#: These may read strings too, and give none.
_INSPECTORS = {"Equal", "Shape", "Size"}
_UNSTATED_DEFAULT = "_Unused"


class _List(NamedTuple):
    """Strings that a node has in an attribute."""

    node: NodeProto
    attribute: AttributeProto
    spelling: _Spelling

    @property
    def tensor(self) -> str:
        return (self.node.output if self.spelling.is_output else self.node.input)[0]

    @property
    def strings(self) -> tuple[str, ...]:
        return self.attribute.strings or self.attribute.t.string_data

    @property
    def default(self) -> tuple[str, ...]:
        """What a LabelEncoder gives for any other key."""
        if not (self.spelling.is_output and _kind(self.node) == f"{_ML}LabelEncoder"):
            return ()
        if (given := _attribute(self.node, "default_tensor")) and given.t.string_data:
            return given.t.string_data[:1]
        return (given.s if (given := _attribute(self.node, "default_string")) else _UNSTATED_DEFAULT,)


def declare_strings_as_indices(graph: GraphProto) -> dict[str, tuple[str, ...]]:
    """Makes int64 of all tensors of strings, and returns the vocabulary of each input and output that was one.

    Tensors that exchange or compare elements share a vocabulary. If anything else is done with strings, the graph stays
    as it is, for the reader to refuse.
    """
    declared = {x: x.name for x in (*graph.input, *graph.output) if x.type.tensor_type.elem_type == TensorProto.STRING}
    constants, lists = _constants(graph), [*_lists(graph)]
    given = {x.name for x in graph.input if x in declared}
    given |= constants.keys() | {each.tensor for each in lists if each.spelling.is_output}
    indices = _shared_indices(graph, [*given, *(each.tensor for each in lists)])
    if any((x.name in indices) != (x in declared) for x in (*graph.input, *graph.output)):
        return {}
    if any(x.name in constants for x in graph.input) or not _are_only_moved(graph, indices.keys(), given, lists):
        return {}

    def entered(tensor: str, strings: Sequence[str]) -> tuple[int, ...]:
        known = indices[tensor]
        return tuple([known.setdefault(string, len(known)) for string in strings])

    for each in lists:
        name, numbers = each.spelling.numbers, entered(each.tensor, each.strings)
        _put(each.node, AttributeProto(name=name, type=AttributeProto.INTS, ints=numbers), each.attribute)
        for number in entered(each.tensor, each.default):
            stated = (_attribute(each.node, f"default_{kind}") for kind in ("string", "tensor"))
            _put(each.node, _integer("default_int64", number), *stated)
    for name, tensor in constants.items():
        tensor.data_type = TensorProto.INT64
        tensor.int64_data = np.array(entered(name, tensor.string_data), "<i8").tobytes()
    for node in graph.node:
        if _kind(node) == "Cast" and indices.keys() & node.output:
            _put(node, _integer("to", TensorProto.INT64))
    for x in declared:
        x.type.tensor_type.elem_type = TensorProto.INT64
    distinct = {id(known): known for known in indices.values()}
    vocabularies = {key: tuple(known) for key, known in distinct.items()}
    return {name: vocabularies[id(indices[name])] for name in declared.values()}


def _constants(graph: GraphProto) -> dict[str, TensorProto]:
    stored = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if _kind(node) == "Constant" and node.output and (value := _attribute(node, "value")):
            stored[node.output[0]] = value.t
    return {name: tensor for name, tensor in stored.items() if _lists_strings(tensor)}


def _lists_strings(tensor: TensorProto) -> bool:
    """Bytes beside the list would be read as the indices."""
    has_bytes = tensor.raw_data is not None or tensor.data_location == tensor.EXTERNAL
    return tensor.data_type == tensor.STRING and not has_bytes


def _lists(graph: GraphProto) -> Iterator[_List]:
    """Not one that the node has in a second form too, as `values_floats` beside `values_strings`."""
    for node in graph.node:
        for spelling in _SPELLINGS.get(_kind(node), ()) if node.input and node.output else ():
            forms = [x for x in node.attribute if x.name.partition("_")[0] == spelling.strings.partition("_")[0]]
            if [x.name for x in forms] == [spelling.strings] and (forms[0].strings or _lists_strings(forms[0].t)):
                yield _List(node, forms[0], spelling)


def _shared_indices(graph: GraphProto, strings: Iterable[str]) -> dict[str, dict[str, int]]:
    """An empty dict for each of these tensors. It is also that of all whose elements may meet theirs."""
    neighbours = defaultdict(list)
    for node in graph.node:
        moved = node.input[_moved(node)]
        names = node.input if _kind(node) == "Equal" else (*moved, *node.output) if moved else ()
        for a, b in itertools.pairwise(filter(None, names)):
            neighbours[a].append(b)
            neighbours[b].append(a)
    indices: dict[str, dict[str, int]] = {}
    for first in strings:
        shared, waiting = indices.get(first, {}), [first]
        while waiting:
            indices[name := waiting.pop()] = shared
            waiting += neighbours.pop(name, ())
    return indices


def _are_only_moved(graph: GraphProto, strings: Set[str], given: Set[str], lists: Sequence[_List]) -> bool:
    """Whether all of `strings` come from those that are `given`, and nothing would take them for numbers."""
    written = set(given)
    looking_up = {each.node for each in lists if not each.spelling.is_output}
    for node in graph.node:
        if _kind(node) in _INSPECTORS:
            continue
        if node.input[moved := _moved(node)]:
            written.update(node.output)
        inputs = [*node.input]
        del inputs[slice(1) if node in looking_up else moved]
        if not strings.isdisjoint((*inputs, *_used_in_subgraphs(node))):
            return False
    return strings <= written


def _moved(node: NodeProto) -> slice:
    is_cast = _kind(node) == "Cast" and (to := _attribute(node, "to")) and to.i == TensorProto.STRING
    return slice(1) if is_cast else _MOVED.get(_kind(node), slice(0))


def _used_in_subgraphs(node: NodeProto) -> Iterator[str]:
    for subgraph in (attribute.g for attribute in node.attribute):
        yield from (y.name for y in subgraph.output)
        for inner in subgraph.node:
            yield from (*inner.input, *_used_in_subgraphs(inner))


def _kind(node: NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def _attribute(node: NodeProto, name: str) -> AttributeProto | None:
    return next((attribute for attribute in reversed(node.attribute) if attribute.name == name), None)


def _integer(name: str, value: int) -> AttributeProto:
    return AttributeProto(name=name, type=AttributeProto.INT, i=value)


def _put(node: NodeProto, new: AttributeProto, *replaced: AttributeProto | None) -> None:
    """Other nodes may share the old attributes, so none is changed."""
    node.attribute = (*(old for old in node.attribute if old.name != new.name and old not in replaced), new)
