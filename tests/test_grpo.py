"""examples/grpo.py, with the real TRL and a real small model."""

import importlib.util
import json
import os
import re
import shlex
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from aiohttp import web

from medcta.training import SyncDataset, open_dataset_sync
from tests.support.chart_agents import reader
from tests.support.fhir_scripts import GLUCOSE_TASK, StandIn, bundle, lab, write_config
from tests.support.runs import ROOT, result, summary

pytestmark = pytest.mark.slow
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
END = "<|im_end|>"


@pytest.fixture
def grpo():
    """The script, as a module. What it changes in this process is put back."""
    os.umask(umask := os.umask(0o077))
    with mock.patch.dict(os.environ):
        spec = importlib.util.spec_from_file_location("grpo", ROOT / "examples/grpo.py")
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        yield module
    os.umask(umask)


def shorten(folder, kinds):
    """Keeps one task of each kind and one function, since reading the prompts is most of the time."""
    tasks, functions = (
        json.loads(Path(folder, name).read_text()) for name in ("tasks.json", "funcs_v1.json")
    )
    kept = [next(task for task in tasks if task["id"].startswith(f"{kind}_")) for kind in kinds]
    Path(folder, "tasks.json").write_text(json.dumps(kept))
    Path(folder, "funcs_v1.json").write_text(json.dumps(functions[:1]))


def own_tokens(ids, mask):
    return [token for token, counts in zip(ids, mask, strict=True) if counts]


def test_the_manuals_commands_take_two_steps_with_our_rewards_and_score_the_model(grpo, medcta, monkeypatch):
    """So small a model earns nothing, so a script writes the replies of each group's first episode."""
    manual = re.search(r"```bash\n(.*?)```", (ROOT / "docs/training.md").read_text(), re.S)[1]
    _, make, train, score = map(shlex.split, manual.splitlines())
    assert medcta(*make[1:], "--tasks", 40).status == 0
    shorten("tasks/train", ["record", "dose"])
    shorten("tasks/test", ["latest"])

    groups, waiting, said, last_request, losses = [], [], {}, {}, []
    play, sample, compute_loss = SyncDataset.play, grpo.generate, grpo.GRPOTrainer.compute_loss

    def watched_play(dataset, tasks, policy):
        def watched(episodes):
            waiting[:] = episodes
            if episodes[0] not in said:
                groups.append(episodes)
            last_request.update({episode: episode.messages for episode in episodes})
            return policy(episodes)

        return play(dataset, tasks, watched)

    def generate(trainer, prompts):
        for episode, prompt in zip(waiting, prompts, strict=True):
            if episode is groups[-1][0]:
                ids = trainer.processing_class.encode(reader()(episode.request) + END)
            else:
                (ids,) = sample(trainer, [prompt])
            said.setdefault(episode, []).append(ids)
        return [said[episode][-1] for episode in waiting]

    def watched_loss(trainer, model, inputs, **options):
        losses.append(inputs)
        return compute_loss(trainer, model, inputs, **options)

    monkeypatch.setattr(SyncDataset, "play", watched_play)
    monkeypatch.setattr(grpo, "generate", generate)
    monkeypatch.setattr(grpo.GRPOTrainer, "compute_loss", watched_loss)
    small = "--max_steps 2 --num_generations 2 --gradient_accumulation_steps 1 --max_completion_length 8"
    small += " --activation_checkpointing false --save_strategy no"
    trainer = grpo.main([*train[2:], "--model", MODEL, *small.split()])

    logged = [(step["rewards/medcta/mean"], step["grad_norm"] > 0) for step in trainer.state.log_history[:2]]
    assert [[episode.reward for episode in group] for group in groups] == [[1, 0], [1, 0]]
    assert logged == [(0.5, True), (0.5, True)]
    tokenizer = trainer.processing_class
    for group, inputs in zip(groups, losses, strict=True):
        order = inputs["advantages"].argsort(descending=True)  # TRL shuffles a batch
        assert inputs["advantages"][order].sign().tolist() == [1, -1]
        for episode, row in zip(group, order, strict=True):
            counted = (inputs["completion_mask"] * inputs["tool_mask"])[row].bool()
            assert inputs["completion_ids"][row][counted].tolist() == [
                t for ids in said[episode] for t in ids
            ]
            parts = (
                inputs[f"{p}_ids"][row][inputs[f"{p}_mask"][row].bool()] for p in ("prompt", "completion")
            )
            asked = tokenizer.apply_chat_template(
                last_request[episode], add_generation_prompt=True, tokenize=False
            )
            assert "".join(map(tokenizer.decode, parts)) == asked + tokenizer.decode(said[episode][-1])
        assert len(said[group[0]]) > 1

    assert Path("trained").stat().st_mode & 0o077 == 0
    done = medcta(*score[1:], "--set", "model.max_tokens=8", "--set", "dataset.max_round=2")
    assert done.status == 0, done.err
    assert summary()["trained"]["medagentbench", "coverage"] == "1/1"
    assert result("trained", "medagentbench")["usage"]["model"]["output_tokens"] > 0


def test_rollouts_that_are_cut_off_too_long_or_unscored(grpo, monkeypatch, quick_retries):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    trainer = SimpleNamespace(
        processing_class=tokenizer,
        eos_token_ids=[tokenizer.eos_token_id],
        chat_template_kwargs={},
        args=SimpleNamespace(max_completion_length=50),
    )

    def answer(request):
        if request.query.get("_id") == "down":
            return web.Response(status=503)
        note = {"marked": END, "long": "word " * 5000}.get(request.query.get("_id"), "")
        return bundle(lab(90, "2023-11-13T08:00:00+00:00") | {"note": [{"text": note}]})

    with StandIn(answer) as server:
        read = f"GET {server.base}Observation?patient=X1000001&code=GLU&_id="
        first, last = (
            [read + "cut", f"{read}marked{END}", f"{read}long{END}", f"{read}down{END}"],
            f"FINISH([90]){END}",
        )
        turns = iter([first, [last] * 2])
        monkeypatch.setattr(grpo, "generate", lambda *_: list(map(tokenizer.encode, next(turns))))
        with open_dataset_sync(write_config([GLUCOSE_TASK], fhir_api_base=server.base)) as dataset:
            output = grpo.rollout(dataset, dataset.tasks * 4, trainer, context_length=4000)
            with pytest.raises(SystemExit, match="no room for a reply in 100 tokens"):
                grpo.rollout(dataset, dataset.tasks, trainer, context_length=100)

    assert output["episode_reward"] == [1, 1, 0, None]
    counted = map(own_tokens, output["completion_ids"], output["env_mask"])
    assert list(map(tokenizer.decode, counted)) == [first[0] + last, first[1] + last, first[2], ""]
    assert [ids.count(tokenizer.eos_token_id) for ids in output["completion_ids"][:2]] == [3, 3]
