"""What scoring writes. Summaries, statistics and reports are made from these alone."""

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pydantic import Field, InstanceOf
from pydantic_core import to_json

from medcta.store.usage import Usage
from medcta.types import EpisodeView, Metric, Record, Score, TaskView
from medcta.types.views import About


def same_basis(first: str, second: str) -> bool:
    """A basis is "TASK/FILES/TEXTS": hashes of a task and of its other inputs. An empty part fits any."""
    if first == second:
        return True
    return all(a == b for a, b in zip(first.split("/"), second.split("/"), strict=False) if a and b)


class TaskInfo:
    """One task of a scored dataset. Its view is held as JSON, which takes a fifth of the memory."""

    __slots__ = ("cluster", "digest", "id", "slices", "view_json")

    def __init__(self, id: str, slices: Mapping[str, Sequence[str]], view: TaskView, digest: str = ""):
        """`digest` hashes the task and its images, but not its key. Formats 1 and 2 have none."""
        self.id, self.digest, self.slices = id, digest, _shared_slices(to_json(slices))
        self.view_json, self.cluster = view.model_dump_json(exclude_defaults=True).encode(), view.cluster

    @property
    def view(self) -> TaskView:
        return TaskView.model_validate_json(self.view_json)

    def same_task(self, other: "TaskInfo") -> bool:
        """Whether two runs' tasks are the same one. Without a hash on both sides, their text decides."""
        if self.digest and other.digest:
            return same_basis(self.digest, other.digest)
        return self.id == other.id and (
            self.view_json == other.view_json or self.view.question == other.view.question
        )

    def same_key(self, other: "TaskInfo") -> bool:
        """Whether the two have the same answer key and reference. Format 1 stored only the reference."""
        if self.view_json == other.view_json:
            return True
        views = self.view, other.view
        ours, theirs = ([(entry.label, entry.text) for entry in view.reference] for view in views)
        worded_alike = bool(self.digest) == bool(other.digest)  # release 2.0 worded its keys otherwise
        return ours == theirs and not (worded_alike and len({view.key for view in views if view.key}) > 1)


@functools.lru_cache(4096)
def _shared_slices(text: bytes) -> Mapping[str, list[str]]:
    return dict(json.loads(text))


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
    tasks: tuple[InstanceOf[TaskInfo], ...]
    twin_of: str | None = None
    """On a perturbed dataset, the name of the clean one that has the same tasks."""
    perturbation: str | None = None
    title: str = ""
    """Its name in a paper, such as "MedQA", where its benchmark gives one."""
    averaged: tuple[str, ...] = ()
    """The datasets whose mean is the run's `Average`."""
    about: About = Field(default_factory=About)
    positions: tuple[int, ...] = ()
    """Each task's position in the data, from 1. Empty if these are all of its tasks, in their order."""
    classes: tuple[str, ...] = ()
    """If its answers are labels, those labels in their order."""

    def metric(self, name: str) -> Metric | None:
        return next((metric for metric in self.metrics if metric.name == name), None)

    def under(self, rules: str, metric: Metric) -> Metric:
        """A metric's corrected form, if `rules` is "corrected" and it has one, or else the metric itself."""
        return next((m for m in self.metrics if rules == "corrected" and m.corrects == metric.name), metric)

    @property
    def headline(self) -> list[Metric]:
        """The metrics that are declared for the leaderboard, or else the first four, success rates first.

        Any reviewed ones follow.
        """
        plain = [metric for metric in self.metrics if not metric.corrects and metric.kind != "reviewed"]
        rates = [
            m for better in ("higher", "lower") for m in plain if (m.kind, m.better) == ("share", better)
        ]
        usual = [m for m in self.metrics if m.headline or m.primary] or (rates or plain)[:4]
        return [*usual, *(metric for metric in self.metrics if metric.kind == "reviewed")]

    @property
    def ranked(self) -> list[Metric]:
        """The shares that say how well a model did, and so have a floor, a ceiling and full marks.

        A share that is better when lower is one of them only if it is primary. The others count faults,
        which a script avoids by doing nothing.
        """
        lead = sorted(self.headline, key=lambda metric: not metric.primary)[:1]
        primary = [*lead, *(self.under("corrected", metric) for metric in lead)]
        shares = (m for m in self.metrics if m.kind == "share" and not (m.harm or m.one_sided))
        return [m for m in shares if m.better == "higher" or (m.better == "lower" and m in primary)]


