"""A model as a config declares it: a provider, and how the harness is to treat it."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    model_validator,
)

from medcta.llms.scripted import BaselineModel, Recorded
from medcta.settings import Name, Settings, build, describe, suggest

MAX_CONCURRENCY = 1000  # the size of the SDKs' connection pools
PROVIDERS = {
    "openai": "medcta.llms.OpenAI",
    "anthropic": "medcta.llms.Anthropic",
    "gemini": "medcta.llms.Gemini",
    "local": "medcta.llms.Local",
    "baseline": "medcta.llms.BaselineModel",
}
Concurrency = Annotated[int, Field(ge=1, le=MAX_CONCURRENCY)]


class Price(Settings):
    """Per million tokens, in whatever currency the budget is in."""

    input: NonNegativeFloat
    output: NonNegativeFloat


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

    may_change: ClassVar[frozenset[str]] = frozenset(
        {"abbr", "concurrency", "query_per_second", "retry", "timeout", "price", "serve"}
    )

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

    @property
    def is_live(self) -> bool:
        return not isinstance(self.provider, BaselineModel | Recorded)

    @property
    def address(self) -> str:
        return str(getattr(self.provider, "address", self.abbr))

    @property
    def rates(self) -> Price | None:
        """The price that replies are charged at."""
        return self.price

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
