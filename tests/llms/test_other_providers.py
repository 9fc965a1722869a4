"""Anthropic's and Google's SDKs, against loopback servers that speak their wire formats."""

import base64
import contextlib
import io
import json
from pathlib import Path

import pytest
from aiohttp import web
from PIL import Image

from tests.support.medcta_scripts import save_tasks, small_tasks, write_config
from tests.support.runs import newest_run, result, summary
from tests.support.servers import Loopback

KEY = "a-key-for-this-test"
OCR = {"image": "image/chart_0.png"}
SUM = {"expression": "2 * 10"}
SIGNATURE = base64.b64encode(b"signed").decode()


class Claude:
    provider, route, key_header = "Anthropic", "/v1/messages", "Authorization"

    @staticmethod
    def reply(*blocks, reason="end_turn"):
        usage = {"input_tokens": 900, "cache_read_input_tokens": 100, "output_tokens": 30}
        return {
            "type": "message",
            "role": "assistant",
            "content": blocks,
            "stop_reason": reason,
            "usage": usage,
        }

    @staticmethod
    def error(status, message, **headers):
        body = {"type": "error", "error": {"type": "error", "message": message}}
        return web.json_response(body, status=status, headers=headers)

    answer = reply({"type": "text", "text": "Final Answer: 20 mg"})
    calls = reply(
        {"type": "thinking", "thinking": "Read it first.", "signature": SIGNATURE},
        {"type": "tool_use", "id": "toolu_1", "name": "OCR", "input": OCR},
        {"type": "tool_use", "id": "toolu_2", "name": "Calculator", "input": SUM},
        reason="tool_use",
    )
    refusal, cut = reply(reason="refusal"), reply({"type": "text", "text": "Fin"}, reason="max_tokens")
    too_long = "prompt is too long: 210000 tokens > 200000 maximum"
    bad_key = 401, "invalid x-api-key"


class Google:
    provider, route, key_header = "Gemini", "/v1beta/models/m:generateContent", "x-goog-api-key"

    @staticmethod
    def reply(*parts, reason="STOP"):
        usage = {"promptTokenCount": 1000, "candidatesTokenCount": 10, "thoughtsTokenCount": 20}
        candidate = {"content": {"role": "model", "parts": parts}, "finishReason": reason}
        return {"candidates": [candidate], "usageMetadata": usage}

    @staticmethod
    def error(status, message, **headers):
        return web.json_response(
            {"error": {"code": status, "message": message}}, status=status, headers=headers
        )

    answer = reply({"text": "Final Answer: 20 mg"})
    calls = reply(
        {"text": "Read it first.", "thought": True},
        {"functionCall": {"name": "OCR", "args": OCR}, "thoughtSignature": SIGNATURE},
        {"functionCall": {"name": "Calculator", "args": SUM}},
    )
    refusal = reply(reason="SAFETY")
    cut = reply({"text": "Fin"}, reason="MAX_TOKENS")
    too_long = "The input token count (2000000) exceeds the maximum number of tokens allowed (1048576)."
    bad_key = 400, "API key not valid. Please pass a valid API key."


both = pytest.mark.parametrize("api", [Claude, Google])


@pytest.fixture
def play(medcta, quick_retries):
    """One task, end to end, against a server that gives these replies in turn. Returns the requests."""
    save_tasks(small_tasks(1))

    def run(api, replies, status=0, **settings):
        bodies, left = [], iter(replies)

        async def handle(request):
            assert request.headers[api.key_header].removeprefix("Bearer ") == KEY
            bodies.append(await request.json())
            reply = next(left)
            return web.json_response(reply) if isinstance(reply, dict) else reply

        app = web.Application()
        app.router.add_post(api.route, handle)
        with contextlib.ExitStack() as stack:
            origin = stack.enter_context(Loopback(app)).origin
            config = write_config(origin, ["every"], type=f"medcta.llms.{api.provider}", key=KEY, **settings)
            run.done = medcta("run", config)
        assert run.done.status == status, run.done.err
        assert next(left, None) is None
        return bodies

    return run


