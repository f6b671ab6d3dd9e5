"""`ulna execute-network`: the flags, text files and output of Arm NN's ExecuteNetwork."""

import argparse
import time
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from ulna import tools
from ulna.cli import options as shared
from ulna.cli.output import remark, say
from ulna.compat._armnn import DATA_TYPE_NAMES, profiler_json
from ulna.errors import InvalidArgumentError, require
from ulna.internals import Internals
from ulna.model import Model, load
from ulna.plans.descriptions import TensorSpec
from ulna.profiling import Profiler
from ulna.tensor import Array, Shape
from ulna.tools.divergence import Traced
from ulna.tools.feeding import Feed, Preparation, input_shapes, read_arrays, stored
from ulna.tools.findings import real_values
from ulna.tools.peer_tensors import PEER_TENSORS
from ulna.tools.text import parse_numbers, read_numbers

# Flags, with `=` after those that take a value, and why they make no difference.
_IGNORED = {
    "-f --model-format=|-y --input-type=|-z --output-type=": "the model's file says this",
    "--infer-output-shape|--allow-expanded-dims": "shapes are always inferred",
    "-R --reuse-buffers|--import-inputs-if-aligned": "inputs are always read in place",
    "--enable-fast-math|--bf16-turbo-mode": "Ulna has no such mode",
    "-n --concurrent|-P --thread-pool-size=": "the iterations run one after another",
    "-T --tflite-executor=": "Ulna runs the whole model itself",
    "--save-cached-network|--cached-network-filepath=": "OpenCL programs are always cached, in ULNA_CACHE_DIR",
    "--tuning-level=|--tuning-path=|--MLGOTuningFilePath=": "Ulna has no tuning files",
    "--output-network-details|--output-network-details-only": "`ulna inspect` shows these details",
}
_REFUSED = {
    "-b --dynamic-backends-path=": "a backend is a Python package with a `ulna.backends` entry point",
    "--parse-unsupported": "Ulna has no stand-in layers; `ulna inspect` lists what is unsupported",
    "--serialize-to-armnn": "Ulna has no file format of its own",
    "-a --enable-external-profiling|-g --file-only-external-profiling|-j --outgoing-capture-file=|"
    "-k --incoming-capture-file=|-u --counter-capture-period=|--file-format=|--timeline-profiling": (
        "Ulna has no external profiling; use -e or `ulna profile --trace`"
    ),
}


def _flags(table: dict[str, str]) -> list[tuple[list[str], bool, str]]:
    return [(f.rstrip("=").split(), f.endswith("="), why) for flags, why in table.items() for f in flags.split("|")]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument

    def add_list(*flags: str, help: str, required: bool = False) -> None:
        add(*flags, type=shared.names, action="extend", default=[], metavar="A,B", help=help, required=required)

    def add_switch(*flags: str, help: str) -> None:
        add(*flags, action="store_true", help=help)

    add_list("-c", "--compute", help="backends, by preference", required=True)
    add("-m", "--model-path", type=Path, required=True, metavar="FILE", help="a .tflite, .onnx or .armnn file")
    add_list("-d", "--input-tensor-data", help="text or .npy files, cycled over the iterations; zeros by default")
    add("-s", "--input-tensor-shape", default="", metavar="1,2:3,4", help="the inputs' shapes, with colons between")
    add_list("-i", "--input-name", help="the order of the inputs")
    add_list("-o", "--output-name", help="the tensors to give, in order")
    add("-I", "--iterations", type=shared.positive, default=1, metavar="N", help="how many runs (1)")
    add_list("-w", "--write-outputs-to-file", help="a text or .npy file for each output, of one run or of each")
    add_switch("-N", "--do-not-print-output", help="do not print the outputs")
    add_switch("-q", "--quantize-input", help="the input files hold real numbers")
    add_switch("-l", "--dequantize-output", help="give real numbers")
    add_switch("-p", "--print-intermediate-layers", help="print every tensor")
    add_switch("-F", "--print-intermediate-layers-to-file", help="write every tensor to a temporary folder")
    add_switch("-v", "--visualize-optimized-model", help="write a .dot file beside the model")
    add("-r", "--threshold-time", type=float, default=0, metavar="MS", help="fail if a run takes longer")
    add("-x", "--subgraph-number", type=int, default=0, metavar="N", help="the subgraph of one of the signatures (0)")
    add_switch("-A", "--compare-with-tflite", help="compare with LiteRT's reference kernels")
    add_list("-B", "--compare-output-with-backend", help="compare with these backends")
    add_list("-C", "--compare-output", help="compare with the files that -w wrote")
    add_switch("-e", "--event-based-profiling", help="print the profiler's JSON")
    add_switch("--fp16-turbo-mode", help="let GpuAcc store floats as float16, and Arm CPUs multiply in it")
    add("--number-of-threads", type=int, default=0, metavar="N", help="0 chooses by itself")
    for flags, takes_value, _ in _flags(_IGNORED | _REFUSED):
        add(
            *flags,
            dest=flags[-1],
            action="store" if takes_value else "store_true",
            default=None,
            help=argparse.SUPPRESS,
        )


