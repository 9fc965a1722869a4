"""Estimating tokens for --dry-run, by letting the scripted reference play a few tasks.

No model is called, and no server of the user's: the rehearsal uses the benchmark's default set-up.
"""

import contextlib
import json
import logging
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from medcta.benchmarks import Player, Services
from medcta.errors import Unscored
from medcta.judge import Judge
from medcta.llms.client import Endpoints
from medcta.llms.scripted import Script
from medcta.llms.spec import ModelSpec
from medcta.runners.plan import Dataset
from medcta.runners.selection import Selection
from medcta.store.run import RunFolder
from medcta.types import LLM, Reply, Request, Task

log = logging.getLogger(__name__)

TASKS = 10
CHARACTERS_PER_TOKEN = 4


@dataclass
class Sizes:
    """The tokens of each request, by who would have been asked: "model", "judge" or a helper."""

    episodes: int = 0
    requests: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def add(self, role: str, request: Request) -> None:
        texts = [message.content for message in request.messages]
        texts += [json.dumps(function.model_dump()) for function in request.functions]
        self.requests[role].append(sum(map(len, texts)) / CHARACTERS_PER_TOKEN)


@dataclass(frozen=True)
class _Measuring:
    """A stand-in model that records each request's size. With no script to reply, it stops its caller."""

    sizes: Sizes
    role: str
    script: LLM | None = None

    async def chat(self, request: Request) -> Reply:
        self.sizes.add(self.role, request)
        if self.script is None:
            raise Unscored("a rehearsal has no judge")
        return await self.script.chat(request)


class _Understudy(Player):
    sizes: Sizes

    async def consult(
        self, llm: LLM, role: str, request: Request, fault: Callable[[Reply], str | None] | None = None
    ) -> Reply:
        self.sizes.add(role, request)
        return Reply(content="A reply of a few sentences. " * 10)


async def rehearse(dataset: Dataset, judges: Sequence[ModelSpec]) -> Sizes:
    """What cannot be rehearsed, as when an extra is missing, is left out of the sizes."""
    given, sizes = dataset.benchmark, Sizes()
    fields = type(given).model_fields
    places = [key for key in given.may_change & given.play_only if key in fields]
    benchmark = given.model_copy(
        update={key: fields[key].get_default(call_default_factory=True) for key in places}
    )
    tasks = Selection(sample=TASKS).apply(dataset.tasks, dataset.name, dataset.data_hash)
    async with contextlib.AsyncExitStack() as stack:
        run = RunFolder.at(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        services = Services(run, Endpoints(offline="a dry run sends nothing"), judges)
        stack.push_async_callback(services.endpoints.close)
        stack.callback(services.close)
        try:
            await stack.enter_async_context(benchmark.playing(tasks, [], services))
        except Exception as error:
            log.debug("%s cannot be rehearsed", dataset.name, exc_info=error)
            return sizes
        for task in tasks:
            sizes.episodes += 1
            with contextlib.suppress(Exception):  # the requests so far still give a size
                await _play(replace(dataset, benchmark=benchmark), task, services, sizes)
    return sizes


async def _play(dataset: Dataset, task: Task, services: Services, sizes: Sizes) -> None:
    benchmark = dataset.benchmark
    # A reference that answers at once, as AgentClinic's does, says nothing of a real episode's length.
    name = next((name for name in ("thorough", "reference") if name in benchmark.baselines()), None)
    script = dataset.script(name, task) if name else Script(lambda _: "")
    model = _Measuring(sizes, "model", script)
    player = _Understudy(
        model, ledger := services.cache("rehearsal"), (task.id, 0), scripted=True, unpaid=True
    )
    player.sizes = sizes
    episode = await benchmark.play(task, player)
    if services.judges:
        await benchmark.score(task, episode, Judge("judge", _Measuring(sizes, "judge"), ledger))
