"""A row's reference answer as a rule that grades replies, where it is a number, date, letter or N/A."""

import datetime
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from medcta.benchmarks.questions import values
from medcta.benchmarks.questions.replies import stated
from medcta.benchmarks.questions.units import UNIT, convert, measures
from medcta.benchmarks.questions.values import DateOrder, Kind, Value
from medcta.types import Record

Decimal = Literal[".", ","]
USUAL_TOLERANCE = 0.01
_ROUNDING = 1e-9
_SAME_IN_ANOTHER_UNIT = 0.02
_NOT_APPLICABLE = re.compile(r"NA|(?i:n ?/ ?a|n\.a\.|not applicable)\.?")
_BRACKET = re.compile(r" ?\((?:or |about |[=≈] ?)?")
_DIGITS = re.compile(r"[-+]?(?:\d[\d,.' ]*\d|\d|[.,]\d+)")
_THREE_DIGITS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_PLAIN = r"[-+]?(?:(?:\d{1,3}(?:[,' ]\d{3})+|\d+)(?:\.\d+)?|\.\d+)"


class Key(Record):
    """`amount`, `low` and `high` are as in `Value`. A number without limits is held to the tolerance."""

    kind: Kind
    amount: float = 0.0
    low: float | None = None
    high: float | None = None
    unit: str = ""
    options: dict[str, str] = Field(default_factory=dict)

    def limits(self, tolerance: float | None) -> tuple[float, float]:
        if self.low is not None and self.high is not None:
            return self.low, self.high
        slack = abs(self.amount) * (USUAL_TOLERANCE if tolerance is None else tolerance)
        if self.kind != "number":
            slack = 0
        elif tolerance is None and self.amount.is_integer() and self.unit in ("", "days"):
            slack = min(slack, 0.5)  # 1% would let 2005 pass for the year 2019
        return self.amount - slack, self.amount + slack

    def wanted(self, tolerance: float | None) -> str:
        low, high = (in_words(self.kind, limit) for limit in self.limits(tolerance))
        return f"{low if low == high else f'{low} to {high}'} {self.unit}".strip()

    def read(self, text: str, labelled: bool, order: DateOrder) -> list[Value]:
        """The different answers that the final part of a reply gives. More than one is a hedge."""
        given: list[Value] = []
        found = list(self._found(text, order))
        for value in (self._in_own_unit(value, text, found) for value in stated(text, found, labelled)):
            relevant = self.kind == "N/A" or value.kind in (self.kind, "N/A")
            if relevant and not (given and _restates(value, given[0])):
                given.append(value)
        # In "500 mg every 8 hours", only the dose can be the answer to a question about a dose.
        alike = [value for value in given if measures(value.unit) in (None, measures(self.unit))]
        return alike if self.unit and any(value.unit for value in alike) else given

    def accepts(self, value: Value, tolerance: float | None) -> bool:
        low, high = self.limits(tolerance)
        amount = convert(value.amount, value.unit, self.unit)
        slack = _ROUNDING * max(abs(low), abs(high))
        return value.kind == self.kind and amount is not None and low - slack <= amount <= high + slack

    def _in_own_unit(self, value: Value, text: str, found: Iterable[Value]) -> Value:
        """Of "115 µmol/L (1.3 mg/dL)", the value that can be compared with the key."""
        if convert(1, value.unit, self.unit) is None and (bracket := _BRACKET.match(text, value.end)):
            return next((other for other in found if other.start == bracket.end() and other.unit), value)
        return value

    def _found(self, text: str, order: DateOrder) -> Iterator[Value]:
        if self.kind == "choice":  # first, so that the option "Cannot be determined" is not read as N/A
            yield from values.choices(text, self.options)
            yield from values.not_applicables(text)
            return
        yield from values.not_applicables(text)
        if self.kind == "N/A" and self.options:
            yield from values.choices(text, self.options)
            return
        yield from values.dates(text, order)
        if self.kind != "date":
            yield from values.numbers(text, fractions=not self.amount.is_integer())


def in_words(kind: Kind, amount: float) -> str:
    if kind == "date":
        return datetime.date.fromordinal(int(amount)).isoformat()
    return f"{amount:.10g}" if kind == "number" else chr(int(amount)) if kind == "choice" else kind


def _restates(value: Value, other: Value) -> bool:
    """Whether one value repeats another in other units, as "35.6 weeks" does "249 days"."""
    amount = convert(value.amount, value.unit, other.unit)
    slack = _SAME_IN_ANOTHER_UNIT if convert(1, value.unit, other.unit) != 1 else 0
    return (
        value.kind == other.kind and amount is not None and math.isclose(amount, other.amount, rel_tol=slack)
    )


@dataclass(frozen=True)
class Spelling:
    """How a table writes 1,234 and 03/04/2024. None where its cells do not settle that."""

    decimal: Decimal | None
    date_order: DateOrder | None

    @staticmethod
    def of(cells: Iterable[str], separator: str | None) -> "Spelling":
        marks: set[Decimal] = set()
        orders: set[DateOrder] = set()
        three_decimals = False
        for cell in map(values.clean, cells):
            three_decimals |= bool(re.match(r"[-+]?[1-9]\d{0,2}\.\d{3}(?![\d.,])", cell))
            if date := re.match(values.NUMERIC_DATE, cell):
                first, second = int(date["first"]), int(date["second"])
                if date["mark"] != "." and max(first, second) > 12:
                    orders.add("DMY" if first > 12 else "MDY")
            elif (digits := _DIGITS.match(cell)) and (mark := _decimal_mark(digits[0])):
                marks.add(mark)
        # Spreadsheets use semicolons where the comma is decimal. Elsewhere, "1,3" does not make 1.025 large.
        if separator != ";" and (three_decimals or not marks):
            marks.add(".")
        return Spelling(marks.pop() if len(marks) == 1 else None, orders.pop() if len(orders) == 1 else None)


