"""Finding the verdict in a judge's reply."""

import contextlib
import itertools
import json
import re
from typing import TypeVar

from pydantic import BaseModel, ValidationError

V = TypeVar("V", bound=BaseModel)
_MAX_CANDIDATES = 200


def read_verdict(text: str, shape: type[V]) -> V:
    """The last JSON object of the right shape: a judge may quote others before it gives its own."""
    decoder, found, resume_at = json.JSONDecoder(strict=False), [], 0
    for opening in itertools.islice(re.finditer(r'\{\s*"', text), _MAX_CANDIDATES):
        if opening.start() >= resume_at:
            with contextlib.suppress(ValueError, RecursionError):
                value, resume_at = decoder.raw_decode(text, opening.start())
                found.append(value)
    meant = [value for value in found if value.keys() & shape.model_fields.keys()]
    if not meant:
        raise ValueError(f"it holds no complete JSON object with {', '.join(shape.model_fields)}")
    try:
        return shape.model_validate_json(json.dumps(meant[-1], ensure_ascii=False).encode(errors="replace"))
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error
