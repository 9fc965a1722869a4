"""From a benchmark's scores of single episodes to a stored result."""

import logging
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from medcta.errors import StoreError, Unscored
from medcta.judge import Judge
from medcta.parallel import together
from medcta.runners.plan import Pair
from medcta.runners.readability import Readability
from medcta.settings import scrub
from medcta.store.ledger import Key, Ledger, consulted
from medcta.store.result_files import Packed, pack
from medcta.store.results import EpisodeResult, aggregate, unjudged
from medcta.types import Entry, EpisodeView, Score, Task

log = logging.getLogger(__name__)


def explain(error: Exception) -> str:
    """Why an episode has no score. A fault in the code is logged in full, and costs only that episode."""
    if isinstance(error, StoreError):
        raise error
    if isinstance(error, Unscored):
        return scrub(str(error))
    log.error("unexpected error", exc_info=error)
    return scrub(f"{type(error).__name__}: {error} (the traceback is in logs/)")


class Scorer:
    """Scores one model's episodes on one dataset. Several judges form a jury, whose score is their mean."""

    def __init__(self, pair: Pair, judges: Sequence[Judge]) -> None:
        self._dataset, self._benchmark = pair.dataset, pair.dataset.benchmark
        self.readability = None if pair.added else Readability(pair)
        declared = [metric for metric in self._dataset.metrics() if metric.kind != "difference"]
        self._declared = {metric.name for metric in declared}
        self._judges = judges if any(metric.judged for metric in declared) else ()
        self._metrics = [metric for metric in declared if self._judges or not metric.judged]
        shares = [m for m in self._metrics if m.kind == "share" and m.better == "higher"]
        self.leading = min(shares, key=lambda m: (not m.primary, not m.headline)).name if shares else None
        """The metric that the progress bar shows."""
        self._view_failed = False
        self._no_verdict = {metric.name for metric in self._metrics if metric.judged}

    def unscored(self, key: Key, reason: str) -> Packed:
        scores = {metric.name: Score.unscored(reason) for metric in self._metrics}
        return pack(EpisodeResult(task=key[0], repeat=key[1], scores=scores), {})

    async def score(self, key: Key, task: Task, ledger: Ledger) -> Packed:
        texts: dict[str, str] = {}
        asked: dict[str, list[str]] = {}
        token = consulted.set(asked)
        try:
            episode = self._benchmark.episode_type.model_validate(ledger.episodes.read(key, texts))
            panel: Sequence[Judge | None] = self._judges or [None]
            verdicts = await together(self._ask(task, episode, judge) for judge in panel)
            scores = {
                metric.name: self._merge(
                    [_finite(metric.name, v.get(metric.name, _NOT_APPLICABLE)) for v in verdicts],
                    metric.judged,
                )
                for metric in self._metrics
            }
        except Exception as error:
            return self.unscored(key, explain(error))
        finally:
            consulted.reset(token)
        if asked:  # a zero beside a failed request may be that of an episode with no answer
            whole = all(score.scored for score in scores.values())
            self._no_verdict -= {name for name, s in scores.items() if s.value or (whole and s.total)}
        if self.readability:
            self.readability.add(task, episode)
        view = self._view(task, episode, scores)
        return pack(
            EpisodeResult(task=key[0], repeat=key[1], scores=scores, view=view, consulted=asked), texts
        )

    def totals(self, episodes: Sequence[EpisodeResult]) -> dict[str, float | None]:
        """A metric has no total if the judge failed and gave no verdict, though some episodes need none."""
        failed = {name for name in self._no_verdict if unjudged(episodes, name)}
        return {
            m.name: None if m.name in failed else aggregate(m, (e.scores[m.name] for e in episodes))
            for m in self._metrics
        }

    def slices(self, episodes: Sequence[EpisodeResult]) -> dict[str, dict[str, dict[str, float | None]]]:
        tasks = {task.id: task for task in self._dataset.tasks}
        groups: dict[str, dict[str, list[EpisodeResult]]] = defaultdict(lambda: defaultdict(list))
        for episode in episodes:
            for name, values in tasks[episode.task].slices.items():
                for value in dict.fromkeys(values):
                    groups[name][value].append(episode)
        return {
            name: {value: self.totals(group[value]) for value in sorted(group)}
            for name, group in groups.items()
        }

    def _view(self, task: Task, episode: Any, scores: Mapping[str, Score]) -> EpisodeView:
        """The episode as the report shows it. An error here is not allowed to cost the episode its scores."""
        try:
            return EpisodeView.model_validate(self._benchmark.view_episode(task, episode, scores))
        except Exception as error:
            text = f"view_episode failed: {explain(error)}"
            if not self._view_failed:
                log.warning("%s: %s. The scores stand", self._dataset.name, text)
            self._view_failed = True
            return EpisodeView(entries=(Entry(label="Not shown", text=text),))

    async def _ask(self, task: Task, episode: Any, judge: Judge | None) -> Mapping[str, Score]:
        try:
            scores = await self._dataset.score(task, episode, judge)
        except Unscored as error:
            if judge is None:
                raise
            failed = {
                metric.name: Score.unscored(explain(error)) for metric in self._metrics if metric.judged
            }
            return {**await self._dataset.score(task, episode, None), **failed}
        if undeclared := scores.keys() - self._declared:
            raise ValueError(
                f"score() returned {', '.join(sorted(undeclared))}, which metrics() does not list"
            )
        return scores

    def _merge(self, scores: Sequence[Score], judged: bool) -> Score:
        if not judged or len(scores) == 1:
            return scores[0]
        if failed := [score for score in scores if not score.scored]:
            return failed[0]
        jury = [(judge.name, score) for judge, score in zip(self._judges, scores, strict=True)]
        return Score(
            value=fmean(score.value for score in scores),
            total=fmean(score.total for score in scores),
            reason="\n".join(f"{name}: {score.reason}" for name, score in jury if score.reason),
            details=tuple(
                entry.model_copy(update={"label": f"{name}: {entry.label}"})
                for name, score in jury
                for entry in score.details
            ),
            votes={name: score.value / score.total for name, score in jury if score.total},
        )


_NOT_APPLICABLE = Score(total=0)


def _finite(name: str, score: Score) -> Score:
    """One NaN would spoil every sum that it enters."""
    if all(map(math.isfinite, (score.value, score.total, *score.causes.values(), *score.votes.values()))):
        return score
    return Score.unscored(f"the grader gave {name} a value that is not a finite number, such as NaN")
