"""Imports Ulna's modules from the bytecode that the extension holds, which cmake/bytecode.py puts there.

That spares a search and a file for each. Where nothing has written `.pyc` files, as after `uv pip install` into a
read-only image, it also spares every process the compiling of them.
"""

import _imp
import marshal
import os
import sys
from contextlib import suppress
from importlib import machinery
from types import CodeType, ModuleType

from ulna import _native

#: Where each module's entry starts. Like the place of its code, that is counted from the end.
_INDEX: dict[str, int] = marshal.loads(_native.BYTECODE).get(sys.implementation.cache_tag, {})
_PACKAGE = os.path.join(os.path.dirname(__file__), "")
# An installer writes all the files within moments. One that is newer than this has been edited since.
_INSTALLED = os.stat(_native.__file__).st_mtime + 60


class _Loader(machinery.SourceFileLoader):
    start: int

    def get_code(self, fullname: str) -> CodeType:
        code: CodeType = marshal.loads(_native.BYTECODE[self.start :])
        _imp._fix_co_filename(code, self.path)  # type: ignore[attr-defined]
        return code


class _Finder(machinery.FileFinder):
    """For one of Ulna's folders, so that no other package's imports pass through it."""

    def find_spec(self, fullname: str, target: ModuleType | None = None) -> machinery.ModuleSpec | None:
        with suppress(KeyError, OSError):
            file, size, start = marshal.loads(_native.BYTECODE[_INDEX[fullname] :])
            status = os.stat(path := _PACKAGE + file.replace("/", os.sep))
            if status.st_size == size and status.st_mtime < _INSTALLED:
                spec = machinery.ModuleSpec(fullname, loader := _Loader(fullname, path), origin=path)
                spec.has_location, loader.start = True, start
                if file.endswith("__init__.py"):
                    spec.submodule_search_locations = [_served(os.path.dirname(path))]
                return spec
        return super().find_spec(fullname, target)


def _served(folder: str) -> str:
    sys.path_importer_cache[folder] = _Finder(
        folder,
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )
    return folder


# A program that has its own way to import, as a frozen one does, keeps that.
if _INDEX and type(sys.modules[__name__].__loader__) is machinery.SourceFileLoader:
    _served(os.path.dirname(__file__))
