"""A study through the command: existing answers, classes, subgroups, ratings and the gate."""

import csv
import json
import random
import re
from pathlib import Path

import pytest
from sklearn import metrics

import medcta as package
from tests.support.runs import ROOT, newest_run, summary

LEVELS = ["high", "middle", "low"]
NEXT_MONTH = ROOT / "data/study/outputs_next_month.csv"


def write(name, rows, **options):
    with Path(name).open("w", newline="", encoding=options.pop("encoding", "utf-8")) as file:
        csv.writer(file, **options).writerows(rows)


def read(name):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def triage(medcta, keys, answers, *flags):
    sexes = ["f", "m", "f", "m", ""]
    write(
        "cases.csv",
        [
            ("id", "question", "answer", "Sex"),
            *((n, f"Case {n}?", key, sexes[n % 5]) for n, key in enumerate(keys)),
        ],
    )
    write(
        "vendor.csv",
        [("id", "output"), *((n, answer) for n, answer in enumerate(answers) if answer is not None)],
    )
    settings = ["labels=high;middle;low", "ordered=true", "positive=HIGH"]
    sets = [word for setting in settings for word in ("--set", f"dataset.{setting}")]
    return medcta(
        "run", "--data", "cases.csv", "--model-outputs", "vendor.csv", "--slice", "sex", *sets, *flags
    )


def judged_run(medcta, judge):
    judging = "--judge", "openai/j", "--judge-base-url", judge.url
    return medcta("run", "--data", "cases.csv", "--model-outputs", "v.csv", *judging)


def scores(**options):
    return package.load_summary("outputs/default", **options).set_index("metric")


def verdicts(done):
    return re.findall(r"  (pass|fail|inconclusive)(?:  |$)", done.out, re.M)


def test_the_class_metrics_are_scikit_learns(medcta):
    draw = random.Random(1)
    keys = draw.choices(LEVELS, [1, 2, 3], k=120)
    said = [key if draw.random() < 0.6 else draw.choice([*LEVELS, "It depends.", ""]) for key in keys]
    assert triage(medcta, keys, said).status == 0
    found = scores().score / 100
    each = metrics.precision_recall_fscore_support(keys, said, labels=LEVELS)
    for name, values in zip(("Precision", "Recall", "F1"), each, strict=False):
        assert [found[f"{name}_{level}"] for level in LEVELS] == pytest.approx(values)
    assert found["MacroF1"] == pytest.approx(metrics.f1_score(keys, said, labels=LEVELS, average="macro"))

    truth = [key == "high" for key in keys]
    called = [
        answer == "high" if answer in LEVELS else not is_high
        for answer, is_high in zip(said, truth, strict=True)
    ]
    precision, recall, *_ = metrics.precision_recall_fscore_support(truth, called)
    assert list(found[["NPV", "PPV", "Specificity", "Sensitivity"]]) == pytest.approx([*precision, *recall])

    read_as = [answer if answer in LEVELS else "no label" for answer in said]
    matrix = metrics.confusion_matrix(keys, read_as, labels=[*LEVELS, "no label"])
    (text,) = (path.read_text() for path in newest_run().glob("summary/*.txt"))
    for level, counts in zip(LEVELS, matrix, strict=False):
        assert re.search(rf"^{level} +{' +'.join(map(str, counts))}$", text, re.M)
    under, over = (matrix[0, 1:].sum() + matrix[1, 2:].sum()), (matrix[1, 0] + matrix[2].sum() - matrix[2, 2])
    assert list(found[["UnderTriage", "OverTriage"]]) == pytest.approx([under / 120, over / 120])


