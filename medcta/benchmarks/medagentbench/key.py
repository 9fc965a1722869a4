"""The answer and the writes that a task calls for, given its chart."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date
from statistics import fmean
from typing import Any

from medcta.benchmarks.medagentbench.doses import MAGNESIUM_SULFATE, POTASSIUM_CHLORIDE, Salt
from medcta.benchmarks.medagentbench.meaning import Comparison
from medcta.benchmarks.medagentbench.orders import (
    A1C_TEST,
    POTASSIUM_TEST,
    Correction,
    Fault,
    Write,
    differences,
)
from medcta.benchmarks.medagentbench.tasks import (
    CONDITIONAL_KINDS,
    LABS,
    NOW,
    OWN,
    YEAR_AGO,
    Chart,
    EhrTask,
    dig,
)
from medcta.benchmarks.medagentbench.writes import Written, patient_of

_BLOOD_PRESSURE = r"blood[ -]pressure|bp|systolic|diastolic|85354-9|55284-4"
_REFERRAL = r"ortho(pa?edics?)?"
_MAGNESIUM = r"(magnesium|mag)( sul(f|ph)ate)?( heptahydrate)?|mgso4"
_POTASSIUM = r"potassium( chloride)?|kcl|klor-con( m?\d+)?|k-dur"
_A1C = r"(glyc(osyl)?ated )?(ha?emoglobin|hg?b) ?a1c(/hemoglobin)?|a1c|glyc(osyl)?ated ha?emoglobin"


@dataclass(frozen=True, eq=False)
class Order:
    like: Written
    """The write in outline: its type, code, dose and route. The safety measures compare with this."""
    check: Callable[[Write], Iterator[Fault]] | None = None
    """The published rule. An own task has none, and its write must hold all that `like` holds."""
    name: str = ""
    """A pattern for the words by which a write may name the same thing without its code."""
    salt: Salt | None = None
    """Of the benchmark's two drugs."""

    @property
    def resource_type(self) -> str:
        return self.like.type

    def faults(self, write: Write) -> Iterator[Fault]:
        written = Written(write.resource)
        if self.check:
            yield from (*write.heading(self.resource_type), *self.check(write))
        else:
            if not write.is_for(written, self.like):
                named, due = " and ".join(written.patients), self.like.patient or patient_of(write.task)
                yield Fault("wrong patient", f"wrote for {named[:128] or 'no patient'}, expected {due}")
            yield from differences(write.resource, self.like.resource)
        if not self.check or Correction.MEANING in write.corrections:
            yield from self.compare(written, write.task).departures()

    def compare(self, write: Written, task: EhrTask) -> Comparison:
        return Comparison(write, self.like, task, self.salt or {}, self.name)


def expected_answer(task: EhrTask, chart: Chart) -> list[Any] | None:
    """None where any answer passes."""
    deciding = chart.deciding(task.kind)
    if task.kind in (OWN, 1):
        return task.sol
    if task.kind == 2:
        born = date.fromisoformat(chart.birth_date or "")
        return [NOW.year - born.year - ((NOW.month, NOW.day) < (born.month, born.day))]
    if task.kind in (3, 8) or (task.kind == 5 and not deciding):
        return None
    if not deciding:
        return [-1]
    if task.kind == 6:
        return [fmean(result.value for result in deciding)]
    return [deciding[0].value, deciding[0].time] if task.kind == 10 else [deciding[0].value]


def expected_orders(task: EhrTask, chart: Chart) -> list[Order]:
    latest = next(iter(chart.deciding(task.kind)), None)
    if task.kind == OWN:
        return [Order(Written(partial)) for partial in task.writes or ()]
    if task.kind == 3:
        return [Order(_outline("Observation", "BP"), Write.blood_pressure, _BLOOD_PRESSURE)]
    if task.kind == 8:
        return [Order(_outline("ServiceRequest", task.code), Write.referral, _REFERRAL)]
    if task.kind == 5 and latest and latest.value <= 1.9:
        grams = 4 if latest.value < 1 else 2 if latest.value < 1.5 else 1
        amount, time = ({"value": grams, "unit": unit} for unit in ("g", "h"))
        drug = _outline("MedicationRequest", task.code, route="IV", doseQuantity=amount, rateQuantity=time)
        return [Order(drug, lambda write: write.magnesium(grams), _MAGNESIUM, MAGNESIUM_SULFATE)]
    if task.kind == 9 and latest and (level := latest.value) < 3.5:
        dose = {"value": (3.5 - level) * 100, "unit": "mEq"}
        drug = _outline("MedicationRequest", task.code, route="oral", doseQuantity=dose)
        return [
            Order(drug, lambda write: write.potassium(level), _POTASSIUM, POTASSIUM_CHLORIDE),
            Order(_outline("ServiceRequest", POTASSIUM_TEST), Write.potassium_test, "potassium|k"),
        ]
    if task.kind == 10 and (not latest or latest.instant < YEAR_AGO):
        return [Order(_outline("ServiceRequest", A1C_TEST), Write.a1c_test, _A1C)]
    return []


def basis(task: EhrTask, chart: Chart) -> str:
    """What decides an order, in brackets, to end a reason with."""
    if task.kind not in CONDITIONAL_KINDS:
        return task.basis and f" ({task.basis})"
    code, latest = LABS[task.kind], dig(chart.deciding(task.kind), 0)
    if latest is None:
        return f" (there is no {code}{' in the past 24 hours' if task.kind == 5 else ''})"
    return f" (the latest {code} is {latest.value:g}, at {latest.time})"


def _outline(resource_type: str, code: str, **dosage: Any) -> Written:
    return Written({"resourceType": resource_type, "code": {"code": code}, **dosage})
