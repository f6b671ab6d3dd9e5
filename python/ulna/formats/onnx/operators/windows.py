"""What convolution and pooling share: the attributes of a sliding window, and the move to channels-last."""

from typing import Literal

from ulna.core.dims import recalled
from ulna.core.records import frozen
from ulna.errors import InvalidArgumentError, require
from ulna.formats.onnx.images import channels_first, channels_last
from ulna.formats.onnx.scope import Scope
from ulna.formats.onnx.table import Ints
from ulna.graph.nodes import Tensor
from ulna.layers import same_padding
from ulna.layers.window import Padding, Window

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""]


@recalled
def pairs(pads: Ints, rank: int) -> Padding:
    """ONNX lists all the beginnings, then all the ends."""
    require(len(pads) in (0, 2 * rank), f"expected {2 * rank} pads, found {list(pads)}")
    return tuple(zip(pads[:rank], pads[rank:])) or ((0, 0),) * rank


@recalled
def window_of(image: Ints, kernel: Ints, strides: Ints, pads: Ints, dilations: Ints, auto_pad: AutoPad) -> Window:
    if not image or len(image) != len(kernel):
        raise InvalidArgumentError(f"a kernel of {list(kernel)} does not fit an image of {list(image)}")
    window = Window.checked(kernel, strides, () if auto_pad == "VALID" else pairs(pads, len(kernel)), dilations)
    if not auto_pad.startswith("SAME"):
        return window
    padding = same_padding(image, kernel, window.strides, window.dilations)
    if auto_pad == "SAME_LOWER":
        padding = tuple((after, before) for before, after in padding)
    return Window(kernel, window.strides, padding, window.dilations)


@frozen
class Layout:
    """Layers are channels-last, and their fast kernels are 2-D, so a 1-D signal becomes an image of height 1."""

    scope: Scope
    spatial_rank: int

    def enter(self, x: Tensor) -> Tensor:
        return channels_last(self.scope.builder, self.scope.unsqueeze(x, 2) if self.spatial_rank == 1 else x)

    def leave(self, y: Tensor) -> Tensor:
        y = channels_first(self.scope.builder, y)
        return self.scope.reshape(y, y.shape[:2] + y.shape[3:]) if self.spatial_rank == 1 else y

    def padding(self, padding: Padding) -> Padding:
        return ((0, 0), *padding) if self.spatial_rank == 1 else padding

    @staticmethod
    def window(window: Window) -> Window:
        if len(window.kernel) != 1:
            return window
        return Window((1, *window.kernel), (1, *window.strides), ((0, 0), *window.padding), (1, *window.dilations))
