"""The options that give a model its inputs, and the reading of the files and values that they name."""

import argparse
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ulna.cli.options import given_shapes, numbers, positive
from ulna.errors import InvalidArgumentError, require
from ulna.formats import read
from ulna.formats.source import Source
from ulna.plans.descriptions import TensorSpec
from ulna.tools import feeding
from ulna.tools.feeding import Given, Preparation
from ulna.tools.metadata import Metadata, read_metadata
from ulna.tools.shape_ranges import largest

# Text files are left out: those in a folder of pictures are labels and notes.
_FOLDER_SUFFIXES = (
    ".apng .avif .bmp .dib .gif .j2k .jfif .jp2 .jpe .jpeg .jpg .npy .npz .pbm .pgm .pjpeg .png .pnm .ppm .qoi .tga "
    ".tif .tiff .wav .webp"
)
_ZEROS_HINT = "--zeros fills those that are left out"
EXPLANATION = (
    "a picture, .wav, .npy, .npz or text file, or a value: a number that fills the input, its numbers with commas "
    "between, or `zeros`; for several inputs, one each in order, or as NAME=FILE or NAME=VALUE"
)


def add_arguments(parser: argparse.ArgumentParser, *, required: bool) -> None:
    explanation = EXPLANATION + ("; or a folder" if required else "; random by default")
    inputs = parser.add_argument("inputs", nargs="+" if required else "*", metavar="INPUT", help=explanation)
    inputs.required = False  # --zeros may give them all
    add_preparation(parser)


