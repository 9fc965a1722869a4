"""The report's transcripts, compressed in packs that the page loads when it needs them.

Packs stay inside report.html while they are small. Past MAX_INLINE they become files in FOLDER beside it.
Each file is a script, since a page that is opened from disk may load scripts but may not fetch.
"""

import base64
import contextlib
import hashlib
import json
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from medcta.store.journal import storing
from medcta.store.run import RunFolder

FOLDER = "report_files"
MAX_INLINE = 20 * 2**20
"""Bytes of packs that report.html holds itself."""
PACK_SIZE = 2 * 2**20
"""Characters of text after which a new pack begins."""
_SHARED = 200
"""The length from which a text is worth looking for inside another."""
_LEVEL = 4  # nearly as small as the default level, in half the time
T = TypeVar("T")


class Texts:
    """The distinct texts of one pack. A row refers to a text by a list of indices, to be joined."""

    def __init__(self) -> None:
        self.indices: dict[str, int] = {}
        self.size = 0

    def add(self, text: str, known: Iterable[str] = ()) -> dict[str, list[int]]:
        """Store a text, and return what stands for it. It may quote `known` texts, as a prompt does."""
        return {"$": self._parts(text, known)}

    def _parts(self, text: str, known: Iterable[str]) -> list[int]:
        if not text:
            return []
        for quoted in (known := [other for other in known if _SHARED <= len(other) < len(text)]):
            before, found, after = text.partition(quoted)
            if found and text not in self.indices:
                rest = [other for other in known if other is not quoted]
                return [*self._parts(before, rest), *self._parts(quoted, ()), *self._parts(after, rest)]
        if text not in self.indices:
            self.indices[text] = len(self.indices)
            self.size += len(text)
        return [self.indices[text]]


class Packs:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self.inline: dict[str, str] = {}
        """By name, the packs that go inside the page."""
        self._files: set[str] = set()

    @property
    def beside(self) -> Path | None:
        """The folder of packs, if the report has one."""
        return self._folder.path / FOLDER if self._files else None

    def add(self, items: Iterable[T], as_row: Callable[[T, Texts], Any]) -> list[tuple[int, str]]:
        """Pack a row for each item, holding one pack at a time. Returns each pack's first row and name."""
        stored, rows, texts, start = [], [], Texts(), 0
        for item in items:
            rows.append(as_row(item, texts))
            if texts.size >= PACK_SIZE:
                stored.append((start, self._store(rows, texts)))
                rows, texts, start = [], Texts(), start + len(rows)
        return [*stored, (start, self._store(rows, texts))] if rows else stored

    def remove_stale(self) -> None:
        """Delete the packs of earlier reports."""
        with storing(place := self._folder.path / FOLDER):
            for path in place.glob("pack-*.js"):
                if path.stem not in self._files:
                    path.unlink()
        with contextlib.suppress(OSError):
            place.rmdir()

    def _store(self, rows: list[Any], texts: Texts) -> str:
        content = _as_json({"rows": rows, "texts": list(texts.indices)})
        # Named by content, so that a page never reads another report's pack, and none is written twice.
        name = f"pack-{hashlib.sha256(content).hexdigest()[:20]}"
        if (self._folder.path / FOLDER / f"{name}.js").is_file() and self._files:
            self._files.add(name)
            return name
        self.inline[name] = _compressed(content)
        if self._files or sum(map(len, self.inline.values())) > MAX_INLINE:
            while self.inline:
                held, text = self.inline.popitem()
                self._folder.write(Path(FOLDER, f"{held}.js"), f'document.currentScript.packed="{text}";')
                self._files.add(held)
        return name


def packed(value: Any) -> str:
    """JSON data as the page's `unpack` reads it."""
    return _compressed(_as_json(value))


def _as_json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode(errors="replace")


def _compressed(content: bytes) -> str:
    return base64.b64encode(zlib.compress(content, _LEVEL)).decode()
