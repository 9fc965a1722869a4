"""The two search services."""

import html
import os
import re
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

from medcta.errors import InputError, Outage, Stopped, Unscored
from medcta.llms.client import Endpoints
from medcta.llms.transport import exchange
from medcta.settings import hide_secrets
from medcta.tools.search.hits import MAX_HITS, Hit, keywords
from medcta.tools.search.setting import SearchSetting

if TYPE_CHECKING:
    import aiohttp

# Only a tag's name follows the bracket, so "p<0.05 ... n>10" is kept.
_BLOCK_TAG = re.compile(r"</?(?:h\d|p|br|div|sec|title|li)\b[^<>]{0,200}>")
_INLINE_TAG = re.compile(r"</?(?:[biu]|em|strong|italic|bold|sub|sup|span|sc)>")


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
