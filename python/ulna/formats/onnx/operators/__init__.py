"""The operators, by family. Importing a module enters its functions in the table."""

from ulna.formats.onnx.operators import (  # noqa: F401
    convolution,
    elementwise,
    indexing,
    matrices,
    normalization,
    pooling,
    quantization,
    reduction,
    resize,
    shapes,
)
from ulna.formats.onnx.operators.functions import call_function

__all__ = ["call_function"]
