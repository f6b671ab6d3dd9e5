"""`ulna.compat.install()` and `ulna exec`. Each changes a whole process, so each test starts one."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from harness import not_on_windows
from onnx_format.models import parse

DIGITS = Path(__file__).parents[2] / "examples/digits/digits.tflite"
ULNA = sys.executable, "-m", "ulna"
INSTALL = "import ulna.compat; ulna.compat.install()\n"
WHOSE = "from tflite_runtime.interpreter import Interpreter; print(Interpreter.__module__)"

USES_ALL = """
import importlib.metadata, importlib.util, pathlib, sys
import ai_edge_litert.interpreter, onnxruntime, pyarmnn, tflite_runtime.interpreter
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, NoSuchFile
import ulna.compat.onnxruntime, ulna.compat.pyarmnn, ulna.compat.tflite

for package in ai_edge_litert, tflite_runtime:
    assert package.interpreter.Interpreter is ulna.compat.tflite.Interpreter
assert pyarmnn.IRuntime is ulna.compat.pyarmnn.IRuntime
assert onnxruntime.capi._pybind_state.Fail is ulna.compat.onnxruntime.Fail
assert (onnxruntime.__name__, onnxruntime.__version__) == ("onnxruntime", ulna.compat.onnxruntime.__version__)
for name in ("onnxruntime", "tflite-runtime", "ai-edge-litert", "pyarmnn"):
    assert importlib.util.find_spec(name.replace("-", "_")) and importlib.metadata.version(name)
assert onnxruntime.InferenceSession("product.onnx").run(None, {"x": [[1, 1]]})[0].tolist() == [[4, 6]]
try:
    onnxruntime.InferenceSession("missing.onnx")
except NoSuchFile:
    print("caught")
assert not hasattr(onnxruntime, "no_such_name") and not importlib.util.find_spec("onnxruntime.no_such_module")
if sys.platform == "linux":
    maps = pathlib.Path("/proc/self/maps").read_text()
    assert "onnxruntime_pybind11_state" not in maps and "/ai_edge_litert/" not in maps
"""


@pytest.fixture
def run(tmp_path):
    text = "g (float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {1, 2, 3, 4}> { y = MatMul(x, w) }"
    onnx.save(parse(text), tmp_path / "product.onnx")

    def run(*command, status=0, first_on_path=None):
        path = os.pathsep.join(filter(None, [first_on_path, os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": path}
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120)
        assert result.returncode == status, result.stderr
        return result

    return run


def test_nothing_changes_unless_asked(run):
    code = "import ulna.compat.onnxruntime, ulna.cli, onnxruntime; print(onnxruntime.InferenceSession.__module__)"
    assert run(sys.executable, "-c", code).stdout.startswith("onnxruntime.")


def test_every_name_is_ulna_and_no_other_engine_is_loaded(run):
    result = run(sys.executable, "-W", "error", "-c", INSTALL * 2 + USES_ALL)
    assert (result.stdout, result.stderr) == ("caught\n", "")


@not_on_windows("symbolic links")
def test_the_real_packages_need_not_be_installed(run, tmp_path):
    """Its Python has links to all that this one has installed, but for those."""
    run(sys.executable, "-m", "venv", "--without-pip", "bare")
    (site,) = (tmp_path / "bare").glob("lib/*/site-packages")
    for path in Path(onnx.__file__).parents[1].iterdir():
        if not path.name.startswith(("onnxruntime", "ai_edge_litert")):
            (site / path.name).symlink_to(path)
    assert "No module named" in run("bare/bin/python", "-c", "import onnxruntime", status=1).stderr
    assert run(*ULNA, "exec", "bare/bin/python", "-c", USES_ALL).stdout == "caught\n"


def test_the_real_packages_tools_stay_usable(run):
    code = """
import onnxruntime
from ai_edge_litert.schema_py_generated import ModelT
from onnxruntime.tools.onnx_model_utils import make_dim_param_fixed
from onnxruntime.quantization import quant_pre_process, quantize_dynamic
import onnx

quant_pre_process("product.onnx", "ready.onnx", skip_symbolic_shape=True)
quantize_dynamic("ready.onnx", "small.onnx")
assert onnxruntime.InferenceSession("small.onnx").run(None, {"x": [[1, 1]]})[0].round().tolist() == [[4, 6]]
model = onnx.load("product.onnx")
make_dim_param_fixed(model.graph, "n", 3)
session = onnxruntime.InferenceSession(model.SerializeToString())
print(type(session).__module__.split(".")[0], session.get_inputs()[0].shape)

from onnxruntime.capi._pybind_state import quantize_matmul_4bits
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

assert callable(quantize_matmul_4bits) and Fail.__module__.startswith("ulna")
"""
    assert run(sys.executable, "-c", INSTALL + code).stdout == "ulna [3, 2]\n"


def test_a_late_install_says_what_it_cannot_reach(run):
    code = "import onnxruntime as real\n" + INSTALL + "import onnxruntime\n"
    result = run(sys.executable, "-c", code + "for m in real, onnxruntime: print(m.InferenceSession.__module__[:4])")
    assert result.stdout.split() == ["onnx", "ulna"]
    assert "onnxruntime had been imported already" in result.stderr


def test_exec_reaches_the_processes_that_a_program_starts(run, tmp_path):
    (tmp_path / "app.py").write_text(f"""
import multiprocessing, subprocess, sys
if __name__ == "__main__":
    print(sys.argv[1:], "ulna" in sys.modules, flush=True)
    subprocess.run(f'"{{sys.executable}}" -c "{WHOSE}"', shell=True)
    (worker := multiprocessing.get_context("spawn").Process(target=exec, args=[{WHOSE!r}])).start()
    worker.join()
    sys.exit(7)
""")
    lines = run(*ULNA, "exec", "app.py", "--help", "-x", "--", "a b", status=7).stdout.splitlines()
    assert lines == ["['--help', '-x', '--', 'a b'] False", "ulna.compat.tflite", "ulna.compat.tflite"]


def test_exec_keeps_the_path_and_the_sitecustomize_that_were_there(run, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("MARK = 'theirs'")
    code = f"import sitecustomize; print(sitecustomize.MARK); {WHOSE}"
    result = run(*ULNA, "exec", "--", sys.executable, "-c", code, first_on_path=str(tmp_path / "site"))
    assert result.stdout.split() == ["theirs", "ulna.compat.tflite"]


@not_on_windows("SIGPIPE")
def test_exec_leaves_signals_as_a_shell_would(run):
    run(*ULNA, "exec", "sh", "-c", "kill -PIPE $$", status=-signal.SIGPIPE)


def test_a_python_without_ulna_keeps_its_own_engine_and_says_so(run, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", "empty")
    (tmp_path / "pyarmnn.py").write_text("print('original')")
    code = "import sys; sys.path[:] = ['.']; import pyarmnn"
    result = run(
        *ULNA, "exec", "empty/Scripts/python.exe" if sys.platform == "win32" else "empty/bin/python", "-c", code
    )
    assert (result.stdout, "lacks Ulna, so pyarmnn is not replaced" in result.stderr) == ("original\n", True)


def test_ulna_is_not_compared_with_itself_under_another_name(run):
    result = run(*ULNA, "exec", *ULNA, "diff", DIGITS, "--against", "litert", status=2)
    assert "compared with itself" in result.stderr
