"""The embedded FHIR server, which is read-only and in memory: the answer to each request."""

import contextlib
import hashlib
import json
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from medcta.benchmarks.medagentbench.charts import is_synthetic
from medcta.benchmarks.medagentbench.index import Index, View, name_of
from medcta.benchmarks.medagentbench.parameters import parameter_table
from medcta.benchmarks.medagentbench.records import Resource
from medcta.benchmarks.medagentbench.searches import (
    CONTROLS,
    Query,
    check_controls,
    check_include,
    check_only,
    is_resource_type,
    standard_query,
    subset,
)
from medcta.llms.transport import listening
from medcta.parallel import in_thread
from medcta.settings import require

SOFTWARE = "medcta fhir serve"
MAX_COUNT = 5000
"""Results on a page. The authors' grader asks for this many, and reads no second page."""
_USUAL_COUNT = 20
_HASHED_AT_ONCE = 1000


def check_installed() -> None:
    require("fhir", "fhir.resources", purpose="the embedded FHIR server")


def describe_records(records: Sequence[Resource]) -> str:
    hashed = hashlib.sha256(b"[")  # the `digest` of the list, without one string of a gigabyte
    for start in range(0, len(records), _HASHED_AT_ONCE):
        text = json.dumps(records[start : start + _HASHED_AT_ONCE], sort_keys=True, check_circular=False)
        hashed.update(f"{', ' if start else ''}{text[1:-1]}".encode())
    hashed.update(b"]")
    kind = "synthetic charts" if is_synthetic(list(records)) else "charts from files"
    return f"{kind} {hashed.hexdigest()[:6]}"


class Server:
    def __init__(self, records: Sequence[Resource]) -> None:
        check_installed()
        self._index, self.about = Index(records), describe_records(records)

    def answer(self, base: str, path: str, query: Query, now: datetime | None = None) -> tuple[int, bytes]:
        """The status and the JSON that a GET request gets. With `now`, the charts are as they stood then."""
        about = f"charts as they stood at {now.isoformat()}" if now else self.about
        request = _Request(View(self._index, now), base.rstrip("/"), about)
        try:
            status, body = 200, request.answer([part for part in path.split("/") if part], query)
        except _NotFound as error:
            status, body = 404, _outcome("not-found", str(error))
        except ValueError as error:
            status, body = 400, _outcome("invalid", f"Invalid request: {error}")
        return status, json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


@contextlib.asynccontextmanager
async def serve(server: Server, host: str, port: int) -> AsyncIterator[str]:
    """Yields the base URL at which the whole charts are served over HTTP."""
    from aiohttp import web

    async def handle(request: web.Request) -> web.Response:
        base, path, query = (
            f"http://{request.host}/fhir",
            request.match_info["path"],
            [*request.query.items()],
        )
        if request.method in ("GET", "HEAD"):
            status, body = await in_thread(lambda: server.answer(base, path, query))
        else:
            status, body = 405, json.dumps(_outcome("not-supported", "This server is read-only")).encode()
        return web.Response(status=status, body=body, content_type="application/fhir+json", charset="utf-8")

    app = web.Application()
    app.router.add_route("*", "/fhir{path:(/.*)?}", handle)
    async with listening(app, host, port) as url:
        yield f"{url}/fhir/"


class _NotFound(Exception):
    pass


