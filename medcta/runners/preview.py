"""`--dry-run`: the plan, and how many requests it will take."""

from collections.abc import Iterable

from tabulate import tabulate

from medcta.runners.plan import Plan
from medcta.store.run import RunFolder


def preview(plan: Plan, run: RunFolder | None, *, infer: bool, evaluate: bool) -> str:
    rows, asked, judged = [], [], []
    for pair in plan.pairs:
        benchmark, episodes = pair.dataset.benchmark, pair.episodes()
        done = run.predictions(*pair.names).episodes if run else {}
        left = [task for key, task in episodes if infer and key not in done and pair.plays]
        asked.append(_sum(benchmark.requests(task, pair.model) for task in left if pair.model.is_live))
        judged.append(_sum(benchmark.judge_requests(t) for _, t in episodes for _ in plan.judges if evaluate))
        endpoint = pair.model.address if pair.model.is_live else "none"
        rows.append([*pair.names, endpoint, len(episodes), len(left), _range(asked[-1]), _range(judged[-1])])
    rows.append(["total", "", "", "", "", _range(_sum(asked)), _range(_sum(judged))])
    headers = ["model", "dataset", "endpoint", "episodes", "to play", "model requests", "judge requests"]
    judges = ", ".join(f"{judge.abbr} at {judge.address}" for judge in plan.judges) or "none"
    return (
        f"{tabulate(rows, headers, disable_numparse=True)}\n\nJudge: {judges}\n"
        "Stored replies and cached verdicts lower these counts, and retries raise them. Nothing was sent."
    )


def _sum(ranges: Iterable[tuple[int, int]]) -> tuple[int, int]:
    listed = list(ranges)
    return sum(low for low, _ in listed), sum(high for _, high in listed)


def _range(bounds: tuple[int, int]) -> str:
    return str(bounds[0]) if bounds[0] == bounds[1] else f"{bounds[0]} to {bounds[1]}"
