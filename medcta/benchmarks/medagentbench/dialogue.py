"""How our own agents act here: by the paper's text commands, or by native calls that stand for them."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

from medcta.agents import Act, TextProtocol, Turn
from medcta.benchmarks.episodes import Played
from medcta.benchmarks.medagentbench.commands import Command, read_commands
from medcta.benchmarks.medagentbench.course import ENDINGS
from medcta.benchmarks.medagentbench.environment import ACCEPTED, INVALID, EhrEnvironment, heading
from medcta.benchmarks.medagentbench.functions import declare, listing
from medcta.benchmarks.medagentbench.tasks import EhrEpisode, EhrTask, Outcome, Round, SampleStatus
from medcta.environments import Environment, task_text
from medcta.prompts import load_prompts, render
from medcta.types import Function, Message, Observation, Reply, Request

PROMPT_FOLDER = Path(__file__).parent / "prompts"
_UNSERVED = {"context_overflow": SampleStatus.AGENT_CONTEXT_LIMIT, "refusal": SampleStatus.TASK_ERROR}


@functools.cache
def usual_prompts() -> Mapping[str, str]:
    return load_prompts(PROMPT_FOLDER, {})


class Dialogue(TextProtocol):
    def __init__(
        self,
        task: EhrTask,
        base: str,
        functions: Sequence[Function],
        prompts: Mapping[str, str],
        max_round: int,
        native: bool = False,
    ) -> None:
        super().__init__(max_round)
        self.task, self._base, self._functions, self._prompts = task, base, functions, prompts
        self._declared = declare(functions) if native else ()
        self._commands: Sequence[Command] = ()

    def first_message(self, instruction: str) -> str:
        return render(
            self._prompts["task_functions" if self._declared else "task"],
            api_base=self._base,
            functions=listing(self._functions, self._base),
            max_round=self.max_turn,
            context=self.task.context,
            instruction=instruction,
        )

    def report(self, command: Command, outcome: Outcome) -> str:
        if command.verb == "POST" and outcome.text:  # a wrapper's words
            return outcome.text if outcome.ok else f"Error: {outcome.text}"
        return render(self._prompts["outcome"], verb=command.verb, ok=outcome.ok, text=outcome.text)

    def opening(self, environment: Environment) -> Sequence[Message]:
        return [Message("user", self.first_message(task_text(environment).removeprefix(heading(self.task))))]

    def request(self, messages: Sequence[Message], environment: Environment, last: bool) -> Request:
        return Request(tuple(messages), self._declared)

    def read(self, turn: Turn, last: bool) -> Act:
        self._commands = read_commands(turn.reply or Reply(), self._base)
        calls = [c.as_call() for c in itertools.takewhile(lambda c: c.verb not in ENDINGS, self._commands)]
        ending = self._commands[len(calls) :]
        return Act(calls, (ending[0].body or ending[0].text) if ending else None)

    def tell(self, turn: Turn, used: int) -> Sequence[str]:
        return list(map(self.report, self._commands, map(_as_outcome, turn.observations)))


def as_episode(environment: EhrEnvironment, played: Played) -> EhrEpisode:
    rounds = tuple(
        Round(reply=turn.reply or Reply(), outcomes=tuple(map(_as_outcome, turn.observations)))
        for turn in played.turns
    )
    if played.ending:
        status = SampleStatus.TASK_ERROR if played.ending.answer is None else SampleStatus.COMPLETED
    else:
        endings = (ENDINGS.get(command.verb) for command in read_commands(rounds[-1].reply, environment.base))
        ended = next(filter(None, endings), SampleStatus.TASK_LIMIT_REACHED)
        status = _UNSERVED.get(rounds[-1].reply.finish, ended)
    return EhrEpisode(
        base=environment.base,
        server=environment.ehr.connection.server,
        chart=environment.chart,
        rounds=rounds,
        status=status,
        actions=tuple(played.actions) if played.ending else (),
    )


def _as_outcome(seen: Observation) -> Outcome:
    return Outcome(ok=not seen.error, text="" if seen in (ACCEPTED, INVALID) else seen.text)
