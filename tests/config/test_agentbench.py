"""MedAgentBench's YAML configs, laid out as in its repository."""

import json
from pathlib import Path

import pytest

from medcta.benchmarks.medagentbench.functions import OUR_FUNCTIONS
from medcta.config.flags import Flags
from medcta.config.load import load_config
from medcta.config.source import read_config
from tests.support.fhir_scripts import GLUCOSE_TASK, lab, reference_endpoint
from tests.support.hapi_pages import HapiPages, over
from tests.support.runs import newest_run, summary

FILES = {
    "assignments/default": """
import: definition.yaml
concurrency: {task: {ehr-std: 20}, agent: {mine: 10}}
assignments: [{agent: [mine], task: [ehr-std]}]
output: outputs/v1
""",
    "assignments/definition": """
definition:
  task:
    overwrite: {module: src.client.TaskClient, parameters: {controller_address: "http://ehr.test/api"}}
    import: ../tasks/all.yaml
  agent:
    import: [../agents/api.yaml, ../agents/fs.yaml]
""",
    "tasks/all": "default: {docker: {command: start}}\nimport: [ehr.yaml]",
    "tasks/ehr": """
default:
  module: src.server.tasks.medagentbench.MedAgentBench
  parameters: {concurrency: 6, max_round: 8, fhir_api_base: "FHIR"}
ehr-std:
  parameters: {name: ehr-std, data_file: tasks.json, func_file: "FUNCTIONS"}
""",
    "agents/api": """
mine: {import: ./chat.yaml, parameters: {name: a-label, body: {model: m-1, seed: 3}}}
twice: {import: ./chat.yaml}
twice: {import: ./chat.yaml}
""",
    "agents/chat": """
module: src.client.agents.HTTPAgent
parameters:
  url: MODEL/chat/completions
  headers: {Content-Type: application/json, Authorization: Bearer a-long-secret, Team: a}
  body: {temperature: 0, max_tokens: 2048}
  prompter: {name: role_content_dict, args: {agent_role: assistant}}
  return_format: "{response[choices][0][message][content]}"
""",
    "agents/fs": "default: {module: src.client.agents.FastChatAgent}\nvicuna: {parameters: {model_name: v}}",
}


def write(*changes, model="http://model.test/v1", fhir="http://ehr.test/fhir/"):
    Path("tasks.json").write_text(json.dumps([GLUCOSE_TASK]))
    for name, text in FILES.items():
        for old, new in (*changes, ("MODEL", model), ("FHIR", fhir), ("FUNCTIONS", str(OUR_FUNCTIONS))):
            text = text.replace(old, new)
        (path := Path(f"configs/{name}.yaml")).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return "configs/assignments/default.yaml"


@pytest.mark.parametrize("changes", [(), [("module: src.client.TaskClient, ", "")]])
def test_they_run_unchanged(medcta, serve, changes):
    model = serve(reference_endpoint)
    with HapiPages(over([lab(88, "2023-01-01T00:00:00Z") | {"id": "1"}])) as ehr:
        done = medcta("run", write(*changes, model=model.url, fhir=ehr.base))
    assert (done.status, summary("outputs/v1")["mine"]["ehr-std", "SuccessRate"]) == (0, "100.00")
    sent = {key: value for key, value in model.requests[0].items() if key != "messages"}
    assert sent == {"model": "m-1", "temperature": 0, "max_tokens": 2048, "seed": 3}
    assert (model.headers[0]["Authorization"], model.headers[0]["Team"]) == ("Bearer a-long-secret", "a")
    files = [file for file in newest_run("outputs/v1").rglob("*") if file.is_file()]
    assert not any(b"a-long-secret" in file.read_bytes() for file in files)


@pytest.mark.parametrize(
    ("header", "url", "key"),
    [
        (
            "Authorization: Bearer <% YOUR KEY %>",
            "https://api.openai.com/v1/chat/completions",
            "the-usual-one",
        ),
        ("Accept: any", "http://model.test/v1/chat/completions", "EMPTY"),
        ("Authorization: 'Bearer ${OWN_KEY}'", "http://model.test/v1/chat/completions", "my-own-one"),
        ("x-api-key: for-anthropic", "https://api.anthropic.com/v1/messages", "for-anthropic"),
    ],
)
def test_which_key_an_agent_gets(monkeypatch, header, url, key):
    monkeypatch.setenv("OPENAI_API_KEY", "the-usual-one")
    monkeypatch.setenv("OWN_KEY", "my-own-one")
    config = write(("Authorization: Bearer a-long-secret", header), ("MODEL/chat/completions", url))
    assert load_config(Flags(config)).models[0].provider.api_key == key


def test_how_imports_defaults_and_overwrites_merge():
    Path("more.json").write_text('{"a": {"list": [1], "x": "imported"}, "default": {"inner": true}}')
    Path("c.yaml").write_text("""
assignments: []
definition:
  import: more.json
  default: {x: default, y: default}
  overwrite: {z: overwritten}
  a: {list: [2], z: own}
  b: {y: own, schema: {type: integer, default: 1}}
""")
    assert read_config(Path("c.yaml"))["definition"] == {
        "a": {"list": [1, 2], "x": "imported", "y": "default", "z": "overwritten", "inner": True},
        "b": {"x": "default", "y": "own", "z": "overwritten", "schema": {"type": "integer", "default": 1}},
    }


def test_an_assigned_agent_may_be_named_default():
    Path("c.yaml").write_text(
        "assignments: [{agent: default}]\ndefinition: {agent: {default: {a: 1}, b: {}}}"
    )
    assert read_config(Path("c.yaml"))["definition"] == {"agent": {"default": {"a": 1}, "b": {}}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("./chat.yaml", "./absent.yaml"), "absent.yaml: No such file"),
        (("./chat.yaml", "./api.yaml"), "imports this file in turn"),
        (("./chat.yaml", "3"), "import: should name a .yaml"),
        (("[mine]", "[vicuna]"), "only HTTPAgent can be run"),
        (("func_file", "other_file"), "only MedAgentBench can be run"),
        (("/chat/completions", "/completions"), "url: should end in /chat/completions"),
        (("role_content_dict", "prompt_string"), "unknown prompter 'prompt_string'"),
    ],
)
def test_what_cannot_run_is_named(medcta, change, message):
    done = medcta("run", write(change))
    assert done.status == 2 and message in done.err and "a-long-secret" not in done.err
