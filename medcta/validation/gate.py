"""The verdict on each acceptance rule, for each model, dataset and group."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from medcta.errors import InputError
from medcta.report import cells, compare, gaps, labels, stats, subgroups
from medcta.report.scores import Choices, Row, ScoreTable
from medcta.report.tables import Table
from medcta.settings import naming
from medcta.store.manifest import StoredRule
from medcta.store.results import Result
from medcta.store.run import ScoredRun
from medcta.types import Metric
from medcta.validation.rules import Rule, read_rule

Outcome = Literal["pass", "fail", "inconclusive", "too few"]
"""The last is that of a few cases with no value in a slice. They are no group, and block no pass."""
_TOO_MANY = 1_000_000


@dataclass(frozen=True)
class Verdict:
    rule: Rule
    row: Row
    group: str
    """Empty unless the rule is by a slice."""
    outcome: Outcome
    estimate: stats.Estimate | None = None
    """The score, or its drop or rise."""
    tasks: int = 0
    why: str = ""
    """For an inconclusive verdict, what would settle it. It holds no text or id of a case."""
    cautions: Sequence[str] = ()
    """What else differs from the earlier run. These may name cases and folders."""


def overall(verdicts: Sequence[Verdict]) -> Outcome:
    outcomes = {verdict.outcome for verdict in verdicts} - {"too few"}
    return "fail" if "fail" in outcomes else "pass" if outcomes == {"pass"} else "inconclusive"


def stored_rule(run: ScoredRun, rule: Rule) -> StoredRule | None:
    """When the run was given this rule, if it was."""
    found = (s for s in run.manifest.rules if replace(read_rule(s.text), text=rule.text) == rule)
    return next(found, None)


def changes_since(rules: Iterable[StoredRule | None]) -> list[str]:
    """A sentence on what has changed of the study since these rules were given, if anything has."""
    changes = dict.fromkeys(change for rule in rules if rule for change in rule.changed_since)
    return [f"Changed after the rules were given and answers were in: {'; '.join(changes)}."] * bool(changes)


def verdicts(
    run: ScoredRun,
    given: Sequence[str] = (),
    against: ScoredRun | None = None,
    choices: Choices | None = None,
    *,
    with_stored: bool = False,
) -> list[Verdict]:
    """The verdicts on the given rules or, with none, on the stored ones. `against` is an earlier run."""
    stored = [read_rule(rule.text) for rule in run.manifest.rules if with_stored or not given]
    rules = list(dict.fromkeys([*stored, *map(read_rule, given)]))
    if not against and (changes := [rule.text for rule in rules if rule.change and rule not in stored]):
        raise InputError(f"the rule {changes[0]!r} needs the earlier run: add --against RUN")
    if against and against.path.resolve() == run.path.resolve():
        raise InputError(f"--against names the run itself, {run.path}. Give the earlier run's own folder")
    if against and not any(rule.change for rule in rules):
        raise InputError("--against needs a rule about a change, such as --accept 'Accuracy drop <= 3'")
    with naming("gate"):
        table = ScoreTable([run], choices)
    rows = [row for name in table.datasets for row in table.on(name).values()]
    rows += _unplayed(table, rows)
    found: list[Verdict] = []
    for rule in rules:
        if rule not in stored:
            rule.check((row.info.metrics, subgroups.slice_names(row.info.tasks)) for row in rows)
        fitting = [(row, metric) for row in rows if (metric := rule.find_metric(row.info.metrics))]
        # A twin is judged if it is named, or if the metric is its own.
        for row, metric in [each for each in fitting if table.choices.wants(each[0].info)] or fitting:
            found += _of_row(rule, row, metric, against)
        if not fitting and not table.choices.datasets:
            found += [Verdict(rule, row, "", "inconclusive", why="the run has no such score") for row in rows]
    return found


def _unplayed(table: ScoreTable, rows: Sequence[Row]) -> list[Row]:
    """An empty row for each model that lacks a dataset, since it cannot pass there."""
    empty: dict[str, object] = {"episodes": (), "metrics": {}, "rated": {}, "conditions": {}, "labels": {}}
    return [
        Row(row.run, row.result.model_copy(update={**empty, "dataset": name}))
        for row in {row.name: row for row in rows}.values()
        for name, info in table.datasets.items()
        if (row.name, name) not in table.rows and not info.twin_of
    ]


def _of_row(rule: Rule, row: Row, metric: Metric, against: ScoredRun | None) -> Iterator[Verdict]:
    undecided = Verdict(rule, row, "", "inconclusive")
    earlier = _earlier(row, against) if rule.change and against else None
    name = rule.find_slice(subgroups.slice_names(row.info.tasks)) if rule.slice else None
    if not row.result.episodes:
        yield replace(undecided, why="the model has not played this dataset")
    elif rule.change and not earlier:
        why = "the earlier run has no such model and dataset" if against else "it needs --against RUN"
        yield replace(undecided, why=why)
    elif rule.slice and not name:
        yield replace(undecided, why="this dataset has no such slice")
    else:
        shared = compare.overlap(row.info, earlier.info) if earlier else None
        groups = subgroups.split(row.result, row.info, name) if name else {"": row.result}
        for group, result in groups.items():
            verdict = replace(undecided, group=group)
            if earlier and shared:
                verdict = _of_change(verdict, metric, result, earlier, shared)
            else:
                verdict = _of_score(verdict, metric, result)
            is_few = group == subgroups.NO_VALUE and verdict.tasks < subgroups.SMALL
            if is_few and verdict.outcome == "inconclusive" and not cells.is_partial(result, metric):
                verdict = replace(
                    verdict, outcome="too few", why=f"these few cases have no {name}, and are left out"
                )
            yield verdict


def _earlier(row: Row, against: ScoredRun) -> Row | None:
    """The same model's earlier result. If each run has one model, their names may differ."""
    results = [result for result in against.results if result.dataset == row.info.name]
    alone = len(results) == len({result.model for result in row.run.results}) == 1
    return next((Row(against, result) for result in results if alone or result.model == row.name), None)


