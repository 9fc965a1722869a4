"""The GET requests of one episode, which are stored, and whose paging links outlive the server's."""

import re
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import unquote

from medcta.benchmarks.medagentbench.charts import links, read_page
from medcta.benchmarks.medagentbench.client import FhirClient, within
from medcta.benchmarks.medagentbench.tasks import Outcome
from medcta.errors import Unscored

Remember = Callable[[Any, Callable[[], Awaitable[Any]]], Awaitable[Any]]
"""As `Player.remember`."""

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
