"""Search by Serper, Europe PMC or a folder of documents, which can be recorded and frozen."""

import contextlib
import hashlib
import html
import logging
import os
import re
import sqlite3
import textwrap
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Protocol

from pydantic import AfterValidator, NonNegativeInt, PositiveFloat, model_validator

from medcta.errors import InputError, Outage, Stopped, Unscored
from medcta.files import digest, read_text, storable
from medcta.hosts import Reaching
from medcta.llms.client import Endpoints
from medcta.llms.transport import exchange, open_session
from medcta.parallel import in_thread
from medcta.settings import Settings, Url, hide_secrets, naming, refuse_unknown, scrub
from medcta.store.journal import Journal
from medcta.store.ledger import Ledger
from medcta.types import Record

if TYPE_CHECKING:
    import aiohttp

log = logging.getLogger(__name__)

UserPath = Annotated[Path, AfterValidator(Path.expanduser)]
_SERVICES = ("serper", "europepmc")

MAX_HITS = 10
MAX_QUERY = 1000
MAX_TEXT = 1500
NO_RESULTS = "The search found nothing. Try fewer or other words."

_SHORTEST_SNIPPET = 300
_FILLER = re.compile(
    "an?|and|are|as|at|by|do|does|for|from|how|in|is|not|of|on|or|that|the|to|what|when|which|why|with"
)

_JOURNAL = "searches"

# Only a tag's name follows the bracket, so "p<0.05 ... n>10" is kept.
_BLOCK_TAG = re.compile(r"</?(?:h\d|p|br|div|sec|title|li)\b[^<>]{0,200}>")
_INLINE_TAG = re.compile(r"</?(?:[biu]|em|strong|italic|bold|sub|sup|span|sc)>")

MAX_FOLDER_BYTES = 512 * 2**20
SUFFIXES = (".txt", ".md")
_PASSAGE = 800
_HEADING = 80


class SearchSetting(Settings):
    """A bare "serper" or "europepmc" stands for `dict(backend=...)`."""

    backend: Literal["serper", "europepmc", "folder"] | None = None
    """By default the folder if one is given, Serper if its key is set, and otherwise Europe PMC."""
    folder: UserPath | None = None
    base_url: Url | None = None
    key_env: str = "SERPER_API_KEY"
    record: UserPath | None = None
    """The folder that keeps every search, and answers those that it has already."""
    frozen: UserPath | None = None
    """A folder of recorded searches to answer from. No back end is asked."""
    query_per_second: PositiveFloat = 5
    retry: NonNegativeInt = 4
    timeout: PositiveFloat = 60

    may_change: ClassVar[frozenset[str]] = frozenset(
        {"base_url", "key_env", "record", "query_per_second", "retry", "timeout"}
    )

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        refuse_unknown([name := given.strip().lower()], _SERVICES, "search service")
        return {"backend": name}

    def model_post_init(self, _: Any) -> None:
        if self.record and self.frozen:
            raise ValueError("a frozen search records nothing: give record or frozen, not both")
        if (self.chosen == "folder") != (self.folder is not None):
            raise ValueError("backend='folder' and folder=PATH go together")
        if self.base_url and self.backend not in _SERVICES:
            raise ValueError("base_url needs backend='serper' or backend='europepmc'")

    def services(self) -> list[Reaching]:
        service = Serper if self.chosen == "serper" else EuropePMC
        return (
            [] if self.frozen or self.folder else [Reaching(service.name, self.base_url or service.usual_url)]
        )

    @property
    def chosen(self) -> str:
        keyed = os.environ.get(self.key_env, "").strip() or "key_env" in self.model_fields_set
        return self.backend or ("folder" if self.folder else "serper" if keyed else "europepmc")


class Hit(Record):
    title: str = ""
    text: str = ""
    source: str = ""


class Backend(Protocol):
    name: str

    async def find(self, query: str) -> list[Hit]:
        """The best `MAX_HITS`, whatever was asked for, so that one record serves every `k`."""
        ...


def keywords(query: str) -> list[str]:
    """The words alone: a model's colon, bracket or NOT must not act as a query language's syntax."""
    words = re.findall(r"\w+(?:[-.]\w+)*", query.lower())
    return [word for word in words if not _FILLER.fullmatch(word)]


