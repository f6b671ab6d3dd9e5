"""Ulna's decoder of ONNX's messages, against protobuf's."""

import random

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper

import ulna
from onnx_format.models import parse
from ulna import _native
from ulna.formats.onnx import schema, tensors

LISTED = {"float_data": "f4", "double_data": "f8", "int32_data": "i8", "int64_data": "i8", "uint64_data": "u8"}


def varied_model():
    function = (
        '<domain: "local", opset_import: ["": 21]> Twice <k: float = 2.0> (a) => (b) { b = Elu<alpha: float = @k>(a) }'
    )
    model = parse(
        """g (float[N, 2, ?] x, bool c, seq(float) s) => (float[] y) <int64[2] sizes = {-1, 300}> {
            a = local.Twice<floats = [0.5, -2.0], ints = [-5, 1000000000000], strings = ["é", ""], text = "t">(x, "")
            y = If(c) <then_branch = t () => (float r) { r = Constant<value = float {3}>() },
                       else_branch = u () => (float r) { r = Identity(a) }>
        }""",
        functions=function,
    )
    for dtype in "? i1 u2 u4 u8 f2 f4 f8".split():  # noqa: SIM905
        values = np.array([0, -1, 100]).astype(dtype)
        model.graph.initializer.append(
            helper.make_tensor(dtype, helper.np_dtype_to_tensor_dtype(values.dtype), [3], values)
        )
    raw = helper.make_tensor("raw", TensorProto.UINT8, [2], b"ab", raw=True)
    raw.external_data.add(key="location", value="here")
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(raw, raw, [4]))
    helper.set_model_props(model, {"key": "value"})
    return model


def as_text(value):
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def assert_same_message(ours, theirs):
    for name, kind, form, _ in filter(None, ours.fields):
        found, expected = getattr(ours, name), getattr(theirs, name)
        field = theirs.DESCRIPTOR.fields_by_name[name]
        if form == "a":
            listed = np.frombuffer(found, LISTED[name])
            np.testing.assert_array_equal(listed.astype("i4") if name == "int32_data" else listed, [*expected])
        elif form == "o" and not theirs.HasField(name):
            # Protobuf drops a number that an enumeration lacks, and all but the last member of a oneof.
            assert name not in vars(ours) or field.enum_type or field.containing_oneof, name
        elif kind == "b":
            assert field.message_type or found == expected
        else:
            for one, other in zip(found, expected, strict=True) if form == "r" else [(found, expected)]:
                if kind in "ms":
                    assert_same_message(one, other)
                elif not field.enum_type:
                    np.testing.assert_equal(one, as_text(other), name)


def decoded(data):
    return _native.decode_message(schema.ModelProto, memoryview(data))


def test_fields_have_the_standards_numbers():
    nested = {"Dimension": onnx.TensorShapeProto.Dimension, "TensorType": onnx.TypeProto.Tensor}
    for kind in schema.Message.__subclasses__():
        standard = nested.get(kind.__name__) or getattr(onnx, kind.__name__)
        for number, field in enumerate(kind.fields):
            assert field is None or standard.DESCRIPTOR.fields_by_number[number].name == field.name
        assert all(getattr(standard, name) == value for name, value in vars(kind).items() if name.isupper())


def test_types_have_the_standards_names():
    named = {code: tensors.type_name(code) for code in TensorProto.DataType.values()}
    assert all(name in (TensorProto.DataType.Name(code).lower(), f"number {code}") for code, name in named.items())
    assert named[TensorProto.INT2] == "int2"


def test_every_kind_of_field():
    model = varied_model()
    assert_same_message(decoded(model.SerializeToString()), model)


def test_a_message_that_is_given_twice_is_merged():
    data = varied_model().SerializeToString() + parse("h (float z) => (float z) {}").SerializeToString()
    assert_same_message(model := decoded(data), onnx.load_from_string(data))
    assert (model.graph.name, len(model.graph.input)) == ("h", 4)


def test_numbers_may_be_packed_or_not():
    dims, floats = b"\x08\x02" + b"\x0a\x03\xac\x02\x01", b"\x25\0\0\x80\x3f" + b"\x22\x04\0\0\0\x40"
    tensor = _native.decode_message(schema.TensorProto, memoryview(dims + floats))
    assert (tensor.dims, np.frombuffer(tensor.float_data, "f4").tolist()) == ((2, 300, 1), [1, 2])


def test_damaged_files_that_both_take_are_read_alike():
    data, rng, compared = varied_model().SerializeToString(), random.Random(0), 0
    for index in range(len(data)):
        damaged = data[:index] + bytes([rng.randrange(128)]) + data[index + 1 :]
        try:
            ours, theirs = decoded(damaged), onnx.load_from_string(damaged)
        except (DecodeError, EOFError, ValueError):
            continue
        assert_same_message(ours, theirs)
        compared += 1
    assert compared > len(data) // 3


def test_endless_nesting_is_refused():
    data = b""
    for tag in [b"\x32", b"\x2a", b"\x0a"] * 2000 + [b"\x3a"]:
        data = tag + bytes([len(data) & 127 | 128, len(data) >> 7 & 127 | 128, len(data) >> 14]) + data
    with pytest.raises(ulna.ModelError, match="corrupt"):
        ulna.load(b"\x08\x08" + data)
