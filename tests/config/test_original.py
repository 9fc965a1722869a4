"""Configs and agents written for the original, which is not installed."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from medcta.config.flags import Flags
from medcta.config.load import load_config
from medcta.config.source import read_config
from medcta.errors import InputError
from tests.support.medcta_scripts import reference_model, save_tasks, small_tasks
from tests.support.runs import summary

DATASETS = """\
from opencompass.datasets import GTABenchDataset, GTABenchEvaluator
from opencompass.openicl.icl_inferencer import AgentInferencer
from opencompass.openicl.icl_prompt_template import PromptTemplate
from opencompass.openicl.icl_retriever import ZeroRetriever

bench = [dict(
    abbr='gta_bench', type=GTABenchDataset, path='tasks',
    reader_cfg=dict(input_columns=['dialogs', 'resources'], output_column='gt_answer', test_range='[:2]'),
    infer_cfg=dict(
        prompt_template=dict(type=PromptTemplate, template='{questions}'),
        retriever=dict(type=ZeroRetriever),
        inferencer=dict(type=AgentInferencer, infer_mode='PLAYED')),
    eval_cfg=dict(evaluator=dict(type=GTABenchEvaluator, mode='SCORED')))]
"""
CONFIG = """\
from lagent.agents import ReAct
from mmengine.config import read_base
from opencompass.models import Claude, Gemini, OpenAI
from opencompass.models.lagent import LagentAgent
from opencompass.partitioners import SizePartitioner
from opencompass.runners import LocalRunner
from opencompass.tasks import OpenICLInferTask

with read_base():
    from .sets import bench as datasets

infer = dict(
    partitioner=dict(type=SizePartitioner, max_task_size=50, gen_task_coef=1),
    runner=dict(type=LocalRunner, task=dict(type=OpenICLInferTask)))
"""
TWO_MODELS = """
models = [
    dict(abbr=name, type=LagentAgent, agent_type=ReAct, max_turn=5, batch_size=8, strict_system_first=True,
         llm=dict(type=OpenAI, path=name, key='EMPTY', openai_api_base='URL/chat/completions', retry=1,
                  query_per_second=100, max_seq_len=4096, timeout=30, stop='<|im_end|>', temperature=0.7),
         tool_server=None, tool_meta=None)
    for name in ('good', 'lazy')]
"""
OWN_AGENT = """\
class Doubler:
    def __init__(self, llm, max_turn):
        self.llm = llm["type"](**{key: value for key, value in llm.items() if key != "type"})

    def next_step(self, history, resources, stop):
        if stop:
            return {"role": "assistant", "content": self.llm.chat([history[0]])}
        (image,) = (item["path"] for item in resources if item["type"] == "file")
        call = {"function": {"name": "OCR", "arguments": {"image": image}}}
        return {"role": "assistant", "tool_calls": [call]}

    def chat(self, query, memory, resources):
        history = [{"role": "user", "content": query}]
        seen = {"role": "tool", "content": "dose"}
        look, answer = (self.next_step(history, resources, stop) for stop in (False, True))
        return [look, seen, answer], None
