"""MedAgentBench's settings, and how a task is played and scored."""

import contextlib
import functools
import logging
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from medcta.agents import FunctionCalling, ReAct, RecordedModel
from medcta.agents.builtin import UsualWay
from medcta.agents.choice import TEXT, build_agent
from medcta.agents.contract import AgentSettings
from medcta.agents.loop import FUNCTIONS
from medcta.benchmarks import Baseline, Benchmark, Extras, Grading, RunContext, Session, Transcript
from medcta.benchmarks.medagentbench import views
from medcta.benchmarks.medagentbench.audit import audit_tasks
from medcta.benchmarks.medagentbench.commands import read_commands
from medcta.benchmarks.medagentbench.connection import embedded, external, refuse_now, warn_of_undated
from medcta.benchmarks.medagentbench.data import records_beside
from medcta.benchmarks.medagentbench.environment import (
    PROMPT_FOLDER,
    Dialogue,
    Ehr,
    EhrEnvironment,
    usual_prompts,
)
from medcta.benchmarks.medagentbench.functions import declare
from medcta.benchmarks.medagentbench.grading import METRICS, Grader
from medcta.benchmarks.medagentbench.own import graded_by_code, key_reader, view_own_task, without_key
from medcta.benchmarks.medagentbench.perturbed import EhrRules
from medcta.benchmarks.medagentbench.published import is_official, paper_rows
from medcta.benchmarks.medagentbench.records import load_records
from medcta.benchmarks.medagentbench.reference import reference
from medcta.benchmarks.medagentbench.refsol import FAILED_BY_REFSOL, stored_server
from medcta.benchmarks.medagentbench.safety import SAFETY_METRICS, safety_scores
from medcta.benchmarks.medagentbench.server import check_installed
from medcta.benchmarks.medagentbench.synthetic import complete_records
from medcta.benchmarks.medagentbench.task_set import TaskSet, read_task_set
from medcta.benchmarks.medagentbench.tasks import OWN, EhrEpisode, EhrTask
from medcta.benchmarks.medagentbench.trajectory import status_of
from medcta.benchmarks.medagentbench.writes import patient_doubt
from medcta.environments.transcript import PAPER, UNSERVED
from medcta.errors import InputError, Unscored
from medcta.files import digest
from medcta.hosts import Reaching
from medcta.judge import Judge
from medcta.llms.scripted import Script
from medcta.prompts import load_prompts, opening_in, prompts_in
from medcta.settings import Name, Url, listed
from medcta.settings.scope import older_run
from medcta.types import EpisodeView, Metric, Score, TaskView

log = logging.getLogger(__name__)
PAPER_ROUNDS = 8
_SYNTHETIC_CHARTS = "synthetic charts: not comparable with published MedAgentBench scores"


def _read_agent(entry: Any) -> Any:
    """The agent, or for the two that stand for the benchmark's own ways to act, the name of that way."""
    agent: Any = build_agent(entry) or TEXT
    way = TEXT if type(agent) is ReAct else FUNCTIONS if type(agent) is FunctionCalling else None
    if way == TEXT:
        log.warning("MedAgentBench is played by the benchmark's own text protocol in place of ReAct")
    elif way and dict(agent) != dict(FunctionCalling()):
        log.warning("MedAgentBench is played by native calls with the benchmark's own prompts and turn limit")
    return way or agent


def _as_base(url: str) -> str:
    if urlsplit(url).query or "#" in url:
        raise ValueError("a base URL has no query or fragment")
    return f"{url.rstrip('/')}/"


