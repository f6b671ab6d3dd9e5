"""Random numbers, which speech synthesis draws on every run."""

from ulna import layers
from ulna.formats.onnx.scope import Scope
from ulna.formats.onnx.table import Ints, operator
from ulna.graph.nodes import Tensor
from ulna.tensor import DataType, DType


def _draw(s: Scope, shape: Ints, dtype: DType, normal: bool, seed: float | None) -> Tensor:
    return s.layer(layers.Random(shape, dtype, normal, None if seed is None else hash(seed)))


@operator("RandomNormal")
def random_normal(
    s: Scope,
    *,
    shape: Ints,
    dtype: DType = DataType.FLOAT32,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    return s.add(s.mul(_draw(s, shape, dtype, True, seed), scale), mean or None)


@operator("RandomNormalLike")
def random_normal_like(
    s: Scope, x: Tensor, *, dtype: DType | None = None, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Tensor:
    return random_normal(s, shape=x.shape, dtype=x.dtype if dtype is None else dtype, mean=mean, scale=scale, seed=seed)


@operator("RandomUniform")
def random_uniform(
    s: Scope,
    *,
    shape: Ints,
    dtype: DType = DataType.FLOAT32,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
) -> Tensor:
    return s.add(s.mul(_draw(s, shape, dtype, False, seed), high - low), low or None)


@operator("RandomUniformLike")
def random_uniform_like(
    s: Scope, x: Tensor, *, dtype: DType | None = None, high: float = 1.0, low: float = 0.0, seed: float | None = None
) -> Tensor:
    return random_uniform(s, shape=x.shape, dtype=x.dtype if dtype is None else dtype, high=high, low=low, seed=seed)


@operator("Bernoulli")
def bernoulli(s: Scope, x: Tensor, *, dtype: DType | None = None, seed: float | None = None) -> Tensor:
    return s.cast(s.compare(_draw(s, x.shape, x.dtype, False, seed), "less", x), x.dtype if dtype is None else dtype)
