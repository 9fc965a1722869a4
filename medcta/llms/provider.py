"""What the providers share: sampling settings, addresses and keys."""

import os
from typing import Any, ClassVar

from pydantic import Field, NonNegativeFloat, PositiveInt, PrivateAttr, SecretStr

from medcta.errors import InputError
from medcta.llms.faults import ADAPTATIONS, DEMANDS, read_failure, retry_after
from medcta.settings import Settings, Url, hide_secrets
from medcta.types import Request

__all__ = ["Provider", "RemoteProvider", "read_failure", "retry_after"]


class Provider(Settings):
    path: str = Field(min_length=1)
    """The model's name, as the provider knows it."""
    temperature: NonNegativeFloat | None = 0
    max_tokens: PositiveInt | None = 4096
    stop: tuple[str, ...] = ()

    default_concurrency: ClassVar[int] = 16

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
    def api_key(self) -> str:
        given = self.key.get_secret_value() if self.key else os.environ.get(self.key_variable)
        hide_secrets({"key": (key := (given or "").strip())})
        return key

    def check(self) -> None:
        if not self.api_key and (self.key_env or self.address == self.usual_url):
            raise InputError(
                f"no key for {self.address}: set {self.key_variable}, or give the URL of your own server"
            )
        if not (self.api_key.isascii() and self.api_key.isprintable()):
            raise InputError("the key holds a line break or another character that no key has")
