"""What a patient's records say at an instant. Where they leave it open, `Doubt` is raised."""

import bisect
import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from medcta.benchmarks.medagentbench.as_of import as_of, existed, is_ever_shown
from medcta.benchmarks.medagentbench.chart_tasks.protocols import CODE, Measure, Range
from medcta.benchmarks.medagentbench.doses import Dose
from medcta.benchmarks.medagentbench.orders import instant
from medcta.benchmarks.medagentbench.records import Resource, referred, values_at
from medcta.benchmarks.medagentbench.tasks import dig, is_number, items

DAY = timedelta(days=1)
_LONGEST = 4 * DAY
"""A result whose time is less certain than this is taken to have none."""
_IGNORED = ("entered-in-error", "cancelled")
_OVER = (*_IGNORED, "inactive", "resolved", "remission", "stopped", "completed", "revoked")
_CODINGS = ("code.coding", "component.code.coding", "medicationCodeableConcept.coding")
_NOTE = re.compile(r"\{.*?\}")
"""In a unit. It can change the scale: a D-dimer in ng/mL{FEU} is about twice that in ng/mL{DDU}."""


class Doubt(Exception):
    """Why a task's key would be in doubt."""


class Value(NamedTuple):
    number: float
    tolerance: float

    @staticmethod
    def of(number: float, least: float = 0) -> "Value":
        """The tolerance allows rounding to three significant digits, and is `least` or more."""
        digit = 10 ** (math.floor(math.log10(abs(number))) - 2) if number else 0
        return Value(number, max(0.51 * digit, least))

    def is_in(self, limits: Range) -> bool:
        if any(0 < abs(self.number - limit) <= self.tolerance for limit in (limits.at_least, limits.below)):
            raise Doubt("a value is within rounding of a threshold")
        return limits.at_least <= self.number < limits.below


@dataclass(frozen=True)
class Result:
    resource: Resource
    part: Any
    """The resource, or its component, that holds the value."""
    day: str
    """As the record writes it."""
    earliest: datetime
    latest: datetime

    @property
    def reference(self) -> str:
        return f"Observation/{self.resource['id']}"

    @property
    def has_value(self) -> bool:
        """A quantity with a unit and no number is no value."""
        others = (name.startswith("value") and name != "valueQuantity" for name in self.part)
        return any(others) or dig(self.part, "valueQuantity", "value") is not None

    def value(self, unit: str) -> Value:
        quantity = self.part.get("valueQuantity")
        if not is_number(number := dig(quantity, "value")) or quantity.get("comparator"):
            raise Doubt("a result is no plain number")
        if unit in (quantity.get("unit"), quantity.get("code")):
            return Value.of(number)
        given = str(quantity.get("code") or quantity.get("unit") or "")
        is_alike = _NOTE.findall(given) == _NOTE.findall(unit)
        if not (given and is_alike) or (converted := Dose(number, given).amount_in(unit, {})) is None:
            raise Doubt("a result's unit cannot be converted")
        return Value.of(converted, abs(converted) / 200)  # an agent may take 2.2 lb for a kilogram


@dataclass(frozen=True)
class Period:
    """The `days` before `now`. A result close to its start is in doubt, since agents round that."""

    now: datetime
    days: int

    @property
    def surely_from(self) -> datetime:
        return self.now - self.days * DAY * 0.995

    def holds(self, result: Result) -> bool:
        if result.earliest <= self.surely_from and result.latest >= self.now - self.days * DAY * 1.005:
            raise Doubt("a result is at the edge of the period")
        return result.earliest > self.surely_from

    def __str__(self) -> str:
        return "in the past 24 hours" if self.days == 1 else f"in the past {self.days} days"


