"""`InferenceSession`."""

import functools
import os
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ulna.compat._errors import CompatValueError
from ulna.compat.onnxruntime import _descriptions
from ulna.compat.onnxruntime._binding import IOBinding
from ulna.compat.onnxruntime._descriptions import ModelMetadata, NodeArg
from ulna.compat.onnxruntime._environment import CPU
from ulna.compat.onnxruntime._exceptions import InvalidProtobuf, NoSuchFile, translated
from ulna.compat.onnxruntime._options import GraphOptimizationLevel, RunOptions, SessionOptions
from ulna.compat.onnxruntime._values import OrtValue
from ulna.core.context import DEFAULT_BACKENDS
from ulna.errors import Error, InvalidArgumentError
from ulna.internals import Internals
from ulna.loading import data_folder
from ulna.model import Model, Options, load_with
from ulna.plans.stored import ModelFile
from ulna.profiling import Profiler
from ulna.tensor import Array

if TYPE_CHECKING:
    from ulna.formats.onnx import OnnxSource

_Providers = Sequence[str | tuple[str, Mapping[str, Any]]]
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
# Each choice of initializers to override has a model of its own.
_MOST_OVERRIDING_MODELS = 8
# Further choices among the outputs are served by computing all.
_MOST_CHOICES = 2


def _warn_of_others(providers: _Providers | None) -> None:
    for provider in [providers] if isinstance(providers, str) else providers or ():
        if (name := provider if isinstance(provider, str) else provider[0]) != CPU:
            warnings.warn(f"Ulna has no provider {name!r}; choose its backends with backends=[...]", stacklevel=3)


def _source(model: Model) -> "OnnxSource":
    """A cached model is parsed only when this is called."""
    return cast("OnnxSource", Internals(model).source)


def _inferred_shapes(model: Model) -> Mapping[str, Sequence[int | str | None]]:
    if (shapes := Internals(model).description.inferred_shapes) is None:
        from ulna.compat.onnxruntime._inference import output_shapes

        shapes = {name: tuple(shape) for name, shape in output_shapes(_source(model)).items()}
        Internals(model).keep_inferred_shapes(shapes)
    return shapes


def _loosened(model: Model, overridden: frozenset[str]) -> Model:
    """With these initializers as inputs. And as in ONNX Runtime, an input that is declared a scalar has any shape."""
    loose = Internals(model).with_source(_source(model).overriding(overridden))
    for name in [spec.name for spec in loose.inputs if spec.shape == ()]:
        Internals(loose).allow_any_shape(name)
    return loose


