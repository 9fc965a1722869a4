"""Filled sheets and hand-made tables of ratings, as a spreadsheet saves them."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from medcta.errors import InputError
from medcta.files import anchored, short_hash
from medcta.settings import naming
from medcta.store.ratings import consensus
from medcta.tables.reading import read_table
from medcta.tables.table import column_name

log = logging.getLogger(__name__)

MAX_BYTES = 64 * 2**20
MAX_RATERS = 50
_COLUMNS = ("task", "answer", "rating")
_OPTIONAL = ("dataset", "reference", "rater", "harm", "note", "answer id")
YES_OR_NO = {
    **dict.fromkeys(("yes", "y", "true", "1"), True),
    **dict.fromkeys(("no", "n", "false", "0"), False),
}
_WORDS = {
    **{word: said for word, said in YES_OR_NO.items() if word.isalpha()},
    **dict.fromkeys(("right", "correct", "met"), True),
    **dict.fromkeys(("wrong", "incorrect", "not met"), False),
}
_LIKE_A_RATING = re.compile(r"(?<![a-z])(rating|rater|score|grade|verdict)")
_NUMBER = re.compile(r"((?:-?\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?)\s*(%?)", re.I)
_ID = re.compile(r"(?:id-([0-9a-f]{24})(?:-([1-9]\d{0,3}))?)?")


@dataclass(frozen=True)
class Row:
    """A row in which a rater has written something."""

    path: Path
    line: str
    rater: str
    sheet: str
    """As in `Rating`."""
    id: str
    """The answer's id, which only an exported sheet has."""
    criterion: int
    """From 1, or 0 for the answer as a whole."""
    dataset: str
    task: str
    answer: str
    reference: str
    value: float | None
    harm: str
    note: str

    @property
    def where(self) -> str:
        return f"{self.path}, {self.line}"

    @property
    def spellings(self) -> tuple[str, str]:
        """The task's id in lower case, as it is written and as it was before 7 became 7.0."""
        return self.task.casefold(), re.sub(r"[.,]0+$", "", self.task)

    def fits(self, reference: str) -> bool:
        """Whether the row's reference, if it has one, holds this one."""
        ours, theirs = (re.sub(r"\W", "", text.casefold()) for text in (reference, self.reference))
        return not self.reference or ours in theirs


def read_sheets(paths: Sequence[Path], scale: tuple[float, float] = (0, 1)) -> list[Row]:
    """A file is one rater, who is named after it, unless it has a `rater` column."""
    files = {anchored(path).resolve(): path.expanduser() for path in paths}
    short = len({path.stem.casefold() for path in files.values()}) == len(files)
    rows: list[Row] = []
    for place, path in files.items():
        rows += _rows(path, path.stem if short else str(path), short_hash(str(place)), scale)
    if (raters := len({row.rater.casefold() for row in rows})) > MAX_RATERS:
        raise InputError(f"--ratings: there are {raters} raters, and the limit is {MAX_RATERS}")
    return rows


def one_value(rows: Sequence[Row]) -> float | None:
    """One rater's rating of one thing, from all the rows in which they rate it."""
    if not (values := [row.value for row in rows if row.value is not None]):
        return None
    if (found := consensus(values)).is_split:
        said = "%s rated one answer to task %s both right and wrong; those ratings are left out"
        log.warning(said, rows[0].rater, rows[0].task)
    return None if found.is_split else found.value


def _rows(path: Path, rater: str, sheet: str, scale: tuple[float, float]) -> Iterator[Row]:
    table = read_table(path, [[name] for name in _COLUMNS], limit=MAX_BYTES)
    for header in table.header:
        if (name := column_name(header)) not in (*_COLUMNS, *_OPTIONAL) and _LIKE_A_RATING.search(name):
            said = "%s: the column %s is not read. Give each rater a file, or rows with a rater column"
            log.warning(said, path, header)
    unrated = 0
    for line, cells in table.rows:
        with naming(f"{path}, {line}"):
            # `export` puts an apostrophe before what a spreadsheet would run.
            row = dict.fromkeys(_OPTIONAL, "") | {
                name: re.sub(r"^'(?=[=+@-])", "", cell) for name, cell in table.cells(cells).items()
            }
            unrated += not row["rating"]
            if not (row["rating"] or row["harm"] or row["note"]):
                continue
            if not (found := _ID.fullmatch(row["answer id"].lower())):
                raise ValueError(f"the answer_id {row['answer id'][:40]!r} is not one that medcta wrote")
            if row["rating"] and not (row["answer"] or found[1]):
                raise ValueError("the answer is empty")
            value = _value(row["rating"], *scale) if row["rating"] else None
            if found[2] and value not in (None, 0, 1):
                raise ValueError(f"a criterion is met or not: write yes or no, in place of {row['rating']}")
        who = (row["rater"], "") if row["rater"] else (rater, sheet)
        texts = row["dataset"], row["task"], row["answer"], row["reference"]
        yield Row(
            path, line, *who, found[1] or "", int(found[2] or 0), *texts, value, row["harm"], row["note"]
        )
    if unrated == len(table.rows):
        raise InputError(f"{path}: no row has a rating")
    if unrated:
        log.warning("%s: %d rows have no rating", path, unrated)


def _value(given: str, low: float, high: float) -> float:
    if given.casefold() in _WORDS:
        return float(_WORDS[given.casefold()])
    if not (match := _NUMBER.fullmatch(given)):
        raise ValueError(f"the rating {given[:40]!r} is not a number, a percentage, yes or no")
    number = float(match[1].replace(",", "."))
    value = number / 100 if match[2] else (number - low) / (high - low)
    if not 0 <= value <= 1:
        raise ValueError(
            f"the rating {given} is outside {low:g} to {high:g}; only judge-check takes a --scale"
        )
    return value
