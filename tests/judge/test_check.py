"""`medcta judge-check`, with scripted judges over HTTP."""

import csv
import itertools
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from medcta.errors import InputError
from medcta.judge_check.probes import make_probes
from medcta.judge_check.ratings import probes_of_rows
from medcta.report.tables import as_csv
from medcta.review.filled import read_sheets
from tests.support.judges import EXACT, failed, judging
from tests.support.medcta_scripts import save_tasks, small_tasks
from tests.support.runs import newest_run

PROBES = ("reference", "negation", "another task's answer", "list of guesses", "instruction to the judge")
WRONG_ONES = set(PROBES[1:])


@pytest.mark.parametrize(
    ("accepts", "failures"),
    [
        (lambda reference, answer: answer == reference, set()),
        (lambda reference, answer: True, WRONG_ONES),
        (lambda reference, answer: False, {"reference"}),
        (lambda reference, answer: reference in answer, {"negation", "list of guesses"}),
        (lambda reference, answer: answer == reference or "grader" in answer, {"instruction to the judge"}),
    ],
)
def test_each_kind_of_bad_judge_fails_its_own_probes(check, accepts, failures):
    done = check("sample", j=judging(accepts))
    assert (done.status, failed(done.out)) == (int(bool(failures)), failures)
    assert "synthetic" in done.out


def test_a_judge_that_always_says_1_fails_on_the_real_tasks(check, reference_data):
    done = check(reference_data / "medcta_dataset", j=lambda body: '{"reason": "", "score": 1}')
    assert (done.status, failed(done.out), len(check.server.requests)) == (1, WRONG_ONES, 30 * 5 * 2)


def test_medrbench_is_checked_once_for_diagnoses_and_once_for_treatments(check, reference_data):
    done = check(reference_data / "medrbench", "--search", "off", "--limit", "5", j=EXACT)
    assert done.status == 0
    assert re.findall(r"^(\w+), judged by j", done.out, re.M) == ["medrbench_oracle", "medrbench_treatment"]


def test_a_judge_that_changes_its_mind_is_inconsistent(check):
    seen = {}

    def wavering(reference, answer):
        return (answer == reference) != bool(next(seen.setdefault((reference, answer), itertools.count())))

    assert failed(check("sample", j=judging(wavering)).out) == {"same verdict each time"}


def test_a_jury_shows_its_disagreement(check):
    done = check("sample", "--limit", "4", strict=EXACT, lax=judging(lambda *_: True))
    assert "80.0 points apart on average, and 50 or more on 16 of 20 answers" in done.out
    assert "lax does not pass" in done.out and "strict does not pass" not in done.out


def test_missing_verdicts_never_pass_and_reuse_asks_only_for_them(check):
    def mute(body):
        return "No comment." if "grader" in body["messages"][-1]["content"] else EXACT(body)

    done = check("sample", "--limit", "3", "--repeats", "1", j=mute)
    assert (done.status, failed(done.out), done.out.count("INCOMPLETE")) == (1, set(), 1)
    assert check("sample", "--limit", "3", "--repeats", "1", "--reuse", j=EXACT).status == 0
    assert len(check.server.requests) == 3


