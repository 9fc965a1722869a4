"""People's ratings as probes: those that a run has stored, and those of filled sheets."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from medcta.judge_check.probes import Probe
from medcta.report.agreement import majority
from medcta.review.filled import Row, one_value
from medcta.review.matching import as_rating, matched
from medcta.settings import naming
from medcta.store.ratings import Ratings
from medcta.store.run import RunFolder, ScoredRun

log = logging.getLogger(__name__)

RATED = "your ratings"
Place = tuple[tuple[str, ...], str]
References = Mapping[tuple[str, ...], Mapping[str, str]]
"""Each dataset's reference answers by task id, under all the dataset's names. The first name is its own."""


def probes_of_run(run: ScoredRun, rows: Sequence[Row], tasks: References) -> Iterator[tuple[str, Probe]]:
    """Each rated answer that a judge grades, with its dataset. The rows count too, and are not stored."""
    ratings, _ = Ratings(run.path).read()
    for answer, own in matched(run, rows) if rows else ():
        ratings.setdefault(answer.id, {})[own[0].rater.casefold()] = as_rating(answer, own, own[0].rater)
    for answer in RunFolder(run.path).answers(run) if ratings else ():
        grades = {
            name: g for name, r in ratings.get(answer.id, {}).items() if (g := answer.grade(r)) is not None
        }
        dataset = run.datasets[answer.dataset].twin_of or answer.dataset
        for names, references in tasks.items():
            if grades and answer.text and dataset in names and answer.task in references:
                yield names[0], Probe(RATED, answer.task, answer.text, majority(grades), grades)


def probes_of_rows(rows: Sequence[Row], tasks: References) -> Iterator[tuple[str, Probe]]:
    """Each rated answer once, with its dataset."""
    by_id: dict[str, list[Place]] = defaultdict(list)
    for names, ids in tasks.items():
        for task in ids:
            by_id[task.casefold()].append((names, task))
    answers: dict[tuple[str, ...], dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    others = 0
    for row in (row for row in rows if row.value is not None):
        places = next(filter(None, map(by_id.get, row.spellings)), [])
        if row.id and (row.criterion or not places or not row.answer):
            others += 1
            continue
        with naming(row.where):
            names, task = _place(row, places)
            if not row.fits(tasks[names][task]):
                raise ValueError(
                    f"task {task} has another reference answer in the data. Name the rated run in place of "
                    "the data or, if this is the same data, delete the reference column"
                )
        answers[names[0], task, *row.answer.split()][row.rater.casefold()].append(row)
    if others:
        said = "%d rows are left out: they rate a task that no judge grades, or a single criterion"
        log.warning(said, others)
    for (dataset, task, *_), given in answers.items():
        if grades := {name: value for name, own in given.items() if (value := one_value(own)) is not None}:
            text = next(iter(given.values()))[0].answer
            yield dataset, Probe(RATED, task, text, majority(grades), grades)


def _place(row: Row, found: Sequence[Place]) -> Place:
    if not found:
        raise ValueError(f"the data has no task {row.task!r} with a reference answer")
    names = {row.dataset.casefold(), row.dataset.casefold().rpartition("+")[0]}  # a twin is `abbr+name`
    found = [place for place in found if names & set(map(str.casefold, place[0]))] or found
    found = [place for place in found if place[1] == row.task] or found
    if len(found) > 1:
        either = " or ".join(place[0][0] for place in found)
        raise ValueError(f"task {row.task} could be that of {either}: say which in a dataset column")
    return found[0]
