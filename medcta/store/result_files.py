"""The files of results and of datasets: one JSON object, with each episode or task on a line of its own.

They are written and read a line at a time, so their size has no limit and does not show in memory.
"""

import functools
import itertools
import json
import marshal
import operator
import re
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import to_json

from medcta.files import accessing
from medcta.settings import naming
from medcta.store.journal import dump_json, load_json
from medcta.store.results import BriefEpisode, BriefScore, DatasetInfo, EpisodeResult, Result, TaskInfo
from medcta.store.texts import LONG, Texts, quote
from medcta.types import EpisodeView, Record, Score, TaskView

_CLOSING = b"]}\n"
_USUAL_TEXT = (
    b'{"task":"","repeat":0,"scores":{"Accuracy":{"value":0.0,"total":1.0,"reason":"","scored":true,'
    b'"causes":{},"details":[],"votes":{}}},"view":{"divergence":null,"failure":null,"confusion":[],'
    b'"entries":[{"label":"","text":"","ok":false,"note":"","cause":"","published":null,"full":"",'
    b'"thinking":""}],"answer":null,"harm":"","published":null},"consulted":{},"judged":[],"stamp":""'
)
"""The compressor's dictionary. It makes a short line a third of the size, and is never stored."""
_QUOTATION = re.compile(rb'\["[0-9a-f]{24}",\d')
_brief_fields = operator.attrgetter(*BriefScore._fields)


class Packed(NamedTuple):
    """A scored episode that waits for the rest of its result."""

    brief: BriefEpisode
    line: bytes
    """All of it, compressed."""


class _StoredTask(Record):
    id: str
    slices: dict[str, list[str]]
    view: TaskView
    digest: str = ""


def pack(episode: EpisodeResult, texts: Mapping[str, str]) -> Packed:
    """`texts` are the episode's long texts in the journal. The view refers to them where it quotes them."""
    stored = episode.model_dump(mode="json")
    for entry in _entries(stored) if texts else ():
        entry |= {
            name: quote(text, texts)
            for name, text in entry.items()
            if isinstance(text, str) and len(text) >= LONG
        }
    return _packed(stored)


def result_lines(result: Result, episodes: Iterable[Packed]) -> Iterator[bytes]:
    lines = (zlib.decompressobj(-zlib.MAX_WBITS, _USUAL_TEXT).decompress(e.line) for e in episodes)
    return _lines(result, "episodes", lines)


def dataset_lines(info: DatasetInfo) -> Iterator[bytes]:
    tasks = ({"id": t.id, "slices": t.slices, "view": t.view, "digest": t.digest} for t in info.tasks)
    return _lines(info, "tasks", map(to_json, tasks))


def read_dataset(path: Path) -> DatasetInfo:
    with accessing(path), naming(str(path)):
        head = load_json(next(lines := _read(path, "tasks")))
        stored = map(_StoredTask.model_validate_json, lines)
        tasks = (TaskInfo(task.id, task.slices, task.view, task.digest) for task in stored)
        return DatasetInfo.model_validate(head | {"tasks": tuple(tasks)})


def read_head(path: Path) -> Result:
    """A result without its episodes. Only the first line is read."""
    with accessing(path), naming(str(path)):
        return Result.model_validate(load_json(next(_read(path, "episodes"))) | {"episodes": ()})


def read_result(path: Path) -> Result:
    """A result with its episodes in brief, and without their stamps."""
    with accessing(path), naming(str(path)):
        head, episodes = next(parts := map(load_json, _read(path, "episodes"))), []
        for stored in parts:
            stored.pop("stamp", None)
            episodes.append(episode := _brief(stored))
            # Older results do not say which scores needed a judge, so a partly judged one has no total.
            if "judged" not in stored and head.get("judges") and episode.view:
                head["metrics"] |= {name: None for name, score in episode.scores.items() if not score.scored}
        return Result.model_validate(head | {"episodes": episodes})


def read_packed(path: Path) -> Iterator[Packed]:
    """Each stored episode as `pack` gave it."""
    with accessing(path), naming(str(path)):
        next(parts := map(load_json, _read(path, "episodes")))
        yield from map(_packed, parts)


