"""A search, live or frozen, behind one method."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from medcta.errors import InputError, Unscored
from medcta.files import digest
from medcta.llms.client import Endpoints
from medcta.llms.transport import open_session
from medcta.parallel import in_thread
from medcta.settings import naming, scrub
from medcta.store.journal import Journal
from medcta.store.ledger import Ledger
from medcta.tools.search.hits import MAX_QUERY, MAX_TEXT, NO_RESULTS, Backend, Hit, numbered
from medcta.tools.search.setting import SearchSetting
from medcta.types import Record

_JOURNAL = "searches"


class NotRecorded(Unscored):
    """The search is frozen, and this query is not among those recorded."""


class _Recorded(Record):
    backend: str
    query: str
    hits: list[Hit]


@dataclass(frozen=True)
class Search:
    name: str
    """The back end, fit for a run's conditions: it holds no address or path."""
    _find: Callable[[str], Awaitable[list[Hit]]]

    @property
    def identity(self) -> Any:
        """JSON for cache keys. The name has a hash of the documents or of the frozen searches."""
        return {"search": self.name}

    async def search(self, query: str, k: int = 10, limit: int = MAX_TEXT) -> str:
        """Up to `k` numbered snippets in `limit` characters. Raises `Unscored`, or its `NotRecorded`."""
        query = " ".join(scrub(query)[:MAX_QUERY].split())
        return numbered((await self._find(query))[:k], limit) if query else NO_RESULTS


@contextlib.asynccontextmanager
async def open_search(
    setting: SearchSetting, endpoints: Endpoints, record: Path | None = None
) -> AsyncIterator[Search]:
    """`record` is where to keep searches if the setting names no place: in a run, `services.folder`.

    Raises `InputError` if the search cannot work. No request is sent until the first query.
    """
    if setting.frozen:
        yield _frozen(setting.frozen)
        return
    async with contextlib.AsyncExitStack() as stack:
        backend = await _backend(setting, endpoints, stack)
        if folder := setting.record or record:
            if folder.is_file() or folder.suffix == ".jsonl":
                raise InputError(f"{folder}: searches are recorded in a folder, not a file")
            ledger = stack.enter_context(contextlib.closing(Ledger(Journal(folder, _JOURNAL))))
            yield _recording(backend, ledger)
        else:
            yield Search(backend.name, backend.find)


async def _backend(setting: SearchSetting, endpoints: Endpoints, stack: contextlib.AsyncExitStack) -> Backend:
    from medcta.tools.search.folder import Folder
    from medcta.tools.search.services import EuropePMC, Serper

    if folder := setting.folder:
        return stack.enter_context(contextlib.closing(await in_thread(lambda: Folder(folder))))
    service = Serper if setting.chosen == "serper" else EuropePMC
    return service(setting, endpoints, await stack.enter_async_context(open_session()))


def _recording(backend: Backend, ledger: Ledger) -> Search:
    async def find(query: str) -> list[Hit]:
        async def ask() -> Any:
            return _Recorded(backend=backend.name, query=query, hits=await backend.find(query)).model_dump()

        stored = await ledger.remember(digest([backend.name, query.casefold()]), ask)
        return _Recorded.model_validate(stored).hits

    return Search(backend.name, find)


def _frozen(path: Path) -> Search:
    searches: dict[str, _Recorded] = {}
    with naming(f"{path}: a recorded search"):
        for line in Journal(path.parent if path.is_file() else path, _JOURNAL).read():
            recorded = _Recorded.model_validate(line.get("value"))
            searches.setdefault(recorded.query.casefold(), recorded)
    if not searches:
        raise InputError(
            f"{path}: holds no recorded searches ({_JOURNAL}.jsonl). "
            "Give the folder of a run that searched, or one that record= named"
        )

    async def find(query: str) -> list[Hit]:
        if query.casefold() not in searches:
            raise NotRecorded(f"the search is frozen, and {query[:80]!r} was not recorded")
        return searches[query.casefold()].hits

    backends = " and ".join(sorted({recorded.backend for recorded in searches.values()}))
    content = digest({query: recorded.model_dump() for query, recorded in searches.items()})
    return Search(f"{backends}, frozen ({content[:6]})", find)
