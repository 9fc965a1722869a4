"""The contract between a benchmark and the engine."""

import contextlib
import inspect
from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, Literal, Self, TypeVar, cast

from pydantic import BeforeValidator, ConfigDict, PositiveInt, TypeAdapter, model_validator

from medcta.agents import Dialect, RecordedModel
from medcta.agents.choice import build_agent
from medcta.agents.contract import AgentSettings
from medcta.benchmarks.context import RunContext
from medcta.environments import Environment, PerturbationRules
from medcta.environments.contract import Wrapping
from medcta.environments.perturbations import PERTURBATIONS
from medcta.environments.transcript import Transcript
from medcta.hosts import Reaching
from medcta.judge import Judge
from medcta.judge.damage import ReferenceCopy
from medcta.settings import Name, Settings, build, describe, refuse_unknown
from medcta.types import LLM, Entry, EpisodeView, Finding, Metric, Score, Task, TaskView
from medcta.types.views import About

T = TypeVar("T", bound=Task)
AgentSetting = Annotated[Any, BeforeValidator(build_agent)]
Totals = Mapping[str, float | None]


@dataclass(frozen=True)
class Baseline(Generic[T]):
    """A scripted model. One with a `role` is added to every run, so it must cause no paid request."""

    model: Callable[[T], LLM | str]
    """Gives the script for a task, or just its final answer."""
    role: Literal["floor", "ceiling"] | None = None
    needs_judge: bool = False
    """Whether only a judge can score it. It is then added only with `--judge-baselines`."""


async def _own_state(environment: Any, transcript: Transcript) -> Any:
    return getattr(environment, "state", None)


@dataclass(frozen=True)
class Session:
    """What a dataset holds while it is played, such as a server. It makes each episode's environment."""

    environment: Callable[[Any, RecordedModel], Awaitable[Environment]]
    conditions: Mapping[str, str] = field(default_factory=dict)
    """Shown with the scores, such as {"tools": "replayed"}. A run is not continued under others."""
    final_state: Callable[[Any, Transcript], Awaitable[Any]] = _own_state
    """Gives the transcript's `state`, from the environment and the rest of the transcript."""
    opening: str | None = None
    """The run's template of a `ToolEnvironment`'s instructions. The engine fills it in."""


@dataclass(frozen=True)
class Grading:
    """What a dataset holds while it is scored."""

    conditions: Mapping[str, str] = field(default_factory=dict)
    """Shown with the scores, such as {"search": "off"}. If one changes, every episode is scored again."""
    task_conditions: Mapping[str, str] = field(default_factory=dict)
    """Shown likewise, but they only sum up the tasks, as a hash of the answer keys does."""
    resources: Mapping[str, Any] = field(default_factory=dict)
    """Further keyword arguments of `score`, such as a search engine."""
    metrics: Sequence[Metric] | None = None
    """In place of the benchmark's, where they depend on whether the run has a judge."""
    notes: set[str] = field(default_factory=set)
    """Labels for the whole dataset that `score` finds in the episodes."""


@dataclass(frozen=True)
class Extras(Generic[T]):
    """What a benchmark offers to the other commands and to the report. Every part is optional."""

    audit: Callable[[Sequence[T]], Sequence[Finding]] | None = None
    """For `medcta audit`: what makes tasks unwinnable or gameable."""
    importer: Callable[[Path, Sequence[T]], Mapping[str, Mapping[str, Transcript]]] = lambda *_: {}
    """For `--model-outputs`: the episodes in other software's files, by model and task id."""
    reference_answer: Callable[[T], str | None] = lambda _: None
    """For `medcta judge-check`: the right answer in words, where a judge grades answers."""
    judge_answer: Callable[..., Awaitable[Score]] | None = None
    """Grades (task, answer, judge) exactly as `score` would. It gets the same `resources`."""
    reference_copies: Callable[[T, T | None], Sequence[ReferenceCopy]] = lambda *_: ()
    """The reference as an episode, intact and then damaged. The second task has a different answer."""
    unreadable: Callable[[T, Transcript], tuple[int, int]] = lambda *_: (0, 0)
    """How many of an episode's replies even a tolerant reading could not use, and how many it has."""
    labels: Callable[[Totals, Mapping[str, Sequence[str]]], dict[str, str]] = lambda *_: {}
    """Labels that go wherever one model's scores go, given its metrics and its conditions of play."""
    published: Callable[[Sequence[T], Sequence[str]], dict[str, dict[str, float]]] = lambda *_: {}
    """The paper's scores by model and metric, if these tasks with these notes are the official set."""
    title: str = ""
    """The dataset's name in an audit and in a paper's table, where one class reads several."""
    counts_in: Callable[[T, str], bool] = lambda *_: True
    """Whether a right answer to this task counts in this metric. A dry run sizes acceptance rules by it."""
    classes: Callable[[], Sequence[str]] = tuple
    """If the answers are labels, those labels in their order. The summary then has a confusion matrix."""
    averaged: Sequence[str] = ()
    """The datasets whose primary scores make the run's `Average`, by their `abbr`."""
    about: About = field(default_factory=About)


