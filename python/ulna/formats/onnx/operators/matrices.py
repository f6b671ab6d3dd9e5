"""Matrix products."""

from ulna import layers
from ulna.errors import require
from ulna.formats.onnx.scope import Scope
from ulna.formats.onnx.table import operator
from ulna.graph.nodes import Tensor


@operator("MatMul")
def matmul(s: Scope, a: Tensor, b: Tensor) -> Tensor:
    return s.matmul(a, b)


@operator("Gemm")
def gemm(
    s: Scope,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
) -> Tensor:
    require(a.rank == b.rank == 2, "expected two matrices")
    a = s.transpose(a, (1, 0)) if trans_a else a
    c = s.mul(c, beta) if c and beta else None
    if not b.is_constant or b.dtype.kind != "f":
        return s.add(s.mul(s.matmul(a, s.transpose(b, (1, 0)) if trans_b else b), alpha), c)
    weights = s.mul(b if trans_b else s.transpose(b, (1, 0)), alpha)
    if c and c.is_constant and c.shape in (weights.shape[:1], (1, weights.shape[0])):
        return s.layer(layers.FullyConnected(), a, weights, s.reshape(c, weights.shape[:1]))
    return s.add(s.layer(layers.FullyConnected(), a, weights), c)
