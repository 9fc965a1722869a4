"""Playing and scoring a plan in this process."""

from collections import Counter

from medcta.runners.plan import Plan, Shard
from medcta.runners.progress import show_progress
from medcta.runners.sitting import Sitting, Watch
from medcta.store.run import RunFolder, ScoredRun


async def unwatched(*_: object) -> None:
    """For a pass that is short, where a second bar would read as work done twice."""


async def run_local(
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
    sitting = Sitting(plan, run, infer, evaluate, shard, offline, writes=shard is None)
    await sitting.run(watch)
    return sitting.undone


async def unjudged(plan: Plan, run: RunFolder) -> dict[tuple[str, str], set[str]]:
    """The played tasks that cannot be scored without a request, by model and dataset name."""
    whole = Shard(
        {pair.names: frozenset(task.id for task in pair.dataset.tasks) for pair in plan.paid_pairs()}
    )
    await (sitting := Sitting(plan, run, False, True, whole, "not asked yet")).run(unwatched)
    return sitting.unjudged


async def scores_so_far(plan: Plan, run: RunFolder) -> ScoredRun:
    """Score what is stored, sending and writing nothing. Another command may be working on the run."""
    await (sitting := Sitting(plan, run, False, True, None, "not judged yet")).run(unwatched)
    results = [sitting.results[pair] for pair in plan.pairs]
    baselines = [
        result for pair, result in sitting.results.items() if pair.added and pair in sitting.complete
    ]
    return ScoredRun(
        run.path, run.manifest, {info.name: info for info in sitting.infos()}, results, baselines
    )


async def prepare(plan: Plan, run: RunFolder, *, infer: bool, evaluate: bool) -> float:
    """Start and stop the services that the plan needs, to find faults early. Returns the cost so far."""
    async with Sitting(plan, run, infer, evaluate, None, writes=True).opened() as sitting:
        return sitting.endpoints.spent
