"""The native walks over Python's objects, and the native conversions of weights."""

import numpy as np
import pytest

import ulna
from ulna import _native
from ulna.layers.numerics import decode
from ulna.plans.encoding import encode
from ulna.plans.specs import Place, Register
from ulna.plans.tape import with_values


def test_a_graph_may_be_deeper_than_the_stack():
    network, relu = ulna.Network(), ulna.layers.Activation("relu")
    chain = [network.add_input("x", ulna.TensorInfo((1,)))]
    for _ in range(100_000):
        chain.append(network.add(relu, chain[-1]))
    network.add_output("y", chain[-1])
    assert network.layers == [y.producer for y in chain[1:]]


@pytest.mark.parametrize(
    "walk",
    [encode, lambda x: with_values(x, []), lambda x: _native.instances_in(x, int), lambda x: _native.holds_only(x, ())],
)
def test_nesting_without_end_is_an_error(walk):
    nested = ()
    for _ in range(1_000_000):
        nested = (nested,)
    with pytest.raises(RecursionError):
        walk(nested)


def test_registers_are_replaced_wherever_they_are():
    replaced = with_values({"a": [Place(Register(1)), (Register(0), "text")], "b": None}, [5, 7])
    assert replaced == {"a": [(7, 0, None), (5, "text")], "b": None}
    assert type(replaced["a"][0]) is Place


def test_values_survive_encoding():
    plain = (None, True, -(2**63), 2**63 - 1, -0.5, "é\udc80", b"\0\xff", {"k": (1,)}, Place(1), np.dtype("i2"))
    decoded = _native.decode(encode([*plain, np.int8(-3), np.float32(0.5), np.True_]).table, (Place,))
    assert decoded == (*plain, -3, 0.5, True)
    assert [type(decoded[at]) for at in (1, 8, -3, -2, -1)] == [bool, Place, int, float, bool]
    with pytest.raises(OverflowError):
        encode(2**63)


@pytest.mark.parametrize("step", [1, 2, -1])
@pytest.mark.parametrize("rows", [1, 4, 7, 16])
def test_transposes_of_every_width(rows, step):
    for columns in range(1, 70):
        source = np.arange(1, 1 + 4 * rows * columns, dtype=np.int32).reshape(2, rows, -1)[..., ::step][..., :columns]
        target = np.full((2, columns, 16), -1, np.int32)
        _native.transpose_matrices(source, target)
        assert np.array_equal(target, np.pad(source, ((0, 0), (0, 16 - rows), (0, 0))).swapaxes(1, 2))


@pytest.mark.parametrize("part", [np.s_[:], np.s_[1::3], np.s_[:0], np.s_[15361, ...]], ids=str)
def test_every_float16_is_decoded_as_numpy_does(part):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)[part]
    found, expected = decode(halves, ulna.TensorInfo(halves.shape, np.float16)), halves.astype(np.float32)
    assert np.array_equal(found, expected, equal_nan=True)
    assert np.array_equal(np.signbit(found), np.signbit(expected))
