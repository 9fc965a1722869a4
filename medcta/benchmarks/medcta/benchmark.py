"""MedCTA's settings, and how its two modes are played and scored."""

import contextlib
import functools
import logging
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from medcta.agents import ReAct
from medcta.agents.contract import AgentSettings
from medcta.agents.moves import read_move
from medcta.benchmarks import Baseline, Benchmark, Extras, Grading, RunContext, Session, Transcript
from medcta.benchmarks.base import AgentSetting
from medcta.benchmarks.live_tools import ToolServerSetting, open_tools, tool_services
from medcta.benchmarks.loading import data_path
from medcta.benchmarks.medcta import metrics, views
from medcta.benchmarks.medcta.answers import check_similarity
from medcta.benchmarks.medcta.audit import audit_tasks
from medcta.benchmarks.medcta.baselines import baselines, reference_copies
from medcta.benchmarks.medcta.data import TestRange, check_images, load_tasks, select_range
from medcta.benchmarks.medcta.environment import Environments, ImageRules
from medcta.benchmarks.medcta.judged import judge_answer, judge_trajectory, passed, trajectory_metrics
from medcta.benchmarks.medcta.original import import_predictions
from medcta.benchmarks.medcta.published import download, paper_rows
from medcta.benchmarks.medcta.rollout_scores import (
    TOOL_GROUPS,
    Rollout,
    count_unreadable,
    score_answer,
    score_rollout,
)
from medcta.benchmarks.medcta.step_scores import read_steps, score_steps
from medcta.benchmarks.medcta.tasks import MedCTATask, Offer, as_played, neutral
from medcta.errors import InputError
from medcta.files import digest
from medcta.hosts import Reaching
from medcta.judge import Judge, gather_scores
from medcta.prompts import prompts_in, replaced_prompts
from medcta.types import EpisodeView, Metric, Score, TaskView

log = logging.getLogger(__name__)
_PROMPTS = Path(__file__).parent / "prompts"


