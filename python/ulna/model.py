"""`load` and `Model`: a file that runs on inputs of any shape that it allows."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from ulna import _native
from ulna.core import limits, system
from ulna.core.context import DEFAULT_BACKENDS, LoadContext, current_profiler
from ulna.core.forking import cached_property, fork_safe_lock
from ulna.core.machine import Target
from ulna.core.preparation import collect_dropped, collector_paused, count_when_dropped, preparing
from ulna.core.records import NamedTuple
from ulna.errors import Error, InvalidArgumentError, ModelError, StepsNeeded, out_of_memory
from ulna.loading import Opened, backend_ids, data_folder, open_model, runs_as_plan
from ulna.plans.descriptions import TensorSpec, check_shapes
from ulna.plans.state import Cell, State
from ulna.plans.stored import ModelFile, OutputNames
from ulna.plans.variants import Variants
from ulna.tensor import Array, Shape

# A model whose plan is stored runs without any of these, so they are imported where they are used.
if TYPE_CHECKING:
    from pathlib import Path

    from ulna.compiler import Tracer
    from ulna.formats.source import ExternalData, Runner, Source
    from ulna.plans.protocols import Variant
    from ulna.plans.specs import VariantSpec
    from ulna.plans.summaries import Placement, Summary
    from ulna.plans.variants import TracedVariant
    from ulna.plans.vocabularies import Vocabularies
    from ulna.runtime.checked_source import CheckedSource
    from ulna.runtime.network_cache import NetworkCache, Stage
    from ulna.saving import Coverage

# Each choice of outputs has a plan of its own.
_MOST_PLANS = 8
# A smaller model costs a forked child little to prepare for itself.
_LEAST_SHARED_BYTES = 4 << 20
# What an open size other than the batch is taken to be, when there are no inputs to go by.
_LIKELY_SIZE = 128


def load(
    model: ModelFile,
    backends: Sequence[str] = DEFAULT_BACKENDS,
    threads: int | None = None,
    *,
    signature: str | None = None,
    fp16: bool = False,
) -> Model:
    """Loads a TFLite, ONNX, Arm NN or compiled model from its path or bytes.

    `backends` is an order of preference, and a layer that none of them takes is an error. `threads` defaults to the
    cores that this process may use, at most 8. `signature` picks one of a TFLite model's signatures. `fp16` lets
    GpuAcc store floats as float16, and CpuAcc multiply in float16 on the Arm CPUs that can.
    """
    return load_with(model, backends, Options(threads, signature, fp16))


class Options(NamedTuple):
    """Those of `load`."""

    threads: int | None = None
    signature: str | None = None
    fp16: bool = False


def load_with(
    model: ModelFile,
    backends: Sequence[str],
    options: Options,
    external: Path | ExternalData | None = None,
    state: State | None = None,
) -> Model:
    """`external` is as for `parse`."""
    limits.check_settings()
    collect_dropped()
    with preparing("loading the model"):
        context = LoadContext(options.threads, options.fp16)
        ids = backend_ids(backends)
        opened = open_model(model, options.signature, external, context, runs_as_plan(ids))
        opened.folder = data_folder(model, external)
        context._settle = partial(_settle, opened)
        return Model(opened, ids, context, options._replace(signature=opened.signature), state)


def _restore(
    file: ModelFile,
    external: ExternalData,
    backends: Sequence[str],
    options: tuple[int | None, str | None, bool],
    variables: Mapping[str, tuple[Array, Array]],
) -> Model:
    """Pickles name this function. Each variable has its first value and its present one."""
    state = State()
    state.cells = {name: Cell(initial, now.copy(), now.copy()) for name, (initial, now) in variables.items()}
    return load_with(file, backends, Options(*options), external, state)


class _Origin(NamedTuple):
    """Earlier pickles name this class, `Cell` and `_unpickle`."""

    file: str | bytes
    stamp: tuple[int, int] | None
    threads: int | None
    signature: str | None
    fp16: bool


def _unpickle(data: bytes, origin: _Origin, backends: Sequence[str], cells: dict[str, Cell]) -> Model:
    """These lack external data, which is looked for beside the original file if that still holds the same model."""
    from ulna.formats import read

    options = origin.threads, origin.signature, origin.fp16
    variables = {name: (cell.initial, cell.current) for name, cell in cells.items()}
    is_there = isinstance(origin.file, str) and os.path.isfile(origin.file) and read(origin.file) == data
    return _restore(origin.file if is_there else data, {}, backends, options, variables)


class _Plan(NamedTuple):
    session: _native.Session
    variants: Variants


class Model:
    """Made by `load`. Threads may share one: runs of a stateful model take turns, and all others overlap.

    A pickle holds the file, its external data, the options and the state. Kernels are chosen anew where it is loaded.
    """

    def __init__(
        self,
        source: Source | Opened,
        backends: Sequence[str],
        context: LoadContext,
        options: Options | None = None,
        state: State | None = None,
    ) -> None:
        self._opened = opened = source if isinstance(source, Opened) else Opened(source.description, source)
        description = opened.description
        self.inputs: list[TensorSpec] = list(description.inputs)
        self.outputs: list[TensorSpec] = list(description.outputs)
        self.backends = tuple(backends)
        self._has_plan = runs_as_plan(backends)
        self._context = context
        self._input_dtypes = {spec.name: spec.dtype for spec in self.inputs}
        self._options = options
        self._state = state or State()
        self._plans_lock = fork_safe_lock()
        self._latest: _Latest = []
        self._forget_plans()
        if options:
            count_when_dropped(self, description.size)
        if (shapes := description.default_shapes) is None:
            # Guessed shapes must not size a variable, and a child cannot use a GPU that its parent has opened.
            if description.size >= _LEAST_SHARED_BYTES and description.is_stateless and "GpuAcc" not in backends:
                _unprepared.add(self)
        else:
            try:
                self._prepare(shapes, None)
            except InvalidArgumentError as error:
                raise ModelError(str(error)) from None

    def _forget_plans(self) -> None:
        self._plans: dict[OutputNames, _Plan] = {}
        vars(self).pop("_networks", None)
        self._stepped: dict[tuple[OutputNames, int], _Stepped] = {}
        #: The outputs of the latest run, and what may give them again with no Python in between.
        self._shortcut: tuple[OutputNames, Callable[[Any], dict[str, Array] | None]] = None, _not_run

    @property
    def _source(self) -> Source:
        return self._opened.source

    @cached_property
    def _networks(self) -> NetworkCache:
        from ulna.runtime.network_cache import NetworkCache

        return NetworkCache(_checked(self._opened, self.inputs), self.backends, self._context, self._state)

    @cached_property
    def _vocabularies(self) -> Vocabularies | None:
        if not self.vocabularies:
            return None
        from ulna.plans.vocabularies import Vocabularies

        return Vocabularies(self.vocabularies)

    @property
    def vocabularies(self) -> dict[str, tuple[str, ...]]:
        """For each input and output that the file declares as strings, those that its int64 indices stand for."""
        header = self._opened.description.header
        return {name: tuple(strings) for name, strings in header.vocabularies.items()} if header else {}

    @property
    def isa(self) -> str:
        """The instruction set that CpuAcc uses, such as "avx2"."""
        return self._context.isa

    @property
    def threads(self) -> int:
        return self._context.threads

    @property
    def placement(self) -> list[Placement]:
        """Each layer's backend, and why more preferred ones declined, for the latest run or the declared shapes."""
        if not (stages := _summaries(self._latest)):
            shapes = {spec.name: tuple(n or 1 for n in spec.shape or ()) for spec in self.inputs}
            try:
                stages = _summaries(self._prepare(shapes, None))
            except InvalidArgumentError as error:
                raise InvalidArgumentError(f"placement depends on the input shapes, so run first ({error})") from None
        return [layer for stage in stages for layer in stage.placement]

    def reset(self) -> None:
        """Clears LSTM state and variables, which otherwise carry from run to run."""
        self._state.reset()

    def run(
        self, inputs: Any, outputs: Sequence[str] | None = None, into: Mapping[str, Array] | None = None
    ) -> dict[str, Array]:
        """New arrays by name: the model's outputs in the file's order, or else any tensors listed in `outputs`.

        `inputs` is a dict of arrays by name, or one array for a model with one input. `into` gives arrays for some
        of the outputs to be written to. One may be an input too, as a decoder's cache is, and is then updated in place.
        """
        if into is not None:
            from ulna.plans.arrays import checked_targets, written_to

            targets = checked_targets(
                into, _output_names([y.name for y in self.outputs] if outputs is None else outputs)
            )
            return written_to(targets, self._run_into(targets, inputs, outputs))
        names = None if outputs is None else _output_names(outputs)
        latest, try_again = self._shortcut
        try:
            if names == latest and current_profiler.get() is None and (results := try_again(inputs)) is not None:
                return results
            return self._run_whole(self._feed(inputs), names)
        except StepsNeeded as request:
            stepped = self._in_steps(request, names)
        return self._run_in_steps(stepped, self._feed(inputs))

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        isas: Sequence[str] | None = None,
        shapes: Sequence[Mapping[str, Sequence[int]]] = (),
    ) -> None:
        """Writes a compiled file, which `load` and the C library read. It holds the model, but not its present state.

        It has plans for each of `isas`, which default to this model's. They cover the shapes that have been run,
        each of `shapes`, which gives every input's by name, and other likely ones.
        """
        self._save(path, isas, shapes)

    def _save(
        self, path: str | os.PathLike[str], isas: Sequence[str] | None, shapes: Sequence[Mapping[str, Sequence[int]]]
    ) -> list[Coverage]:
        from ulna.saving import save

        if self._options is None:
            raise InvalidArgumentError("only a model that was made by ulna.load can be saved")
        return save(self._opened, path, self._context, [self.isa] if isas is None else isas, shapes)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._options is None:
            raise InvalidArgumentError("only a model that was made by ulna.load can be pickled")
        with self._state.lock:
            variables = {name: (cell.initial, cell.current.copy()) for name, cell in self._state.cells.copy().items()}
        with preparing("pickling the model"):
            parts = {key: b"".join(pieces) for key, pieces in self._source.parts()}
            return _restore, (parts.pop(None), parts, self.backends, tuple(self._options), variables)

    def _plan(self, names: OutputNames) -> _Plan | None:
        """None where the model runs as loaded networks."""
        if not self._has_plan:
            return None
        with self._plans_lock:
            if (plan := self._plans.pop(names, None)) is None:
                opened, inputs = self._opened, list(self.inputs)
                # Inner tensors are wanted only while debugging.
                is_kept = names is None or {y.name for y in self.outputs}.issuperset(names)
                store = _Store(opened, names) if is_kept and inputs == list(opened.description.inputs) else None
                variants = Variants(partial(_tracer, opened, inputs, names, self._context), self._state, store)
                session = _native.Session(Target.here(self.isa, self.threads), self._input_dtypes, variants)
                plan = _Plan(session, variants)
            self._plans[names] = plan
            if len(self._plans) > _MOST_PLANS:
                del self._plans[next(iter(self._plans))]
        return None if plan.variants.declined_late else plan

    def _prepare(self, shapes: Mapping[str, Shape], names: OutputNames) -> _native.Session | list[Stage]:
        """Gets the first stage ready. The next run most likely has these shapes, and can go straight to native code."""
        check_shapes(self.inputs, shapes)
        plan = self._plan(names)
        if plan and plan.session.prepare([shapes[spec.name] for spec in self.inputs]):
            return self._remember(plan.session, names)
        return self._remember([self._networks.stage(shapes, names)], names)

    def _remember(self, latest: _native.Session | list[Stage], names: OutputNames) -> _native.Session | list[Stage]:
        self._latest = latest
        is_whole = not isinstance(latest, list) or latest[0].cut is None
        call = latest[0].network._try_native if isinstance(latest, list) else latest.run
        self._shortcut = (
            names,
            _not_run if not is_whole else self._state.taking_turns(call) if self._state.cells else call,
        )
        return latest

    def _feed(self, inputs: Any) -> dict[str, Array]:
        from ulna.plans.arrays import by_name, input_arrays

        if self._vocabularies:
            inputs, _ = self._vocabularies.encoded(by_name(inputs, self._input_dtypes), takes_indices=True)
        return input_arrays(inputs, self._input_dtypes)

    def _run_into(self, targets: dict[str, Array], inputs: Any, outputs: Sequence[str] | None) -> dict[str, Array]:
        names = None if outputs is None else _output_names(outputs)
        if self._opened.description.is_stateless and (plan := self._plan(names)):
            with suppress(StepsNeeded):
                results = _run_plan(plan.session, inputs, targets)
                if results := results or _run_plan(plan.session, self._feed(inputs), targets):
                    self._remember(plan.session, names)
                    return results
        return self.run(inputs, outputs)

    def _run_in_steps(self, stepped: _Stepped, feed: dict[str, Array]) -> dict[str, Array]:
        check_shapes(self.inputs, shapes := {name: array.shape for name, array in feed.items()})
        _checked(self._opened, self.inputs).refuse_batches(shapes)
        self._latest, self._shortcut = stepped, (None, _not_run)
        try:
            return stepped.run(feed)
        except MemoryError as error:
            raise out_of_memory("running a loop", error) from None

    def _in_steps(self, request: StepsNeeded, names: OutputNames) -> _Stepped:
        """Each run finds out for itself that it needs these pieces, so that its bits never depend on earlier runs."""
        if stepped := self._stepped.get(key := (names, request.position)):
            return stepped
        backends, context, pieces = self.backends, self._context, weakref.WeakKeyDictionary[Model, None]()

        def load_piece(piece: Source) -> Runner:
            pieces[model := Model(piece, backends, context)] = None
            return model.run

        stepped = _Stepped(self._source.in_steps(request, names, load_piece), pieces)
        with self._plans_lock:
            self._stepped[key] = stepped
            if len(self._stepped) > _MOST_PLANS:
                del self._stepped[next(iter(self._stepped))]
        return stepped

    def _run_whole(self, feed: dict[str, Array], names: OutputNames) -> dict[str, Array]:
        # Preparing also finds the variables, if there are any.
        prepared = self._prepare({name: array.shape for name, array in feed.items()}, names)
        with self._state.lock if self._state.cells else nullcontext():
            if not isinstance(prepared, list) and (results := _run_plan(prepared, feed, {})) is not None:
                return results
            results, stages = self._networks.run(feed, names)
            self._remember(stages, names)
            return results


