"""Serving, generating and exporting charts outside a run, for `medcta fhir`."""

import asyncio
import contextlib
import json
import logging
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from tqdm import tqdm

from medcta.benchmarks.medagentbench.charts import fetch_patient, pages, resources
from medcta.benchmarks.medagentbench.client import FhirClient, open_client
from medcta.benchmarks.medagentbench.connection import fetch_capabilities
from medcta.benchmarks.medagentbench.data import (
    FUNC_FILE,
    GENERATED_TASK_FILE,
    find_task_file,
    load_tasks,
    records_beside,
)
from medcta.benchmarks.medagentbench.own import grader_file
from medcta.benchmarks.medagentbench.published import usual_folder
from medcta.benchmarks.medagentbench.records import ID, MAX_RESOURCES, Resource, identified, load_records
from medcta.benchmarks.medagentbench.server import Server, serve
from medcta.benchmarks.medagentbench.synthetic import complete_records, fresh_tasks
from medcta.benchmarks.medagentbench.tasks import LABS, dig, items
from medcta.errors import InputError, Unscored
from medcta.files import accessing, contents, make_folder, owner_only, read_bytes, write_atomic
from medcta.llms.client import Endpoints
from medcta.parallel import together
from medcta.settings import Url, hide_secrets, naming, refuse_unknown

log = logging.getLogger(__name__)

CHART_TYPES = (
    *("Observation", "Condition", "MedicationRequest", "Procedure", "ServiceRequest", "Encounter"),
    *("AllergyIntolerance", "CarePlan", "DiagnosticReport", "DocumentReference", "FamilyMemberHistory"),
    *("Immunization", "MedicationAdministration", "MedicationStatement"),
)
_PAGE = 1000


def serve_forever(files: Sequence[Path], host: str, port: int, announce: Callable[[str], None]) -> None:
    """Serve exactly what the files hold or, with none, the charts of `--data sample`."""
    records = load_records(files) if files else complete_records(fresh_tasks(0), [], 0)

    async def run() -> None:
        async with serve(server := Server(records), host, port) as base:
            announce(f"Serving {len(records)} resources ({server.about}) at {base}")
            await asyncio.Event().wait()

    asyncio.run(run())


def generate(folder: Path, data: Path | None, seed: int) -> list[Path]:
    """Write tasks and their synthetic charts, as a folder that `--data` reads. Returns the files."""
    source = data and find_task_file(data)
    tasks = load_tasks(source) if source else fresh_tasks(seed)
    given = load_records(records_beside(source)) if source else []
    records = complete_records(tasks, [r for r in given if r["resourceType"] != "Observation"], seed)
    with new_folder(folder) as draft:
        write_atomic(draft / "charts.ndjson", (f"{json.dumps(record)}\n".encode() for record in records))
        write_atomic(draft / GENERATED_TASK_FILE, json.dumps([task.as_entry() for task in tasks], indent=1))
        if source:
            copy_functions(source, draft)
    return sorted(folder.iterdir())


