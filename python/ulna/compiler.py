"""Traces a model, with symbols for its open sizes, into the variants of a plan for CpuAcc."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ulna.backends import LoadContext
from ulna.backends.cpu import CpuBackend
from ulna.backends.cpu.compiler import CpuCompiler
from ulna.core import dims, limits
from ulna.core.dims import Trace
from ulna.core.preparation import preparing
from ulna.errors import Error, StepsNeeded, UnsupportedError
from ulna.formats.source import Answer, Cut, KnownValues, Source
from ulna.graph.builder import Builder
from ulna.graph.size_arithmetic import MOST_ELEMENTS
from ulna.optimizer import constant_bytes, make_ready
from ulna.optimizer.placement import place
from ulna.plans.bindings import Notes
from ulna.plans.descriptions import TensorSpec, check_shapes
from ulna.plans.specs import Instruction, OutputSpec, VariantSpec
from ulna.plans.summaries import Summary
from ulna.plans.tape import Tape, flat_shapes, with_values
from ulna.profiling import new_guid
from ulna.runtime.step_notes import bytes_held, output_specs, step_notes, variable_specs
from ulna.tensor import Shape

if TYPE_CHECKING:
    from ulna.plans.protocols import Bound

#: A value's place among those of a run, and the value.
_Values = Iterator[tuple[int, int]]


class _DeclinedError(Exception):
    """CpuAcc does not take every layer."""


class Tracer:
    def __init__(
        self,
        source: Source,
        inputs: Sequence[TensorSpec],
        outputs: Sequence[str] | None,
        context: LoadContext,
    ) -> None:
        self._source, self._inputs, self._outputs, self._context = source, inputs, outputs, context
        self._defaults = source.default_shapes
        #: Whether a stage after the first has a layer that CpuAcc declines. Each run would then begin twice.
        self.declined_late = False

    def release(self) -> None:
        self._source.release()

    @preparing("preparing the model")
    def trace(self, values: Sequence[int], earlier: "Sequence[Bound]", assumes_finite: bool) -> VariantSpec:
        """The variant for a stage that follows `earlier`. One with no program leaves its shapes to loaded networks."""
        trace, remaining = Trace(), enumerate(values)
        dims.current_layer.set("")
        shapes = self._open_shapes(trace, values, remaining)
        known = [_known_values(trace, binding, remaining) for binding in earlier]
        try:
            return self._variant(trace, shapes, known, assumes_finite)
        except StepsNeeded as request:
            request.tape = _tape_of(trace, values)
            raise
        except _DeclinedError as error:
            self.declined_late |= bool(earlier)
            reason = str(error)
        except (Error, OverflowError) as error:
            if not trace.symbols:
                raise
            reason = str(error)  # if it is a fault with plain sizes too, loading will say so
        return VariantSpec(_tape_of(trace, values), assumes_finite, notes=reason)

    def _open_shapes(self, trace: Trace, values: Sequence[int], remaining: _Values) -> dict[str, Shape]:
        """Takes the inputs' ranks and sizes. The file's own shapes get a variant with no symbols."""
        places, shapes = {}, {}
        for spec in self._inputs:
            rank = trace.fix(*next(remaining))
            places[spec.name] = [next(remaining)[0] for _ in range(rank)]
            shapes[spec.name] = tuple(values[at] for at in places[spec.name])
        check_shapes(self._inputs, shapes)
        defaults = self._defaults or _with_one_item(self._inputs)
        names, symbols = self._source.size_names, dict[str, int]()

        def size(spec: TensorSpec, axis: int, at: int) -> int:
            # A leading 1 may grow into a batch, but seldom does.
            is_batch = axis == 0 and spec.shape is not None and spec.shape[0] == 1 != values[at]
            if shapes == defaults or not (spec.shape is None or spec.shape[axis] is None or is_batch):
                return trace.fix(at, values[at])
            own_name = f"{spec.name}[{axis}]"
            name = names.get((spec.name, axis), own_name)
            symbol = trace.symbol(at, own_name if name in symbols else name, values[at])
            if is_batch:
                trace.prefer_not_zero(symbol - 1)
            if (first := symbols.setdefault(name, symbol)) is not symbol and first == symbol:
                trace.symbols.pop(own_name, None)
                return first
            return symbol

        traced = {x.name: tuple(size(x, axis, at) for axis, at in enumerate(places[x.name])) for x in self._inputs}
        if defaults and shapes != defaults and all(len(defaults[name]) == len(shapes[name]) for name in shapes):
            pairs = zip(*(flat_shapes(each[name] for name in shapes) for each in (traced, defaults)))
            trace.prefer_not_zero(sum(abs(ours - theirs) for ours, theirs in pairs))
        return traced

    def _variant(
        self, trace: Trace, shapes: Mapping[str, Shape], known: Sequence[KnownValues], assumes_finite: bool
    ) -> VariantSpec:
        lowered = self._source.lower(shapes, known, self._outputs)
        cut = lowered if isinstance(lowered, Cut) else None
        network = lowered.network if isinstance(lowered, Cut) else lowered
        # After a cut, an input may be the output of a layer that another of its outputs keeps alive.
        network = Builder.copy_of(network) if known else Builder.taking(network)
        make_ready(network, ends_in_cut=cut is not None)
        compiler = CpuCompiler(self._context if assumes_finite else self._context._for_any_values())
        try:
            placement = place(network, [CpuBackend(compiler)])
        except UnsupportedError as error:
            raise _DeclinedError(error) from None
        constants, held = constant_bytes(network), bytes_held(network, network.layers)
        limits.MEMORY.check("the network", held)
        batch = None
        if not known and not cut and any(dims.is_open(shape[:1]) for shape in shapes.values()):
            from ulna.backends.cpu.rewriting.batch_slices import separate_items

            batch = separate_items(network)
        program, layout, kernels = compiler.write(network)

        outputs, needed = output_specs(network), len(cut.needed) if cut else 0
        steps = step_notes(layout.layers, kernels, [new_guid() for _ in kernels])
        output_shapes = None if cut else {y.name: y.shape for y in outputs}
        summary = Summary(steps, placement, output_shapes, constants, symbols=trace.symbols)
        numbers = (value for answer in known for value in answer.values if not isinstance(value, tuple))
        is_pinned = any(trace.symbols.values()) or any(value.dtype.kind != "b" for value in numbers)
        blocks, carried = [x.name for x in layout.blocks], cut.carried if cut else {}
        notes = Notes(summary, blocks, outputs[:needed], carried, is_pinned)
        variables, limit = variable_specs(network), min(limits.MEMORY.value, 2**63 - 1)
        tape = Tape(trace)
        variant = VariantSpec((), assumes_finite, program, outputs, needed, batch, held, limit, variables, notes)
        variant = tape.without_dims(variant)._replace(tape=tape.instructions)
        compiler.forget()
        network.dismantle()
        trace.forget()
        return variant


def _tape_of(trace: Trace, values: Sequence[int]) -> Sequence[Instruction]:
    """For a trace that was given up."""
    try:
        return Tape(trace).instructions
    except OverflowError:
        return Tape(Trace.of_exactly(values)).instructions


def _with_one_item(inputs: Sequence[TensorSpec]) -> dict[str, Shape] | None:
    """Where nothing but the batch is open, that of 1 is as good as declared."""
    if any(spec.shape is None or None in spec.shape[1:] for spec in inputs):
        return None
    return {spec.name: tuple(1 if size is None else size for size in spec.shape or ()) for spec in inputs}


def _known_values(trace: Trace, binding: "Bound", remaining: _Values) -> KnownValues:
    """Takes the values of one cut. A few integers become symbols, and anything else is pinned."""
    notes: Notes = binding.variant.notes

    def answer(output: OutputSpec) -> Answer:
        taken = [next(remaining) for _ in range(math.prod(output.shape))]
        if output.dtype.kind == "i" and len(taken) <= MOST_ELEMENTS:
            names = [f"{output.name}[{index}]" if output.shape else output.name for index in range(len(taken))]
            return tuple(trace.symbol(at, name, value) for name, (at, value) in zip(names, taken))
        bits = np.array([trace.fix(*pair) for pair in taken], f"i{output.dtype.itemsize}")
        return bits.view(output.dtype).reshape(output.shape)

    return KnownValues(notes.carried, tuple(map(answer, with_values(notes.needed, binding.registers))))
