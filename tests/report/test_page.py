"""report.html in Chromium."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from medcta import load_summary
from tests.support.medcta_scripts import reference_model
from tests.support.reports import visit
from tests.support.runs import ROOT, newest_run

VIEWS = ("Leaderboard", "Metrics", "Slices", "Failures", "Tasks")
MARKUP = "</script><img src=x onerror=document.title='ran'><b>bold</b>"


def show(page, view):
    page.get_by_role("button", name=view, exact=True).first.click()
    expect(page.locator(f"main[data-view={view.lower()}][aria-busy=false]")).to_be_visible()


@pytest.fixture
def sample_run(medcta, serve):
    right = reference_model(json.loads((ROOT / "data/medcta/dataset.json").read_bytes()))

    def model(body):
        early = body["model"] == "hasty" and len(body["messages"]) > 2
        return f"Final Answer: {MARKUP}" if early else right(body)

    def run(*models):
        judge = serve(lambda body: json.dumps({"reason": f"Because {MARKUP}", "score": 0.7}))
        flags = [f"--model=openai/{name}" for name in models] + ["--base-url", serve(model).url]
        flags += ["--judge=openai/j", "--judge-base-url", judge.url, "--data=sample", "--tool-server=replay"]
        assert medcta("run", "eval_medcta_bench", *flags).status == 0

    return run


def test_every_view_of_a_medcta_run(sample_run, report):
    sample_run("hasty", "careful")
    page = report()
    expect(page.locator(".findings .labels").first).to_contain_text("synthetic")
    expect(page.locator(".findings")).to_contain_text("careful scored 100.00% (95% interval")
    assert "version" not in page.locator(".findings").inner_text()
    expect(page.locator(".card").last).to_contain_text("tools: replayed; judged by j; version")
    expect(page.locator("dl div").last).to_contain_text("A judge's grade of how far the answer")
    rows = page.locator("table.leaderboard tbody tr")
    expect(rows.first).to_contain_text("hasty")
    page.get_by_role("button", name="SummAcc").click()
    expect(rows.first).to_contain_text("careful")
    expect(rows.first.locator(".plot .range")).to_have_count(8)
    expect(page.locator("table.leaderboard")).to_contain_text("scripted floor")

    show(page, "Metrics")
    expect(page.locator("table.intervals")).to_contain_text("100.00")
    show(page, "Slices")
    expect(page.locator("table.heat")).to_contain_text("lab report")
    show(page, "Failures")
    expect(page.locator("table.confusion")).to_contain_text("Calculator")
    page.locator("table.bars tr", has_text="hasty").get_by_role("button").first.click()

    expect(page.locator(".count")).to_have_text("10 of 12 episodes")  # the other two need only one call
    expect(page.locator(".entry.diverges .number")).to_have_text("2")
    expect(page.locator(".entry.diverges")).to_contain_text(MARKUP)
    expect(page.locator(".reason", has_text="Gacc_gold")).to_contain_text(f"Because {MARKUP}")
    assert page.locator("figure img").first.evaluate("image => image.naturalWidth") > 100
    assert page.locator("img[src=x]").count() == 0 and page.title().startswith("medcta report")

    page.get_by_label("Search").fill("anion gap")
    expect(page.locator(".count")).to_have_text("1 of 12 episodes")
    page.reload()
    expect(page.locator(".count")).to_have_text("1 of 12 episodes")


def test_eighteen_models_fit_the_page(sample_run, report):
    sample_run(*(f"a-model-with-a-long-name-{number}" for number in range(18)))
    page = report()
    expect(page.locator("table.leaderboard .name", has_text="long-name")).to_have_count(18)
    for view in VIEWS:
        show(page, view)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), view


def test_fhir_transcripts_are_shown(medcta, report):
    assert medcta("run", "eval_medagentbench", "--model=baseline/reference", "--limit=3").status == 0
    page = report()
    expect(page.locator(".findings")).to_contain_text("A scripted agent follows fixed rules")
    for view in VIEWS:
        show(page, view)
    expect(page.locator(".steps")).to_contain_text("GET http://ehr.test/fhir/")
    expect(page.locator(".entry .aside").first).to_contain_text("Results: 1\nPatient ")
    expect(page.locator(".entry").last).to_contain_text("Answer: X")
    page.get_by_text("In full").first.click()
    assert json.loads(page.locator(".text.whole").inner_text())["resourceType"] == "Bundle"
    show(page, "Slices")
    expect(page.locator("table.heat")).to_contain_text("task1: find a patient")


def test_the_pages_own_intervals_count_a_patients_tasks_as_one(medcta, report):
    tasks = [
        {"id": f"t{n}", "instruction": f"Is patient S{100 + n // 6} in? ({n})", "sol": [-1 if n < 12 else 1]}
        for n in range(24)
    ]
    Path("own.json").write_text(json.dumps(tasks))
    Path("charts.ndjson").write_text(json.dumps({"resourceType": "Patient", "id": "S100"}))
    done = medcta("run", "eval_medagentbench", "--data=own.json", "--model=baseline/unavailable")
    assert done.status == 0, done.err
    row = load_summary(newest_run()).query("metric == 'SuccessRate'").iloc[0]
    assert row.score == 50 and row.high - row.low > 60  # 24 tasks of as many patients would give 37
    page = report()
    visit(page, view="slices", slice="type")
    expect(page.locator("table.heat small").first).to_have_text(f"{row.low:.1f} to {row.high:.1f}")
    visit(page, view="compare", versus="baseline/reference")
    shown = page.locator("table.comparison tr:not(.divider) td:nth-child(5)").first.inner_text()
    compared = medcta("compare", newest_run(), "--against=baseline/reference", "--primary").out
    assert f"[{shown.replace(' to', ',')}]" in compared


def test_verdicts_on_each_reasoning_step_are_shown(medcta, serve, report):
    verdict = {"reason": "Judged so.", "correct": True, "label": "Redundancy"}
    judge = serve(lambda body: json.dumps(verdict))
    flags = ["--judge=openai/j", "--judge-base-url", judge.url, "--only-metrics=accuracy,efficiency"]
    done = medcta(
        "run", "eval_medrbench", "--model=baseline/reference", "--data=sample", "--search=off", *flags
    )
    assert done.status == 0, done.err
    page = report()
    for view in VIEWS:
        show(page, view)
    expect(page.locator(".reason", has_text="Efficiency").locator(".entry").first).to_contain_text(
        "Redundancy"
    )
