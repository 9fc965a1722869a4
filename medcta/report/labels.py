"""What must be said beside the scores: labels, gaps in coverage and warnings."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from medcta.report import usage
from medcta.report.cells import NOT_APPLICABLE, Cell, doubts_of
from medcta.report.scores import Row, ScoreTable
from medcta.store.results import DatasetInfo

SCRIPTED = "scripted agent"
_WARNED = 10


def setting(row: Row) -> list[str]:
    """The labels that several models can share, such as "synthetic tasks"."""
    return [*caveats(row), *conditions(row)]


def caveats(row: Row) -> list[str]:
    """The labels that say what a score is not."""
    return [*[SCRIPTED] * (row.result.role != "model"), *row.info.notes]


def conditions(row: Row) -> list[str]:
    """The labels that say what played and scored besides the model."""
    judges = [f"judged by {', '.join(row.result.judges)}"] if row.result.judges else []
    return [*(f"{name}: {', '.join(values)}" for name, values in row.result.conditions.items()), *judges]


def served(row: Row) -> list[str]:
    """A label with the models that the server says it ran, unless that is just the one asked for."""
    run, model = row.run, row.result.model
    asked = run.manifest.identities.get(f"model {model}", {}).get("provider", {}).get("path", model)
    usages = (r.usage["model"] for r in run.results if r.model == model and "model" in r.usage)
    names = dict.fromkeys(name for usage in usages for name in usage.served)
    return [f"served as {', '.join(names)}"] if names.keys() - {asked} else []


def served_models(table: ScoreTable) -> list[str]:
    return list(dict.fromkeys(f"{row.name} {label}" for row in table.rows.values() for label in served(row)))


def of_row(row: Row) -> list[str]:
    """Every label of a row that stands alone."""
    return [*setting(row), *(f"{name}: {value}" for name, value in row.result.labels.items()), *served(row)]


def of_dataset(
    table: ScoreTable, info: DatasetInfo, rules: str | None = None, said: Callable[[Row], list[str]] = setting
) -> list[str]:
    """Each label or gap in coverage once, naming the models that it concerns unless that is all."""
    rows = table.on(info.name)
    counts = {model: row.coverage(rules) for model, row in rows.items()}
    gaps = attributed(
        {m: [f"only {done}/{total} scored"] * (done < total) for m, (done, total) in counts.items()}
    )
    if len(gaps) > 2:
        gaps = ["only {}/{} scored, over all models".format(*map(sum, zip(*counts.values(), strict=True)))]
    return [
        *attributed({model: said(row) for model, row in rows.items()}),
        *pooled(rows, named=True),
        *gaps,
    ]


def of_table(table: ScoreTable) -> list[str]:
    """Each dataset's labels, and then the models that were served under another name."""
    said = sentences({name: of_dataset(table, info) for name, info in table.datasets.items()})
    return [*said, *(f"{line}." for line in served_models(table))]


def pooled(rows: Mapping[str, Row], *, named: bool = False) -> list[str]:
    """One label for each figure that every model has its own of, such as its share of unrecorded calls."""
    lines = []
    for name in dict.fromkeys(name for row in rows.values() for name in row.result.labels):
        values = {model: row.result.labels.get(name, NOT_APPLICABLE) for model, row in rows.items()}
        if len(distinct := set(values.values())) == 1:
            lines.append(f"{name}: {distinct.pop()}")
        elif named:
            lines.append(f"{name}: {', '.join(f'{value} for {model}' for model, value in values.items())}")
        else:
            lines.append(f"{name}, in the models' order: {', '.join(values.values())}")
    return lines


def attributed(said: Mapping[str, Iterable[str]], groups: Mapping[str, list[str]] | None = None) -> list[str]:
    """Each distinct remark once, followed by whom it concerns unless that is everyone.

    For example, {"a": ["synthetic", "replayed"], "b": ["synthetic"]} gives "synthetic" and "replayed (a)".
    `groups` has a shorter name for some lists of subjects.
    """
    concerned: dict[str, list[str]] = {}
    for subject, found in said.items():
        for remark in found:
            concerned.setdefault(remark, []).append(subject)

    def whose(subjects: list[str]) -> str:
        others = [subject for subject in said if subject not in subjects]
        names = f"all but {', '.join(others)}" if 2 * len(others) < len(subjects) else ", ".join(subjects)
        group = (name for name, members in (groups or {}).items() if members == subjects and len(members) > 1)
        return f" ({next(group, names)})" if others else ""

    return [remark + whose(subjects) for remark, subjects in concerned.items()]


def sentences(said: Mapping[str, list[str]]) -> list[str]:
    """One sentence of remarks for each dataset. Datasets with the same remarks share a sentence."""
    lines: dict[str, list[str]] = {}
    for dataset, found in said.items():
        if found:
            lines.setdefault("; ".join(found), []).append(dataset)
    return [f"{', '.join(datasets)}: {line}." for line, datasets in lines.items()]


def legend(shown: Sequence[Cell]) -> list[str]:
    """What the marks on these cells mean."""
    meanings = {
        "*": "estimated from the scored tasks",
        "!": "does not beat the floor, the best score of a script that ignores the question",
        "?": "may measure a fault in the set-up: see the warnings",
    }
    used = [f"{mark} {text}" for mark, text in meanings.items() if any(mark in cell.marks for cell in shown)]
    return ["; ".join(used) + "."] if used else []


def doubts(table: ScoreTable, datasets: Iterable[str]) -> list[str]:
    """Why scores that are marked `?` may measure the set-up, with the cure."""
    found: dict[tuple[str, str], list[str]] = {}
    for dataset in datasets:
        for model, row in table.on(dataset).items():
            for doubt in doubts_of(row.result):
                found.setdefault((model, doubt), []).append(dataset)
    return [f"? {model} on {', '.join(names)}: {doubt}" for (model, doubt), names in found.items()]


def harms(table: ScoreTable, infos: Iterable[DatasetInfo]) -> list[str]:
    """A warning for each measure of harm, naming the models that are above 0 on it."""
    return [
        f"{metric.name} is above 0 on {info.name}: {', '.join(found)}."
        for info in infos
        for metric in info.metrics
        if metric.harm
        and (found := [f"{m} {c.text}" for m, c in table.column(info, metric).cells.items() if c.value])
    ]


def declared(row: Row) -> list[str]:
    """The warnings of the metrics that have one."""
    shares = ((metric, row.result.metrics.get(metric.name) or 0) for metric in row.info.metrics)
    return [f"{m.name} is {value:.0f}%. {m.warning}" for m, value in shares if m.warning and value >= _WARNED]


def warnings(table: ScoreTable) -> list[str]:
    """The warnings that are not about harm."""
    lapsed = f"{table.runs[0].lapsed} rated answers have changed or are gone, so their ratings do not count."
    return [
        *doubts(table, table.datasets),
        *(
            f"{r.name} on {r.info.name}: {said}"
            for r in table.rows.values()
            if not r.added
            for said in declared(r)
        ),
        *usage.troubles(table.runs[0]),
        *[lapsed] * bool(table.runs[0].lapsed),
    ]
