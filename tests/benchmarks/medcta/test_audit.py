"""`medcta audit` on MedCTA's format."""

import json
from collections import Counter
from pathlib import Path

from tests.support.medcta_scripts import save_tasks, small_tasks


def findings(medcta, data, status=0):
    done = medcta("audit", data, "--json")
    assert done.status == status
    return json.loads(done.out)["audits"][0]["findings"]


def test_the_known_flaws_of_the_real_tasks_are_found(medcta, reference_data):
    found = findings(medcta, reference_data / "medcta_dataset")
    counts = Counter(finding["check"] for finding in found)
    assert [counts[check] for check in ("answer key", "missing argument", "stray path")] == [27, 6, 3]
    (leak,) = (finding["message"] for finding in found if "gives away the route" in finding["check"])
    assert "in 106 of 107 tasks" in leak and "in 98 they are in its order" in leak


def test_each_planted_flaw_is_found_and_a_broken_task_hides_no_other(medcta):
    tasks = small_tasks(6)
    tasks["0"]["gt_answer"]["whitelist"] = [["nothing like it"]]
    tasks["1"]["dialogs"][1]["tool_calls"][0]["function"]["arguments"] = {"image": "elsewhere.png"}
    tasks["2"]["dialogs"][3]["tool_calls"][0]["function"]["arguments"] = {"formula": "1 + 1"}
    del tasks["3"]["dialogs"]
    tasks["5"] = tasks["4"]
    save_tasks(tasks)
    assert {(f["task"], f["check"]) for f in findings(medcta, "tasks", 1) if f["task"]} == {
        ("0", "answer key"),
        ("1", "stray path"),
        ("2", "missing argument"),
        ("2", "unknown argument"),
        ("3", "cannot be loaded"),
        ("5", "duplicate"),
    }


def test_a_steps_second_call_may_name_a_tool_that_is_not_listed(medcta):
    tasks = small_tasks(2)
    tasks["0"]["dialogs"][1]["tool_calls"].append({"function": {"name": "Other", "arguments": {}}})
    save_tasks(tasks)
    assert ("0", "unlisted tool") in {(f["task"], f["check"]) for f in findings(medcta, "tasks")}


def test_a_missing_image_and_a_damaged_one_are_told_apart(medcta):
    save_tasks(small_tasks(2))
    Path("tasks/image").mkdir()
    Path("tasks/image/chart_0.png").write_text("not an image")
    found = {(f["task"], f["check"]) for f in findings(medcta, "tasks") if f["task"]}
    assert found == {("0", "unreadable file"), ("1", "missing file")}
    assert medcta("audit", "tasks", "--strict").status == 1


def test_every_sample_task_can_be_won(medcta):
    assert [finding for finding in findings(medcta, "sample") if finding["task"]] == []


def test_set_changes_a_key_of_the_audited_dataset(medcta):
    done = medcta("audit", "sample", "--set", "dataset.tool_meta=absent.json")
    assert done.status == 2 and "absent.json" in done.err
