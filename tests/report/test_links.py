"""In the report, a number that is clicked opens exactly the episodes that it counts."""

import csv
import io
from collections import Counter
from pathlib import Path
from urllib.parse import parse_qsl

import pytest
from playwright.sync_api import expect

from medcta.report import packs, stats
from medcta.report.runs import open_run
from tests.support.reports import GOOD, POOR, ROLLOUT, STEP, THINKING, mixed_run, visit
from tests.support.runs import newest_run

# Each link is clicked from the list that the one before opened, so a filter that survives a click would show.
FOLLOW_LINKS = """async (seen) => {
  const [main, found] = [document.querySelector("main"), []];
  // Laying out each list, and telling the browser each address, would take most of the time.
  main.hidden = true;
  history.pushState = history.replaceState = () => {};
  for (const link of main.querySelectorAll("[data-to]")) {
    if (seen.includes(`${link.dataset.to} ${link.textContent}`)) continue;
    await new Promise((drawn) => {
      const check = () => main.ariaBusy === "false" && (watcher.disconnect(), drawn());
      const watcher = new MutationObserver(check);
      watcher.observe(main, { attributes: true });
      link.click();
    });
    const items = [...main.querySelectorAll(".list [data-task]")];
    const listed = items.map(({ dataset }) => [dataset.task, +dataset.repeat]);
    const [said, rules] = [".found", "#rules .printed"].map((at) => document.querySelector(at).textContent);
    found.push({ to: link.dataset.to, text: link.textContent, listed, said, rules });
  }
  main.hidden = false;
  delete history.pushState, delete history.replaceState;
  return found;
}"""


class Stored:
    """What a link should open, worked out from the stored results with none of the page's code."""

    def __init__(self, run, to):
        self.run, self.to, self.corrected = run, to, to.get("rules") == "corrected"
        self.episodes, self.metric = self.side(to["dataset"], to["model"], to.get("metric"))
        if group := to.get("group"):
            name, value = group.split(": ")
            members = {task.id for task in run.datasets[to["dataset"]].tasks if value in task.slices[name]}
            self.episodes = [episode for episode in self.episodes if episode.task in members]

    def side(self, dataset, model, metric):
        results = {r.model: r for r in self.run.results if r.dataset == dataset}
        results |= {f"baseline/{r.model}": r for r in self.run.baselines if r.dataset == dataset}
        metrics = {m.name: m for m in self.run.datasets[dataset].metrics}
        return results[model].episodes, (
            self.corrected and metrics.get(f"{metric}_corrected")
        ) or metrics.get(metric)

    def expected(self):
        """The episodes, and the number that they make."""
        kind, _, detail = self.to.get("show", "").partition(":")
        if "versus" in self.to:
            return self.paired(kind)
        if kind in ("counted", "nonzero", "cause"):
            scores = [(e, s) for e in self.episodes if (s := e.scores[self.metric.name]).scored and s.total]
            amounts = [(e, s.causes.get(detail, 0) if detail else s.value) for e, s in scores]
            scale = 1 if self.metric.kind == "count" else 100 / sum(s.total for _, s in scores)
            return [e for e, n in amounts if n or kind == "counted"], scale * sum(n for _, n in amounts)
        if kind == "confusion":
            pair = tuple(detail.split(" → "))
            counts = [(e, self.breakdown(e).confusion.count(pair)) for e in self.episodes]
            return [e for e, n in counts if n], sum(n for _, n in counts)
        found = [episode for episode in self.episodes if self.is_a(kind, detail, episode)]
        return found, len(found)

    def breakdown(self, episode):
        return episode.view if self.corrected else episode.view.published

    def is_a(self, kind, detail, episode):
        if kind == "split":
            return len(set(episode.scores[self.metric.name].votes.values())) > 1
        if kind == "scored":
            return all(score.scored for score in episode.scores.values())
        primary = episode.scores.get("Gacc" if self.to["dataset"] == ROLLOUT else "ToolAcc")
        if primary and not primary.scored:
            return kind in ("", "undecided")
        failure = self.breakdown(episode).failure
        return {"failure": failure == detail, "passed": not failure, "undecided": False}.get(kind, True)

    def paired(self, kind):
        to = self.to
        other = self.side(to.get("vdataset", to["dataset"]), to["versus"], to.get("vmetric", to["metric"]))
        counted = [
            [(e, s) for e in episodes if (s := e.scores[metric.name]).scored and s.total]
            for episodes, metric in ((self.episodes, self.metric), other)
        ]

        def gap(tasks):
            sides = ([(s.value, s.total) for e, s in side if e.task in tasks] for side in counted)
            return stats.percent(next(sides)) - stats.percent(next(sides))

        tasks = set.intersection(*({e.task for e, _ in side} for side in counted))
        if kind != "paired":
            sign = {"ahead": 1, "behind": -1, "tied": 0}[kind]
            tasks = {task for task in tasks if (gap({task}) > 0) - (gap({task}) < 0) == sign}
        return [e for e, _ in counted[0] if e.task in tasks], gap(tasks) if kind == "paired" else len(tasks)