class MedCTA(Benchmark[MedCTATask]):
    mode: Literal["every_with_gt", "every"]
    offer: Offer = "task"
    agent: AgentSetting = Field(default_factory=ReAct)
    tool_server: ToolServerSetting = None
    tool_meta: str | None = None
    test_range: TestRange = None
    judge_prompts: Annotated[dict[str, str], prompts_in(_PROMPTS)] = Field({}, validate_default=True)

    # Scoring needs no tools. A change of tools is caught when playing, by the conditions of play.
    may_change: ClassVar[frozenset[str]] = Benchmark.may_change | {
        *("tool_server", "tool_meta", "test_range", "judge_prompts")
    }
    play_only: ClassVar[frozenset[str]] = frozenset({"agent", "tool_server"})
    identity_keys = ("mode", "offer", "agent")
    perturbation_rules = ImageRules
    takes_claimed_calls = True

    def model_post_init(self, _: Any) -> None:
        if self.wrappers and self.stepwise:
            raise ValueError("wrappers: step mode has no environment to wrap; use end-to-end mode")
        if self.offer == "extra" and self.stepwise:
            raise ValueError(
                "offer='extra' needs end-to-end mode, since step mode follows the task's own tools"
            )

    @property
    def stepwise(self) -> bool:
        return self.mode == "every_with_gt"

    @functools.cached_property
    def _tasks(self) -> Sequence[MedCTATask]:
        path = data_path(self.path, "medcta", download)
        tasks = load_tasks(path, Path(self.tool_meta) if self.tool_meta else None)
        for task in tasks if self.offer == "all" else ():
            if unoffered := [call.name for call in task.calls if call.name not in task.problem("all").tools]:
                raise InputError(
                    f"{path}: task {task.id}: dialogs: offer='all' does not offer {unoffered[0]}"
                )
        if any(isinstance(task.key, list) for task in tasks):
            check_similarity()
        return tasks

    def load(self) -> Sequence[MedCTATask]:
        return self._tasks

    def select(self, tasks: Sequence[MedCTATask]) -> Sequence[MedCTATask]:
        tasks = select_range(tasks, self.test_range)
        if len(playable := [task for task in tasks if task.calls or not self.stepwise]) < len(tasks):
            log.warning(
                "%s leaves out %d of %d tasks: step mode needs a reference trajectory. Use eval_medcta_e2e",
                *(self.abbr, len(tasks) - len(playable), len(tasks)),
            )
        return playable

    def metrics(self) -> Sequence[Metric]:
        if self.stepwise:
            return metrics.STEP_METRICS
        creative = any(tool.name in TOOL_GROUPS["c_f1"] for task in self._tasks for tool in task.tools)
        return metrics.rollout_metrics(group for group in TOOL_GROUPS if creative or group != "c_f1")

    def requests(self, task: MedCTATask, agent: AgentSettings) -> tuple[int, int]:
        steps = len(task.reference)
        return (steps, steps) if self.stepwise else super().requests(task, agent)

    def judge_requests(self, task: MedCTATask) -> tuple[int, int]:
        most = len(trajectory_metrics(task)) + 1
        return (0, 1) if self.stepwise else (most - 1, most)

    def cannot_perturb(self, name: str) -> str | None:
        return "step mode runs no tools, and follows the reference's steps" if self.stepwise else None

    def check(self, tasks: Sequence[MedCTATask], agents: Sequence[AgentSettings], has_judge: bool) -> None:
        if self.offer == "extra" and (self.tool_server is None or self._replays):
            raise InputError(
                "offer='extra' offers only the tools of MCP servers: give tool_server=dict(mcp=[...])"
            )
        if any(map(self._needs_images, agents)):
            check_images(tasks, str(self.path))

    def inputs(self, task: MedCTATask, agent: AgentSettings | None) -> Sequence[Path]:
        return task.paths if agent and self._needs_images(agent) else ()

    def playing_services(
        self, tasks: Sequence[MedCTATask], agents: Sequence[AgentSettings]
    ) -> Iterable[Reaching]:
        return (
            tool_services(self.tool_server, self._needed(tasks))
            if any(map(self._calls_our_tools, agents)) and not self._replays
            else ()
        )

    def _needed(self, tasks: Sequence[MedCTATask]) -> set[str]:
        return {name for task in tasks for name in task.problem(self.offer).tools}

    @contextlib.asynccontextmanager
    async def session(
        self, tasks: Sequence[MedCTATask], agents: Sequence[AgentSettings], context: RunContext
    ) -> AsyncIterator[Session]:
        calls_tools = any(map(self._calls_our_tools, agents))
        real, lenient = calls_tools and not self._replays, self.tool_server == "replay-lenient"
        opened = real or any(agent.brings_tools for agent in agents)
        copies = context.folder / "images" / "renamed" / digest(self.abbr) if opened else None
        if not real:
            replayed = {"tools": "replayed" + " leniently" * lenient} if calls_tools else {}
            yield Session(Environments(self.offer, self.stepwise, copies, lenient=lenient), replayed)
            return
        async with open_tools(self.tool_server, self._needed(tasks), context) as (tools, used):
            yield Session(Environments(self.offer, self.stepwise, copies, tools), {"tools": "real"} | used)

    def baselines(self) -> Mapping[str, Baseline[MedCTATask]]:
        return baselines(self.offer)

    @contextlib.asynccontextmanager
    async def scoring(self, context: RunContext) -> AsyncIterator[Grading]:
        yield Grading(replaced_prompts(_PROMPTS, self.judge_prompts) if context.judges else {})

    async def score(
        self, task: MedCTATask, transcript: Transcript, judge: Judge | None
    ) -> Mapping[str, Score]:
        (task, problem), prompts = as_played(task, self.offer, transcript), self.judge_prompts
        if self.stepwise:
            if not task.calls:
                return {}
            scores = score_steps(task, read_steps(task, problem, transcript.steps))
            if judge:
                answer = read_move(transcript.steps[-1], problem).answer
                scores |= await gather_scores({"Gacc_gold": judge_answer(judge, prompts, task, answer)})
            return scores
        scores = score_answer(task, rollout := Rollout.of(problem, transcript.steps))
        if judge:
            pending = judge_trajectory(judge, prompts, task, rollout.moves) if rollout.used_tools else {}
            pending["Gacc"] = judge_answer(judge, prompts, task, rollout.played[-1].answer)
            scores |= await gather_scores(pending)
            scores["Gacc_pass"] = passed(scores["Gacc"])
        return scores | (score_rollout(task, rollout.played, scores) if rollout.used_tools else {})

    def notes(self, tasks: Sequence[MedCTATask]) -> Sequence[str]:
        synthetic = ["synthetic tasks, not the MedCTA benchmark"] * any(task.synthetic for task in tasks)
        return synthetic + metrics.without_trajectory(tasks)

    def view_task(self, task: MedCTATask) -> TaskView:
        return views.view_task(neutral(task)).model_copy(update={"images": tuple(map(str, task.paths))})

    def view(self, task: MedCTATask, transcript: Transcript, scores: Mapping[str, Score]) -> EpisodeView:
        task, problem = as_played(task, self.offer, transcript)
        if self.stepwise:
            return views.view_steps(task, read_steps(task, problem, transcript.steps), scores)
        return views.view_rollout(task, Rollout.of(problem, transcript.steps), scores)

    def extras(self) -> Extras[MedCTATask]:
        return Extras(
            about=views.ABOUT.model_copy(update={"purpose": views.STEP_PURPOSE} if self.stepwise else {}),
            audit=audit_tasks,
            importer=lambda source, _: import_predictions(source, self._tasks, self.mode),
            reference_answer=lambda task: task.answer,
            judge_answer=lambda task, said, judge: judge_answer(
                judge, self.judge_prompts, neutral(task), said
            ),
            reference_copies=reference_copies,
            unreadable=lambda task, t: count_unreadable(as_played(task, self.offer, t)[1], t.steps),
            labels=metrics.unrecorded,
            published=lambda tasks, _: paper_rows(tasks),
        )

    @property
    def _replays(self) -> bool:
        return isinstance(self.tool_server, str)

    def _calls_our_tools(self, agent: AgentSettings) -> bool:
        return not self.stepwise and agent.uses_tools and not agent.brings_tools

    def _needs_images(self, agent: AgentSettings) -> bool:
        return agent.wants_images or (self._calls_our_tools(agent) and not self._replays)
