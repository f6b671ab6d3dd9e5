"""The inner tensors of a model, as other engines' plainest kernels compute them."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ulna.errors import BackendError, require
from ulna.formats import ModelFile, read
from ulna.formats.inner_tensors import onnx_with_outputs, tflite_tensor_indices
from ulna.formats.outline import format_of, outline
from ulna.loading import data_folder
from ulna.tools.contestant import litert_interpreter, onnxruntime_session
from ulna.tools.feeding import Feed

_BYTE_PRODUCTS = {
    *("MatMulInteger", "QLinearConv", "QLinearMatMul"),
    *("DynamicQuantizeLSTM", "DynamicQuantizeMatMul", "MatMulIntegerToFloat", "QAttention", "QGemm"),
}


@contextlib.contextmanager
def _running(engine: str, package: str) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise BackendError(f"{engine} is not installed; pip install {package}") from None
    except Exception as error:  # each engine has exceptions of its own
        raise BackendError(f"{engine} cannot run the model: {error}") from error


def _litert(model: ModelFile, feed: Feed, names: Sequence[str]) -> Feed:
    data = read(model)
    require(format_of(data) == "TFLite", "LiteRT runs only TFLite models; compare against onnxruntime")
    indices = tflite_tensor_indices(data)
    with _running("LiteRT", "ai-edge-litert"):
        from ai_edge_litert.interpreter import OpResolverType

        kernels = {"experimental_op_resolver_type": OpResolverType.BUILTIN_REF}
        interpreter = litert_interpreter(feed, model_content=data, experimental_preserve_all_tensors=True, **kernels)
        for details, array in zip(interpreter.get_input_details(), feed.values()):
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
    values = {}
    for name in indices.keys() & names:
        with contextlib.suppress(ValueError):  # it holds nothing
            values[name] = interpreter.get_tensor(indices[name])
    return values


def plainest_onnxruntime(data: bytes) -> Any:
    return onnxruntime_session(data, 1, plain=True, exact=not _BYTE_PRODUCTS.isdisjoint(outline(data, None)[3]))


def _onnxruntime(model: ModelFile, feed: Feed, names: Sequence[str]) -> Feed:
    data, folder = read(model), data_folder(model, None)
    require(format_of(data) == "ONNX", "ONNX Runtime runs only ONNX models; compare against litert")
    with _running("ONNX Runtime", "onnxruntime"):
        session = plainest_onnxruntime(onnx_with_outputs(data, folder, names))
        values = dict(zip(names, session.run(list(names), feed)))
    # Strings are indices in Ulna.
    return {name: value for name, value in values.items() if getattr(value, "dtype", None) != "O"}


PEER_TENSORS: dict[str, Callable[[ModelFile, Feed, Sequence[str]], Feed]] = {
    "litert": _litert,
    "onnxruntime": _onnxruntime,
}
