"""What raters would have given on all tasks, from a judge's verdicts on all and their ratings of some.

This is prediction-powered inference by strata. The verdicts only sort the tasks into strata, and each
stratum's score comes from its randomly drawn ratings, so no bias of the judge can reach the estimate.
docs/validation.md has the method and its coverage.
"""

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from medcta.report import stats
from medcta.store.results import RatedPart

Sides = Sequence[RatedPart]
"""A task's part of one score, or its parts of the two scores of a difference."""
Parts = Sequence[stats.ScorePart]
"""The same, as the raters have it."""
_STRATA = 3
_LEAST, _LIKELIEST, _MOST = range(3)


class Reviewed(NamedTuple):
    estimate: stats.Estimate
    drawn: int
    left: int
    """How many tasks are in the random sample, and how many are not rated."""
    narrowest: float
    """About how wide the interval would be with every task rated."""
    undecided: int = 0
    """How many tasks were skipped, or have raters who are evenly split."""

    def ratings_for(self, width: float) -> int | None:
        """About how many more tasks must be rated for so narrow an interval. None if all would not do."""
        if (now := self.estimate.high - self.estimate.low) <= width:
            return 0
        if width <= self.narrowest or not self.left:
            return None
        # What sampling adds to the squared width is in proportion to 1/drawn - 1/tasks.
        share, tasks = (width**2 - self.narrowest**2) / (now**2 - self.narrowest**2), self.drawn + self.left
        return math.ceil(1 / (share * (1 / self.drawn - 1 / tasks) + 1 / tasks) - self.drawn)


class _Prediction(NamedTuple):
    """The unrated tasks' part of the score, in points."""

    value: float = 0
    below: float = 0
    above: float = 0
    tasks: Mapping[str, Parts] = {}
    """A likely rating of each of them."""


def estimate(tasks: Mapping[str, Sides], clusters: Mapping[str, str]) -> Reviewed | None:
    """None if tasks are left to rate and none was drawn at random.

    The interval holds however the undecided tasks turn out.
    """
    found = _estimate(tasks, clusters, _LIKELIEST)
    undecided = sum(any(s.rated and s.rated[_LEAST] < s.rated[_MOST] for s in t) for t in tasks.values())
    if not (found and undecided):
        return found
    ends = [
        each.estimate for each in (found, *(_estimate(tasks, clusters, n) for n in (_LEAST, _MOST))) if each
    ]
    wide = found.estimate._replace(low=min(end.low for end in ends), high=max(end.high for end in ends))
    added = wide.high - wide.low - (found.estimate.high - found.estimate.low)
    return found._replace(estimate=wide, narrowest=found.narrowest + added, undecided=undecided)


def p_value(found: stats.Estimate) -> float:
    """The two-sided p-value of a difference, read from its interval."""
    half = found.value - found.low if found.value > 0 else found.high - found.value
    return math.erfc(stats.Z * abs(found.value) / half / math.sqrt(2)) if half else 1


def _estimate(tasks: Mapping[str, Sides], clusters: Mapping[str, str], end: int) -> Reviewed | None:
    rated: dict[str, Parts] = {
        task: [(s.rated[n], s.total) for s, n in zip(sides, (end, _MOST - end), strict=False) if s.rated]
        for task, sides in tasks.items()
        if all(side.rated for side in sides)
    }
    drawn = [t for t in rated if all(s.drawn for s in tasks[t]) and not all(s.apart for s in tasks[t])]
    left = [task for task in tasks if task not in rated]
    if not (drawn if left else rated):
        return None
    whole, rest = sum(sides[0].total for sides in tasks.values()), _Prediction()
    if left:
        pool = {task: tasks[task] for task in (*drawn, *left)}
        # A list of the worst may be rated further than the other tasks, so its members stand only for it.
        others = {task: sides for task, sides in pool.items() if not any(side.listed for side in sides)}
        listed = [task for task in pool if task not in others]
        # A judge that knows nothing would only split the sample, so one stratum is tried too.
        both = (_predict([listed, *strata], pool, rated, whole) for strata in ([[*others]], _strata(others)))
        rest = min(both, key=lambda found: found.below + found.above)
    known = sum(tasks[task][0].total for task in rated) / whole
    value = known * _interval(list(rated.values())).value + rest.value
    # Even with every task rated, other tasks of the same kind would give another score.
    filled = {**rated, **rest.tasks}
    columns = (dict(zip(filled, side, strict=True)) for side in zip(*filled.values(), strict=True))
    ideal = _interval(list(zip(*(stats.by_cluster(c, clusters).values() for c in columns), strict=True)))
    bottom = -100 if len(next(iter(filled.values()))) > 1 else 0
    low = max(value - math.hypot(rest.below, ideal.value - ideal.low), min(bottom, ideal.low, value))
    high = min(value + math.hypot(rest.above, ideal.high - ideal.value), max(100, value))
    return Reviewed(stats.Estimate(value, low, high), len(drawn), len(left), ideal.high - ideal.low)


def _predict(
    strata: Iterable[Sequence[str]], pool: Mapping[str, Sides], rated: Mapping[str, Parts], whole: float
) -> _Prediction:
    """Each stratum's own interval, joined by Zou's method. `whole` is the total of all tasks."""
    value, below, above, likely = 0.0, 0.0, 0.0, {}
    sample = [rated[task] for task in pool if task in rated]
    for stratum in strata:
        if not (unrated := [task for task in stratum if task not in rated]):
            continue
        drawn = [rated[task] for task in stratum if task in rated]
        found, weight = _interval(drawn or sample), sum(pool[task][0].total for task in unrated) / whole
        if not drawn:  # nothing is known of it
            found = found._replace(low=-100 if len(sample[0]) > 1 else min(found.low, 0), high=100)
        spread = weight * math.sqrt(len(stratum) / len(unrated))
        value += weight * found.value
        below = math.hypot(below, spread * (found.value - found.low))
        above = math.hypot(above, spread * (found.high - found.value))
        for task, parts in zip(unrated, itertools.cycle(drawn or sample)):
            likely[task] = [(v / t * s.total, s.total) for (v, t), s in zip(parts, pool[task], strict=True)]
    return _Prediction(value, below, above, likely)


def _interval(tasks: Sequence[Parts]) -> stats.Estimate:
    first, *second = zip(*tasks, strict=True)
    return stats.difference(first, second[0])[0] if second else stats.share(first)


def _strata(tasks: Mapping[str, Sides]) -> Iterable[list[str]]:
    """Tasks with the same verdict or, if the verdicts are finer, with a low, a middling or a high one."""
    verdicts = {
        task: round(sum(sign * (s.judged or 0) / s.total for sign, s in zip((1, -1), sides, strict=False)), 9)
        for task, sides in tasks.items()
        if all(side.judged is not None for side in sides)
    }
    cuts, ordered = sorted(set(verdicts.values())), sorted(verdicts.values())
    if len(cuts) > _STRATA:
        cuts = [ordered[len(ordered) * n // _STRATA] for n in range(1, _STRATA)]
    strata = defaultdict(list)
    for task in tasks:
        strata[bisect.bisect_left(cuts, verdicts[task]) if task in verdicts else None].append(task)
    return strata.values()
