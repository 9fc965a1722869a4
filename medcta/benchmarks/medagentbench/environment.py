"""One episode's health record, and the paper's commands for it. Writes are recorded and change no chart."""

import functools
import itertools
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from medcta.agents import Act, Dialect, RecordedModel
from medcta.agents.builtin import Prompted, UsualWay
from medcta.benchmarks.medagentbench.commands import NOT_JSON, SERVICE, Command, read_call, read_commands
from medcta.benchmarks.medagentbench.connection import EMBEDDED_BASE, Connection, Reader
from medcta.benchmarks.medagentbench.functions import FINISH, declare, listing
from medcta.benchmarks.medagentbench.own import fetch_own_chart
from medcta.benchmarks.medagentbench.tasks import OWN, Chart, EhrTask, Outcome
from medcta.benchmarks.medagentbench.trajectory import ACCEPTED, ENDINGS, INVALID, as_outcome
from medcta.environments import Environment, Service, Step, task_text
from medcta.prompts import load_prompts, render
from medcta.types import Function, FunctionCall, Message, Observation, Reply, Request

PROMPT_FOLDER = Path(__file__).parent / "prompts"
MAX_API_CHARS = 2**24
"""Of a response over HTTP. A program reads it, so the limit for a model's context does not apply."""
_HTTP_ERROR = re.compile(r"HTTP (\d{3}): (.*)", re.S)


@dataclass(frozen=True)
class Ehr:
    """What a run's episodes share."""

    connection: Connection
    functions: Sequence[Function]
    opening: str
    """The template of the instructions for an outside agent."""
    max_response_chars: int

    async def environment(self, task: EhrTask, model: RecordedModel) -> "EhrEnvironment":
        connection = self.connection.at(task)
        # First, so that a task that cannot be graded costs nothing.
        own = task.kind == OWN or task.flaw()  # only refsol.py grades a task with a flaw
        chart = await (fetch_own_chart(connection.client, task) if own else connection.chart(task))

        async def shown() -> str:
            # A user's agent could write to a real address, so it is never shown one.
            return connection.shown if isinstance(model.agent, Prompted | UsualWay) else EMBEDDED_BASE

        # An episode that is resumed on a new address goes on under the old one, and its replies still fit.
        base = await model.remember("base", shown)
        read, read_for_api = (
            connection.reader(base, limit, model.remember)
            for limit in (self.max_response_chars, MAX_API_CHARS)
        )
        return EhrEnvironment(self, task, chart, base, read, read_for_api)


@dataclass(frozen=True)
class EhrEnvironment:
    ehr: Ehr
    task: EhrTask
    chart: Chart
    base: str
    read: Reader
    read_for_api: Reader

    @property
    def opening(self) -> Sequence[Message]:
        how = render(self.ehr.opening, api_base=self.base)
        return Message("system", how), Message("user", heading(self.task) + self.task.instruction)

    @property
    def tools(self) -> Sequence[Function]:
        return [function for function in declare(self.ehr.functions) if function != FINISH]

    @property
    def services(self) -> Mapping[str, Service]:
        return {SERVICE: self._serve}

    async def call(self, call: FunctionCall) -> Observation:
        command = read_call(call, self.base)
        if command.verb == "GET":
            outcome = await self.read(command.url)
            return Observation(text=outcome.text, error=not outcome.ok)
        if command.verb == "POST":
            return INVALID if command.value is NOT_JSON else ACCEPTED
        names = ", ".join(tool.name for tool in self.tools)
        return Observation(text=f"Call one of these tools, with a JSON object: {names}.", error=True)

    async def say(self, text: str) -> None:
        return None

    async def _serve(self, method: str, path: str, body: str, base: str) -> tuple[int, str]:
        request = json.dumps({"method": method, "path": path, "body": body})
        command = read_call(FunctionCall(id="", name=SERVICE, arguments=request), self.base)
        if command.verb == "POST":
            if not isinstance(resource := command.value, dict):
                return 400, _problem("invalid", "The body is not a JSON object. Nothing was recorded.")
            return 201, json.dumps(resource | {"id": "recorded"})
        if command.verb != "GET":
            return 405, _problem("not-supported", "Read with one GET at a time, and order with POST.")
        outcome = await self.read_for_api(command.url)
        text = outcome.text.replace(self.base.rstrip("/"), base.rstrip("/"))
        if outcome.ok:
            return 200, text
        status, text = (int(m[1]), m[2]) if (m := _HTTP_ERROR.fullmatch(text)) else (400, text)
        return max(status, 400), text if text.startswith("{") else _problem("processing", text)


class Dialogue(Dialect):
    """The paper's text commands or, with `native`, function calls that stand for them."""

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
            context=self.task.full_context,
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

    def read(self, step: Step, last: bool) -> Act:
        self._commands = read_commands(step.reply or Reply(), self._base)
        calls = [c.as_call() for c in itertools.takewhile(lambda c: c.verb not in ENDINGS, self._commands)]
        ending = self._commands[len(calls) :]
        return Act(calls, (ending[0].body or ending[0].text) if ending else None)

    def tell(self, step: Step, used: int) -> Sequence[str]:
        return list(map(self.report, self._commands, map(as_outcome, step.observations)))


@functools.cache
def usual_prompts() -> Mapping[str, str]:
    return load_prompts(PROMPT_FOLDER, {})


def heading(task: EhrTask) -> str:
    return f"Context: {task.full_context}\nRequest: "


def _problem(code: str, text: str) -> str:
    issue = {"severity": "error", "code": code, "diagnostics": text}
    return json.dumps({"resourceType": "OperationOutcome", "issue": [issue]})
