"""While a judge is down for some episodes, the judged ones stand for all that needed a judge."""

import csv
import io
import random
import re

import pytest
from playwright.sync_api import expect

from medcta import load_run, load_summary
from medcta.report import cells, stats
from medcta.store.results import BriefEpisode, Result
from medcta.types import Score
from tests.support.medcta_scripts import locate, save_tasks, small_tasks, write_config
from tests.support.reports import ROLLOUT, jury_flags, thinker, visit
from tests.support.runs import newest_run, result, summary
from tests.support.servers import failure


@pytest.fixture
def outage(medcta, serve):
    """Ten tasks. `shy` gives no answer to 0 and 1, and every answer is right. One judge misses six tasks."""
    tasks = small_tasks(10)
    for name, task in tasks.items():
        task["modality"] = "CT" if int(name) < 5 else "MRI"
    save_tasks(tasks)

    def model(body):
        silent = body["model"] == "shy" and int(locate(tasks, body)[0]) < 2
        return {"content": "", "finish": "content_filter"} if silent else "Final Answer: a dose"

    def accepts(judge, prompt):
        return failure(400) if judge == "strict" and re.search(r"chart [3-8]\?", prompt) else True

    flags = [*thinker(serve, model, "shy", "bold"), *jury_flags(serve, accepts), "--repeats=2"]
    done = medcta("run", write_config(flags[3], (ROLLOUT,)), *flags)
    assert done.status == 1
    return done


def test_the_progress_bar_ends_at_the_weighted_score(outage):
    assert re.findall(r"shy Gacc=([\d.*]+)", outage.err)[-1] == "80.0*"


def test_totals_slices_comparisons_and_exports(outage, medcta):
    stored, row = result("shy", ROLLOUT), summary()["shy"]
    assert row[ROLLOUT, "Gacc"] == row[ROLLOUT, "Gacc_pass^2"] == "80.00"
    assert {name: found["Gacc"] for name, found in stored["slices"]["modality"].items()} == {
        "CT": 60,
        "MRI": 100,
    }
    (found,) = load_summary(newest_run()).query("model == 'shy' and metric == 'Gacc'").itertuples()
    assert (found.score, found.status, found.tasks) == (80, "partial", 4) and found.low < 50 < 80 < found.high
    text = medcta("compare", newest_run(), "--primary", "--format=csv").out
    (pair,) = csv.DictReader(io.StringIO(text))
    assert [pair[name] for name in ("score_a", "score_b", "difference")] == ["80.00", "100.00", "-20.00"]
    assert "shy & 80.00$^{*" in medcta("export", newest_run(), "--primary", "--format=latex", "-o", "-").out
    assert re.search(
        r"shy +Gacc +80\.00 +80\.00 +0\.00 +0/4", next(newest_run().glob("summary/*.txt")).read_text()
    )


def test_the_rows_add_up_to_the_total(outage):
    rows = load_run(newest_run()).query("model == 'shy' and metric == 'Gacc'")
    assert 100 * rows.value.sum() / rows.total.sum() == 80


def test_the_page_agrees(outage, medcta, report):
    (pair,) = csv.DictReader(io.StringIO(medcta("compare", newest_run(), "--primary", "--format=csv").out))
    page = report()
    page.locator(".leaderboard tr", has_text="shy").get_by_role("button", name="80.00").first.click()
    expect(page.locator(".found")).to_contain_text("is 80.00%. The judged episodes also stand for 12 with no")
    visit(page, view="slices", slice="modality", metric="Gacc")
    expect(page.locator(".heat .score")).to_have_text(["60.00*", "100.00*", "100.00*", "100.00*"])
    visit(page, view="compare", scope="primary")
    shown = page.locator(".comparison tbody tr:not(.divider) td").all_inner_texts()
    assert shown[1:4] == ["80.00", "100.00", "-20.00*"]
    ends = [float(end) for end in shown[4].split(" to ")]
    assert ends == pytest.approx([float(pair["low"]), float(pair["high"])], abs=0.056)
    page.get_by_role("button", name="-20.00").click()
    expect(page.locator(".found")).to_contain_text("Gacc is 80.00 against 100.00")


def simulated(draw, rates, lost):
    """A fifth of the episodes have no answer, and the judge is down for a share `lost` of the rest."""
    right, wrong, missing = ({"m": score} for score in (Score(value=1), Score(), Score.unscored("down")))
    episodes = []
    for task, rate in enumerate(rates):
        judged = ("m",) * (draw.random() < 0.8)
        verdict = missing if draw.random() < lost else right if draw.random() < rate else wrong
        episodes.append(
            BriefEpisode(task=str(task), repeat=0, scores=verdict if judged else wrong, judged=judged)
        )
    return Result.model_construct(metrics={"m": 0}, episodes=episodes), "m"


def test_intervals_cover_the_truth_and_equal_models_rarely_differ():
    draw, covered, false = random.Random(6), 0, 0
    for _ in range(trials := 400):
        rates = [draw.uniform(0.5, 1) for _ in range(107)]
        partly, wholly = simulated(draw, rates, 0.5), simulated(draw, rates, 0)
        _, low, high = stats.share(cells.by_task(partly[0].episodes, "m").values())
        covered += low <= 100 * 0.8 * 0.75 <= high
        false += cells.difference(*cells.paired(partly, wholly), {})[1] < stats.ALPHA
    print(f"with verdicts missing: coverage {100 * covered / trials}, false positives {100 * false / trials}")
    assert covered >= 0.93 * trials and false <= 0.06 * trials
