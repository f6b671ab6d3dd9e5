"""Model files. No code outside this package knows a file format."""

from __future__ import annotations

import codecs
import os
from typing import TYPE_CHECKING

from ulna.core.preparation import preparing
from ulna.errors import InvalidArgumentError, ModelError, reading
from ulna.plans.stored import CompiledFile, ModelFile, refuse_if_cut_short
from ulna.tensor import Buffer

if TYPE_CHECKING:
    from pathlib import Path

    from ulna.core.files import OpenFile
    from ulna.formats.source import ExternalData, Source

__all__ = ["ModelFile", "parse", "parse_compiled", "read"]

#: A model with fewer bytes in its files keeps them, and so does not depend on those files at all.
LEAST_OPEN_BYTES = 32 << 20

# What people mistake for a model, by how the file starts.
_IMPOSTORS = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the model itself with `git lfs pull`",
    b"<!doctype html": "an HTML page; download the raw file",
    b"<html": "an HTML page; download the raw file",
    b"<?xml": "an XML page, such as a server's error message; download the file again",
    b"gguf": "a GGUF file; Ulna reads only TFLite, ONNX and Arm NN files",
    b"pk\x03\x04": "a zip archive, as .task, .keras and PyTorch files are; unpack or convert it",
    b"\x1f\x8b": "a gzip archive; unpack it",
    b"\x89hdf": "an HDF5 (Keras) file; convert it to TFLite or ONNX",
}


def read(model: ModelFile) -> bytes:
    """Those of a compiled file are the model's inside it."""
    return bytes(file.model) if (file := CompiledFile.open(data := _read_whole(model))) else data


def _read_whole(model: ModelFile) -> bytes:
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if not isinstance(model, str | os.PathLike):
        raise InvalidArgumentError(f"expected a model's path or bytes, found {type(model).__name__}")
    with reading(model), open(model, "rb") as file:
        return file.read()


def _starts_as_onnx(start: bytes) -> bool:
    """An ONNX file starts with its IR version, which is not 0. A FlatBuffer starts with a small offset."""
    return len(start) == 8 and start[0] == 8 and start[1] != 0 and start[4:] != b"TFL3"


def _large_onnx_file(model: ModelFile) -> OpenFile | None:
    if not isinstance(model, str | os.PathLike):
        return None
    with reading(model):
        if not os.access(model, os.F_OK) or os.stat(model).st_size < LEAST_OPEN_BYTES:
            return None
    from pathlib import Path

    from ulna.core.files import OpenFile

    return file if _starts_as_onnx((file := OpenFile(Path(model))).read_bytes(0, 8)) else None


@preparing("reading the model")
def parse(model: ModelFile, signature: str | None = None, external: Path | ExternalData | None = None) -> Source:
    """The format comes from the contents, never from the file's name.

    `external` is ONNX external data, or its folder, for a model that is given as bytes.
    """
    if compiled := CompiledFile.open(model):
        return parse_compiled(compiled, signature)
    if file := _large_onnx_file(model):
        return _parse_onnx(file, model, signature, external)
    if compiled := CompiledFile.open(data := _read_whole(model)):  # from a pipe
        return parse_compiled(compiled, signature)
    refuse_if_cut_short(data)
    return _parse_data(data, model, signature, external)


@preparing("reading the model")
def parse_compiled(file: CompiledFile, signature: str | None) -> Source:
    """The model inside it. An ONNX model's weights stay where they are."""
    signature, model = file.signature if signature is None else signature, file.model
    if _starts_as_onnx(bytes(model[:8])):
        return _parse_onnx(model, b"", signature, file.external)
    return _parse_data(bytes(model), b"", signature, file.external)


def _parse_data(data: bytes, model: ModelFile, signature: str | None, external: Path | ExternalData | None) -> Source:
    if data[4:8] == b"TFL3":
        from ulna.formats.tflite.source import TfLiteSource

        return TfLiteSource(data, signature)
    from ulna.formats.armnn import is_armnn

    if is_armnn(data):
        from ulna.formats.armnn.file import read_graph

        graph = read_graph(data, signature)
        graph.data = data
        return graph
    if not data:
        raise ModelError("the model file is empty")
    start = data[:256].removeprefix(codecs.BOM_UTF8).lstrip().lower()
    for magic, what in _IMPOSTORS.items():
        if start.startswith(magic):
            raise ModelError(f"expected a TFLite or ONNX model, found {what}")
    return _parse_onnx(data, model, signature, external)


def _parse_onnx(
    file: Buffer | OpenFile, model: ModelFile, signature: str | None, external: Path | ExternalData | None
) -> Source:
    from pathlib import Path

    from ulna.formats.onnx import OnnxSource

    if isinstance(model, str | os.PathLike):
        source = OnnxSource(file, Path(model).absolute().parent, Path(model).resolve().parent)
    else:
        source = OnnxSource(file, external) if isinstance(external, Path) else OnnxSource(file, None, None, external)
    if signature is not None:
        raise InvalidArgumentError(f"signature {signature!r} was asked for, but only TFLite models have signatures")
    return source
