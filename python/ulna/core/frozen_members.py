"""What few programs ask of a class of records.py, and only `dataclasses` or `inspect` can give."""

import dataclasses
import inspect
from collections.abc import Iterable, Iterator
from dataclasses import MISSING
from typing import Any


def members(cls: type, name: str, kw_only: bool) -> dict[str, Any]:
    """The one of that name, and any that come with it."""
    if name in ("__dataclass_fields__", "__dataclass_params__", "__match_args__"):
        return _describe(cls, kw_only)
    return {"__setattr__": _refuse, "__delattr__": _refuse, "__repr__": _repr, "__replace__": dataclasses.replace}


def _describe(cls: Any, kw_only: bool) -> dict[str, Any]:
    """`dataclass` reads a stand-in with no bases, since it would compile two methods for a class with frozen ones."""
    bases = reversed(cls.__mro__[1:])
    fields = {name: x for base in bases for name, x in getattr(base, "__dataclass_fields__", {}).items()}
    defaults = {name: getattr(cls, name) for name in cls.__annotations__ if hasattr(cls, name)}
    # With no docstring, `dataclass` would work out a signature to put there.
    contents = {"__annotations__": cls.__annotations__, "__module__": cls.__module__, "__doc__": "-", **defaults}
    stand_in: Any = type(cls.__name__, (), contents)
    dataclasses.dataclass(init=False, repr=False, eq=False, kw_only=kw_only)(stand_in)
    stand_in.__dataclass_params__.frozen = True
    for name in [name for name, default in defaults.items() if isinstance(default, dataclasses.Field)]:
        setattr(cls, name, getattr(stand_in, name)) if hasattr(stand_in, name) else delattr(cls, name)
    stand_in.__dataclass_fields__ = fields = fields | stand_in.__dataclass_fields__
    return {
        "__dataclass_fields__": fields,
        "__dataclass_params__": stand_in.__dataclass_params__,
        "__match_args__": tuple(x.name for x in dataclasses.fields(stand_in) if not x.kw_only),
    }


def _refuse(self: Any, name: str, *value: object) -> None:
    raise dataclasses.FrozenInstanceError(f"cannot change field {name!r}")


def _repr(self: Any) -> str:
    fields = ", ".join(f"{x.name}={getattr(self, x.name)!r}" for x in dataclasses.fields(self))
    return f"{type(self).__qualname__}({fields})"


def standard_fields(cls: Any) -> Iterator[tuple[str, Any, Any, bool]]:
    """The arguments of a `_Field`, for each that the constructor takes."""
    for x in dataclasses.fields(cls):
        factory = None if x.default_factory is MISSING else x.default_factory
        if x.init:
            yield x.name, x.type, factory if x.default is MISSING else (x.default,), x.kw_only is True


def signature(fields: Iterable[Any]) -> inspect.Signature:
    """Of a constructor, for its `_Field`s in order."""
    parameters = [inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)]
    for x in fields:
        kind = inspect.Parameter.KEYWORD_ONLY if x.kw_only else inspect.Parameter.POSITIONAL_OR_KEYWORD
        default = x.default[0] if type(x.default) is tuple else MISSING if x.default else inspect.Parameter.empty
        parameters.append(inspect.Parameter(x.name, kind, default=default, annotation=x.type))
    return inspect.Signature(parameters)
