"""`frozen` and `NamedTuple` give what the standard library's do."""

import dataclasses
import inspect
import pickle
import typing

import pytest

from ulna.core.records import NamedTuple, frozen, replace


@frozen
class Point:
    x: int
    y: int = 2
    tags: tuple = dataclasses.field(default_factory=tuple, kw_only=True)


@frozen
class Derived(Point):
    z: int = 3


@dataclasses.dataclass(frozen=True)
class Standard(Point):
    z: int = 3


@pytest.mark.parametrize("cls", [Derived, Standard])
def test_a_record(cls):
    record = cls(1, z=4)
    assert repr(record) == f"{cls.__name__}(x=1, y=2, tags=(), z=4)"
    assert list(inspect.signature(cls).parameters) == ["x", "y", "z", "tags"]
    assert len({record, cls(1, 2, 4), pickle.loads(pickle.dumps(record)), dataclasses.replace(record)}) == 1
    assert replace(record, y=5, tags=(1,)) == cls(1, 5, 4, tags=(1,))
    for wrong in (lambda: cls(1, 2, 3, ()), lambda: cls(1, x=1), lambda: replace(record, w=1)):
        with pytest.raises(TypeError):
            wrong()
    assert record not in (cls(1), cls(1, z=4, tags=(1,)), Point(1))
    with pytest.raises(dataclasses.FrozenInstanceError):
        record.x = 0
    with pytest.raises(TypeError, match=r"missing .* argument: 'x'"):
        cls()


@pytest.mark.parametrize(
    "first_use", [hash, repr, dataclasses.astuple, lambda x: x == x, lambda x: x.__match_args__, lambda x: x.y]
)
def test_a_record_that_was_never_constructed(first_use):
    """As one from a pickle is."""

    def made(decorate):
        @decorate
        class Base:
            x: int

        @decorate
        class Record(Base):
            y: int = dataclasses.field(default=2) if first_use is repr else 2

        record = object.__new__(Record)
        vars(record)["x"] = 1
        return record

    ours, standard = made(frozen), made(dataclasses.dataclass(frozen=True))
    assert first_use(ours) == (hash(type(ours)(1, 2)) if first_use is hash else first_use(standard))


class Row(NamedTuple):
    a: int
    b: int = 2
    c: int = 3


class StandardRow(typing.NamedTuple):
    a: int
    b: int = 2
    c: int = 3


@pytest.mark.parametrize("cls", [Row, StandardRow])
def test_a_named_tuple(cls):
    row = cls(1, c=4)
    assert (row, row.c, row._asdict()) == ((1, 2, 4), 4, {"a": 1, "b": 2, "c": 4})
    assert repr(pickle.loads(pickle.dumps(row._replace(b=5)))) == f"{cls.__name__}(a=1, b=5, c=4)"
    for wrong in (cls, lambda: cls(b=1, c=2), lambda: cls(1, 2, 3, 4), lambda: cls(1, a=1), lambda: cls(1, d=1)):
        with pytest.raises(TypeError):
            wrong()
    with pytest.raises(AttributeError):
        row.a = 0
