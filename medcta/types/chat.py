"""What is sent to a model, and what it returns."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol

from medcta.types.record import Record
from medcta.types.tools import Function, FunctionCall


@dataclass(frozen=True)
class Image:
    data: bytes
    media_type: str = "image/png"


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    content: str
    images: tuple[Image, ...] = ()
    calls: tuple[FunctionCall, ...] = ()
    call_id: str | None = None
    """On a tool message, the call that it answers."""
    native: Any = None
    """On an assistant message, its reply's `native`."""


@dataclass(frozen=True)
class Request:
    messages: tuple[Message, ...]
    functions: tuple[Function, ...] = ()
    may_call: bool = True
    """False keeps `functions` declared, as the history needs, but asks for an answer in words."""
    json_schema: dict[str, Any] | None = None
    """The shape wanted of the reply. A provider that cannot enforce it ignores it."""


class Reply(Record):
    """What a model returned, unedited. `text` and `thinking` are read from it."""

    content: str = ""
    reasoning: str = ""
    calls: tuple[FunctionCall, ...] = ()
    finish: Literal["stop", "length", "context_overflow", "refusal"] = "stop"
    input_tokens: int | None = None
    output_tokens: int | None = None
    native: Any = None
    """JSON that the provider needs sent back with this turn, such as signed thinking blocks."""
    notes: tuple[str, ...] = ()
    """What the user should know of how the request was served, such as a setting that was dropped."""
    stop: tuple[str, ...] = ()
    """The stop strings in force."""
    seconds: float = 0
    cost: float | None = None

    @property
    def text(self) -> str:
        """The reply without its thinking, finished or not, and cut at the first stop string."""
        text = self._split()[1]
        for stop in self.stop:
            text = text.partition(stop)[0]
        return text

    @property
    def thinking(self) -> str:
        return "\n".join(filter(None, (self.reasoning.strip(), self._split()[0])))

    def as_message(self) -> Message:
        text = self.text if self.calls or self.text.strip() else "(no reply)"  # servers refuse an empty one
        return Message("assistant", text, calls=self.calls, native=self.native)

    def _split(self) -> tuple[str, str]:
        head, closed, tail = self.content.rpartition("</think>")
        before, opened, inside = head.partition("<think>")
        if not opened or "</think>" in before:  # chat templates often open the tag in the prompt
            before, inside = "", head
        after, _, unfinished = tail.partition("<think>")
        return f"{inside}\n{unfinished}".strip(), (before + after).lstrip() if closed else after


class LLM(Protocol):
    """A model. It raises `Outage`, `Stopped` or `Unscored` for faults that are not the model's own."""

    async def chat(self, request: Request) -> Reply: ...
