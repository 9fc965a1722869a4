"""FHIR's search parameters: the values that each finds in a resource, and which of them a query matches."""

import functools
import math
import re
import tomllib
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from medcta.benchmarks.medagentbench.records import Resource, referred, values_at
from medcta.benchmarks.medagentbench.tasks import is_number

_TIME = re.compile(r"\d{4}(-\d\d(-\d\d(T\d\d:\d\d(:\d\d(\.\d+)?)?(?:Z|[+-]\d\d:\d\d)?)?)?)?")
_PREFIXED = re.compile(r"(eq|ne|gt|lt|ge|le|sa|eb|ap)?(.*)", re.S)
_CONTACT_SYSTEMS = ("phone", "fax", "email", "pager", "url", "sms", "other")
_PARTS_OF_A_NAME_OR_ADDRESS = (
    *("text", "family", "given", "prefix", "suffix"),
    *("line", "city", "district", "state", "postalCode", "country"),
)


class Token(NamedTuple):
    code: str
    system: Any = None
    text: Any = None


class Span(NamedTuple):
    """The seconds since 1970 that a time covers, from `start` up to `end`."""

    start: float
    end: float
    day: str = ""
    """For a time with a clock, the day that it is written with."""


@dataclass(frozen=True)
class Parameter:
    type: str
    paths: tuple[str, ...]
    only: str = ""
    """The one resource type that a reference may name, or the one system of a token."""

    def values(self, resource: Resource) -> list[Any]:
        """Spans for a date, tokens for a token, `TYPE/ID` for a reference, and else numbers or strings."""
        found = [value for path in self.paths for value in values_at(resource, path)]
        match self.type:
            case "reference":
                names = (referred(value.get("reference")) for value in found if isinstance(value, dict))
                return [name for name in names if name and self.only in ("", name.partition("/")[0])]
            case "token":
                found = [v for v in found if values_at(v, "system") == [self.only]] if self.only else found
                return [token for value in found for token in _tokens(value)]
            case "boolean":  # `deceased` is true for a date of death too, and false if neither is there
                return [str(any(found)).lower()] if found or "deceasedBoolean" in self.paths else []
            case "date":
                return [span for value in found if (span := _span_of(value))]
            case "number":
                return [value for value in found if is_number(value)]
            case "string":
                found += [
                    t for v in found for part in _PARTS_OF_A_NAME_OR_ADDRESS for t in values_at(v, part)
                ]
        return [value for value in found if isinstance(value, str)]

    def keys(self, resource: Resource) -> list[Any]:
        """The values by which resources are sorted and indexed."""
        values = self.values(resource)
        if self.type == "token":
            return [token.code for token in values if token.code]
        if self.type == "date":
            return [span.start for span in values]
        if self.type == "reference":
            return [name.partition("/")[2] for name in values]
        return list(map(_folded, values)) if self.type == "string" else values

    def test(self, modifier: str, asked: str) -> Callable[[Any], bool]:
        """Whether one of `values` matches one value of a query, which `check_parameter` has passed."""
        match self.type, modifier:
            case "date", _:
                return _date_test(asked)
            case "number", _:
                return _number_test(asked)
            case "reference", _:
                kind, _, name = asked.rpartition("/")
                kinds = {kind, modifier} - {""}
                return lambda value: value.endswith(f"/{name}") and kinds <= {value.partition("/")[0]}
            case "string", "contains":
                return lambda value: _folded(asked) in _folded(value)
            case "string", "":
                return lambda value: _folded(value).startswith(_folded(asked))
            case "token", "text":
                return lambda token: bool(token.text) and _folded(str(token.text)).startswith(_folded(asked))
            case "token", _:
                system, bar, code = asked.rpartition("|")
                return lambda token: code in ("", token.code) and (not bar or (token.system or "") == system)
        return lambda value: bool(value == asked)


@functools.cache
def parameter_table() -> Mapping[str, Mapping[str, Parameter]]:
    """parameters.toml, by resource type and name."""
    table: dict[str, dict[str, Parameter]] = {}
    for kind, types in tomllib.loads(Path(__file__).with_suffix(".toml").read_text()).items():
        table[kind] = dict(table.get("Resource", {}))
        for type_, entries in types.items():
            for head, _, paths in (entry.partition("=") for entry in entries.split()):
                name, _, only = head.partition(":")
                paths = paths or re.sub("-(.)", lambda letter: letter[1].upper(), name)
                table[kind][name] = Parameter(type_, tuple(paths.split("|")), only)
    return table


