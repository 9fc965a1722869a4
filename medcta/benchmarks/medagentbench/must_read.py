"""Whether an agent has read what an own task's `must_read` lists."""

import itertools
import re
from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, urlencode

from medcta.benchmarks.medagentbench.charts import next_link, resources
from medcta.benchmarks.medagentbench.evidence import Evidence, Read, admits
from medcta.benchmarks.medagentbench.orders import instant
from medcta.benchmarks.medagentbench.records import values_at
from medcta.benchmarks.medagentbench.tasks import dig, items

_NO_FILTER = re.compile(
    r"_(?!(id|has|last\w+|tag|profile|security|source|text|content|list|query|filter|type|since|offset|page)\b).*"
)
"""FHIR's parameters that only shape a result, and those that servers ignore, such as `_limit`."""
_WHOSE = re.compile(r"(patient|subject)(:Patient)?(\._id|(?P<identifier>[.:]identifier))?")
_TIMES = ("effectiveDateTime", "effectiveInstant", "effectivePeriod.end")
_FIRST, _LAST = (datetime(year, 1, 1, tzinfo=UTC) for year in (1800, 3000))


def unread(evidence: Evidence) -> str | None:
    """The first entry that the agent's reads do not meet, as a reason that begins with a verb."""
    found = (resource for read in evidence.reads for resource in resources(read.page))
    shown = {f"{dig(resource, 'resourceType')}/{dig(resource, 'id')}" for resource in found}
    for entry in evidence.task.must_read:
        kind, _, query = entry.partition("?")
        if not query and entry not in shown:
            return f"read {entry}"
        if query and not _searched(kind, query, evidence):
            return f"read every result of {entry}"
    return None


def _searched(kind: str, query: str, evidence: Evidence) -> bool:
    """One search may cover all of a list's values, or each may have its own."""
    pairs = parse_qsl(query.replace("+", "%2B"))
    since = instant(dict(pairs).get("date", "").removeprefix("ge")) or _FIRST
    by_query = {_spelling(read.query): read for read in evidence.reads}
    whole = [
        read
        for read in evidence.reads
        if (read.path[-1] in (kind, "$everything") or read.path == [kind, "_search"])
        and _is_read_back_to(since, read, by_query)
    ]
    for chosen in itertools.product(
        *([(name, each) for each in values.split(",")] for name, values in pairs)
    ):
        wanted = defaultdict(set)
        for name, value in chosen:
            wanted[name].add(value.removeprefix("Patient/"))
        if not any(_is_as_wide(read, wanted, since, evidence) for read in whole):
            return False
    return True


def _is_as_wide(read: Read, wanted: Mapping[str, set[str]], since: datetime, evidence: Evidence) -> bool:
    """Whether every filter of the agent's search lets through all that the wanted search finds."""
    now = evidence.task.now or _LAST
    compartment = [("patient", read.path[1])] if len(read.path) > 2 else []
    for name, given in (*compartment, *read.query):
        values = set(given.split(","))
        if name == "date":
            passes = admits(given, since, now) and admits(given, now - timedelta(minutes=1), now)
        elif whose := _WHOSE.fullmatch(name):
            (patient,) = wanted["patient"]
            names = evidence.names_of(patient) if whose["identifier"] else {patient}
            passes = any(re.split("[/|]", value)[-1] in names for value in values)
        elif _NO_FILTER.fullmatch(name) or (name, given) == ("_offset", "0"):
            passes = True
        else:
            plain = name.removesuffix(":not")
            names = {"code", "component-code"} if name == "combo-code" else {plain}
            tokens = [token for each in names for token in wanted.get(each, ())]
            is_named = any(_is_token(value, token) for value in values for token in tokens)
            passes = is_named if name == plain else bool(tokens) and not is_named
        if not passes:
            return False
    return True


def _is_token(given: str, wanted: str) -> bool:
    """The systems are compared only if both give one."""
    if "|" in given and "|" in wanted:
        return given == wanted
    return given.rpartition("|")[2] == wanted.rpartition("|")[2]


def _is_read_back_to(since: datetime, first: Read, by_query: Mapping[str, Read]) -> bool:
    """Whether the agent read this search's every page or, with the newest first, enough of them."""
    read: Read | None = first
    count = 0
    for _ in by_query:
        if read is None or dig(read.page, "resourceType") != "Bundle":
            return False
        count += len(items(read.page, "entry"))
        times = (time for path in _TIMES for time in values_at(read.page, f"entry.resource.{path}"))
        moments = filter(None, (instant(time) or instant(f"{time}T23:59Z") for time in times))
        if first.is_newest_first and any(moment < since for moment in moments):
            return True
        if read.is_cut or not (link := next_link(read.page)):
            total = dig(first.page, "total")
            return not read.is_cut and not (isinstance(total, int) and count < total)
        read = by_query.get(_spelling(parse_qsl(link.partition("?")[2])))
    return False


def _spelling(query: list[tuple[str, str]]) -> str:
    return urlencode(sorted(pair for pair in query if pair[0] != "_format"))