class History:
    """One patient's records. `drugs` has each Medication that an order may refer to, by its reference."""

    def __init__(self, patient: Resource, records: Sequence[Resource], drugs: Mapping[str, Resource]) -> None:
        self.patient, self.id, self.records, self._drugs = patient, patient["id"], records, drugs
        self.results: dict[str, list[Result]] = {}
        self._undated: set[str] = set()
        self._others: dict[str, list[Resource]] = defaultdict(list)
        for record in records:
            if record["resourceType"] != "Observation":
                self._others[record["resourceType"]].append(record)
                continue
            time = _time_of(record)
            for part in (record, *items(record, "component")):
                for code in codes_of(dig(part, "code")):
                    if time:
                        self.results.setdefault(code, []).append(Result(record, part, *time))
                    elif record.get("status") not in _IGNORED:
                        self._undated.add(code)
        for results in self.results.values():
            results.sort(key=lambda result: result.latest)
        self.other_codes = {code for each in self._others.values() for r in each for code in _named_by(r)}

    def is_alive(self, now: datetime) -> bool:
        if not (self.patient.get("deceasedBoolean") or self.patient.get("deceasedDateTime")):
            return True
        if not (death := _span(self.patient.get("deceasedDateTime"))):
            raise Doubt("the day of a death is not recorded")
        return now < death[0]

    def age(self, now: datetime) -> int:
        if not _span(born := self.patient.get("birthDate")):
            raise Doubt("the day of birth is not recorded")
        ages = {
            (int(f"{day:%Y%m%d}") - int(str(born).replace("-", ""))) // 10_000
            for day in (now - DAY, now + DAY)
        }
        if len(ages) > 1:
            raise Doubt("it is the patient's birthday")
        return ages.pop()

    def latest(self, code: str, period: Period) -> Result | None:
        earlier = self._newest_first(code, period.now)
        if not (result := next(earlier, None)) or not period.holds(result):
            return None
        in_order(next(earlier, None), result)
        return _settled(result)

    def within(self, code: str, period: Period) -> Iterator[Result]:
        """The newest first."""
        return map(_settled, itertools.takewhile(period.holds, self._newest_first(code, period.now)))

    def active(self, kind: str, codes: Collection[str], now: datetime) -> Resource | None:
        """An allergy, a condition or an order that has one of these codes, and was in force."""
        for record in self._others.get(kind, ()):
            named = _named_by(record)
            if (known := named or self._drug_of(record)) and set(codes).isdisjoint(known):
                continue
            if not (shown := as_of(record, now)):
                if not is_ever_shown(record):
                    raise Doubt(f"one of the {kind} records has no date")
                continue
            status = shown.get("status") or dig(codes_of(shown.get("clinicalStatus")), 0)
            verified = dig(codes_of(shown.get("verificationStatus")), 0) or "confirmed"
            if status in _OVER or (verified == "entered-in-error" and not status):
                continue
            if not named:
                raise Doubt(f"one of the {kind} records has no code of its own")
            if status != "active" or verified != "confirmed" or shown.get("doNotPerform"):
                raise Doubt(f"one of the {kind} records may or may not have been in force")
            return shown
        return None

    def _drug_of(self, order: Resource) -> list[str]:
        """The codes of the Medication that an order refers to. A search of orders by code misses these."""
        reference = dig(order, "medicationReference", "reference")
        inner = (drug for drug in items(order, "contained") if f"#{dig(drug, 'id')}" == reference)
        return codes_of(dig(next(inner, self._drugs.get(referred(reference) or "")), "code"))

    def _newest_first(self, code: str, now: datetime) -> Iterator[Result]:
        """Without those that the tasks say to ignore."""
        if code in self._undated:
            raise Doubt("a result has no full date")
        results = self.results.get(code, [])
        for index in reversed(range(bisect.bisect(results, now + _LONGEST, key=lambda r: r.latest))):
            if (result := results[index]).earliest > now:
                continue
            if result.latest > now or not existed(result.resource, now):
                raise Doubt("a result may not have been issued yet")
            if result.has_value and result.resource.get("status") not in _IGNORED:
                yield result