def _decimal_mark(digits: str) -> Decimal | None:
    """The decimal mark, if this number leaves no doubt of it: "1,5" does, and "1,234" does not."""
    if _THREE_DIGITS.fullmatch(digits) or not (marks := re.findall("[.,]", digits)):
        return None
    return "," if (marks[-1] == ",") == (marks.count(marks[-1]) == 1) else "."


def read_key(answer: str, low: str, high: str, options: Mapping[str, str], spelling: Spelling) -> Key | None:
    """None for an answer in words. Raises `ValueError` for cells that are ambiguous or disagree."""
    low, high = ("" if _NOT_APPLICABLE.fullmatch(cell) else cell for cell in (low, high))
    if not low and not high:
        if _NOT_APPLICABLE.fullmatch(answer):
            return Key(kind="N/A", options=dict(options))
        if letter := _letter(answer, options):
            return Key(kind="choice", amount=ord(letter), options=dict(options))
        value = _value(answer, spelling)
        return Key(kind=value.kind, amount=value.amount, unit=value.unit) if value else None
    if not low or not high:
        raise ValueError(f"has a {'low' if low else 'high'} limit only; give both limits or neither")
    found = []
    for name, cell in (("the answer", answer or low), ("the low limit", low), ("the high limit", high)):
        if not (value := _value(cell, spelling, any_unit=True)):
            raise ValueError(f"has limits, but {name} {cell[:60]!r} is not a number or a date")
        found.append(value)
    unit, kind = next((value.unit for value in found if value.unit), ""), found[0].kind
    amount, least, most = (convert(v.amount, v.unit, unit) if v.kind == kind else None for v in found)
    if amount is None or least is None or most is None:
        raise ValueError(f"the answer {answer!r} and the limits {low} and {high} measure different things")
    if least > most:
        raise ValueError(f"the low limit {low} is above the high limit {high}")
    key = Key(kind=kind, amount=amount if answer else (least + most) / 2, low=least, high=most, unit=unit)
    if not key.accepts(found[0], 0):
        raise ValueError(f"the answer {answer} is outside its limits, {low} to {high}")
    return key


def _letter(answer: str, options: Mapping[str, str]) -> str | None:
    """The option letter of "B" or "(b)". "B. Pneumonia" and "Pneumonia" count if the question lists them."""
    words = {text.casefold(): letter for letter, text in options.items()}
    if match := re.fullmatch(r"(?i:option )?\(?([A-Za-z])(?:[.):]|[.):] (.+))?", answer):
        letter = match[1].upper()
        if letter in options if match[2] else letter in (options or values.USUAL_LETTERS):
            return letter
    return words.get(values.clean(answer).casefold().rstrip(".")) if answer else None


def _value(cell: str, spelling: Spelling, any_unit: bool = False) -> Value | None:
    """The date or the number that fills a cell. "3 vessel disease" is text, unless `any_unit` will do."""
    text = values.clean(cell).removeprefix("('").removesuffix("')")  # as in ('4 weeks', '3 days')
    if date := re.fullmatch(values.NUMERIC_DATE, text.removesuffix(" 00:00:00").removesuffix(" 0:00")):
        first, second = int(date["first"]), int(date["second"])
        if not spelling.date_order and date["mark"] != "." and first != second and max(first, second) <= 12:
            raise ValueError(
                f"the date {cell} could have its day or its month first. Write it as YYYY-MM-DD, or give "
                "--set dataset.date_order=DMY or MDY"
            )
    if whole := [v for v in values.dates(text, spelling.date_order or "MDY") if v.end - v.start == len(text)]:
        return whole[0]
    if date or re.fullmatch(r"\d{4}-\d\d?-\d\d?", text):
        raise ValueError(f"there is no such date as {cell}")
    if not (digits := _DIGITS.match(text)):
        return None
    rest = text[digits.end() :]
    if not (any_unit or re.fullmatch(rf"(?i)(?:e[-+]?\d+)? ?(?:{UNIT})?\.?|.*\d ?(?:d|days?)", rest)):
        return None
    plain = digits[0]
    if _mark_in(plain, spelling) == ",":
        plain = plain.translate(str.maketrans(",.", ".,"))
    if not re.fullmatch(_PLAIN, plain):
        return None
    text = re.sub("[,' ]", "", plain) + rest.rstrip(".")
    value = max(values.numbers(text), key=lambda value: (-value.start, value.end), default=None)
    return value if value and not value.start and (any_unit or value.end == len(text)) else None


def _mark_in(digits: str, spelling: Spelling) -> Decimal | None:
    if _THREE_DIGITS.fullmatch(digits) and not spelling.decimal:
        raise ValueError(
            f"the number {digits} could have three decimals or be in the thousands. Say which mark is "
            "decimal with --set dataset.decimal=. or --set dataset.decimal=,"
        )
    return _decimal_mark(digits) or spelling.decimal
