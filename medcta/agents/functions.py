"""Native function calling, with parallel calls."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from pydantic import Field

from medcta.agents.contract import Problem, Turn
from medcta.agents.moves import load_object
from medcta.agents.prompted import Prompted
from medcta.prompts import render
from medcta.types import LLM, FunctionCall, Message, Reply, Request


class FunctionCalling(Prompted):
    max_turn: int = Field(default=10, ge=1, le=200)

    prompt_folder: ClassVar[str] = "functions"

    async def step(self, llm: LLM, problem: Problem, history: Sequence[Turn], last: bool) -> Turn:
        messages = [Message("system", render(self.prompts["system"])), self.question(problem)]
        for number, turn in enumerate(history):
            messages += _exchange(turn, problem, number)
        if last:  # some servers refuse a user message straight after a tool's
            closing = f"{messages[-1].content}\n\n{render(self.prompts['last'])}"
            messages[-1] = replace(messages[-1], content=closing)
        functions = tuple(tool.as_function() for tool in problem.tools.values())
        return Turn(
            reply=await llm.chat(Request(tuple(messages), functions, may_call=not last)), protocol="functions"
        )


def for_history(reply: Reply) -> Message:
    """Servers refuse a history whose arguments are not JSON, or whose names no function could have."""
    calls = tuple(
        FunctionCall(
            id=call.id,
            name=re.sub(r"[^A-Za-z0-9_-]", "_", call.name[:64]) or "unnamed",
            arguments="{}" if load_object(call.arguments) is None else call.arguments,
        )
        for call in reply.calls
    )
    return replace(reply.as_message(), calls=calls)


def _exchange(turn: Turn, problem: Problem, number: int) -> list[Message]:
    if turn.reply is None:
        calls = tuple(
            # Nine letters and digits, as Mistral's chat template demands.
            FunctionCall(id=f"ref{number:03}{index:03}", name=call.name, arguments=json.dumps(call.arguments))
            for index, call in enumerate(turn.read(problem).calls)
        )
        said = Message("assistant", "", calls=calls)
    elif turn.reply.calls:
        said = for_history(turn.reply)
    else:
        return [Message("assistant", "(no reply)"), Message("user", turn.observations[0].text)]
    results = [
        f"Error: {seen.text}" if seen.error else seen.text or "(nothing)" for seen in turn.observations
    ]
    results += ["(nothing)"] * (len(said.calls) - len(results))
    return [
        said,
        *(Message("tool", text, call_id=call.id) for call, text in zip(said.calls, results, strict=False)),
    ]
