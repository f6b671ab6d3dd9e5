"""Models to mutate: all that the format tests load and run. As a pytest plug-in, this module records them."""

import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

import ulna

_TESTS = Path(__file__).parent.parent
_LARGEST = 30_000
_recorded = {}


class Seed(NamedTuple):
    data: bytes
    feed: dict


def recorded(path):
    """Runs the tests only if `path` does not hold their models yet."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        selection = [*(_TESTS / f"{name}_format" for name in ("tflite", "onnx", "armnn")), "-k", "CpuRef"]
        command = [sys.executable, "-m", "pytest", "-q", "-p", __name__, f"--save-seeds={path}", *selection]
        subprocess.run(command, check=True, env=os.environ, stdout=subprocess.DEVNULL)
    return pickle.loads(path.read_bytes())


def pytest_addoption(parser):
    parser.addoption("--save-seeds", type=Path)


def pytest_configure():
    run = ulna.Model.run

    def recording_run(model, inputs, *arguments, **keywords):
        results = run(model, inputs, *arguments, **keywords)
        feed = inputs if isinstance(inputs, dict) else {model.inputs[0].name: inputs}
        feed = {name: np.array(x) for name, x in feed.items()}
        (_, pieces), *external = model._source.parts()
        if not external and (data := b"".join(pieces)) and len(data) + sum(x.nbytes for x in feed.values()) < _LARGEST:
            _recorded[data] = feed
        return results

    ulna.Model.run = recording_run


def pytest_unconfigure(config):
    config.option.save_seeds.write_bytes(pickle.dumps([Seed(*item) for item in _recorded.items()]))