def test_every_number_opens_the_episodes_that_it_counts(medcta, serve, report):
    assert mixed_run(medcta, serve, "--repeats=2").status == 1  # the judges fail on one task
    compared = medcta("compare", "outputs/default", "--rules=corrected", "--format=csv").out
    run, page, links = open_run(newest_run()).load(), report(), []
    pages = [{"view": "leaderboard"}, {"view": "compare"}]
    for dataset, metrics in {STEP: ("ToolAcc", "SummAcc"), ROLLOUT: ("Cs", "ApiErrorRate")}.items():
        pages += [
            {"view": view, "dataset": dataset, "metric": m} for view in ("metrics", "slices") for m in metrics
        ]
        pages += [{"view": "failures", "dataset": dataset, "model": POOR}]
    for choices in pages:
        # The rules change nothing in most of the end-to-end numbers.
        for rules in ["published", "corrected"][
            : 1 + (choices.get("dataset") != ROLLOUT or "model" in choices)
        ]:
            visit(page, **choices, rules=rules, search="stale", task="stale")
            expect(page.locator("#rules .printed")).to_have_text(rules)
            links += page.evaluate(FOLLOW_LINKS, [f"{link['to']} {link['text']}" for link in links])

    kinds = Counter()
    for link in links:
        to = dict(parse_qsl(link["to"]))
        episodes, number = Stored(run, to).expected()
        assert sorted(map(tuple, link["listed"])) == sorted((e.task, e.repeat) for e in episodes), link
        assert float(link["text"]) == pytest.approx(number, abs=0.0051), link
        assert link["text"].lstrip("+") in link["said"] and link["rules"] == to.get("rules", "published"), (
            link
        )
        kinds[to.get("show", "all").partition(":")[0]] += 1
    assert kinds.keys() >= {
        *("all", "counted", "nonzero", "cause", "confusion", "failure", "passed", "scored"),
        *("split", "paired", "ahead", "tied"),
    }

    # The page works out comparisons and slices for itself, and must agree with the command.
    visit(page, view="compare", rules="corrected")
    shown = page.locator(".comparison tbody tr:not(.divider)").evaluate_all(
        "rows => rows.map((row) => [...row.cells].map((cell) => cell.textContent))"
    )
    for cells, row in zip(shown, csv.DictReader(io.StringIO(compared)), strict=True):
        verdict = row["verdict"] + "partly scored" * ("unscored" in row["cautions"])
        assert [*cells[:3], cells[-1]] == [row["metric"], row["score_a"], row["score_b"], verdict]
        ends = [float(end) for end in cells[4].split(" to ")]
        assert ends == pytest.approx([float(row["low"]), float(row["high"])], abs=0.056)
        assert float(cells[-2]) == pytest.approx(float(row["p_holm"]), abs=0.001)
    visit(page, view="slices", dataset=STEP, metric="ToolAcc")
    _, low, high = stats.share([(2, 4), (2, 4), (4, 4)])
    expect(page.locator(".heat tr", has_text="MRI").locator(".score + small").nth(1)).to_have_text(
        f"{low:.1f} to {high:.1f}"
    )
    visit(page, view="slices", dataset=ROLLOUT, metric="Cs")
    assert page.locator(".heat tr", has_text="CT").locator(".partial").count() == 2
    assert page.locator(".heat tr", has_text="MRI").locator(".partial").count() == 0

    # Each episode is in one class, though the judges left some half scored.
    visit(page, view="failures", dataset=ROLLOUT)
    *classes, total = map(int, page.locator(".bars tbody tr").nth(1).locator("td").all_inner_texts()[1:-1])
    assert sum(classes) == total == 10 and classes[-2] == 0

    # A baseline's one episode stands for every repeat.
    visit(page, view="tasks", model="baseline/reference", task="1", repeat="1")
    expect(page.locator(".detail h2")).to_contain_text("Task 1")


