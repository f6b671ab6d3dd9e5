"""A file's inputs, outputs and operators, read without asking whether Ulna supports them."""

import contextlib

from ulna.errors import UnsupportedError
from ulna.formats.armnn import is_armnn
from ulna.plans.descriptions import TensorSpec

Outline = tuple[str, list[TensorSpec], list[TensorSpec], list[str]]


def format_of(data: bytes) -> str:
    """Of a file that is known to be a model."""
    return "TFLite" if data[4:8] == b"TFL3" else "Arm NN" if is_armnn(data) else "ONNX"


def outline(data: bytes, signature: str | None) -> Outline:
    if (name := format_of(data)) == "TFLite":
        return _tflite(data, signature)
    return _onnx(data) if name == "ONNX" else _armnn(data)


def _armnn(data: bytes) -> Outline:
    from ulna.formats.armnn.file import File
    from ulna.formats.armnn.graph import Interface

    records = File(data).records
    interface = Interface(records)
    kinds = [record.kind for record in records if record.kind not in ("Input", "Output", "Constant")]
    return "Arm NN", interface.inputs, interface.outputs, kinds


def _tflite(data: bytes, signature: str | None) -> Outline:
    from ulna.formats.tflite.file import File

    file = File(data)
    graph = file.subgraph(next((entry.subgraph for entry in file.signatures if entry.name == signature), 0))
    inputs, outputs = (
        [TensorSpec(x.name, x.open_shape, x.info.dtype, x.info.quantization) for x in (graph.tensors[i] for i in side)]
        for side in (graph.inputs, graph.outputs)
    )
    return "TFLite", inputs, outputs, [operator.kind for operator in graph.operators]


def _onnx(data: bytes) -> Outline:
    from ulna.formats.onnx.reader import declared_shape
    from ulna.formats.onnx.schema import parse_model
    from ulna.formats.onnx.tensors import element_type

    model = parse_model(data)
    constants = {tensor.name for tensor in model.graph.initializer}
    inputs: list[TensorSpec] = []
    outputs: list[TensorSpec] = []
    for specs, values in (
        (inputs, [x for x in model.graph.input if x.name not in constants]),
        (outputs, model.graph.output),
    ):
        for x in values:
            with contextlib.suppress(UnsupportedError):  # the refusal of the model already names such a tensor
                specs.append(TensorSpec(x.name, declared_shape(x), element_type(x.type.tensor_type.elem_type)))
    return "ONNX", inputs, outputs, [node.op_type for node in model.graph.node]
