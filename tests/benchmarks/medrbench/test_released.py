"""Scoring reply files without inference."""

import json
from pathlib import Path
from statistics import fmean

import pytest

from medcta.benchmarks.medrbench.cases import load_cases
from medcta.benchmarks.medrbench.released import import_replies
from tests.benchmarks.medrbench import scripted
from tests.benchmarks.medrbench.scripted import SAMPLE, read_cases, write_config
from tests.support.runs import result, summary

SINGLE = {"content": "### Resoning:\n<step 1> a\n### Answer:\nFlu", "thinking_process": "x\n\ny\n\nz"}


def save(name, content):
    Path(name).write_text(json.dumps(content))
    return name


def settings_scored(model="r"):
    return {dataset for (dataset, _), cell in summary()[model].items() if cell != "-"}


def dialogues(mode, key):
    """The scripted model's replies, as the authors' code stores them."""
    file = {}
    for case_id, case in read_cases(SAMPLE, mode).items():
        messages = [{"role": "system", "content": "You are a doctor"}]
        for turn, (steps, answer, tests) in enumerate(
            scripted.planned(mode, scripted.shown(mode, case), "plain")
        ):
            thought = "### Chain of Thought:\n" + "\n".join(f"<step {n}> {s}" for n, s in enumerate(steps, 1))
            rest = f"### Conclusion:\n{answer}"
            if mode == "free_turn" or turn == 0:
                rest += "\n### Additional Information Required:\n" + ("\n".join(tests) or "Not required.")
            split = {"reasoning": thought, "answer": rest}
            content = split if turn else {"reasoning": "Hmm.", "answer": f"{thought}\n{rest}"}
            messages += [
                {"role": "user", "content": f"user {turn}"},
                {"role": "assistant", "content": content},
            ]
        file[case_id] = {"r": {key: messages}}
    return file


@pytest.mark.parametrize(
    ("name", "mode"), [("oracle_diagnosis", "oracle"), ("treatment_planning", "treatment")]
)
def test_a_released_file_is_scored_in_its_own_setting(medcta, judge, reference_data, name, mode):
    folder = reference_data / "medrbench"
    config = write_config(None, judge, data=folder, only_metrics="accuracy")
    assert medcta("run", config, "--model-outputs", folder / f"{name}.json").status == 0
    released, cases = json.loads((folder / f"{name}.json").read_bytes()), read_cases(folder, mode)
    for model in ("o3-mini", "deepseek-r1"):
        answers = {i: released[i][model]["content"].split("### Answer:")[1].strip("` \n") for i in cases}
        rows = [scripted.expected_of(mode, cases[i], [(["a"], answers[i], [])]) for i in cases]
        assert settings_scored(model) == {mode}
        accuracy = 100 * fmean(row["Accuracy"] for row in rows)
        assert result(model, mode)["metrics"] == pytest.approx({"Accuracy": accuracy, "format_error": 0})


def test_a_report_that_is_in_both_sets_does_not_mix_them(medcta, reference_data):
    folder = reference_data / "medrbench"
    config = write_config(None, data=folder / "treatment_100.json")
    done = medcta("run", config, "--model-outputs", folder / "oracle_diagnosis.json")
    assert done.status == 2
    assert "holds no replies" in done.err


@pytest.mark.parametrize("key", ["messages", "output_messages", "deepseek_messages"])
@pytest.mark.parametrize("mode", ["one_turn", "free_turn"])
def test_dialogues(medcta, judge, mode, key):
    config = write_config(None, judge, judge_calls="per_case")
    assert medcta("run", config, "--model-outputs", save("replies.json", dialogues(mode, key))).status == 0
    assert settings_scored() == {mode}
    stored = result("r", mode)
    wanted = scripted.expected(mode, read_cases(SAMPLE, mode), ["plain"], search=False)
    assert stored["metrics"] == pytest.approx(wanted)
    assert stored["episodes"][0]["view"]["entries"][1]["text"] == "user 1"


def test_a_folder_of_files_and_a_case_without_a_reply(medcta):
    Path("replies").mkdir()
    save("replies/a.json", dialogues("one_turn", "messages"))
    save(
        "replies/b.json", {"synthetic-t1": {"r": SINGLE}, "synthetic-t2": {"r": None}, "other": {"r": SINGLE}}
    )
    done = medcta("run", write_config(None), "--model-outputs", "replies")
    assert settings_scored() == {"one_turn", "treatment"}
    assert done.status == 1
    assert "1 x no recorded reply" in done.err
    assert "1 of its 2 cases are not in the data" in done.err


