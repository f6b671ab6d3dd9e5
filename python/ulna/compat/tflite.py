"""LiteRT's `Interpreter`: `from ulna.compat.tflite import Interpreter`."""

import enum
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ulna.compat._delegate import Delegate
from ulna.compat._errors import CompatRuntimeError, CompatValueError, raising
from ulna.core.context import DEFAULT_BACKENDS, LoadContext
from ulna.errors import Error
from ulna.formats import read
from ulna.formats.tflite.container import Container, Signature, TensorRecord, Tensors, reading_tables
from ulna.internals import Internals
from ulna.loading import backend_ids
from ulna.model import Model, Options, load_with
from ulna.plans.arrays import input_arrays
from ulna.plans.state import State
from ulna.tensor import Array, Shape

if TYPE_CHECKING:
    from ulna.formats.tflite.file import OperatorRecord
    from ulna.formats.tflite.source import TfLiteSource

__all__ = ["Delegate", "Interpreter", "OpResolverType", "SignatureRunner", "load_delegate"]


class OpResolverType(enum.Enum):
    """BUILTIN_REF runs on CpuRef. The others make no difference."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


def load_delegate(library: str | os.PathLike[str], options: Mapping[str, object] | None = None) -> Delegate:
    """Takes Arm NN's delegate, whose backends and threads become Ulna's."""
    try:
        return Delegate(library, options)
    except CompatValueError as error:
        raise CompatValueError(f"Failed to load delegate from {os.fspath(library)}\n{error}") from None


class _Entry:
    """The tensors of the first subgraph or of a signature's, which the interpreter and its runners all see."""

    def __init__(self, model: Model, data: bytes, subgraph: int, tensors: Tensors, preserves_all: bool = False) -> None:
        self._model, self._data, self._subgraph, self._wants_inner = model, data, subgraph, preserves_all
        self.tensors, self.indices = tensors, {name: index for index, name in enumerate(tensors.names)}
        self._records: dict[int, TensorRecord] = {}
        #: Those that are no longer the file's.
        self._shapes: dict[int, Shape] = {}
        self._values: dict[int, Array] = {}
        #: The buffers of the inputs and the state tensors by name, or None until they are allocated.
        self._feed: dict[str, Array] | None = None
        #: Whether the inputs are still those of the latest run.
        self._has_run = False
        self._inputs = {spec.name: self.indices[spec.name] for spec in model.inputs}
        self._state = {name: index for name, index in self._inputs.items() if self.record(index).is_variable}
        results = [*tensors.outputs, *self._state.values()]
        if preserves_all:
            results += (i for operator in self._operators for i in operator.outputs if not self.record(i).is_resource)
        self._results = {tensors.names[index]: index for index in results}

    @functools.cached_property
    def _operators(self) -> "list[OperatorRecord]":
        from ulna.formats.tflite.file import File

        return File(self._data).operators(self._subgraph)

    def record(self, index: int) -> TensorRecord:
        if index not in self._records:
            if not 0 <= index < len(self.indices):
                raise CompatValueError(f"expected a tensor index below {len(self.indices)}, found {index}")
            with raising(CompatValueError), reading_tables():
                self._records[index] = self.tensors.record(index)
        return self._records[index]

    def _shape(self, index: int) -> Shape:
        return self._shapes.get(index, self.record(index).info.shape)

    def details(self, index: int) -> dict[str, Any]:
        record, shape = self.record(index), self._shape(index)
        with raising(CompatValueError), reading_tables():
            scales, zero_points, axis = self.tensors.stated_quantization(index)
        return {
            "name": record.name,
            "index": index,
            "shape": np.array(shape, np.int32),
            "shape_signature": np.array(
                [-1 if n is None else n for n in record.open_shape] if None in record.open_shape else shape, np.int32
            ),
            "dtype": record.info.dtype.type,
            "quantization": (scales.item(), zero_points.item()) if scales.size == 1 else (0.0, 0),
            "quantization_parameters": {
                "scales": scales.copy(),
                "zero_points": zero_points.astype(np.int32),
                "quantized_dimension": axis,
            },
            "sparsity_parameters": {},
        }

    def resize(self, index: int, shape: Shape, strict: bool = False) -> None:
        record = self.record(index)
        if record.name in self._inputs and shape == self._shape(index) and not strict:
            return
        if record.name not in self._inputs or min(shape, default=0) < 0:
            raise CompatValueError(f"cannot resize {record.name!r} to {list(shape)}: expected an input and a shape")
        fits = len(shape) == len(record.open_shape) and all(n in (None, m) for n, m in zip(record.open_shape, shape))
        if strict and not fits:
            raise CompatRuntimeError(f"input {record.name!r}: expected {list(record.open_shape)}, found {list(shape)}")
        if shape != self._shape(index):
            if not fits:  # LiteRT lets any dimension change, and leaves it to the operators to object
                Internals(self._model).allow_any_shape(record.name)
            self._shapes[index], self._feed, self._has_run = shape, None, False

    def allocate(self) -> None:
        """After a change of shape, the state tensors start afresh."""
        if self._feed is not None:
            return
        shapes = {name: self._shape(index) for name, index in self._inputs.items()}
        with raising(CompatRuntimeError):
            found = Internals(self._model).output_shapes(shapes, tuple(self._results) if self._wants_inner else None)
        if found is not None:  # else the outputs' shapes wait for a run
            self._shapes |= {index: found[name] for name, index in self._results.items()}
        for index in (*self._inputs.values(), *self._results.values()):
            if index not in self._values or self._values[index].shape != self._shape(index):
                self._values[index] = np.zeros(self._shape(index), self.record(index).info.dtype)
        self._feed = {name: self._values[index] for name, index in self._inputs.items()}
        self.reset_state()

    def reset_state(self) -> None:
        for index in self._state.values():
            if index in self._values:
                self._values[index][...] = self.record(index).info.zero_point

    def set(self, index: int, array: Array) -> None:
        name = self.record(index).name
        if self._feed is None or name not in self._feed:
            why = "call allocate_tensors first" if name in self._inputs else "it is neither an input nor state"
            raise CompatValueError(f"cannot set tensor {name!r}: {why}")
        buffer = self._feed[name]
        if (array.dtype, array.shape) != (buffer.dtype, buffer.shape):
            expected, found = (f"{x.dtype}{list(x.shape)}" for x in (buffer, array))
            raise CompatValueError(f"cannot set tensor {name!r}: expected {expected}, found {found}")
        buffer[...], self._has_run = array, False

    def call(self, inputs: Mapping[int, Array], outputs: Mapping[str, int]) -> dict[str, Array]:
        """For a signature, whose inputs and outputs are given by index. The results are the caller's own."""
        for index, array in inputs.items():
            self.resize(index, array.shape)
        self.allocate()
        own = sorted(self._inputs.values()), sorted(self._results.values())
        if self._subgraph and not self._state and (sorted(inputs), sorted(outputs.values())) == own:
            # Nothing else can see this subgraph's buffers, so a cache need not be copied in and out of them.
            results = self._run({self.record(index).name: array for index, array in inputs.items()})
            for name, index in self._results.items():
                self._shapes[index] = results[name].shape
            return {key: results[self.record(index).name] for key, index in outputs.items()}
        for index, array in inputs.items():
            self.set(index, array)
        self.invoke()
        return {key: self.buffer(index).copy() for key, index in outputs.items()}

    def _run(self, feed: Mapping[str, Array]) -> dict[str, Array]:
        try:
            return self._model.run(feed, list(self._results) if self._wants_inner else None)
        except Error as error:
            raise CompatRuntimeError(str(error)) from None

    def invoke(self) -> None:
        if (feed := self._feed) is None:
            raise CompatRuntimeError("call allocate_tensors before invoke")
        outputs = self._run(feed)
        self._has_run = True
        for name, index in self._results.items():
            if name not in feed:
                self._values[index], self._shapes[index] = outputs[name], outputs[name].shape
            elif name in self._state:
                feed[name] = self._values[index] = outputs[name]
                self._shapes[index] = outputs[name].shape

    def buffer(self, index: int) -> Array:
        record = self.record(index)
        if (value := self._values.get(index)) is None and record.constant:
            return record.constant.value
        if value is None and self._can_recover(index):
            return self._recover(index)
        if value is None:
            why = "call allocate_tensors first" if self._feed is None else "pass experimental_preserve_all_tensors=True"
            raise CompatValueError(f"tensor {record.name!r} holds no data; {why}")
        return value

    def view(self, index: int) -> Array:
        """The caller may write to it."""
        if index in self._inputs.values():
            self._has_run = False
        return self.buffer(index)

    def _can_recover(self, index: int) -> bool:
        """Programs take embeddings from the last operator's inputs, which nothing in TFLite's arena overwrites."""
        if not self._has_run or not any(index in last.inputs for last in self._operators[-1:]):
            return False
        return not cast("TfLiteSource", Internals(self._model).source).has_state

    def _recover(self, index: int) -> Array:
        """Runs again for this tensor, which later runs give along with the outputs."""
        name = self.record(index).name
        results = self._results | {name: index}
        with raising(CompatValueError):
            value = self._model.run(self._feed, list(results))[name]
        self._results, self._wants_inner = results, True
        self._values[index], self._shapes[index] = value, value.shape
        return value


