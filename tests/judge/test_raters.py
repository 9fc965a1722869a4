"""Several raters, the sheet that they fill in, and the statistics of agreement."""

import csv
import random
from collections import Counter
from pathlib import Path

import pytest
from PIL import Image

from medcta.judge_check.assessment import percent_cells
from medcta.report.agreement import kappa_interval
from medcta.report.tables import as_csv
from tests.support.judges import judging, row

YES_TO_GOOD = judging(lambda _, answer: "good" in answer)
FIRST = [(0, "good a", 1), (0, "good  a", 1), (1, "good b", 1), (2, "bad c", 0), (3, "bad d", 1)]
SECOND = [(0, "good a", 1), (1, "good b", 1), (2, "bad c", 0), (3, "bad d", 0), (4, "good e", 0)]


def save(name, rows, *more):
    (path := Path(name)).parent.mkdir(exist_ok=True)
    path.write_text(as_csv([("task", "answer", "rating", *more), *rows]))
    return f"--ratings={name}"


def one_file():
    rows = [(*each, name) for name, rows in (("first", FIRST), ("second", SECOND)) for each in rows]
    return [save("both.csv", rows, "Rater")]


def two_files():
    return [save("first.csv", FIRST), save("second.csv", SECOND), "--ratings=./first.csv"]


@pytest.mark.parametrize("files", [one_file, two_files])
def test_each_answer_is_judged_once_and_compared_with_each_rater(check, files):
    done = check("sample", *files(), "--probes=none", "--repeats=1", j=YES_TO_GOOD)
    assert len(check.server.requests) == 5
    pairs = ("j and the raters' majority", "j and first", "j and second", "first and second")
    assert [row(done.out, name)[:2] for name in pairs] == [
        *(["4", "75.00"], ["4", "75.00"], ["5", "80.00"], ["4", "75.00"])
    ]
    assert row(done.out, "first and second")[3] == "0.50" and row(done.out, "your ratings")[0] == "3/4"
    assert "evenly split on 1 answers" in done.out and "negation" not in done.out


def test_files_of_one_name_are_two_raters_and_a_change_of_mind_is_no_rating(check):
    files = save("a/r.csv", [(0, "good", 1), (1, "x", 1), (1, "x", 0)]), save("b/r.csv", [(0, "good", 0)])
    done = check("sample", *files, "--probes=none", j=YES_TO_GOOD)
    assert row(done.out, "a/r.csv and b/r.csv")[:2] == ["1", "0.00"]
    assert "a/r.csv rated one answer to task 1 both right and wrong" in done.err
    assert (done.status, row(done.out, "your ratings")[-1]) == (1, "INCOMPLETE")


def test_a_rater_is_one_person_in_any_case_and_an_unread_column_is_named(check):
    own = save("Alice.csv", [(0, "good a", "Y", "N"), (1, "bad b", "n", "Y")], "rating_2")
    shared = save("more.csv", [(2, "good c", "Right", "Alice")], "rater")
    done = check("sample", own, shared, "--probes=none", j=YES_TO_GOOD)
    assert row(done.out, "j and alice")[:2] == ["3", "100.00"] and "majority" not in done.out
    assert done.err.count("is not read") == 1 and "Alice.csv: the column rating_2 is not read" in done.err


def test_a_sampled_sheet_has_its_images_and_can_be_rated(medcta, serve, check):
    model = serve(lambda _: "Final Answer: <script>good</script>")
    flags = ["--model=openai/m", f"--base-url={model.url}", "--model=baseline/reference"]
    medcta("run", "eval_medcta_step", *flags, "--data=sample", "--limit=5")

    def sheet(count):
        out = Path(f"for raters/{count}.csv")
        assert (
            medcta("export", "outputs/default", "--format=ratings", "--sample", count, "-o", out).status == 0
        )
        with out.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    few, more = sheet(3), sheet(8)
    assert (len(few), len(more)) == (3, 8)
    assert {(r["task"], r["answer"]) for r in few} < {(r["task"], r["answer"]) for r in more}
    for answer in more:
        with Image.open(Path("for raters", answer["images"])) as image:
            assert not image.info
    Path("rated.csv").write_text(as_csv([more[0], *((r | {"rating": "yes"}).values() for r in more)]))
    done = check("sample", "--ratings=rated.csv", "--probes=none", j=judging(lambda *_: True))
    assert (done.status, row(done.out, "your ratings")[0]) == (0, "8/8")


def test_kappa_of_a_textbook_table():
    table = Counter({(True, True): 20, (True, False): 5, (False, True): 10, (False, False): 15})
    assert kappa_interval([table]).value == pytest.approx(0.4)
    assert kappa_interval([Counter([(True, True)])] * 9) is None
    perfect = kappa_interval([Counter([(True, True)]), Counter([(False, False)])] * 5)
    assert perfect.low < 0.7 and perfect.value == perfect.high == 1


@pytest.mark.parametrize(("tasks", "right"), [(20, 0.9), (60, 0.75)])
def test_intervals_cover_when_a_tasks_answers_go_together(tasks, right):
    rng, covered = random.Random(0), Counter()
    for _ in range(150):
        sides = [(truth := rng.random() < 0.5, truth == (rng.random() < right)) for _ in range(tasks)]
        tallies = [Counter({pair: rng.randint(1, 5)}) for pair in sides]
        _, low, high = kappa_interval(tallies)
        covered["kappa"] += low <= 2 * right - 1 <= high
        _, shown = percent_cells((n, a == b) for n, tally in enumerate(tallies) for a, b in tally.elements())
        low, high = map(float, shown.strip("[]").split(","))
        covered["agreement"] += low <= 100 * right <= high
    assert min(covered.values()) >= 0.9 * 150
