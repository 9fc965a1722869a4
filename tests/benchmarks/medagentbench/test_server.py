"""The embedded server, the files that it loads, and the generator."""

import asyncio
import json
import signal
import socket
from collections import defaultdict
from pathlib import Path

import pytest
import requests

from medcta.benchmarks.medagentbench.charts import next_link
from medcta.benchmarks.medagentbench.connection import embedded
from medcta.benchmarks.medagentbench.data import load_tasks
from medcta.benchmarks.medagentbench.records import load_records
from medcta.benchmarks.medagentbench.synthetic import (
    SCENARIOS,
    assign_scenarios,
    complete_records,
    fresh_tasks,
)
from medcta.benchmarks.medagentbench.tasks import LABS
from tests.support.fhir_scripts import GLUCOSE_TASK, lab, write_config
from tests.support.runs import start

PATIENT = {"resourceType": "Patient", "id": "X1000001", "identifier": [{"value": "X1000001"}]}


def assert_every_branch(tasks, seed):
    assigned, covered = assign_scenarios(tasks, seed), defaultdict(set)
    for task in tasks:
        if task.kind in LABS:
            covered[task.kind].add(assigned[task.mrn, LABS[task.kind]])
    assert covered == {kind: set(SCENARIOS[code]) for kind, code in LABS.items()}


@pytest.mark.parametrize("seed", range(3))
def test_fresh_charts_cover_every_branch(seed):
    assert_every_branch(fresh_tasks(seed), seed)


def test_charts_for_the_real_tasks_cover_every_branch(reference_data):
    assert_every_branch(load_tasks(reference_data / "medagentbench" / "test_data_v2.json"), 0)


def test_the_seed_decides_the_charts():
    first, again, other = (complete_records(fresh_tasks(0), [], seed) for seed in (1, 1, 2))
    assert first == again != other


def test_pages_hold_twenty_results_out_of_date_order(ward):
    url, pages = f"{ward.base}Observation?code=K&patient={ward.task(9, 'past the first page').mrn}", []
    while url:
        page = json.loads(ward.get(url).text)
        pages.append([entry["resource"]["effectiveDateTime"] for entry in page["entry"]])
        url = next_link(page)
    assert [len(page) for page in pages] == [20, 5]
    assert max(pages[1]) > max(pages[0]) and pages[0] != sorted(pages[0])


@pytest.mark.parametrize(
    "query",
    [
        "Observation?patient_id=1",
        "Observation?_offset=x",
        f"Observation?_offset={10**30}",
        "Observation?date=yesterday",
        "Patient/nobody",
        "Unknown",
        "",
    ],
)
def test_a_bad_query_is_an_error_for_the_agent(ward, query):
    assert ward.get(ward.base + query).text.startswith("HTTP 40")


def test_two_servers_at_once_show_the_same_bytes():
    records = [PATIENT, *({**lab(n, "2023-01-01T00:00:00Z"), "id": str(n)} for n in range(21))]
    queries = ["metadata", "Observation", "Patient/X1000001/$everything", "Patient/X1000001/_history", "No"]

    async def read(connection):
        return [(await connection.client.get(connection.shown + q, connection.shown)).text for q in queries]

    async def compare():
        async with embedded(records, 0) as one, embedded(records, 0) as two:
            assert await read(one) == await read(two)

    asyncio.run(compare())


def test_serve_loads_its_files_first_and_is_read_only(medcta):
    entries = [
        {"fullUrl": "urn:uuid:1", "resource": PATIENT},
        {"resource": lab(88, "2023-01-01T00:00:00Z") | {"subject": {"reference": "urn:uuid:1"}}},
    ]
    Path("bundle.json").write_text(json.dumps({"resourceType": "Bundle", "entry": entries}, indent=1))
    generated = lab(99, "2023-02-01T00:00:00Z") | {"meta": {"source": "#medcta-synthetic"}}
    Path("more.ndjson").write_bytes(f"\ufeff{json.dumps(generated)}\r\n\r\n".encode())
    with start("fhir", "serve", "--port", 0, "bundle.json", "more.ndjson") as process:
        try:
            base = process.stdout.readline().split()[-1]
            assert base.startswith("http://127.0.0.1:") and base.endswith("/fhir/")
            assert requests.get(f"{base}Observation?patient=X1000001").json()["total"] == 2
            assert requests.post(f"{base}Patient", json=PATIENT).status_code == 405
            run = medcta("run", write_config([GLUCOSE_TASK]), "--fhir-api-base", base)
            assert run.status == 0 and "synthetic charts" in " ".join(run.out.split())
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.wait() == 130


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([json.dumps(PATIENT), "{"], "a.ndjson: line 2: not valid JSON"),
        (['{"id": "1"}'], "line 1: is not a FHIR resource"),
        (
            [json.dumps(PATIENT), json.dumps(PATIENT | {"gender": "male"})],
            "line 2: Patient/X1000001 was given",
        ),
        (['{"resourceType": "Patent", "id": "1"}'], "Patent is not a FHIR R4 resource type"),
        (['{"resourceType": "Patient", "id": "a b"}'], "Patient/a b: is not valid FHIR"),
        ([json.dumps(PATIENT | {"birthDate": "3/25/1960"})], "line 1: birthDate is '3/25/1960'"),
        ([json.dumps(lab("2.0", "2023-11-13"))], "line 1: valueQuantity.value is '2.0'"),
        ([json.dumps(lab(2, "2023-11-13 03:15:00+00:00"))], "line 1: effectiveDateTime is"),
        (
            [json.dumps(lab(2, "2023") | {"subject": {"reference": "X1"}})],
            "line 1: subject.reference is 'X1'",
        ),
        ([], "no FHIR resource"),
    ],
)
def test_serve_refuses_a_bad_file(medcta, lines, message):
    Path("a.ndjson").write_text("\n".join(lines))
    finished = medcta("fhir", "serve", "a.ndjson")
    assert finished.status == 2 and message in finished.err


def test_serve_names_a_port_that_is_taken(medcta):
    Path("a.ndjson").write_text(json.dumps(PATIENT))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        finished = medcta("fhir", "serve", "--port", port := taken.getsockname()[1], "a.ndjson")
    assert finished.status == 2 and f"port {port}" in finished.err


def test_generate_writes_what_a_run_would_make(medcta):
    assert medcta("fhir", "generate", "out", "--seed", 3).status == 0
    assert load_tasks(Path("out/tasks.json")) == fresh_tasks(3)
    assert load_records([Path("out/charts.ndjson")]) == complete_records(fresh_tasks(3), [], 3)
    assert "is not empty" in medcta("fhir", "generate", "out").err
