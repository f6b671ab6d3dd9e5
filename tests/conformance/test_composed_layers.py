"""Uncommon layers that CpuAcc takes without a tuned kernel of their own."""

import numpy as np
import pytest

from harness import assert_matches_reference, one_layer
from ulna import Quantization, TensorInfo, layers


def weights(*shape):
    return np.random.default_rng(1).uniform(-0.3, 0.3, shape).astype(np.float32)


IMAGE, VOLUME = TensorInfo((2, 9, 7, 6)), TensorInfo((2, 7, 6, 5, 4))
AROUND = ((1, 2), (0, 1))
DEEP = {"strides": (2, 1, 2), "padding": ((1, 1), (0, 1), (2, 0)), "dilations": (2, 1, 1)}
UNIT = {"quantization": Quantization(1 / 128, 0)}

CASES = {
    "local response": one_layer(layers.LocalResponseNormalization(2, 1, 2.0, 0.3, 0.75), IMAGE),
    "local response wider than the channels": one_layer(layers.LocalResponseNormalization(9, 9), IMAGE),
    "L2 pooling": one_layer(layers.Pooling("l2", (3, 2), (2, 1), AROUND, clamp=(0.9, 1.3)), IMAGE),
    "volume maximum": one_layer(layers.Pooling("max", (2, 3, 3), **DEEP), VOLUME),
    "volume mean": one_layer(layers.Pooling("average", (2, 3, 3), **DEEP), VOLUME),
    "volume mean with its padding": one_layer(
        layers.Pooling("average", (2, 3, 3), **DEEP, counted_padding=DEEP["padding"]), VOLUME
    ),
    "volume convolution": one_layer(
        layers.Convolution(**DEEP, clamp=layers.RELU, groups=2), VOLUME, weights(6, 3, 2, 3, 2), weights(6)
    ),
    "computed kernel": one_layer(
        layers.Convolution((2, 1), AROUND, (1, 2), layers.RELU6), IMAGE, TensorInfo((5, 3, 2, 6)), weights(5)
    ),
    "computed depthwise kernel": one_layer(
        layers.DepthwiseConvolution((1, 2), AROUND), IMAGE, TensorInfo((1, 3, 3, 6))
    ),
    "first smallest int64": one_layer(layers.ArgMinMax(1, largest=False), TensorInfo((3, 300, 2), "int64")),
    "last largest int32": one_layer(layers.ArgMinMax(-1, dtype="int32", last=True), TensorInfo((3, 300), "int32")),
    "first true": one_layer(layers.ArgMinMax(0), TensorInfo((5, 40), "bool")),
    "L2 normalisation": one_layer(layers.L2Normalization(1), IMAGE),
    "int8 L2 normalisation": one_layer(
        layers.L2Normalization(), TensorInfo((40, 33), "int8", Quantization(0.1, -9)), **UNIT
    ),
    "uint8 L2 normalisation": one_layer(
        layers.L2Normalization(0), TensorInfo((3, 99), "uint8", Quantization(0.1, 99)), **UNIT
    ),
    "int8 product of more than 256 terms": one_layer(
        layers.BatchMatMul(),
        TensorInfo((2, 5, 700), "int8", Quantization(0.1, 127)),
        TensorInfo((700, 9), "int8", Quantization(0.1, -128)),
        quantization=Quantization(1000, 5),
    ),
}


@pytest.mark.parametrize("fuse", [True, False], ids=["inlined", "as one step"])
@pytest.mark.parametrize("network", CASES.values(), ids=CASES)
def test_it_matches_its_meaning(fast_engine, network, fuse):
    assert_matches_reference(network, fast_engine, fuse=fuse)
