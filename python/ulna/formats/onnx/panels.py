"""Finds a file's block-quantised weights, and lays them out in panels."""

from collections import ChainMap
from collections.abc import Callable

from ulna.formats.onnx.graph import Graph, Node
from ulna.graph.nodes import Tensor
from ulna.tensor import Array

PRODUCT, GATHER = "com.microsoft.MatMulNBits", "com.microsoft.GatherBlockQuantized"
#: Which inputs are the codes and the scales.
WEIGHTS = {PRODUCT: (1, 2), GATHER: (0, 2), "DequantizeLinear": (0, 1), "com.microsoft.DequantizeLinear": (0, 1)}


def hold_in_panels(graph: Graph, settle: Callable[[Array], Array]) -> None:
    """Replaces codes and scales, one at a time, so that the model holds them once and as the kernels read them."""
    _visit(graph, ChainMap(), settle)


def _visit(graph: Graph, outer: ChainMap[str, Tensor], settle: Callable[[Array], Array]) -> None:
    constants = outer.new_child(graph.constants)
    for node in graph.nodes:
        if node.op_type in WEIGHTS:
            _replace_weights(node, constants, settle)
        for inner in node.attributes.values():
            if type(inner) is Graph:
                _visit(inner, constants, settle)


def _replace_weights(node: Node, constants: ChainMap[str, Tensor], settle: Callable[[Array], Array]) -> None:
    from ulna.formats.blocks import held_as, held_in_panels
    from ulna.formats.onnx.blocks import blocks_of
    from ulna.layers.block_panels import CodePanels, RealPanels

    names = [node.inputs[index] for index in WEIGHTS[node.op_type]]
    if all(name in constants for name in names) and (blocks := blocks_of(node, *(constants[name] for name in names))):
        for name, layout in zip(names, (CodePanels(blocks), RealPanels(blocks))):
            if not held_as(constants[name]):
                owner = next(scope for scope in constants.maps if name in scope)
                owner[name] = held_in_panels(owner[name], layout, settle)
