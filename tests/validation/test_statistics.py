"""The coverage of reviewed scores, the gate's false passes, and the tests against SciPy's."""

import csv
import functools
import random
import re
from pathlib import Path
from statistics import fmean

import pytest
import scipy.stats

from medcta.answers.statement import plain_words, stated_words
from medcta.judge_check.craft_md import read_study
from medcta.report import cells, reviewed, stats
from medcta.store.manifest import Manifest
from medcta.store.rated import Join
from medcta.store.ratings import Answer, Draw, Rating, draw_order
from medcta.store.results import BriefEpisode, BriefScore, DatasetInfo, RatedPart, Result, TaskInfo, aggregate
from medcta.store.run import ScoredRun
from medcta.types import EpisodeView, Metric, TaskView
from medcta.validation import gate

METRIC = Metric(name="Accuracy", rated="answer")


def simulated(rate, sensitivity, specificity, size=300):
    """Makes a (judge's score, people's score) pair for each of so many new tasks."""

    def tasks(draw):
        rights = [draw.random() < rate for _ in range(size)]
        return [(float(draw.random() < (sensitivity if y else 1 - specificity)), float(y)) for y in rights]

    return tasks


def coverage(tasks, ratings, trials=1000):
    """How often the interval holds the people's score, and its mean width over that of the ratings alone."""
    draw, covered, width, alone = random.Random(ratings), 0, 0, 0
    for _ in range(trials):
        pairs = tasks(draw)
        drawn = set(draw.sample(range(len(pairs)), ratings))
        parts = {
            n: [RatedPart(f, 1, (y, y, y) if n in drawn else None, n in drawn)]
            for n, (f, y) in enumerate(pairs)
        }
        found, plain = reviewed.estimate(parts, {}).estimate, stats.share([(pairs[n][1], 1) for n in drawn])
        covered += found.low <= 100 * fmean(y for _, y in pairs) <= found.high
        width, alone = width + found.high - found.low, alone + plain.high - plain.low
    print(f"{ratings} ratings: covered {covered / trials:.1%}, width {width / alone:.2f}")
    return covered / trials, width / alone


def craft_md(data):
    study = read_study(data / "craft_md/validation_graderai.csv")
    return [
        (
            float(plain_words(stated_words(probe.answer)) == plain_words(study.references[case])),
            probe.expected,
        )
        for case, probes in study.diagnoses.items()
        for probe in probes
    ]


def mts_dialog(data):
    def rows(name):
        with (data / f"mts_dialog/MTS-Dialog-{name}.csv").open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    def overlap(note):
        a, b = (
            set(re.findall(r"\w+", note[f"{whose} Summary"].lower())) for whose in ("Reference", "Automatic")
        )
        return 2 * len(a & b) / (len(a) + len(b))

    notes, scores = rows("Automatic-Summaries-ValidationSet"), rows("Manual-Scores4CorrelationStudy")
    return [(overlap(note), float(score["FactualF1"])) for note, score in zip(notes, scores, strict=True)]


@pytest.mark.slow
@pytest.mark.parametrize("ratings", [40, 100])
@pytest.mark.parametrize("labels", [craft_md, mts_dialog])
def test_the_interval_covers_peoples_real_scores(reference_data, labels, ratings):
    pairs = labels(reference_data)
    covered, width = coverage(lambda _: pairs, ratings)
    assert covered >= 0.93 and width <= 1


@pytest.mark.slow
@pytest.mark.parametrize("ratings", [40, 100])
@pytest.mark.parametrize(
    "judge", [(0.5, 0.5), (0.99, 0.98), (1, 0.6)], ids=["useless", "nearly perfect", "lenient"]
)
def test_the_interval_covers_whatever_the_judge(judge, ratings):
    covered, width = coverage(simulated(0.7, *judge), ratings)
    assert covered >= 0.93 and width <= 1


@functools.cache
def dataset(size):
    """Its tasks are numbered in the order of a random draw."""
    views = sorted((TaskView(question=str(n)) for n in range(size)), key=draw_order)
    tasks = tuple(TaskInfo(str(n), {}, view, str(n)) for n, view in enumerate(views))
    about = dict(name="d", benchmark="B", mode="gen", version="", data_hash="", source=None, repeats=1)
    return DatasetInfo(**about, metrics=(METRIC,), notes=(), published={}, tasks=tasks)


