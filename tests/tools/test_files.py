"""Inputs and labels as people really save them."""

import wave

import numpy as np
import pytest
from PIL import Image

from ulna import InvalidArgumentError, Quantization, TensorSpec
from ulna.tools.feeding import Preparation, read_input
from ulna.tools.text import Labels, parse_numbers

NAMES = {0: "tench, Tinca tinca", 1: "café", 2: "30 km/h"}


def spec(shape, dtype="float32", quantization=None):
    return TensorSpec("x", shape, np.dtype(dtype), quantization)


@pytest.mark.parametrize(
    "text",
    [
        "tench, Tinca tinca\ncafé\n30 km/h",
        "\ufefftench, Tinca tinca\r\ncafé \r\n30 km/h\r\n\r\n",
        "\ntench, Tinca tinca\n\ncafé\n\n30 km/h\n",
        "0  tench, Tinca tinca\n1\tcafé\n2 30 km/h\n",
        "2:30 km/h\r0: tench, Tinca tinca\r1:café",
        '0,"tench, Tinca tinca"\n1,café\n2,30 km/h\n',
    ],
)
def test_labels(text):
    assert Labels.parse(text.encode(), "labels").for_classes(3).names == NAMES


def test_labels_that_start_with_numbers_are_not_indices():
    assert Labels.parse(b"30 km/h\n50 km/h\n", "labels").names == {0: "30 km/h", 1: "50 km/h"}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"a\nb\n", "background"),
        (b"name\na\nb\nc\n", "expected 3 labels in 'labels', found 4"),
        (b"1 a\n2 b\n3 c\n", "has index 3"),
        ("a\nb\nc".encode("utf-16"), "UTF-8"),
        ("a\nb\nc".encode("utf-16-le"), "UTF-8"),
        (b" \n", "no labels"),
    ],
)
def test_labels_that_do_not_fit(data, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        Labels.parse(data, "labels").for_classes(3)


@pytest.mark.parametrize(
    "text",
    [
        "1 -2.5 3 40",
        "\ufeff1,-2.5\r\n3,40,\r\n",
        "# a note\n1; -2.5;\t3\n\n4e1",
        "[[1. \u22122.5]\n [+3 40]]",
        '"1", "-2.5", "3", "40"',
    ],
)
def test_numbers(text):
    assert parse_numbers(text.encode(), "tensor").tolist() == [1, -2.5, 3, 40]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1\n0,5;1,5", "line 2: commas may be decimal"),
        ("1,,2", "missing"),
        (",2", "missing"),
        ("1,#DIV/0!,2", "found '#DIV"),
        ("x,y\n1,2", "found 'x'"),
        ("1_0", "'1_0'"),
    ],
)
def test_ambiguous_numbers(text, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        parse_numbers(text.encode(), "tensor")


def test_integers_are_neither_rounded_nor_wrapped_unless_quantised(tmp_path):
    path, x = tmp_path / "x.txt", spec((1, 2), "int8", Quantization(0.5, 1))
    for text in ("1 200", "1 0.5"):
        path.write_text(text)
        with pytest.raises(InvalidArgumentError, match="cannot hold"):
            read_input(path, x, Preparation())
    assert read_input(path, x, Preparation(quantize=True))[0].tolist() == [[3, 2]]


GREY = np.array([[0, 51, 102], [153, 204, 255]], np.uint8)
UPRIGHT = Image.fromarray(GREY)


def rotated_by_exif():
    exif = Image.Exif()
    exif[0x0112] = 6
    return UPRIGHT.transpose(Image.Transpose.ROTATE_90), "png", {"exif": exif}


PICTURES = {
    "grey": (UPRIGHT, "png", {}),
    "16-bit grey": (Image.fromarray(GREY.astype(np.uint16) * 257), "png", {}),
    "palette": (UPRIGHT.convert("P"), "gif", {}),
    "cmyk": (UPRIGHT.convert("CMYK"), "tiff", {}),
    "black ink on nothing": (Image.fromarray(np.dstack([GREY * 0] * 3 + [255 - GREY])), "png", {}),
    "exif": rotated_by_exif(),
}


@pytest.mark.parametrize("case", PICTURES)
def test_pictures(case, tmp_path):
    picture, suffix, options = PICTURES[case]
    picture.save(path := tmp_path / f"picture.{suffix}", **options)
    (x,) = read_input(path, spec((1, 2, 3, 3), "uint8"), Preparation())
    np.testing.assert_array_equal(x, np.dstack([GREY] * 3)[None], strict=True)


@pytest.mark.parametrize(
    ("x", "how", "expected"),
    [
        (spec((1, 1, 1, 3), "int8", Quantization(9.0)), Preparation(), [[[[127, -77, -128]]]]),
        (spec((1, 1, 1, 3), "int8", Quantization(0.5, 1)), Preparation(std=(51,)), [[[[11, 3, 1]]]]),
        (spec((1, 1, 1, 3)), Preparation(), [[[[1, -0.6, -1]]]]),
        (spec((1, 1, 1, 3)), Preparation(mean=(1, 2, 3), bgr=True), [[[[-1, 49, 252]]]]),
        (spec((None, 3, None, None)), Preparation(usual=((0,), (255,))), [[[[1]], [[0.2]], [[0]]]]),
        (spec((1, 2, 2), "uint8"), Preparation(), [[[106, 106], [106, 106]]]),
    ],
)
def test_scaling_and_layout(x, how, expected, tmp_path):
    Image.new("RGB", (1, 1), (255, 51, 0)).save(tmp_path / "pixel.png")
    np.testing.assert_allclose(read_input(tmp_path / "pixel.png", x, how)[0], expected, rtol=1e-6)


@pytest.mark.parametrize(("width", "channels", "rate"), [(1, 1, 800), (2, 2, 800), (3, 1, 2205), (4, 2, 400)])
def test_sounds(width, channels, rate, tmp_path):
    def tone(rate):
        return 0.5 * np.sin(2 * np.pi * 50 * np.arange(rate) / rate)

    samples = np.rint(tone(rate).repeat(channels) * 2 ** (8 * width - 1)) + 128 * (width == 1)
    with wave.open(str(tmp_path / "tone.wav"), "wb") as file:
        file.setparams((channels, width, rate, 0, "NONE", ""))
        file.writeframes(samples.astype("<i4").view(np.uint8).reshape(-1, 4)[:, :width].tobytes())
    windows = read_input(tmp_path / "tone.wav", spec((1, 400)), Preparation(sample_rate=800))
    np.testing.assert_allclose(windows, tone(800).reshape(2, 1, 400), atol=1 / 128)
