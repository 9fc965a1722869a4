"""Episodes for a training loop: the caller plays the model, and the benchmark's graders give the reward."""

import asyncio
import contextlib
import contextvars
import functools
import json
import logging
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from anyio.from_thread import BlockingPortal, start_blocking_portal

from medcta.agents import RecordedModel
from medcta.benchmarks import Benchmark, RunContext, Transcript
from medcta.benchmarks.playing import agent_of, open_session, play_episode
from medcta.config.flags import Flags
from medcta.config.load import load_config
from medcta.errors import InputError, Unscored
from medcta.llms.client import Endpoints
from medcta.llms.completions import chat_messages
from medcta.llms.spec import ModelSpec
from medcta.parallel import together
from medcta.runners.dataset import Dataset
from medcta.runners.jury import NOT_APPLICABLE, Jury
from medcta.runners.plan import check_players
from medcta.settings import naming, refuse_unknown
from medcta.settings.scope import command_scope
from medcta.store.run import RunFolder
from medcta.types import LLM, FunctionCall, Metric, Reply, Request, Score, Task

log = logging.getLogger(__name__)

Asked = tuple[Request, asyncio.Future[Reply]]
Given = str | Mapping[str, Any] | Reply
Rewarded = tuple[float | None, Mapping[str, Score]]


class TrainingEpisode:
    """Until it is `done`, give the model `messages` and `tools`, and `step` with its reply."""

    def __init__(self, task: str, play: Callable[[LLM], Awaitable[Rewarded]]) -> None:
        self.task = task
        self.done = False
        self.reward: float | None = None
        """At most 1, once the episode is done. None if it is unscored or the metric does not apply."""
        self.unscored: str | None = None
        """Why the episode has no score, if a server or the judge failed."""
        self.scores: Mapping[str, Score] = {}
        """Every metric's score, with its reason."""
        self._queue: asyncio.Queue[Asked | None] = asyncio.Queue()
        self._asked: Asked | None = None
        self._playing = asyncio.ensure_future(play(_Caller(self._queue)))
        self._playing.add_done_callback(lambda _: self._queue.put_nowait(None))

    @property
    def request(self) -> Request:
        return self._waiting()[0]

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The whole request, in OpenAI's chat form."""
        return chat_messages(self.request.messages)

    @property
    def tools(self) -> list[dict[str, Any]]:
        """In OpenAI's form. Empty under a text protocol, whose prompt describes the tools."""
        return [{"type": "function", "function": f.model_dump()} for f in self.request.functions]

    async def step(self, reply: Given) -> None:
        """Play the model's reply: its text, or an assistant message in OpenAI's form."""
        self._waiting()[1].set_result(_as_reply(reply))
        await self._advance()

    def close(self) -> None:
        """Abandon an unfinished episode."""
        self._asked, self.done = None, True
        self._playing.cancel()

    def _waiting(self) -> Asked:
        if self._asked is None:
            raise InputError(
                f"the episode of task {self.task} {'is over' if self.done else 'is in mid-step'}"
            )
        return self._asked

    async def _advance(self) -> None:
        self._asked = None
        self._asked = await self._queue.get()
        if self._asked is None:
            self.done = True
            try:
                self.reward, self.scores = self._playing.result()
            except Unscored as error:
                self.unscored = str(error)
                raise