"""


def write(models, played="every_with_gt", scored=None):
    Path("sets.py").write_text(DATASETS.replace("PLAYED", played).replace("SCORED", scored or played))
    Path("theirs.py").write_text(CONFIG + models)
    return "theirs.py"


@pytest.fixture
def server(serve):
    right = reference_model(save_tasks(small_tasks()))
    return serve(lambda body: right(body) if body["model"] == "good" else "Final Answer: 20 mg")


@pytest.mark.parametrize("agent", [[], ["--agent", "react"]])
def test_two_models_with_debug_each_get_their_own_scores(medcta, server, agent):
    done = medcta("run", write(TWO_MODELS.replace("URL", server.url)), "--debug", *agent)
    assert (done.status, done.err.count("have no effect here")) == (0, 1)
    rows = {
        m: [s["gta_bench", name] for name in ("InstAcc", "ArgAcc", "SummAcc")] for m, s in summary().items()
    }
    assert rows == {"good": ["100.00"] * 3, "lazy": ["33.33", "0.00", "50.00"]}
    sent = {(body["temperature"], *body["stop"]) for body in server.requests}
    assert (len(server.requests), sent) == (12, {(0.7, "<|im_end|>")})


def test_lagent_plays_end_to_end_with_its_own_prompt(medcta, server):
    from lagent.agents.react import CALL_PROTOCOL_EN

    config = write(TWO_MODELS.replace("URL", server.url), "every")
    assert medcta("run", config, "--tool-server", "replay").status == 0
    assert [scores["gta_bench", "AnsAcc"] for scores in summary().values()] == ["100.00", "50.00"]
    assert all(body["messages"][0]["content"].startswith(CALL_PROTOCOL_EN[:40]) for body in server.requests)
    assert any("dose 10 mg" in body["messages"][-1]["content"] for body in server.requests)


def test_without_lagent_the_error_names_the_extra_and_the_alternative(medcta, server, monkeypatch):
    monkeypatch.setitem(sys.modules, "lagent", None)
    done = medcta("run", write(TWO_MODELS.replace("URL", server.url)))
    assert done.status == 2 and "pip install '.[lagent]'" in done.err and "--agent react" in done.err


def test_modes_that_disagree_are_an_error(medcta, server):
    done = medcta("run", write(TWO_MODELS.replace("URL", server.url), "every", "every_with_gt"))
    assert done.status == 2 and "the modes disagree" in done.err


@pytest.mark.parametrize(
    ("mode", "scores"),
    [("every_with_gt", {"ArgAcc": "50.00"}), ("every", {"AnsAcc": "50.00", "p_f1": "100.00"})],
)
def test_a_custom_agent_plays_and_resumes(medcta, serve, mode, scores):
    save_tasks(small_tasks())
    server = serve(lambda body: "20 mg")
    Path("doubler.py").write_text(OWN_AGENT)
    llm = f"dict(type=OpenAI, path='m', key='EMPTY', openai_api_base='{server.url}')"
    models = f"from doubler import Doubler\nmodels = [dict(abbr='own', type=Doubler, max_turn=3, llm={llm})]"
    for more in ([], ["--reuse"]):
        assert (medcta("run", write(models, mode), *more).status, len(server.requests)) == (0, 2)
        assert {name: summary()["own"]["gta_bench", name] for name in scores} == scores


def test_claude_and_gemini_become_our_providers():
    entries = "dict(abbr=t, type=LagentAgent, agent_type=ReAct, llm=dict(type=c, path='p', key='a-long-key'))"
    config = load_config(Flags(write(f"models = [{entries} for t, c in (('c', Claude), ('g', Gemini))]")))
    assert [type(model.provider).__name__ for model in config.models] == ["Anthropic", "Gemini"]
    assert "a-long-key" not in json.dumps([model.identity() for model in config.models])


def test_a_custom_agent_without_the_modes_method_is_refused(medcta):
    save_tasks(small_tasks())
    Path("stepper.py").write_text("class Stepper:\n    def next_step(self, history, resources, stop): ...\n")
    done = medcta("run", write("from stepper import Stepper\nmodels = [dict(type=Stepper)]", "every"))
    assert done.status == 2 and "Stepper has no chat method" in done.err


@pytest.mark.parametrize(
    ("tools", "mode", "metric"),
    [
        ("tool_meta='data/MCTA/toolmeta.json'", "every_with_gt", "ArgAcc"),
        ("tool_server='replay'", "every", "AnsAcc"),
    ],
)
def test_medctas_config_runs_without_the_dataset_file_that_its_repository_lacks(
    medcta, server, tools, mode, metric
):
    config = CONFIG.replace(".sets import bench", ".datasets.gta_bench import gta_bench_datasets")
    models = TWO_MODELS.replace("URL", server.url).replace("tool_server=None, tool_meta=None", tools)
    Path("eval_medcta_bench.py").write_text(config + models)
    done = medcta("run", "./eval_medcta_bench.py", "--data", "tasks")
    assert (done.status, summary()["good"]["gta_bench", metric]) == (0, "100.00")
    assert done.err.count("datasets/gta_bench.py is missing") == 1 and f"mode {mode!r}" in done.err

    Path("datasets").mkdir()
    theirs = DATASETS.replace("bench = ", "gta_bench_datasets = ").replace("'gta_bench'", "'own'")
    Path("datasets/gta_bench.py").write_text(theirs.replace("PLAYED", mode).replace("SCORED", mode))
    assert [dataset.abbr for dataset in load_config(Flags("./eval_medcta_bench.py")).datasets] == ["own"]


def test_the_model_keys_of_todays_opencompass(medcta, server):
    models = f"""
from opencompass.models import OpenAISDK
from opencompass.utils.text_postprocessors import extract_non_reasoning_content
models = [dict(
    type=OpenAISDK, path='good', key='EMPTY', openai_api_base=['{server.url}', '{server.url}/other'],
    pred_postprocessor=dict(type=extract_non_reasoning_content), tokenizer_path='a/b', verbose=True,
    think_tag='</think>', max_workers=4, status_code_mappings={{400: ''}}, min_out_len=1, max_out_len=99,
    extra_body=dict(top_k=5),
    openai_extra_kwargs=dict(seed=7, temperature=0.5, extra_body=dict(min_p=0.1),
                             extra_headers=dict(Team='a')))]
"""
    done = medcta("run", write(models))
    assert (done.status, done.err.count("have no effect here"), done.err.count("first of its 2 URLs")) == (
        0,
        1,
        1,
    )
    sent = {key: value for key, value in server.requests[0].items() if key not in ("messages", "stop")}
    assert sent == dict(model="good", temperature=0.5, max_tokens=99, top_k=5, seed=7, min_p=0.1)
    assert server.headers[0]["Team"] == "a"


def test_keys_of_the_other_opencompass_classes():
    models = """
models = [
    dict(type='HuggingFacewithChatTemplate', path='h', tokenizer_path='h', stop_words=['<e>'], batch_size=8,
         model_kwargs=dict(device_map='auto', torch_dtype='torch.bfloat16', trust_remote_code=True)),
    dict(type='ClaudeSDK', path='c', key='ENV', thinking=dict(type='adaptive'),
         claude_extra_kwargs=dict(top_k=3))]
"""
    local, claude = (model.provider for model in load_config(Flags(write(models))).models)
    assert (local.stop, local.dtype, local.trust_remote_code) == (("<e>",), "bfloat16", True)
    assert claude.extra_body == {"thinking": {"type": "adaptive"}, "top_k": 3}
    with pytest.raises(InputError, match="peft_path"):
        load_config(Flags(write(models.replace("tokenizer_path", "peft_path"))))


def test_threads_can_load_configs_at_once():
    path = Path(write("import os\nimport time\ntime.sleep(0.01)\nwork_dir = os.path.join('a', 'b')\n"))
    with ThreadPoolExecutor(4) as pool:
        assert {config["work_dir"] for config in pool.map(read_config, [path] * 12)} == {"a/b"}
