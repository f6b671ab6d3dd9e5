"""Stops a loop from carrying constants that no trip changes, and values that nothing needs.

Keras passes a cell's weights round its loop, where they could not be packed. And a loop that is run once to count its
trips needs only its counter.
"""

from ulna._native import ancestors
from ulna.core.records import replace
from ulna.graph.builder import Builder
from ulna.graph.control_flow import While
from ulna.graph.network import Network
from ulna.graph.nodes import Layer, Tensor


def trim_loops(network: Builder) -> None:
    """From the last, since trimming a loop may leave more of an earlier one unused."""
    for layer in reversed(network.layers):
        if type(layer.descriptor) is While and layer.output.producer is layer:
            wanted = {place for place, y in enumerate(layer.outputs) if network.is_needed(y)}
            for place, y in trimmed_loop(network, layer, wanted).items():
                y.name = layer.outputs[place].name
                network.replace(layer.outputs[place], y)


def trimmed_loop(network: Builder, layer: Layer, wanted: set[int]) -> dict[int, Tensor]:
    """Tensors equal to the While layer's `wanted` outputs, by their places. They are its own if it needs all of it."""
    loop = layer.descriptor
    assert isinstance(loop, While)
    parameters, results = [*loop.body_network.inputs.values()], [*loop.body_network.outputs.values()]
    steady = {place for place, y in enumerate(results) if y is parameters[place] and layer.inputs[place].is_constant}
    needed = wanted | _places_read(loop.condition_network, [*loop.condition_network.outputs.values()])
    while more := _places_read(loop.body_network, [results[at] for at in needed if at < len(results)]) - needed:
        needed |= more
    kept = sorted(needed - steady)
    carried = [place for place in kept if place < len(results)]
    if not carried or len(carried) == len(results):
        return {place: layer.outputs[place] for place in wanted}

    def trimmed(inner: Network, outputs: list[int]) -> Network:
        copy = Builder.copy_of(inner)
        named = list(copy.outputs.items())
        copy.outputs = dict(named[place] for place in outputs)
        for place, (name, x) in enumerate(list(copy.inputs.items())):
            if place in steady:
                copy.replace(x, layer.inputs[place].copy_constant())
            if place not in kept:
                del copy.inputs[name]
        return Builder.copy_of(copy)

    condition, body = trimmed(loop.condition_network, [0]), trimmed(loop.body_network, carried)
    shorter = replace(loop, condition_network=condition, body_network=body)
    outputs = network.add_layer(shorter, [layer.inputs[place] for place in kept], name=layer.name)
    computed = dict(zip(carried, outputs))
    return {place: computed.get(place) or layer.inputs[place].copy_constant() for place in wanted}


def _places_read(inner: Network, results: list[Tensor]) -> set[int]:
    """Those of the inputs that these results depend on."""
    read = {*results, *(x for layer in ancestors(results) for x in layer.inputs)}
    return {place for place, x in enumerate(inner.inputs.values()) if x in read}
