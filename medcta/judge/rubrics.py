"""A rubric: criteria with points, each of which a judge looks for alone."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pydantic import Field

from medcta.judge.verdicts import Judge
from medcta.types import Entry, Record, Score


class Criterion(Record):
    """One with negative points describes something bad, and is met when that happens."""

    text: str
    points: float
    tags: tuple[str, ...] = Field(default=(), repr=False)

    @property
    def entry(self) -> Entry:
        """As a task's reference shows it."""
        return Entry(label=f"{self.points:+g}", text=self.text, points=self.points)


class Judged(NamedTuple):
    criterion: Criterion
    met: bool
    reason: str

    @property
    def entry(self) -> Entry:
        points, text = self.criterion.points, self.criterion.text
        label = f"{points:+g} {'met' if self.met else 'not met'}"
        return Entry(label=label, text=text, ok=self.met == (points > 0), note=self.reason)


async def judge_rubric(
    judge: Judge, rubric: Sequence[Criterion], prompt: Callable[[str], str]
) -> list[Judged]:
    """`prompt` makes the question about one criterion, which should stand near its end."""
    ratings = await judge.rate_each([prompt(criterion.text) for criterion in rubric])
    return [Judged(c, rating.value > 0.5, rating.reason) for c, rating in zip(rubric, ratings, strict=True)]


def points_of(judged: Sequence[Judged], *, explained: bool = True) -> Score:
    """The points that are met, as a share of the positive ones. It can be below 0."""
    earned = sum(each.criterion.points for each in judged if each.met)
    if not (possible := sum(max(each.criterion.points, 0) for each in judged)):
        return Score(total=0)
    if not explained:
        return Score(value=earned / possible)
    return Score(
        value=earned / possible,
        reason=f"{earned:g} of {possible:g} points",
        failure="rubric points lost" if earned < possible else "",
        details=tuple(each.entry for each in judged),
    )
