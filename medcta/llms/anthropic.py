"""Claude, through Anthropic's Messages API."""

import base64
import contextlib
import json
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import PositiveInt, PrivateAttr

from medcta.addresses import is_loopback
from medcta.errors import Outage
from medcta.files import contents, too_deep
from medcta.llms.completions import cleaned
from medcta.llms.faults import ADAPTATIONS, BROKEN_OFF, read_failure, read_finish, rejected, status_inside
from medcta.llms.prices import bill
from medcta.llms.provider import RemoteProvider, SchemaRefused
from medcta.llms.transport import (
    UNREADABLE,
    Answer,
    by_batch,
    connection_fault,
    events,
    is_stream,
)
from medcta.llms.turns import Part, alternating, call_arguments, is_bound, system_text, tool_choice
from medcta.settings import excerpt, require
from medcta.types import FunctionCall, Message, Reply, Request

if TYPE_CHECKING:
    import anthropic

_NO_THINKING = (
    "thinking with a budget cannot follow function calls that the model did not make itself, "
    "so it was off for those steps; adaptive thinking and the ReAct agent have no such limit"
)
_UNBOUND = "Claude refused thinking whose history had changed, so those requests went without it"
_CACHED = {"cache_control": {"type": "ephemeral"}}
_WORTH_CACHING = 2000
"""In characters. No model caches a prefix of fewer than 512 tokens."""


