"""Which of a file's block-quantised weights stay packed. The others are expanded to floats by ordinary arithmetic."""

from collections import ChainMap
from collections.abc import Callable, Mapping
from typing import Any

from ulna.core.records import replace
from ulna.formats.blocks import fewest_bits, held_as, held_in_panels
from ulna.formats.onnx.graph import Graph, Node
from ulna.graph.nodes import Tensor
from ulna.layers.block_panels import Blocks, CodePanels, RealPanels
from ulna.tensor import Array, DataType

_PRODUCT, _GATHER = "com.microsoft.MatMulNBits", "com.microsoft.GatherBlockQuantized"
# Which inputs are the codes and the scales.
_WEIGHTS = {_PRODUCT: (1, 2), _GATHER: (0, 2), "DequantizeLinear": (0, 1), "com.microsoft.DequantizeLinear": (0, 1)}


def blocks_of(node: Node, codes: Tensor, scales: Tensor) -> Blocks | None:
    """None unless they are constants that can be laid out in panels."""
    are_constant = codes.is_constant and scales.is_constant and node.op_type in _WEIGHTS
    if not are_constant or scales.dtype not in (DataType.FLOAT16, DataType.FLOAT32):
        return None
    if codes.dtype not in (DataType.INT8, DataType.UINT8) or (blocks := _described(node, codes)) is None:
        return None
    if not blocks.has_panels or scales.info.size != blocks.channels * blocks.count:
        return None
    if node.op_type == _PRODUCT:
        fits = codes.info.size == blocks.channels * blocks.channel_bytes and not any(node.inputs[4:5])
    else:
        fits = scales.shape == (blocks.channels, blocks.count)[:: -1 if blocks.is_transposed else 1]
    if blocks.is_packed:
        return blocks if fits and codes.dtype == DataType.UINT8 else None
    return replace(blocks, bits=fewest_bits(codes)) if fits else None


def _described(node: Node, codes: Tensor) -> Blocks | None:
    given: Mapping[str, Any] = node.attributes
    bits, block_size = given.get("bits", 4), given.get("block_size", 128 if node.op_type == _GATHER else 0)
    if node.op_type == _PRODUCT:
        return Blocks(bits, block_size, given.get("n", 0), given.get("k", 0), is_packed=True)
    axis = given.get("quantize_axis" if node.op_type == _GATHER else "axis", 1)
    if codes.rank != 2 or not -2 <= axis < 2:
        return None
    rows, columns = codes.shape
    if node.op_type == _GATHER:
        if given.get("gather_axis", 0) not in (0, -2) or axis % 2 == 0:
            return None
        if node.inputs[0] not in node.widened:
            return Blocks(bits, block_size, rows, columns * 8 // bits, is_packed=True)
    return Blocks(8, block_size, rows, columns) if axis % 2 else Blocks(8, block_size, columns, rows, False, True)


def hold_in_panels(graph: Graph, settle: Callable[[Array], Array]) -> None:
    """Replaces codes and scales, one at a time, so that the model holds them once and as the kernels read them."""
    _replace_weights(graph, ChainMap(), settle)


def _replace_weights(graph: Graph, outer: ChainMap[str, Tensor], settle: Callable[[Array], Array]) -> None:
    constants = outer.new_child(graph.constants)
    for node in graph.nodes:
        names = [node.inputs[index] for index in _WEIGHTS[node.op_type]] if node.op_type in _WEIGHTS else []
        if names and all(name in constants for name in names):
            blocks = blocks_of(node, *(constants[name] for name in names))
            for name, layout in zip(names, (CodePanels(blocks), RealPanels(blocks))) if blocks else ():
                if not held_as(constants[name]):
                    owner = next(scope for scope in constants.maps if name in scope)
                    owner[name] = held_in_panels(owner[name], layout, settle)
        for inner in node.attributes.values():
            if isinstance(inner, Graph):
                _replace_weights(inner, constants, settle)
