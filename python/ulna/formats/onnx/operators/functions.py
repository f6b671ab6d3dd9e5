"""Calls to the model's own functions."""

from ulna.formats.onnx.graph import Graph, Value
from ulna.formats.onnx.scope import Scope


def call_function(s: Scope, *inputs: Value, body: Graph) -> tuple[Value, ...]:
    return tuple(s.inline(body, [*inputs, *[None] * (len(body.inputs) - len(inputs))]))