def _checked(opened: Opened, inputs: Sequence[TensorSpec]) -> CheckedSource:
    from ulna.runtime.checked_source import CheckedSource

    return CheckedSource(opened.source, inputs)


def _tracer(opened: Opened, inputs: Sequence[TensorSpec], names: OutputNames, context: LoadContext) -> Tracer:
    with collector_paused("importing the compiler"):
        from ulna.compiler import Tracer

    opened.source.pack_weights(partial(_settle, opened))
    return Tracer(_checked(opened, inputs), inputs, names, context)


class _Store(NamedTuple):
    """The variants for one choice of outputs."""

    opened: Opened
    names: OutputNames

    @property
    def variants(self) -> Sequence[Variant]:
        return self.opened.variants.get(self.names, ())

    def add(self, variant: TracedVariant, spec: VariantSpec, values: Sequence[int]) -> None:
        from ulna.keeping import add

        add(self.opened, self.names, variant, spec, values)

    def recover(self, error: ModelError) -> None:
        self.opened.recover(error)


def _settle(opened: Opened, packed: Array) -> Array:
    from ulna.keeping import settle

    return settle(opened, packed)


class _Stepped(NamedTuple):
    """A model that runs in pieces."""

    run: Runner
    pieces: weakref.WeakKeyDictionary[Model, None]


