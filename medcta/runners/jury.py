"""One episode's scores from any number of judges. Runs and training loops both score through this."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TypeVar, cast

from pydantic import BaseModel

from medcta.benchmarks import Grading, RunContext, Transcript
from medcta.benchmarks.playing import perturbed_scores
from medcta.errors import Unscored
from medcta.hosts import Reaching
from medcta.judge import Judge, Rating
from medcta.llms.spec import ModelSpec
from medcta.parallel import together, using
from medcta.runners.dataset import Dataset
from medcta.settings import scrub
from medcta.store.ledger import consulted
from medcta.types import Score, Task

V = TypeVar("V", bound=BaseModel)
NOT_APPLICABLE = Score(total=0)


@dataclass(frozen=True)
class Graded:
    scores: Mapping[str, Score]
    """Without the metrics that the grader left out."""
    judged: tuple[str, ...]
    """The metrics that needed a judge in this episode, whether or not it gave a verdict."""
    consulted: dict[str, list[str]]
    """The keys of the verdicts, by the name of the judge's journal."""


class Jury:
    """Several judges give the mean of their scores. A score that needed no judge is nobody's vote."""

    def __init__(
        self, dataset: Dataset, grading: Grading, judges: Sequence[ModelSpec], context: RunContext
    ) -> None:
        self._benchmark, self._resources, self._context = dataset.benchmark, grading.resources, context
        self._declared = {m.name: m for m in dataset.metrics(grading) if not m.is_derived}
        self.specs = judges if any(metric.judged for metric in self._declared.values()) else ()
        self.metrics = [m for m in self._declared.values() if self.specs or m.judge_optional or not m.judged]

    @functools.cached_property
    def _judges(self) -> list[Judge]:
        """Made late, since a judge reads all of its stored verdicts."""
        return list(map(self._context.judge, self.specs))

    async def grade(self, task: Task, transcript: Transcript) -> Graded:
        if not self.specs:
            return Graded(await self._ask(task, transcript, None), (), {})
        asked: dict[str, list[str]] = {}
        with using(consulted, asked):
            verdicts = await together(self._ask(task, transcript, judge) for judge in self._judges)
        given = {
            metric.name: [verdict.get(metric.name, NOT_APPLICABLE) for verdict in verdicts]
            for metric in self.metrics
            if any(metric.name in verdict for verdict in verdicts)
        }
        failed = [score for scores in given.values() for score in scores if not score.scored]
        judged: tuple[str, ...] = ()
        if asked or failed:
            # Whatever the grader, a score needs a judge if it is lost when no judge answers.
            alone = await self._ask(task, transcript, _MeanJudge(()))
            judged = tuple(name for name, score in alone.items() if not score.scored)
        merged = {name: self._merge(scores, name in judged) for name, scores in given.items()}
        # A metric that only follows from a rating, such as a class of fault, follows from the jury's rating.
        if derived := [n for n, scores in given.items() if not self._declared[n].judged and _differ(scores)]:
            if failed:
                merged |= dict.fromkeys(derived, failed[0])
            else:
                joint = await self._ask(task, transcript, _MeanJudge(self._judges))
                merged |= {name: s for name in derived if (s := joint.get(name, NOT_APPLICABLE)).scored}
        return Graded(merged, judged, asked)

    async def _ask(self, task: Task, transcript: Transcript, judge: Judge | None) -> Mapping[str, Score]:
        try:
            with Reaching(f"scoring of {self._benchmark.abbr}"):
                scores = await self._benchmark.score(task, transcript, judge, **self._resources)
        except Unscored as error:
            if judge is None:
                raise
            failed = {m.name: Score.unscored(scrub(str(error))) for m in self.metrics if m.judged}
            return {**await self._ask(task, transcript, None), **failed}
        if not isinstance(scores, Mapping):
            raise ValueError(f"score() returned a {type(scores).__name__}; return a dict of Scores by metric")
        scores = {**scores, **perturbed_scores(self._benchmark, task, transcript)}
        if undeclared := scores.keys() - self._declared.keys():
            raise ValueError(
                f"score() returned {', '.join(sorted(undeclared))}, which metrics() does not list"
            )
        return {name: _finite(name, score) for name, score in scores.items()}

    def _merge(self, scores: Sequence[Score], judged: bool) -> Score:
        if failed := [score for score in scores if not score.scored]:
            return failed[0]
        if len(scores) == 1 or not (judged or _differ(scores)):
            return scores[0]
        jury = [(judge.name, score) for judge, score in zip(self._judges, scores, strict=True)]
        causes = dict.fromkeys(cause for score in scores for cause in score.causes)
        return Score(
            value=fmean(score.value for score in scores),
            total=fmean(score.total for score in scores),
            reason="\n".join(f"{name}: {score.reason}" for name, score in jury if score.reason),
            causes={cause: fmean(score.causes.get(cause, 0) for score in scores) for cause in causes},
            details=tuple(
                entry.model_copy(update={"label": f"{name}: {entry.label}"})
                for name, score in jury
                for entry in score.details
            ),
            votes={name: score.value / score.total for name, score in jury if score.total},
            failure=_commonest(score.failure for score in scores),
            expected=_commonest(score.expected for score in scores),
            answer=_commonest(score.answer for score in scores),
        )


class _MeanJudge(Judge):
    """Gives the mean of the judges' stored ratings, and no other verdict. With no judges, it gives none."""

    def __init__(self, judges: Sequence[Judge]) -> None:
        self.name, self._judges = "the jury", judges

    async def ask(self, prompt: str, shape: type[V], check: Callable[[V], None] | None = None) -> V:
        if shape is not Rating or not self._judges:
            raise Unscored("the jury has no joint verdict")
        ratings = await together(judge.ask(prompt, Rating) for judge in self._judges)
        return cast(V, Rating(score=fmean(rating.score for rating in ratings)))


def _differ(scores: Sequence[Score]) -> bool:
    return len({(score.value, score.total) for score in scores}) > 1


def _commonest(texts: Iterable[str]) -> str:
    """The text that most judges give, whatever their order."""
    counts = Counter(sorted(filter(None, texts)))
    return max(counts, key=counts.__getitem__, default="")


def _finite(name: str, score: Score) -> Score:
    """One NaN would spoil every sum that it enters."""
    if not isinstance(score, Score):
        raise ValueError(f"score() returned a {type(score).__name__} for {name}; return Score(value=...)")
    if all(map(math.isfinite, (score.value, score.total, *score.causes.values(), *score.votes.values()))):
        return score
    return Score.unscored(f"the grader gave {name} a value that is not a finite number, such as NaN")