class EpisodeResult(Record):
    task: str
    repeat: int
    scores: dict[str, Score]
    """Every metric but the differences and, without a judge, the judged ones."""
    view: EpisodeView | None = None
    consulted: dict[str, list[str]] = Field(default_factory=dict)
    """The verdicts behind the scores: their keys, by the name of the judge's journal in cache/."""
    judged: tuple[str, ...] = ()
    """The metrics that needed a judge in this episode, whether or not it gave a verdict."""
    stamp: str = ""
    """A hash of all that the scores rest on. While it is the same, a continued run keeps them."""
    unreadable: tuple[int, int] = (0, 0)
    """How many of the episode's replies could not be read, and how many it has."""


class BriefScore(NamedTuple):
    """A `Score` without its details."""

    value: float
    total: float
    reason: str
    scored: bool
    causes: Mapping[str, float]
    votes: Mapping[str, float]
    failure: str
    expected: str
    answer: str


@dataclass(slots=True)
class BriefEpisode:
    """An `EpisodeResult` without its view's texts, its scores' details and its verdicts' keys.

    A run holds one in memory for each episode, so episodes that are scored alike share their parts.
    """

    task: str
    repeat: int
    scores: Mapping[str, BriefScore]
    view: EpisodeView | None = None
    judged: tuple[str, ...] = ()
    stamp: str = ""
    unreadable: tuple[int, int] = (0, 0)

    def lacks_verdict(self, metric: str) -> bool:
        return metric in self.judged and not self.scores[metric].scored


class RatedPart(NamedTuple):
    """One task's part of a share, by the judge and by the raters."""

    judged: float | None
    """None without a verdict."""
    total: float
    rated: tuple[float, float, float] | None
    """The least that the raters' score can be, its best guess, and the most. None if it is not rated."""
    drawn: bool
    """Whether the task is in the rated beginning of the random order."""
    apart: bool = False
    """Whether it would be settled whatever was drawn: it has nothing to rate, or was picked on purpose."""
    listed: bool = False
    """Whether it is on a list, such as of the worst, that is only partly rated."""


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
    notes: list[str] = Field(default_factory=list)
    """What the episodes showed of the whole dataset, such as that its charts are synthetic."""
    usage: dict[str, Usage]
    """Of "model", and of helpers by their role."""
    metrics: dict[str, float | None]
    slices: dict[str, dict[str, dict[str, float | None]]]
    """Slice, then group, then metric."""
    stamp: str = ""
    """A hash of all that a complete result rests on. While it is the same, a continued run keeps the file."""
    journal: dict[int, tuple[int, int]] = Field(default_factory=dict)
    """The journal's files as they were when it was scored. A file that is still so has the same episodes."""
    episodes: tuple[InstanceOf[BriefEpisode], ...]
    clusters: dict[str, str] = Field(default_factory=dict, exclude=True)
    """The cluster of each task that has one. This and `rated` are filled in when a run is loaded."""
    rated: dict[str, dict[str, RatedPart]] = Field(default_factory=dict, exclude=True)
    """By reviewed metric and task."""


def narrowed(result: Result, info: DatasetInfo, episodes: Sequence[BriefEpisode]) -> Result:
    """The result as if it had only these episodes."""
    tasks = {episode.task for episode in episodes}
    totals = {m.name: aggregate(m, episodes) for m in info.metrics if result.metrics.get(m.name) is not None}
    rated = {
        name: {t: part for t, part in parts.items() if t in tasks} for name, parts in result.rated.items()
    }
    return result.model_copy(
        update={"episodes": tuple(episodes), "metrics": result.metrics | totals, "rated": rated}
    )


def weighted(episodes: Sequence[BriefEpisode], metric: str) -> list[tuple[BriefEpisode, BriefScore, float]]:
    """The episodes that a metric rests on, each with its score and how many episodes it stands for.

    A judge's outage takes only episodes that needed a judge, and leaves those with no answer or a rule's
    grade. So the judged ones stand for all that needed a judge. If none was judged, the list is empty.
    """
    verdicts = [episode.scores[metric].scored for episode in episodes if metric in episode.judged]
    if verdicts and not any(verdicts):
        return []
    weight = len(verdicts) / sum(verdicts) if verdicts else 1
    return [
        (episode, score, weight if metric in episode.judged else 1)
        for episode in episodes
        if (score := episode.scores.get(metric)) and score.scored and score.total > 0
    ]


def aggregate(metric: Metric, episodes: Sequence[BriefEpisode]) -> float | None:
    """A share as a percentage, or a count as the sum over what was scored. None if nothing counts."""
    if not (found := weighted(episodes, metric.name)):
        return None
    if metric.kind == "count":
        return sum(score.value for _, score, _ in found)
    value, total = (sum(s.value * w for _, s, w in found), sum(s.total * w for _, s, w in found))
    return metric.clip(100 * value / total)
