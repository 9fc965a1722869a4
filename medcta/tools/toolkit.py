"""The tools that a config or a command asks for, made ready to serve."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat

from medcta.errors import InputError, ToolError
from medcta.hosts import Reaching
from medcta.llms.client import Endpoints
from medcta.llms.spec import Concurrency, ModelSpec, parse_model
from medcta.prompts import load_prompts
from medcta.settings import Settings, Url, listed, naming, resolve, suggest
from medcta.tools.arithmetic import evaluate
from medcta.tools.functions import function_spec, function_tool
from medcta.tools.image_tools import VISION_TOOLS, ocr_tool, vision_tool
from medcta.tools.mcp_client import McpServer
from medcta.tools.search import NotRecorded, Search, SearchSetting, open_search
from medcta.tools.shell import Names
from medcta.tools.specs import FIVE_TOOLS, NOT_RECORDED, Tool
from medcta.types import LLM

VISION_MODEL, VISION_BASE_URL = "MEDCTA_VISION_MODEL", "MEDCTA_VISION_BASE_URL"


class ToolServer(Settings):
    """Where a run's tools come from: a server at `url`, or else one to start, and any MCP servers."""

    url: Url | None = None
    concurrency: Concurrency | None = None
    retry: NonNegativeInt = 4
    timeout: PositiveFloat = 600
    mcp: Annotated[list[McpServer], BeforeValidator(listed)] = Field(default_factory=list)
    extra: Names = Field(default_factory=list)
    """Tools to offer in every task, such as one of `functions`. Those of MCP servers always are."""

    vision: ModelSpec | None = None
    """By default, the one that MEDCTA_VISION_MODEL names."""
    search: SearchSetting = Field(default_factory=SearchSetting)
    functions: list[Annotated[Callable[..., Any], BeforeValidator(resolve)]] = Field(default_factory=list)
    prompts: dict[str, str] = Field(default_factory=dict)

    def model_post_init(self, _: Any) -> None:
        if self.url and (own := sorted(self.model_fields_set & {"vision", "search", "functions", "prompts"})):
            raise ValueError(f"{own[0]} is for a server that the run starts, so it cannot go with url")
        names = [function_spec(function).name for function in self.functions]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"functions: two are named {repeated[0]}")
        if not self.url:
            self.prompts = load_prompts(Path(__file__).parent / "prompts", self.prompts)

    def services(self, needed: Collection[str]) -> Iterator[Reaching]:
        """What these tools will reach. An MCP server stands in only for the tools that its `tools` names."""
        yield from (Reaching("the MCP server", server.address) for server in self.mcp)
        rest = {*needed, *self.extra}.difference(*(server.tools for server in self.mcp))
        if self.url:
            yield from [Reaching("the tool server", self.url)] if rest else []
        elif all(server.tools for server in self.mcp):
            rest -= {function.__name__ for function in self.functions}
            if rest & {*VISION_TOOLS} and (self.vision or os.environ.get(VISION_MODEL, "").strip()):
                yield (self.vision or _vision_from_environment()).reaching("vision")
            yield from self.search.services() if "GoogleSearch" in rest else ()


class Toolkit(contextlib.AsyncExitStack):
    """Makes tools, and holds what they need. `model` gives a vision model its pacing and cache."""

    def __init__(
        self,
        setting: ToolServer,
        endpoints: Endpoints,
        model: Callable[[ModelSpec], LLM],
        record: Path | None = None,
    ) -> None:
        super().__init__()
        self._setting, self._endpoints, self._model, self._record = setting, endpoints, model, record
        self._functions = {function.__name__: function for function in setting.functions}
        self._vision = setting.vision

    async def tool(self, name: str) -> Tool:
        """Raises `InputError`, with what to set, if it cannot work."""
        with naming(f"the tool {name} cannot work"):
            if name in self._functions:
                return function_tool(self._functions[name], self._setting.timeout)
            if name in VISION_TOOLS:
                spec = self._vision = self._vision or _vision_from_environment()
                if not spec.is_live:
                    raise InputError(f"{spec.abbr} is a scripted baseline, not a vision model")
                return vision_tool(name, spec, self._model(spec), self._setting.prompts)
            if name == "GoogleSearch":
                search = open_search(self._setting.search, self._endpoints, self._record)
                return _search_tool(await self.enter_async_context(search))
            if name == "OCR":
                return await ocr_tool()
            if name == "Calculator":
                return Tool(FIVE_TOOLS[name], _calculate, "built in")
            raise InputError(
                "it is neither built in nor one of the functions given; "
                + suggest(name, [*FIVE_TOOLS, *self._functions])
            )


def _vision_from_environment() -> ModelSpec:
    if not (name := os.environ.get(VISION_MODEL, "").strip()):
        raise InputError(
            f"it needs a vision model. Set {VISION_MODEL}, or give --vision-model: PROVIDER/NAME, such as "
            "openai/NAME with --vision-base-url, or local/HuggingFaceTB/SmolVLM-256M-Instruct"
        )
    with naming(VISION_MODEL):
        return ModelSpec.model_validate(parse_model(name, os.environ.get(VISION_BASE_URL)))


async def _calculate(expression: str) -> str:
    return str(evaluate(expression))


def _search_tool(search: Search) -> Tool:
    async def run(query: str, k: int = 10) -> str:
        if k < 1:
            raise ToolError("k must be 1 or more.")
        try:
            return await search.search(query, k)
        except NotRecorded:
            return NOT_RECORDED

    return Tool(FIVE_TOOLS["GoogleSearch"], run, search.name)