class Anthropic(RemoteProvider):
    max_tokens: PositiveInt = 4096
    thinking: dict[str, Any] | None = None
    """As the API takes it: dict(type="adaptive"), or dict(type="enabled", budget_tokens=2048)."""
    cache: bool = True
    """Mark what requests share for the prompt cache."""

    may_change: ClassVar[frozenset[str]] = RemoteProvider.may_change | {"cache"}
    has_batches: ClassVar[bool] = True
    usual_key_env: ClassVar[str] = "ANTHROPIC_API_KEY"
    usual_url: ClassVar[str] = "https://api.anthropic.com"

    _client: "anthropic.AsyncAnthropic | None" = PrivateAttr(default=None)
    _openings: set[int] = PrivateAttr(default_factory=set)

    identity_keys = ("thinking",)

    @property
    def address(self) -> str:
        url = self.given_url or os.environ.get("ANTHROPIC_BASE_URL") or self.usual_url
        return url.rstrip("/").removesuffix("/messages").removesuffix("/v1")

    @property
    def tier(self) -> str:
        """Claude's price depends on its speed. Its priority tier is capacity that was bought beforehand."""
        return str(self.extra_body.get("speed") or "")

    def check(self) -> None:
        require("anthropic", "anthropic", purpose="an Anthropic model")
        super().check()

    def connect(self) -> "anthropic.AsyncAnthropic":
        import anthropic

        if self._client is None:
            # The SDK would send these to any address, and they often hold a gateway's key.
            usual = re.findall(r"^\s*([^:\s]+)\s*:", os.environ.get("ANTHROPIC_CUSTOM_HEADERS", ""), re.M)
            withheld: dict[str, Any] = dict.fromkeys(usual if self.distrust else (), anthropic.omit)
            self._client = anthropic.AsyncAnthropic(
                base_url=self.address,
                api_key=self.api_key or "EMPTY",
                default_headers=withheld | self.headers,
                max_retries=0,
                timeout=anthropic.Timeout(None, connect=5),
                http_client=anthropic.DefaultAioHttpClient(
                    trust_env=not is_loopback(self.address),
                    follow_redirects=False,  # the prompt and the headers would go to a host that nobody named
                ),
            )
        return self._client

    async def _ask(self, request: Request) -> Reply:
        import anthropic

        unbound: tuple[str, ...] = ()
        while True:
            body, notes = self._body(request)
            optional = {"cache_control", *(["must_call"] if request.must_call else [])} - self._learnt
            optional |= {"response_format"} if request.json_schema else set()
            try:
                post = by_batch.get()
                answer = await post("/v1/messages", body) if post else Answer(200, await self._post(body), {})
            except anthropic.APIStatusError as error:
                answer = Answer(error.status_code, error.response.text, error.response.headers)
            except anthropic.APIConnectionError as error:
                raise connection_fault(error) from error
            status, text = answer.status, answer.text
            if status == 200:
                return _read_reply(text, (*notes, *unbound))
            if status == 400 and not unbound and re.search(r"`?signature`? in `?(redacted_)?thinking", text):
                history = (replace(m, native=None) if is_bound(m.native) else m for m in request.messages)
                request, unbound = replace(request, messages=tuple(history)), (_UNBOUND,)
            elif name := rejected(optional, status, text):
                self._learn(name)
            elif status == 400 and "temperature" in body and "temperature" in text:
                self._learn("temperature")
            else:
                return read_failure(status, text, answer.headers)

    async def _post(self, body: dict[str, Any]) -> str:
        """The answer's text. It is read piece by piece, since a stream that breaks off is billed too."""
        import anthropic

        # The SDK's typed method has no temperature, which the older models still take.
        stream = await self.connect().post(
            "/v1/messages", cast_to=bytes, body=body, stream=True, stream_cls=anthropic.AsyncStream[bytes]
        )
        answer = bytearray()
        try:
            async for piece in stream.response.aiter_bytes():
                answer += piece
        except BaseException as error:  # a timeout cancels the reading
            with contextlib.suppress(*UNREADABLE):
                bill(_counts(_assemble(events(answer.decode(errors="replace").rpartition("\n\n")[0]))))
            if isinstance(error, Exception):
                raise connection_fault(error) from error
            raise
        finally:
            await stream.close()
        return answer.decode(errors="replace")

    async def close(self) -> None:
        if self._client:
            await self._client.close()
            self._client = None

    def _body(self, request: Request) -> tuple[dict[str, Any], tuple[str, ...]]:
        turns = alternating(request.messages, _blocks)
        body: dict[str, Any] = {
            "model": self.path,
            "max_tokens": self.max_tokens,
            "messages": [
                {"role": "assistant" if own else "user", "content": blocks} for own, blocks in turns
            ],
        }
        optional = {
            "system": system_text(request.messages),
            "stop_sequences": list(self.stop),
            "thinking": self.thinking,
            "tools": [
                {"name": f.name, "description": f.description, "input_schema": f.parameters}
                for f in request.functions
            ],
            "stream": self.stream,
        }
        body |= {name: value for name, value in optional.items() if value}
        body |= {} if self.temperature is None else {"temperature": self.temperature}
        body |= self.extra_body
        if request.json_schema:
            body["output_config"] = body.get("output_config", {}) | {"format": _format(request.json_schema)}
        notes = list(self.notes)
        thinking = (body.get("thinking") or {}).get("type")
        thinks = thinking in ("enabled", "adaptive")
        if (choice := tool_choice(request)) == "none":
            body.setdefault("tool_choice", {"type": "none"})
        elif choice and not thinks and "must_call" not in self._learnt:
            body.setdefault("tool_choice", {"type": "any"})
        if "temperature" in body and (thinks or "temperature" in self._learnt):
            del body["temperature"]
            notes.append(ADAPTATIONS["temperature"][1])
        if self.cache and "cache_control" not in self._learnt:
            self._mark_for_cache(body, request.shared)
        # The API would turn it off without a word, or refuse the request.
        if thinking == "enabled" and any(m.calls and m.native is None for m in request.messages):
            del body["thinking"]
            notes.append(_NO_THINKING)
        return body, tuple(dict.fromkeys(notes))

    def _mark_for_cache(self, body: dict[str, Any], declared: int) -> None:
        """A write to the cache costs a quarter more and a read a tenth, so mark only what will come again."""
        system, turns = body.get("system"), body["messages"]
        if len(json.dumps([system, body.get("tools")])) > _WORTH_CACHING:
            if isinstance(system, str):
                body["system"] = [{"type": "text", "text": system, **_CACHED}]
            elif body.get("tools"):
                body["tools"] = [*body["tools"][:-1], body["tools"][-1] | _CACHED]
        # In a prompt such as MedAgentBench's, the task is the last paragraph and the rest is shared.
        first = turns[0]["content"] if turns else [{}]
        shared, gap, _ = first[0].get("text", "").rstrip().rpartition("\n\n")
        if declared:
            text = first[0]["text"]
            if declared > _WORTH_CACHING and text[declared:].strip():
                first[:1] = [
                    {"type": "text", "text": text[:declared], **_CACHED},
                    {"type": "text", "text": text[declared:]},
                ]
        elif len(shared) > _WORTH_CACHING:
            # The split depends on the text alone, since earlier messages must never change. A mark may.
            mark = _CACHED if hash(shared) in self._openings or len(self._openings) < 3 else {}
            self._openings.add(hash(shared))
            rest = first[0]["text"][len(shared + gap) :]
            first[:1] = [{"type": "text", "text": shared + gap, **mark}, {"type": "text", "text": rest}]
        if len(turns) >= 5:  # a conversation that has come this far tends to go on
            turns[-1]["content"][-1] = turns[-1]["content"][-1] | _CACHED


