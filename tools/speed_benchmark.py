"""Measures the harness against its speed targets. docs/speed.md gives the method and the results.

    python tools/speed_benchmark.py --data DIR [OPTION ...] [LOAD ...]

Every process is measured whole, from outside. The endpoint is tools/speed_endpoint.py, on loopback.
"""

import argparse
import asyncio
import itertools
import json
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from speed_charts import measure_serving, write_charts
from speed_measuring import MEDCTA, Bench, endpoint, measure
from speed_outside import endpoint_cpu_ms

from medcta.benchmarks.healthbench.data import read_rows
from medcta.benchmarks.medcta.data import find_source
from medcta.report.runs import open_run
from medcta.training import open_dataset

ROWS = 50_000
BARE_SCRIPT = """
import asyncio, json, sys
from openai import AsyncOpenAI

async def main(url, file, in_flight, copies):
    client = AsyncOpenAI(base_url=url, api_key="EMPTY")
    bodies = iter(json.load(open(file)) * int(copies))
    async def send():
        for body in bodies:
            await client.chat.completions.create(**body)
    await asyncio.gather(*(send() for _ in range(int(in_flight))))

asyncio.run(main(*sys.argv[1:]))
"""


def bare_client(bench: Bench, in_flight: int) -> tuple[int, list[str]]:
    """How many requests the endpoint has received, and a command that sends as many of them again."""
    count, bodies = (received := bench.received())["count"], received["bodies"]
    (sent := bench.scratch / "requests.json").write_text(json.dumps(bodies))
    arguments = f"{bench.origin}/v1", sent, in_flight, count // len(bodies)
    return count, [sys.executable, "-c", BARE_SCRIPT, *map(str, arguments)]


def step(bench: Bench) -> bool:
    measure(command := bench.run("eval_medcta_step", bench.data, 32))
    count, bare_command = bare_client(bench, 32)
    ours, bare = bench.medians(command, bare_command)
    print(f"step mode, {count} requests: {ours}; bare AsyncOpenAI: {bare}; ratio {ours.wall / bare.wall:.2f}")
    return ours.wall <= 1.05 * bare.wall


def scale(bench: Bench) -> bool:
    tasks = json.loads(find_source(bench.data).read_bytes())
    larger = bench.scratch / "dataset.json"
    larger.write_text(
        json.dumps({f"{copy}-{name}": task for copy in range(10) for name, task in tasks.items()})
    )
    once, tenfold = (measure(bench.run("eval_medcta_step", data, 32)) for data in (bench.data, larger))
    print(f"ten times the tasks: {tenfold}; {tenfold.cpu / once.cpu:.1f} x the CPU")
    return tenfold.cpu <= 10 * once.cpu and tenfold.megabytes < 300


def table(bench: Bench) -> bool:
    question = (
        "Patient {} weighs {} kg, and is to get {} mg for each kilogram. What is the dose in milligrams?"
    )
    doses = ((number, 5 + number % 113, 2 + number % 47) for number in range(ROWS))
    rows = (f'"{question.format(*dose)}",{dose[1] * dose[2]}\n' for dose in doses)
    (data := bench.scratch / "table.csv").write_text("question,answer\n" + "".join(rows))
    ours = measure(bench.run("eval_questions", data, 16, name="instant"))
    count, bare_command = bare_client(bench, 16)
    again, bare = measure([MEDCTA, "run", str(bench.scratch / "runs")]), measure(bare_command)
    print(f"a table, {count} requests: {ours}; bare AsyncOpenAI: {bare}; {ours.cpu / bare.cpu:.2f} x its CPU")
    print(f"  continuing it: {again}; {again.cpu / ours.cpu:.3f} x the run's CPU")
    return ours.cpu <= 1.5 * bare.cpu and ours.megabytes < 400 and again.cpu <= ours.cpu / 10


