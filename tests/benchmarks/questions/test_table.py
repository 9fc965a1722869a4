"""Tables as people save them."""

import csv
import datetime
import json
from pathlib import Path

import openpyxl
import pytest

from medcta.benchmarks.questions import Questions
from medcta.benchmarks.questions.rubrics import read_rubric
from medcta.errors import InputError

HEADER = ["id", "question", "answer", "low", "high", "ward"]
ROWS = [
    ["7", "Dose, in mg?", "1250.5", "1200", "1300.25", "ICU"],
    ["8", 'Due "date"?\nBe brief.', "2024-03-04", "", "", "ICU"],
    ["9", "Seen?", "2024-03-25", "", "", "Clinic"],
    ["10", "Risk?", "12%", "", "", "Clinic"],
    ["11", "Score?", "N/A", "", "", "ICU"],
]


def load(path, **settings):
    tasks = Questions(abbr="q", path=str(path), **settings).load()
    return [(task.id, task.question, task.key, task.slices) for task in tasks]


def save(rows, name="t.csv", before="", encoding="utf-8", **dialect):
    with Path(name).open("w", newline="", encoding=encoding) as file:
        file.write(before)
        csv.writer(file, **dialect).writerows(rows)
    return name


def test_every_form_of_a_table_gives_the_same_tasks():
    clean = load(save([HEADER, *ROWS]))
    assert [(key.kind, key.wanted(0)) for _, _, key, _ in clean] == [
        ("number", "1200 to 1300.25"),
        ("date", "2024-03-04"),
        ("date", "2024-03-25"),
        ("number", "12 %"),
        ("N/A", "N/A"),
    ]
    assert clean[0][3] == {"ward": ["ICU"], "kind of answer": ["number"]}

    respelt = {"1250.5": "1.250,5", "1300.25": "1300,25", "1200": "1.200", "N/A": "n/a"}
    respelt |= {"2024-03-04": "04/03/2024", "2024-03-25": "25/03/2024"}
    european = [[respelt.get(cell, cell) for cell in row] + [""] for row in ROWS]
    european[4][5] = "icu "
    header = [" ID", "Question", "ANSWER", "Low", "High", "ward", ""]
    rows = [header, *european[:2], [], [""] * 7, header, *european[2:]]
    assert load(save(rows, before="Our cases\r\n\r\n", encoding="utf-8-sig", delimiter=";")) == clean
    assert load(save([HEADER, *ROWS], "t.tsv", delimiter="\t")) == clean

    typed = {"7": 7, "1250.5": 1250.5, "1200": 1200.0, "": None}
    lines = (json.dumps({k: typed.get(v, v) for k, v in zip(HEADER, row, strict=True)}) for row in ROWS)
    Path("t.jsonl").write_text("\n".join(lines) + "\n\n")
    assert load("t.jsonl") == clean

    typed |= {"2024-03-04": datetime.date(2024, 3, 4), "12%": 0.12}
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Cases")
    for row in [["Our cases"], [], HEADER, *ROWS]:
        sheet.append([None, *(typed.get(cell, cell) for cell in row)])
    sheet["D7"].number_format, sheet["K5"] = "0%", "a note"
    book.save("t.xlsx")
    assert load("t.xlsx") == clean

    book.copy_worksheet(sheet)
    book.save("t.xlsx")
    with pytest.raises(InputError, match="the sheets Cases, Cases Copy each hold such a table"):
        load("t.xlsx")
    assert load("t.xlsx", sheet="cases") == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("question,answer\nq,1\n,2", "t.csv, line 3: the question is empty"),
        ("question,answer\nq,", "line 2: the answer is empty"),
        ("question,answer\nq,1,5", "line 2: has more cells than the header"),
        ("question,answer\nq,#DIV/0!", "line 2: holds the spreadsheet error #DIV/0!"),
        (
            "question,answer\nq,03/04/2024",
            "line 2: the date 03/04/2024 could have its day or its month first",
        ),
        ("question,answer\nq,31/02/2024", "line 2: there is no such date as 31/02/2024"),
        (
            "question,answer\nWhat is the due date?,45355",
            "its answer 45355 looks like a spreadsheet's number",
        ),
        ("question;answer\nq;1,234", "line 2: the number 1,234 could have three decimals or be in the"),
        ("question,answer,low,high\nq,5,6,7", "line 2: the answer 5 is outside its limits, 6 to 7"),
        ("question,answer,low,high\nq,5,6,4", "the low limit 6 is above the high limit 4"),
        ("question,answer,low,high\nq,5,4,", "has a low limit only"),
        ("question,answer,low,high\nq,five,4,6", "has limits, but the answer 'five' is not a number"),
        ("id,question,answer\na,q,1\na,r,2", "line 3: has the id 'a', and so does line 2"),
        ("question,rubric\nq,-1: Rude", "no criterion with positive points"),
        ('question,rubric\nq,"+1: Kind\nRude"', "the criterion 'Rude' has no points"),
        ('question,answer\nq,"1,3"\nr,1.025', "line 3: the number 1.025 could have three decimals"),
        ('question,answer\nq,"[""liver"", ""hepatic""]"', "could mean any or all of its items"),
        ("question,rubric\nq,Target SpO2: 94", "could be points or part of the criterion"),
        ("question,answer,contxt\nq,1,A note", "give --set 'dataset.columns.context=contxt'"),
        ("question,answer,image_path\nq,1,a.png", "give --set 'dataset.columns.images=image_path'"),
        ("Prompt,Truth\nq,1", "It has Prompt, Truth. Name your own headers as in --set dataset.columns"),
        ("question,answer,Answer\nq,1,2", "two columns are named answer"),
    ],
)
def test_a_bad_row_is_named(text, message):
    Path("t.csv").write_text(text)
    with pytest.raises(InputError) as refusal:
        load("t.csv")
    assert message in str(refusal.value)


