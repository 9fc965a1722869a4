"""An agent in the OpenAI Agents SDK. Needs: pip install openai-agents"""

import asyncio
import os
import sys

from agents import Agent, Runner, set_tracing_disabled
from agents.mcp import MCPServerStreamableHttp
from agents.models.openai_provider import OpenAIProvider


async def main() -> None:
    set_tracing_disabled(True)  # traces would go to OpenAI, with the cases in them
    model = OpenAIProvider().get_model(os.environ["MEDCTA_MODEL"])
    address = {"url": os.environ["MEDCTA_MCP_URL"], "timeout": 600, "sse_read_timeout": 600}
    async with MCPServerStreamableHttp(address, client_session_timeout_seconds=600) as tools:
        agent = Agent(name="Clinician", model=model, mcp_servers=[tools])
        result = await Runner.run(agent, sys.stdin.read(), max_turns=20)
    print(result.final_output)


asyncio.run(main())
