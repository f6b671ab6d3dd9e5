"""Real models: CpuAcc takes all of their layers, and agrees with CpuRef and with the owner of their format."""

import os
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from ai_edge_litert.schema_py_generated import ModelT
from PIL import Image, ImageDraw, ImageOps

from harness import FAST_ENGINES, REFERENCE, assert_same, load_model, public_model, random_array
from tflite_writer import pack
from ulna import TensorInfo
from ulna.formats import parse
from ulna.formats.source import Lowering
from ulna.tools.peer_tensors import plainest_onnxruntime


def models(*patterns):
    """With no folder of models, the patterns stand in for them so that the tests show as skipped."""
    if not (root := os.environ.get("ULNA_TEST_MODELS")):
        return patterns
    found = [sorted(Path(root).glob(pattern)) for pattern in patterns]
    assert all(found), f"{root} lacks some of {patterns}"
    return [path.relative_to(root).as_posix() for paths in found for path in paths]


MODELS = models("*.tflite", "*/*.tflite", "*/*.onnx")
CLASSIFIERS = models("int8/mobilenet_*", "int8/mlperf_*")
OPEN_SHAPES = {
    "onnx/paddleocr_cls_fp32.onnx": {"x": (1, 3, 48, 192)},
    "onnx/paddleocr_det_v1_1_fp32.onnx": {"image": (1, 3, 96, 128)},
    "onnx/silero_vad_fp32.onnx": {"input": (1, 576), "state": (2, 1, 128)},
}
SAMPLES = 3


def picture_for(name, sample):
    """Something that the model responds to: noise leaves a detector's outputs constant."""
    if "paddleocr" in name:
        picture = Image.new("RGB", (128, 96 if "det" in name else 32), "white")
        ImageDraw.Draw(picture).text(
            (8, 4), ["Hello world", "Open 9 to 5", "No parking"][sample], "black", font_size=20
        )
        return picture.rotate(180 * (sample == 2))
    if "mnist" in name:
        picture = Image.new("L", (28, 28))
        ImageDraw.Draw(picture).text((7, -1), "735"[sample], "white", font_size=24)
        return picture
    if "movenet" in name or "yolo" in name:
        portrait = Image.open(public_model("../inputs/grace_hopper.bmp"))
        return ImageOps.expand(portrait, [(0, 0, 400, 400), (400, 0, 0, 400), (200, 400, 200, 0)][sample])
    return Image.open(public_model("../inputs") / ["parrot.jpg", "grace_hopper.bmp", "cat.bmp"][sample])


def pixels(picture, info):
    """From 0 to 1, or over an integer type's range."""
    planar = info.rank == 4 and info.shape[1] in (1, 3)
    height, width, channels = (*info.shape[2:], info.shape[1]) if planar else (*info.shape[1:], 1)[:3]
    x = np.atleast_3d(picture.convert("RGB" if channels == 3 else "L").resize((width, height)))
    x = (x.transpose(2, 0, 1) if planar else x).reshape(info.shape)
    return np.ascontiguousarray(
        x / 255 if info.dtype.kind == "f" else x.astype(int) + np.iinfo(info.dtype).min, info.dtype
    )


def inputs_for(name, model, sample=0):
    rng, shapes, inputs = np.random.default_rng(sample), OPEN_SHAPES.get(name, {}), {}
    assert shapes.keys() <= {spec.name for spec in model.inputs}, f"{name} has no such input"
    for spec in model.inputs:
        assert spec.name in shapes or None not in spec.shape[1:], f"{name} needs a shape for {spec.name!r}"
        info = TensorInfo(shapes.get(spec.name) or [n or 1 for n in spec.shape], spec.dtype, spec.quantization)
        is_picture = info.rank == 4 and min(info.shape[1:]) in (1, 3) and info.shape[2] >= 32
        if is_picture or "mnist" in name:
            inputs[spec.name] = pixels(picture_for(name, sample), info)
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


@pytest.mark.parametrize("name", [name for name in MODELS if name not in CLASSIFIERS])
def test_cpu_acc_alone_agrees_with_cpu_ref(name):
    path = public_model(name)
    reference = load_model(path, REFERENCE)
    inputs = inputs_for(name, reference)
    expected = reference.run(inputs)
    for engine in FAST_ENGINES:
        for tensor, got in load_model(path, engine, fallback=False).run(inputs).items():
            assert_same(got, expected[tensor], 1e-4, f"{tensor!r} on {engine}")


def as_litert_takes_it(path):
    """Old converters gave a depthwise convolution's bias the quantised axis of its weights, which LiteRT refuses."""
    model = ModelT.InitFromPackedBuf(data := path.read_bytes())
    vectors = [x.quantization for x in model.subgraphs[0].tensors if x.quantization and np.size(x.shape) == 1]
    if not any(quantization.quantizedDimension for quantization in vectors):
        return data
    for quantization in vectors:
        quantization.quantizedDimension = 0
    return pack(model)


