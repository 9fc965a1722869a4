"""One model's score on one metric, with its interval and its warning marks."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from medcta.report import reviewed, stats
from medcta.store.results import BriefEpisode, BriefScore, Result, weighted
from medcta.store.usage import Usage, doubts
from medcta.types import Metric, Score

NO_JUDGE, UNSCORED, NOT_APPLICABLE, NOT_RUN = "no judge", "unscored", "n/a", "not run"
NOT_RATED, NO_SAMPLE = "not rated", "no random sample"
SPLIT = 0.5
"""A jury counts as split when two of its scores, from 0 to 1, are this far apart."""
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Cell:
    text: str
    """The bare number, or why there is none."""
    value: float | None = None
    low: float | None = None
    high: float | None = None
    tasks: int = 0
    """How many tasks the value rests on. For a reviewed score, those that are rated or need no rating."""
    partial: bool = False
    """Whether some episodes are unscored."""
    at_floor: bool = False
    """Whether it fails to beat the best scripted floor."""
    episodes: int = 0
    """For a count, how many episodes it is summed over."""
    doubted: bool = False
    """Whether the replies suggest that it measures a fault in the set-up."""

    @property
    def marks(self) -> str:
        return "*" * self.partial + "!" * self.at_floor + "?" * self.doubted

    def interval(self, digits: int = 1) -> str:
        return "" if self.low is None else f"[{self.low:z.{digits}f}, {self.high:z.{digits}f}]"


@dataclass(frozen=True)
class Repeats:
    runs: list[float]
    """Each repeat's score."""
    spread: float
    """Their standard deviation."""
    passes: list[float]
    """pass^1 to pass^K."""


@dataclass(frozen=True)
class Jury:
    means: dict[str, float]
    """The score by each judge alone."""
    gap: float
    """The mean distance between the highest and the lowest vote, in points."""
    split: int
    episodes: int
    """How many episodes the judges voted on."""


def direction(metric: Metric) -> int:
    """1 if a higher score is better, -1 if a lower one is, and otherwise 0."""
    return {"higher": 1, "lower": -1, "neither": 0}[metric.better]


def has_full_marks(metric: Metric, score: BriefScore | Score) -> bool:
    """Whether a score is the best that there is, which is 0 where lower is better."""
    return (score.value if metric.better == "lower" else score.total - score.value) <= _ROUNDING


def by_task(episodes: Sequence[BriefEpisode], metric: str) -> dict[str, stats.ScorePart]:
    """What each task adds to a metric. Its repeats stay together, since they are not independent."""
    return stats.summed(
        (e.task, (w * score.value, w * score.total)) for e, score, w in weighted(episodes, metric)
    )


def difference(
    first: dict[str, stats.ScorePart], second: dict[str, stats.ScorePart], clusters: Mapping[str, str]
) -> tuple[stats.Estimate, float]:
    """`stats.difference` of two sides that hold the same tasks in the same order."""
    ours, theirs = (list(stats.by_cluster(side, clusters).values()) for side in (first, second))
    return stats.difference(ours, theirs)


def paired(
    first: tuple[Result, str], second: tuple[Result, str], among: Container[str] | None = None
) -> tuple[dict[str, stats.ScorePart], dict[str, stats.ScorePart]]:
    """Two metrics on the tasks that count for both, and are `among` the given ones.

    Both are empty if no task has both scores. A task that lacks one side's verdict stays, since that
    side's judged tasks stand for it.
    """
    if any(result.metrics.get(name) is None for result, name in (first, second)):
        return {}, {}
    played = ([e for e in r.episodes if among is None or e.task in among] for r, _ in (first, second))
    sides = [
        ([e for e in episodes if e.scores[name].scored or e.lacks_verdict(name)], name)
        for episodes, (_, name) in zip(played, (first, second), strict=True)
    ]
    common = set.intersection(*({e.task for e in episodes} for episodes, _ in sides))
    scored = [by_task([e for e in episodes if e.task in common], name) for episodes, name in sides]
    ours, theirs = (
        {e.task: stats.ABSENT for e in episodes if e.lacks_verdict(name)} | parts
        for (episodes, name), parts in zip(sides, scored, strict=True)
    )
    tasks = [task for task in ours if task in theirs] if scored[0].keys() & scored[1] else []
    return {task: ours[task] for task in tasks}, {task: theirs[task] for task in tasks}


