"""Exceptions that a program written for another engine already catches, and that are Ulna's too."""

from collections.abc import Iterator
from contextlib import contextmanager

from ulna.errors import Error


class CompatValueError(Error, ValueError):
    pass


class CompatTypeError(Error, TypeError):
    pass


class CompatRuntimeError(Error, RuntimeError):
    pass


@contextmanager
def raising(kind: type[Error]) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise kind(str(error)) from None
