"""Running an episode's calls: on real tools, or from what the reference recorded."""

import functools
from dataclasses import dataclass

from medcta.agents import Call, Observation, ProblemEnvironment
from medcta.benchmarks.medcta.arguments import same_call
from medcta.benchmarks.medcta.tasks import MedCTATask, Offer
from medcta.benchmarks.player import Player
from medcta.benchmarks.tool_calls import call_tool
from medcta.tools.contract import Tools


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
