"""Classification losses, which models exported for evaluation end with."""

from typing import Literal

from ulna import layers
from ulna.formats.onnx.scope import Scope
from ulna.formats.onnx.table import operator
from ulna.graph.nodes import Tensor
from ulna.tensor import DataType

Reduction = Literal["none", "sum", "mean"]


@operator("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    s: Scope,
    x: Tensor,
    labels: Tensor,
    class_weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    counted = (
        s.full(labels.shape, True, DataType.BOOL)
        if ignore_index is None
        else s.compare(labels, "not_equal", ignore_index)
    )
    labels = s.select(counted, labels, 0)
    picked = s.reshape(s.layer(layers.GatherElements(1), x, s.unsqueeze(labels, 1)), labels.shape)
    weights = s.select(counted, s.gather(class_weights, labels) if class_weights else s.like(1, x), 0)
    losses = s.select(counted, s.mul(s.unary("neg", picked), weights), 0)
    if reduction == "none":
        return losses
    wide = max(x.dtype, DataType.FLOAT32)
    total, weight = (s.reduce("sum", s.cast(y, wide), range(y.rank), keep_dims=False) for y in (losses, weights))
    return s.cast(total if reduction == "sum" else s.div(total, weight), x.dtype)


@operator("SoftmaxCrossEntropyLoss", outputs=2)
def softmax_cross_entropy(
    s: Scope,
    x: Tensor,
    labels: Tensor,
    class_weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: Reduction = "mean",
) -> tuple[Tensor, Tensor]:
    logs = s.layer(layers.Softmax(1, log=True), x)
    return negative_log_likelihood(s, logs, labels, class_weights, ignore_index=ignore_index, reduction=reduction), logs
