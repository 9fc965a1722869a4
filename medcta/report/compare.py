"""Paired comparisons of two models, or of one model on two datasets, over the tasks that both have."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from medcta.errors import InputError
from medcta.report import cells, gaps, labels, stats
from medcta.report.pairing import dataset_settings, differing
from medcta.report.scores import Choices, Row, ScoreTable
from medcta.report.tables import Table
from medcta.settings import naming, refuse_unknown
from medcta.store.results import DatasetInfo
from medcta.store.run import ScoredRun
from medcta.types import Metric

CSV_HEADER = (
    *("dataset", "metric", "a", "b", "score_a", "score_b", "difference", "low", "high"),
    *("tasks", "p", "p_holm", "verdict", "cautions", "labels"),
)
TESTED = ("share", "mean", "reviewed")
"""The kinds of metric whose differences can be tested."""
_MANY = 10
"""From this many comparisons on, the output says how to make fewer."""
_KEYS = "answer key"
"""The condition that holds a hash of all the keys of a table, and so changes when the table gains a row."""


class Overlap(NamedTuple):
    """The ids of the tasks that two datasets have in common, and of those among them whose keys differ."""

    common: frozenset[str]
    other_keys: list[str]


@dataclass
class Comparison:
    metric: Metric
    a: Row
    b: Row
    scores: tuple[float, float]
    difference: stats.Estimate
    tasks: int
    p: float
    cautions: dict[str, str]
    """Each caution's text, and what differs between the runs, such as "tasks", if that is its cause."""
    p_holm: float = 1

    @property
    def verdict(self) -> str:
        if self.p_holm >= stats.ALPHA:
            return "not significant"
        if winner := self.winner:
            return "A better" if winner is self.a else "B better"
        return "A higher" if self.difference.value > 0 else "B higher"

    @property
    def winner(self) -> Row | None:
        """The side that is significantly better."""
        lead = cells.direction(self.metric) * self.difference.value if self.p_holm < stats.ALPHA else 0
        return self.a if lead > 0 else self.b if lead < 0 else None

    @property
    def dataset(self) -> str:
        return _datasets(self.a, self.b)

    @property
    def titles(self) -> tuple[str, ...]:
        across = self.a.info.name != self.b.info.name
        return tuple(
            row.name + " (scripted)" * (row.result.role != "model") + f" on {row.info.name}" * across
            for row in (self.a, self.b)
        )

    @property
    def labels(self) -> list[str]:
        """The labels that both sides share. Those that differ are reported as cautions."""
        return [label for label in labels.of_row(self.a) if label in labels.of_row(self.b)]


def overlap(first: DatasetInfo, second: DatasetInfo) -> Overlap:
    theirs = {task.id: task for task in second.tasks}
    common = [task for task in first.tasks if task.id in theirs and task.same_task(theirs[task.id])]
    return Overlap(frozenset(t.id for t in common), [t.id for t in common if not t.same_key(theirs[t.id])])


def compare(runs: Sequence[ScoredRun], choices: Choices) -> tuple[list[Comparison], list[str]]:
    """The comparisons, with Holm's correction over all of them, and what could not be compared."""
    with naming("compare"):
        infos = [info for run in runs for info in run.datasets.values()]
        shares = dict.fromkeys(m.name for info in infos for m in info.metrics if m.kind in TESTED)
        refuse_unknown(choices.metrics, shares, "per-task metric")
        table, both, skipped = _chosen_pairs(runs, choices)
    found: list[Comparison] = []
    for a, b in both:
        dataset, shared = _datasets(a, b), overlap(a.info, b.info)
        if not shared.common:
            skipped.append(f"{dataset} ({no_common_task(a.info, b.info)})")
        for metric in table.metrics(a.info, compared=(a, b)) if shared.common else ():
            if metric.kind in TESTED and (comparison := compare_pair(metric, a, b, shared)):
                found.append(comparison)
            elif metric.kind in TESTED:
                unjudged = metric.judged and not (a.result.judges and b.result.judges)
                why = "not judged on both sides" if unjudged else "no task scored on both sides"
                why = "no random sample rated on both sides" if metric.kind == "reviewed" else why
                skipped.append(f"{dataset} {metric.name} ({why})")
    skipped = list(dict.fromkeys(skipped))
    if not found:
        raise InputError(f"nothing to compare: {'; '.join(skipped) or 'no chosen dataset has such a metric'}")
    return with_holm(found), skipped


