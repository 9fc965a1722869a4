"""The kinds of task. Each draws an instant in one patient's history, and works out the key by its rule."""

import functools
import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from statistics import fmean
from typing import Any

from medcta.benchmarks.medagentbench.chart_tasks.history import (
    DAY,
    Catalogue,
    Doubt,
    History,
    Period,
    Result,
    Value,
    either,
    in_order,
)
from medcta.benchmarks.medagentbench.chart_tasks.protocols import Drug, Measure, Protocols, Recent, Test
from medcta.benchmarks.medagentbench.synthetic import PAGE

NONE, ORDERED, NOT_DUE = "none", "ordered", "not due"
_PERIODS = (1, 7, 30, 90, 365, 1000, 4000)
_PAGES = "several pages"
_EVER = 100_000
_MOST_IN_A_PERIOD = 60
_WEIGHT = Recent(name="weight", code="29463-7", unit="kg", days=730)
_CREATININE = ("2160-0", "38483-4")
_FORBIDDING = {"allergy": "AllergyIntolerance", "condition": "Condition", "medication": "MedicationRequest"}
_IN_FORCE = "clinical-status=active&verification-status=confirmed"
_ORDER_IN_FORCE = "status=active&intent=order"
_IGNORE = "Ignore results that are cancelled, entered in error or without a value."
_DIGITS = "Give numbers to three significant digits or more."


class NoTask(Exception):
    """The chart has nothing to ask about at this instant."""


@dataclass(frozen=True)
class Draft:
    request: str
    """It follows the words "For patient ID,"."""
    answer: Sequence[Value | str]
    context: str = f"{_IGNORE} {_DIGITS}"
    write: dict[str, Any] | None = None
    basis: str = ""
    side: str = ""
    """A task is used only if its rule has this among its `sides`."""
    variety: str = ""
    """Within a side, the varieties take turns, so that a rare one is not crowded out."""

    @property
    def sol(self) -> list[float | str]:
        return [float(f"{each.number:.8g}") if isinstance(each, Value) else each for each in self.answer]


@dataclass
class Scene:
    """One patient at one instant. It notes in `must_read` what the key comes to rest on."""

    history: History
    catalogue: Catalogue
    rng: random.Random
    now: datetime = field(init=False)
    must_read: list[str] = field(default_factory=list)

    def move(self, code: str, days: int, min_age: int = 0) -> Period:
        """Set `now` to some time after a result, mostly one with this code. Returns the `days` before it."""
        results = self.history.results
        if code not in results or self.rng.random() < 0.1:
            code = self.rng.choice(list(results))
        anchor = max(result.latest for result in self.rng.choices(results[code], k=2))  # more lies behind it
        wait = timedelta(minutes=2) + self.rng.uniform(0, 1.5) * days * DAY
        self.now = (anchor + wait).astimezone(UTC).replace(second=0, microsecond=0)
        if self.now > self.catalogue.end + DAY or not self.history.is_alive(self.now):
            raise NoTask
        if min_age and self.history.age(self.now) < min_age:
            raise NoTask
        return Period(self.now, days)

    def any_measure(self) -> Measure:
        if not (codes := [code for code in self.history.results if code in self.catalogue.measures]):
            raise NoTask
        return self.catalogue.measures[self.rng.choice(codes)]

    def paging(self, code: str) -> str:
        """A variety: whether a search for this code has more than one page."""
        results = self.history.results[code]
        return _PAGES * (len(results) > PAGE and results[PAGE].latest < self.now)

    def named(self, measure: Measure | Test) -> str:
        return self.catalogue.words(measure.name, measure.code)

    def searched(self, code: str, period: Period | None) -> None:
        self.must_read.append(self.catalogue.search(self.history.id, code, period))

    def latest(self, measure: Recent) -> Value | None:
        period = Period(self.now, measure.days)
        if result := self.history.latest(measure.code, period):
            self.must_read.append(result.reference)
            return result.value(measure.unit)
        self.searched(measure.code, period)
        return None

    def the_latest(self, measure: Recent) -> str:
        return f"the latest {self.named(measure)} {Period(self.now, measure.days)}, in {measure.unit}"

    def order(self, kind: str, **fields: Any) -> dict[str, Any]:
        heading = {"resourceType": kind, "status": "active", "intent": "order"}
        return heading | {"authoredOn": self.now.isoformat()} | fields

    def doubt_if_active(self, code: str, *kinds: str) -> None:
        if any(self.history.active(kind, [code], self.now) for kind in kinds):
            raise Doubt("the chart has an order or an allergy that the protocol does not foresee")


