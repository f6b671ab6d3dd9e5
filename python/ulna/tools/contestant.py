"""One engine on one model, in a process of its own, timing rounds as `bench` asks for them.

It is run as a script and imports Ulna only to time it, so that no engine is charged for another's start-up or memory.
"""

import os
import pickle
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Feed = dict[str, Any]
Call = Callable[[], object]


def _ulna(path: str, threads: int, feed: Feed, backends: list[str]) -> Call:
    import ulna

    run = ulna.load(path, backends, threads).run
    return lambda: run(feed)


def litert_interpreter(feed: Feed, **options: Any) -> Any:
    """Allocated for the shapes of `feed`."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(**options)
    for details, array in zip(interpreter.get_input_details(), feed.values()):
        if tuple(details["shape"]) != array.shape:
            interpreter.resize_tensor_input(details["index"], array.shape)
    interpreter.allocate_tensors()
    return interpreter


def _litert(path: str, threads: int, feed: Feed) -> Call:
    interpreter = litert_interpreter(feed, model_path=path, num_threads=threads)
    inputs = [(details["index"], array) for details, array in zip(interpreter.get_input_details(), feed.values())]
    outputs = [details["index"] for details in interpreter.get_output_details()]

    def call() -> object:
        for index, array in inputs:
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return call


def onnxruntime_session(model: str | bytes, threads: int, *, plain: bool = False) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    if plain:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.x64quantprecision", "1")  # no saturating 16-bit sums
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _onnxruntime(path: str, threads: int, feed: Feed) -> Call:
    session = onnxruntime_session(path, threads)
    return lambda: session.run(None, feed)


def _openvino(path: str, threads: int, feed: Feed) -> Call:
    # Importing OpenVINO imports its converter, which reports its use over the network. Timing needs none of it.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in feed.items()})
    # Its default on some CPUs is bfloat16, which is another computation.
    config = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(model, "CPU", config | {"ENABLE_CPU_PINNING": False}).create_infer_request()
    return lambda: request.infer(feed, share_inputs=True)


_ENGINES: dict[str, Callable[..., Call]] = {
    "ulna": _ulna,
    "litert": _litert,
    "onnxruntime": _onnxruntime,
    "openvino": _openvino,
}


def _peak_bytes() -> int:
    if sys.platform == "linux":  # where getrusage would count the parent's peak as well
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _round(call: Call, seconds: float) -> list[float]:
    call()  # another engine has just had the caches
    clock, times = time.perf_counter, list[float]()
    end = clock() + seconds
    while (start := clock()) < end or not times:
        call()
        times.append(clock() - start)
    return times


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # engines print
    engine, arguments = pickle.load(sys.stdin.buffer)
    try:
        start = time.perf_counter()
        call = _ENGINES[engine](*arguments)
        call()
        times = [time.perf_counter() - start]
        while True:
            pickle.dump((times, _peak_bytes()), replies)
            replies.flush()
            times = _round(call, pickle.load(sys.stdin.buffer))
    except Exception as error:
        pickle.dump(" ".join(str(error).split()) or type(error).__name__, replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
