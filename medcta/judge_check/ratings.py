"""People's ratings of answers, in tables as a spreadsheet saves them."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median

from medcta.errors import InputError
from medcta.judge_check.probes import Probe
from medcta.settings import naming
from medcta.store.ratings import ACCEPTED
from medcta.tables.reading import read_table
from medcta.tables.table import column_name

log = logging.getLogger(__name__)

RATED = "your ratings"
MAX_BYTES = 64 * 2**20
MAX_RATERS = 50
COLUMNS = ("task", "answer", "rating")
_OPTIONAL = ("dataset", "reference", "rater")
_WORDS = {
    **dict.fromkeys(("yes", "y", "true", "right", "correct"), 1),
    **dict.fromkeys(("no", "n", "false", "wrong", "incorrect"), 0),
}
_LIKE_A_RATING = re.compile(r"(?<![a-z])(rating|rater|score|grade|verdict)")
_NUMBER = re.compile(r"((?:-?\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?)\s*(%?)", re.I)
Place = tuple[tuple[str, ...], str]
References = Mapping[tuple[str, ...], Mapping[str, str]]
"""Each dataset's reference answers by task id, under all the dataset's names. The first name is its own."""


def read_raters(
    paths: Sequence[Path], tasks: References, scale: tuple[float, float]
) -> list[tuple[str, Probe]]:
    """Each rated answer once, with its dataset. A file is one rater, unless it has a `rater` column."""
    files = {path.expanduser().resolve(): path.expanduser() for path in paths}.values()
    short = len({path.stem.casefold() for path in files}) == len(files)
    rated = []
    for path in files:
        rows, unrated = read_ratings(path, tasks, scale, path.stem.casefold() if short else str(path))
        rated += rows
        if unrated:
            log.warning("%s: %d rows have no rating, and are left out", path, unrated)
    if (raters := len({rater for _, probe in rated for rater in probe.ratings})) > MAX_RATERS:
        raise InputError(f"--ratings: there are {raters} raters, and the limit is {MAX_RATERS}")
    return list(_each_answer_once(rated))


def consensus(ratings: Collection[float]) -> float | None:
    """The median rating, or None if as many ratings accept the answer as reject it."""
    return None if 2 * sum(rating >= ACCEPTED for rating in ratings) == len(ratings) else median(ratings)


def _each_answer_once(rated: Iterable[tuple[str, Probe]]) -> Iterator[tuple[str, Probe]]:
    answers: dict[tuple[str, ...], tuple[Probe, dict[str, list[float]]]] = {}
    for dataset, probe in rated:
        _, given = answers.setdefault((dataset, probe.task, *probe.answer.split()), (probe, {}))
        for rater, rating in probe.ratings.items():
            given.setdefault(rater, []).append(rating)
    for (dataset, *_), (probe, given) in answers.items():
        ratings = {rater: own for rater, each in given.items() if (own := consensus(each)) is not None}
        for rater in sorted(given.keys() - ratings.keys()):
            log.warning(
                "%s rated one answer to task %s both right and wrong; those ratings are left out",
                *(rater, probe.task),
            )
        if ratings:
            yield dataset, replace(probe, expected=consensus(ratings.values()), ratings=ratings)


def read_ratings(
    path: Path, tasks: References, scale: tuple[float, float] = (0, 1), rater: str = "rater"
) -> tuple[list[tuple[str, Probe]], int]:
    """One file's rated rows, each with its dataset, and how many rows have no rating."""
    by_id: dict[str, list[Place]] = {}
    for names, ids in tasks.items():
        for task in ids:
            by_id.setdefault(task.casefold(), []).append((names, task))
    table = read_table(path, [[name] for name in COLUMNS], limit=MAX_BYTES)
    for header in table.header:
        if (name := column_name(header)) not in (*COLUMNS, *_OPTIONAL) and _LIKE_A_RATING.search(name):
            log.warning(
                "%s: the column %s is not read. Give each rater a file, or rows with a rater column",
                path,
                header,
            )
    rated, unrated = [], 0
    for where, cells in table.rows:
        with naming(f"{path}, {where}"):
            row = dict.fromkeys(_OPTIONAL, "") | table.cells(cells)
            if not row["rating"]:
                unrated += 1
                continue
            names, task = _task(row["task"], row["dataset"], by_id)
            if row["reference"] and _letters(tasks[names][task]) not in _letters(row["reference"]):
                raise ValueError(
                    f"task {task} has another reference answer in the data. Name the rated run's data with "
                    "--data or, if this is the same data, delete the reference column"
                )
            if not (answer := re.sub(r"^'(?=[=+@-])", "", row["answer"])):  # as `export` keeps it text
                raise ValueError("the answer is empty")
            rating = _rating(row["rating"], *scale)
            rated.append(
                (names[0], Probe(RATED, task, answer, rating, {row["rater"].casefold() or rater: rating}))
            )
    if not rated:
        raise InputError(f"{path}: no row has a rating")
    return rated, unrated


def _task(given: str, dataset: str, by_id: Mapping[str, list[Place]]) -> Place:
    found = by_id.get(given.casefold()) or by_id.get(re.sub(r"[.,]0+$", "", given))
    if not found:
        raise ValueError(f"the data has no task {given!r} with a reference answer")
    names = {dataset.casefold(), dataset.casefold().rpartition("+")[0]}  # a perturbed twin is `abbr+name`
    found = [place for place in found if names & set(map(str.casefold, place[0]))] or found
    found = [place for place in found if place[1] == given] or found
    if len(found) > 1:
        either = " or ".join(place[0][0] for place in found)
        raise ValueError(f"task {given} could be that of {either}: say which in a dataset column")
    return found[0]


def _letters(text: str) -> str:
    return re.sub(r"\W", "", text.casefold())


def _rating(given: str, low: float, high: float) -> float:
    if given.casefold() in _WORDS:
        return _WORDS[given.casefold()]
    if not (match := _NUMBER.fullmatch(given)):
        raise ValueError(f"the rating {given!r} is not a number, a percentage, yes or no")
    number = float(match[1].replace(",", "."))
    rating = number / 100 if match[2] else (number - low) / (high - low)
    if not 0 <= rating <= 1:
        raise ValueError(f"the rating {given} is outside {low:g} to {high:g}; --scale names another range")
    return rating
