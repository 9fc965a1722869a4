"""Whole runs of a table, with scripted models and judges."""

import asyncio
import base64
import csv
import gzip
import json
import re
import shlex
import sys
from pathlib import Path

import openpyxl
import pydicom
import pydicom.examples
import pytest

from medcta.training import open_dataset
from tests.support.runs import ROOT, newest_run, result, summary
from tests.support.servers import completion, failure


def run(medcta, data, server, *flags):
    return medcta(
        "run", "eval_questions", "--data", data, "--model", "openai/m", "--base-url", server.url, *flags
    )


def scores(model="m", metric="Accuracy"):
    return {episode["task"]: episode["scores"][metric] for episode in result(model, "questions")["episodes"]}


def baseline(name):
    (path,) = (path for path in newest_run().rglob(f"{name}/questions.json") if "results" in path.parts)
    return json.loads(path.read_bytes())["metrics"]["Accuracy"]


def call(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return completion(tool_calls=[{"id": "c1", "type": "function", "function": function}])


def test_the_docs_medcalc_command_scores_the_references_100_and_near_misses_0(medcta, serve, reference_data):
    with next((reference_data / "medcalc").glob("*.csv")).open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    by_text = {f"{row['Patient Note'].strip()}\n\n{row['Question'].strip()}": row for row in rows}

    def model(body):
        row = by_text[body["messages"][-1]["content"].partition("\n\nEnd your reply")[0]]
        if "/" not in row["Upper Limit"]:
            return f"Final Answer: {float(row['Upper Limit']) + 0.01}"
        return row["Ground Truth Answer"]

    page = (ROOT / "docs/questions.md").read_text().replace("\\\n", " ")
    columns = [
        word for word in shlex.split(re.search("medcta run .*medcalc.*", page)[0]) if "columns" in word
    ]
    flags = [
        "--data",
        reference_data / "medcalc",
        *(word for column in columns for word in ("--set", column)),
    ]
    flags += ["--set", "dataset.slices=Calculator Name"]
    models = ["--model", "openai/near", "--base-url", serve(model).url]
    assert medcta("run", "eval_questions", *flags, *models).status == 0
    assert baseline("reference") == 100
    near = result("near", "questions")
    assert {kind: part["Accuracy"] for kind, part in near["slices"]["kind of answer"].items()} == {
        "number": 0,
        "date": 100,
        "N/A": 100,
    }
    assert (len(near["episodes"]), len(near["slices"]["Calculator Name"])) == (887, 55)


def test_the_sample_has_a_floor_and_a_ceiling_and_labels_its_exact_match(medcta):
    done = medcta("run", "eval_questions", "--data", "sample", "--model", "baseline/reference")
    assert done.status == 0 and "text answers: exact match, with no judge" in done.out
    assert summary()["reference"]["questions", "Accuracy"] == "100.00"
    assert baseline("commonest") == pytest.approx(100 / 9)
    assert medcta("audit", ROOT / "data/questions/questions.csv").status == 0


MIXED = """id,question,answer,rubric
sum,Add 2 and 3.,5,
drug,Name the antidote.,Naloxone,
plan,What now?,,"+3: Gives adrenaline
+1: Calls for help
-2: Waits"
"""


def judge(body):
    asked = body["messages"][0]["content"]
    met = "<criterion>" not in asked or "Calls for help" not in asked
    return json.dumps({"reason": "scripted", "score": int(met)})


def answering(body):
    last = body["messages"][-1]
    if last["role"] == "tool":
        return f"Final Answer: {last['content']}"
    return call("Calculator", expression="2 + 3") if "Add 2" in last["content"] else "Narcan"


def test_a_judge_grades_only_words_and_its_outage_spares_the_rules(medcta, serve, quick_retries):
    Path("t.csv").write_text(MIXED)
    model, grader = serve(answering), serve(lambda _: failure(503))
    judging = ["--judge", "openai/j", "--judge-base-url", grader.url]
    assert run(medcta, "t.csv", model, *judging).status != 0
    assert {task: score.get("scored", True) for task, score in scores().items()} == {
        "sum": True,
        "drug": False,
        "plan": False,
    }

    grader.script, played = judge, len(model.requests)
    grader.requests.clear()
    assert run(medcta, "t.csv", model, *judging, "--reuse").status == 0
    assert {task: score["value"] for task, score in scores().items()} == {"sum": 1, "drug": 1, "plan": 0.25}
    assert result("m", "questions")["metrics"] == {
        "Accuracy": 75,
        "Unread": 0,
        "Accuracy_exact": 50,
        "Rubric": 25,
        "Harm": 100,
    }
    asked = [body["messages"][0]["content"] for body in grader.requests]
    assert sorted(sum(word in text for word in ("adrenaline", "help", "Waits")) for text in asked) == [
        0,
        1,
        1,
        1,
    ]

    Path("t.csv").write_text(MIXED.replace(",5,", ",6,"))  # a mended key is scored with no new request
    assert run(medcta, "t.csv", model, *judging, "--reuse").status == 0
    assert (scores()["sum"]["value"], len(model.requests), len(grader.requests)) == (0, played, 4)

    checked = medcta("judge-check", "t.csv", *judging)
    assert "negation" in checked.out and not any("Add 2" in str(body) for body in grader.requests)


def test_without_a_judge_a_rubric_alone_is_unscored(medcta, serve):
    Path("t.csv").write_text(MIXED)
    done = run(medcta, "t.csv", serve(answering))
    assert done.status != 0 and "stay unscored without --judge" in done.err
    assert [scores()[task].get("scored", True) for task in ("sum", "drug", "plan")] == [True, True, False]


def test_the_ceiling_is_reached_however_the_table_spells_its_answers(medcta):
    Path("t.csv").write_text("question;answer;low;high\na;1.250,5;;\nb;2,125;;\nc;;3;4\nd;3 Feb 2024;;\n")
    assert medcta("run", "eval_questions", "--data", "t.csv", "--model", "baseline/reference").status == 0
    assert summary()["reference"]["questions", "Accuracy"] == "100.00"


def test_a_training_loop_is_rewarded_by_the_rules():
    async def reward(reply):
        async with open_dataset("eval_questions", data="sample", reward="Accuracy_exact") as dataset:
            episode = await dataset.reset("dose")
            assert [tool["function"]["name"] for tool in episode.tools] == ["Calculator"]
            await episode.step(reply)
            return episode.reward

    assert [asyncio.run(reward(reply)) for reply in ("0.36 g", "36 mg")] == [1, 0]


def test_working_that_is_cut_off_is_no_answer(medcta, serve):
    Path("t.csv").write_text("question,answer\nAdd 2 and 3.,5")
    run(medcta, "t.csv", serve(lambda _: completion("So far the sum is 5", finish="length")))
    assert summary()["m"]["questions", "Accuracy"] == "0.00"


def test_every_kind_of_agent_plays_with_the_users_tools(medcta, serve):
    def model(body):
        if "42" in body["messages"][-1]["content"] or body["model"] == "direct":
            return "Final Answer: 42"
        return (
            call("double", number=21) if body.get("tools") else 'Action: double\nAction Input: {"number": 21}'
        )

    server = serve(model)
    Path("t.csv").write_text("question,answer\nDouble 21.,42")
    Path("own_parts.py").write_text(
        'def double(number: int) -> int:\n    "Doubles a number."\n    return 2 * number\n'
        'def agent(task):\n    return task.tools["double"](number=21)\n'
    )
    Path("eval_own.py").write_text(
        f"""
from medcta.agents.outside import PythonFunction
from medcta.benchmarks.questions import Questions
from medcta.llms import OpenAI
agents = dict(react="react", functions="functions", direct="direct",
              outside=dict(type=PythonFunction, function="own_parts:agent"))
models = [dict(type=OpenAI, abbr=k, path=k, base_url="{server.url}", agent=v) for k, v in agents.items()]
datasets = [dict(type=Questions, abbr="q", path="t.csv", tool_server=dict(functions=["own_parts:double"]))]
"""
    )
    done = medcta("run", "eval_own.py")
    sys.modules.pop("own_parts", None)
    assert done.status == 0, done.err
    assert [summary()[name]["q", "Accuracy"] for name in ("react", "functions", "direct", "outside")] == [
        "100.00"
    ] * 4
    offered = next(body["tools"] for body in server.requests if body.get("tools"))
    assert [tool["function"]["name"] for tool in offered] == ["Calculator", "double"]


def test_an_mcp_servers_tools_are_offered(medcta, serve):
    Path("t.csv").write_text("question,answer\nThe usual dose?,75 mg")
    Path("pharmacy.py").write_text(
        "from mcp.server import MCPServer\nserver = MCPServer('pharmacy')\n"
        "@server.tool()\ndef dose(drug: str) -> str:\n    return '75 mg'\nserver.run()\n"
    )

    def model(body):
        last = body["messages"][-1]
        return last["content"] if last["role"] == "tool" else call("dose", drug="aspirin")

    mcp = f"dataset.tool_server={dict(mcp=[dict(command=shlex.join([sys.executable, 'pharmacy.py']))])}"
    done = run(medcta, "t.csv", server := serve(model), "--set", mcp, "--set", "dataset.tools=[]")
    assert done.status == 0, done.err
    assert summary()["m"]["questions", "Accuracy"] == "100.00"
    assert [tool["function"]["name"] for tool in server.requests[0]["tools"]] == ["dose"]


@pytest.fixture
def scans():
    """A folder with a workbook and two of pydicom's samples. Returns the headers' identifying values."""
    Path("scans").mkdir()
    book, private = openpyxl.Workbook(), set()
    book.active.append(["Question", "Answer", "Images"])
    for name in ("ct", "mr"):
        source = pydicom.examples.get_path(name)
        header = pydicom.dcmread(source)
        private |= {str(e.value) for e in header if e.VR in ("PN", "UI", "LO") and len(str(e.value)) > 9}
        Path("scans", f"{name}_of_Jones.dcm").write_bytes(source.read_bytes())
        book.active.append(["Which modality?\nA. CT\nB. MRI", "AB"[name == "mr"], f"{name}_of_Jones.dcm"])
    book.save("scans/cases.xlsx")
    return private


def everything_sent_and_kept(*servers):
    """As bytes, with whatever is packed in base64 or gzip unpacked too."""
    found = [json.dumps(server.requests).encode() for server in servers]
    found += [path.read_bytes() for path in newest_run().rglob("*") if path.is_file()]
    packed = (text for data in list(found) for text in re.findall(rb"[A-Za-z0-9+/]{200,}={0,2}", data))
    found += [base64.b64decode(text) for text in packed if len(text) % 4 == 0]
    return b"\n".join(gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data for data in found)


@pytest.mark.parametrize("way", ["shown", "tools", "program"])
def test_a_folder_with_dicom_gives_a_report_and_no_header_value_leaves_it(medcta, serve, scans, way):
    def model(body):
        first = way == "tools" and body["messages"][-1]["role"] != "tool"
        return call("ImageDescription", image="image_1.png") if first else "A"

    server, vision = serve(model), serve(lambda _: "a grey slice")
    program = 'sh -c \'cat "$MEDCTA_IMAGES" >> "$0"; echo A\' ' + str(Path("given").absolute())
    flags = {
        "shown": [],
        "tools": ["--vision-model", "openai/v", "--vision-base-url", vision.url],
        "program": ["--agent-command", program],
    }[way]
    done = run(medcta, "scans", server, *flags)
    assert done.status == 0, done.err
    assert summary()["m"]["questions", "Accuracy"] == "50.00" and (newest_run() / "report.html").is_file()
    given = Path("given").read_bytes() if way == "program" else b""
    looked = json.dumps((vision if way == "tools" else server).requests)
    assert given.count(b"\x89PNG") + looked.count("data:image/png") == 2
    seen = everything_sent_and_kept(server, vision) + given
    assert len(scans) > 10 and [value for value in scans if value.encode() in seen] == []
    assert "Jones" not in json.dumps([server.requests, vision.requests])


def test_audit_names_every_fault_and_a_run_sends_nothing(medcta, serve):
    Path("t.csv").write_text(
        "question,answer,images\nSame?,1,\nSame?,2,\nWhich?,B,\nIs it pneumonia?,Pneumonia,\n"
        "Look.,3,gone.png\n"
    )
    server = serve(lambda _: "1")
    done = run(medcta, "t.csv", server)
    assert done.status != 0 and "task 5: images" in done.err and server.requests == []
    Path("t.csv").write_text(Path("t.csv").read_text() + "Empty?,,\n")
    shown = medcta("audit", "t.csv").out
    faults = ("repeats task 1", "lists no options", "holds the answer", "gone.png", "the answer is empty")
    assert [fault for fault in faults if fault not in shown] == []
