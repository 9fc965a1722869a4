"""How fast requests may go to one endpoint, and how often one is tried."""

import asyncio
import contextlib
import logging
import random
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from medcta.errors import Loading, Outage, RateLimited, Stopped, Unreachable, Unscored
from medcta.hosts import Reaching

T = TypeVar("T")
log = logging.getLogger(__name__)

MAX_WAIT = 900
"""A longer Retry-After, in seconds, is a spent quota in all but name."""
MAX_THROTTLES = 10
"""Rounds of 429s in a row, with no success between them, before the caller is stopped."""
MAX_FAILURES = 50
"""Requests in a row that use up their retries before the caller is stopped."""
MAX_DOWNTIME = 600
"""Seconds that a patient caller waits for a server that is loading, or that answered before and is down."""
_POLL = 3  # the attempt whose backoff, 2 to 4 s, separates the tries meanwhile


def backoff(attempt: int) -> float:
    return min(0.5 * 2.0 ** min(attempt, 10), 30) * random.uniform(0.5, 1)


class Gate:
    """One endpoint's limits. Concurrency halves on a 429, and climbs by one for each round of successes."""

    def __init__(self, concurrency: int, query_per_second: float | None = None) -> None:
        self.concurrency = concurrency
        self.query_per_second = query_per_second
        self.limit: float = concurrency
        self.round = 0
        self.reached = False
        self.in_flight = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._not_before = 0.0
        self._turnstile = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def slot(self, check: Callable[[], None]) -> AsyncIterator[None]:
        """Hold a place for one request. `check` can turn the request away while it waits."""
        self._waiting.append(admitted := asyncio.get_running_loop().create_future())
        self._admit()
        try:
            await admitted
            check()
            if self.query_per_second or self._not_before > time.monotonic():
                await self._keep_pace(check)
            yield
        finally:
            admitted.cancel()  # this has no effect once it is admitted
            self.in_flight -= not admitted.cancelled()
            self._admit()

    def _admit(self) -> None:
        """Let in all who fit at once. Requests that go through each stage together take much less CPU."""
        while self._waiting and self.in_flight < int(self.limit):
            if not (admitted := self._waiting.popleft()).done():
                self.in_flight += 1
                admitted.set_result(None)

    async def _keep_pace(self, check: Callable[[], None]) -> None:
        async with self._turnstile:
            check()
            while (delay := self._not_before - time.monotonic()) > 0:
                await asyncio.sleep(min(delay, 1))
                check()
            if self.query_per_second:
                self._not_before = time.monotonic() + 1 / self.query_per_second

    def succeeded(self) -> None:
        self.reached = True
        self.limit = min(self.limit + 1 / self.limit, self.concurrency)

    def throttled(self, sent_in_round: int, wait: float) -> bool:
        """Slow down, once for all the requests that were sent together. True for the first of them."""
        self._not_before = max(self._not_before, time.monotonic() + wait)
        if sent_in_round != self.round:
            return False
        self.round += 1
        self.limit = max(self.limit / 2, 1)
        return True


class Caller:
    """One user of an endpoint (a model, a tool server, a search service), with its retries and its fate."""

    def __init__(
        self,
        name: str,
        gate: Gate,
        retry: int,
        timeout: float | None,
        allow: Callable[[], None] = lambda: None,
        patient: bool = False,
        reaching: Reaching | None = None,
    ) -> None:
        self.name, self.gate, self.reaching = name, gate, reaching or Reaching(name)
        self.retries = 0
        self.stopped: str | None = None
        self._retry, self._timeout, self._allow = retry, timeout, allow
        self._patient = patient
        self._down_since: float | None = None
        self._throttles = self._failures = 0

    async def call(self, send: Callable[[], Awaitable[T]]) -> T:
        """What `send` returns, after as many tries as its outages need and the settings allow."""
        attempt = polls = 0
        while True:
            try:
                async with self.gate.slot(self.check):
                    return await self._try(send)
            except RateLimited as error:
                log.debug("%s: %s", self.name, error)
            except Outage as error:
                log.debug("%s: %s", self.name, error)
                if self._waits_for_server(error, polls):
                    await asyncio.sleep(backoff(min(polls, _POLL)))
                    polls += 1
                else:
                    self._give_up_if_due(error, attempt)
                    await asyncio.sleep(backoff(attempt))
                    attempt += 1
            self.retries += 1

    def revive(self) -> None:
        self.stopped = self._down_since = None
        self._throttles = self._failures = 0

    async def _try(self, send: Callable[[], Awaitable[T]]) -> T:
        sent_in_round, to = self.gate.round, self.reaching
        try:
            async with asyncio.timeout(self._timeout):
                with Reaching(to.use, to.address, to.direct):
                    result = await send()
        except TimeoutError as error:
            raise Outage(f"no reply within the timeout of {self._timeout:g} s") from error
        except RateLimited as error:
            wait = backoff(self._throttles) if error.retry_after is None else error.retry_after
            if wait > MAX_WAIT:
                raise self.stop(f"asked to wait {wait:.0f} s: {error}") from error
            self._throttles += self.gate.throttled(sent_in_round, wait)
            if self._throttles > MAX_THROTTLES:
                raise self.stop(f"still rate-limited after {MAX_THROTTLES} waits: {error}") from error
            raise
        except Stopped as error:
            raise self.stop(str(error)) from error
        except Unscored as error:
            if type(error) is Unscored:  # an outage is named when its tries run out
                raise Unscored(f"{self.name}: {error}") from error
            raise
        self._down_since = None
        self._throttles = self._failures = 0
        self.gate.succeeded()
        return result

    def _waits_for_server(self, error: Outage, polls: int) -> bool:
        self.gate.reached |= isinstance(error, Loading)
        if not (self._patient and self.gate.reached and isinstance(error, Loading | Unreachable)):
            return False
        limit = f"{MAX_DOWNTIME / 60:g} minutes"
        if self._down_since is None:
            self._down_since = time.monotonic()
            log.warning("%s is loading or down; waiting for up to %s (%s)", self.name, limit, error)
        if time.monotonic() - self._down_since > MAX_DOWNTIME or polls > MAX_DOWNTIME / 2:
            raise self.stop(f"cannot be reached, after a wait of {limit}: {error}") from error
        return True

    def _give_up_if_due(self, error: Outage, attempt: int) -> None:
        absent = isinstance(error, Unreachable)
        if attempt < (min(self._retry, 1) if absent and not self.gate.reached else self._retry):
            return
        self._failures += 1
        if absent:
            raise self.stop(f"cannot be reached: {error}") from error
        if self._failures >= MAX_FAILURES:
            raise self.stop(f"{MAX_FAILURES} requests in a row failed, the last with {error}") from error
        raise Unscored(f"{self.name} failed {attempt + 1} times, the last with {error}") from error

    def check(self) -> None:
        """Raise `Stopped` if no request may be sent."""
        if self.stopped:
            raise Stopped(self.stopped)
        self._allow()

    def stop(self, cause: str) -> Stopped:
        if not self.stopped:
            self.stopped = f"{self.name} stopped: {cause}"
            log.error("%s", self.stopped)
        return Stopped(self.stopped)
