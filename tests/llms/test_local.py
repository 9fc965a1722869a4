"""A real small model, in this process."""

import asyncio
from pathlib import Path

import pytest

from medcta.errors import Stopped
from medcta.llms import Local
from medcta.types import Function, Image, Message, Request
from tests.support.runs import result, summary

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = Message("user", "What is the capital of France?")


def ask(*messages, functions=(), **settings):
    return asyncio.run(Local(path=MODEL, **settings).chat(Request(messages, functions)))


@pytest.mark.slow
def test_the_demo_plays_both_modes_with_real_tools(medcta):
    done = medcta("run", "eval_demo", "--limit", "1")
    assert done.status == 0 and "synthetic" in done.out
    assert float(summary("outputs/demo")["SmolLM2-360M-Instruct"]["sample_step", "InstAcc"]) > 0
    played = result("SmolLM2-360M-Instruct", "sample_e2e", "outputs/demo")
    assert played["conditions"]["tools"] == ["real"]
    assert played["episodes"][0]["view"]["entries"][0]["note"].startswith("Result: ")


def test_limits_and_stop_strings():
    whole = ask(QUESTION, max_tokens=30)
    assert "Paris" in whole.text and whole.finish == "stop"
    cut = ask(QUESTION, max_tokens=3)
    assert (cut.finish, cut.output_tokens, cut.input_tokens) == ("length", 3, whole.input_tokens)
    assert ask(QUESTION, stop=["Paris"]).output_tokens < whole.output_tokens
    assert ask(QUESTION, context_length=10).finish == "context_overflow"


def test_what_a_text_model_cannot_do_stops_it():
    with pytest.raises(Stopped, match="cannot be shown an image"):
        ask(Message("user", "Look.", images=(Image(b""),)))
    with pytest.raises(Stopped, match="--agent react"):
        ask(QUESTION, functions=(Function(name="f", description="", parameters={}),))


def test_a_folder_that_is_no_model_is_refused_at_the_start(medcta):
    Path("empty").mkdir()
    done = medcta("run", "eval_demo", "--model", "local/empty")
    assert done.status == 2 and "has no config.json" in done.err
