"""A user's table, as a spreadsheet or a script saves it: CSV, Excel or JSON Lines."""

import csv
import datetime
import io
import json
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from medcta.errors import InputError
from medcta.files import MAX_FILE_BYTES, parse_json, read_bytes, read_text

SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl")
HEADER_WITHIN = 50
MAX_COLUMNS = 1000
UNCALCULATED = "#UNCALCULATED!"
"""Stands for a formula that has no saved value, as in a workbook that a script wrote."""
_SEPARATORS = ",;\t|"
# openpyxl's streaming reader tells of neither, and its other reader makes an object of every empty cell.
_MERGED = re.compile(rb'<mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_NO_VALUE = re.compile(rb'<c r="([A-Z]+\d+)"(?: s="\d+")?><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>')
Row = tuple[str, list[str]]
"""Where a row is, such as "line 7", and its cells."""
Wanted = Sequence[Sequence[str]]
"""The columns that a header must have, each as the names that it may go by."""


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[Row]
    """Without empty rows and repeats of the header. A row may be shorter or longer than the header."""
    separator: str | None = None

    def cells(self, row: Sequence[str]) -> dict[str, str]:
        """A row's cells by `column_name`. Raises `ValueError` if some lie beyond the header."""
        if any(row[len(self.header) :]):
            raise ValueError("has more cells than the header; quote a cell that holds the separator")
        names = [column_name(name) for name in self.header]
        return dict.fromkeys(names, "") | dict(zip(names, row, strict=False))


class NoHeader(InputError):
    """No row names the wanted columns."""


def column_name(header: str) -> str:
    """A header without the letter case and spacing that people vary."""
    return " ".join(unicodedata.normalize("NFKC", header).replace("_", " ").split()).casefold()


def read_table(path: Path, wanted: Wanted, *, sheet: str | None = None, limit: int = MAX_FILE_BYTES) -> Table:
    """Every cell as text. The header is the first row that has the wanted columns."""
    if (suffix := path.suffix.lower()) in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path}: a {suffix} workbook cannot be read; save it as .xlsx or as a UTF-8 .csv")
    if suffix in (".xlsx", ".xlsm"):
        table = _workbook(path, wanted, sheet, limit)
    elif suffix in (".jsonl", ".ndjson", ".json"):
        table = _json_lines(path, wanted, read_text(path, limit))
    else:
        table = _delimited(path, wanted, read_text(path, limit))
    if len(table.header) > MAX_COLUMNS:
        raise InputError(f"{path}: has {len(table.header)} columns, and the limit is {MAX_COLUMNS}")
    names = [column_name(name) for name in table.header]
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"{path}: two columns are named {twice[0]}")
    rows = [
        (where, cells)
        for where, cells in table.rows
        if any(cells) and not (column_name(cells[0]) == names[0] and [*map(column_name, cells)] == names)
    ]
    return Table(table.header, rows, table.separator)


def _is_header(cells: Iterable[str], wanted: Wanted) -> bool:
    names = set(map(column_name, cells))
    return all(names.intersection(map(column_name, options)) for options in wanted)


def _no_header(path: Path, wanted: Wanted, widest: Sequence[str]) -> NoHeader:
    seen = ", ".join(name[:40] for name in widest[:30] if name)
    return NoHeader(
        f"{path}: none of its first {HEADER_WITHIN} lines is a header with the columns "
        f"{', '.join(options[0] for options in wanted)}" + (f". It has {seen}" if seen else "")
    )


def _likely_header(rows: Iterable[list[str]]) -> list[str]:
    """For an error message: the first row that is more than a title."""
    return next((cells for cells in rows if sum(map(bool, cells)) > 1), [])


