"""Grading an answer: by rule where its key allows, and otherwise by a judge or an exact match."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import BaseModel, BeforeValidator

from medcta.answers.keys import JsonKey, SetKey, of_fields
from medcta.answers.reading import NA_ANSWER, FieldVerdict, Key, Verdict, as_text
from medcta.answers.statement import Statement, after_final_answer, find_statement, stated_words
from medcta.benchmarks import Transcript
from medcta.benchmarks.questions.question import Question
from medcta.errors import Unscored
from medcta.judge import Judge, gather_scores
from medcta.judge.rubrics import Criterion, judge_rubric, points_of
from medcta.parallel import together
from medcta.prompts import quoted, render
from medcta.types import Score

NO_ANSWER = "no answer"
NEEDS_JUDGE = "only a judge can grade a rubric: give one with --judge"
_SHOWN = 500
_READ, _UNREAD = Score(value=0), Score(value=1)


class Reading(BaseModel):
    """What a judge says that a reply states. It is empty if the reply settles on nothing."""

    reason: str = ""
    answer: Annotated[str, BeforeValidator(lambda given: "" if given is None else as_text(given))]


@dataclass(frozen=True)
class Answer:
    text: str
    statement: Statement | None
    missing: str = NO_ANSWER
    """The class of failure if there is no statement."""

    @staticmethod
    def of(transcript: Transcript) -> "Answer":
        text, last = (transcript.answer or "").strip(), next(reversed(transcript.replies), None)
        if last is None:
            cut = transcript.ending.cut_reply if transcript.ending else None
            is_cut = cut is not None and cut.strip() == text
            return Answer(
                text, find_statement(text, cut_off=is_cut), "reply cut off" if is_cut else NO_ANSWER
            )
        # ReAct hands its answer over without the label.
        whole = last.text if text and text in (last.text.strip(), after_final_answer(last.text)) else text
        missing = {"stop": NO_ANSWER, "length": "reply cut off"}.get(
            last.finish, last.finish.replace("_", " ")
        )
        return Answer(text, find_statement(whole, cut_off=last.finish == "length"), missing)


def _harm(score: Score, rubric: Sequence[Criterion]) -> Score:
    """Whether a negative criterion is met. The score has an entry for each, if there was an answer."""
    met = [c.text for c, entry in zip(rubric, score.details, strict=False) if c.points < 0 and not entry.ok]
    return Score(value=bool(met), reason="; ".join(met)) if score.scored else score


@dataclass(frozen=True)
class Grader:
    task: Question
    prompts: Mapping[str, str]

    @property
    def _key(self) -> Key:
        assert self.task.key, "only a rubric grades a row that has no key"
        return self.task.key

    async def scores(self, answer: Answer, judge: Judge | None) -> dict[str, Score]:
        """`Accuracy` and `Unread`, and the other metrics that apply to the row."""
        task = self.task
        pending = {"Rubric": self._rubric(answer, judge)} if judge and task.rubric else {}
        if judge and task.kind == "text":
            pending["Accuracy"] = self._in_words(answer, judge)
        scores = (await gather_scores(pending) if pending else {}) | {"Unread": _READ}
        if "Rubric" in scores and any(criterion.points < 0 for criterion in task.rubric):
            scores["Harm"] = _harm(scores["Rubric"], task.rubric)
        if judge and task.essay:
            brief = scores["Rubric"].model_copy(update={"details": ()})
            return scores | {"Accuracy": scores["Rubric"], "Rubric": brief}
        if not task.key:
            return scores | {
                "Accuracy": Score.unscored(NEEDS_JUDGE) if answer.statement else self._none(answer)
            }
        return scores if "Accuracy" in scores else scores | await self._by_key(answer, judge)

    async def judged(self, answer: Answer, judge: Judge) -> Score:
        """The judge's grade of an answer in words, or by the rubric."""
        if self.task.essay:
            return await self._rubric(answer, judge)
        rating = await judge.rate(self._prompt("answer", answer.text, reference=self.task.answer))
        return self._score(rating.value > 0.5, stated_words(answer.text), rating.reason)

    async def _in_words(self, answer: Answer, judge: Judge) -> Score:
        exact = (await self._by_key(answer, None))["Accuracy"]
        return exact if exact.value or not answer.statement else await self.judged(answer, judge)

    async def _by_key(self, answer: Answer, judge: Judge | None) -> dict[str, Score]:
        key = self._key
        if not answer.statement:
            return self._parts(Verdict("wrong")) | {"Accuracy": self._none(answer)}
        verdict, how = key.grade(answer.statement), "read"
        try:
            if judge and verdict.outcome == "unread":
                asked = self._prompt("reading", answer.text, form=self.task.form)
                reading, how = await judge.ask(asked, Reading), "the judge read"
                if not reading.answer.strip():
                    none = self._none(answer, f"the judge found no single answer: {reading.reason}")
                    return self._parts(Verdict("wrong")) | {"Accuracy": none}
                verdict = self._of_reading(reading.answer)
            if judge and isinstance(key, SetKey) and key.may_have_synonyms(verdict):
                verdict = await self._terms(verdict, judge)
            if judge and verdict.fields:
                fields = await together(self._field(part, judge) for part in verdict.fields)
                verdict = of_fields(replace(verdict, fields=tuple(fields)))
        except Unscored as error:
            return dict.fromkeys(["Accuracy", *self._parts(verdict)], Score.unscored(str(error)))
        return self._parts(verdict) | {"Accuracy": self._accuracy(verdict, how)}

    def _of_reading(self, stated: str) -> Verdict:
        key = self._key
        verdict = key.grade_value(stated) if key.kind != "json" else key.grade(Statement(stated, stated))
        if verdict.outcome != "unread":
            return verdict
        return Verdict("wrong", stated) if key.kind == NA_ANSWER else replace(verdict, answer=stated)

    async def _terms(self, verdict: Verdict, judge: Judge) -> Verdict:
        """A set of terms in other words than the key's is graded as any answer in words is."""
        rating = await judge.rate(self._prompt("answer", verdict.answer, reference=str(self._key)))
        return replace(verdict, outcome="right", found=verdict.given) if rating.value > 0.5 else verdict

    async def _field(self, part: FieldVerdict, judge: Judge) -> FieldVerdict:
        """A field in words is graded as any answer in words is."""
        if part.key.kind != "text" or part.verdict.outcome == "right" or part.verdict.answer == NA_ANSWER:
            return part
        given, wanted = (f"{part.name}: {text}" for text in (part.verdict.answer, part.key))
        rating = await judge.rate(self._prompt("answer", given, reference=wanted))
        return replace(
            part, verdict=replace(part.verdict, outcome="right" if rating.value > 0.5 else "wrong")
        )

    def _accuracy(self, verdict: Verdict, how: str) -> Score:
        key = self._key
        right, failure = verdict.outcome == "right", "wrong answer"
        read = f"{how} {verdict.answer[:_SHOWN]}" if verdict.answer else "no rule could read the answer"
        lost = [part.name for part in verdict.fields if part.verdict.outcome != "right"]
        reasons = [read, verdict.why, lost and f"not right: {', '.join(lost)}", f"the key is {key.wanted}"]
        if verdict.outcome == "unread":
            failure = "unread"
        elif NA_ANSWER in (key.kind, verdict.answer):
            is_none = key.kind == NA_ANSWER
            failure = "an answer where there is none" if is_none else "N/A where there is an answer"
        reason = "; ".join(str(part) for part in reasons if part)
        exact = f"{'an' if right else 'not an'} exact match"
        return self._score(right, verdict.answer, exact if key.kind == "text" else reason, failure)

    def _parts(self, verdict: Verdict) -> dict[str, Score]:
        scores = {"Unread": _UNREAD if verdict.outcome == "unread" else _READ}
        if isinstance(key := self.task.key, SetKey):
            scores["Precision"] = Score(value=verdict.found, total=verdict.given)
            scores["Recall"] = Score(value=verdict.found, total=len(key.members))
            scores["F1"] = Score(value=2 * verdict.found, total=verdict.given + len(key.members))
        if isinstance(key, JsonKey):
            right = sum(part.verdict.outcome == "right" for part in verdict.fields)
            scores["Fields"] = Score(value=right, total=key.size)
        return scores

    async def _rubric(self, answer: Answer, judge: Judge) -> Score:
        """The points of the criteria that are met, as a share of the positive points, and at least 0."""
        if not answer.statement:
            return self._none(answer)
        judged = await judge_rubric(
            judge, self.task.rubric, lambda text: self._prompt("criterion", answer.text, criterion=text)
        )
        return (score := points_of(judged)).model_copy(update={"value": max(score.value, 0)})

    def _none(self, answer: Answer, reason: str = NO_ANSWER) -> Score:
        return self._score(False, "", reason, answer.missing)

    def _score(self, right: bool, read: str, reason: str, failure: str = "wrong answer") -> Score:
        expected, failure = self.task.key.wanted if self.task.key else "", "" if right else failure
        return Score(value=right, reason=reason, failure=failure, expected=expected, answer=read[:_SHOWN])

    def _prompt(self, name: str, answer: str, **values: str) -> str:
        asked = {"question": quoted(self.task.whole_question), "context": quoted(self.task.shown_context)}
        return render(self.prompts[name], answer=quoted(answer), **asked, **values)
