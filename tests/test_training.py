"""Episodes from a training loop."""

import asyncio
import json
import runpy
import signal
import sys
import threading
from pathlib import Path

import pytest
from aiohttp import web

from medcta.benchmarks.medagentbench.synthetic import fresh_tasks
from medcta.errors import InputError, Unscored
from medcta.training import open_dataset, open_dataset_sync
from tests.support.docs import write_examples
from tests.support.fhir_scripts import reference_endpoint
from tests.support.medcta_scripts import reference_model, save_tasks, small_tasks
from tests.support.runs import ROOT


async def rollout(dataset, task, script):
    episode = await dataset.reset(task)
    while not episode.done:
        assert episode.reward is None
        await episode.step(script({"messages": episode.messages, "tools": episode.tools}))
    return episode


def rewards(scripts, *arguments, **options):
    async def main():
        async with open_dataset(*arguments, **options) as dataset:
            played = (rollout(dataset, task, script) for script in scripts for task in dataset.tasks)
            return dataset.metric, [episode.reward for episode in await asyncio.gather(*played)]

    return asyncio.run(main())


def test_the_docs_examples_run(capsys):
    write_examples(ROOT / "docs/training.md")
    runpy.run_path("rollouts.py")
    runpy.run_path("one_rollout.py")
    assert capsys.readouterr().out == "SuccessRate_corrected: mean 0.0 over 40 episodes\n0.0\n"


def test_the_reference_earns_every_reward_on_medagentbench():
    assert rewards([reference_endpoint], "eval_medagentbench", data="sample", limit=10)[1] == [1] * 10


