"""GET requests to a FHIR server. A URL is a model's output, so none leaves the base."""

import contextlib
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from pydantic_core import from_json

from medcta.benchmarks.medagentbench.tasks import Outcome, dig, items
from medcta.errors import Outage, RateLimited, Stopped, Unscored
from medcta.files import storable
from medcta.llms.client import Endpoints
from medcta.llms.faults import retry_after
from medcta.llms.pacing import Caller
from medcta.llms.transport import connection_fault
from medcta.settings import scrub

if TYPE_CHECKING:
    import aiohttp

MAX_URL_BYTES = 2000
MAX_REDIRECTS = 5
MAX_PAGE_CHARS = 64 * 2**20
"""Of one response that grading reads."""
TIMEOUT = 120
# All that FHIR's paths need. Anything else (%, \, ;) is how a path is made to climb on some server.
_SEGMENT = re.compile(r"[A-Za-z0-9_.$*-]+")
_NEEDED_TYPES = ("Observation", "Condition", "MedicationRequest", "Procedure")
"""Besides Patient, the types that the benchmark's functions search. A server must allow that."""


class _Crash(Outage):
    """HTTP 500, which the request itself may have caused."""


def send_get_request(
    url: str, params: Mapping[str, Any] | None = None, headers: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """`{"status_code", "data"}`, or `{"error"}` on any failure. Only `application/json` is parsed.

    It blocks, and goes wherever it is sent: it is for graders and scripts, not for a model's URLs.
    """
    import requests

    try:
        response = requests.get(url, params=params, headers=headers, timeout=TIMEOUT)
        response.raise_for_status()
        kind = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
        data = response.json() if kind == "application/json" else response.text
    except Exception as error:  # a malformed URL or header raises more than requests' own errors
        return {"error": str(error)}
    return {"status_code": response.status_code, "data": data}


def within(url: str, base: str) -> str | None:
    """What follows `base` (which ends in a slash) in `url`, as a path and query. None if it lies outside."""
    try:
        given, home = urlsplit(url), urlsplit(base)
        origins = {
            (u.scheme, u.hostname, u.port or (443 if u.scheme == "https" else 80)) for u in (given, home)
        }
    except ValueError:
        return None
    prefix, segments = ([unquote(part) for part in u.path.split("/") if part] for u in (home, given))
    rest = segments[len(prefix) :]
    if len(origins) > 1 or "@" in given.netloc or segments[: len(prefix)] != prefix:
        return None
    if not all(_SEGMENT.fullmatch(segment) and segment.strip(".") for segment in rest):
        return None
    return "/".join(rest) + (f"?{given.query}" if given.query else "")


class Response(NamedTuple):
    status: int
    text: str
    is_html: bool = False

    @property
    def may_be_an_outage(self) -> bool:
        """A server that is starting, or a proxy in front of one, gives such an answer to everything."""
        return self.status not in (400, 422) if self.status >= 300 else self.is_html


@dataclass(frozen=True)
class FhirClient:
    base: str
    send: Callable[[str, int], Awaitable[Response]]
    """The response to a path and query under the base, of which so many characters are needed."""

    async def get(self, url: str, shown: str, limit: int = MAX_PAGE_CHARS) -> Outcome:
        """Fetch a URL under `shown`, the name that the server goes by in both the request and the reply.

        A fault of the request is an outcome. One of the server raises `Unscored`.
        """
        if len(url.encode(errors="replace")) > MAX_URL_BYTES:
            return Outcome(ok=False, text=f"the URL is longer than {MAX_URL_BYTES} bytes")
        if (relative := within(storable(url), shown)) is None:
            return Outcome(
                ok=False, text=f"the request was not sent: the URL must be a FHIR path under {shown}"
            )
        status, text, _ = await self.send(scrub(relative), limit)
        names = "|".join(map(re.escape, _names_of(self.base, relative, text)))
        text = shown.rstrip("/").join(map(scrub, re.split(rf"(?:{names})(?![\w.:-])", text)))
        if len(text) > limit:
            text = f"{text[:limit]}\n[The response was cut at {limit} characters. Ask for fewer results.]"
        return Outcome(ok=status < 300, text=text if status < 300 else f"HTTP {status}: {text}")

    async def get_for_agent(self, url: str, shown: str, limit: int) -> Outcome:
        """A query that keeps crashing a server that answers others of its type is the agent's fault."""
        for last in (False, True):
            try:
                return await self.get(url, shown, limit)
            except Unscored as error:
                if not isinstance(error.__cause__, _Crash):
                    raise
                if not last and not (await self.get(f"{self.base}Patient?_count=1", self.base)).ok:
                    raise
                if not last and (kind := re.match(r"[A-Z]\w+", within(url, shown) or "")):
                    await self.get(f"{self.base}{kind[0]}?_count=1", self.base)  # raises if it crashes too
        return Outcome(ok=False, text="HTTP 500: the server cannot carry out this request")


@dataclass(frozen=True)
class _Remote:
    """A server that is reached by HTTP."""

    base: str
    session: "aiohttp.ClientSession"
    caller: Caller
    _answered: list[str] = field(default_factory=list)
    """The first search that worked. Asking it again tells whether the server is up."""

    async def send(self, relative: str, limit: int) -> Response:
        return await self.caller.call(lambda: self._confirmed(relative, limit))

    async def _confirmed(self, relative: str, limit: int) -> Response:
        """The response. Raises `Outage` if a search that should work is refused in the same way."""
        response = await self._follow(relative, limit)
        if not response.may_be_an_outage:
            if response.status == 200 and not self._answered and re.match(r"\w+\?", relative):
                self._answered.append(relative)
            return response
        if relative == "metadata" and not self._answered:  # the check at the start, which names a wrong base
            return response
        probes = {"request": next(iter(self._answered), "Patient?_count=1")}
        if (kind := relative.partition("?")[0]) in _NEEDED_TYPES:
            probes[f"search of {kind}"] = f"{kind}?_count=1"
        for what, query in probes.items():
            probe = await self._follow(query, 1000)
            if probe.may_be_an_outage and probe.status == response.status:
                raise Outage(f"HTTP {response.status}{' and a web page' * probe.is_html} for every {what}")
        return await self._follow(relative, limit)  # an outage may have ended just before the probe

    async def _follow(self, relative: str, limit: int) -> Response:
        import aiohttp

        for _ in range(MAX_REDIRECTS + 1):
            url = address(self.base, relative)
            try:
                async with self.session.get(url, allow_redirects=False) as response:
                    status, headers = response.status, response.headers
                    body = bytearray()
                    async for chunk in response.content.iter_any():
                        body += chunk
                        if len(body) > 8 * limit:  # enough, whatever the script and the address's length
                            break
            except aiohttp.ClientError as error:
                raise connection_fault(error) from error
            _raise_for_outage(status, headers)
            if not 300 <= status < 400:
                return Response(status, body.decode(errors="replace"), response.content_type == "text/html")
            if (target := _redirected(url, headers.get("location", ""), self.base)) is None:
                return Response(
                    status, "the server redirected to a URL outside the base, which was not followed"
                )
            relative = target
        return Response(status, f"the server redirected more than {MAX_REDIRECTS} times")


def address(base: str, relative: str) -> str:
    """The URL that asks for JSON, whatever format `relative` names."""
    path, _, query = relative.partition("?")
    pairs = [pair for pair in query.split("&") if pair and not pair.startswith("_format=")]
    return f"{(base + path).rstrip('/')}?{'&'.join([*pairs, '_format=json'])}"


def _names_of(base: str, relative: str, text: str) -> list[str]:
    """The base, and any other spelling of it in a Bundle's links, longest first.

    In a container or behind a proxy, a server often calls itself by a name other than the one it is asked by.
    """
    try:
        links = items(from_json(text, allow_partial=True), "link")
    except ValueError:
        links = []
    names, prefix = {base.rstrip("/")}, urlsplit(base).path.rstrip("/")
    asked = f"/{relative.partition('?')[0]}".rstrip("/")
    for link in links:
        if not (url := re.match(r"(https?://[^/?]+)([^?]*)", str(dig(link, "url")))):
            continue
        if dig(link, "relation") == "self" and url[2].rstrip("/").endswith(asked):
            names.add(url[0].rstrip("/").removesuffix(asked))
        elif f"{url[2]}/".startswith(f"{prefix}/") and dig(link, "relation") in ("next", "previous", "prev"):
            names.add(url[1] + prefix)
    return sorted(names | {name.replace("/", "\\/") for name in names}, key=len, reverse=True)


def _redirected(url: str, location: str, base: str) -> str | None:
    try:
        return within(urljoin(url, location), base)
    except ValueError:
        return None


def _raise_for_outage(status: int, headers: Mapping[str, str]) -> None:
    if status == 401:
        raise Stopped("HTTP 401: give the server's credentials in fhir_headers (for an export, --header)")
    if status == 429:
        raise RateLimited("HTTP 429", retry_after(headers))
    if status >= 500 or status == 408:
        raise (_Crash if status == 500 else Outage)(f"HTTP {status}")


@contextlib.asynccontextmanager
async def open_client(
    base: str, endpoints: Endpoints, headers: Mapping[str, str] | None = None
) -> AsyncIterator[FhirClient]:
    import aiohttp

    async with aiohttp.ClientSession(headers=headers, cookie_jar=aiohttp.DummyCookieJar()) as session:
        caller = endpoints.caller("the FHIR server", base, timeout=TIMEOUT, paid=False, direct=True)
        yield FhirClient(base, _Remote(base, session, caller).send)
