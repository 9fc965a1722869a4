"""`results/<model>/<dataset>.json`: one JSON object, with each episode on a line of its own.

It is written and read a line at a time, so its size has no limit and does not show in memory.
"""

import functools
import json
import marshal
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from medcta.files import accessing
from medcta.settings import naming
from medcta.store.results import EpisodeResult, Result
from medcta.store.texts import Texts, quote
from medcta.types import Score

_OPENING, _CLOSING = b',"episodes":[\n', b"]}\n"


class Packed(NamedTuple):
    """A scored episode that waits for the rest of its result."""

    brief: EpisodeResult
    """Without its view's entries and its scores' details."""
    line: bytes
    """All of it, compressed."""


def pack(episode: EpisodeResult, texts: Mapping[str, str]) -> Packed:
    """`texts` are the episode's long texts in the journal. The view refers to them where it quotes them."""
    stored = episode.model_dump(mode="json")
    for entry in _entries(stored):
        entry |= {name: quote(text, texts) for name, text in entry.items() if isinstance(text, str)}
    line = json.dumps(stored, separators=(",", ":")).encode()
    return Packed(_brief(stored), zlib.compress(line, 1))


def result_lines(result: Result, episodes: Iterable[Packed]) -> Iterator[bytes]:
    yield result.model_dump_json(exclude={"episodes"}).encode()[:-1] + _OPENING
    for index, episode in enumerate(episodes):
        yield (b"," if index else b"") + zlib.decompress(episode.line) + b"\n"
    yield _CLOSING


def read_result(path: Path) -> Result:
    """A result with brief episodes."""
    with accessing(path), naming(str(path)):
        parts = _read(path)
        return Result.model_validate(next(parts) | {"episodes": tuple(map(_brief, parts))})


def read_episodes(path: Path, texts: Texts) -> Iterator[EpisodeResult]:
    with accessing(path), naming(str(path)):
        parts = _read(path)
        next(parts)
        for stored in parts:
            for entry in _entries(stored):
                entry |= {name: texts.join(item) for name, item in entry.items() if _is_quoted(item)}
            yield EpisodeResult.model_validate(stored)


def _read(path: Path) -> Iterator[dict[str, Any]]:
    """The result without its episodes, and then each of them."""
    with path.open("rb") as lines:
        if not (first := lines.readline()).endswith(_OPENING):  # format 1, or a file saved by another program
            if not isinstance(whole := json.loads(first + lines.read()), dict):
                raise ValueError("is not a result")
            episodes = whole.pop("episodes", ())
            yield whole
            yield from episodes
            return
        yield json.loads(first + _CLOSING)
        for line in lines:
            if line == _CLOSING:
                return
            yield json.loads(line.removeprefix(b","))
        raise ValueError("is cut short; score the run again with --mode eval")


def _entries(stored: dict[str, Any]) -> list[dict[str, Any]]:
    return list((stored.get("view") or {}).get("entries", ()))


def _is_quoted(item: Any) -> bool:
    return isinstance(item, list) and any(isinstance(piece, list) for piece in item)


def _brief(stored: dict[str, Any]) -> EpisodeResult:
    scores = {
        name: _score(marshal.dumps(score | {"details": ()}, 2)) for name, score in stored["scores"].items()
    }
    view = stored.get("view") and stored["view"] | {"entries": ()}
    return EpisodeResult.model_validate(stored | {"scores": scores, "view": view, "consulted": {}})


@functools.lru_cache(4096)
def _score(fields: bytes) -> Score:
    """Most scores are one of a few, such as 0 of 1 with no reason, and can share one object.

    Their fields come marshalled, which is the quickest way to make them hashable.
    """
    return Score.model_validate(marshal.loads(fields))
