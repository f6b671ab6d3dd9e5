"""Operators that work element by element."""

import functools
import math
from typing import Literal

from ulna import layers
from ulna.errors import UnsupportedError
from ulna.formats.onnx.scope import Scope
from ulna.formats.onnx.table import operator
from ulna.graph.nodes import Tensor
from ulna.layers import BinaryOperation
from ulna.layers.elementwise import unclamped
from ulna.tensor import DataType, DType

_B = BinaryOperation
_UNARY = {name: name.lower() for name in "Abs Neg Sign Exp Log Sqrt Reciprocal Floor Ceil Round Erf".split()}  # noqa: SIM905
_UNARY |= {name: name.lower() for name in ("Sin", "Cos", "Tan", "Sinh", "Cosh")}
_UNARY |= {f"A{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
_UNARY |= {"IsNaN": "is_nan", "Not": "logical_not", "BitwiseNot": "bitwise_not"}
_ACTIVATIONS = {"Sigmoid": "sigmoid", "Tanh": "tanh", "Softplus": "soft_relu", "HardSwish": "hard_swish"}
_BINARY = {"Add": _B.ADD, "Sub": _B.SUB, "Mul": _B.MUL, "Div": _B.DIV, "And": _B.AND, "Or": _B.OR, "Xor": _B.XOR}
_BINARY |= {"BitwiseAnd": _B.AND, "BitwiseOr": _B.OR, "BitwiseXor": _B.XOR}
_VARIADIC = {"Sum": _B.ADD, "Mean": _B.ADD, "Max": _B.MAXIMUM, "Min": _B.MINIMUM}
_COMPARISONS = {"Equal": "equal", "Less": "less", "Greater": "greater"}
_COMPARISONS |= {"LessOrEqual": "less_equal", "GreaterOrEqual": "greater_equal"}

Approximation = Literal["none", "tanh"]
#: These two attributes only concern 8-bit floats.
RoundMode = Literal["up", "down", "nearest"]


@operator(*_UNARY)
def unary(s: Scope, x: Tensor) -> Tensor:
    if s.node.op_type == "Erf" and x.dtype.kind != "f":
        return s.cast(s.unary("erf", s.cast(x, DataType.FLOAT32)), x.dtype)
    return s.unary(_UNARY[s.node.op_type], x)


@operator(*_ACTIVATIONS)
def activation(s: Scope, x: Tensor) -> Tensor:
    return s.activation(_ACTIVATIONS[s.node.op_type], x)


@operator(*_BINARY)
def binary(s: Scope, a: Tensor, b: Tensor) -> Tensor:
    y = s.layer(unclamped(_BINARY[s.node.op_type]), a, b)
    return s.tried(y) if s.node.op_type == "Div" and y.dtype.kind != "f" else y


@operator(*_VARIADIC)
def variadic(s: Scope, first: Tensor, *rest: Tensor) -> Tensor:
    y = functools.reduce(functools.partial(s.binary, _VARIADIC[s.node.op_type]), rest, first)
    return s.div(y, 1 + len(rest)) if s.node.op_type == "Mean" else y


@operator(*_COMPARISONS)
def comparison(s: Scope, a: Tensor, b: Tensor) -> Tensor:
    return s.compare(a, _COMPARISONS[s.node.op_type], b)


@operator("Pow")
def power(s: Scope, x: Tensor, exponent: Tensor) -> Tensor:
    dtype = DataType.FLOAT64 if x.dtype.kind != "f" and exponent.dtype.kind == "f" else x.dtype
    return s.cast(s.binary(_B.POWER, s.cast(x, dtype), s.cast(exponent, dtype)), x.dtype)


@operator("Mod")
def modulo(s: Scope, a: Tensor, b: Tensor, *, fmod: bool = False) -> Tensor:
    return s.tried(s.binary(_B.TRUNCATE_MOD if fmod else _B.FLOOR_MOD, a, b))


@operator("BitShift")
def bit_shift(s: Scope, a: Tensor, b: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    return s.binary(_B.SHIFT_LEFT if direction == "LEFT" else _B.SHIFT_RIGHT, a, b)


@operator("Where")
def where(s: Scope, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return s.select(condition, a, b)


@operator("IsInf")
def is_inf(s: Scope, x: Tensor, *, detect_negative: bool = True, detect_positive: bool = True) -> Tensor:
    if detect_negative and detect_positive:
        return s.compare(s.unary("abs", x), "equal", math.inf)
    return s.compare(x, "equal", math.inf if detect_positive else -math.inf if detect_negative else math.nan)


@operator("Cast", halves=True)
def cast(s: Scope, x: Tensor, *, to: DType, saturate: bool = True, round_mode: RoundMode = "up") -> Tensor:
    return x if x.dtype == to else s.cast(s.halves.widened(x), to)


@operator("CastLike", halves=True)
def cast_like(s: Scope, x: Tensor, like: Tensor, *, saturate: bool = True, round_mode: RoundMode = "up") -> Tensor:
    return cast(s, x, to=like.dtype)


@operator("BitCast", halves=True)
def bit_cast(s: Scope, x: Tensor, *, to: DType) -> Tensor:
    if to == DataType.BOOL and x.dtype.itemsize == 1:
        return s.cast(x, to)  # kernels rely on a boolean's byte being 0 or 1
    return s.layer(layers.Reinterpret(to), x)


@operator("Dropout", since=7, outputs=2)
def dropout(
    s: Scope,
    x: Tensor,
    rate: Tensor | None = None,
    training_mode: Tensor | None = None,
    *,
    ratio: float = 0.5,
    seed: int = 0,
) -> tuple[Tensor, Tensor]:
    if training_mode and s.number(training_mode) and (rate is None or s.number(rate)):
        raise UnsupportedError("training mode is not supported")
    return x, s.full(x.shape, 1, DataType.BOOL if s.node.opset >= 10 else x.dtype)


@operator("Clip")
def clip_by_attributes(s: Scope, x: Tensor, *, min: float = -math.inf, max: float = math.inf) -> Tensor:
    return s.activation("bounded_relu", x, max, min)


@operator("Clip", since=11)
def clip(s: Scope, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    if x.dtype.kind == "f" and all(bound.is_constant for bound in (low, high) if bound):
        bounds = s.number(low) if low else -math.inf, s.number(high) if high else math.inf
        return s.layer(layers.Activation.clamping(bounds), x)
    x = s.maximum(x, s.scalar(low)) if low else x
    return s.minimum(x, s.scalar(high)) if high else x


@operator("Relu")
def relu(s: Scope, x: Tensor) -> Tensor:
    return s.activation("relu", x) if x.dtype.kind == "f" else s.maximum(x, 0)


@operator("PRelu", since=7)
def prelu(s: Scope, x: Tensor, slope: Tensor) -> Tensor:
    return s.binary(_B.PRELU, x, slope)


@operator("LeakyRelu")
def leaky_relu(s: Scope, x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return s.activation("leaky_relu", x, alpha)


@operator("ThresholdedRelu")
def thresholded_relu(s: Scope, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return s.select(s.compare(x, "greater", alpha), x, 0)


@operator("Elu")
def elu(s: Scope, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return s.activation("elu", x, alpha)


@operator("Selu")
def selu(s: Scope, x: Tensor, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Tensor:
    return s.mul(s.activation("elu", x, alpha), gamma)


@operator("Celu")
def celu(s: Scope, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    if alpha > 0:
        return s.mul(elu(s, s.div(x, alpha)), alpha)
    return s.select(s.compare(x, "greater", 0), x, s.mul(expm1(s, s.div(x, alpha)), alpha))


@operator("HardSigmoid")
def hard_sigmoid(s: Scope, x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return s.activation("hard_sigmoid", x, alpha, beta)


@operator("Softsign")
def softsign(s: Scope, x: Tensor) -> Tensor:
    return s.div(x, s.add(s.unary("abs", x), 1))


@operator("Mish")
def mish(s: Scope, x: Tensor) -> Tensor:
    return s.mul(x, s.activation("tanh", s.activation("soft_relu", x)))


@operator("Shrink")
def shrink(s: Scope, x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    real = x if x.dtype.kind == "f" else s.cast(x, DataType.FLOAT64)
    above = s.select(s.compare(real, "greater", lambd), s.sub(real, bias), 0)
    return s.cast(s.select(s.compare(real, "less", -lambd), s.add(real, bias), above), x.dtype)


@operator("Gelu", "com.microsoft.Gelu")
def gelu(s: Scope, x: Tensor, *, approximate: Approximation = "none") -> Tensor:
    return s.activation("gelu" if approximate == "none" else "gelu_tanh", x)


@operator("com.microsoft.BiasGelu")
def bias_gelu(s: Scope, x: Tensor, bias: Tensor) -> Tensor:
    return gelu(s, s.add(x, bias))


@operator("com.microsoft.FastGelu")
def fast_gelu(s: Scope, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(s, s.add(x, bias), approximate="tanh")


@operator("Swish")
def swish(s: Scope, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return s.activation("silu", x) if alpha == 1 else s.mul(x, s.activation("sigmoid", s.mul(x, alpha)))


@operator("com.microsoft.QuickGelu")
def quick_gelu(s: Scope, x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return swish(s, x, alpha=alpha)


@operator("SwiGLU")
def swiglu(s: Scope, a: Tensor, b: Tensor, *, alpha: float = 1.0) -> Tensor:
    return s.mul(swish(s, a, alpha=alpha), b)


@operator("GeGLU")
def geglu(s: Scope, a: Tensor, b: Tensor, *, approximate: Approximation = "none") -> Tensor:
    return s.mul(gelu(s, a, approximate=approximate), b)


@operator("Expm1")
def expm1(s: Scope, x: Tensor) -> Tensor:
    """Near 0, where exp(x) - 1 cancels, it is 2 sinh(x / 2) exp(x / 2)."""
    half = s.mul(x, 0.5)
    near_zero = s.mul(s.mul(s.unary("sinh", half), s.unary("exp", half)), 2)
    return s.select(s.compare(s.unary("abs", x), "less", 1), near_zero, s.sub(s.unary("exp", x), 1))


@operator("Log1p")
def log1p(s: Scope, x: Tensor) -> Tensor:
    """Near 0, where 1 + x rounds, it is 2 atanh(x / (x + 2))."""
    near_zero = s.mul(s.unary("arctanh", s.div(x, s.add(x, 2))), 2)
    return s.select(s.compare(s.unary("abs", x), "less", 0.5), near_zero, s.unary("log", s.add(x, 1)))