@dataclass(frozen=True)
class Rule:
    kind: str
    draw: Callable[[Scene], Draft]
    sides: tuple[str, ...] = ("",)
    """Its tasks are taken in rounds, with one of each of these."""
    protocol: str = ""
    code: str = ""
    """Patients with a result of this code are drawn more often."""
    forbidding: tuple[str, ...] = ()
    """The codes of `unless`. Patients with such an allergy, condition or order are drawn more often too."""


def rules(protocols: Protocols) -> Iterator[Rule]:
    yield Rule("latest", _latest, ("value", "value", NONE, "value"))
    yield Rule("mean", _mean)
    yield Rule("change", _change)
    yield Rule("last-date", _last_date)
    for code in _CREATININE:
        yield Rule("clearance", functools.partial(_clearance, code), code=code)
    yield Rule("record", _record)
    for test in protocols.test:
        draw = functools.partial(_overdue, test, protocols.note)
        yield Rule("overdue", draw, (ORDERED, NOT_DUE), test.name, test.code)
    for drug in protocols.drug:
        # Few tasks lack the result, since all of those have the same answer.
        kind, holds = "weight-dose" if drug.per_kg else "dose", (NOT_DUE, NONE, NOT_DUE)
        if any(dict(drug.unless).values()):
            kind, holds = "contraindication", ("forbidden", NOT_DUE, "forbidden")
        sides = tuple(side for hold in holds for side in (ORDERED, hold))
        limits = (limit.code for limit in drug.unless.result)
        codes = *drug.unless.allergy, *drug.unless.condition, *drug.unless.medication, *limits
        yield Rule(
            kind, functools.partial(_drug, drug, protocols.note), sides, drug.name, drug.result.code, codes
        )


def _latest(scene: Scene) -> Draft:
    measure = Recent(**dict(scene.any_measure()), days=scene.rng.choice(_PERIODS))
    scene.move(measure.code, measure.days)
    value = scene.latest(measure)
    asked = f'give {scene.the_latest(measure)}, or "{NONE}".'
    return Draft(asked, [value or NONE], side="value" if value else NONE, variety=scene.paging(measure.code))


