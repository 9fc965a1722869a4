"""A run that release 1.0.0 stored. Never make it again: a change that breaks it needs a migration."""

import shutil
from pathlib import Path

import pytest

from medcta import load_run
from tests.support.runs import newest_run, summary


@pytest.fixture
def stored():
    shutil.copytree(Path(__file__).with_name("format_1"), ".", dirs_exist_ok=True)
    return {key: cell for key, cell in summary(".")["scripted"].items() if key[1] != "labels"}


def test_it_opens_and_reports_the_same(medcta, stored):
    assert medcta("run", "config.py", "--mode", "viz", "--reuse").status == 1
    assert stored.items() <= summary(".")["scripted"].items()
    assert (newest_run(".") / "report.html").exists()
    assert set(load_run(".").dataset) == {"step", "e2e", "ehr", "one_turn"}


def test_it_resumes_and_pays_only_for_what_it_lacks(medcta, serve, stored):
    model, judge = serve(lambda _: "Final Answer: unsure"), serve(lambda _: '{"reason": "", "score": 0}')
    command = ["run", "config.py", "--reuse", "--base-url", model.url, "--judge-base-url", judge.url]
    assert medcta(*command, "--mode", "eval").status == 1
    assert stored.items() <= summary(".")["scripted"].items()
    assert model.requests == judge.requests == []

    assert medcta(*command).status == 0
    assert (len(model.requests), len(judge.requests)) == (1, 5)
    assert summary(".")["scripted"]["e2e", "tool_call"] == "2"