def test_subgroups_are_in_every_output_and_a_small_one_says_so(medcta):
    keys = LEVELS * 15
    triage(medcta, keys, [key if n % 5 in (1, 3, 4) else "middle" for n, key in enumerate(keys)])
    groups = scores(slices=True).loc["Accuracy"].set_index("group")
    assert groups[["tasks", "too_small"]].to_dict("index") == {
        "f": {"tasks": 18, "too_small": False},
        "m": {"tasks": 18, "too_small": False},
        "(not given)": {"tasks": 9, "too_small": True},
    }
    assert (groups.score["m"], groups.p["f"] < 0.001) == (100, True)
    cells = summary()["vendor"]
    assert cells["questions", "Accuracy[Sex=(not given)]"] == "100.00 [70.1, 100.0] n=9 too small"
    assert cells["questions", "Accuracy[Sex]"].startswith("groups differ")
    exported = medcta("export", "outputs/default", "--format", "slices", "-o", "-").out
    assert "Accuracy,Sex,m,100.0," in exported
    table = medcta(
        "export", "outputs/default", "--format", "markdown", "--slice", "Sex", "--primary", "-o", "-"
    ).out
    assert (
        "Sex f (n = 18)" in table and "n = 9, too small" in table and "test of a difference by Sex" in table
    )


def test_the_sample_study_passes_and_its_next_month_fails(medcta):
    plan = medcta("run", "eval_study", "--model-outputs", "sample", "--dry-run").out
    assert (
        "Accuracy >= 80 (triage): passes with at least 205 of 240" in plan
        and "female): passes with at least 36 of 40" in plan
    )
    first = medcta("run", "eval_study", "--model-outputs", "sample", "-w", "january")
    assert "synthetic questions" in first.out and "scripted-vendor" in first.out
    passed = medcta("gate", "january")
    assert (passed.status, verdicts(passed), "Not fixed" in passed.out) == (0, ["pass"] * 4, False)

    medcta(
        "run", "eval_study", "--model-outputs", NEXT_MONTH, "-w", "february", "--accept", "Accuracy drop <= 3"
    )
    alone = medcta("gate", "february")
    assert (alone.status, verdicts(alone)) == (
        1,
        ["inconclusive", "fail", "fail", "pass", "inconclusive"],
    )
    assert "it needs --against RUN" in alone.out and "cases in all would fail it" in alone.out
    paired = medcta("gate", "february", "--against", "january")
    assert (paired.status, verdicts(paired)[-1]) == (1, "fail")
    rules = ["--accept", "undertriage rise ≤ 5 by Sex", "--accept", "MacroF1 drop <= 20"]
    late = medcta("gate", "february", "--against", "january", *rules)
    assert verdicts(late) == ["fail", "pass", "pass"] and "Not fixed before the run" in late.out

    assert medcta("run", newest_run("january"), "--mode", "eval", "--accept", "PPV >= 50").status == 0
    stored = json.loads((newest_run("january") / "run.json").read_text())["rules"]
    assert [rule["in_advance"] for rule in stored] == [True, True, True, False]


def test_unscored_tasks_never_pass_and_can_still_fail(medcta):
    keys = LEVELS * 20
    assert triage(medcta, keys, [None, *keys[1:]]).status == 1
    for rule in ("Accuracy >= 50", "MacroF1 >= 50", "UnderTriage <= 50"):
        done = medcta("gate", "outputs/default", "--accept", rule)
        assert (done.status, "some tasks are unscored" in done.out) == (3, True)
    assert verdicts(medcta("gate", "outputs/default", "--accept", "Accuracy >= 50 by sex")) == [
        "inconclusive",
        "pass",
        "pass",
    ]
    # Scoring only the tasks that have an answer does not get round it.
    medcta("run", newest_run(), "--mode", "eval", "--task", "?0,?1,?2")
    assert medcta("gate", "outputs/default", "--accept", "Accuracy >= 50").status == 3
    triage(medcta, keys, [None, *["low"] * 59])
    assert medcta("gate", "outputs/default", "--accept", "Accuracy >= 80").status == 1


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("Accuracy 80", "cannot be read"),
        ("Accuracy >= 0.8", "Write 80"),
        ("Accuracy >= 180", "100 at most"),
        ("Acuracy >= 80", "Accuracy"),
        ("Accuracy <= 80", "so write >="),
        ("UnderTriage >= 5", "so write <="),
        ("UnderTriage drop <= 5", "so write rise"),
        ("Accuracy drop >= 5", "takes <="),
        ("Accuracy >= 80 by ward", "its slices are Sex"),
    ],
)
def test_a_bad_rule_stops_the_run_before_it_starts(medcta, rule, cause):
    done = triage(medcta, LEVELS, LEVELS, "--accept", rule)
    assert (done.status, cause in done.err, Path("outputs").exists()) == (2, True, False)


