"""Turns the strings that a caller gives into the indices that a model runs on, and back."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ulna.errors import InvalidArgumentError
from ulna.tensor import Array


class Vocabularies:
    """A string that its vocabulary lacks has a negative index, which holds for one run."""

    def __init__(self, strings: Mapping[str, tuple[str, ...]]) -> None:
        # The columns of a table often share one.
        indices = functools.cache(lambda each: {string: index for index, string in enumerate(each)})
        as_array = functools.cache(lambda each: np.array(each, object))
        self._indices: dict[str, dict[str, int]] = {name: indices(each) for name, each in strings.items()}
        self._strings: dict[str, Array] = {name: as_array(each) for name, each in strings.items()}

    def encoded(self, feed: Mapping[str, Any], *, takes_indices: bool) -> tuple[dict[str, Any], list[str]]:
        """Also the strings at -1, -2 and so on. An object of another type is read as `str` prints it."""
        encoded, unlisted = dict(feed), dict[str, int]()
        for name in feed.keys() & self._indices.keys():
            if (array := _as_array(name, feed[name])).dtype.kind in "OUT":
                encoded[name] = _looked_up(array.ravel().tolist(), self._indices[name], unlisted).reshape(array.shape)
            elif not takes_indices:
                raise InvalidArgumentError(f"input {name!r}: expected strings, found {array.dtype}")
        return encoded, list(unlisted)

    def decoded(self, outputs: Mapping[str, Array], unlisted: Sequence[str]) -> dict[str, Array]:
        def decoded(indices: Array, strings: Array) -> Array:
            return (np.append(strings, np.array(unlisted[::-1], object)) if unlisted else strings)[indices, ...]

        return {name: decoded(y, self._strings[name]) if name in self._strings else y for name, y in outputs.items()}


def _looked_up(items: list[Any], indices: dict[str, int], unlisted: dict[str, int]) -> Array:
    try:
        return np.fromiter(map(indices.__getitem__, items), np.int64, len(items))
    except (KeyError, TypeError):  # an unlisted string, or another object
        found = [indices[x] if x in indices else unlisted.setdefault(x, ~len(unlisted)) for x in map(str, items)]
        return np.array(found, np.int64)


def _as_array(name: str, value: Any) -> Array:
    try:
        array = np.asarray(value)
        return np.strings.decode(array) if array.dtype.kind == "S" else array
    except ValueError as error:
        raise InvalidArgumentError(f"input {name!r} cannot be read as strings: {error}") from None
