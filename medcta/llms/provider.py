"""What the providers share: sampling settings, addresses and keys."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeFloat, PositiveInt, PrivateAttr, SecretStr

from medcta.addresses import is_loopback
from medcta.errors import InputError
from medcta.files import digest
from medcta.llms.faults import ADAPTATIONS, DEMANDS
from medcta.llms.turns import schema_in_words
from medcta.settings import Settings, Url, hide_secrets
from medcta.types import Reply, Request


class SchemaRefused(Exception):
    """An endpoint does not take one request's "response_format", or its "strict" functions."""


class Provider(Settings):
    path: str = Field(min_length=1)
    """The model's name, as the provider knows it."""
    temperature: NonNegativeFloat | None = 0
    max_tokens: PositiveInt | None = 4096
    stop: tuple[str, ...] = ()

    default_concurrency: ClassVar[int] = 16
    has_batches: ClassVar[bool] = False

    identity_keys: ClassVar[tuple[str, ...]] = ("path", "temperature", "max_tokens", "stop")

    def model_post_init(self, _: Any) -> None:
        if "" in self.stop:
            raise ValueError("stop: an empty stop string would end every reply at once")

    @property
    def address(self) -> str:
        """The endpoint. Models at one address share its limits."""
        return self.path

    def check(self) -> None:
        """Raise `InputError` now if no request could succeed, as when a key or an extra is missing."""

    def connect(self) -> object:
        """Do the slow part of starting, such as importing an SDK, before any timeout is running."""

    def prepare(self, request: Request) -> Request:
        """The request with whatever this endpoint has turned out to need in its history."""
        return request

    def hint(self, error: str) -> str:
        """What to add to an error that stops this model."""
        return ""

    async def silent_limit(self) -> int | None:
        """For a server that cuts long prompts without an error, its context in tokens, or 0 if unknown."""
        return None

    async def close(self) -> None:
        """Release connections."""


class RemoteProvider(Provider):
    base_url: Url | None = None
    key: SecretStr | None = None
    key_env: str | None = None
    """The variable that holds the key, if not the provider's usual one."""
    headers: dict[str, str] = Field(default_factory=dict)
    extra_body: dict[str, Any] = Field(default_factory=dict)
    """Further fields of each request, such as `reasoning_effort` or `seed`."""
    stream: bool = False
    """Have replies sent piece by piece, for a gateway that drops a connection that stays silent."""

    may_change: ClassVar[frozenset[str]] = frozenset({"base_url", "key", "key_env", "headers", "stream"})
    usual_key_env: ClassVar[str]
    usual_url: ClassVar[str]

    _served_at: str | None = PrivateAttr(default=None)
    _learnt: set[str] = PrivateAttr(default_factory=set)
    """The `ADAPTATIONS` and `DEMANDS` that this endpoint's errors have asked for."""
    _refused: set[str] = PrivateAttr(default_factory=set)
    """Hashes of the schemas, and of the sets of strict functions, that this endpoint has refused."""
    _only_host: bool = PrivateAttr(default=True)
    """Whether no other host of the run looks for its key in the same variable."""

    identity_keys = ("extra_body",)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """A request reads private attributes twenty times, and pydantic's own way is slow."""
            private = object.__getattribute__(self, "__pydantic_private__") if name[1:2] != "_" else None
            return private[name] if private and name in private else super().__getattr__(name)

    async def chat(self, request: Request) -> Reply:
        """A schema that the endpoint refuses is left out of the requests that have it, and of no others."""
        strict = [f.model_dump() for f in request.functions if f.name in request.strict_functions]
        held = {"response_format": request.json_schema, "strict": strict}
        keys = {name: digest([value, request.strict]) for name, value in held.items() if value}
        dropped = [name for name, key in keys.items() if key in self._refused]
        while True:
            sent = schema_in_words(request) if "response_format" in dropped else request
            try:
                reply = await self._ask(replace(sent, strict_functions=()) if "strict" in dropped else sent)
            except SchemaRefused as refused:
                dropped.append(str(refused))
            else:
                self._refused.update(keys[name] for name in dropped)
                notes = (*reply.notes, *(ADAPTATIONS[name][1] for name in dropped))
                return reply.model_copy(update={"notes": notes}) if dropped else reply

    async def _ask(self, request: Request) -> Reply:
        raise NotImplementedError

    def _learn(self, name: str) -> None:
        """Make one of the `ADAPTATIONS` or `DEMANDS` from now on, unless it concerns one request's schema."""
        if name in ("response_format", "strict"):
            raise SchemaRefused(name)
        self._learnt.add(name)

    @property
    def tier(self) -> str:
        """The tier of service that `extra_body` asks for."""
        asked = (self.extra_body.get(name) for name in ("service_tier", "serviceTier"))
        return str(next(filter(None, asked), ""))

    @property
    def given_url(self) -> str | None:
        return self._served_at or self.base_url

    @property
    def address(self) -> str:
        return (self.given_url or self.usual_url).rstrip("/")

    @property
    def notes(self) -> tuple[str, ...]:
        """What the user is told of the changes that the endpoint has asked for."""
        learnt = self._learnt
        return tuple(note for name, (_, note) in (ADAPTATIONS | DEMANDS).items() if name in learnt)

    def serve_at(self, url: str) -> None:
        """Send requests to a server that the run starts. The settings, which are saved, stay as they are."""
        self._served_at = url

    @property
    def key_variable(self) -> str:
        return self.key_env or self.usual_key_env

    @property
    def host(self) -> str:
        return urlsplit(self.address).hostname or ""

    @property
    def is_own_host(self) -> bool:
        """Whether the address is that of the provider whose usual key this model reads."""
        return self.host == urlsplit(self.usual_url).hostname

    @property
    def distrust(self) -> str:
        """Why this address gets nothing from the provider's usual variables. Empty if it does."""
        if urlsplit(self.address).scheme != "https" and not is_loopback(self.address):
            return "plain http to another machine is not encrypted"
        return "" if self._only_host or self.is_own_host else "the run has several hosts that it could be for"

    @property
    def api_key(self) -> str:
        given = self.key.get_secret_value() if self.key else os.environ.get(self.key_variable)
        hide_secrets({"key": (key := (given or "").strip())})
        return "" if self._withholds_key else key

    @property
    def _withholds_key(self) -> bool:
        return not (self.key or self.key_env) and bool(self.distrust and os.environ.get(self.key_variable))

    def hint(self, error: str) -> str:
        if not (self._withholds_key and error.startswith(("HTTP 400", "HTTP 401", "HTTP 403"))):
            return ""
        return (
            f". {self.key_variable} was not sent, because {self.distrust}. "
            f"If it is this server's key, give this model key_env={self.key_variable}"
        )

    def check(self) -> None:
        if not self.api_key and (self.key_env or self.address == self.usual_url):
            raise InputError(
                f"no key for {self.address}: set {self.key_variable}, or give the URL of your own server"
            )
        if not (self.api_key.isascii() and self.api_key.isprintable()):
            raise InputError("the key holds a line break or another character that no key has")


def share_keys(providers: Iterable[Any]) -> None:
    """Tell each of a run's providers whether its key's variable could be meant for another host."""
    readers: defaultdict[str, list[RemoteProvider]] = defaultdict(list)
    for provider in providers:
        if isinstance(provider, RemoteProvider) and not provider.key:
            readers[provider.key_variable].append(provider)
    for group in readers.values():
        alone = len({provider.host for provider in group}) == 1
        for provider in group:
            provider._only_host = alone
