"""Makes a model's inputs: from pictures, sounds, arrays and text, or at random."""

import itertools
import math
import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from ulna.core import limits
from ulna.errors import InvalidArgumentError, require
from ulna.formats.source import Source
from ulna.layers.numerics import encode
from ulna.plans.descriptions import TensorSpec
from ulna.tensor import Array, Shape, TensorInfo, integer_range
from ulna.tools.sounds import read_wave
from ulna.tools.text import Rows, is_number, parse_numbers

if TYPE_CHECKING:
    from PIL.Image import Image

Feed: TypeAlias = dict[str, Array]
#: Some of a model's inputs. A number in place of an array fills its input.
Given: TypeAlias = Mapping[str, Any]
Size = TypeVar("Size")

TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
#: Unless told otherwise, pixels become floats from -1 to 1.
DEFAULT_MEAN = DEFAULT_STD = (127.5,)
ZEROS = "zeros"
_BOOLEANS = {"false": "0", "true": "1"}
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def input_shapes(
    source: Source, given: Mapping[str, Sequence[Size]] | None = None
) -> dict[str, tuple[int | Size, ...]]:
    """Those given, and else the file's own, in which an open size follows a given one of the same name, or is 1."""
    shapes = source.default_shapes or {
        x.name: tuple(1 if n is None else n for n in x.shape or ()) for x in source.inputs
    }
    given, names = given or {}, source.size_names
    for name in given:
        require(name in shapes, f"expected a shape for an input among {list(shapes)}, found {name!r}")
    named = {names[x, axis]: n for x, shape in given.items() for axis, n in enumerate(shape) if (x, axis) in names}
    return {
        x: tuple(given[x] if x in given else (named.get(names.get((x, axis), ""), n) for axis, n in enumerate(shape)))
        for x, shape in shapes.items()
    }


def random_inputs(source: Source, shapes: Mapping[str, Sequence[int]] | None = None) -> Feed:
    """Seeded noise. Wide integers are 1, since they are usually indices, masks or lengths."""
    rng, feed = np.random.default_rng(0), {}
    for spec, shape in zip(source.inputs, input_shapes(source, shapes).values()):
        values: Array
        _check_size(spec, shape)
        if spec.dtype.kind in "iu" and (spec.quantization or spec.dtype.itemsize == 1):
            values = rng.integers(*integer_range(spec.dtype), shape, endpoint=True)
        else:
            values = rng.uniform(-1, 1, shape) if spec.dtype.kind == "f" else np.ones(shape)
        feed[spec.name] = np.asarray(values, spec.dtype)
    return feed


def with_strings(source: Source, feed: Feed) -> Feed:
    """As other engines take it. An index outside its vocabulary becomes a string that no vocabulary has."""
    vocabularies = header.vocabularies if (header := source.header) else {}
    unlisted = "?" * max((len(string) for strings in vocabularies.values() for string in strings), default=0)

    def spelled(indices: Array, strings: Sequence[str]) -> Array:
        found = [strings[i] if 0 <= i < len(strings) else f"{unlisted}{i}" for i in indices.ravel().tolist()]
        return np.array(found, object).reshape(indices.shape)

    return {name: spelled(x, vocabularies[name]) if name in vocabularies else x for name, x in feed.items()}


def shapes_with(given: Given, shapes: Mapping[str, Sequence[Size]] | None) -> dict[str, Sequence[int | Size]]:
    """Those of the given arrays, and for other inputs `shapes`."""
    return {**(shapes or {}), **{name: np.shape(x) for name, x in given.items() if not np.isscalar(x)}}


