"""Grading an answer: by rule where the key allows, and otherwise by a judge or an exact match."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from medcta.benchmarks.questions.data import Question
from medcta.benchmarks.questions.keys import Key, in_words
from medcta.benchmarks.questions.replies import final_part
from medcta.benchmarks.questions.rubrics import Criterion
from medcta.benchmarks.questions.values import STRESS, clean
from medcta.judge import Judge
from medcta.parallel import together
from medcta.prompts import quoted, render
from medcta.types import Entry, Score

NO_ANSWER, UNREAD, HEDGED = "no answer", "no answer of the right kind", "several answers"
NEEDS_JUDGE = "only a judge can grade a rubric: give one with --judge"
_LISTED = 5


@dataclass(frozen=True)
class Grader:
    tolerance: float | None
    prompts: Mapping[str, str]

    async def accuracy(self, task: Question, answer: str | None, judge: Judge | None) -> Score:
        if not answer or not answer.strip():
            return Score(value=0, reason=NO_ANSWER)
        if task.key:
            by_rule = self._by_rule(task, task.key, answer)
            if not (judge and task.may_need_judge and by_rule.reason.startswith(UNREAD)):
                return by_rule
        if judge is None:
            return _exact_match(task.answer, answer) if task.answer else Score.unscored(NEEDS_JUDGE)
        if task.rubric and not task.key:
            return await self.rubric(task, answer, judge)
        rating = await judge.rate(self._prompt("answer", task, answer, reference=task.answer))
        return Score(value=rating.value > 0.5, reason=rating.reason)

    async def rubric(self, task: Question, answer: str | None, judge: Judge) -> Score:
        """The points of the criteria that are met, as a share of the positive points, and at least 0."""
        if not answer or not answer.strip():
            return Score(value=0, reason=NO_ANSWER)
        verdicts = await together(
            judge.rate(self._prompt("criterion", task, answer, criterion=criterion.text))
            for criterion in task.rubric
        )
        judged = list(zip(task.rubric, verdicts, strict=True))
        earned = sum(criterion.points for criterion, verdict in judged if verdict.value > 0.5)
        possible = sum(criterion.points for criterion in task.rubric if criterion.points > 0)
        return Score(
            value=max(earned / possible, 0),
            reason=f"{earned:g} of {possible:g} points",
            details=tuple(_verdict(criterion, verdict) for criterion, verdict in judged),
        )

    def _by_rule(self, task: Question, key: Key, answer: str) -> Score:
        given = key.read(*final_part(answer), task.date_order)
        wanted = f"the key is {key.wanted(self.tolerance)}"
        if not given:
            return Score(value=0, reason=f"{UNREAD}; {wanted}")
        read = ", ".join(f"{in_words(v.kind, v.amount)} {v.unit}".strip() for v in given[:_LISTED])
        right = all(key.accepts(value, self.tolerance) for value in given)
        hedged = f"{HEDGED}: " if len(given) > 1 and not right else ""
        return Score(value=right, reason=f"{hedged}read {read}; {wanted}")

    def _prompt(self, name: str, task: Question, answer: str, **values: str) -> str:
        asked = {"question": quoted(task.question), "context": quoted(task.context)}
        return render(self.prompts[name], answer=quoted(answer.strip()), **asked, **values)


def _verdict(criterion: Criterion, verdict: Score) -> Entry:
    met = verdict.value > 0.5
    label = f"{criterion.points:+g} {'met' if met else 'not met'}"
    return Entry(label=label, text=criterion.text, ok=met == (criterion.points > 0), note=verdict.reason)


def _exact_match(reference: str, answer: str) -> Score:
    text, labelled = final_part(answer)
    given = text.partition("\n\n")[0] if labelled else text
    right = _plain(reference) in (_plain(given), _plain(text)) or _plain(reference) == _plain(answer)
    return Score(value=right, reason=f"{'an' if right else 'not an'} exact match")


def _plain(text: str) -> str:
    """Signs stay, since HER2+ is not HER2-."""
    text = re.sub(r"(?<=\w)-(?=[^\W\d])", " ", clean(text).casefold())
    return " ".join(re.findall(r"\d+\.\d+|[^\W_]+|[-+<>≤≥%]", text.replace(STRESS, "")))
