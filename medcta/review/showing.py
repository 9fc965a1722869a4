"""All that a rater sees of an answer. Neither its model nor its score is in it."""

import io
import re
from dataclasses import dataclass
from pathlib import Path

from medcta.errors import InputError, Unscored
from medcta.files import read_bytes
from medcta.report.images import located
from medcta.store.ratings import Answer
from medcta.tools.images import MAX_IMAGE_BYTES, decode

_NO_PLAIN_WORD = re.compile(r"(?=.{5})(?=.*[A-Za-z]).*[-_\d]")
"""A model's name that is safe to take out of an answer, as "gpt-4o" is, and "triage" or "V2" is not."""


@dataclass(frozen=True)
class Part:
    label: str
    text: str
    full: str = ""
    """What the page shows folded, such as an order as it was sent."""


@dataclass(frozen=True)
class Shown:
    question: str
    images: int
    details: list[Part]
    """The rest of the case, such as test results."""
    reference: list[Part]
    answer: str
    orders: list[Part]
    needs_value: bool
    criteria: list[str]


def shown(answer: Answer) -> Shown:
    """A task's last entry is its reference, unless the episode has revealed one."""
    view = answer.view
    parts = [Part(entry.label, entry.text) for entry in view.reference if entry.points is None]
    reference = [Part(entry.label, entry.text) for entry in answer.revealed] or parts[-1:]
    details = parts if answer.revealed else parts[:-1]
    if view.stepwise and reference:  # its key lists phrases, by which no person should go
        steps = "\n\n".join(f"{step.text}\n{step.note}" for step in view.reference[:-1])
        details = [Part("How the reference got there", "", steps)] if steps else []
    elif view.key.casefold() not in ("", *(part.text.casefold() for part in reference)):
        reference.append(Part("Accepted", view.key))
    names = sorted(
        {name for name, _, _ in answer.episodes if _NO_PLAIN_WORD.match(name)}, key=len, reverse=True
    )
    named = re.compile(rf"(?<!\w)({'|'.join(map(re.escape, names)) or '(?!)'})(?!\w)", re.I)
    orders = [
        Part(o.label, named.sub("[model]", o.text), named.sub("[model]", o.full)) for o in answer.orders
    ]
    criteria = [f"{entry.text} ({entry.points:+g})" for entry in answer.rubric]
    text = named.sub("[model]", answer.text)
    return Shown(
        view.question, len(view.images), details, reference, text, orders, answer.needs_value, criteria
    )


def as_png(run: Path, image: str) -> bytes | None:
    """A task's image without its metadata, or None if it cannot be read."""
    try:
        picture = decode(read_bytes(Path(located(run, image)), MAX_IMAGE_BYTES))
    except (InputError, Unscored, OSError):
        return None
    picture.info = {}
    picture.save(buffer := io.BytesIO(), "png", compress_level=1)
    return buffer.getvalue()
