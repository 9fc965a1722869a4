"""A user's Python function as an agent."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BeforeValidator

from medcta.agents.outside.agent import OutsideAgent
from medcta.settings import resolve


class PythonFunction(OutsideAgent):
    function: Annotated[Callable[..., Any], BeforeValidator(resolve)]