def picture():
    Path("tasks/image").mkdir()
    Image.new("RGB", (12, 8), "red").save("tasks/image/chart_0.png")
    return {"type": "medcta.agents.FunctionCalling", "sees_images": True}


def size_of(encoded):
    return Image.open(io.BytesIO(base64.urlsafe_b64decode(encoded))).size


def check_stored():
    usage = result("m", "every")["usage"]["model"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (2000, 60)
    assert [summary()["m"]["every", name] for name in ("AnsAcc", "tool_call")] == ["100.00", "2"]
    stored = "".join(p.read_text(errors="replace") for p in newest_run().rglob("*") if p.is_file())
    assert '"reasoning":"Read it first."' in stored and KEY not in stored


def test_claude_sees_an_image_thinks_and_calls_two_tools(play):
    thinking = {"type": "enabled", "budget_tokens": 1024}
    first, second = play(Claude, [Claude.calls, Claude.answer], agent=picture(), thinking=thinking)
    assert size_of(first["messages"][0]["content"][0]["source"]["data"]) == (12, 8)
    assert (first["thinking"], "temperature" in first, bool(first["system"])) == (thinking, False, True)
    assert [tool["input_schema"]["required"] for tool in first["tools"]] == [["image"], ["expression"]]
    _, said, results = second["messages"]
    assert said["content"] == list(Claude.calls["content"])
    assert [block["tool_use_id"] for block in results["content"]] == ["toolu_1", "toolu_2"]
    assert results["content"][1]["content"] == "20"
    check_stored()


def test_gemini_sees_an_image_thinks_and_calls_two_tools(play):
    thinking = {"thinking_budget": 1024, "include_thoughts": True}
    first, second = play(Google, [Google.calls, Google.answer], agent=picture(), thinking=thinking)
    assert size_of(first["contents"][0]["parts"][0]["inlineData"]["data"]) == (12, 8)
    assert "1024" in json.dumps(first["generationConfig"]["thinkingConfig"]) and first["systemInstruction"]
    assert [tool["name"] for tool in first["tools"][0]["functionDeclarations"]] == ["OCR", "Calculator"]
    _, said, results = second["contents"]
    assert said["parts"][1]["thoughtSignature"] == SIGNATURE
    assert results["parts"][1]["functionResponse"] == {"name": "Calculator", "response": {"output": "20"}}
    check_stored()


@both
def test_outages_and_rate_limits_are_waited_out(play, api):
    faults = [api.error(529, "Overloaded"), api.error(429, "slow down", **{"Retry-After": "0"})]
    play(api, [*faults, web.Response(text="<html>proxy</html>"), api.answer])
    assert summary()["m"]["every", "AnsAcc"] == "100.00"


@both
def test_a_lasting_outage_is_unscored_after_our_retries_and_none_of_the_sdks(play, api):
    play(api, [api.error(500, "down") for _ in range(2)], status=1, retry=1)
    assert summary()["m"]["every", "AnsAcc"] == "unscored"


@both
def test_a_bad_key_stops_at_once(play, api):
    play(api, [api.error(*api.bad_key)], status=1)
    assert api.bad_key[1] in play.done.err


@both
@pytest.mark.parametrize("finish", ["refusal", "length", "context_overflow"])
def test_the_models_own_failures_are_results(play, api, finish):
    reply = {"refusal": api.refusal, "length": api.cut}.get(finish) or api.error(400, api.too_long)
    play(api, [reply], agent={"type": "medcta.agents.ReAct", "max_turn": 1})
    assert summary()["m"]["every", "AnsAcc"] == "0.00"
    assert f'"finish":"{finish}"' in (newest_run() / "predictions/m/every.jsonl").read_text()


@both
def test_a_rejected_temperature_is_dropped_and_reported(play, api):
    first, second = play(api, [api.error(400, "temperature is not supported by this model"), api.answer])
    assert "temperature" in json.dumps(first) and "temperature" not in json.dumps(second)
    assert "rejects temperature" in play.done.out
