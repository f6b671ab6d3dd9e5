"""Turns each run of functions of one 8-bit value into one table, or into nothing where they cancel."""

import numpy as np

from ulna.backends.cpu.rewriting.editing import only_reader, own_layers, substitute
from ulna.backends.cpu.tuned.elementwise import Table, is_table
from ulna.graph.builder import Builder
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import Descriptor, ElementwiseBinary, Quantize, Reinterpret
from ulna.layers.numerics import every_value
from ulna.tensor import Array


def _argument(layer: Layer) -> Tensor | None:
    """The one 8-bit tensor that the layer is a function of, element by element."""
    y = layer.output
    if y.dtype.itemsize != 1 or not y.quantization:
        return None
    computed = [x for x in layer.inputs if not x.is_constant]
    if len(computed) != 1 or computed[0].dtype.itemsize != 1 or computed[0].shape != y.shape:
        return None
    if isinstance(layer.descriptor, ElementwiseBinary):
        return computed[0] if all(x.info.size == 1 for x in layer.inputs if x.is_constant) else None
    return computed[0] if is_table(layer.descriptor, computed[0].info, y.info) else None


def _apply(layer: Layer, values: Array) -> Array:
    arrays = [x.value.reshape(()) if x.is_constant else values for x in layer.inputs]
    inputs = [x.info.with_shape(array.shape) for x, array in zip(layer.inputs, arrays)]
    return layer.descriptor.run(arrays, inputs, [layer.output.info.with_shape(values.shape)])[0]


def merge_tables(network: Builder) -> None:
    for layer, descriptor in own_layers(network, Descriptor):
        if isinstance(descriptor, Table) or (x := _argument(layer)) is None:
            continue
        run = [layer]
        while (reader := only_reader(network, run[-1].output)) and _argument(reader):
            run.append(reader)
        if len(run) == 1 and not isinstance(descriptor, Quantize | ElementwiseBinary):
            continue
        y, values = run[-1].output, every_value(x.info)
        for member in run:
            values = _apply(member, values)
        is_identity = np.array_equal(values.view(np.uint8), np.arange(256))
        merged = Reinterpret(y.dtype, y.quantization) if is_identity else Table(values.tobytes(), y.info)
        substitute(network, y, network.add(merged, x))
