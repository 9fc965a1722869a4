"""Real tools for any benchmark: MedCTA's five, a user's functions, and those of MCP servers."""

import contextlib
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias, cast, get_args

from pydantic import PlainValidator

from medcta.agents import RecordedModel
from medcta.benchmarks.context import RunContext
from medcta.environments.tools import Problem, observe
from medcta.errors import InputError
from medcta.hosts import Reaching, check_hosts
from medcta.llms.pacing import Caller
from medcta.tools.calls import Call, tool_arguments
from medcta.tools.mcp_client import McpServer, McpTools, connect_mcp
from medcta.tools.specs import FIVE_TOOLS, NOT_RECORDED, Tools, misfit
from medcta.tools.toolkit import Toolkit, ToolServer
from medcta.types import Observation, ToolSpec

if TYPE_CHECKING:
    from medcta.tools.client import RemoteTools

# A server of the run's own adds no limits: each of its back ends has its own pacing and timeout.
_OWN_CONCURRENCY, _OWN_TIMEOUT = 64, 24 * 3600


Replayed: TypeAlias = Literal["replay", "replay-lenient"]


def _read_setting(given: Any) -> ToolServer | Replayed | None:
    if not isinstance(given, str):
        return None if given is None else ToolServer.model_validate(given)
    if (name := given.strip().lower().replace("_", "-")) in get_args(Replayed):
        return cast(Replayed, name)
    if "://" not in given:
        raise ValueError(f"{given!r} is neither 'replay' nor 'replay-lenient' nor an http:// or https:// URL")
    if given.strip().rstrip("/").endswith("/mcp"):
        return ToolServer(mcp=[McpServer(url=given)])
    return ToolServer(url=given)


ToolServerSetting: TypeAlias = Annotated[ToolServer | Replayed | None, PlainValidator(_read_setting)]
"""A URL, a kind of replay, or the settings of a server. None starts one with the defaults."""


@dataclass(frozen=True)
class _Combined:
    """The tools of several servers, as `Tools`."""

    servers: Mapping[str, "RemoteTools | McpTools"]
    """By the tool's name."""
    specs: Mapping[str, ToolSpec]
    extra: Mapping[str, ToolSpec]

    async def call(self, name: str, arguments: Mapping[str, Any]) -> str:
        return await self.servers[name].call(name, arguments)


@contextlib.asynccontextmanager
async def open_tools(
    setting: ToolServerSetting, needed: Collection[str], context: RunContext
) -> AsyncIterator[tuple[Tools, dict[str, str]]]:
    """The tools, and each one's back end for the run's conditions. Raises `InputError` if one cannot work.

    `needed` names the tools that the tasks offer: some of the five, or of the setting's functions.
    An MCP server's tool takes the place of one with the same name, and its others come as `extra`.
    """
    assert not isinstance(setting, str)
    setting = setting or ToolServer()
    servers: dict[str, RemoteTools | McpTools] = {}
    backends: dict[str, str] = {}
    async with contextlib.AsyncExitStack() as stack:
        for server in setting.mcp:
            caller = _caller("the MCP server", server.address, setting, context)
            theirs = await stack.enter_async_context(connect_mcp(server, caller))
            for name in theirs.specs:
                if name in servers:
                    raise InputError(f"two MCP servers have a tool {name}; choose with tools=[...]")
                if name in needed and (fault := misfit(theirs.specs[name])):
                    raise InputError(f"{caller.name}: {fault}")
                if name not in FIVE_TOOLS or name in (*needed, *setting.extra) or not needed:
                    servers[name], backends[name] = theirs, theirs.backends[name]
        extra = [*setting.extra, *(name for name in servers if name not in FIVE_TOOLS or not needed)]
        if rest := {*needed, *setting.extra} - servers.keys():
            remote = await stack.enter_async_context(_remote_tools(setting, rest, context))
            backends |= remote.backends(rest)
            servers |= dict.fromkeys(rest, remote)
        specs = {name: servers[name].specs[name] for name in sorted(servers)}
        yield _Combined(servers, specs, {name: specs[name] for name in extra}), backends


def tool_services(setting: ToolServerSetting, needed: Collection[str]) -> Iterable[Reaching]:
    """What `open_tools` will reach."""
    return () if isinstance(setting, str) else (setting or ToolServer()).services(needed)


async def call_tool(tools: Tools, problem: Problem, model: RecordedModel, call: Call) -> Observation:
    """Run a checked call, and store its result so that a resumed run does not repeat it."""
    assert isinstance(call.arguments, dict), "the environment has checked the call"
    tool = problem.tools[call.name]
    arguments = tool_arguments(call.arguments, tool)
    if missing := [p.name for p in tool.inputs if not p.optional and p.name not in arguments]:
        return Observation(text=f"{call.name} needs a value for {missing[0]!r}, not null.", error=True)
    # `check_call` has made sure that an image argument names one of the task's own files.
    arguments |= {
        p.name: Path(problem.root or "", arguments[p.name])
        for p in tool.inputs
        if p.type == "image" and p.name in arguments
    }

    async def run() -> dict[str, Any]:
        seen = await observe(tools.call(call.name, arguments))
        return {"text": seen.text, "error": seen.error, "unrecorded": seen.text == NOT_RECORDED}

    return Observation.model_validate(await model.remember([call.name, call.arguments], run))


def _caller(name: str, address: str, setting: ToolServer, context: RunContext, own: bool = False) -> Caller:
    return context.endpoints.caller(
        name,
        address,
        concurrency=setting.concurrency or (_OWN_CONCURRENCY if own else 16),
        retry=setting.retry,
        timeout=_OWN_TIMEOUT if own else setting.timeout,
    )


@contextlib.asynccontextmanager
async def _remote_tools(
    setting: ToolServer, needed: Collection[str], context: RunContext
) -> AsyncIterator["RemoteTools"]:
    from medcta.tools.client import connect

    async with contextlib.AsyncExitStack() as stack:
        url = setting.url or await stack.enter_async_context(_own_server(setting, needed, context))
        caller = _caller("the tool server", url, setting, context, own=not setting.url)
        yield await stack.enter_async_context(connect(url, caller, context.cache("tools", setting.url)))


@contextlib.asynccontextmanager
async def _own_server(
    setting: ToolServer, needed: Collection[str], context: RunContext
) -> AsyncIterator[str]:
    from medcta.tools.server import serving

    check_hosts(setting.model_copy(update={"mcp": []}).services(needed))  # what the MCP servers have left
    toolkit = Toolkit(
        setting, context.endpoints, lambda spec: context.shared_model(spec, "vision"), context.folder
    )
    async with toolkit:
        try:
            tools = [await toolkit.tool(name) for name in sorted(needed)]
        except InputError as error:
            raise InputError(f"{error}\nWith --tool-server replay, no tool has to run.") from error
        async with serving(tools) as url:
            yield url
