"""What programs and functions have in common: their limits, and how an episode ends."""

from typing import Protocol

from pydantic import Field

from medcta.environments import Environment
from medcta.settings import Settings
from medcta.types import Record, Reply, Request


class Ending(Record):
    """How an outside agent's episode ended. Either `answer` or `failure` is set."""

    answer: str | None = None
    failure: str | None = None
    """The agent's own failure, such as a crash or a timeout."""
    log: str = ""
    calls: int = 0
    """How many model calls the agent made through us."""


class Player(Protocol):
    """The run's model, for one episode."""

    @property
    def model(self) -> str: ...

    @property
    def budgeted(self) -> bool: ...

    def label(self, name: str, value: str) -> None: ...

    async def chat(self, request: Request) -> Reply: ...


class OutsideAgent(Settings):
    max_turn: int = Field(default=50, ge=1)
    """The most model calls in one episode."""

    def check(self) -> None:
        """Raise `InputError` if the agent cannot start."""

    async def run(self, environment: Environment, player: Player) -> Ending:
        """Play one episode. The caller gives the answer to `environment.say`."""
        raise NotImplementedError
