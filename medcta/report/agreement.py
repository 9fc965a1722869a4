"""How far judges and raters agree: in percent, and beyond chance."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from medcta.report import stats
from medcta.report.tables import Table
from medcta.store.ratings import ACCEPTED, Answer, Rating, Ratings, consensus
from medcta.store.results import EpisodeResult
from medcta.store.run import RunFolder, ScoredRun
from medcta.types import Metric

HEADER = ("between", "answers", "agreement %", "95% interval", "kappa", "95% interval")
_VERDICTS = "the run's verdicts"
_ALL_RATED = "Every rating counts here, whether or not its answer was drawn at random."

Grades = Sequence[float | None]
"""One side's grade of each answer, or None where it gave none."""
Side = tuple[str, Grades]
Tally = Counter[tuple[bool, bool]]
"""A task's answers, counted by whether the first side accepts them and whether the second does."""
_CELLS = ((True, True), (True, False), (False, True), (False, False))


@dataclass(frozen=True)
class Agreement:
    """How far two sides agree on what both graded. Its intervals count a task's answers as one."""

    subject: str
    between: str
    count: int
    percent: stats.Estimate
    kappa: stats.Estimate | None

    @property
    def cells(self) -> list[str]:
        (value, low, high), kappa = self.percent, self.kappa
        beyond = (
            [f"{kappa.value:z.2f}", f"[{kappa.low:z.2f}, {kappa.high:z.2f}]"] if kappa else ["undefined", ""]
        )
        return [self.between, str(self.count), f"{value:.2f}", f"[{low:.1f}, {high:.1f}]", *beyond]


class _Item(NamedTuple):
    """An answer, or one criterion of it, with the run's grade and each rater's."""

    task: str
    verdict: float | None
    grades: Mapping[str, float]


def of_run(run: ScoredRun) -> list[Agreement]:
    """For each rated metric, the run's stored verdicts against its raters, and they against each other."""
    ratings, _ = Ratings(run.path).read()
    items: dict[str, list[_Item]] = defaultdict(list)
    for answer in RunFolder(run.path).answers(run) if ratings else ():
        for name in dict.fromkeys(dataset for _, dataset, _ in answer.episodes if answer.id in ratings):
            episodes = [episode for _, dataset, episode in answer.episodes if dataset == name]
            for metric in (metric for metric in run.datasets[name].metrics if metric.rated):
                subject = f"{name}, {metric.name}" + " (each criterion)" * (metric.rated == "rubric")
                items[subject] += _items(answer, episodes, metric, ratings[answer.id])
    found: list[Agreement] = []
    for subject in sorted(items):
        if rated := [item for item in items[subject] if item.grades]:
            tasks, verdicts, grades = zip(*rated, strict=True)
            found += agreements(subject, tasks, grades, {_VERDICTS: verdicts})
    return found


def as_tables(found: Sequence[Agreement]) -> list[Table]:
    """A table for each subject of `of_run`."""
    return [
        Table(f"{subject}: agreement", HEADER, [each.cells for each in rows], [_ALL_RATED])
        for subject, rows in itertools.groupby(found, lambda each: each.subject)
    ]


def majority(ratings: Mapping[str, float]) -> float | None:
    """The raters' median, or None if they are evenly split."""
    return None if (found := consensus(ratings.values())).is_split else found.value


def agreements(
    subject: str,
    tasks: Sequence[str],
    ratings: Sequence[Mapping[str, float]],
    judges: Mapping[str, Grades],
    floors: Sequence[Side] = (),
) -> Iterator[Agreement]:
    """Each judge against the raters, the raters against each other, and each floor against the raters."""
    names = dict.fromkeys(name for given in ratings for name in given)
    raters: list[Side] = [(name, [given.get(name) for given in ratings]) for name in names]
    truth = raters[0] if len(raters) == 1 else ("the raters' majority", list(map(majority, ratings)))
    sides = [(judge, truth) for judge in judges.items()]
    if len(raters) > 1:
        sides += [*itertools.product(judges.items(), raters), *itertools.combinations(raters, 2)]
    for (first, ours), (second, theirs) in [*sides, *((floor, truth) for floor in floors)]:
        tallies: dict[str, Tally] = defaultdict(Tally)
        for task, a, b in zip(tasks, ours, theirs, strict=True):
            if a is not None and b is not None:
                tallies[task][a >= ACCEPTED, b >= ACCEPTED] += 1
        if parts := [(tally[True, True] + tally[False, False], tally.total()) for tally in tallies.values()]:
            count, kappa = sum(total for _, total in parts), kappa_interval(list(tallies.values()))
            yield Agreement(subject, f"{first} and {second}", count, stats.share(parts), kappa)


def kappa_interval(tallies: Sequence[Tally]) -> stats.Estimate | None:
    """Cohen's kappa, from -1 to 1. Its 95% interval is by the jackknife, which leaves out whole tasks.

    A small sample with an empty cell must not look certain, so the interval adds an imagined answer to each
    of the four cells.
    """
    pairs = [pair for tally in tallies for pair in tally.elements()]
    if (value := stats.kappa(pairs)) is None:
        return None
    padded = [*(tuple(sorted(tally.elements())) for tally in tallies), *((cell,) for cell in _CELLS)]
    total = Tally([*pairs, *_CELLS])
    # Most tasks have the same few tallies, so each is worked out once.
    without = {task: stats.kappa(list((total - Tally(task)).elements())) or 0 for task in set(padded)}
    left_out = [without[task] for task in padded]
    mean, centre = fmean(left_out), stats.kappa([*pairs, *_CELLS]) or 0
    half = stats.Z * math.sqrt((len(padded) - 1) * fmean((each - mean) ** 2 for each in left_out))
    return stats.Estimate(value, max(min(centre - half, value), -1), min(max(centre + half, value), 1))


def _items(
    answer: Answer, episodes: Sequence[EpisodeResult], metric: Metric, ratings: Mapping[str, Rating]
) -> Iterator[_Item]:
    """A jury, or several episodes with this answer, give their mean verdict."""
    if metric.rated != "rubric":
        scores = (episode.scores.get(metric.name) for episode in episodes)
        verdicts = [score.value / score.total for score in scores if score and score.scored and score.total]
        grades = {name: r.harm if metric.rated == "harm" else answer.grade(r) for name, r in ratings.items()}
        given = {name: float(grade) for name, grade in grades.items() if grade is not None}
        yield _Item(answer.task, fmean(verdicts) if verdicts else None, given)
        return
    details = [entry for episode in episodes for score in episode.scores.values() for entry in score.details]
    whole = {name: r.criteria for name, r in ratings.items() if len(r.criteria) == len(answer.rubric)}
    for index, criterion in enumerate(answer.rubric):
        met = [entry.ok == ((criterion.points or 0) > 0) for entry in details if entry.text == criterion.text]
        yield _Item(answer.task, fmean(met) if met else None, {n: float(c[index]) for n, c in whole.items()})
