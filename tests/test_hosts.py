"""`allow_hosts` and the record of hosts, with scripted servers on two loopback addresses."""

import asyncio
import json
import os
import shutil
import socket
import sys
import urllib.request
from pathlib import Path

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

import medcta as api
from medcta.addresses import read_host
from medcta.benchmarks.fetching import fetch
from medcta.errors import InputError, Stopped
from medcta.hosts import guarding
from medcta.store.hosts import read_hosts
from medcta.store.run import RunFolder
from tests.support import projects
from tests.support.runs import ROOT, newest_run
from tests.support.servers import Loopback, completion

OWN_MODEL = """
import asyncio, threading, urllib.request
import aiohttp

def get(url):
    try:
        return urllib.request.urlopen(url).read().decode()
    except Exception as error:
        return f"Error: {error}"

class Own:
    def __init__(self, url, way):
        self.url, self.way = url, way

    async def chat(self, request):
        if self.way == "pool":
            await asyncio.get_running_loop().run_in_executor(None, get, self.url)
        elif self.way == "thread":
            (thread := threading.Thread(target=get, args=[self.url])).start()
            thread.join()
        else:
            async with aiohttp.ClientSession() as session, session.get(self.url):
                pass
        return "2"
"""


class Mock(Loopback):
    """Answers as a model on any path, as a proxy too, and redirects `/go?to=URL`."""

    def __init__(self, host):
        self.seen, self.on_request = [], lambda: None
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._answer)
        super().__init__(app, host)

    async def _answer(self, request):
        self.seen.append(request.host)
        self.on_request()
        if "to" in request.query:
            raise web.HTTPFound(request.query["to"])
        body = await request.json() if request.can_read_body else {}
        if body.get("tools") and body["messages"][-1]["role"] != "tool":
            call = {"id": "1", "type": "function", "function": {"name": "weigh", "arguments": "{}"}}
            return web.json_response(completion(tool_calls=[call]))
        return web.json_response(completion("2"))

    @property
    def host(self):
        return self.origin.removeprefix("http://")


@pytest.fixture(autouse=True)
def project(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(urllib.request, "_opener", None)  # it keeps the proxies that it first saw
    projects.write(
        {"table.csv": projects.TABLE, "c.py": projects.config() + "baselines = False", "own.py": OWN_MODEL}
    )


@pytest.fixture
def inside():
    with Mock("127.0.0.1") as server:
        yield server


@pytest.fixture
def outside():
    with Mock("127.0.0.2") as server:
        yield server


def record(run=None):
    return read_hosts(RunFolder(Path(run or newest_run())))


def model(server):
    return "--model", "openai/m", "--base-url", f"{server.origin}/private/v1"


def own(url, way):
    return dict(type="own.Own", abbr="own", url=url, way=way)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (" LLM.Example.org. ", "llm.example.org"),
        ("https://me:pw@LLM.example.org:8443/v1?key=1", "llm.example.org:8443"),
        ("llm.example.org/v1", "llm.example.org"),
        ("0:0:0:0:0:0:0:1", "[::1]"),
        ("http://[::1]:80/", "[::1]:80"),
        ("::ffff:10.0.0.5", "10.0.0.5"),
        ("bücher.example", "xn--bcher-kva.example"),
    ],
)
def test_a_host_may_be_typed_in_any_usual_way(typed, meant):
    assert str(read_host(typed)) == meant


@pytest.mark.parametrize(
    "typed",
    ["", "*", "*.example.org", ".example.org", "10.0.0.0/8", "a b", "a:b", "a:0", "a:99999", 80, None],
)
def test_what_is_not_one_host_is_refused(typed):
    with pytest.raises(ValueError, match="is not one host"):
        read_host(typed)


@given(st.text("aZ1.:[]/@*%é ", max_size=12))
def test_a_stored_host_reads_back_as_itself(typed):
    try:
        host = read_host(typed)
    except ValueError as error:
        assert "is not one host" in str(error)
    else:
        assert read_host(str(host)) == host


@pytest.mark.parametrize("dry", [(), ("--dry-run",)])
def test_an_unlisted_host_stops_the_run_before_any_request(medcta, inside, outside, dry):
    judge = "--judge", "openai/j", "--judge-base-url", outside.origin
    done = medcta("run", "c.py", *model(inside), *judge, "--allow-host", "127.0.0.1", *dry)
    assert done.status == 2 and f"{outside.host}: judge j" in done.err
    assert not (inside.seen or outside.seen or Path("outputs").exists())