class TrainingDataset:
    """An open dataset. Any number of its episodes can be under way at once, of the same task too."""

    def __init__(
        self,
        dataset: Dataset,
        play: Callable[[Task, LLM], Awaitable[Transcript]],
        jury: Jury,
        metric: str,
        safe: bool,
    ) -> None:
        self.metric = metric
        """The metric that gives the reward."""
        self._name, self._play_episode, self._jury = dataset.name, play, jury
        self._harms = [each.name for each in self._jury.metrics if each.harm and safe]
        self._tasks = {task.id: task for task in dataset.tasks}
        self._open: set[TrainingEpisode] = set()
        self._closed = False
        self._context = (
            contextvars.copy_context()
        )  # it holds the config's folders, for episodes of any caller

    @property
    def tasks(self) -> list[str]:
        return list(self._tasks)

    @property
    def rows(self) -> list[dict[str, Any]]:
        """A row for each task, as `datasets.Dataset.from_list` takes them: its id, and its slices."""
        names = sorted({name for task in self._tasks.values() for name in task.slices})
        return [
            {name: list(task.slices.get(name, ())) for name in names} | {"task": task.id}
            for task in self._tasks.values()
        ]

    async def reset(self, task: str) -> TrainingEpisode:
        """Start a new episode of the task with this id."""
        await (episode := self._start(task))._advance()
        return episode

    def _start(self, task: str) -> TrainingEpisode:
        with naming(self._name):
            refuse_unknown([task], self._tasks, "task")
        play = functools.partial(self._play, self._tasks[task])
        self._open.add(episode := self._context.copy().run(TrainingEpisode, task, play))
        episode._playing.add_done_callback(lambda _: self._open.discard(episode))
        return episode

    async def _close(self) -> None:
        self._closed, unfinished = True, list(self._open)
        for episode in unfinished:
            episode.close()
        await asyncio.gather(*(episode._playing for episode in unfinished), return_exceptions=True)

    async def _play(self, task: Task, llm: LLM) -> Rewarded:
        scores = (await self._jury.grade(task, await self._play_episode(task, llm))).scores
        if not (score := scores.get(self.metric, NOT_APPLICABLE)).scored:
            raise Unscored(score.reason)
        if any(scores.get(name, NOT_APPLICABLE).value for name in self._harms):
            return 0.0, scores
        return score.value / score.total if score.total else None, scores


@contextlib.asynccontextmanager
async def open_dataset(
    config: str | Path,
    name: str | None = None,
    *,
    data: str | Path | None = None,
    judge: str | None = None,
    judge_base_url: str | None = None,
    reward: str | None = None,
    **settings: Any,
) -> AsyncIterator[TrainingDataset]:
    """Load a config's dataset and start what its episodes need. `settings` are keys of the dataset.

    `name` chooses among several datasets, and `reward` names another metric than the corrected score.
    Without `reward`, an episode that did harm earns 0.
    """
    flags = Flags(
        str(config),
        judges=[judge] if judge else (),
        judge_base_urls=[judge_base_url] if judge_base_url else (),
        dataset_keys=settings | ({"path": str(data)} if data else {}),
    )
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(command_scope())
        loaded, policy = load_config(flags), ModelSpec(abbr="in training", provider=None)
        if loaded.allow_hosts is not None:
            raise InputError("allow_hosts guards only runs, so leave it out of a config for training")
        dataset = Dataset.load(benchmark := _chosen(loaded.datasets, name))
        with naming(f"dataset {dataset.name}"):
            if (agent := agent_of(benchmark, policy)).is_outside:
                raise ValueError(
                    "an outside agent runs its own loop, so it cannot be stepped from a training loop"
                )
            metric = _reward_metric(benchmark.metrics(), reward, loaded.judge)
            check_players(dataset, [policy], loaded.judge)
        folder = RunFolder.at(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="medcta-"))))
        context = RunContext(folder, Endpoints(loaded.judge), loaded.judge)
        stack.push_async_callback(context.close)
        session = await stack.enter_async_context(open_session(benchmark, dataset.tasks, [policy], context))
        grading = await stack.enter_async_context(benchmark.scoring(context))
        jury = Jury(dataset, grading, loaded.judge if metric.judged else (), context)

        def play(task: Task, llm: LLM) -> Awaitable[Transcript]:
            return play_episode(benchmark, session, task, RecordedModel(llm, agent))

        opened = TrainingDataset(dataset, play, jury, metric.name, safe=not reward)
        stack.push_async_callback(opened._close)
        yield opened