def test_a_vendors_file_is_read_as_people_save_it(medcta):
    write(
        "cases.csv",
        [("id", "question", "answer"), ("007", "Safe?", "yes"), ("B2", "Sûr?", "no"), ("3", "Dose?", "5 mg")],
    )
    rows = [
        ("7", "A", "Yes — it is"),
        ("b2", "a", "<think>yes</think>No"),
        ("3,0", "A", "5 mg"),
        ("9", "A", "x"),
        ("3", "B", ""),
    ]
    write(
        "v.csv", [("Vendor export",), (), (" ID", "Model", "Output"), *rows], encoding="cp1252", delimiter=";"
    )
    done = medcta("run", "--data", "cases.csv", "--model-outputs", "v.csv")
    assert "no case has their id, such as 9" in done.err
    assert {
        model: (cells["questions", "Accuracy"], cells["questions", "coverage"])
        for model, cells in summary().items()
    } == {
        "A": ("100.00", "3/3"),
        "B": ("0.00", "1/3"),
    }
    for rows, cause in [
        ([("id", "output"), ("3", "a"), ("3", "b")], "line 3: v has another output for the id 3"),
        ([("id", "output"), ("x", "a")], "none of its ids"),
        ([("id", "reply"), ("3", "a")], "columns id, output"),
        ([("id", "output"), ("", "a")], "the id is empty"),
    ]:
        write("v.csv", rows)
        done = medcta("run", "--data", "cases.csv", "--model-outputs", "v.csv")
        assert (done.status, cause in done.err) == (2, True), done.err
    done = medcta(
        "run", "--data", "cases.csv", "--model", "baseline/reference", "--set", "dataset.positive=maybe"
    )
    assert (done.status, "'maybe' is none of the labels yes;no" in done.err) == (2, True)


def rate(medcta, name, value, *flags):
    """Exports a sheet, and fills it in as a script."""
    assert medcta("export", "outputs/default", "--format", "ratings", "--out", name, *flags).status == 0
    rows = [row | value(row) for row in read(name)]
    write(name, [list(rows[0]), *(row.values() for row in rows)])
    done = medcta("run", newest_run(), "--mode", "eval", "--ratings", name)
    assert done.status == 0, done.err
    return done


def test_ratings_correct_a_lenient_judge_and_lapse_with_their_answer(medcta, serve):
    cases = [("id", "question", "answer"), *((n, f"Case {n}?", f"Disease of kind {n}") for n in range(100))]
    write("cases.csv", cases)
    outputs = (
        (n, model, f"{'Good' if n % 10 < share else 'Bad'} guess of {model}")
        for n in range(100)
        for model, share in (("a", 9), ("b", 3))
    )
    write("v.csv", [("id", "model", "output"), *outputs])
    judge = serve(lambda _: json.dumps({"reason": "scripted", "score": 1}))
    judged_run(medcta, judge)
    rule = ["--accept", "Accuracy_reviewed >= 60"]
    assert "it needs ratings" in medcta("gate", "outputs/default", *rule).out

    def by_words(row):
        return {"rating": int("Good" in row["answer"])}

    done = rate(medcta, "first.csv", by_words, "--sample", "80")
    assert "40 of 100 tasks are in the random sample" in done.out and "A narrower one takes" in " ".join(
        done.out.split()
    )
    found = scores().loc["Accuracy_reviewed"].set_index("model")
    assert list(scores().loc["Accuracy"].score) == [100, 100]
    assert found.low["a"] < 90 < found.high["a"] and found.low["b"] < 30 < found.high["b"] < 60
    assert verdicts(medcta("gate", "outputs/default", *rule)) == ["pass", "fail"]
    assert (
        "Accuracy does not use the ratings"
        in medcta("gate", "outputs/default", "--accept", "Accuracy >= 60").out
    )
    compared = {
        row["metric"]: row
        for row in csv.DictReader(medcta("compare", "outputs/default", "--format", "csv").out.splitlines())
    }
    assert [compared[name]["verdict"] for name in ("Accuracy", "Accuracy_reviewed")] == [
        "not significant",
        "A better",
    ]
    assert float(compared["Accuracy_reviewed"]["low"]) < 60 < float(compared["Accuracy_reviewed"]["high"])
    assert "reviewed" in medcta("export", "outputs/default", "--format", "latex", "-o", "-").out

    # A second rater who disagrees widens the interval, until a third settles it.
    split = rate(medcta, "second.csv", lambda row: {"rating": 1 - by_words(row)["rating"]}, "--sample", "8")
    wider = scores().loc["Accuracy_reviewed"].set_index("model")
    assert "4 are skipped or disputed" in split.out and wider.low["a"] < found.low["a"]
    rate(medcta, "third.csv", by_words, "--sample", "8")
    assert scores().loc["Accuracy_reviewed"].set_index("model").equals(found)

    write("cases.csv", [cases[0], *((n, question, f"Another {key}") for n, question, key in cases[1:])])
    assert "80 rated answers have changed" in medcta("run", newest_run(), "--mode", "eval").out
    assert "Accuracy_reviewed" not in scores().index


