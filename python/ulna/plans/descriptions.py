"""What a model says of itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ulna.core.records import NamedTuple, frozen
from ulna.errors import InvalidArgumentError, require
from ulna.tensor import DType, Quantization, Shape


@frozen(init=False)
class TensorSpec:
    """An input or output as the file declares it. A dimension is None where open, and so is a shape of unknown rank."""

    name: str
    shape: tuple[int | None, ...] | None
    dtype: DType
    quantization: Quantization | None = None

    # Written out, so that a cached load need not import `dataclasses`.
    def __init__(
        self, name: str, shape: tuple[int | None, ...] | None, dtype: DType, quantization: Quantization | None = None
    ) -> None:
        vars(self).update(name=name, shape=shape, dtype=dtype, quantization=quantization)


class Header(NamedTuple):
    """What an ONNX file declares besides its inputs and outputs."""

    #: For inputs, outputs and `overridable`: each dimension's symbolic name, or None for one that has none.
    dimension_names: Mapping[str, tuple[str | None, ...]]
    #: The initializers that are listed as inputs too, for which a caller may give other values.
    overridable: Sequence[TensorSpec]
    #: For each output that is a map for each row, the keys of its columns.
    map_keys: Mapping[str, Sequence[int | str]]
    #: For each input and output that the file declares as strings, those that its numbers stand for.
    vocabularies: Mapping[str, Sequence[str]]
    #: The file's own description of itself, and its metadata_props.
    metadata: Mapping[str, str]
    properties: Mapping[str, str]


class Description(NamedTuple):
    """All that a Model must know of its file, if its variants are stored."""

    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]
    #: The input shapes to prepare for at load, if the file settles them.
    default_shapes: Mapping[str, Shape] | None
    #: The bytes of all its files.
    size: int
    is_stateless: bool
    header: Header | None
    #: The outputs' shapes as they follow from the inputs', once something has needed them.
    inferred_shapes: Mapping[str, Sequence[int | str | None]] | None = None

    def validated(self) -> Description:
        """For one that was read from a file. Raises if it has the wrong form."""
        groups = self.inputs, self.outputs, self.header.overridable if self.header else ()
        require(all(type(group) is tuple for group in groups) and _are_sizes((self.size,)), "the tensors")
        for x in (x for group in groups for x in group):
            has_types = type(x.name) is str and isinstance(x.dtype, np.dtype) and x.dtype.itemsize
            require(has_types and isinstance(x.quantization, Quantization | None), x.name)
            require(x.shape is None or _are_sizes(x.shape, may_be_open=True), x.name)
        if self.default_shapes is not None:
            require(all(_are_sizes(self.default_shapes[x.name]) for x in self.inputs), "a shape")
        return self


def _are_sizes(sizes: object, may_be_open: bool = False) -> bool:
    return type(sizes) is tuple and all(may_be_open if n is None else type(n) is int and n >= 0 for n in sizes)


class Port(NamedTuple):
    """An input or output, as `ulna_info` in ulna.h has it."""

    name: str
    alias: str
    position: int
    dtype: DType
    shape: tuple[int | None, ...] | None
    stored_shape: Shape
    scales: Sequence[float]
    zero_points: Sequence[int]
    quantized_axis: int

    @classmethod
    def of(cls, spec: TensorSpec) -> Port:
        stored_shape, q = tuple(1 if size is None else size for size in spec.shape or ()), spec.quantization
        quantization = (q.scales, q.zero_points, q.axis or 0) if q else ((), (), 0)
        return cls(spec.name, "", -1, spec.dtype, spec.shape, stored_shape, *quantization)


def check_shapes(specs: Sequence[TensorSpec], shapes: Mapping[str, Shape]) -> None:
    """A leading dimension of 1 may grow into a batch; lowering then tells whether the graph allows it."""
    for spec in specs:
        if spec.shape is None:
            continue
        shape, declared = shapes[spec.name], (None, *spec.shape[1:]) if spec.shape[:1] == (1,) else spec.shape
        if len(shape) != len(declared) or any(expected not in (None, size) for expected, size in zip(declared, shape)):
            raise InvalidArgumentError(f"input {spec.name!r}: expected shape {list(spec.shape)}, found {list(shape)}")