def numbered(hits: Sequence[Hit], limit: int) -> str:
    """The hits as a numbered list of at most `limit` characters.

    Long hits are cut to fit. If that would leave each too short to read, the last ones are dropped.
    """
    shown = hits[: max(limit // _SHORTEST_SNIPPET, 1)] if _length(hits) > limit else hits
    lines = _lines(shown)
    room = limit + 1
    for rank, index in enumerate(sorted(range(len(lines)), key=lambda i: len(lines[i]))):
        if len(lines[index]) > (share := room // (len(lines) - rank) - 1):
            lines[index] = f"{lines[index][: share - 1]}…"
        room -= len(lines[index]) + 1
    return "\n".join(lines) or NO_RESULTS


def _lines(hits: Sequence[Hit]) -> list[str]:
    texts = (": ".join(filter(None, (hit.title, hit.text))) for hit in hits)
    return [f"{number}. {' '.join(text.split())}" for number, text in enumerate(texts, 1)]


def _length(hits: Sequence[Hit]) -> int:
    return len("\n".join(_lines(hits)))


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


class _Service(ABC):
    name: str
    usual_url: ClassVar[str]

    def __init__(
        self, setting: SearchSetting, endpoints: Endpoints, session: "aiohttp.ClientSession"
    ) -> None:
        address = (setting.base_url or self.usual_url).rstrip("/")
        self._url, self._session = f"{address.removesuffix('/search')}/search", session
        self._caller = endpoints.caller(
            self.name,
            address,
            query_per_second=setting.query_per_second,
            retry=setting.retry,
            timeout=setting.timeout,
        )

    async def find(self, query: str) -> list[Hit]:
        async def send() -> list[Hit]:
            try:
                return (await self._ask(query))[:MAX_HITS]
            except (KeyError, TypeError, AttributeError, ValueError) as error:
                raise Outage(f"the reply is not a list of results ({error!r:.100})") from error

        return await self._caller.call(send)

    @abstractmethod
    async def _ask(self, query: str) -> list[Hit]: ...


class Serper(_Service):
    name = "Serper"
    usual_url = "https://google.serper.dev"

    def __init__(
        self, setting: SearchSetting, endpoints: Endpoints, session: "aiohttp.ClientSession"
    ) -> None:
        super().__init__(setting, endpoints, session)
        self._key = os.environ.get(setting.key_env, "").strip()
        hide_secrets({"key": self._key})
        if not self._key:
            raise InputError(f"Serper needs a key: set {setting.key_env}, or search by 'europepmc'")
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{setting.key_env} holds a line break or another character that no key has")

    async def _ask(self, query: str) -> list[Hit]:
        answer = await exchange(
            self._session, "POST", self._url, json={"q": query}, headers={"X-API-KEY": self._key}
        )
        if answer.status == 400 and "not enough credits" in answer.text.lower():
            raise Stopped("the account has no credits left")
        if answer.status == 400 and "query not allowed" in answer.text.lower():  # its answer to bursts too
            raise Outage("HTTP 400: query not allowed")
        found = answer.json()
        if not found.keys() & {"organic", "searchParameters"}:
            raise KeyError("organic")
        entries = [found.get("answerBox") or {}, found.get("knowledgeGraph") or {}, *found.get("organic", ())]
        return [
            Hit(title=_first(entry, "title"), text=text, source=_first(entry, "link", "descriptionLink"))
            for entry in entries
            if (text := _first(entry, "answer", "snippet", "description")) or "position" in entry
        ]


class EuropePMC(_Service):
    name = "Europe PMC"
    usual_url = "https://www.ebi.ac.uk/europepmc/webservices/rest"

    async def _ask(self, query: str) -> list[Hit]:
        if not (words := keywords(query)):
            return []
        asked = {"query": " ".join(words), "format": "json", "resultType": "core", "pageSize": MAX_HITS}
        found = (await exchange(self._session, "GET", self._url, params=asked)).json()
        if "errMsg" in found:  # it comes with status 200
            raise Unscored(f"Europe PMC refused the search: {str(found['errMsg'])[:200]}")
        return [
            Hit(
                title=_plain(_first(entry, "title")).removesuffix("."),
                text=_plain(_first(entry, "abstractText")),
                source=f"{_first(entry, 'source')}:{_first(entry, 'id')}",
            )
            for entry in found["resultList"]["result"]
        ]


def _first(entry: dict[str, Any], *names: str) -> str:
    return next((str(entry[name]) for name in names if entry.get(name)), "")


def _plain(markup: str) -> str:
    """Abstracts hold tags, and titles hold them escaped."""
    return _INLINE_TAG.sub("", _BLOCK_TAG.sub(" ", html.unescape(markup))).strip()


class Folder:
    """Search over a user's own documents, ranked by SQLite's BM25."""

    def __init__(self, folder: Path) -> None:
        # It is built in a worker thread, and then used from the event loop's alone.
        self._index = sqlite3.connect(":memory:", check_same_thread=False)
        self._index.execute(
            "create virtual table passages using fts5(title, text, source unindexed, tokenize=porter)"
        )
        content = hashlib.sha256()
        for path in _documents(folder):
            source = storable(path.relative_to(folder).as_posix())
            rows = [(Path(source).stem, passage, source) for passage in _passages(read_text(path))]
            self._index.executemany("insert into passages values (?, ?, ?)", rows)
            content.update(repr(rows).encode())
        self.name = f"local documents ({content.hexdigest()[:6]})"

    async def find(self, query: str) -> list[Hit]:
        if not (words := keywords(query)):
            return []
        rows = self._index.execute(
            "select title, text, source from passages where passages match ? order by rank, rowid limit ?",
            (" OR ".join(f'"{word}"' for word in dict.fromkeys(words)), MAX_HITS),
        )
        return [Hit(title=title, text=text, source=source) for title, text, source in rows]

    def close(self) -> None:
        self._index.close()


def _documents(folder: Path) -> list[Path]:
    files = [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file() and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    documents = [path for path in files if path.suffix.lower() in SUFFIXES]
    if not documents:
        raise InputError(f"{folder}: is not a folder with {' or '.join(SUFFIXES)} files to search")
    if sum(path.stat().st_size for path in documents) > MAX_FOLDER_BYTES:
        raise InputError(f"{folder}: holds more text than the limit of {MAX_FOLDER_BYTES // 2**20} MB")
    if others := sorted(set(files) - set(documents)):
        log.warning("%s: %d files are not searched, such as %s", folder, len(others), others[0].name)
    return documents


def _passages(text: str) -> Iterator[str]:
    """Paragraphs, with a heading joined to what follows it and a long one divided."""
    held = ""
    for paragraph in re.split(r"\n[^\S\n]*\n", text):
        held = " ".join(f"{held} {paragraph}".split())
        if len(held) > _HEADING:
            # textwrap takes quadratic time over one endless word
            yield from textwrap.wrap(re.sub(rf"(\S{{{_PASSAGE}}})\S*|(\S+)", r"\1\2", held), _PASSAGE)
            held = ""
    if held:
        yield held
