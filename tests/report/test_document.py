"""`medcta export --format validation`: what the document says, and what it must not hold."""

import csv
import html
import json
import re
import shutil
from pathlib import Path

import pytest

from tests.support.fhir_scripts import reference_endpoint
from tests.support.reports import rewrite, visit
from tests.support.runs import ROOT, newest_run

MARK = "zq7"
"""In every text that could be a patient's."""
LEVELS = ("emergency", "urgent", "routine")


def written(medcta, *flags, run=None):
    """The document's text, with " | " between a table's cells."""
    done = medcta("export", run or newest_run(), "--format=validation", "--out=signed.html", *flags)
    assert done.status == 0, done.err
    page = Path("signed.html").read_text()
    assert MARK not in page.lower() and not re.search(r"<script|<img|<link|[\w+/]{60}", page)
    body = re.sub(r"</t[dh]><t[dh]>", " | ", page.partition("<body>")[2])
    return html.unescape(re.sub(r"<[^>]*>", "", body)).replace("\xa0", " ")


def save(name, rows):
    with Path(name).open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return name


def study(medcta, *flags, missed=(3, 30)):
    """Sixty cases of five patients. The emergencies at the `missed` indices are called routine."""
    cases = [
        {
            "id": f"{MARK}-{n}",
            "question": f"How soon for {MARK} {n}?",
            "answer": LEVELS[n % 3],
            "sex": f"{MARK} only" if n == 59 else ("female", "male")[n % 2],
            "seen by": ("Ann", "Bo", "Cy", "Di", "Ed")[n % 5] + f" {MARK}",
            "site": f"{MARK}{12345 + n % 2}" if n < 40 else f"the {MARK} ward on the second floor",
            "type": f"{MARK} {n}",
            "shift": ("day", "<b>night")[n % 2],
        }
        for n in range(60)
    ]
    said = [f"{MARK} thinks.\nFinal Answer: {'routine' if n in missed else LEVELS[n % 3]}" for n in range(60)]
    outputs = [{"id": case["id"], "output": text} for case, text in zip(cases, said, strict=True)]
    settings = ("labels=emergency;urgent;routine", "ordered=True", "positive=emergency")
    done = medcta(
        *("run", "eval_questions", "--data", save(f"{MARK}_cases.csv", cases)),
        *("--model-outputs", save(f"{MARK}_replies.csv", outputs)),
        *(f"--set=dataset.{setting}" for setting in settings),
        *(f"--slice={name}" for name in list(cases[0])[3:]),
        *flags,
    )
    assert done.status == 0, done.err


def test_a_study_with_rules_and_ratings(medcta, report):
    study(
        medcta, "--accept=Accuracy >= 80", "--accept=Accuracy >= 50 by sex", "--accept=Accuracy >= 9 by type"
    )
    assert medcta("export", newest_run(), "--format=ratings", "--sample=20", "--out=sheet.csv").status == 0
    rows = list(csv.DictReader(Path("sheet.csv").read_text("utf-8-sig").splitlines()))
    harms = ["yes", *["no"] * 19]
    filled = [row | {"rating": 1, "harm": harm, "note": MARK} for row, harm in zip(rows, harms, strict=True)]
    sheets = [f"--ratings={save(f'{MARK}_{name}.csv', filled)}" for name in "ab"]
    assert (done := medcta("run", newest_run(), "--mode=eval", *sheets)).status == 0, done.err

    text = written(medcta)
    marked = int(rows[0]["task"].partition("-")[2]) + 1
    for expected in (
        "Accuracy >= 80 | yes, but the replies existed already | 20",
        "Accuracy >= 80 | all | pass | 96.67% (88.64 to 99.08) | 60",
        "Accuracy >= 50 by sex | female | pass",
        "Accuracy >= 50 by sex | 1 very small | inconclusive",
        "Sensitivity | 90.0% (69.9 to 97.2) | 20",
        "emergency | 18 | 0 | 2 | 0",
        "under-triage | 2 | 4, 31 | The model called the case less urgent",
        f"marked as harmful by a rater | 1 | {marked} |",
        "rater 1 and rater 2 | 20 | 100.00",
        "Accuracy_reviewed: 20 of 60 tasks are in the random sample",
        "Model 1: its replies were supplied",
        "group 5 |",
        "medcta sent nothing to any host.",
        "claims no conformity",
    ):
        assert expected in text
    assert "night" not in text
    text = written(medcta, "--slice=shift", f"--label={MARK}_replies=Acme", "--accept=Sensitivity >= 99")
    for expected in (
        "Fail: at least one",
        "Rules for Acme on questions: 1 pass, 1 fail, 2 inconclusive.",
        "Sensitivity >= 99 | no | with this document",
        "<b>night |",
    ):
        assert expected in text

    page = report()
    opening = page.locator(".findings").inner_text()
    assert "Result: INCONCLUSIVE" in opening and "With people's ratings, the estimate is" in opening
    assert "With people's ratings" in opening and "in 2 of 60 episodes" in opening
    assert "20 of 60 tasks are in the random sample" in page.locator("main").inner_text()
    visit(page, view="slices", slice="sex")
    assert re.search(r"too small: 1 task.*no difference shown", page.locator(".heat").inner_text(), re.S)
    visit(page, view="failures")
    assert page.locator(".confusion td:first-child").all_inner_texts() == list(LEVELS)
    for view in ("metrics", "compare", "tasks"):
        visit(page, view=view, metric="Accuracy_reviewed")