class Interpreter:
    """`backends` is Ulna's own addition. Like the original, an interpreter is for one thread at a time."""

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Delegate] | None = None,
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
        if experimental_op_resolver_type is OpResolverType.BUILTIN_REF:
            backends = ["CpuRef"]
        delegates = experimental_delegates or ()
        if not all(isinstance(delegate, Delegate) for delegate in delegates):
            raise CompatValueError("expected delegates from Ulna's load_delegate, which takes only Arm NN's")
        if delegates:  # the interpreter's own backends stand in for TFLite's kernels
            own = [backends] if isinstance(backends, str) else backends
            fallback = own if all(delegate._falls_back for delegate in delegates) else ()
            backends = [*dict.fromkeys([*(name for delegate in delegates for name in delegate._backends), *fallback])]
        threads = next((delegate._threads for delegate in delegates if delegate._threads), num_threads)
        fp16 = any(delegate._fp16 for delegate in delegates)
        with raising(CompatValueError):
            self._data = read(given[0])
            if self._data[4:8] != b"TFL3":
                raise CompatValueError("expected a TFLite model, whose bytes 4 to 7 are TFL3")
            self._backends = backend_ids(backends)
            self._context, self._state = LoadContext(threads, fp16), State()
            self._container = Container(self._data)
            tensors = self._container.tensors(0)
            # Only then is it the model that `load` gives, which may be in the cache.
            with reading_tables():
                stands_alone = not tensors.has_state
            if stands_alone:
                file = model_path if model_path is not None and os.path.isfile(model_path) else self._data
                model = load_with(file, self._backends, Options(threads, None, fp16))
            else:
                model = self._model(None)
            self._main = _Entry(model, self._data, 0, tensors, experimental_preserve_all_tensors)
        self._entries = {0: self._main}

    def _model(self, signature: str | None) -> Model:
        """Signatures share their resource variables."""
        from ulna.formats.tflite.source import TfLiteSource

        source = TfLiteSource(self._data, signature, interpreted=True)
        return Model(source, self._backends, self._context, state=self._state)

    def allocate_tensors(self) -> None:
        self._main.allocate()

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int], strict: bool = False) -> None:
        self._main.resize(input_index, tuple(map(int, tensor_size)), strict)

    def get_input_details(self) -> list[dict[str, Any]]:
        return [*map(self._main.details, self._main.tensors.inputs)]

    def get_output_details(self) -> list[dict[str, Any]]:
        return [*map(self._main.details, self._main.tensors.outputs)]

    def get_tensor_details(self) -> list[dict[str, Any]]:
        return [*map(self._main.details, range(len(self._main.indices)))]

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        self._main.set(tensor_index, np.asarray(value))

    def invoke(self) -> None:
        self._main.invoke()

    def get_tensor(self, tensor_index: int) -> Array:
        return self._main.buffer(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives the tensor's current buffer, without a copy."""
        return lambda: self._main.view(tensor_index)

    def reset_all_variables(self) -> None:
        """Clears the first subgraph's state tensors. As in LiteRT, resource variables keep their values."""
        self._main.reset_state()

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {s.name: {"inputs": sorted(s.inputs), "outputs": sorted(s.outputs)} for s in self._container.signatures}

    def get_signature_runner(self, signature_key: str | None = None) -> "SignatureRunner":
        matches = [signature for signature in self._container.signatures if signature_key in (None, signature.name)]
        if len(matches) != 1:
            raise CompatValueError(
                f"expected a signature among {[*self.get_signature_list()]}, found {signature_key!r}"
            )
        (signature,) = matches
        if signature.subgraph not in self._entries:
            with raising(CompatValueError):
                model, index = self._model(signature.name), signature.subgraph
                self._entries[index] = _Entry(model, self._data, index, self._container.tensors(index))
        entry = self._entries[signature.subgraph]
        inputs = {key: entry.record(entry.indices[name]) for key, name in signature.inputs.items()}
        return SignatureRunner(entry, signature, inputs)


class SignatureRunner:
    """Made by `get_signature_runner`. Call it with the inputs as keywords."""

    def __init__(self, model: _Entry, signature: Signature, records: Mapping[str, TensorRecord]) -> None:
        self._entry, indices = model, model.indices
        self._inputs = {key: indices[name] for key, name in signature.inputs.items()}
        self._outputs = {key: indices[name] for key, name in sorted(signature.outputs.items())}
        self._dtypes = {key: record.info.dtype for key, record in records.items()}

    def __call__(self, /, **inputs: Any) -> dict[str, Array]:
        try:
            arrays = input_arrays(inputs, self._dtypes)
        except Error as error:
            raise CompatValueError(str(error)) from None
        return self._entry.call({index: arrays[key] for key, index in self._inputs.items()}, self._outputs)

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return {key: self._entry.details(index) for key, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return {key: self._entry.details(index) for key, index in self._outputs.items()}
