"""Applies a leaky ReLU as a convolution along one axis reads its input. Vocoders put one before each."""

from ulna.backends.cpu.rewriting.editing import own_layers, own_producer, substitute
from ulna.backends.cpu.rules import Compiler, Recipe
from ulna.backends.cpu.tuned.fused import FloatTail, Fused
from ulna.core.records import replace
from ulna.graph.builder import Builder
from ulna.layers import Activation, ActivationFunction, Convolution, Descriptor, Reshape
from ulna.tensor import DataType


def fuse_heads(network: Builder, compiler: Compiler) -> None:
    for layer, descriptor in own_layers(network, Descriptor):
        if not isinstance(descriptor, Convolution | Fused):
            continue
        x, reshape = layer.inputs[0], own_producer(layer.inputs[0], Reshape)
        found = own_producer(reshape[0].inputs[0] if reshape else x, Activation)
        if not found or found[1].function is not ActivationFunction.LEAKY_RELU or x.dtype != DataType.FLOAT32:
            continue
        if isinstance(choice := compiler.choose_for(layer), Recipe) and choice.takes_input_slope:
            if isinstance(descriptor, Convolution):
                descriptor = Fused(descriptor, FloatTail(descriptor.clamp), layer.output.info)
            inputs = network.reshape(found[0].inputs[0], x.shape), *layer.inputs[1:]
            substitute(network, layer.output, network.add(replace(descriptor, input_slope=found[1].a), *inputs))
