"""The server to play against, at a URL or started by the run, and one episode's requests to it."""

import contextlib
import dataclasses
import logging
import re
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import parse_qsl, unquote

from medcta.benchmarks.medagentbench.as_of import is_ever_shown
from medcta.benchmarks.medagentbench.charts import fetch_chart, fetch_patient, links, read_page
from medcta.benchmarks.medagentbench.client import FhirClient, Response, address, open_client, within
from medcta.benchmarks.medagentbench.records import Resource
from medcta.benchmarks.medagentbench.server import SOFTWARE, Server
from medcta.benchmarks.medagentbench.tasks import Chart, EhrTask, Outcome, dig
from medcta.errors import InputError, Unscored
from medcta.llms.client import Endpoints
from medcta.parallel import in_thread
from medcta.settings import naming
from medcta.settings.commands import concealed

log = logging.getLogger(__name__)
EMBEDDED_BASE = "http://ehr.test/fhir/"
"""What a model is shown for the embedded server. The .test domain is reserved, and never resolves."""
EXTERNAL = "external"
Remember = Callable[[Any, Callable[[], Awaitable[Any]]], Awaitable[Any]]
"""As `RecordedModel.remember`."""

_SEARCH_ID = re.compile(r"(?<=[?&]_getpages=)[^&]+")
_GONE = ("HTTP 410", "HTTP 404")


class Reader:
    """`await reader(url)` is what the agent is told.

    A server forgets a search after a while (HAPI after an hour, or at a restart). An episode that is
    resumed later would find its `next` link gone. The reader then repeats the search for a new link.
    """

    def __init__(self, client: FhirClient, shown: str, limit: int, remember: Remember) -> None:
        self._client, self._shown, self._limit, self._remember = client, shown, limit, remember
        self._read: list[tuple[str, Outcome]] = []

    async def __call__(self, url: str) -> Outcome:
        async def fetch() -> Any:
            return (await self._fetch(url, len(self._read))).model_dump()

        outcome = Outcome.model_validate(await self._remember(["GET", url], fetch))
        self._read.append((url, outcome))
        return outcome

    async def _fetch(self, url: str, earlier: int) -> Outcome:
        """`earlier` is how many of the episode's responses can have given this URL."""
        outcome = await self._client.get_for_agent(url, self._shown, self._limit)
        if outcome.ok or not outcome.text.startswith(_GONE) or not (source := self._source(url, earlier)):
            return outcome
        index, relation = source
        again = await self._fetch(self._read[index][0], index)
        if fresh := links(read_page(again.text)).get(relation):
            if search_id := _SEARCH_ID.search(fresh):  # the agent may have changed the offset or the count
                fresh = _SEARCH_ID.sub(lambda _: search_id[0], url)
            outcome = await self._client.get_for_agent(fresh, self._shown, self._limit)
        if outcome.text.startswith(_GONE):
            raise Unscored("a paging link from the FHIR server has expired, and a new one did not work")
        return outcome

    def _source(self, url: str, earlier: int) -> tuple[int, str] | None:
        """Which response first gave this link, and as what. None if the agent made it up."""
        wanted = self._page(url)
        for index, (_, outcome) in enumerate(self._read[:earlier]):
            for relation, link in links(read_page(outcome.text)).items():
                if relation != "self" and self._page(link) == wanted:
                    return index, relation
        return None

    def _page(self, url: str) -> str:
        if search_id := _SEARCH_ID.search(url):
            return search_id[0]
        return unquote(re.sub(r"&_format=[^&]*", "", within(url, self._shown) or url))


