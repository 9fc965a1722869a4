"""MedR-Bench's config keys, and its side of the contract with the engine."""

import contextlib
import functools
import logging
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from medcta.agents import RecordedModel
from medcta.agents.builtin import UsualWay
from medcta.agents.contract import AgentSettings
from medcta.benchmarks import Baseline, Benchmark, Extras, Grading, RunContext, Session, Transcript
from medcta.benchmarks.loading import data_path
from medcta.benchmarks.medrbench import metrics, published, views
from medcta.benchmarks.medrbench.audit import audit_cases, playable
from medcta.benchmarks.medrbench.baselines import baselines, reference_copies
from medcta.benchmarks.medrbench.cases import MARKER, Case, Kind, load_cases
from medcta.benchmarks.medrbench.episodes import MULTI_TURN, Mode, kind_of, read_turns
from medcta.benchmarks.medrbench.evaluator import (
    Evaluator,
    Library,
    SearchChoice,
    is_named,
    open_library,
    searched_by_default,
)
from medcta.benchmarks.medrbench.metrics import MetricNames, StepsFrom
from medcta.benchmarks.medrbench.play import CaseEnvironment, CaseRules, Sections, most_replies
from medcta.benchmarks.medrbench.released import import_replies
from medcta.environments.transcript import UNSERVED
from medcta.hosts import Reaching
from medcta.judge import Judge, gather_scores
from medcta.llms.spec import ModelSpec
from medcta.prompts import load_prompts, opening_in, prompts_in, replaced_prompts
from medcta.tools.search import SearchSetting
from medcta.types import EpisodeView, Finding, Metric, Score, TaskView

log = logging.getLogger(__name__)

_PROMPTS = Path(__file__).parent / "prompts"
_SCORING_KEYS = {"search", "only_metrics", "judge_calls", "steps_from", "judge_prompts"}


