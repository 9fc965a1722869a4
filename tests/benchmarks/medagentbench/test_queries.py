"""What the embedded server makes of queries as models write them, and of a user's own records."""

import asyncio
import json
import random
from pathlib import Path

import pytest

from medcta.benchmarks.medagentbench.connection import embedded
from medcta.benchmarks.medagentbench.parameters import parameter_table
from medcta.benchmarks.medagentbench.records import load_records
from medcta.benchmarks.medagentbench.searches import elements_of
from medcta.benchmarks.medagentbench.server import describe_records
from medcta.errors import InputError
from medcta.files import digest
from tests.support.fhir_scripts import lab
from tests.support.hapi_pages import over

PATIENT = {
    "resourceType": "Patient",
    "id": "X1000001",
    "identifier": [{"value": "X1000001"}],
    "name": [{"family": "Dovazi", "given": ["Rumé"]}],
    "birthDate": "1960-03-25",
    "address": [{"state": "VT"}],
}
TIMES = {
    "20": ("2023-11-12T10:15:00+00:00", "2024-01-01T00:00:00Z"),
    "10": ("2023-11-12T10:14:59+00:00", "2024-03-01T00:00:00Z"),
    "9": ("2023-11-12T23:00:00-08:00", "2024-02-01T00:00:00Z"),
    "100": ("2023-11-13T09:00:00+00:00", "2023-12-01T00:00:00Z"),
}
LABS = [
    lab(int(n), at, "MG") | {"id": n, "meta": {"lastUpdated": edited}} for n, (at, edited) in TIMES.items()
]
EVERY = "9 10 20 100"
ANSWERS = {
    "": EVERY,
    "date=ge2023-11-12T10:15:00+00:00": "9 20 100",
    "date=ge2023-11-12T10:15:00%2B00:00": "9 20 100",
    "date=ge2023-11-12T10:15:00 00:00": "9 20 100",
    "date=gt2023-11-12T10:15:00+00:00&date=le2023-11-13T10:15:00+00:00": "9 100",
    "date=ge2023-11-12T19:15:00.000+09:00": "9 20 100",
    "date=ge2023-11-12T10:15+00:00": "9 20 100",
    "date=ge2023-11-12T10:15:00": "9 20 100",
    "date=ge2023-11-12T10:15:00Z.": "9 20 100",
    "date=>=2023-11-12T10:15:00Z": "9 20 100",
    "date=>2023-11-12T10:15:00Z&date=<2023-11-13T08:00:00Z": "9",
    "date=<=2023-11-12T10:15:00Z": "10 20",
    "date==2023-11-13": "100",
    "date=2023-11-12": "9 10 20",
    "date=ge2023-11-13": "100",
    "date=le2023-11-12": "9 10 20",
    "date=ne2023-11-12": "100",
    "date=2023-11": EVERY,
    "date=ge%25today": "100",
    "date=": EVERY,
    "date:missing=false": EVERY,
    "_sort=-date&_count=2": "100 9",
    "_sort:desc=date&_count=1": "100",
    "_sort:asc=date": "10 20 9 100",
    "_sort=-_lastUpdated": "10 9 20 100",
    "_sort=code,-value-quantity": "100 20 10 9",
    "_count=0": "",
    "_count=100000&_total=accurate&_pretty=true&_summary=false": EVERY,
    "_limit=1&_order=desc&_lastN=1&_since=2024": EVERY,
    "code=K,MG": EVERY,
    "code=|MG": EVERY,
    "code=19123-9": "",
    "value-quantity=<20": "9 10",
    "value-quantity=1e1": "9 10",
    "value-quantity=ne10.0": "9 20 100",
    "value-quantity=9,ge100": "9 100",
    "code:not=K": EVERY,
    "code:text=%25": "",
    "patient.family=%25": "",
    "patient.family:contains=_": "",
    "patient.family:contains=ova": EVERY,
    "patient.family:exact=dovazi": "",
    "patient.deceased=false": EVERY,
    "_id:not=9,10": "20 100",
    "_count=1&_include=Observation:patient": "9 X1000001",
    "subject=Patient/X1000001": EVERY,
    "subject:Patient=X1000001": EVERY,
    "patient.identifier=X1000001&patient.birthdate=>=1960-01-01T00:00:00+00:00": EVERY,
    **dict.fromkeys(
        (
            "date=2023-11-12T10:15:00Z,2023-11-13T10:15:00Z",
            "date=ge2023-11-12&date=gt2023-11-11",
            "date=2023-11-12&date=2023-11-13",
            "date=ap2023-11-12",
            "date=gte2023-11-12",
            "date=latest",
            "date=2023-11-12T10:15:00+00:00/2023-11-13T10:15:00+00:00",
            "date=ge2023-11-12T10:15:00+0000",
            "date=11/12/2023",
            "_sort=-effectiveDateTime",
            "_count=all",
            "sort=-date",
            "patient=",
            "patient:identifier=X1000001",
            "_text=magnesium",
            *(f"code:{modifier}=MG" for modifier in ("below", "above", "in", "exact", "contains", "of-type")),
            *(f"{name}:not=2023" for name in ("date", "value-quantity", "subject", "patient.family")),
            *("code:missing=maybe", "code=MG,", "code=|", "_id:missing=true", "patient.family:below=D"),
            *("patient.family=,", "patient.family=%20", "subject:Nobody=X1000001", "_profile:below=http://a"),
            *(
                "value-quantity=9|http://unitsofmeasure.org|mg",
                "value-quantity=nan",
                "patient.phonetic=Dovasi",
            ),
            *("status=http://hl7.org/fhir/observation-status|final", "subject=Patient/X1000001/_history/2"),
            *("subject=http://elsewhere.test/Patient/X1000001", "patient._has:Observation:patient:code:in=a"),
            *("_count=-1", "_offset=-1", "_sort:up=date", "_total=all", "_summary=yes", "_elements=colour"),
            *("_elements=code.coding", "_elements=code&_summary=true", "_list=1", "_contained=true"),
            *("_include=Observation:code", "_include=Patient:link", "_include:recurse=*", "_revinclude=*"),
        ),
        "HTTP 400",
    ),
}


