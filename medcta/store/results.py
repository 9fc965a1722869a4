"""What scoring writes. Summaries, statistics and reports are made from these alone."""

from collections.abc import Iterable, Sequence
from typing import Literal, Self

from pydantic import Field, model_validator

from medcta.store.usage import Usage
from medcta.types import EpisodeView, Metric, Record, Score, TaskView


class TaskInfo(Record):
    id: str
    slices: dict[str, list[str]]
    view: TaskView


class DatasetInfo(Record):
    """`datasets/<dataset>.json`: what all models' results on a dataset have in common."""

    name: str
    benchmark: str
    mode: str
    version: str
    """A hash of the data, prompts and settings that decide the replies."""
    data_hash: str
    source: str | None
    """Where the data was read from; None for the benchmark's own download."""
    repeats: int
    metrics: tuple[Metric, ...]
    notes: tuple[str, ...]
    """Labels that go wherever the scores go, such as that the data is synthetic."""
    published: dict[str, dict[str, float]]
    """The paper's rows, where these tasks are the official set."""
    tasks: tuple[TaskInfo, ...]
    twin_of: str | None = None
    """On a perturbed dataset, the name of the clean one that has the same tasks."""
    perturbation: str | None = None


class EpisodeResult(Record):
    task: str
    repeat: int
    scores: dict[str, Score]
    """Every metric but the differences and, without a judge, the judged ones."""
    view: EpisodeView | None = None
    consulted: dict[str, list[str]] = Field(default_factory=dict)
    """The verdicts behind the scores: their keys, by the name of the judge's journal in cache/."""


class Result(Record):
    """`results/<model>/<dataset>.json`."""

    model: str
    dataset: str
    role: Literal["model", "scripted", "floor", "ceiling"]
    """The last two are baselines that the engine added; "scripted" is one that the user asked for."""
    judges: dict[str, str]
    """Each judge's name, and a hash of its settings."""
    conditions: dict[str, list[str]]
    """What played and scored besides the model, such as {"tools": ["replayed"]}."""
    labels: dict[str, str] = Field(default_factory=dict)
    """What else must stand beside these scores, such as {"unrecorded calls": "27% (13 of 49)"}."""
    usage: dict[str, Usage]
    """Of "model", and of helpers by their role."""
    metrics: dict[str, float | None]
    slices: dict[str, dict[str, dict[str, float | None]]]
    """Slice, then group, then metric."""
    episodes: tuple[EpisodeResult, ...]

    @model_validator(mode="after")
    def _drop_empty_zeros(self) -> Self:
        """A zero is no score if most episodes lack a verdict: it comes from those that gave no answer."""
        for name in [name for name, value in self.metrics.items() if value == 0]:
            scored = sum(bool(e.scores[name].total) for e in self.episodes if name in e.scores)
            if unjudged(self.episodes, name) > scored:
                self.metrics[name] = None
        return self


def unjudged(episodes: Sequence[EpisodeResult], metric: str) -> int:
    """How many episodes were played, and still have no score on this metric."""
    return sum(bool(e.view) and metric in e.scores and not e.scores[metric].scored for e in episodes)


def aggregate(metric: Metric, scores: Iterable[Score]) -> float | None:
    """A share as a percentage or a count as a sum, over what was scored; None if nothing was."""
    scored = [score for score in scores if score.scored]
    value, total = sum(score.value for score in scored), sum(score.total for score in scored)
    if not total:
        return None
    return value if metric.kind == "count" else 100 * value / total