class MedRBench(Benchmark[Case]):
    mode: Mode
    keeper: ModelSpec | None = None
    """The record keeper; by default the first judge."""
    prompts: Annotated[dict[str, str], prompts_in(_PROMPTS / "play")] = Field({}, validate_default=True)
    opening: Annotated[str | None, opening_in(_PROMPTS / "tools")] = None
    """A template in place of the instructions for outside agents and native calls."""
    search: SearchChoice = Field(default_factory=SearchSetting)
    only_metrics: MetricNames = ()
    judge_calls: Literal["per_step", "per_case"] = "per_step"
    steps_from: StepsFrom = "reply"
    judge_prompts: Annotated[dict[str, str], prompts_in(_PROMPTS / "judge")] = Field(
        {}, validate_default=True
    )

    # The keeper is held to the conditions of play instead, since scoring does not need it.
    may_change: ClassVar[frozenset[str]] = Benchmark.may_change | _SCORING_KEYS | {"keeper"}
    play_only: ClassVar[frozenset[str]] = frozenset({"agent", "prompts", "opening", "keeper"})
    identity_keys = ("mode", "prompts")
    perturbation_rules = CaseRules

    @functools.cached_property
    def _cases(self) -> Mapping[Kind, Sequence[Case]]:
        return load_cases(data_path(self.path, "medrbench", published.download))

    def load(self) -> Sequence[Case]:
        # Data with only the other kind of case is not at fault: `select` leaves this setting out.
        return self._own_cases or next(iter(self._cases.values()))

    def select(self, tasks: Sequence[Case]) -> Sequence[Case]:
        if not self._own_cases:
            log.info("%s is left out: the data has no %s cases", self.abbr, kind_of(self.mode))
        for note in self._left_out():
            log.warning("%s: %s", self.abbr, note)
        return [case for case in tasks if case.kind == kind_of(self.mode) and playable(self.mode, case)]

    def metrics(self) -> Sequence[Metric]:
        return metrics.list_metrics(self.mode, self.only_metrics, self.steps_from)

    def requests(self, task: Case, agent: AgentSettings) -> tuple[int, int]:
        twice = self.mode == "one_turn" and isinstance(agent, UsualWay)
        return 2 if twice else 1, super().requests(task, agent)[1]

    def turn_limit(self) -> int:
        return most_replies(self.mode)

    def cannot_perturb(self, name: str) -> str | None:
        return None if self.mode in MULTI_TURN else "the whole case is in the prompt, and nothing is called"

    def judge_requests(self, task: Case) -> tuple[int, int]:
        batched, search = self.judge_calls == "per_case", self._may_search
        return metrics.judge_calls(self.mode, self.only_metrics, batched=batched, search=search)

    @property
    def helpers(self) -> Mapping[str, str]:
        return {"record keeper": "keeper"} if self.mode in MULTI_TURN else {}

    @contextlib.asynccontextmanager
    async def session(
        self, tasks: Sequence[Case], agents: Sequence[AgentSettings], context: RunContext
    ) -> AsyncIterator[Session]:
        shipped = load_prompts(_PROMPTS / "tools", {})["opening"]
        prompts = self.prompts | {"opening": self.opening or await context.stored_opening(self.abbr, shipped)}
        keeper = context.helper("record keeper", "keeper", self.keeper) if self.helpers else None

        async def environment(case: Case, model: RecordedModel) -> CaseEnvironment:
            return CaseEnvironment(self.mode, case, prompts, model, keeper)

        yield Session(environment, keeper.condition if keeper else {})

    def text_protocol(self, task: Case, environment: CaseEnvironment, model: RecordedModel) -> Sections:
        return Sections(self.mode, self.prompts)

    def baselines(self) -> Mapping[str, Baseline[Case]]:
        return baselines(self.mode)

    def judging_services(self) -> Iterable[Reaching]:
        wanted = self._needs_evidence(metrics.judged_names(self.mode, self.only_metrics))
        return self.search.services() if self.search and wanted and self._may_search else ()

    def _needs_evidence(self, judged: Sequence[str]) -> bool:
        return "Factuality" in judged or (self.mode == "treatment" and "Accuracy" in judged)

    @contextlib.asynccontextmanager
    async def scoring(self, context: RunContext) -> AsyncIterator[Grading]:
        names = metrics.judged_names(self.mode, self.only_metrics) if context.judges else []
        conditions = {"steps": "from the thinking"} if self.steps_from == "thinking" else {}
        if names and self.judge_calls == "per_case":
            conditions["judge calls"] = "one per case"
        conditions |= replaced_prompts(_PROMPTS / "judge", self.judge_prompts) if names else {}
        if not self._needs_evidence(names):
            yield Grading(conditions)
        elif self.search and (await searched_by_default(context) or self._may_search):
            async with open_library(self.search, context) as library:
                yield Grading(conditions | {"search": library.search.name}, resources={"library": library})
        else:
            if self.search:
                log.info("%s: these cases are not the release, so the judge does not search", self.abbr)
            yield Grading(conditions | {"search": "off"})

    async def score(
        self, task: Case, transcript: Transcript, judge: Judge | None, library: Library | None = None
    ) -> Mapping[str, Score]:
        turns = read_turns(self.mode, transcript)
        scores = metrics.count(self.mode, turns, self.steps_from)
        if judge is None:
            return scores
        evaluator = self._evaluator(task, judge, library)
        names = metrics.judged_names(self.mode, self.only_metrics)
        pending = {name: metrics.judge_metric(name, evaluator, turns, self.steps_from) for name in names}
        return scores | await gather_scores(pending)

    def notes(self, tasks: Sequence[Case]) -> Sequence[str]:
        synthetic = ["synthetic cases, not MedR-Bench"] if any(case.synthetic for case in tasks) else []
        return synthetic + self._left_out()

    def view_task(self, task: Case) -> TaskView:
        return views.view_case(self.mode, task)

    def view(self, task: Case, transcript: Transcript, scores: Mapping[str, Score]) -> EpisodeView:
        return views.view_consultation(read_turns(self.mode, transcript), scores, self.steps_from)

    def extras(self) -> Extras[Case]:
        async def judge_answer(
            task: Case, answer: str, judge: Judge, library: Library | None = None
        ) -> Score:
            return await self._evaluator(task, judge, library).accuracy(answer.strip())

        return Extras(
            about=views.about(self.mode),
            audit=self._audit,
            importer=self._import,
            reference_answer=lambda case: case.answer,
            judge_answer=judge_answer,
            reference_copies=lambda case, other: reference_copies(case, other, self.only_metrics),
            unreadable=self._unreadable,
            published=lambda cases, _: self._published(cases),
        )

    def _import(self, source: Path, tasks: Sequence[Case]) -> Mapping[str, Mapping[str, Transcript]]:
        wanted = {case.id for case in tasks}
        return {
            model: {case_id: episodes[case_id] for case_id in sorted(episodes.keys() & wanted)}
            for model, episodes in import_replies(source, self.mode, self._cases).items()
        }

    def _audit(self, tasks: Sequence[Case]) -> Sequence[Finding]:
        unplayable = [case for case in self._own_cases if not playable(self.mode, case)]
        own = {case.id: case for case in (*tasks, *unplayable) if case.kind == kind_of(self.mode)}
        return list(audit_cases(self.mode, list(own.values())))

    def _unreadable(self, task: Case, transcript: Transcript) -> tuple[int, int]:
        turns = [] if transcript.ending else read_turns(self.mode, transcript)
        served = [turn for turn in turns if not turn.by_tool and turn.reply.finish not in UNSERVED]
        return sum(not turn.reading.sections for turn in served), len(served)

    def _published(self, tasks: Sequence[Case]) -> dict[str, dict[str, float]]:
        whole = len(tasks) == sum(playable(self.mode, case) for case in self._own_cases)
        if not whole or not published.is_official(self._own_cases):
            return {}
        names = metrics.judged_names(self.mode, self.only_metrics)
        comparable = names if self.steps_from == "reply" else {"Accuracy", "Recall"}.intersection(names)
        rows = published.ROWS[self.mode].items()
        return {model: kept for model, row in rows if (kept := {k: row[k] for k in row if k in comparable})}

    @property
    def _own_cases(self) -> Sequence[Case]:
        return self._cases.get(kind_of(self.mode), ())

    @property
    def _may_search(self) -> bool:
        """The judge's keywords describe the case. So only a public case is searched for unasked."""
        public = self.path is None or published.is_official(self._own_cases)
        return self.search is not None and (public or is_named(self.search))

    def _left_out(self) -> list[str]:
        ids = [case.id for case in self._own_cases if not playable(self.mode, case)]
        return [f"left out, as no {MARKER} line divides the summary: {', '.join(ids)}"] if ids else []

    def _evaluator(self, case: Case, judge: Judge, library: Library | None) -> Evaluator:
        return Evaluator(judge, case, self.judge_prompts, library, self.judge_calls == "per_case")
