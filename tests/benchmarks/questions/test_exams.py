"""The exams: their authors' files, the hub's copies, downloads, prompts and scores."""

import base64
import csv
import functools
import io
import json
import os
import re
import shutil
import sys
import unicodedata
import zipfile
from pathlib import Path

import numpy
import pandas
import pytest
from aiohttp import web
from PIL import Image

from medcta import load_summary
from medcta.benchmarks.questions import Exam
from medcta.benchmarks.questions.releases import RELEASES
from medcta.catalogue import entries
from tests.support.runs import ROOT, newest_run, result, start, summary
from tests.support.servers import Loopback, completion, stand_in_hub

PICTURE = (ROOT / "data/exams/circle.png").read_bytes()
OPTIONS = ["Aspirin", "Heparin", "Warfarin", "Protamine"]
LETTERED = dict(zip("ABCD", OPTIONS, strict=True))


def run(medcta, config, data, server, *flags):
    return medcta("run", config, "--data", data, "--model", "openai/m", "--base-url", server.url, *flags)


def prompt_of(body):
    content = body["messages"][-1]["content"]
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def lines(path):
    return [json.loads(line) for line in path.read_text().split("\n") if line]


def save(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if str(path).endswith(".parquet"):
        pandas.DataFrame(rows).to_parquet(path)
    elif str(path).endswith(".csv"):
        pandas.DataFrame(rows).to_csv(path, index=False)
    else:
        Path(path).write_text("\n".join(map(json.dumps, rows)))


def load(exam, path):
    return Exam(abbr=exam, exam=exam, path=str(path)).load()


def squeezed(text):
    return "".join(unicodedata.normalize("NFC", text).split())


def real_questions(exam, folder):
    """Each question with its options and its right one, read from the authors' files without medcta."""
    if exam == "medqa":
        rows = lines(folder / "medqa/phrases_no_exclude_test.jsonl")
        return [(r["question"], [*r["options"].values()], r["answer"]) for r in rows]
    if exam == "medmcqa":
        rows = [(r, [r[f"op{x}"] for x in "abcd"]) for r in lines(folder / "medmcqa/dev.json")]
        return [(r["question"], options, options[r["cop"] - 1]) for r, options in rows]
    if exam == "mmlu_medical":
        texts = (path.read_text().splitlines(keepends=True) for path in folder.glob("mmlu/*.csv"))
        return [(r[0], r[1:5], r["_ABCD".index(r[5])]) for text in texts for r in csv.reader(text)]
    rows = lines(folder / "medxpertqa/medxpertqa_sampled_text_input.jsonl")
    rows = [(r, {option["letter"]: option["content"] for option in r["options"]}) for r in rows]
    return [(r["question"].partition("Answer Choices:")[0], [*o.values()], o[r["label"][0]]) for r, o in rows]


@pytest.mark.parametrize(
    ("exam", "count"),
    [
        ("medqa", 1273),
        pytest.param("medmcqa", 4183, marks=pytest.mark.slow),
        ("mmlu_medical", 1089),
        ("medxpertqa_text", 244),
    ],
)
def test_a_model_that_knows_the_right_options_words_scores_100_in_any_order(
    medcta, serve, reference_data, exam, count
):
    known = {}
    for question, options, right in real_questions(exam, reference_data / "exams"):
        if all(re.match(rf"(?i)\(?{x}[.):] ", text) for x, text in zip("abcd", options, strict=False)):
            options, right = [text.partition(" ")[2] for text in options], right.partition(" ")[2]
        known[squeezed(question), *sorted(map(squeezed, options))] = squeezed(right)

    def model(body):
        text = prompt_of(body).partition("\n\nThink step")[0]
        if exam == "medxpertqa_text":
            stem, _, rest = text.partition("Answer Choices:")
            pattern = "".join(rf" \({letter}\) (.*)" for letter in "ABCDEFGHIJ")
            options = re.fullmatch(pattern, rest, re.S).groups()
        else:
            stem, *options = re.fullmatch(r"(.*)\nA: (.*)\nB: (.*)\nC: (.*)\nD: (.*)", text, re.S).groups()
        right = known[squeezed(stem), *sorted(map(squeezed, options))]
        place = list(map(squeezed, options)).index(right)
        return f"Final Answer: {'ABCDEFGHIJ'[place]}"

    config = f"eval_{exam.removesuffix('_text')}"
    done = run(
        medcta, config, reference_data / "exams", server := serve(model), "--set", "dataset.shuffle=true"
    )
    found = summary()["m"]
    assert (done.status, found[exam, "coverage"], found[exam, "Accuracy"]) == (
        0,
        f"{count}/{count}",
        "100.00",
    )
    assert (found[f"{exam}+shuffle", "Accuracy"], found[f"{exam}+shuffle", "Accuracy_drop"]) == (
        "100.00",
        "0.00",
    )
    assert len({prompt_of(body) for body in server.requests}) > 1.9 * count
    if exam == "medxpertqa_text":
        assert "medxpertqa_mm is left out: the images of" in done.err
        assert "244 questions where the test set has 2450" in found[exam, "labels"]


def test_pubmedqa_has_the_test_sets_500_and_scikit_learns_macro_f1(medcta, serve, reference_data):
    folder = reference_data / "exams/pubmedqa"
    rows, truth = (json.loads((folder / f"{n}.json").read_text()) for n in ("ori_pqal", "test_ground_truth"))
    by_question = {squeezed(row["QUESTION"]): pmid for pmid, row in rows.items()}

    def model(body):
        pmid = by_question[squeezed(prompt_of(body).split("\n\n")[-2])]
        assert squeezed(rows[pmid]["CONTEXTS"][-1]) in squeezed(prompt_of(body))
        assert rows[pmid]["LONG_ANSWER"] not in prompt_of(body)
        said = truth[pmid] if body["model"] == "m" else rows[pmid]["reasoning_required_pred"]
        return "Hard to say." if body["model"] == "rater" and pmid.endswith("7") else f"Final Answer: {said}"

    assert run(medcta, "eval_pubmedqa", folder, serve(model), "--model", "openai/rater").status == 0
    assert [summary()["m"]["pubmedqa", name] for name in ("coverage", "Accuracy", "MacroF1")] == [
        *("500/500", "100.00", "100.00")
    ]
    found = load_summary("outputs/default").query("model == 'rater' and metric == 'MacroF1'").iloc[0]
    # sklearn.metrics.f1_score(truth, said, labels=["yes", "no", "maybe"], average="macro")
    assert found.score == pytest.approx(67.6973724)
    assert found.low < found.score < found.high and (round(found.floor, 2), found.ceiling) == (23.71, 100)


def test_medcalc_has_887_and_names_its_labels(medcta, serve, reference_data):
    with (reference_data / "medcalc/medcalc_v1_corrected.csv").open(newline="", encoding="utf-8") as file:
        known = {
            squeezed(r["Patient Note"] + r["Question"]): r["Ground Truth Answer"]
            for r in csv.DictReader(file)
        }
    server = serve(
        lambda body: f"Final Answer: {known[squeezed(prompt_of(body).partition('Think step')[0])]}"
    )
    done = run(medcta, "eval_medcalc", reference_data / "medcalc", server)
    assert [summary()["m"]["medcalc", name] for name in ("coverage", "Accuracy")] == ["887/887", "100.00"]
    assert "labels corrected by Ye et al." in done.out


def test_vqa_rad_scores_its_272_closed_and_179_open_questions_apart(medcta, serve, reference_data):
    folder = reference_data / "vqa_rad"
    rows = json.loads((folder / "testset.json").read_text())

    def pixels(file):
        return numpy.asarray(Image.open(file).convert("L").resize((16, 16)), float)

    on_disk = functools.cache(pixels)

    def model(body):
        (url,) = (part["image_url"]["url"] for part in body["messages"][-1]["content"] if "image_url" in part)
        shown = pixels(io.BytesIO(base64.b64decode(url.partition(",")[2])))
        asked = [r for r in rows if squeezed(r["question"]) == squeezed(prompt_of(body).partition("\n\n")[0])]
        row = min(asked, key=lambda r: abs(on_disk(folder / "images" / r["image_name"]) - shown).sum())
        return f"Final Answer: {row['answer']}"

    assert run(medcta, "eval_vqa_rad", folder, serve(model)).status == 0
    found = (
        load_summary("outputs/default")
        .set_index("metric")
        .loc[["Accuracy", "Accuracy_closed", "Accuracy_open"]]
    )
    assert (list(found.tasks), list(found.score)) == ([451, 272, 179], [100] * 3)


def test_the_hubs_copies_of_the_real_files_give_the_same_tasks(reference_data):
    folder = reference_data / "exams"
    save(
        "hub/data/validation-00000-of-00001.parquet",
        [r | {"cop": r["cop"] - 1} for r in lines(folder / "medmcqa/dev.json")],
    )
    for path in folder.glob("mmlu/*.csv"):
        rows = csv.reader(path.read_text().splitlines(keepends=True))
        rows = [dict(question=r[0], subject="x", choices=r[1:5], answer="ABCD".index(r[5])) for r in rows]
        save(f"hub/{path.stem.removesuffix('_test')}/test-00000-of-00001.parquet", rows)
    rows = [
        r | {"options": {o["letter"]: o["content"] for o in r["options"]}, "label": r["label"][0]}
        for r in lines(folder / "medxpertqa/medxpertqa_sampled_text_input.jsonl")
    ]
    save("hub/Text/test.jsonl", rows)
    rows = [
        dict(
            pubid=int(pmid),
            question=r["QUESTION"],
            long_answer=r["LONG_ANSWER"],
            final_decision=r["final_decision"],
        )
        | {"context": {"contexts": r["CONTEXTS"], "labels": r["LABELS"]}}
        for pmid, r in json.loads((folder / "pubmedqa/ori_pqal.json").read_text()).items()
    ]
    save("hub/pqa_labeled/train-00000-of-00001.parquet", rows)
    assert "test_ground_truth.json is missing" in Exam(abbr="p", exam="pubmedqa", path="hub").missing_data()
    shutil.copy(folder / "pubmedqa/test_ground_truth.json", "hub")
    for exam in ("medmcqa", "mmlu_medical", "medxpertqa_text", "pubmedqa"):
        ours, theirs = ([(t.model_dump(), str(t.key)) for t in load(exam, path)] for path in ("hub", folder))
        assert ours == theirs


def medmcqa(*keys):
    options = {f"op{letter.lower()}": text for letter, text in LETTERED.items()}
    return [
        dict(id=f"q{n}", question=f"Which {n}?", cop=key, subject_name="x", **options)
        for n, key in enumerate(keys)
    ]


def test_where_the_options_are_counted_from_is_told_from_the_keys_or_asked(medcta):
    for keys, letters in (((0, 3), "AD"), ((1, 4), "AD")):
        save("renamed.jsonl", medmcqa(*keys))
        assert "".join(str(task.key) for task in load("medmcqa", "renamed.jsonl")) == letters
    save("renamed.jsonl", medmcqa(1, 2))
    command = "run", "eval_medmcqa", "--data", "renamed.jsonl", "--model", "baseline/reference"
    assert "dataset.options_from=0 or 1" in medcta(*command).err
    assert medcta(*command, "--set", "dataset.options_from=1").status == 0


def xpert(name, **more):
    question = "Which? Answer Choices: " + " ".join(f"({letter}) {text}" for letter, text in LETTERED.items())
    about = dict(medical_task="Diagnosis", body_system="Blood", question_type="Reasoning")
    return dict(id=name, question=question, options=LETTERED, label="B", **about, **more)


def test_medxpertqas_images_are_taken_from_the_hubs_archive_or_from_a_folder(medcta, serve):
    save("hub/Text/test.jsonl", [xpert("Text-0")])
    save("hub/MM/test.jsonl", [xpert("MM-0", images=["MM-0-a.png"])])
    with zipfile.ZipFile("hub/images.zip", "w") as archive:
        archive.writestr("../images/MM-0-a.png", PICTURE)
    server = serve(lambda _: "Final Answer: B")
    assert run(medcta, "eval_medxpertqa", "hub", server).status == 0
    assert [summary()["m"][f"medxpertqa_{part}", "Accuracy"] for part in ("text", "mm")] == ["100.00"] * 2
    assert sorted("image_url" in str(body) for body in server.requests) == [False, True]
    assert [path.parts[:2] for path in Path().rglob("MM-0-a.png")] == [("cache", "exams")]

    save("authors/renamed.jsonl", [xpert("MM-0", images=[{"image_path": "MM-0-a.png"}])])
    Path("authors/images").mkdir()
    Path("authors/images/MM-0-a.png").write_bytes(PICTURE)
    done = run(medcta, "eval_medxpertqa", "authors/renamed.jsonl", server)
    assert (done.status, "medxpertqa_text is left out" in done.err) == (0, True)


def test_the_hubs_vqa_rad_holds_its_images_and_marks_no_closed_questions(medcta, serve):
    pairs = [("Is it round?", "yes"), ("Left or right?", "left"), ("How wide is it?", "3.4 cm")]
    rows = [dict(image={"bytes": PICTURE, "path": None}, question=q, answer=a) for q, a in pairs]
    save(f"hub/{RELEASES['vqa_rad'].downloads[0]}", rows)
    done = run(
        medcta,
        "eval_vqa_rad",
        "hub",
        serve(lambda body: f"Final Answer: {'left' if 'Left' in str(body) else 'yes'}"),
    )
    assert [summary()["m"]["vqa_rad", f"Accuracy_{kind}"] for kind in ("closed", "open")] == [
        "100.00",
        "50.00",
    ]
    assert "does not mark closed questions" in done.out


def test_a_release_of_medcalc_bench_is_labelled_and_its_gestational_ages_are_graded(medcta, serve):
    keys = {
        "How much in mL/min?": ("25.2", "23.9", "26.5"),
        "What is the gestational age?": ("('34 weeks', '3 days')",) * 3,
    }
    names = "Ground Truth Answer", "Lower Limit", "Upper Limit"
    about = {"Calculator Name": "c", "Category": "lab", "Patient Note": "A note."}
    save("v1.2.csv", [dict(zip(names, key, strict=True), Question=q, **about) for q, key in keys.items()])
    server = serve(
        lambda body: "Final Answer: " + ('{"weeks": 34, "days": 3}' if "weeks" in str(body) else "26")
    )
    assert "MedCalc-Bench's own labels" in run(medcta, "eval_medcalc", "v1.2.csv", server).out
    assert summary()["m"]["medcalc", "Accuracy"] == "100.00"


def test_data_that_lacks_the_exam_or_holds_it_twice_is_refused_by_name(medcta):
    save("one/dev.json", medmcqa(1, 4))
    save("two/dev.json", medmcqa(1, 4))
    for config, data, message in [
        ("eval_medqa", "one", "one has no phrases_no_exclude_test.jsonl"),
        ("eval_medqa", "one/dev.json", "has no phrases_no_exclude_test.jsonl"),
        ("eval_medqa", "nowhere", "no such file or folder"),
        ("eval_medmcqa", ".", "give --data only one"),
    ]:
        for command in (("run", config, "--model", "baseline/reference"), ("audit", config)):
            done = medcta(*command, "--data", data)
            assert (done.status, message in done.err) == (2, True), done.err


def test_an_audit_takes_each_exam_apart_and_goes_on_past_a_bad_row(medcta):
    save("data/dev.json", medmcqa(1, 4, 7))
    save("data/Text/test.jsonl", [xpert("Text-0")])
    done = medcta("audit", "eval_exams", "--data", "data")
    assert (
        re.search(r"MedMCQA in .*: 3 tasks, 1 finding", done.out) and "task q2: has no option 7" in done.out
    )
    assert re.search(r"MedXpertQA Text in .*: 1 task, 0 findings", done.out)
    assert (done.status, "medqa is left out" in done.err) == (1, True)


def test_the_question_is_sent_alone_in_either_style_and_tools_only_if_asked_for(medcta, serve):
    for flags, words, tools in [
        ((), "Think step by step", []),
        (("--set", "dataset.prompt=direct"), "Do not explain", []),
        (("--set", "dataset.tools=Calculator"), "Think step by step", ["Calculator"]),
    ]:
        run(medcta, "eval_medqa", "sample", server := serve(lambda _: "Final Answer: B"), *flags)
        body = server.requests[0]
        assert [tool["function"]["name"] for tool in body.get("tools", ())] == tools
        assert [message["role"] for message in body["messages"]] == ["system"] * len(tools) + ["user"]
        assert words in prompt_of(body)


def test_an_outside_agent_plays_with_our_calculator(medcta, serve):
    Path("mine.py").write_text(
        "def agent(task):\n"
        "    return 'Final Answer: ' + task.tools['Calculator'](expression='64 / 1.6 ** 2')\n"
    )
    flags = "--agent", "mine:agent", "--set", "dataset.tools=Calculator"
    done = medcta("run", "eval_medcalc", "--data", "sample", *flags)
    sys.modules.pop("mine", None)
    assert (done.status, summary()["agent"]["medcalc", "Accuracy"]) == (0, "50.00"), done.err


def test_the_unread_and_truncated_shares_stand_beside_the_score(medcta, serve):
    def model(body):
        if "bee" in prompt_of(body):
            return completion("Let me think", finish="length")
        return "Final Answer: A or D" if "heparin" in prompt_of(body) else "Final Answer: A"

    done = run(medcta, "eval_medqa", "sample", serve(model))
    assert re.search(r"Accuracy +Unread +Truncated\n.*\nm( +33\.33\S* \[.*?\]){3}", done.out)


@pytest.mark.parametrize("config", [n for e in entries() for n, c in e.configs.items() if c.releases])
def test_each_config_plays_its_sample_and_downloads_what_it_plays(medcta, config):
    done = medcta("run", config, "--data", "sample", "--model", "baseline/reference")
    scores = {name: cell for (name, metric), cell in summary()["reference"].items() if metric == "Accuracy"}
    (listed,) = (entry.configs[config] for entry in entries() if config in entry.configs)
    assert (scores, "synthetic questions" in done.out) == (dict.fromkeys(listed.releases, "100.00"), True)


def test_a_download_from_the_hub_is_of_the_pinned_revision_and_of_the_test_files_alone(tmp_path):
    release = RELEASES["mmlu_medical"]
    save("rows.parquet", [dict(question="Which?", choices=OPTIONS, answer=0)])
    wanted = [f"{subject}/test-00000-of-00001.parquet" for subject in release.subjects]
    names = [*wanted, "anatomy/dev-00000-of-00001.parquet", "astronomy/test-00000-of-00001.parquet"]
    with stand_in_hub(
        release.hub, release.revision, dict.fromkeys(names, Path("rows.parquet").read_bytes())
    ) as hub:
        places = {
            "HF_ENDPOINT": hub.origin,
            "HF_HOME": str(tmp_path / "hub"),
            "HF_HUB_CACHE": str(tmp_path / "hub"),
        }
        _, err = start("download", "mmlu_medical", "--to", "copy", env=os.environ | places).communicate(
            timeout=120
        )
        assert "Hendrycks" in err and "MIT" in err
        start(
            "run", "eval_mmlu_medical", "--model", "baseline/reference", env=os.environ | places
        ).communicate(timeout=120)
    assert sorted(str(path.relative_to("copy")) for path in Path("copy").glob("*/*.parquet")) == wanted
    assert summary()["reference"]["mmlu_medical", "coverage"] == "6/6"


def test_a_download_from_github_is_checked_and_made_once(medcta, monkeypatch):
    row = dict(QUESTION="Does it?", CONTEXTS=["It does."], final_decision="yes")
    files, asked = {"ori_pqal.json": "<html>Sign in</html>"}, []

    async def file(request):
        asked.append(request.match_info["name"])
        return web.Response(text=files[asked[-1]])

    app = web.Application()
    app.router.add_get("/{name}", file)
    with Loopback(app) as server:
        monkeypatch.setitem(
            RELEASES, "pubmedqa", RELEASES["pubmedqa"].model_copy(update={"url": server.origin})
        )
        assert "does not hold PubMedQA" in medcta("download", "pubmedqa").err
        files["ori_pqal.json"] = json.dumps({"21645374": row, "2": row})
        files["test_ground_truth.json"] = json.dumps({"21645374": "yes"})
        assert medcta("run", "eval_pubmedqa", "--model", "baseline/reference").status == 0
        assert Path(medcta("download", "pubmedqa").out.strip(), "ori_pqal.json").is_file()
    assert (len(asked), len(result("reference", "pubmedqa")["episodes"])) == (3, 1)


def test_a_run_of_exams_is_continued_and_scored_again_with_its_twins(medcta, serve):
    server = serve(lambda _: "Final Answer: B")
    run(medcta, "eval_exams", "sample", server, "--set", "dataset.shuffle=true", "--limit", 1)
    assert medcta("run", newest_run(), "--limit", 3).status == 0
    sent, before = len(server.requests), summary()
    assert (sent, before["m"]["medqa+shuffle", "coverage"]) == (14 + 9, "3/3")
    assert [medcta("run", newest_run(), *flags).status for flags in ((), ("--mode", "eval"))] == [0, 0]
    assert (len(server.requests), summary()) == (sent, before)


def test_a_judge_grades_the_open_questions_and_its_reading_counts_in_the_f1(medcta, serve):
    judge = serve(lambda _: json.dumps({"reason": "So it is.", "score": 1, "answer": "yes"}))
    flags = "--judge", "openai/j", "--judge-base-url", judge.url
    server = serve(lambda _: "Final Answer: a disc, I would think")
    assert run(medcta, "eval_vqa_rad", "sample", server, *flags).status == 0
    assert [summary()["m"]["vqa_rad", f"Accuracy_{kind}"] for kind in ("closed", "open")] == [
        "50.00",
        "100.00",
    ]
    assert run(medcta, "eval_pubmedqa", "sample", server, *flags, "-w", "second").status == 0
    assert [summary("second")["m"]["pubmedqa", name] for name in ("F1_yes", "MacroF1")] == ["50.00", "16.67"]


def test_a_dry_run_counts_one_request_for_each_question(medcta, serve):
    done = run(medcta, "eval_exams", "sample", server := serve(str), "--dry-run")
    assert re.search(r"total +14 +0\n", done.out) and not server.requests


def test_options_are_shown_in_the_order_of_their_letters():
    row = dict(question="Which?", options=dict(reversed(LETTERED.items())), answer_idx="A", meta_info="step1")
    save("sorted.jsonl", [row])
    assert re.findall(r"^(\w): ", load("medqa", "sorted.jsonl")[0].shown_question, re.M) == [*"ABCD"]


def test_an_outside_agents_reply_that_was_cut_off_counts_as_truncated(medcta, serve):
    Path("relay.py").write_text(
        "import openai\n"
        "def relay(task):\n"
        "    client = openai.OpenAI(base_url=task.base_url, api_key=task.api_key)\n"
        "    reply = client.chat.completions.create(model='m', messages=task.messages)\n"
        "    return reply.choices[0].message.content"
    )
    server = serve(lambda _: completion("Let me think. Option A is", finish="length"))
    assert run(medcta, "eval_medqa", "sample", server, "--agent=relay:relay").status == 0
    assert result("m", "medqa")["metrics"] == {"Accuracy": 0, "Unread": 0, "Truncated": 100}


def test_the_hubs_pubmedqa_saved_as_csv_never_shows_its_other_fields(medcta, serve):
    context = {"contexts": numpy.array(["An abstract."]), "reasoning_free_pred": numpy.array(list("yes"))}
    save("hub/copy.csv", [{"pubid": 1, "question": "Does it?", "context": context, "final_decision": "yes"}])
    Path("hub/test_ground_truth.json").write_text('{"1": "yes"}')
    done = run(medcta, "eval_pubmedqa", "hub/copy.csv", server := serve(lambda _: "yes"))
    assert (done.status, "cannot be read" in done.err, server.requests) == (2, True, [])


def test_an_average_has_whole_exams_and_passes_over_unrelated_files(medcta, serve):
    save(
        "all/medqa/phrases_no_exclude_test.jsonl",
        [{"question": "Which?", "options": LETTERED, "answer_idx": "B", "meta_info": "step1"}],
    )
    options = dict(zip(("opa", "opb", "opc", "opd"), OPTIONS, strict=True))
    row = {"id": "1", "question": "Which?", "cop": 4, "subject_name": "Anatomy", "choice_type": "single"}
    save("all/medmcqa/dev.json", [row | options, row | options | {"id": "2"}])
    save("all/other/dev.json", [{"text": "Something else."}])
    Path("all/anatomy_test.csv").write_text("question,A,B,C,D,answer\nWhich?,w,x,y,z,A\n")
    done = run(medcta, "eval_exams", "all", serve(lambda _: "Final Answer: B"))
    assert (done.status, "lacks these subjects: clinical_knowledge" in done.err) == (0, True), done.err
    assert summary()["m"]["2 of 6 datasets", "Average"] == "50.00"
    assert [task.id for task in load("mmlu_medical", "all")] == ["anatomy-1"]
