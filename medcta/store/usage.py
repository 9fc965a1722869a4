"""The running totals of one model's replies: tokens, cost and troubles."""

from pydantic import BaseModel, Field

from medcta.types import Reply


class Usage(BaseModel):
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0
    """The sum of the requests' durations."""
    cost: float | None = None
    unpriced: int = 0
    """Replies that `cost` leaves out: there was no price, or no token count."""
    uncounted: int = 0
    """Replies that came without token counts."""
    truncated: int = 0
    empty: int = 0
    overflowed: int = 0
    refused: int = 0
    notes: list[str] = Field(default_factory=list)

    def add(self, reply: Reply) -> None:
        served = reply.finish not in ("context_overflow", "refusal")
        self.requests += 1
        self.input_tokens += reply.input_tokens or 0
        self.output_tokens += reply.output_tokens or 0
        self.seconds += reply.seconds
        if reply.cost is not None:
            self.cost = (self.cost or 0) + reply.cost
        self.unpriced += served and reply.cost is None
        self.uncounted += served and reply.input_tokens is None
        self.truncated += reply.finish == "length"
        self.empty += served and not reply.calls and not reply.text.strip()
        self.overflowed += reply.finish == "context_overflow"
        self.refused += reply.finish == "refusal"
        self.notes += [note for note in reply.notes if note not in self.notes]
