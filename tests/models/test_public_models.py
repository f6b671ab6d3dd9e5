"""Real models: CpuAcc takes all of their layers, and agrees with CpuRef."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from harness import FAST_ENGINES, REFERENCE, assert_same, load_model, public_model, random_array
from ulna import TensorInfo
from ulna.formats import parse
from ulna.formats.source import Lowering


def models(*patterns):
    """With no folder of models, the patterns stand in for them so that the tests show as skipped."""
    if not (root := os.environ.get("ULNA_TEST_MODELS")):
        return patterns
    found = [sorted(Path(root).glob(pattern)) for pattern in patterns]
    assert all(found), f"{root} lacks some of {patterns}"
    return [str(path.relative_to(root)) for paths in found for path in paths]


CLASSIFIERS = models("int8/mobilenet_*", "int8/mlperf_*")
OPEN_SHAPES = {
    "onnx/paddleocr_cls_fp32.onnx": {"x": (1, 3, 48, 192)},
    "onnx/paddleocr_det_v1_1_fp32.onnx": {"x": (1, 3, 96, 128)},
    "onnx/silero_vad_fp32.onnx": {"input": (1, 576), "state": (2, 1, 128)},
}


def parrot(info):
    picture = Image.open(public_model("../inputs/parrot.jpg")).convert("RGB").resize(info.shape[2:0:-1])
    pixels = np.asarray(picture)[None]
    return (pixels / 255 if info.dtype.kind == "f" else pixels.astype(int) + np.iinfo(info.dtype).min).astype(
        info.dtype
    )


def inputs_for(name, model):
    rng, inputs = np.random.default_rng(0), {}
    for spec in model.inputs:
        shape = OPEN_SHAPES.get(name, {}).get(spec.name) or [n or 1 for n in spec.shape]
        info = TensorInfo(shape, spec.dtype, spec.quantization)
        if info.rank == 4 and info.shape[3] == 3:
            inputs[spec.name] = parrot(info)
        else:
            inputs[spec.name] = np.array(16_000, info.dtype) if spec.name == "sr" else random_array(info, rng)
    return inputs


def computed_tensors(path):
    source, builder = parse(path), Lowering()
    for spec in source.inputs:
        builder.add_input(spec.name, TensorInfo([n or 1 for n in spec.shape], spec.dtype, spec.quantization))
    return [name for name, x in source.build(builder, dict(builder.inputs)).items() if x.producer]


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_every_inner_tensor_has_the_same_bits(name):
    path = public_model(name)
    reference, tensors = load_model(path, REFERENCE), computed_tensors(path)
    inputs = inputs_for(name, reference)
    expected = reference.run(inputs, tensors)
    assert len(expected) > 10
    for engine in FAST_ENGINES:
        model = load_model(path, engine, fallback=False)
        for outputs in (tensors, None):  # a tensor that nobody asks for may be fused away
            for tensor, got in model.run(inputs, outputs).items():
                assert got.tobytes() == expected[tensor].tobytes(), f"{tensor!r} on {engine}"


@pytest.mark.parametrize(
    "name", [name for name in models("*.tflite", "*/*.tflite", "*/*.onnx") if name not in CLASSIFIERS]
)
def test_cpu_acc_alone_agrees_with_cpu_ref(name):
    path = public_model(name)
    reference = load_model(path, REFERENCE)
    inputs = inputs_for(name, reference)
    expected = reference.run(inputs)
    for engine in FAST_ENGINES:
        for tensor, got in load_model(path, engine, fallback=False).run(inputs).items():
            assert_same(got, expected[tensor], 1e-4, f"{tensor!r} on {engine}")


@pytest.mark.parametrize("name", ["int8/mobilenet_v2_100_224_uint8.tflite", "int8/mobilenet_v2_100_224_int8.tflite"])
def test_the_parrot_is_a_macaw(fast_engine, name):
    model = load_model(public_model(name), fast_engine, fallback=False)
    (scores,) = model.run(inputs_for(name, model)).values()
    labels = public_model("../inputs/imagenet_labels.txt").read_text().splitlines()
    assert "macaw" in labels[scores.argmax() - scores.size]  # from the end, since only some have a background class
