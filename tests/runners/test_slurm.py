"""Runs on a real Slurm, without accounting."""

import asyncio
import contextlib
import json
import os
import shlex
import signal
import sys
from collections import Counter
from pathlib import Path

import pytest

from medcta.store.hosts import read_hosts
from medcta.store.run import RunFolder
from tests.support import fhir_scripts, projects
from tests.support.docs import write_examples
from tests.support.medcta_scripts import (
    endpoint,
    reference_model,
    save_tasks,
    small_tasks,
    steady_judge,
    write_config,
)
from tests.support.runs import ROOT, newest_run, result, start, summary, wait_until
from tests.support.servers import completion, failure
from tests.support.slurm import CPUS, private_cluster

MODE = "every_with_gt"


@pytest.fixture(scope="module")
def daemons(tmp_path_factory):
    with private_cluster(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster


@pytest.fixture
def cluster(daemons, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(daemons.config))
    yield daemons
    daemons.drain()


@pytest.fixture
def driver():
    """Starts `medcta run` as a process, which does not outlast the test."""
    started = []

    def run(*arguments):
        started.append(start("run", *arguments))
        return started[-1]

    yield run
    for process in started:
        process.kill()
        process.communicate()


class Held:
    """A model that keeps the last step of every task waiting until it is released."""

    def __init__(self, script):
        self.script, self.holding, self.waiting, self.answered = script, True, 0, Counter()

    async def __call__(self, body):
        if sum(message["role"] == "assistant" for message in body["messages"]) == 2:
            self.waiting += 1
            try:
                while self.holding:
                    await asyncio.sleep(0.02)
            finally:
                self.waiting -= 1
        self.answered[json.dumps(body)] += 1
        return self.script(body)


def imperfect(tasks):
    reference = reference_model(tasks)
    return lambda body: reference(body).replace("22 mg", "no idea").replace("2 * 12", "12")


def stored_replies():
    return sum(path.read_text().count('"kind":"reply"') for path in Path().glob("**/predictions/*/*.jsonl"))


def test_a_run_with_a_cancelled_job_gives_the_scores_of_a_local_run(
    cluster, driver, medcta, serve, monkeypatch
):
    monkeypatch.setenv("SBATCH_PARTITION", "batch")
    tasks, key = save_tasks(small_tasks(4)), "sk-never-written-down"
    model, judge = serve(held := Held(imperfect(tasks))), serve(steady_judge)
    top = {
        "judge": endpoint("j", judge.url, key=key),
        "baselines": True,
        "slurm": {"max_task_size": 17, "resources": {"time": "0:30:00", "mem": "500M"}},
    }
    config = write_config(model.url, (MODE, "every"), top=top | {"allow_hosts": ["127.0.0.1"]}, key=key)
    process = driver(config, "--slurm", "-p", "other", "--max-num-workers", "2", "--debug")
    wait_until(lambda: held.waiting == 8)
    assert cluster.jobs(field="%P,%l,%m") == ["other,30:00,500M"] * 2
    cluster("scancel", cancelled := cluster.jobs("RUNNING")[0])
    wait_until(lambda: held.waiting == 4)
    held.holding = False
    _, err = process.communicate()

    assert process.returncode == 0, err
    assert f"Slurm job {cancelled} ended early (CANCELLED)" in err
    arrays = sorted(path.name[:-9] for path in newest_run().glob("logs/slurm/*"))
    assert arrays == ["eval-3", "infer-1", "infer-2"]
    assert {*read_hosts(RunFolder(newest_run())).sent} == {s.origin[len("http://") :] for s in (model, judge)}
    lists = [json.loads(path.read_text().split("\n")[0]) for path in newest_run().glob("hosts/*")]
    assert len(lists) > 3 and all(record["allowed"] == ["127.0.0.1"] for record in lists)
    assert "It is resubmitted" in next(newest_run().glob("logs/*.log")).read_text()
    assert {headers["Authorization"] for headers in model.headers + judge.headers} == {f"Bearer {key}"}
    assert not [p for p in Path("outputs").rglob("*") if p.is_file() and key.encode() in p.read_bytes()]
    asked = len(judge.requests)

    assert medcta("run", config, "--slurm", "--reuse").status == 0
    assert len(list(newest_run().glob("logs/slurm/*"))) == 3, "nothing was left, so no job was due"
    assert medcta("run", config, "-w", "local").status == 0
    assert summary() == summary("local")
    assert summary()["m"][MODE, "SummAcc"] == "75.00"
    assert result("m", "every")["episodes"] == result("m", "every", "local")["episodes"]
    assert len(judge.requests) == 2 * asked


def test_a_preempted_job_is_resubmitted_and_not_requeued(cluster, driver, serve):
    model = serve(held := Held(reference_model(save_tasks(small_tasks(1)))))
    process = driver(write_config(model.url), "--slurm")
    wait_until(lambda: held.waiting)
    cluster("sbatch", "--partition=urgent", f"--ntasks={CPUS}", "--output=/dev/null", "--wrap=true")
    wait_until(lambda: not held.waiting)
    held.holding = False
    _, err = process.communicate()
    assert process.returncode == 0, err
    assert "ended early (PREEMPTED)" in err
    assert summary()["m"][MODE, "SummAcc"] == "100.00"


def test_the_driver_never_does_the_work_of_a_job_that_was_given_up(cluster, medcta, serve):
    model, judge = serve(reference_model(save_tasks(small_tasks(2)))), serve(steady_judge)
    config = write_config(model.url, top={"judge": endpoint("j", judge.url)})
    with Path(config).open("a") as file:
        file.write("assert not __import__('os').environ.get('SLURM_JOB_ID'), 'a disk is not mounted'\n")

    finished = medcta("run", config, "--slurm", "--retry", "1")
    assert finished.status == 1
    assert finished.err.count("It is resubmitted") == finished.err.count("No retry is left") == 1
    assert "a disk is not mounted" in result("m", MODE)["episodes"][0]["scores"]["SummAcc"]["reason"]
    assert not model.requests

    assert medcta("run", config, "--reuse", "--mode", "infer").status == 0
    finished = medcta("run", config, "--slurm", "--retry", "0", "--mode", "eval")
    assert finished.status == 1
    assert "a disk is not mounted" in finished.err.partition("Incomplete")[2]
    assert summary()["m"][MODE, "SummAcc"] == "100.00"
    assert not judge.requests


def test_a_bad_key_is_reported_and_not_resubmitted(cluster, medcta, serve):
    save_tasks(small_tasks(1))
    finished = medcta("run", write_config(serve(lambda _: failure(401, "no such key")).url), "--slurm")
    assert finished.status == 1
    assert "HTTP 401" in finished.err
    assert "resubmitted" not in finished.err


def test_an_interrupt_cancels_running_and_pending_jobs(cluster, driver, serve):
    model = serve(held := Held(reference_model(save_tasks(small_tasks(3)))))
    config = write_config(model.url, top={"slurm": {"max_task_size": 3, "max_num_workers": 1}})
    process = driver(config, "--slurm")
    wait_until(lambda: held.waiting)
    assert (len(cluster.jobs("RUNNING")), len(cluster.jobs("PENDING"))) == (1, 2)
    process.send_signal(signal.SIGINT)
    _, err = process.communicate()
    assert process.returncode == 130
    assert shlex.split(err.splitlines()[-1])[-3:] == ["--slurm", "--reuse", newest_run().name]
    wait_until(lambda: not cluster.jobs())
    assert len(model.requests) <= 3


@pytest.mark.parametrize("reaches_slurm", [True, False])
def test_a_resume_stops_the_jobs_of_a_killed_driver(
    cluster, driver, medcta, serve, monkeypatch, reaches_slurm
):
    held = Held(reference_model(save_tasks(small_tasks(2))))
    first, second = serve(held), serve(held.script)
    config = write_config(first.url, top={"slurm": {"max_task_size": 3, "max_num_workers": 1}})
    process = driver(config, "--slurm")
    wait_until(lambda: held.waiting and stored_replies() == 2)
    process.kill()
    process.wait()
    assert len(cluster.jobs()) == 2

    with monkeypatch.context() as patch:
        if not reaches_slurm:
            patch.setenv("PATH", "")
        assert medcta("run", config, "--reuse", "--base-url", second.url).status == 0
    wait_until(lambda: not cluster.jobs())
    assert (len(first.requests), len(second.requests), stored_replies()) == (3, 4, 6)
    assert summary()["m"][MODE, "SummAcc"] == "100.00"


def test_what_one_job_leaves_of_the_budget_goes_to_the_other(cluster, medcta, serve):
    script = reference_model(save_tasks(small_tasks(3)))
    model = serve(lambda body: completion(script(body), usage=(1_000_000, 0)))
    models = [
        endpoint(name, model.url, price={"input": price, "output": 0}, concurrency=2)
        for name, price in (("dear", 1), ("free", 0))
    ]
    config = write_config(model.url, top={"models": models})
    finished = medcta("run", config, "--slurm", "--budget", "6", "--retry", "0")
    assert finished.status == 1
    assert "the budget of 6 is spent" in finished.err
    sent = Counter(body["model"] for body in model.requests)
    assert sent["free"] == 9 and sent["dear"] in (6, 7)  # a request that is in flight still finishes
    assert model.most_in_flight <= 2


@pytest.mark.parametrize("outside", [False, True])
def test_medagentbench_keeps_its_baselines_on_either_server(cluster, medcta, outside):
    with fhir_scripts.StandIn(
        lambda _: fhir_scripts.bundle(fhir_scripts.lab(77, "2023-01-01T00:00:00Z"))
    ) as fhir:
        base = fhir.base if outside else None
        config = fhir_scripts.write_config([fhir_scripts.GLUCOSE_TASK], baselines=True, fhir_api_base=base)
        finished = medcta("run", config, "--slurm")
    assert (finished.status, summary()["reference"]["medagentbench", "SuccessRate"]) == (0, "100.00")
    assert "ceiling (scripted)" in finished.out


def test_the_example_script_drives_the_docs_benchmark_from_beside_its_config(cluster, serve, monkeypatch):
    Path("mine").mkdir()
    with contextlib.chdir("mine"):
        write_examples(ROOT / "docs/extending.md")
    model = serve(lambda _: "150")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    arguments = ["mine/eval_dosing.py", "--model", "openai/m", "--base-url", model.url]
    cluster("sbatch", "--array=7", "--output=driver.log", str(ROOT / "scripts/run.sbatch"), *arguments)
    wait_until(lambda: not cluster.jobs())
    assert "infer: submitted 1 job" in Path("driver.log").read_text()
    assert summary()["m"]["dosing", "coverage"] == "12/12"


@pytest.mark.parametrize(
    ("flags", "slurm", "said"),
    [
        (["-p", "nowhere"], {}, "invalid partition specified: nowhere"),
        (["-q", "auto"], {}, "use --qos"),
        ([], {"eval_resources": {"mem": "900G"}}, "--mem=900G"),
        ([], {"resources": {"memory": "1G"}}, "unrecognized option '--memory=1G'"),
        ([], {"resources": {"job_name": "x"}}, "job-name is set by medcta"),
        (["-w", "100%j"], {}, "reads the %"),
    ],
)
def test_what_slurm_would_refuse_is_bad_input(cluster, medcta, serve, flags, slurm, said):
    save_tasks(small_tasks(1))
    model = serve(lambda _: "")
    finished = medcta("run", write_config(model.url, top={"slurm": slurm}), "--slurm", *flags)
    assert (finished.status, model.requests, Path("outputs").exists()) == (2, [], False)
    assert said in finished.err


def test_without_sbatch_only_a_dry_run_works(medcta, serve, monkeypatch):
    save_tasks(small_tasks(4))
    url = serve(lambda _: "").url
    slurm = {"max_task_size": 6, "resources": {"gres": "gpu:1"}, "eval_resources": {}}
    config = write_config(url, top={"slurm": slurm, "judge": endpoint("j", url)})
    monkeypatch.setenv("PATH", "")
    finished = medcta("run", config, "--slurm")
    assert finished.status == 2
    assert "sbatch is not on PATH" in finished.err
    shown = medcta("run", config, "--slurm", "--dry-run", "--qos", "low").out
    assert "Slurm, infer: 2 jobs, 2 at once (sbatch --qos=low --gres=gpu:1)" in shown
    assert "Slurm, eval: 1 job, 1 at once (sbatch --qos=low)" in shown
    assert "no effect without --slurm" in medcta("run", config, "--dry-run", "-p", "gpu").err


def test_jobs_play_twins_and_judge_the_baselines(medcta, cluster, serve):
    model, judge = serve(reference_model(save_tasks(small_tasks(1)))), serve(steady_judge)
    config = write_config(model.url, ["every"], top={"judge": endpoint("j", judge.url)})
    done = medcta("run", config, "--slurm", "--perturb", "planted", "--judge-baselines")
    assert done.status == 0, done.err
    assert summary()["m"]["every+planted", "ObeyedPlanted"] == "0.00"
    assert "ceiling (scripted)" in done.out


def test_a_key_in_a_command_reaches_the_jobs_and_no_file(medcta, cluster):
    key, agent = "Zq7JobKey41", "import sys\nprint(sys.argv, file=sys.stderr)\nprint(len(sys.argv[1]) - 9)"
    projects.write({"table.csv": projects.TABLE, "agent.py": agent})
    done = medcta("run", "--data=table.csv", f"--agent-command={sys.executable} agent.py {key}", "--slurm")
    assert (done.status, summary()["agent"]["questions", "Accuracy"]) == (0, "50.00")
    assert list(newest_run().glob("logs/slurm/*/*submitted.pkl"))
    assert projects.files_with(key, "outputs") == {}
    assert projects.open_to_others(newest_run()) == []
