"""A stand-in for HAPI's way of paging, in front of a real FHIR server.

As in HAPI's source, a `next` link is the base with `_getpages`, `_getpagesoffset` and `_count`, and the
id of a search that the server has forgotten gets HTTP 410.
"""

import itertools
import json

from aiohttp import web

from medcta.benchmarks.medagentbench.server import Server
from tests.support.fhir_scripts import StandIn


class HapiPages(StandIn):
    def __init__(self, upstream, calls_itself=None, most=20):
        """`upstream(path, query)` gives a status and JSON. Links begin with `calls_itself`."""
        super().__init__(self._answer)
        self.upstream, self.calls_itself, self.most = upstream, calls_itself, most
        self.searches, self._numbers = {}, itertools.count()

    def _answer(self, request):
        query, base = request.query, (self.calls_itself or self.base).rstrip("/")
        if (search := query.get("_getpages")) is None:
            path = request.path.split("/")[2:]
            status, body = self.upstream(path, [*query.items(), ("_count", "5000")])
            if body["resourceType"] != "Bundle":
                return web.json_response(body, status=status)
            self.searches[search := f"s{next(self._numbers)}"] = body.get("entry", [])
        elif search not in self.searches:
            return web.json_response({"resourceType": "OperationOutcome"}, status=410)
        start, count = int(query.get("_getpagesoffset", 0)), min(int(query.get("_count", 20)), self.most)
        entries = self.searches[search]
        links = [{"relation": "self", "url": base + request.path_qs.removeprefix("/fhir")}]
        if start + count < len(entries):
            url = f"{base}?_getpages={search}&_getpagesoffset={start + count}&_count={count}"
            links.append({"relation": "next", "url": url})
        page = {"resourceType": "Bundle", "total": len(entries), "link": links}
        return web.json_response(page | {"entry": entries[start : start + count]})


def over(records, now=None):
    """The embedded server's search over these records, as an `upstream`."""
    server = Server(records)

    def answer(path, query):
        status, body = server.answer("http://ehr.test/fhir", "/".join(path), query, now)
        return status, json.loads(body)

    return answer
