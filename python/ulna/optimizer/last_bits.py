"""Finds the float tensors whose last bits decide something, as they do in a floor or a comparison."""

from collections.abc import Callable, Iterable

from ulna.core.records import replace
from ulna.graph.builder import Builder
from ulna.graph.control_flow import If, While
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import (
    Activation,
    ActivationFunction,
    BinaryOperation,
    Cast,
    Comparison,
    Concat,
    Convolution,
    CumSum,
    ElementwiseBinary,
    ElementwiseUnary,
    NonZero,
    Pooling,
    Reduce,
    ReduceOperation,
    Resize,
    ScatterElements,
    ScatterNd,
    Select,
    UnaryOperation,
    Unique,
)
from ulna.layers.base import Movement
from ulna.layers.weighted import Weighted

_B, _F, _U = BinaryOperation, ActivationFunction, UnaryOperation
_STEPS = {_U.FLOOR, _U.CEIL, _U.ROUND, _U.SIGN, _B.FLOOR_DIV, _B.FLOOR_MOD, _B.TRUNCATE_MOD}
_STEEP_AT_ZERO = {_U.LOG, _U.SQRT, _F.SQRT, _U.RSQRT, _U.RECIPROCAL, _B.POWER, _B.ATAN2}
# After any other function, no two engines agree on the last bit anyway.
_ARITHMETICAL = {_U.ABS, _U.NEG, _U.SQRT, _U.RSQRT, _U.RECIPROCAL, _F.ABS, _F.SQRT, _F.SQUARE, _F.LINEAR}
_ARITHMETICAL |= {_F.RELU, _F.BOUNDED_RELU, _F.LEAKY_RELU, _F.HARD_SIGMOID}
_ALWAYS_STEPS = {Comparison, NonZero, Unique, If, While}
_MAY_DECIDE = {Activation, Cast, ElementwiseBinary, ElementwiseUnary, *_ALWAYS_STEPS}
_PASSING = (Movement, ElementwiseBinary, Cast, Concat, CumSum, Pooling, Reduce, Resize, ScatterElements, ScatterNd)


def _function(layer: Layer) -> object:
    if isinstance(descriptor := layer.descriptor, Activation):
        return descriptor.function
    return descriptor.operation if isinstance(descriptor, ElementwiseBinary | ElementwiseUnary) else None


def _is_rectifier(comparison: Layer) -> bool:
    """Whether it only chooses between its own operand and something else, at 0, where rounding moves nothing."""
    x, bound = comparison.inputs
    readers = comparison.output.consumers
    chooses = readers and all(type(reader.descriptor) is Select and x in reader.inputs for reader in readers)
    return bool(chooses) and bound.is_constant and bound.info.size == 1 and not bound.value.any()


def _has_steps(layer: Layer) -> bool:
    """A branch or a loop may have them inside."""
    if type(layer.descriptor) is Cast:
        return layer.output.dtype.kind != "f"
    return type(layer.descriptor) in _ALWAYS_STEPS or _function(layer) in _STEPS


def _candidates(network: Builder) -> list[Layer]:
    return [layer for layer in network.layers if type(layer.descriptor) in _MAY_DECIDE]


def _is_arithmetical(layer: Layer) -> bool:
    return isinstance(layer.descriptor, _PASSING) or _function(layer) in _ARITHMETICAL


def _upstream(tensors: Iterable[Tensor], passes: Callable[[Layer], bool]) -> set[Tensor]:
    found, pending = set(), list(tensors)
    while pending:
        x = pending.pop()
        if x.producer and x.dtype.kind == "f" and x not in found:
            found.add(x)
            pending += x.producer.inputs if passes(x.producer) else ()
    return found


def decisive_tensors(network: Builder, results_decide: bool) -> set[Tensor]:
    """Those from which only arithmetic leads to a step. They must be rounded as they were written."""
    steps = filter(_has_steps, _candidates(network))
    read = [x for s in steps if not (type(s.descriptor) is Comparison and _is_rectifier(s)) for x in s.inputs]
    return _upstream(read + network.results * results_decide, _is_arithmetical)


def keep_convolutions_exact(network: Builder, results_decide: bool) -> None:
    """Winograd's method leaks rounding from a pixel's neighbours into it, which shows where a 0 or a count matters."""

    def magnifies(layer: Layer) -> bool:
        function = _function(layer)
        return (
            _has_steps(layer) or function in _STEEP_AT_ZERO or (function is _B.DIV and not layer.inputs[1].is_constant)
        )

    def passes(layer: Layer) -> bool:
        if isinstance(layer.descriptor, Weighted):  # a bias leaves no zeros
            return all(bias.is_constant and not bias.value.any() for bias in layer.inputs[2:])
        is_mean = isinstance(layer.descriptor, Reduce) and layer.descriptor.operation is ReduceOperation.MEAN
        return _is_arithmetical(layer) and not is_mean

    read = [x for layer in _candidates(network) if magnifies(layer) for x in layer.inputs]
    for y in _upstream(read + network.results * results_decide, passes):
        if y.producer and type(y.producer.descriptor) is Convolution:
            y.producer.descriptor = replace(y.producer.descriptor, exact=True)