def completed(source: Source, given: Given, shapes: Mapping[str, Sequence[int]] | None = None) -> Feed:
    """Every input, with noise for those that are not given. Open sizes follow the given arrays' of the same name."""
    names = [spec.name for spec in source.inputs]
    for name in given:
        require(name in names, f"expected an input among {names}, found {name!r}")
    sizes = input_shapes(source, shapes_with(given, shapes))
    feed = random_inputs(source, sizes) if len(given) < len(names) else {}
    for spec in (spec for spec in source.inputs if spec.name in given):
        array, shape = stored(np.asarray(given[spec.name]), spec, quantize=False), sizes[spec.name]
        if np.isscalar(given[spec.name]):
            _check_size(spec, shape)
            array = np.full(shape, array)
        feed[spec.name] = array
    return feed


def _check_size(spec: TensorSpec, shape: Shape) -> None:
    limits.TENSOR.check(f"input {spec.name!r} of shape {list(shape)}", math.prod(shape) * spec.dtype.itemsize)


@dataclass(frozen=True)
class Preparation:
    """How files become tensors."""

    #: A pixel stands for (pixel - mean) / std. If neither is given, an 8-bit input takes pixels over its whole range.
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    #: The mean and std for other inputs than those.
    usual: tuple[tuple[float, ...], tuple[float, ...]] = (DEFAULT_MEAN, DEFAULT_STD)
    bgr: bool = False
    sample_rate: int | None = None
    #: Whether arrays and text hold real numbers, rather than what a quantised input stores.
    quantize: bool = False


def is_picture(path: Path) -> bool:
    return path.suffix.lower() not in (".npy", ".npz", ".wav", *TEXT_SUFFIXES)


def read_input(path: Path, spec: TensorSpec, how: Preparation) -> list[Array]:
    """One array, or one for each window of a sound that is longer than the input."""
    suffix = path.suffix.lower()
    if is_picture(path):
        return [_picture(open_picture(path), spec, how)]
    if suffix == ".wav":
        return _sound(path, spec, how)
    if suffix in TEXT_SUFFIXES:
        rows = Rows.parse(path.read_bytes(), str(path))
        return [stored(rows.values.reshape(_shape_of_table(rows, spec)), spec, how.quantize)]
    return [read_arrays(path, [spec], how)[spec.name]]


def is_value(text: str) -> bool:
    return text == ZEROS or all(word in _BOOLEANS or is_number(word) for word in _words_of(text))


def _words_of(value: str) -> list[str]:
    return [word.strip().lower() for word in re.sub(r"[\[\]]", "", value).split(",")]


def read_value(text: str, spec: TensorSpec, how: Preparation) -> Any:
    """A number to fill the input with, or else an array. Zeros are real ones, so the zero point if it is quantised."""
    if text == ZEROS:
        return spec.dtype.type(spec.quantization.zero_points[0] if spec.quantization else 0)
    values = parse_numbers(" ".join(_BOOLEANS.get(word, word) for word in _words_of(text)).encode(), text)
    if values.size == 1:
        return stored(values, spec, how.quantize)[0]
    return stored(values.reshape(_shape_holding(spec, values.size)), spec, how.quantize)


def read_arrays(path: Path, specs: Sequence[TensorSpec], how: Preparation, *, may_lack: bool = False) -> Feed:
    """A .npy or .npz file. Names matter only where there is a choice. With `may_lack`, it may hold only some."""
    import zipfile

    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise InvalidArgumentError(f"{str(path)!r} is not a whole NumPy file of numbers") from None
    names = [spec.name for spec in specs]
    if len(arrays) == len(names) == 1:
        arrays = dict(zip(names, arrays.values()))
    fits = arrays.keys() >= set(names) or (may_lack and arrays.keys() <= set(names))
    require(fits, f"expected the arrays {names} in {str(path)!r}, found {list(arrays)}")
    feed = {}
    for spec in (spec for spec in specs if spec.name in arrays):
        array = np.asarray(arrays[spec.name])
        lacks_batch = spec.shape and array.ndim == len(spec.shape) - 1 and spec.shape[0] in (1, None)
        feed[spec.name] = stored(array[None] if lacks_batch else array, spec, how.quantize)
    return feed