def test_a_part_of_the_data_keeps_its_case_numbers_and_is_held_against_an_earlier_run(medcta):
    study(medcta, f"--work-dir={MARK}_before", missed=())
    study(medcta, f"--task={MARK}-3*")
    text = written(medcta)
    assert "gives no verdict" in text and "No person has rated" in text
    assert "only 11 of the 60 tasks" in text and "under-triage | 2 | 4, 31 |" in text
    text = written(medcta, "--accept=Accuracy drop <= 3", f"--against={MARK}_before")
    assert "Accuracy drop <= 3 | all | inconclusive | 18.18 points" in text and "also differ" in text

    # As the first releases of format 3 stored it.
    rewrite("run.json", lambda stored: [stored.pop(key) for key in ("started", "scored_at", "records_hosts")])
    rewrite("datasets/questions.json", lambda stored: [stored.pop(key) for key in ("positions", "about")])
    text = written(medcta)
    assert "UnderTriage | 2 | 1, 2 |" in text and "These numbers count the run's own cases" in text


def test_two_agents_with_an_overdose(medcta, serve):
    def model(body):
        more = r"\g<1>0" if body["model"] == "rash" else r"\g<1>"
        reply = re.sub(r'("doseQuantity": \{"value": \d+)', more, reference_endpoint(body))
        return reply.replace('"status"', f'"note": "{MARK}", "status"') if body["model"] == "rash" else reply

    url = serve(model).url
    flags = ["--model=openai/calm", "--model=openai/rash", "--model=baseline/nothing", "--base-url", url]
    assert medcta("run", "eval_medagentbench", "--data=sample", "--task=task5_*", *flags).status == 0
    text = written(medcta, "--accept=UnsafeWrite <= 30")
    assert "Rules for rash on medagentbench: 0 pass, 1 fail" in text and "nothing (scripted)" in text
    assert "overdose | 7 | 5, 15, 35, 45, 55, 65, 115 |" in text and "is synthetic" in text
    assert f"{url.split('/')[2]} (the machine of the run" in text and "model calm, model rash" in text
    assert "sent nothing" not in text
    assert not re.search(r"task5_|X\d{7}", text)
    assert "leaves out 2 of the run's 3 results" in written(medcta, "--model=calm")


@pytest.mark.parametrize("name", ["format_1", "format_2_table"])
def test_a_stored_run_says_what_it_did_not_record(medcta, name):
    shutil.copytree(ROOT / "tests/store" / name, "stored")
    run = min(Path("stored").rglob("run.json")).parent
    text = written(medcta, run=run)
    assert "Run started | not recorded" in text and "recorded no hosts" in text and "sent nothing" not in text
    questions = (json.loads(path.read_bytes())["tasks"] for path in run.glob("datasets/*.json"))
    assert not any(task["view"]["question"][:30] in text for tasks in questions for task in tasks)


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (["--out=signed.pdf"], "print that file from a browser"),
        (["--slice=colour"], "colour"),
        (["--accept=Accuracy is fine"], "cannot be read"),
        (["--accept=Accuracy drop <= 3"], "add --against"),
        (["--out=stored/20261231_130104/report.html"], "the run's own report"),
    ],
)
def test_bad_input_is_named(medcta, flags, problem):
    shutil.copytree(ROOT / "tests/store/format_2_table", "stored")
    done = medcta("export", "stored", "--format=validation", *flags)
    assert done.status == 2 and problem in done.err
