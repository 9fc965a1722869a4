"""What `medcta fhir tasks` makes of untidy charts and of bad input."""

import itertools
import json
import random
import re
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import pytest

from medcta.benchmarks.medagentbench.chart_tasks.history import Doubt, History, Period
from medcta.benchmarks.medagentbench.chart_tasks.making import make_tasks
from medcta.benchmarks.medagentbench.chart_tasks.sample import sample_records
from medcta.errors import InputError
from tests.support.docs import write_examples
from tests.support.fhir_scripts import lab
from tests.support.runs import ROOT

NOW = datetime(2024, 6, 1, 12, tzinfo=UTC)
PATIENT = {"resourceType": "Patient", "id": "p1"}
DRUG = """[[drug]]
name = "a"
code = "1"
route = "oral"
unit = "mg"
result = { name = "b", code = "2", unit = "kg", days = 1 }
"""


def weight(value=70, time="2024-05-20T08:00:00Z", unit="kg", patient="p1", **fields):
    record = lab(value, time, "W", patient) | {
        "id": re.sub("[:+]", ".", f"{patient}-{time}"),
        "status": "final",
    }
    record["valueQuantity"]["unit"] = unit
    return {name: value for name, value in (record | fields).items() if value is not None}


def write_records(records):
    Path("charts.ndjson").write_text("\n".join(map(json.dumps, records)))
    return Path("charts.ndjson")


@pytest.mark.parametrize(
    ("newer", "expected"),
    [
        (weight(), 70),
        (weight(time="2024-06-01T12:01:00Z"), 60),
        (weight(time="2024-05-20"), 70),
        (weight(154.324, unit="lb"), 70),
        (weight(70000, unit="g"), 70),
        (weight(status="entered-in-error"), 60),
        (weight(valueQuantity=None, dataAbsentReason={"text": "refused"}), 60),
        (weight(code={"coding": [{"code": "panel"}]}, valueQuantity=None, component=[weight()]), 70),
        (weight(valueQuantity={"unit": "kg"}), 60),
        (weight(unit="kg{dry}"), "unit cannot be converted"),
        (weight(unit="mmol"), "unit cannot be converted"),
        (weight(unit=""), "unit cannot be converted"),
        (weight(valueQuantity={"value": 70, "unit": "kg", "comparator": ">"}), "no plain number"),
        (weight(valueQuantity=None, valueString="heavy"), "no plain number"),
        (weight(status="preliminary"), "not final"),
        (weight(issued="2024-06-02T08:00:00Z"), "not have been issued"),
        (weight(status="corrected"), "not have been issued"),
        (weight(time="2024-06-01"), "not have been issued"),
        (weight(time="2024-05-10T10:00:00+02:00"), "same time"),
        (weight(time="2024-05-10"), "same time"),
        (weight(time="2024-05"), "no full date"),
        (weight(time=None), "no full date"),
    ],
)
def test_the_latest_result_is_certain_or_in_doubt(newer, expected):
    history = History(PATIENT, [newer, weight(60, "2024-05-10T08:00:00Z")], {})
    try:
        found = round(history.latest("W", Period(NOW, 30)).value("kg").number, 2)
    except Doubt as doubt:
        assert str(expected) in str(doubt)
    else:
        assert found == expected


@pytest.mark.parametrize(
    ("status", "fields", "expected"),
    [
        ("active", {}, True),
        ("active", {"recordedDate": "2024-07-01"}, False),
        ("resolved", {"abatementDateTime": "2024-07-01"}, True),
        ("resolved", {"abatementDateTime": "2024-05-01"}, False),
        ("active", {"code": {"coding": [{"code": "other"}]}}, False),
        ("resolved", {}, "may or may not"),
        ("active", {"verificationStatus": {"coding": [{"code": "refuted"}]}}, "may or may not"),
        ("active", {"code": {"text": "heart failure"}}, "no code"),
        ("active", {"recordedDate": None}, "no date"),
    ],
)
def test_a_condition_is_in_force_or_not_or_in_doubt(status, fields, expected):
    condition = {"resourceType": "Condition", "id": "c", "code": {"coding": [{"code": "HF"}]}}
    condition |= {"recordedDate": "2020-01-01", "clinicalStatus": {"coding": [{"code": status}]}}
    try:
        found = bool(History(PATIENT, [condition | fields], {}).active("Condition", ["HF"], NOW))
    except Doubt as doubt:
        assert str(expected) in str(doubt)
    else:
        assert found is expected


@pytest.mark.parametrize("reference", ["Medication/m", "#m"])
def test_an_order_that_refers_to_its_drug_is_in_doubt_only_for_that_drug(reference):
    drug = {"resourceType": "Medication", "id": "m", "code": {"coding": [{"code": "warfarin"}]}}
    order = {"resourceType": "MedicationRequest", "id": "o", "status": "active", "authoredOn": "2020-01-01"}
    order |= {"medicationReference": {"reference": reference}, "contained": [drug] * (reference == "#m")}
    history = History(PATIENT, [order], {"Medication/m": drug} if reference != "#m" else {})
    assert history.active("MedicationRequest", ["naproxen"], NOW) is None
    with pytest.raises(Doubt, match="no code of its own"):
        history.active("MedicationRequest", ["warfarin"], NOW)


def ward(times=("2024-05-10T08:00:00Z", "2024-05-20T08:00:00Z")):
    """Twenty patients, each with an MRN and a weight at each of these times."""
    patients = [PATIENT | {"id": f"p{n}", "identifier": [{"value": f"M{n}"}]} for n in range(20)]
    pairs = enumerate(itertools.product(patients, times))
    return patients + [weight(50 + n, time, patient=p["id"], id=f"w{n}") for n, (p, time) in pairs]


