"""Frozen dataclasses and named tuples that cost almost nothing to define.

The standard ones compile methods for each class, which took longer than all else in starting a cached model. These
share native ones, which are also quicker to call.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, get_origin, overload

from ulna import _native

T = TypeVar("T")

_COMPARING = ["__eq__", "__hash__", "_compared_fields"]

if TYPE_CHECKING:
    from dataclasses import field
    from dataclasses import replace as replace
    from typing import NamedTuple as NamedTuple
    from typing import dataclass_transform

    @overload
    def frozen(cls: type[T], /) -> type[T]: ...
    @overload
    def frozen(*, init: bool = True, eq: bool = True, kw_only: bool = False) -> Callable[[type[T]], type[T]]: ...
    @dataclass_transform(frozen_default=True, field_specifiers=(field,))
    def frozen(*args: Any, **options: Any) -> Any: ...

else:

    def frozen(cls: Any = None, /, *, init: bool = True, eq: bool = True, kw_only: bool = False) -> Any:
        """As `dataclass(frozen=True)`. Of the options of `field`, only the defaults and `kw_only` have an effect."""
        return (lambda cls: _freeze(cls, init, eq, kw_only)) if cls is None else _freeze(cls, init, eq, kw_only)

    def replace(record: T, /, **changes: Any) -> T:
        """As `dataclasses.replace`."""
        return _replacer(type(record))(record, **changes)

    class NamedTuple(tuple):
        """As `typing.NamedTuple`."""

        def __init_subclass__(cls) -> None:
            cls._fields = cls.__match_args__ = tuple(cls.__annotations__)
            fields = {name: _Field(name, kind, _default(vars(cls), name)) for name, kind in cls.__annotations__.items()}
            cls.__new__ = staticmethod(_native.tuple_new(Fields(cls, fields)))
            for position, name in enumerate(cls._fields):
                setattr(cls, name, collections._tuplegetter(position, None))

        def __getnewargs__(self) -> tuple[Any, ...]:
            return tuple(self)

        def __repr__(self) -> str:
            return f"{type(self).__name__}({', '.join(f'{name}={x!r}' for name, x in self._asdict().items())})"

        def _asdict(self) -> dict[str, Any]:
            return dict(zip(self._fields, self))

        def _replace(self, /, **changes: Any) -> Self:
            values = [*map(changes.pop, self._fields, self)]
            return type(self)(*values, **changes)


class _Field:
    def __init__(self, name: str, kind: Any, default: Any, kw_only: bool = False) -> None:
        #: `default` is None, a tuple that holds the value, or what makes one.
        self.name, self.type, self.default, self.kw_only = name, kind, default, kw_only


def _default(contents: Mapping[str, Any], name: str) -> tuple[Any] | None:
    return (contents[name],) if name in contents else None


def _is_class_variable(kind: Any) -> bool:
    origin: object = get_origin(kind)
    return kind.startswith("ClassVar") if isinstance(kind, str) else origin is ClassVar


class Fields:
    """Those of a class, as cpp/bindings/frozen.cpp reads them, and as `inspect` reads its constructor."""

    def __init__(self, cls: type, by_name: Mapping[str, _Field]) -> None:
        self._cls, self.by_name = cls, by_name
        self._in_order = sorted(by_name.values(), key=lambda x: x.kw_only)
        self.names = tuple([x.name for x in self._in_order])
        self.defaults = tuple([x.default for x in self._in_order])
        self.positional = [x.kw_only for x in self._in_order].count(False)

    @property
    def __signature__(self) -> Any:
        from ulna.core.frozen_members import signature

        return signature(self._in_order)

    def refuse(self, /, *values: Any, **named: Any) -> None:
        """For arguments that do not fit."""
        try:
            self.__signature__.bind(*values, **named)
        except TypeError as error:
            raise TypeError(f"{self._cls.__qualname__}(): {error}") from None


@functools.cache
def fields_of(cls: type) -> Fields:
    """For a frozen class or a standard dataclass. Asking `dataclasses` would take longer than all else about one."""
    found: dict[str, _Field] = {}
    for base in reversed(cls.__mro__):
        if isinstance(declared := vars(base).get("__dataclass_fields__"), _Deferred):
            for name, kind in base.__annotations__.items():
                if not _is_class_variable(kind):
                    default = (getattr(base, name),) if hasattr(base, name) else None
                    found[name] = _Field(name, kind, default, declared.kw_only)
        elif declared:
            from ulna.core.frozen_members import standard_fields

            found |= {field[0]: _Field(*field) for field in standard_fields(base)}
    return Fields(cls, found)


@functools.cache
def _replacer(cls: type) -> Callable[..., Any]:
    return _native.record_replace(fields_of(cls))


def _freeze(cls: Any, init: bool, eq: bool, kw_only: bool) -> Any:
    names = ["__setattr__", "__delattr__", "__repr__", "__replace__"]
    names += ["__dataclass_fields__", "__dataclass_params__", "__match_args__"]
    for name in names + ["__init__"] * init + _COMPARING * eq:
        if name not in vars(cls):
            setattr(cls, name, _Deferred(cls, name, kw_only))
    if "dataclasses" in [type(value).__module__ for value in vars(cls).values()]:
        _ = cls.__dataclass_fields__  # each `field(...)` must give way to its default before anything reads that
    return cls


class _Deferred:
    """Stands for a class's member until that is first wanted. Threads that race make equal ones."""

    def __init__(self, cls: type, name: str, kw_only: bool) -> None:
        self._cls, self._name, self.kw_only = cls, name, kw_only

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        for name, member in self._members().items():
            if isinstance(vars(self._cls).get(name), _Deferred):
                setattr(self._cls, name, member)
        member = vars(self._cls)[self._name]
        return member.__get__(instance, owner) if callable(member) else member

    def _members(self) -> dict[str, Any]:
        """This one, and any that come with it."""
        if self._name == "__init__":
            return {"__init__": _native.record_init(fields_of(self._cls), hasattr(self._cls, "__post_init__"))}
        if self._name in _COMPARING:
            names = fields_of(self._cls).names
            return dict(zip(_COMPARING, (_native.record_equal(names), _native.record_hash(names), names)))
        from ulna.core.frozen_members import members

        return members(self._cls, self._name, self.kw_only)
