"""Each part of the package imports only those above it, wherever in a file the import stands."""

import ast
import importlib.util
from pathlib import Path

ROOT = Path(__file__).parents[2] / "python/ulna"
# `__init__` is `import ulna` itself, which gathers the public names of the parts above it.
ORDER = [
    *("_native", "_bytecode", "errors", "core", "tensor", "profiling", "plans", "layers", "graph"),
    *("formats", "backends", "optimizer", "runtime", "compiler", "loading", "keeping", "saving", "model"),
    *("internals", "__init__", "tools", "compat", "cli", "__main__"),
]


def imported_parts(code, package):
    """With the line of each."""
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = ""
            if isinstance(node, ast.ImportFrom):
                prefix = importlib.util.resolve_name("." * node.level + (node.module or ""), package) + "."
            for alias in node.names:
                top, part, *_ = f"{prefix}{alias.name}.".split(".")
                if top == "ulna":
                    yield node.lineno, part if part in ORDER else "__init__"


def test_every_form_of_import_is_seen():
    code = """import os, ulna.graph.nodes
from ulna import layers, load
from .. import runtime
def late():
    from ulna.cli.run import main
    from .tables import Table
    import ulna
"""
    found = [part for _, part in sorted(imported_parts(code, "ulna.tools"))]
    assert found == ["graph", "__init__", "layers", "runtime", "cli", "tools", "__init__"]


def test_a_part_imports_only_those_above_it():
    files, faults = [path.relative_to(ROOT) for path in ROOT.rglob("*.py")], []
    assert len(files) > len(ORDER)
    for file in files:
        own = file.parts[0].removesuffix(".py")
        assert own in ORDER, f"give {own} its place in the order"
        imports = imported_parts((ROOT / file).read_text(encoding="utf-8"), ".".join(["ulna", *file.parent.parts]))
        faults += [f"{file}:{line} imports {part}" for line, part in imports if ORDER.index(part) > ORDER.index(own)]
    assert faults == []
