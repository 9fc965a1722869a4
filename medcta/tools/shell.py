"""A shell command in a config, such as an agent's or an MCP server's, and the variables that it inherits."""

import os
import shlex
from collections.abc import Collection
from typing import Annotated, Any

from pydantic import BeforeValidator

from medcta.settings import is_secret, listed, scrub


def _one_line(command: Any) -> Any:
    command = shlex.join(map(str, command)) if isinstance(command, list | tuple) else command
    if isinstance(command, str):
        if not (words := shlex.split(command)):
            raise ValueError("is empty")
        for name, _, value in (word.partition("=") for word in words):
            if name.isupper() and is_secret(name, value) and len(value) >= 8 and "$" not in value:
                raise ValueError(
                    f"is saved with the run, so it cannot hold {name}; export it, and set keep_env"
                )
    return command


Command = Annotated[str, BeforeValidator(_one_line)]
"""A line for /bin/sh. A config may also give it as a list of words."""

Names = Annotated[list[str], BeforeValidator(listed)]


def inherited_variables(keep: Collection[str]) -> dict[str, str]:
    """Our environment without the variables that are named like a key or hold one, except those to `keep`."""
    return {
        name: value
        for name, value in os.environ.items()
        if name in keep or not (is_secret(name, value) or scrub(value) != value)
    }
