"""What a back end finds, and how a model is shown it."""

import re
from collections.abc import Sequence
from typing import Protocol

from medcta.types import Record

MAX_HITS = 10
MAX_QUERY = 1000
MAX_TEXT = 1500
NO_RESULTS = "The search found nothing. Try fewer or other words."

_SHORTEST_SNIPPET = 300
_FILLER = re.compile(
    "an?|and|are|as|at|by|do|does|for|from|how|in|is|not|of|on|or|that|the|to|what|when|which|why|with"
)


class Hit(Record):
    title: str = ""
    text: str = ""
    source: str = ""


class Backend(Protocol):
    name: str

    async def find(self, query: str) -> list[Hit]:
        """The best `MAX_HITS`, whatever was asked for, so that one record serves every `k`."""
        ...


def keywords(query: str) -> list[str]:
    """The words alone: a model's colon, bracket or NOT must not act as a query language's syntax."""
    words = re.findall(r"\w+(?:[-.]\w+)*", query.lower())
    return [word for word in words if not _FILLER.fullmatch(word)]


def numbered(hits: Sequence[Hit], limit: int) -> str:
    """The hits as a numbered list of at most `limit` characters.

    Long hits are cut to fit. If that would leave each too short to read, the last ones are dropped.
    """
    shown = hits[: max(limit // _SHORTEST_SNIPPET, 1)] if _length(hits) > limit else hits
    lines = _lines(shown)
    room = limit + 1
    for rank, index in enumerate(sorted(range(len(lines)), key=lambda i: len(lines[i]))):
        if len(lines[index]) > (share := room // (len(lines) - rank) - 1):
            lines[index] = f"{lines[index][: share - 1]}…"
        room -= len(lines[index]) + 1
    return "\n".join(lines) or NO_RESULTS


def _lines(hits: Sequence[Hit]) -> list[str]:
    texts = (": ".join(filter(None, (hit.title, hit.text))) for hit in hits)
    return [f"{number}. {' '.join(text.split())}" for number, text in enumerate(texts, 1)]


def _length(hits: Sequence[Hit]) -> int:
    return len("\n".join(_lines(hits)))