@contextlib.contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yields a draft, which becomes `folder` only if the block ends without an error."""
    with accessing(folder):
        if folder.exists() and any(folder.iterdir()):
            raise InputError(f"{folder}: is not empty; name a new folder")
        make_folder(parent := folder.resolve().parent)
        with tempfile.TemporaryDirectory(
            prefix=".medcta-", dir=folder if folder.exists() else parent
        ) as hidden:
            make_folder(draft := Path(hidden, "draft"))
            yield draft
            if folder.exists():  # it may be the working folder, or have permissions of its own
                for file in sorted(draft.iterdir(), key=lambda file: file.name == GENERATED_TASK_FILE):
                    file.rename(folder / file.name)
            else:
                draft.rename(folder)


def copy_functions(task_file: Path, folder: Path) -> None:
    if (functions := task_file.with_name(FUNC_FILE)).is_file():
        write_atomic(folder / FUNC_FILE, read_bytes(functions))


def export_charts(
    folder: Path,
    base: str,
    data: Path | None = None,
    *,
    headers: Sequence[str] = (),
    patients: Sequence[str] = (),
    types: Sequence[str] = (),
) -> dict[str, int]:
    """Write the tasks, and an NDJSON file for each resource type. Returns how many there are of each."""
    with naming("--fhir-api-base"):
        base = f"{TypeAdapter(Url).validate_python(base).rstrip('/')}/"
    sent = _read_headers(headers)
    tasks = load_tasks(task_file := find_task_file(data or usual_folder()))
    if not (mrns := sorted({task.mrn for task in tasks if task.mrn} | set(patients))):
        raise InputError(f"{task_file}: no task has an eval_MRN; name the patients with --patient")
    if bad := [mrn for mrn in mrns if not re.fullmatch(ID, mrn)]:
        raise InputError(f"--patient: {bad[0]!r} is not an MRN; give each patient a --patient of its own")
    if unnamed := [task.id for task in tasks if not task.mrn and task.kind != 1 and not patients]:
        log.warning("%s has no eval_MRN; if it needs a chart, add its patient with --patient", unnamed[0])
    with new_folder(folder) as draft:
        try:
            counts = asyncio.run(_copy(base, sent, mrns, types, _Files(draft)))
        except Unscored as error:
            raise InputError(f"{error}. Nothing was written") from error
        if "Observation" not in counts and any(task.kind in LABS for task in tasks):
            raise InputError("the tasks need lab results, but no Observation was copied. Nothing was written")
        write_atomic(draft / GENERATED_TASK_FILE, read_bytes(task_file))
        copy_functions(task_file, draft)
        for file in {grader_file(task.grader) for task in tasks if task.grader}:
            if not file.is_absolute() and ".." not in file.parts and (task_file.parent / file).is_file():
                write_atomic(draft / file, read_bytes(task_file.parent / file))
    return counts


def _read_headers(lines: Sequence[str]) -> dict[str, str]:
    headers = {}
    for line in lines:
        if not (match := re.fullmatch(r"\s*([A-Za-z0-9_-]+) *:([ -~]+)", line)):  # not quoted: it holds a key
            raise InputError("--header: write it on one line, as in 'Authorization: Bearer TOKEN'")
        headers[match[1]] = match[2].strip()
    hide_secrets({"headers": headers})
    return headers


class _Files:
    """A folder of NDJSON files, in which each resource is written once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.ids: dict[str, set[str]] = {}

    def add(self, kind: str, found: Sequence[Resource]) -> None:
        # What the embedded server would refuse is better heard of now, while the source is at hand.
        checked = (identified(resource, f"the server's {kind}/{resource.get('id')}") for resource in found)
        if not (new := {r["id"]: r for r in checked if r["id"] not in self.ids.get(kind, ())}):
            return
        self.ids.setdefault(kind, set()).update(new)
        if sum(map(len, self.ids.values())) > MAX_RESOURCES:
            raise InputError(
                f"the charts hold more than {MAX_RESOURCES:,} resources; choose some with --type"
            )
        with open(self._folder / f"{kind}.ndjson", "a", encoding="utf-8", opener=owner_only) as file:
            file.writelines(f"{json.dumps(resource, separators=(',', ':'))}\n" for resource in new.values())


async def _copy(
    base: str, headers: Mapping[str, str], mrns: Sequence[str], types: Sequence[str], files: _Files
) -> dict[str, int]:
    async with open_client(base, Endpoints(), headers) as client:
        statement = await fetch_capabilities(client, "Check --fhir-api-base, and that the server is up")
        kinds = _searchable(statement, types)
        patients = await together(fetch_patient(client, mrn) for mrn in mrns)  # a wrong server fails at once
        files.add("Patient", patients)
        drugs: set[str] = set()
        for patient in tqdm(patients, unit=" patients", disable=None, leave=False):
            charts = await together(_of_patient(client, kind, str(patient.get("id"))) for kind in kinds)
            for kind, found in zip(kinds, charts, strict=True):
                files.add(kind, found)
                drugs.update(*(_ids_of("Medication", r.get("medicationReference")) for r in found))
        for drug in sorted(drugs):  # an order that only refers to its drug would not say which it is
            files.add("Medication", await _search_all(client, "Medication", f"_id={drug}"))
    return {kind: len(ids) for kind, ids in files.ids.items()}


def _searchable(statement: Any, asked: Sequence[str]) -> list[str]:
    """The types to copy, among those that the server says it has."""
    offered = {dig(entry, "type") for rest in items(statement, "rest") for entry in items(rest, "resource")}
    with naming("--type"):
        refuse_unknown(asked, offered or CHART_TYPES, "resource type")
    wanted = dict.fromkeys(asked or CHART_TYPES)
    return [kind for kind in wanted if kind != "Patient" and (kind in offered or not offered)]


async def _of_patient(client: FhirClient, kind: str, patient_id: str) -> list[Resource]:
    found = await _search_all(client, kind, f"patient={patient_id}")
    # Some servers ignore a parameter that they do not know, and would hand over everyone's records.
    return [resource for resource in found if patient_id in _ids_of("Patient", resource)]


async def _search_all(client: FhirClient, kind: str, query: str) -> list[Resource]:
    found: list[Resource] = []
    total = None
    async for page in pages(client, f"{kind}?{query}&_count={_PAGE}"):
        found += [resource for resource in resources(page) if dig(resource, "resourceType") == kind]
        total = page.get("total", total)
    got = len({resource.get("id") or index for index, resource in enumerate(found)})
    if isinstance(total, int) and got < total:
        raise Unscored(f"the server counts {total} results for {kind}?{query}, but its pages hold {got}")
    return found


def _ids_of(kind: str, value: Any) -> set[str]:
    """The ids of the resources of this type that `value` refers to, at any depth."""
    references = (item["reference"] for item in contents([value]) if dig(item, "reference"))
    pattern = re.compile(rf"(?:^|/){kind}/({ID})")
    return {match[1] for reference in references if (match := pattern.search(str(reference)))}
