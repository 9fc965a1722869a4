"""A user's program as an agent."""

from medcta.agents.outside.agent import OutsideAgent


class Program(OutsideAgent):
    command: str
