"""CpuAcc's workload, and the program that joins several, for networks that are loaded rather than planned."""

import time
from collections.abc import Sequence
from contextlib import ExitStack

from ulna import _native
from ulna.backends import (
    BaseWorkload,
    ConstantTensorHandle,
    MemoryRequirements,
    Program,
    QueueDescriptor,
    TensorHandle,
    WorkloadInfo,
)
from ulna.backends.cpu.compiler import CpuCompiler
from ulna.backends.cpu.rules import BACKEND_ID, Declined, Recipe, Site
from ulna.backends.handles import PlannedTensorHandle
from ulna.core.context import current_profiler
from ulna.core.forking import cached_property
from ulna.core.preparation import preparing
from ulna.errors import UnsupportedError
from ulna.plans.encoding import encode
from ulna.plans.specs import Place, ProgramSpec, StepSpec, require_finite
from ulna.tensor import Array


class CpuWorkload(BaseWorkload):
    """The constructor picks a kernel, packs the weights and makes a native step."""

    backend = BACKEND_ID

    def __init__(self, data: QueueDescriptor, info: WorkloadInfo) -> None:
        super().__init__(data, info)
        self._constants = [x.tensor if isinstance(x, ConstantTensorHandle) else None for x in data.inputs]
        self._compiler = CpuCompiler(info.context)
        try:
            self._recipe = self._recipe_by(self._compiler)
        except Declined as declined:
            raise UnsupportedError(f"{self}: {declined}") from None
        self.kernel = self._recipe.kernel or self._recipe.step
        self._step = self._recipe.spec(label=f"{data.parameters.kind} layer {info.name!r}")
        self._own_slots = [Place(slot) for slot in range(len(self._operands(data.inputs, data.outputs)))]
        self._native = _native.Program(
            encode(ProgramSpec([self._step._replace(operands=self._own_slots)])), self._compiler.target
        )

    def _recipe_by(self, compiler: CpuCompiler) -> Recipe:
        site = Site(self.info.input_infos, self.info.output_infos, self._constants, compiler)
        return compiler.recipe(self.data.parameters, site)

    def _step_for_any_values(self) -> StepSpec:
        if not self._native.needs_finite_inputs:
            return self._step
        recipe = self._recipe_by(CpuCompiler(self.info.context._for_any_values()))
        return recipe.spec(label=self._step.label)

    def _operands(self, inputs: Sequence[TensorHandle], outputs: Sequence[TensorHandle]) -> list[TensorHandle]:
        return [*self._recipe.reads(inputs), *outputs]

    @cached_property
    def _alone(self) -> "_Steps":
        return _Steps([self], [self._own_slots])

    def compute(self, inputs: Sequence[TensorHandle], outputs: Sequence[TensorHandle]) -> None:
        with ExitStack() as mapped:
            self._alone.run([mapped.enter_context(handle.map()) for handle in self._operands(inputs, outputs)])

    def replace_input_tensor_handle(self, handle: TensorHandle, slot: int) -> None:
        if slot in range(len(self.data.inputs)) and isinstance(self.data.inputs[slot], ConstantTensorHandle):
            raise UnsupportedError(f"{self}: input {slot} is a constant, which was prepared when the workload was made")
        super().replace_input_tensor_handle(handle, slot)

    def get_memory_requirements(self) -> MemoryRequirements | None:
        return MemoryRequirements(self._native.scratch_bytes) if self._native.scratch_bytes else None


class _Steps:
    """Runs workloads' steps natively, and turns to slower ones for inputs that hold NaN or infinity."""

    def __init__(self, workloads: Sequence[CpuWorkload], places: Sequence[Sequence[Place | Array]]) -> None:
        self._workloads, self._places, self._target = workloads, places, workloads[0]._compiler.target
        checks = self._finite_checks() if any(w._native.needs_finite_inputs for w in workloads) else []
        self.spec = ProgramSpec(self._placed([workload._step for workload in workloads]), finite_checks=checks)
        self.native = _native.Program(encode(self.spec), self._target)

    def _placed(self, steps: Sequence[StepSpec]) -> list[StepSpec]:
        return [step._replace(operands=places) for step, places in zip(steps, self._places)]

    def _finite_checks(self) -> list[StepSpec]:
        """Of the floats that the steps read but have not written."""
        written: list[tuple[int, int, int]] = []
        checks = {}
        for workload, places in zip(self._workloads, self._places):
            inputs = workload._recipe.reads(workload.info.input_infos)
            for index, (place, info) in enumerate(zip(places, [*inputs, *workload.info.output_infos])):
                if not isinstance(place, Place) or info.dtype.kind != "f":
                    continue
                slot, start, end = place.slot, place.offset, place.offset + info.nbytes
                if index >= len(inputs):
                    written.append((slot, start, end))
                elif not any(s == slot and a < end and start < b for s, a, b in reversed(written)):
                    checks[slot, start, end] = require_finite(place, info.size, info.dtype)
        return list(checks.values())

    @cached_property
    def _for_any_values(self) -> _native.Program:
        """Made when first needed, since it may pack weights a second time."""
        with preparing("preparing for inputs that are not finite"):
            steps = self._placed([workload._step_for_any_values() for workload in self._workloads])
        return _native.Program(encode(ProgramSpec(steps)), self._target)

    def run(self, slots: list[Array], timed: bool = False) -> list[float]:
        """If `timed`, returns the seconds that each step took."""
        if (seconds := self.native.run(slots, timed)) is None:
            seconds = self._for_any_values.run(slots, timed) or []
        return seconds[-len(self._workloads) :]


class CpuProgram(Program):
    def __init__(self, workloads: Sequence[CpuWorkload]) -> None:
        self._workloads = workloads
        self._steps = _Steps(workloads, [[*map(_place, w._operands(w.data.inputs, w.data.outputs))] for w in workloads])
        self.native = self._steps.spec

    def run(self, slots: list[Array]) -> None:
        start = time.perf_counter()
        for workload, duration in zip(self._workloads, self._steps.run(slots, current_profiler.get() is not None)):
            workload.record(start, duration)
            start += duration


def _place(handle: TensorHandle) -> Place | Array:
    if isinstance(handle, ConstantTensorHandle):
        return handle.array
    assert isinstance(handle, PlannedTensorHandle)
    return Place(handle.slot, handle.offset)
