"""Intervals and tests that resample whole tasks, by the jackknife. docs/results.md has their coverage.

Nothing here is random, so equal scores always give equal intervals.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

Z = 1.959963984540054
"""The normal quantile of a 95% interval."""
ALPHA = 0.05
_COIN = 0.25  # the variance of a fair one
_HALVINGS = 40
_ROUNDING = 1e-9
ScorePart = tuple[float, float]
"""One task's numerator and positive denominator, summed over its repeats."""
ABSENT: ScorePart = (0, 0)
"""In a difference, the side of a task that lacks its verdict."""

Shares = Sequence[Mapping[tuple[str, str], ScorePart]]
"""Several percentages, each by dataset and task."""


class Estimate(NamedTuple):
    """In percent, or percentage points."""

    value: float
    low: float
    high: float


def percent(parts: Collection[ScorePart]) -> float:
    return 100 * sum(value for value, _ in parts) / sum(total for _, total in parts)


def summed(parts: Iterable[tuple[str, ScorePart]]) -> dict[str, ScorePart]:
    """The parts that have the same name, added up."""
    sums: dict[str, ScorePart] = {}
    for name, (value, total) in parts:
        before = sums.get(name, ABSENT)
        sums[name] = before[0] + value, before[1] + total
    return sums


def by_cluster(parts: dict[str, ScorePart], clusters: Mapping[str, str]) -> dict[str, ScorePart]:
    """Tasks' parts with those of one cluster added up, since they are not independent either."""
    if not clusters:
        return parts
    return summed((f"\0{clusters[task]}" if task in clusters else task, part) for task, part in parts.items())


def share(parts: Collection[ScorePart]) -> Estimate:
    """A percentage with its Wilson interval, whose sample size is chosen to match the jackknife's variance.

    For tasks that are simply right or wrong, this is the ordinary Wilson interval.
    """
    return _wilson(
        percent(parts) / 100, _variance(_left_out(parts)), _effective_tasks(parts), *_bounds(parts)
    )


def mean(shares: Shares) -> Estimate:
    """The plain mean of several percentages, with an interval as `share` gives."""
    value, shifts, tasks = _mean(shares)
    every = [part for parts in shares for part in parts.values()]
    return _wilson(value, sum(shift**2 for shift in shifts.values()), tasks, *_bounds(every))


def mean_difference(first: Shares, second: Shares) -> tuple[Estimate, float]:
    """One such mean minus another on the same tasks, and its two-sided p-value."""
    (ours, our_shifts, few), (theirs, their_shifts, other_few) = _mean(first), _mean(second)
    gaps = [our_shifts.get(task, 0) - their_shifts.get(task, 0) for task in our_shifts | their_shifts]
    # As in `difference`, imagined disagreements keep equal columns from looking certain.
    value, error = ours - theirs, math.sqrt(sum(gap**2 for gap in gaps) + Z**2 / min(few, other_few) ** 2)
    ends = (100 * min(max(value + side * Z * error, -1), 1) for side in (-1, 1))
    return Estimate(100 * value, *ends), math.erfc(abs(value) / error / math.sqrt(2))


def _mean(shares: Shares) -> tuple[float, dict[tuple[str, str], float], float]:
    """The mean, how far it moves when each task is left out of all shares at once, and the effective size."""
    shifts: dict[tuple[str, str], float] = defaultdict(float)
    for parts in shares:
        left_out = _left_out(parts.values())
        centre, scale = fmean(left_out), (len(parts) - 1) / len(parts) / len(shares)
        for task, value in zip(parts, left_out, strict=True):
            shifts[task] += scale * (value - centre)
    tasks = min(len(shares) ** 2 / sum(1 / _effective_tasks(parts.values()) for parts in shares), len(shifts))
    return fmean(percent(parts.values()) for parts in shares) / 100, shifts, tasks


