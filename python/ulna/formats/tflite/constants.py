"""A constant's elements from its bytes: plain, narrower than a byte, bfloat16 or sparse."""

import math

import numpy as np

from ulna.core import limits
from ulna.errors import ModelError
from ulna.formats.blocks import BlockWeights, fewest_bits, make_panels
from ulna.formats.flatbuffer import Table
from ulna.formats.tflite.container import WIDENED_TYPES
from ulna.graph.nodes import Tensor
from ulna.layers.block_panels import Blocks, CodePanels, RealPanels
from ulna.tensor import Array, DataType, DType, Shape, TensorInfo

_SPARSE_INDEX_TYPES = {1: "<i4", 2: "<u2", 3: "u1"}


def read_constant(data: memoryview, type_code: int, dtype: DType, shape: Shape, sparsity: Table | None) -> Array:
    """A read-only array, which is a view of `data` unless it has to be widened, aligned or made dense."""
    if sparsity is None:
        value = _elements(data, type_code, dtype, math.prod(shape)).reshape(shape)
    else:
        limits.TENSOR.check(f"sparse {dtype}{list(shape)}", math.prod(shape) * dtype.itemsize)
        positions = _sparse_positions(sparsity, shape, 8 * len(data))
        value = np.zeros(shape, dtype)
        value.reshape(-1)[positions] = _elements(data, type_code, dtype, positions.size)
    value.flags.writeable = False
    return value


def _elements(data: memoryview, type_code: int, dtype: DType, count: int) -> Array:
    bits = WIDENED_TYPES[type_code][1] if type_code in WIDENED_TYPES else 8 * dtype.itemsize
    size = -(-count * bits // 8)
    if len(data) < size:
        raise ModelError(f"expected {size} bytes for {count} elements, found {len(data)}")
    if bits < 8:
        # The first element is in the lowest bits. Shifting each to the top and back extends its sign.
        to_top = np.arange(8 - bits, -1, -bits, dtype=np.int8).view(np.uint8)
        return ((np.frombuffer(data, np.uint8, size)[:, None] << to_top).view(dtype) >> (8 - bits)).reshape(-1)[:count]
    if type_code in WIDENED_TYPES:
        return (np.frombuffer(data, np.uint16, count).astype(np.uint32) << 16).view(dtype)
    if dtype.kind == "b":
        return np.asarray(np.frombuffer(data, np.uint8, count) != 0)
    elements = np.frombuffer(data, dtype, count)
    return elements if elements.flags.aligned else elements.copy()


def _sparse_positions(sparsity: Table, shape: Shape, most: int) -> Array:
    """Where each stored element goes in the flat dense array.

    The tensor is cut into blocks, whose axes follow its own. A tree then has one level for each axis, in the
    traversal order, and a level either lists all indices or, as in CSR, those present under each node above.
    """
    order, blocked_axes, levels = sparsity.numbers(0), sparsity.numbers(1), sparsity.tables(2)
    if sorted(order) != list(range(len(shape) + len(blocked_axes))) or len(levels) != len(order):
        raise ModelError(f"traversal order {list(order)} does not fit shape {list(shape)} and {len(levels)} levels")
    sizes, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    for block_axis, axis in enumerate(blocked_axes, len(shape)):
        block = levels[order.index(block_axis)].scalar(1, "<i")
        if not 0 <= axis < len(shape) or block < 1 or sizes[axis] % block:
            raise ModelError(f"blocks of {block} along axis {axis} do not fit shape {list(shape)}")
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis] //= block
        strides[axis] *= block

    positions = np.zeros(1, np.int64)
    for axis, level in zip(order, levels):
        if level.scalar(0, "b") == 0:
            if positions.size * sizes[axis] > max(most, 2**20):
                raise ModelError("its sparse index lists more elements than it stores")
            positions = (positions[:, None] + np.arange(sizes[axis]) * strides[axis]).reshape(-1)
            continue
        segments, indices = _index_vector(level, 2), _index_vector(level, 4)
        counts = np.diff(segments)
        fits = counts.size == positions.size and (counts >= 0).all() and counts.sum() == indices.size
        if not fits or ((indices < 0) | (indices >= sizes[axis])).any():
            raise ModelError(f"its sparse index along axis {axis} does not fit shape {list(shape)}")
        positions = np.repeat(positions, counts) + indices * strides[axis]
    return positions


def _index_vector(level: Table, slot: int) -> Array:
    dtype, vector = _SPARSE_INDEX_TYPES.get(level.scalar(slot, "B")), level.table(slot + 1)
    if dtype is None or vector is None:
        raise ModelError("a level of its sparse index has no indices")
    return vector.array(0, dtype).astype(np.int64)


def dequantize_blocks(name: str, value: Array, scales: Array, zero_points: Array | None, block_size: int) -> Tensor:
    """Weights that have a scale for each run of `block_size` elements, as floats. A matrix is held in panels."""
    if block_size < 1 or scales.size * block_size != value.size:
        raise ModelError(f"{scales.size} scales for blocks of {block_size} do not fit {value.size} elements")
    if zero_points is not None:
        zero_points = np.broadcast_to(zero_points.ravel(), scales.size).astype(np.float32)
    if value.ndim == 2 and value.itemsize == 1 and value.shape[1] % block_size == 0:
        bits = fewest_bits(Tensor(name, TensorInfo(value.shape, value.dtype), value))
        if (blocks := Blocks(bits, block_size, value.shape[0], value.shape[1])).has_panels:
            offset = blocks.middle if value.dtype == DataType.INT8 else 0
            reals = [scales.astype(np.float32)] + ([] if zero_points is None else [zero_points + offset])
            panels = [
                make_panels(name, value, CodePanels(blocks)),
                *(make_panels(name, x, RealPanels(blocks)) for x in reals),
            ]
            return BlockWeights(blocks, offset if zero_points is None else None, panels).dequantized(name)
    weights = value.reshape(-1, block_size).astype(np.float32)
    if zero_points is not None:
        weights -= zero_points[:, None]
    weights *= scales.reshape(-1, 1)
    weights.flags.writeable = False
    return Tensor(name, TensorInfo(value.shape), weights.reshape(value.shape))
