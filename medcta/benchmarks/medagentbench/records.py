"""Reading FHIR resources from NDJSON files and bundles."""

import contextlib
import gc
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from jiter import from_json

from medcta.benchmarks.medagentbench.tasks import dig, is_number, items
from medcta.errors import InputError
from medcta.files import (
    MAX_DEPTH,
    MAX_FILE_BYTES,
    accessing,
    contents,
    digest,
    parse_json,
    read_text,
    too_deep,
)

Resource = dict[str, Any]
MAX_RESOURCES = 2_000_000
ID = "[A-Za-z0-9.-]{1,64}"
"""A pattern for the ids that FHIR allows."""
_REFERENCE = re.compile(rf"(?:^|/)([A-Z][A-Za-z]+/{ID})(?:/_history/[^/]+)?$")
_DATE = r"\d{4}(-\d\d(-\d\d%s)?)?"
_TIME = r"(T\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d))?"


def values_at(value: Any, path: str) -> list[Any]:
    """Every value at a path such as `code.coding.code`, through lists at any step."""
    found = [value]
    for step in path.split("."):
        parents, found = found, []
        for parent in parents:
            if isinstance(parent, dict) and (child := parent.get(step)) is not None:
                found += child if isinstance(child, list) else [child]
    return found


def referred(reference: Any) -> str | None:
    """The `TYPE/ID` that a reference names, without a server's address or a version."""
    match = _REFERENCE.search(reference) if isinstance(reference, str) else None
    return match[1] if match else None


def _like(pattern: str) -> Callable[[Any], object]:
    fits = re.compile(pattern).fullmatch
    return lambda value: isinstance(value, str) and fits(value)


# The server would store any other form, and then leave it out of searches or the answer key.
_GRADED_FIELDS: dict[str, dict[str, tuple[Callable[[Any], object], str]]] = {
    "Patient": {"birthDate": (_like(_DATE % ""), "a date such as 1960-03-25")},
    "Observation": {
        "valueQuantity.value": (is_number, "a number, without quotes"),
        "effectiveDateTime": (_like(_DATE % _TIME), "a time such as 2023-11-13T03:15:00+00:00"),
        "subject.reference": (_like(r"urn:.+|.+/.+"), "a reference such as Patient/S0000001"),
    },
}


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """JSON has no cycles, and looking for them as the records pile up doubles the time to read them."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_without_collection()
def load_records(paths: Iterable[Path]) -> list[Resource]:
    """Every resource of these files and folders. A `.json` file holds one value, and any other one a line."""
    found: dict[tuple[str, str], Resource] = {}
    for path in [file for given in paths for file in _files(given)]:
        empty = True
        for where, value in _values(path):
            for resource in _unpack(value, where):
                empty = False
                key = resource["resourceType"], resource["id"]
                if found.setdefault(key, resource) != resource:
                    raise InputError(f"{where}: {'/'.join(key)} was given before, with other content")
                if len(found) > MAX_RESOURCES:
                    raise InputError(f"{where}: the limit is {MAX_RESOURCES:,} resources")
        if empty:
            raise InputError(f"{path}: no FHIR resource was found")
    return _with_patients_linked(list(found.values()))


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [f for f in sorted(path.glob("[!.]*")) if f.suffix.lower() in (".json", ".ndjson", ".jsonl")]
    # A folder that `medcta fhir export` or `generate` wrote has its tasks in .json files.
    if not (files := [file for file in files if file.suffix.lower() == ".ndjson"] or files):
        raise InputError(f"{path}: holds no .ndjson or .json file")
    return files


def _values(path: Path) -> Iterator[tuple[str, Any]]:
    name = str(path)
    if path.suffix.lower() == ".json":
        yield name, _parse(read_text(path), name)
        return
    try:
        with accessing(path), path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_FILE_BYTES), ""), 1):
                if line.strip():
                    yield (where := f"{name}: line {number}"), _parse(line, where)
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8; save the file as UTF-8") from error


def _parse(text: str, where: str) -> Any:
    """As `parse_json`, in a quarter of the time. Equal strings are shared, which halves the memory."""
    try:
        value = from_json(text.encode(), catch_duplicate_keys=True)
    except ValueError:  # `parse_json` names the fault, or reads half of a surrogate pair
        return parse_json(text, where)
    may_be_deep = text.count("{") + text.count("[") > MAX_DEPTH
    return parse_json(text, where) if may_be_deep and too_deep(value) else value


def _with_patients_linked(records: list[Resource]) -> list[Resource]:
    """Resources cut out of a bundle still say `urn:uuid:ID`, and no search by patient would find them."""

    def is_unlinked(resource: Resource) -> bool:
        return str(dig(resource.get("subject") or resource.get("patient"), "reference")).startswith("urn:")

    if not any(map(is_unlinked, records)):
        return records
    names = {f"urn:uuid:{r['id']}": f"{r['resourceType']}/{r['id']}" for r in records}
    records = _relinked(records, names)
    if lost := next(filter(is_unlinked, records), None):
        raise InputError(
            f"{lost['resourceType']}/{lost['id']}: refers to its patient by a urn: that none of the files "
            "defines; give the bundle that holds the patient, or write Patient/ID"
        )
    return records


def _unpack(value: Any, where: str) -> list[Resource]:
    if isinstance(value, list):
        return [r for n, item in enumerate(value, 1) for r in _unpack(item, f"{where}: item {n}")]
    if dig(value, "resourceType") != "Bundle":
        return [identified(value, where)]
    entries = [
        (str(dig(entry, "fullUrl")), identified(_with_put_id(entry), f"{where}: entry {number}"))
        for number, entry in enumerate(items(value, "entry"), 1)
    ]
    names = {url: f"{r['resourceType']}/{r['id']}" for url, r in entries if url.startswith("urn:")}
    return _relinked([resource for _, resource in entries], names)


def _with_put_id(entry: Any) -> Any:
    resource, url = dig(entry, "resource"), str(dig(entry, "request", "url"))
    if isinstance(resource, dict) and url.startswith(f"{resource.get('resourceType')}/"):
        return {"id": url.partition("/")[2], **resource}
    return resource


def identified(resource: Any, where: str) -> Resource:
    """The resource, with an id. Raises `InputError` if a field that grading reads is malformed."""
    if not isinstance(kind := dig(resource, "resourceType"), str):
        raise InputError(f"{where}: is not a FHIR resource: it has no resourceType")
    for field, (valid, wanted) in _GRADED_FIELDS.get(kind, {}).items():
        if (value := dig(resource, *field.split("."))) is not None and not valid(value):
            raise InputError(f"{where}: {field} is {str(value)[:60]!r}, and should be {wanted}")
    if isinstance(name := resource.get("id"), str) and name:
        return resource  # type: ignore[no-any-return]
    # An id is made from the place in the file, since two results can be alike in every field.
    return {**resource, "id": str(name or digest([resource, Path(where).name]))}


def _relinked(records: list[Resource], names: dict[str, str]) -> list[Resource]:
    """Turn a bundle's `urn:uuid:` references, in place, into ones that a search can follow."""
    for item in contents(records) if names else ():
        if isinstance(item, dict) and isinstance(reference := item.get("reference"), str):
            item["reference"] = names.get(reference, reference)
    return records
