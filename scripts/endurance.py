"""Measures what must stay flat or linear: memory over many runs, loads and shapes, and load time by layer count.

It also times a greedy file's refusal, Ctrl-C, special values and too many threads. Linux only.
"""

import argparse
import os
import resource
import signal
import statistics
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
from onnx import parser as onnx_parser

import ulna

DIGITS = Path(__file__).parent.parent / "examples/digits/digits.tflite"


def onnx_model(shape, nodes):
    header = '<ir_version: 10, opset_import: ["": 21]>'
    return onnx_parser.parse_model(f"{header} g (float{shape} x) => (float[] y) {{ {nodes} }}").SerializeToString()


def constant(name, shape):
    sizes = f"{name}_shape = Constant<value = int64[{len(shape)}] {{{', '.join(map(str, shape))}}}>()"
    return f"{sizes} {name} = ConstantOfShape<value = float[1] {{0.01}}>({name}_shape) "


def convolutions(count, size, channels=16):
    nodes = "".join(f"c{n} = Conv<pads = [1, 1, 1, 1]>(t{n}, w) t{n + 1} = Tanh(c{n}) " for n in range(count))
    weights = constant("w", [channels, channels, 3, 3])
    return onnx_model([1, channels, size, size], f"{weights} t0 = Identity(x) {nodes} y = Neg(t{count})")


def resident_mib():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def seconds(function, *arguments, clock=time.process_time):
    start = clock()
    function(*arguments)
    return clock() - start


def growth(label, count, function):
    marks = []
    for index in range(count):
        function(index)
        if (index + 1) % (count // 5) == 0:
            marks.append(f"{resident_mib():.1f}")
    print(f"resident MiB after each fifth of {count:,} {label}: {', '.join(marks)}")


def runs():
    model, x = ulna.load(onnx_model([1, 64], constant("w", [64, 64]) + "y = MatMul(x, w)")), np.ones((1, 64), "f")
    growth("runs", 1_000_000, lambda _: model.run(x))


def loads():
    growth("loads", 1000, lambda _: ulna.load(DIGITS).run(np.zeros((1, 28, 28, 1), np.int8)))


def shapes():
    model = ulna.load(onnx_model("[n, 64]", constant("w", [64, 64]) + "t = MatMul(x, w) y = Softmax(t)"))
    lengths = np.random.default_rng(0).permutation(1000) + 1
    growth("shapes", 1000, lambda index: model.run(np.ones((lengths[index], 64), "f")))


def depth():
    ulna.load(convolutions(1, 8))
    for count in (1000, 3000, 10_000):
        taken = seconds(ulna.load, convolutions(count // 2, 8))
        print(f"load of {count:,} layers: {taken:.2f} s of CPU, {taken / count * 1e6:.0f} us a layer")


def refusal():
    data, start = onnx_model([1], constant("c", [25 * 10**9]) + "y = Add(x, c)"), time.perf_counter()
    try:
        ulna.load(data)
    except ulna.ModelError as error:
        print(f"a file of {len(data)} bytes is refused in {time.perf_counter() - start:.3f} s: {error}")


def interrupt():
    model, sent = ulna.load(convolutions(500, 1024), threads=1), []
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(1, lambda: (sent.append(time.perf_counter()), os.kill(os.getpid(), signal.SIGINT))).start()
    try:
        model.run(np.ones(model.inputs[0].shape, "f"))
    except KeyboardInterrupt:
        print(f"Ctrl-C stops a run in {time.perf_counter() - sent[0]:.2f} s")


def latency_ratios(calls):
    """Each call's median against the first's. They take turns, so that a busy machine slows all alike."""
    rounds = [{name: seconds(call, clock=time.perf_counter) for name, call in calls.items()} for _ in range(200)]
    medians = {name: statistics.median(times[name] for times in rounds) for name in calls}
    first, *others = calls
    print(f"latency against {first}:", ", ".join(f"{name} {medians[name] / medians[first]:.2f}x" for name in others))


def special_values():
    values = {"ordinary inputs": 0.5, "denormal": 1e-40, "NaN": np.nan, "infinity": np.inf}
    for channels in (16, 64):
        model = ulna.load(convolutions(4, 64, channels), threads=1)
        inputs = {name: np.full(model.inputs[0].shape, value, "f") for name, value in values.items()}
        print(f"{channels} channels", end=", ")
        latency_ratios({name: partial(model.run, x) for name, x in inputs.items()})


def threads():
    x, cores = np.ones((1, 16, 64, 64), "f"), len(os.sched_getaffinity(0))
    models = {f"threads={n}": ulna.load(convolutions(4, 64), threads=n) for n in (min(cores, 63), 64)}
    latency_ratios({name: lambda model=model: model.run(x) for name, model in models.items()})


MEASURES = {f.__name__: f for f in (refusal, runs, loads, shapes, depth, interrupt, special_values, threads)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=f"among {', '.join(MEASURES)}; by default all")
    chosen = parser.parse_args().measures or list(MEASURES)
    if unknown := set(chosen) - set(MEASURES):
        parser.error(f"unknown measures: {sorted(unknown)}")
    for name in chosen:
        MEASURES[name]()
