"""Keeping keys and passwords out of files and logs."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import SecretStr

from medcta.files import storable

SECRET_NAME = re.compile(r"(^|[_-])(api)?(keys?|token|secret|password|authorization|auth|headers)$", re.I)


_secrets: set[str] = set()


def is_secret(name: Any, value: Any) -> bool:
    return isinstance(value, SecretStr) or bool(SECRET_NAME.search(str(name)))


def hide_secrets(settings: Mapping[str, Any], *, every: bool = False) -> None:
    """Have `scrub` hide the values of the keys named like secrets, or of every key."""
    for name, value in settings.items():
        secret = every or is_secret(name, value)
        if isinstance(value, Mapping):
            hide_secrets(value, every=secret)
        elif secret and isinstance(value, str) and len(value) >= 8:  # shorter ones are EMPTY and the like
            _secrets.update({value, value.removeprefix("Bearer ")})


def scrub(text: str) -> str:
    """Text from a server or an exception, made fit for a file or a log."""
    for secret in _secrets:
        text = text.replace(secret, "[hidden]")
    return storable(text)


def excerpt(text: str, length: int) -> str:
    """The same on one line, and cut for a message."""
    return " ".join(scrub(text).split())[:length]
