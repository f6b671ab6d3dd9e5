"""Modules come from the bytecode in the extension, unless their files have been edited."""

import importlib.resources
import inspect
import os
import pkgutil
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import ulna
from ulna import _native

DIGITS = Path(__file__).parents[2] / "examples/digits/digits.tflite"

pytestmark = pytest.mark.skipif(_native.IS_DEVELOPMENT_BUILD, reason="a development build holds no bytecode")


@pytest.fixture
def package(tmp_path):
    """As an installer that writes no .pyc files leaves it."""
    installed, ignored = Path(ulna.__file__).parent, shutil.ignore_patterns("__pycache__")
    return shutil.copytree(installed, tmp_path / "ulna", ignore=ignored, copy_function=shutil.copyfile)


def printed(package, code):
    variables = os.environ | {"PYTHONPATH": str(package.parent), "ULNA_CACHE_LIMIT": "0"}
    return subprocess.check_output([sys.executable, "-B", "-c", code], env=variables, text=True).split()


def test_a_first_load_compiles_only_the_two_files_that_lead_to_the_bytecode(package):
    code = f"""import os, sys
def report(event, arguments):
    if event == "compile" and str(arguments[1]).startswith({str(package)!r}):
        print(os.path.basename(arguments[1]))
sys.addaudithook(report)
import ulna
ulna.load({str(DIGITS)!r})
assert "ulna.optimizer" in sys.modules"""
    assert printed(package, code) == ["__init__.py", "_bytecode.py"]


@pytest.mark.parametrize(("value", "seconds_later"), [("123", 0), ("7", 3600)], ids=["longer", "later"])
def test_an_edited_file_is_imported_as_it_is(package, value, seconds_later):
    file = package / "core/machine.py"
    file.write_bytes(file.read_bytes().replace(b"_THREADS = 8", f"_THREADS = {value}".encode()))
    os.utime(file, (time.time() + seconds_later,) * 2)
    assert printed(package, "import ulna; print(ulna.core.machine._MOST_DEFAULT_THREADS)") == [value]


def test_a_program_with_its_own_importer_keeps_it(package):
    code = """import sys
from importlib import machinery as m
class Own(m.SourceFileLoader): ...
sys.path_hooks.insert(0, m.FileFinder.path_hook((m.ExtensionFileLoader, m.EXTENSION_SUFFIXES), (Own, [".py"])))
sys.path_importer_cache.clear()
import ulna
print(type(ulna.core.machine.__loader__).__name__)"""
    assert printed(package, code) == ["Own"]


def test_tools_find_sources_and_files_as_usual():
    assert ulna.Model.run.__code__.co_filename == ulna.model.__file__
    assert inspect.getsource(ulna.load).startswith("def load(")
    assert "weighted" in [module.name for module in pkgutil.iter_modules(ulna.layers.__path__)]
    assert (importlib.resources.files("ulna.layers") / "weighted.py").is_file()
