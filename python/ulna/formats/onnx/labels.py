"""Class labels that are strings. The model only picks among them, so it runs on their indices."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ulna.formats.onnx.schema import AttributeProto, GraphProto, NodeProto, TensorProto

_STRING_LABELS = "classlabels_strings"
#: The attribute that holds each classifier's labels when they are numbers.
_NUMBER_LABELS = {
    "ai.onnx.ml.LinearClassifier": "classlabels_ints",
    "ai.onnx.ml.SVMClassifier": "classlabels_ints",
    "ai.onnx.ml.TreeEnsembleClassifier": "classlabels_int64s",
}
#: These give elements of their first input, and never look at them. So does a Cast to strings.
_MOVERS = {"Flatten", "Gather", "Identity", "Reshape", "Squeeze", "Unsqueeze", "ai.onnx.ml.ArrayFeatureExtractor"}


def declare_labels_as_indices(graph: GraphProto) -> dict[str, tuple[str, ...]]:
    """Makes int64 of those outputs and all that leads to them, and returns the labels of each.

    If anything else is done with the strings, the graph stays as it is, for the reader to refuse.
    """
    outputs = [y for y in graph.output if y.type.tensor_type.elem_type == TensorProto.STRING]
    if not outputs:
        return {}
    stored = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if _kind(node) == "Constant" and node.output and (value := _attribute(node, "value")):
            stored[node.output[0]] = value.t
    constants = {name: tensor for name, tensor in stored.items() if _lists_strings(tensor)}
    classifiers = [
        (node, given)
        for node in graph.node
        if _kind(node) in _NUMBER_LABELS and node.output and (given := _attribute(node, _STRING_LABELS))
        if not _attribute(node, _NUMBER_LABELS[_kind(node)])
    ]
    labels = {name: tensor.string_data for name, tensor in constants.items()}
    labels |= {node.output[0]: given.strings for node, given in classifiers}
    if (movers := _follow(graph, labels)) is None or any(x.name in labels for x in graph.input):
        return {}
    if {y.name for y in graph.output if y.name in labels} != {y.name for y in outputs}:
        return {}

    for tensor in constants.values():
        tensor.data_type, tensor.int64_data = (
            TensorProto.INT64,
            np.arange(len(tensor.string_data), dtype=np.int64).tobytes(),
        )
    for node, given in classifiers:
        indices = tuple(range(len(given.strings)))
        _exchange(node, given, AttributeProto(name=_NUMBER_LABELS[_kind(node)], type=given.INTS, ints=indices))
    for node in movers:
        if _kind(node) == "Cast" and (to := _attribute(node, "to")):
            _exchange(node, to, AttributeProto(name="to", type=to.INT, i=TensorProto.INT64))
    for y in outputs:
        y.type.tensor_type.elem_type = TensorProto.INT64
    return {y.name: labels[y.name] for y in outputs}


def _exchange(node: NodeProto, old: AttributeProto, new: AttributeProto) -> None:
    """Other nodes may share the old one."""
    node.attribute = tuple(new if attribute is old else attribute for attribute in node.attribute)


def _lists_strings(tensor: TensorProto) -> bool:
    """Bytes beside the list would be read as the indices."""
    has_bytes = tensor.raw_data is not None or tensor.data_location == tensor.EXTERNAL
    return tensor.data_type == tensor.STRING and not has_bytes


def _follow(graph: GraphProto, labels: dict[str, tuple[str, ...]]) -> list[NodeProto] | None:
    """Adds the tensors that labels are moved into. Returns the nodes that move them, or None if others read them."""
    readers = defaultdict(list)
    for node in graph.node:
        for place, name in enumerate(_reads(node)):
            readers[name].append((node, place))
    movers, waiting = [], list(labels)
    while waiting:
        for node, place in readers.pop(name := waiting.pop(), ()):
            if place or not _moves(node):
                return None
            movers.append(node)
            labels[node.output[0]] = labels[name]
            waiting.append(node.output[0])
    return movers


def _moves(node: NodeProto) -> bool:
    if len(node.output) != 1:
        return False
    if _kind(node) == "Cast":
        return bool((to := _attribute(node, "to")) and to.i == TensorProto.STRING)
    return _kind(node) in _MOVERS or (_kind(node) == "Concat" and len(node.input) == 1)


def _reads(node: NodeProto) -> Iterator[str]:
    """Its inputs, and then the names that its subgraphs use."""
    yield from node.input
    for subgraph in (attribute.g for attribute in node.attribute):
        yield from (y.name for y in subgraph.output)
        for inner in subgraph.node:
            yield from _reads(inner)


def _kind(node: NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def _attribute(node: NodeProto, name: str) -> AttributeProto | None:
    return next((attribute for attribute in reversed(node.attribute) if attribute.name == name), None)
