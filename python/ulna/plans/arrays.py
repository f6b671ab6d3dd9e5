"""Turns what a caller passes as inputs into arrays that kernels can read."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ulna.errors import InvalidArgumentError, out_of_memory, require
from ulna.tensor import Array, DType


def by_name(inputs: Any, names: Collection[str]) -> Mapping[str, Any]:
    """From a mapping or, where there is one input, from its value alone."""
    if isinstance(inputs, Mapping):
        return inputs
    if len(names) != 1:
        raise InvalidArgumentError(f"expected a dict with the inputs {list(names)}, found {type(inputs).__name__}")
    return dict.fromkeys(names, inputs)


def input_arrays(inputs: Any, dtypes: Mapping[str, DType]) -> dict[str, Array]:
    """Contiguous arrays by name."""
    inputs = by_name(inputs, dtypes)
    if inputs.keys() != dtypes.keys():
        raise InvalidArgumentError(f"expected the inputs {list(dtypes)}, found {list(inputs)}")
    try:
        return {name: _as_array(name, inputs[name], dtype) for name, dtype in dtypes.items()}
    except MemoryError as error:
        raise out_of_memory("copying an input", error) from None


def _as_array(name: str, value: Any, dtype: DType) -> Array:
    """An array's type is never converted. Python numbers and lists have none, so they take the input's."""
    try:
        foreign = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        array = np.from_dlpack(value) if foreign else np.asarray(value)
        if type(value) in (int, float, list, tuple) and array.dtype.kind in ("iuf" if dtype.kind == "f" else "iu"):
            array = array if dtype.kind == "b" else np.asarray(value, dtype)
    except (TypeError, ValueError, OverflowError, BufferError, RuntimeError) as error:
        raise InvalidArgumentError(f"input {name!r} cannot be read as {dtype}: {error}") from None
    if array.dtype != dtype and array.dtype.newbyteorder() != dtype:
        raise InvalidArgumentError(f"input {name!r}: expected {dtype}, found {array.dtype}")
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    return np.array(array, dtype, order="C")


def checked_targets(into: Any, names: Collection[str]) -> dict[str, Array]:
    require(isinstance(into, Mapping), f"expected into to be a dict of arrays, found {type(into).__name__}")
    for name, target in into.items():
        require(name in names, f"expected into to name outputs among {list(names)}, found {name!r}")
        require(
            isinstance(target, np.ndarray) and target.flags.writeable, f"output {name!r}: expected a writable array"
        )
    return dict(into)


def written_to(targets: dict[str, Array], results: dict[str, Array]) -> dict[str, Array]:
    """Copies those results that could not be computed where they are wanted."""
    for name, target in targets.items():
        if (target.shape, target.dtype) != ((y := results[name]).shape, y.dtype):
            expected, found = f"{y.dtype}{list(y.shape)}", f"{target.dtype}{list(target.shape)}"
            raise InvalidArgumentError(f"output {name!r}: expected an array of {expected} to write to, found {found}")
    for name, target in targets.items():
        if results[name] is not target:
            target[...] = results[name]
    return {**results, **targets}