def _wilson(value: float, variance: float, tasks: float, bottom: float, top: float) -> Estimate:
    rate = min(max((value - bottom) / (top - bottom), 0), 1)
    # A few tasks that happen to agree say little about the spread, so one imagined all-or-nothing task is
    # mixed in. Near an end of the scale only the few tasks away from it count against that one.
    found = tasks**2 * variance / (top - bottom) ** 2
    flips = tasks * (tasks * rate * (1 - rate) + _COIN) / (found + _COIN)
    centre = (rate * flips + Z**2 / 2) / (flips + Z**2)
    half = Z * math.sqrt(flips * rate * (1 - rate) + Z**2 / 4) / (flips + Z**2)
    low, high = (bottom + (top - bottom) * end for end in (centre - half, centre + half))
    return Estimate(100 * value, 100 * min(max(low, bottom), value), 100 * max(min(high, top), value))


def difference(first: Sequence[ScorePart], second: Sequence[ScorePart]) -> tuple[Estimate, float]:
    """First minus second on the same tasks, and its two-sided p-value.

    This is the score test, which is McNemar's for right-or-wrong tasks. The interval holds the differences
    that the test does not reject, which for such tasks is Tango's interval.
    """
    value = (percent(first) - percent(second)) / 100
    tasks = min(_effective_tasks(first), _effective_tasks(second))
    left_out = [a - b for a, b in zip(_left_out(first), _left_out(second), strict=True)]
    # Equal columns must not look certain: two imagined disagreements are added, which fade as real ones come.
    gaps = [abs(a / m - b / n) for (a, m), (b, n) in zip(first, second, strict=True) if m and n]
    disagreements = sum(gap > _ROUNDING for gap in gaps)
    found, imagined = _variance(left_out), 2 / (1 + disagreements) / tasks**2
    p_value = math.erfc(abs(value) / math.sqrt(2 * (found + imagined + value**2 / tasks)))
    bottom, top = _bounds([*first, *second])
    span = top - bottom
    apart = sum(gaps) / len(gaps)
    gap, split = value / span, min(max(apart, abs(value)) / span + imagined * tasks / span**2, 1)
    variance = tasks * (found + imagined) / span**2  # of one task
    # The spread depends on the difference that is tested, so far as the tasks are all-or-nothing.
    coarse = min((tasks * variance + _COIN) / (tasks * max(split - gap**2, 0) + _COIN), 1)

    def limit(outside: float) -> float:
        inside = gap
        for _ in range(_HALVINGS):
            tested = (inside + outside) / 2
            change = _split_variance(gap, split, tested) - (split - gap**2)
            spread = variance + coarse * change + (1 - coarse) * (gap - tested) ** 2
            rejected = tasks * (gap - tested) ** 2 > Z**2 * spread
            inside, outside = (inside, tested) if rejected else (tested, outside)
        return span * outside

    return Estimate(100 * value, 100 * min(limit(-1), value), 100 * max(limit(1), value)), p_value


def groups_differ(groups: Sequence[Mapping[str, ScorePart]]) -> tuple[float, str]:
    """The p-value of all groups having one score, and the name of the test. Each group is by task.

    For right-or-wrong tasks this is Pearson's chi-square test or, for two groups with few expected events,
    Fisher's exact test. Where a task is in several groups, it is the same score test with robust variances.
    """
    every = [part for group in groups for part in group.values()]
    rate, totals = percent(every) / 100, [sum(total for _, total in group.values()) for group in groups]
    errors = [{task: value - rate * total for task, (value, total) in group.items()} for group in groups]
    if (squares := sum(error**2 for group in errors for error in group.values())) <= _ROUNDING:
        return 1, "chi-square"
    if len(tasks := dict.fromkeys(task for group in groups for task in group)) < len(every):
        import numpy

        found = numpy.array([[group.get(task, 0) for group in errors] for task in tasks])
        found -= numpy.outer(found.sum(axis=1), totals) / sum(totals)
        spread, sums = found.T @ found, found.sum(axis=0)
        freedom = int(numpy.linalg.matrix_rank(spread, _ROUNDING * squares))
        statistic = float(sums @ numpy.linalg.pinv(spread, _ROUNDING) @ sums)
        return _chi_square(statistic, freedom) if freedom else 1, "robust chi-square"
    if len(groups) == 2 and min(totals) * min(rate, 1 - rate) < 5 and set(every) <= {(0, 1), (1, 1)}:
        hits, other_hits = (round(sum(value for value, _ in group.values())) for group in groups)
        return _fisher(hits, hits + other_hits, *map(len, groups)), "Fisher's exact"
    sizes = [sum(total**2 for _, total in group.values()) for group in groups]
    found_gaps = sum(sum(group.values()) ** 2 / size for group, size in zip(errors, sizes, strict=True))
    return _chi_square(found_gaps * sum(sizes) / squares, len(groups) - 1), "chi-square"