@dataclass(frozen=True)
class Connection:
    client: FhirClient
    shown: str
    """The base URL that a new episode is shown."""
    server: str
    """The kind of server, in words that hold no address."""
    _embedded: Server | None = None
    _now: datetime | None = None
    _charts: dict[str, Chart] = field(default_factory=dict)

    def at(self, task: EhrTask) -> "Connection":
        """The connection for all reads of a task, which shows the charts as they stood at its `now`."""
        if not self._embedded:
            refuse_now([task])
            return self
        return dataclasses.replace(self, client=_in_process(self._embedded, task.now), _now=task.now)

    async def chart(self, task: EhrTask) -> Chart:
        if task.id not in self._charts:
            self._charts[task.id] = await fetch_chart(self.client, task)
        return self._charts[task.id]

    def reader(self, shown: str, limit: int, remember: Remember) -> Reader:
        """For one episode, in which the server goes by `shown` and a response is cut at `limit`."""
        when = (
            [self._now.isoformat()] if self._now else []
        )  # what was stored for another instant is no answer
        return Reader(self.client, shown, limit, lambda asked, fetch: remember([*asked, *when], fetch))


@contextlib.asynccontextmanager
async def embedded(records: Sequence[Resource], seed: int) -> AsyncIterator[Connection]:
    server = await in_thread(lambda: Server(records))
    seeded = f" (seed {seed})" if server.about.startswith("synthetic") else ""
    yield Connection(_in_process(server, None), EMBEDDED_BASE, f"embedded, {server.about}{seeded}", server)


def _in_process(server: Server, now: datetime | None) -> FhirClient:
    """The server has no port, so no program can reach the whole charts or name another instant."""

    async def send(relative: str, _limit: int) -> Response:
        path, _, text = address("", relative).partition("?")
        query = parse_qsl(text, keep_blank_values=True)
        status, body = await in_thread(lambda: server.answer(EMBEDDED_BASE, path, query, now))
        return Response(status, body.decode())

    return FhirClient(EMBEDDED_BASE, send)


def warn_of_undated(records: Sequence[Resource]) -> None:
    if hidden := Counter(record["resourceType"] for record in records if not is_ever_shown(record)):
        counts = ", ".join(f"{count:,} {kind}" for kind, count in hidden.most_common())
        log.warning(
            "A task with a now is never shown these resources, whose type or time is not understood: %s",
            counts,
        )


def refuse_now(tasks: Sequence[EhrTask]) -> None:
    """Raises `InputError` for a task that a user's own server cannot serve."""
    if task := next((task for task in tasks if task.now), None):
        raise InputError(
            f"task {task.id} has a now, and the server at fhir_api_base would show what came later. "
            "Copy the charts with `medcta fhir export`, or give their files with --records"
        )


@contextlib.asynccontextmanager
async def external(
    base: str, headers: Mapping[str, str], tasks: Sequence[EhrTask], endpoints: Endpoints
) -> AsyncIterator[Connection]:
    async with open_client(base, endpoints, headers) as client:
        with naming("fhir_api_base"):
            statement = await fetch_capabilities(client, "Start it, or leave the key out to use our own")
        if invented := next((task.mrn for task in tasks if task.synthetic and task.mrn), None):
            try:
                await fetch_patient(client, invented)
            except Unscored as error:
                raise InputError(
                    f"fhir_api_base: {error}. These tasks are synthetic; for the real ones, "
                    "run `medcta download medagentbench` or give them with --data"
                ) from error
        ours = dig(statement, "software", "name") == SOFTWARE
        yield Connection(
            client,
            base if concealed(base) == base else EMBEDDED_BASE,  # a URL that may hold a key is not shown
            f"{SOFTWARE}, {dig(statement, 'implementation', 'description')}" if ours else EXTERNAL,
        )


async def fetch_capabilities(client: FhirClient, advice: str) -> Any:
    """The server's CapabilityStatement. Raises `InputError`, with `advice` if nothing answers."""
    try:
        outcome = await client.get(f"{client.base}metadata", client.base)
    except Unscored as error:
        raise InputError(f"{error}. {advice}") from error
    statement = read_page(outcome.text) if outcome.ok else None
    if dig(statement, "resourceType") != "CapabilityStatement":
        raise InputError(
            f"{client.base}metadata gave no CapabilityStatement, so this is not the base of a "
            f"FHIR server (which often ends in /fhir/): {outcome.text[:200]}"
        )
    return statement
