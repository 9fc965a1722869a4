"""Which searches the embedded server takes. Any other raises `ValueError`, and gets HTTP 400.

It follows FHIR R4, except where HAPI, the official server, differs. Those rules are from HAPI's source:
DateRangeParam, BaseParamWithPrefix, BaseDateTimeDt, SortParameter and SearchMethodBinding. A refusal matters
as much as an answer: after an error a model tries again, but an empty result reads as "never measured".
"""

import functools
import re
from collections.abc import Collection
from typing import Any

from medcta.benchmarks.medagentbench.parameters import parameter_table, parameters_of
from medcta.benchmarks.medagentbench.records import ID, values_at

Query = list[tuple[str, str]]

_MODIFIERS = {"string": "exact contains", "token": "not text", "id": "not", "code": "not", "boolean": "not"}
"""Besides `:missing`, and a resource type on a reference."""
_NUMBER = r"(?:eq|ne|gt|lt|ge|le|sa|eb|ap)?-?(?:\d{1,20}(?:\.\d{1,20})?|\.\d{1,20})(?:[eE][-+]?\d{1,2})?"
_VALUES = {
    "number": (_NUMBER, "a number with no unit, as in ge5.4"),
    "token": (r"[^|\\]+|[^|\\]*\|[^|\\]+|[^|\\]+\|", "CODE or SYSTEM|CODE"),
    "code": (r"[^|\\]+", "a code with no system"),
    "boolean": ("true|false", "true or false"),
    "id": (ID, "an id of letters, digits, hyphens and full stops"),
    "reference": (rf"([A-Z][A-Za-z]+/)?{ID}", "ID or TYPE/ID"),
    "uri": (r"\S+", "a URI"),
}
_INCLUDE = r"\*|[A-Z]\w+:(\*|[\w-]+)(:[A-Z]\w+)?"
CONTROLS = {
    "_count": r"\d{1,9}",
    "_offset": r"\d{1,9}",
    "_sort": r" ?-?[\w][\w-]*(, ?-?[\w][\w-]*)*",
    "_include": _INCLUDE,
    "_revinclude": _INCLUDE,
    "_summary": "true|false|text|data|count",
    "_elements": r" ?\w+(, ?\w+)*",
    "_include:iterate": _INCLUDE,
    "_revinclude:iterate": _INCLUDE,
    "_total": "none|estimated|accurate",
}
"""The parameters that shape a result, with the values that each may have. Links have them in this order."""
_SUBSETTED = {"system": "http://terminology.hl7.org/CodeSystem/v3-ObservationValue", "code": "SUBSETTED"}

_OLD_PREFIXES = {">=": "ge", ">": "gt", "<=": "le", "<": "lt", "=": "eq", "~": "ap"}
_PREFIXED = re.compile(r"([^\d%-]*)(.*)", re.S)
_BOUNDS = {
    **dict.fromkeys(("gt", "ge", "sa"), ("lower",)),
    **dict.fromkeys(("lt", "le", "eb"), ("upper",)),
    **dict.fromkeys(("", "eq", "ne"), ("lower", "upper")),
}
_SORT_SIGNS = {"_sort:asc": "", "_sort:desc": "-"}
_REFUSED = (
    "_text",
    "_content",
    "_filter",
    "_query",
    "_getpages",
    "_list",
    "_type",
    "_contained",
    "_containedType",
)


def check_controls(query: Query) -> None:
    for key, value in query:
        if key.partition(":")[0] in CONTROLS and not re.fullmatch(CONTROLS.get(key, "(?!)"), value):
            raise ValueError(f"{key}={value} is not supported")
    if {"_summary", "_elements"} <= {key for key, value in query if value != "false"}:
        raise ValueError("give _summary or _elements, not both")


def check_only(query: Query, known: Collection[str]) -> None:
    """For a request that is no search."""
    for key, _ in query:
        if key not in (*known, "_format", "_pretty"):
            raise ValueError(f"{key} is not supported here")
    check_controls(query)


def check_parameter(key: str, kind: str, value: str) -> None:
    """`kind` is the parameter's type. For a token over a plain field, it is "code" or "boolean"."""
    name, _, modifier = key.partition(":")
    if modifier == "missing" and kind != "id":
        kind, modifier = "boolean", ""
    allowed = _MODIFIERS.get(kind, "").split()
    if modifier and modifier not in allowed and not (kind == "reference" and is_resource_type(modifier)):
        raise ValueError(f"the modifier :{modifier} is not supported on {name}")
    form, example = _VALUES.get("" if modifier == "text" else kind, (".+", "a text"))
    for item in split_values(value):
        if not (item.strip() and re.fullmatch(form, item, re.S)):
            raise ValueError(f"{key}={value} is not supported; each value should be {example}")


def split_values(value: str) -> list[str]:
    """The alternatives in a parameter's value, which commas separate unless a backslash escapes them."""
    return [re.sub(r"\\([,$])", r"\1", item) for item in re.split(r"(?<!\\),", value)]


