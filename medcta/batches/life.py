"""One batch's life at the service: it is created, waited for, downloaded and deleted."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

from medcta.batches.book import BatchBook
from medcta.batches.services import Absent, Batch, Body, QueueFull, our_errors, service_of
from medcta.errors import Outage, RateLimited, Stopped, Unscored
from medcta.llms.client import Client
from medcta.llms.pacing import Caller, Gate

T = TypeVar("T")
log = logging.getLogger(__name__)

FIRST_POLL, MAX_POLL, _TIMEOUT = 1.0, 60, 1800
"""Seconds: between two looks at a batch, at first and at most, and for one upload or download."""


class BatchLife:
    """Each step is stored before the next begins, so a later command can go on from any of them."""

    def __init__(self, client: Client, book: BatchBook) -> None:
        self._book, self.service, self._name = book, service_of(client.spec.provider), client.caller.name
        # One transfer at a time, since each holds a whole batch in memory. A failed deletion stops no batch.
        reaching = client.caller.reaching
        self._caller = Caller(self._name, Gate(1), 6 * client.spec.retry, _TIMEOUT, reaching=reaching)
        self._deleter = Caller(self._name, Gate(1), 2, 60, reaching=reaching)

    async def collect(self, batch: Batch, route: str, bodies: Mapping[str, Body]) -> Exception | None:
        """Store its replies. Without `bodies`, the batch is an earlier command's.

        Returns what to raise for a request that has no reply, or None if that is simply to go again.
        If this raises, the batch stays open for a later command.
        """
        problem: Exception | None = None
        try:
            while batch.id or await self._create(batch, route, bodies):
                with contextlib.suppress(*[Absent] * batch.is_guess):
                    if problem := await self._download(batch):
                        break
                batch.others, batch.id, bodies = [*batch.others, str(batch.id)], None, {}
        except Absent as error:
            if not batch.was_missed:  # another key would not know it either
                batch.was_missed = True
                self._book.save(batch)
                raise Stopped(
                    f"{self._name} does not have {batch.id} ({error}). Check the key. If it is right, "
                    "continue the run once more, and those requests are sent again"
                ) from error
            batch.id = None
        except (QueueFull, _Refused) as refusal:
            problem = refusal if isinstance(refusal, QueueFull) else Stopped(f"{self._name}: {refusal}")
        batch.is_collected = True
        self._book.save(batch)
        return problem

    async def delete(self, batch: Batch) -> None:
        try:
            with contextlib.suppress(Absent):
                await self._ask(lambda: self.service.delete(batch), self._deleter)
        except Unscored as error:
            log.warning("the requests of %s could not be deleted: %s", batch.id or batch.name, error)
        else:
            self._book.end(batch)

    async def _create(self, batch: Batch, route: str, bodies: Mapping[str, Body]) -> bool:
        """Whether the batch exists. A try that broke off may have created it, so the next one looks first."""
        may_exist = not bodies

        async def find_or_create() -> str | None:
            nonlocal may_exist
            known = [*batch.others, *(other.id for other in self._book.open.values())]
            if (found := await self.service.find(batch, known) if may_exist else None) or not bodies:
                return found
            may_exist, batch.is_guess = True, False
            try:
                with our_errors():
                    return await self.service.create(
                        batch, route, {batch.prefix + k: b for k, b in bodies.items()}
                    )
            except RateLimited:
                may_exist = False
                raise
            except Stopped as error:
                raise _Refused(error) from error

        try:
            batch.id = await self._ask(find_or_create, self._caller)
        except Absent as error:
            raise _Refused(f"it has no batch API, so give the model batch=False ({error})") from error
        self._book.save(batch)
        return bool(batch.id)

    async def _download(self, batch: Batch) -> Unscored | None:
        """Returns why a request may have no reply, or None if the batch turns out to be someone else's."""

        async def look() -> str | None:
            try:
                return await self.service.ending(batch)
            except Stopped as error:
                raise _Refused(f"it refused {batch.id}: {error}") from error

        async def store() -> bool:
            async for name, status, body in self.service.results(batch):
                if not name.startswith(batch.prefix):
                    return False
                if (key := name.removeprefix(batch.prefix)) not in self._book.replies:
                    self._book.add_reply(key, status, body)
            return True

        log.info("%s: waiting for %s, with %d requests", self._name, batch.id, len(batch.keys))
        pause = FIRST_POLL
        while not (ending := await self._ask(look, self._caller)):
            await asyncio.sleep(pause := min(1.2 * pause, MAX_POLL))
        if not await self._ask(store, self._caller):
            return None
        return (Unscored if ending == "cancelled" else Outage)(
            f"its batch ended as {ending}, with no reply to it"
        )

    async def _ask(self, work: Callable[[], Awaitable[T]], caller: Caller) -> T:
        async def once() -> T:
            with our_errors():
                return await work()

        return await caller.call(once)


class _Refused(Exception):
    """The service will not carry out the batch, and nothing was billed."""