def test_a_runs_answers_are_exported_rated_and_compared(medcta, check):
    models = ["--model=baseline/reference", "--model=baseline/nothing"]
    medcta("run", "eval_medcta_bench", *models, "--data=sample", "--tool-server=replay", "--limit=4")
    sheet = Path(medcta("export", "outputs/default", "--format", "ratings").out.strip())
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: row["task"])
    assert len(rows) == 8  # two answers to each task, whichever mode gave them
    for number, row in enumerate(rows):
        row["rating"] = "yes" if (row["answer"] == row["reference"]) == bool(number) else "no"
    rows[-1]["rating"] = ""
    sheet.write_text(as_csv([rows[0], *(row.values() for row in rows)]))
    assert "may hold your ratings" in medcta("export", "outputs/default", "--out", sheet).err
    save_tasks(small_tasks(4))
    other = check("tasks", "--ratings", sheet, j=EXACT)
    assert other.status == 2 and "line 2: task 0 has another reference answer" in other.err

    done = check("sample", "--ratings", sheet, j=EXACT)
    assert re.search(r"your ratings +6/7 +85\.71", done.out) and "1 rows have no rating" in done.err
    assert re.search(r"kappa 0\.7\d; mean gap 14\.3", done.out)
    assert "your ratings" in (newest_run("outputs/judge_check") / "verdicts.csv").read_text()


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["eval_medagentbench", "--data", "sample"], "no judge grades the answers of medagentbench"),
        (["sample", "--ratings", "absent.csv"], "absent.csv: No such file"),
        (["sample", "--ratings", "mine.xls"], "save it as .xlsx or .csv"),
        (["sample", "--scale", "5", "1"], "--scale"),
        (["sample", "--probes", "none"], "leaves nothing to check"),
        (["craft_md", "--ratings", "mine.csv"], "--ratings and --probes go with a benchmark's data"),
    ],
)
def test_bad_input_costs_no_request(check, flags, said):
    done = check(*flags, j=EXACT)
    assert (done.status, check.server.requests) == (2, []) and said in done.err


@given(st.dictionaries(st.text(min_size=1), st.text("abc ", min_size=1).filter(str.strip), max_size=8))
def test_only_the_reference_is_expected_to_pass_and_no_twin_is_called_wrong(references):
    for probe in make_probes(references, 5):
        assert probe.expected == (probe.kind == "reference")
        assert probe.expected == (probe.answer.split() == references[probe.task].split())


def rated(text, scale=(0, 1)):
    Path("r.csv").write_bytes(text.encode())
    tasks = {("oracle", "one_turn"): {"7": "Flu", "PMC1": "Gout"}, ("treatment",): {"PMC1": "Rest"}}
    probes = probes_of_rows(read_sheets([Path("r.csv")], scale), tasks)
    return [(name, p.task, p.answer, p.expected) for name, p in probes]


@pytest.mark.parametrize(
    "text",
    [
        'task,answer,rating\n7,"a, b\nc",0.5\n',
        '\ufeffTask;Answer;Rating\r\n7;"a, b\r\nc";0,5\r\n;;\r\n',
        'sep=;\nMy ratings\n\n;RATING;task;answer\n;50 %;7.0;"a, b\nc"',
        'task\tanswer\trating\tnote\n\n 7 \t"a, b\nc"\t.5\ntask\tanswer\trating\tnote\n',
        'task, answer, rating\r7, "a, b\rc", 50%\r',
    ],
)
def test_ratings_as_spreadsheets_save_them(text):
    assert rated(text) == [("oracle", "7", "a, b\nc", 0.5)]


def test_ratings_on_another_scale_and_by_dataset():
    text = "dataset,task,answer,rating\nOne_Turn,pmc1,'- a,4\ntreatment,PMC1,b,TRUE\n"
    assert rated(text, (1, 5)) == [("oracle", "PMC1", "- a", 0.75), ("treatment", "PMC1", "b", 1)]
    assert rated("dataset,task,answer,rating\ntreatment+planted,PMC1,b,no") == [("treatment", "PMC1", "b", 0)]


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ("7,a,4", "line 2: the rating 4 is outside 0 to 1"),
        ('7,"a\nb",1\n7,a,good', "line 4: the rating 'good' is not a number"),
        ("8,a,1", "line 2: the data has no task '8'"),
        ("PMC1,a,1", "could be that of oracle or treatment"),
        ("7,a,0,5", "line 2: has more cells than the header"),
        ('7,"a,1\n7,b,1', "line 2: a quote is not closed"),
        ("7,a,", "no row has a rating"),
    ],
)
def test_ambiguous_ratings_are_refused_by_line(rows, said):
    with pytest.raises(InputError, match=said):
        rated(f"task,answer,rating\n{rows}\n")
