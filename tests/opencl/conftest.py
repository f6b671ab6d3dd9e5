import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest


@pytest.fixture(autouse=True, scope="package")
def _keep_out_of_the_users_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        if "ULNA_CACHE_DIR" not in os.environ:
            patch.setenv("ULNA_CACHE_DIR", str(tmp_path_factory.mktemp("programs")))
        # PoCL would otherwise compile each kernel a second time, for its work-group size.
        patch.setenv("POCL_WORK_GROUP_SPECIALIZATION", "0")
        yield


_PREAMBLE = """
import numpy as np, ulna
from harness import one_layer

def relu(*backends):
    network = one_layer(ulna.layers.Activation("relu"), ulna.TensorInfo([4]))
    loaded = ulna.Runtime().load_network(ulna.optimize(network, backends))
    assert loaded.run(np.float32([-1, 2, -3, 4]))["y"].tolist() == [0, 2, 0, 4]
    return loaded
"""


@pytest.fixture
def run_python():
    """Runs code in a new process, where `relu(*backends)` loads and checks a tiny network."""

    def run(code, **environment):
        path = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
        environment = os.environ | {"PYTHONPATH": path} | {name: str(value) for name, value in environment.items()}
        command = [sys.executable, "-c", _PREAMBLE + textwrap.dedent(code)]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
        assert result.returncode == 0, result.stderr
        return result

    return run
