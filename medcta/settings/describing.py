"""Settings as JSON, without their secrets."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from medcta.settings.building import Plugin
from medcta.settings.secrets import is_secret, scrub

_ADDRESS_NAME = re.compile(r"(^|_)(url|base|host|port|address|endpoint)$", re.I)


def describe(value: Any, *, identity: bool = False) -> Any:
    """Settings as JSON, without secrets. With `identity`, only those that can change a reply."""
    if isinstance(value, BaseModel | Plugin):
        fields = value.arguments if isinstance(value, Plugin) else dict(value)
        if identity:
            free = getattr(value, "may_change", None) or {
                name for name in fields if _ADDRESS_NAME.search(name)
            }
            fields = {name: item for name, item in fields.items() if name not in free}
        cls = type(value.instance if isinstance(value, Plugin) else value)
        return {"type": cls.__name__, **describe(fields, identity=identity)}
    if isinstance(value, Mapping):
        return {str(k): describe(v, identity=identity) for k, v in value.items() if not is_secret(k, v)}
    if isinstance(value, list | tuple):
        return [describe(item, identity=identity) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    if value is None or isinstance(value, int | float):
        return value
    # The default repr holds a memory address, which would differ on every resume.
    plain = " at 0x" in str(value)
    return scrub(getattr(value, "__qualname__", None) or (type(value).__name__ if plain else str(value)))
