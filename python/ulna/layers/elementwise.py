"""Layers that combine tensors element by element, with NumPy's broadcasting."""

import functools
from collections.abc import Callable, Sequence
from enum import Enum

import numpy as np

from ulna.core.dims import same
from ulna.core.records import frozen
from ulna.errors import InvalidArgumentError, require
from ulna.layers.base import (
    Descriptor,
    Infos,
    Movement,
    broadcast_shape,
    require_clamp,
    require_per_tensor,
    require_same_type,
)
from ulna.layers.numerics import NO_CLAMP, Clamp, centred, multiplier, round_steps, scaled, stored_bounds
from ulna.tensor import Array, DataType, TensorInfo


class BinaryOperation(Enum):
    ADD = "Addition"
    SUB = "Subtraction"
    MUL = "Multiplication"
    DIV = "Division"
    MAXIMUM = "Maximum"
    MINIMUM = "Minimum"
    SQUARED_DIFFERENCE = "SquaredDifference"
    PRELU = "Prelu"
    POWER = "Power"
    FLOOR_DIV = "FloorDivision"
    FLOOR_MOD = "FloorModulo"
    TRUNCATE_MOD = "TruncatedModulo"
    ATAN2 = "Atan2"
    AND = "And"
    OR = "Or"
    XOR = "Xor"
    SHIFT_LEFT = "ShiftLeft"
    SHIFT_RIGHT = "ShiftRight"

    __hash__ = object.__hash__  # Enum's own is written in Python, and passes look these up all the time


def _divide(a: Array, b: Array) -> Array:
    return np.asarray(a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b)