def litert(data, resolver):
    interpreter = Interpreter(model_content=data, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()

    def run(inputs):
        for x in interpreter.get_input_details():
            interpreter.set_tensor(x["index"], inputs[x["name"]])
        interpreter.invoke()
        return [interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()]

    return run


def stacked(name, run, feeds):
    """Each output over runs in order, so that state carries."""
    outputs = [np.stack(output) for output in zip(*map(run, feeds))]
    if Path(name).name.startswith("ssd_"):  # near-equal scores swap places, so take the best box and all the scores
        return [outputs[0][:, :, 0], outputs[2]]
    if "movenet" in name:  # a portrait shows the points of the head and shoulders, and the rest land anywhere
        return [outputs[0][..., :7, :]]
    return outputs


def distance(got, expected):
    """The worst output's root mean square error, over the spread of its expected values."""
    assert [(y.shape, y.dtype) for y in got] == [(y.shape, y.dtype) for y in expected]
    return np.max(
        [
            np.sqrt(np.mean((y.astype(float) - right) ** 2)) / (right.std() + (1e-3 if y.dtype.kind == "f" else 1))
            for y, right in zip(got, expected)
        ]
    )


def distance_of_a_constant(expected):
    return distance([np.broadcast_to(y[0], y.shape) for y in expected], expected)


def owners_answer(name, feeds):
    """The outputs, and how far from them a right engine may be."""
    path, is_quantized = public_model(name), "int8" in name or "int16" in name
    if path.suffix == ".onnx":
        session = plainest_onnxruntime(path.read_bytes())
        return stacked(name, lambda inputs: session.run(None, inputs), feeds), 0.12 if is_quantized else 1e-3
    if not is_quantized:  # LiteRT quantises the activations of a hybrid model
        return stacked(name, litert(path.read_bytes(), OpResolverType.AUTO), feeds), 0.08 if "hybrid" in name else 1e-3
    # Differences in rounding grow through a quantised model. LiteRT's three sets of kernels show by how much, and
    # twice that is allowed, or less where that would be close to ignoring the input.
    data = as_litert_takes_it(path)
    kernels = OpResolverType.BUILTIN_REF, OpResolverType.AUTO, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    plain, *others = (stacked(name, litert(data, resolver), feeds) for resolver in kernels)
    spread = max(distance(other, plain) for other in others)
    return plain, min(max(0.08, 2 * spread), max(0.6 * distance_of_a_constant(plain), 1.3 * spread))


@pytest.mark.parametrize("name", MODELS)
def test_the_owner_of_the_format_agrees(name):
    model = load_model(public_model(name), FAST_ENGINES[-1], fallback=False)
    feeds = [inputs_for(name, model, sample) for sample in range(SAMPLES)]
    expected, allowed = owners_answer(name, feeds)
    assert allowed < distance_of_a_constant(expected), "these inputs cannot tell a right engine from a wrong one"
    assert distance(stacked(name, lambda inputs: model.run(inputs).values(), feeds), expected) <= allowed


@pytest.mark.parametrize("name", models("armnn/*.armnn"))
def test_arm_nn_agrees_on_the_files_that_it_wrote(name):
    """An archive has the tensors in order of binding id, and a tolerance where rounding grows through a model."""
    archive = np.load(public_model(name).with_suffix(".npz"))
    model = load_model(public_model(name), FAST_ENGINES[-1], fallback=False)
    outputs = model.run({spec.name: archive[f"input_{index}"] for index, spec in enumerate(model.inputs)})
    assert len(outputs) == len(archive["output_names"])
    for index, (tensor, got) in enumerate(outputs.items()):
        expected = archive[f"output_{index}"]
        if expected.dtype.kind == "f":
            allowed = (1e-3 if expected.dtype == np.float16 else 1e-4) * abs(expected).max()
        else:
            allowed = int(bool(model.outputs[index].quantization))
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype), tensor
        assert (abs(got.astype(float) - expected) <= archive.get(f"tolerance_{index}", allowed)).all(), tensor


def test_the_text_detector_finds_the_text():
    name = "onnx/paddleocr_det_v1_1_fp32.onnx"
    model = load_model(public_model(name), FAST_ENGINES[-1], fallback=False)
    (((is_text,),),) = (y > 0.5 for y in model.run(inputs_for(name, model)).values())
    assert is_text[:32].mean() > 0.1
    assert not is_text[40:].any()


@pytest.mark.parametrize("name", ["int8/mobilenet_v2_100_224_uint8.tflite", "int8/mobilenet_v2_100_224_int8.tflite"])
def test_the_parrot_is_a_macaw(fast_engine, name):
    model = load_model(public_model(name), fast_engine, fallback=False)
    (scores,) = model.run(inputs_for(name, model)).values()
    labels = public_model("../inputs/imagenet_labels.txt").read_text().splitlines()
    assert "macaw" in labels[scores.argmax() - scores.size]  # from the end, since only some have a background class
