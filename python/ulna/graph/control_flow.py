"""Layers that own networks: a branch and a loop, both with steady shapes."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import field

import numpy as np

from ulna import _native
from ulna._native import ancestors
from ulna.core import limits
from ulna.core.records import frozen
from ulna.errors import InvalidArgumentError, require
from ulna.graph.network import Network
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import Descriptor, Gather, GatherNd, ScatterNd, ScatterReduction
from ulna.layers.base import Infos
from ulna.layers.indexing import checked_indices
from ulna.tensor import Array, DataType, TensorInfo


def _infos(tensors: dict[str, Tensor]) -> list[TensorInfo]:
    return [tensor.info for tensor in tensors.values()]


def _require_infos(found: Infos, expected: Infos, role: str) -> None:
    if list(found) != list(expected):
        wanted, got = (", ".join(map(str, infos)) for infos in (expected, found))
        raise InvalidArgumentError(f"expected {role} to be ({wanted}), found ({got})")


def _require_callable(network: Network, arguments: Infos, role: str) -> None:
    require(isinstance(network, Network), f"expected {role} to be a Network, found {type(network).__name__}")
    require(not network.variables, f"{role} cannot have variables: pass their values in and out")
    _require_infos(_infos(network.inputs), arguments, f"the inputs of {role}")


def _require_condition(info: TensorInfo) -> None:
    if info.dtype != DataType.BOOL or info.size != 1:
        raise InvalidArgumentError(f"expected a condition of one boolean, found {info}")


def draws(network: Network) -> bool:
    return any(layer.descriptor._draws for layer in network.layers)


def limit_message(trip_limit: int) -> str:
    return f"the loop is still running after {trip_limit} trips; ULNA_TRIP_LIMIT raises that limit"


def updated_in_place(body: Network) -> dict[int, Layer]:
    """By their places, the carried tensors that a scatter changes, and whose old values nothing needs after that."""
    live, results, found = set(body.layers), list(body.outputs.values()), {}

    def only_picks(layer: Layer, x: Tensor) -> bool:
        """With computed indices a gather cannot become a view."""
        is_gather = isinstance(layer.descriptor, Gather | GatherNd)
        return is_gather and layer.inputs[1] is not x and not layer.inputs[1].is_constant

    for place, (x, y) in enumerate(zip(body.inputs.values(), results)):
        scatter = y.producer
        if not scatter or scatter.descriptor != ScatterNd(ScatterReduction.NONE) or not scatter.inputs[1].shape[-1]:
            continue
        if scatter.inputs[0] is not x or x in scatter.inputs[1:] or x in results or results.count(y) > 1:
            continue
        earlier, later = (live.intersection(tensor.consumers) - {scatter} for tensor in (x, y))
        picks = all(only_picks(layer, x) for layer in earlier) and all(only_picks(layer, y) for layer in later)
        if picks and (not earlier or earlier.issubset(ancestors([y]))):
            found[place] = scatter
    return found


def _scatter_in_place(layer: Layer, arrays: Sequence[Array]) -> list[Array]:
    x, indices, updates = arrays
    try:
        x[tuple(map(checked_indices, np.moveaxis(indices, -1, 0), x.shape))] = updates
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"{layer}: {error}") from None
    return [x]


def _as_function(network: Network, in_place: Collection[Layer] = ()) -> Callable[[Sequence[Array]], list[Array]]:
    """The network's meaning on positional arguments. Its order and constants are worked out once, not on each trip."""
    layers, results = network.layers, list(network.outputs.values())
    read = {*results, *(x for layer in layers for x in layer.inputs)}
    values = {x: x.value for x in read if x.is_constant}

    def call(arguments: Sequence[Array]) -> list[Array]:
        values.update(zip(network.inputs.values(), arguments))
        for layer in layers:
            arrays = [values[x] for x in layer.inputs]
            computed = _scatter_in_place(layer, arrays) if layer in in_place else layer.evaluate(arrays)
            values.update(zip(layer.outputs, computed))
        return [values[y] for y in results]

    return call


@frozen(eq=False)
class If(Descriptor):
    """Inputs: a condition of one boolean, then the inputs of both networks, in order. Only the chosen network runs."""

    then_network: Network
    else_network: Network

    arity = (1, 2**31)

    @property
    def _draws(self) -> bool:
        return draws(self.then_network) or draws(self.else_network)

    def infer(self, inputs: Infos) -> list[TensorInfo]:
        _require_condition(inputs[0])
        _require_callable(self.then_network, inputs[1:], "the then branch")
        _require_callable(self.else_network, inputs[1:], "the else branch")
        outputs = _infos(self.then_network.outputs)
        require(outputs, "the branches have no outputs")
        _require_infos(_infos(self.else_network.outputs), outputs, "the outputs of the else branch")
        return outputs

    def check_output(self, inferred: TensorInfo, declared: TensorInfo) -> None:
        _require_infos([declared], [inferred], "the output")

    def evaluate(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        return _as_function(self.then_network if arrays[0].item() else self.else_network)(arrays[1:])


@frozen(eq=False)
class While(Descriptor):
    """Replaces the carried tensors with the body's outputs for as long as the condition holds, and outputs them.

    Inputs: the carried tensors, then any that the loop only reads. Both networks take all of them, in order.
    More than `trip_limit` trips is an error. It defaults to ULNA_TRIP_LIMIT, or a million.
    """

    condition_network: Network
    body_network: Network
    trip_limit: int = field(default_factory=lambda: limits.TRIPS.value)

    arity = (1, 2**31)

    @property
    def _draws(self) -> bool:
        return draws(self.condition_network) or draws(self.body_network)

    @property
    def limit_message(self) -> str:
        return limit_message(self.trip_limit)

    def infer(self, inputs: Infos) -> list[TensorInfo]:
        _require_callable(self.condition_network, inputs, "the condition")
        _require_callable(self.body_network, inputs, "the body")
        require(self.trip_limit >= 0, f"the trip limit cannot be negative, found {self.trip_limit}")
        conditions, carried = _infos(self.condition_network.outputs), _infos(self.body_network.outputs)
        require(len(conditions) == 1, f"expected the condition to have one output, found {len(conditions)}")
        _require_condition(conditions[0])
        require(carried, "the body has no outputs")
        _require_infos(carried, inputs[: len(carried)], "the outputs of the body")
        return carried

    def check_output(self, inferred: TensorInfo, declared: TensorInfo) -> None:
        _require_infos([declared], [inferred], "the output")

    def evaluate(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        updated = updated_in_place(self.body_network)
        condition, body = _as_function(self.condition_network), _as_function(self.body_network, updated.values())
        values, trips = [np.array(x) if place in updated else x for place, x in enumerate(arrays)], 0
        while condition(values)[0].item():
            require(trips < self.trip_limit, self.limit_message)
            _native.check_stop()
            values[: len(outputs)] = body(values)
            trips += 1
        return values[: len(outputs)]
