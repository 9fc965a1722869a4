"""MedR-Bench's four settings, and the stored record of an episode."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from medcta.benchmarks.episodes import InteractiveEpisode
from medcta.benchmarks.medrbench.cases import Kind
from medcta.benchmarks.medrbench.replies import ParsedReply, Section, read_reply
from medcta.types import Reply

Mode = Literal["oracle", "one_turn", "free_turn", "treatment"]
MULTI_TURN = ("one_turn", "free_turn")
MAX_REPLIES = 5


class Consultation(InteractiveEpisode):
    replies: tuple[Reply, ...]
    results: tuple[str, ...] = ()
    """What the record keeper sent after each reply but the last; empty where nothing was asked for."""
    requests: tuple[str, ...] | None = Field(default=None, exclude_if=lambda requests: requests is None)
    """Set where the record keeper was a tool: the request behind each result. The one reply is the answer."""


@dataclass(frozen=True)
class ParsedTurn:
    reply: Reply
    reading: ParsedReply
    missing: tuple[Section, ...]
    by_tool: bool = False
    """Whether this is only a request that was made by calling the tool."""


def kind_of(mode: Mode) -> Kind:
    return "treatment" if mode == "treatment" else "diagnosis"


def read_turn(mode: Mode, index: int, reply: Reply) -> ParsedTurn:
    reading = read_reply(reply.text, "conclusion" if mode in MULTI_TURN else "answer")
    expected: list[Section] = ["reasoning", "answer"]
    if mode == "free_turn" or (mode == "one_turn" and index == 0):
        expected.append("request")
    return ParsedTurn(reply, reading, tuple(name for name in expected if name not in reading.sections))


def read_turns(mode: Mode, episode: Consultation) -> list[ParsedTurn]:
    if episode.requests is None:
        return [read_turn(mode, index, reply) for index, reply in enumerate(episode.replies)]
    asked = [
        ParsedTurn(Reply(content=text), ParsedReply((), "", text, frozenset()), (), by_tool=True)
        for text in episode.requests
    ]
    return [*asked, read_turn("oracle", 0, episode.replies[-1])]


def requested(turns: Sequence[ParsedTurn]) -> str:
    """The text of all requests to the record keeper.

    The last reply's is left out, since it gets no answer.
    """
    return "\n\n".join(filter(None, (turn.reading.request for turn in turns[:-1])))
