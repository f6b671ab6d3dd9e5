"""The members that `records.frozen` gives a class. Only `__init__` is compiled, once for all classes of one form."""

import dataclasses
import functools
import operator
from dataclasses import MISSING
from types import CodeType, FunctionType
from typing import Any


def members(cls: type, name: str, kw_only: bool) -> dict[str, Any]:
    """The one of that name, and any that come with it."""
    match name:
        case "__init__":
            return {name: _init(cls)}
        case "__eq__" | "__hash__":
            return _comparisons(cls)
        case "__dataclass_fields__" | "__dataclass_params__" | "__match_args__":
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


def _comparisons(cls: Any) -> dict[str, Any]:
    values = operator.attrgetter("__class__", *(x.name for x in dataclasses.fields(cls)))
    return {
        "__eq__": lambda self, other: values(self) == values(other) if type(other) is type(self) else NotImplemented,
        "__hash__": lambda self: hash(values(self)),
    }


@functools.cache
def _template(factories: tuple[bool, ...], has_post_init: bool) -> CodeType:
    """An `__init__` for fields called _0, _1 and so on, of which some get their defaults from factories."""
    names, scope = [f"_{index}" for index in range(len(factories))], dict[str, Any]()
    values = [f"_make{x}() if {x} is _ABSENT else {x}" if is_made else x for x, is_made in zip(names, factories)]
    # Python reads attributes sooner from a dict like this than from the one that `vars` would make.
    body = [f"_set(self, '__dict__', {{{', '.join(map('{!r}: {}'.format, names, values))}}})"]
    exec(f"def __init__(self, {', '.join(names)}): {'; '.join(body + ['self.__post_init__()'] * has_post_init)}", scope)
    code: CodeType = scope["__init__"].__code__
    return code


def _renamed(value: Any, names: dict[str, str]) -> Any:
    return tuple(_renamed(item, names) for item in value) if type(value) is tuple else names.get(value, value)


def _init(cls: Any) -> FunctionType:
    fields = sorted(dataclasses.fields(cls), key=operator.attrgetter("kw_only"))
    factories = tuple(x.default_factory is not MISSING for x in fields)
    template = _template(factories, hasattr(cls, "__post_init__"))
    names, keywords = {f"_{index}": x.name for index, x in enumerate(fields)}, sum(x.kw_only is True for x in fields)
    code = template.replace(
        co_argcount=template.co_argcount - keywords,
        co_kwonlyargcount=keywords,
        co_varnames=_renamed(template.co_varnames, names),
        co_consts=_renamed(template.co_consts, names),
        co_qualname=f"{cls.__qualname__}.__init__",
    )
    scope = {f"_make_{index}": x.default_factory for index, x in enumerate(fields)}
    function = FunctionType(code, {"__name__": cls.__module__, "_ABSENT": MISSING, "_set": object.__setattr__, **scope})
    optional = [x for x, is_made in zip(fields, factories) if is_made or x.default is not MISSING]
    function.__defaults__ = tuple(x.default for x in optional if not x.kw_only)
    function.__kwdefaults__ = {x.name: x.default for x in optional if x.kw_only}
    function.__annotations__ = {x.name: x.type for x in fields}
    return function