def leaderboard(bench: Bench) -> bool:
    cost = measure(
        bench.run("eval_medcta_bench", bench.data, 256, 18, "--tool-server", "replay", *bench.judge)
    )
    count = bench.received()["count"]
    print(
        f"18 models, both modes, judged, {count} requests: {cost}; {count / cost.wall:.0f} requests a second"
    )
    return cost.megabytes < 500


def thinking(bench: Bench) -> bool:
    more = "--repeats=2", "--tool-server=replay", *bench.judge
    cost = measure(bench.run("eval_medcta_bench", bench.data, 64, 4, *more, name="thinker"))
    replies = bench.received()["characters"]
    stored = sum(file.stat().st_size for file in (bench.scratch / "runs").rglob("*") if file.is_file())
    print(f"4 thinking models x 2: {cost}; {replies / 1e6:.0f} MB of replies take {stored / replies:.2f} x")
    return cost.megabytes < 300 and stored <= 1.75 * replies


def large(bench: Bench) -> bool:
    more = "--repeats=3", "--tool-server=replay", *bench.judge
    command = bench.run("eval_medcta_bench", bench.data, 256, 18, *more, name="thinker")
    return whole_life("18 thinking models x 3", bench, command)


def medrbench(bench: Bench) -> bool:
    """The given cases, repeated to the size of the release. Each copy's summary differs."""
    if not bench.medrbench:
        raise SystemExit("the medrbench load needs --medrbench")
    (data := bench.scratch / "cases").mkdir()
    for kind, size in (("diagnosis", 957), ("treatment", 496)):
        cases = json.loads(next(bench.medrbench.glob(f"{kind}_[0-9]*.json")).read_bytes())
        copies = {}
        for number, case in zip(range(size), itertools.cycle(cases.values())):
            summary = f"Case {number}. {case['generate_case']['case_summary']}"
            copies[f"case{number}"] = case | {
                "generate_case": case["generate_case"] | {"case_summary": summary}
            }
        (data / f"{kind}.json").write_text(json.dumps(copies))
    command = bench.run("eval_medrbench", data, 256, 3, "--search=off", *bench.judge, name="thinker")
    return whole_life("full-size MedR-Bench, 3 thinking models", bench, command)


def healthbench(bench: Bench) -> bool:
    """The given conversations, repeated to the size of the release. Each copy's last message differs."""
    if not bench.healthbench:
        raise SystemExit("the healthbench load needs --healthbench")
    rows = [fields for _, fields in read_rows(bench.healthbench)]
    with (data := bench.scratch / "conversations.jsonl").open("w") as file:
        for number, row in zip(range(5000), itertools.cycle(rows)):
            *earlier, last = row["prompt"]
            prompt = [*earlier, last | {"content": f"{number}. {last['content']}"}]
            print(json.dumps(row | {"prompt_id": str(number), "prompt": prompt}), file=file)
    cost = measure(bench.run("eval_healthbench", data, 256, 1, *bench.judge, name="adviser"))
    received, run = bench.received(), open_run(bench.scratch / "runs").path
    repeated = received["repeated"] / received["judged"]
    print(f"full-size HealthBench, {received['count']} requests: {cost}")
    print(f"  {repeated:.1%} of the judge's characters repeat the start of a prompt that was just answered")
    print(f"  Chromium shows a verdict after {open_report(run / 'report.html', 'points'):.1f} s")
    return cost.megabytes < 500 and repeated >= 0.8


def whole_life(title: str, bench: Bench, command: Sequence[str]) -> bool:
    costs = {"run": measure(command)}
    received, run = bench.received(), open_run(bench.scratch / "runs").path
    costs["resume"] = measure([MEDCTA, "run", str(run)])
    costs["report"] = measure([MEDCTA, "run", str(run), "--mode=viz"])
    for form in ("csv", "messages"):
        costs[f"export {form}"] = measure([MEDCTA, "export", str(run), "--format", form])
    print(f"{title}: {received['count']} requests, {received['characters'] / 1e6:.0f} MB of replies")
    print(*(f"  {name}: {cost}" for name, cost in costs.items()), sep="\n")
    print(f"  Chromium shows a transcript after {open_report(run / 'report.html'):.1f} s")
    is_cheap = bench.received()["count"] == 0 and costs["resume"].cpu <= costs["run"].cpu / 10
    return is_cheap and all(cost.megabytes < 600 for cost in costs.values())


