"""The tables that the summary and the screen are made of."""

import itertools
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from medcta.report import cells, pairing, subgroups
from medcta.report.cells import Cell
from medcta.report.scores import Column, Row, ScoreTable
from medcta.report.tables import Table, fits
from medcta.store.results import DatasetInfo
from medcta.types import Metric

DROPS = "Perturbations: a drop is the clean score minus the perturbed one, paired by task"
_INTERVALS = ", with [95% intervals]"
_NAME_WIDTH = 16
_MAX_GROUPS = 100
_WIDTHS = (30, 20, 15, 10, 5)
"""The widths of an interval, in points, for which the number of ratings is given."""


def scores(table: ScoreTable, info: DatasetInfo) -> Table:
    """Every metric of a dataset, with a column for each model."""
    columns = [table.column(info, metric) for metric in info.metrics]
    texts = [["metric", *(metric.name for metric in info.metrics), "coverage"]]
    for model, row in table.on(info.name).items():
        shown = _aligned([column.cells[model] for column in columns])
        texts.append([table.title(model, "\n"), *shown, "{}/{}".format(*row.coverage())])
    if width := max((len(c.floor.baseline) for c in columns if c.floor), default=0):
        floors = (f"{c.floor.value:.2f} {c.floor.baseline:{width}}" if c.floor else "" for c in columns)
        texts.append(["floor\n(scripted)", *floors, ""])
    if any(ceilings := [f"{c.ceiling.value:.2f}" if c.ceiling else "" for c in columns]):
        texts.append(["ceiling\n(scripted)", *ceilings, ""])
    header, *rows = zip(*texts, strict=True)
    size = f"{len(info.tasks)} tasks" + (f" x {info.repeats} repeats" if info.repeats > 1 else "")
    title = f"{info.name} ({info.mode}, {size}, version {info.version}): scores with [95% intervals]"
    return Table(title, header, rows, [n for metric in info.metrics for n in explained(table, info, metric)])


def explained(table: ScoreTable, info: DatasetInfo, metric: Metric) -> list[str]:
    """For a difference, what it was taken between or why it was not taken."""
    taken = any(cell.value is not None for cell in table.column(info, metric).cells.values())
    return pairing.explained(table.runs[0], info, metric, taken) if metric.between else []


def corrections(table: ScoreTable, info: DatasetInfo) -> Iterator[Table]:
    found = {
        (table.title(model), metric.name): causes
        for model, row in table.on(info.name).items()
        for metric in info.metrics
        if (causes := cells.causes(row.result, metric, info.under("corrected", metric)))
    }
    names = sorted(dict.fromkeys(cause for causes in found.values() for cause in causes), key="other".__eq__)
    rows = [
        [*key, *(f"{causes[n]:+z.2f}" if n in causes else "" for n in names), f"{sum(causes.values()):+z.2f}"]
        for key, causes in found.items()
    ]
    if rows:
        title = f"{info.name}: corrected minus published, in points by cause"
        yield Table(title, ["model", "metric", *names, "total"], rows, keys=2)


def repeats(table: ScoreTable, info: DatasetInfo) -> Iterator[Table]:
    rows = [
        [
            table.title(model),
            metric.name,
            *(f"{x:.2f}" for x in (min(found.runs), max(found.runs), found.spread)),
            *(f"{x:.2f}" for x in (found.passes[0], found.passes[-1])),
        ]
        for model, row in table.on(info.name).items()
        for metric in table.headline(info)
        if metric in info.ranked and (found := cells.repeats(row.result, metric))
    ]
    if rows:
        header = ["model", "metric", "lowest run", "highest run", "sd", "pass^1", f"pass^{info.repeats}"]
        note = "pass^k is the share of tasks with full marks in all of k runs."
        yield Table(f"{info.name}: {info.repeats} repeats", header, rows, [note], keys=2)


def juries(table: ScoreTable, info: DatasetInfo) -> Iterator[Table]:
    found = {
        (table.title(model), metric.name): jury
        for model, row in table.on(info.name).items()
        for metric in info.metrics
        if metric.judged and (jury := cells.jury(row.result, metric))
    }
    judges = list(dict.fromkeys(judge for jury in found.values() for judge in jury.means))
    rows = [
        [
            *key,
            *(f"{jury.means[judge]:.2f}" if judge in jury.means else "" for judge in judges),
            f"{jury.gap:.2f}",
            f"{jury.split}/{jury.episodes}",
        ]
        for key, jury in found.items()
    ]
    if rows:
        header = ["model", "metric", *judges, "mean gap", "split"]
        note = f"The gap is between the highest and lowest vote; split is a gap of {cells.SPLIT:.0%} or more."
        yield Table(f"{info.name}: the jury's disagreement", header, rows, [note], keys=2)


def reviews(table: ScoreTable, info: DatasetInfo) -> Iterator[Table]:
    notes = [
        f"{table.title(model)}, {metric.name}: {said}"
        for model, row in table.on(info.name).items()
        for metric in info.metrics
        if metric.kind == "reviewed" and (said := review_note(row, metric))
    ]
    if notes:
        yield Table(f"{info.name}: ratings", notes=notes)


