"""No agent at all: the image and the question in one turn, without tools."""

from collections.abc import Sequence
from typing import ClassVar

from medcta.agents.contract import Problem, Turn
from medcta.agents.prompted import Prompted
from medcta.types import LLM, Request


class Direct(Prompted):
    sees_images: bool = True

    max_turn: ClassVar[int] = 1
    uses_tools: ClassVar[bool] = False
    prompt_folder: ClassVar[str] = "direct"

    async def step(self, llm: LLM, problem: Problem, history: Sequence[Turn], last: bool) -> Turn:
        return Turn(reply=await llm.chat(Request((self.question(problem),))), protocol="plain")
