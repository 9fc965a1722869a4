"""What an agent is given (a problem and a toolbox), and what it returns (turns)."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from medcta.agents.moves import NO_ACTION, Call, Move, calls_of, no_action, read_call
from medcta.agents.parsing import is_plain, parse_published, parse_tolerant
from medcta.types import LLM, Image, Observation, Record, Reply, ToolSpec

EMPTY_REPLY = "That reply was empty. Call a tool, or give the answer."


@dataclass(frozen=True)
class Problem:
    question: str
    tools: Mapping[str, ToolSpec]
    files: Sequence[str]
    """Paths as the model is shown them."""
    images: Callable[[], tuple[Image, ...]] = tuple
    """Reads the files, for an agent that shows them to the model."""
    root: Path | None = None
    """Where the files are, for an agent that opens them itself."""
    load_images: Callable[[], Awaitable[tuple[Image, ...]]] | None = None
    """Like `images`, without blocking. For an agent that `sees_images`, the engine has already called it."""


class Turn(Record):
    """One reply, raw, and what each of its calls returned."""

    reply: Reply | None = None
    protocol: Literal["react", "react_published", "functions", "plain"] = "react"
    move: Move | None = None
    """Given only where the reply was parsed elsewhere, or there is none, as in the reference."""
    observations: tuple[Observation, ...] = ()

    @property
    def text(self) -> str:
        return self.reply.text if self.reply else ""

    def read(
        self,
        problem: Problem,
        *,
        tolerant: bool | None = None,
        waived: Collection[str] = (),
        last: bool = False,
    ) -> Move:
        """The turn's move, by the parser that played it unless `tolerant` chooses one.

        `last` says that the model had been told to answer, so that an answer needs no label.
        """
        if self.move and not (tolerant and self.reply):
            return self.move
        reply, tools, files = self.reply or Reply(), problem.tools, problem.files
        tolerant = self.protocol != "react_published" if tolerant is None else tolerant
        if self.protocol in ("functions", "plain"):
            calls = calls_of(reply) if tolerant and self.protocol == "functions" else reply.calls
            text = reply.text.strip()
            if calls:
                checked = tuple(read_call(call, tools, files, waived) for call in calls)
                return Move(calls=checked, thought=text if reply.calls else "")
            return Move(answer=text) if text else no_action(EMPTY_REPLY)
        if not tolerant:
            return parse_published(reply.text, tools, files)
        move = parse_tolerant(reply.text, tools, files, waived)
        if move.calls and move.calls[0].name == NO_ACTION:
            if calls := calls_of(reply):  # ReAct has room for one
                return Move(calls=(read_call(calls[0], tools, files, waived),))
            if last and reply.finish == "stop" and is_plain(reply.text):
                return Move(answer=reply.text.strip())
        return move


Toolbox = Callable[[Call], Awaitable[Observation]]
"""Runs a call. A call that already has an `error` is not run, and that error is its observation."""


class Agent(Protocol):
    """Gives one reply at a time, through `step`.

    These attributes are optional: `max_turn`, `sees_images`, `uses_tools`, `brings_tools` (the agent runs its
    own tools), `check()`, which raises `InputError` if the agent cannot play, and `lacks(mode)`, which says
    why it cannot play that mode.
    """

    async def step(self, llm: LLM, problem: Problem, history: Sequence[Turn], last: bool) -> Turn:
        """One reply after the turns so far. On the `last`, the model is told to answer."""
        ...


def max_turn(agent: Agent) -> int:
    return int(getattr(agent, "max_turn", 10))
