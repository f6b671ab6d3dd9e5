"""Changes to an ONNX file that leave it a well-formed protobuf."""

import contextlib
import functools
import math

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from fuzzing import values

_TYPES = [1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13]
_WORDS = """SAME_UPPER SAME_LOWER VALID NOTSET linear nearest cubic reflect edge wrap constant align_corners asymmetric
    half_pixel tf_crop_and_resize reverse bidirectional add mul max min none CRD border ij,jk->ik ii->i ...""".split()  # noqa: SIM905


@functools.cache
def _schemas():
    return {schema.name: schema for schema in sorted(onnx.defs.get_all_schemas(), key=lambda schema: schema.name)}


def _graphs(graph):
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute if attribute.HasField("g")):
        yield from _graphs(attribute.g)


def _constants(graph):
    return [*graph.initializer, *(a.t for node in graph.node for a in node.attribute if a.HasField("t"))]


def _store(tensor, array):
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _shape_of(x):
    return list(x.dims) if hasattr(x, "dims") else [dim.dim_value for dim in x.type.tensor_type.shape.dim]


def _set_shape(x, shape):
    """A small constant gets data to match."""
    if not hasattr(x, "dims"):
        del x.type.tensor_type.shape.dim[:]
        for length in shape:
            x.type.tensor_type.shape.dim.add(dim_value=length)
    elif min(shape, default=0) >= 0 and math.prod(shape) < 20_000:
        _store(x, np.resize(numpy_helper.to_array(x), shape))
    else:
        x.dims[:] = shape


def shape(random, model, graph, feed):
    x = random.choice([*graph.input, *_constants(graph)])
    _set_shape(x, values.sequence(random, _shape_of(x), lambda old: values.integer(random, old, 64)))


def axis_length(random, model, graph, feed):
    tensors = [*graph.input, *_constants(graph)]
    for x, new in zip(tensors, values.resized(random, [*map(_shape_of, tensors)])):
        if new != _shape_of(x):
            _set_shape(x, new)


def element_type(random, model, graph, feed):
    new, everywhere = random.choice(_TYPES), random.random() < 0.5
    tensors = [*graph.input, *_constants(graph)]
    types = [x.data_type if hasattr(x, "dims") else x.type.tensor_type.elem_type for x in tensors]
    chosen = random.randrange(len(tensors))
    for index, x in enumerate(tensors):
        if index == chosen or (everywhere and types[index] == types[chosen]):
            if hasattr(x, "dims"):
                _store(x, numpy_helper.to_array(x).astype(helper.tensor_dtype_to_np_dtype(new)))
            else:
                x.type.tensor_type.elem_type = new


def constant(random, model, graph, feed):
    tensor = random.choice(_constants(graph))
    _store(tensor, values.array(random, numpy_helper.to_array(tensor)))


def input_to_constant(random, model, graph, feed):
    name = random.choice(model.graph.input).name
    model.graph.initializer.append(numpy_helper.from_array(values.array(random, feed[name]), name))


def attribute(random, model, graph, feed):
    node = random.choice(graph.node)
    known = _schemas()[node.op_type].attributes if node.op_type in _schemas() else {}
    name = random.choice([*sorted(known), *(a.name for a in node.attribute)])
    chosen = next((a for a in node.attribute if a.name == name), None)
    if chosen is None:
        chosen = node.attribute.add(name=name, type=int(known[name].type))
        chosen.ints[:] = [1] * random.choice([1, 2, 2, 4]) if chosen.type == AttributeProto.INTS else []
    elif random.random() < 0.1:
        node.attribute.remove(chosen)
    match chosen.type:
        case AttributeProto.INT:
            chosen.i = values.integer(random, chosen.i, 64)
        case AttributeProto.INTS:
            chosen.ints[:] = values.sequence(random, chosen.ints, lambda old: values.integer(random, old, 64))
        case AttributeProto.FLOAT:
            chosen.f = values.real(random)
        case AttributeProto.FLOATS:
            chosen.floats[:] = values.sequence(random, chosen.floats, lambda _: values.real(random))
        case AttributeProto.STRING:
            chosen.s = random.choice(_WORDS).encode()
        case AttributeProto.STRINGS:
            chosen.strings[:] = values.sequence(random, chosen.strings, lambda _: b"Relu")


def wiring(random, model, graph, feed):
    node = random.choice(graph.node)
    names = ["", "nothing", *(x.name for x in (*graph.input, *graph.initializer))]
    names += (name for other in graph.node for name in other.output)
    role = random.choice([node.input, node.input, node.output])
    role[:] = values.sequence(random, role, lambda _: random.choice(names))


def operator_kind(random, model, graph, feed):
    node = random.choice(graph.node)
    node.op_type, node.domain = random.choice(list(_schemas())), ""
    del node.attribute[:]


def opset(random, model, graph, feed):
    model.opset_import[0].version = random.randint(1, 24)


def repeated_node(random, model, graph, feed):
    """Feeds a node's output to a copy of it, which gives the optimiser a pair to work on."""
    first, second = random.choice(graph.node), graph.node.add()
    second.CopyFrom(first)
    first.output[:] = [f"{name}'" for name in first.output]
    second.input[0] = first.output[0]


def subgraph_interface(random, model, graph, feed):
    role = random.choice([graph.input, graph.output])
    names = values.sequence(random, [x.name for x in role], lambda _: random.choice(graph.node).output[0])
    del role[len(names) :]
    for index, name in enumerate(names):
        (role[index] if index < len(role) else role.add()).name = name


_MUTATIONS = [
    *[shape, axis_length, constant, attribute, attribute] * 3,
    *[element_type, wiring, input_to_constant, repeated_node] * 2,
    *[operator_kind, opset, subgraph_interface],
]


def mutate(random, data, feed):
    while True:
        model = onnx.load_model_from_string(data)
        # A mutation that does not apply to this model means another try.
        with contextlib.suppress(LookupError, TypeError, ValueError, OverflowError), np.errstate(all="ignore"):
            for mutation in random.choices(_MUTATIONS, k=random.choice([1, 1, 1, 2, 2, 3])):
                mutation(random, model, random.choice(list(_graphs(model.graph))), feed)
            return model.SerializeToString()
