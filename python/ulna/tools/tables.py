"""Reports as tables, the same in a terminal and on a page."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Number:
    """A cell that is shown as `text` and sorted by `value`."""

    value: float
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Table:
    headings: list[str]
    rows: list[list[str | Number]]

    def is_numeric(self, column: int) -> bool:
        return any(isinstance(row[column], Number) for row in self.rows)


def number(value: float | None, style: str = ",") -> Number:
    return Number(-1, "") if value is None else Number(value, format(value, style))


def duration(seconds: float | None) -> Number:
    if seconds is None:
        return number(None)
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return Number(seconds, f"{seconds * scale:.{1 if seconds * scale >= 100 else 2}f} {unit}")


def size(count: int | None) -> Number:
    if count is None:
        return number(None)
    scale, unit = (2**20, "MiB") if count >= 2**20 else (2**10, "KiB")
    return Number(count, f"{count / scale:.1f} {unit}" if count >= 2**10 else f"{count} B")
