"""The paired difference between two results, on each kind of metric that can be tested."""

from collections.abc import Container
from typing import NamedTuple

from medcta.report import cells, reviewed, stats
from medcta.store.results import Result
from medcta.types import Metric


class Gap(NamedTuple):
    """Two results' scores on the tasks that count for both, and the first minus the second."""

    scores: tuple[float, float]
    difference: stats.Estimate
    p: float
    tasks: int


def gap(metric: Metric, first: Result, second: Result, among: Container[str]) -> Gap | None:
    """None if no task `among` these counts for both."""
    measure = {"reviewed": _of_reviewed, "mean": _of_mean}.get(metric.kind, _of_share)
    return measure(metric, first, second, among)


def _of_share(metric: Metric, first: Result, second: Result, among: Container[str]) -> Gap | None:
    ours, theirs = cells.paired((first, metric.name), (second, metric.name), among)
    if not ours:
        return None
    scores = stats.percent(ours.values()), stats.percent(theirs.values())
    return Gap(scores, *cells.difference(ours, theirs, first.clusters), len(ours))


def _of_mean(metric: Metric, first: Result, second: Result, among: Container[str]) -> Gap | None:
    def scored(result: Result) -> set[str]:
        return {
            e.task for e in result.episodes if all(n in e.scores and e.scores[n].scored for n in metric.of)
        }

    common = {task for task in scored(first) & scored(second) if task in among}

    def shares(result: Result) -> stats.Shares:
        played = [episode for episode in result.episodes if episode.task in common]
        each = (cells.by_task(played, name) for name in metric.of)
        return [cells.by_dataset("", parts, first.clusters) for parts in each if parts]

    ours, theirs = shares(first), shares(second)
    if not (ours and theirs):
        return None
    scores = stats.mean(ours).value, stats.mean(theirs).value
    return Gap(scores, *stats.mean_difference(ours, theirs), len(common))


def _of_reviewed(metric: Metric, first: Result, second: Result, among: Container[str]) -> Gap | None:
    a, b = (result.rated.get(metric.name, {}) for result in (first, second))
    both = {task: [a[task], b[task]] for task in a if task in b and task in among}
    views = (both, *({task: [sides[n]] for task, sides in both.items()} for n in (0, 1)))
    found, one, other = (reviewed.estimate(tasks, first.clusters) for tasks in views)
    if not (found and one and other):
        return None
    scores = one.estimate.value, other.estimate.value
    return Gap(scores, found.estimate, reviewed.p_value(found.estimate), len(both) - found.left)
