"""Append-only JSON lines. Each writer takes a file of its own, which is what makes NFS safe."""

import contextlib
import itertools
import json
import logging
import os
import re
from collections.abc import Iterator
from io import FileIO
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pydantic_core import from_json, to_json

from medcta.errors import StoreError
from medcta.files import make_folder, owner_only

log = logging.getLogger(__name__)

Place = int
"""Where a record lies: its file's number and its offset, as one integer, since an index holds many."""
_FILE_SIZE = 2**44


def file_of(place: Place) -> int:
    return place // _FILE_SIZE


def file_name(name: str) -> str:
    return quote(name, safe="")


def dump_json(value: Any) -> bytes:
    """Compact JSON, by pydantic's fast writer unless the text holds half of a surrogate pair."""
    try:
        return to_json(value)
    except ValueError:
        return json.dumps(value, separators=(",", ":")).encode()


def load_json(text: bytes) -> Any:
    """The reverse of `dump_json`."""
    try:
        return from_json(text, cache_strings="keys")
    except ValueError:
        return json.loads(text)


@contextlib.contextmanager
def storing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"cannot write {path}: {error.strerror}. What was stored is intact") from error


class Journal:
    """The files `NAME.jsonl`, `NAME@2.jsonl` and so on, read as one."""

    def __init__(self, folder: Path, name: str) -> None:
        self.name, self.folder = name, folder
        self._file: FileIO | None = None
        self._end: Place = 0
        self._paths: dict[int, Path] = {}

    def lines(self) -> Iterator[tuple[Place, bytes]]:
        for number in self._numbers():
            place = number * _FILE_SIZE
            with self._path(number).open("rb", buffering=2**18) as lines:
                for line in lines:
                    yield place, line
                    place += len(line)

    def files(self) -> dict[int, tuple[int, int]]:
        """Each file's size and time of change, by its number. While they are the same, so is the file."""
        found = {number: self._path(number).stat() for number in self._numbers()}
        return {number: (about.st_size, about.st_mtime_ns) for number, about in found.items()}

    def read(self) -> Iterator[dict[str, Any]]:
        return filter(None, itertools.starmap(self.parse, self.lines()))

    def parse(self, place: Place, line: bytes) -> dict[str, Any] | None:
        """The record on a line, or None if the line is damaged."""
        with contextlib.suppress(ValueError):
            if isinstance(record := load_json(line), dict) and "kind" in record:
                return record
        if line.endswith(b"\n") and line.strip():  # a kill tears only an unfinished line
            self.report_damage(place)
        return None

    def report_damage(self, place: Place) -> None:
        number, offset = divmod(place, _FILE_SIZE)
        with self._path(number).open("rb") as lines:
            ends = itertools.accumulate(map(len, lines))
            line = 1 + sum(1 for _ in itertools.takewhile(lambda end: end <= offset, ends))
        log.warning("%s: line %d is damaged, so its work counts as not done", self._path(number), line)

    def at(self, place: Place) -> dict[str, Any]:
        number, offset = divmod(place, _FILE_SIZE)
        try:
            with self._path(number).open("rb") as lines:
                lines.seek(offset)
                return dict(load_json(lines.readline()))
        except (OSError, ValueError) as error:
            raise StoreError(f"cannot read {self._path(number)} back: {error}") from error

    def append(self, record: dict[str, Any]) -> Place:
        rest = line = dump_json(record) + b"\n"
        with storing(self.folder):
            self._file = self._file or self._claim_file()
            try:
                while rest:
                    rest = rest[self._file.write(rest) :]
            except OSError:
                self.close()  # nothing may follow a torn line
                raise
        self._end += len(line)
        return self._end - len(line)

    def sync(self) -> None:
        """Wait until what was appended would outlast a power cut."""
        if self._file:
            with storing(self.folder):
                os.fsync(self._file.fileno())

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def _numbers(self) -> list[int]:
        pattern = re.compile(rf"{re.escape(file_name(self.name))}(?:@(\d+))?\.jsonl")
        matches = (pattern.fullmatch(path.name) for path in self.folder.glob("*.jsonl"))
        return sorted(int(match[1] or 1) for match in matches if match)

    def _path(self, number: int) -> Path:
        if number not in self._paths:
            suffix = f"@{number}" if number > 1 else ""
            self._paths[number] = self.folder / f"{file_name(self.name)}{suffix}.jsonl"
        return self._paths[number]

    def _claim_file(self) -> FileIO:
        make_folder(self.folder)
        for number in itertools.count(1):
            with contextlib.suppress(FileExistsError):
                self._end = number * _FILE_SIZE
                return FileIO(self._path(number), "x", opener=owner_only)
        raise AssertionError