def stored(values: Array, spec: TensorSpec, quantize: bool) -> Array:
    """The values in the input's type. No integer is rounded or wrapped on the way, unless `quantize` asks for it."""
    if values.dtype.kind not in ("biufc" if spec.dtype.kind == "c" else "biuf"):
        raise InvalidArgumentError(f"input {spec.name!r}: expected {spec.dtype}, found {values.dtype}")
    if quantize and spec.quantization:
        return encode(values.astype(np.float32), TensorInfo(values.shape, spec.dtype, spec.quantization))
    with np.errstate(all="ignore"):
        converted = values.astype(spec.dtype)
    if spec.dtype.kind in "biu" and (lost := values[converted != values]).size:
        hint = "; to give it real numbers, ask for them to be quantised (-q)" if spec.quantization else ""
        raise InvalidArgumentError(f"input {spec.name!r} is {spec.dtype}, which cannot hold {lost[0]}{hint}")
    return converted


def _shape_holding(spec: TensorSpec, count: int) -> Shape:
    """The last open dimension takes up the values, and any others are 1."""
    declared = (None,) if spec.shape is None else spec.shape
    shape = [1 if size is None else size for size in declared]
    if open_axes := [axis for axis, size in enumerate(declared) if size is None]:
        shape[open_axes[-1]] = max(1, count // max(1, math.prod(shape)))
    if math.prod(shape) != count:
        expected = f"{math.prod(shape)} values for shape {list(declared)}"
        raise InvalidArgumentError(f"input {spec.name!r}: expected {expected}, found {count}")
    return tuple(shape)


def _shape_of_table(rows: Rows, spec: TensorSpec) -> Shape:
    declared, widths = (None,) if spec.shape is None else spec.shape, {width for _, width in rows.widths}
    if len(rows.widths) > 1 and widths != {1}:
        fixed = [size for size in declared if size not in (1, None)]
        if len(widths) == 1 and fixed == [*widths, len(rows.widths)] != fixed[::-1]:
            found = f"{len(rows.widths)} rows of {fixed[0]} in {rows.source!r}"
            raise InvalidArgumentError(f"input {spec.name!r} has shape {list(declared)}, found {found}; transpose them")
        if len(widths) == 1 and declared.count(None) > 1 and declared[-1] is None:
            spec = replace(spec, shape=(*declared[:-1], *widths))
        elif None in declared and rows.values.size != math.prod(fixed) and (fixed or rows.has_columns):
            _require_whole_rows(rows, spec.name, declared)
    return _shape_holding(spec, rows.values.size)


def _require_whole_rows(rows: Rows, name: str, declared: tuple[int | None, ...]) -> None:
    """An open size fits many counts, so only the rows can show a column too many or too few."""
    width = rows.widths[0][1]
    if declared[-1] is None:
        fits = len(rows.widths) == math.prod(filter(None, declared))
    else:
        fits = width in itertools.accumulate(itertools.takewhile(bool, reversed(declared)), operator.mul)
    for line, found in rows.widths:
        if not fits or found != width:
            raise InvalidArgumentError(
                f"{rows.source!r}, line {line}: a row of {found} does not fit input {name!r} of shape "
                f"{list(declared)}; give whole rows with no index or empty column, or all the numbers on one line"
            )


def open_picture(path: Path) -> "Image":
    """Upright, as RGBA."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    with path.open("rb") as file:
        try:
            picture = ImageOps.exif_transpose(opened := Image.open(file))
            # Pillow widens 16-bit PNG and PGM files to mode I, but in a TIFF that mode is 32-bit or signed.
            if picture.mode == "F" or (picture.mode == "I" and opened.format not in ("PNG", "PPM")):
                kind = "floats" if picture.mode == "F" else "32-bit or signed integers"
                raise ValueError(
                    f"its pixels are {kind}, whose range is unknown; save it with 8 or 16 bits, or as .npy"
                )
            if picture.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
                picture = Image.fromarray((np.asarray(picture).clip(0, 65535) >> 8).astype(np.uint8))
            return picture.convert("RGBA")
        except UnidentifiedImageError:
            expected = "a picture, or a .wav, .npy, .npz, .txt or .csv file"
            raise InvalidArgumentError(f"cannot read {str(path)!r}: expected {expected}") from None
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise InvalidArgumentError(f"cannot read the picture {str(path)!r}: {error}") from None


def on_white(picture: "Image") -> "Image":
    """What a viewer shows. The colours under transparent pixels are arbitrary."""
    from PIL import Image

    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)


def _picture(picture: "Image", spec: TensorSpec, how: Preparation) -> Array:
    from PIL import Image

    shape = spec.shape or ()
    has_batch = len(shape) > 2 and shape[0] in (1, None) and (len(shape) == 4 or shape[-1] not in _MODES)
    axes: tuple[Any, ...] = shape[1:] if has_batch else shape
    if len(axes) == 2 and axes[0] != 1:
        (height, width), channels, channels_first = axes, 1, False
    elif len(axes) == 3 and (axes[2] in _MODES or axes[0] in _MODES):
        channels_first = axes[2] not in _MODES
        height, width, channels = (*axes[1:], axes[0]) if channels_first else axes
    else:
        raise InvalidArgumentError(f"input {spec.name!r} has shape {list(shape)}, which is not that of a picture")
    picture = (picture if channels == 4 else on_white(picture)).convert(_MODES[channels])
    picture = picture.resize((width or picture.width, height or picture.height), Image.Resampling.BILINEAR)
    pixels = np.atleast_3d(np.asarray(picture))
    values = _scaled(pixels[..., [2, 1, 0, 3][:channels]] if how.bgr and channels > 1 else pixels, spec, how)
    values = values.transpose(2, 0, 1) if channels_first else values[..., 0] if len(axes) == 2 else values
    return np.ascontiguousarray(values[None] if has_batch else values)


def _scaled(pixels: Array, spec: TensorSpec, how: Preparation) -> Array:
    if not how.mean and not how.std and spec.dtype.kind in "iu":
        if spec.dtype.itemsize == 1:
            return (pixels.astype(np.int16) + integer_range(spec.dtype)[0]).astype(spec.dtype)
        if not spec.quantization:
            return pixels.astype(spec.dtype)
    mean, std = (how.mean or (0.0,), how.std or (1.0,)) if how.mean or how.std else how.usual
    for name, values in (("mean", mean), ("std", std)):
        channels = pixels.shape[-1]
        require(len(values) in (1, channels), f"found {len(values)} values of {name} for {channels} channel(s)")
    require(all(std) and np.isfinite(mean + std).all(), f"cannot scale pixels by mean {mean} and std {std}")
    return stored((pixels - np.array(mean, np.float32)) / np.array(std, np.float32), spec, quantize=True)


def _sound(path: Path, spec: TensorSpec, how: Preparation) -> list[Array]:
    if not how.sample_rate:  # most audio models take features, and would make nonsense of samples without a word
        raise InvalidArgumentError("the model does not say that it takes a waveform; if it does, give --sample-rate")
    declared = (None,) if spec.shape is None else spec.shape
    is_waveform = declared and sum(size not in (1, None) for size in declared) <= 1
    require(is_waveform, f"input {spec.name!r} has shape {list(declared)}, which is not that of a waveform")
    samples = read_wave(path, how.sample_rate)
    length = max(size or 1 for size in declared)
    length = length if length > 1 else samples.size
    if spec.dtype == np.int16 and not spec.quantization:
        samples = np.rint(samples * 32768).clip(-32768, 32767)
    count = max(1, round(samples.size / length))  # a short remainder would be mostly padding
    windows = np.pad(samples, (0, length))[: count * length].reshape(count, *_shape_holding(spec, length))
    return [stored(window, spec, quantize=True) for window in windows]
