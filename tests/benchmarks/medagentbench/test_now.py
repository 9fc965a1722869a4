"""A task's `now`: the agent is told it, and sees the chart as it stood then."""

import asyncio
import json
import shlex
import sys
from pathlib import Path

import pytest

from medcta.benchmarks.medagentbench.data import read_tasks
from medcta.benchmarks.medagentbench.environment import heading
from medcta.errors import InputError
from medcta.runners.dataset import task_hash
from medcta.training import open_dataset
from tests.support.fhir_scripts import StandIn, bundle, lab, write_config
from tests.support.medcta_scripts import endpoint
from tests.support.runs import newest_run, summary
from tests.support.servers import completion

ENTRY = {"id": "mine_1", "instruction": "What is the latest creatinine of patient S42?", "sol": [1.3]}


def read(**fields):
    return read_tasks([ENTRY | fields], "tasks.json")[0]


def test_the_agent_is_told_the_time_and_the_task_is_written_back_as_it_was():
    task = read(now="2020-03-01T09:30:00-05:00", context="Answer in mg/dL.")
    assert heading(task) == "Context: The time is 2020-03-01T09:30:00-05:00. Answer in mg/dL.\nRequest: "
    assert read_tasks([task.as_entry()], "again") == [task]
    assert task_hash(task) != task_hash(read(now="2020-03-02T09:30:00-05:00", context="Answer in mg/dL."))


def test_a_task_with_no_now_keeps_its_hash():
    assert task_hash(read()) == task_hash(read(now=None)) == "468e06f40ff634dd"


@pytest.mark.parametrize(
    "now", ["2020-03-01", "2020-03-01T09:30:00", "2020-02-30T09:30:00Z", "", "today", 1583055000, ["x"]]
)
def test_a_now_that_is_no_instant_is_refused(now):
    with pytest.raises(InputError, match=r"task mine_1: now: .* with its time zone"):
        read(now=now)


def test_a_published_kind_cannot_have_a_now():
    with pytest.raises(InputError, match="task task4_1: now: is for tasks of your own"):
        read(id="task4_1", now="2020-03-01T09:30:00Z")


SEARCH = "Observation?patient=S42&_sort=-date"
PROGRAM = f"""
import json, os, urllib.request
page = json.load(urllib.request.urlopen(os.environ["MEDCTA_FHIR_URL"] + "{SEARCH}&_now=2030&_at=2030"))
print([page["entry"][0]["resource"]["valueQuantity"]["value"]])
"""
FUNCTION = """
import json
def solve(task):
    page = json.loads(task.tools["search_Observation"](patient="S42", code="CREA", _sort="-date"))
    return [page["entry"][0]["resource"]["valueQuantity"]["value"]]
"""


@pytest.fixture
def tasks(isolated):
    """Two tasks on one chart. The latest result at each `now` is its year, and a later one is 2022."""
    labs = [lab(year, f"{year}-01-01T08:00:00Z", "CREA", "S42") for year in (2019, 2020, 2022)]
    records = [{"resourceType": "Patient", "id": "S42"}, {"resourceType": "Goal"}, *labs]
    Path("charts.ndjson").write_text("\n".join(map(json.dumps, records)))
    Path("graders.py").write_text(
        "def latest(task, attempt):\n"
        "    return attempt.chart['all'][0]['valueQuantity']['value'] == int(task['now'][:4])\n"
    )
    shared = ENTRY | {"eval_MRN": "S42", "grader": "graders.py:latest", "searches": {"all": SEARCH}}
    return [shared | {"id": f"mine_{y}", "now": f"{y}-06-01T00:00:00Z", "sol": y} for y in (2019, 2020)]


def reads_the_latest(body):
    """It plays the text protocol or native calls, and asks again after a failed read."""
    seen = body["messages"][-1]["content"]
    if '"entry"' not in seen:
        url = f"http://ehr.test/fhir/{SEARCH}"
        return calling("follow_link", url=url) if body.get("tools") else f"GET {url}"
    answer = [json.loads(seen[seen.index("{") :])["entry"][0]["resource"]["valueQuantity"]["value"]]
    return calling("finish", answers=answer) if body.get("tools") else f"FINISH({answer})"


def calling(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return completion(tool_calls=[{"id": "1", "type": "function", "function": function}])


def test_every_kind_of_agent_and_the_grader_see_the_chart_as_it_stood(medcta, serve, tasks):
    Path("program.py").write_text(PROGRAM)
    Path("my_function.py").write_text(FUNCTION)
    url, program = serve(reads_the_latest).url, {"command": f"{shlex.quote(sys.executable)} -S program.py"}
    agents = {"text": "text", "native": "functions", "program": program, "function": "my_function:solve"}
    models = [endpoint(name, url, agent=agent) for name, agent in agents.items()]
    run = medcta("run", write_config(tasks), f"--set=models={json.dumps(models)}", "--perturb=planted")
    assert run.status == 0 and run.err.count("is not understood: 1 Goal") == 1, run.err
    for name in agents:
        for dataset in ("medagentbench", "medagentbench+planted"):
            assert summary()[name][dataset, "SuccessRate_corrected"] == "100.00", (name, dataset)
    assert not any("2022-01-01" in file.read_text() for file in newest_run().rglob("*.json*"))


def test_a_training_episode_sees_the_chart_as_it_stood(tasks):
    async def reward(dataset, task):
        episode = await dataset.reset(task)
        while not episode.done:
            await episode.step(reads_the_latest({"messages": episode.messages}))
        return episode.reward

    async def rewards():
        async with open_dataset("eval_medagentbench", data="tasks.json") as dataset:
            return await asyncio.gather(*(reward(dataset, task) for task in dataset.tasks))

    Path("tasks.json").write_text(json.dumps(tasks))
    assert asyncio.run(rewards()) == [1, 1]


def test_a_users_own_server_is_refused_before_any_request(medcta, tasks):
    with StandIn(lambda _: bundle()) as server:
        run = medcta("run", write_config(tasks), "--fhir-api-base", server.base)
    assert run.status == 2 and "task mine_2019 has a now" in run.err and not server.requests