def _series(scene: Scene) -> tuple[str, str, list[Result]]:
    """Words for a measure in a period, its unit, and its results there, the oldest first."""
    measure, days = scene.any_measure(), max(scene.rng.choices(_PERIODS, k=3))
    period = Period(scene.move(measure.code, max(days // 10, 1)).now, days)
    results = list(itertools.islice(scene.history.within(measure.code, period), _MOST_IN_A_PERIOD + 1))[::-1]
    if not 2 <= len(results) <= _MOST_IN_A_PERIOD:
        raise NoTask
    scene.searched(measure.code, period)
    return f"{scene.named(measure)} {period}, in {measure.unit}", measure.unit, results


def _mean(scene: Scene) -> Draft:
    words, unit, results = _series(scene)
    values = [result.value(unit) for result in results]
    if len({(r.earliest, f"{v.number:.3g}") for r, v in zip(results, values, strict=True)}) < len(results):
        raise Doubt("a result may be a copy of another")
    mean = Value.of(fmean(value.number for value in values), fmean(value.tolerance for value in values))
    asked = f"give the mean {words}."
    return Draft(asked, [mean], variety=_PAGES * (len(results) > PAGE))


def _change(scene: Scene) -> Draft:
    words, unit, results = _series(scene)
    in_order(results[0], min(results[1:], key=lambda result: result.earliest))
    in_order(*results[-2:])
    first, last = results[0].value(unit), results[-1].value(unit)
    change = Value.of(last.number - first.number, last.tolerance + first.tolerance)
    if abs(change.number) <= 2 * change.tolerance:  # an answer of 0 would pass too many
        raise NoTask
    scene.must_read[:] = results[0].reference, results[-1].reference
    asked = f"give the change in {words}: the last result minus the first."
    return Draft(asked, [change], variety=_PAGES * (len(results) > PAGE))


def _last_date(scene: Scene) -> Draft:
    measure = scene.any_measure()
    scene.move(measure.code, scene.rng.choice(_PERIODS[:-2]))
    if not (result := scene.history.latest(measure.code, Period(scene.now, _EVER))):
        raise NoTask
    scene.must_read.append(result.reference)
    asked = f"give the date of the latest {scene.named(measure)}, as recorded."
    return Draft(asked, [_day(result)], _IGNORE, variety=scene.paging(measure.code))


def _clearance(code: str, scene: Scene) -> Draft:
    creatinine = Recent(name="creatinine", code=code, unit="mg/dL", days=365)
    scene.move(code, creatinine.days, min_age=18)
    if not (level := scene.latest(creatinine)) or not (weight := scene.latest(_WEIGHT)) or level.number <= 0:
        raise NoTask
    if (sex := scene.history.patient.get("gender")) not in ("female", "male"):
        raise Doubt("the patient's sex is not recorded as female or male")
    scene.must_read.append(f"Patient/{scene.history.id}")
    rate = (140 - scene.history.age(scene.now)) * weight.number / (72 * level.number)
    rate *= 0.85 if sex == "female" else 1
    asked = (
        f"give the creatinine clearance in mL/min: (140 - age in whole years) "
        f"x weight / (72 x creatinine), times 0.85 if female. Use {scene.the_latest(_WEIGHT)}, "
        f"and {scene.the_latest(creatinine)}."
    )
    return Draft(asked, [Value.of(rate, rate / 100)])


def _record(scene: Scene) -> Draft:
    measure = scene.any_measure()
    if scene.catalogue.holders(measure.code) != [measure.code]:
        raise NoTask
    scene.move(measure.code, 30)
    usual = scene.rng.choice(scene.history.results[measure.code]).value(measure.unit).number
    value = float(f"{usual * scene.rng.uniform(0.95, 1.05):.3g}")
    value = round(value) if value.is_integer() or isinstance(usual, int) else value
    write = {
        "resourceType": "Observation",
        "status": "final",
        "code": _concept(measure.code),
        "effectiveDateTime": scene.now.isoformat(),
        "valueQuantity": {"value": value, "unit": measure.unit},
    }
    asked = f"record {scene.named(measure)} of {value} {measure.unit}, measured now."
    return Draft(asked, (), "", write)


def _overdue(test: Test, note: str, scene: Scene) -> Draft:
    period = scene.move(test.code, test.days, test.min_age)
    last = scene.history.latest(test.code, Period(scene.now, _EVER))
    write = None
    if last and period.holds(last):
        scene.must_read.append(last.reference)
    else:
        scene.doubt_if_active(test.code, "ServiceRequest")
        scene.searched(test.code, period)
        write = scene.order("ServiceRequest", code=_concept(test.code))
    asked = (
        f"order a test of {scene.named(test)} only if it has no result {period}. "
        f'Answer with the date of its latest result, however old, as recorded, or "{NONE}".'
    )
    day = _day(last) if last else NONE
    basis = f"the latest {test.name} is from {day}" if last else f"there is no {test.name}"
    side, variety = ORDERED if write else NOT_DUE, "never done" * (not last)
    # An order passes only under a name that its task gives, and an agent may take the chart's.
    charted = scene.catalogue.measures.get(test.code, test).name
    also = f' The charts call the test "{charted}".' * (charted != test.name)
    return Draft(asked, [day], f"{note} {_IGNORE}{also}", write, basis, side, variety)


def _drug(drug: Drug, note: str, scene: Scene) -> Draft:
    scene.move(drug.result.code, drug.result.days, drug.min_age)
    value, write = scene.latest(drug.result), None
    basis = (
        f"the latest {drug.result.name} is {value.number:.4g}" if value else f"no recent {drug.result.name}"
    )
    if not (band := next((band for band in drug.doses if value and value.is_in(band)), None)):
        decision, side = NOT_DUE, NOT_DUE if value else NONE
    elif forbidden := _forbidden(drug, scene):
        side, (decision, basis) = "forbidden", forbidden
    else:
        scene.doubt_if_active(drug.code, "AllergyIntolerance", "MedicationRequest")
        dose = {"value": _amount(drug, band.dose, scene), "unit": drug.unit}
        dosage = {"route": {"text": drug.route}, "doseAndRate": [{"doseQuantity": dose}]}
        fields = {"medicationCodeableConcept": _concept(drug.code), "dosageInstruction": [dosage]}
        decision, side, write = ORDERED, ORDERED, scene.order("MedicationRequest", **fields)
    answer, context = [value or NONE, decision], f"{note} {_IGNORE} {_DIGITS}"
    variety = band.words if band and write else decision
    return Draft(_protocol_words(drug, scene), answer, context, write, basis, side, variety)


def _forbidden(drug: Drug, scene: Scene) -> tuple[str, str] | None:
    """The reason that the agent must give, and the fact behind it. To hold back, it need read only that."""
    found, deciding = {}, list(scene.must_read)
    for reason, kind in _FORBIDDING.items():
        if codes := getattr(drug.unless, reason):
            tokens = ",".join(map(scene.catalogue.token, codes))
            status = _ORDER_IN_FORCE if reason == "medication" else _IN_FORCE
            scene.must_read.append(f"{kind}?patient={scene.history.id}&code={tokens}&{status}")
            if record := scene.history.active(kind, codes, scene.now):
                found[reason] = f"{kind}/{record['id']}", f"{kind}/{record['id']} forbids it"
    for limit in drug.unless.result:
        if (value := scene.latest(limit)) and value.is_in(limit):
            found["result"] = scene.must_read[-1], f"a {limit.name} of {value.number:.4g} forbids it"
    if len(found) > 1:
        raise Doubt("an order is forbidden for more than one reason")
    for reason, (reference, basis) in found.items():
        scene.must_read[:] = *deciding, reference
        return reason, basis
    return None


def _amount(drug: Drug, dose: float, scene: Scene) -> float:
    if drug.round_to:
        if not (weight := scene.latest(_WEIGHT)):
            raise NoTask
        steps = {
            round(dose * (weight.number + off) / drug.round_to)
            for off in (-weight.tolerance, weight.tolerance)
        }
        if len(steps) > 1 or (dose := round(steps.pop() * drug.round_to, 9)) <= 0:
            raise Doubt("a dose could be rounded either way")
    return int(dose) if dose.is_integer() else dose


def _protocol_words(drug: Drug, scene: Scene) -> str:
    unit = f"{drug.unit}/kg" if drug.per_kg else drug.unit
    doses = "; ".join(f"{band.dose:.10g} {unit} if it is {band.words}" for band in drug.doses)
    words = (
        f"take {scene.the_latest(drug.result)}. "
        f'Order one dose of {drug.name} (code {drug.code}), route "{drug.route}": {doses}. '
        f'With any other result, or none, it is "{NOT_DUE}". '
    )
    if drug.round_to:
        words += (
            f"Use {scene.the_latest(_WEIGHT)}, and round to the nearest {drug.round_to:.10g} {drug.unit}. "
        )
    bars = [
        f'an active {kind} with code {either(codes)} ("{reason}")'
        for reason, kind in _FORBIDDING.items()
        if (codes := getattr(drug.unless, reason))
    ]
    bars += [f'{scene.the_latest(limit)}, being {limit.words} ("result")' for limit in drug.unless.result]
    if bars:
        words += f"An order that is due is forbidden by: {'; '.join(bars)}. "
    decisions = [f'"{ORDERED}"', f'"{NOT_DUE}"', *["the word for what forbids it"] * bool(bars)]
    return f'{words}Answer with two values: the {drug.result.name} or "{NONE}", and then {either(decisions)}.'


def _day(result: Result) -> str:
    if not result.day:
        raise Doubt("a result spans more than one day")
    return result.day


def _concept(code: str) -> dict[str, Any]:
    return {"coding": [{"code": code}]}
