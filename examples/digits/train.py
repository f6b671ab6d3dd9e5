"""Makes digits.tflite, labels.txt and seven.png: draws digits, trains a small network on them, and quantises it.

python examples/digits/train.py
"""

from pathlib import Path

import flatbuffers
import numpy as np
import tflite
from PIL import Image, ImageDraw

NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
# Ways to write each digit. A stroke is a list of corners, each an x and a y from 0 to 9.
HANDS = [
    ["50 20 04 05 29 59 89 95 94 80 50"],
    ["50 59", "23 50 50 59", "22 50 50 59, 29 89"],
    ["12 20 70 83 55 19 19 99", "11 50 91 64 07 19 46 79 98"],
    ["11 40 81 73 44 44 85 88 49 18", "10 80 80 44 44 84 98 49 18"],
    ["60 06 06 96, 60 69", "20 05 05 95, 70 69"],
    ["80 20 20 14 14 63 96 79 29 18", "20 14 14 84 88 19, 20 90"],
    ["70 31 05 19 69 97 74 34 16", "60 24 18 49 88 75 26"],
    ["00 90 90 39", "10 90 90 54 49, 25 85", "12 10 10 90 90 49"],
    ["50 10 13 86 89 19 16 83 80 50", "54 13 10 80 83 54, 54 05 09 99 95 54"],
    ["82 60 11 04 55 82 82 79", "84 55 04 10 70 93 88 49 18"],
]
SIZE = 28
CONVOLUTIONS = [(5, 16), (3, 32), (3, 48)]  # kernel and channels, each with a stride of 2
rng = np.random.default_rng(0)


def draw(hand, size=SIZE, wobble=1.0):
    """White strokes on black, with their corners rounded and their shape disturbed."""
    canvas = Image.new("L", (4 * size, 4 * size))
    warp = np.diag(np.array([0.46, 0.68]) + wobble * rng.uniform(-0.16, 0.16, 2)) + wobble * rng.normal(0, 0.06, (2, 2))
    centre, width = 0.5 + wobble * rng.uniform(-0.08, 0.08, 2), 0.08 + wobble * rng.uniform(-0.05, 0.07)
    for stroke in hand.split(", "):
        points = np.array([[int(x), int(y)] for x, y in stroke.split()]) / 9 - 0.5
        points += wobble * rng.normal(0, 0.045, points.shape)
        for _ in range(2):
            cuts = np.stack([3 * points[:-1] + points[1:], points[:-1] + 3 * points[1:]], 1).reshape(-1, 2) / 4
            points = np.concatenate([points[:1], cuts, points[-1:]])
        pixels = (points @ warp + centre) * canvas.width
        ImageDraw.Draw(canvas).line(list(map(tuple, pixels)), 255, round(width * canvas.width), "curve")
    return np.asarray(canvas.reduce(4)) / 255


def examples(count):
    """Pictures from 0 to 1, as dark ink on light paper or the reverse, and their labels."""
    labels = rng.integers(10, size=count)
    strokes = np.stack([draw(rng.choice(HANDS[label])) for label in labels])[..., None]
    dark, light = np.abs(rng.normal(0, 0.15, (2, count, 1, 1, 1)))
    strokes = np.where(rng.random((count, 1, 1, 1)) < 0.5, strokes, 1 - strokes)
    pictures = dark + strokes * (1 - light - dark) + rng.normal(0, 0.02, strokes.shape)
    return pictures.clip(0, 1).astype(np.float32), labels


def windows(x, kernel):
    """[batch, rows, columns, kernel, kernel, channels]: what each output of a convolution sees."""
    view = np.lib.stride_tricks.sliding_window_view(x, (kernel, kernel), (1, 2))
    return view[:, ::2, ::2].transpose(0, 1, 2, 4, 5, 3)


def forward(layers, x):
    """Every layer's input as rows of a matrix, and its output."""
    rows, outputs = [], [x]
    for weights, bias in layers:
        seen = windows(outputs[-1], weights.shape[1]) if weights.ndim == 4 else outputs[-1]
        rows.append(seen.reshape(-1, weights[0].size))
        y = rows[-1] @ weights.reshape(len(bias), -1).T + bias
        outputs.append(np.maximum(y, 0).reshape(*seen.shape[:3], -1) if weights.ndim == 4 else y)
    return rows, outputs


def gradients(layers, x, labels):
    rows, outputs = forward(layers, x)
    odds = np.exp(outputs[-1] - outputs[-1].max(1, keepdims=True))
    error = odds / odds.sum(1, keepdims=True) - np.eye(10, dtype=np.float32)[labels]
    found = []
    for (weights, bias), seen, below, above in reversed(list(zip(layers, rows, outputs, outputs[1:]))):
        error = error.reshape(-1, len(bias))
        found = [(error.T @ seen).reshape(weights.shape), error.sum(0), *found]
        if below is x:
            return found
        spread, error = error @ weights.reshape(len(bias), -1), np.zeros_like(below)
        if weights.ndim == 4:
            spread, span = spread.reshape(*above.shape[:3], *weights.shape[1:]), 2 * above.shape[1]
            for i, j in np.ndindex(weights.shape[1:3]):
                error[:, i : i + span : 2, j : j + span : 2] += spread[:, :, :, i, j]
        else:
            error = spread.reshape(below.shape)
        error *= below > 0
    return found


