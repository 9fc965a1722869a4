"""`Average`, and one table of exams and agent benchmarks."""

import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import expect

from medcta import load_summary
from medcta.benchmarks.questions.releases import RELEASES
from medcta.report import stats
from tests.support.reports import visit
from tests.support.runs import newest_run, summary

MODELS = "--model", "baseline/reference", "--model", "baseline/commonest"
TITLES = ["MedQA", "MedMCQA", "PubMedQA", "MMLU medical", "MedXpertQA Text", "MedCalc"]


def test_the_average_is_the_plain_mean_in_every_output(medcta, report):
    done = medcta("run", "eval_exams", "--data", "sample", *MODELS)
    rows = load_summary("outputs/default").query("model == 'commonest'")
    (mean,) = rows.query("metric == 'Average'").itertuples()
    assert mean.score == pytest.approx(rows.query("metric == 'Accuracy'").score.mean())
    assert (mean.dataset, mean.tasks, mean.ceiling, mean.floor) == (
        "6 datasets",
        14,
        100,
        pytest.approx(mean.score),
    )
    assert mean.low < mean.score < mean.high and "synthetic questions" in mean.labels
    assert summary()["commonest"]["6 datasets", "Average"] == "44.44"
    assert re.search(r"6 datasets +Average +100\.00 \[.*\] +44\.44!", done.out) and done.out.count("\n") <= 40
    for path in (*newest_run().glob("summary/*.txt"), *newest_run().glob("summary/*.md")):
        assert "44.44!" in path.read_text() and "Average is the plain mean over medqa," in path.read_text()
    assert "44.44" in medcta("export", "outputs/default", "--format", "latex", "-o", "-").out

    page = report()
    expect(page.locator("section", has_text="Average of 6 datasets")).to_contain_text("44.44")
    page.get_by_text("16.67", exact=True).first.click()  # MacroF1
    expect(page.locator("body")).to_contain_text("Does daily walking prevent falls?")
    visit(page, view="metrics", dataset="pubmedqa", metric="MacroF1")
    expect(page.locator("section", has_text="rare labels counting equally").first).to_contain_text("16.67")


def test_an_average_of_fewer_exams_says_so_wherever_it_goes(medcta):
    Path("data").mkdir()
    for subject in RELEASES["mmlu_medical"].subjects:
        Path(f"data/{subject}_test.csv").write_text("Which bone is in the thigh?,Femur,Ulna,Tibia,Radius,A\n")
    Path("data/medcalc_v1_corrected.csv").write_text(
        "Unique ID,Calculator Name,Question,Patient Note,Ground Truth Answer,Lower Limit,Upper Limit\n"
        "1,Gap,What is the gap?,A note.,12,11,13\n"
    )
    done = medcta("run", "eval_exams", "--data", "data", *MODELS)
    assert (done.status, done.err.count("is left out")) == (0, 4)
    exports = (
        medcta("export", "outputs/default", "--average", "--format", form, "-o", "-").out
        for form in ("latex", "markdown")
    )
    files = (path.read_text() for path in (*newest_run().glob("summary/*"), newest_run() / "report.html"))
    for text in (done.out, load_summary("outputs/default").to_csv(), *exports, *files):
        assert "2 of 6" in text and "It leaves out medqa, medmcqa," in " ".join(text.split())


@pytest.fixture
def export(medcta):
    medcta("run", "eval_exams", "--data", "sample", *MODELS, "-w", "exams")
    for config in ("eval_medcta_step", "eval_medagentbench"):
        medcta("run", config, "--data", "sample", "--limit", 4, "--model", "baseline/reference", "-w", config)
    medcta("run", "eval_vqa_rad", "--data", "sample", "--model", "baseline/reference", "-w", "images")
    return lambda *flags: medcta(
        "export", "exams", "images", "eval_medcta_step", "eval_medagentbench", *flags
    )


def test_one_markdown_table_has_exams_and_agent_benchmarks_of_several_runs(export):
    assert export("--average", "--out", "table.md").status == 0
    page = MarkdownIt().enable("table").render(Path("table.md").read_text())
    header, best, other, *_ = (re.findall(r"<t[hd][^>]*>(.*?)</t", row) for row in page.split("<tr>")[1:])
    assert [title.partition(":")[0] for title in header] == [
        *("Model", *TITLES, "VQA-RAD", "MedCTA step", "MedAgentBench", "9 datasets")
    ]
    assert best[1].startswith("<strong>100.00 [") and best[-1].startswith("100.00 [")
    assert (other[1], other[-2:]) == ("33.33† [6.1, 79.2]", ["not run", "not run"])
    assert page.count("<table>") == 1 and "synthetic questions" in page
    assert "is no success rate" in export("--average", "--metric", "Unread", "--out", "table.md").err


@pytest.mark.slow
def test_the_same_table_is_one_in_latex_and_compiles(export):
    if not shutil.which("pdflatex"):
        pytest.skip("LaTeX is not installed")
    assert export("--average", "--out", "table.tex").status == 0
    assert Path("table.tex").read_text().count(r"\begin{tabular}{lcccccccccc}") == 1
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{table}\end{document}"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], capture_output=True, text=True, check=False
    )
    assert (done.returncode, "Overfull" in done.stdout) == (0, False)


def test_the_mean_of_one_share_is_that_share():
    parts = {("d", str(n)): (n % 3, 2) for n in range(40)}
    assert stats.mean([parts]) == pytest.approx(stats.share(parts.values()))


def test_the_interval_of_an_average_of_unequal_datasets_covers_the_truth():
    draw, rates = random.Random(0), {30: 0.9, 100: 0.5, 300: 0.2}
    found = [
        stats.mean(
            [
                {(str(size), str(n)): (draw.random() < rate, 1) for n in range(size)}
                for size, rate in rates.items()
            ]
        )
        for _ in range(2000)
    ]
    covered = sum(low <= 160 / 3 <= high for _, low, high in found) / len(found)
    assert 0.93 < covered < 0.98


def test_the_interval_of_a_macro_f1_covers_the_truth():
    draw, shares, right = random.Random(0), [0.55, 0.34, 0.11], 0.6  # any other answer is a blind guess
    truth = (
        100 * sum(2 * p * (right + (1 - right) / 3) / (p + p * right + (1 - right) / 3) for p in shares) / 3
    )
    covered = 0
    for _ in range(2000):
        keys = draw.choices(range(3), shares, k=200)
        pairs = [(key, key if draw.random() < right else draw.randrange(3)) for key in keys]
        each = [
            {
                ("d", str(n)): (2 * (pair == (x, x)), pair.count(x))
                for n, pair in enumerate(pairs)
                if x in pair
            }
            for x in range(3)
        ]
        _, low, high = stats.mean(each)
        covered += low <= truth <= high
    assert 0.93 < covered / 2000 < 0.98
