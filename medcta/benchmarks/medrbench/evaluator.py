"""The judged metrics, including the paper's Reasoning Evaluator. Every case has the same weight."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel

from medcta.benchmarks.medrbench import verdicts
from medcta.benchmarks.medrbench.cases import Case
from medcta.benchmarks.medrbench.evidence import Library, SearchResult
from medcta.benchmarks.medrbench.replies import MAX_STEPS
from medcta.judge import Judge
from medcta.parallel import together
from medcta.prompts import quoted, render
from medcta.types import Entry, Score

V = TypeVar("V", bound=BaseModel)
MORE_SEARCHES = 4


@dataclass(frozen=True)
class Evaluator:
    """One judge on one case. If two metrics need the same verdict, the judge's cache sends one request."""

    judge: Judge
    case: Case
    prompts: Mapping[str, str]
    library: Library | None
    batched: bool = False

    async def accuracy(self, answer: str) -> Score:
        if not answer:
            return Score(reason="no answer")
        case, evidence = self.case, []
        if case.kind == "treatment" and self.library:
            asked = await self._ask(
                "treatment_keywords", verdicts.Keywords, case=case.summary, reference=case.reasoning
            )
            evidence = [await self.library.look_up(asked.keywords)]
        verdict = await self._ask(
            case.kind,
            verdicts.Correctness,
            case=case.summary,
            reference=case.answer,
            answer=quoted(answer),
            evidence=_for_judge(evidence),
        )
        details = (Entry(label="Evidence", text=found.excerpt()) for found in evidence)
        return Score(value=verdict.correct, reason=verdict.reason, details=tuple(details))

    async def precision(self, requested: str) -> Score:
        if not requested:
            return Score(reason="no request")
        found = await self._find("test", await self._tests(requested), self.case.hidden)
        return _share(found, "requested tests are in the record", "the request names no test")

    async def recall(self, requested: str) -> Score:
        if not requested:
            return Score(reason="no request")
        found = await self._find("test", await self._tests(self.case.hidden), requested)
        return _share(found, "hidden tests were requested", "the hidden part names no test")

    async def efficiency(self, steps: Sequence[str], known: str) -> Score:
        labelled = zip(steps, await self._labels(steps, known), strict=True)
        entries = [
            Entry(label=f"Step {number}: {v.label}", text=step, ok=v.label == "Reasoning", note=v.reason)
            for number, (step, v) in enumerate(labelled, 1)
        ]
        return _share(entries, "steps are Reasoning", "no steps")

    async def factuality(self, steps: Sequence[str], known: str) -> Score:
        labelled = zip(steps, await self._labels(steps, known), strict=True)
        entries = await together(
            self._verify(number, step, known)
            for number, (step, verdict) in enumerate(labelled, 1)
            if verdict.label == "Reasoning"
        )
        return _share(entries, "Reasoning steps are correct", "no Reasoning step")

    async def completeness(self, steps: Sequence[str]) -> Score:
        if not steps:
            return Score(reason="no steps")
        # This prompt quotes no model's reply, so every model is compared with the same reference steps.
        split = await self._ask("reference_steps", verdicts.Steps, text=self.case.reasoning, most=MAX_STEPS)
        found = await self._find("step", split.steps, "\n\n".join(steps))
        return _share(found, "reference steps are covered", "no reference steps")

    async def _labels(self, steps: Sequence[str], known: str) -> Sequence[verdicts.Label]:
        shared = {"case": known, "goal": self.case.goal, "batched": self.batched}
        steps = [quoted(step) for step in steps]
        if self.batched and steps:
            check = verdicts.one_each("labels", len(steps))
            return (await self._ask("label", verdicts.Labels, check, steps=steps, **shared)).labels
        return await together(
            self._ask("label", verdicts.Label, steps=steps[:end], **shared)
            for end in range(1, len(steps) + 1)
        )

    async def _verify(self, number: int, step: str, known: str) -> Entry:
        shared = {"case": known, "step": quoted(step)}
        evidence: list[SearchResult] = []
        verdict: verdicts.Fact | verdicts.FactOrSearch
        if self.library is None:
            verdict = await self._ask("fact", verdicts.Fact, evidence="", left=0, **shared)
        else:
            keywords = (await self._ask("fact_keywords", verdicts.Keywords, **shared)).keywords
            for left in range(MORE_SEARCHES, -1, -1):
                evidence.append(await self.library.look_up(keywords))
                verdict = await self._ask(
                    "fact", verdicts.FactOrSearch, evidence=_for_judge(evidence), left=left, **shared
                )
                if verdict.verdict != "Search":
                    break
                keywords = verdict.keywords
        word = "Undecided" if verdict.verdict == "Search" else verdict.verdict
        note = "\n\n".join(filter(None, [verdict.reason, *(found.excerpt() for found in evidence)]))
        return Entry(label=f"Step {number}: {word}", text=step, ok=word == "Correct", note=note)

    async def _tests(self, text: str) -> list[str]:
        return (
            await self._ask("list_tests", verdicts.Tests, text=quoted(text), most=verdicts.MAX_TESTS)
        ).tests

    async def _find(self, noun: str, items: Sequence[str], text: str) -> list[Entry]:
        """Whether each test, or each step, is in the text."""
        matches: Sequence[verdicts.Match]
        prompt, asked = f"find_{noun}", [quoted(item) for item in items]
        shared = {"text": quoted(text), "batched": self.batched}
        if self.batched and items:
            check = verdicts.one_each("matches", len(items))
            matches = (await self._ask(prompt, verdicts.Matches, check, items=asked, **shared)).matches
        else:
            matches = await together(
                self._ask(prompt, verdicts.Match, items=[item], **shared) for item in asked
            )
        label = "Test" if noun == "test" else "Reference step"
        return [
            Entry(label=f"{label} {number}", text=item, ok=match.found, note=match.reason)
            for number, (item, match) in enumerate(zip(items, matches, strict=True), 1)
        ]

    async def _ask(
        self, prompt: str, shape: type[V], check: Callable[[V], None] | None = None, /, **values: Any
    ) -> V:
        return await self.judge.ask(render(self.prompts[prompt], **values), shape, check)


def _share(entries: Sequence[Entry], what: str, if_none: str) -> Score:
    """With nothing to count, a case scores 0, as in the released code. It never leaves the mean."""
    if not entries:
        return Score(reason=if_none)
    good = sum(bool(entry.ok) for entry in entries)
    return Score(value=good / len(entries), reason=f"{good} of {len(entries)} {what}", details=tuple(entries))


def _for_judge(evidence: Sequence[SearchResult]) -> str:
    return "\n\n".join(quoted(f"Search: {found.query}\n{found.text}") for found in evidence)