@pytest.mark.parametrize(
    ("config", "flags", "use"),
    [
        ("eval_medagentbench", ["--fhir-api-base", "URL"], "the FHIR server"),
        ("eval_medcta_e2e", ["--tool-server", "URL"], "the tool server"),
        ("eval_medcta_e2e", ["--tool-server", "URL/mcp"], "the MCP server"),
        (
            "eval_questions",
            [
                "--vision-model",
                "openai/v",
                "--vision-base-url",
                "URL",
                "--set",
                "dataset.tools=['ImageDescription']",
            ],
            "vision v",
        ),
        (
            "eval_medrbench",
            ["--set", "dataset.search={'backend': 'europepmc', 'base_url': 'URL'}"],
            "Europe PMC",
        ),
        (
            "eval_agentclinic",
            ["--set", "dataset.patient={'type': 'medcta.llms.OpenAI', 'path': 'p', 'base_url': 'URL'}"],
            "patient p",
        ),
    ],
)
def test_services_are_foreseen(medcta, inside, outside, config, flags, use):
    flags = [flag.replace("URL", outside.origin) for flag in flags]
    judge = "--judge", "openai/j", "--judge-base-url", inside.origin
    done = medcta(
        "run",
        config,
        "--data",
        "sample",
        *model(inside),
        *judge,
        *flags,
        "--allow-host",
        inside.host,
        "--dry-run",
    )
    assert done.status == 2 and f"{outside.host}: {use}" in done.err, done.err


def test_the_record_is_kept_without_a_list_and_before_the_first_request(medcta, inside):
    folder, early = Path("outputs/default").absolute(), []
    inside.on_request = lambda: early.append(record(newest_run(folder)).sent)
    assert f"{inside.host}: model m" in medcta("run", "c.py", *model(inside), "--dry-run").out
    assert medcta("run", "c.py", *model(inside)).status == 0
    found = record()
    assert early[0] == found.sent == {inside.host: ["model m"]}
    assert (found.allowed, found.complete, found.blocked, found.programs) == (None, True, {}, [])
    assert "private" not in (newest_run() / "hosts/hosts.jsonl").read_text()

    lender = newest_run()
    assert medcta("run", "c.py", *model(inside), "--reuse-from", lender).status == 0
    assert (record().sent, record().borrowed_from) == ({}, [str(lender.absolute())])


def test_the_list_stays_with_the_run(medcta, inside, outside):
    assert medcta("run", "c.py", *model(inside), "--allow-host", inside.origin).status == 0
    judge = "--mode", "eval", "--judge", "openai/j", "--judge-base-url", outside.origin
    projects.write({"wider.py": projects.config() + "allow_hosts = ['127.0.0.1', '127.0.0.2']"})
    (saved,) = newest_run().glob("configs/*.py")
    for command in (
        ("run", newest_run(), *judge),
        ("run", "wider.py", "--reuse", *judge),
        ("run", saved, *judge[2:]),
    ):
        done = medcta(*command)
        assert done.status == 2 and f"{outside.host}: judge j" in done.err, done.err
    assert not outside.seen
    assert medcta("run", newest_run(), *judge, "--allow-host", "127.0.0.2").status == 0
    assert record().allowed == ["127.0.0.2"]


def test_a_check_of_the_judge_obeys_and_records(medcta, outside):
    projects.write(
        {"table.csv": "id,question,answer,type\na,Why the cough?,A dry cough from ramipril,text\n"}
    )
    projects.write({"c.py": projects.config() + "allow_hosts = ['127.0.0.1']"})
    check = "judge-check", "c.py", "--judge", "openai/j", "--judge-base-url", outside.origin
    assert f"{outside.host}: judge j" in medcta(*check).err and not outside.seen
    medcta(*check, "--allow-host", outside.host)
    assert record(newest_run("outputs/judge_check")).sent == {outside.host: ["judge j"]}


@pytest.mark.parametrize("line", ["allow_host = '127.0.0.1'", "allowed_hosts = []"])
def test_a_misspelt_key_is_refused(medcta, inside, line):
    judge = f"judge = dict(type='medcta.llms.OpenAI', path='j', base_url={inside.origin!r})"
    projects.write({"c.py": f"{projects.config()}{judge}\n{line}"})
    assert "did you mean 'allow_hosts'?" in medcta("run", "c.py", *model(inside)).err


def test_an_empty_list_allows_no_host(inside):
    run = api.run("c.py", model="baseline/reference", allow_host=[])
    assert run.complete and record(run).allowed == []
    for config in (run, next(run.path.glob("configs/*.py"))):
        with pytest.raises(InputError, match=f"{inside.host}: model m"):
            api.run(config, model="openai/m", base_url=inside.origin)


