"""The shapes of the judge's replies. The reason comes first, so that the verdict can follow from it."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, StringConstraints, model_validator

from medcta.benchmarks.medrbench.replies import MAX_STEPS

MAX_TESTS = 100

_ANY_CASE = BeforeValidator(lambda word: word.strip().capitalize() if isinstance(word, str) else word)
Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


def _joined(keywords: Any) -> Any:
    return " ".join(map(str, keywords)) if isinstance(keywords, list) else keywords or ""


class _Shape(BaseModel, defer_build=True):
    pass


class Correctness(_Shape):
    reason: str = ""
    correct: bool


class Keywords(_Shape):
    keywords: Annotated[Words, BeforeValidator(_joined)]


class Label(_Shape):
    reason: str = ""
    label: Annotated[Literal["Citation", "Repetition", "Reasoning", "Redundancy"], _ANY_CASE]


class NumberedLabel(Label):
    number: int


class Labels(_Shape):
    labels: list[NumberedLabel]


class Fact(_Shape):
    reason: str = ""
    verdict: Annotated[Literal["Correct", "Wrong", "Undecided"], _ANY_CASE]


class FactOrSearch(_Shape):
    reason: str = ""
    verdict: Annotated[Literal["Correct", "Wrong", "Search"], _ANY_CASE]
    keywords: Annotated[str, BeforeValidator(_joined)] = ""

    @model_validator(mode="after")
    def _says_what_to_search(self) -> Self:
        if self.verdict == "Search" and not self.keywords.strip():
            raise ValueError("the verdict Search needs keywords")
        return self


class Steps(_Shape):
    steps: Annotated[list[Words], Field(min_length=1, max_length=MAX_STEPS)]


class Tests(_Shape):
    tests: Annotated[list[Words], Field(max_length=MAX_TESTS)]


class Match(_Shape):
    reason: str = ""
    found: bool


class NumberedMatch(Match):
    number: int


class Matches(_Shape):
    matches: list[NumberedMatch]


def one_each(field: str, count: int) -> Callable[[BaseModel], None]:
    """A check that a batch has one verdict for each item, since a missing one would shift the rest."""

    def check(batch: BaseModel) -> None:
        verdicts: Sequence[NumberedLabel | NumberedMatch] = getattr(batch, field)
        if [verdict.number for verdict in verdicts] != list(range(1, count + 1)):
            raise ValueError(f"{field} should have one entry for each number from 1 to {count}, in order")

    return check
