"""Finding the numbers, dates, option letters and N/As in a text."""

import datetime
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from medcta.benchmarks.questions.units import UNIT

Kind = Literal["number", "date", "choice", "N/A"]
DateOrder = Literal["MDY", "DMY"]
STRESS = "\ue000"
"""A marker that `clean` leaves where bold type or a LaTeX box began."""


@dataclass(frozen=True)
class Value:
    kind: Kind
    start: int
    end: int
    amount: float = 0
    """The number, the date's ordinal or the letter's code point."""
    unit: str = ""


_CLEANING = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"[\u2212\u2010-\u2013]|(?<=\d)\u2014(?=\d)", "-"),
        (r"\u2019", "'"),
        (r"\u2044", "/"),
        (r"(?i)<answer>", "\nAnswer: "),
        (r"(?i)</?(?:answer|b|strong|em|i|p)>", " "),
        (r"\\(?:boxed|mathbf|textbf)\b|\*\*(?=\S)|__(?=\S)", STRESS),
        (r"\{,\}", ","),
        (r"\\(?:text[a-z]*|math[a-z]+|operatorname) ?\{([^{}]*)\}", r" \1"),
        (r"\\[dt]?frac ?\{([^{}]*)\} ?\{([^{}]*)\}", r"\1/\2"),
        (r"\\(?:approx|simeq|sim)\b", "≈"),
        (r"\\(?:times|cdot)\b|\u00d7", " x "),
        (r"\\(?:[lg]eq?|[lg]t)\b", "<"),
        (r"\\pm\b|\+/-", "±"),
        (r"\\mu\b ?", "μ"),
        (r"\^\{?\\circ\}? ?", "°"),
        (r"\\[,;:! ]|\\q?quad\b|~", " "),
        (r"\\(?:left|right|displaystyle)\b|\\[()\[\]]|\\(?=%)|[$`{}]|\*\*|__", ""),
        (r"(?<=[a-z])\^(?=[23])", ""),
        (r"(?<!\w)[*_](?=[\w(-])([^*_\n]{1,200})(?<! )[*_](?!\w)", r"\1"),
        (r"[ \t]+", " "),
    )
]
_SUPERSCRIPT = re.compile("(?<=10)(?=[\u207b\u2070\u00b9\u00b2\u00b3\u2074-\u2079])")
_MIXED_FRACTION = re.compile(r"(?<=\d) ?([\u00bc-\u00be\u2153\u2154])")


def clean(text: str) -> str:
    """The text without Markdown and LaTeX, and with one spelling of each sign."""
    text = _MIXED_FRACTION.sub(lambda match: f"{unicodedata.numeric(match[1]):.3g}"[1:], text)
    text = unicodedata.normalize("NFKC", _SUPERSCRIPT.sub("^", text))
    for pattern, replacement in _CLEANING:
        text = pattern.sub(replacement, text)
    return re.sub(f"(?<=[\\w%)]){STRESS}(?![\\w(])", "", text).strip()  # a closing ** before a full stop


_NOT_APPLICABLE = re.compile(
    r"\bNA\b|(?i:\bn ?/ ?a\b|\bnot applicable\b|\b(?:insufficient|not enough) (?:information|data)\b"
    r"|\b(?:can ?not|can't|unable to|not possible to|impossible to)(?: be)?(?: \w+ly)? "
    r"(?:calculat|determin|comput|answer|estimat)ed?\b)"
)


def not_applicables(text: str) -> Iterator[Value]:
    return (Value("N/A", *match.span()) for match in _NOT_APPLICABLE.finditer(text))


_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_ORDINAL, _YEAR = "(?:st|nd|rd|th)?", r"\d{4}|\d\d"
NUMERIC_DATE = rf"(?P<first>\d\d?)(?P<mark>[/.-])(?P<second>\d\d?)(?P=mark)(?P<y>{_YEAR})"
"""A date whose day and month could be in either order."""
_DATES = [
    re.compile(rf"(?<![\w/.]){form}(?:[T ]0?0:00(?::00(?:\.0+)?)?Z?)?(?!\d)", re.I)
    for form in (
        r"(?P<y>\d{4})[/.-](?P<m>\d\d?)[/.-](?P<d>\d\d?)",
        NUMERIC_DATE,
        rf"(?P<m>{_MONTH}) ?(?P<d>\d\d?){_ORDINAL}(?:, ?| )(?P<y>\d{{4}})",
        rf"(?P<d>\d\d?){_ORDINAL}(?:\.? | of |[/-])?(?P<m>{_MONTH}),?[ /-]?(?P<y>{_YEAR})",
    )
]


def dates(text: str, order: DateOrder) -> Iterator[Value]:
    """`order` settles 03/04/2024. A date with dots, or one that is impossible in that order, needs none."""
    for match in (match for pattern in _DATES for match in pattern.finditer(text)):
        if "first" in match.groupdict():
            month, day = int(match["first"]), int(match["second"])
            if month > 12 or (day <= 12 and (order == "DMY" or match["mark"] == ".")):
                month, day = day, month
        else:
            name, day = match["m"].lower(), int(match["d"])
            month = int(name) if name.isdigit() else _MONTHS.index(name[:3]) + 1
        if len(match["y"]) == 2:
            year = int(match["y"]) + (2000 if int(match["y"]) < 69 else 1900)
        else:
            year = int(match["y"])
        try:
            yield Value("date", *match.span(), datetime.date(year, month, day).toordinal())
        except ValueError:
            continue


