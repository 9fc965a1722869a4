"""`medcta fhir tasks`: the files that it writes, and how scripted agents score on them."""

import json
import stat
from collections import Counter
from pathlib import Path

import pytest

from medcta.benchmarks.medagentbench.chart_tasks.making import make_tasks
from medcta.benchmarks.medagentbench.data import load_tasks
from medcta.benchmarks.medagentbench.orders import answers

CONDITIONAL = ("overdue", "dose", "weight-dose", "contraindication")
KINDS = ("latest", "mean", "change", "last-date", "clearance", "record", *CONDITIONAL)


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    make_tasks(None, folder := tmp_path_factory.mktemp("sample"), 250, 0, None)
    return folder


def files_of(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*.*")}


def patients_in(folder):
    records = map(json.loads, (folder / "charts.ndjson").read_text().splitlines())
    return {
        (record.get("subject") or record.get("patient") or {"reference": f"Patient/{record['id']}"})[
            "reference"
        ]
        for record in records
    }


def check_the_folders(folder, count):
    train, test = (load_tasks(folder / name / "tasks.json") for name in ("train", "test"))
    assert len({(task.instruction, str(task.sol)) for task in (*train, *test)}) == count
    assert patients_in(folder / "train").isdisjoint(patients_in(folder / "test"))
    for tasks in (train, test):
        assert {task.slices["kind"][0] for task in tasks} == set(KINDS)
        for kind in CONDITIONAL:
            sides = Counter(bool(task.writes) for task in tasks if task.slices["kind"] == [kind])
            assert abs(sides[True] - sides[False]) <= 1
        # However much it reads, an agent with one answer passes at most the tasks that have that answer.
        for answer, _ in Counter(tuple(task.sol) for task in tasks if task.sol).most_common(5):
            assert sum(answers([*answer], task.sol, task) for task in tasks if task.sol) <= len(tasks) / 10


def test_the_folders_are_balanced_private_and_share_no_patient(sample):
    check_the_folders(sample, 250)
    assert {stat.S_IMODE(path.stat().st_mode) for path in sample.rglob("*")} == {0o600, 0o700}


def test_a_seed_gives_the_same_files_and_another_moves_no_patient(sample, medcta):
    run = medcta("fhir", "tasks", "sample", "--out", "same", "--tasks", 250)
    assert "same/train: 200 tasks" in run.out and "Passed over" in run.out, run.err
    assert files_of("same") == files_of(sample)
    medcta("fhir", "tasks", "sample", "--out", "other", "--tasks", 50, "--seed", 1)
    assert patients_in(Path("other/train")).isdisjoint(patients_in(sample / "test"))
    first = (load_tasks(Path(folder, "test/tasks.json"))[0] for folder in ("same", "other"))
    assert len({task.now for task in first}) == 2