def tasks_from(records):
    made = make_tasks(write_records(records), Path("out"), 200, 0, None)
    return [task for file in Path("out").glob("*/tasks.json") for task in json.loads(file.read_text())], made


def test_no_task_is_set_long_after_the_last_result_of_the_charts():
    tasks, _ = tasks_from(ward())
    assert "2024-05-20" < max(task["now"] for task in tasks) < "2024-05-22"


def test_no_mean_rests_on_a_result_that_may_be_a_copy():
    records = ward()
    tasks, _ = tasks_from(records + [record | {"id": f"copy-{record['id']}"} for record in records[20::2]])
    assert tasks and not any("the mean" in task["instruction"] for task in tasks)


def test_no_change_rests_on_a_first_result_that_may_not_be_the_first():
    times = ["2024-05-10T08:00:00Z", "2024-05-10T09:00:00Z", "2024-05-10", "2024-05-20T08:00:00Z"]
    tasks, _ = tasks_from(ward(times))
    assert tasks and not any("the change" in task["instruction"] for task in tasks)


def test_one_person_with_two_records_and_a_chart_with_a_stray_allergy_get_no_task():
    records = ward()
    records[1]["identifier"] = records[0]["identifier"]
    records.append({"resourceType": "AllergyIntolerance", "patient": {"identifier": {"value": "M2"}}})
    tasks, made = tasks_from(records)
    assert {task["eval_MRN"] for task in tasks} == {f"p{n}" for n in range(3, 20)}
    assert made.passed_over["a record has no reference to a Patient in the files"] == 1


def test_a_code_that_means_two_things_is_not_asked_about():
    records = ward()
    for record, system, name in zip(records[-2:], "ab", ("weight", "weight of a parcel"), strict=True):
        record["code"] = {"coding": [{"system": system, "code": "W", "display": name}]}
    with pytest.raises(InputError, match="a code has different names in two systems"):
        tasks_from(records)


def test_an_id_that_a_run_would_refuse_is_refused_at_once():
    with pytest.raises(InputError, match="an id has up to 64"):
        tasks_from([*ward(), weight(id="e" * 65)])


def test_fields_of_any_shape_end_in_tasks_or_a_message():
    rng, junk = random.Random(0), [None, "", "x", 7, 1e308, True, [], [None], ["x"], {}, {"coding": 7}, [{}]]
    records = json.loads(json.dumps([r for r in sample_records() if r["id"] < "P116"]))
    for record in rng.sample(records, len(records) // 3) + [r for r in records if "-" not in r["id"]][:5]:
        holder = record
        while isinstance(inner := holder[key := rng.choice([*holder])], dict | list) and rng.random() < 0.7:
            holder = inner[0] if isinstance(inner, list) else inner
        if key not in ("resourceType", "id", "birthDate", "value", "effectiveDateTime", "reference"):
            holder[key] = rng.choice(junk)
    records = [record | {"meta": {}} for record in records]  # any other shape of it is refused
    made = make_tasks(write_records(records), Path("out"), 50, 0, None)
    assert sum(kinds.total() for kinds in made.kinds.values()) == 50


def test_charts_that_repeat_one_value_give_few_tasks_with_that_answer(medcta):
    patients = [PATIENT | {"id": f"p{n}"} for n in range(40)]
    results = [weight(70, f"2024-05-{day}T08:00:00Z", patient=p["id"]) for p in patients for day in (10, 20)]
    run = medcta("fhir", "tasks", write_records(patients + results), "--out", "out", "--tasks", 300)
    assert "No task for HbA1c" in run.out, run.err
    assert "so they forbid no order: 300913006, " in run.out and "6298-4" in run.out
    tasks = json.loads(Path("out/train/tasks.json").read_text())
    assert max(Counter(str(task["sol"]) for task in tasks if "sol" in task).values()) <= len(tasks) / 10
    assert not any(task.get("synthetic") for task in tasks)


def test_the_protocols_of_the_docs_give_tasks():
    write_examples(ROOT / "docs/chart-tasks.md")
    made = make_tasks(None, Path("out"), 20, 0, Path("protocols.toml"))
    assert not made.unused and {"overdue", "contraindication"} <= made.kinds["train"].keys()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no"),
        ('{"drug": []}', "not valid TOML"),
        ('[[tests]]\nname = "a"', "did you mean 'test'"),
        ('[[test]]\nname = "a"\ncode = "1,2"\ndays = 3', r"test\[0\].code"),
        (DRUG, r"drug\[0\].doses: is missing"),
        (DRUG + "doses = [{ dose = 1 }]", "give at_least, below or both"),
        (DRUG + "doses = [{ below = 5, dose = 1 }, { at_least = 4, dose = 2 }]", "overlap"),
        (DRUG + "doses = [{ below = 5, dose = 1 }]\nper_kg = true", "round_to"),
        (DRUG + 'doses = [{ below = 5, dose = 1 }]\nunless.allergies = ["1"]', "did you mean 'allergy'"),
    ],
)
def test_a_bad_protocol_is_refused_with_its_field(text, message):
    Path("mine.toml").write_text(text)
    with pytest.raises(InputError, match=rf"mine\.toml: .*{message}"):
        make_tasks(None, Path("out"), 20, 0, Path("mine.toml"))


def test_too_few_patients_are_refused_and_nothing_is_written(medcta):
    twin = PATIENT | {"id": "p2", "link": [{"other": {"reference": "Patient/p3"}}]}
    records = [PATIENT, twin, PATIENT | {"id": "p3"}, *(weight(patient=f"p{n}") for n in (1, 2, 3))]
    run = medcta("fhir", "tasks", write_records(records), "--out", "out")
    assert run.status and "need two patients" in run.err and not Path("out").exists()
