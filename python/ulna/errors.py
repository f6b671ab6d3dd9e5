"""The exceptions. Every failure that Ulna reports is an `Error`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class Error(Exception):
    """The base of Ulna's exceptions."""


class ModelError(Error):
    """The model is unreadable, malformed or over a limit."""


class UnsupportedError(Error):
    """The model is valid, but needs something that Ulna or the chosen backends lack."""


class InvalidArgumentError(Error):
    """An argument, input or descriptor is not what was expected."""


class BackendError(Error):
    """A backend is unavailable, or failed while loading or running."""


class StepsNeeded(Exception):  # noqa: N818
    """Unwinds an importer at a loop that is better run trip by trip than unrolled. `Source.in_steps` does that."""

    #: That of the outermost operator that holds the loop.
    position = 0
    #: The instructions of a tape whose guards hold for the runs that would get this far, if it was being traced.
    tape: Sequence[tuple[str, int, int]] = ()

    @classmethod
    def at(cls, position: int) -> StepsNeeded:
        (request := cls()).position = position
        return request


def require(condition: object, message: str) -> None:
    if not condition:
        raise InvalidArgumentError(message)


def is_from_system(error: Exception) -> bool:
    """False for an OSError that no system call gave, such as the TimeoutError of an alarm's handler."""
    return not isinstance(error, OSError) or error.errno is not None


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        if not is_from_system(error):
            raise
        # Windows says of a folder only that permission is denied.
        reason = "Is a directory" if os.path.isdir(path) else getattr(error, "strerror", error)
        raise ModelError(f"cannot read {os.fspath(path)!r}: {reason}") from None


def damaged(problem: str) -> ModelError:
    return ModelError(f"the compiled model is damaged: {problem}")


def out_of_memory(subject: str, error: MemoryError) -> BackendError:
    return BackendError(f"{subject}: out of memory" + (f" ({error})" if str(error) else ""))
