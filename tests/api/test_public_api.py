"""Pins what is promised. After an addition, `python tests/api/test_public_api.py` rewrites public_api.txt.

A line that goes or changes in that file is a breaking change. A signature that gains optional parameters at its end
gains a line, and so does an enumeration that gains members.
"""

import argparse
import dataclasses
import dis
import enum
import importlib
import inspect
import re
from pathlib import Path

from ulna import cli

PINNED = Path(__file__).with_name("public_api.txt")
MODULES = [
    "ulna",
    "ulna.backends",
    "ulna.backends.opencl",
    "ulna.backends.reference",
    "ulna.cli",
    "ulna.compat",
    "ulna.compat.onnxruntime",
    "ulna.compat.onnxruntime.capi.onnxruntime_inference_collection",
    "ulna.compat.onnxruntime.capi.onnxruntime_pybind11_state",
    "ulna.compat.pyarmnn",
    "ulna.compat.tflite",
    "ulna.layers",
    "ulna.tools",
]
# Users get these from Ulna, and never construct them.
HANDED_OUT = {"Layer", "LoadedNetwork", "Model", "Tensor", "WorkingMemory"}
# Ulna's own packages share these, and docs/architecture.md says that they are not promised.
INTERNAL = {"Tensor.copy_constant", "Tensor.key", "Tensor.origin", "LoadedNetwork.memory_plan"}


def shown(value):
    if isinstance(value, enum.Enum):
        return value.name
    return repr(value) if isinstance(value, bool | int | float | str | tuple | None) else "..."


def parameters(function):
    """Names, order and defaults. Annotations are left out, since their spelling varies with Python and NumPy."""

    class Text(str):
        __repr__ = str.__str__

    signature = inspect.signature(function)
    bare = [
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else Text(shown(p.default)))
        for p in signature.parameters.values()
        if p.name != "self"
    ]
    return str(inspect.Signature(bare))


def describe_class(path, cls):
    if issubclass(cls, enum.Enum):
        yield f"{path}: {' '.join(cls.__members__)}"
        return
    has_constructor = inspect.isfunction(cls.__init__) or dataclasses.is_dataclass(cls)
    constructed = has_constructor and not (cls.__name__ in HANDED_OUT and path.count(".") == 1)
    bases = [base for base in cls.__mro__[1:] if base.__module__.startswith("ulna") and is_public(base)]
    yield path + (parameters(cls.__init__) if constructed else "") + "".join(f" is {b.__name__}" for b in bases[:1])
    # A descriptor's promise is its constructor and the members of Descriptor.
    if bases and bases[-1].__name__ == "Descriptor":
        return
    own = {name for owner in cls.__mro__ if owner.__module__.startswith("ulna") for name in vars(owner)}
    fields = {field.name for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else set()
    if inspect.isfunction(initializer := vars(cls).get("__init__")):
        own.update(i.argval for i in dis.get_instructions(inspect.unwrap(initializer)) if i.opname == "STORE_ATTR")
    for name in sorted(own - fields - {name for base in bases for name in dir(base)}):
        if not name.startswith("_") and f"{cls.__name__}.{name}" not in INTERNAL:
            member = getattr(cls, name, None)
            yield f"{path}.{name}" + (
                parameters(member) if inspect.isfunction(member) or inspect.ismethod(member) else ""
            )


def public_names(module):
    return getattr(module, "__all__", None) or [name for name in vars(module) if not name.startswith("_")]


def is_public(cls):
    modules = (importlib.import_module(name) for name in MODULES if ".capi." not in name)
    return any(cls.__name__ in public_names(m) and getattr(m, cls.__name__) is cls for m in modules)


def describe():
    for module in map(importlib.import_module, MODULES):
        for name in sorted(public_names(module)):
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            if ".capi." in path and not (inspect.isclass(value) and issubclass(value, Exception)):
                yield path  # it is described under its shorter name
            elif inspect.isclass(value):
                yield from describe_class(path, value)
            else:
                yield path + (parameters(value) if inspect.isfunction(value) else "")
    for command, (add_arguments, *_) in cli._COMMANDS.items():
        add_arguments(parser := argparse.ArgumentParser(add_help=False))
        for action in parser._actions:
            arity = {None: " VALUE", 0: ""}.get(action.nargs, f" VALUE{action.nargs}")
            choices = f" among {', '.join(map(str, action.choices))}" if action.choices else ""
            default = "" if action.default in (None, False, [], ()) else f" = {shown(action.default)}"
            yield f"ulna {command} {' '.join(action.option_strings) or action.dest}{arity}{choices}{default}"


def earlier_forms(line):
    """What the signature was before each of its last, optional parameters came. Every call of those still works."""
    if (shorter := re.sub(r", \*\*\w+\)", ")", line)) != line:
        yield (line := shorter)
    while (shorter := re.sub(r"(, \*)?, \w+=(\([^()]*\)|[^,()]+)\)( is \w+)?$", r")\3", line)) != line:
        yield (line := shorter)
    while match := re.fullmatch(r"([\w.]+:( \w+)+) \w+", line):
        yield (line := match[1])


def promised(pinned):
    return [form for line in describe() for form in (*(old for old in earlier_forms(line) if old in pinned), line)]


def pinned_lines():
    return set(PINNED.read_text(encoding="utf-8").splitlines())


def test_the_api_and_the_flags_are_as_pinned():
    found = set(promised(pinned := pinned_lines()))
    assert sorted(pinned - found) == [], "a breaking change"
    assert sorted(found - pinned) == [], "newly public: make it private, or pin it"


def test_only_optional_parameters_at_the_end_may_be_added():
    assert [*earlier_forms("f(a, b=1, *, c=('x', 'y')) is G")] == ["f(a, b=1) is G", "f(a) is G"]
    assert [*earlier_forms("f(a, b=1, *, c)")] == []
    assert [*earlier_forms("f(a, **others)")] == ["f(a)"]
    assert [*earlier_forms("m.E: A B C")] == ["m.E: A B", "m.E: A"]


if __name__ == "__main__":
    PINNED.write_text("\n".join(promised(pinned_lines())) + "\n", encoding="utf-8")
