"""People's ratings of a run's answers, and the draws that chose those answers."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from statistics import median
from typing import Literal, NamedTuple

from pydantic import Field

from medcta.files import digest
from medcta.store.journal import Journal
from medcta.store.results import DatasetInfo, EpisodeResult
from medcta.types import Entry, Record, TaskView

ACCEPTED = 0.5
"""A grade from here up accepts an answer."""


def now() -> datetime:
    return datetime.now(UTC)


class Rating(Record):
    """One person's rating of one answer. A later one by the same person replaces it."""

    answer: str
    """The answer's id."""
    rater: str
    value: float | None = Field(default=None, ge=0, le=1)
    """1 is right, and 0 is wrong."""
    criteria: tuple[bool, ...] = ()
    """Whether each criterion of the rubric is met. With neither these nor a value, the answer is skipped."""
    harm: bool | None = None
    """None if the rater was not asked."""
    note: str = ""
    sheet: str = ""
    """A hash of a sheet's path, where only the file's name says who the rater is."""
    time: datetime = Field(default_factory=now)


class Draw(Record):
    """Answers that were put before raters, in order."""

    how: Literal["random", "worst", "chosen"]
    """Answers are "chosen" if a sheet rates them, and the run does not know why."""
    answers: tuple[str, ...]
    time: datetime = Field(default_factory=now)


class Consensus(NamedTuple):
    """The raters' median. If as many accept as reject, `low` and `high` are the two sides' medians."""

    low: float
    value: float
    high: float

    @property
    def is_split(self) -> bool:
        return self.low < self.high


def consensus(grades: Collection[float]) -> Consensus:
    accepting, rejecting = ([g for g in grades if (g >= ACCEPTED) == side] for side in (True, False))
    if len(accepting) == len(rejecting):
        return Consensus(median(rejecting), median(grades), median(accepting))
    return Consensus(*[median(grades)] * 3)


class Ratings:
    """The folder `ratings/` of a run. Any number of commands can add to it at once."""

    def __init__(self, run: Path) -> None:
        self._journal = Journal(run / "ratings", "ratings")

    def add(self, records: Iterable[Rating | Draw]) -> None:
        """They are on the disk when this returns."""
        for record in records:
            self._journal.append({"kind": type(record).__name__.lower(), **record.model_dump(mode="json")})
        self._journal.sync()

    def read(self) -> tuple[dict[str, dict[str, Rating]], list[Draw]]:
        """The latest ratings by answer and rater, and every draw. A rater's letter case does not matter."""
        stored = list(self._journal.read())
        given = (Rating.model_validate(record) for record in stored if record["kind"] == "rating")
        ratings: dict[str, dict[str, Rating]] = defaultdict(dict)
        for rating in sorted(given, key=lambda rating: rating.time):
            ratings[rating.answer][rating.rater.casefold()] = rating
        return dict(ratings), [Draw.model_validate(record) for record in stored if record["kind"] == "draw"]

    def close(self) -> None:
        self._journal.close()


@dataclass(frozen=True)
class Answer:
    """What a person rates. Episodes that answer one task alike share it, whichever their model."""

    id: str
    """A hash of the task, its reference and the answer, so that a rating lapses when one of them changes."""
    dataset: str
    task: str
    view: TaskView
    text: str
    orders: tuple[Entry, ...]
    revealed: tuple[Entry, ...]
    """The part of the reference that only playing reveals."""
    episodes: list[tuple[str, str, EpisodeResult]] = field(default_factory=list)
    """Each with its model and dataset, and only its rated scores and harms. No rater may see them."""

    @property
    def rubric(self) -> list[Entry]:
        return [entry for entry in self.view.reference if entry.points is not None]

    @property
    def needs_value(self) -> bool:
        """Whether it is rated right or wrong. If not, its rubric alone grades it."""
        return bool(self.view.key) or not self.rubric

    def grade(self, rating: Rating) -> float | None:
        """A rater's value or else, where the rubric alone grades the answer, its share of the points."""
        points = [entry.points or 0 for entry in self.rubric]
        if rating.value is not None or self.needs_value or len(rating.criteria) != len(points):
            return rating.value
        earned = sum(each for each, met in zip(points, rating.criteria, strict=True) if met)
        return max(earned, 0) / (sum(max(each, 0) for each in points) or 1)

    def verdicts(self, ratings: Mapping[str, Rating]) -> tuple[Consensus | None, list[Consensus]]:
        """What the raters say of the answer as a whole, and of each criterion."""
        values = [rating.value for rating in ratings.values() if rating.value is not None]
        whole = (r.criteria for r in ratings.values() if len(r.criteria) == len(self.rubric))
        return consensus(values) if values else None, [consensus(met) for met in zip(*whole, strict=True)]


def answer_id(task: TaskView, episode: EpisodeResult) -> str | None:
    """None if the episode has nothing to rate."""
    if not (view := episode.view) or not ((view.answer or "").strip() or view.orders):
        return None
    said = (view.answer or "").split(), [order.full or order.text for order in view.orders]
    return digest([_content(task), task.key, [entry.text for entry in view.reference], said])


def draw_order(task: TaskView) -> str:
    """A task's place in every random draw. It depends on neither the answers nor the other tasks."""
    return hashlib.sha256(repr(_content(task)).encode(errors="replace")).hexdigest()


def _content(task: TaskView) -> list[object]:
    reference = [(entry.text, entry.points) for entry in task.reference]
    return [task.question, [Path(path).name for path in task.images], reference]


def answers_of(played: Iterable[tuple[DatasetInfo, str, Iterable[EpisodeResult]]]) -> list[Answer]:
    """The distinct answers of these datasets' and models' episodes, in the order of a random draw.

    So the first N are a random sample, which a larger one includes, and a task's answers stand together.
    """
    found: dict[str, Answer] = {}
    for info, model, episodes in played:
        views = {task.id: task.view for task in info.tasks}
        needed = {metric.name for metric in info.metrics if metric.rated or metric.harm}
        for episode in episodes:
            if (view := episode.view) and (name := answer_id(task := views[episode.task], episode)):
                text = (view.answer or "").strip()
                answer = Answer(name, info.name, episode.task, task, text, view.orders, view.reference)
                scores = {name: s for name, s in episode.scores.items() if name in needed}
                brief = EpisodeResult(task=episode.task, repeat=episode.repeat, scores=scores)
                found.setdefault(name, answer).episodes.append((model, info.name, brief))
    return sorted(found.values(), key=lambda answer: (draw_order(answer.view), answer.id))
