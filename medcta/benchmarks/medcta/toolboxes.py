"""Running an episode's calls: on real tools, or from what the reference recorded."""

import functools
from dataclasses import dataclass

from medcta.agents import Call, Observation, ProblemEnvironment
from medcta.benchmarks.medcta.arguments import same_call
from medcta.benchmarks.medcta.tasks import MedCTATask, Offer
from medcta.benchmarks.player import Player
from medcta.benchmarks.tool_calls import call_tool
from medcta.errors import ToolError
from medcta.tools.arithmetic import evaluate
from medcta.tools.contract import Tools


@dataclass(frozen=True)
class Environments:
    """Makes each episode's environment. Without `tools`, calls are replayed."""

    offer: Offer
    tools: Tools | None = None
    lenient: bool = False

    async def __call__(self, task: MedCTATask, player: Player) -> ProblemEnvironment:
        if self.tools is None or player.unpaid:
            return ProblemEnvironment(task.problem(self.offer), Replay(task, self.lenient))
        problem = task.problem(self.offer, self.tools.extra.values())
        return ProblemEnvironment(problem, functools.partial(call_tool, self.tools, problem, player))


class Replay:
    """Answers a call with the observation of a reference call that means the same.

    A lenient replay answers any other call with what the reference got from that tool.
    """

    def __init__(self, task: MedCTATask, lenient: bool = False) -> None:
        self._task, self._lenient = task, lenient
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
        if candidates:
            return self._give(min(candidates)[2])
        if self._lenient and (seen := self._stand_in(call)):
            return seen.model_copy(update={"unrecorded": True})
        text = f"Nothing was recorded for this call of {call.name}: the tools are replayed, not run."
        return Observation(text=text, unrecorded=True)

    def _stand_in(self, call: Call) -> Observation | None:
        """Lenient replay's answer: the tool's next recorded result, for the same image if there is one."""
        if call.name == "Calculator":  # the result of another sum would be false, and is often the answer
            try:
                return Observation(text=str(evaluate(str(_argument(call, "expression")))))
            except ToolError as error:
                return Observation(text=str(error), error=True)
        candidates = [
            (_argument(recorded, "image") != _argument(call, "image"), index in self._used, index)
            for index, (recorded, _) in enumerate(self._recorded)
            if recorded.name == call.name
        ]
        if not candidates:
            return None
        return Observation(
            text=f"[Recorded for another call of {call.name}] {self._give(min(candidates)[2]).text}"
        )

    def _give(self, index: int) -> Observation:
        self._used.add(index)
        return self._recorded[index][1]


def _argument(call: Call, name: str) -> object:
    return call.arguments.get(name) if isinstance(call.arguments, dict) else None
