import contextlib
import json
import shutil
import subprocess
from pathlib import Path

import PIL.Image
import pytest

import medcta
from medcta.report.tables import as_csv
from tests.support.rated import CASES, MODEL, REASON, RUBRIC
from tests.support.runs import start
from tests.support.servers import ChatServer


def script(body):
    prompt = json.dumps(body["messages"])
    if "response_format" in body:
        return json.dumps({"reason": REASON, "score": int("lupus" not in prompt), "answer": ""})
    return next(reply for question, _, reply in CASES.values() if question in prompt)


@pytest.fixture(scope="package")
def scored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rated")
    PIL.Image.new("RGB", (30, 20), "grey").save(folder / "scan.png")
    rows = [
        (name, question, answer, RUBRIC * (name == "sting"), "scan.png" * (name == "toe"))
        for name, (question, answer, _) in CASES.items()
    ]
    table = as_csv([("id", "question", "answer", "rubric", "image"), *rows])
    (folder / "cases.csv").write_text(table.replace("'+", "+"))
    with ChatServer(script) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("MEDCTA_CACHE", str(folder / "cache"))
        patch.delenv("OPENAI_API_KEY", raising=False)
        models = dict(
            model=f"openai/{MODEL}", base_url=server.url, judge="openai/j", judge_base_url=server.url
        )
        done = medcta.run("eval_questions", data=folder / "cases.csv", work_dir=folder, **models)
        assert done.complete
        yield done.path, server


@pytest.fixture
def run(scored):
    """A copy of a run on `CASES`, with no ratings."""
    return shutil.copytree(scored[0], Path("run").absolute())


@pytest.fixture
def review(run):
    """`review(flags...)` starts `medcta review` on the run, and gives the process with its `.link`."""
    with contextlib.ExitStack() as stack:

        def begin(*flags) -> subprocess.Popen:
            process = stack.enter_context(start("review", run, *flags))
            stack.callback(process.kill)
            process.link = next(line.strip() for line in process.stdout if "http://" in line)
            return process

        yield begin
