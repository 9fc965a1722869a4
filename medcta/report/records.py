"""A run as rows, for CSV files and DataFrames."""

import itertools
import json
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from medcta.files import digest
from medcta.report import average, labels, subgroups
from medcta.report.cells import Cell
from medcta.report.pairing import dataset_settings
from medcta.report.runs import open_run
from medcta.report.scores import Column, Row, ScoreTable
from medcta.store.results import DatasetInfo, Result, weighted
from medcta.store.run import ScoredRun
from medcta.types import EpisodeView, Metric

if TYPE_CHECKING:
    import pandas

_TASK_COLUMNS = (
    *("model", "role", "dataset", "task", "repeat", "metric"),
    *("value", "total", "score", "scored", "reason", "failure", "labels"),
)
_SUMMARY_COLUMNS = (
    *("model", "role", "dataset", "metric", "score", "low", "high", "tasks"),
    *("status", "floor", "ceiling", "labels"),
)


def load_run(path: str | os.PathLike[str], *, baselines: bool = False) -> "pandas.DataFrame":
    """A row for each model, dataset, task, repeat and metric. docs/results.md describes the columns.

    `path` is a run's folder, or a work folder for its newest run. `baselines` adds the floors and ceilings.
    """
    return task_frame(open_run(path).load(), baselines=baselines)


def load_summary(path: str | os.PathLike[str], *, slices: bool = False) -> "pandas.DataFrame":
    """A row for each model, dataset and metric, with its 95% interval and the model's settings.

    With `slices`, a row for each group of each slice instead, with the test of whether the groups differ.
    """
    run = open_run(path).load()
    return _frame(slice_rows(run), "score", "low", "high", "p") if slices else summary_frame(run)


def task_frame(run: ScoredRun, *, baselines: bool = False) -> "pandas.DataFrame":
    return _frame(task_rows(run, baselines=baselines), "value", "total", "score")


def summary_frame(run: ScoredRun) -> "pandas.DataFrame":
    return _frame(summary_rows(run), "score", "low", "high", "floor", "ceiling")


def task_rows(run: ScoredRun, *, baselines: bool) -> Iterator[tuple[Any, ...]]:
    """The header, and then the rows."""
    slices = sorted({name for info in run.datasets.values() for task in info.tasks for name in task.slices})
    yield (
        *_TASK_COLUMNS,
        *(f"slice_{name}" for name in slices),
        "failure_published",
        "expected",
        "answer",
        "weight",
    )
    for result in [*run.results, *(run.baselines if baselines else ())]:
        info, said = run.datasets[result.dataset], "; ".join(labels.of_row(Row(run, result)))
        counts = {m.name for m in info.metrics if m.kind == "count"}
        groups = {task.id: ["; ".join(task.slices.get(name, ())) for name in slices] for task in info.tasks}
        weights = {
            (e.task, e.repeat, n): w for n in result.metrics for e, _, w in weighted(result.episodes, n)
        }
        for episode in result.episodes:
            who = result.model, result.role, result.dataset, episode.task, episode.repeat
            view = episode.view or EpisodeView()
            about = view.failure or "", said, *groups[episode.task], (view.published or view).failure or ""
            read = next(((s.expected, s.answer) for s in episode.scores.values() if s.expected), ("", ""))
            for name, score in episode.scores.items():
                is_share = score.total and name not in counts
                weight = weights.get((episode.task, episode.repeat, name)) if is_share else 1
                parts = (
                    (weight * score.value, weight * score.total) if score.scored and weight else (None, None)
                )
                shown = None
                if score.scored and score.total:
                    shown = score.value if name in counts else 100 * score.value / score.total
                yield (*who, name, *parts, shown, score.scored, score.reason, *about, *read, weight)


def summary_rows(run: ScoredRun) -> Iterator[tuple[Any, ...]]:
    settings = {(r.model, r.dataset): _settings(run, r) for r in run.results}
    keys = list(dict.fromkeys(key for found in settings.values() for key in found))
    yield (*_SUMMARY_COLUMNS, *(f"model_{key}" if key in _SUMMARY_COLUMNS else key for key in keys))
    table = ScoreTable([run])

    def as_row(row: Row, column: Column, said: str) -> tuple[Any, ...]:
        cell, who = column.cells[row.name], (row.name, row.result.role, column.info.name, column.metric.name)
        bounds = (bound.value if bound else None for bound in (column.floor, column.ceiling))
        how = map(settings[row.name, row.info.name].get, keys)
        return (*who, cell.value, cell.low, cell.high, cell.tasks, _status(cell), *bounds, said, *how)

    for info in table.datasets.values():
        columns = [table.column(info, metric) for metric in info.metrics]
        for row, column in itertools.product(table.on(info.name).values(), columns):
            yield as_row(row, column, "; ".join(labels.of_row(row)))
    for mean in average.declared(table):
        rows = {r.name: r for r in table.rows.values() if r.info.name in mean.info.averaged and not r.added}
        yield from (as_row(row, mean, average.label(table, mean)) for row in rows.values())


def slice_rows(run: ScoredRun) -> Iterator[tuple[Any, ...]]:
    """The header, and then the rows."""
    yield (
        *_SUMMARY_COLUMNS[:4],
        "slice",
        "group",
        *_SUMMARY_COLUMNS[4:9],
        "too_small",
        "test",
        "p",
        "labels",
    )
    for row in (Row(run, result) for result in run.results):
        who, said = (row.name, row.result.role, row.info.name), "; ".join(labels.of_row(row))
        for found in subgroups.of_row(row, row.info.metrics):
            for group, cell in found.cells.items():
                score = cell.value, cell.low, cell.high, cell.tasks, _status(cell), found.is_small(group)
                yield (
                    *who,
                    found.metric.name,
                    found.slice,
                    group,
                    *score,
                    found.test,
                    found.p,
                    said,
                )


def _status(cell: Cell) -> str:
    return cell.text if cell.value is None else "partial" if cell.partial else "complete"


def deciding(info: DatasetInfo, result: Result) -> list[Metric]:
    """The metrics that say whether an episode went well: the headline ones, or else the first with scores."""
    scored = [metric for metric in info.ranked if metric.name in result.metrics]
    return [metric for metric in scored if metric.headline or metric.primary] or scored[:1]


def _settings(run: ScoredRun, result: Result) -> dict[str, Any]:
    """What decided a model's replies, such as {"provider": "OpenAI", "temperature": 0, "agent": "ReAct"}."""
    own = dict(run.manifest.identities.get(f"model {result.model}", {}))
    agent = own.pop("agent", None) or dataset_settings(run, result.dataset).get("agent")
    provider = own.pop("provider", {})
    own = {
        "provider": provider.get("type"),
        **provider,
        **own,
        "agent": agent if result.role == "model" else None,
    }
    return dict(_flat(own, ""))


def _flat(settings: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if key == "type" and prefix:
            yield prefix.removesuffix("."), value
        elif key == "prompts" and isinstance(value, dict):
            yield f"{prefix}{key}", digest(value)[:6]
        elif isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        elif key != "type":
            yield f"{prefix}{key}", json.dumps(value) if isinstance(value, list) else value


def _frame(rows: Iterator[tuple[Any, ...]], *numeric: str) -> "pandas.DataFrame":
    import pandas

    header = list(next(rows))
    return pandas.DataFrame(list(rows), columns=header).astype(dict.fromkeys(numeric, float))
