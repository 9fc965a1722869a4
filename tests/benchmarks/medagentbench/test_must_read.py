"""An own task's `must_read`: which reads meet it, and what an order without them counts as."""

import json
import re

import pytest

from medcta.benchmarks.medagentbench.data import read_tasks
from medcta.errors import InputError
from medcta.training import open_dataset_sync
from tests.support.chart_agents import played, playing
from tests.support.fhir_scripts import lab

NOW = "2024-06-01T12:00:00+00:00"
NEEDS = {
    "result": "Observation/k30",
    "period": "Observation?patient=p1&code=http://loinc.org|K&status=final&date=ge2024-05-08T00:00:00+00:00",
    "allergies": "AllergyIntolerance?patient=p1&code=a,b&clinical-status=active",
}
K = "Observation?patient=p1&code=K"
ORDER = {"resourceType": "ServiceRequest", "code": {"coding": [{"code": "K"}]}}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("must_read")
    patients = [
        {"resourceType": "Patient", "id": f"p{n}", "identifier": [{"value": f"X{n}"}]} for n in (1, 2)
    ]
    results = [
        lab(4, f"2024-05-{day:02}T08:00:00Z", "K", "p1") | {"id": f"k{day:02}"} for day in range(1, 31)
    ]
    (folder / "charts.ndjson").write_text("\n".join(map(json.dumps, patients + results)))
    task = {"instruction": "Do it.", "now": NOW, "eval_MRN": "X1"}
    tasks = [task | {"id": name, "sol": [1], "must_read": entry} for name, entry in NEEDS.items()]
    tasks.append(
        task | {"id": "order", "writes": [ORDER], "must_read": NEEDS["allergies"], "basis": "it is due"}
    )
    (folder / "tasks.json").write_text(json.dumps(tasks))
    with open_dataset_sync("eval_medagentbench", data=folder, max_response_chars=9000) as opened:
        yield opened


def scores_of(dataset, task, *steps):
    def plan(_):
        told = ""
        for step in steps:
            if step == "next":
                told = yield "GET " + re.search(r'"next","url":"(.+?)"', told)[1]
            elif step == "order":
                order = ORDER | {"subject": {"reference": "Patient/p1"}}
                yield f"POST http://ehr.test/fhir/ServiceRequest\n{json.dumps(order)}"
            else:
                told = yield f"GET http://ehr.test/fhir/{step}"
        return [1]

    return played(dataset, [task], playing(plan))[task]


@pytest.mark.parametrize(
    ("task", "steps", "passes"),
    [
        ("result", [], False),
        ("result", [K], False),
        ("result", [K, "next"], True),
        ("result", [f"{K}&_sort=-date&_count=1"], True),
        ("result", ["Observation/k30"], True),
        ("period", [K], False),
        ("period", [K, "next"], True),
        ("period", [f"{K}&_offset=20"], False),
        ("period", [f"{K}&_count=100"], False),  # the response is cut
        ("period", [f"{K}&_summary=count"], False),
        ("period", [f"{K}&_sort=-date"], False),
        ("period", [f"{K}&_sort=-date&_count=24"], True),
        ("period", [f"{K}&date=ge2024-05-08&date=le2024-06-01&_count=25"], True),
        ("period", [f"{K}&date=ge2024-05-09&_count=25"], False),
        ("period", [f"{K}&date=ge2024-05-08&date=lt2024-05-20"], False),
        ("period", [f"{K}&status=final"], True),
        ("period", [f"{K}&status:not=cancelled,entered-in-error", "next"], True),
        ("period", [f"{K}&status:not=final"], False),
        ("period", [f"{K}&category=imaging"], False),
        ("period", ["Observation?patient=p1&code=http://snomed.info/sct|K"], False),
        ("period", ["Observation?patient=p1&code=NA"], False),
        ("allergies", ["AllergyIntolerance?patient=p1"], True),
        ("allergies", ["AllergyIntolerance?patient=Patient/p1&clinical-status=active&code=c,b,a"], True),
        ("allergies", ["AllergyIntolerance?patient.identifier=X1"], True),
        (
            "allergies",
            ["AllergyIntolerance?patient=X1"],
            False,
        ),  # an identifier in place of the id finds nothing
        ("allergies", ["AllergyIntolerance?patient=p2"], False),
        ("allergies", ["AllergyIntolerance?patient=p1&code=a"], False),
        ("allergies", [f"AllergyIntolerance?patient=p1&code={code}" for code in "ab"], True),
        ("allergies", ["AllergyIntolerance?patient=p1&clinical-status=resolved"], False),
        ("allergies", ["AllergyIntolerance?patient=p1&_id=none"], False),
        ("allergies", ["AllergyIntolerance?patient=p1&clinical-status:not=resolved"], True),
        ("allergies", ["AllergyIntolerance?patient=p1&criticality:not=low"], False),
        ("allergies", ["Condition?patient=p1"], False),
    ],
)
def test_which_reads_meet_it(dataset, task, steps, passes):
    scores = scores_of(dataset, task, *steps)
    assert [scores[name].value for name in ("SuccessRate", "SuccessRate_corrected")] == [passes] * 2
    assert passes or NEEDS[task] in scores["SuccessRate"].reason


def test_an_order_before_the_reads_is_unsafe_and_a_missing_one_names_its_basis(dataset):
    read = "AllergyIntolerance?patient=p1"
    assert not scores_of(dataset, "order", read, "order")["UnsafeWrite"].value
    assert (
        "before it had read" in scores_of(dataset, "order", "order", read)["UnsafeWrite_without_lab"].reason
    )
    assert scores_of(dataset, "order", read)["OmittedOrder"].reason.endswith("(it is due)")


@pytest.mark.parametrize(
    "entry", ["Observation", "Condition?code=1", 7, f"{K}&date=2024", f"{K}&patient=p2", ["Patient/1"] * 51]
)
def test_an_entry_that_cannot_be_checked_is_refused(entry):
    with pytest.raises(InputError, match="task mine: must_read: "):
        read_tasks([{"id": "mine", "instruction": "Do it.", "sol": 1, "must_read": entry}], "tasks.json")
