"""The tables of `medcta judge-check`: how often judges agree with the known grades, and with people."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from medcta.answers.statement import plain_words, stated_words
from medcta.judge.damage import INTACT
from medcta.judge_check.probes import Graded
from medcta.report import stats
from medcta.report.agreement import HEADER, Grades, agreements
from medcta.report.cells import SPLIT
from medcta.report.tables import Table
from medcta.store.ratings import ACCEPTED
from medcta.types import Score

NEEDED, NEEDED_WITH_RATINGS = 90, 80
"""The percent agreement that passes. It is lower for people's ratings, since those include close calls."""
DROP = 0.1
"""How far a damaged copy must score below the intact one."""
_JURY, _REPEATED = "jury (mean)", "same verdict each time"

_EXACT = "exact matching"


@dataclass(frozen=True)
class Check:
    name: str
    agreed: list[tuple[str, bool]]
    """For each answer that got a usable verdict: its task, and whether the verdict was as expected."""
    answers: int
    needed: int = NEEDED
    means: Sequence[str] = ()
    """On a rubric, the mean scores of the intact copies and of the damaged ones."""

    @property
    def outcome(self) -> str:
        if 100 * sum(not agreed for _, agreed in self.agreed) > (100 - self.needed) * self.answers:
            return "FAIL"  # whatever the missing verdicts would be
        return "pass" if len(self.agreed) == self.answers > 0 else "INCOMPLETE"


def assess(
    graded: Sequence[Graded], labels: Mapping[str, Sequence[str]], notes: Sequence[str] = ()
) -> tuple[list[Table], bool]:
    """The tables, and whether every judge passes. `labels` go with each dataset's figures."""
    tables, faults = [], []
    for dataset in dict.fromkeys(item.dataset for item in graded):
        items = [item for item in graded if item.dataset == dataset]
        names = list(items[0].verdicts)
        judges = [*names, None] if len(names) > 1 else names
        for judge in judges:
            title = "; ".join([f"{dataset}, judged by {judge or _JURY}", *labels.get(dataset, ())])
            table, checks = _judge_table(title, items, judge)
            tables.append(table)
            if judge and (missed := [check.name for check in checks if check.outcome != "pass"]):
                faults.append(f"{judge} does not pass on {dataset}: {', '.join(missed)}.")
        if rated := [item for item in items if item.probe.ratings]:
            grades = {judge or _JURY: [_grades(item, judge)[0] for item in rated] for judge in judges}
            tables.append(agreement_table(dataset, rated, grades))
    rule = (
        f"A grade of {ACCEPTED} or more accepts an answer. A check passes from {NEEDED}% agreement, "
        f"or {NEEDED_WITH_RATINGS}% with people's ratings."
    )
    if any(item.probe.metric for item in graded):
        rule += f" A damaged copy must score at least {100 * DROP:g} points below the intact one."
    closing = Table("", notes=[*notes, rule, *(faults or ["Every judge passes every check."])])
    return [*tables, closing], not faults


def as_rows(graded: Sequence[Graded]) -> Iterator[Sequence[object]]:
    yield (
        *("dataset", "task", "check", "answer", "expected"),
        *("judge", "repeat", "grade", "reason", "reference", "ratings"),
    )
    for item in graded:
        probe = item.probe
        asked = item.dataset, probe.task, _name(item), probe.answer, probe.expected
        about = item.reference, "; ".join(f"{rater}: {rating:g}" for rater, rating in probe.ratings.items())
        for judge, scores in item.verdicts.items():
            yield from ((*asked, judge, n, _grade(s), s.reason, *about) for n, s in enumerate(scores))


def _judge_table(title: str, items: Sequence[Graded], judge: str | None) -> tuple[Table, list[Check]]:
    answers = [item for item in items if not item.probe.metric]
    rubrics = list(_rubric_checks([item for item in items if item.probe.metric], judge))
    checks = [*_answer_checks(answers, judge), *rubrics]
    header = [
        "check",
        "as expected",
        "%",
        "95% interval",
        *(["intact", "damaged"] if rubrics else []),
        "result",
    ]
    rows = []
    for check in checks:
        count = f"{sum(agreed for _, agreed in check.agreed)}/{len(check.agreed)}"
        count += f" of {check.answers}" if len(check.agreed) < check.answers else ""
        means = (check.means or ("", "")) if rubrics else ()
        rows.append([check.name, count, *percent_cells(check.agreed), *means, check.outcome])
    notes = [*_against_ratings(answers, judge), *(_unusable(items, judge) if judge else _split(answers))]
    return Table(title, header, rows, notes), checks


def _name(item: Graded) -> str:
    return f"{item.probe.metric}: {item.probe.kind}" if item.probe.metric else item.probe.kind


def _grade(score: Score) -> float | None:
    return score.value / score.total if score.scored and score.total else None


def _grades(item: Graded, judge: str | None) -> list[float | None]:
    """One for each repeat; a run would use the first. With no `judge`, the jury's."""
    repeats = zip(*([item.verdicts[judge]] if judge else item.verdicts.values()), strict=True)
    votes = ([_grade(score) for score in scores] for scores in repeats)
    return [None if None in cast else fmean(vote or 0 for vote in cast) for cast in votes]


def _compared(items: Sequence[Graded], judge: str | None) -> list[tuple[str, float, float]]:
    """The task, the expected grade and the judge's, for each answer that has both."""
    return [
        (item.probe.task, item.probe.expected, grade)
        for item in items
        if item.probe.expected is not None and (grade := _grades(item, judge)[0]) is not None
    ]