def _of_score(verdict: Verdict, metric: Metric, result: Result) -> Verdict:
    cell = verdict.row.cell(metric.name) if metric.kind == "difference" else cells.measure(result, metric)
    if cell.value is None or cell.low is None or cell.high is None:
        return replace(verdict, why=_NO_SCORE.get(cell.text, "no task has this score"))
    found = replace(verdict, estimate=stats.Estimate(cell.value, cell.low, cell.high), tasks=cell.tasks)
    return _decided(found, metric, result, cell.partial or _is_behind(verdict.row))


_NO_SCORE = {
    cells.NO_JUDGE: "it needs a judge",
    cells.UNSCORED: "the tasks are unscored",
    cells.NOT_RATED: "it needs ratings: see medcta review",
    cells.NO_SAMPLE: "it needs ratings that were drawn at random: see medcta review",
}


def _of_change(
    verdict: Verdict, metric: Metric, result: Result, earlier: Row, shared: compare.Overlap
) -> Verdict:
    row = verdict.row
    among = shared.common & {episode.task for episode in result.episodes}
    first, second = (earlier.result, result) if verdict.rule.change == "drop" else (result, earlier.result)
    if not (gap := gaps.gap(metric, first, second, among)):
        return replace(verdict, why="no task has this score in both runs")
    cautions = [text for text, _ in compare.cautions(metric, row, earlier, shared)]
    then, now = earlier.run.manifest.started, row.run.manifest.started
    cautions += ["the run of --against is the newer of the two"] * bool(then and now and then > now)
    found = replace(verdict, estimate=gap.difference, tasks=gap.tasks, cautions=cautions)
    partial = any(cells.is_partial(side, metric) for side in (first, second))
    return _decided(found, metric, result, partial or _is_behind(row) or _is_behind(earlier))


def _is_behind(row: Row) -> bool:
    """Whether the run holds episodes or tasks that its latest scoring left out."""
    manifest = row.run.manifest
    return manifest.outdated or len(row.info.tasks) < len(manifest.tasks.get(row.info.name, ()))


