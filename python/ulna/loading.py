"""Opens a model: from its compiled file or the cache where that has a plan, and otherwise by parsing it."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ulna.core import limits, machine
from ulna.core.context import DEFAULT_BACKENDS, LoadContext
from ulna.core.forking import fork_safe_lock
from ulna.errors import ModelError
from ulna.plans import cache
from ulna.plans.descriptions import Description
from ulna.plans.stored import CompiledFile, ModelFile, OutputNames

if TYPE_CHECKING:
    from pathlib import Path

    from ulna.formats.source import ExternalData, Source
    from ulna.plans.protocols import Variant
    from ulna.plans.writing import BlobIndex, Written


class Opened:
    """A model's description and stored variants. Its source is parsed only when something needs that."""

    def __init__(
        self,
        description: Description,
        source: Source | None = None,
        signature: str | None = None,
        isa: str = "",
        file: CompiledFile | None = None,
        variants: Mapping[OutputNames, Sequence[Variant]] | None = None,
        entry: cache.Entry | None = None,
    ) -> None:
        self.description, self.signature = description, signature
        self.variants = {names: list(each) for names, each in (variants or {}).items()}
        self._source, self.isa, self.file, self.entry = source, isa, file, entry
        #: Where any external data of the original is.
        self.folder: str | None = None
        # These three are for `keeping`.
        self.new_examples: list[tuple[int, ...]] = []
        self.mapped: BlobIndex | None = None
        self.written: Written | None = None
        self._lock = fork_safe_lock()

    @property
    def source(self) -> Source:
        """From the stored copy, so that it is the same model whatever has become of the original."""
        with self._lock:
            if self._source is None:
                from ulna.formats import parse_compiled

                assert self.file
                self._source = parse_compiled(self.file, self.signature)
            return self._source

    def recover(self, error: ModelError) -> None:
        if self.entry is None:
            raise error
        self.variants, self.written = {}, None


def backend_ids(backends: Sequence[str]) -> list[str]:
    """The built-in ones for the CPU are always available, so neither is imported before it is needed."""
    is_plain = type(backends) in (list, tuple) and backends and all(name in DEFAULT_BACKENDS for name in backends)
    if is_plain and ("ulna.backends" not in sys.modules or runs_as_plan(backends)):
        return list(backends)
    from ulna.optimizer.placement import resolve_backends

    return [backend.id for backend in resolve_backends(backends)]


def runs_as_plan(backends: Sequence[str]) -> bool:
    """Whether the built-in CpuAcc comes first."""
    if backends[0] != "CpuAcc" or "ulna.backends" not in sys.modules:
        return backends[0] == "CpuAcc"
    from ulna.backends import backend_registry

    return type(backend_registry.get("CpuAcc")).__module__ == "ulna.backends.cpu"


def open_model(
    model: ModelFile,
    signature: str | None,
    external: Path | ExternalData | None,
    context: LoadContext,
    has_plan: bool,
) -> Opened:
    """`has_plan` is whether the model will run as a plan. A compiled file may choose the context's instruction set."""
    if has_plan and (file := CompiledFile.open(model)):
        signature = file.signature if signature is None else signature
        supported = machine.supported_isas()
        for isa in reversed(supported[: supported.index(context.isa) + 1]):
            if not context._multiplies_halves and (plan := file.plans(isa, signature)):
                context.isa = isa
                return Opened(plan[0], None, signature, isa, file, plan[1])
        from ulna.formats import parse_compiled

        source = parse_compiled(file, signature)
        return Opened(source.description, source, signature, context.isa, file)

    entry = None
    if has_plan and limits.CACHE.value and isinstance(signature, str | None):
        entry = cache.entry_for(
            model, external is not None, signature, context.isa + " fp16" * context._multiplies_halves
        )
        if entry and (opened := _from_cache(entry, signature, context.isa)):
            return opened
    from ulna.formats import parse

    source = parse(model, signature, external)
    return Opened(source.description, source, signature, context.isa, entry=entry)


def data_folder(model: ModelFile, external: Path | ExternalData | None) -> str | None:
    if isinstance(model, str | os.PathLike):
        return os.path.dirname(os.path.abspath(os.fsdecode(model)))
    return os.fspath(external) if isinstance(external, os.PathLike) else None


def _from_cache(entry: cache.Entry, signature: str | None, isa: str) -> Opened | None:
    try:
        plan = file.plans(isa, signature) if (file := entry.find()) else None
    except ModelError:
        return None
    return Opened(plan[0], None, signature, isa, file, plan[1], entry) if plan else None
