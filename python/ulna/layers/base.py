"""What every layer's descriptor provides, and the checks that they share."""

import functools
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from typing import Any, ClassVar, TypeAlias, get_origin

import numpy as np

from ulna._native import holds_only
from ulna.core import dims
from ulna.core.records import fields_of
from ulna.errors import InvalidArgumentError, out_of_memory
from ulna.layers.numerics import Clamp, decode, encode
from ulna.tensor import Array, Shape, TensorInfo, as_data_type

Infos: TypeAlias = Sequence[TensorInfo]

_NUMBERS = int, float


def _as_tuple(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if type(value) is dims.Dim:
        return dims.settled(value)
    return tuple(map(_as_tuple, value)) if isinstance(value, list | tuple | range) else value


def _as_sequence(value: Any) -> Any:
    if not isinstance(result := _as_tuple(value), tuple):
        raise InvalidArgumentError(f"expected a sequence, found {value!r}")
    return result


def _as_member(kind: type[Enum], value: Any) -> Enum:
    if isinstance(value, kind):
        return value
    if isinstance(value, str) and value.upper() in kind.__members__:
        return kind[value.upper()]
    raise InvalidArgumentError(f"expected one of {', '.join(kind.__members__).lower()}, found {value!r}")


@functools.cache
def _conversions(descriptor: type) -> tuple[tuple[str, type, Callable[[Any], Any]], ...]:
    """Each with the type that needs none, provided that a tuple holds only numbers."""
    conversions: list[tuple[str, type, Callable[[Any], Any]]] = []
    for field in fields_of(descriptor).by_name.values():
        if get_origin(field.type) is tuple:
            conversions.append((field.name, tuple, _as_sequence))
        elif get_origin(field.type) is np.dtype:
            conversions.append((field.name, np.dtype, as_data_type))
        elif isinstance(field.type, type) and issubclass(field.type, Enum):
            conversions.append((field.name, field.type, functools.partial(_as_member, field.type)))
    return tuple(conversions)


class Descriptor:  # not an ABC, whose `isinstance` is several times slower
    """A layer's parameters, its validation and shape rule, and its meaning. Subclasses are frozen dataclasses."""

    #: The fewest and most inputs.
    arity: ClassVar[tuple[int, int]] = (1, 1)

    def __post_init__(self) -> None:
        """A list will do for a tuple, and a name for an element type or a member of an enumeration."""
        for name, kind, convert in _conversions(type(self)):  # type: ignore[arg-type]
            if type(given := getattr(self, name)) is kind and (kind is not tuple or holds_only(given, _NUMBERS)):
                continue
            try:
                object.__setattr__(self, name, convert(given))
            except InvalidArgumentError as error:
                raise InvalidArgumentError(f"{type(self).__name__}'s {name}: {error}") from None

    @property
    def kind(self) -> str:
        """The layer's type, as messages and tables name it."""
        return type(self).__name__

    def infer(self, inputs: Infos) -> list[TensorInfo]:
        """Checks the inputs and returns the outputs' infos. A caller may then requantise quantised outputs."""
        raise NotImplementedError

    def check_output(self, inferred: TensorInfo, declared: TensorInfo) -> None:
        """Checks an output whose type or quantisation the caller chose."""
        if inferred.quantization and declared.quantization and declared.quantization.axis is None:
            return
        raise InvalidArgumentError(f"expected the output to be {inferred}, found {declared}")

    def compute(self, *inputs: Array) -> Any:
        """The meaning on real numbers: an array, or a tuple of them for a layer with several outputs."""
        raise NotImplementedError

    def evaluate(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        """The meaning on stored elements: decode, compute, encode. Layers with an integer formula override this."""
        results = self.compute(*map(decode, arrays, inputs))
        return list(map(encode, results if isinstance(results, tuple) else (results,), outputs))

    def multiply_adds(self, inputs: Infos, outputs: Infos) -> int:
        return 0

    @property
    def _draws(self) -> bool:
        """Whether its outputs change from run to run, whatever its inputs."""
        return False

    def validate(self, inputs: Infos, outputs: Infos | None = None) -> list[TensorInfo]:
        """Every check at once. Returns the outputs' infos."""
        fewest, most = self.arity
        if not fewest <= len(inputs) <= most:
            expected = fewest if fewest == most else f"at least {fewest}" if len(inputs) < fewest else f"at most {most}"
            raise InvalidArgumentError(f"expected {expected} input(s), found {len(inputs)}")
        inferred = self.infer(inputs)
        if outputs is None:
            return inferred
        if len(outputs) != len(inferred):
            raise InvalidArgumentError(f"expected {len(inferred)} output(s), found {len(outputs)}")
        for natural, declared in zip(inferred, outputs):
            if natural.shape != declared.shape:
                raise InvalidArgumentError(f"expected output shape {list(natural.shape)}, found {list(declared.shape)}")
            if natural is not declared and natural != declared:
                self.check_output(natural, declared)
        return list(outputs)

    def run(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        """`evaluate` with IEEE results instead of NumPy's warnings."""
        with np.errstate(all="ignore"):
            return [np.asarray(result) for result in self.evaluate(arrays, inputs, outputs)]

    def _run_named(self, name: str, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        """`run`, with errors that name the layer."""
        try:
            return self.run(arrays, inputs, outputs)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{self.kind} layer {name!r}: {error}") from None
        except MemoryError as error:
            raise out_of_memory(f"{self.kind} layer {name!r}", error) from None


class Movement(Descriptor):
    """A layer that only copies elements, so its output has its input's type and quantisation."""

    def check_output(self, inferred: TensorInfo, declared: TensorInfo) -> None:
        raise InvalidArgumentError(f"expected the output to be {inferred}, like the input, found {declared}")

    def evaluate(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        return [self.compute(*arrays)]

    def view_offset(self, inputs: Infos) -> int | None:
        """Where the output starts in the first input, in bytes, if it is one unbroken run of it."""
        return None


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InvalidArgumentError(f"axis {axis} is outside a tensor of rank {rank}")
    return int(axis) % rank


def normalize_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    return tuple(sorted({normalize_axis(axis, rank) for axis in axes}))


def broadcast_shape(*shapes: Shape) -> Shape:
    if len(shapes) == 2 and dims.same(shapes[0][max(0, len(shapes[0]) - len(shapes[1])) :], shapes[1]):
        return shapes[0]
    rank = max(map(len, shapes))
    result = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            # In this order, open sizes that agree need no guard against being 1.
            if dims.same(size, 1):
                continue
            if dims.same(result[axis], 1) or (result[axis] != size and result[axis] == 1):
                result[axis] = size
            elif size not in (result[axis], 1):
                raise InvalidArgumentError(f"shapes {' and '.join(str(list(s)) for s in shapes)} do not broadcast")
    return tuple(result)


def require_real(info: TensorInfo, role: str = "the input") -> None:
    if info.dtype.kind != "f" and not info.quantization:
        raise InvalidArgumentError(f"expected {role} to be float or quantised, found {info}")
    require_per_tensor(info, role)


def require_per_tensor(info: TensorInfo, role: str = "the input") -> None:
    if info.quantization and info.quantization.axis is not None:
        raise InvalidArgumentError(f"expected {role} to have one scale, found {info}")


def require_rank(info: TensorInfo, rank: int, role: str = "the input") -> None:
    if info.rank != rank:
        raise InvalidArgumentError(f"expected {role} to have rank {rank}, found {info}")


def require_indices(info: TensorInfo) -> None:
    if info.dtype.kind not in "iu":
        raise InvalidArgumentError(f"expected integer indices, found {info}")


def require_same_type(a: TensorInfo, b: TensorInfo) -> None:
    """The same dtype, or both quantised."""
    if not (a.quantization and b.quantization) and (a.dtype != b.dtype or a.quantization or b.quantization):
        raise InvalidArgumentError(f"expected inputs of one type, found {a} and {b}")


def require_clamp(clamp: Clamp) -> None:
    if not clamp[0] <= clamp[1]:
        raise InvalidArgumentError(f"expected a clamp as (low, high), found {clamp}")
