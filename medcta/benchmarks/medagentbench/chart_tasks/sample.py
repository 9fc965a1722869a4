"""The charts of `medcta fhir tasks sample`: synthetic, a little untidy, and fit for the example protocols."""

import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from medcta.benchmarks.medagentbench.records import Resource
from medcta.benchmarks.medagentbench.synthetic import invent_birth_date
from medcta.benchmarks.medagentbench.tasks import LOINC, RXNORM, SNOMED, SYNTHETIC_SOURCE

_PATIENTS = 60
_VITAL_SIGNS = {  # the name, the unit, the range, and the decimal places
    "29463-7": ("weight", "kg", 48, 110, 1),
    "72514-3": ("pain score", "{score}", 0, 7, None),
    "8480-6": ("systolic blood pressure", "mm[Hg]", 104, 165, None),
}
_LABS = {
    "2160-0": ("creatinine", "mg/dL", 0.6, 2.4, 2),
    "6298-4": ("potassium", "mmol/L", 3.3, 5.3, 1),
    "4548-4": ("HbA1c", "%", 4.9, 9.8, 1),
    "2093-3": ("total cholesterol", "mg/dL", 140, 280, None),
    "18262-6": ("LDL cholesterol", "mg/dL", 60, 170, None),
    "718-7": ("haemoglobin", "g/dL", 9.5, 16.5, 1),
}
_PROBLEMS = (
    ("AllergyIntolerance", RXNORM, "5640", "ibuprofen"),
    ("AllergyIntolerance", SNOMED, "418689008", "allergy to grass pollen"),
    ("Condition", SNOMED, "88805009", "chronic congestive heart failure"),
    ("Condition", SNOMED, "10509002", "acute bronchitis"),
    ("MedicationRequest", RXNORM, "855332", "warfarin sodium 5 mg tablet"),
    ("MedicationRequest", RXNORM, "316049", "hydrochlorothiazide 25 mg"),
)


def sample_records() -> list[Resource]:
    """Always the same, so that tasks from two seeds agree about a patient."""
    rng, records = random.Random(0), list[Resource]()
    for patient in (f"P{number}" for number in range(101, 101 + _PATIENTS)):
        person = {"gender": rng.choice(["female", "male"]), "birthDate": invent_birth_date(rng)}
        records.append(
            {"resourceType": "Patient", "id": patient, "identifier": [{"value": patient}]} | person
        )
        minutes = rng.sample(range(5 * 365 * 24 * 60), rng.choice([4, 6, 8, 12, 28]))
        visits = [datetime(2019, 1, 1, tzinfo=UTC) + timedelta(minutes=minute) for minute in minutes]
        chart = [*_results(visits, rng), *_problems(visits, rng)]
        for number, record in enumerate(chart, 1):
            whose = "patient" if record["resourceType"] == "AllergyIntolerance" else "subject"
            records.append(record | {"id": f"{patient}-{number}", whose: {"reference": f"Patient/{patient}"}})
    return [record | {"meta": {"source": SYNTHETIC_SOURCE}} for record in records]


def _results(visits: list[datetime], rng: random.Random) -> Iterator[Resource]:
    for code, (name, unit, low, high, places) in (_VITAL_SIGNS | _LABS).items():
        usual = rng.uniform(low, high)
        for visit in visits if code in _VITAL_SIGNS else rng.sample(visits, len(visits) // 2):
            value = rng.gauss(usual, 2) if unit == "kg" else (usual + 2 * rng.uniform(low, high)) / 3
            quantity = {"value": round(value, places), "unit": unit}
            if unit == "kg" and rng.random() < 0.15:
                quantity = {"value": round(value / 0.45359237, 1), "unit": "lb"}
            part: Resource = {"code": _concept(LOINC, code, name), "valueQuantity": quantity}
            if code == "8480-6":
                part = {"code": _concept(LOINC, "85354-9", "blood pressure"), "component": [part]}
            yield {
                "resourceType": "Observation",
                "status": "entered-in-error" if rng.random() < 0.03 else "final",
                "category": [{"coding": [{"code": "vital-signs" if code in _VITAL_SIGNS else "laboratory"}]}],
                "effectiveDateTime": visit.date().isoformat() if rng.random() < 0.02 else visit.isoformat(),
            } | part


def _problems(visits: list[datetime], rng: random.Random) -> Iterator[Resource]:
    for kind, *coding in _PROBLEMS:
        if rng.random() > 0.25:
            continue
        start, end = (visit.isoformat() for visit in sorted(rng.sample(visits, 2)))
        record: Resource = {"code": _concept(*coding), "recordedDate": start}
        if kind == "MedicationRequest":
            record = {"medicationCodeableConcept": _concept(*coding), "authoredOn": start}
            record |= {"status": "active", "intent": "order"}
        elif kind == "Condition" and rng.random() < 0.4:
            record |= {"clinicalStatus": {"coding": [{"code": "resolved"}]}, "abatementDateTime": end}
        else:
            record |= {"clinicalStatus": {"coding": [{"code": "active"}]}}
        yield {"resourceType": kind} | record


def _concept(system: str, code: str, name: str) -> dict[str, Any]:
    return {"coding": [{"system": system, "code": code, "display": name}]}
