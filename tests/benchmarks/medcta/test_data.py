"""The three forms of the release, its download, and broken data."""

import json
import os
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from medcta.benchmarks.medcta.data import load_tasks
from medcta.benchmarks.medcta.published import REPOSITORY, REVISION
from medcta.errors import InputError
from medcta.store.hosts import read_hosts
from medcta.store.run import RunFolder
from tests.support.medcta_scripts import save_tasks, small_tasks
from tests.support.runs import newest_run, start, summary
from tests.support.servers import stand_in_hub


def dumped(path, **options):
    return [task.model_dump(**options) for task in load_tasks(Path(path))]


def save_parquet(path):
    rows = [
        {
            "id": name,
            "image": {"bytes": f"picture {name}".encode(), "path": "x.png"},
            "image_path": task["files"][0]["path"],
            "modality": "Chart",
            "tools_json": json.dumps(task["tools"]),
            "trajectory": json.dumps(task["dialogs"]),
            "gt_answer_json": json.dumps(task["gt_answer"]),
        }
        for name, task in small_tasks().items()
    ]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)


def test_the_real_tasks_are_the_same_in_every_form(reference_data):
    real = reference_data / "medcta_dataset"
    Path("hub/raw").mkdir(parents=True)
    Path("hub/raw/dataset.json").write_bytes((real / "dataset.json").read_bytes())
    Path("hub/data").symlink_to(real / "data")
    flat = dumped(real)
    assert flat == dumped(real / "data/train.parquet") == dumped("hub") == dumped("hub/raw/dataset.json")
    assert (len(flat), sum(len(task["reference"]) for task in flat)) == (107, 448)
    assert all(task["slices"].keys() == {"modality", "task_family"} for task in flat)


def test_embedded_images_are_unpacked_outside_the_dataset():
    save_parquet("only/train.parquet")
    save_tasks(small_tasks())
    task = load_tasks(Path("only"))[1]
    assert ((task.root / task.files[0]).read_bytes(), task.slices) == (b"picture 1", {"modality": ["Chart"]})
    assert os.listdir("only") == ["train.parquet"]  # noqa: PTH208
    assert dumped("only", exclude={"slices"}) == dumped("tasks", exclude={"slices"})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_gives_the_same_tasks(encoding):
    text = (
        json.dumps(save_tasks(small_tasks()), indent=1)
        .replace("image/", "image\\\\")
        .replace('"user"', '"User"')
    )
    Path("windows.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert dumped("windows.json") == dumped("tasks")


def test_toolmeta_fills_in_a_tool_that_is_only_named():
    tasks = save_tasks(small_tasks())
    save_tasks(
        {k: task | {"tools": [{"name": "OCR"}, {"name": "Calculator"}]} for k, task in tasks.items()}, "named"
    )
    Path("named/toolmeta.json").write_text(json.dumps({tool["name"]: tool for tool in tasks["0"]["tools"]}))
    assert dumped("named") == dumped("tasks")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda task: task.pop("gt_answer"), "gt_answer: is missing"),
        (lambda task: task.update(gt_answer="20 mg"), "gt_answer: should be"),
        (lambda task: task.update(gt_answer={"whitelist": ["20 mg"]}), "gt_answer: whitelist[0]"),
        (lambda task: task.update(gt_answer={"whitelist": [[" "]]}), "an empty alias"),
        (lambda task: task["gt_answer"].update(blacklst=[["x"]]), "blacklst"),
        (lambda task: task["dialogs"].pop(), "dialogs: should end with"),
        (lambda task: task["dialogs"].pop(0), "dialogs[0]"),
        (lambda task: task["dialogs"].pop(2), "dialogs[2]: should be the result"),
        (
            lambda task: task["dialogs"][1]["tool_calls"][0].pop("function"),
            "dialogs[1].tool_calls[0].function",
        ),
        (lambda task: task.update(tools=task["tools"][:1]), "calls Calculator"),
        (lambda task: task.update(tools=[{"name": "OCR"}]), "tools: OCR has no inputs"),
        (lambda task: task["files"][0].update(path="../../secret.png"), "files[0].path"),
        (lambda task: task["files"][0].update(path="/secret.png"), "files[0].path"),
    ],
)
def test_a_broken_task_is_refused_by_file_task_and_field(medcta, damage, message):
    tasks = json.loads(json.dumps(small_tasks()))
    damage(tasks["1"])
    save_tasks(tasks)
    done = medcta("run", "eval_medcta_step", "--model", "baseline/blind", "--data", "tasks")
    assert done.status == 2
    assert "tasks/dataset.json: task 1: " in done.err
    assert message in done.err


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", b'{"0": {}, "0": {}}', "'0' appears twice"),
        ("a.json", b'{"0": ', "not valid JSON"),
        ("a.json", b"[]", "should map"),
        ("a.json", '{"\u5242\u91cf\u662f\u591a\u5c11": 1}'.encode("gbk"), "save it as UTF-8"),
        ("a.json", b"[" * 100 + b"]" * 100, "levels deep"),
        ("a.json", b"[" * 100_000, "levels deep"),
        ("a.parquet", b"version https://git-lfs", "not a readable parquet"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_refused_with_the_cause(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_tasks(Path(name))


def test_a_file_past_the_size_limit_is_refused_unread():
    with Path("huge.json").open("wb") as file:
        file.truncate(2**30)
    with pytest.raises(InputError, match="the limit is 512 MB"):
        load_tasks(Path("huge.json"))


def test_the_pinned_revision_is_downloaded_on_request_and_when_no_data_is_given(tmp_path):
    save_parquet("train.parquet")
    files = {
        "raw/dataset.json": json.dumps(small_tasks()).encode(),
        "data/train.parquet": Path("train.parquet").read_bytes(),
        "image/chart_0.png": b"picture",
        "README.md": b"not needed",
    }

    def command(origin, *arguments):
        environment = os.environ | {
            "HF_ENDPOINT": origin,
            "HF_HOME": str(tmp_path / "hub"),
            "HF_HUB_CACHE": str(tmp_path / "hub"),
        }
        process = start(*arguments, env=environment)
        return *process.communicate(timeout=120), process.returncode

    with stand_in_hub(REPOSITORY, REVISION, files) as hub:
        _, err, status = command(f"{hub.origin}/nothing", "download", "medcta")
        assert (status, "--data" in err) == (2, True)
        out, err, status = command(hub.origin, "download", "medcta", "--to", "copy")
        assert (status, Path(out.strip()).resolve(), "Apache-2.0" in err) == (0, tmp_path / "copy", True)
        run = hub.origin, "run", "eval_medcta_step", "--model", "baseline/reference"
        assert "downloads nothing from Hugging Face" in command(*run, "--set", "allow_hosts=[]")[1]
        assert command(*run)[2] == 0
        assert read_hosts(RunFolder(newest_run())).sent == {hub.origin[7:]: ["download of data"]}
        assert command(*run, "--set", "allow_hosts=[]")[2] == 0
    assert Path("copy/image/chart_0.png").read_bytes() == b"picture"
    assert not Path("copy/README.md").exists()
    assert summary()["reference"]["medcta_step", "coverage"] == "3/3"