def parameters_of(kind: str) -> Mapping[str, Parameter]:
    return parameter_table().get(kind) or parameter_table()["Resource"]


def _tokens(value: Any) -> Iterator[Token]:
    """Those of a CodeableConcept, a Coding, an Identifier, a ContactPoint or a plain code."""
    if not isinstance(value, dict):
        yield Token(str(value))
    elif "value" in value:
        system = None if value.get("system") in _CONTACT_SYSTEMS else value.get("system")
        yield Token(str(value["value"]), system, next(iter(values_at(value, "type.text")), None))
    elif "code" in value or "system" in value:
        yield Token(str(value.get("code", "")), value.get("system"), value.get("display"))
    else:
        for coding in values_at(value, "coding"):
            yield from _tokens(coding)
        if "text" in value:
            yield Token("", None, value["text"])


@functools.lru_cache(4096)
def _folded(text: str) -> str:
    """Without accents or capitals."""
    letters = unicodedata.normalize("NFKD", text)
    return "".join(letter for letter in letters if not unicodedata.combining(letter)).lower().strip()


def _span_of(value: Any) -> Span | None:
    """Of a time or a Period. A Period with no start or no end is open on that side."""
    if not isinstance(value, dict):
        return span(str(value))
    first, last = span(str(value.get("start"))), span(str(value.get("end")))
    if first and last and last.end - first.start <= 60:
        return first._replace(end=last.end)
    return (first or last) and Span(first.start if first else -math.inf, last.end if last else math.inf)


@functools.lru_cache(2**16)
def span(text: str) -> Span | None:
    """What a FHIR time covers at its precision, such as a whole month. With no time zone, it is in UTC."""
    if not (parts := _TIME.fullmatch(text := text.strip())):
        return None
    has_month, has_day, has_clock, has_seconds, has_fraction = parts.groups()
    try:
        start = datetime.fromisoformat(text + "0000-01-01"[len(text) :])
        start = start.replace(tzinfo=start.tzinfo or UTC)
        if has_clock:
            end = start + timedelta(seconds=0.001 if has_fraction else 1 if has_seconds else 60)
        elif has_day:
            end = start + timedelta(days=1)
        else:
            end = (start + timedelta(days=31 if has_month else 366)).replace(day=1)
    except (ValueError, OverflowError):
        return None
    return Span(start.timestamp(), end.timestamp(), text[:10] if has_clock else "")


def _date_test(asked: str) -> Callable[[Span], bool]:
    prefix, text = _split_prefix(asked)
    if not (wanted := span(text)):
        raise ValueError(f"{asked} is not a date such as 2023-11-13 or ge2023-11-13T10:15:00+00:00")

    def test(value: Span) -> bool:
        if not wanted.day:  # HAPI compares a date with the day that a time is written with, in its own zone
            value = span(value.day) or value
        within = wanted.start <= value.start and value.end <= wanted.end
        return {
            "eq": within,
            "ne": not within,
            "gt": value.end > wanted.end,
            "ge": value.end > wanted.start,
            "lt": value.start < wanted.start,
            "le": value.start < wanted.end,
            "sa": value.start >= wanted.end,
            "eb": value.end <= wanted.start,
        }[prefix]

    return test


def _number_test(asked: str) -> Callable[[float], bool]:
    """A number equals what rounds to it as it is written: 100 is anything from 99.5 up to 100.5."""
    prefix, text = _split_prefix(asked)
    exact = Decimal(text)
    half = Decimal(5).scaleb(int(exact.as_tuple().exponent) - 1)
    wanted, low, high = float(exact), float(exact - half), float(exact + half)
    tests: dict[str, Callable[[float], bool]] = {
        "eq": lambda value: low <= value < high,
        "ne": lambda value: not low <= value < high,
        "gt": lambda value: value > wanted,
        "ge": lambda value: value >= wanted,
        "lt": lambda value: value < wanted,
        "le": lambda value: value <= wanted,
        "ap": lambda value: min(0.9 * wanted, 1.1 * wanted) <= value <= max(0.9 * wanted, 1.1 * wanted),
    }
    return tests[{"sa": "gt", "eb": "lt"}.get(prefix, prefix)]


def _split_prefix(asked: str) -> tuple[str, str]:
    parts = _PREFIXED.fullmatch(asked)
    assert parts
    return parts[1] or "eq", parts[2]
