"""Gemini, through the generateContent method of Google's developer API."""

import json
import re
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import PrivateAttr

from medcta.addresses import is_loopback
from medcta.errors import Outage, Stopped
from medcta.files import too_deep
from medcta.llms.faults import UNSIGNED, WITHHELD, read_failure, read_finish, rejected
from medcta.llms.prices import bill
from medcta.llms.provider import RemoteProvider
from medcta.llms.transport import UNREADABLE, connection_fault
from medcta.llms.turns import Part, alternating, call_arguments, system_text, tool_choice
from medcta.settings import excerpt, naming, require
from medcta.types import FunctionCall, Message, Reply, Request

if TYPE_CHECKING:
    import aiohttp
    from google import genai

_MODES = {"none": "NONE", "required": "ANY"}


class Gemini(RemoteProvider):
    thinking: dict[str, Any] | None = None
    """The SDK's ThinkingConfig: thinking_level or thinking_budget, and include_thoughts."""

    usual_key_env: ClassVar[str] = "GEMINI_API_KEY"
    usual_url: ClassVar[str] = "https://generativelanguage.googleapis.com"

    _client: "genai.Client | None" = PrivateAttr(default=None)
    _session: "aiohttp.ClientSession | None" = PrivateAttr(default=None)

    identity_keys = ("thinking",)

    @property
    def address(self) -> str:
        return super().address.removesuffix("/v1beta")

    def check(self) -> None:
        require("gemini", "google.genai", purpose="a Gemini model")
        super().check()
        if self.thinking:
            from google.genai import types

            with naming("thinking"):
                types.ThinkingConfig.model_validate(self.thinking)

    def connect(self) -> "genai.Client":
        from google import genai

        if self._client is None:
            self._session = _open_session(proxies=not is_loopback(self.address))
            options = genai.types.HttpOptions(
                base_url=self.address,
                api_version="v1beta",
                headers=self.headers,
                extra_body=self.extra_body,
                # With no options at all, the SDK sends a dropped request again after some seconds.
                retry_options=genai.types.HttpRetryOptions(attempts=1),
                aiohttp_client=self._session,
                async_client_args={"allow_redirects": False},  # the key's header would go along
            )
            self._client = genai.Client(vertexai=False, api_key=self.api_key or "EMPTY", http_options=options)
        return self._client

    async def _ask(self, request: Request) -> Reply:
        import aiohttp
        from google.genai import errors

        contents = _contents(request)
        while True:
            config = self._config(request)
            optional = {"temperature"} & config.keys()
            optional |= {"response_format"} if "response_json_schema" in config else set()
            try:
                return _read_reply(await self._generate(contents, config), self.notes)
            except errors.APIError as error:
                text = json.dumps(error.details)
                if name := rejected(optional, error.code, text):
                    self._learn(name)
                else:
                    delay = re.search(r'"retryDelay": "([\d.]{1,20})s"', text)
                    headers = {"retry-after": delay[1]} if delay else error.response.headers
                    return read_failure(error.code, text, headers)
            except aiohttp.ClientError as error:
                raise connection_fault(error) from error
            except UNREADABLE as error:
                shown = excerpt(str(error), 200)
                raise Outage(f"a reply that is not Gemini's: {shown}") from error

    async def close(self) -> None:
        if self._client and self._session:
            await self._client.aio.aclose()
            await self._session.close()
            self._client = self._session = None

    async def _generate(self, contents: Any, config: Any) -> dict[str, Any]:
        models, given = (
            self.connect().aio.models,
            {"model": self.path, "contents": contents, "config": config},
        )
        whole: dict[str, Any] = {}
        candidate: dict[str, Any] = {}
        parts: list[Part] = []
        try:
            if not self.stream:
                whole = (await models.generate_content(**given)).model_dump(mode="json", exclude_none=True)
                return whole
            async for chunk in await models.generate_content_stream(**given):
                whole |= (piece := chunk.model_dump(mode="json", exclude_none=True))
                candidate |= (latest := (piece.get("candidates") or [{}])[0])
                parts += latest.get("content", {}).get("parts", [])
            return whole | {"candidates": [candidate | {"content": {"parts": parts}}]}
        finally:
            bill(_counts(whole))

    def _config(self, request: Request) -> Any:
        declarations = [
            {"name": f.name, "description": f.description, "parameters_json_schema": f.parameters}
            for f in request.functions
        ]
        choice = tool_choice(request)
        config: dict[str, Any] = {
            "system_instruction": system_text(request.messages) or None,
            "temperature": self.temperature,
            "max_output_tokens": self.max_tokens,
            "stop_sequences": list(self.stop) or None,
            "thinking_config": self.thinking,
            "tools": [{"function_declarations": declarations}] if declarations else None,
            "tool_config": {"function_calling_config": {"mode": _MODES[choice]}} if choice else None,
            "response_json_schema": request.json_schema,
            "automatic_function_calling": {"disable": True},
            "automatic_continuation": False,  # or the SDK asks for more of a cut reply, past max_tokens
        }
        config = {
            name: value for name, value in config.items() if value is not None and name not in self._learnt
        }
        return config | (
            {"response_mime_type": "application/json"} if "response_json_schema" in config else {}
        )