@dataclass(frozen=True)
class _Request:
    view: View
    base: str
    about: str

    def answer(self, path: list[str], query: Query) -> Resource:
        if "json" not in dict(query).get("_format", "json"):
            raise ValueError("this server answers only in JSON")
        match path:
            case ["metadata"]:
                return self._capabilities()
            case [kind] | [kind, "_search"]:
                return self._search(kind, query)
            case [_, "_history"] | [_, _, "_history"]:
                return self._history(path[:-1], query)
            case [kind, name] | [kind, name, "_history", "1"]:
                check_only(query, ("_summary", "_elements", "_count"))
                if ("_summary", "count") in query:
                    raise ValueError("_summary=count is for a search")
                return subset(self._read(kind, name), query)
            case [_, _, "_history", _]:
                raise _NotFound(f"{'/'.join(path)} not found")
            case ["Patient", name, "$everything"]:
                check_only(query, ())
                entries = self._entries(self.view.everything(self._read("Patient", name)), "match")
                return _bundle(type="searchset", total=len(entries), entry=entries)
            case ["Patient", name, kind]:
                return self._search(kind, [("patient", name), *query])
        raise ValueError(f"/{'/'.join(path)} is not supported")

    def _read(self, kind: str, name: str) -> Resource:
        _check_type(kind)
        if not (resource := self.view.read(f"{kind}/{name}")):
            raise _NotFound(f"{kind}/{name} not found")
        return resource

    def _search(self, kind: str, query: Query) -> Resource:
        _check_type(kind)
        check_controls(query := standard_query(kind, query, self.view.time))
        conditions = [(key, value) for key, value in query if key not in CONTROLS]
        controls = [pair for control in CONTROLS for pair in query if pair[0] == control]
        includes = [(key, value) for key, value in controls if "include" in key]
        for key, value in includes:
            check_include(kind, key, value)
        sort = [name.strip() for key, value in controls if key == "_sort" for name in value.split(",")]
        found = self.view.search(kind, conditions, sort)
        counting = dict(controls).get("_summary") == "count"
        repeated = conditions + [pair for pair in controls if pair[0] not in ("_count", "_offset")]
        page, links = self._page(kind, found, controls, repeated, counting)
        entries = self._entries((subset(resource, controls) for resource in page), "match")
        entries += self._entries(self.view.included(page, includes), "include")
        meta = {"lastUpdated": self.view.time}
        return _bundle(meta=meta, type="searchset", total=len(found), link=links, entry=entries)

    def _history(self, path: list[str], query: Query) -> Resource:
        """Each resource has one version."""
        check_only(query, ("_count", "_offset"))
        _check_type(kind := path[0])
        found = [name_of(self._read(*path))] if path[1:] else self.view.search(kind, [], ["-_lastUpdated"])
        page, links = self._page("/".join([*path, "_history"]), found, query, [])
        made = {"request": {"method": "POST", "url": kind}, "response": {"status": "201 Created"}}
        entries = [{"fullUrl": f"{self.base}/{name_of(r)}", "resource": r} | made for r in page]
        return _bundle(type="history", total=len(found), link=links, entry=entries)

    def _page(
        self, path: str, found: list[str], controls: Query, repeated: Query, counting: bool = False
    ) -> tuple[list[Resource], list[dict[str, str]]]:
        """The page that `controls` ask for, and the links to the other pages, which hold `repeated`."""
        count = min(int(dict(controls).get("_count", _USUAL_COUNT)), MAX_COUNT)
        offset = int(dict(controls).get("_offset", 0))
        starts = {"self": offset}
        if count and not counting:
            starts["first"] = 0
            if offset:
                starts["previous"] = max(offset - count, 0)
            if offset + count < len(found):
                starts["next"] = offset + count
            starts["last"] = max(len(found) - 1, 0) // count * count
        url = f"{self.base}/{path}?{urlencode([*repeated, ('_count', count)])}"
        links = [{"relation": name, "url": f"{url}&_offset={start}"} for name, start in starts.items()]
        return [] if counting else list(self.view.read_all(found[offset : offset + count])), links

    def _entries(self, found: Iterable[Resource], mode: str) -> list[dict[str, Any]]:
        return [
            {"fullUrl": f"{self.base}/{name_of(r)}", "resource": r, "search": {"mode": mode}} for r in found
        ]

    def _capabilities(self) -> Resource:
        interactions = [{"code": code} for code in ("read", "vread", "history-instance", "search-type")]
        plain = dict.fromkeys(("id", "code", "boolean"), "token")
        kinds = [
            {
                "type": kind,
                "interaction": interactions,
                "searchParam": [
                    {"name": name, "type": plain.get(p.type, p.type)} for name, p in table.items()
                ],
            }
            for kind, table in parameter_table().items()
            if kind != "Resource"
        ]
        return {
            "resourceType": "CapabilityStatement",
            "status": "active",
            "date": self.view.time,
            "kind": "instance",
            "software": {"name": SOFTWARE},
            "implementation": {"description": self.about, "url": self.base},
            "fhirVersion": "4.0.1",
            "format": ["json"],
            "rest": [{"mode": "server", "resource": kinds}],
        }


def _check_type(kind: str) -> None:
    if not is_resource_type(kind):
        raise _NotFound(f"{kind} is not a resource type")


def _bundle(**fields: Any) -> Resource:
    return {"resourceType": "Bundle", "id": "response"} | {k: v for k, v in fields.items() if v != []}


def _outcome(code: str, text: str) -> Resource:
    issue = {"severity": "error", "code": code, "diagnostics": text}
    return {"resourceType": "OperationOutcome", "id": "response", "issue": [issue]}