def _decided(verdict: Verdict, metric: Metric, result: Result, partial: bool) -> Verdict:
    assert verdict.estimate, "the caller has measured it"
    rule, (value, low, high) = verdict.rule, verdict.estimate
    if high < rule.limit if rule.at_least else low > rule.limit:
        return replace(verdict, outcome="fail")
    if partial:
        return replace(verdict, why="some tasks are unscored, and only a complete run can pass")
    if low >= rule.limit if rule.at_least else high <= rule.limit:
        return replace(verdict, outcome="pass")
    # The interval's end on the limit's side must come in by this factor, squared.
    end, factor = low if rule.limit < value else high, math.inf
    if value != rule.limit:
        factor = ((value - end) / (value - rule.limit)) ** 2
    if not rule.change and metric.kind != "difference" and 0 < end < 100:  # the spread is that at the limit
        factor = factor * rule.limit * (100 - rule.limit) / (end * (100 - end)) or math.inf
    side = "pass" if (value > rule.limit) == rule.at_least else "fail"
    if not (needed := factor * len({episode.task for episode in result.episodes})) < _TOO_MANY:
        return replace(verdict, why="the score is too near the limit for more cases to settle it")
    review = cells.review(result, metric) if metric.kind == "reviewed" and not rule.change else None
    if review and review.undecided:
        return replace(verdict, why=f"{review.undecided} skipped or disputed tasks need a rating")
    if review and (more := review.ratings_for((high - low) / math.sqrt(max(factor, 1.01)))):
        return replace(
            verdict, why=f"about {_rounded(more)} more ratings would {side} it, if the score holds"
        )
    cases = "rated cases" if metric.kind == "reviewed" else "cases"
    needed *= (review.narrowest / (high - low)) ** 2 if review else 1
    return replace(
        verdict, why=f"about {_rounded(needed)} {cases} in all would {side} it, if the score holds"
    )


def _rounded(count: float) -> str:
    """Rounded up to two digits."""
    step = 10 ** max(len(str(math.ceil(count))) - 2, 0)
    return f"{math.ceil(count / step) * step:,}"


def as_tables(found: Sequence[Verdict], run: ScoredRun) -> Iterator[Table]:
    for row in dict.fromkeys(verdict.row for verdict in found):
        own = [verdict for verdict in found if verdict.row is row]
        lines = [[v.rule.text, v.group, v.outcome, _shown(v.estimate), str(v.tasks or "")] for v in own]
        notes = [f"{v.rule.text}{f' ({v.group})' * bool(v.group)}: {v.why}." for v in own if v.why]
        notes += dict.fromkeys(f"Caution: {caution}." for verdict in own for caution in verdict.cautions)
        notes += [*dict.fromkeys(filter(None, map(raters_say, own))), *labels.declared(row)]
        named = (verdict.rule.find_metric(row.info.metrics) for verdict in own)
        notes += dict.fromkeys(f"{m.name}: {m.description}" for m in named if m and m.one_sided)
        notes += [f"Labels: {'; '.join(said)}."] if (said := labels.of_row(row)) else []
        header = ["rule", "group", "verdict", "score [95% interval]", "tasks"]
        yield Table(f"{row.name} on {row.info.name}", header, lines, notes, keys=3)
    rules = dict.fromkeys(verdict.rule for verdict in found)
    stored = {rule: stored_rule(run, rule) for rule in rules}
    late = [rule.text for rule, kept in stored.items() if not (kept and kept.in_advance)]
    others = [rule.text for rule in run.manifest.rules if rule not in stored.values()]
    notes = [f"Not fixed before the run: {'; '.join(late)}."] if late else []
    notes += changes_since(stored.values())
    notes += [f"Stored with the run, and not checked here: {'; '.join(others)}."] if others else []
    yield Table("", notes=[*notes, f"Result: {overall(found).upper()}"])


def raters_say(verdict: Verdict) -> str:
    """For a rule on a judge's or a rule's score, the same score by the raters, if there is one."""
    row = verdict.row
    metric = verdict.rule.find_metric(row.info.metrics)
    for reviewed in (m for m in row.info.metrics if m.kind == "reviewed" and metric and metric.name in m.of):
        if (cell := row.cell(reviewed.name)).value is not None:
            score = f"{cell.text} {cell.interval()}"
            return f"{reviewed.of[0]} does not use the ratings. {reviewed.name} is {score}."
    return ""


def _shown(estimate: stats.Estimate | None) -> str:
    return "{:z.2f} [{:z.2f}, {:z.2f}]".format(*estimate) if estimate else ""
