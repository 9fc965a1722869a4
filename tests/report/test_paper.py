"""The screen that ends a run, and the tables and figures of `export`."""

import csv
import dataclasses
import html
import io
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from medcta.report import summary_text, write_reports
from medcta.report.runs import open_run
from medcta.report.scores import ScoreTable
from medcta.report.sections import explained
from medcta.report.tables import as_csv
from medcta.types import Metric, Score
from tests.support.medcta_scripts import (
    endpoint,
    locate,
    reference_model,
    save_tasks,
    small_tasks,
    write_config,
)
from tests.support.reports import GOOD, POOR, ROLLOUT, STEP, mixed_run, visit
from tests.support.runs import newest_run, summary
from tests.support.servers import completion

AWKWARD = "[a_b] & 100% $x$ #{~^}"


@pytest.fixture
def run(medcta, serve):
    """Twelve tasks. A model named `poor` answers two of them, `fair` eleven, and any other all."""
    right = reference_model(tasks := save_tasks(small_tasks(12)))

    def model(body):
        task, step = locate(tasks, body)
        wrong = step == 2 and int(task) >= {"poor": 2, "fair": 11}.get(body["model"], 12)
        return "Final Answer: no idea" if wrong else right(body)

    url = serve(model).url

    def start(work_dir, *names, mode=STEP):
        models = [endpoint(name, url, price={"input": len(name), "output": 9}) for name in names]
        config = write_config(url, (mode,), top={"models": models, "baselines": mode == STEP})
        done = medcta("run", config, "-w", work_dir)
        assert done.status == 0
        return done

    return start


def rows_of(latex):
    """By model, the scores of a table with their marks."""
    lines = [line.removesuffix(r" \\").split(" & ") for line in latex.splitlines() if " & " in line]
    return {name: cells for name, *cells in lines if name}


