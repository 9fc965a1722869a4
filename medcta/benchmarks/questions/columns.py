"""Which of a table's columns serves as what."""

import difflib
import json
import logging
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence

from medcta.files import parse_json
from medcta.settings import suggest
from medcta.tables import column_name

log = logging.getLogger(__name__)

COLUMNS = ("question", "answer", "id", "context", "images", "low", "high", "rubric")
_ALSO_KNOWN_AS = {"images": "image"}
_OPTION = re.compile(r"(?:(?:option|choice|answer) ?|op)?([a-z])")
_OPTION_LISTS = ("options", "choices")


def assign(header: Sequence[str], mapped: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """For each of our columns, the names of the table's. Columns of options join the question."""
    present = [column_name(title) for title in header]
    taken = {column_name(title) for titles in mapped.values() for title in titles}
    free = [name for name in present if name not in taken]
    columns = {}
    for ours in COLUMNS:
        for title in mapped.get(ours, ()):
            if column_name(title) not in present:
                advice = suggest(title, [title for title in header if title])
                raise ValueError(f"has no column {title!r} to use as {ours}; {advice}")
        usual = [name for name in (ours, _ALSO_KNOWN_AS.get(ours)) if name in free]
        columns[ours] = [column_name(str(title)) for title in mapped.get(ours, usual)]
    if len(columns["question"]) == 1:
        columns["question"] += _lettered(free) or [name for name in free if name in _OPTION_LISTS]
    return columns


def check_unused(where: str, unused: Mapping[str, str], absent: Collection[str]) -> None:
    """Name the columns that no model will see, and refuse one that looks meant as an `absent` one of ours.

    `unused` has each column's header by its name.
    """
    for name, title in unused.items():
        for ours in {"context", "images", "rubric"}.intersection(absent):
            if name.startswith(ours.removesuffix("s")) or difflib.get_close_matches(name, [ours], 1, 0.8):
                raise ValueError(
                    f"the column {title!r} would not be used. If it holds the {ours}, give "
                    f"--set 'dataset.columns.{ours}={title}', and otherwise --set 'dataset.columns.{ours}=[]'"
                )
    if unused:
        names = ", ".join(unused.values())[:500]
        log.warning("%s: these columns are not used, so no model or grader sees them: %s", where, names)


def joined(cells: Mapping[str, str], is_question: bool = False) -> str:
    """Several columns become lines of "Header: cell", which is also how a question lists its options."""
    lines = []
    for place, (title, cell) in enumerate(cells.items()):
        name = column_name(title)
        if len(cells) == 1 or (is_question and not place) or not cell:
            lines.append(cell)
        elif is_question and name in _OPTION_LISTS:
            lines += _listed_options(cell)
        else:
            option = is_question and _OPTION.fullmatch(name)
            lines.append(f"{option[1].upper() if option else title}: {cell}")
    return unicodedata.normalize("NFC", "\n".join(filter(None, lines))).replace("\xa0", " ")


def _lettered(names: Sequence[str]) -> list[str]:
    """The columns of options A, B and so on, as far as the letters run without a gap."""
    by_letter = {match[1]: name for name in names if (match := _OPTION.fullmatch(name))}
    count = next(place for place in range(27) if chr(ord("a") + place) not in by_letter)
    return [by_letter[letter] for letter in sorted(by_letter)[:count]] if count > 1 else []


def _listed_options(cell: str) -> list[str]:
    """From a JSON list, or an object by letter. Any other text lists them already."""
    if not re.match(r'[\[{]\s*"', cell):
        return [cell]
    given = parse_json(cell, "the options")
    pairs = given.items() if isinstance(given, dict) else zip(map(chr, range(65, 999)), given, strict=False)
    return [f"{letter}: {text if isinstance(text, str) else json.dumps(text)}" for letter, text in pairs]