def main(options: argparse.Namespace) -> int:
    for flags, _, why in _flags(_REFUSED):
        require(vars(options)[flags[-1]] is None, f"{flags[-1]} is not supported: {why}")
    for flags, _, why in _flags(_IGNORED):
        if vars(options)[flags[-1]] is not None:
            remark(f"Warning: {flags[-1]} is ignored: {why}")

    start, signature = time.perf_counter(), _signature(options)
    threads = options.number_of_threads or None
    model = load(options.model_path, options.compute, threads, signature=signature, fp16=options.fp16_turbo_mode)
    say(f"Info: Optimization time: {(time.perf_counter() - start) * 1000:.2f} ms")
    feeds = _feeds(model, options)
    shapes = {name: array.shape for name, array in feeds[0].items()}
    traced = Traced(Internals(model).source, feeds[0])
    tensors = {name: TensorSpec(name, y.shape, y.dtype, y.quantization) for name, y in traced.tensors.items()}
    names = options.output_name or [spec.name for spec in model.outputs]
    for name in names:
        require(name in tensors, f"the model has no tensor named {name!r}")
    for files in (options.write_outputs_to_file, options.compare_output):
        expected = f"a file for each of {len(names)} output(s), of one iteration or of each"
        require(len(files) in (0, len(names), len(names) * options.iterations), f"expected {expected}, found {files}")
    _describe([tensors[name] for name in shapes], [tensors[name] for name in names])
    if options.visualize_optimized_model:
        graph = tools.to_dot(tools.inspect(options.model_path, options.compute, shapes=shapes, signature=signature))
        options.model_path.with_suffix(".dot").write_text(graph, encoding="utf-8")
    if options.print_intermediate_layers or options.print_intermediate_layers_to_file:
        _dump(model, feeds[0], [name for name, y in traced.tensors.items() if y.producer], options)

    def presented(outputs: Feed) -> Feed:
        return {n: real_values(outputs[n], tensors[n]) if options.dequantize_output else outputs[n] for n in names}

    others = options.compare_output_with_backend
    rival = load(options.model_path, others, threads, signature=signature) if others else None
    runs, status = [], 0
    for iteration in range(options.iterations):
        feed, profiler = feeds[iteration % len(feeds)], Profiler()
        with profiler if options.event_based_profiling else nullcontext():
            start = time.perf_counter()
            outputs = model.run(feed, options.output_name or None)
            seconds = time.perf_counter() - start
        runs.append((seconds, profiler.events))
        outputs = presented(outputs)
        for name, array in outputs.items() if not options.do_not_print_output else ():
            say(f"{name}: {_values(array)}")
        for (name, array), path in zip(outputs.items(), _files_of(iteration, options.write_outputs_to_file, names)):
            _write(path, name, array)
        say(f"Info: Inference time: {seconds * 1000:.2f} ms")
        if 0 < options.threshold_time < seconds * 1000:
            remark(f"Error: the inference took longer than the threshold of {options.threshold_time:g} ms")
            status = 1
        if rival:
            _compare(outputs, presented(rival.run(feed, names)))
        if options.compare_with_tflite:
            _compare(outputs, presented(PEER_TENSORS["litert"](options.model_path, feed, names)))
        if paths := _files_of(iteration, options.compare_output, names):
            _compare(outputs, {name: _read_output(path, name, outputs[name]) for name, path in zip(names, paths)})
    if options.event_based_profiling:
        print(profiler_json(runs))
    return status


def _signature(options: argparse.Namespace) -> str | None:
    if not options.subgraph_number:
        return None
    from ulna.formats import parse

    entries = {entry.subgraph: entry.name for entry in getattr(parse(options.model_path), "signatures", ())}
    require(options.subgraph_number in entries, f"subgraph {options.subgraph_number} is not one of a signature")
    return str(entries[options.subgraph_number])


