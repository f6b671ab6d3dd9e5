"""`ulna run`."""

import argparse
import os
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ulna.cli import inputs
from ulna.cli import options as shared
from ulna.cli.inputs import Sample
from ulna.cli.output import complain, print_json, progress, remark, say
from ulna.errors import Error, InvalidArgumentError, ModelError, require
from ulna.formats import read
from ulna.internals import Internals
from ulna.model import Model
from ulna.plans.descriptions import TensorSpec
from ulna.tensor import Array
from ulna.tools import findings
from ulna.tools.feeding import Feed, completed
from ulna.tools.metadata import read_metadata
from ulna.tools.tables import duration
from ulna.tools.text import Labels
from ulna.tools.views import describe_placement

_VALUES_SHOWN = 12
_REMARKS_SHOWN = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    inputs.add_arguments(parser, required=True)
    shared.add_shapes(parser)
    shared.add_backends(parser)
    shared.add_threads(parser)
    shared.add_json(parser)
    add = parser.add_argument_group("results").add_argument
    add("--labels", type=Path, metavar="FILE", help="class names, one on each line; by default, the model's own")
    add("--top", type=shared.positive, metavar="N", help="how many classes to print (5)")
    add("--threshold", type=float, default=0.5, metavar="SCORE", help="the least for a detection or a mask (0.5)")
    add("--tensor", action="append", metavar="NAME", help="give this tensor in place of the outputs; may be repeated")
    add("-o", "--output", type=Path, metavar="FILE", help="write the outputs as .npz; for several runs, a folder")
    add("--draw", type=Path, metavar="FILE", help="draw the boxes, mask or classes; for several runs, a folder")


@dataclass
class _Result:
    #: As stored. The windows of a long sound are stacked along a new first axis.
    outputs: Feed
    real: Feed
    #: "classes", "detections" or "regions", if the outputs were recognised.
    kind: str = ""
    found: tuple[findings.Finding, ...] = ()
    mask: Array | None = None


def main(options: argparse.Namespace) -> int:
    model = shared.load_model(options)
    source, words = Internals(model).source, options.inputs or []
    metadata = read_metadata(source, read(options.model))
    labels = Labels.parse(options.labels.read_bytes(), str(options.labels)) if options.labels else metadata.labels
    how, samples = inputs.preparation(options, metadata), inputs.samples(words, model.inputs, options.zeros)
    inputs.require_all(samples[0], model.inputs)
    skipped = inputs.skipped(words)
    is_batch = len(samples) > 1 or any(map(os.path.isdir, words))
    archives, drawings = (
        _targets(target, samples, suffix, is_batch)
        for target, suffix in ((options.output, ".npz"), (options.draw, ".png"))
    )
    shapes = shared.given_shapes(options, options.model)
    specs = inputs.shaped_inputs(source, shapes)
    times, failed = [], False
    with progress(len(samples), "Running") as advance:
        for sample, archive, drawing in zip(samples, archives, drawings):
            try:
                feeds = [completed(source, given, shapes) for given in sample.read(specs, how)]
                model.reset()
                runs = []
                for feed in feeds:
                    start = time.perf_counter()
                    runs.append(_run(model, feed, sample, specs, options.tensor))
                    times.append(time.perf_counter() - start)
                result = _interpret(model, runs, labels, options)
                if archive:
                    _save(archive, result.outputs)
                if drawing:
                    _draw(sample, drawing, result)
                _report(sample, result, options.json, is_batch)
            except BrokenPipeError:
                raise
            except (Error, OSError) as error:
                complain(error, sample.title if is_batch else "")
                failed = True
            advance()
    if skipped:
        remark(f"Skipped {_by_kind(skipped)}. To run such a file, name it.")
    if times and (is_batch or not failed):
        is_guess = not (options.mean or options.std or metadata.mean)
        if is_guess and any(x.name in samples[0].pictures and x.dtype.kind == "f" for x in model.inputs):
            remark("Pixels were scaled to [-1, 1]. If the model expects otherwise, give --mean and --std.")
        summary, *reasons = describe_placement(model.placement)
        speed = (
            f"{duration(times[0])} for the first run"
            if len(times) == 1
            else f"{duration(float(np.median(times)))} a run"
        )
        remark(f"Ran {summary} ({model.isa}, {model.threads} thread{'s' * (model.threads > 1)}); {speed}")
        for reason in reasons if len(reasons) <= _REMARKS_SHOWN else [*reasons[:3], "  `ulna inspect` lists the rest"]:
            remark(reason)
    return 2 if failed else 0


def _by_kind(paths: list[Path]) -> str:
    """One example of each suffix, so that a thousand captions do not hide one picture."""
    kinds: dict[str, list[Path]] = {}
    for path in paths:
        kinds.setdefault("/" if path.is_dir() else path.suffix.lower(), []).append(path)
    return ", ".join(
        f"{'the folder ' * (kind == '/')}{str(first)!r}" + f" and {len(rest)} more like it" * bool(rest)
        for kind, (first, *rest) in kinds.items()
    )


