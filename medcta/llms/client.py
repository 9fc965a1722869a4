"""Asking models: a `Client` for each, and the `Endpoints` that hold their limits, servers and budget."""

import asyncio
import contextlib
import functools
import logging
import math
import re
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from medcta.errors import InputError, Stopped, Unscored
from medcta.files import contents, storable
from medcta.hosts import Reaching
from medcta.llms.cutting import CutDetector, counted_too_few, too_few_to_be_whole
from medcta.llms.forms import calls_in_text
from medcta.llms.pacing import Caller, Gate
from medcta.llms.prices import bills, keeper
from medcta.llms.provider import Provider, RemoteProvider, share_keys
from medcta.llms.serving import Device, Server, device_of
from medcta.llms.spec import PROVIDERS, ModelSpec
from medcta.llms.transport import Post, by_batch, route
from medcta.llms.turns import fold_system, with_unique_ids
from medcta.parallel import using
from medcta.types import Reply, Request
from medcta.types.troubles import CUT_NOTE, NEVER_NORMAL, doubt, troubles_of

log = logging.getLogger(__name__)

_EARLY = 3
"""How many replies must show the same trouble before the user is warned."""
_IF_MISCOUNTED = "If the server only miscounts tokens, give this model detect_cuts=False"
# What a service adds to the name that was asked for: a date, a version, a tag or a file's ending.
_VERSION = re.compile(r"([-@:](latest|free|preview|v?\d{3,8}(-\d\d){0,2}|\d\d-\d\d(\d\d)?)|\.gguf)+$")

_WHERE_A_MODEL_IS = {"type", "path", "base_url", "key", "key_env", "serve"}