def result_of(scores, model="m", clusters=None):
    view = EpisodeView()
    episodes = [
        BriefEpisode(str(n), 0, {"Accuracy": BriefScore(value, 1, "", True, {}, {}, "", "", "")}, view)
        for n, value in enumerate(scores)
    ]
    empty = dict(judges={}, conditions={}, usage={}, slices={}, clusters=clusters or {})
    totals = {"Accuracy": aggregate(METRIC, episodes)}
    return Result(
        model=model, dataset="d", role="scripted", metrics=totals, episodes=tuple(episodes), **empty
    )


def run_of(*results, name="run"):
    manifest, info = Manifest(format_version=3, package_version=""), dataset(len(results[0].episodes))
    return ScoredRun(Path(name), manifest, {"d": info}, list(results), [])


def joined(pairs, rated, draws):
    """The reviewed cell, where people have rated the tasks with these numbers."""
    result = result_of([f for f, _ in pairs])
    answers = [
        Answer(e.task, "d", e.task, TaskView.model_construct(), "", (), (), [("m", "d", e)])
        for e in result.episodes
    ]
    ratings = {str(n): {"a": Rating(answer=str(n), rater="a", value=pairs[n][1])} for n in rated}
    draws = [Draw(how=how, answers=tuple(map(str, numbers))) for how, numbers in draws]
    info, (result,) = Join(answers, ratings, draws).dataset(dataset(len(pairs)), [result])
    return cells.measure(result, info.metric("Accuracy_reviewed"))


@pytest.mark.slow
@pytest.mark.parametrize(("ratings", "finished"), [(40, 1), (100, 1), (40, 0.5), (40, 0.95)])
def test_worst_first_ratings_do_not_bias_it(ratings, finished):
    """The list of the worst is the answers that the judge rejects and people reject too, as harm would be."""
    draw, covered, error, width, alone, trials = random.Random(5), 0, 0, 0, 0, 1000
    for _ in range(trials):
        pairs = simulated(0.6, 0.8, 0.7, 200)(draw)
        worst = sorted(sorted(range(200), key=lambda n: (pairs[n], draw.random()))[:40])
        rated = [*range(ratings), *worst[: round(40 * finished)]]
        cell = joined(pairs, rated, [("random", range(ratings)), ("worst", worst)])
        truth, plain = 100 * fmean(y for _, y in pairs), stats.share([(y, 1) for _, y in pairs[:ratings]])
        covered, error = covered + (cell.low <= truth <= cell.high), error + cell.value - truth
        width, alone = width + cell.high - cell.low, alone + plain.high - plain.low
    print(f"covered {covered / trials:.1%}, width {width / alone:.2f}, bias {error / trials:.2f}")
    assert covered / trials >= 0.93 and width <= alone and abs(error / trials) < 1


def test_only_the_beginning_of_a_random_draw_is_a_sample():
    pairs = simulated(0.7, 0.9, 0.7, 200)(random.Random(1))
    forty = joined(pairs, range(40), [("random", range(40))])
    assert joined(pairs, range(40), [("random", range(200))]) == forty  # the rater stopped early
    assert joined(pairs, range(40), [("chosen", range(40))]).text == cells.NO_SAMPLE
    one_is_new = joined(pairs, {*range(40)} - {3}, [("random", sorted({*range(40)} - {3}))])
    assert 0 < (one_is_new.high - one_is_new.low) - (forty.high - forty.low) < 5
    assert joined(pairs, range(1, 80, 2), [("random", range(1, 80, 2))]).text == cells.NO_SAMPLE
    # A rater who skips the wrong answers must not make the agent look certain to be good.
    picky = joined(pairs, [n for n in range(60) if pairs[n][1]], [("random", range(60))])
    assert picky.low < 100 * fmean(y for _, y in pairs)
    everything = joined(pairs, range(200), [("chosen", range(200))])
    assert (everything.value, everything.low, everything.high) == pytest.approx(
        stats.share([(y, 1) for _, y in pairs])
    )


def test_the_ratings_that_it_asks_for_give_about_that_width():
    draw, widths = random.Random(3), []
    for _ in range(20):
        pairs = simulated(0.7, 0.9, 0.8, 600)(draw)

        def rating(count, pairs=pairs):
            parts = (
                [RatedPart(f, 1, (y, y, y) if n < count else None, n < count)]
                for n, (f, y) in enumerate(pairs)
            )
            return reviewed.estimate(dict(enumerate(parts)), {})

        assert rating(50).ratings_for(3) is None
        found = rating(50 + rating(50).ratings_for(12)).estimate
        widths.append(found.high - found.low)
    assert 11 < fmean(widths) < 13


