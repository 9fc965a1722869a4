"""The docs' examples run, and their links and flags exist."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import jinja2.meta
import pytest

from medcta.config.flags import Flags
from medcta.config.load import load_config
from medcta.config.source import read_config
from medcta.llms.spec import ModelSpec
from tests.support.docs import PAGES, write_examples
from tests.support.runs import ROOT, newest_run, result, summary
from tests.support.servers import completion

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture(autouse=True)
def forget_examples(tmp_path):
    yield
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(vars(module).get("__file__") if module else ""):
            del sys.modules[name]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python\n# " in page.read_text()], ids=lambda page: page.name
)
def test_example_configs_load(page):
    for name, code in write_examples(page).items():
        if name.endswith(".py"):
            compile(code, name, "exec")
        if re.search(r"^(datasets|assignments)\b", code, re.M):
            assert load_config(Flags(name)).datasets


def prose(page):
    """The page's text without its code blocks."""
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.S | re.M)


def anchors(page):
    """The anchors that GitHub gives the page's headings, such as `a-config` for "## A config"."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(link, page):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


@each_page
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)", prose(page))
    assert [link for link in links if not leads_somewhere(link, page)] == []


def test_the_pages_that_the_code_names_exist():
    sources = [path for folder in ("medcta", "configs", "examples") for path in (ROOT / folder).rglob("*.py")]
    links = {
        link for path in sources for link in re.findall(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", path.read_text())
    }
    assert links
    assert [link for link in links if not leads_somewhere(link, ROOT / "README.md")] == []


@each_page
def test_commands_have_the_flags_that_they_are_shown_with(medcta, page):
    blocks = "\n".join(re.findall(r"```(?:bash|sh)\n(.*?)```", page.read_text(), re.S)).replace("\\\n", " ")
    for line in re.findall(r"^(?:\S*/)?medcta (.+)", blocks, re.M):
        words = shlex.split(line, comments=True)
        shown = medcta(*words[: 2 if words[0] in ("tools", "fhir") else 1], "--help").out
        assert [word for word in words if word.startswith("--") and word.partition("=")[0] not in shown] == []


def test_the_contents_list_every_page_and_the_readme_links_to_each_start():
    contents = (ROOT / "docs/README.md").read_text()
    pages = {page.name for page in (ROOT / "docs").glob("*.md")} - {"README.md"}
    assert sorted(re.findall(r"\]\((.+?)\)", contents)) == sorted(pages)
    starts = re.findall(r"^Start with .*?\]\((.+?)\)", contents, re.M)
    readme = (ROOT / "README.md").read_text()
    assert len(starts) == 5
    assert [name for name in (*starts, "README.md") if f"(docs/{name})" not in readme] == []


def test_the_tutorial_runs_as_written(medcta):
    blocks = re.findall(r"```bash\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)
    for line in re.findall(r"^medcta (.+)", "".join(blocks), re.M):
        done = medcta(*shlex.split(line, comments=True))
        assert done.status == 0, done.err
    assert all(name in Path("table.tex").read_text() for name in ("reference", "blind", "listed"))
    assert Path("scores.pdf").read_bytes().startswith(b"%PDF")


def test_the_python_example_runs(capsys):
    write_examples(ROOT / "docs/python.md")
    runpy.run_path("from_python.py")
    assert re.search(r"blind +5\nlisted +5", capsys.readouterr().out)


def test_each_prompt_is_listed_with_its_variables():
    rows = (ROOT / "docs/prompts.md").read_text().splitlines()
    fixed = ("assets", "environments")  # no key replaces these
    for path in (p for p in (ROOT / "medcta").rglob("*.jinja") if not set(fixed) & set(p.parts)):
        (row,) = (row for row in rows if f"(../{path.relative_to(ROOT)})" in row)
        variables = jinja2.meta.find_undeclared_variables(jinja2.Environment().parse(path.read_text()))
        assert set(re.findall(r"`(\w+)`", row.split("|")[-2])) == variables, path


def test_the_analysis_example_agrees_with_the_summary(medcta, capsys):
    write_examples(ROOT / "docs/results.md")
    medcta("run", "eval_medcta_step", "--model", "baseline/listed", "--data", "sample")
    runpy.run_path("analyse.py")
    printed = re.findall(r"listed +([\d.]+)", capsys.readouterr().out)
    assert [f"{float(score):.2f}" for score in printed] == [summary()["listed"]["medcta_step", "ToolAcc"]] * 2


def test_the_shipped_model_entries_load():
    for path in (ROOT / "configs/models").glob("*.py"):
        assert [ModelSpec.model_validate(entry).is_live for entry in read_config(path).values()].count(
            True
        ) > 1


def test_a_users_model_and_agent_plug_in(medcta):
    write_examples(ROOT / "docs/extending.md")
    assert medcta("run", "eval_mine.py", "--limit", "2").status == 0
    played = result("constant", "medcta_step")
    steps = sum(episode["scores"]["InstAcc"]["total"] for episode in played["episodes"])
    assert (played["usage"]["model"]["requests"], played["metrics"]["InstAcc"]) == (2 * steps, 200 / steps)


def test_a_users_benchmark_gets_resume_intervals_and_a_report(medcta, serve):
    write_examples(ROOT / "docs/extending.md")
    order = {"id": "1", "function": {"name": "order", "arguments": '{"mg": 300}'}}
    server = serve(
        lambda body: "Done." if len(body["messages"]) > 2 else completion(tool_calls=[order], usage=None)
    )
    command = ["run", "eval_dosing.py", "--model", "openai/m", "--base-url", server.url]
    medcta(*command, "--limit", "5")
    done = medcta(*command, "--reuse")
    scores = [summary()["m"]["dosing", name] for name in ("RightOrder", "Overdose")]
    assert (done.status, len(server.requests), scores) == (0, 24, ["8.33", "16.67"])
    assert re.search(r"8\.33 \W?\d\.\d+\W+\d\d\.\d", done.out)
    assert Path(newest_run(), "report.html").read_text().startswith("<!doctype html>")
