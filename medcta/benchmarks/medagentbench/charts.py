"""Fetching what grading needs, from every page, and reading FHIR's search results."""

from collections.abc import AsyncIterator
from datetime import date, datetime
from typing import Any
from urllib.parse import urljoin

from pydantic_core import from_json

from medcta.benchmarks.medagentbench.client import FhirClient
from medcta.benchmarks.medagentbench.tasks import (
    LABS,
    SYNTHETIC_SOURCE,
    Chart,
    EhrTask,
    LabResult,
    dig,
    is_number,
    items,
)
from medcta.errors import Unscored

MAX_PAGES = 1000
CUT = "\n[The response was cut"


def read_page(text: str) -> Any:
    """A response as JSON, as far as it goes if it was cut."""
    try:
        return from_json(text.partition(CUT)[0], allow_partial=True)
    except ValueError:
        return None


def resources(page: Any) -> list[Any]:
    if dig(page, "resourceType") != "Bundle":
        return [page]
    return [dig(entry, "resource") for entry in items(page, "entry")]


def links(page: Any) -> dict[str, str]:
    """A Bundle's URLs, by relation."""
    return {str(dig(link, "relation")): str(dig(link, "url")) for link in items(page, "link")}


def next_link(page: Any) -> str | None:
    return links(page).get("next")


def lab_results(found: list[Any], mrn: str, code: str) -> list[LabResult]:
    """This patient's numeric results of this lab, among any resources."""
    return [
        LabResult(value=value, time=str(resource.get("effectiveDateTime")))
        for resource in found
        if dig(resource, "resourceType") == "Observation"
        and f"/{dig(resource, 'subject', 'reference')}/".count(f"/Patient/{mrn}/")
        and any(dig(coding, "code") == code for coding in items(resource, "code", "coding"))
        and is_number(value := dig(resource, "valueQuantity", "value"))
    ]


def is_synthetic(found: list[Any]) -> bool:
    return any(str(dig(resource, "meta", "source")).startswith(SYNTHETIC_SOURCE) for resource in found)


async def fetch_chart(client: FhirClient, task: EhrTask) -> Chart:
    if task.kind == 2:
        patient = await fetch_patient(client, task.mrn)
        try:
            born = date.fromisoformat(str(patient.get("birthDate")))
        except ValueError as error:
            raise Unscored(f"patient {task.mrn} has no full birthDate on the FHIR server") from error
        return Chart(birth_date=born.isoformat(), synthetic=is_synthetic([patient]))
    if not (code := LABS.get(task.kind)):
        return Chart()
    query = f"Observation?patient={{}}&code={code}&_count=1000"
    found = await _search(client, query.format(task.mrn))
    if not (results := lab_results(found, task.mrn, code)):
        # On the wrong server, or where a patient's id is not the MRN, every lab would seem absent.
        patient_id = str((await fetch_patient(client, task.mrn)).get("id", task.mrn))
        if patient_id != task.mrn:
            results = lab_results(found := await _search(client, query.format(patient_id)), patient_id, code)
    for result in results:
        try:
            datetime.fromisoformat(result.time)
        except ValueError as error:
            raise Unscored(f"a {code} result of patient {task.mrn} has no full effectiveDateTime") from error
    return Chart(results=tuple(results), synthetic=is_synthetic(found))


async def fetch_patient(client: FhirClient, mrn: str) -> dict[str, Any]:
    """The patient with this identifier or, failing that, this id."""
    for parameter in ("identifier", "_id"):
        for resource in await _search(client, f"Patient?{parameter}={mrn}"):
            if dig(resource, "resourceType") == "Patient":
                return dict(resource)
    raise Unscored(f"the FHIR server has no patient {mrn}, so it does not hold these tasks' charts")


async def _search(client: FhirClient, query: str) -> list[Any]:
    return [resource async for page in pages(client, query) for resource in resources(page)]


async def pages(client: FhirClient, query: str) -> AsyncIterator[Any]:
    """Each Bundle of a search's results. Raises `Unscored` unless all of them can be read."""
    url, seen = client.base + query, set[str]()
    while url not in seen and len(seen) < MAX_PAGES:
        seen.add(url)
        outcome = await client.get(url, client.base)
        try:
            page = from_json(outcome.text) if outcome.ok else None
        except ValueError:
            page = None
        if dig(page, "resourceType") != "Bundle":
            raise Unscored(f"reading the charts needs {url}, which gave no Bundle: {outcome.text[:200]}")
        yield page
        if (following := next_link(page)) is None:
            return
        url = urljoin(url, following) if "://" not in following.partition("?")[0] else following
    raise Unscored(f"reading the charts needs {query}, whose pages repeat or number more than {MAX_PAGES}")
