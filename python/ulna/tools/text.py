"""Text files as people save them, labels and tensors, and text from a model made safe to show."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ulna.errors import InvalidArgumentError
from ulna.tensor import Array

_INDEXED = re.compile(r"(\d+)(?:\s*[:,;]\s*|\.?\s+)(\S.*)")
_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?|nan)", re.IGNORECASE | re.ASCII)
_INTEGER = re.compile(r"[+-]?\d{1,18}")


def printable(text: str) -> str:
    """With escapes in place of the characters that a terminal would obey or hide."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _lines(data: bytes, source: str) -> list[str]:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidArgumentError(f"{source!r} is not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    if "\0" in text:
        raise InvalidArgumentError(f"{source!r} is not UTF-8 text (it has NUL bytes); save it as UTF-8")
    return [line.strip() for line in re.split(r"\r\n?|\n", text.rstrip())]


@dataclass(frozen=True)
class Labels:
    """Class names: one on each line, or each after its index."""

    source: str
    names: dict[int, str]
    indexed: bool

    @classmethod
    def parse(cls, data: bytes, source: str) -> "Labels":
        lines = _lines(data, source)
        filled = [line for line in lines if line]
        if not filled:
            raise InvalidArgumentError(f"{source!r} holds no labels")
        numbered = {int(match[1]): _unquoted(match[2]) for match in map(_INDEXED.fullmatch, filled) if match}
        # Names such as "30 km/h" start with a number too, but would not count up from 0 or 1.
        if len(numbered) == len(filled) and min(numbered) <= 1:
            return cls(source, numbered, True)
        return cls(source, {index: _unquoted(line) for index, line in enumerate(lines) if line}, False)

    def for_classes(self, count: int) -> "Labels":
        """Refuses a list that does not fit, since one stray line would shift every name after it."""
        last = max(self.names)
        if self.indexed and last >= count:
            raise InvalidArgumentError(f"{self.source!r} has index {last}, but the classes are 0 to {count - 1}")
        if self.indexed or last == count - 1:
            return self
        if len(self.names) == count:  # its blank lines are only spacing
            return Labels(self.source, dict(enumerate(self.names.values())), False)
        hint = "; if class 0 is the background, add a first line for it" if len(self.names) == count - 1 else ""
        raise InvalidArgumentError(f"expected {count} labels in {self.source!r}, found {len(self.names)}{hint}")


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if len(name) > 1 and name[0] == name[-1] == '"' else name


def read_numbers(path: Path) -> Array:
    return parse_numbers(path.read_bytes(), str(path))


def parse_numbers(data: bytes, source: str) -> Array:
    """The numbers in a file, in order. Spaces, commas or semicolons part them, and `# ` starts a comment."""
    words: list[str] = []
    for number, line in enumerate(_lines(data, source), 1):
        line = re.sub(r"(^|\s)#(\s.*)?$", "", line)  # but a spreadsheet's #DIV/0! is no comment
        line = re.sub(r'[\[\]"]', "", line.replace("\N{MINUS SIGN}", "-")).rstrip(" \t,;")
        where = f"{source!r}, line {number}"
        if re.search(r"\d,\d", line) and re.search(r"\d[\s;]+[+-]?\d", line):
            raise InvalidArgumentError(f"{where}: commas may be decimal marks here; use points and one separator")
        if re.search(r"(^|[,;])\s*[,;]", line):
            raise InvalidArgumentError(f"{where}: a value is missing before a separator")
        for word in re.findall(r"[^\s,;]+", line):
            if not _NUMBER.fullmatch(word):
                raise InvalidArgumentError(f"{where}: expected a number, found {word[:40]!r}")
            words.append(word)
    return np.array([*map(int if all(map(_INTEGER.fullmatch, words)) else float, words)])
