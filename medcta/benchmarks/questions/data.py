"""From the rows of a table to tasks."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from pydantic import Field

from medcta.benchmarks.loading import reading_task
from medcta.benchmarks.questions.columns import COLUMNS, assign, check_unused, joined
from medcta.benchmarks.questions.keys import Decimal, Key, Spelling, in_words, read_key
from medcta.benchmarks.questions.rubrics import Criterion, read_rubric
from medcta.benchmarks.questions.values import DateOrder, options_in
from medcta.errors import InputError
from medcta.files import parse_json, storable
from medcta.settings import Settings, listed, naming, refuse_unknown
from medcta.tables import SUFFIXES, UNCALCULATED, NoHeader, Table, column_name, read_table
from medcta.types import Task

KIND_SLICE = "kind of answer"
MAX_IMAGES = 64
_JOINED = ("question", "context", "images")
_FEW, _MOST, _ROWS_EACH, _LONGEST_VALUE = 10, 100, 5, 100
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|#+)|nan|NaN")
_SERIAL_DATE = re.compile(r"[1-5]\d{4}")  # days since 1900, so the years 1927 to 2064


class Question(Task):
    question: str
    context: str = ""
    images: tuple[str, ...] = ()
    """Relative to `root`."""
    essay: bool = False
    """Whether a rubric alone grades the row. Its prompt then asks for no one-line answer."""
    may_be_unanswerable: bool = False
    """Whether any row of the table has N/A as its answer. Every row's prompt then allows that."""
    # The rest stays out of the data hash, so that a key can be mended and the run scored again.
    answer: str = Field(default="", exclude=True)
    key: Key | None = Field(default=None, exclude=True)
    rubric: tuple[Criterion, ...] = Field(default=(), exclude=True)
    date_order: DateOrder = Field(default="MDY", exclude=True)
    root: Path = Field(exclude=True)

    @property
    def kind(self) -> str:
        return self.key.kind if self.key else "rubric" if self.rubric else "text"

    @property
    def may_need_judge(self) -> bool:
        """A letter with no options listed may stand for a word, as "D" does for "vitamin D"."""
        return not self.key or (self.key.kind == "choice" and not self.key.options)

    @property
    def best_answer(self) -> str:
        """The reference answer in a standard spelling.

        For a row with only a rubric, its positive criteria.
        """
        if self.key:
            return f"{in_words(self.key.kind, self.key.amount)} {self.key.unit}".strip()
        return self.answer or "\n".join(criterion.text for criterion in self.rubric if criterion.points > 0)

    @property
    def paths(self) -> list[Path]:
        return [self.root / image for image in self.images]


class Layout(Settings):
    """How to read a table."""

    columns: dict[str, Any] = Field(default_factory=dict)
    sheet: str | int | None = None
    slices: Any = None
    decimal: Decimal | None = None
    date_order: DateOrder | None = None

    def headers(self) -> dict[str, list[str]]:
        """The headers that `columns` maps to each of our names.

        An empty list means that the column is ignored.
        """
        with naming("columns", ValueError):
            refuse_unknown(self.columns, COLUMNS, "column")
        headers = {name: [str(header) for header in listed(given)] for name, given in self.columns.items()}
        if several := [name for name, given in headers.items() if len(given) > 1 and name not in _JOINED]:
            raise ValueError(f"columns: {several[0]} takes one header")
        return headers


def find_table(path: Path) -> Path:
    """The file itself, or a folder's only table. Of several, one named `questions` is taken."""
    if not path.is_dir():
        return path
    files = sorted(file for file in path.iterdir() if not file.name.startswith((".", "~$")))
    tables = [file for file in files if file.suffix.lower() in SUFFIXES and file.is_file()]
    tables = [file for file in tables if file.stem.lower() == "questions"] or tables
    if not tables:
        raise InputError(f"{path}: holds no table of questions ({', '.join(SUFFIXES)})")
    if len(tables) > 1:
        raise InputError(f"{path}: holds {', '.join(file.name for file in tables)}; name one with --data")
    return tables[0]


def load_questions(path: Path, layout: Layout) -> list[Question]:
    table, columns = _read(path, layout)
    rows: list[tuple[str, str, dict[str, str]]] = []
    for count, (where, saved) in enumerate(table.rows, 1):
        with reading_task(str(count), f"{path}, {where}"):
            rows.append((str(count), where, table.cells([storable(cell) for cell in saved])))
    graded = [name for ours in ("answer", "low", "high") for name in columns[ours]]
    seen = Spelling.of((row[name] for *_, row in rows for name in graded), table.separator)
    spelling = Spelling(layout.decimal or seen.decimal, layout.date_order or seen.date_order)
    titles = {column_name(header): header for header in table.header}
    with naming(f"{path}: slices"):
        slices = _slice_columns([row for *_, row in rows], columns, titles, layout.slices)
    used = {"", *slices, *(name for names in columns.values() for name in names)}
    unused = {name: title for name, title in titles.items() if name not in used}
    with naming(str(path)):
        check_unused(str(path), unused, [n for n in COLUMNS if not columns[n] and n not in layout.columns])

    tasks: dict[str, tuple[str, Question]] = {}
    for number, where, row in rows:
        name = row[columns["id"][0]] if columns["id"] else number
        with reading_task(name or number, f"{path}, {where}"):
            if not name:
                raise ValueError("the id is empty")
            if name in tasks:
                raise ValueError(f"has the id {name!r}, and so does {tasks[name][0]}")
            cells = {ours: {titles[n]: row[n] for n in names} for ours, names in columns.items()}
            task = _question(name, cells, path.parent, spelling)
            task.slices.update(
                {titles[n]: [spelt[column_name(row[n])]] for n, spelt in slices.items() if row[n]}
            )
            tasks[name] = where, task
    return _completed([task for _, task in tasks.values()])


