"""Any server that speaks OpenAI's chat completions: OpenAI, vLLM, LMDeploy, Ollama and others."""

import base64
import json
import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import parse_qsl, urlsplit

from pydantic import PrivateAttr

from medcta.errors import Outage, Unscored
from medcta.files import storable
from medcta.llms.provider import RemoteProvider, is_overflow, read_failure
from medcta.llms.transport import connection_fault
from medcta.settings import excerpt
from medcta.types import FunctionCall, Message, Reply, Request

if TYPE_CHECKING:
    import openai

_ADAPTATIONS = {
    "max_tokens": "the endpoint rejects max_tokens, so max_completion_tokens was sent",
    "temperature": "the endpoint rejects temperature, so it sampled at its own default",
    "stop": "the endpoint rejects stop strings, so replies were cut at them afterwards",
    "response_format": "the endpoint rejects response_format, so JSON was asked for in plain text",
}
_NO_ROOM = "max_tokens did not fit beside some prompts, so those replies had the rest of the context"
_FINISHES: dict[Any, Any] = {"length": "length", "content_filter": "refusal"}


class OpenAI(RemoteProvider):
    usual_key_env: ClassVar[str] = "OPENAI_API_KEY"
    usual_url: ClassVar[str] = "https://api.openai.com/v1"

    _client: "openai.AsyncOpenAI | None" = PrivateAttr(default=None)
    _rejected: set[str] = PrivateAttr(default_factory=set)

    @property
    def address(self) -> str:
        url = urlsplit(self.base_url or os.environ.get("OPENAI_BASE_URL") or self.usual_url)
        path = url.path.rstrip("/").removesuffix("/chat/completions")
        return f"{url.scheme}://{url.netloc}{path or '/v1'}"

    async def chat(self, request: Request) -> Reply:
        import openai

        capped = True
        while True:
            body = self._body(request, capped)
            notes = [note for name, note in _ADAPTATIONS.items() if name in self._rejected]
            try:
                # The SDK's typed method costs milliseconds a request, and hides fields that servers add.
                answer = await self.connect().post("/chat/completions", cast_to=bytes, body=body)
            except openai.APIStatusError as error:
                status, text = error.status_code, error.response.text
                if capped and self.max_tokens and _blames_max_tokens(text, self.max_tokens):
                    capped = False
                elif name := _rejected_field(body, status, text, error.param):
                    self._rejected.add(name)
                else:
                    return read_failure(status, text, error.response.headers)
            except openai.APIConnectionError as error:
                raise connection_fault(error) from error
            else:
                return _read_reply(answer, tuple(notes if capped else [*notes, _NO_ROOM]))

    async def close(self) -> None:
        if self._client:
            await self._client.close()
            self._client = None

    def connect(self) -> "openai.AsyncOpenAI":
        import openai

        if self._client is None:
            self._client = openai.AsyncOpenAI(
                base_url=self.address,
                api_key=self.api_key or "EMPTY",
                default_headers=self.headers,
                default_query=dict(parse_qsl(urlsplit(self.base_url or "").query)),
                max_retries=0,
                timeout=openai.Timeout(None, connect=5),
                http_client=openai.DefaultAioHttpClient(),
            )
        return self._client

    def _body(self, request: Request, capped: bool) -> dict[str, Any]:
        body: dict[str, Any] = {"model": self.path, "messages": chat_messages(request.messages)}
        if self.temperature is not None:
            body["temperature"] = self.temperature
        if self.max_tokens and capped:
            body["max_completion_tokens" if "max_tokens" in self._rejected else "max_tokens"] = (
                self.max_tokens
            )
        if self.stop:
            body["stop"] = list(self.stop)
        if request.functions:
            body["tools"] = [{"type": "function", "function": f.model_dump()} for f in request.functions]
            if not request.may_call:
                body["tool_choice"] = "none"
        if request.json_schema:
            schema = {"name": "verdict", "schema": request.json_schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        return {name: value for name, value in (body | self.extra_body).items() if name not in self._rejected}


def chat_messages(messages: Sequence[Message]) -> list[dict[str, Any]]:
    """A conversation exactly as Chat Completions is sent it. Exported transcripts use this form too."""
    return [_wire(message) for message in messages]


def _wire(message: Message) -> dict[str, Any]:
    wire: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.images:
        urls = (f"data:{i.media_type};base64,{base64.b64encode(i.data).decode()}" for i in message.images)
        images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        wire["content"] = [*images, {"type": "text", "text": message.content}]
    if message.calls:
        wire["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in message.calls
        ]
    if message.call_id:
        wire["tool_call_id"] = message.call_id
    return wire


def _blames_max_tokens(error: str, max_tokens: int) -> bool:
    """Servers also call it an overflow when the prompt fits, but our `max_tokens` does not fit beside it."""
    limit = re.search(r"maximum context length is (\d{1,9})", error)
    prompt = re.search(r"\b(\d{1,9}) (?:in the messages|input tokens)", error)
    if limit and prompt:
        return int(prompt[1]) < int(limit[1])
    ours = rf"\b{max_tokens}\b\W*(tokens )?((in|for) the (completion|output)|output tokens|max_new_tokens)"
    return is_overflow(error) and bool(re.search(rf"{ours}|max_(completion_)?tokens\W*{max_tokens}\b", error))


def _rejected_field(body: dict[str, Any], status: int, error: str, param: str | None) -> str | None:
    if status not in (400, 422, 500, 501) or is_overflow(error):
        return None
    if "response_format" in body and re.search("response_format|json_schema|structured output", error):
        return "response_format"
    unsupported = re.search(r"unsupported|not support", error, re.I)
    named = (name for name in _ADAPTATIONS if name == param or (unsupported and not param and name in error))
    return next((name for name in named if name in body and status < 500), None)


def _read_reply(answer: bytes, notes: tuple[str, ...]) -> Reply:
    try:
        data = json.loads(answer)
        choice = data["choices"][0]
        message, usage = choice["message"], data.get("usage") or {}
        if choice.get("finish_reason") in ("error", "abort"):
            raise Outage("the server gave up in the middle of the reply")
        calls = enumerate(message.get("tool_calls") or ())
        return Reply(
            content=_text(message.get("content") or message.get("refusal")),
            reasoning=_text(message.get("reasoning_content") or message.get("reasoning")),
            calls=tuple(_read_call(index, call) for index, call in calls),
            finish="refusal"
            if message.get("refusal")
            else _FINISHES.get(choice.get("finish_reason"), "stop"),
            input_tokens=usage.get("prompt_tokens"),
            output_tokens=usage.get("completion_tokens"),
            notes=notes,
        )
    except Unscored:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        shown = excerpt(answer[:4000].decode(errors="replace"), 200)
        raise Outage(f"HTTP 200 without a chat completion: {shown}") from error


def _read_call(index: int, call: dict[str, Any]) -> FunctionCall:
    arguments = call["function"].get("arguments")
    return FunctionCall(
        id=_text(call.get("id")) or f"call_{index}",
        name=_text(call["function"].get("name")),
        arguments=_text(arguments if isinstance(arguments, str) else json.dumps(arguments or {})),
    )


def _text(content: Any) -> str:
    if isinstance(content, list):
        content = "".join(part.get("text") or "" for part in content if part.get("type") == "text")
    return storable(str("" if content is None else content))
