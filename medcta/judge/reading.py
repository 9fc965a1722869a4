"""Finding the verdict in a judge's reply."""

import contextlib
import itertools
import json
import re
from collections.abc import Collection
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

V = TypeVar("V", bound=BaseModel)
_MAX_CANDIDATES = 200
_MAX_REPAIRS, _MAX_REPAIRED_LENGTH = 3, 20_000
_DECODER = json.JSONDecoder(strict=False)
# A backslash that escapes nothing, as in LaTeX's \(3 cm\). The first branch skips those that do.
_BACKSLASH = re.compile(r'(\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})|\\')


def read_verdict(text: str, shape: type[V]) -> V:
    """The last JSON object of the right shape: a judge may quote others before it gives its own."""
    text = _BACKSLASH.sub(lambda match: match[1] or "\\\\", text)
    found, resume_at, repairs = [], 0, 0
    for opening in itertools.islice(re.finditer(r"""\{\s*["']""", text), _MAX_CANDIDATES):
        if opening.start() >= resume_at:
            try:
                value, resume_at = _DECODER.raw_decode(text, opening.start())
                found.append(value)
            except (ValueError, RecursionError):
                end = text.rfind("}") + 1
                repairs += 1
                if repairs <= _MAX_REPAIRS and (
                    value := _mend(text[opening.start() : end], shape.model_fields)
                ):
                    found.append(value)
                    resume_at = end
    meant = [value for value in found if value.keys() & shape.model_fields.keys()]
    if not meant:
        raise ValueError(f"it holds no complete JSON object with {', '.join(shape.model_fields)}")
    try:
        return shape.model_validate_json(json.dumps(meant[-1], ensure_ascii=False).encode(errors="replace"))
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error


def _mend(source: str, fields: Collection[str]) -> dict[str, Any] | None:
    """An object whose reason or punctuation is broken. Every other value must stand in it as written."""
    if not source or len(source) > _MAX_REPAIRED_LENGTH:
        return None
    import json_repair

    with contextlib.suppress(ValueError, RecursionError, IndexError):
        value = json_repair.loads(source)
        if isinstance(value, dict) and value.keys() & fields:
            written = {name: _written(source, name) for name in fields if name != "reason"}
            return {"reason": str(value.get("reason", ""))} | written
    return None


def _written(source: str, name: str) -> Any:
    """The value of a field that appears once and is plain JSON. Raises `ValueError` for any other."""
    (key,) = re.finditer(rf"""["']{re.escape(name)}["']\s*:\s*""", source)
    value, end = _DECODER.raw_decode(source, key.end())
    if not re.match(r"""\s*(,?\s*\}|,\s*["'])""", source[end:]):  # as in 0,8 or 4/5
        raise ValueError(name)
    return value
