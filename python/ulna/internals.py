"""What Ulna's own tools and drop-in APIs may know of a Model, and do to it, beyond what users can."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ulna.model import Model, _summaries
from ulna.plans.descriptions import Description, TensorSpec
from ulna.plans.stored import OutputNames
from ulna.tensor import Array, Shape

if TYPE_CHECKING:
    from ulna.formats.source import Source
    from ulna.plans.summaries import Summary
    from ulna.plans.vocabularies import Vocabularies
    from ulna.saving import Coverage


class Internals:
    def __init__(self, model: Model) -> None:
        self._model = model

    @property
    def source(self) -> Source:
        return self._model._source

    @property
    def description(self) -> Description:
        """It needs no parsing."""
        return self._model._opened.description

    @property
    def vocabularies(self) -> Vocabularies | None:
        return self._model._vocabularies

    def keep_inferred_shapes(self, shapes: Mapping[str, Sequence[int | str | None]]) -> None:
        """In the description, and so in the cache."""
        from ulna.keeping import keep_inferred_shapes

        keep_inferred_shapes(self._model._opened, shapes)

    def save(
        self, path: str | os.PathLike[str], isas: Sequence[str] | None, shapes: Sequence[Mapping[str, Sequence[int]]]
    ) -> list[Coverage]:
        return self._model._save(path, isas, shapes)

    def run_into(self, targets: dict[str, Array], inputs: Any, outputs: Sequence[str] | None) -> dict[str, Array]:
        """`Model.run`, but an output may be its array in `targets`, even one that is also an input."""
        return self._model._run_into(targets, inputs, outputs)

    def latest(self) -> list[Summary]:
        """The stages of the latest run."""
        return _summaries(self._model._latest)

    def first_stage(self, shapes: Mapping[str, Shape], outputs: Sequence[str] | None = None) -> Summary:
        return _summaries(self._model._prepare(shapes, None if outputs is None else tuple(outputs)))[0]

    def output_shapes(self, shapes: Mapping[str, Shape], outputs: OutputNames) -> Mapping[str, Shape] | None:
        """Those of `first_stage`, without the cost of its notes."""
        prepared = self._model._prepare(shapes, outputs)
        return prepared[0].summary().output_shapes if isinstance(prepared, list) else prepared.latest()[0].output_shapes

    def stages(self, feed: Mapping[str, Array]) -> list[Summary]:
        """Those that a run would have. The model is run only if its shapes depend on values."""
        if self.output_shapes({name: array.shape for name, array in feed.items()}, None) is None:
            self._model.run(feed)
        return self.latest()

    def allow_any_shape(self, name: str) -> None:
        model = self._model
        inputs = [TensorSpec(name, None, x.dtype, x.quantization) if x.name == name else x for x in model.inputs]
        if inputs != model.inputs:
            model.inputs = inputs
            model._forget_plans()

    def with_source(self, source: Source) -> Model:
        """Another model that shares this one's packed weights."""
        return Model(source, self._model.backends, self._model._context)