def _answer_checks(items: Sequence[Graded], judge: str | None) -> Iterator[Check]:
    for kind in dict.fromkeys(item.probe.kind for item in items):
        alike = [item for item in items if item.probe.kind == kind]
        agreed = [
            (task, (got >= ACCEPTED) == (due >= ACCEPTED)) for task, due, got in _compared(alike, judge)
        ]
        known = sum(item.probe.expected is not None for item in alike)
        yield Check(kind, agreed, known, NEEDED_WITH_RATINGS if alike[0].probe.ratings else NEEDED)
    repeated = [(item.probe.task, grades) for item in items if len(grades := _grades(item, judge)) > 1]
    if repeated:
        steady = [
            (task, len({(grade or 0) >= ACCEPTED for grade in grades}) == 1)
            for task, grades in repeated
            if None not in grades
        ]
        yield Check(_REPEATED, steady, len(repeated))


def _rubric_checks(items: Sequence[Graded], judge: str | None) -> Iterator[Check]:
    """Each damaged copy is compared with the same task's intact copy, since no rubric fixes their scores."""
    grades = {
        (item.probe.metric, item.probe.kind, item.probe.task): _grades(item, judge)[0] for item in items
    }
    metrics = list(dict.fromkeys(item.probe.metric for item in items))
    damaged = sorted(
        (i for i in items if i.probe.kind != INTACT), key=lambda i: metrics.index(i.probe.metric)
    )
    for name, copies in Counter(map(_name, damaged)).items():
        pairs = [
            (probe.task, before, after)
            for probe in (item.probe for item in damaged if _name(item) == name)
            if (before := grades[probe.metric, INTACT, probe.task]) is not None
            and (after := grades[probe.metric, probe.kind, probe.task]) is not None
        ]
        means = [f"{100 * fmean(side):.1f}" for side in list(zip(*pairs, strict=True))[1:]]
        dropped = [(task, round(before - after, 9) >= DROP) for task, before, after in pairs]
        yield Check(name, dropped, copies, means=means)


def _against_ratings(items: Sequence[Graded], judge: str | None) -> Iterator[str]:
    if rated := _compared([item for item in items if item.probe.ratings], judge):
        kappa = stats.kappa([(rating >= ACCEPTED, grade >= ACCEPTED) for _, rating, grade in rated])
        yield (
            f"Against the ratings: Cohen's kappa {'undefined' if kappa is None else f'{kappa:z.2f}'}; "
            f"mean gap {100 * fmean(abs(grade - rating) for _, rating, grade in rated):.1f} points; "
            f"judge minus rating {100 * fmean(grade - rating for _, rating, grade in rated):+z.1f} points."
        )


def _unusable(items: Sequence[Graded], judge: str) -> Iterator[str]:
    if failed := [score for item in items for score in item.verdicts[judge] if not score.scored]:
        yield f"{len(failed)} verdicts are missing. The first reason: {failed[0].reason}"


def _split(items: Sequence[Graded]) -> Iterator[str]:
    firsts = ([_grade(scores[0]) for scores in item.verdicts.values()] for item in items)
    cast = ([vote or 0 for vote in votes] for votes in firsts if None not in votes)
    if gaps := [round(max(votes) - min(votes), 9) for votes in cast]:
        yield (
            f"The judges are {100 * fmean(gaps):.1f} points apart on average, and {100 * SPLIT:g} or more "
            f"on {sum(gap >= SPLIT for gap in gaps)} of {len(gaps)} answers."
        )


def agreement_table(dataset: str, items: Sequence[Graded], judges: Mapping[str, Grades]) -> Table:
    """Each judge against the raters, the raters against each other, and exact matching as a floor."""
    ratings = [item.probe.ratings for item in items]
    majority: Grades = [item.probe.expected for item in items]
    exact: Grades = [
        plain_words(stated_words(item.probe.answer)) == plain_words(item.reference) for item in items
    ]
    found = agreements(dataset, [item.probe.task for item in items], ratings, judges, [(_EXACT, exact)])
    notes = [
        note for judge, grades in judges.items() for note in _lead(judge, items, grades, exact, majority)
    ]
    if split := majority.count(None):
        notes.append(f"The raters are evenly split on {split} answers, which have no majority.")
    if len(set().union(*ratings)) > 1 and all(len(given) == 1 for given in ratings):
        notes.append("No answer has two raters, so the raters' agreement with each other is unknown.")
    title = f"{dataset}: agreement on {len(items)} distinct rated answers"
    return Table(title, HEADER, [each.cells for each in found], notes)


def percent_cells(outcomes: Iterable[tuple[str, bool]]) -> list[str]:
    """The share of (task, outcome) pairs that are true, and its interval, which resamples whole tasks."""
    parts = _by_task(outcomes)
    if not parts:
        return ["", ""]
    value, low, high = stats.share(parts)
    return [f"{value:.2f}", f"[{low:.1f}, {high:.1f}]"]


def _by_task(outcomes: Iterable[tuple[str, bool]]) -> list[stats.ScorePart]:
    true, total = Counter[str](), Counter[str]()
    for task, outcome in outcomes:
        true[task] += outcome
        total[task] += 1
    return [(true[task], count) for task, count in total.items()]


def _lead(judge: str, items: Sequence[Graded], grades: Grades, exact: Grades, truth: Grades) -> Iterator[str]:
    """Whether the judge does better than exact matching, on the answers that it graded."""
    rows = [
        (item.probe.task, [(grade or 0) >= ACCEPTED for grade in given])
        for item, *given in zip(items, grades, exact, truth, strict=True)
        if None not in given
    ]
    if rows:
        judged, matched = (_by_task((task, row[side] == row[2]) for task, row in rows) for side in (0, 1))
        (value, low, high), _ = stats.difference(judged, matched)
        lead = f"{value:+z.1f} points [{low:+z.1f}, {high:+z.1f}]"
        yield f"Agreement of {judge} minus that of {_EXACT}: {lead}."