def test_a_negative_criterion_is_harm_and_raters_can_overrule_the_judge(medcta, serve):
    rubric = "+2: Gives adrenaline\n+2: Calls for help\n-1: Waits"
    write(
        "cases.csv",
        [("question", "rubric"), *((f"Case {n}?", rubric if n else "+1: Calls for help") for n in range(5))],
    )
    write("v.csv", [("id", "output"), *((n + 1, f"Plan {n}") for n in range(5))])
    judge = serve(lambda body: json.dumps({"reason": "scripted", "score": int("Plan 1" in str(body))}))
    done = judged_run(medcta, judge)
    assert "Harm is above 0 on questions: v 25.00" in done.out
    marked = lambda row: "yes" * (row["task"] in ("3", "4"))  # noqa: E731
    rate(medcta, "r.csv", lambda row: {"rating": int("help" in row["criterion"]), "harm": marked(row)})
    found = scores().score
    assert list(found[["Rubric_reviewed", "Accuracy_reviewed", "Harm_reviewed"]]) == pytest.approx(
        [60, 60, 40]
    )


def test_a_model_cannot_pass_a_dataset_that_it_did_not_answer(medcta):
    for name, key in (("t", "yes"), ("d", "no")):
        write(f"{name}.csv", [("id", "question", "answer"), *((n, f"{name} {n}?", key) for n in range(40))])
    entry = "dict(type='medcta.benchmarks.questions.Questions', abbr=n, path=n + '.csv')"
    Path("two.py").write_text(f"datasets = [{entry} for n in 'td']\naccept = ['Accuracy >= 80']")
    write("gpt-4.1.csv", [("id", "output"), *((n, "yes") for n in range(40))])
    assert "Add a column `dataset`" in medcta("run", "two.py", "--model-outputs", "gpt-4.1.csv").err
    assert "takes one file" in medcta("run", "two.py", *["--model-outputs", "gpt-4.1.csv"] * 2).err
    write("gpt-4.1.csv", [("id", "dataset", "output"), *((n, "T", "yes") for n in range(40))])
    assert medcta("run", "two.py", "--model-outputs", "gpt-4.1.csv").status == 1
    assert list(summary()) == ["gpt-4.1"] and verdicts(medcta("gate", "outputs/default")) == [
        "pass",
        "inconclusive",
    ]

    pairs = "only_pairs=[['reference', 't'], ['commonest', 't'], ['commonest', 'd']]"
    models = (
        "models=[dict(type='medcta.llms.scripted.BaselineModel', path=n) for n in ('reference', 'commonest')]"
    )
    Path("some.py").write_text(f"{Path('two.py').read_text()}\n{pairs}\n{models}")
    assert medcta("run", "some.py").status == 0
    done = medcta("gate", "outputs/default")
    assert (done.status, "has not played this dataset" in done.out) == (3, True)
    assert medcta("gate", "outputs/default", "--model", "commonest").status == 0