def _run(model: Model, feed: Feed, sample: Sample, specs: list[TensorSpec], tensors: list[str] | None) -> Feed:
    try:
        return model.run(feed, tensors)
    except (InvalidArgumentError, ModelError) as error:
        for spec in specs:
            if spec.name in sample.pictures and None in (spec.shape or ())[1:]:
                used = f"the picture's own size gave {spec.name!r} the shape {list(feed[spec.name].shape)}"
                raise type(error)(f"{used}; if the model needs another, give --shape. It failed at: {error}") from None
        raise


def _targets(target: Path | None, samples: list[Sample], suffix: str, is_batch: bool) -> list[Path | None]:
    if target is None:
        return [None] * len(samples)
    if is_batch:
        require(target.suffix != suffix, f"several runs need a folder to write to, found {str(target)!r}")
        target.mkdir(parents=True, exist_ok=True)
    paths = [target / f"{Path(sample.title).name}{suffix}" for sample in samples] if is_batch else [target]
    require(len(set(paths)) == len(paths), f"inputs of the same name would overwrite each other in {str(target)!r}")
    sources = {path.resolve() for sample in samples for path in sample.files}
    require(
        sources.isdisjoint(path.resolve() for path in paths), f"writing to {str(target)!r} would overwrite an input"
    )
    return [*paths]


def _interpret(model: Model, runs: list[Feed], labels: Labels | None, options: argparse.Namespace) -> _Result:
    outputs = runs[0] if len(runs) == 1 else {name: np.stack([run[name] for run in runs]) for name in runs[0]}
    specs = {spec.name: spec for spec in model.outputs}
    real = {name: findings.real_values(y, specs[name]) if name in specs else y for name, y in outputs.items()}
    top = options.top or 5
    if options.tensor:
        return _Result(outputs, real)
    if (found := findings.detections(real, labels, options.threshold)) is not None:
        return _Result(outputs, real, "detections", tuple(found[: options.top]))
    if (labels or options.draw) and (mask := findings.segmentation(real, options.threshold, bool(labels))) is not None:
        return _Result(outputs, real, "regions", tuple(findings.regions(mask, labels, top)), mask)
    if labels and not options.labels and all(y.size != max(labels.names) + 1 for y in runs[0].values()):
        labels = None  # the model's own are for outputs of a kind that is not recognised
    if labels or options.top:
        vectors = [name for name, y in runs[0].items() if y.ndim and y.size == max(y.shape) and y.size]
        shapes = [list(y.shape) for y in runs[0].values()]
        require(vectors or not (options.labels or options.top), f"expected an output of class scores, found {shapes}")
        if vectors:
            name = next((name for name in vectors if labels and runs[0][name].size == len(labels.names)), vectors[0])
            scores = real[name].reshape(len(runs), -1).mean(axis=0)
            return _Result(outputs, real, "classes", tuple(findings.best_classes(scores, labels, top)))
    return _Result(outputs, real)


def _save(path: Path, arrays: Feed) -> None:
    """`np.savez` takes names as keywords, so it cannot save a tensor that is named "file"."""
    import zipfile

    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def _draw(sample: Sample, target: Path, result: _Result) -> None:
    picture = next(iter(sample.pictures.values()), None)
    if picture and not result.kind and findings.segmentation(result.real, 0, has_labels=True) is not None:
        raise InvalidArgumentError(
            "--draw cannot write an output that looks like a picture, since its range is unknown: "
            "save it with --output, or give --labels if its channels are classes"
        )
    if picture is None or not result.kind:
        raise InvalidArgumentError("--draw needs a picture as input, and boxes, a mask or labelled classes as output")
    try:
        findings.draw(picture, target, result.found, result.mask)
    except ValueError as error:
        raise InvalidArgumentError(f"cannot write {str(target)!r}: {error}") from None


def _report(sample: Sample, result: _Result, as_json: bool, is_batch: bool) -> None:
    if as_json:
        details = {result.kind: result.found} if result.kind else {"outputs": result.real}
        values = [f"{name}={part}" for name, part in sample.parts.items() if isinstance(part, str)]
        print_json({"inputs": [*map(str, sample.files), *values], **details})
        return
    lines = [*map(_finding, result.found)] or ["nothing detected"]
    if not result.kind:
        lines = [_summary(name, y, result.real[name]) for name, y in result.outputs.items()]
    for line in [f"{sample.title}:", *(f"  {line}" for line in lines)] if is_batch else lines:
        say(line)


def _finding(finding: findings.Finding) -> str:
    box = " at left {:.2f}, top {:.2f}, right {:.2f}, bottom {:.2f}".format(*finding.box) if finding.box else ""
    return f"{finding.score:.3f}  {finding.name}{box}"


def _summary(name: str, stored: Array, real: Array) -> str:
    heading = f"{name}: {stored.dtype}{list(stored.shape)}{' dequantised' * (real.dtype.kind != stored.dtype.kind)}"
    if real.size <= _VALUES_SHOWN:
        return (
            f"{heading}  {' '.join(format(x, '.6g' if real.dtype.kind in 'fc' else '') for x in real.ravel().tolist())}"
        )
    real = np.abs(real) if real.dtype.kind == "c" else real
    with np.errstate(all="ignore"):
        return f"{heading}  min {real.min():.6g}, mean {real.mean():.6g}, max {real.max():.6g} at {real.argmax()}"
