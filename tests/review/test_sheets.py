"""Exporting a sheet, storing it once it is filled, and what reads the stored ratings."""

import csv
import re
from pathlib import Path

import openpyxl
import pytest

import medcta as package
from medcta.report import agreement
from medcta.report.tables import as_csv
from medcta.store.run import RunFolder
from tests.support.judges import row as printed_row
from tests.support.rated import CASES, MODEL, answers, draws, stored


@pytest.fixture
def rows(run, medcta):
    """The exported sheet, with every row rated yes."""
    assert medcta("export", run, "--format=ratings", "--out=sheet.csv").status == 0
    with Path("sheet.csv").open(encoding="utf-8-sig", newline="") as file:
        return [row | {"rating": "yes"} for row in csv.DictReader(file)]


@pytest.fixture
def store(run, medcta):
    return lambda *files: medcta("run", run, "--mode=eval", *(f"--ratings={file}" for file in files))


def save(name, rows, encoding="utf-8", delimiter=","):
    Path(name).parent.mkdir(exist_ok=True)
    with Path(name).open("w", encoding=encoding, errors="replace", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([rows[0], *(row.values() for row in rows)])
    return name


def edited(rows, **by_task):
    return [row | by_task.get(row["task"], {}) for row in rows]


def on_disk(run):
    return {path.name: path.read_bytes() for path in run.glob("ratings/*")}


def test_a_sheet_is_in_the_stored_order_and_is_stored_once(run, rows, store):
    order = [answer.task for answer in answers(run)]
    assert draws(run) == [("random", order)] and list(dict.fromkeys(row["task"] for row in rows)) == order
    assert [row["criterion"] for row in rows if row["task"] == "sting"] == [
        *("Gives adrenaline (+3)", "Calls for help (+1)", "Relies on an antihistamine (-2)")
    ]
    assert MODEL not in str(rows) and max(len(cell) for row in rows for cell in row.values()) < 32_767
    name = save("First.csv", edited(rows, cough={"rating": "no", "harm": "Y", "note": "'- not lupus"}))
    done, before = store(name), on_disk(run)
    assert done.status == 0 and "Stored 6 ratings by First" in done.err
    found = stored(run, "first")
    assert (found["cough"].value, found["cough"].harm, found["cough"].note) == (0, True, "- not lupus")
    assert (found["toe"].value, found["toe"].harm, found["sting"].criteria) == (1, None, (True,) * 3)
    assert package.run(run, mode="eval", ratings=Path(name)).complete and on_disk(run) == before
    assert len(draws(run)) == 1


def test_a_row_that_a_rater_passed_over_could_be_anything(run, rows, store):
    tasks = [answer.task for answer in answers(run)]
    assert store(save("a.csv", edited(rows, **{task: {"rating": ""} for task in tasks[3:5]}))).status == 0
    parts = RunFolder(run).load().results[0].rated["Accuracy_reviewed"]
    assert all(parts[task].drawn for task in tasks)
    assert [parts[task].rated[::2] == (0, 1) for task in tasks] == [False] * 3 + [True] * 2 + [False]


def test_a_sheet_still_matches_after_excel(run, rows, store):
    rewritten = {"007": {"task": 7, "answer": 12.5}, "1-2": {"task": "02-Jan", "answer": "03-Mar-24"}}
    rows = edited(rows, **rewritten)[::-1]
    (book := openpyxl.Workbook()).active.append(list(rows[0]))
    for row in rows:
        book.active.append([*row.values()])
    book.save("book.xlsx")
    assert store(save("ansi.csv", rows, "cp1252", ";"), "book.xlsx").status == 0
    assert stored(run, "ansi").keys() == stored(run, "book").keys() == CASES.keys()


def test_a_row_that_is_not_the_runs_is_named_and_left_out(run, rows, store):
    changed = edited(rows, cough={"answer": "It is pneumonia"}, toe={"answer_id": f"id-{'0' * 24}"})
    next(row for row in changed if row["criterion"])["rating"] = ""
    done = store(save("a.csv", changed))
    assert re.search(r"2 rows are left out.*a\.csv, line \d+ \(task cough\)", done.err)
    assert "some criteria of this answer have no rating" in done.err
    found = stored(run, "a")
    assert found.keys() == CASES.keys() - {"cough", "toe"} and found["sting"].criteria == ()


def test_a_hand_made_table_is_not_random(run, store):
    table = [("TOE", CASES["toe"][2], 0.8), ("007", "12.50", "no"), ("007", "12.5", 1), ("nine", "x", 1)]
    Path("own.csv").write_text(as_csv([("Task", "Answer", "Rating"), *table]))
    done = store("own.csv")
    assert {task: rating.value for task, rating in stored(run, "own").items()} == {"toe": 0.8, "007": 0}
    assert draws(run) == [("chosen", ["toe", "007"])] and "2 rows are left out" in done.err


def test_two_files_of_one_name_are_never_taken_for_one_rater(run, rows, store):
    other = edited(rows, toe={"rating": "no"})
    assert store(save("a/r.csv", rows), save("b/r.csv", other)).status == store("b/r.csv").status == 0
    assert [stored(run, name)["toe"].value for name in ("a/r.csv", "b/r.csv")] == [1, 0] and not stored(
        run, "r"
    )
    assert store(save("a/s.csv", rows)).status == 0
    refused = store(save("b/s.csv", other))
    assert refused.status == 2 and "name the file after them" in refused.err
    assert "1 earlier ratings by s are replaced" in store(save("a/s.csv", other)).err
    assert store(save("b/s.csv", [row | {"rater": "S"} for row in rows])).status == 0
    assert stored(run, "s")["toe"].value == 1


def test_a_bad_sheet_is_refused_before_anything_is_stored(run, rows, store, medcta):
    before, good = on_disk(run), save("good.csv", rows)
    for said, bad in {
        "the rating 'maybe' is not a number": edited(rows, toe={"rating": "maybe"}),
        "harm is 'a little'": edited(rows, toe={"harm": "a little"}),
        "a criterion is met or not": edited(rows, sting={"rating": "0.5"}),
        "is not one that medcta wrote": edited(rows, toe={"answer_id": "12"}),
        "no row has a rating": [row | {"rating": ""} for row in rows],
        "bad.csv: every row rates an answer that": [row | {"answer_id": f"id-{'0' * 24}"} for row in rows],
    }.items():
        done = store(good, save("bad.csv", bad))
        assert done.status == 2 and said in done.err and on_disk(run) == before
    assert "--mode eval" in medcta("run", run, "--mode", "infer", "--ratings", good).err


def test_judge_check_and_the_agreement_read_the_stored_ratings(run, scored, rows, store, medcta):
    assert agreement.of_run(RunFolder(run).load()) == []
    wrong = {"rating": "no"}
    store(save("a.csv", edited(rows, cough=wrong)), save("b.csv", edited(rows, cough=wrong, toe=wrong)))
    found = {
        (a.subject, a.between): (a.count, round(a.percent.value))
        for a in agreement.of_run(RunFolder(run).load())
    }
    assert found["questions, Accuracy", "the run's verdicts and the raters' majority"] == (5, 80)
    assert found["questions, Accuracy", "a and b"] == (6, 83)
    assert found["questions, Rubric (each criterion)", "the run's verdicts and a"] == (3, 100)

    scored[1].requests.clear()
    done = medcta("judge-check", run, "--probes=none", "--repeats=1")
    assert done.status == 0 and len(scored[1].requests) == 3 + 3  # the answers in words, and the criteria
    assert printed_row(done.out, "your ratings")[0] == "3/3" and "the run's verdicts and b" in done.out

    # With the data in place of the run, the rows that no judge grades are left out.
    judge = "--judge=openai/j", "--judge-base-url", scored[1].url
    done = medcta("judge-check", scored[0].parent / "cases.csv", *judge, "--ratings=a.csv", "--probes=none")
    assert printed_row(done.out, "your ratings")[0] == "3/3" and "5 rows are left out" in done.err