def has_unscored(result: Result, metric: str) -> bool:
    return any(not e.scores[metric].scored for e in result.episodes if metric in e.scores)


def is_partial(result: Result, metric: Metric) -> bool:
    """Whether a metric lacks some episodes. A rater can stand in for a judge, but not for the model."""
    if metric.kind == "reviewed":
        return any(episode.view is None for episode in result.episodes)
    return any(has_unscored(result, name) for name in metric.of or [metric.name])


def review(result: Result, metric: Metric) -> reviewed.Reviewed | None:
    parts = result.rated.get(metric.name, {})
    return reviewed.estimate({task: [part] for task, part in parts.items()}, result.clusters)


def doubts_of(result: Result) -> list[str]:
    return doubts(result.usage.get("model", Usage()))


def value_of(result: Result, metric: Metric) -> float | None:
    return measure(result, metric).value if metric.kind == "mean" else result.metrics.get(metric.name)


def measure(result: Result, metric: Metric, floor: float | None = None) -> Cell:
    if metric.kind == "mean":
        return mean([(result, name) for name in metric.of], floor)
    if metric.kind == "reviewed":
        if not (found := review(result, metric)):
            return Cell(NO_SAMPLE if result.rated.get(metric.name) else NOT_RATED)
        score, low, high = map(metric.clip, found.estimate)
        return Cell(
            f"{score:z.2f}",
            score,
            low,
            high,
            len(result.rated[metric.name]) - found.left,
            is_partial(result, metric),
        )
    if metric.name not in result.metrics:
        return Cell(NO_JUDGE)
    value, partial = result.metrics[metric.name], has_unscored(result, metric.name)
    if value is None:
        return Cell(UNSCORED if partial else NOT_APPLICABLE)
    parts = by_task(result.episodes, metric.name)
    if metric.kind == "count" or not parts:
        episodes = sum(bool(e.scores[metric.name].total) for e in result.episodes if metric.name in e.scores)
        text = f"{value:z.2f}".removesuffix(".00")
        return Cell(text, value, tasks=len(parts), partial=partial, episodes=episodes)
    _, low, high = map(metric.clip, stats.share(stats.by_cluster(parts, result.clusters).values()))
    at_floor = floor is not None and direction(metric) * (value - floor) <= _ROUNDING
    return Cell(
        f"{value:z.2f}", value, low, high, len(parts), partial, at_floor, doubted=bool(doubts_of(result))
    )


def mean(shares: Sequence[tuple[Result, str]], floor: float | None = None) -> Cell:
    """The plain mean of shares, of one dataset or several. One that applies to no task is left out."""
    if any(name not in result.metrics for result, name in shares):
        return Cell(NO_JUDGE)
    partial = any(has_unscored(*share) for share in shares)
    found = [(result, by_task(result.episodes, name)) for result, name in shares]
    counted = [by_dataset(result.dataset, parts, result.clusters) for result, parts in found if parts]
    if not counted or (partial and len(counted) < len(shares)):
        return Cell(UNSCORED if partial else NOT_APPLICABLE)
    # A share that was held within 0 to 100 counts as it is shown.
    value = fmean(total for result, name in shares if (total := result.metrics[name]) is not None)
    unclipped, *ends = stats.mean(counted)
    low, high = (end + value - unclipped for end in ends)
    at_floor, doubted = floor is not None and value - floor <= _ROUNDING, any(doubts_of(r) for r, _ in found)
    tasks = len({(result.dataset, task) for result, parts in found for task in parts})
    return Cell(f"{value:z.2f}", value, low, high, tasks, partial, at_floor, 0, doubted)