class SyncDataset:
    """An open dataset for synchronous code. It plays episodes in batches, as a trainer generates replies."""

    def __init__(self, dataset: TrainingDataset, portal: BlockingPortal) -> None:
        self.metric, self.tasks, self.rows = dataset.metric, dataset.tasks, dataset.rows
        self._dataset, self._portal = dataset, portal

    def play(
        self, tasks: Iterable[str], policy: Callable[[list[TrainingEpisode]], Sequence[Given]]
    ) -> list[TrainingEpisode]:
        """A finished episode for each of these task ids.

        `policy` is called in the caller's thread with the episodes that wait, and returns a reply for each.
        An unscored episode ends with no reward, and the others go on. If all are unscored, this raises.
        """
        if isinstance(tasks, str):
            raise InputError(f"give a list of task ids, such as [{tasks!r}]")
        if self._dataset._closed:
            raise InputError("the dataset is closed: play its episodes inside the `with` block")
        episodes: list[TrainingEpisode] = []
        try:
            for task in tasks:
                episodes.append(self._portal.call(self._dataset._start, task))
            self._portal.call(_each, (episode._advance() for episode in episodes))
            while waiting := [episode for episode in episodes if not episode.done]:
                replies = policy(list(waiting))
                if not isinstance(replies, list | tuple) or len(replies) != len(waiting):
                    raise InputError(
                        f"the policy must return a list of {len(waiting)} replies, one for each episode"
                    )
                self._portal.call(_each, map(TrainingEpisode.step, waiting, replies))
        finally:
            for episode in episodes:
                self._portal.call(episode.close)
        if episodes and all(episode.unscored is not None for episode in episodes):
            raise Unscored(f"no episode of the batch has a score: {episodes[0].unscored}")
        return episodes


@contextlib.contextmanager
def open_dataset_sync(config: str | Path, name: str | None = None, **options: Any) -> Iterator[SyncDataset]:
    """`open_dataset` for synchronous code. Its event loop has its own thread, so a notebook can use it."""
    opening = open_dataset(config, name, **options)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(opening) as dataset:
        yield SyncDataset(dataset, portal)


async def _each(steps: Iterable[Awaitable[None]]) -> None:
    """Take the steps of several episodes at once. A failure of the set-up ends only its own episode."""

    async def take(step: Awaitable[None]) -> None:
        try:
            await step
        except Unscored as error:
            log.warning("an episode is unscored, and has no reward: %s", error)

    await together(map(take, steps))


class _Caller:
    """The model, as the benchmark sees it: each request waits for the caller's `step`."""

    def __init__(self, queue: asyncio.Queue[Asked | None]) -> None:
        self._queue = queue

    async def chat(self, request: Request) -> Reply:
        reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._queue.put_nowait((request, reply))
        return await reply


def _chosen(benchmarks: Sequence[Benchmark[Any]], name: str | None) -> Benchmark[Any]:
    fitting = [benchmark for benchmark in benchmarks if name in (None, benchmark.abbr)]
    if len(fitting) != 1:
        raise InputError(f"name one of the config's datasets: {', '.join(b.abbr for b in benchmarks)}")
    return fitting[0]


def _reward_metric(metrics: Sequence[Metric], wanted: str | None, judges: Sequence[ModelSpec]) -> Metric:
    """The metric that gives the reward. By default, the first with a corrected form, in order of importance.

    If none has a corrected form, it is the most important metric.
    """
    shares = {metric.name: metric for metric in metrics if metric.kind == "share"}
    gains = [metric for metric in shares.values() if metric.better == "higher"]
    ranked = sorted(gains, key=lambda metric: (not metric.primary, not metric.headline))
    corrected = [other.name for metric in ranked for other in gains if other.corrects == metric.name]
    if not (name := wanted or next(iter(corrected or [metric.name for metric in ranked]), None)):
        raise ValueError("it has no metric that could be a reward")
    refuse_unknown([name], shares, "metric")
    if shares[name].judged and not (judges or shares[name].judge_optional):
        raise ValueError(f"the reward {name} needs a judge: give judge='PROVIDER/NAME'")
    for spec in judges if shares[name].judged else ():
        spec.check()
    return shares[name]


def _as_reply(given: Given) -> Reply:
    if isinstance(given, Reply):
        return given
    if isinstance(given, str):
        return Reply(content=given)
    try:
        functions = [(call.get("id"), call["function"]) for call in given.get("tool_calls") or ()]
        calls = (
            FunctionCall(
                id=call_id or f"call{index:05}",
                name=function["name"],
                arguments=text
                if isinstance(text := function.get("arguments", ""), str)
                else json.dumps(text),
            )
            for index, (call_id, function) in enumerate(functions)
        )
        return Reply(content=given.get("content") or "", calls=tuple(calls))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError("a reply is text, or an assistant message as a dict in OpenAI's form") from error
