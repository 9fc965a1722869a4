"""MedAgentBench's settings, and how a task is played and scored."""

import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr

from medcta.agents import FunctionCalling, ReAct
from medcta.agents.choice import build_agent
from medcta.benchmarks.base import Baseline, Benchmark
from medcta.benchmarks.medagentbench import views
from medcta.benchmarks.medagentbench.audit import audit_tasks
from medcta.benchmarks.medagentbench.connection import EXTERNAL, Connection, embedded, external
from medcta.benchmarks.medagentbench.data import (
    FUNC_FILE,
    TASK_FILE,
    find_task_file,
    load_tasks,
    records_beside,
)
from medcta.benchmarks.medagentbench.dialogue import PROMPT_FOLDER, Dialogue, usual_prompts
from medcta.benchmarks.medagentbench.download import usual_folder
from medcta.benchmarks.medagentbench.functions import OUR_FUNCTIONS, declare, read_functions
from medcta.benchmarks.medagentbench.grading import METRICS, Grader
from medcta.benchmarks.medagentbench.paper import is_official, paper_rows
from medcta.benchmarks.medagentbench.records import load_records
from medcta.benchmarks.medagentbench.reference import reference
from medcta.benchmarks.medagentbench.refsol import Refsol, stored_server
from medcta.benchmarks.medagentbench.sample import fresh_tasks
from medcta.benchmarks.medagentbench.server import check_installed
from medcta.benchmarks.medagentbench.synthetic import complete_records
from medcta.benchmarks.medagentbench.tasks import EhrEpisode, EhrTask, Outcome
from medcta.benchmarks.player import Player, Services
from medcta.errors import InputError
from medcta.files import digest, read_json
from medcta.judge import Judge
from medcta.llms.scripted import Script
from medcta.llms.spec import ModelSpec
from medcta.prompts import load_prompts
from medcta.settings import Name, Url, naming
from medcta.types import EpisodeView, Finding, Function, Metric, Score, TaskView


def _protocol(agent: Any) -> str:
    """How an agent plays here. ReAct is the text protocol's counterpart, so one config can serve both."""
    if isinstance(agent, str) and agent.lower() == "text":
        return "text"
    if isinstance(built := build_agent(agent), FunctionCalling | ReAct):
        return "functions" if isinstance(built, FunctionCalling) else "text"
    raise ValueError("MedAgentBench is played by its own text protocol, or by agent='functions'")


def _as_base(url: str) -> str:
    if urlsplit(url).query or "#" in url:
        raise ValueError("a base URL has no query or fragment")
    return f"{url.rstrip('/')}/"


