"""Runs a case on Ulna and on its owner, and says how they differ."""

import os
import re
import traceback
import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import ulna
from agreement import allowance
from agreement.child import Child, CrashError, SameProcess
from agreement.owner import Owner
from ulna.internals import Internals


@dataclass(frozen=True)
class Failure:
    backend: str
    #: "values", "shape", "type", "history", "crash", or an exception's class.
    kind: str
    details: str
    #: None if the model did not load, or the process died.
    run: int | None = None
    output: str | None = None

    @property
    def symptom(self):
        """What stays the same while a case shrinks."""
        return self.kind, "" if self.output else " ".join(re.findall(r"\b[a-z]{3,}\b", self.details.split("\n")[0]))


class UndecidedError(Exception):
    """Rounding decides a shape, so that the results cannot be compared."""


class _Run(NamedTuple):
    outputs: dict
    #: Whether the model was not lowered for it, since something made for an earlier run served.
    reuses: bool


def _runs(model, feeds):
    source, lowerings = Internals(model).source, []
    lower = source.lower
    source.lower = lambda *arguments, **options: lowerings.append(None) or lower(*arguments, **options)
    for run, feed in enumerate(feeds):
        lowerings.clear()
        yield _Run(model.run(feed), reuses=run > 0 and not lowerings)


def _attempt(data, backend, threads, isa, feeds):
    """The runs of one loaded model, as far as the first exception."""
    results, model = [], None
    os.environ.update(ULNA_ISA=isa, ULNA_CACHE_LIMIT="0")  # a cached plan would stand in for a fresh one
    try:
        with warnings.catch_warnings(action="error"):
            model = ulna.load(data, list(dict.fromkeys([backend, "CpuRef"])), threads=threads)
            results.extend(_runs(model, feeds))
    except Exception as error:
        trace = "" if isinstance(error, ulna.Error) else "\n" + "".join(traceback.format_exception(error, limit=-3))
        return results, Failure(backend, type(error).__name__, f"{error}{trace}", model and len(results))
    return results, None


def _listed(got, expected, wrong):
    places = [tuple(map(int, place)) for place in np.argwhere(wrong)[:4]]
    pairs = "; ".join(f"{list(place)} is {got[place]!s}, not {expected[place]!s}" for place in places)
    return f"{np.count_nonzero(wrong)} of {got.size} differ: {pairs}"


def _count_rebound(case, results):
    shapes = [[array.shape for array in feed.values()] for feed in case.feeds]
    stored = [tuple(size if isinstance(size, int) else 1 for size in x.declared or ()) for x in case.inputs]
    return sum(result.reuses and shapes[run] not in [stored, *shapes[:run]] for run, result in enumerate(results))


def _unequal(outputs, others):
    return next((name for name in outputs if not np.array_equal(outputs[name], others[name], equal_nan=True)), None)


class Judge:
    def __init__(self, threads=1, *, isolated=True):
        self._threads = threads
        self._ulna = Child(cpu_seconds=60) if isolated else SameProcess()
        self._owners_process = Child(cpu_seconds=5, quiet=True) if isolated else SameProcess()
        self.owner = Owner(self._owners_process)
        #: In the latest case, the runs at new shapes that CpuAcc bound to a plan which it had traced for others.
        self.rebound_runs = 0

    def close(self):
        self._owners_process.close()
        self._ulna.close()

    def failure(self, case, backends, thorough=True):
        """The first disagreement, or None. Unless `thorough`, only CpuAcc goes on after the first run."""
        self.rebound_runs, data, samples = 0, case.format.write(case), {}
        expected = self.owner.run(case, data)
        for backend in backends:
            feeds = case.feeds if thorough or backend == "CpuAcc" else case.feeds[:1]
            try:
                results, error = self._ulna.call(_attempt, data, backend, self._threads, case.isa, feeds)
                for run, (got, _) in enumerate(results):
                    for name in case.outputs:
                        if difference := self._difference(case, run, name, got[name], expected[run][name], samples):
                            return Failure(backend, *difference, run, name)
                if error and error.run is not None:
                    self._samples(case, error.run, 60, samples)  # rounding may decide whether the graph is valid
                if error:
                    return error
                if backend == "CpuAcc":
                    self.rebound_runs = _count_rebound(case, results)
                    if thorough and (failure := self._history(case, data, results, expected)):
                        return failure
            except CrashError as crash:
                return Failure(backend, "crash", str(crash))
        return None

    def _samples(self, case, run, count, cache):
        if (run, count) not in cache:
            with np.errstate(all="ignore"):
                cache[run, count] = allowance.disturbed(self.owner, case, run, count)
        if cache[run, count] is None:
            raise UndecidedError
        return cache[run, count]

    def _difference(self, case, run, name, got, expected, cache):
        if got.dtype != expected.dtype:
            return "type", f"{got.dtype}, not {expected.dtype}"
        if np.array_equal(got, expected):
            return None
        samples = [expected]
        for count in (0, 6, 60, 600):
            samples += self._samples(case, run, count, cache).get(name, []) if count else []
            if any(sample.shape != expected.shape for sample in samples):
                raise UndecidedError
            if got.shape == expected.shape:
                with np.errstate(all="ignore"):
                    wrong = allowance.outliers(case, run, name, got, samples)
                if not wrong.any():
                    return None
        if got.shape != expected.shape:
            return "shape", f"{got.shape}, not {expected.shape}"
        return "values", _listed(got, expected, wrong)

    def _history(self, case, data, results, expected):
        """A run that reuses a plan must give the bits of a model's first run, unless it gives the owner's."""
        doubtful = [run for run, (got, reuses) in enumerate(results) if reuses and _unequal(got, expected[run])]
        for run in doubtful[-1:]:
            alone, error = self._ulna.call(_attempt, data, "CpuAcc", self._threads, case.isa, [case.feeds[run]])
            if error:
                return Failure("CpuAcc", error.kind, f"{error.details} (as a model's first run)", run)
            if name := _unequal(results[run].outputs, alone[0].outputs):
                return Failure("CpuAcc", "history", "differs from a model's first run", run, name)
        return None