def train(pictures, labels, steps=5000):
    """Adam, with a rate that falls to zero."""
    shapes, side, depth = [], SIZE, 1
    for kernel, channels in CONVOLUTIONS:
        shapes.append((channels, kernel, kernel, depth))
        side, depth = (side - kernel) // 2 + 1, channels
    layers = [
        (rng.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape).astype(np.float32), np.zeros(shape[0], np.float32))
        for shape in [*shapes, (10, side * side * depth)]
    ]
    parameters = [array for layer in layers for array in layer]
    moments = [(np.zeros_like(array), np.zeros_like(array)) for array in parameters]
    for step in range(steps):
        batch = rng.integers(len(labels), size=64)
        for array, (mean, square), slope in zip(parameters, moments, gradients(layers, pictures[batch], labels[batch])):
            mean += 0.1 * (slope - mean)
            square += 0.01 * (slope * slope - square)
            array -= 0.004 * (1 - step / steps) * mean / (np.sqrt(square) + 1e-6)
    return layers


def to_tflite(layers, samples):
    """An int8 model: activations scaled to their range over `samples`, and weights to each channel's."""
    builder = flatbuffers.Builder()

    def table(kind, **fields):
        getattr(tflite, f"{kind}Start")(builder)
        for field, value in fields.items():
            getattr(tflite, f"{kind}Add{field}")(builder, value)
        return getattr(tflite, f"{kind}End")(builder)

    def vector(values, dtype=np.int32):
        return builder.CreateNumpyVector(np.array(values, dtype, ndmin=1))

    def tables(offsets):
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    buffers, tensors, operators, codes = [table("Buffer")], [], [], ["CONV_2D", "FULLY_CONNECTED", "SOFTMAX"]

    def tensor(name, shape, scale, zero_point=0, data=None):
        if data is not None:
            buffers.append(table("Buffer", Data=builder.CreateByteVector(data.tobytes())))
        zero_points = vector(np.full(np.size(scale), zero_point), np.int64)
        fields = {
            "Name": builder.CreateString(name),
            "Shape": vector(shape),
            "Type": getattr(tflite.TensorType, "INT8" if data is None else data.dtype.name.upper()),
            "Buffer": 0 if data is None else len(buffers) - 1,
            "Quantization": table("QuantizationParameters", Scale=vector(scale, np.float32), ZeroPoint=zero_points),
        }
        tensors.append(table("Tensor", **fields))
        return len(tensors) - 1

    def operator(code, inputs, output, kind, **options):
        fields = {"BuiltinOptionsType": getattr(tflite.BuiltinOptions, kind), "BuiltinOptions": table(kind, **options)}
        ends = {"Inputs": vector(inputs), "Outputs": vector(output)}
        operators.append(table("Operator", OpcodeIndex=codes.index(code), **ends, **fields))
        return output

    scale = 1 / 255
    x = image = tensor("image", (1, SIZE, SIZE, 1), scale, -128)
    for number, ((weights, bias), y) in enumerate(zip(layers, forward(layers, samples)[1][1:]), 1):
        name = f"conv{number}" if weights.ndim == 4 else "logits"
        steps = np.abs(weights).max(tuple(range(1, weights.ndim)), keepdims=True) / 127
        inputs = [
            x,
            tensor(f"{name}/weights", weights.shape, steps.ravel(), 0, np.rint(weights / steps).astype(np.int8)),
            tensor(
                f"{name}/bias",
                bias.shape,
                scale * steps.ravel(),
                0,
                np.rint(bias / scale / steps.ravel()).astype(np.int32),
            ),
        ]
        scale = np.ptp(y) / 255
        output = tensor(name, (1, *y.shape[1:]), scale, round(-128 - y.min() / scale))
        if weights.ndim == 4:
            options = {"Padding": tflite.Padding.VALID, "FusedActivationFunction": tflite.ActivationFunctionType.RELU}
            x = operator("CONV_2D", inputs, output, "Conv2DOptions", StrideH=2, StrideW=2, **options)
        else:
            x = operator("FULLY_CONNECTED", inputs, output, "FullyConnectedOptions")
    x = operator("SOFTMAX", [x], tensor("probabilities", (1, 10), 1 / 256, -128), "SoftmaxOptions", Beta=1)

    ends = {"Inputs": vector(image), "Outputs": vector(x)}
    graph = table("SubGraph", Tensors=tables(tensors), Operators=tables(operators), **ends)
    numbers = [getattr(tflite.BuiltinOperator, code) for code in codes]
    known = tables([table("OperatorCode", BuiltinCode=n, DeprecatedBuiltinCode=n, Version=3) for n in numbers])
    model = table("Model", Version=3, OperatorCodes=known, Subgraphs=tables([graph]), Buffers=tables(buffers))
    builder.Finish(model, b"TFL3")
    return builder.Output()


if __name__ == "__main__":
    folder = Path(__file__).parent
    pictures, labels = examples(21000)
    layers = train(pictures[1000:], labels[1000:])
    guesses = forward(layers, pictures[:1000])[1][-1].argmax(1)
    print(f"{np.mean(guesses == labels[:1000]):.1%} of 1000 drawings that it has not seen are read right")
    (folder / "digits.tflite").write_bytes(to_tflite(layers, pictures[:1000]))
    (folder / "labels.txt").write_text("\n".join(NAMES) + "\n")
    Image.fromarray(np.uint8(255 - 255 * draw(HANDS[7][0], 112, wobble=0.4))).save(folder / "seven.png")