def test_the_address_the_rules_and_the_layout(medcta, serve, report, monkeypatch):
    mixed_run(medcta, serve)
    folder = newest_run() / packs.FOLDER
    assert not folder.exists()
    monkeypatch.setattr(packs, "MAX_INLINE", 5000)
    monkeypatch.setattr(packs, "PACK_SIZE", 500)
    folder.mkdir()
    (stale := folder / "pack-0123.js").write_text("")
    assert f"keep {packs.FOLDER}/" in medcta("run", newest_run(), "--mode=viz").out
    assert not stale.exists() and '"packs":{}' in (newest_run() / "report.html").read_text()
    page = report(packs.FOLDER)
    title, detail = page.locator(".detail h2"), page.locator(".detail")

    # Ticks and classes follow the rules, and a loss shows its cause and the key.
    visit(page, view="tasks", model=POOR, task="0")
    expect(detail.locator(".entry.bad .cause")).to_contain_text("the published parser cannot read")
    expect(detail.locator(".side .tag")).to_have_text("formatting")
    expect(detail.locator(".key")).to_contain_text("Must contain: “20 mg”")
    page.get_by_label("Rules").select_option("corrected")
    expect(detail.locator(".entry.good")).to_have_count(3)
    page.get_by_text("1. With the model").click()
    expect(detail.locator(".prompts .entry").first).to_contain_text("You answer clinical questions")

    # The address decides which task is open.
    visit(page, view="tasks", model=POOR, show="failed")
    page.locator(".list [data-task='2']").click()
    page.get_by_label("Model", exact=True).select_option(GOOD)
    expect(detail).to_contain_text("does not match the filters")
    assert title.inner_text() == "Task 2" and "task=2" in page.url
    for choice in ("task", "model", "dataset", "group", "show"):
        visit(page, view="tasks", **{choice: "unheard-of"})
        assert "“unheard-of”" in page.locator(".empty").inner_text() and title.count() == 0

    visit(page, view="tasks", model=POOR, versus=GOOD, show="differ")
    assert page.locator(".list b:first-of-type").all_inner_texts() == ["0", "1", "2"]
    assert [text.split("\n")[0] for text in detail.locator(".side h3").all_inner_texts()][1] == GOOD
    visit(page, view="tasks", search=f"{THINKING} chart_3")
    expect(page.locator(".count")).to_have_text("1 of 5 episodes")

    # Nothing is cut or off the page, on a laptop, on a phone, or across an A4 sheet.
    for width, media in ((1280, "screen"), (390, "screen"), (703, "print")):
        page.set_viewport_size({"width": width, "height": 700})
        page.emulate_media(media=media)
        for view in ("leaderboard", "metrics", "slices", "failures", "compare", "tasks"):
            visit(page, view=view, width=width)
            beyond = page.locator("td, nav button, select").evaluate_all(
                "all => all.filter((e) => e.getBoundingClientRect().right > innerWidth).length"
            )
            assert beyond == 0, (width, view)
        if width == 390:
            page.locator(".list [data-task='3']").click()
            expect(page.get_by_role("heading", name="Task 3")).to_be_in_viewport()

    # A page that was sent without its folder says so.
    for path in folder.iterdir():
        Path(packs.FOLDER, path.name).unlink()
    page.reload()
    expect(detail).to_contain_text(f"needs its folder {packs.FOLDER}")
    assert all("ERR_FILE_NOT_FOUND" in fault for fault in report.faults)
    report.faults.clear()