def open_report(report: Path, text: str = "Thinking") -> float:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        started = time.perf_counter()
        page.goto(f"{report.as_uri()}#view=tasks")
        page.get_by_text(text).locator("visible=true").first.wait_for(timeout=120_000)
        return time.perf_counter() - started


def outside(_: Bench) -> bool:
    print(f"the endpoint for outside agents: {(added := endpoint_cpu_ms()):.1f} ms of CPU a call")
    return added < 10


def training(bench: Bench) -> bool:
    replies = ['Action: Calculator\nAction Input: {"expression": "1 + 1"}'] * 3 + ["Final Answer: 2"]

    async def milliseconds() -> float:
        async with open_dataset("eval_medcta_e2e", data=bench.data, tool_server="replay") as dataset:
            started = time.perf_counter()
            for task in dataset.tasks:
                episode = await dataset.reset(task)
                for reply in replies:
                    await episode.step(reply)
            return 1000 * (time.perf_counter() - started) / len(dataset.tasks)

    print(f"a training episode of four replies: {(taken := asyncio.run(milliseconds())):.1f} ms")
    return taken < 20


def charts(bench: Bench) -> bool:
    if not bench.release:
        raise SystemExit("the charts load needs --release")
    write_charts(file := bench.scratch / "charts.ndjson", 100_000)
    ours, old = (measure_serving(checkout, file) for checkout in (Path(__file__).parents[1], bench.release))
    print(f"a FHIR server with 100,000 results: {ours}; release 2.0: {old}")
    return old.start >= 5 * ours.start and old.search >= 5 * ours.search


def help_text(bench: Bench) -> bool:
    ours, theirs = bench.medians([MEDCTA, "--help"], [sys.executable, "-c", "import openai"])
    print(f"medcta --help: {ours.wall:.2f} s; import openai: {theirs.wall:.2f} s")
    return ours.wall <= theirs.wall / 2


LOADS: dict[str, Callable[[Bench], bool]] = {
    "step": step,
    "scale": scale,
    "table": table,
    "leaderboard": leaderboard,
    "thinking": thinking,
    "large": large,
    "medrbench": medrbench,
    "healthbench": healthbench,
    "outside": outside,
    "training": training,
    "charts": charts,
    "help": help_text,
}


def main() -> int:
    parser = argparse.ArgumentParser(description="Measure the harness against its speed targets.")
    parser.add_argument("loads", nargs="*", help=f"of {', '.join(LOADS)}; all by default")
    parser.add_argument("--data", type=Path, required=True, help="a MedCTA folder with dataset.json")
    parser.add_argument("--medrbench", type=Path, help="a folder with MedR-Bench's two files of cases")
    parser.add_argument("--healthbench", type=Path, help="a file of HealthBench's conversations")
    parser.add_argument("--release", type=Path, help="a checkout of release 2.0, for the charts load")
    parser.add_argument("--rounds", type=int, default=21, help="runs behind each median")
    arguments = parser.parse_args()
    missed = []
    with tempfile.TemporaryDirectory() as scratch, endpoint() as origin:
        bench = Bench(
            arguments.data,
            arguments.medrbench,
            arguments.healthbench,
            arguments.release,
            Path(scratch),
            origin,
            arguments.rounds,
        )
        for name in arguments.loads or LOADS:
            bench.received()
            missed += [] if LOADS[name](bench) else [name]
            shutil.rmtree(bench.scratch / "runs", ignore_errors=True)
    print(f"Missed: {', '.join(missed)}" if missed else "Every target holds.")
    return len(missed) > 0


if __name__ == "__main__":
    sys.exit(main())