class Client:
    """An `LLM` made of a `ModelSpec`."""

    def __init__(self, spec: ModelSpec, caller: Caller, endpoints: "Endpoints", role: str = "model") -> None:
        self.spec, self.caller, self._endpoints, self.role = spec, caller, endpoints, role
        self._provider = spec.provider if isinstance(spec.provider, Provider) else None
        self._server = endpoints.server(spec)
        self._cuts = CutDetector()
        self._noted: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._served = ""
        self._written = 0
        self._closes_thinking = False
        """Whether a reply has closed a <think> that it never opened, so the chat template must open it."""

    def as_sent(self, request: Request) -> Request:
        """The request that the provider gets in place of this one. Transcripts record it."""
        request = with_unique_ids(fold_system(request) if self.spec.fold_system else request)
        return self._provider.prepare(request) if self._provider else request

    async def chat(self, request: Request) -> Reply:
        request = self.as_sent(request)
        if borrowed := self._endpoints.borrow(self):
            return borrowed
        if self._server:
            await self._start(self._server)
        if self._provider:
            self._provider.connect()
        with using(by_batch, self._endpoints.post_for(self, request)) as post:
            while not post and self._endpoints.reserved and self._endpoints.budget_left <= 0:
                await asyncio.sleep(1)  # the batches under way may need all that is left
            reply = await (self._batch_caller if post else self.caller).call(lambda: self._send(request))
        self._written += reply.output_tokens or 0
        self._warn_early(reply)
        log.debug("%s\n>>> %s\n<<< %s", self.spec.abbr, request.messages[-1].content, reply.content)
        return reply

    @property
    def usual_output(self) -> float:
        """The mean length of its replies so far, in tokens."""
        return self._written / (self._counts["replies"] or 1)

    @functools.cached_property
    def _batch_caller(self) -> Caller:
        """With no limit on requests at once, or on their time. A batch is checked against the budget."""
        return Caller(
            self.caller.name, Gate(sys.maxsize), self.spec.retry, None, self._endpoints.check_online
        )

    async def _start(self, server: Server) -> None:
        self.caller.check()
        if self.role == "judge":
            await self._endpoints.device(server.command).after_players(server)
        try:
            self.spec.provider.serve_at(await server.url())
        except Stopped as error:
            raise self.caller.stop(str(error)) from error

    async def _send(self, request: Request) -> Reply:
        if self._server:
            self._server.check()
        started = time.monotonic()
        billed: list[Reply] = []
        try:
            with using(bills, billed):
                reply = await self._receive(request, billed)
            await self._refuse_if_cut(request, reply)
            billed.pop()
        except Stopped as error:
            hint = self._provider.hint(str(error)) if self._provider else ""
            raise Stopped(f"{error}{hint}") from error
        finally:
            for discarded in billed:
                priced = self._charge(discarded, discarded=True)
                keeper.get(lambda _: None)(priced)
        return self._charge(reply, seconds=round(time.monotonic() - started, 3))

    async def _receive(self, request: Request, billed: list[Reply]) -> Reply:
        """The provider's reply. It also becomes the last of `billed`, in place of its bare counts."""
        reply: Reply | str = await self.spec.provider.chat(request)
        reply = Reply(content=reply) if isinstance(reply, str) else reply
        content = storable(reply.content)
        if "</think>" in content and "<think>" not in content and not reply.reasoning and reply.thinking:
            self._closes_thinking = True
        opened = self.spec.opens_thinking or (self._closes_thinking and reply.finish == "length")
        if opened and content and "</think>" not in content and not reply.thinking:
            content = f"<think>{content}"
        changes = {
            "content": content,
            "notes": (*reply.notes, CUT_NOTE) if counted_too_few(request, reply) else reply.notes,
            "stop": self._provider.stop if self._provider else (),
            "troubles": reply.troubles or self._troubles(request, reply),
        }
        if billed and reply.input_tokens is not None:
            billed.pop()
        billed.append(reply := reply.model_copy(update=changes))
        return reply

    def _charge(self, reply: Reply, **changes: Any) -> Reply:
        """Count a reply against the budget, and return it with its cost and these other fields."""
        price = self.spec.rates_for(reply.input_tokens or 0, reply.tier)
        cost = (price.of_batch() if by_batch.get() else price).cost(reply) if price else None
        answered = reply.finish in ("stop", "length") and (reply.content or not reply.troubles)
        if answered or reply.input_tokens is not None:
            self._endpoints.charge(self.spec.abbr, cost, reply)
        changes |= {"cost": cost, "estimated": cost is not None and not self.spec.price}
        return reply.model_copy(update=changes)

    def _troubles(self, request: Request, reply: Reply) -> tuple[str, ...]:
        asked = self._provider.path if self._provider else reply.served
        # On Azure, the name asked for is the user's own name for a deployment.
        renamed = reply.served and not getattr(self._provider, "is_azure", False)
        written = self.role == "model" and request.may_call and not reply.calls
        found = {
            "calls_in_text": written and calls_in_text(reply.text),
            "unasked_calls": reply.calls and not request.functions,
            "other_model": renamed and _plain_name(reply.served) != _plain_name(asked),
        }
        return tuple(name for name, present in found.items() if present)

    async def _refuse_if_cut(self, request: Request, reply: Reply) -> None:
        if not self.spec.detect_cuts or not isinstance(provider := self._provider, RemoteProvider):
            return
        limit = await provider.silent_limit()
        # A hosted gateway's counts vary with the back end that answers, so they cannot be compared.
        steady = limit is not None or provider.address.startswith("http:")
        if (steady and self._cuts.was_cut(request, reply, limit)) or too_few_to_be_whole(request, reply):
            problem = (
                f"the server cut a conversation to fit its context{f' of {limit} tokens' if limit else ''}, "
                "so the model did not see all of it. Raise the context length "
                "(Ollama: OLLAMA_CONTEXT_LENGTH=32768 on the server, or num_ctx in the Modelfile)"
            )
            self._warn("cut", f"{problem}. Such episodes are left unscored. {_IF_MISCOUNTED}")
            raise Unscored(problem)

    def _warn_early(self, reply: Reply) -> None:
        """Say what looks wrong while stopping the run is still cheap."""
        for note in reply.notes:
            self._warn(note, note)
        if reply.served and self._served and reply.served != self._served:
            self._warn("changed", f"the served model changed from {self._served} to {reply.served}")
        self._served = reply.served or self._served
        self._counts["replies"] += 1
        for trouble in troubles_of(reply):
            if trouble == "empty" and reply.finish == "length":
                continue
            self._counts[trouble] += 1
            due = self._counts[trouble] >= (1 if trouble in NEVER_NORMAL else _EARLY)
            if due and (message := doubt(trouble, self._counts[trouble], self._counts["replies"])):
                self._warn(
                    trouble, f"{message} It is {reply.served}." if trouble == "other_model" else message
                )

    def _warn(self, subject: str, message: str) -> None:
        if subject not in self._noted:
            self._noted.add(subject)
            log.warning("%s: %s", self.spec.abbr, message)


def _plain_name(model: str) -> str:
    return _VERSION.sub("", model[-200:].lower().rstrip("/").rpartition("/")[2])


