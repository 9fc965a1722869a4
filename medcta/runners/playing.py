"""Playing one episode, and the limits on how many are open at once."""

import asyncio
import contextlib
import resource
from collections.abc import AsyncIterator, Mapping

from medcta.agents.outside import CannotPlay
from medcta.benchmarks import Player
from medcta.errors import InputError
from medcta.llms.client import Endpoints
from medcta.llms.scripted import BaselineModel
from medcta.llms.spec import ModelSpec
from medcta.runners.plan import Dataset, Pair, Plan
from medcta.runners.scoring import explain
from medcta.store.ledger import Key, Ledger
from medcta.types import Episode, Task

_USUAL_CONCURRENCY = 16
_PASSES = 150
"""Passes of the event loop: enough to read a burst of replies, and to send the requests that follow."""
_OTHER_FILES = 32
"""Open files besides journals and models' connections: logs, the lock, tools, the event loop."""


async def play_episode(
    pair: Pair,
    key: Key,
    task: Task,
    ledger: Ledger,
    endpoints: Endpoints,
    conditions: Mapping[Dataset, dict[str, str]],
) -> Episode | None:
    """Store the episode and return it, or else store why it could not be played."""
    benchmark, model = pair.dataset.benchmark, pair.model
    try:
        scripted = isinstance(model.provider, BaselineModel)
        llm = pair.dataset.script(model.provider.path, task) if scripted else endpoints.client(model)
        player = Player(
            llm,
            ledger,
            key,
            agent=model.agent,
            scripted=scripted,
            unpaid=pair.added,
            model=model.abbr,
            budgeted=endpoints.budget is not None,
        )
        episode: Episode = await benchmark.play(task, player)
        stored = episode.model_dump(mode="json")
    except CannotPlay:
        raise
    except Exception as error:
        ledger.add_failure(key, explain(error))
        return None
    ledger.add_episode(key, stored, {} if pair.added else conditions[pair.dataset] | player.labels)
    return episode


class Slots:
    """Limits open episodes by endpoint, and not by model, since each holds its replies in memory.

    An endpoint gets twice its concurrency, which keeps it busy while some episodes wait for a tool or a
    retry.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._limits = {("model", name): asyncio.Semaphore(n) for name, n in plan.model_limits.items()}
        self._limits |= {("dataset", name): asyncio.Semaphore(n) for name, n in plan.dataset_limits.items()}
        self._at_endpoint: dict[tuple[str, str], asyncio.Semaphore] = {}
        self._judging = max((2 * _concurrency(plan, judge) for judge in plan.judges), default=1)
        self._at_judges = asyncio.Semaphore(self._judging)
        self._unpaid, self._paid_open = asyncio.Lock(), 0

    def players(self, pair: Pair) -> int:
        return 1 if pair.free else 2 * _concurrency(self._plan, pair.model)

    def scorers(self, pair: Pair) -> int:
        return 1 if pair.free else self._judging

    @contextlib.asynccontextmanager
    async def playing(self, pair: Pair) -> AsyncIterator[None]:
        free = contextlib.nullcontext()
        model = free if pair.added else self._limits.get(("model", pair.model.abbr), free)
        place = pair.model.address, pair.dataset.name
        if place not in self._at_endpoint:
            self._at_endpoint[place] = asyncio.Semaphore(self.players(pair))
        async with model, self._limits.get(("dataset", pair.dataset.name), free), self._at_endpoint[place]:
            if pair.free:
                await self._give_way()
            self._paid_open += not pair.free
            try:
                yield
            finally:
                self._paid_open -= not pair.free

    @contextlib.asynccontextmanager
    async def scoring(self, pair: Pair) -> AsyncIterator[None]:
        if pair.free:
            async with self._unpaid:
                await self._give_way()
                yield
        else:
            async with self._at_judges if self._plan.judges else contextlib.nullcontext():
                yield

    async def _give_way(self) -> None:
        """A baseline never waits, so it lets the models' waiting replies be read first."""
        for _ in range(_PASSES if self._paid_open else 1):
            await asyncio.sleep(0)


def check_open_files(plan: Plan) -> None:
    """Raise this process's limit on open files as far as the system allows, and refuse if that is too low."""
    callers = [spec for spec in (*plan.models, *plan.judges) if spec.is_live]
    # Each model keeps connections of its own, even at an address that it shares.
    needed = sum(_concurrency(plan, spec) for spec in callers) + len(plan.pairs) + _OTHER_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = max(4 * needed, 4096)  # tools, FHIR servers and outside agents have connections too
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with contextlib.suppress(ValueError, OSError):  # macOS has a lower limit than the one that it reports
            resource.setrlimit(
                resource.RLIMIT_NOFILE,
                (wanted if hard == resource.RLIM_INFINITY else min(wanted, hard), hard),
            )
        if (soft := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) < needed:
            raise InputError(
                f"this run may need {needed} open files, and the system allows {soft}. "
                "Raise the limit (ulimit -n), or lower --max-num-workers"
            )


def _concurrency(plan: Plan, spec: ModelSpec) -> int:
    return plan.concurrency or spec.concurrency or _USUAL_CONCURRENCY
