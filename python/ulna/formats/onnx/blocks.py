"""Which of a file's block-quantised weights stay packed. The others are expanded to floats by ordinary arithmetic."""

from collections.abc import Mapping
from typing import Any

from ulna.core.records import replace
from ulna.formats.blocks import fewest_bits
from ulna.formats.onnx.graph import Node
from ulna.formats.onnx.panels import GATHER, PRODUCT, WEIGHTS
from ulna.graph.nodes import Tensor
from ulna.layers.block_panels import Blocks
from ulna.tensor import DataType


def blocks_of(node: Node, codes: Tensor, scales: Tensor) -> Blocks | None:
    """None unless they are constants that can be laid out in panels."""
    are_constant = codes.is_constant and scales.is_constant and node.op_type in WEIGHTS
    if not are_constant or scales.dtype not in (DataType.FLOAT16, DataType.FLOAT32):
        return None
    if codes.dtype not in (DataType.INT8, DataType.UINT8) or (blocks := _described(node, codes)) is None:
        return None
    if not blocks.has_panels or scales.info.size != blocks.channels * blocks.count:
        return None
    if node.op_type == PRODUCT:
        fits = codes.info.size == blocks.channels * blocks.channel_bytes and not any(node.inputs[4:5])
    else:
        fits = scales.shape == (blocks.channels, blocks.count)[:: -1 if blocks.is_transposed else 1]
    if blocks.is_packed:
        return blocks if fits and codes.dtype == DataType.UINT8 else None
    return replace(blocks, bits=fewest_bits(codes)) if fits else None


def _described(node: Node, codes: Tensor) -> Blocks | None:
    given: Mapping[str, Any] = node.attributes
    bits, block_size = given.get("bits", 4), given.get("block_size", 128 if node.op_type == GATHER else 0)
    if node.op_type == PRODUCT:
        return Blocks(bits, block_size, given.get("n", 0), given.get("k", 0), is_packed=True)
    axis = given.get("quantize_axis" if node.op_type == GATHER else "axis", 1)
    if codes.rank != 2 or not -2 <= axis < 2:
        return None
    rows, columns = codes.shape
    if node.op_type == GATHER:
        if given.get("gather_axis", 0) not in (0, -2) or axis % 2 == 0:
            return None
        if node.inputs[0] not in node.widened:
            return Blocks(bits, block_size, rows, columns * 8 // bits, is_packed=True)
    return Blocks(8, block_size, rows, columns) if axis % 2 else Blocks(8, block_size, columns, rows, False, True)