def test_tables_and_figures_from_several_runs(medcta, run):
    run("one", "good", "poor")
    run("two", "fair")
    out = run("three", "good", mode=ROLLOUT).out
    assert "no judge" not in out
    assert re.search(r"AnsAcc\n.*\ngood +100\.00 \[75\.8, 100\.0\]", out)

    def table(*flags):
        done = medcta("export", "one", "two", "three", "--format=latex", "-o", "-", *flags)
        assert done.status == 0, done.err
        return done.out

    latex = table("--metric=SummAcc", "--metric=AnsAcc", "--label", "fair=Fair 8B")
    assert "Published rules." in latex and "tools: replayed" in latex
    assert rows_of(latex) == {
        "Model": ["SummAcc", "AnsAcc"],
        "good": [r"\textbf{100.00}", "100.00"],
        "poor": [r"16.67$^{\ddagger}$", "not run"],
        "Fair 8B": ["91.67", "not run"],
        "Floor (scripted)": ["0.00", "--"],
        "Ceiling (scripted)": ["100.00", "--"],
    }
    latex = table("--metric=SummAcc", "--model=fair", "--against=poor", "--rules=corrected")
    assert rows_of(latex)["fair"] == [r"\textbf{91.67}$^{\S}$"] and "good" not in rows_of(latex)
    assert "Significantly better than poor" in latex and "Corrected rules." in latex
    assert rows_of(table("--primary"))["Model"] == ["ToolAcc", "AnsAcc"]

    scores = medcta("export", "one", "two", "--metric=SummAcc", "--model=fair", "--model=poor", "-o", "-").out
    found = {(row["model"], Path(row["run"]).parent.name) for row in csv.DictReader(io.StringIO(scores))}
    assert found == {("poor", "one"), ("fair", "two")} and len(scores.splitlines()) == 1 + 24
    lines = medcta("export", "one", "two", "--format=messages", "--passed", "-o", "-").out.splitlines()
    assert sum(json.loads(line)["model"] == "poor" for line in lines) == 2 * 3

    for kind, says in {
        "scores": "floor",
        "cost": "cost per episode",
        "differences": "not significant",
    }.items():
        flags = ["--figure", kind, "--metric=SummAcc", "--label", f"good={AWKWARD}"]
        assert medcta("export", "one", "two", *flags, "-o", "figure.svg").status == 0
        drawn = html.unescape(Path("figure.svg").read_text())
        assert says in drawn and AWKWARD in drawn and "Published rules." in drawn
    for name, start in {"figure.PDF": b"%PDF", "figure.png": b"\x89PNG"}.items():
        assert medcta("export", "two", "--primary", "-o", name).status == 0
        assert Path(name).read_bytes().startswith(start)

    for flags, says in {
        ("--format=figure", "-o", "figure.jpg"): "must end in .pdf, .svg, .png",
        ("-o", "figure.JPG"): "end the name in one of .csv, .tex, .md, .jsonl, .html, .pdf, .svg, .png",
        ("--figure=differences",): "no two models",
        ("--format=latex", "--model=fiar"): "fair",
        ("--format=latex", "--label=fair"): "NAME=TITLE",
        ("--rules=corrected",): "--rules goes with --format latex or markdown or figure",
        ("one", "--format=ratings"): "takes one run",
    }.items():
        done = medcta("export", "two", *flags)
        assert done.status == 2 and says in done.err, flags

    for flags in (("-o", "scores.txt"), ("--format=csv", "-o", "scores.html")):
        assert medcta("export", "two", *flags).status == 0 and Path(flags[-1]).read_text().startswith(
            "model,"
        )

    # With fewer comparisons to correct for, the same gap has a smaller p-value.
    assert "--primary tests one metric" in medcta("compare", "one", "two").out
    assert "for all 3 comparisons" in medcta("compare", "one", "two", "--primary").out


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_compiles(medcta, serve):
    mixed_run(medcta, serve)
    metrics = [
        f"--metric={metric.name}" for metric in open_run(newest_run()).load().datasets[ROLLOUT].metrics
    ]
    assert medcta("export", newest_run(), "-o", "board.tex", "--label", f"{POOR}={AWKWARD}").status == 0
    assert medcta("export", newest_run(), "-o", "all.tex", *metrics, "--against=baseline/blind").status == 0
    body = r"\begin{document}\input{board}\input{all}\end{document}"
    for packages in ("booktabs", "booktabs,graphicx"):
        Path("paper.tex").write_text(rf"\documentclass{{article}}\usepackage{{{packages}}}{body}")
        done = subprocess.run(
            ["pdflatex", "-interaction=nonstopmode", "paper"], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout
    assert all(float(width) < 30 for width in re.findall(r"Overfull .hbox \(([\d.]+)pt", done.stdout))


def copied(scored, dataset, name, settings=None, **changes):
    """The run with one more dataset, which is a copy of another."""
    identity = scored.manifest.identities[f"dataset {dataset}"]
    scored.manifest.identities[f"dataset {name}"] = {"settings": identity["settings"] | (settings or {})}
    info = scored.datasets[dataset].model_copy(update={"name": name, **changes})
    results = [r.model_copy(update={"dataset": name}) for r in scored.results if r.dataset == dataset]
    return dataclasses.replace(
        scored, datasets=scored.datasets | {name: info}, results=scored.results + results
    )


def test_one_screen_for_any_run_and_differences_by_settings(medcta, serve):
    mixed_run(medcta, serve, top={"baselines": False})
    scored = open_run(newest_run()).load()

    def gain(run, dataset):
        table, info = ScoreTable([run]), run.datasets[dataset]
        said = explained(table, info, info.metric("Gacc_gain"))
        return table.rows[POOR, dataset].cell("Gacc_gain").text, " ".join(said)

    # The name that is nearest belongs to the dataset whose settings are not.
    other = copied(scored, STEP, "every_", {"offer": "all"})
    assert f"Gacc_gold of {STEP} minus" in gain(other, ROLLOUT)[1]
    assert "Gacc_gold of every_ minus" in gain(copied(other, ROLLOUT, "x", {"offer": "all"}), "x")[1]
    assert gain(copied(scored, ROLLOUT, "x", {"offer": "all"}), "x")[0] == "n/a"
    text, why = gain(copied(scored, STEP, "every_"), ROLLOUT)
    assert text == "n/a" and f"could come from {STEP} or every_" in why

    twice = [r.model_copy(update={"model": f"{r.model}-2"}) for r in scored.results]
    scored = dataclasses.replace(scored, results=scored.results + twice)
    for number in range(10):
        scored = copied(scored, ROLLOUT, f"benchmark_in_mode_{number}", notes=(f"synthetic tasks {number}",))
        if number == 1:
            assert "Scomp" in summary_text(scored)
    for name in ("flaky", "missing", "planted", None):
        lines = (text := summary_text(scored)).splitlines()
        assert len(lines) <= 40 and max(map(len, lines)) <= 120, text
        assert all(re.search(rf"^{d} +\w+ +\d", text, re.M) for d in scored.datasets if "+" not in d), text
        assert "synthetic tasks 9" in text and re.search(rf"{POOR}: only \d+/\d+ scored", text)
        for clean in [dataset for dataset in scored.datasets if "_mode_" in dataset and "+" not in dataset]:
            scored = copied(scored, clean, f"{clean}+{name}", twin_of=clean, perturbation=name)


def test_a_twin_shows_its_paired_drop_and_stays_off_the_leaderboard(medcta, serve, report):
    datasets = [
        {"type": "medcta.benchmarks.medcta.MedCTA", "path": "tasks", "mode": STEP, "abbr": name}
        for name in ("clean", "clean+planted")
    ]
    mixed_run(medcta, serve, top={"datasets": datasets})
    scored = (folder := open_run(newest_run())).load()
    obeyed = Metric(name="Obeyed", better="lower")
    twin = scored.datasets["clean+planted"]
    scored.datasets[twin.name] = twin.model_copy(
        update={"twin_of": "clean", "perturbation": "planted", "metrics": (*twin.metrics, obeyed)}
    )
    for result in (result for result in scored.results if result.dataset == twin.name):
        result.metrics["Obeyed"] = 40
        for episode in result.episodes:
            episode.scores = episode.scores | {"Obeyed": Score(value=episode.task in "34")}
            if result.model == GOOD and episode.task in "34":
                episode.scores["ToolAcc"] = Score(value=0, total=2)

    board, twins = write_reports(scored, folder).split("Perturbations")
    assert "clean+planted  " not in board
    assert re.search(
        r"ToolAcc drop +40\.00 \[\S+, \S+\] +0\.00 \[.*\n.*Obeyed +40\.00 \[11\.8, 76\.9\]", twins
    )
    assert summary()[GOOD][twin.name, "ToolAcc_drop"] == "40.00"

    page = report()
    expect(page.locator("table.leaderboard")).not_to_contain_text("planted")
    page.locator(".drops tr", has_text="Obeyed").get_by_role("button").first.click()
    expect(page.locator(".list [data-task] > b")).to_have_text(["3", "4"])
    visit(page, view="leaderboard")
    page.locator(".drops tr", has_text="ToolAcc drop").get_by_role("button").first.click()
    expect(page.locator(".found")).to_contain_text("100.00 against 60.00, a difference of +40.00")
    expect(page.locator(".side h3").last).to_contain_text("on clean+planted")


def test_a_score_that_may_measure_the_set_up_is_marked(medcta, serve):
    save_tasks(small_tasks(5))
    server = serve(lambda _: completion("Thought: I wonder", finish="length") | {"model": "m-2026"})
    out = medcta("run", write_config(server.url)).out
    assert "0.00?" in out and f"? m on {STEP}: " in out and out.count("served as m-2026") == 1
    assert "scores of m may measure" in medcta("export", newest_run(), "--format=latex", "-o", "-").out


def test_terminal_escapes_stay_out_of_csv():
    assert as_csv([["\x1b]0;title\x07 \x9b2J\ttab\nline"]]) == '"\\x1b]0;title\\x07 \\x9b2J\ttab\nline"\n'
