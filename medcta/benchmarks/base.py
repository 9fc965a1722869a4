"""The contract between a benchmark and the engine."""

import contextlib
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, TypeVar

from pydantic import PositiveInt

from medcta.benchmarks.player import Player, Services
from medcta.judge import Judge
from medcta.judge.damage import ReferenceCopy
from medcta.llms.spec import ModelSpec
from medcta.settings import Name, Settings, describe
from medcta.types import LLM, Entry, Episode, EpisodeView, Finding, Metric, Score, Task, TaskView

T = TypeVar("T", bound=Task)
E = TypeVar("E", bound=Episode)


@dataclass(frozen=True)
class Baseline(Generic[T]):
    """A scripted model. One with a `role` is added to every run, so it must cause no paid request."""

    model: Callable[[T], LLM]
    role: Literal["floor", "ceiling"] | None = None
    needs_judge: bool = False
    """Whether only a judge can score it. It is then added only with `--judge-baselines`."""


class Benchmark(Settings, Generic[T, E]):
    """A dataset's entry in a config. The four abstract methods are all that a new benchmark needs.

    A field named `mode`, if there is one, fills the summary's column of that name.
    """

    abbr: Name
    path: str | None = None
    limit: PositiveInt | None = None
    """Use only the first tasks."""

    episode_type: ClassVar[type[Episode]]
    may_change: ClassVar[frozenset[str]] = frozenset({"abbr", "path", "limit"})
    play_only: ClassVar[frozenset[str]] = frozenset()
    """The keys that decide the replies, but that scoring does not use. `--mode eval` does not check them."""
    helpers: ClassVar[Mapping[str, str]] = {}
    """The roles of helper models by the condition that names each, such as {"record keeper": "keeper"}.

    A resumed run may swap a helper model only if it has not replied yet.
    """

    @abstractmethod
    def load(self) -> Sequence[T]:
        """Every task. Bad data raises `InputError`, naming the file, task and field."""

    @abstractmethod
    def metrics(self) -> Sequence[Metric]: ...

    @abstractmethod
    async def play(self, task: T, player: Player) -> E: ...

    @abstractmethod
    async def score(self, task: T, episode: E, judge: Judge | None) -> Mapping[str, Score]:
        """A metric that is left out does not apply to this task. Without a judge, skip the judged ones."""

    # What the engine asks before it starts.

    @property
    def twin_of(self) -> str | None:
        """On a perturbed dataset, the name of the clean one."""
        return None

    def select(self, tasks: Sequence[T]) -> Sequence[T]:
        """The loaded tasks to use. With none, the dataset is left out of the run."""
        return tasks

    def lacks(self, judges: Sequence[ModelSpec]) -> str | None:
        """Why this dataset cannot be played in this run. It is then left out, with a warning."""
        return None

    def shuts_out(self, model: ModelSpec) -> str | None:
        """Why this model's agent cannot play this dataset. If no model can, the dataset is left out."""
        return None

    def identity(self) -> Any:
        """The settings that decide the replies, as JSON. A run is not resumed with others."""
        return describe(self, identity=True)

    def requests(self, task: T, model: ModelSpec) -> tuple[int, int]:
        """The fewest and the most requests to the model for one episode, for `--dry-run`."""
        return 1, 1

    def source_files(self) -> list[Path]:
        """Code that the settings name, such as a grader. A resumed run says if such a file has changed."""
        return []

    def judge_requests(self, task: T) -> tuple[int, int]:
        return 0, sum(metric.judged for metric in self.metrics())

    def check(self, tasks: Sequence[T], models: Sequence[ModelSpec], judges: Sequence[ModelSpec]) -> None:
        """Raise `InputError` if these models cannot play these tasks. Sends no request."""

    @contextlib.asynccontextmanager
    async def playing(
        self, tasks: Sequence[T], models: Sequence[ModelSpec], services: Services
    ) -> AsyncIterator[dict[str, str]]:
        """Hold what `play` needs, such as a server. With no `models`, only added baselines will play.

        Yields the conditions of play, such as {"tools": "replayed"}. They are shown with the scores,
        and a run is not continued under others.
        """
        yield {}

    @contextlib.asynccontextmanager
    async def scoring(self, services: Services) -> AsyncIterator[dict[str, str]]:
        """Hold what `score` needs. Yields the conditions of scoring, such as {"search": "off"}."""
        yield {}

    def unreadable(self, task: T, episode: E) -> tuple[int, int]:
        """How many of the episode's replies even a tolerant reading could not use, and how many it has."""
        return 0, 0

    def baselines(self) -> Mapping[str, Baseline[T]]:
        return {}

    def import_episodes(self, source: Path, tasks: Sequence[T]) -> Mapping[str, Mapping[str, E]]:
        """Episodes made by other software, by model and task id. Empty if the source has none of ours."""
        return {}

    # What `medcta audit` and `medcta judge-check` ask.

    def audit(self, tasks: Sequence[T]) -> Sequence[Finding]:
        return ()

    def reference_answer(self, task: T) -> str | None:
        """The right answer in words, where a judge grades answers."""
        return None

    async def judge_answer(self, task: T, answer: str, judge: Judge) -> Score:
        """Grade an answer exactly as `score` would. Define this if you define `reference_answer`."""
        raise NotImplementedError

    def reference_copies(self, task: T, other: T | None) -> Sequence[ReferenceCopy]:
        """The reference as an episode, intact and then damaged. `other` is a task with a different answer."""
        return ()

    # What the report shows.

    def notes(self, tasks: Sequence[T]) -> Sequence[str]:
        """Labels that go wherever the scores go, such as that the data is synthetic."""
        return ()

    def score_labels(
        self, totals: Mapping[str, float | None], conditions: Mapping[str, Sequence[str]]
    ) -> dict[str, str]:
        """Labels that go wherever one model's scores go, given its metrics and its conditions of play."""
        return {}

    def published(self, tasks: Sequence[T]) -> dict[str, dict[str, float]]:
        """The paper's scores by model and metric, if these tasks are the official set."""
        return {}

    def view_task(self, task: T) -> TaskView:
        fields = task.model_dump(exclude={"id", "slices"})
        return TaskView(reference=tuple(Entry(label=name, text=str(value)) for name, value in fields.items()))

    def view_episode(self, task: T, episode: E, scores: Mapping[str, Score]) -> EpisodeView:
        entries = (Entry(label=name, text=str(getattr(value, "text", value))) for name, value in episode)
        return EpisodeView(entries=tuple(entries))