@pytest.mark.slow
def test_a_reviewed_difference_is_covered_where_the_judge_favours_one_side():
    draw, covered, trials = random.Random(2), 0, 400
    for _ in range(trials):
        sides = [simulated(0.7, 1, 0.3, 150)(draw), simulated(0.75, 0.8, 1, 150)(draw)]
        parts = {
            n: [RatedPart(f, 1, (y, y, y) if n < 40 else None, n < 40) for f, y in both]
            for n, both in enumerate(zip(*sides, strict=True))
        }
        found = reviewed.estimate(parts, {}).estimate
        covered += found.low <= -5 <= found.high
    print(f"covered {covered / trials:.1%}")
    assert covered / trials >= 0.93


@pytest.mark.parametrize("size", [20, 50, 200, 400])
@pytest.mark.parametrize("limit", [50, 80, 90, 99])
def test_an_agent_at_the_limit_passes_at_most_one_time_in_twenty(size, limit):
    """The chance is exact: that of each count of right answers at which the gate passes."""
    chance = 0
    for right in range(size, -1, -1):
        run = run_of(result_of([1] * right + [0] * (size - right)))
        if gate.overall(gate.verdicts(run, [f"Accuracy >= {limit}"])) != "pass":
            break
        chance += scipy.stats.binom.pmf(right, size, limit / 100)
    print(f"{chance:.2%}")
    assert chance <= 0.05


@pytest.mark.slow
def test_changes_patients_and_ratings_at_the_limit_rarely_pass():
    draw, trials, passes = random.Random(4), 600, {"drop": 0, "patients": 0, "reviewed": 0}
    for _ in range(trials):
        before = [draw.random() < 0.8 for _ in range(200)]
        after = [draw.random() < (0.9375 if right else 0.1) for right in before]  # 77% in all
        found = gate.verdicts(
            run_of(result_of(after)), ["Accuracy drop <= 3"], run_of(result_of(before), name="b")
        )
        passes["drop"] += found[0].outcome == "pass"
        rates = [draw.betavariate(1.6, 0.4) for _ in range(40)]
        result = result_of(
            [draw.random() < rates[n // 5] for n in range(200)],
            clusters={str(n): str(n // 5) for n in range(200)},
        )
        passes["patients"] += gate.verdicts(run_of(result), ["Accuracy >= 80"])[0].outcome == "pass"
        passes["reviewed"] += (
            joined(simulated(0.8, 1, 0.5, 200)(draw), range(60), [("random", range(60))]).low >= 80
        )
    print({name: f"{count / trials:.1%}" for name, count in passes.items()})
    assert max(passes.values()) / trials <= 0.05


def test_the_tests_between_groups_are_scipys():
    draw, used = random.Random(7), set()
    for _ in range(300):
        sizes = [draw.randint(10, 80) for _ in range(draw.choice([2, 2, 3, 4, 7]))]
        rate = draw.choice([0.05, 0.5, 0.9])
        hits = [sum(draw.random() < rate + 0.05 * draw.random() for _ in range(size)) for size in sizes]
        if sum(hits) in (0, sum(sizes)):
            continue
        table = [[hit, size - hit] for hit, size in zip(hits, sizes, strict=True)]
        groups = [{(g, n): (float(n < row[0]), 1) for n in range(sum(row))} for g, row in enumerate(table)]
        p, test = stats.groups_differ(groups)
        used.add(test)
        theirs = (
            scipy.stats.fisher_exact
            if "Fisher" in test
            else functools.partial(scipy.stats.chi2_contingency, correction=False)
        )
        assert p == pytest.approx(theirs(table).pvalue, rel=1e-6)
        interval = scipy.stats.binomtest(hits[0], sizes[0]).proportion_ci(method="wilson")
        assert stats.share(groups[0].values())[1:] == pytest.approx([100 * end for end in interval], abs=1e-6)
    assert used == {"chi-square", "Fisher's exact"}


@pytest.mark.parametrize("shift", [0, 0.25])
def test_groups_that_share_patients_differ_only_when_they_do(shift):
    draw, found = random.Random(8), 0
    for _ in range(300):
        rates = [draw.uniform(0.3, 1) for _ in range(40)]
        groups = [
            {
                n: (sum(draw.random() < rate - shift * (g == 0) for _ in range(2)), 2)
                for n, rate in enumerate(rates)
            }
            for g in range(3)
        ]
        found += stats.groups_differ(groups)[0] < stats.ALPHA
    assert found / 300 > 0.8 if shift else found / 300 < 0.08