class MedAgentBench(Benchmark[EhrTask, EhrEpisode]):
    abbr: Name = "medagentbench"
    data_file: str | None = None
    """The original's name for `path`."""
    func_file: str | None = None
    fhir_api_base: Annotated[Url, AfterValidator(_as_base)] | None = None
    fhir_headers: dict[str, str] = Field(default_factory=dict)
    records: list[str] | None = None
    """NDJSON files or bundles for the embedded server. By default, the NDJSON files beside the tasks."""
    seed: int = 0
    max_round: int = Field(default=5, ge=1, le=200)
    max_response_chars: int = Field(default=200_000, ge=100, le=2**24)
    agent: Annotated[Literal["text", "functions"], BeforeValidator(_protocol)] = "text"
    """For the models that name none of their own."""
    prompts: dict[str, str] = Field(default_factory=dict)
    refsol: str | None = None

    episode_type: ClassVar[type[EhrEpisode]] = EhrEpisode
    # The server and its charts are held to the conditions of play instead, since scoring needs neither.
    may_change: ClassVar[frozenset[str]] = Benchmark.may_change | {
        *("data_file", "func_file", "fhir_api_base", "fhir_headers", "records", "seed", "refsol")
    }
    play_only: ClassVar[frozenset[str]] = frozenset({"agent", "prompts", "max_round", "max_response_chars"})
    _tasks: Sequence[EhrTask] = PrivateAttr(default=())
    _task_file: Path | None = PrivateAttr(default=None)
    _functions: Sequence[Function] = PrivateAttr(default=())
    _refsol: Refsol | None = PrivateAttr(default=None)
    _connection: Connection = PrivateAttr()
    _scored_on: set[str] = PrivateAttr(default_factory=set)
    """The kinds of server behind the episodes scored. The config cannot say: scoring needs no server."""

    def model_post_init(self, _: Any) -> None:
        self.path = self.path or self.data_file
        self.prompts = load_prompts(PROMPT_FOLDER, self.prompts)
        if self.records and self.fhir_api_base:
            raise ValueError("records are for the embedded server: give them or fhir_api_base, not both")

    def load(self) -> Sequence[EhrTask]:
        if self.path not in (None, "sample"):
            self._task_file = find_task_file(Path(self.path or "").expanduser())
        elif self.path is None and (usual_folder() / TASK_FILE).is_file():
            self._task_file = usual_folder() / TASK_FILE
        self._tasks = load_tasks(self._task_file) if self._task_file else fresh_tasks(self.seed)
        self._functions = read_functions(read_json(self._func_file()), str(self._func_file()))
        self._refsol = Refsol(Path(self.refsol).expanduser()) if self.refsol else None
        return self._tasks

    def metrics(self) -> Sequence[Metric]:
        return METRICS

    def identity(self) -> Any:
        return super().identity() | {"functions": digest([f.model_dump() for f in self._functions])}

    def requests(self, task: EhrTask, model: ModelSpec) -> tuple[int, int]:
        return 1, self.max_round

    def check(
        self, tasks: Sequence[EhrTask], models: Sequence[ModelSpec], judges: Sequence[ModelSpec]
    ) -> None:
        for model in models:
            with naming(f"model {model.abbr}"):
                if model.is_live and self._is_native(model.agent):
                    declare(self._functions)
        for task in tasks:
            if flaw := task.flaw():
                raise InputError(f"{self._task_file}: task {task.id}: {flaw}")
            if self._refsol:
                self._refsol.check(task)
        if not self.fhir_api_base:
            check_installed()

    @contextlib.asynccontextmanager
    async def playing(
        self, tasks: Sequence[EhrTask], models: Sequence[ModelSpec], services: Services
    ) -> AsyncIterator[dict[str, str]]:
        if self.fhir_api_base:
            opened = external(self.fhir_api_base, self.fhir_headers, tasks, services.endpoints)
        else:
            files = [Path(name).expanduser() for name in self.records or ()]
            if self.records is None and self._task_file:
                files = records_beside(self._task_file)
            # For every task, so that --limit changes no chart.
            records = complete_records(self._tasks, load_records(files), self.seed)
            opened = embedded(records, self.seed, services.endpoints)
        async with opened as self._connection:
            yield {"FHIR server": self._connection.server}

    async def play(self, task: EhrTask, player: Player) -> EhrEpisode:
        connection = self._connection
        chart = await connection.chart(task)  # first, so that a task that cannot be graded costs nothing

        async def shown() -> str:
            return connection.shown

        # An episode that is resumed on a new address goes on under the old one, and its replies still fit.
        base = await player.remember("base", shown)

        async def get(url: str) -> Outcome:
            async def fetch() -> Any:
                outcome = await connection.client.get_for_agent(url, base, self.max_response_chars)
                return outcome.model_dump()

            return Outcome.model_validate(await player.remember(["GET", url], fetch))

        dialogue = plain = self._plain_dialogue(task, base)
        if not player.scripted:
            native = self._is_native(player.agent)
            dialogue = Dialogue(task, base, self._functions, self.prompts, self.max_round, native)
        rounds, status = await dialogue.play(player, get)
        episode = EhrEpisode(
            base=base, server=connection.server, chart=chart, rounds=tuple(rounds), status=status
        )
        if not self._refsol:
            return episode
        verdict = await self._refsol.grade(plain, episode, lambda url: connection.client.get(url, base))
        return episode.model_copy(update={"refsol": verdict})

    @contextlib.asynccontextmanager
    async def scoring(self, services: Services) -> AsyncIterator[dict[str, str]]:
        yield (
            {"published rules": f"{self._refsol.path.name} {self._refsol.digest[:6]}"} if self._refsol else {}
        )

    async def score(self, task: EhrTask, episode: EhrEpisode, judge: Judge | None) -> Mapping[str, Score]:
        self._scored_on.add("synthetic charts" if episode.chart.synthetic else episode.server)
        if not self._refsol:
            return Grader(task, episode).scores()
        verdict = episode.refsol
        if verdict is None or verdict.digest != self._refsol.digest:
            dialogue = self._plain_dialogue(task, episode.base)
            verdict = await self._refsol.grade(dialogue, episode, stored_server(task, episode))
        return Grader(task, episode).scores(verdict.passed)

    def baselines(self) -> Mapping[str, Baseline[EhrTask]]:
        return {
            "reference": Baseline(lambda _: Script(reference), "ceiling"),
            "nothing": Baseline(lambda _: Script(lambda _: "FINISH([])"), "floor"),
        }

    def audit(self, tasks: Sequence[EhrTask]) -> Sequence[Finding]:
        return audit_tasks(tasks, self._functions)

    def notes(self, tasks: Sequence[EhrTask]) -> Sequence[str]:
        if any(task.synthetic for task in tasks):
            return ["synthetic tasks and charts, not the MedAgentBench benchmark"]
        if any("synthetic" in server for server in self._scored_on):
            return ["synthetic charts: not comparable with published MedAgentBench scores"]
        return []

    def published(self, tasks: Sequence[EhrTask]) -> dict[str, dict[str, float]]:
        return paper_rows() if self._scored_on == {EXTERNAL} and is_official(tasks) else {}

    def view_task(self, task: EhrTask) -> TaskView:
        return views.view_task(task)

    def view_episode(self, task: EhrTask, episode: EhrEpisode, scores: Mapping[str, Score]) -> EpisodeView:
        return views.view_episode(task, episode, scores)

    def _func_file(self) -> Path:
        if self.func_file:
            return Path(self.func_file).expanduser()
        beside = self._task_file and self._task_file.with_name(FUNC_FILE)
        return beside if beside and beside.is_file() else OUR_FUNCTIONS

    def _is_native(self, agent: Any) -> bool:
        return _protocol(agent or self.agent) == "functions"

    def _plain_dialogue(self, task: EhrTask, base: str) -> Dialogue:
        """In the shipped wording, which the baselines and the authors' grader can read."""
        return Dialogue(task, base, self._functions, usual_prompts(), self.max_round)
