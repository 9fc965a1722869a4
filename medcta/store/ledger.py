"""What was asked and answered, stored as it arrives, so that nothing is paid for twice."""

import asyncio
import hashlib
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any

from medcta.files import digest
from medcta.store.journal import Journal
from medcta.store.usage import Usage
from medcta.types import Reply, Request

Key = tuple[str, int]
"""A task's id and the repeat."""


def request_key(request: Request) -> str:
    messages = [
        (
            message.role,
            message.content,
            [hashlib.sha256(image.data).hexdigest() for image in message.images],
            [(call.name, call.arguments) for call in message.calls],
        )
        for message in request.messages
    ]
    functions = [function.model_dump() for function in request.functions]
    return digest([messages, functions, request.may_call, request.json_schema])


class Ledger:
    """One journal in memory: of a model on a dataset, or of a judge or other model that all share."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._values: defaultdict[Key | None, dict[str, Any]] = defaultdict(dict)
        self._in_flight: dict[tuple[Key | None, str], asyncio.Future[Any]] = {}
        self.episodes: dict[Key, dict[str, Any]] = {}
        self.failures: dict[Key, str] = {}
        self.usage: defaultdict[str, Usage] = defaultdict(Usage)
        """By who replied: "model", or a helper's role."""
        self.answered: set[str] = set()
        """Those of them that gave a reply that could be used."""
        self.conditions: defaultdict[str, set[str]] = defaultdict(set)
        for record in journal.read():
            self._absorb(record)

    async def remember(self, key: str, produce: Callable[[], Awaitable[Any]], of: Key | None = None) -> Any:
        """The JSON value stored under `key`, or else produced and stored now."""

        async def store() -> Any:
            value = await produce()
            self._add(of, kind="result", key=key, value=value)
            return value

        return await self._once(of, key, store)

    async def reply(
        self, key: str, ask: Callable[[], Awaitable[Reply]], by: str, of: Key | None = None
    ) -> Reply:
        """The reply stored under `key`, or else asked for and stored now."""

        async def store() -> Any:
            return self.add_reply(await ask(), by, key, of)

        return Reply.model_validate(await self._once(of, key, store))

    def add_reply(self, reply: Reply, by: str, key: str | None = None, of: Key | None = None) -> Any:
        """Store and count a reply. One without a key is kept for the record, and never served again."""
        value = reply.model_dump(mode="json")
        self._add(of, kind="reply", key=key, by=by, value=value)
        return value

    def add_episode(self, of: Key, episode: dict[str, Any], conditions: dict[str, str]) -> None:
        self._add(of, kind="episode", conditions=conditions, episode=episode)

    def add_failure(self, of: Key, reason: str) -> None:
        self._add(of, kind="failure", reason=reason)

    def close(self) -> None:
        self._journal.close()

    async def _once(self, of: Key | None, key: str, store: Callable[[], Awaitable[Any]]) -> Any:
        if key in self._values[of]:
            return self._values[of][key]
        if (future := self._in_flight.get((of, key))) is None:
            future = self._in_flight[of, key] = asyncio.ensure_future(store())
            future.add_done_callback(lambda _: self._in_flight.pop((of, key)))
        return await future

    def _add(self, of: Key | None, **fields: Any) -> None:
        record = fields if of is None else {"task": of[0], "repeat": of[1], **fields}
        self._journal.append(record)
        self._absorb(record)

    def _absorb(self, record: dict[str, Any]) -> None:
        of = (record["task"], record["repeat"]) if "task" in record else None
        if record["kind"] == "reply":
            self.usage[record["by"]].add(Reply.model_validate(record["value"]))
            self.answered.update([record["by"]] if record["key"] else [])
        if of in self.episodes:
            return
        if record.get("key"):
            self._values[of].setdefault(record["key"], record["value"])
        elif of and record["kind"] == "episode":
            self.episodes[of] = record["episode"]
            self._values.pop(of, None)
            self.failures.pop(of, None)
            for name, value in record["conditions"].items():
                self.conditions[name].add(value)
        elif of and record["kind"] == "failure":
            self.failures[of] = record["reason"]
