"""Frozen dataclasses and named tuples that cost almost nothing to define.

The standard ones compile methods for each class, which took longer than all else in starting a cached model.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

T = TypeVar("T")

if TYPE_CHECKING:
    from dataclasses import field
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

    class NamedTuple(tuple):
        """As `typing.NamedTuple`."""

        def __init_subclass__(cls) -> None:
            cls._fields = cls.__match_args__ = tuple(cls.__annotations__)
            cls._field_defaults = {name: vars(cls)[name] for name in cls._fields if name in vars(cls)}
            for position, name in enumerate(cls._fields):
                setattr(cls, name, property(operator.itemgetter(position)))

        def __new__(cls, /, *values: Any, **named: Any) -> Self:
            if named or len(values) != len(cls._fields):
                if not named and 0 < (left := len(cls._fields) - len(values)) <= len(cls._field_defaults):
                    return tuple.__new__(cls, (*values, *[*cls._field_defaults.values()][-left:]))
                given = [name for name in cls._fields[len(values) :] if name in named or name in cls._field_defaults]
                values += tuple([named.pop(name) if name in named else cls._field_defaults[name] for name in given])
                if named or len(values) != len(cls._fields):
                    raise TypeError(f"{cls.__name__} takes {', '.join(cls._fields)}")
            return tuple.__new__(cls, values)

        def __getnewargs__(self) -> tuple[Any, ...]:
            return tuple(self)

        def __repr__(self) -> str:
            return f"{type(self).__name__}({', '.join(f'{name}={x!r}' for name, x in self._asdict().items())})"

        def _asdict(self) -> dict[str, Any]:
            return dict(zip(self._fields, self))

        def _replace(self, /, **changes: Any) -> Self:
            values = [*map(changes.pop, self._fields, self)]
            return type(self)(*values, **changes)


def _freeze(cls: Any, init: bool, eq: bool, kw_only: bool) -> Any:
    names = ["__setattr__", "__delattr__", "__repr__", "__replace__"]
    names += ["__dataclass_fields__", "__dataclass_params__", "__match_args__"]
    for name in names + ["__init__"] * init + ["__eq__", "__hash__"] * eq:
        if name not in vars(cls):
            setattr(cls, name, _Deferred(cls, name, kw_only))
    if any(type(value).__module__ == "dataclasses" for value in vars(cls).values()):
        _ = cls.__dataclass_fields__  # each `field(...)` must give way to its default before anything reads that
    return cls


class _Deferred:
    """Stands for a class's member until that is first wanted. Threads that race make equal ones."""

    def __init__(self, cls: type, name: str, kw_only: bool) -> None:
        self._cls, self._name, self._kw_only = cls, name, kw_only

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        from ulna.core.frozen_members import members

        for name, member in members(self._cls, self._name, self._kw_only).items():
            if isinstance(vars(self._cls).get(name), _Deferred):
                setattr(self._cls, name, member)
        member = vars(self._cls)[self._name]
        return member.__get__(instance, owner) if callable(member) else member
