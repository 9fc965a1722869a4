"""Running an episode's calls: on real tools, or from what the reference recorded."""

import functools
from dataclasses import dataclass
from typing import Any

from medcta.agents import Call, Observation, Problem, ProblemEnvironment
from medcta.agents.moves import tool_arguments
from medcta.benchmarks.medcta.arguments import same_call
from medcta.benchmarks.medcta.tasks import MedCTATask, Offer
from medcta.benchmarks.player import Player
from medcta.errors import ToolError
from medcta.tools.contract import Tools
from medcta.tools.specs import NOT_RECORDED

MAX_OBSERVATION = 50_000


@dataclass(frozen=True)
class Environments:
    """Makes each episode's environment. Without `tools`, calls are replayed."""

    offer: Offer
    tools: Tools | None = None

    async def __call__(self, task: MedCTATask, player: Player) -> ProblemEnvironment:
        if self.tools is None or player.unpaid:
            return ProblemEnvironment(task.problem(self.offer), Replay(task))
        problem = task.problem(self.offer, self.tools.extra.values())
        return ProblemEnvironment(problem, functools.partial(call_tool, self.tools, problem, player))


class Replay:
    """Answers a call with the observation of a reference call that means the same."""

    def __init__(self, task: MedCTATask) -> None:
        self._task = task
        self._used: set[int] = set()
        self._recorded = [
            pair
            for turn in task.reference
            if turn.move
            for pair in zip(turn.move.calls, turn.observations, strict=False)
            if pair[0].name in task.specs
        ]

    async def __call__(self, call: Call) -> Observation:
        candidates = [
            (recorded.arguments != call.arguments, index in self._used, index)
            for index, (recorded, _) in enumerate(self._recorded)
            if same_call(call, recorded, self._task)
        ]
        if not candidates:
            text = f"Nothing was recorded for this call of {call.name}: the tools are replayed, not run."
            return Observation(text=text, unrecorded=True)
        self._used.add(index := min(candidates)[2])
        return self._recorded[index][1]


async def call_tool(tools: Tools, problem: Problem, player: Player, call: Call) -> Observation:
    assert isinstance(call.arguments, dict) and problem.root, "the environment has checked the call"
    tool = problem.tools[call.name]
    arguments = tool_arguments(call.arguments, tool)
    if missing := [p.name for p in tool.inputs if not p.optional and p.name not in arguments]:
        return Observation(text=f"{call.name} needs a value for {missing[0]!r}, not null.", error=True)
    # `check_call` has made sure that an image argument names one of the task's own files.
    arguments |= {
        p.name: problem.root / arguments[p.name]
        for p in tool.inputs
        if p.type == "image" and p.name in arguments
    }
    stored = await player.remember(
        [call.name, call.arguments], functools.partial(_run, tools, call.name, arguments)
    )
    return Observation.model_validate(stored)


async def _run(tools: Tools, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        text, failed = await tools.call(name, arguments), False
    except ToolError as error:
        text, failed = str(error), True
    if len(text) > MAX_OBSERVATION:
        text = f"{text[:MAX_OBSERVATION]}\n[cut at {MAX_OBSERVATION} characters]"
    return {"text": text, "error": failed, "unrecorded": text == NOT_RECORDED}
