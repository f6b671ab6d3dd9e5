"""`profile`: where a model's time goes."""

import os
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ulna.errors import require
from ulna.internals import Internals
from ulna.model import Model
from ulna.plans.summaries import Block
from ulna.profiling import Profiler
from ulna.tools.bounds import Bounds
from ulna.tools.feeding import random_inputs
from ulna.tools.steps import CONTROL_FLOW, Step, blocks_of, steps_of


@dataclass(frozen=True)
class LayerTime:
    step: Step
    #: The median over the runs.
    seconds: float
    share: float
    #: 0 for an If or a While, of which only an estimate of the work is known.
    gmacs_per_second: float
    #: None for a step that has no multiply-adds or is not on CpuAcc.
    fraction_of_peak: float | None
    #: The longer of its multiply-adds at the peak and its bytes at their cache's bandwidth. None off CpuAcc.
    bound_seconds: float | None = None


@dataclass(frozen=True)
class Profile:
    isa: str
    threads: int
    runs: int
    #: The sum of the layers' times.
    seconds: float
    #: The GMAC/s of Ulna's own FullyConnected on matrices in cache, for "float32" and "int8" as the model needs them.
    peaks: dict[str, float]
    layers: list[LayerTime]
    memory_plan: list[Block]
    #: The GB/s at which "L2", "L3" and "memory" were read, as the model needs them.
    bandwidths: dict[str, float] = field(default_factory=dict)

    @property
    def fraction_of_bound(self) -> float:
        """A step that beats its bound, as Winograd's can, counts as meeting it."""
        return sum(min(layer.seconds, layer.bound_seconds or 0) for layer in self.layers) / (self.seconds or 1)


def profile(
    model: Model,
    inputs: Any = None,
    *,
    runs: int = 30,
    shapes: Mapping[str, Sequence[int]] | None = None,
    trace: str | os.PathLike[str] | None = None,
) -> Profile:
    """Times each step, on random inputs of `shapes` unless given some. `trace` is a file for a Chrome trace.

    A stateful model is left in its initial state.
    """
    require(isinstance(model, Model), f"expected a model from ulna.load, found {type(model).__name__}")
    require(runs >= 1, f"expected at least 1 run, found {runs}")
    feed = random_inputs(Internals(model).source, shapes) if inputs is None else inputs
    profiler = Profiler()
    model.reset()
    model.run(feed)
    with profiler:
        for _ in range(runs):
            model.reset()  # state could send the runs down different branches
            model.run(feed)
    model.reset()
    if trace is not None:
        profiler.write_chrome_trace(trace)
    durations = defaultdict(list)
    for event in profiler.events:
        durations[event.guid].append(event.duration)

    stages = Internals(model).latest()
    notes = [note for stage in stages for note in stage.steps]
    times = [statistics.median(durations[note.guid] or [0.0]) for note in notes]
    total, layers = sum(times), []
    bounds = Bounds(model.isa, model.threads, sum(note.weight_bytes for note in notes))
    for note, step, seconds in zip(notes, steps_of(stages), times):
        is_counted = seconds and step.kind not in CONTROL_FLOW
        rate, fraction, bound = step.multiply_adds / seconds / 1e9 if is_counted else 0.0, None, None
        if is_counted and step.backend == "CpuAcc":
            bound = bounds.seconds(note)
            if rate and (peak := bounds.peak(note)):
                fraction = rate / peak
        layers.append(LayerTime(step, seconds, seconds / total if total else 0.0, rate, fraction, bound))
    return Profile(model.isa, model.threads, runs, total, bounds.peaks, layers, blocks_of(stages), bounds.bandwidths)
