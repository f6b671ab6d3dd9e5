"""What the steps that slide a window over an image share."""

import math
from typing import Any

from ulna.backends.cpu.rules import accept_if
from ulna.core import dims
from ulna.layers.window import Window
from ulna.tensor import Shape, TensorInfo


def window_arguments(window: Window, x: Shape, y: Shape) -> dict[str, Any]:
    """The geometry of cpp/kernels/window.h, for images of [batch, height, width, channels]."""
    before = window.padding[0][0], window.padding[1][0]
    down, across = zip(x[1:3], y[1:3], window.kernel, window.strides, window.dilations, before)
    return {"batch": x[0], "channels": x[3], "y": down, "x": across}


@dims.recalled
def accept_window(window: Window, x: TensorInfo) -> None:
    accept_if(x.size, "its input is empty")
    width, column_bytes = x.shape[2] + sum(window.padding[1]), (window.extents[0] + window.strides[0]) * x.shape[3] * 4
    accept_if(width * column_bytes < 2**31 and math.prod(window.kernel) * x.shape[3] < 2**24, "its window is too large")
