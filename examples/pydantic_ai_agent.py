"""An agent in pydantic-ai. Needs: pip install 'pydantic-ai-slim[mcp,openai]'"""

import os
import sys

from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset

Agent.instrument_all(False)  # no tracing
tools = MCPToolset(os.environ["MEDCTA_MCP_URL"], max_retries=10)
agent = Agent(f"openai-chat:{os.environ['MEDCTA_MODEL']}", toolsets=[tools])
print(agent.run_sync(sys.stdin.read()).output)