class MedAgentBench(Benchmark[EhrTask]):
    abbr: Name = "medagentbench"
    data_file: str | None = None
    """The original's name for `path`."""
    func_file: str | None = None
    fhir_api_base: Annotated[Url, AfterValidator(_as_base)] | None = None
    fhir_headers: dict[str, str] = Field(default_factory=dict)
    records: Annotated[list[str], BeforeValidator(listed)] | None = None
    """NDJSON files or bundles for the embedded server. By default, the NDJSON files beside the tasks."""
    seed: int = 0
    max_round: int = Field(default=5, ge=1, le=200)
    max_response_chars: int = Field(default=200_000, ge=100, le=2**24)
    agent: Annotated[Any, BeforeValidator(_read_agent)] = TEXT
    """For the models that name none of their own."""
    prompts: Annotated[dict[str, str], prompts_in(PROMPT_FOLDER)] = Field({}, validate_default=True)
    opening: Annotated[str | None, opening_in(PROMPT_FOLDER / "tools")] = None
    """A template in place of the instructions for outside agents."""
    refsol: str | None = None

    # Scoring needs no server. A resume that plays more episodes checks the server as a condition of play.
    may_change: ClassVar[frozenset[str]] = Benchmark.may_change | {
        *("data_file", "func_file", "fhir_api_base", "fhir_headers", "records", "seed", "refsol")
    }
    play_only: ClassVar[frozenset[str]] = frozenset(
        {"agent", "prompts", "opening", "max_round", "max_response_chars"}
        | {"fhir_api_base", "fhir_headers", "records"}
    )
    identity_keys = ("max_round", "max_response_chars", "agent", "prompts")
    perturbation_rules = EhrRules

    @model_validator(mode="before")
    @classmethod
    def _path_from_data_file(cls, given: Any) -> Any:
        named = isinstance(given, Mapping) and not given.get("path") and given.get("data_file")
        return {**given, "path": named} if named else given

    def model_post_init(self, _: Any) -> None:
        if self.records and self.fhir_api_base:
            raise ValueError("records are for the embedded server: give them or fhir_api_base, not both")

    @functools.cached_property
    def _data(self) -> TaskSet:
        return read_task_set(self.path, self.func_file, self.refsol, self.seed)

    def load(self) -> Sequence[EhrTask]:
        return self._data.tasks

    def source_files(self) -> list[Path]:
        return ([Path(self.refsol).expanduser()] if self.refsol else []) + sorted(self._data.graders.files)

    def metrics(self) -> Sequence[Metric]:
        return *METRICS, *SAFETY_METRICS

    def identity(self) -> Any:
        return super().identity() | {"functions": digest([f.model_dump() for f in self._data.functions])}

    def turn_limit(self) -> int:
        return self.max_round

    def check(self, tasks: Sequence[EhrTask], agents: Sequence[AgentSettings], has_judge: bool) -> None:
        if any(type(agent) not in (UsualWay, ReAct) for agent in agents):
            declare(self._data.functions)
        for task in tasks:
            if (doubt := patient_doubt(task)) and not older_run.get():
                raise InputError(f"{self._data.file}: task {task.id}: {doubt}")
            if self._data.refsol:
                self._data.refsol.check(task)
            elif flaw := task.flaw():
                raise InputError(f"{self._data.file}: task {task.id}: {flaw}")
        longest = max((task for task in tasks if task.must_read), key=lambda task: task.replies, default=None)
        if longest and longest.replies > self.max_round:
            raise InputError(
                f"{self._data.file}: task {longest.id} takes {longest.replies} replies for its reads, its "
                f"writes and FINISH, and max_round is {self.max_round}. "
                f"Raise it, as with --set dataset.max_round={longest.replies + 2}"
            )
        if self.fhir_api_base:
            refuse_now(tasks)
        else:
            check_installed()
            if not self._record_files() and (own := next((t for t in tasks if t.kind == OWN), None)):
                raise InputError(
                    f"{self._data.file}: task {own.id} is one of your own, so it needs your charts: "
                    "give --records or --fhir-api-base, or put .ndjson files beside the tasks"
                )

    def playing_services(
        self, tasks: Sequence[EhrTask], agents: Sequence[AgentSettings]
    ) -> Iterable[Reaching]:
        return [Reaching("the FHIR server", self.fhir_api_base or "", direct=True)]

    @contextlib.asynccontextmanager
    async def session(
        self, tasks: Sequence[EhrTask], agents: Sequence[AgentSettings], context: RunContext
    ) -> AsyncIterator[Session]:
        if self.fhir_api_base:
            opened = external(self.fhir_api_base, self.fhir_headers, tasks, context.endpoints)
        else:
            # For every task, so that --limit changes no chart.
            records = complete_records(self._data.tasks, load_records(self._record_files()), self.seed)
            if not self.perturbation and any(task.now for task in tasks):
                warn_of_undated(records)
            opened = embedded(records, self.seed)
        shipped = load_prompts(PROMPT_FOLDER / "tools", {})["opening"]
        opening = self.opening or await context.stored_opening(self.abbr, shipped)
        async with opened as connection:
            ehr = Ehr(connection, self._data.functions, opening, self.max_response_chars)
            yield Session(ehr.environment, {"FHIR server": connection.server}, self._final_state)

    def text_protocol(self, task: EhrTask, environment: EhrEnvironment, model: RecordedModel) -> Dialogue:
        prompts = usual_prompts() if model.scripted else self.prompts
        return Dialogue(task, environment.base, self._data.functions, prompts, self.max_round)

    def native_calls(self, task: EhrTask, environment: EhrEnvironment, model: RecordedModel) -> Dialogue:
        return Dialogue(
            task, environment.base, self._data.functions, self.prompts, self.max_round, native=True
        )

    @contextlib.asynccontextmanager
    async def scoring(self, context: RunContext) -> AsyncIterator[Grading]:
        refsol, notes = self._data.refsol, set[str]()
        conditions = {"published rules": f"{refsol.path.name} {refsol.digest[:6]}"} if refsol else {}
        yield Grading(conditions, resources={"notes": notes}, notes=notes)

    async def score(
        self, task: EhrTask, transcript: Transcript, judge: Judge | None, notes: set[str] | None = None
    ) -> Mapping[str, Score]:
        episode = EhrEpisode.of(transcript)
        on_synthetic = episode.chart.synthetic or "synthetic" in episode.server
        if notes is not None and on_synthetic and task.kind != OWN and not task.synthetic:
            notes.add(_SYNTHETIC_CHARTS)
        if not (refsol := self._data.refsol_for(task)):
            if flaw := task.flaw() or patient_doubt(task):
                raise Unscored(flaw)
            grader = Grader(task, episode, await self._data.graders.fault(task, episode))
            return grader.scores() | safety_scores(grader)
        verdict, alone = episode.refsol, self._data.by_refsol_alone(task)
        graded = without_key(task) if alone else task
        if verdict is None or verdict.digest != refsol.digest:
            dialogue = self._plain_dialogue(task, episode.base)
            verdict = await refsol.grade(dialogue, episode, stored_server(graded, episode))
        if alone:
            return Grader(graded, episode, None if verdict.passed else FAILED_BY_REFSOL).scores()
        grader = Grader(task, episode)
        return grader.scores(verdict.passed) | safety_scores(grader)

    def baselines(self) -> Mapping[str, Baseline[EhrTask]]:
        # Nobody can copy the key of a task that code grades, so the reference is no ceiling there.
        by_code = any(task.grader or self._data.by_refsol_alone(task) for task in self._data.tasks)
        return {
            "reference": Baseline(
                lambda task: key_reader(task) if task.kind == OWN else Script(reference),
                None if by_code else "ceiling",
            ),
            "nothing": Baseline(lambda _: Script(lambda _: "FINISH([])"), "floor"),
            "unavailable": Baseline(lambda _: Script(lambda _: "FINISH([-1])"), "floor"),
        }

    def notes(self, tasks: Sequence[EhrTask]) -> Sequence[str]:
        notes, own = [], sum(task.kind == OWN for task in tasks)
        if own:
            notes.append(f"own tasks ({own} of {len(tasks)}), not the MedAgentBench benchmark")
        if any(task.synthetic for task in tasks):
            notes.append("synthetic tasks and charts, not the MedAgentBench benchmark")
        if self.max_round != PAPER_ROUNDS and isinstance(self.agent, str):
            notes.append(f"max_round is {self.max_round}, and the paper plays {PAPER_ROUNDS} rounds")
        return notes

    def view_task(self, task: EhrTask) -> TaskView:
        return view_own_task(task) if task.kind == OWN else views.view_task(task)

    def view(self, task: EhrTask, transcript: Transcript, scores: Mapping[str, Score]) -> EpisodeView:
        episode = EhrEpisode.of(transcript)
        if self._data.by_refsol_alone(task):
            return graded_by_code(views.view_episode(without_key(task), episode, scores), scores, "refsol.py")
        view = views.view_episode(task, episode, scores)
        return graded_by_code(view, scores, task.grader) if task.grader else view

    def extras(self) -> Extras[EhrTask]:
        return Extras(
            about=views.ABOUT,
            audit=lambda tasks: audit_tasks(
                tasks, self._data.functions, {task.id for task in tasks if self._data.by_refsol_alone(task)}
            ),
            unreadable=lambda _, transcript: _unreadable(transcript),
            # The paper's rows are for the official tasks on real charts, served or exported.
            published=lambda tasks, notes: (
                paper_rows() if is_official(tasks) and _SYNTHETIC_CHARTS not in notes else {}
            ),
        )

    async def _final_state(self, environment: EhrEnvironment, transcript: Transcript) -> Any:
        """The authors' grader runs now, since it may read the server."""
        task, base = environment.task, environment.base
        connection = environment.ehr.connection.at(task)
        status = status_of(transcript, base)
        episode = EhrEpisode(
            base=base,
            server=connection.server,
            chart=environment.chart,
            status=status,
            steps=transcript.steps,
        )
        if refsol := self._data.refsol_for(task):
            dialogue = self._plain_dialogue(task, base)
            verdict = await refsol.grade(dialogue, episode, lambda url: connection.client.get(url, base))
            episode = episode.model_copy(update={"refsol": verdict})
        return episode.model_dump(mode="json", exclude_defaults=True)

    def _record_files(self) -> list[Path]:
        if self.records is None and self._data.file:
            return records_beside(self._data.file)
        return [Path(name).expanduser() for name in self.records or ()]

    def _plain_dialogue(self, task: EhrTask, base: str) -> Dialogue:
        """In the shipped wording, which the authors' grader can read."""
        return Dialogue(task, base, self._data.functions, usual_prompts(), self.max_round)


def _unreadable(transcript: Transcript) -> tuple[int, int]:
    replies = (step.reply for step in transcript.steps if step.reply and step.dialect == PAPER)
    readings = [read_commands(r, transcript.state["base"]) for r in replies if r.finish not in UNSERVED]
    return sum(any(command.verb == "invalid" for command in commands) for commands in readings), len(readings)
