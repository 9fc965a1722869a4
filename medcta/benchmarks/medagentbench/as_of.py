"""A FHIR resource as it stood at an earlier instant. The server and the keys of tasks both follow this rule.

Only the types and the fields that are listed here are shown. docs/fhir.md gives the rule in prose.
"""

import functools
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from medcta.benchmarks.medagentbench.records import Resource, referred, values_at


class _Times(NamedTuple):
    """Where a type of resource keeps its times. Paths are separated by spaces."""

    made: str
    """The resource exists if it has one of these times, and all that it has are past."""
    end: str = ""
    ongoing: str = ""
    """The status before the end. It is empty for a type whose status is settled when it is made."""


_EFFECTIVE = "effectiveDateTime effectiveInstant effectivePeriod.start"
_RESULT = _Times(f"issued {_EFFECTIVE} effectivePeriod.end")
_ONSET = "recordedDate onsetDateTime onsetPeriod.start"
DATED = {
    "Observation": _RESULT,
    "DiagnosticReport": _RESULT,
    "Immunization": _Times("recorded occurrenceDateTime"),
    "FamilyMemberHistory": _Times("date"),
    "DocumentReference": _Times("date", "", "current"),
    "Condition": _Times(_ONSET, "abatementDateTime abatementPeriod.end", "active"),
    "AllergyIntolerance": _Times(_ONSET, "", "active"),
    "MedicationRequest": _Times("authoredOn", "dosageInstruction.timing.repeat.boundsPeriod.end", "active"),
    "MedicationStatement": _Times(f"dateAsserted {_EFFECTIVE}", "effectivePeriod.end", "active"),
    "MedicationAdministration": _Times(_EFFECTIVE, "effectiveDateTime effectivePeriod.end", "in-progress"),
    "ServiceRequest": _Times("authoredOn", "", "active"),
    "Procedure": _Times(
        "performedDateTime performedPeriod.start", "performedDateTime performedPeriod.end", "in-progress"
    ),
    "Encounter": _Times("period.start", "period.end", "in-progress"),
    "CarePlan": _Times("created period.start", "period.end", "active"),
}
UNDATED = frozenset({"Medication", "Practitioner", "Organization", "Location"})
"""These have no time. The server shows one only if a resource of `DATED`, or a patient, refers to it."""

_FIELDS = re.compile(
    """
    (value|effective|medication|performed|occurrence|reported|multipleBirth|asNeeded|quantity)([A-Z]\\w+)?
    |(onset|abatement|deceased)(DateTime|Period)|onset(Age|Range|String)
    |identifier|status|clinicalStatus|verificationStatus|intent|priority|doNotPerform|category|code|type|class
    |subject|patient|encounter|context|basedOn|partOf|reasonCode|reasonReference|bodySite|note|modifierExtension
    |performer|requester|recorder|asserter|author|participant|serviceProvider|serviceType|location
    |issued|date|dateAsserted|created|recorded|recordedDate|authoredOn|period|lastOccurrence
    |component|dataAbsentReason|interpretation|referenceRange|method|hasMember|derivedFrom
    |result|conclusion|conclusionCode|presentedForm|content|description|title|addresses
    |criticality|reaction|severity|relationship|sex|condition|vaccineCode|primarySource|site|route|doseQuantity
    |dosage|dosageInstruction|dispenseRequest|substitution|request|orderDetail|patientInstruction
    |form|ingredient|amount|name|gender|birthDate|address|telecom|communication|contained
    """,
    re.X,
)
_AFTER_THE_END = {
    *("statusReason", "outcome", "complication", "followUp", "report"),
    *("diagnosis", "hospitalization", "length", "activity", "stage"),
}
"""Fields that are filled in as a stay, a procedure or an illness goes on, and that have no time."""
_NEVER_HAPPENED = ("entered-in-error", "not-done", "not-taken")
_RAN_TO_ITS_END = ("completed", "finished", "resolved", "inactive", "remission")
_CLINICAL = "http://terminology.hl7.org/CodeSystem/{}-clinical"

_DAY = r"[12]\d{3}-(?:0[1-9]|1[0-2])-[0-3]\d"
_CLOCK = r"T\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:\d\d)"
_TIME_IN_TEXT = re.compile(rf"(?<!\d){_DAY}(?:{_CLOCK}|(?!\d))")
_TIME_FIELD = re.compile(r"\w+(Date|DateTime|Instant)|start|time|date|onset|event|creation|lastOccurrence")
_LATER = object()


def is_past(time: Any, now: datetime) -> bool | None:
    """Whether a FHIR time is no later than `now`. None if it is not a time, or has a clock but no time zone.

    A day, a month or a year is past once it is over in the time zone of `now`.
    """
    if not isinstance(time, str) or (moment := _read_time(time)) is None:
        return None
    return moment <= now if "T" in time else time < now.isoformat()[: len(time)]


@functools.lru_cache(2**16)
def _read_time(text: str) -> datetime | None:
    if not re.fullmatch(rf"\d{{4}}(-\d\d)?|{_DAY}({_CLOCK})?", text):
        return None
    try:
        return datetime.fromisoformat(text + "0000-01-01"[len(text) :])
    except ValueError:
        return None