def add_preparation(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("preparing inputs").add_argument
    add("--zeros", action="store_true", help="the inputs that are not given are zeros, as a model's first state is")
    add("--mean", type=numbers, default=(), help="a pixel (0 to 255) becomes (pixel - mean) / std")
    add("--std", type=numbers, default=(), help="each is one number, or one for each channel")
    add("--bgr", action="store_true", help="the model takes blue first")
    add("--sample-rate", type=positive, metavar="HZ", help="the model takes a waveform at this rate")
    add("-q", "--quantize", action="store_true", help="arrays, text and values hold real numbers to quantise")


def preparation(options: argparse.Namespace, metadata: Metadata) -> Preparation:
    usual = metadata.mean or feeding.DEFAULT_MEAN, metadata.std or feeding.DEFAULT_STD
    rate = options.sample_rate or metadata.sample_rate
    return Preparation(options.mean, options.std, usual, options.bgr, rate, options.quantize)


def shaped_inputs(source: Source, given: dict[str, tuple[int, ...]]) -> list[TensorSpec]:
    """The inputs that files are made to fit: the model's own, but for those that `--shape` sets."""
    shapes = feeding.input_shapes(source, given)
    return [replace(spec, shape=shapes[spec.name]) if spec.name in given else spec for spec in source.inputs]


@dataclass(frozen=True)
class Sample:
    """What one run is given."""

    #: By input, a file or the text of a value.
    parts: dict[str, Path | str]
    #: A .npz file with arrays for the other inputs.
    archive: Path | None = None
    #: Whether any inputs that are left are zeros.
    zeros: bool = False
    #: What tells it from the other runs of a command.
    title: str = ""

    @property
    def files(self) -> list[Path]:
        return [part for part in (self.archive, *self.parts.values()) if isinstance(part, Path)]

    @property
    def pictures(self) -> dict[str, Path]:
        return {name: part for name, part in self.parts.items() if isinstance(part, Path) and feeding.is_picture(part)}

    def read(self, specs: Sequence[TensorSpec], how: Preparation) -> list[Given]:
        """One set of inputs, or one for each window of a long sound."""
        rest = [spec for spec in specs if spec.name not in self.parts]
        arrays = feeding.read_arrays(self.archive, rest, how, may_lack=self.zeros) if self.archive else {}
        windows = {name: [array] for name, array in arrays.items()}
        for spec in specs:
            part = self.parts.get(spec.name, feeding.ZEROS if self.zeros and spec.name not in arrays else None)
            if isinstance(part, Path):
                windows[spec.name] = feeding.read_input(part, spec, how)
            elif part is not None:
                windows[spec.name] = [feeding.read_value(part, spec, how)]
        count = max(map(len, windows.values()), default=1)
        return [{name: each[min(index, len(each) - 1)] for name, each in windows.items()} for index in range(count)]


def samples(words: Sequence[str], specs: Sequence[TensorSpec], zeros: bool) -> list[Sample]:
    """Named inputs are the same in every run. The other words are one run's other inputs, or else a run each."""
    inputs = [spec.name for spec in specs]
    named: dict[str, Path | str] = {}
    unnamed: list[Path | str] = []
    for word in words:
        if "=" not in word or os.path.exists(word):
            unnamed += _files(Path(word)) if os.path.isdir(word) else [_part(word)]
            continue
        name = max((name for name in inputs if word.startswith(f"{name}=")), key=len, default=None)
        if name is None:
            raise InvalidArgumentError(f"{word!r} is no file, and names no input among {inputs}")
        require(name not in named, f"input {name!r} is given twice")
        named[name] = _part(word.removeprefix(f"{name}="))
    rest = [name for name in inputs if name not in named]

    def sample(own: dict[str, Path | str], archive: Path | None = None) -> Sample:
        parts = {name: (named | own)[name] for name in inputs if name in named | own}
        return Sample(parts, archive, zeros, str(next(iter([archive] if archive else (own or parts).values()), "")))

    if not unnamed:
        return [sample({})]
    require(rest, f"no input is left for {str(unnamed[0])!r}")
    archives = [part for part in unnamed if isinstance(part, Path) and part.suffix.lower() == ".npz"]
    if archives == unnamed and len(rest) > 1:
        return [sample({}, archive) for archive in archives]
    if zeros or len(rest) == 1:
        return [sample({rest[0]: part}) for part in unnamed]
    require(len(unnamed) == len(rest), f"{_expected(rest)}, found {len(unnamed)}; {_ZEROS_HINT}")
    return [sample(dict(zip(rest, unnamed)))]


def _expected(names: Sequence[str]) -> str:
    return f"expected a .npz, or a file for each of {list(names)} or a value in its place"


def require_all(sample: Sample, specs: Sequence[TensorSpec]) -> None:
    if not (sample.archive or sample.zeros) and (rest := [x.name for x in specs if x.name not in sample.parts]):
        raise InvalidArgumentError(f"an INPUT is missing: {_expected(rest)}; {_ZEROS_HINT}")


def one_run(options: argparse.Namespace, words: Sequence[str], model: str, source: Source) -> Given:
    """What a command that looks at one run is given. A long sound gives its first window."""
    if not words and not options.zeros:
        return {}
    found = samples(words, source.inputs, options.zeros)
    require(len(found) == 1, f"expected the inputs of one run, found {len(found)} runs")
    how = preparation(options, read_metadata(source, read(model)))
    return found[0].read(shaped_inputs(source, largest(given_shapes(options, model))), how)[0]


def is_input(word: str) -> bool:
    """Among the paths of models, whose files may have any name but one that is an input's."""
    if Path(word).suffix.lower() in (*_FOLDER_SUFFIXES.split(), *feeding.TEXT_SUFFIXES):
        return not os.path.isdir(word)
    return ("=" in word or feeding.is_value(word)) and not os.path.exists(word)


def _part(word: str) -> Path | str:
    return word if feeding.is_value(word) and not os.path.isfile(word) else Path(word)


def _files(folder: Path) -> list[Path]:
    files = [file for file in _visible(folder) if _is_sample(file)]
    require(files, f"the folder {str(folder)!r} has no files that end in {_FOLDER_SUFFIXES}")
    return files


def skipped(words: Sequence[str]) -> list[Path]:
    """What the folders among `words` hold besides their samples."""
    return [file for word in words if os.path.isdir(word) for file in _visible(Path(word)) if not _is_sample(file)]


def _visible(folder: Path) -> list[Path]:
    return sorted(file for file in folder.iterdir() if not file.name.startswith("."))


def _is_sample(file: Path) -> bool:
    return file.suffix.lower() in _FOLDER_SUFFIXES.split() and not file.is_dir()
