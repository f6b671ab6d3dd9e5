"""Builds ResNet-18 with the Network API from timm's weights, and classifies a picture.

    pip install huggingface_hub safetensors
    python examples/resnet18.py picture.jpg --labels imagenet_labels.txt

The layers are written as the paper has them. The optimiser folds the batch norms and ReLUs into the convolutions.
"""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import ulna
from ulna import layers

SIZE = 224
CROP = 0.95
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])

ADD = layers.ElementwiseBinary(layers.BinaryOperation.ADD)
MULTIPLY = layers.ElementwiseBinary(layers.BinaryOperation.MUL)
RELU = layers.Activation("relu")


def resnet18(weights: dict[str, np.ndarray]) -> ulna.Network:
    network = ulna.Network()
    add, constant = network.add, network.add_constant

    def convolve(x: ulna.Tensor, name: str, norm: str, stride: int = 1) -> ulna.Tensor:
        kernel = weights[f"{name}.weight"].transpose(0, 2, 3, 1)  # Ulna keeps channels last
        border = kernel.shape[1] // 2
        x = add(layers.Convolution((stride, stride), ((border, border),) * 2), x, constant(kernel), name=name)
        scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + np.float32(1e-5))
        offset = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
        return add(ADD, add(MULTIPLY, x, constant(scale)), constant(offset))

    def block(x: ulna.Tensor, name: str, stride: int) -> ulna.Tensor:
        y = add(RELU, convolve(x, f"{name}.conv1", f"{name}.bn1", stride))
        y = convolve(y, f"{name}.conv2", f"{name}.bn2")
        if stride > 1:
            x = convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return add(RELU, add(ADD, x, y))

    x = network.add_input("image", ulna.TensorInfo((1, SIZE, SIZE, 3)))
    x = add(RELU, convolve(x, "conv1", "bn1", stride=2))
    x = add(layers.Pooling(layers.PoolingAlgorithm.MAX, (3, 3), strides=(2, 2), padding=((1, 1), (1, 1))), x)
    for stage in range(1, 5):
        x = block(x, f"layer{stage}.0", stride=1 if stage == 1 else 2)
        x = block(x, f"layer{stage}.1", stride=1)
    x = add(layers.Reduce(layers.ReduceOperation.MEAN, axes=(1, 2)), x)
    x = add(layers.FullyConnected(), x, constant(weights["fc.weight"]), constant(weights["fc.bias"]))
    network.add_output("probabilities", add(layers.Softmax(), x))
    return network


def read_picture(path: Path) -> np.ndarray:
    picture = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    centre = ImageOps.fit(picture, (SIZE, SIZE), Image.Resampling.BICUBIC, bleed=(1 - CROP) / 2)
    return ((np.asarray(centre, np.float32) / 255 - MEAN) / DEVIATION)[None]


def main() -> None:
    parser = argparse.ArgumentParser(description="Classify a picture with ResNet-18.")
    parser.add_argument("picture", type=Path)
    parser.add_argument("--labels", type=Path, help="ImageNet's class names, one to a line")
    arguments = parser.parse_args()
    try:
        image = read_picture(arguments.picture)
        # Some lists start with an extra "background" class.
        labels = arguments.labels.read_text("utf-8").rstrip().splitlines()[-1000:] if arguments.labels else None
    except (OSError, UnicodeDecodeError) as error:
        parser.error(str(error))
    if labels is not None and len(labels) < 1000:
        parser.error(f"expected 1000 labels, found {len(labels)}")

    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    loaded = ulna.Runtime().load_network(ulna.optimize(resnet18(weights)))
    (probabilities,) = loaded.run({"image": image})["probabilities"]
    for index in np.argsort(-probabilities)[:5]:
        print(f"{probabilities[index]:6.1%}  {labels[index] if labels else f'class {index}'}")


if __name__ == "__main__":
    main()
