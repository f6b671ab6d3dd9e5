"""`bench`: latency, start-up and memory, beside other engines."""

import os
import pickle
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ulna.backends import LoadContext
from ulna.core.context import DEFAULT_BACKENDS
from ulna.errors import require
from ulna.formats import parse, read
from ulna.formats.outline import format_of
from ulna.optimizer.placement import resolve_backends
from ulna.tools.feeding import Given, completed, shapes_with, with_strings
from ulna.tools.shape_ranges import RangedShape, largest, open_axes_at_one, ranged_shapes, shape_sequence

#: The formats that each reads.
PEERS = {"litert": ("TFLite",), "onnxruntime": ("ONNX",), "openvino": ("TFLite", "ONNX")}
# Some engines' threads spin for a while after a run, and would slow the next engine's.
_SETTLING_SECONDS = 0.03


@dataclass(frozen=True)
class Timing:
    """One engine on one model. If it could not run, `problem` says why and the figures are None."""

    model: str
    engine: str
    threads: int
    runs: int = 0
    median_seconds: float | None = None
    p95_seconds: float | None = None
    #: Importing the engine, loading the model and the first run, in a new process.
    load_seconds: float | None = None
    #: The peak resident memory of that whole process.
    peak_bytes: int | None = None
    problem: str | None = None
    mean_seconds: float | None = None
    #: Each input's shape, with a range for a size that varied.
    shapes: Mapping[str, RangedShape] = field(default_factory=dict, hash=False)
    #: How many different shapes the calls go round.
    shape_count: int = 1
    #: Each input's open axes that were run at 1 because no size was given.
    open_axes_at_one: Mapping[str, tuple[int, ...]] = field(default_factory=dict, hash=False)
    #: The same as `load_seconds` once Ulna's cache holds the model, or None if it does not.
    cached_load_seconds: float | None = None


class _Contestant:
    def __init__(self, engine: str, arguments: tuple[object, ...], cache: str) -> None:
        import subprocess

        command, pipe = [sys.executable, "-P", Path(__file__).with_name("contestant.py")], subprocess.PIPE
        variables = os.environ | {"ULNA_CACHE_DIR": cache}
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=variables)  # type: ignore[arg-type]
        self.problem: str | None = None
        self.peak_bytes = 0
        self.times: list[float] = []
        self.load_times = self.ask((engine, *arguments))

    def ask(self, request: object) -> list[float]:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests
        assert replies
        try:
            pickle.dump(request, requests)
            requests.flush()
            reply = pickle.load(replies)
        except (EOFError, BrokenPipeError):
            reply = f"its process ended with status {self._process.wait()}"
        if isinstance(reply, str):
            self.problem = reply
            return []
        times, self.peak_bytes = reply
        return list(times)

    def timing(self, blank: Timing) -> Timing:
        if self.problem:
            return replace(blank, problem=self.problem)
        median, p95 = np.percentile(self.times, [50, 95]).tolist()
        return replace(
            blank,
            runs=len(self.times),
            median_seconds=median,
            p95_seconds=p95,
            mean_seconds=float(np.mean(self.times)),
            load_seconds=self.load_times[0],
            cached_load_seconds=self.load_times[1] if self.load_times[1:] else None,
            peak_bytes=self.peak_bytes,
        )

    def close(self) -> None:
        with suppress(BrokenPipeError), self._process:
            self._process.kill()


def bench(
    model: str | os.PathLike[str],
    backends: Sequence[str] = DEFAULT_BACKENDS,
    threads: int | None = None,
    *,
    against: Sequence[str] = (),
    rounds: int = 10,
    round_seconds: float = 0.1,
    shapes: Mapping[str, Sequence[int | range]] | None = None,
    on_round: Callable[[], object] | None = None,
    inputs: Given | None = None,
) -> list[Timing]:
    """Times Ulna, then those of "litert", "onnxruntime" and "openvino" in `against` that read the model's format.

    Each has its own process and the same inputs, which are random but for `inputs`: arrays, or numbers to fill them
    with. They take turns round by round, so that a machine whose speed drifts favours none. A run is timed from NumPy
    arrays in to NumPy arrays out.

    A size in `shapes` may be a range, as in `{"ids": (1, range(8, 257))}`. Each call then has another shape, and
    every engine makes the same calls, as many in each round as Ulna did. An array for such an input has the largest
    shape, and each call takes its first elements.
    """
    for peer in against:
        require(peer in PEERS, f"expected an engine among {', '.join(PEERS)}, found {peer!r}")
    require(rounds >= 1, f"expected at least 1 round, found {rounds}")
    path, threads = os.fspath(model), LoadContext(threads).threads
    source = parse(path)
    shapes = {**shapes_with(inputs or {}, None), **(shapes or {})}
    ranged = ranged_shapes(source, shapes)
    feed, sequence = completed(source, inputs or {}, largest(ranged)), shape_sequence(source, ranged)
    for name, shape in largest(ranged).items():
        require(feed[name].shape == shape, f"input {name!r}: expected {list(shape)}, found {list(feed[name].shape)}")
    declared = {name: tuple(-1 if isinstance(n, range) else n for n in shape) for name, shape in ranged.items()}
    common = path, threads, with_strings(source, feed), sequence, declared
    file_format = format_of(read(path))
    entries: dict[str, tuple[object, ...]] = {"ulna": (*common, [backend.id for backend in resolve_backends(backends)])}
    entries |= {peer: common for peer in against if file_format in PEERS[peer]}
    with ExitStack() as stack:
        cache = stack.enter_context(TemporaryDirectory())
        contestants = {name: stack.enter_context(closing(_Contestant(name, x, cache))) for name, x in entries.items()}
        if (first := contestants["ulna"]).load_times and any(Path(cache).glob("plans/*")):
            first.close()
            contestants["ulna"] = stack.enter_context(closing(_Contestant("ulna", entries["ulna"], cache)))
            contestants["ulna"].load_times[:0] = first.load_times
        for _ in range(rounds):
            seconds, least_calls = round_seconds, 1
            for contestant in contestants.values():
                if not contestant.problem:
                    time.sleep(_SETTLING_SECONDS if len(contestants) > 1 else 0)
                    contestant.times += (times := contestant.ask((seconds, least_calls)))
                    if times and len(sequence) > 1:
                        seconds, least_calls = 0, len(times)
            if on_round:
                on_round()
    at_one = open_axes_at_one(source, shapes)
    blank = Timing(path, "", threads, shapes=ranged, shape_count=len(sequence), open_axes_at_one=at_one)
    return [contestant.timing(replace(blank, engine=name)) for name, contestant in contestants.items()]