def check_include(kind: str, key: str, value: str) -> None:
    source, name, target = [*value.split(":"), "", ""][:3]
    parameter, forward = parameters_of(source).get(name), key.startswith("_include")
    known = (parameter and parameter.type == "reference") or (forward and "*" in (source, name))
    fits = source in (kind, "*") if forward else target in (kind, "")
    if not known or not (fits or (key.endswith(":iterate") and (forward or not target))):
        raise ValueError(f"{key}={value} names no reference that this search can follow")


def is_resource_type(name: str) -> bool:
    if name in parameter_table() or name == "DomainResource":
        return not name.endswith("Resource")
    from fhir.resources.R4B import get_fhir_model_class, resource  # it takes a quarter of a second

    try:
        return issubclass(get_fhir_model_class(name), resource.Resource)
    except ValueError:
        return False


@functools.cache
def elements_of(kind: str) -> dict[str, dict[str, Any]]:
    """The top-level elements of a resource type, with what the standard says of each."""
    from fhir.resources.R4B import get_fhir_model_class

    fields = get_fhir_model_class(kind).model_fields.values()
    return {
        field.alias: {"required": field.is_required(), **field.json_schema_extra}
        for field in fields
        if field.alias and isinstance(field.json_schema_extra, dict)
    }


def subset(resource: dict[str, Any], query: Query) -> dict[str, Any]:
    """The part of a resource that `_summary` or `_elements` asks for. Mandatory elements always stay."""
    summary = dict(query).get("_summary", "false")
    asked = [name.strip() for key, value in query if key == "_elements" for name in value.split(",")]
    if summary == "false" and not asked:
        return resource
    elements = elements_of(resource["resourceType"])
    choices = {about.get("one_of_many") for about in elements.values()}
    if unknown := sorted(set(asked) - {"resourceType", *elements, *choices}):
        raise ValueError(f"{resource['resourceType']} has no element {unknown[0]}")

    def stays(name: str) -> bool:
        about = elements.get(name.removeprefix("_"), {})
        mandatory = any(map(about.get, ("required", "element_required", "one_of_many_required")))
        wanted = {
            "data": name != "text",
            "text": name == "text",
            "true": about.get("summary_element_property"),
        }
        named = name in (*asked, "resourceType", "id") or about.get("one_of_many") in asked
        return bool(mandatory or named or wanted.get(summary))

    meta = resource["meta"] | {"tag": [*values_at(resource, "meta.tag"), _SUBSETTED]}
    return {name: value for name, value in resource.items() if stays(name)} | {"meta": meta}


def standard_query(resource_type: str, query: Query, now: str) -> Query:
    """The same search in standard FHIR. Raises `ValueError` where HAPI answers 400."""
    moments = {"%now": now, "%today": now[:10]}
    standard, bounds = [], set[tuple[str, str]]()
    for key, value in query:
        name, kind = key.partition(":")[0], _type_of(resource_type, key)
        if name in _REFUSED:
            raise ValueError(f"this server does not support {name}")
        if kind == "reference" and (key == f"{name}:identifier" or not value):
            raise ValueError(f"{key} is not supported; give an id, as in {name}=ID")
        if not value or (name.startswith("_") and not kind and name not in (*CONTROLS, "_has")):
            continue
        if key in _SORT_SIGNS:
            key, value = name, _SORT_SIGNS[key] + value
        elif kind in ("date", "number") and not key.endswith(":missing"):
            prefix, rest = split_prefix(value)
            if kind == "date":
                _claim_bounds(key, prefix, rest, bounds)
                rest = moments.get(rest.lower()) or re.sub(r"(?s)Z.*", "Z", rest.replace(" ", "+"))
            value = prefix + rest
        standard.append((key, value))
    return standard


def _type_of(resource_type: str, key: str) -> str | None:
    """The type of a parameter such as `date:missing`, or of the end of a chain or a `_has`."""
    last = re.sub(r"(_has:[^:]*:[^:]*:)*", "", key.rpartition(".")[2], count=1)
    tables = [parameters_of(resource_type)] if last == key else parameter_table().values()
    return next((found.type for table in tables if (found := table.get(last.partition(":")[0]))), None)


def split_prefix(value: str) -> tuple[str, str]:
    match = _PREFIXED.fullmatch(value)
    assert match
    return _OLD_PREFIXES.get(match[1], match[1]), match[2]


def _claim_bounds(key: str, prefix: str, rest: str, claimed: set[tuple[str, str]]) -> None:
    example = f"as in {key}=ge2023-01-01&{key}=le2023-01-31"
    if prefix not in _BOUNDS or not rest or "," in rest:
        raise ValueError(f"{key}={prefix}{rest} is not one date with a prefix; give a range {example}")
    wanted = {(key, side) for side in _BOUNDS[prefix]}
    if wanted & claimed:
        raise ValueError(f"{key} can have one lower and one upper bound, {example}")
    claimed |= wanted
