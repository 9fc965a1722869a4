"""A table's header and rows, whatever file it came from. Every cell is text."""

import datetime
import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from medcta.errors import InputError

HEADER_WITHIN = 50
MAX_COLUMNS = 1000
Row = tuple[str, list[str]]
"""Where a row is, such as "line 7", and its cells."""
Wanted = Sequence[Sequence[str]] | int
"""The columns that a header must have, each as the names that it may go by.

For a table with no header, it is the least number of columns. They are then named 1, 2 and so on.
"""


class Rich(str):
    """A cell that holds more than its text says.

    Its `value` is a list or an object, of which the text is JSON, or else the text as the file shows it.
    """

    value: Any

    @staticmethod
    def of(text: str, value: Any) -> "Rich":
        (cell := Rich(text)).value = value
        return cell


def as_shown(cell: str) -> str:
    """A cell's text as the file shows it. A list or an object stays JSON."""
    return cell.value if isinstance(cell, Rich) and isinstance(cell.value, str) else cell


class SpeltNumber(float):
    """A number of JSON with its digits as they were written, since the key 7.40 is stricter than 7.4."""

    def __init__(self, text: str) -> None:
        self.text = text


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[Row]
    """Without empty rows and repeats of the header. A row may be shorter or longer than the header."""
    separator: str | None = None

    @cached_property
    def names(self) -> list[str]:
        return [column_name(name) for name in self.header]

    def padded(self, row: list[str]) -> list[str]:
        """A row with a cell for each column. Raises `ValueError` if some lie beyond the header."""
        if any(row[len(self.header) :]):
            raise ValueError("has more cells than the header; quote a cell that holds the separator")
        return row + [""] * (len(self.header) - len(row))

    def cells(self, row: list[str]) -> dict[str, str]:
        """A row's cells by `column_name`."""
        return dict(zip(self.names, self.padded(row), strict=False))


class NoHeader(InputError):
    """No row names the wanted columns."""


@lru_cache(2 * MAX_COLUMNS)
def column_name(header: str) -> str:
    """A header without the letter case and spacing that people vary."""
    return " ".join(unicodedata.normalize("NFKC", header).replace("_", " ").split()).casefold()


def is_header(cells: Iterable[str], wanted: Sequence[Sequence[str]]) -> bool:
    names = set(map(column_name, cells))
    return all(names.intersection(map(column_name, options)) for options in wanted)


def no_header(path: Path, wanted: Sequence[Sequence[str]], rows: Iterable[list[str]]) -> NoHeader:
    """The error, which quotes the first of the fullest rows, since a title may stand above the header."""
    likely = max(islice(rows, HEADER_WITHIN), key=lambda cells: sum(map(bool, cells)), default=[])
    likely = likely if sum(map(bool, likely)) > 1 else []
    seen = ", ".join(name[:40] for name in likely[:30] if name)
    return NoHeader(
        f"{path}: none of its first {HEADER_WITHIN} lines is a header with the columns "
        f"{', '.join(options[0] for options in wanted)}" + (f". It has {seen}" if seen else "")
    )


def too_large(path: Path, limit: int) -> InputError:
    return InputError(f"{path}: unpacks to more than the limit of {limit / 2**20:g} MB")


def numbered(rows: Sequence[Row], least: int, separator: str | None = None) -> Table:
    """A table that has no header. It starts at the first row with enough cells, which is below any title."""
    start = next((n for n, (_, cells) in enumerate(rows[:HEADER_WITHIN]) if sum(map(bool, cells)) > 1), 0)
    first = rows[start][1] if rows else []
    if first[1:] and first == list(map(str, range(len(first)))):  # the header that pandas makes up
        return Table(first, list(rows[start + 1 :]), separator)
    return Table([str(n) for n in range(1, max(len(first), least) + 1)], list(rows[start:]), separator)


def as_cell(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, list | dict):
        return Rich.of(_as_json(value), value) if value else ""
    if isinstance(value, SpeltNumber) and re.search(r"\.\d+0$", value.text):
        return Rich.of(as_cell(float(value)), value.text)
    if isinstance(value, float):  # pandas writes an empty cell as NaN
        return repr(value).removesuffix(".0") if value == value else ""
    return "" if value is None else _unwritable(value).strip()


def _unwritable(value: Any) -> str:
    return BINARY if isinstance(value, bytes) else str(value)


_as_json = json.JSONEncoder(ensure_ascii=False, default=_unwritable).encode
UNCALCULATED, STRUCK_OUT, BINARY = "#UNCALCULATED!", "#STRUCK_OUT!", "#BINARY!"
FAULTS = {
    UNCALCULATED: "a formula that was never calculated. Save the file from a spreadsheet",
    STRUCK_OUT: "text that is struck out. Delete it, or take the line off",
    BINARY: "binary data. Save images as files, and give their paths",
}
"""What a cell has if it holds one of these marks. That matters only in a column that is used."""
