"""Whether an answer meets a task's answer key."""

import re
import unicodedata
from collections.abc import Callable

from medcta.benchmarks.markup import without_markup
from medcta.benchmarks.medcta.similarity import best_similarity
from medcta.benchmarks.medcta.tasks import AnswerKey, MedCTATask
from medcta.types import Score

_PLAIN = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
    | dict.fromkeys("\u2018\u2019", "'")
    | dict.fromkeys("\u201c\u201d", '"')
    | dict.fromkeys("\u00ad\u200b\ufeff", "")
)


def matches_published(answer: str, key: AnswerKey) -> bool:
    """`\\b` needs a word character beside it, so an alias that ends in a full stop can hardly match."""
    return _meets(key, lambda alias: bool(re.search(rf"\b{re.escape(alias)}\b", answer, re.IGNORECASE)))


def matches_corrected(answer: str, key: AnswerKey) -> bool:
    """An alias counts if it is found in the answer as written, or in the answer without its markup."""
    texts = {normalise(answer), normalise(without_markup(answer))}

    def found(alias: str) -> bool:
        alias = normalise(alias)
        pattern = rf"(?<!\w){re.escape(alias.rstrip(' .,;:!?') or alias)}(?!\w)"
        return any(re.search(pattern, text) for text in texts)

    return _meets(key, found)


def grade(answer: str | None, task: MedCTATask, *, corrected: bool) -> Score:
    if task.key is None:
        return Score(total=0)
    if answer is None:
        return Score(value=0, reason="no answer")
    if isinstance(task.key, list):
        return Score(value=best_similarity(answer, task.key))
    met = (matches_corrected if corrected else matches_published)(answer, task.key)
    return Score(value=met, reason="" if met else "the answer does not meet the answer key")


def normalise(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).translate(_PLAIN).casefold().split())


def _meets(key: AnswerKey, found: Callable[[str], bool]) -> bool:
    wanted = all(any(map(found, group)) for group in key.whitelist)
    return wanted and not any(found(alias) for group in key.blacklist or () for alias in group)
