"""The table of operators.

An operator is a function from a Scope and the node's inputs to its outputs. Its keyword-only parameters are the
attributes that it reads, in snake case, and their annotations say which values it takes. So a node is checked
against the signature when the file is read, long before any shape is known.
"""

import inspect
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np

from ulna._native import holds_only
from ulna.core.forking import cached_property
from ulna.core.records import frozen
from ulna.core.streams import Stream
from ulna.errors import ModelError, UnsupportedError
from ulna.formats.onnx.graph import Value
from ulna.formats.onnx.tensors import element_type
from ulna.graph.nodes import Tensor
from ulna.tensor import Array, DType

Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]
F = TypeVar("F", bound=Callable[..., Any])

NEWEST_OPSET = 29


@frozen
class Operator:
    lower: Callable[..., Any]
    since: int
    takes_quantized: bool
    most_outputs: int
    takes_halves: bool

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.lower).parameters.values())[1:]

    @cached_property
    def _inputs(self) -> list[inspect.Parameter]:
        return [p for p in self._parameters if p.kind is not p.KEYWORD_ONLY]

    @cached_property
    def _attributes(self) -> dict[str, inspect.Parameter]:
        return {p.name.replace("_", ""): p for p in self._parameters if p.kind is p.KEYWORD_ONLY}

    @cached_property
    def takes_any_value(self) -> bool:
        return any(p.annotation == Value for p in self._inputs)

    @cached_property
    def _accepted(self) -> set[tuple[bool, ...]]:
        return set()

    def check_inputs(self, names: tuple[str, ...]) -> None:
        if (are_given := tuple(map(bool, names))) in self._accepted:
            return
        parameters = self._inputs
        if parameters and parameters[-1].kind is inspect.Parameter.VAR_POSITIONAL:
            parameters = parameters[:-1] + parameters[-1:] * (len(names) + 1 - len(parameters))
        if len(names) > len(parameters):
            raise UnsupportedError(f"{len(names)} inputs (at most {len(parameters)} are supported)")
        for index, parameter in enumerate(parameters):
            given = index < len(names) and names[index]
            if parameter.annotation is None and given:
                raise UnsupportedError(f"input {parameter.name!r}")
            may_be_a_gap = index < len(names) and parameter.annotation in (Tensor | None, Value)
            if not (given or may_be_a_gap or parameter.default is None):
                raise ModelError(f"input {index} is missing")
        self._accepted.add(are_given)

    def bind(self, attributes: Mapping[str, Any], refuse: Callable[[str], None]) -> dict[str, Any]:
        """The attributes as keyword arguments."""
        unbound, arguments = dict(self._attributes), {}
        for name, value in attributes.items():
            parameter = unbound.pop(name.replace("_", "").lower(), None)
            try:
                if parameter is None:
                    raise UnsupportedError("")
                arguments[parameter.name] = _converted(value, parameter.annotation)
            except UnsupportedError as error:
                refuse(f"attribute {name!r}" + (f" = {error}" if str(error) else ""))
            except ModelError as error:
                raise ModelError(f"attribute {name!r}: {error}") from None
        # One that was refused may stand in for one that is missing, as a list of strings does for one of numbers.
        for parameter in unbound.values() if len(arguments) == len(attributes) else ():
            if parameter.default is parameter.empty:
                raise ModelError(f"attribute {parameter.name!r} is missing")
        return arguments


def _converted(value: Any, annotation: Any) -> Any:
    if type(value) is annotation or (annotation is Ints and holds_only(value, (int,))):
        return value
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        undefined_type = arguments[0] == DType and isinstance(value, int) and not value
        return None if undefined_type else _converted(value, arguments[0])
    if annotation == DType:
        return element_type(_converted(value, int))
    if annotation is Stream:
        return Stream(hash(_converted(value, float)))
    if origin is Literal:
        if _converted(value, type(arguments[0])) not in arguments:
            raise UnsupportedError(repr(value))
        return value
    if annotation in (bool, float) and isinstance(value, int):
        return annotation(value)
    expected = np.ndarray if annotation == Array else origin or annotation
    if not isinstance(value, expected):
        raise ModelError(f"expected {expected.__name__}, found {type(value).__name__}")
    if origin is not tuple or {*map(type, value)} <= {arguments[0]}:  # a forest's lists have millions of items
        return value
    return tuple(_converted(item, arguments[0]) for item in value)


#: By name, with any domain before it. An operator whose meaning changed has several versions, newest first.
OPERATORS: dict[str, list[Operator]] = {}


def operator(
    *names: str, since: int = 1, quantized: bool = False, halves: bool = False, outputs: int = 1
) -> Callable[[F], F]:
    """Registers a function for opsets from `since` on, for nodes with at most `outputs` outputs.

    To ONNX a quantised tensor is plain integers. Only operators marked `quantized` see the Quantization that a
    tensor carries, and they must not let it change their result. An input annotated `None` is refused.

    float16 inputs come as float32, and float32 results have the type of the first float input. Operators whose
    results have other types are marked `halves`, and see float16 as it is.
    """

    def register(lower: F) -> F:
        for name in names:
            versions = OPERATORS.setdefault(name, [])
            versions.append(Operator(lower, since, quantized, outputs, halves))
            versions.sort(key=lambda version: -version.since)
        return lower

    return register


def find(name: str, opset: int) -> Operator | None:
    return next((version for version in OPERATORS.get(name, ()) if version.since <= opset), None)