def existed(resource: Resource, now: datetime) -> bool:
    """Whether the resource was in the chart at `now`. It is far quicker than `as_of`."""
    kind = resource["resourceType"]
    if kind == "Patient":  # a patient exists on the day of birth already
        return str(resource.get("birthDate") or "") <= now.isoformat()
    if kind not in DATED:
        return kind in UNDATED
    if resource.get("status") in ("amended", "corrected", "appended") and "issued" not in resource:
        return False  # nothing says when it got its present value
    times = _times(resource, DATED[kind].made)
    return bool(times) and all(is_past(time, now) for time in times)


def is_ever_shown(resource: Resource) -> bool:
    """Whether its type and its times are understood, so that it exists at some instant."""
    return existed(resource, datetime.max.replace(tzinfo=UTC))


def as_of(resource: Resource, now: datetime, exists: Callable[[str], bool] | None = None) -> Resource | None:
    """A copy of the resource as it stood at `now`, or None if it cannot be shown to have existed then.

    `exists("Condition/7")` says whether another resource existed. If it is given, references to those that
    did not are left out. Those to a patient, or to a type in `UNDATED`, always stay.
    """
    if not existed(resource, now):
        return None
    times = DATED.get(resource["resourceType"], _Times(""))
    ends = [is_past(time, now) for time in _times(resource, times.end)]
    ended = bool(ends) and all(ends) and not _goes_on(resource, len(ends))
    shown = {"resourceType": resource["resourceType"], "id": resource["id"]}
    if source := values_at(resource, "meta.source"):
        shown["meta"] = {"source": source[0]}
    for name, value in resource.items():
        if name == "birthDate":
            shown[name] = value
        elif _is_listed(name) or (ended and name in _AFTER_THE_END):
            items = [
                item for item in (value if isinstance(value, list) else [value]) if _is_known(name, item)
            ]
            items = [_until(name, item, now, exists) for item in items]
            if items := [item for item in items if item is not _LATER and item is not None]:
                shown[name] = items if isinstance(value, list) else items[0]
    if times.ongoing and not ended:
        _restore_status(shown, times.ongoing, ends_later=False in ends)
    return shown


_is_listed = functools.lru_cache(1024)(_FIELDS.fullmatch)
_is_time_field = functools.lru_cache(1024)(_TIME_FIELD.fullmatch)


def _times(resource: Resource, paths: str) -> list[Any]:
    return [time for path in paths.split() for time in values_at(resource, path)]


def _goes_on(resource: Resource, ends: int) -> bool:
    """Whether more follows the recorded ends: a dosage that has none, or a condition that came back."""
    codes = values_at(resource, "clinicalStatus.coding.code")
    return len(values_at(resource, "dosageInstruction")) > ends or "recurrence" in codes or "relapse" in codes


def _is_known(name: str, item: Any) -> bool:
    """A note with no time may have been added later, and so may a contained resource that is no drug."""
    if name == "contained":
        return values_at(item, "resourceType") == ["Medication"]
    return name != "note" or bool(values_at(item, "time"))


def _until(name: str, value: Any, now: datetime, exists: Callable[[str], bool] | None) -> Any:
    """An element without the ends, statuses, references and extensions that may be later than `now`.

    It is None if nothing is left, and `_LATER` if it holds any other later time, in a field or within a text.
    """
    if isinstance(value, list):
        items = [_until(name, item, now, exists) for item in value]
        return _LATER if _LATER in items else [item for item in items if item is not None] or None
    if isinstance(value, dict):
        if exists and "reference" in value and not _may_name(value["reference"], exists):
            return None
        fields = {
            key: _until(key, item, now, exists)
            for key, item in value.items()
            if key not in ("extension", "meta", "status") and not key.startswith("_")
        }
        if _LATER in fields.values():
            return _LATER
        return {key: item for key, item in fields.items() if item is not None} or None
    if name == "end":
        return value if is_past(value, now) else None
    if _is_time_field(name):
        return value if is_past(value, now) else _LATER
    if isinstance(value, str) and "-" in value and name != "reference":
        return value if all(is_past(time, now) for time in _TIME_IN_TEXT.findall(value)) else _LATER
    return value


def _may_name(reference: Any, exists: Callable[[str], bool]) -> bool:
    target = referred(reference)
    if target is None:
        return str(reference).startswith("#")
    return target.partition("/")[0] in ("Patient", *UNDATED) or exists(target)


def _restore_status(shown: Resource, ongoing: str, ends_later: bool) -> None:
    """Undo a status that a resource got at its end. With no time for the change, the status is unknown."""
    kind = shown["resourceType"]
    clinical = kind in ("Condition", "AllergyIntolerance")
    codes = values_at(shown, "clinicalStatus.coding.code" if clinical else "status")
    if not codes or any(code in _NEVER_HAPPENED for code in codes):
        return
    if ongoing in codes or (ends_later and any(code in _RAN_TO_ITS_END for code in codes)):
        # Written anew even if it is unchanged, so that its form does not tell whether it changes later.
        coding = {"system": _CLINICAL.format(kind.lower()), "code": ongoing}
        shown.update({"clinicalStatus": {"coding": [coding]}} if clinical else {"status": ongoing})
    elif clinical or kind == "DocumentReference":  # their lists of codes have no "unknown"
        del shown["clinicalStatus" if clinical else "status"]
    else:
        shown["status"] = "unknown"