def no_common_task(*infos: DatasetInfo) -> str:
    sources = " and ".join(dict.fromkeys(info.source or "the download" for info in infos))
    return f"no task has the same id and content on every side, whose data came from {sources}"


def with_holm(found: list[Comparison]) -> list[Comparison]:
    """The same comparisons, with Holm's correction over all of them."""
    for comparison, adjusted in zip(found, stats.holm([c.p for c in found]), strict=True):
        comparison.p_holm = adjusted
    return found


def model_pairs(table: ScoreTable) -> list[tuple[str, str]]:
    if table.against:
        return [(model, table.against) for model in table.chosen if model != table.against]
    return list(itertools.combinations(table.chosen, 2))


def _chosen_pairs(
    runs: Sequence[ScoredRun], choices: Choices
) -> tuple[ScoreTable, list[tuple[Row, Row]], list[str]]:
    """The rows to compare, and the models that have no dataset in common.

    Datasets are compared if --against names one, or if no two models can be.
    """
    models = {result.model for run in runs for result in run.results}
    base = choices.against if any(choices.against in run.datasets for run in runs) else None
    base = None if base in models else base
    table = ScoreTable(runs, dataclasses.replace(choices, against=None) if base else choices)
    rows = [row for row in table.rows.values() if row.name in table.models and choices.wants(row.info)]
    by_model = {
        (a, b): [
            (row, table.rows[b, row.info.name])
            for row in rows
            if row.name == a and (b, row.info.name) in table.rows
        ]
        for a, b in ([] if base else model_pairs(table))
    }
    both = [pair for found in by_model.values() for pair in found]
    skipped = [f"{a} and {b} have no dataset in common" for (a, b), found in by_model.items() if not found]
    if both or table.against:
        return table, both, skipped
    candidates = itertools.product(rows, table.on(base).values()) if base else itertools.combinations(rows, 2)
    both = [
        (a, b)
        for a, b in candidates
        if (a.result.model, a.info.benchmark) == (b.result.model, b.info.benchmark)
        and a.info.name != b.info.name
        and (base or a.info.mode == b.info.mode)
    ]
    if base and not both:
        raise ValueError(f"no model that played {base} has played another dataset of the same benchmark")
    if not both and not skipped:
        raise ValueError(f"{table.chosen[0]} is the only model; name another run, or --against a baseline")
    return table, both, [] if both else skipped


def compare_pair(metric: Metric, a: Row, b: Row, shared: Overlap) -> Comparison | None:
    if not (gap := gaps.gap(metric, a.result, b.result, shared.common)):
        return None
    said = dict(cautions(metric, a, b, shared))
    return Comparison(metric, a, b, gap.scores, gap.difference, gap.tasks, gap.p, said)


