"""One engine on one model, in a process of its own, timing rounds as `bench` asks for them.

It is run as a script and imports Ulna only to time it, so that no engine is charged for another's start-up or memory.
"""

import functools
import itertools
import math
import os
import pickle
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Feed = dict[str, Any]
Shapes = dict[str, tuple[int, ...]]
Call = Callable[[Feed], object]


def _ulna(path: str, threads: int, feed: Feed, declared: Shapes, backends: list[str]) -> Call:
    import ulna

    return ulna.load(path, backends, threads).run


def _original(engine: type[Any]) -> type[Any]:
    if engine.__module__.startswith("ulna."):
        raise RuntimeError("Ulna stands in for it, by `ulna exec` or `install()`, and would be compared with itself")
    return engine


def litert_interpreter(feed: Feed, **options: Any) -> Any:
    """Allocated for the shapes of `feed`."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = _original(Interpreter)(**options)
    for details, array in zip(interpreter.get_input_details(), feed.values()):
        if tuple(details["shape"]) != array.shape:
            interpreter.resize_tensor_input(details["index"], array.shape)
    interpreter.allocate_tensors()
    return interpreter


def _litert(path: str, threads: int, feed: Feed, declared: Shapes) -> Call:
    interpreter, allocated_for = litert_interpreter(feed, model_path=path, num_threads=threads), feed
    inputs = [(details["index"], name) for details, name in zip(interpreter.get_input_details(), feed)]
    outputs = [details["index"] for details in interpreter.get_output_details()]

    def call(feed: Feed) -> object:
        nonlocal allocated_for
        if feed is not allocated_for:
            for index, name in inputs:
                if feed[name].shape != allocated_for[name].shape:
                    interpreter.resize_tensor_input(index, feed[name].shape)
            interpreter.allocate_tensors()
            allocated_for = feed
        for index, name in inputs:
            interpreter.set_tensor(index, feed[name])
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return call


def onnxruntime_session(model: str | bytes, threads: int, *, plain: bool = False, exact: bool = False) -> Any:
    import onnxruntime

    make_session = _original(onnxruntime.InferenceSession)
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    if exact:  # Without VNNI, its 16-bit sums saturate. What prevents that is one of its extended optimisations.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.add_session_config_entry("session.x64quantprecision", "1")
    elif plain:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return make_session(model, options, providers=["CPUExecutionProvider"])


def _onnxruntime(path: str, threads: int, feed: Feed, declared: Shapes) -> Call:
    return functools.partial(onnxruntime_session(path, threads).run, None)


def _openvino(path: str, threads: int, feed: Feed, declared: Shapes) -> Call:
    # Importing OpenVINO imports its converter, which reports its use over the network. Timing needs none of it.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(shape) for name, shape in declared.items()})
    # Its default on some CPUs is bfloat16, which is another computation.
    config = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(model, "CPU", config | {"ENABLE_CPU_PINNING": False}).create_infer_request()
    return functools.partial(request.infer, share_inputs=True)


#: Each takes the first feed, and the shapes with -1 for a size that will vary.
_ENGINES: dict[str, Callable[..., Call]] = {
    "ulna": _ulna,
    "litert": _litert,
    "onnxruntime": _onnxruntime,
    "openvino": _openvino,
}


def _peak_bytes() -> int:
    if sys.platform == "linux":  # where getrusage would count the parent's peak as well
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    if sys.platform == "win32":
        import ctypes

        # PROCESS_MEMORY_COUNTERS, whose second word is the peak working set. A handle of -1 is this process.
        counters = (ctypes.c_size_t * 9)()
        ctypes.WinDLL("psapi").GetProcessMemoryInfo(ctypes.c_void_p(-1), counters, ctypes.sizeof(counters))
        return int(counters[1])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


class _Feeds:
    """Goes round a sequence of shapes. Each feed is a view of the start of the largest, so it takes no memory."""

    def __init__(self, largest: Feed, sequence: list[Shapes]) -> None:
        self.all = [
            {name: largest[name].reshape(-1)[: math.prod(shape)].reshape(shape) for name, shape in shapes.items()}
            for shapes in sequence
        ]
        self.latest = self.all[0]

    def __iter__(self) -> Iterator[Feed]:
        for feed in itertools.cycle(self.all):
            self.latest = feed
            yield feed


def _round(call: Call, feeds: Iterator[Feed], seconds: float, least_calls: int) -> list[float]:
    call(next(feeds))  # another engine has just had the caches
    clock, times = time.perf_counter, list[float]()
    end = clock() + seconds
    while clock() < end or len(times) < least_calls:
        feed = next(feeds)
        start = clock()
        call(feed)
        times.append(clock() - start)
    return times


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # engines print
    engine, path, threads, largest, sequence, *arguments = pickle.load(sys.stdin.buffer)
    feeds = _Feeds(largest, sequence)
    coming = iter(feeds)
    try:
        first, start = next(coming), time.perf_counter()
        call = _ENGINES[engine](path, threads, first, *arguments)
        call(first)
        times = [time.perf_counter() - start]
        while True:
            pickle.dump((times, _peak_bytes()), replies)
            replies.flush()
            times = _round(call, coming, *pickle.load(sys.stdin.buffer))
    except Exception as error:
        shapes = ", ".join(f"{name!r} {list(x.shape)}" for name, x in feeds.latest.items())
        problem = " ".join(str(error).split()) or type(error).__name__
        pickle.dump(f"with {shapes}: {problem}" if sequence[1:] else problem, replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