def review_note(row: Row, metric: Metric) -> str:
    """What a reviewed score rests on, and how many more ratings would narrow its interval."""
    if not (tasks := len(row.result.rated.get(metric.name, ()))):
        return ""
    if not (found := cells.review(row.result, metric)):
        return "no rated task was drawn at random. For an estimate, rate some with medcta review --sample N."
    width, said = found.estimate.high - found.estimate.low, []
    if found.left:
        others = tasks - found.drawn - found.left
        said.append(
            f"{found.drawn} of {tasks} tasks are in the random sample"
            + f", and {others} others need no estimate" * bool(others)
        )
    else:
        said.append(f"all {tasks} tasks are rated, or have no answer")
    if found.undecided:
        said.append(f"{found.undecided} are skipped or disputed, which widens the interval")
    said.append(f"The interval is {width:.1f} points wide")
    needed = [
        f"about {n} more ratings for {goal} points" for goal in _WIDTHS if (n := found.ratings_for(goal))
    ]
    if found.left:
        needed = [*needed[:2], f"all {found.left} others for {found.narrowest:.1f} points"]
        said.append(f"A narrower one takes {', or '.join(needed)}")
    return ". ".join(said) + "."


def confusions(table: ScoreTable, info: DatasetInfo) -> Iterator[Table]:
    for model, row in table.on(info.name).items() if info.classes else ():
        counts = Counter(pair for e in row.result.episodes if e.view for pair in e.view.confusion)
        said = list(dict.fromkeys([*info.classes, *(answer for _, answer in counts)]))
        rows = [[key, *(str(counts[key, answer]) for answer in said)] for key in info.classes]
        title = f"{info.name}: confusion of {table.title(model)}, with keys down and answers across"
        yield Table(title, ["key", *said], rows)


def by_slice(table: ScoreTable, info: DatasetInfo) -> subgroups.ByModel:
    """Each model's subgroups on the leaderboard's metrics. A slice with very many groups is left out."""
    names = [
        n
        for n in subgroups.slice_names(info.tasks)
        if 1 < len(subgroups.members(info.tasks, n)) <= _MAX_GROUPS
    ]
    metrics = dict.fromkeys([*table.headline(info), *(metric for metric in info.metrics if metric.harm)])
    return {model: subgroups.of_row(row, metrics, names) for model, row in table.on(info.name).items()}


def group_text(found: subgroups.Subgroups, group: str) -> str:
    cell = found.cells[group]
    size = f" n={cell.tasks}" * bool(cell.tasks) + " too small" * found.is_small(group)
    return f"{cell.text}{cell.marks} {cell.interval()}".strip() + size


def test_text(found: subgroups.Subgroups) -> str:
    return found.verdict + ("" if found.p is None else f" ({subgroups.p_text(found.p)})")


def slices(table: ScoreTable, info: DatasetInfo, found: subgroups.ByModel) -> Iterator[Table]:
    note = (
        f"n counts the tasks that a score rests on. A group with fewer than {subgroups.SMALL} is left out of "
        "the test. Each test stands alone, so about 1 in 20 finds a difference by chance."
    )
    for model, every in found.items():
        for name, each in itertools.groupby(every, key=lambda one: one.slice):
            columns = list(each)
            rows = [[group, *(group_text(c, group) for c in columns)] for group in columns[0].cells]
            title = f"{info.name}: {table.title(model)} by {name}{_INTERVALS}"
            header, last = [name, *(c.metric.name for c in columns)], ["test", *map(test_text, columns)]
            yield Table(title, header, [*rows, last], [note] * (name == every[-1].slice))


def by_metric(table: ScoreTable, title: str, columns: Sequence[Column], *, narrow: bool = False) -> Table:
    """A row for each dataset and metric, with a cell for each model.

    If it must be `narrow`, intervals that are too wide lose their decimals, or are left out.
    """
    # A long name goes over several lines, since two names may differ only in their last letters.
    parts = (table.title(model, "\n").split("\n") for model in table.models)
    names = ["\n".join(line for part in name for line in textwrap.wrap(part, _NAME_WIDTH)) for name in parts]

    keys = [(column.info.name, column.metric.name + " drop" * column.drop) for column in columns]
    for digits in (1, 0, None):
        texts = [_aligned([column.cells[model] for column in columns], digits) for model in table.models]
        rows = [[*key, *row] for key, *row in zip(keys, *texts, strict=True)]
        heading = title + _INTERVALS * (title != DROPS and digits is not None)
        if fits(found := Table(heading, ["dataset", "metric", *names], rows, keys=2)) or not narrow:
            break
    return found


def by_model(table: ScoreTable, title: str, columns: Sequence[Column], intervals: str = "") -> Table:
    """A row for each model, the floor and the ceiling. `intervals` go "beside" the scores, or "below"."""
    found = {table.title(model): [column.cells[model] for column in columns] for model in table.models}
    for name, bounds in (("floor", [c.floor for c in columns]), ("ceiling", [c.ceiling for c in columns])):
        if any(bounds):
            found[f"{name} (scripted)"] = [Cell(f"{bound.value:.2f}" if bound else "-") for bound in bounds]
    digits = 1 if intervals == "beside" else None
    texts = [_aligned(column, digits) for column in zip(*found.values(), strict=True)]
    rows: list[Sequence[str]] = []
    for name, *row in zip(found, *texts, strict=True):
        below = ["", *(cell.interval() for cell in found[name])]
        rows += [[name, *row], *[below] * (intervals == "below" and any(below))]
    repeated = max(Counter(column.metric.name for column in columns).values(), default=0) > 1
    header = [f"{c.info.name}\n{c.metric.name}" if repeated else c.metric.name for c in columns]
    return Table(title + _INTERVALS * bool(intervals), ["model", *header], rows)


def _aligned(column: Sequence[Cell], digits: int | None = 1) -> list[str]:
    """Cells padded so that the decimal points line up. Intervals have `digits` decimals, or are left out."""
    marks = max(len(cell.marks) for cell in column)
    intervals = ["" if digits is None else cell.interval(digits) for cell in column]
    width = max(map(len, intervals))
    return [
        f"{cell.text}{cell.marks:{marks or ''}}" + (f" {interval:{width}}" if width else "")
        for cell, interval in zip(column, intervals, strict=True)
    ]
