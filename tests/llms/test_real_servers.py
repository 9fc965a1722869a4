"""Whole runs against a real Ollama and a real llama.cpp. `.ci/servers` installs them and a 135M model."""

import asyncio
import os
import shlex
import socket
import subprocess
import urllib.request
from pathlib import Path

import pytest

from medcta.llms.client import Endpoints
from medcta.llms.spec import ModelSpec
from medcta.types import Message, Request
from medcta.watchdog import watched
from tests.support.runs import newest_run, result, summary, wait_until

OLLAMA, LLAMA_SERVER, GGUF = (os.environ.get(f"MEDCTA_{name}") for name in ("OLLAMA", "LLAMA_SERVER", "GGUF"))
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (OLLAMA and LLAMA_SERVER and GGUF), reason='needs `eval "$(.ci/servers)"`'),
]
# One task of each, with few turns. The function list is short, since reading the prompt is most of the time.
FUNCTIONS = """[{"name": "GET {api_base}/Patient", "description": "Search for patients.",
"parameters": {"type": "object", "properties": {"name": {"type": "string", "description": "Any name."}}}}]"""
CONFIG = """
from medcta.agents import ReAct
from medcta.benchmarks.medagentbench import MedAgentBench
from medcta.benchmarks.medcta import MedCTA

datasets = [
    dict(type=MedCTA, abbr="step", mode="every_with_gt", path="sample"),
    dict(type=MedCTA, abbr="e2e", mode="every", path="sample", agent=dict(type=ReAct, max_turn=2)),
    dict(type=MedAgentBench, abbr="ehr", path="sample", max_round=2, func_file="functions.json"),
]
"""
FEW = ("--limit", 1, "--set", "model.max_tokens=8", "--set", "model.concurrency=1")


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    """Its address. It serves `smol`, and the same weights as `cramped`, with a context of 256 tokens."""
    folder = tmp_path_factory.mktemp("ollama")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{free.getsockname()[1]}"
    env = os.environ | {"OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1", "HOME": str(folder)}
    env |= {"OLLAMA_MODELS": str(folder / "models")}
    quiet = {"env": env, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}

    def answers():
        try:
            return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{host}")
        except OSError:
            return False

    with subprocess.Popen(watched(f"{shlex.quote(OLLAMA)} serve"), start_new_session=True, **quiet) as server:
        try:
            wait_until(answers)
            for name, context in (("smol", 4096), ("cramped", 256)):
                settings = f"PARAMETER num_ctx {context}\nPARAMETER num_thread 1\n"
                (folder / "Modelfile").write_text(f"FROM {GGUF}\n{settings}")
                subprocess.run([OLLAMA, "create", name, "-f", folder / "Modelfile"], check=True, **quiet)
            yield f"http://{host}/v1"
        finally:
            server.terminate()


def run_all(medcta, *flags):
    Path("functions.json").write_text(FUNCTIONS)
    Path("config.py").write_text(CONFIG)
    done = medcta("run", "config.py", "--model", "openai/smol", *FEW, *flags)
    assert done.status == 0, done.err
    for dataset in ("step", "e2e", "ehr"):
        usage = result("smol", dataset)["usage"]["model"]
        assert summary()["smol"][dataset, "coverage"] == "1/1"
        assert usage["input_tokens"] > 100 and usage["output_tokens"] > 0
        assert (usage["served"], usage["other_model"]) == (["smol"], 0)
    assert "cut off at the output limit" in done.err


def test_ollama_plays_both_benchmarks(medcta, ollama):
    run_all(medcta, "--base-url", ollama)


def test_llama_cpp_plays_both_benchmarks_through_serve(medcta):
    command = shlex.join([LLAMA_SERVER, "-m", GGUF, "--alias", "smol", "--jinja", "--offline", "-t", "1"])
    run_all(
        medcta, "--serve", command + " -np 1 --host 127.0.0.1 --port {port}", "--set", "model.stream=True"
    )
    (log,) = newest_run().glob("logs/serve-smol-*.log")
    assert "listening" in log.read_text()
    with socket.socket() as probe:
        assert probe.connect_ex(("127.0.0.1", int(log.stem.rpartition("-")[2]))) != 0


def test_too_small_a_context_in_ollama_leaves_the_episode_unscored(medcta, ollama):
    done = medcta(
        "run",
        "eval_medagentbench",
        "--data",
        "sample",
        "--model",
        "openai/cramped",
        "--base-url",
        ollama,
        *FEW,
    )
    assert done.status == 1
    assert [cell for (_, metric), cell in summary()["cramped"].items() if metric == "coverage"] == ["0/1"]
    assert "context of 256 tokens" in done.err and "OLLAMA_CONTEXT_LENGTH" in done.err


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", ["chat", "responses"])
def test_ollama_answers_in_both_apis(ollama, api, stream):
    entry = dict(
        type="medcta.llms.OpenAI", path="smol", base_url=ollama, api=api, stream=stream, max_tokens=8
    )
    said = [("user", "Say hello."), ("assistant", "Hello."), ("user", "Say it again.")]

    async def ask():
        endpoints = Endpoints()
        try:
            client = endpoints.client(ModelSpec.model_validate(entry))
            return await client.chat(Request(tuple(Message(*turn) for turn in said)))
        finally:
            await endpoints.close()

    reply = asyncio.run(ask())
    assert reply.text.strip() and reply.input_tokens > 10 and reply.served == "smol"
