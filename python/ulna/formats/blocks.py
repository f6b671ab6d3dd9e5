"""Block-quantised weights, as both importers hold and use them."""

from collections.abc import Callable, Sequence

import numpy as np

from ulna.core.records import NamedTuple
from ulna.graph.builder import Builder
from ulna.graph.nodes import Layer, Tensor
from ulna.layers import Dequantize, Descriptor, Reshape, Transpose
from ulna.layers.block_panels import Blocks, CodePanels, FromPanels, ToPanels
from ulna.layers.blocks import BlockDequantize, BlockGather, BlockProduct
from ulna.tensor import Array, DataType, TensorInfo


def _folded(name: str, descriptor: Descriptor, inputs: Sequence[Tensor]) -> Tensor:
    """A constant that is computed only if it is read. It counts against no limit, since usually nothing reads it."""
    y = Tensor(name, descriptor.validate([x.info for x in inputs])[0])
    Layer(name, descriptor, inputs, [y])._fold()
    return y


def make_panels(name: str, value: Array, layout: ToPanels) -> Tensor:
    """Floats become float16 where that loses nothing."""
    if value.dtype == DataType.FLOAT32 and np.array_equal(narrow := value.astype(np.float16), value):
        value = narrow
    panels = layout.compute(value)
    panels.flags.writeable = False
    return Tensor(name, TensorInfo(panels.shape, panels.dtype), panels)


def held_in_panels(x: Tensor, layout: ToPanels, settle: Callable[[Array], Array]) -> Tensor:
    """An equal constant, of which only the panels take memory."""
    panels = make_panels(x.name, x.value, layout)
    return _folded(x.name, FromPanels(layout, x.info), [Tensor(x.name, panels.info, settle(panels.value))])


def held_as(x: Tensor) -> tuple[ToPanels, Tensor] | None:
    """The layout and the panels, if a constant is `held_in_panels`, perhaps reshaped or widened from float16."""
    while (origin := x.origin) and not isinstance(origin.descriptor, FromPanels):
        if not isinstance(origin.descriptor, Reshape | Dequantize) or origin.inputs[0].quantization:
            return None
        x = origin.inputs[0]
    return (origin.descriptor.forward, origin.inputs[0]) if origin and type(origin.descriptor) is FromPanels else None


def in_panels(x: Tensor, layout: ToPanels) -> Tensor:
    held = held_as(x)
    return held[1] if held and held[0] == layout else _folded(x.name, layout, [x])


def fewest_bits(codes: Tensor) -> int:
    """For int8 or uint8 elements."""
    if (held := held_as(codes)) and isinstance(held[0], CodePanels) and not held[0].blocks.is_packed:
        return held[0].blocks.bits
    low, values = -8 if codes.dtype == DataType.INT8 else 0, codes.value
    return 4 if values.size and low <= values.min() and values.max() < low + 16 else 8


class BlockWeights(NamedTuple):
    blocks: Blocks
    #: Of every block, unless the panels end with their zero points.
    zero_point: int | None
    #: The codes, the scales and any zero points.
    panels: Sequence[Tensor]

    @classmethod
    def behind(cls, matrix: Tensor, is_transposed: bool = False) -> "BlockWeights | None":
        """Those that a float constant of [channels, depth], or else of [depth, channels], was `dequantized` from."""
        while (origin := matrix.origin) and origin.descriptor == Transpose((1, 0)):
            matrix, is_transposed = origin.inputs[0], not is_transposed
        if origin and isinstance(layer := origin.descriptor, BlockDequantize) and layer.is_transposed == is_transposed:
            return cls(layer.blocks, layer.zero_point, origin.inputs)
        return None

    def dequantized(self, name: str, is_transposed: bool = False) -> Tensor:
        return _folded(name, BlockDequantize(self.blocks, self.zero_point, is_transposed), self.panels)

    def multiply(self, builder: Builder, x: Tensor, *bias: Tensor, rounds_input: bool = False) -> Tensor:
        return builder.add(BlockProduct(self.blocks, self.zero_point, rounds_input), x, *self._inputs(), *bias)

    def gather(self, builder: Builder, indices: Tensor, zeros_outside: bool = False) -> Tensor:
        return builder.add(BlockGather(self.blocks, self.zero_point, zeros_outside), indices, *self._inputs())

    def _inputs(self) -> list[Tensor]:
        """Copies, since the panels outlive the network."""
        return [x.copy_constant() for x in self.panels]
