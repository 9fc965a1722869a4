"""Play and score a plan in this process, with every pair under way at once."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, Self

from medcta.benchmarks import Player, Services
from medcta.files import digest
from medcta.judge import Judge
from medcta.llms.client import Endpoints
from medcta.llms.scripted import BaselineModel
from medcta.runners.plan import Dataset, Pair, Plan, Shard
from medcta.runners.progress import show_progress
from medcta.runners.scoring import Scorer, explain
from medcta.store.ledger import Key
from medcta.store.result_files import Packed
from medcta.store.results import Result
from medcta.store.run import RunFolder
from medcta.types import Task

log = logging.getLogger(__name__)
NOT_RECORDED = "no recorded reply"


Watch = Callable[[int, Counter[str], Endpoints], Coroutine[None, None, None]]
"""Follows a sitting until it is cancelled, as the progress bar does."""


def run_local(
    plan: Plan,
    run: RunFolder,
    *,
    infer: bool,
    evaluate: bool,
    shard: Shard | None = None,
    offline: str | None = None,
    watch: Watch = show_progress,
) -> Counter[str]:
    """Do what is left to do, and count the episodes left undone by their reason.

    With `offline`, no request is sent, and whatever needs one is unscored for that reason.
    """
    return asyncio.run(_Sitting(plan, run, infer, evaluate, shard, offline).run(watch))


def unjudged(plan: Plan, run: RunFolder, watch: Watch) -> dict[tuple[str, str], set[str]]:
    """The played tasks that cannot be scored without a request, by model and dataset name."""
    whole = Shard({pair.names: frozenset(task.id for task in pair.dataset.tasks) for pair in plan.pairs})
    sitting = _Sitting(plan, run, False, True, whole, "not asked yet")
    asyncio.run(sitting.run(watch))
    return sitting.unjudged


def prepare(plan: Plan, run: RunFolder, *, infer: bool, evaluate: bool) -> float:
    """Start and stop the services that the plan needs, to find faults early. Returns the cost so far."""

    async def start_and_stop() -> float:
        async with _Sitting(plan, run, infer, evaluate, None).opened() as sitting:
            return sitting.endpoints.spent

    return asyncio.run(start_and_stop())


class _Sitting:
    def __init__(
        self,
        plan: Plan,
        folder: RunFolder,
        infer: bool,
        evaluate: bool,
        shard: Shard | None,
        offline: str | None = None,
    ) -> None:
        self.plan, self.folder, self.infer, self.evaluate, self.shard = plan, folder, infer, evaluate, shard
        self.endpoints = Endpoints(
            [*plan.models, *plan.judges],
            concurrency=plan.concurrency,
            budget=plan.budget,
            share=shard.jobs if shard else 1,
            share_at=shard.jobs_at if shard else None,
            offline=offline,
        )
        self.endpoints.spent = shard.spent if shard else 0
        self.services = Services(folder, self.endpoints, plan.judges)
        pairs = (
            [p for p in plan.pairs if p.names in shard.tasks]
            if shard
            else [*plan.pairs, *plan.added_baselines()]
        )
        self.ledgers = {pair: folder.predictions(*pair.names, baseline=pair.added) for pair in pairs}
        self.limits = {("model", name): asyncio.Semaphore(n) for name, n in plan.model_limits.items()}
        self.limits |= {("dataset", name): asyncio.Semaphore(n) for name, n in plan.dataset_limits.items()}
        self.played_under: dict[Dataset, dict[str, str]] = {}
        self.scored_under: dict[Dataset, dict[str, str]] = {}
        self.judges: list[Judge] = []
        self.counts: Counter[str] = Counter()
        self.undone: Counter[str] = Counter()
        self.complete: set[Pair] = set()
        self.unjudged: dict[tuple[str, str], set[str]] = {}

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[Self]:
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(self.services.close)
            stack.push_async_callback(self.endpoints.close)
            for ledger in self.ledgers.values():
                stack.callback(ledger.close)
            await self._prepare(stack)
            yield self

    async def run(self, watch: Watch) -> Counter[str]:
        async with self.opened():
            total = sum(len(self._episodes(pair)) for pair in self.ledgers if not pair.added)
            try:
                async with asyncio.TaskGroup() as group:
                    bar = group.create_task(watch(total, self.counts, self.endpoints))
                    await asyncio.wait([group.create_task(self._run_pair(pair)) for pair in self.ledgers])
                    bar.cancel()
            except ExceptionGroup as errors:
                raise _first(errors) from None
        if not self.shard:
            self._record()
        return self.undone

    async def _prepare(self, stack: contextlib.AsyncExitStack) -> None:
        """Start every service before the first request, so that one that cannot start costs nothing."""
        for dataset in dict.fromkeys(pair.dataset for pair in self.ledgers):
            benchmark = dataset.benchmark
            if pending := [pair for pair in self.ledgers if pair.dataset is dataset and self._unplayed(pair)]:
                models = [pair.model for pair in pending if not pair.added]
                conditions = await stack.enter_async_context(
                    benchmark.playing(dataset.tasks, models, self.services)
                )
                if models:
                    dataset.claim_conditions(self.folder, conditions)
                    self.played_under[dataset] = conditions
            if self.evaluate:
                self.scored_under[dataset] = await stack.enter_async_context(benchmark.scoring(self.services))
        if self.evaluate:
            self.judges = [self.services.judge(spec) for spec in self.plan.judges]
        if not self.shard:
            usages = [usage for ledger in self.ledgers.values() for usage in ledger.usage.values()]
            self.endpoints.spent = sum(u.cost or 0 for u in (*usages, *self.services.usage().values()))
            if self.evaluate or self.played_under:
                self.folder.manifest.scored = []  # until this sitting ends, the results may be a mixture
            self.folder.save_manifest()

    def _episodes(self, pair: Pair) -> list[tuple[Key, Task]]:
        return [
            (k, task)
            for k, task in pair.episodes()
            if not self.shard or task.id in self.shard.tasks[pair.names]
        ]

    def _unplayed(self, pair: Pair) -> list[tuple[Key, Task]]:
        if not self.infer or pair.recorded is not None or (self.endpoints.offline and not pair.added):
            return []
        return [(key, task) for key, task in self._episodes(pair) if key not in self.ledgers[pair].episodes]

    async def _run_pair(self, pair: Pair) -> None:
        ledger = self.ledgers[pair]
        for task_id, episode in (pair.recorded or {}).items():
            if (task_id, 0) not in ledger.episodes:
                ledger.add_episode((task_id, 0), _dump(episode), {"replies": "recorded elsewhere"})
        scorer = Scorer(pair.dataset, () if pair.added else self.judges)
        scoring = asyncio.Semaphore(self._width(*self.plan.judges) if self.judges and not pair.added else 1)
        results: dict[Key, Packed] = {}
        unplayed = dict(self._unplayed(pair))
        queue = iter(unplayed.items())

        async def finish(key: Key, task: Task) -> None:
            problem = None
            if key not in ledger.episodes:
                problem = ledger.failures.get(key, "not played" if pair.recorded is None else NOT_RECORDED)
                results[key] = scorer.unscored(key, problem)
            elif self.evaluate:
                async with scoring:
                    results[key] = await scorer.score(key, task, ledger)
                problem = next(
                    (score.reason for score in results[key].brief.scores.values() if not score.scored), None
                )
                if problem is not None:
                    self.unjudged.setdefault(pair.names, set()).add(task.id)
            if not pair.added:
                self.counts.update(done=1, unscored=int(problem is not None))
                self.undone.update([] if problem is None else [problem])

        async def work() -> None:
            for key, task in queue:
                await self._play(pair, key, task)
                group.create_task(finish(key, task))  # a slow judge must not hold up the model

        async with asyncio.TaskGroup() as group:
            for _ in range(min(len(unplayed), 1 if pair.added else self._width(pair.model))):
                group.create_task(work())
            for key, task in self._episodes(pair):
                if key not in unplayed:
                    group.create_task(finish(key, task))
        ledger.close()
        if self.evaluate and not self.shard:
            self._save(pair, scorer, [results[key] for key, _ in pair.episodes()])

    def _width(self, *specs: Any) -> int:
        """Episodes to keep open: enough to fill the endpoint while some wait for a tool or a retry."""
        return 2 * max(self.plan.concurrency or spec.concurrency or 16 for spec in specs)

    async def _play(self, pair: Pair, key: Key, task: Task) -> None:
        benchmark, ledger, model = pair.dataset.benchmark, self.ledgers[pair], pair.model
        free = contextlib.nullcontext()
        model_limit = free if pair.added else self.limits.get(("model", model.abbr), free)
        async with model_limit, self.limits.get(("dataset", pair.dataset.name), free):
            try:
                scripted = isinstance(model.provider, BaselineModel)
                llm = (
                    benchmark.baselines()[model.provider.path].model(task)
                    if scripted
                    else self.endpoints.client(model)
                )
                player = Player(
                    llm,
                    ledger,
                    key,
                    agent=model.agent,
                    scripted=scripted,
                    unpaid=pair.added,
                    model=model.abbr,
                    budgeted=self.plan.budget is not None,
                )
                episode = _dump(await benchmark.play(task, player))
            except Exception as error:
                ledger.add_failure(key, explain(error))
            else:
                ledger.add_episode(
                    key, episode, {} if pair.added else self.played_under[pair.dataset] | player.labels
                )
                self.counts["played"] += not pair.added
        await asyncio.sleep(0)  # a script never waits, and would keep replies from being read

    def _save(self, pair: Pair, scorer: Scorer, packed: list[Packed]) -> None:
        episodes = [episode.brief for episode in packed]
        ledger, benchmark = self.ledgers[pair], pair.dataset.benchmark
        role: Any = "scripted" if isinstance(pair.model.provider, BaselineModel) else "model"
        judged = not pair.added and any(metric.judged for metric in benchmark.metrics())
        result = Result(
            model=pair.model.abbr,
            dataset=pair.dataset.name,
            role=benchmark.baselines()[pair.model.abbr].role if pair.added else role,
            judges={judge.abbr: digest(judge.helper_identity()) for judge in self.plan.judges if judged},
            conditions={name: sorted(values) for name, values in ledger.conditions.items()}
            | {name: [value] for name, value in self.scored_under[pair.dataset].items()},
            usage=dict(ledger.usage),
            metrics=scorer.totals(episodes),
            slices=scorer.slices(episodes),
            episodes=tuple(episodes),
        )
        self.folder.save_result(result, packed)
        if all(score.scored for episode in episodes for score in episode.scores.values()):
            self.complete.add(pair)

    def _record(self) -> None:
        manifest = self.folder.manifest
        manifest.shared_usage = self.services.usage()
        if self.evaluate:
            stored = (
                ledger.episodes.keys() - dict(p.episodes())
                for p, ledger in self.ledgers.items()
                if not p.added
            )
            if left_out := sum(map(len, stored)):
                log.warning(
                    "%d stored episodes are left out: repeat the run's --limit and --repeats to score them",
                    left_out,
                )
            for dataset in self.plan.datasets:
                self.folder.save_dataset(
                    dataset.info(max(p.repeats for p in self.plan.pairs if p.dataset is dataset))
                )
            manifest.scored = [pair.names for pair in self.plan.pairs]
            manifest.baselines = [pair.names for pair in self.ledgers if pair.added and pair in self.complete]
        self.folder.save_manifest()


def _dump(episode: Any) -> dict[str, Any]:
    return dict(episode.model_dump(mode="json"))


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
