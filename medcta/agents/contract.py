"""What an agent is given, and what it leaves behind."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from medcta.agents.moves import Call, Move, check_call, load_object, no_action
from medcta.agents.parsing import parse_published, parse_tolerant
from medcta.parallel import together
from medcta.types import LLM, Image, Observation, Record, Reply, ToolSpec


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


class Turn(Record):
    """One reply, raw, and what each of its calls returned."""

    reply: Reply | None = None
    protocol: Literal["react", "react_published", "functions", "plain"] = "react"
    move: Move | None = None
    """Given only where the reply was parsed elsewhere, or there is none, as in the reference."""
    observations: tuple[Observation, ...] = ()

    def read(self, problem: Problem, *, tolerant: bool | None = None, waived: Collection[str] = ()) -> Move:
        """The move that was played, or the one that the other parser finds."""
        if self.move and not (tolerant and self.reply):
            return self.move
        reply = self.reply or Reply()
        if self.protocol in ("react", "react_published"):
            if self.protocol == "react" if tolerant is None else tolerant:
                return parse_tolerant(reply.text, problem.tools, problem.files, waived)
            return parse_published(reply.text, problem.tools, problem.files)
        if reply.calls:
            calls = (
                check_call(
                    c.name,
                    c.arguments,
                    load_object(c.arguments or "{}"),
                    problem.tools,
                    problem.files,
                    waived,
                )
                for c in reply.calls
            )
            return Move(calls=tuple(calls), thought=reply.text.strip())
        if reply.text.strip():
            return Move(answer=reply.text.strip())
        return no_action("That reply was empty. Call a tool, or give the answer.")


Toolbox = Callable[[Call], Awaitable[Observation]]
"""Runs a call. One that is errored already comes back as its error."""


class Agent(Protocol):
    """An agent may also have what the harness plans by: `max_turn`, `sees_images`, `uses_tools`,
    `brings_tools` (it runs its own), `check()`, which raises `InputError` if it cannot play, and
    `lacks(mode)`, which says why it cannot play that mode.
    """

    async def step(self, llm: LLM, problem: Problem, history: Sequence[Turn], last: bool) -> Turn:
        """One reply after the turns so far. On the `last`, the model is told to answer."""
        ...


async def solve(agent: Agent, llm: LLM, problem: Problem, toolbox: Toolbox) -> list[Turn]:
    """Let an agent work alone until it answers or runs out of turns. One with a `solve` runs its own loop."""
    if own := getattr(agent, "solve", None):
        return list(await own(llm, problem, toolbox))
    turns: list[Turn] = []
    for turns_left in reversed(range(max_turn(agent))):
        turn = await agent.step(llm, problem, turns, not turns_left)
        move = turn.read(problem)
        if (
            move.answer is not None
            or not turns_left
            or (turn.reply and turn.reply.finish == "context_overflow")
        ):
            return [*turns, turn]
        observations = await together(toolbox(call) for call in move.calls)
        turns.append(turn.model_copy(update={"observations": tuple(observations)}))
    return turns


def max_turn(agent: Agent) -> int:
    return int(getattr(agent, "max_turn", 10))