def _read(path: Path, layout: Layout) -> tuple[Table, dict[str, list[str]]]:
    """The table, and the names of the columns that serve as each of ours."""
    mapped = layout.headers()
    wanted = [
        (mapped.get("question") or ["question"])[:1],
        [header for name in ("answer", "rubric", "low") for header in mapped.get(name) or [name]],
    ]
    try:
        table = read_table(path, wanted, sheet=None if layout.sheet is None else str(layout.sheet))
    except NoHeader as error:
        raise InputError(
            f"{error}. Name your own headers as in --set dataset.columns.answer=Truth"
        ) from error
    with naming(str(path)):
        return table, assign(table.header, mapped)


def _question(name: str, cells: Mapping[str, Mapping[str, str]], root: Path, spelling: Spelling) -> Question:
    """`cells` has, for each of our columns, the row's cells by their headers."""
    question, context = joined(cells["question"], is_question=True), joined(cells["context"])
    low, high, rubric = (joined(cells[ours]) for ours in ("low", "high", "rubric"))
    answer = _one_answer(joined(cells["answer"]))
    if UNCALCULATED in (cell for column in cells.values() for cell in column.values()):
        raise ValueError("has a formula that was never calculated. Save the file from a spreadsheet")
    if not question:
        raise ValueError("the question is empty")
    if errors := [cell for cell in (question, context, answer) if _SPREADSHEET_ERROR.fullmatch(cell)]:
        raise ValueError(f"holds the spreadsheet error {errors[0]}")
    if not low and _SERIAL_DATE.fullmatch(answer) and _asks_for_date(question):
        raise ValueError(
            f"asks for a date, and its answer {answer} looks like a spreadsheet's number for one. "
            "Format the cell as a date or, if it is a number, give the limits `low` and `high`"
        )
    key = read_key(answer, low, high, options_in(question), spelling)
    criteria = read_rubric(rubric)
    if not (answer or key or criteria):
        raise ValueError("the answer is empty, and there are no limits and no rubric")
    images = [image for cell in cells["images"].values() for image in _image_paths(cell, root)]
    if len(images) > MAX_IMAGES:
        raise ValueError(f"has {len(images)} images, and the limit is {MAX_IMAGES}")
    return Question(
        id=name,
        question=question,
        context=context,
        images=tuple(images),
        essay=bool(criteria) and not key,
        answer=answer or (f"{low} to {high}" if key else ""),
        key=key,
        rubric=criteria,
        date_order=spelling.date_order or "MDY",
        root=root.absolute(),
    )


def _asks_for_date(question: str) -> bool:
    sentences = re.split(r"(?<=[.?])\s+", question)
    asking = [sentence for sentence in sentences if sentence.endswith("?")] or sentences[-1:]
    return any(re.search(r"(?i)^when\b|\b(?:date|EDD|(?:what|which) day)\b", line) for line in asking)


def _one_answer(cell: str) -> str:
    """JSON Lines can hold a list where one answer is expected."""
    if not re.fullmatch(r'\[\s*["\d-].*\]', cell, re.S):
        return cell
    try:
        given = json.loads(cell)
    except (ValueError, RecursionError):
        return cell
    if len(given) > 1:
        raise ValueError(
            f"the answer {cell[:60]} is a list, which could mean any or all of its items. "
            "Write it in words, as in 'liver or hepatic'"
        )
    return str(given[0])


def _image_paths(cell: str, root: Path) -> list[str]:
    if re.match(r'\[\s*["\]]', cell):
        names = [str(name) for name in parse_json(cell, "the images")]
    elif cell.startswith("['"):  # a list, as pandas writes it
        names = re.findall(r"'([^']+)'", cell)
    else:
        names = re.split(r"[;|\n]", cell)
        if len(names) == 1 and "," in cell and not _is_file(root / cell):
            names = cell.split(",")
    return [PureWindowsPath(name.strip(' "')).as_posix() for name in names if name.strip(' "')]


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # too long to be one name
        return False


def _slice_columns(
    rows: Sequence[Mapping[str, str]], columns: Mapping[str, list[str]], titles: Mapping[str, str], given: Any
) -> dict[str, dict[str, str]]:
    """For each column that slices the scores, the commonest spelling of each of its values."""
    used = {name for names in columns.values() for name in names}
    chosen = [column_name(str(header)) for header in listed(given)]
    refuse_unknown(chosen, titles, "column")
    slices = {}
    for name in chosen if given is not None else (name for name in titles if name and name not in used):
        counts = Counter(row[name] for row in rows if row[name])
        spelt = {column_name(value): value for value, _ in reversed(counts.most_common())}
        most = min(max(_FEW, len(rows) // _ROWS_EACH), _MOST, counts.total() - 1)
        if given is not None or (1 < len(spelt) <= most and max(map(len, counts)) <= _LONGEST_VALUE):
            slices[name] = spelt
    return slices


def _completed(tasks: Sequence[Question]) -> list[Question]:
    """Adds what depends on the other rows."""
    kinds = {task.kind for task in tasks}
    for task in tasks if len(kinds) > 1 else ():
        task.slices[KIND_SLICE] = [task.kind]
    return [task.model_copy(update={"may_be_unanswerable": "N/A" in kinds}) for task in tasks]
