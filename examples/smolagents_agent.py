"""An agent in smolagents, which traces nothing by default. Needs: pip install smolagents openai 'mcp>=2'"""

import asyncio, json, os, sys  # noqa: E401, I001
from mcp import Client
from smolagents import OpenAIModel, Tool, ToolCallingAgent


async def ask(method, *arguments):
    async with Client(os.environ["MEDCTA_MCP_URL"]) as client:
        return await getattr(client, method)(*arguments)


def as_tool(listed):  # smolagents' own MCPClient does this, but only with mcp 1.x
    tool, schema = Tool(), listed.input_schema
    tool.name, tool.description, tool.output_type = listed.name, listed.description, "string"
    tool.inputs = {
        name: {"type": "any", "description": "", "nullable": name not in schema.get("required", ())} | about
        for name, about in schema.get("properties", {}).items()
    }
    tool.forward = lambda **arguments: asyncio.run(ask("call_tool", listed.name, arguments)).content[0].text
    return tool


tools = [as_tool(listed) for listed in asyncio.run(ask("list_tools")).tools]
agent = ToolCallingAgent(tools, OpenAIModel(os.environ["MEDCTA_MODEL"]), verbosity_level=-1)
answer = agent.run(sys.stdin.read())
print(answer if isinstance(answer, str) else json.dumps(answer))
