"""A model as a config declares it: a provider, and how the harness is to treat it."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    field_validator,
    model_validator,
)

from medcta.files import digest
from medcta.hosts import Reaching
from medcta.llms.prices import Price, list_price
from medcta.llms.provider import RemoteProvider
from medcta.llms.scripted import BaselineModel, Recorded
from medcta.settings import Name, Settings, build, describe, suggest

MAX_CONCURRENCY = 1000
PROVIDERS = {
    "openai": "medcta.llms.OpenAI",
    "anthropic": "medcta.llms.Anthropic",
    "gemini": "medcta.llms.Gemini",
    "local": "medcta.llms.Local",
    "baseline": "medcta.llms.BaselineModel",
}
Concurrency = Annotated[int, Field(ge=1, le=MAX_CONCURRENCY)]


class ModelSpec(Settings):
    """One flat dict in a config. The keys below are the harness's; the rest go to the class in `type`."""

    abbr: Name
    provider: Any
    agent: Any = None
    """Which agent plays, where a benchmark has a choice. The config layer builds it."""
    concurrency: Concurrency | None = None
    query_per_second: PositiveFloat | None = None
    retry: NonNegativeInt = 4
    timeout: PositiveFloat = 600
    price: Price | None = None
    serve: str | None = None
    """A command that starts this model's server, with `{port}` where its port goes."""
    fold_system: bool = False
    """Put the system message into the first user message, for chat templates that have no system role."""
    opens_thinking: bool = False
    """The chat template opens <think> itself, so a reply that never closes it is all thinking."""
    detect_cuts: bool = True
    """Leave an episode unscored if the server's token counts show that it cut the prompt."""
    batch: bool = False
    """Send its requests through the provider's batch API."""

    may_change: ClassVar[frozenset[str]] = frozenset(
        {
            "abbr",
            "concurrency",
            "query_per_second",
            "retry",
            "timeout",
            "price",
            "serve",
            "detect_cuts",
            "batch",
        }
    )

    identity_name = "ModelSpec"
    identity_keys = ("provider", "agent", "fold_system", "opens_thinking")

    @model_validator(mode="before")
    @classmethod
    def _split(cls, given: Any) -> Any:
        if isinstance(given, str):
            given = parse_model(given)
        if not isinstance(given, Mapping) or "provider" in given:
            return given
        ours = {key: value for key, value in given.items() if key in cls.model_fields}
        theirs = {key: value for key, value in given.items() if key not in ours}
        if isinstance(theirs.get("stop"), str):
            theirs["stop"] = [theirs["stop"]]
        provider = build(theirs, also_known=cls.model_fields.keys() - {"provider"})
        if not isinstance(provider, BaselineModel | Recorded) and not hasattr(provider, "chat"):
            raise ValueError(f"{given['type']} is not a model: it has no `async def chat(request)`")
        name = str(given.get("path") or describe(provider)["type"]).rstrip("/").rpartition("/")[2]
        return {"abbr": name, **ours, "provider": provider}

    @field_validator("serve")
    @classmethod
    def _check_command(cls, command: str | None) -> str | None:
        if command is not None and "{port}" not in command:
            raise ValueError(
                "the command must say where the port goes, "
                "as in 'vllm serve MODEL --host 127.0.0.1 --port {port}'"
            )
        return command

    def model_post_init(self, _: Any) -> None:
        if self.batch and self.is_live and (self.serve or not getattr(self.provider, "has_batches", False)):
            raise ValueError(
                f"batch: only OpenAI's and Anthropic's services have batches, and {self.abbr} is at neither. "
                "To batch only the judge, give --set judge.batch=true"
            )
        if self.serve:
            if not isinstance(self.provider, RemoteProvider):
                raise ValueError("serve starts a server, so the model must be one that uses it: openai/NAME")
            self.provider.serve_at("http://127.0.0.1/v1")  # the port is chosen when it starts

    @property
    def is_live(self) -> bool:
        return not isinstance(self.provider, BaselineModel | Recorded)

    @property
    def address(self) -> str:
        if self.serve:
            return f"serve:{digest(self.serve)[:6]}"
        return str(getattr(self.provider, "address", self.abbr))

    def reaching(self, role: str) -> Reaching:
        return Reaching(f"{role} {self.abbr}", self.address)

    @property
    def rates(self) -> Price | None:
        """The user's price, or else a hosted model's list price in US dollars, which is an estimate."""
        rates = self.rates_for(0)
        return rates.of_batch() if rates and self.batch else rates

    def rates_for(self, input_tokens: int, tier: str = "") -> Price | None:
        """The price outside a batch, for a prompt of this length, at the tier billed or asked for."""
        if self.price or not isinstance(self.provider, RemoteProvider):
            return self.price
        return list_price(self.address, self.provider.path, input_tokens, tier or self.provider.tier)

    def identity(self) -> Any:
        return describe(self, identity=True)

    def helper_identity(self) -> Any:
        """Of a model whose replies are used only when whole, such as a judge: `max_tokens` may be raised."""
        identity = self.identity()
        identity["provider"].pop("max_tokens", None)
        return identity

    def check(self) -> None:
        if check := getattr(self.provider, "check", None):
            check()


def parse_model(name: str, base_url: str | None = None) -> dict[str, Any]:
    """The config entry that `PROVIDER/NAME` stands for."""
    provider, _, path = name.strip().partition("/")
    if provider.lower() not in PROVIDERS or not path:
        hint = suggest(provider, PROVIDERS) if path else f"for your own server, write openai/{name}"
        raise ValueError(f"{name!r} is not PROVIDER/NAME; {hint}")
    entry = {"type": PROVIDERS[provider.lower()], "path": path}
    return (
        entry | {"base_url": base_url}
        if base_url and provider.lower() not in ("local", "baseline")
        else entry
    )