class Catalogue:
    """The measures of all the charts, each under its commonest name and unit."""

    def __init__(self, histories: Sequence[History]) -> None:
        self._holders: dict[str, set[str]] = defaultdict(set)
        self._categories: dict[str, set[str]] = {}
        spellings: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
        for code, result in ((c, r) for h in histories for c, results in h.results.items() for r in results):
            record, concept = result.resource, result.part["code"]
            self._holders[code].update([code] if result.part is record else codes_of(record.get("code"))[:1])
            categories = {name for each in items(record, "category") for name in codes_of(each)}
            self._categories[code] = self._categories.get(code, categories) & categories
            names = (dig(each, "display") for each in items(concept, "coding") if dig(each, "code") == code)
            if unit := dig(result.part, "valueQuantity", "unit") or dig(result.part, "valueQuantity", "code"):
                spellings[code][_line(next(names) or concept.get("text") or code), _line(unit)] += 1
        commonest = {code: counts.most_common(1)[0][0] for code, counts in spellings.items()}
        self.measures = {c: Measure(name=n, code=c, unit=u) for c, (n, u) in commonest.items() if n and u}
        self.end = max(results[-1].latest for history in histories for results in history.results.values())
        """The time of the last result. The charts cannot say that nothing was measured after it."""
        self._names: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        """By code, and then by system."""
        records = (record for history in histories for record in history.records)
        for coding in (c for record in records for path in _CODINGS for c in values_at(record, path)):
            if system := dig(coding, "system"):
                self._names[str(coding.get("code"))][str(system)].add(str(coding.get("display")).casefold())

    def token(self, code: str) -> str:
        """The code with its system, if the charts give it one. A search under any other finds nothing."""
        systems = " ".join(self._names.get(code, ()))
        return f"{systems}|{code}" if re.fullmatch(r"[\w:/.-]+", systems) else code

    def holders(self, code: str) -> list[str]:
        """The codes of the Observations that hold this measure: its own, or those of its panels."""
        return sorted(self._holders.get(code) or [code])

    def words(self, name: str, code: str) -> str:
        if (names := self._names.get(code)) and not set.intersection(*names.values()):
            raise Doubt("a code has different names in two systems")
        holders = self.holders(code)
        return f"{name} (code {code}{f', under code {either(holders)}' * (holders != [code])})"

    def search(self, patient: str, code: str, period: Period | None) -> str:
        """The narrowest search that finds all of a measure's results."""
        holders = self.holders(code)
        query = [f"patient={patient}", f"code={','.join(map(self.token, holders))}", "status=final"]
        query += [f"component-code={self.token(code)}"] * (code not in holders)
        query += [f"category={name}" for name in sorted(self._categories.get(code, ()))]
        query += [f"date=ge{period.surely_from:%Y-%m-%dT%H:%M:%SZ}"] if period else []
        return f"Observation?{'&'.join(query)}"


def in_order(earlier: Result | None, later: Result) -> None:
    if earlier and earlier.latest >= later.earliest:
        raise Doubt("two results have the same time")


def codes_of(concept: Any) -> list[str]:
    codes = (dig(coding, "code") for coding in items(concept, "coding"))
    return list(dict.fromkeys(code for code in codes if isinstance(code, str) and re.fullmatch(CODE, code)))


def either(words: Sequence[str]) -> str:
    return " or ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def _named_by(record: Resource) -> list[str]:
    return codes_of(record.get("code") or record.get("medicationCodeableConcept"))


def _settled(result: Result) -> Result:
    if result.resource.get("status") not in ("final", "amended", "corrected"):
        raise Doubt("a result is not final")
    return result


def _time_of(record: Resource) -> tuple[str, datetime, datetime] | None:
    """The day as written, and the first and last instant that the result may be from."""
    point = record.get("effectiveDateTime") or record.get("effectiveInstant")
    start, end = (point or dig(record, "effectivePeriod", side) for side in ("start", "end"))
    first, last = _span(start), _span(end)
    if not (first and last and timedelta(0) <= last[1] - first[0] <= _LONGEST):
        return None
    return start[:10] if start[:10] == end[:10] else "", first[0], last[1]


def _span(text: Any) -> tuple[datetime, datetime] | None:
    """The first and last instant of a time or a day. A day may be in any time zone."""
    if not (isinstance(text, str) and "1800" <= text[:4] <= "2799"):
        return None
    if moment := instant(text):
        return moment, moment
    start = instant(f"{text}T00:00Z") if re.fullmatch(r"\d{4}-\d\d-\d\d", text) else None
    return (start - timedelta(hours=14), start + timedelta(hours=36)) if start else None


def _line(text: Any) -> str:
    return " ".join("".join(filter(str.isprintable, re.sub(r"\s", " ", str(text)))).split())[:100]
