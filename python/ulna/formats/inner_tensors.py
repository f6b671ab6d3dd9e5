"""What another engine needs to be told in order to show a model's inner tensors."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnx


def tflite_tensor_indices(data: bytes) -> dict[str, int]:
    """Those of the first subgraph, by the names that Ulna gives them."""
    from ulna.formats.tflite.container import Container

    return {name: index for index, name in enumerate(Container(data).tensors(0).names)}


def whole_onnx(data: bytes, folder: str | None) -> "onnx.ModelProto":
    """The model with its external data inside it."""
    import onnx

    model = onnx.load_model_from_string(data)
    if folder:
        onnx.load_external_data_for_model(model, folder)
    return model


def onnx_with_outputs(data: bytes, folder: str | None, names: Sequence[str]) -> bytes:
    """The whole model, with these tensors among its outputs."""
    import onnx

    model = whole_onnx(data, folder)
    listed = {y.name for y in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in listed)
    return bytes(model.SerializeToString())
