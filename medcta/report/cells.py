"""One model's score on one metric, with its interval and its warning marks."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean, stdev

from medcta.report import stats
from medcta.store.results import Result, unjudged
from medcta.store.usage import Usage, doubts
from medcta.types import Metric

NO_JUDGE, UNSCORED, NOT_APPLICABLE, NOT_RUN = "no judge", "unscored", "n/a", "not run"
SPLIT = 0.5
"""A jury counts as split when two of its scores, from 0 to 1, are this far apart."""
BIASED = (
    "some verdicts are missing while an episode with no answer scores 0 without one, "
    "so partly judged scores can be too low and their tests wrong"
)
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Cell:
    text: str
    """The bare number, or why there is none."""
    value: float | None = None
    low: float | None = None
    high: float | None = None
    tasks: int = 0
    """How many tasks the value rests on."""
    partial: bool = False
    """Whether some episodes are unscored."""
    at_floor: bool = False
    """Whether it fails to beat the best scripted floor."""
    episodes: int = 0
    """For a count, how many episodes it is summed over."""
    doubted: bool = False
    """Whether the replies suggest that it measures a fault in the set-up."""
    biased: bool = False
    """Whether some verdicts are missing. The episodes that need none then weigh too much."""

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


def by_task(result: Result, metric: str) -> dict[str, stats.ScorePart]:
    """What each task adds to a metric. Its repeats stay together, since they are not independent."""
    parts: dict[str, stats.ScorePart] = {}
    for episode in result.episodes if result.metrics.get(metric) is not None else ():
        if (score := episode.scores.get(metric)) and score.scored and score.total > 0:
            value, total = parts.get(episode.task, (0, 0))
            parts[episode.task] = value + score.value, total + score.total
    return parts


def paired(
    first: Mapping[str, stats.ScorePart], second: Mapping[str, stats.ScorePart]
) -> tuple[list[stats.ScorePart], list[stats.ScorePart]]:
    common = [task for task in first if task in second]
    return [first[task] for task in common], [second[task] for task in common]


def has_unscored(result: Result, metric: str) -> bool:
    return any(not e.scores[metric].scored for e in result.episodes if metric in e.scores)


def is_biased(result: Result, metric: str) -> bool:
    return bool(result.judges and unjudged(result.episodes, metric))


def doubts_of(result: Result) -> list[str]:
    return doubts(result.usage.get("model", Usage()))


def measure(result: Result, metric: Metric, floor: float | None = None) -> Cell:
    if metric.name not in result.metrics:
        return Cell(NO_JUDGE)
    value, partial = result.metrics[metric.name], has_unscored(result, metric.name)
    if value is None:
        return Cell(UNSCORED if partial else NOT_APPLICABLE)
    parts = by_task(result, metric.name)
    if metric.kind == "count" or not parts:
        episodes = sum(bool(e.scores[metric.name].total) for e in result.episodes if metric.name in e.scores)
        text = f"{value:z.2f}".removesuffix(".00")
        return Cell(text, value, tasks=len(parts), partial=partial, episodes=episodes)
    _, low, high = stats.share(parts.values())
    at_floor = floor is not None and value <= floor + _ROUNDING
    flags = {"doubted": bool(doubts_of(result)), "biased": is_biased(result, metric.name)}
    return Cell(f"{value:z.2f}", value, low, high, len(parts), partial, at_floor, **flags)


def subtract(first: tuple[Result, str], second: tuple[Result, str]) -> Cell:
    """One metric minus another, over the tasks that have both."""
    if any(name not in result.metrics for result, name in (first, second)):
        return Cell(NO_JUDGE)
    partial = has_unscored(*first) or has_unscored(*second)
    ours, theirs = paired(*(by_task(*side) for side in (first, second)))
    if not ours:
        return Cell(UNSCORED if partial else NOT_APPLICABLE)
    (value, low, high), _ = stats.difference(ours, theirs)
    biased = is_biased(*first) or is_biased(*second)
    return Cell(f"{value:z.2f}", value, low, high, len(ours), partial, biased=biased)


def repeats(result: Result, metric: str) -> Repeats | None:
    """Statistics across repeats, over the tasks that are scored in every repeat. Only full marks pass."""
    count = len({episode.repeat for episode in result.episodes})
    tasks: dict[str, list[stats.ScorePart]] = defaultdict(list)
    for episode in sorted(result.episodes, key=lambda episode: episode.repeat) if count > 1 else ():
        if (score := episode.scores.get(metric)) and score.scored:
            tasks[episode.task].append((score.value, score.total))
    whole = [parts for parts in tasks.values() if len(parts) == count]
    sums = [[sum(side) for side in zip(*run, strict=True)] for run in zip(*whole, strict=True)]
    runs = [100 * value / total for value, total in sums if total]
    passes = [
        sum(value >= total - _ROUNDING for value, total in parts)
        for parts in whole
        if all(total for _, total in parts)
    ]
    if len(runs) < 2 or not passes or result.metrics.get(metric) is None:
        return None
    return Repeats(runs, stdev(runs), [stats.pass_k(passes, count, k) for k in range(1, count + 1)])


def jury(result: Result, metric: str) -> Jury | None:
    scores = (episode.scores.get(metric) for episode in result.episodes)
    voted = [score for score in scores if score and len(score.votes) > 1]
    if not voted or result.metrics.get(metric) is None:
        return None
    gaps = [max(score.votes.values()) - min(score.votes.values()) for score in voted]
    means = {}
    for judge in dict.fromkeys(judge for score in voted for judge in score.votes):
        votes, weights = zip(*((s.votes[judge], s.total) for s in voted if judge in s.votes), strict=True)
        means[judge] = 100 * fmean(votes, weights)
    return Jury(means, 100 * fmean(gaps), sum(gap >= SPLIT - _ROUNDING for gap in gaps), len(voted))


def causes(result: Result, metric: str) -> dict[str, float]:
    """The points that each cause adds to a published metric to give its corrected one."""
    before, after = result.metrics.get(metric), result.metrics.get(corrected := f"{metric}_corrected")
    if before is None or after is None:
        return {}
    scores = [score for episode in result.episodes if (score := episode.scores[corrected]).scored]
    total, points = sum(score.total for score in scores), defaultdict[str, float](float)
    for score in scores:
        for cause, amount in score.causes.items():
            points[cause] += 100 * amount / total
    # What is left comes from rules that name no cause, or that count another denominator.
    found = {**points, "other": after - before - sum(points.values())}
    return {cause: amount for cause, amount in found.items() if abs(amount) > _ROUNDING}