class Endpoints:
    """The gates, the budget and the model servers of one process.

    `share` is how many processes divide the limits, unless `share_at` says otherwise for an address.
    With `offline`, every request is turned away for that reason. The servers' logs go to `logs`.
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
        self._idle: list[ModelSpec] = []
        self._gates: dict[str, Gate] = {}
        self._clients: dict[tuple[int, str], Client] = {}
        self._callers: list[Caller] = []
        self._halted: str | None = None
        self._devices: defaultdict[str, Device] = defaultdict(Device)
        self.reserved: dict[str, float] = {}
        """What each batch that is under way is expected to cost."""
        self.borrow: Callable[[Client], Reply | None] = lambda _: None
        self.post_for: Callable[[Client, Request], Post | None] = lambda *_: None
        """A run sets these two, for `--reuse-from` and for batches."""

    def know_hosts(self, stored: Any) -> None:
        """Count the hosts in a run's stored settings too. A key could be meant for one that is now idle."""
        for entry in contents(stored):
            if isinstance(entry, dict) and entry.get("type") in PROVIDERS.values():
                place = {key: entry[key] for key in entry.keys() & _WHERE_A_MODEL_IS}
                with contextlib.suppress(ValueError):  # its command may be hidden
                    self._idle.append(ModelSpec.model_validate(place))

    def client(self, spec: ModelSpec, role: str = "model") -> Client:
        """One client for each role that a model has, so that a failure names the role that met it."""
        if (key := (id(spec), role)) not in self._clients:
            if self.budget is not None and spec.rates is None:
                raise InputError(
                    f"a budget needs prices: give {role} {spec.abbr} price=dict(input=..., output=...)"
                )
            self._specs.append(spec)
            share_keys(other.provider for other in (*self._specs, *self._idle))
            sharing = [other for other in self._specs if other.address == spec.address]
            usual = getattr(spec.provider, "default_concurrency", Provider.default_concurrency)
            gate = self._gate(
                spec.address,
                self._concurrency or min((s.concurrency for s in sharing if s.concurrency), default=usual),
                min((s.query_per_second for s in sharing if s.query_per_second), default=None),
            )
            if role != "model" and (server := self.server(spec)):
                server.kept = True
            name = f"{role} {spec.abbr} at {route(spec.address)}"
            patient = "retry" not in spec.model_fields_set
            caller = Caller(
                name, gate, spec.retry, spec.timeout, self._check_budget, patient, spec.reaching(role)
            )
            self._callers.append(caller)
            self._clients[key] = Client(spec, caller, self, role)
        return self._clients[key]

    def device(self, command: str) -> Device:
        return self._devices[device_of(command)]

    def server(self, spec: ModelSpec) -> Server | None:
        """The server of a model with `serve`. Models with the same command share one."""
        if not spec.serve:
            return None
        return self.device(spec.serve).servers.setdefault(
            spec.serve, Server(spec.serve, spec.abbr, self._logs)
        )

    def turn(self, spec: ModelSpec) -> contextlib.AbstractAsyncContextManager[None]:
        """Hold this while a model plays. Served models on one GPU then run one after another."""
        server = self.server(spec)
        return self.device(server.command).turn(server) if server else contextlib.nullcontext()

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
        direct: bool = False,
    ) -> Caller:
        """The same treatment for a service that is not a model. `offline` stops only a `paid` one."""
        gate = self._gate(address, concurrency, query_per_second)
        allow = self.check_online if paid else lambda: None
        caller = Caller(
            f"{name} at {route(address)}",
            gate,
            retry,
            timeout,
            allow,
            reaching=Reaching(name, address, direct),
        )
        self._callers.append(caller)
        return caller

    def charge(self, model: str, cost: float | None, reply: Reply) -> None:
        self.spent += cost or 0
        if cost is None and self.budget is not None:
            cause = (
                "reports no token counts"
                if reply.input_tokens is None
                else f"has no list price for the {reply.tier} tier, and no price= of yours"
            )
            self._halt(f"{model} {cause}, so the budget cannot be kept")

    def revive(self) -> None:
        """Let stopped callers try again, as a server that outlives an outage must."""
        for caller in self._callers:
            caller.revive()

    @property
    def budget_left(self) -> float:
        if self.budget is None:
            return math.inf
        return -math.inf if self._halted else self.budget - self.spent - sum(self.reserved.values())

    @property
    def is_busy(self) -> bool:
        return any(gate.in_flight for gate in self._gates.values())

    @property
    def retries(self) -> int:
        return sum(caller.retries for caller in self._callers)

    async def close(self) -> None:
        servers = [server for device in self._devices.values() for server in device.servers.values()]
        await asyncio.gather(*(server.stop() for server in servers))
        for spec in {id(client.spec): client.spec for client in self._clients.values()}.values():
            if close := getattr(spec.provider, "close", None):
                await close()

    def _gate(self, address: str, concurrency: int, query_per_second: float | None) -> Gate:
        if address not in self._gates:
            share = 1 if address.startswith("serve:") else self._share_at.get(address, self._share)
            rate = query_per_second and query_per_second / share
            self._gates[address] = Gate(max(concurrency // share, 1), rate)
        return self._gates[address]

    def check_online(self) -> None:
        if self.offline:
            raise Stopped(self.offline)

    def _check_budget(self) -> None:
        self.check_online()
        if self.budget is not None and self.spent >= self.budget:
            self._halt(f"the budget of {self.budget:g} is spent; raise it with --budget to go on")
        if self._halted:
            raise Stopped(self._halted)

    def _halt(self, reason: str) -> None:
        if not self._halted:
            self._halted = reason
            log.error("%s", reason)