def _delimited(path: Path, wanted: Wanted, text: str) -> Table:
    """The header also shows which separator is in use."""
    csv.field_size_limit(MAX_FILE_BYTES)
    tried = []
    for index, line in enumerate(text.split("\n", HEADER_WITHIN)[:HEADER_WITHIN]):
        for separator in _SEPARATORS:
            tried.append(cells := next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
            if _is_header(cells, wanted):
                rows = list(_delimited_rows(path, text, separator, index + 1))
                return Table([cell.strip() for cell in cells], rows, separator)
    raise _no_header(path, wanted, _likely_header(tried))


def _delimited_rows(path: Path, text: str, separator: str, header_line: int) -> Iterator[Row]:
    body = "".join(text.split("\n", header_line)[header_line:])
    reader = csv.reader(io.StringIO(body), delimiter=separator, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for cells in reader:
            yield f"line {line}", [cell.strip() for cell in cells]
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: a quote is not closed, or not doubled ({error})") from error


def _json_lines(path: Path, wanted: Wanted, text: str) -> Table:
    """One list of objects is taken too."""
    if text.lstrip().startswith("["):
        found = [(f"item {number}", item) for number, item in enumerate(parse_json(text, str(path)), 1)]
    else:
        lines = ((f"line {number}", line) for number, line in enumerate(text.split("\n"), 1) if line.strip())
        found = [(where, parse_json(line, f"{path}, {where}")) for where, line in lines]
    header: dict[str, str] = {}
    objects = []
    for where, item in found:
        if not isinstance(item, dict):
            raise InputError(f"{path}, {where}: is not a JSON object")
        objects.append((where, cells := {column_name(key): _text(value) for key, value in item.items()}))
        if len(cells) < len(item):
            raise InputError(f"{path}, {where}: two keys differ only in letter case or spacing")
        header |= {name: key for key in item if (name := column_name(key)) not in header}
        if len(header) > MAX_COLUMNS:
            raise InputError(f"{path}, {where}: brings the keys past the limit of {MAX_COLUMNS}")
    if not _is_header(header, wanted):
        keys = ", ".join(options[0] for options in wanted)
        raise NoHeader(
            f"{path}: its objects do not have the keys {keys}. They have {', '.join(header)[:500]}"
        )
    rows = [(where, [cells.get(name, "") for name in header]) for where, cells in objects]
    return Table(list(header.values()), rows)


def _workbook(path: Path, wanted: Wanted, sheet: str | None, limit: int) -> Table:
    sheets = _sheets(path, limit)
    if sheet is not None:
        if not (chosen := {name: rows for name, rows in sheets.items() if _is_header([name], [[sheet]])}):
            raise InputError(f"{path}: has no sheet named {sheet!r}. It has {', '.join(sheets)}")
        sheets = chosen
    tables = {}
    for name, (rows, merged) in sheets.items():
        headers = (n for n, cells in enumerate(rows[:HEADER_WITHIN], 1) if _is_header(cells, wanted))
        if start := next(headers, None):
            _fill_down(rows, merged, start)
            body = [(f"row {number}", cells) for number, cells in enumerate(rows[start:], start + 1)]
            width = max(map(len, rows))  # a note beside the table is in a column with no name
            tables[name] = Table((rows[start - 1] + [""] * width)[:width], body)
    if len(tables) > 1:
        raise InputError(
            f"{path}: the sheets {', '.join(tables)} each hold such a table; name one as `sheet`"
        )
    if not tables:
        raise _no_header(path, wanted, _likely_header(cells for rows, _ in sheets.values() for cells in rows))
    return next(iter(tables.values()))


def _fill_down(rows: list[list[str]], merged: Iterable[bytes], header: int) -> None:
    """A cell that is merged over several rows, such as a shared vignette, belongs to each of them."""
    from openpyxl.worksheet.cell_range import CellRange

    for span in (CellRange(reference.decode()) for reference in merged):
        first, *below = rows[span.min_row - 1 : span.max_row] or [[]]
        if span.min_row > header and span.min_col <= len(first):
            for cells in filter(None, below):
                _put(cells, span.min_col, first[span.min_col - 1])


def _put(cells: list[str], column: int, text: str) -> None:
    cells += [""] * (column - len(cells))
    cells[column - 1] = text


def _sheets(path: Path, limit: int) -> dict[str, tuple[list[list[str]], list[bytes]]]:
    """Each visible sheet's rows and merged ranges. A formula gives the value that was last saved for it."""
    import openpyxl
    from openpyxl.utils.cell import coordinate_to_tuple

    data = io.BytesIO(read_bytes(path, limit))
    try:
        archive = zipfile.ZipFile(data)
        if sum(part.file_size for part in archive.infolist()) > limit:
            raise InputError(f"{path}: unpacks to more than the limit of {limit / 2**20:g} MB")
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions that it leaves out
            sheets = {}
            for sheet in openpyxl.load_workbook(data, read_only=True, data_only=True).worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # some programs save a wrong size
                    rows = (islice(row, MAX_COLUMNS + 1) for row in sheet.iter_rows())
                    texts = [_trimmed([_shown(cell) for cell in row]) for row in rows]
                    source = archive.read(sheet._worksheet_path)  # type: ignore[attr-defined]
                    for row, column in (coordinate_to_tuple(c.decode()) for c in _NO_VALUE.findall(source)):
                        _put(texts[row - 1], column, UNCALCULATED)
                    sheets[sheet.title] = texts, _MERGED.findall(source)
            return sheets
    except InputError:
        raise
    except Exception as error:  # openpyxl raises many types on a damaged file
        raise InputError(
            f"{path}: is not an Excel workbook, or is damaged or locked by a password"
        ) from error


def _trimmed(cells: list[str]) -> list[str]:
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _shown(cell: Any) -> str:
    """Excel keeps 12% as 0.12, and a carriage return as _x000D_."""
    if type(value := cell.value) in (int, float):
        is_percent = "%" in re.sub(r'"[^"]*"|\\.', "", cell.number_format or "")
        return f"{value * 100:.15g}%" if is_percent else f"{value:.15g}"
    return _text(value).replace("_x000D_", "").strip()


def _text(value: Any) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False) if value else ""
    if isinstance(value, float):  # pandas writes an empty cell as NaN
        return repr(value).removesuffix(".0") if value == value else ""
    return "" if value is None else str(value).strip()