def _format(schema: dict[str, Any]) -> dict[str, Any]:
    """A schema in the subset that Claude enforces. The SDK moves the other keywords into descriptions."""
    import anthropic

    # Claude allows only the keys that are listed, so an object with free keys would always be empty.
    objects = (p for p in (schema, *contents(schema)) if isinstance(p, dict) and p.get("type") == "object")
    if not any(p.get("additionalProperties", "properties" not in p) for p in objects):
        with contextlib.suppress(*UNREADABLE):
            return {"type": "json_schema", "schema": anthropic.transform_schema(schema)}
    raise SchemaRefused("response_format")


def _blocks(message: Message) -> list[Part]:
    if message.native:
        ids = iter(call.id for call in message.calls)
        return [b | {"id": next(ids, b["id"])} if b["type"] == "tool_use" else b for b in message.native]
    if message.role == "tool":
        return [{"type": "tool_result", "tool_use_id": message.call_id, "content": message.content}]
    sources = (
        {"type": "base64", "media_type": image.media_type, "data": base64.b64encode(image.data).decode()}
        for image in message.images
    )
    return [
        *({"type": "image", "source": source} for source in sources),
        *([{"type": "text", "text": message.content}] if message.content.strip() else []),
        *(
            {"type": "tool_use", "id": c.id, "name": c.name, "input": call_arguments(c)}
            for c in message.calls
        ),
    ]


def _assemble(stream: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """The message that a stream adds up to."""
    message: dict[str, Any] = {}
    pieces: dict[tuple[int, str], list[str]] = {}
    for event in stream:
        if event["type"] == "error":
            return message | event
        if event["type"] == "message_start":
            message = event["message"] | {"content": []}
        elif event["type"] == "content_block_start":
            message["content"].append(event["content_block"])
        elif event["type"] == "content_block_delta":
            for name in event["delta"].keys() & {"text", "thinking", "signature", "partial_json"}:
                pieces.setdefault((event["index"], name), []).append(event["delta"][name])
        elif event["type"] == "message_delta":
            counts = {name: count for name, count in event.get("usage", {}).items() if count is not None}
            message |= event["delta"] | {"usage": message.get("usage", {}) | counts}
    if not message.get("stop_reason"):
        return message | {"error": BROKEN_OFF}
    for (index, name), texts in pieces.items():
        text = "".join(texts)
        given = {"input": call_arguments(FunctionCall(id="", name="", arguments=text))}
        message["content"][index] |= given if name == "partial_json" else {name: text}
    return message


def _counts(data: dict[str, Any]) -> dict[str, Any]:
    usage = data.get("usage") or {}
    # Cached tokens are counted apart from the rest.
    cached = usage.get("cache_read_input_tokens") or 0
    written = usage.get("cache_creation_input_tokens") or 0
    return {
        "input_tokens": usage["input_tokens"] + cached + written if usage else None,
        "output_tokens": usage.get("output_tokens"),
        "cached_tokens": cached,
        "cache_write_tokens": written,
        "reasoning_tokens": (usage.get("output_tokens_details") or {}).get("thinking_tokens") or 0,
        "served": data.get("model") or "",
        "tier": usage.get("speed") or "",
    }


def _read_reply(answer: str, notes: tuple[str, ...]) -> Reply:
    try:
        data = cleaned(_assemble(events(answer)) if is_stream(answer) else json.loads(answer))
        bill(counts := _counts(data))
        if data.get("error"):
            return read_failure(status_inside(data["error"]), json.dumps({"error": data["error"]}), {})
        blocks = data["content"]
        calls = tuple(
            FunctionCall(id=block["id"], name=block["name"], arguments=json.dumps(block["input"]))
            for block in blocks
            if block["type"] == "tool_use"
        )
        kept = [block for block in blocks if block["type"] != "text" or block["text"].strip()]
        return Reply(
            content="".join(block["text"] for block in blocks if block["type"] == "text"),
            reasoning="\n".join(block["thinking"] for block in blocks if block["type"] == "thinking"),
            calls=calls,
            finish=read_finish(data["stop_reason"]),
            # Signed thinking has to come back with a call's result, and is needed nowhere else.
            native=kept if calls and not too_deep(kept) else None,
            notes=notes,
            **counts,
        )
    except UNREADABLE as error:
        shown = excerpt(answer[:4000], 200)
        raise Outage(f"HTTP 200 without a message: {shown}") from error