def _chi_square(statistic: float, freedom: int) -> float:
    """The chance of so large a statistic, which is a finite sum for whole degrees of freedom."""
    if (half := statistic / 2) <= 0:
        return 1
    powers = (freedom / 2 - n for n in range(1, freedom // 2 + 1))
    terms = (math.exp(power * math.log(half) - half - math.lgamma(power + 1)) for power in powers)
    return min(sum(terms) + freedom % 2 * math.erfc(math.sqrt(half)), 1)


def _fisher(hits: int, all_hits: int, size: int, other_size: int) -> float:
    """The chance of a table that is no likelier than the one with `hits` in the first group."""

    def log_ways(count: int) -> float:
        cells = count, size - count, all_hits - count, other_size - all_hits + count
        return -sum(math.lgamma(cell + 1) for cell in cells)

    tables = list(map(log_ways, range(max(all_hits - other_size, 0), min(size, all_hits) + 1)))
    likeliest, found = max(tables), log_ways(hits) + 1e-7
    chances = [(math.exp(ways - likeliest), ways <= found) for ways in tables]
    return sum(chance for chance, counts in chances if counts) / sum(chance for chance, _ in chances)


def holm(p_values: Sequence[float]) -> list[float]:
    """P-values adjusted so that the chance of any false finding among them stays under ALPHA."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[index] = highest = max(highest, min(1.0, (len(p_values) - rank) * p_values[index]))
    return adjusted


def pass_k(passes: Sequence[tuple[int, float]], repeats: int, k: int) -> float:
    """The percent chance that k runs of a task all pass, from each task's passes and its weight."""
    return percent(
        [(weight * math.comb(count, k) / math.comb(repeats, k), weight) for count, weight in passes]
    )


def kappa(pairs: Sequence[tuple[bool, bool]]) -> float | None:
    """Cohen's agreement beyond chance. It is undefined where both sides always say the same one thing."""
    first, second = (sum(side) / len(pairs) for side in zip(*pairs, strict=True))
    chance = first * second + (1 - first) * (1 - second)
    return None if chance == 1 else (sum(a == b for a, b in pairs) / len(pairs) - chance) / (1 - chance)


def _left_out(parts: Collection[ScorePart]) -> list[float]:
    """The score without each task in turn."""
    values, totals = map(sum, zip(*parts, strict=True))
    return [
        (values - value) / (totals - total) if total < totals else values / totals for value, total in parts
    ]


def _variance(left_out: Sequence[float]) -> float:
    """The jackknife's variance, scaled to be exactly p(1 - p)/n for right-or-wrong tasks."""
    count = len(left_out)
    centre = sum(left_out) / count
    return sum((value - centre) ** 2 for value in left_out) * ((count - 1) / count) ** 2


def _split_variance(gap: float, split: float, tested: float) -> float:
    """The likeliest variance of one right-or-wrong task's difference, if the true difference is `tested`.

    `gap` is the difference that was found, and `split` the share of tasks on which the two sides differ.
    """
    slope = (2 - gap) * tested - split
    root = math.sqrt(max(slope**2 + 4 * (split - gap) * tested * (1 - tested), 0))
    return (root - slope) / 2 + tested * (1 - tested)


def _effective_tasks(parts: Collection[ScorePart]) -> float:
    """Kish's effective sample size.

    Tasks with many steps weigh more, which makes it less than their number.
    """
    return sum(total for _, total in parts) ** 2 / sum(total**2 for _, total in parts)


def _bounds(parts: Collection[ScorePart]) -> tuple[float, float]:
    """The ends of the scale: 0 and 1, unless a task lies outside them, as published F1s can."""
    ratios = [value / total for value, total in parts if total]
    return min(0, *ratios), max(1, *ratios)