def test_queries_are_answered_or_refused_as_by_hapi():
    async def ask(connection, query):
        outcome = await connection.client.get(connection.shown + query, connection.shown)
        if not outcome.ok:
            return outcome.text[:8]
        return " ".join(entry["resource"]["id"] for entry in json.loads(outcome.text).get("entry", []))

    async def ask_all():
        async with embedded([PATIENT, *LABS], 0) as connection:
            assert {q: await ask(connection, f"Observation?patient=X1000001&{q}") for q in ANSWERS} == ANSWERS
            for path in ("Observation/_search?patient=Patient/X1000001", "Patient/X1000001/Observation"):
                assert await ask(connection, path) == EVERY
            for query in (
                "name=rume&name=Dova&birthdate=1960-03-25",
                "address-state=VT&gender=",
                "_id=X1000001",
            ):
                assert await ask(connection, f"Patient?{query}") == "X1000001"

    asyncio.run(ask_all())


def test_a_part_of_a_resource_has_what_the_standard_says():
    search = over([LABS[0] | {"status": "final", "note": [{"text": "n"}], "text": {"div": "t"}}])
    always = {"resourceType", "id", "meta", "status", "code"}
    for query, more in (
        (("_summary", "true"), "subject effectiveDateTime valueQuantity"),
        (("_summary", "text"), "text"),
        (("_summary", "data"), "subject effectiveDateTime valueQuantity note"),
        (("_elements", "value,effective"), "effectiveDateTime valueQuantity"),
        (("_elements", "valueQuantity"), "valueQuantity"),
    ):
        searched = search(["Observation"], [query])[1]["entry"][0]["resource"]
        assert searched == search(["Observation", "20"], [query])[1]
        assert (
            set(searched) == always | set(more.split()) and searched["meta"]["tag"][0]["code"] == "SUBSETTED"
        )


def test_a_parameter_that_only_a_search_reads_is_refused_elsewhere():
    search = over([PATIENT, *LABS])
    for path, query in (
        ("Patient/X1000001/$everything", ("_type", "Condition")),
        ("Patient/X1000001/$everything", ("start", "2024-01-01")),
        ("Observation/_history", ("_at", "2020")),
        ("Patient/X1000001", ("family", "Other")),
        ("Patient", ("_format", "xml")),
    ):
        assert [search(path.split("/"), given)[0] for given in ([], [query])] == [200, 400]


def test_a_value_of_another_type_is_refused():
    search = over([PATIENT | {"active": True}, *LABS])
    for kind, key, right, wrong in (
        ("Patient", "active", "true", "yes"),
        ("Patient", "active:not", "false", "1"),
        ("Patient", "deceased", "false", "2020-01-01"),
        ("Patient", "birthdate", "1960-03-25", "03/25/1960"),
        ("Patient", "_id", "X1000001", "Patient/X1000001"),
        ("Observation", "patient", "X1000001", "Rume Dovazi"),
        ("Observation", "patient.active", "true", "true,maybe"),
        ("Observation", "value-quantity", "gt1", "high"),
    ):
        assert search([kind], [(key, right)])[1]["total"] and search([kind], [(key, wrong)])[0] == 400, key