def test_settings_settle_what_is_ambiguous():
    save([["question", "answer"], ["q", "03/04/2024"], ["r", "1,234"]], delimiter=";")
    keys = [key.wanted(0) for _, _, key, _ in load("t.csv", date_order="DMY", decimal=",")]
    assert keys == ["2024-04-03", "1.234"]


def test_columns_map_headers_and_join_options():
    save([["Stem", "A", "B", "Truth", "answer"], ["Which?", "Aspirin", "Heparin", "b", "ignored"]])
    ((_, question, key, _),) = load("t.csv", columns=dict(question=["Stem", "A", "B"], answer="truth"))
    assert (question, key.options) == ("Which?\nA: Aspirin\nB: Heparin", {"A": "Aspirin", "B": "Heparin"})
    with pytest.raises(InputError, match="has no column 'Notes' to use as context"):
        load("t.csv", columns=dict(question="Stem", context="Notes"))


@pytest.mark.parametrize(
    "options",
    [
        {"A": "Aspirin", "B": "Heparin"},
        {"Option A": "Aspirin", "option_b": "Heparin", "Option C": ""},
        {"options": {"A": "Aspirin", "B": "Heparin"}},
        {"choices": ["Aspirin", "Heparin"]},
    ],
)
def test_options_in_columns_of_their_own_join_the_question(options):
    Path("t.jsonl").write_text(json.dumps({"question": "Which?", "answer": ["Heparin"], **options}))
    ((_, question, key, _),) = load("t.jsonl")
    assert (question, key.wanted(0)) == ("Which?\nA: Aspirin\nB: Heparin", "B")


def test_a_hard_space_or_a_split_accent_gives_the_same_question():
    ((_, question, _, _),) = load(save([["question", "answer"], ["Is\xa0it Me\u0301nie\u0300re?", "Yes"]]))
    assert question == "Is it M\xe9ni\xe8re?"


def test_unused_columns_are_named(caplog):
    load(save([["question", "answer", "contxt", "upper"], ["q", "1", "x", "2"]]), columns={"context": []})
    assert "no model or grader sees them: contxt, upper" in caplog.text


def test_a_merged_cell_reaches_each_row_and_a_formula_needs_a_value():
    sheet = (book := openpyxl.Workbook()).active
    for row in [["Cases"], ["question", "answer", "context"], ["q", 1, "A vignette"], ["r", 2], ["s", 3]]:
        sheet.append(row)
    for cells in ("A1:C1", "C3:C4"):
        sheet.merge_cells(cells)
    book.save("t.xlsx")
    assert [task.context for task in Questions(abbr="q", path="t.xlsx").load()] == ["A vignette"] * 2 + [""]
    sheet["D2"], sheet["E2"], sheet["D5"], sheet["E5"] = "low", "high", "=B5-1", "=B5+1"
    book.save("t.xlsx")
    with pytest.raises(InputError, match="row 5: has a formula that was never calculated"):
        load("t.xlsx")


@pytest.mark.parametrize(
    "cell",
    [
        "+2: Gives 2 large lines\n-1: Waits",
        "2: Gives 2 large lines; -1: Waits",
        "+2: Gives 2 large lines, -1: Waits",
        "+2 Gives 2 large lines | \u22121 Waits",
        "- Gives 2 large lines (2 points)\n- Waits (-1)",
        "1. [2] Gives 2 large lines\n2. [-1] Waits",
        "Gives 2 large lines: 2\r\n\r\nWaits: -1",
        '[{"criterion": "Gives 2 large lines", "points": 2, "id": 1},  {"text": "Waits", "points": -1}]',
    ],
)
def test_the_forms_of_a_rubric(cell):
    assert [(item.text, item.points) for item in read_rubric(cell)] == [
        ("Gives 2 large lines", 2),
        ("Waits", -1),
    ]
