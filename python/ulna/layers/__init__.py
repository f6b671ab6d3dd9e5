"""The layers' descriptors: for each, its parameters, its validation and shape rule, and its meaning in NumPy."""

from ulna.layers.activation import Activation, ActivationFunction, ElementwiseUnary, UnaryOperation
from ulna.layers.base import Descriptor
from ulna.layers.conversion import Cast, Dequantize, DynamicQuantize, Quantize, Reinterpret
from ulna.layers.elementwise import BinaryOperation, Comparison, ComparisonOperation, ElementwiseBinary, Select
from ulna.layers.indexing import Gather, GatherNd, StridedSlice
from ulna.layers.movement import BroadcastTo, Concat, Fill, Pad, PaddingMode, Reshape, Transpose
from ulna.layers.numerics import NO_CLAMP, RELU, RELU6, Rounding
from ulna.layers.pooling import Pooling, PoolingAlgorithm
from ulna.layers.reduction import ArgMinMax, Normalization, Reduce, ReduceOperation, Softmax
from ulna.layers.resize import Coordinates, Resize, ResizeMethod
from ulna.layers.weighted import (
    BatchMatMul,
    Convolution,
    DepthwiseConvolution,
    FullyConnected,
    IntegerMatMul,
    TransposeConvolution,
)
from ulna.layers.window import same_padding

__all__ = [
    "NO_CLAMP",
    "RELU",
    "RELU6",
    "Activation",
    "ActivationFunction",
    "ArgMinMax",
    "BatchMatMul",
    "BinaryOperation",
    "BroadcastTo",
    "Cast",
    "Comparison",
    "ComparisonOperation",
    "Concat",
    "Convolution",
    "Coordinates",
    "DepthwiseConvolution",
    "Dequantize",
    "Descriptor",
    "DynamicQuantize",
    "ElementwiseBinary",
    "ElementwiseUnary",
    "Fill",
    "FullyConnected",
    "Gather",
    "GatherNd",
    "IntegerMatMul",
    "Normalization",
    "Pad",
    "PaddingMode",
    "Pooling",
    "PoolingAlgorithm",
    "Quantize",
    "Reduce",
    "ReduceOperation",
    "Reinterpret",
    "Reshape",
    "Resize",
    "ResizeMethod",
    "Rounding",
    "Select",
    "Softmax",
    "StridedSlice",
    "Transpose",
    "TransposeConvolution",
    "UnaryOperation",
    "same_padding",
]