class InferenceSession:
    """`backends` is Ulna's own addition. Other keywords are ignored, as ONNX Runtime ignores those it does not know."""

    def __init__(
        self,
        path_or_bytes: ModelFile,
        sess_options: SessionOptions | None = None,
        providers: _Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        backends: Sequence[str] = DEFAULT_BACKENDS,
        **kwargs: Any,
    ) -> None:
        options = sess_options or SessionOptions()
        _warn_of_others(providers)
        path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        if path is not None and not os.path.exists(path):
            raise NoSuchFile(f"there is no file {path!r}")
        threads, folder = max(0, int(options.intra_op_num_threads)) or None, options._entries.get(_DATA_FOLDER)
        external = Path(folder).absolute() if folder else None
        try:
            model = load_with(path_or_bytes, backends, Options(threads), external)
            self._open(model, options, dict(options._sizes), path)
            if options.optimized_model_filepath:
                from ulna.compat.onnxruntime._copying import write_copy

                size = Internals(model).description.size
                write_copy(path_or_bytes, data_folder(path_or_bytes, external), size, options)
        except Error as error:
            raise translated(error) from None

    def _open(self, loaded: Model, options: SessionOptions, sizes: Mapping[str, int], path: str | None) -> None:
        if (header := Internals(loaded).description.header) is None:
            raise InvalidProtobuf("expected an ONNX model, found another format")
        self._loaded, self._options, self._sizes, self._header = loaded, options, sizes, header
        self._model = model = Internals(loaded).with_source(_source(loaded).with_sizes(sizes)) if sizes else loaded
        self._input_types = {spec.name: spec.dtype for spec in (*model.inputs, *header.overridable)}
        self._overridable = frozenset(spec.name for spec in header.overridable)
        self._scalars = [spec.name for spec in model.inputs if spec.shape == ()]
        self._loosened = functools.lru_cache(_MOST_OVERRIDING_MODELS)(functools.partial(_loosened, model))
        self._output_names = {spec.name for spec in model.outputs}
        self._choices: set[frozenset[str]] = set()
        self._vocabularies = Internals(model).vocabularies
        # Exporters turn optimisations off to find the sizes that the file names needlessly, and then mend those.
        keeps_names = options.graph_optimization_level == GraphOptimizationLevel.ORT_DISABLE_ALL
        inferred = functools.partial(_inferred_shapes, model)
        self._outputs = _descriptions.outputs(header, model.outputs, inferred, keeps_names)
        self._profiler = Profiler() if options.enable_profiling else None
        self._profiling_start = time.time_ns() if options.enable_profiling else 0
        # Libraries read these from ONNX Runtime's sessions, private as they are.
        self._model_path, self._providers = path, [CPU]
        self._provider_options: dict[str, dict[str, str]] = {CPU: {}}

    def __getstate__(self) -> dict[str, Any]:
        return {"_model": self._loaded, "_options": self._options, "_sizes": self._sizes, "_path": self._model_path}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        """Earlier pickles have only the first two."""
        self._open(state["_model"], state["_options"], state.get("_sizes", {}), state.get("_path"))

    def get_inputs(self) -> list[NodeArg]:
        return [_descriptions.declared(self._header, spec) for spec in self._model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The initializers that the file also lists as inputs. A run may be fed other values for them."""
        return [_descriptions.declared(self._header, spec) for spec in self._header.overridable]

    def get_modelmeta(self) -> ModelMetadata:
        return _descriptions.metadata(self._header)

    def get_providers(self) -> list[str]:
        return [CPU]

    def set_providers(
        self, providers: _Providers | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        _warn_of_others(providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def enable_fallback(self) -> None:
        """There is no other provider to fall back to."""

    def disable_fallback(self) -> None:
        """There is no other provider to fall back to."""

    def get_session_options(self) -> SessionOptions:
        return self._options

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """Arrays, but for an output of ZipMap a dict of scores for each row."""
        outputs = self._run(output_names, input_feed, run_options)
        if not (keys := self._header.map_keys):
            return outputs
        named = zip(output_names or [spec.name for spec in self._model.outputs], outputs)
        return [[dict(zip(keys[name], row)) for row in y.tolist()] if name in keys else y for name, y in named]

    def _run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None,
        targets: dict[str, Array] | None = None,
    ) -> list[Array]:
        """The other ways to run do not go through a subclass's `run`, since ONNX Runtime's do not.

        An output may be its array in `targets`.
        """
        inner = self._computed(output_names) if output_names else None
        unlisted: Sequence[str] = ()
        try:
            if self._vocabularies and isinstance(input_feed, Mapping):
                input_feed, unlisted = self._vocabularies.encoded(input_feed, takes_indices=False)
            if type(input_feed) is dict and list in map(type, input_feed.values()):
                input_feed = {name: self._from_list(name, value) for name, value in input_feed.items()}
            model = self._model_for(input_feed) if self._overridable or self._scalars else self._model
            run = functools.partial(Internals(model).run_into, targets) if targets else model.run
            if self._profiler is None and run_options is None:
                outputs = run(input_feed, inner)
            else:
                with self._profiler or nullcontext():
                    outputs = (run_options or RunOptions())._stop.call(run, input_feed, inner)
        except Error as error:
            if isinstance(error, InvalidArgumentError) and any(x.name not in input_feed for x in self._model.inputs):
                raise CompatValueError(str(error)) from None
            raise translated(error) from None
        if self._vocabularies:
            outputs = self._vocabularies.decoded(outputs, unlisted)
        return [outputs[name] for name in output_names] if output_names else list(outputs.values())

    def _computed(self, wanted: Sequence[str]) -> Sequence[str] | None:
        """Leaving outputs out can save much, as with a transformer's attention maps, but needs a plan of its own."""
        if not self._output_names.issuperset(choice := frozenset(wanted)):
            return list(wanted)
        if len(choice) < len(self._output_names) and len(self._choices) < _MOST_CHOICES:
            self._choices.add(choice)
        return [y.name for y in self._model.outputs if y.name in choice] if choice in self._choices else None

    def _model_for(self, feed: Mapping[str, Any]) -> Model:
        overridden = self._overridable.intersection(feed)
        has_axes = any(getattr(feed[name], "shape", ()) for name in self._scalars if name in feed)
        return self._loosened(overridden) if overridden or has_axes else self._model

    def _from_list(self, name: str, value: Any) -> Any:
        if type(value) is not list or name not in self._input_types:
            return value
        try:
            return np.array(value, self._input_types[name])
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidArgumentError(f"input {name!r} cannot be read as {self._input_types[name]}: {error}") from None

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        feed = {name: value.numpy() for name, value in input_dict_ort_values.items()}
        return [*map(OrtValue, self._run(output_names, feed, run_options))]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Array], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread runs, and calls `callback` with the outputs, `user_data`, and any error's message."""

        def run_and_report(feed: Mapping[str, Any]) -> None:
            try:
                outputs, message = InferenceSession.run(self, output_names, feed, run_options), ""
            except Error as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        threading.Thread(target=run_and_report, args=(dict(input_feed),)).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if iobinding._session is not self:
            raise CompatValueError("the IOBinding belongs to another session")
        iobinding._run(run_options)

    def get_profiling_start_time_ns(self) -> int:
        return self._profiling_start

    def end_profiling(self) -> str:
        """Writes a Chrome trace, and returns its path."""
        if self._profiler is None:
            return ""
        path = f"{self._options.profile_file_prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.json"
        self._profiler.write_chrome_trace(path)
        self._profiler = None
        return path
