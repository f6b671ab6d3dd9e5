"""Writes the C++ file that holds the package's bytecode, as python/ulna/_bytecode.py reads it.

Usage: bytecode.py OUTPUT [PACKAGE]
"""

import __future__

import ast
import marshal
import sys
from pathlib import Path
from types import CodeType

# The first come before the bytecode can be read. Few short processes need the rest, which would swell the wheel.
LEFT_OUT = ("_", "backends/opencl/", "cli/", "compat/pyarmnn/", "formats/armnn/lowerings/", "tools/")


def compiled(source: bytes, name: str) -> CodeType:
    """A `from __future__` line becomes a flag, since importing that module would take 2% of a cached start."""
    module = ast.parse(source, name)
    futures = [x for x in module.body if isinstance(x, ast.ImportFrom) and x.module == "__future__"]
    flags = sum(getattr(__future__, feature.name).compiler_flag for line in futures for feature in line.names)
    module.body = [x for x in module.body if x not in futures]
    return compile(module, name, "exec", flags, optimize=0)


def modules_in(package: Path) -> list[str]:
    """What a cached load needs comes together, so that it maps few pages."""
    files = (file.relative_to(package).as_posix() for file in sorted(package.rglob("*.py")))
    wanted = (file for file in files if not file.startswith(LEFT_OUT))
    return sorted(wanted, key=lambda file: file.rpartition("/")[0] in ("", "core", "plans"))


output, *package = map(Path, sys.argv[1:])
index, codes = {}, b""
for inner in modules_in(*package) if package else ():
    source = Path(*package, inner).read_bytes()
    codes = marshal.dumps(compiled(source, inner)) + codes
    codes = marshal.dumps((inner, len(source), -len(codes))) + codes
    name = inner.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    index[f"ulna.{name}"] = -len(codes)

# In a cross build this Python may not be the one that reads it.
data = marshal.dumps({sys.implementation.cache_tag: index}) + codes
text = "".join(f"\\{byte:o}" for byte in data)
output.write_text(
    f'#include "bindings/bytecode.h"\nconstinit const std::string_view ulna::kBytecode("{text}", {len(data)});\n'
)