def _build_wrapping(entry: Any) -> Wrapping:
    if not hasattr(wrapping := build(entry), "wrap"):
        raise ValueError("is not a wrapper: it has no `wrap(environment, task)`")
    return cast(Wrapping, wrapping)


class Benchmark(Settings, Generic[T]):
    """A dataset's entry in a config. A new benchmark needs `load`, `metrics`, `environment` and `score`.

    Its settings never change. A field named `mode`, if there is one, fills the summary's column of that name.
    """

    model_config = ConfigDict(frozen=True)

    abbr: Name
    path: str | None = None
    limit: PositiveInt | None = None
    """Use only the first tasks."""
    agent: AgentSetting = None
    """The agent for models that name none. By default, the text protocol if any, or else native calls."""
    wrappers: tuple[Annotated[Any, BeforeValidator(_build_wrapping)], ...] = ()
    """Wrappers for every episode's environment. The first in the list is the innermost."""
    perturbation: str | None = None
    """Set on the twins that `--perturb` adds."""

    may_change: ClassVar[frozenset[str]] = frozenset({"abbr", "path", "limit"})
    play_only: ClassVar[frozenset[str]] = frozenset({"agent"})
    """The keys that decide the replies, but that scoring does not use. `--mode eval` does not check them."""
    perturbation_rules: ClassVar[type[PerturbationRules[Any]]] = PerturbationRules
    ids_matter: ClassVar[bool] = True
    """False if a task's id has no effect on its episode. A task that gets another id then keeps its own."""
    takes_claimed_calls: ClassVar[bool] = False
    """Whether an agent that runs tools of its own can play, though nothing records what it really did."""

    @abstractmethod
    def load(self) -> Sequence[T]:
        """Every task. Bad data raises `InputError`, naming the file, task and field."""

    @abstractmethod
    def metrics(self) -> Sequence[Metric]: ...

    async def environment(self, task: T, model: RecordedModel) -> Environment:
        """A new episode's environment. A benchmark that needs a server overrides `session` instead."""
        raise NotImplementedError

    @abstractmethod
    async def score(self, task: T, transcript: Transcript, judge: Judge | None) -> Mapping[str, Score]:
        """A metric that is left out does not apply to this task. Without a judge, skip the judged ones."""

    # Before a run starts.

    def missing_data(self) -> str | None:
        """Why the given data lacks this dataset. It is then left out with a warning, if others remain."""
        return None

    def select(self, tasks: Sequence[T]) -> Sequence[T]:
        """The loaded tasks to use. With none, the dataset is left out of the run."""
        return tasks

    def check(self, tasks: Sequence[T], agents: Sequence[AgentSettings], has_judge: bool) -> None:
        """Raise `InputError` if these agents cannot play these tasks. Sends no request."""

    def playing_services(self, tasks: Sequence[T], agents: Sequence[AgentSettings]) -> Iterable[Reaching]:
        """What `session` will reach, such as `Reaching("the FHIR server", url)`, for `allow_hosts`."""
        return ()

    def judging_services(self) -> Iterable[Reaching]:
        """The same for `scoring`, in a run with a judge."""
        return ()

    def cannot_perturb(self, name: str) -> str | None:
        """Why this perturbation makes no sense with these settings. The dataset then gets no such twin."""
        return None

    def asked_perturbations(self) -> Sequence[str]:
        """The twins that its own settings ask for, besides those of `--perturb`."""
        return ()

    def identity(self) -> Any:
        """The settings that decide the replies, as JSON. A run is not resumed with others."""
        return describe(self, identity=True)

    def inputs(self, task: T, agent: AgentSettings | None) -> Sequence[str | Path]:
        """The texts and files that an episode rests on, besides its task. A baseline has no `agent`."""
        return ()

    def source_files(self) -> list[Path]:
        """Code that the settings name, such as a grader. A resumed run says if such a file has changed."""
        return []

    def requests(self, task: T, agent: AgentSettings) -> tuple[int, int]:
        """The fewest and the most requests to the model for one episode, for `--dry-run`."""
        return 1, agent.most_calls(self.turn_limit())

    def judge_requests(self, task: T) -> tuple[int, int]:
        return 0, sum(metric.judged for metric in self.metrics())

    # Playing.

    @property
    def helpers(self) -> Mapping[str, str]:
        """The keys that name helper models, by title, such as {"record keeper": "keeper"}.

        Each is by default the first judge. A resumed run may swap one only if it has not replied yet.
        """
        return {}

    @property
    def stepwise(self) -> bool:
        """Whether the agent takes each step of a reference in turn, in place of playing a whole episode."""
        return False

    @contextlib.asynccontextmanager
    async def session(
        self, tasks: Sequence[T], agents: Sequence[AgentSettings], context: RunContext
    ) -> AsyncIterator[Session]:
        """Hold what the environments share, such as a server. With no `agents`, only baselines will play."""
        yield Session(self.environment)

    def turn_limit(self) -> int | None:
        """The most replies in an episode of medcta's agents. With None, each agent's `max_turn` decides."""
        return None

    def text_protocol(self, task: T, environment: Any, model: RecordedModel) -> Dialect | None:
        """The paper's way of acting, if it has one. `environment` is the benchmark's own, unwrapped."""
        return None

    def native_calls(self, task: T, environment: Any, model: RecordedModel) -> Dialect | None:
        """The same by native calls, where they need more than the environment's opening and tools."""
        return None

    def baselines(self) -> Mapping[str, Baseline[T]]:
        return {}

    # Scoring and the report.

    @contextlib.asynccontextmanager
    async def scoring(self, context: RunContext) -> AsyncIterator[Grading]:
        """Hold what `score` needs."""
        yield Grading()

    def notes(self, tasks: Sequence[T]) -> Sequence[str]:
        """Labels that go wherever the scores go, such as that the data is synthetic."""
        return ()

    def view_task(self, task: T) -> TaskView:
        fields = task.model_dump(exclude={"id", "slices"})
        return TaskView(reference=tuple(Entry(label=name, text=str(value)) for name, value in fields.items()))

    def view(self, task: T, transcript: Transcript, scores: Mapping[str, Score]) -> EpisodeView:
        """What the report shows of an episode. By default, each action with its result."""
        failure = next((score.failure for score in scores.values() if score.failure), None)
        return EpisodeView(entries=action_entries(transcript), answer=transcript.answer, failure=failure)

    def extras(self) -> Extras[T]:
        return Extras()

    # Its perturbed twins.

    @property
    def twin_of(self) -> str | None:
        """On a perturbed dataset, the name of the clean one."""
        return self.abbr.removesuffix(f"+{self.perturbation}") if self.perturbation else None

    def twin(self, name: str) -> Self:
        abbr = TypeAdapter(Name).validate_python(f"{self.abbr}+{name}")
        return self.model_copy(update={"abbr": abbr, "perturbation": name})

    @model_validator(mode="after")
    def _check_settings(self) -> Self:
        if (type(self).environment, type(self).session) == (Benchmark.environment, Benchmark.session):
            needed = "`async def environment(self, task, model)`"
            raise ValueError(f"{type(self).__name__} needs {needed}. See docs/extending.md")
        for method, is_async in (("load", False), ("metrics", False), ("environment", True), ("score", True)):
            if inspect.iscoroutinefunction(inspect.unwrap(getattr(self, method))) != is_async:
                raise ValueError(f"write its `{method}` with `{'async def' if is_async else 'def'}`")
        for title, key in self.helpers.items():
            if (spec := getattr(self, key)) and not spec.is_live:
                raise ValueError(f"{key}: {spec.abbr} is a baseline, and cannot play the {title}")
        if name := self.perturbation:
            refuse_unknown([name], PERTURBATIONS, "perturbation")
            if not self.abbr.endswith(f"+{name}"):
                raise ValueError(f"perturbation: write perturb=[{name!r}] at the top of the config instead")
            if reason := self.cannot_perturb(name):
                raise ValueError(f"perturbation: {reason}")
        return self


def action_entries(transcript: Transcript) -> tuple[Entry, ...]:
    """An entry for each action. A reply's thinking stands with the first of its actions."""
    return tuple(
        Entry(
            label=action.call.name if action.call else "Says" if action.observation else "Answer",
            text=action.call.arguments if action.call else action.speech or "",
            ok=False if action.observation and action.observation.error else None,
            note=action.observation.text if action.observation else "",
            thinking=step.reply.thinking if step.reply and not index else "",
        )
        for step in transcript.steps
        for index, action in enumerate(a for a in step.actions if a.refused is None)
    )
