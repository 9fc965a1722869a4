"""A question with tools as an environment, in which any agent with a `step` method can act."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from medcta.agents.contract import Agent, Problem, Toolbox, Turn, max_turn
from medcta.agents.loop import Act, take_turns
from medcta.agents.moves import Call, Move, read_call
from medcta.environments import Action, Environment, Service, task_text
from medcta.prompts import load_prompts, render
from medcta.types import LLM, Function, FunctionCall, Message, Observation

OPENING = load_prompts(Path(__file__).parent / "prompts" / "problem", {})["opening"]


@dataclass(frozen=True)
class ProblemEnvironment:
    """Checks each call before the toolbox runs it. The first `say` is the answer, and ends the episode."""

    problem: Problem
    toolbox: Toolbox
    services: Mapping[str, Service] = field(default_factory=dict)
    how: str = OPENING
    """The template of an outside agent's instructions. Our own agents have prompts of their own."""

    @property
    def opening(self) -> Sequence[Message]:
        how = render(self.how, files=self.problem.files, tools=bool(self.problem.tools))
        return Message("system", how), Message("user", self.problem.question)

    @property
    def tools(self) -> Sequence[Function]:
        return [tool.as_function() for tool in self.problem.tools.values()]

    async def call(self, call: FunctionCall) -> Observation:
        checked = read_call(call, self.problem.tools, self.problem.files)
        return Observation(text=checked.error, error=True) if checked.error else await self.toolbox(checked)

    async def say(self, text: str) -> None:
        return None


@dataclass(frozen=True)
class _Stepping:
    agent: Agent
    problem: Problem

    @property
    def max_turn(self) -> int:
        return max_turn(self.agent)

    async def ask(self, llm: LLM, environment: Environment, history: Sequence[Turn], last: bool) -> Turn:
        return await self.agent.step(llm, self.problem, history, last)

    def read(self, turn: Turn, last: bool) -> Act:
        move = turn.read(self.problem, last=last)
        if last or move.answer is not None:
            return Act(speech=move.answer)
        return Act([_as_sent(call) for call in move.calls])


async def solve(agent: Agent, problem: Problem, environment: Environment, llm: LLM) -> list[Turn]:
    """Let an agent work until it answers or runs out of turns. One with a `solve` runs its own loop."""
    problem = await prepared(agent, replace(problem, question=task_text(environment)))
    if not (own := getattr(agent, "solve", None)):
        return await take_turns(_Stepping(agent, problem), environment, llm)

    async def toolbox(call: Call) -> Observation:
        return sent if isinstance(sent := _as_sent(call), Observation) else await environment.call(sent)

    turns = list(await own(llm, problem, toolbox))
    if turns and (answer := turns[-1].read(problem).answer) is not None:
        await environment.say(answer)
    return turns


async def prepared(agent: Agent, problem: Problem) -> Problem:
    """The problem with its images already read, off the event loop, if the agent shows them to the model."""
    if not (problem.load_images and getattr(agent, "sees_images", False)):
        return problem
    images = await problem.load_images()
    return replace(problem, images=lambda: images)


def as_turn(action: Action, problem: Problem) -> Turn:
    """A recorded action as a turn with no reply, for the graders that read turns."""
    calls = (read_call(action.call, problem.tools, problem.files),) if action.call else ()
    seen = (action.observation,) if action.observation else ()
    return Turn(protocol="functions", move=Move(calls=calls, answer=action.speech), observations=seen)


def _as_sent(call: Call) -> FunctionCall | Observation:
    if call.error:
        return Observation(text=call.error, error=True)
    given = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments, default=str)
    return FunctionCall(id="", name=call.name, arguments=given)
