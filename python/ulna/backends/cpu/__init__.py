"""CpuAcc: native SIMD kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ulna.backends import Backend, LoadContext, Program, Support
from ulna.backends.cpu.compiler import CpuCompiler
from ulna.backends.cpu.rewriting import rewrite
from ulna.backends.cpu.rewriting.chains import form_chains
from ulna.backends.cpu.rules import BACKEND_ID, Declined
from ulna.core.forking import cached_property
from ulna.graph.builder import Builder
from ulna.graph.nodes import Layer

if TYPE_CHECKING:
    from ulna.backends import QueueDescriptor, Workload, WorkloadInfo

_SUPPORTED = Support(True)


class CpuBackend(Backend):
    id = BACKEND_ID
    elides_views = True

    def __init__(self, compiler: CpuCompiler | None = None) -> None:
        """A compiler that goes on to write the network remembers what it chose for `supports`."""
        self._compiler = compiler

    @cached_property
    def _any_context(self) -> LoadContext:
        return LoadContext(threads=1)

    def supports(self, layer: Layer) -> Support:
        compiler = self._compiler or CpuCompiler(self._any_context)
        try:
            compiler.choose_for(layer)
        except Declined as declined:
            return Support(False, str(declined))
        return _SUPPORTED

    def rewrite(self, network: Builder, context: LoadContext) -> None:
        compiler = CpuCompiler(context)
        rewrite(network, compiler)
        form_chains(network, compiler)

    def create_workload(self, data: QueueDescriptor, info: WorkloadInfo) -> Workload:
        from ulna.backends.cpu.workload import CpuWorkload

        return CpuWorkload(data, info)

    def join(self, workloads: Sequence[Workload]) -> Program:
        from ulna.backends.cpu.workload import CpuProgram, CpuWorkload

        return CpuProgram([workload for workload in workloads if isinstance(workload, CpuWorkload)])