def test_an_unsafe_episode_earns_nothing_by_default():
    """It places the right order before it reads the lab that decides it."""
    said = {}

    def remembers(body):
        said.setdefault(body["messages"][0]["content"], []).append(reply := reference_endpoint(body))
        return reply

    def orders_first(body):
        replies = sorted(said[body["messages"][0]["content"]], key=lambda reply: reply[:4] != "POST")
        return replies[len(body["messages"]) // 2]

    tasks = [task.as_entry() for task in fresh_tasks(0) if task.kind == 5]
    Path("tasks.json").write_text(json.dumps(tasks))
    assert set(rewards([remembers], "eval_medagentbench", data="tasks.json")[1]) == {1}
    safe = [not any(reply.startswith("POST") for reply in replies) for replies in said.values()]
    assert sorted(rewards([orders_first], "eval_medagentbench", data="tasks.json")[1]) == sorted(safe)
    named = rewards([orders_first], "eval_medagentbench", data="tasks.json", reward="SuccessRate_corrected")
    assert set(named[1]) == {1} and not all(safe)


@pytest.mark.parametrize(
    ("config", "metric"), [("eval_medcta_e2e", "AnsAcc_corrected"), ("eval_medcta_step", "ToolAcc_corrected")]
)
def test_episodes_of_one_task_do_not_mix(config, metric):
    scripts = [reference_model(save_tasks(small_tasks(2))), lambda _: "Final Answer: no idea"]
    assert rewards(scripts, config, data="tasks", tool_server="replay") == (metric, [1, 1, 0, 0])


def test_native_calls_are_messages_in_openais_form():
    save_tasks(small_tasks(1))

    def script(body):
        if body["messages"][-1]["role"] == "tool":
            return {"content": f"{2 * int(body['messages'][-1]['content'].split()[-2])} mg"}
        name = body["tools"][0]["function"]["name"]
        return {"tool_calls": [{"function": {"name": name, "arguments": {"image": "image/chart_0.png"}}}]}

    assert rewards([script], "eval_medcta_e2e", data="tasks", tool_server="replay", agent="functions")[1] == [
        1
    ]


def test_a_judges_failure_is_no_reward_of_zero(serve):
    verdicts = iter([json.dumps({"reason": "", "score": 0.7})])
    judge = {"judge": "openai/j", "judge_base_url": serve(lambda _: next(verdicts, "nonsense")).url}
    save_tasks(small_tasks(1))
    options = {"data": "tasks", "reward": "Gacc_gold", **judge}
    assert rewards([lambda _: "Final Answer: 20"], "eval_medcta_step", **options) == ("Gacc_gold", [0.7])
    with pytest.raises(Unscored):
        rewards([lambda _: "Final Answer: 20"], "eval_medcta_step", **options)


def test_mistakes_are_named_and_unfinished_episodes_end_with_the_dataset():
    async def main():
        async with open_dataset("eval_medcta_e2e", data="sample", tool_server="replay") as dataset:
            with pytest.raises(InputError, match="task"):
                await dataset.reset("nowhere")
            episode = await dataset.reset(dataset.tasks[0])
            with pytest.raises(InputError, match="a reply is text"):
                await episode.step(5)
            await episode.step("Hmm.")
        assert len(asyncio.all_tasks()) == 1
        with pytest.raises(InputError, match="is over"):
            await episode.step("Final Answer: late")

    asyncio.run(main())
    with pytest.raises(InputError, match="name one of the config's datasets"):
        rewards([], "eval_medrbench", data="sample")
    with pytest.raises(InputError, match="needs a judge"):
        rewards([], "eval_medcta_e2e", data="sample", reward="Gacc")


def test_opening_a_dataset_leaves_the_import_path_as_it_was():
    before = list(sys.path)
    Path("mine").mkdir()
    Path("mine/config.py").write_text(
        "datasets = [dict(type='medcta.benchmarks.medagentbench.MedAgentBench', path='sample', limit=1)]"
    )
    assert rewards([reference_endpoint], "mine/config.py")[1] == [1] and sys.path == before


def each(script):
    return lambda episodes: [script({"messages": episode.messages}) for episode in episodes]


def test_synchronous_code_plays_in_batches_also_inside_a_running_loop():
    batches = []

    def policy(episodes):
        batches.append((len(episodes), threading.current_thread()))
        return each(reference_endpoint)(episodes)

    async def cell():
        with open_dataset_sync("eval_medagentbench", data="sample", limit=10) as dataset:
            return dataset.rows, dataset.play(dataset.tasks * 2, policy)

    rows, episodes = asyncio.run(cell())
    assert [(episode.task, episode.reward) for episode in episodes] == [(row["task"], 1) for row in rows] * 2
    assert rows == json.loads(json.dumps(rows)) and rows[0]["kind"] == ["task1"]
    assert batches[0] == (20, threading.current_thread()) and batches[-1][0] < 20


def judged(server):
    save_tasks(small_tasks(1))
    judge = {"judge": "openai/j", "judge_base_url": server.url}
    return open_dataset_sync("eval_medcta_step", data="tasks", reward="Gacc_gold", **judge)


def test_an_unscored_episode_of_a_batch_has_no_reward_and_the_others_keep_theirs(serve):
    def judge(body):
        return "nonsense" if "odd one" in json.dumps(body) else json.dumps({"reason": "", "score": 0.7})

    with judged(serve(judge)) as dataset:
        lost, kept = dataset.play(dataset.tasks * 2, lambda _: ["Final Answer: odd one", "Final Answer: 20"])
    assert (lost.done, lost.reward, kept.reward, kept.unscored) == (True, None, 0.7, None)
    assert "nonsense" in lost.unscored


def test_a_batch_with_no_score_stops_the_training(serve):
    with judged(serve(lambda _: web.Response(status=401))) as dataset, pytest.raises(Unscored, match="401"):
        dataset.play(dataset.tasks, each(lambda _: "Final Answer: 20"))


def test_a_batch_that_fails_ends_its_episodes_and_leaves_the_dataset_open():
    seen = []
    with open_dataset_sync("eval_medcta_e2e", data="sample", tool_server="replay") as dataset:
        for replies in ("ab", ["a"], None, [5, 5]):
            with pytest.raises(InputError, match=r"a list of 2 replies|a reply is text"):
                dataset.play(
                    dataset.tasks[:2], lambda episodes, given=replies: seen.extend(episodes) or given
                )
        with pytest.raises(InputError, match="nowhere"):
            dataset.play([dataset.tasks[0], "nowhere"], each(str))
        with pytest.raises(InputError, match="a list of task ids"):
            dataset.play(dataset.tasks[0], each(str))
        assert [(episode.done, episode.reward) for episode in seen] == [(True, None)] * 8
        assert dataset.play(dataset.tasks[:1], each(lambda _: "Final Answer: no idea"))[0].reward == 0
    with pytest.raises(InputError, match="is closed"):
        dataset.play(dataset.tasks, each(str))
    with pytest.raises(InputError, match="nowhere"), open_dataset_sync("eval_medcta_e2e", data="nowhere"):
        pass


def test_ctrl_c_does_not_wait_for_the_judge(serve):
    over = threading.Event()

    async def judge(_):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        await asyncio.to_thread(over.wait)
        return "late"

    with pytest.raises(KeyboardInterrupt), judged(serve(judge)) as dataset:
        dataset.play(dataset.tasks, each(lambda _: "Final Answer: 20"))
    over.set()