_Latest: TypeAlias = "_native.Session | list[Stage] | _Stepped"

#: Models with open shapes, which pack their weights when they first run.
_unprepared: weakref.WeakSet[Model] = weakref.WeakSet()


def _prepare_for_fork() -> None:
    """So that the children share one packed copy of the weights, and need not each check a stored one."""
    while _unprepared:
        with suppress(KeyError, Error):  # another thread took the last, or these shapes do not suit it
            if not (model := _unprepared.pop())._latest:
                model._prepare(_likely_shapes(model.inputs), None)


system.register_at_fork(before=_prepare_for_fork)


def _likely_shapes(inputs: Sequence[TensorSpec]) -> dict[str, Shape]:
    def size(axis: int, declared: int | None) -> int:
        return declared if declared is not None else _LIKELY_SIZE if axis else 1

    return {spec.name: tuple(size(*pair) for pair in enumerate(spec.shape or ())) for spec in inputs}


def _not_run(inputs: Any) -> None:
    return None


def _run_plan(session: _native.Session, feed: Any, targets: dict[str, Array]) -> dict[str, Array] | None:
    if (profiler := current_profiler.get()) is None:
        return session.run_into(feed, targets, None) if targets else session.run(feed)
    from ulna.plans.bindings import record_events

    timings: list[tuple[_native.Binding, list[float]]] = []
    if (results := session.run_into(feed, targets, timings)) is not None:
        record_events(profiler, timings)
    return results


def _summaries(latest: _Latest) -> list[Summary]:
    from ulna.plans.bindings import summarize

    if isinstance(latest, _Stepped):
        return [stage for piece in list(latest.pieces) for stage in _summaries(piece._latest)]
    if isinstance(latest, list):
        return [stage.summary() for stage in latest]
    return [summarize(binding) for binding in latest.latest() if binding.has_program]


def _output_names(outputs: Any) -> tuple[str, ...]:
    names = (outputs,) if isinstance(outputs, str) else outputs
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InvalidArgumentError(f"expected outputs to be a list of tensor names, found {outputs!r}")
    return tuple(names)
