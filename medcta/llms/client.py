"""Every model behind the same pacing, retries, prices and budget."""

import logging
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from medcta.errors import InputError, Stopped
from medcta.files import storable
from medcta.llms.pacing import Caller, Gate
from medcta.llms.provider import Provider
from medcta.llms.spec import ModelSpec
from medcta.types import Reply, Request

log = logging.getLogger(__name__)

# Tokenisers give about four characters a token, and none that we know of gives twelve on prose.
_CUT_CHARACTERS_PER_TOKEN = 12
_CUT_NOTE = (
    "the endpoint counted far fewer prompt tokens than were sent: "
    "it may be cutting prompts, so raise its context length"
)


class Client:
    """An `LLM` made of a `ModelSpec`."""

    def __init__(self, spec: ModelSpec, caller: Caller, endpoints: "Endpoints") -> None:
        self.spec, self.caller, self._endpoints = spec, caller, endpoints
        self._noted: set[str] = set()

    def as_sent(self, request: Request) -> Request:
        """The request that the provider gets in place of this one. Transcripts record it."""
        return _fold_system(request) if self.spec.fold_system else request

    async def chat(self, request: Request) -> Reply:
        request = self.as_sent(request)
        if isinstance(self.spec.provider, Provider):
            self.spec.provider.connect()
        reply = await self.caller.call(lambda: self._send(request))
        for note in set(reply.notes) - self._noted:
            log.warning("%s: %s", self.spec.abbr, note)
            self._noted.add(note)
        log.debug("%s\n>>> %s\n<<< %s", self.spec.abbr, request.messages[-1].content, reply.content)
        return reply

    async def _send(self, request: Request) -> Reply:
        started = time.monotonic()
        reply: Reply | str = await self.spec.provider.chat(request)
        reply = Reply(content=reply) if isinstance(reply, str) else reply
        content, cost, price = storable(reply.content), None, self.spec.price
        if self.spec.opens_thinking and not reply.reasoning and content and "</think>" not in content:
            content = f"<think>{content}"
        if price and reply.input_tokens is not None:
            cost = (reply.input_tokens * price.input + (reply.output_tokens or 0) * price.output) / 1e6
        if reply.finish in ("stop", "length"):
            self._endpoints.charge(self.spec.abbr, cost)
        sent = sum(len(message.content) for message in request.messages)
        cut = reply.input_tokens and reply.input_tokens * _CUT_CHARACTERS_PER_TOKEN < sent
        changes = {
            "content": content,
            "cost": cost,
            "notes": (*reply.notes, _CUT_NOTE) if cut else reply.notes,
            "seconds": round(time.monotonic() - started, 3),
            "stop": self.spec.provider.stop if isinstance(self.spec.provider, Provider) else (),
        }
        return reply.model_copy(update=changes)


class Endpoints:
    """The gates and the budget of one process.

    `share` is how many processes divide the limits, unless `share_at` says otherwise for an address.
    With `offline`, every request is turned away for that reason.
    """

    def __init__(
        self,
        specs: Iterable[ModelSpec] = (),
        *,
        concurrency: int | None = None,
        budget: float | None = None,
        share: int = 1,
        share_at: Mapping[str, int] | None = None,
        offline: str | None = None,
        logs: Path | None = None,
    ) -> None:
        self.spent, self._logs = 0.0, logs
        self.budget, self.offline = budget, offline
        self._share_at = share_at or {}
        self._specs, self._concurrency, self._share = list(specs), concurrency, share
        self._gates: dict[str, Gate] = {}
        self._clients: dict[int, Client] = {}
        self._callers: list[Caller] = []
        self._halted: str | None = None

    def client(self, spec: ModelSpec, role: str = "model") -> Client:
        if id(spec) not in self._clients:
            if self.budget is not None and spec.rates is None:
                raise InputError(
                    f"a budget needs prices: give {role} {spec.abbr} price=dict(input=..., output=...)"
                )
            self._specs.append(spec)
            sharing = [other for other in self._specs if other.address == spec.address]
            usual = getattr(spec.provider, "default_concurrency", Provider.default_concurrency)
            gate = self._gate(
                spec.address,
                self._concurrency or min((s.concurrency for s in sharing if s.concurrency), default=usual),
                min((s.query_per_second for s in sharing if s.query_per_second), default=None),
            )
            name = f"{role} {spec.abbr} at {spec.address}"
            self._callers.append(caller := Caller(name, gate, spec.retry, spec.timeout, self._check_budget))
            self._clients[id(spec)] = Client(spec, caller, self)
        return self._clients[id(spec)]

    def caller(
        self,
        name: str,
        address: str,
        *,
        concurrency: int = 16,
        query_per_second: float | None = None,
        retry: int = 4,
        timeout: float = 120,
        paid: bool = True,
    ) -> Caller:
        """The same treatment for a service that is not a model. `offline` stops only a `paid` one."""
        gate = self._gate(address, concurrency, query_per_second)
        allow = self._check_online if paid else lambda: None
        caller = Caller(f"{name} at {address}", gate, retry, timeout, allow)
        self._callers.append(caller)
        return caller

    async def start(self, specs: Iterable[ModelSpec]) -> None:
        """Make ready the models that are about to play."""

    def charge(self, model: str, cost: float | None) -> None:
        self.spent += cost or 0
        if cost is None and self.budget is not None:
            self._halt(f"{model} reports no token counts, so the budget cannot be kept")

    def revive(self) -> None:
        """Let stopped callers try again, as a server that outlives an outage must."""
        for caller in self._callers:
            caller.revive()

    @property
    def retries(self) -> int:
        return sum(caller.retries for caller in self._callers)

    async def close(self) -> None:
        for client in self._clients.values():
            if close := getattr(client.spec.provider, "close", None):
                await close()

    def _gate(self, address: str, concurrency: int, query_per_second: float | None) -> Gate:
        if address not in self._gates:
            share = self._share_at.get(address, self._share)
            rate = query_per_second and query_per_second / share
            self._gates[address] = Gate(max(concurrency // share, 1), rate)
        return self._gates[address]

    def _check_online(self) -> None:
        if self.offline:
            raise Stopped(self.offline)

    def _check_budget(self) -> None:
        self._check_online()
        if self.budget is not None and self.spent >= self.budget:
            self._halt(f"the budget of {self.budget:g} is spent; raise it with --budget to go on")
        if self._halted:
            raise Stopped(self._halted)

    def _halt(self, reason: str) -> None:
        if not self._halted:
            self._halted = reason
            log.error("%s", reason)


def _fold_system(request: Request) -> Request:
    if len(request.messages) < 2 or request.messages[0].role != "system":
        return request
    system, first, *rest = request.messages
    return replace(request, messages=(replace(first, content=f"{system.content}\n\n{first.content}"), *rest))
