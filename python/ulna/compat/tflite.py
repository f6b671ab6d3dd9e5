"""LiteRT's `Interpreter`: `from ulna.compat.tflite import Interpreter`."""

import enum
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ulna.backends import LoadContext
from ulna.compat._errors import CompatRuntimeError, CompatValueError, raising
from ulna.errors import Error
from ulna.formats import read
from ulna.formats.tflite import TfLiteSource
from ulna.formats.tflite.file import File, Signature, TensorRecord
from ulna.model import Model
from ulna.optimizer.placement import DEFAULT_BACKENDS, resolve_backends
from ulna.runtime.state import State
from ulna.tensor import Array, Shape

__all__ = ["Interpreter", "OpResolverType", "SignatureRunner", "load_delegate"]


class OpResolverType(enum.Enum):
    """BUILTIN_REF runs on CpuRef. The others make no difference."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


def load_delegate(library: str, options: object = None) -> None:
    raise CompatValueError(f"cannot load {library!r}: Ulna has no delegates; pass backends=[...] to Interpreter")


def _details(index: int, record: TensorRecord, shape: Shape) -> dict[str, Any]:
    q = record.info.quantization
    return {
        "name": record.name,
        "index": index,
        "shape": np.array(shape, np.int32),
        "shape_signature": np.array(
            [-1 if n is None else n for n in record.open_shape] if None in record.open_shape else shape, np.int32
        ),
        "dtype": record.info.dtype.type,
        "quantization": (q.scale, q.zero_point) if q and q.axis is None else (0.0, 0),
        "quantization_parameters": {
            "scales": np.array(q.scales if q else (), np.float32),
            "zero_points": np.array(q.zero_points if q else (), np.int32),
            "quantized_dimension": (q and q.axis) or 0,
        },
        "sparsity_parameters": {},
    }


class Interpreter:
    """`backends` is Ulna's own addition. Like the original, an interpreter is for one thread at a time."""

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        *,
        backends: Sequence[str] = DEFAULT_BACKENDS,
    ) -> None:
        given = [model for model in (model_path, model_content) if model is not None]
        if len(given) != 1:
            raise CompatValueError("expected either model_path or model_content")
        if experimental_delegates:
            raise CompatValueError("Ulna has no delegates; pass backends=[...] instead")
        if experimental_op_resolver_type is OpResolverType.BUILTIN_REF:
            backends = ["CpuRef"]
        with raising(CompatValueError):
            self._data = read(given[0])[0]
            if self._data[4:8] != b"TFL3":
                raise CompatValueError("expected a TFLite model, whose bytes 4 to 7 are TFL3")
            self._backends = [backend.id for backend in resolve_backends(backends)]
            self._context, self._state = LoadContext(num_threads), State()
            self._file = File(self._data)
            self._model = self._load(None)
            self._graph = self._file.subgraph(0)
        self._preserves_all = experimental_preserve_all_tensors
        self._shapes = [record.info.shape for record in self._graph.tensors]
        self._values: dict[int, Array] = {}
        #: The inputs' buffers by name, or None until they are allocated.
        self._feed: dict[str, Array] | None = None
        self._results = {self._graph.tensors[index].name: index for index in self._graph.outputs}

    def _load(self, signature: str | None) -> Model:
        """Signatures share their variables."""
        return Model(TfLiteSource(self._data, signature), self._backends, self._context, state=self._state)

    def _record(self, index: int) -> TensorRecord:
        if not 0 <= index < len(self._graph.tensors):
            raise CompatValueError(f"expected a tensor index below {len(self._graph.tensors)}, found {index}")
        return self._graph.tensors[index]

    def allocate_tensors(self) -> None:
        if self._feed is not None:
            return
        records = self._graph.tensors
        shapes = {records[index].name: self._shapes[index] for index in self._graph.inputs}
        if self._preserves_all:
            written = (index for operator in self._graph.operators for index in operator.outputs)
            self._results |= {records[index].name: index for index in written if not records[index].is_resource}
        with raising(CompatRuntimeError):
            stage = self._model._stage(shapes, tuple(self._results) if self._preserves_all else None, [])
        if stage.cut is None:  # else the outputs' shapes wait for a run
            for name, index in self._results.items():
                self._shapes[index] = stage.network.outputs[name].shape
        for index in (*self._graph.inputs, *self._results.values()):
            if index not in self._values or self._values[index].shape != self._shapes[index]:
                self._values[index] = np.zeros(self._shapes[index], records[index].info.dtype)
        self._feed = {records[index].name: self._values[index] for index in self._graph.inputs}

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int], strict: bool = False) -> None:
        record, shape = self._record(input_index), tuple(map(int, tensor_size))
        if input_index not in self._graph.inputs or min(shape, default=0) < 0:
            raise CompatValueError(f"cannot resize {record.name!r} to {list(shape)}: expected an input and a shape")
        fits = len(shape) == len(record.open_shape) and all(n in (None, m) for n, m in zip(record.open_shape, shape))
        if strict and not fits:
            raise CompatRuntimeError(f"input {record.name!r}: expected {list(record.open_shape)}, found {list(shape)}")
        if not fits:  # LiteRT lets any dimension change, and leaves it to the operators to object
            self._model._allow_any_shape(record.name)
        self._shapes[input_index], self._feed = shape, None

    def get_input_details(self) -> list[dict[str, Any]]:
        return [*map(self._details, self._graph.inputs)]

    def get_output_details(self) -> list[dict[str, Any]]:
        return [*map(self._details, self._graph.outputs)]

    def get_tensor_details(self) -> list[dict[str, Any]]:
        return [*map(self._details, range(len(self._graph.tensors)))]

    def _details(self, index: int) -> dict[str, Any]:
        return _details(index, self._graph.tensors[index], self._shapes[index])

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        record, array = self._record(tensor_index), np.asarray(value)
        if self._feed is None or record.name not in self._feed:
            why = "call allocate_tensors first" if tensor_index in self._graph.inputs else "it is not an input"
            raise CompatValueError(f"cannot set tensor {record.name!r}: {why}")
        buffer = self._feed[record.name]
        if (array.dtype, array.shape) != (buffer.dtype, buffer.shape):
            expected, found = (f"{x.dtype}{list(x.shape)}" for x in (buffer, array))
            raise CompatValueError(f"cannot set tensor {record.name!r}: expected {expected}, found {found}")
        buffer[...] = array

    def invoke(self) -> None:
        if self._feed is None:
            raise CompatRuntimeError("call allocate_tensors before invoke")
        try:
            outputs = self._model.run(self._feed, list(self._results) if self._preserves_all else None)
        except Error as error:
            raise CompatRuntimeError(str(error)) from None
        for name, index in self._results.items():
            if name not in self._feed:
                self._values[index], self._shapes[index] = outputs[name], outputs[name].shape

    def get_tensor(self, tensor_index: int) -> Array:
        return self._buffer(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives the tensor's current buffer, without a copy."""
        return lambda: self._buffer(tensor_index)

    def _buffer(self, index: int) -> Array:
        record = self._record(index)
        if (value := self._values.get(index, record.value)) is None:
            why = "call allocate_tensors first" if self._feed is None else "pass experimental_preserve_all_tensors=True"
            raise CompatValueError(f"tensor {record.name!r} holds no data; {why}")
        return value

    def reset_all_variables(self) -> None:
        self._state.reset()

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {s.name: {"inputs": sorted(s.inputs), "outputs": sorted(s.outputs)} for s in self._file.signatures}

    def get_signature_runner(self, signature_key: str | None = None) -> "SignatureRunner":
        matches = [signature for signature in self._file.signatures if signature_key in (None, signature.name)]
        if len(matches) != 1:
            raise CompatValueError(
                f"expected a signature among {[*self.get_signature_list()]}, found {signature_key!r}"
            )
        (signature,) = matches
        with raising(CompatValueError):
            model = self._load(signature.name) if signature.subgraph else self._model
            return SignatureRunner(model, signature, self._file.subgraph(signature.subgraph).tensors)


class SignatureRunner:
    """Made by `get_signature_runner`. Call it with the inputs as keywords."""

    def __init__(self, model: Model, signature: Signature, records: Sequence[TensorRecord]) -> None:
        self._model, self._signature = model, signature
        self._tensors = {
            record.name: _details(index, record, record.info.shape) for index, record in enumerate(records)
        }
        for name in signature.inputs.values():
            model._allow_any_shape(name)

    def __call__(self, /, **inputs: Any) -> dict[str, Array]:
        names = self._signature.inputs
        if inputs.keys() != names.keys():
            raise CompatValueError(f"expected the inputs {sorted(names)}, found {sorted(inputs)}")
        with raising(CompatValueError):
            outputs = self._model.run({names[key]: value for key, value in inputs.items()})
        return {key: outputs[name] for key, name in sorted(self._signature.outputs.items())}

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return {key: dict(self._tensors[name]) for key, name in self._signature.inputs.items()}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return {key: dict(self._tensors[name]) for key, name in self._signature.outputs.items()}
