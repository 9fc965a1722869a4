"""The examples, in their real frameworks. These have an environment of their own, without medcta."""

import json
import os
from pathlib import Path

import pytest

from tests.benchmarks.medrbench import scripted
from tests.support.forking import preloaded
from tests.support.medcta_scripts import endpoint, save_tasks, small_tasks
from tests.support.runs import ROOT, result, summary
from tests.support.tool_calling_models import (
    ToolCallingModel,
    medagentbench_plan,
    medcta_plan,
    medrbench_plan,
)

PYTHON = (
    os.environ.get("MEDCTA_FRAMEWORKS_PYTHON") and Path(os.environ["MEDCTA_FRAMEWORKS_PYTHON"]).absolute()
)
EXAMPLES = [ROOT / f"examples/{name}_agent.py" for name in ("openai_agents", "pydantic_ai", "smolagents")]
IMPORTED_LATE = {
    "openai_agents_agent": ["openai.resources"],
    "pydantic_ai_agent": ["openai.resources", "pydantic_ai.models.openai", "pydantic_ai.providers.openai"],
    "smolagents_agent": ["openai.resources"],
}
each_example = pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
needs_frameworks = pytest.mark.skipif(
    not PYTHON, reason="MEDCTA_FRAMEWORKS_PYTHON is not set, as scripts/test.sh sets it"
)
MEDRBENCH = dict(type="medcta.benchmarks.medrbench.MedRBench", path="sample", search="off", limit=1)


def run(medcta, command, model, **variables):
    variables["models"] = [model | {"agent": {"command": command}}]
    Path("config.py").write_text("".join(f"{name} = {value!r}\n" for name, value in variables.items()))
    finished = medcta("run", "config.py")
    assert finished.status == 0, finished.err


@each_example
def test_an_example_is_short_and_does_not_import_medcta(example):
    assert len(example.read_text().splitlines()) < 30
    assert "medcta" not in example.read_text()


@pytest.mark.slow
@needs_frameworks
@each_example
def test_an_example_plays_all_three_benchmarks(medcta, serve, example):
    tasks = save_tasks(small_tasks(1))
    plans = {
        "ehr": ToolCallingModel(medagentbench_plan),
        "e2e": ToolCallingModel(medcta_plan(tasks)),
        "dialogue": ToolCallingModel(medrbench_plan),
    }

    def script(body):
        text = json.dumps(body)
        return plans["ehr" if "follow_link" in text else "e2e" if "chart_0" in text else "dialogue"](body)

    model, judge = serve(script), serve(judged)
    datasets = [
        dict(type="medcta.benchmarks.medagentbench.MedAgentBench", abbr="ehr", limit=10),
        dict(
            type="medcta.benchmarks.medcta.MedCTA",
            abbr="e2e",
            mode="every",
            path="tasks",
            tool_server="replay",
        ),
        dict(MEDRBENCH, abbr="dialogue", mode="free_turn"),
    ]
    with preloaded(PYTHON, example, *IMPORTED_LATE[example.stem]) as command:
        run(medcta, command, endpoint("m", model.url), judge=endpoint("j", judge.url), datasets=datasets)

    scores = summary()["m"]
    assert (scores["ehr", "SuccessRate_corrected"], len(result("m", "ehr")["slices"]["kind"])) == (
        "100.00",
        10,
    )
    assert (scores["e2e", "AnsAcc"], float(scores["e2e", "tool_call"])) == ("100.00", 2)
    assert result("m", "dialogue")["usage"]["keeper"]["requests"] == 1
    assert any("The keeper said: RESULTS OF" in json.dumps(body) for body in judge.requests)
    for name, plan in plans.items():
        usage = result("m", name)["usage"]["model"]
        assert [usage["input_tokens"], usage["output_tokens"]] == plan.tokens


def judged(body):
    return '{"reason": "scripted", "score": 1}' if "chart 0" in json.dumps(body) else scripted.judge(body)


@pytest.mark.slow
@needs_frameworks
def test_an_example_runs_with_a_real_local_model(medcta):
    local = dict(
        type="medcta.llms.Local", abbr="m", path="HuggingFaceTB/SmolLM2-135M-Instruct", max_tokens=20
    )
    run(
        medcta,
        [str(PYTHON), str(EXAMPLES[1])],
        local,
        datasets=[dict(MEDRBENCH, abbr="oracle", mode="oracle")],
    )
    played = result("m", "oracle")
    assert played["usage"]["model"]["output_tokens"] > 0
    assert played["episodes"][0]["view"]["answer"]
