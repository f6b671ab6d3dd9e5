"""`inspect`: what a model is made of, and what Ulna makes of it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ulna.core.context import DEFAULT_BACKENDS
from ulna.errors import Error, InvalidArgumentError, ModelError, UnsupportedError
from ulna.formats import ModelFile, parse, read
from ulna.formats.outline import outline
from ulna.internals import Internals
from ulna.model import load
from ulna.optimizer.placement import resolve_backends
from ulna.plans.descriptions import TensorSpec
from ulna.plans.summaries import Block, Placement
from ulna.tensor import Shape
from ulna.tools.feeding import Given, completed, input_shapes, shapes_with
from ulna.tools.steps import Step, blocks_of, steps_of


@dataclass
class Inspection:
    format: str
    file_bytes: int
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    #: How often each of the file's operators appears in its main graph.
    operators: dict[str, int]
    #: Why the model cannot run. It is empty if the model can.
    problems: list[str] = field(default_factory=list)
    #: The input shapes that the rest is for.
    shapes: dict[str, Shape] = field(default_factory=dict)
    placement: list[Placement] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    multiply_adds: int = 0
    #: Before any backend packs them.
    constant_bytes: int = 0
    arena_bytes: int = 0
    #: The most that one step needs for itself, which includes the tensors inside a chain or a sliced batch.
    scratch_bytes: int = 0
    memory_plan: list[Block] = field(default_factory=list)
    #: If input values choose a branch or a shape, and made-up ones failed: how. The steps then stop at that choice.
    undecided: str | None = None
    #: The sizes that one plan serves all values of. Each has the layer that needed its value after all, or "".
    symbols: dict[str, str] = field(default_factory=dict)


def inspect(
    model: ModelFile,
    backends: Sequence[str] = DEFAULT_BACKENDS,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    signature: str | None = None,
    inputs: Given | None = None,
) -> Inspection:
    """Describes a model, even one that cannot run. Open dimensions are 1 unless `shapes` or `inputs` gives them.

    Where values choose a branch or a shape, they are made up, but for `inputs`: arrays, or numbers to fill them with.
    """
    given = inputs or {}
    chosen = [backend.id for backend in resolve_backends(backends)]
    data = read(model)
    try:
        source = parse(model, signature)
    except UnsupportedError as error:
        name, declared, outputs, operators = outline(data, signature)
        lines = [line.strip(" -") for line in str(error).partition("support:")[2].splitlines() if line.strip()]
        counts = dict(Counter(operators).most_common())
        return Inspection(name, len(data), declared, outputs, counts, lines or [str(error)])
    name, _, _, operators = outline(data, signature)
    report = Inspection(name, len(data), [*source.inputs], [*source.outputs], dict(Counter(operators).most_common()))
    report.shapes = input_shapes(source, shapes_with(given, shapes))
    try:
        # CpuRef stands in for what the chosen backends decline, so that the rest can still be shown.
        loaded = Internals(load(model, [*dict.fromkeys([*chosen, "CpuRef"])], signature=signature))
        stages = [loaded.first_stage(report.shapes)]
    except (InvalidArgumentError, ModelError, UnsupportedError) as error:
        report.problems = [_with_shapes(error, report)]
        return report
    feed = completed(source, given, shapes)
    try:
        stages = loaded.stages(feed)
    except (InvalidArgumentError, ModelError, UnsupportedError) as error:
        report.undecided = str(error)
    report.placement = [layer for stage in stages for layer in stage.placement]
    report.problems = [
        f"no chosen backend takes {layer.kind} {layer.layer!r}: {'; '.join(layer.declined.values())}"
        for layer in report.placement
        if layer.backend not in chosen
    ]
    report.steps, report.memory_plan = steps_of(stages), blocks_of(stages)
    report.multiply_adds = sum(step.multiply_adds for step in report.steps)
    report.constant_bytes = sum(stage.constant_bytes for stage in stages)
    report.scratch_bytes = max(stage.scratch_bytes for stage in stages)
    report.arena_bytes = max(stage.arena_bytes for stage in stages)
    for stage in stages:
        report.symbols |= {name: report.symbols.get(name) or layer for name, layer in stage.symbols.items()}
    return report


def _with_shapes(error: Error, report: Inspection) -> str:
    if all(spec.shape == report.shapes[spec.name] for spec in report.inputs):
        return str(error)
    return f"with input shapes {report.shapes}, though others may do: {error}"
