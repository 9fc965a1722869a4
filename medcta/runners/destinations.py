"""The hosts that a plan would reach, as far as its settings tell before any request."""

from collections.abc import Iterable, Iterator
from typing import Any

from medcta.benchmarks import Benchmark
from medcta.hosts import Reaching
from medcta.llms.spec import ModelSpec
from medcta.runners.plan import Plan


def destinations(plan: Plan) -> Iterator[Reaching]:
    for dataset in plan.datasets:
        benchmark = dataset.benchmark
        pairs = [pair for pair in plan.named if pair.dataset is dataset and plan.plays(pair)]
        if pairs:
            yield from (pair.model.reaching("model") for pair in pairs)
            yield from benchmark.playing_services(dataset.tasks, [pair.agent for pair in pairs])
            for role in benchmark.helpers.values():
                yield (getattr(benchmark, role) or plan.judges[0]).reaching(role)
    if plan.evaluate:
        yield from judging(plan.judges, [dataset.benchmark for dataset in plan.datasets])


def judging(judges: Iterable[ModelSpec], benchmarks: Iterable[Benchmark[Any]]) -> Iterator[Reaching]:
    for judge in judges:
        yield judge.reaching("judge")
        yield from (service for benchmark in benchmarks for service in benchmark.judging_services())
