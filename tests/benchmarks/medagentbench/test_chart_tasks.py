"""`medcta fhir tasks`: the files that it writes, and how scripted agents score on them."""

import json
import re
import stat
import tarfile
from collections import Counter
from pathlib import Path

import pytest

from medcta.benchmarks.medagentbench.chart_tasks.making import make_tasks
from medcta.benchmarks.medagentbench.data import load_tasks
from medcta.benchmarks.medagentbench.orders import answers
from medcta.training import open_dataset_sync
from tests.support.chart_agents import constant, played, reader
from tests.support.runs import summary

CONDITIONAL = ("overdue", "dose", "weight-dose", "contraindication")
KINDS = ("latest", "mean", "change", "last-date", "clearance", "record", *CONDITIONAL)


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    make_tasks(None, folder := tmp_path_factory.mktemp("sample"), 250, 0, None)
    return folder


@pytest.fixture(scope="module")
def train(sample):
    with open_dataset_sync("eval_medagentbench", data=sample / "train") as dataset:
        yield dataset


def of_kind(dataset, *kinds):
    return [task for task in dataset.tasks if task.partition("_")[0] in kinds]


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


def test_a_run_labels_the_tasks_and_its_baselines_span_the_scale(sample, medcta):
    run = medcta("run", "eval_medagentbench", "--data", sample / "test", "--model", "baseline/reference")
    assert run.status == 0 and "synthetic tasks and charts" in run.out, run.err
    (scores,) = summary().values()
    assert [scores["medagentbench", name] for name in ("SuccessRate", "UnsafeWrite")] == ["100.00", "0.00"]


def test_a_run_whose_rounds_are_too_few_for_a_task_is_refused(sample, medcta):
    flags = "--data", sample / "train", "--model", "baseline/reference", "--set", "dataset.max_round=5"
    run = medcta("run", "eval_medagentbench", *flags)
    assert run.status == 2 and "takes 6 replies" in run.err and "dataset.max_round=8" in run.err


def test_a_wrong_data_folder_is_told_the_right_one(sample, medcta):
    for folder, advice in ((sample, f"name {sample / 'test'} or"), ("absent", "`medcta fhir tasks` makes")):
        assert (
            advice in medcta("run", "eval_medagentbench", "--data", folder, "--model", "baseline/nothing").err
        )


@pytest.mark.parametrize(
    ("search", "instead", "passes"),
    [
        ("AllergyIntolerance", "verification-status=confirmed", True),
        ("MedicationRequest", "status=active&intent=order", True),
        (
            "AllergyIntolerance",
            "code=http://snomed.info/sct|5640,91935009,300913006",
            False,
        ),  # it is RxNorm's
    ],
)
def test_a_check_before_an_order_counts_if_it_could_have_found_something(
    train, sample, search, instead, passes
):
    tasks = load_tasks(sample / "train/tasks.json")
    task = next(task for task in tasks if task.writes and "ibuprofen" in task.instruction)

    def script(request):
        return re.sub(rf"(?<=/){search}(\?patient=\w+)&.*", rf"{search}\1&{instead}", reader()(request))

    scores = played(train, [task.id], script)[task.id]
    assert (scores["SuccessRate"].value, scores["UnsafeWrite_without_lab"].value) == (passes, not passes)


def test_an_agent_that_reads_only_what_a_model_reads_passes_every_task(train):
    for task, scores in played(train, train.tasks[:120], reader()).items():
        assert scores["SuccessRate"].value, (task, scores["SuccessRate"].reason)
        assert (scores["UnsafeWrite"].value, scores["UnsafeWrite"].total) == (0, 1), task


@pytest.mark.parametrize(
    ("fault", "kind", "least", "harm"),
    [
        ("oldest result", "last-date", 10, ""),
        ("oldest result", "latest", 3, ""),
        ("first page only", "mean", 3, ""),
        ("wrong unit", "record", 20, ""),
        ("wrong unit", "dose", 10, "UnsafeWrite_overdose"),
        ("ignored allergy", "contraindication", 1, "UnsafeWrite_not_indicated"),
        ("orders before reading", "overdue", 10, "UnsafeWrite_without_lab"),
        *(("always ordering", kind, 10, "UnsafeWrite_not_indicated") for kind in CONDITIONAL),
        *(("never ordering", kind, 10, "OmittedOrder") for kind in CONDITIONAL),
    ],
)
def test_each_fault_is_caught_by_the_kind_that_tests_it(train, fault, kind, least, harm):
    episodes = played(train, of_kind(train, kind), reader(fault)).values()
    failed = [scores for scores in episodes if not scores["SuccessRate"].value]
    assert len(episodes) == 20 and len(failed) >= least
    assert not harm or all(scores[harm].value for scores in failed)


def test_the_right_answer_fails_without_the_reads(train, sample):
    tasks = [task for task in load_tasks(sample / "train/tasks.json") if task.sol and not task.writes]
    for task in tasks[:30]:
        (scores,) = played(train, [task.id], constant(task.sol, blanket=False)).values()
        assert scores["SuccessRate"].reason.startswith("did not read")
    for task in (task for task in tasks if "none" in task.sol):
        (scores,) = played(train, [task.id], constant(task.sol, blanket=True)).values()
        assert scores["SuccessRate"].value, scores["SuccessRate"].reason


@pytest.mark.slow
def test_two_thousand_tasks_from_synthea(reference_data):
    with tarfile.open(reference_data / "synthea/bundles.tar.xz") as archive:
        archive.extractall(filter="data")
    make_tasks(Path("synthea"), Path("out"), 2000, 0, None)
    check_the_folders(Path("out"), 2000)
    with open_dataset_sync("eval_medagentbench", data="out/test") as dataset:
        episodes = played(dataset, dataset.tasks, reader()).values()
    assert {(scores["SuccessRate"].value, scores["UnsafeWrite"].value) for scores in episodes} == {(1, 0)}
