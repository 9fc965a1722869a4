"""How tools are declared and called."""

from typing import Any

from medcta.types.record import Record


class Parameter(Record):
    """One argument of a tool. `type` is text, image, int, float or bool."""

    name: str
    type: str = "text"
    description: str | None = None
    optional: bool = False
    default: Any = None


class ToolSpec(Record):
    name: str
    description: str = ""
    inputs: tuple[Parameter, ...] = ()


class Function(Record):
    """A tool as native function calling declares it: `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]


class FunctionCall(Record):
    """A native tool call. `arguments` is the model's own text, which need not be valid JSON."""

    id: str
    name: str
    arguments: str


class Observation(Record):
    """What an agent is told after one of its actions."""

    text: str
    error: bool = False
    unrecorded: bool = False
    """Replayed tools had no result for the call."""