def test_a_date_of_death_and_times_in_other_zones():
    times = {"a": "2024-01-01T09:00:00+09:00", "b": "2024-01-01T01:00:00Z"}
    patients = [
        {"resourceType": "Patient", "id": name, "meta": {"lastUpdated": at}} for name, at in times.items()
    ]
    search = over([patients[0] | {"deceasedDateTime": "2020-01-01"}, patients[1]])
    assert [found(search, "Patient", deceased=value) for value in ("true", "false")] == [["a"], ["b"]]
    assert search(["Patient"], [("_sort", "-_lastUpdated")])[1]["entry"][0]["resource"]["id"] == "b"


def found(search, kind, **query):
    status, page = search([kind], [(name.replace("_", "-"), value) for name, value in query.items()])
    assert status == 200, page
    return [entry["resource"]["id"] for entry in page.get("entry", [])]


@pytest.mark.parametrize("patients", [1, 5])
def test_a_short_sorted_page_holds_the_true_first_results(patients):
    rng = random.Random(patients)
    labs = [
        lab(n, f"2023-01-01T{minute // 60:02}:{minute % 60:02}:00Z", mrn=f"X{n % patients}") | {"id": str(n)}
        for n, minute in enumerate(rng.sample(range(1440), 45 * patients))
    ]
    search = over(labs)
    oldest_first = [r["id"] for r in sorted(labs[::patients], key=lambda r: r["effectiveDateTime"])]
    for count in (1, 5, 20):
        for order, wanted in (("date", oldest_first), ("-date", oldest_first[::-1])):
            query = [("patient", "X0"), ("code", "GLU"), ("_sort", order), ("_count", str(count))]
            assert [e["resource"]["id"] for e in search(["Observation"], query)[1]["entry"]] == wanted[:count]


def test_a_folder_of_a_users_bundles_is_searched_by_its_own_types_and_codes():
    me, coded = {"reference": "urn:uuid:p"}, lambda code: {"coding": [{"system": "urn:own", "code": code}]}
    chart = [
        {"resourceType": "Patient", "id": "p"},
        {"resourceType": "Observation", "id": "o", "subject": me, "code": coded("2160-0")},
        {"resourceType": "AllergyIntolerance", "id": "a", "patient": me, "code": coded("nuts")},
        {"resourceType": "Goal", "id": "g", "subject": me, "lifecycleStatus": "active"},
        {"resourceType": "Encounter", "id": "e", "subject": me, "period": {"start": "2020-05-01T10:00:00Z"}},
    ]
    entries = [{"fullUrl": f"urn:uuid:{resource['id']}", "resource": resource} for resource in chart]
    Path("own").mkdir()
    Path("own/p.json").write_text(json.dumps({"resourceType": "Bundle", "entry": entries}))
    history = {"resourceType": "FamilyMemberHistory", "id": "f", "patient": me, "relationship": coded("MTH")}
    Path("own/later.JSON").write_text(json.dumps(history))
    search = over(load_records([Path("own")]))
    assert found(search, "Observation", patient="p", code="urn:own|2160-0") == ["o"]
    assert found(search, "Observation", patient="p", code="CR") == []
    assert found(search, "AllergyIntolerance", patient="p", code="nuts") == ["a"]
    assert found(search, "Goal", patient="p", lifecycle_status="active") == ["g"]
    assert found(search, "FamilyMemberHistory", patient="p", relationship="MTH") == ["f"]
    assert found(search, "Encounter", patient="p", date="ge2021-01-01") == ["e"]
    with pytest.raises(InputError, match="FamilyMemberHistory/f: refers to its patient by a urn"):
        load_records([Path("own/later.JSON")])


def test_every_search_parameter_names_elements_that_fhir_has():
    for kind, parameters in parameter_table().items():
        elements = {path.split(".")[0] for parameter in parameters.values() for path in parameter.paths}
        assert elements <= set(elements_of(kind)), kind


def test_the_charts_label_is_that_of_stored_runs():
    for records in ([PATIENT, *LABS], LABS * 600):
        assert describe_records(records) == f"charts from files {digest(records)[:6]}"