def test_stored_thinking_is_scored_in_place_of_the_steps(medcta, judge):
    silent = {"content": SINGLE["content"]}
    replies = save("replies.json", {"synthetic-d1": {"r": SINGLE, "silent": silent}})
    config = write_config(None, judge, limit=1)
    assert medcta("run", config, "--model-outputs", replies, "--steps-from", "thinking").status == 0
    stored = result("r", "oracle")
    assert [step["text"] for step in stored["episodes"][0]["scores"]["Efficiency"]["details"]] == list("xyz")
    assert stored["conditions"]["steps"] == ["from the thinking"]
    without = result("silent", "oracle")["metrics"]
    assert (without["Efficiency"], without["no_thinking"]) == (None, 1)
    assert without["Accuracy"] == stored["metrics"]["Accuracy"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("r.json", {"synthetic-d1": {"r": {"content": 3}}}, "r.json: case synthetic-d1: r: content"),
        ("r.json", {"synthetic-d1": {"r": SINGLE, "s": "Flu"}}, "s: should be an object with content"),
        (
            "r.json",
            {"synthetic-d1": {"r": SINGLE}, "synthetic-t1": {"r": SINGLE}},
            "diagnosis or treatment in",
        ),
        ("r.json", ["Flu"], "holds no replies"),
        ("1turn.json", dialogues("free_turn", "messages"), "has 3 replies, and one-turn has two"),
    ],
)
def test_bad_files(medcta, name, content, message):
    done = medcta("run", write_config(None), "--model-outputs", save(name, content))
    assert done.status == 2
    assert message in done.err


def test_an_empty_or_broken_reply_is_a_result(medcta):
    replies = {"synthetic-t1": {"r": {"content": ""}}, "synthetic-t2": {"r": {"content": "half \ud83d"}}}
    assert medcta("run", write_config(None), "--model-outputs", save("r.json", replies)).status == 0
    assert result("r", "treatment")["metrics"] == {"format_error": 2}


def test_replies_that_the_authors_scripts_wrote_into_their_cases(medcta, judge):
    cases = json.loads((SAMPLE / "diagnosis_synthetic.json").read_bytes())
    for case in cases.values():
        text = f"### Resoning:\n<step 1> a\n### Answer:\n{case['generate_case']['diagnosis_results']}"
        case["raw_case"] = text
        case["qwq"] = {"input": "the prompt", "content": text}
        case["deepseekr1"] = {"input": "the prompt", "out_reasoning": "Hmm.", "out_answer": text}
        case["r1"] = {"reasoning": "Hmm.", "content": text}
        case["baichuan"] = text
    config = write_config(None, judge, only_metrics="accuracy")
    assert medcta("run", config, "--model-outputs", save("oracle_diagnosis_qwq.json", cases)).status == 0
    models = ["qwq", "deepseekr1", "r1", "baichuan"]
    accuracy = 100 * fmean(
        scripted.accepts(case.answer, case.answer) for case in load_cases(SAMPLE)["diagnosis"]
    )
    assert [result(model, "oracle")["metrics"] for model in models] == [
        pytest.approx({"Accuracy": accuracy, "format_error": 0})
    ] * 4
    assert not {"raw_case", "generate_case"} & summary().keys()
    episodes = import_replies(Path("oracle_diagnosis_qwq.json"), "oracle", load_cases(SAMPLE))
    assert [episodes[model]["synthetic-d1"].replies[0].reasoning for model in models] == [
        "",
        "Hmm.",
        "Hmm.",
        "",
    ]


def test_folders_with_a_log_for_each_case(medcta):
    for folder, mode, key in (
        ("logs/1_turn_qwq", "one_turn", "output_messages"),
        ("logs/level3/qwq", "free_turn", "deepseek_messages"),
    ):
        Path(folder).mkdir(parents=True)
        for case_id, models in dialogues(mode, key).items():
            save(f"{folder}/log_{case_id}.json", models["r"] | {"ground_truth": "Flu", "turns": 2})
        whole = import_replies(Path(save("whole.json", dialogues(mode, key))), mode, load_cases(SAMPLE))
        for source in ("logs", folder):
            assert import_replies(Path(source), mode, load_cases(SAMPLE)) == {"qwq": whole["r"]}
    assert medcta("run", write_config(None), "--model-outputs", "logs").status == 0
    assert settings_scored("qwq") == {"one_turn", "free_turn"}


def test_a_request_that_failed_for_the_authors_is_unscored(medcta):
    failures = [None, "Error.", {"content": None}, {"content": "Error."}, {"out_answer": None}]
    models = {f"m{n}": failure for n, failure in enumerate(failures)}
    replies = {"synthetic-t1": dict.fromkeys(models, SINGLE), "synthetic-t2": models}
    done = medcta("run", write_config(None), "--model-outputs", save("r.json", replies))
    assert done.status == 1 and done.err.count("requests failed") == len(failures)
    assert {result(model, "treatment")["metrics"]["format_error"] for model in models} == {0}

    asked, reply = {"role": "user", "content": "?"}, {"role": "assistant", "content": SINGLE["content"]}
    cut = [[asked], [asked, reply, asked], [asked, reply | {"content": {"answer": None}}], None]
    file = {"synthetic-d1": {f"m{n}": {"messages": messages} for n, messages in enumerate(cut)}}
    episodes = import_replies(Path(save("free_turn.json", file)), "free_turn", load_cases(SAMPLE))
    assert episodes == {model: {} for model in file["synthetic-d1"]}
