"""The outputs that ZipMap makes: for each row, a map from class to score. Ulna gives the rows as they are."""

from ulna.formats.onnx.schema import Dimension, GraphProto, TensorProto, TensorShapeProto, TensorType, TypeProto


def declare_maps_as_rows(graph: GraphProto) -> dict[str, tuple[int | str, ...]]:
    """Changes the declared types of those outputs, and returns the keys of each."""
    producers = {name: node for node in graph.node if node.op_type == "ZipMap" for name in node.output}
    keys: dict[str, tuple[int | str, ...]] = {}
    for y in graph.output:
        if (node := producers.get(y.name)) and node.domain == "ai.onnx.ml":
            labels: list[int | str] = []
            for attribute in node.attribute:
                labels += attribute.ints + attribute.strings
            keys[y.name] = tuple(labels)
            shape = TensorShapeProto(dim=(Dimension(), Dimension(dim_value=len(labels))))
            y.type = TypeProto(tensor_type=TensorType(elem_type=TensorProto.FLOAT, shape=shape))
    return keys