@pytest.mark.parametrize("way", ["aiohttp", "pool", "thread"])
def test_a_redirect_of_a_users_own_model_is_blocked_and_is_not_its_fault(inside, outside, way):
    url = f"{inside.origin}/go?to={outside.origin}".replace("127.0.0.1", "localhost")
    run = api.run("c.py", model=own(url, way), allow_host="localhost")
    assert not outside.seen and sum(run.unscored.values()) == 2
    assert all(f"{outside.host} is not in allow_hosts" in reason for reason in run.unscored)
    assert record(run).blocked == {outside.host: ["model own"]}
    assert record(run).sent == {inside.host.replace("127.0.0.1", "localhost"): ["model own"]}
    assert urllib.request.urlopen(outside.origin).status == 200


def test_a_tool_function_that_hides_the_error_leaves_its_task_unscored(inside, outside):
    tool = f"from own import get\ndef weigh() -> str:\n    'Weigh.'\n    return get({outside.origin!r})"
    projects.write({"scale.py": tool, "c.py": projects.config(tool_server={"functions": ["scale.weigh"]})})
    run = api.run("c.py", model="openai/m", base_url=inside.origin, agent="functions", allow_host=inside.host)
    assert sum(run.unscored.values()) == 2 and not outside.seen
    assert (record(run).blocked, [*record(run).sent]) == ({outside.host: ["tool weigh"]}, [inside.host])


def test_runs_in_one_process_keep_to_their_own_lists(inside, outside):
    projects.write({"asking.py": projects.ASKING.format(at_import="", at_call="")})

    async def both():
        runs = asyncio.gather(
            *(
                api.run_async(
                    "c.py", model="openai/m", base_url=s.origin, agent="asking:solve", allow_host=s.host
                )
                for s in (inside, outside)
            )
        )
        while not runs.done():  # the caller's own connections
            await asyncio.get_running_loop().run_in_executor(None, urllib.request.urlopen, outside.origin)
            await asyncio.sleep(0.05)
        return await runs

    for run, server in zip(asyncio.run(both()), (inside, outside), strict=True):
        assert run.complete and record(run).sent == {server.host: ["model m"]}


def test_a_proxy_and_the_host_behind_it_both_count(medcta, outside, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://me:secret@{outside.host}")
    run = "run", "c.py", "--model", "openai/m", "--base-url", "http://llm.test/v1"
    assert f"{outside.host}: proxy for model m" in medcta(*run, "--allow-host", "llm.test").err
    assert "llm.test:80: model m" in medcta(*run, "--allow-host", outside.host).err
    hidden = api.run("c.py", model=own("http://llm.test/", "pool"), allow_host=outside.host)
    assert record(hidden).blocked == {outside.host: ["proxy for model own"]} and not outside.seen
    assert medcta(*run, "--allow-host", f"llm.test,{outside.host}").status == 0
    assert record().sent == {outside.host: ["proxy for model m"], "llm.test:80": ["model m"]}


def test_downloads_and_name_lookups_obey_the_list(inside, outside):
    with guarding() as guard:
        guard.allowed = [read_host(inside.host)]
        with pytest.raises(InputError, match=f"{outside.host} is not in allow_hosts"):
            fetch(f"{inside.origin}/go?to={outside.origin}")
        with pytest.raises(Stopped):
            socket.getaddrinfo("llm.test", 80, flags=socket.AI_NUMERICHOST)  # this asks no name server
    assert not outside.seen


def test_other_programs_are_recorded(medcta):
    serving = (
        "import sys; from aiohttp import web; from tests.support.servers import completion\n"
        "async def answer(_): return web.json_response(completion('2'))\n"
        "(app := web.Application()).router.add_route('*', '/{path:.*}', answer)\n"
        "web.run_app(app, host='127.0.0.1', port=int(sys.argv[1]))"
    )
    projects.write({"serving.py": serving})
    serve = "--model", "openai/m", "--serve", f"PYTHONPATH={ROOT} {sys.executable} serving.py {{port}}"
    assert medcta("run", "c.py", *serve, "--set", "allow_hosts=[]").status == 0
    assert (record().sent, record().programs) == ({}, ["the server of m"])
    assert medcta("run", "c.py", "--agent-command", "echo 2").status == 0
    assert record().programs == ["the outside agent"]


@pytest.mark.parametrize("lost", ["key", "folder"])
def test_a_run_of_an_earlier_release_has_no_full_record(medcta, inside, lost):
    medcta("run", "c.py", *model(inside), "--limit", 1)
    shutil.rmtree(newest_run() / "hosts")
    if lost == "key":
        manifest = json.loads((path := newest_run() / "run.json").read_text())
        del manifest["records_hosts"]
        path.write_text(json.dumps(manifest))
        medcta("run", newest_run(), "--limit", 2)
        assert record().sent
    assert not record().complete
