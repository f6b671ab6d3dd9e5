"""What `optimized_model_filepath` is given: the model as it is, since Ulna's own optimisations have no form in ONNX."""

import os
import warnings
from pathlib import Path

import onnx

from ulna.compat.onnxruntime._exceptions import Fail
from ulna.compat.onnxruntime._options import SessionOptions
from ulna.formats import ModelFile, read
from ulna.formats.inner_tensors import whole_onnx

_DATA_FILE = "session.optimized_model_external_initializers_file_name"


def write_copy(model: ModelFile, data_folder: str | None, whole_size: int, options: SessionOptions) -> None:
    """`whole_size` counts any external data, of which the copy gets its own."""
    target, entries = Path(options.optimized_model_filepath), options._entries
    if entries.get("session.save_model_format", "ORT" if target.suffix == ".ort" else "ONNX") == "ORT":
        warnings.warn("Ulna does not write optimized_model_filepath in the .ort format", stacklevel=3)
        return
    warnings.warn("Ulna writes the model to optimized_model_filepath as it is, unoptimised", stacklevel=3)
    if isinstance(model, str | os.PathLike) and target.exists() and target.samefile(model):
        return
    proto = whole_onnx(data := read(model), data_folder)
    name = os.path.basename(entries.get(_DATA_FILE, ""))
    try:
        if name or whole_size > len(data):
            (target.parent / (name := name or f"{target.name}.data")).unlink(missing_ok=True)  # or it is added to
        onnx.save_model(proto, target, "protobuf", save_as_external_data=bool(name), location=name)
    except OSError as error:
        raise Fail(f"cannot write {str(target)!r}: {error.strerror or error}") from None
