import numpy as np
import pytest

import ulna
from ulna import layers


@pytest.mark.parametrize(
    ("loose", "exact"),
    [
        (layers.Reshape([6]), layers.Reshape((6,))),
        (layers.Transpose(np.array([1, 0])), layers.Transpose((1, 0))),
        (layers.Convolution([2, 2], ([0, 1], [1, 1])), layers.Convolution((2, 2), ((0, 1), (1, 1)))),
        (layers.Reduce("mean", range(2)), layers.Reduce(layers.ReduceOperation.MEAN, (0, 1))),
        (layers.ElementwiseBinary("add", [0, 6]), layers.ElementwiseBinary(layers.BinaryOperation.ADD, layers.RELU6)),
        (layers.Cast("int32"), layers.Cast(ulna.DataType.INT32)),
    ],
    ids=repr,
)
def test_spellings_give_one_descriptor(loose, exact):
    assert {loose} == {exact}


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        (layers.Reshape, [6], "Reshape's shape: expected a sequence, found 6"),
        (layers.Reduce, ["median", [0]], "expected one of sum, mean, max, min, prod, found 'median'"),
        (layers.Cast, ["text"], "Cast's dtype: text is not an element type"),
    ],
)
def test_a_wrong_parameter_is_named(kind, arguments, message):
    with pytest.raises(ulna.InvalidArgumentError, match=message):
        kind(*arguments)
