"""Classifies a folder of pictures on a Dask cluster, and prints each one's best class.

    python examples/score_with_dask.py examples/digits/digits.tflite examples/digits

It needs `pip install "dask[distributed]"`, and a model that takes one 8-bit NHWC picture. Without --scheduler it starts
two workers on this machine. The workers need Ulna, but neither the model's file nor the pictures.
"""

import argparse
import io
from pathlib import Path

import numpy as np
from dask.distributed import Client
from PIL import Image

import ulna


def classify(picture: bytes, model: ulna.Model) -> int:
    (spec,) = model.inputs
    _, height, width, channels = spec.shape
    image = Image.open(io.BytesIO(picture)).convert("RGB" if channels == 3 else "L").resize((width, height))
    pixels = np.asarray(image, np.int16).reshape(1, height, width, channels) + np.iinfo(spec.dtype).min
    (scores,) = model.run(pixels.astype(spec.dtype)).values()
    return int(scores.argmax())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scheduler", help="the address of a running cluster")
    options = parser.parse_args()

    paths = sorted(path for path in options.folder.iterdir() if path.suffix.lower() in (".png", ".jpg", ".bmp"))
    model = ulna.load(options.model, threads=1)  # Dask supplies the parallelism
    local = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(options.scheduler) if options.scheduler else Client(**local) as client:
        # Sent once to each worker, and not with every task, since unpickling a model prepares its kernels.
        shared_model = client.scatter(model, broadcast=True, hash=False)
        classes = client.map(classify, [path.read_bytes() for path in paths], model=shared_model)
        for path, index in zip(paths, client.gather(classes)):
            print(path.name, index)


if __name__ == "__main__":
    main()