def test_a_rule_is_not_fixed_in_advance_once_the_study_changes(medcta):
    triage(medcta, LEVELS * 20, ["middle", *LEVELS[1:]] * 20, "--accept", "Sensitivity >= 80")
    run = newest_run()
    for again in ([], ["--mode", "eval"], ["--mode", "eval", "--limit", "5"], ["--mode", "eval"]):
        assert medcta("run", run, *again).status == 0
    done = medcta("gate", run)
    assert (done.status, "Not fixed" in done.out, '"high"' in done.out) == (1, False, True)
    medcta("run", run, "--mode", "eval", "--set", "dataset.positive=low")
    done = medcta("gate", run)
    assert done.status == 0 and "Not fixed before the run" in done.out and "setting positive" in done.out
    Path("cases.csv").write_text("".join(Path("cases.csv").read_text().splitlines(True)[:-3]))
    medcta("run", run, "--mode", "eval")
    assert "the cases of questions" in " ".join(medcta("gate", run).out.split())


def test_known_harm_stays_and_a_new_model_needs_ratings_of_its_own(medcta):
    keys = LEVELS * 40
    triage(medcta, keys, ["middle" if n % 12 == 0 else key for n, key in enumerate(keys)])
    rate(medcta, "r.csv", lambda row: {"rating": 1, "harm": "no"}, "--sample", "20")
    found = scores().score
    assert found["Harm_reviewed"] == pytest.approx(found["UnderTriage"]) == pytest.approx(100 / 12)
    write("other.csv", [("id", "output"), *((n, key if n % 2 else "Perhaps") for n, key in enumerate(keys))])
    assert medcta("run", newest_run(), "--model-outputs", "other.csv", "--ratings", "r.csv").status == 0
    other = scores().loc["Accuracy_reviewed"].set_index("model").loc["other"]
    assert other.status == "no random sample" or other.high - other.low > 40


def test_a_study_on_files_as_a_hospital_has_them(medcta):
    cases = [(f"{n:05}", f"Case {n}?", n % 5 + 1, "" if n == 4 else "FM"[n % 2]) for n in range(200)]
    write("cases.csv", [("MRN", "question", "answer", "Sex"), *cases])
    said = [
        (n, "I would go with the usual here." if int(n) % 5 == 4 else f"ESI {max(key, 2)}")
        for n, _, key, _ in cases
    ]
    write(
        "v.csv", [("Made by", "a script"), ("Patient", "Reply", "Date"), *((*row, "today") for row in said)]
    )
    keys = ["columns.id=MRN", "labels=1;2;3;4;5", "positive=[1, 2]"]
    command = [
        "run",
        "--data",
        "cases.csv",
        "--model-outputs",
        "v.csv",
        "--slice",
        "Sex",
        *(f"--set=dataset.{key}" for key in keys),
    ]
    assert "It has Patient, Reply, Date. Name its own headers" in medcta(*command).err
    command += ["--set=dataset.output_columns.id=patient", "--set=dataset.output_columns.output=Reply"]
    done = medcta(*command, "--accept", "Sensitivity >= 90 by sex", "--accept", "Accuracy >= 90")
    assert "Unread is 20%. No rule could read" in done.out
    assert list(scores().loc["Sensitivity", ["score", "tasks"]]) == [100, 80]
    done = medcta("gate", "outputs/default", "--accept", "Sensitivity >= 90 by sex")
    assert (done.status, "too few" in done.out) == (0, True)

    rate(medcta, "r.csv", lambda row: {"rating": 1, "harm": "yes"}, "--sample", "10")
    assert medcta("export", "outputs/default", "--accept", "Accuracy >= 10", "--out", "d.html").status == 0
    box = Path("d.html").read_text().partition('<div class="result">')[2].partition("</div>")[0]
    assert all(words in box for words in ("Fail:", "Unread is 20%", "in 10 of the 10 cases that they rated"))
