"""Arm NN's spellings, which its Python API and ExecuteNetwork share."""

import itertools
import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from ulna.profiling import Event

#: By NumPy's name for the type.
DATA_TYPE_NAMES = {
    "float16": "Float16",
    "float32": "Float32",
    "uint8": "QAsymmU8",
    "int32": "Signed32",
    "bool": "Boolean",
    "int16": "QSymmS16",
    "int8": "QAsymmS8",
    "int64": "Signed64",
}


def profiler_json(runs: Sequence[tuple[float, Sequence[Event]]]) -> str:
    """Each run is its wall time in seconds and its events. Every entry is numbered, so that keys are unique."""
    numbers = itertools.count(1)

    def entry(name: str, seconds: Sequence[float]) -> tuple[str, dict[str, Any]]:
        number = next(numbers)
        measurement = {"type": "Measurement", "raw": [round(s * 1e6, 3) for s in seconds], "unit": "us"}
        return f"{name}_#{number}", {"type": "Event", f"Wall clock time_#{number}": measurement}

    if not runs:
        return json.dumps({"ArmNN": {}}, indent="\t")
    totals = [seconds for seconds, _ in runs]
    (inference_key, inference), (execute_key, execute) = (
        entry("inference_measurements", totals),
        entry("Execute", totals),
    )
    workloads = defaultdict(list)
    for event in (event for _, events in runs for event in events):
        workloads[event.guid].append(event)
    for events in workloads.values():
        first = events[0]
        prefix = {"CpuRef": "Ref", "CpuAcc": "Cpu", "GpuAcc": "Cl"}.get(first.backend, first.backend)
        key, execute[key] = entry(f"{prefix}{first.kind}Workload_Execute", [event.duration for event in events])
        execute[key] |= {"layer": first.layer, "backend": first.backend}
    return json.dumps({"ArmNN": {inference_key: inference | {execute_key: execute}}}, indent="\t")