def cautions(metric: Metric, a: Row, b: Row, shared: Overlap) -> Iterator[tuple[str, str]]:
    """What else differs between the two sides, and could explain their difference."""
    x, y, of, two_runs = a.result, b.result, f" of {_datasets(a, b)}", a.run is not b.run

    def differ(what: str, values: Iterable[object], of: str = "", of_runs: bool = True) -> tuple[str, str]:
        """A difference of runs names the runs, so that every pair of their models shares one caution."""
        of_runs &= two_runs
        who = (str(r.run.path) if of_runs else r.info.name if a.name == b.name else r.name for r in (a, b))
        said = ", ".join(
            f"{value or 'none'} for {name}" for name, value in sorted(zip(who, values, strict=True))
        )
        return f"different {what}{of}: {said}", what * of_runs

    other_tasks = len(shared.common) < max(sizes := [len(row.info.tasks) for row in (a, b)])
    explained = [_KEYS] if other_tasks or shared.other_keys else []
    if metric.judged and sorted(x.judges.values()) != sorted(y.judges.values()):
        judges = (", ".join(f"{name} ({digest[:6]})" for name, digest in r.judges.items()) for r in (x, y))
        yield differ("judges or judge settings", judges)
    for name in () if a.added or b.added else x.conditions | y.conditions:  # an added baseline records none
        if x.conditions.get(name) != y.conditions.get(name) and name not in explained:
            values = (", ".join(result.conditions.get(name, ())) for result in (x, y))
            yield differ(name, values, of_runs=_is_shared(name, a) and _is_shared(name, b))
    if settings := differing(*(dataset_settings(row.run, row.info.name) for row in (a, b))):
        yield f"different prompts or settings{of}: {_some(settings)}", "prompts or settings"
    ours, theirs = (row.run.manifest.identities.get(f"model {row.result.model}") for row in (a, b))
    settings = [key for key in differing(ours, theirs) if key != "provider.digest"]  # of recorded replies
    if x.model == y.model and not (a.added or b.added) and settings:
        yield f"different settings of {x.model}: {_some(settings)}", f"settings of {x.model}"
    if len(set(releases := [row.run.manifest.package_version for row in (a, b)])) > 1:
        yield differ("releases of medcta", releases)
    if other_tasks:
        text, cause = differ("tasks", sizes, of)
        yield f"{text}; only the {len(shared.common)} in common count", cause
    if changed := shared.other_keys:
        which = f"{len(changed)} of the {len(shared.common)} tasks{of} ({_some(changed)})"
        yield f"different answer keys in {which}; each side is scored by its own", "answer keys"
    if any(cells.is_partial(result, metric) for result in (x, y)):
        yield "some tasks are unscored", ""


def _is_shared(condition: str, row: Row) -> bool:
    """Whether every model of the row's run played under the same condition."""
    results = (result for result in row.run.results if result.dataset == row.info.name)
    return len({tuple(result.conditions.get(condition, ())) for result in results}) == 1


def _datasets(a: Row, b: Row) -> str:
    return " vs ".join(dict.fromkeys([a.info.name, b.info.name]))


def _some(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def as_rows(found: Sequence[Comparison]) -> Iterator[Sequence[object]]:
    yield CSV_HEADER
    for c in found:
        numbers = (f"{number:z.2f}" for number in (*c.scores, *c.difference))
        tests = (f"{c.p:.3g}", f"{c.p_holm:.3g}", c.verdict)
        notes = ("; ".join(c.cautions), "; ".join(c.labels))
        yield [c.dataset, c.metric.name, *c.titles, *numbers, c.tasks, *tests, *notes]


def as_tables(found: Sequence[Comparison], skipped: Sequence[str]) -> Iterator[Table]:
    numbers = {text: n for n, text in enumerate(dict.fromkeys(t for c in found for t in c.cautions), 1)}
    by_pair: dict[tuple[str, ...], list[list[str]]] = {}
    for c in found:
        value, low, high = c.difference
        row = [c.dataset, c.metric.name, *(f"{score:.2f}" for score in c.scores), f"{value:+z.2f}"]
        row += [
            f"[{low:z.1f}, {high:z.1f}]",
            str(c.tasks),
            "<0.001" if c.p_holm < 0.001 else f"{c.p_holm:.3f}",
        ]
        row += [c.verdict + "".join(f" ({numbers[text]})" for text in c.cautions)]
        by_pair.setdefault(c.titles, []).append(row)
    header = ["dataset", "metric", "A", "B", "A - B", "95% interval", "tasks", "Holm's p", "verdict"]
    for (a, b), rows in by_pair.items():
        yield Table(f"A: {a}; B: {b}", header, rows, keys=2)
    shared = {c.dataset: f"{c.dataset}: {'; '.join(c.labels)}." for c in found if c.labels}
    method = (
        f"Differences are paired by task. P-values are corrected by Holm's method for all {len(found)} "
        "comparisons here; each interval stands alone. "
        "A difference that is not significant may still be real."
    )
    if len(found) >= _MANY:
        several = len({(c.dataset, c.metric) for c in found}) > len({c.dataset for c in found})
        method += " So many comparisons make each p-value larger: "
        method += "--primary tests one metric for each dataset, and " * several
        method += "--against tests each model against one other."
    notes = [method, *shared.values(), *([f"Not compared: {'; '.join(skipped)}."] if skipped else [])]
    yield Table("", notes=[*notes, *(f"Caution ({n}): {text}." for text, n in numbers.items())])