def _feeds(model: Model, options: argparse.Namespace) -> list[Feed]:
    specs = {spec.name: spec for spec in model.inputs}
    names, files = options.input_name or list(specs), options.input_tensor_data
    require(sorted(names) == sorted(specs), f"expected the input names {list(specs)}, found {names}")
    try:
        given = [shared.shape(text) for text in options.input_tensor_shape.split(":") if text]
    except argparse.ArgumentTypeError as error:
        raise InvalidArgumentError(str(error)) from None
    require(len(given) in (0, len(names)), f"expected {len(names)} input shape(s), found {len(given)}")
    shapes = input_shapes(Internals(model).source, dict(zip(names, given)))
    if not files:
        remark("Warning: no input files were given, so the inputs are zeros")
        return [{name: np.zeros(shapes[name], specs[name].dtype) for name in names}]
    require(names and len(files) % len(names) == 0, f"expected input files in sets of {len(names)}, found {len(files)}")
    return [
        {
            n: _read_input(Path(file), specs[n], shapes[n], options.quantize_input)
            for n, file in zip(names, files[start:])
        }
        for start in range(0, len(files), len(names))
    ]


def _read_input(path: Path, spec: TensorSpec, shape: Shape, quantize: bool) -> Array:
    if path.suffix == ".npy":
        return read_arrays(path, [spec], Preparation(quantize=quantize))[spec.name]
    values, count = read_numbers(path), int(np.prod(shape))
    require(values.size == count, f"expected {count} values in {str(path)!r} for {spec.name!r}, found {values.size}")
    return stored(values.reshape(shape), spec, quantize)


def _type_name(dtype: np.dtype[np.generic]) -> str:
    return DATA_TYPE_NAMES.get(dtype.name, dtype.name)


def _describe(inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> None:
    say("===== Network Info =====")
    for heading, specs in (("Inputs in order:", inputs), ("Outputs in order:", outputs)):
        say(heading)
        for spec in specs:
            line = f"{spec.name}, [{','.join(map(str, spec.shape or ()))}], {_type_name(spec.dtype)}"
            if q := spec.quantization:
                line += f" Quantization Offset: {q.zero_points[0]} Quantization scale: {q.scales[0]:g}"
            say(line)
    say()


def _values(array: Array, style: str = "f") -> str:
    return " ".join(format(value, style if array.dtype.kind in "fc" else "d") for value in array.ravel().tolist())


def _files_of(iteration: int, files: Sequence[str], names: Sequence[str]) -> list[Path]:
    return [*map(Path, files[iteration * len(names) % len(files) :][: len(names)])] if files else []


def _write(path: Path, name: str, array: Array) -> None:
    if path.suffix == ".npy":
        np.save(path, array)
    else:  # nine digits give a float32 back exactly
        path.write_text(f"{name}, {_type_name(array.dtype)} : {_values(array, '.9g')}\n", encoding="utf-8")


def _read_output(path: Path, name: str, like: Array) -> Array:
    spec = TensorSpec(name, like.shape, like.dtype)
    if path.suffix == ".npy":
        return read_arrays(path, [spec], Preparation())[name]
    return stored(parse_numbers(path.read_bytes().rpartition(b":")[2], str(path)), spec, quantize=False)


def _compare(outputs: Feed, expected: Feed) -> None:
    for name, array in outputs.items():
        require(
            array.size == expected[name].size, f"{name!r} has {array.size} values to compare with {expected[name].size}"
        )
        ours, theirs = (np.frombuffer(x.tobytes(), np.uint8).astype(np.float64) for x in (array, expected[name]))
        say(f"Byte level root mean square error: {np.sqrt(np.square(ours - theirs).sum() / max(1, ours.size)):g}")


def _dump(model: Model, feed: Feed, names: list[str], options: argparse.Namespace) -> None:
    """The first iteration's tensors."""
    import json
    import tempfile

    folder = Path(tempfile.mkdtemp(prefix="ulna-layers-")) if options.print_intermediate_layers_to_file else None
    for index, (name, array) in enumerate(model.run(feed, names).items()):
        data = np.abs(array) if array.dtype.kind == "c" else array
        record = json.dumps({"layerName": name, "shape": array.shape, "data": data.tolist()})
        if options.print_intermediate_layers:
            print(record)
        if folder:  # by number, since a name could be any path
            (folder / f"{index}.json").write_text(record, encoding="utf-8")
    model.reset()
    if folder:
        say(f"Info: the intermediate layers are in {folder}")
