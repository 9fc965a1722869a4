"""How much of a drug a write orders: in any unit, in fields or in words, once or again and again."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from medcta.benchmarks.medagentbench.orders import instant
from medcta.benchmarks.medagentbench.tasks import dig, is_number, items
from medcta.files import contents

Salt = Mapping[str, float]
"""The grams in a mEq and in a mmol of a drug."""
POTASSIUM_CHLORIDE: Salt = {"meq": 0.075, "mmol": 0.075}
MAGNESIUM_SULFATE: Salt = {"meq": 0.1232, "mmol": 0.2465}
_GRAMS = {"kg": 1e3, "g": 1, "mg": 1e-3, "mcg": 1e-6}
_SPELLINGS = {"kilogram": "kg", "gm": "g", "gram": "g", "milligram": "mg", "milliequivalent": "meq"}
_SPELLINGS |= {"millimole": "mmol"} | dict.fromkeys(("microgram", "ug", "\u03bcg"), "mcg")
_HOURS = {"s": 1 / 3600, "min": 1 / 60, "h": 1, "d": 24, "wk": 168, "mo": 720, "a": 8760}
_NUMBER = r"(?<![\d.,])(\d{1,12}(?:,\d{3}){0,3}(?:\.\d{1,20})?|\.\d{1,20})"
_QUANTITY = re.compile(rf"{_NUMBER}(.*)", re.S)
# Not a level or a rate, such as "1.2 mg/dL".
_IN_WORDS = re.compile(rf"{_NUMBER} ?((?:{'|'.join([*_GRAMS, *_SPELLINGS])}|meq|mmol)s?)\b(?!/)", re.I)
_AGAIN = re.compile(
    r"\b(every ([\d-]+ ?)?(h|hr|hour|day|min|minute)s?|q ?\d+ ?h|[btq]id|qd|daily|hourly|twice"
    r"|x ?([2-9]|\d\d)(?! ?(h|min))|([2-9]|\d\d) (doses|times))\b",
    re.I,
)


@dataclass(frozen=True)
class Dose:
    value: float
    unit: str
    times: float = 1
    """How often it is given. Infinite if it is repeated, and no end can be read."""

    def __str__(self) -> str:
        again = "repeatedly" if self.times == math.inf else f"{self.times:g} times" * (self.times != 1)
        return " ".join(filter(None, (f"{self.value:g}", self.unit, again)))

    def amount_in(self, unit: str, salt: Salt) -> float | None:
        """Of one administration. None if the units cannot be converted. No unit is taken for this one."""
        spelled = (name.strip().casefold().removesuffix("s") for name in (self.unit, unit))
        ours, theirs = (_SPELLINGS.get(name, name) for name in spelled)
        if ours in (grams := {**_GRAMS, **salt}) and theirs in grams:
            return self.value * grams[ours] / grams[theirs]
        return self.value if ours == theirs or not (ours and theirs) else None


def instructions(resource: Any) -> list[Any]:
    given = dig(resource, "dosageInstruction") or dig(resource, "dosage")
    return given if isinstance(given, list) else [given]


def wording(instruction: Any) -> str:
    """What a dosage instruction says in free text."""
    said = instruction, dig(instruction, "text"), dig(instruction, "patientInstruction")
    return " ".join(text for text in said if isinstance(text, str))


def read_doses(resource: Any) -> list[Dose]:
    """Those of each dosage instruction, from its fields or else its text. Of a range, its top."""
    doses = []
    for instruction in instructions(resource):
        written = [(_number(number), unit) for number, unit in _IN_WORDS.findall(wording(instruction))]
        largest = sorted(written, key=lambda dose: Dose(*dose).amount_in("g", POTASSIUM_CHLORIDE) or 0)[-1:]
        times = _times(instruction)
        doses += [Dose(value, unit, times) for value, unit in [*_quantities(instruction)] or largest]
    return doses or [Dose(value, unit) for value, unit in _quantities(resource)]


def _quantities(within: Any) -> Iterator[tuple[float, str]]:
    for item in contents([within]):
        given = dig(item, "doseQuantity") or dig(item, "doseRange", "high")
        value = dig(given, "value") if isinstance(given, dict) else given
        unit = str(dig(given, "unit") or dig(given, "code") or "")
        if is_number(value):
            yield value, unit[:20]
        elif isinstance(value, str) and (match := _QUANTITY.fullmatch(value.strip())):
            yield _number(match[1]), (match[2].strip() or unit)[:20]


def _number(text: str) -> float:
    return float(text.replace(",", ""))


def _times(instruction: Any) -> float:
    timing = dig(instruction, "timing")
    repeat = dig(timing, "repeat")
    if count := _largest(repeat, "count"):
        return count
    frequency = _largest(repeat, "frequency") or max(len(items(repeat, "timeOfDay")), 1)
    if dig(repeat, "period"):
        period = _hours(dig(repeat, "period"), dig(repeat, "periodUnit"))
        bound = dig(repeat, "boundsDuration")
        span = _hours(dig(bound, "value"), dig(bound, "code") or dig(bound, "unit"))
        start, end = (instant(dig(repeat, "boundsPeriod", side)) for side in ("start", "end"))
        span = (end - start).total_seconds() / 3600 if start and end else span
        return max(frequency * span / period, 1) if span and period else math.inf
    said = [wording(instruction), *(text for text in contents([timing]) if isinstance(text, str))]
    times = max(frequency, len(items(timing, "event")))
    return math.inf if times == 1 and any(map(_AGAIN.search, said)) else times


def _largest(repeat: Any, field: str) -> float:
    given = (str(dig(repeat, name)) for name in (field, f"{field}Max"))
    return max((float(text) for text in given if re.fullmatch(r"\d+(\.\d+)?", text)), default=0)


def _hours(value: Any, unit: Any) -> float:
    """0 if it cannot be read."""
    name = str(unit).lower()
    return float(value * _HOURS.get(name, _HOURS.get(name[:1], 0))) if is_number(value) else 0
