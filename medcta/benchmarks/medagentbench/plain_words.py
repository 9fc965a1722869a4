"""A FHIR resource in plain words, such as "magnesium sulfate 2 g IV over 2 h, for patient S123".

Every field is either put in words or listed after them as it is, so that a reader misses nothing.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

from medcta.benchmarks.medagentbench.doses import Dose
from medcta.benchmarks.medagentbench.tasks import LOINC, NDC, RXNORM, SNOMED, dig
from medcta.settings import listed

_FIELD = re.compile(r"\{([\w.]+)\}")
_WHAT = (
    *("{medicationCodeableConcept}", "{medicationReference}", "{medication}", "{code}", "{vaccineCode}"),
    *("= {valueQuantity}", "= {valueString}", "= {valueCodeableConcept}"),
)
_HOW = (
    *("{doseQuantity}", "{doseRange.low} to {doseRange.high}", "{route}", "over {infusionTime}"),
    *("at {rateQuantity}", "at {rateRatio.numerator} per {rateRatio.denominator}"),
    "over {timing.repeat.duration} {timing.repeat.durationUnit}",
    "{timing.repeat.frequency} time(s) every {timing.repeat.period} {timing.repeat.periodUnit}",
    *("every {timing.repeat.period} {timing.repeat.periodUnit}", "{timing.code}", "at {timing.event}"),
    *("for {timing.repeat.boundsDuration}", "{timing.repeat.count} dose(s) in all"),
    *("as needed for {asNeededCodeableConcept}", "with the instruction “{text}”"),
)
_REST = (
    *("for patient {subject}", "for patient {patient}", "status {status}", "intent {intent}"),
    *("priority {priority}", "to be done {occurrenceDateTime}", "measured {effectiveDateTime}"),
    *("dated {authoredOn}", "category {category}", "reason: {reasonCode}", "note: “{note}”"),
)
"""Phrases in the order in which they are said. Each is said if the resource has all of its fields."""
_NESTED = ("timing", "timing.repeat", "doseRange", "rateRatio")
_IN_FORCE = (("status", "active"), ("status", "final"), ("intent", "order"))
"""What goes without saying."""
_SYSTEMS = {
    LOINC: "LOINC",
    NDC: "NDC",
    SNOMED: "SNOMED",
    RXNORM: "RxNorm",
}
Names = Mapping[str, str]
"""What the codes that a task gives stand for."""


def in_words(resource: Any, names: Names) -> str:
    if not isinstance(resource, dict):
        return f"not put in words: {_json(resource)}"
    fields = {key: value for key, value in resource.items() if (key, value) not in _IN_FORCE}
    fields.pop("resourceType", None)
    unread: list[str] = []
    what = " ".join(_say(_WHAT, fields, names)) or "something that it does not name"
    dosages = [_dosage(each, names, unread) for each in listed(fields.pop("dosageInstruction", None))]
    said = [f"{what} {'; and also '.join(filter(None, dosages))}".strip(), *_say(_REST, fields, names)]
    said += ["for no named patient"] * resource.keys().isdisjoint(("subject", "patient"))
    unread += (f"{key} = {_json(value)}" for key, value in fields.items())
    return ", ".join(said) + f". Not put in words: {'; '.join(unread)}" * bool(unread)


def _dosage(instruction: Any, names: Names, unread: list[str]) -> str:
    """One dosage instruction. Its fields that are not said are added to `unread`."""
    fields = dict(instruction) if isinstance(instruction, dict) else {"text": instruction}
    first, *further = listed(fields.pop("doseAndRate", None)) or [{}]
    if isinstance(first, dict) and fields.keys().isdisjoint(first):
        fields |= first
    else:
        further.insert(0, first)
    for key in _NESTED:
        if isinstance(fields.get(key), dict):
            fields |= {f"{key}.{name}": value for name, value in fields.pop(key).items()}
    # The benchmark's tasks give an infusion's time as its rate, such as 2 h.
    if (unit := dig(fields, "rateQuantity", "unit")) and Dose(1, str(unit)).amount_in("h", {}):
        fields["infusionTime"] = fields.pop("rateQuantity")
    said = " ".join(_say(_HOW, fields, names))
    unread += (f"{key} = {_json(value)}" for key, value in fields.items())
    return "; and also ".join(filter(None, (said, *(_dosage(each, names, unread) for each in further))))


def _say(phrases: tuple[str, ...], fields: dict[str, Any], names: Names) -> list[str]:
    """The phrases that apply. Their fields are taken out of `fields`."""
    return [
        _FIELD.sub(lambda match: _words(fields.pop(match[1]), names), phrase)
        for phrase in phrases
        if all(key in fields for key in _FIELD.findall(phrase))
    ]


def _words(value: Any, names: Names) -> str:
    """A quantity, a concept, a coding or a reference. Any other shape stays JSON."""
    if isinstance(value, list) and value:
        return " and ".join(_words(item, names) for item in value)
    if not isinstance(value, dict) or not value:
        return value if isinstance(value, str) else _json(value)
    parts = {key: _words(item, names) for key, item in value.items()}
    code, keys = parts.get("code", ""), parts.keys()
    if "value" in parts and keys <= {"value", "unit", "code", "system"}:
        unit = parts.get("unit") or code or "(no unit)"
        return f"{parts['value']} {unit}" + f" (coded as {code})" * (code not in ("", unit))
    if keys <= {"code", "system", "display"}:
        coded = f"{_SYSTEMS.get(parts.get('system', ''), 'code')} {code}" * bool(code)
        display, known = parts.get("display", ""), names.get(code, "")
        if display and known and display.casefold() != known.casefold():
            coded += f", which is {known}"
        return _named(display or known, coded) or _json(value)
    if keys <= {"text", "coding"}:
        text, codings = parts.get("text", ""), parts.get("coding", "")
        return codings if codings.casefold().startswith(f"{text.casefold()} (") else _named(text, codings)
    if keys <= {"reference", "display"}:
        return _named(parts.get("reference", "").removeprefix("Patient/"), parts.get("display", ""))
    return _json(value)


def _named(name: str, more: str) -> str:
    return f"{name} ({more})" if name and more else name or more


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
