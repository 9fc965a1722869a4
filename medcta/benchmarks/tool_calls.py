"""Running an episode's calls on real tools, so that a resumed run repeats none."""

import functools
from typing import Any

from medcta.agents import Call, Observation, Problem
from medcta.agents.moves import tool_arguments
from medcta.benchmarks.player import Player
from medcta.errors import ToolError
from medcta.tools.contract import Tools
from medcta.tools.specs import NOT_RECORDED

MAX_OBSERVATION = 50_000


async def call_tool(tools: Tools, problem: Problem, player: Player, call: Call) -> Observation:
    assert isinstance(call.arguments, dict) and problem.root, "the environment has checked the call"
    tool = problem.tools[call.name]
    arguments = tool_arguments(call.arguments, tool)
    if missing := [p.name for p in tool.inputs if not p.optional and p.name not in arguments]:
        return Observation(text=f"{call.name} needs a value for {missing[0]!r}, not null.", error=True)
    # `check_call` has made sure that an image argument names one of the task's own files.
    arguments |= {
        p.name: problem.root / arguments[p.name]
        for p in tool.inputs
        if p.type == "image" and p.name in arguments
    }
    stored = await player.remember(
        [call.name, call.arguments], functools.partial(_run, tools, call.name, arguments)
    )
    return Observation.model_validate(stored)


async def _run(tools: Tools, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        text, failed = await tools.call(name, arguments), False
    except ToolError as error:
        text, failed = str(error), True
    if len(text) > MAX_OBSERVATION:
        text = f"{text[:MAX_OBSERVATION]}\n[cut at {MAX_OBSERVATION} characters]"
    return {"text": text, "error": failed, "unrecorded": text == NOT_RECORDED}