_WORDS = (
    "zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|thirteen|fourteen|fifteen|"
    "sixteen|seventeen|eighteen|nineteen|twenty"
)
_GROUPED = r"[1-9]\d{0,2}(?:(?:[,']\d{3})+|(?: \d{3})+)(?!\d)"
_WEEKS_AND_DAYS = re.compile(
    r"(?<![\w.])(\d\d?) ?(?:weeks?|wks?|w)['\"]?,?(?: and| ?\+)? ?['\"]?(\d) ?(?:days?|d)\b"
    r"|(?<![\w.])(\d\d?) ?(?:\+ ?([0-6])|([0-6])/7) weeks\b",
    re.I,
)
_NUMBER = re.compile(
    # Digits that belong to a name, as in CURB-65, CHA2DS2 or 87-year-old, are no number.
    r"(?<![\w^])(?<!\d[.,])(?<![A-Za-z]-)(?P<sign>(?<![\w)%])[-+]|(?i:minus |negative ))?"
    rf"(?>(?P<grouped>{_GROUPED}(?:\.\d+)?)|(?P<plain>\d{{1,30}}(?:[.,]\d{{1,30}})?|(?<!\.)\.\d{{1,30}}))"
    r"(?:(?:[eE]| x 10\^)(?P<power>[-+]?\d\d?)(?![\d/])| x 10\^\d+/\w+|(?P<million> million))?"
    r"(?:(?: ?/ ?| out of )(?P<whole>\d{1,9})(?![.,]?\d))?"
    rf"(?: ?(?P<unit>{UNIT})|(?<=\.\d)|(?<=\.\d\d)|(?!\w|-(?!point)[A-Za-z]))"
)
_REPEATED = re.compile(
    rf"(?i),?(?: [a-z]+)? (?:(?:twice|(?:[2-9]|{_WORDS}) times) (?:a |per |daily)"
    r"|(?:every |q)(?!1 ?h|24)\d+|[btq](?:id|ds?)\b(?<!qd))"
)
"""What follows a dose that is given more than once a day, and so is not the day's amount."""
_IN_WORDS = re.compile(rf"(?i)(?<![\w-])({_WORDS})(?![\w-]| of| hundred| thousand)(?: ({UNIT}))?")


def numbers(text: str, *, fractions: bool = False) -> Iterator[Value]:
    """Weeks and days come as days. 3/4 is a score of 3 out of 4, unless `fractions` are expected."""
    for match in _WEEKS_AND_DAYS.finditer(text):
        weeks, days = (int(part) for part in match.groups() if part)
        yield Value("number", *match.span(), 7 * weeks + days, "days")
    for match in _NUMBER.finditer(text):
        digits = re.sub("[,' ]", "", match["grouped"] or "") or match["plain"].replace(",", ".")
        amount = float(f"{digits}e{6 if match['million'] else match['power'] or 0}")
        if whole := int(match["whole"] or 0):
            amount /= whole if (fractions and amount.is_integer()) or amount > whole else 1
        sign = -1 if match["sign"] and match["sign"] != "+" else 1
        each = "/dose" if match["unit"] and _REPEATED.match(text, match.end()) else ""
        yield Value("number", *match.span(), sign * amount, (match["unit"] or "") + each)
    has_digits = re.search(r"(?<![\w-])\d", text)
    for match in _IN_WORDS.finditer(text):
        if not has_digits or text.endswith((" or ", " is "), 0, match.start()):
            yield Value("number", *match.span(), _WORDS.split("|").index(match[1].lower()), match[2] or "")


_OPTION = re.compile(r"(?:^|(?<=\s))\(?([A-Za-z])[.):] +")
_LETTER = re.compile(
    r"(?<![\w/°'-])(?<!(?i:vitamin) )(?<!(?i:hepatitis) )"
    r"(?:(?P<letter>[A-Z])(?![\w'-]|\. coli| cells?\b)|(?P<small>[a-z])(?=\)|\.?\s*\Z))"
    r"|(?<=\b[A-Z]/)(?P<second>[A-Z])\b"
)
_IS_WORD = re.compile(r"[AI] (?!(?:is|or|and|because|since|as|but|would be|seems|fits|best)\b)(?:[a-z]|\d)")
USUAL_LETTERS = "ABCDEFGH"


def options_in(text: str) -> dict[str, str]:
    """The options by letter, from the last list in the text that goes "A. ...", "B) ...", "(C) ..."."""
    found: list[re.Match[str]] = []
    run: list[re.Match[str]] = []
    for match in _OPTION.finditer(text):
        if (place := ord(match[1].upper()) - ord("A")) in (0, len(run)):
            run = [*run[:place], match]
            found = run if len(run) > 1 else found
    ends = [match.start() for match in found[1:]] + [len(text)] * bool(found)
    return {
        match[1].upper(): clean(text[match.end() : end].partition("\n")[0]).strip(f" .,;?{STRESS}")
        for match, end in zip(found, ends, strict=True)
    }


def choices(text: str, options: Mapping[str, str]) -> Iterator[Value]:
    """An option counts by its letter or by its own words."""
    for letter, words in options.items():
        if len(words) > 1 or words.isdigit():
            for match in re.finditer(rf"(?<![\w.-]){re.escape(words)}(?![\w-]|\.\d)", text, re.I):
                yield Value("choice", *match.span(), ord(letter))
    for match in _LETTER.finditer(text):
        letter = match[0].upper()
        if letter in (options or USUAL_LETTERS) and not _IS_WORD.match(text, match.start()):
            yield Value("choice", *match.span(), ord(letter))
