"""Scores by subgroup, with a test of whether the groups differ."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from medcta.report import cells, stats
from medcta.report.cells import Cell
from medcta.report.scores import Choices, Row
from medcta.settings import refuse_unknown
from medcta.store.results import DatasetInfo, Result, TaskInfo, narrowed
from medcta.store.run import ScoredRun
from medcta.types import Metric, Task

SMALL = 10
"""A group with fewer tasks that count is too small to judge, and is left out of the test."""
NO_VALUE = "(not given)"
"""The group of the tasks that have no value in a slice."""


@dataclass(frozen=True)
class Subgroups:
    """One model's scores on one metric, in each group of one slice."""

    slice: str
    metric: Metric
    cells: dict[str, Cell]
    p: float | None = None
    """Of the test that all groups have one score. It is not corrected for other tests."""
    test: str = ""

    def is_small(self, group: str) -> bool:
        return self.cells[group].value is not None and self.cells[group].tasks < SMALL

    @property
    def verdict(self) -> str:
        if self.p is None:
            return "not tested"
        return "groups differ" if self.p < stats.ALPHA else "no difference shown"


ByModel = Mapping[str, Sequence[Subgroups]]
"""A dataset's subgroups, by model."""


def p_text(p: float) -> str:
    return "p<0.001" if p < 0.001 else f"p={p:.2g}"


def slice_names(tasks: Iterable[Task | TaskInfo]) -> list[str]:
    return list(dict.fromkeys(name for task in tasks for name in task.slices))


def members(tasks: Iterable[Task | TaskInfo], name: str) -> dict[str, list[str]]:
    """The ids of each group's tasks. A task can be in several groups."""
    found = defaultdict(list)
    for task in tasks:
        for group in dict.fromkeys(task.slices.get(name) or [NO_VALUE]):
            found[group].append(task.id)
    return {group: found[group] for group in sorted(found, key=lambda group: (group == NO_VALUE, group))}


def split(result: Result, info: DatasetInfo, name: str) -> dict[str, Result]:
    """The result in each group of a slice."""
    played = defaultdict(list)
    for episode in result.episodes:
        played[episode.task].append(episode)
    groups = members(info.tasks, name).items()
    return {group: narrowed(result, info, [e for task in ids for e in played[task]]) for group, ids in groups}


def of_row(row: Row, metrics: Iterable[Metric], slices: Iterable[str] | None = None) -> list[Subgroups]:
    """Every slice, or those named, on each of these metrics that has an interval for the whole row."""
    rates = [m for m in metrics if m.kind != "difference" and row.cell(m.name).low is not None]
    found = []
    for name in slice_names(row.info.tasks) if slices is None else slices:
        groups = split(row.result, row.info, name) if rates else {}
        found += [_tested(name, metric, groups) for metric in rates]
    return found


def _tested(name: str, metric: Metric, groups: dict[str, Result]) -> Subgroups:
    found = Subgroups(
        name, metric, {group: cells.measure(result, metric) for group, result in groups.items()}
    )
    large = [result for group, result in groups.items() if found.cells[group].tasks >= SMALL]
    if metric.kind != "share" or len(large) < 2:
        return found
    parts = [stats.by_cluster(cells.by_task(r.episodes, metric.name), r.clusters) for r in large]
    p, test = stats.groups_differ(parts)
    return replace(found, p=p, test=test)


def as_datasets(runs: Sequence[ScoredRun], name: str, choices: Choices) -> list[ScoredRun]:
    """The runs with each group of a slice in place of its dataset, so that any table can show the groups."""
    infos = [info for run in runs for info in run.datasets.values()]
    refuse_unknown(choices.datasets, dict.fromkeys(info.name for info in infos), "dataset")
    known = dict.fromkeys(each for info in filter(choices.wants, infos) for each in slice_names(info.tasks))
    refuse_unknown([name], known, "slice")
    return [_as_datasets(run, name, choices) for run in runs]


def _as_datasets(run: ScoredRun, name: str, choices: Choices) -> ScoredRun:
    clean = {
        key: info
        for key, info in run.datasets.items()
        if name in slice_names(info.tasks) and choices.wants(info)
    }
    infos = {}
    for info in clean.values():
        rows = [Row(run, result) for result in run.results if result.dataset == info.name]
        metrics = [m for m in info.metrics if m.name in choices.metrics] or info.headline
        tests = [
            f"test of a difference by {name} for {row.name}: {', '.join(found)}"
            for row in rows
            if (
                found := [
                    f"{e.metric.name} {p_text(e.p)}" for e in of_row(row, metrics, [name]) if e.p is not None
                ]
            )
        ]
        tasks = {task.id: task for task in info.tasks}
        for group, ids in members(info.tasks, name).items():
            size = f"n = {len(ids)}" + ", too small" * (len(ids) < SMALL)
            title = f"{info.title or info.name}, {name} {group} ({size})"
            own = {
                "name": f"{info.name}[{name}={group}]",
                "title": title,
                "tasks": tuple(map(tasks.get, ids)),
            }
            infos[str(own["name"])] = info.model_copy(
                update=own | {"notes": (*info.notes, *tests), "averaged": (), "twin_of": None}
            )

    def divided(results: Sequence[Result]) -> Iterator[Result]:
        for result in (result for result in results if result.dataset in clean):
            for group, part in split(result, clean[result.dataset], name).items():
                yield part.model_copy(update={"dataset": f"{result.dataset}[{name}={group}]"})

    return replace(run, datasets=infos, results=[*divided(run.results)], baselines=[*divided(run.baselines)])
