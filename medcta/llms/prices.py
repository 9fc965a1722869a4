"""What a reply costs: at the user's price, or at a hosted service's list price from genai-prices."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

from pydantic import NonNegativeFloat

from medcta.addresses import is_loopback
from medcta.settings import Settings
from medcta.types import Reply

_LISTED = {"input": "input", "output": "output", "cached_input": "cache_read", "cache_write": "cache_write"}
# The tiers that have prices of their own, with the names that each may be listed under.
_TIERS = {"flex": ["flex"], "priority": ["priority", "fast"], "fast": ["fast", "priority"]}
_TIERS["ultrafast"] = ["ultrafast"]

bills: ContextVar[list[Reply]] = ContextVar("bills")
"""The counts of each reply that the current try has brought."""
keeper: ContextVar[Callable[[Reply], object]] = ContextVar("keeper")
"""Stores a discarded reply to the current request, so that a resumed run knows its cost."""


class Price(Settings):
    """Per million tokens, in whatever currency the budget is in. Reasoning is billed as output."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached_input: NonNegativeFloat | None = None
    """For prompt tokens that were read from the service's cache. By default, as `input`."""
    cache_write: NonNegativeFloat | None = None
    """For prompt tokens that were written to it. By default, as `input`."""

    def of_batch(self) -> "Price":
        """Both OpenAI and Anthropic charge half."""
        return Price(**{name: rate / 2 for name, rate in self if rate is not None})

    def cost(self, reply: Reply) -> float | None:
        if reply.input_tokens is None:
            return None
        special = [(reply.cached_tokens, self.cached_input), (reply.cache_write_tokens, self.cache_write)]
        billed = [(tokens, rate) for tokens, rate in special if rate is not None]
        plain = max(reply.input_tokens - sum(tokens for tokens, _ in billed), 0)
        billed += [(plain, self.input), (reply.output_tokens or 0, self.output)]
        return sum(tokens * rate for tokens, rate in billed) / 1e6


def list_price(address: str, model: str, input_tokens: int = 0, tier: str = "") -> Price | None:
    """In US dollars, for a prompt of this length at this tier of service.

    A model on the user's own server has none. Nor has a tier that is not listed.
    """
    if (known := _look_up(address, model)) is None:
        return None
    tier = tier.lower().removeprefix("service_tier_").removeprefix("on_demand_")
    variants = {name for variant in known.price_variants or () for name in variant.when.values()}
    names = _TIERS.get(tier, [])
    if tier == "flex" and known.id.startswith("gemini"):  # Google gives both the same discount
        names = [*names, "batch"]
    name = next((name for name in names if name in variants), "")
    if names and not name:
        return None
    context = dict.fromkeys(("service_tier", "speed", "processing"), name)
    prices = vars(known.get_prices(datetime.now(UTC), context))
    listed = {ours: prices.get(f"{theirs}_mtok") for ours, theirs in _LISTED.items()}
    rates = {name: _rate(price, input_tokens) for name, price in listed.items() if price is not None}
    return Price(**rates) if rates.keys() >= {"input", "output"} else None


@functools.cache
def _look_up(address: str, model: str) -> Any:
    url = urlsplit(address)
    # The table is slow to load. It also lists Modal, where users rent a GPU for a server of their own.
    if url.scheme != "https" or is_loopback(address) or (url.hostname or "").endswith(".modal.run"):
        return None
    from genai_prices.data_snapshot import get_snapshot

    try:
        return get_snapshot().find_provider_model(model.removeprefix("models/"), None, None, address)[1]
    except LookupError:
        return None


def _rate(price: Any, input_tokens: int) -> float:
    from genai_prices.types import TieredPrices

    if isinstance(price, TieredPrices):
        price = [price.base, *(tier.price for tier in price.tiers if input_tokens > tier.start)][-1]
    return float(price)


def bill(counts: dict[str, Any]) -> None:
    """Count a reply, even one that cannot be used. A provider calls this before anything that can raise."""
    if counts["input_tokens"] is not None:
        bills.get([]).append(Reply(**counts))
