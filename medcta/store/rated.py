"""Joining a run's ratings to its results: what the raters say of each task, and which are a random sample."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from medcta.store.ratings import Answer, Consensus, Draw, Rating, draw_order
from medcta.store.results import BriefEpisode, DatasetInfo, RatedPart, Result
from medcta.types import Metric

MARKED_HARM = Metric(name="Harm", harm=True, rated="harm")
"""Stands in where a dataset has no measure of harm, since raters can mark harm in any."""
_UNDRAWN = 0.1


def reviewed_metrics(metrics: Sequence[Metric]) -> list[Metric]:
    """The metrics that ratings can add to these."""
    rated = [metric for metric in metrics if metric.rated]
    if rated and not any(m.rated == "harm" or m.name == MARKED_HARM.name for m in metrics):
        rated.append(MARKED_HARM)
    return [
        Metric(
            name=f"{metric.name}_reviewed",
            description="The share of cases in which a rule or a rater finds harm, estimated from a sample."
            if metric.harm
            else f"{metric.name} as the raters would give it, estimated from their sample.",
            kind="reviewed",
            of=(metric.name,),
            better=metric.better,
            harm=metric.harm,
            clipped=metric.clipped,
        )
        for metric in rated
    ]


class Join:
    def __init__(
        self, answers: Sequence[Answer], ratings: Mapping[str, Mapping[str, Rating]], draws: Sequence[Draw]
    ) -> None:
        self._answers = {(m, d, e.task, e.repeat): a for a in answers for m, d, e in a.episodes}
        given = {
            a.id: {n: r for n, r in ratings.get(a.id, {}).items() if _says_something(r)} for a in answers
        }
        self._ratings = {name: found for name, found in given.items() if found}
        self.lapsed = len(ratings.keys() - given.keys())
        """How many rated answers are not among these."""
        self._markers = {n for each in ratings.values() for n, r in each.items() if r.harm is not None}
        """The raters who mark harm at all. Where they left it empty, they found none."""
        self._drawn = {name for draw in draws if draw.how == "random" for name in draw.answers}
        lists = [given.keys() & draw.answers for draw in draws if draw.how != "random"]
        self._listed = set[str]().union(*lists)
        self._picked = set[str]().union(*(names for names in lists if names <= self._ratings.keys()))

    def dataset(self, info: DatasetInfo, results: Sequence[Result]) -> tuple[DatasetInfo, list[Result]]:
        """The dataset with the reviewed metrics that its ratings give, and its results with their parts."""
        order = [task.id for task in sorted(info.tasks, key=lambda task: draw_order(task.view))]
        added, parts = [], defaultdict[str, dict[str, dict[str, RatedPart]]](dict)
        for reviewed in reviewed_metrics(info.metrics):
            metric = info.metric(reviewed.of[0]) or MARKED_HARM
            # Raters can overrule a judge on a harmful criterion, and no other finding of harm.
            harms = [m.name for m in info.metrics if metric.harm and m.harm and not (m.rated and m.judged)]
            if rated := [result for result in results if self._has_rating(result, metric)]:
                added.append(reviewed)
                for result in rated:
                    parts[result.model][reviewed.name] = dict(self._parts(result, metric, order, harms))
        info = info.model_copy(update={"metrics": (*info.metrics, *added)})
        return info, [result.model_copy(update={"rated": parts[result.model]}) for result in results]

    def _answer(self, result: Result, episode: BriefEpisode) -> Answer | None:
        return self._answers.get((result.model, result.dataset, episode.task, episode.repeat))

    def _has_rating(self, result: Result, metric: Metric) -> bool:
        answers = (self._answer(result, episode) for episode in result.episodes)
        return any(answer and self._grade(answer, metric, 0) for answer in answers)

    def _parts(
        self, result: Result, metric: Metric, order: Sequence[str], harms: Sequence[str]
    ) -> Iterator[tuple[str, RatedPart]]:
        tasks = defaultdict(list)
        for episode in result.episodes:
            if any(name in episode.scores and episode.scores[name].value > 0 for name in harms):
                tasks[episode.task].append(RatedPart(1, 1, (1, 1, 1), drawn=False, apart=True))
            elif found := self._episode(episode, self._answer(result, episode), metric):
                tasks[episode.task].append(found)
        parts = {task: _summed(tasks[task]) for task in order if task in tasks}
        size = _sample_size(list(parts.values()))
        sample = [(p.rated[1], p.total) for p in [*parts.values()][:size] if p.rated and not p.apart]
        usual = sum(value for value, _ in sample) / (sum(total for _, total in sample) or 1)
        for place, (task, part) in enumerate(parts.items()):
            if place < size and not part.rated:  # it was skipped, perhaps for a reason
                part = part._replace(rated=_sums([each.rated or (0, usual, 1) for each in tasks[task]]))
            yield task, part._replace(drawn=place < size)

    def _episode(self, episode: BriefEpisode, answer: Answer | None, metric: Metric) -> RatedPart | None:
        """None if it was not played, or the metric does not apply to it."""
        score = episode.scores.get(metric.name)
        applies = not (score and score.scored and not score.total) or metric.harm
        if episode.view is None or not applies:
            return None
        judged = score.value / score.total if score and score.scored and score.total else None
        if answer is None:  # with no answer, there is nothing for a rater to decide
            return RatedPart(judged, 1, (judged or 0, judged or 0, judged or 0), drawn=False, apart=True)
        if metric.rated == "rubric" and not answer.rubric:
            return None
        grade = self._grade(answer, metric, judged or 0)
        apart = bool(grade) and answer.id in self._picked
        listed = answer.id in self._listed and not apart
        return RatedPart(judged, 1, grade, answer.id in self._drawn, apart, listed)

    def _grade(self, answer: Answer, metric: Metric, judged: float) -> Consensus | None:
        """What the raters give an answer on this metric, if they have said."""
        if not (ratings := self._ratings.get(answer.id)):
            return None
        value, criteria = answer.verdicts(ratings)
        met = list(zip((entry.points or 0 for entry in answer.rubric), criteria, strict=False))
        if metric.harm:
            # One mark is enough. A judge's finding stands, unless raters overrule its criterion.
            marks = [bool(rating.harm) for name, rating in ratings.items() if name in self._markers]
            bad = [said for points, said in met if points < 0] or [Consensus(judged, judged, judged)]
            is_asked = marks or any(points < 0 for points, _ in met)
            return (
                Consensus(*(max(any(marks), *ends) for ends in zip(*bad, strict=True))) if is_asked else None
            )
        if metric.rated == "answer" and answer.needs_value:
            return value
        if not met:
            return None if answer.needs_value else value
        possible = sum(max(points, 0) for points, _ in met) or 1
        earned = _sums([sorted(points * end / possible for end in said) for points, said in met])
        return Consensus(*(end if metric.clipped else max(end, 0) for end in earned))


def _says_something(rating: Rating) -> bool:
    return rating.value is not None or bool(rating.criteria or rating.harm)


def _sums(ends: Sequence[Sequence[float]]) -> tuple[float, float, float]:
    least, likeliest, most = map(sum, zip(*ends, strict=True))
    return least, likeliest, most


def _sample_size(parts: Sequence[RatedPart]) -> int:
    """How far the raters got in the random order. Its beginning is a random sample wherever they stop."""
    last, undrawn = 0, 0
    for place, part in enumerate(parts, 1):
        # A task that no draw names is new or has changed. A few count as skipped, and more end the sample.
        undrawn += not (part.drawn or part.apart)
        if part.rated and part.drawn and not (part.apart or part.listed) and undrawn <= _UNDRAWN * place:
            last = place
    return last + len([*itertools.takewhile(lambda p: p.apart or (p.rated and p.drawn), parts[last:])])


def _summed(episodes: Sequence[RatedPart]) -> RatedPart:
    """A task is rated once all of its repeats are."""
    verdicts, grades = (
        [e.judged for e in episodes if e.judged is not None],
        [e.rated for e in episodes if e.rated],
    )
    return RatedPart(
        sum(verdicts) if len(verdicts) == len(episodes) else None,
        len(episodes),
        _sums(grades) if len(grades) == len(episodes) else None,
        drawn=all(episode.drawn or episode.apart for episode in episodes),
        apart=all(episode.apart for episode in episodes),
        listed=any(episode.listed for episode in episodes),
    )