def read_episodes(path: Path, texts: Texts) -> Iterator[EpisodeResult]:
    with accessing(path), naming(str(path)):
        for line in episode_lines(path):
            yield EpisodeResult.model_validate(unquoted(line, texts))


def episode_lines(path: Path) -> Iterator[bytes]:
    """Each episode's JSON as it is stored."""
    with accessing(path):
        yield from itertools.islice(_read(path, "episodes"), 1, None)


def may_quote(line: bytes) -> bool:
    """Whether a stored episode may refer to the journal's texts."""
    return bool(_QUOTATION.search(line))


def unquoted(line: bytes, texts: Texts) -> dict[str, Any]:
    """A stored episode, with the texts that it quotes from the journal."""
    stored = dict(load_json(line))
    for entry in _entries(stored):
        entry |= {name: texts.join(item) for name, item in entry.items() if _is_quoted(item)}
    return stored


def _opening(field: str) -> bytes:
    return f',"{field}":[\n'.encode()


def _lines(head: BaseModel, field: str, items: Iterable[bytes]) -> Iterator[bytes]:
    yield head.model_dump_json(exclude={field}).encode()[:-1] + _opening(field)
    for index, item in enumerate(items):
        yield (b",%b\n" if index else b"%b\n") % item
    yield _CLOSING


def _read(path: Path, field: str) -> Iterator[bytes]:
    """The JSON of the object without the list in `field`, and then of each item of that list."""
    with path.open("rb", buffering=2**18) as lines:
        first = lines.readline()
        if not first.endswith(_opening(field)):  # an older format, or a file saved by another program
            if not isinstance(whole := json.loads(first + lines.read()), dict):
                raise ValueError("is not a JSON object")
            items = whole.pop(field, ())
            yield from map(dump_json, (whole, *items))
            return
        yield first + _CLOSING
        for line in lines:
            if line == _CLOSING:
                return
            yield line.removeprefix(b",")
        raise ValueError("is cut short; score the run again with --mode eval")


def _entries(stored: dict[str, Any]) -> Iterable[dict[str, Any]]:
    return view.get("entries", ()) if (view := stored.get("view")) else ()


def _is_quoted(item: Any) -> bool:
    return isinstance(item, list) and any(isinstance(piece, list) for piece in item)


def _packed(stored: dict[str, Any]) -> Packed:
    compressor = zlib.compressobj(1, wbits=-zlib.MAX_WBITS, zdict=_USUAL_TEXT)
    line = compressor.compress(dump_json(stored)) + compressor.flush()
    return Packed(_brief(stored), line)


def _brief(stored: dict[str, Any]) -> BriefEpisode:
    """The brief form of a stored episode, whose details and texts it removes.

    Most episodes are scored like many others, and share their parts with them. The parts are looked up in
    marshalled form, which is the quickest way to make JSON hashable.
    """
    for score in stored["scores"].values():
        score.pop("details", None)
    if view := stored.get("view"):
        for text in ("entries", "answer", "orders", "reference"):
            view.pop(text, None)
    rest = view, stored.get("judged", ()), stored.get("unreadable", (0, 0))
    view, judged, unreadable = _shared_rest(marshal.dumps(rest, 2))
    scores = _shared_scores(marshal.dumps(stored["scores"], 2))
    task, stamp = sys.intern(stored["task"]), stored.get("stamp", "")
    return BriefEpisode(task, stored["repeat"], scores, view, judged, stamp, unreadable)


@functools.lru_cache(1024)
def _shared_rest(fields: bytes) -> tuple[EpisodeView | None, tuple[str, ...], tuple[int, int]]:
    view, judged, (unreadable, replies) = marshal.loads(fields)
    return None if view is None else EpisodeView.model_validate(view), tuple(judged), (unreadable, replies)


@functools.lru_cache(1024)
def _shared_scores(scores: bytes) -> dict[str, BriefScore]:
    return {sys.intern(name): _shared_score(marshal.dumps(s, 2)) for name, s in marshal.loads(scores).items()}


@functools.lru_cache(4096)
def _shared_score(fields: bytes) -> BriefScore:
    return BriefScore(*_brief_fields(Score.model_validate(marshal.loads(fields))))
