"""The `agent` key of a config."""

from collections.abc import Mapping
from typing import Any

from medcta.agents.functions import FunctionCalling
from medcta.agents.outside import outside_agent
from medcta.agents.prompted import Prompted
from medcta.agents.react import ReAct
from medcta.settings import build, describe, refuse_unknown, resolve

TEXT, FUNCTIONS = "text", "functions"
_BY_NAME = {
    "react": "medcta.agents.ReAct",
    "functions": "medcta.agents.FunctionCalling",
    "direct": "medcta.agents.Direct",
    "lagent": "medcta.compat.agents.lagent.Lagent",
}
_ADAPT_ORIGINAL = "medcta.compat.agents.original.adapt_entry"


def agent_named(name: str) -> type[Prompted]:
    refuse_unknown([name.lower()], _BY_NAME, "agent")
    cls: type[Prompted] = resolve(_BY_NAME[name.lower()])
    return cls


def build_agent(entry: Any) -> Any:
    """An agent from `dict(type=...)`, or from a built-in one's name, which may also stand as the `type`."""
    if outside := outside_agent(entry):
        return outside
    if isinstance(entry, str):
        return agent_named(entry)()
    if isinstance(entry, type):
        entry = {"type": entry}
    if isinstance(entry, Mapping):
        if str(entry.get("type")).lower() in _BY_NAME:
            entry = {**entry, "type": agent_named(entry["type"])}
        entry = resolve(_ADAPT_ORIGINAL)(entry)
    if not hasattr(agent := build(entry), "step"):
        raise ValueError("is not an agent: it has no `async def step(llm, problem, history, last)`")
    return agent


def choose_agent(entry: Any) -> Any:
    """Like `build_agent`, for a benchmark that may have a text protocol, which is named "text"."""
    if entry is None:
        return None
    return TEXT if isinstance(entry, str) and entry.lower() == TEXT else build_agent(entry)


def way_of(agent: Any) -> str:
    """How an agent acts on a benchmark that has prompts of its own: `TEXT` or `FUNCTIONS`.

    ReAct stands for the text protocol, so that one model's entry can serve every benchmark.
    A subclass is refused, since its methods would never be called.
    """
    if isinstance(agent, str):
        return agent
    if type(agent) in (ReAct, FunctionCalling):
        return TEXT if type(agent) is ReAct else FUNCTIONS
    raise ValueError(
        f"the agent {describe(agent)['type']} cannot play this benchmark, which is played by its own text "
        "protocol, by agent='functions' or by an outside agent (see docs/agents.md)"
    )


def substitution(agent: Any) -> str | None:
    """A label if `way_of` replaces the agent that the user asked for, as it does ReAct. Otherwise None."""
    if type(agent) is ReAct:
        return "the benchmark's own text protocol in place of ReAct"
    if type(agent) is FunctionCalling and dict(agent) != dict(FunctionCalling()):
        return "native calls with the benchmark's own prompts and turn limit"
    return None
