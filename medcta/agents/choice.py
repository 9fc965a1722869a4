"""The `agent` key of a config."""

from collections.abc import Mapping
from typing import Any

from medcta.agents.prompted import Prompted
from medcta.settings import build, refuse_unknown, resolve

_BY_NAME = {
    "react": "medcta.agents.ReAct",
    "functions": "medcta.agents.FunctionCalling",
    "direct": "medcta.agents.Direct",
    "lagent": "medcta.agents.Lagent",
}
_ADAPT_ORIGINAL = "medcta.compat.agents.original.adapt_entry"


def agent_named(name: str) -> type[Prompted]:
    refuse_unknown([name.lower()], _BY_NAME, "agent")
    cls: type[Prompted] = resolve(_BY_NAME[name.lower()])
    return cls


def build_agent(entry: Any) -> Any:
    """An agent from `dict(type=...)`, or from a built-in one's name, which may also stand as the `type`."""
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