def _floor_divide(a: Array, b: Array) -> Array:
    """In float32, 1 / 0.1 would be rounded up to 10 before its floor is taken."""
    return np.asarray(np.floor(np.divide(a, b, dtype=np.float64)).astype(a.dtype) if a.dtype.kind == "f" else a // b)


def _power(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        # NumPy takes a square root for a scalar 0.5, which differs from a power at -0 and minus infinity.
        return np.asarray(np.power(np.where((b == 0.5) & ((a == 0) | np.isinf(a)), np.abs(a), a), b))
    magnitude = np.power(a, np.where(b < 0, b & 1, b))
    return np.where((b < 0) & (np.abs(a) != 1), 0, magnitude)


_B = BinaryOperation
_BINARY: dict[BinaryOperation, Callable[[Array, Array], Array]] = {
    _B.ADD: np.add,
    _B.SUB: np.subtract,
    _B.MUL: np.multiply,
    _B.DIV: _divide,
    _B.MAXIMUM: np.maximum,
    _B.MINIMUM: np.minimum,
    _B.SQUARED_DIFFERENCE: lambda a, b: np.square(a - b),
    _B.PRELU: lambda a, b: np.where(a >= 0, a, a * b),
    _B.POWER: _power,
    _B.FLOOR_DIV: _floor_divide,
    _B.FLOOR_MOD: np.mod,
    _B.TRUNCATE_MOD: np.fmod,
    _B.ATAN2: np.arctan2,
    _B.AND: np.bitwise_and,
    _B.OR: np.bitwise_or,
    _B.XOR: np.bitwise_xor,
    _B.SHIFT_LEFT: np.left_shift,
    _B.SHIFT_RIGHT: np.right_shift,
}
_KINDS = {_B.ATAN2: "f", _B.AND: "biu", _B.OR: "biu", _B.XOR: "biu", _B.SHIFT_LEFT: "iu", _B.SHIFT_RIGHT: "iu"}
_DIVISIONS = (_B.DIV, _B.FLOOR_DIV, _B.FLOOR_MOD, _B.TRUNCATE_MOD)


@frozen
class ElementwiseBinary(Descriptor):
    """Quantised results saturate and plain integers wrap. Integer DIV truncates, and division by 0 is an error."""

    operation: BinaryOperation
    clamp: Clamp = NO_CLAMP

    arity = (2, 2)

    @property
    def kind(self) -> str:
        return self.operation._value_

    def infer(self, inputs: Infos) -> list[TensorInfo]:
        a, b = inputs
        require_same_type(a, b)
        require_per_tensor(a)
        require_per_tensor(b)
        require_clamp(self.clamp)
        if ("f" if a.quantization else a.dtype.kind) not in _KINDS.get(self.operation, "fiu"):
            raise InvalidArgumentError(f"{self.operation.name} does not take {a}")
        return [a if same(a.shape, b.shape) else a.with_shape(broadcast_shape(a.shape, b.shape))]

    def compute(self, *inputs: Array) -> Array:
        a, b = inputs
        if a.dtype.kind != "f" and self.operation in _DIVISIONS and a.size:
            require(b.all(), "integer division by zero")
        y = np.asarray(_BINARY[self.operation](a, b))
        if self.clamp == NO_CLAMP:
            return y
        bounds = self.clamp if y.dtype.kind == "f" else stored_bounds(self.clamp, TensorInfo((), y.dtype))
        return np.asarray(np.clip(y, *bounds))

    def multipliers(self, inputs: Infos, output: TensorInfo) -> tuple[Array, ...] | None:
        """The float32 constants of the integer formula, or None for an operation that has none."""
        a, b, y = inputs[0].scale, inputs[1].scale, output.scale
        ratios: tuple[float, ...]
        match self.operation:
            case _B.ADD | _B.SUB | _B.MAXIMUM | _B.MINIMUM:
                ratios = (a / y, b / y)
            case _B.SQUARED_DIFFERENCE:
                ratios = (a / y**0.5, b / y**0.5)
            case _B.MUL:
                ratios = (a * b / y,)
            case _B.PRELU:
                ratios = (a * b / y, a / y)
            case _:
                return None
        return tuple(map(multiplier, ratios))

    def evaluate(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        ratios = self.multipliers(inputs, outputs[0]) if inputs[0].quantization else None
        if ratios is None:
            return super().evaluate(arrays, inputs, outputs)
        a, b = map(centred, arrays, inputs)
        if self.operation is _B.MUL:
            steps = scaled(a * b, ratios[0])
        elif self.operation is _B.PRELU:
            steps = np.where(a >= 0, scaled(a, ratios[1]), scaled(a * b, ratios[0]))
        else:
            steps = _BINARY[self.operation](scaled(a, ratios[0]), scaled(b, ratios[1]))
        return [round_steps(steps, outputs[0], self.clamp)]


@functools.cache
def unclamped(operation: BinaryOperation) -> ElementwiseBinary:
    return ElementwiseBinary(operation)


class ComparisonOperation(Enum):
    EQUAL = "equal"
    NOT_EQUAL = "not_equal"
    LESS = "less"
    LESS_EQUAL = "less_equal"
    GREATER = "greater"
    GREATER_EQUAL = "greater_equal"


@frozen
class Comparison(Descriptor):
    operation: ComparisonOperation

    arity = (2, 2)

    def infer(self, inputs: Infos) -> list[TensorInfo]:
        require_same_type(*inputs)
        return [TensorInfo(broadcast_shape(inputs[0].shape, inputs[1].shape), DataType.BOOL)]

    def compute(self, *inputs: Array) -> Array:
        return np.asarray(getattr(np, self.operation.value)(*inputs))


@frozen
class Select(Movement):
    """Inputs: a boolean condition, the values where it holds, and the values elsewhere."""

    arity = (3, 3)

    def infer(self, inputs: Infos) -> list[TensorInfo]:
        condition, a, b = inputs
        if condition.dtype != DataType.BOOL:
            raise InvalidArgumentError(f"expected a boolean condition, found {condition}")
        if (a.dtype, a.quantization) != (b.dtype, b.quantization):
            raise InvalidArgumentError(f"expected values of one type and quantisation, found {a} and {b}")
        require_per_tensor(a)
        return [a.with_shape(broadcast_shape(condition.shape, a.shape, b.shape))]

    def compute(self, *inputs: Array) -> Array:
        return np.where(inputs[0], inputs[1], inputs[2])
