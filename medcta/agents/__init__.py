"""Agents: how a model is shown a problem and its tools, and how its replies are read."""

from typing import TYPE_CHECKING, Any

from medcta.agents.chat import TextProtocol
from medcta.agents.choice import agent_named
from medcta.agents.contract import Agent, Problem, Toolbox, Turn
from medcta.agents.direct import Direct
from medcta.agents.functions import FunctionCalling
from medcta.agents.loop import Act
from medcta.agents.moves import Call, Move, read_call
from medcta.agents.outside import Program, PythonFunction
from medcta.agents.problems import ProblemEnvironment
from medcta.agents.react import ReAct
from medcta.types import Observation

if TYPE_CHECKING:
    from medcta.compat.agents.lagent import Lagent

__all__ = [
    "Act",
    "Agent",
    "Call",
    "Direct",
    "FunctionCalling",
    "Lagent",
    "Move",
    "Observation",
    "Problem",
    "ProblemEnvironment",
    "Program",
    "PythonFunction",
    "ReAct",
    "TextProtocol",
    "Toolbox",
    "Turn",
    "read_call",
]


def __getattr__(name: str) -> Any:
    """`Lagent` lives in `medcta.compat`, which imports this package."""
    if name != "Lagent":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return agent_named("lagent")