def by_dataset(
    dataset: str, parts: dict[str, stats.ScorePart], clusters: Mapping[str, str]
) -> dict[tuple[str, str], stats.ScorePart]:
    return {(dataset, name): part for name, part in stats.by_cluster(parts, clusters).items()}


def subtract(first: tuple[Result, str], second: tuple[Result, str]) -> Cell:
    """One metric minus another, over the tasks that have both."""
    if any(name not in result.metrics for result, name in (first, second)):
        return Cell(NO_JUDGE)
    partial = has_unscored(*first) or has_unscored(*second)
    ours, theirs = paired(first, second)
    if not ours:
        return Cell(UNSCORED if partial else NOT_APPLICABLE)
    (value, low, high), _ = difference(ours, theirs, first[0].clusters)
    return Cell(f"{value:z.2f}", value, low, high, len(ours), partial)


def repeats(result: Result, metric: Metric) -> Repeats | None:
    """Statistics across repeats, over the tasks that are scored in every repeat. Only full marks pass.

    Such a task also stands for those that needed a judge in as many repeats, and lack a verdict.
    """
    count = len({episode.repeat for episode in result.episodes})
    if count < 2 or result.metrics.get(metric.name) is None:
        return None
    tasks: dict[str, list[BriefEpisode]] = defaultdict(list)
    for episode in sorted(result.episodes, key=lambda episode: episode.repeat):
        if episode.scores[metric.name].scored or episode.lacks_verdict(metric.name):
            tasks[episode.task].append(episode)
    alike: dict[int, list[list[BriefScore]]] = defaultdict(list)
    for played in (played for played in tasks.values() if len(played) == count):
        alike[sum(metric.name in e.judged for e in played)].append([e.scores[metric.name] for e in played])
    whole: list[tuple[list[BriefScore], float]] = []
    for group in alike.values():
        if not (scored := [scores for scores in group if all(score.scored for score in scores)]):
            return None
        whole += [(scores, len(group) / len(scored)) for scores in scored]
    passes = [
        (sum(has_full_marks(metric, score) for score in scores), weight)
        for scores, weight in whole
        if all(score.total for score in scores)
    ]
    if not passes:
        return None
    runs = [stats.percent([(w * s[n].value, w * s[n].total) for s, w in whole]) for n in range(count)]
    runs = list(map(metric.clip, runs))
    return Repeats(runs, stdev(runs), [stats.pass_k(passes, count, k) for k in range(1, count + 1)])


def jury(result: Result, of: Metric) -> Jury | None:
    metric = of.name
    found = [(score, weight) for _, score, weight in weighted(result.episodes, metric)]
    voted = [score.votes for score, _ in found if len(score.votes) > 1]
    if not voted or result.metrics.get(metric) is None:
        return None
    gaps = [max(votes.values()) - min(votes.values()) for votes in voted]
    means = {
        judge: stats.percent(
            [
                (
                    weight * (score.votes[judge] * score.total if score.votes else score.value),
                    weight * score.total,
                )
                for score, weight in found
                if judge in score.votes or not score.votes
            ]
        )
        for judge in dict.fromkeys(judge for votes in voted for judge in votes)
    }
    means = {judge: of.clip(mean) for judge, mean in means.items()}
    return Jury(means, 100 * fmean(gaps), sum(gap >= SPLIT - _ROUNDING for gap in gaps), len(voted))


def causes(result: Result, metric: Metric, corrected: Metric) -> dict[str, float]:
    """The points that each cause adds to a published share to give its corrected one."""
    before, after = result.metrics.get(metric.name), result.metrics.get(corrected.name)
    if before is None or after is None or metric == corrected or metric.kind != "share":
        return {}
    scores = weighted(result.episodes, corrected.name)
    total, points = sum(weight * score.total for _, score, weight in scores), defaultdict[str, float](float)
    for _, score, weight in scores:
        for cause, amount in score.causes.items():
            points[cause] += 100 * weight * amount / total
    # What is left comes from rules that name no cause, or that count another denominator.
    found = {**points, "other": after - before - sum(points.values())}
    return {cause: amount for cause, amount in found.items() if abs(amount) > _ROUNDING}
