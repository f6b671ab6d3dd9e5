"""What every other package builds on."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any


def late_names(package: str, modules: Mapping[str, Sequence[str]]) -> tuple[Callable[[str], Any], Callable[[], Any]]:
    """The package's `__getattr__` and `__dir__`, which import these of its modules when their names are asked for."""
    contents = vars(sys.modules[package])

    def find(name: str) -> Any:
        for module, names in modules.items():
            if name == module:
                return importlib.import_module(f"{package}.{module}")
            if name in names:
                return contents.setdefault(name, getattr(importlib.import_module(f"{package}.{module}"), name))
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find, lambda: sorted({*contents, *contents["__all__"]})
