"""A user's Python function as an agent: one call for each episode, in a thread of its own."""

import asyncio
import contextlib
import inspect
import json
import threading
import traceback
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import BeforeValidator
from pydantic_core import to_jsonable_python

from medcta.agents.contract import EpisodeOver
from medcta.agents.outside.agent import OutsideAgent
from medcta.agents.outside.episode import OutsideEpisode
from medcta.errors import InputError, Unscored
from medcta.hosts import Reaching
from medcta.parallel import in_thread
from medcta.settings import excerpt, resolve
from medcta.tools.faults import causes
from medcta.types import Function, Image

_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "array": list, "object": dict}


@dataclass(frozen=True)
class AgentTask:
    """What an outside function is given. Its URLs, key and tools work until the episode ends."""

    text: str
    model: str
    base_url: str
    api_key: str = field(repr=False)
    mcp_url: str
    fhir_url: str | None
    tools: Mapping[str, Callable[..., Any]]
    """By name. Each returns text, and is async if the agent is."""
    tool_schemas: Sequence[dict[str, Any]]
    """The same tools, as the `tools` field of Chat Completions lists them."""
    images: Sequence[Image]
    messages: Sequence[dict[str, str]] = ()
    """The task as messages, which keeps the turns of a conversation apart."""


class PythonFunction(OutsideAgent):
    """The function takes an `AgentTask`, and returns the answer: text, or any value that JSON can hold."""

    function: Annotated[Callable[..., Any], BeforeValidator(resolve)]

    def check(self) -> None:
        try:
            inspect.signature(self.function).bind(None)
        except (TypeError, ValueError) as error:
            name = getattr(self.function, "__name__", "the function")
            raise InputError(f"the agent cannot start: {name} must take one argument, the task") from error

    async def work(self, episode: OutsideEpisode) -> str:
        is_async = any(map(inspect.iscoroutinefunction, (self.function, type(self.function).__call__)))
        task = AgentTask(
            text=episode.text,
            model=episode.model,
            base_url=f"{episode.url}/v1",
            api_key=episode.key,
            mcp_url=f"{episode.url}/mcp",
            fhir_url=episode.service_urls.get("FHIR"),
            tools={tool.name: _as_callable(tool, episode, is_async) for tool in episode.tools},
            tool_schemas=[{"type": "function", "function": tool.model_dump()} for tool in episode.tools],
            images=episode.images,
            messages=episode.messages,
        )
        over = threading.Event()
        try:
            with Reaching("the outside agent"):
                answer, error = await in_thread(lambda: _call(self.function, task, over))
        finally:
            over.set()
        if error is None:
            return answer
        episode.write_log("".join(traceback.format_exception(error)))
        found = causes(error)
        unscored = next((e for e in found if isinstance(e, Unscored | ImportError | KeyboardInterrupt)), None)
        first = unscored or found[0]
        cause = excerpt(episode.hide_in_log(f"{type(first).__name__}: {first}"), 300)
        if isinstance(first, ImportError) and not episode.has_acted:
            raise InputError(f"the agent cannot start: {cause}")
        raise Unscored(f"the agent's set-up failed: {cause}") if unscored else episode.crash("crashed", cause)


def _call(
    function: Callable[..., Any], task: AgentTask, over: threading.Event
) -> tuple[str, BaseException | None]:
    """An async function gets its own event loop: on ours, a blocking model call would wait for ever."""
    try:
        answer = function(task)
        if inspect.isawaitable(answer):
            answer = asyncio.run(_until(over, answer))
        if answer is None or isinstance(answer, str):
            return answer or "", None
        return json.dumps(to_jsonable_python(answer), ensure_ascii=False), None
    except BaseException as error:  # sys.exit() is a crash too
        return "", error


async def _until(over: threading.Event, answer: Awaitable[Any]) -> Any:
    work = asyncio.ensure_future(answer)
    while not (work.done() or over.is_set()):
        await asyncio.wait([work], timeout=0.2)
    work.cancel()
    return await work


def _as_callable(tool: Function, episode: OutsideEpisode, is_async: bool) -> Callable[..., Any]:
    """A function with the tool's name, description and signature, from which frameworks can make a tool."""
    loop, properties = asyncio.get_running_loop(), tool.parameters.get("properties", {})
    required = tool.parameters.get("required", ())
    names = sorted(properties, key=lambda name: name not in required)

    async def call(arguments: dict[str, Any]) -> str:
        seen = await episode.call(tool.name, arguments)
        return f"Error: {seen.text}" if seen.error else seen.text

    def start(positional: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if loop.is_closed():
            raise EpisodeOver("This episode is over.")
        given = dict(zip(names[: len(positional)], positional, strict=True)) | named
        # Frameworks fill in the signature's defaults, and None there stands for "left out".
        given = {
            k: v for k, v in given.items() if v is not None or k in required or _takes_null(properties.get(k))
        }
        return asyncio.run_coroutine_threadsafe(call(to_jsonable_python(given, fallback=str)), loop)

    def plain(*positional: Any, **named: Any) -> Any:
        return start(positional, named).result()

    async def awaited(*positional: Any, **named: Any) -> Any:
        return await asyncio.wrap_future(start(positional, named))

    function: Any = awaited if is_async else plain
    function.__name__ = function.__qualname__ = tool.name
    function.__doc__ = tool.description
    with contextlib.suppress(ValueError):  # an argument's name, such as "address-city", may not be Python
        parameters = [_parameter(name, properties[name], name in required) for name in names]
        function.__signature__ = inspect.Signature(parameters, return_annotation=str)
        function.__annotations__ = {p.name: p.annotation for p in parameters} | {"return": str}
    return awaited if is_async else plain


def _takes_null(schema: Any) -> bool:
    return '"null"' in json.dumps(schema)


def _parameter(name: str, schema: Any, required: bool) -> inspect.Parameter:
    schema = schema if isinstance(schema, dict) else {}
    kind: Any = _TYPES.get(str(schema.get("type")), Any)
    how = inspect.Parameter.POSITIONAL_OR_KEYWORD
    if required:
        return inspect.Parameter(name, how, annotation=kind)
    return inspect.Parameter(name, how, annotation=kind | None, default=schema.get("default"))
