"""Branches, loops and calls to the model's own functions."""

import sys
from collections.abc import Sequence

from ulna.core.dims import same
from ulna.errors import require
from ulna.formats.onnx.graph import Graph, Value
from ulna.formats.onnx.operators.subnetworks import Closure, Step, Trip, UnsteadyError, repeat
from ulna.formats.onnx.scope import Scope
from ulna.formats.onnx.table import Ints, operator
from ulna.graph.control_flow import If
from ulna.graph.nodes import Tensor


@operator("If", outputs=sys.maxsize)
def branch(s: Scope, condition: Tensor, *, then_branch: Graph, else_branch: Graph) -> tuple[Value, ...]:
    """An If layer when both branches give the same shapes. Otherwise the condition decides a shape, and cuts."""
    if not s.builder.is_known(condition):
        closure = Closure(s, then_branch.captures + else_branch.captures)
        try:
            first = closure.trace((), lambda inner, _, __: inner.inline(then_branch, ()))
            second = closure.trace((), lambda inner, _, __: inner.inline(else_branch, ()))
        except UnsteadyError:
            pass
        else:
            if same([y.info for y in first.outputs.values()], [y.info for y in second.outputs.values()]):
                return tuple(s.builder.add_layer(If(first, second), [condition, *closure.arguments]))
    return tuple(s.inline(then_branch if s.number(condition) else else_branch, ()))


@operator("Loop", outputs=sys.maxsize)
def loop(s: Scope, limit: Value = None, condition: Value = None, *initial: Value, body: Graph) -> tuple[Value, ...]:
    count = len(initial)
    require(len(body.outputs) > count, f"expected its body to give a condition and {count} carried value(s)")

    def step(inner: Scope, number: Tensor, carried: Sequence[Value], _: Sequence[Tensor]) -> Trip:
        goes_on, *results = inner.inline(body, [number, inner.constant(True), *carried])
        return Trip(goes_on, results[:count], results[count:])

    bounds = (None if x is None else s.tensor(x) for x in (limit, condition))
    return tuple(
        repeat(s, step, Closure(s, body.captures), initial, next(bounds), next(bounds), body.output_infos[1 + count :])
    )


def _scan_step(body: Graph, states: int) -> Step:
    def step(inner: Scope, number: Tensor, carried: Sequence[Value], sequences: Sequence[Tensor]) -> Trip:
        results = inner.inline(body, [*carried, *(inner.gather(x, number) for x in sequences)])
        return Trip(None, results[:states], results[states:])

    return step


@operator("Scan", since=9, halves=True, outputs=sys.maxsize)
def scan(
    s: Scope,
    *inputs: Tensor,
    body: Graph,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> tuple[Tensor, ...]:
    require(0 < num_scan_inputs <= len(inputs), f"cannot scan {num_scan_inputs} of {len(inputs)} input(s)")
    states = len(inputs) - num_scan_inputs
    sequences = list(inputs[states:])
    for index, axis in enumerate(scan_input_axes):
        sequences[index] = s.move_axis(sequences[index], axis, 0)
    for index, backwards in enumerate(scan_input_directions):
        sequences[index] = s.flip(sequences[index], 0) if backwards else sequences[index]
    require(
        all(x.shape[0] == sequences[0].shape[0] for x in sequences), "expected the scanned inputs to have one length"
    )

    closure, length = Closure(s, body.captures, sequences), s.constant(sequences[0].shape[0])
    results = repeat(s, _scan_step(body, states), closure, inputs[:states], length, None, body.output_infos[states:])
    outputs = list(map(s.tensor, results))
    for index, backwards in enumerate(scan_output_directions, states):
        outputs[index] = s.flip(outputs[index], 0) if backwards else outputs[index]
    for index, axis in enumerate(scan_output_axes, states):
        outputs[index] = s.move_axis(outputs[index], 0, axis)
    return tuple(outputs)


@operator("Scan", since=8, halves=True, outputs=sys.maxsize)
def scan_of_batches(
    s: Scope, sequence_lens: None = None, *inputs: Tensor, body: Graph, num_scan_inputs: int, directions: Ints = ()
) -> tuple[Tensor, ...]:
    rows = [[s.take(x, index) for x in inputs] for index in range(inputs[0].shape[0])]
    results = [
        scan(s, *row, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions) for row in rows
    ]
    return tuple(s.stack(column) for column in zip(*results))