def _open_session(proxies: bool) -> "aiohttp.ClientSession":
    import aiohttp

    class Connector(aiohttp.TCPConnector):
        """The SDK sets no limit on connecting, so a firewall that drops packets would take minutes to see."""

        async def connect(self, req: Any, traces: Any, timeout: Any) -> Any:
            return await super().connect(req, traces, aiohttp.ClientTimeout(sock_connect=5))

    return aiohttp.ClientSession(connector=Connector(limit=0), trust_env=proxies)


def _contents(request: Request) -> Any:
    asked: dict[str | None, Part] = {}

    def parts_of(message: Message) -> list[Part]:
        if message.role == "tool":
            # A result carries its call's id only if the call did: older models give none.
            call = {key: value for key, value in asked[message.call_id].items() if key in ("id", "name")}
            return [{"function_response": call | {"response": {"output": message.content}}}]
        parts = list(message.native or _parts(message))
        calls = (part["function_call"] for part in parts if "function_call" in part)
        asked.update(zip((call.id for call in message.calls), calls, strict=False))
        return parts

    turns = alternating(request.messages, parts_of)
    return [{"role": "model" if own else "user", "parts": parts} for own, parts in turns]


def _parts(message: Message) -> list[Part]:
    calls: list[Part] = [
        {"function_call": {"id": call.id, "name": call.name, "args": call_arguments(call)}}
        for call in message.calls
    ]
    if calls:  # of parallel calls, only the first is signed
        calls[0]["thought_signature"] = UNSIGNED.encode()
    return [
        *({"inline_data": {"mime_type": image.media_type, "data": image.data}} for image in message.images),
        *([{"text": message.content}] if message.content else []),
        *calls,
    ]


def _counts(answer: dict[str, Any]) -> dict[str, Any]:
    usage, headers = answer.get("usage_metadata", {}), answer.get("sdk_http_response", {}).get("headers", {})
    header = {name.lower(): value for name, value in headers.items()}.get("x-gemini-service-tier")
    return {
        "input_tokens": usage.get("prompt_token_count"),
        # Thinking is billed as output, and counted apart.
        "output_tokens": usage.get("candidates_token_count", 0) + usage.get("thoughts_token_count", 0)
        if usage
        else None,
        "cached_tokens": usage.get("cached_content_token_count", 0),
        "reasoning_tokens": usage.get("thoughts_token_count", 0),
        "served": answer.get("model_version", ""),
        "tier": usage.get("service_tier") or header or usage.get("traffic_type", ""),
    }


def _read_reply(answer: dict[str, Any], notes: tuple[str, ...]) -> Reply:
    counts = _counts(answer)
    if answer.get("prompt_feedback", {}).get("block_reason"):
        return Reply(finish="refusal", notes=notes, **counts)
    candidate = (answer.get("candidates") or [{}])[0]
    reason = candidate.get("finish_reason", "")
    if reason == "PUP_LIMITED_DISABLED":
        raise Stopped("Google has limited this account under its prohibited use policy")
    finish = read_finish(reason or "none given")
    if reason.lower() in WITHHELD:
        notes = (
            *notes,
            f"the endpoint withheld some replies as {reason}; they count as the model's failures",
        )
    parts = candidate.get("content", {}).get("parts", [])
    calls = tuple(
        FunctionCall(
            id=call.get("id") or f"call_{index}",
            name=call.get("name", ""),
            arguments=json.dumps(call.get("args", {})),
        )
        for index, call in enumerate(part["function_call"] for part in parts if "function_call" in part)
    )
    return Reply(
        content="".join(part.get("text", "") for part in parts if not part.get("thought")),
        reasoning="".join(part.get("text", "") for part in parts if part.get("thought")),
        calls=calls,
        finish=finish,
        # Signatures have to come back with a call's result, and are needed nowhere else.
        native=parts if calls and not too_deep(parts) else None,
        notes=notes,
        **counts,
    )
