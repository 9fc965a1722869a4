"""report.html in Chromium."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.medcta_scripts import reference_model
from tests.support.runs import ROOT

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
    expect(page.locator(".labels")).to_contain_text("synthetic")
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
    for view in VIEWS:
        show(page, view)
    expect(page.locator(".steps")).to_contain_text("GET http://ehr.test/fhir/")
    expect(page.locator(".entry .aside").first).to_contain_text("Results: 1\nPatient ")
    expect(page.locator(".entry").last).to_contain_text("Expected answer: ")
    page.get_by_text("The whole result").first.click()
    assert json.loads(page.locator(".text.whole").inner_text())["resourceType"] == "Bundle"
    show(page, "Slices")
    expect(page.locator("table.heat")).to_contain_text("task1: find a patient")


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
