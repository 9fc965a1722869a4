"""`--dry-run`: the plan, and the requests, tokens and money that it will take."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

from tabulate import tabulate

from medcta.llms.spec import ModelSpec
from medcta.runners.plan import Plan
from medcta.runners.rehearsal import CHARACTERS_PER_TOKEN, TASKS, rehearse
from medcta.store.run import RunFolder
from medcta.store.usage import Usage

REPLY_TOKENS = 200
"""Assumed of a reply, until the run holds some of that model's."""
_METHOD = f"""\
Input is measured on up to {TASKS} tasks as the scripted reference plays them, without images, at
{CHARACTERS_PER_TOKEN} characters a token. A reply is taken as {REPLY_TOKENS} tokens; a reasoning model writes
far more. Once a run holds a model's episodes, their mean is used instead: run --sample 5, and then
--reuse --dry-run. Cached verdicts lower these figures, and retries raise them. Nothing was sent."""


@dataclass
class _Tokens:
    spec: ModelSpec | None = None
    input: float = 0
    output: float = 0
    known: bool = True

    def add(self, spec: ModelSpec, requests: float, sizes: list[float]) -> None:
        self.spec, self.known = spec, self.known and bool(sizes or not requests)
        self.input += requests * fmean(sizes or [0])
        self.output += requests * min(
            REPLY_TOKENS, getattr(spec.provider, "max_tokens", None) or REPLY_TOKENS
        )

    def add_like(self, spec: ModelSpec, usage: Usage, times: float) -> None:
        self.spec = spec
        self.input += usage.input_tokens * times
        self.output += usage.output_tokens * times

    @property
    def cost(self) -> float | None:
        rates = self.spec.rates if self.spec and self.known else None
        return (self.input * rates.input + self.output * rates.output) / 1e6 if rates else None


async def preview(plan: Plan, run: RunFolder | None, *, infer: bool, evaluate: bool) -> str:
    rows, asked, judged = [], [], []
    tokens: dict[str, _Tokens] = defaultdict(_Tokens)
    paid = any(model.is_live for model in plan.models) or plan.judges
    rehearsed = {dataset: await rehearse(dataset, plan.judges) for dataset in plan.datasets if paid}
    for pair in plan.pairs:
        benchmark, episodes, model = pair.dataset.benchmark, pair.episodes(), pair.model
        ledger = run.predictions(*pair.names) if run else None
        left = [t for key, t in episodes if infer and pair.plays and not (ledger and key in ledger.episodes)]
        asked.append(_sum(benchmark.requests(task, model) for task in left if model.is_live))
        verdicts = _sum(benchmark.judge_requests(task) for _, task in episodes if evaluate)
        judged.append(_sum([verdicts] * len(plan.judges)))
        endpoint = model.address if model.is_live else "none"
        rows.append([*pair.names, endpoint, len(episodes), len(left), _range(asked[-1]), _range(judged[-1])])
        if not paid:
            continue
        sizes = rehearsed[pair.dataset]
        each = {
            role: len(found) * len(left) / sizes.episodes for role, found in sizes.requests.items() if found
        }
        if (
            ledger
            and ledger.episodes
            and (usage := ledger.usage.get("model"))
            and usage.input_tokens
            and left
        ):
            tokens[model.abbr].add_like(model, usage, len(left) / len(ledger.episodes))
        elif model.is_live:
            requests = min(max(each.get("model", 0), asked[-1][0]), asked[-1][1])
            tokens[model.abbr].add(model, requests, sizes.requests["model"])
        for judge in plan.judges:
            tokens[f"judge {judge.abbr}"].add(judge, fmean(verdicts), sizes.requests["judge"])
        for role in each.keys() - {"model", "judge"}:
            if isinstance(
                helper := getattr(benchmark, role, None) or next(iter(plan.judges), None), ModelSpec
            ):
                tokens[f"{role} {helper.abbr}"].add(helper, each[role], sizes.requests[role])
    rows.append(["total", "", "", "", "", _range(_sum(asked)), _range(_sum(judged))])
    headers = ["model", "dataset", "endpoint", "episodes", "to play", "model requests", "judge requests"]
    judges = ", ".join(f"{judge.abbr} at {judge.address}" for judge in plan.judges) or "none"
    parts = [tabulate(rows, headers, disable_numparse=True), f"Judge: {judges}"]
    return "\n\n".join([*parts, _estimate(tokens), _METHOD] if tokens else [*parts, "Nothing was sent."])


def _estimate(tokens: dict[str, _Tokens]) -> str:
    rows = [
        [who, f"{t.input:,.0f}" if t.known else "unknown", f"{t.output:,.0f}", _money(t.cost)]
        for who, t in tokens.items()
    ]
    if len(costs := [t.cost for t in tokens.values() if t.cost is not None]) > 1:
        rows.append(
            ["total" if len(costs) == len(tokens) else "total of the priced", "", "", _money(sum(costs))]
        )
    header = ["estimate", "input tokens", "output tokens", "cost"]
    return tabulate(rows, header, disable_numparse=True, colalign=("left", "right", "right", "right"))


def _money(cost: float | None) -> str:
    return "no price" if cost is None else f"{cost:,.4f}"


def _sum(ranges: Iterable[tuple[int, int]]) -> tuple[int, int]:
    listed = list(ranges)
    return sum(low for low, _ in listed), sum(high for _, high in listed)


def _range(bounds: tuple[int, int]) -> str:
    return str(bounds[0]) if bounds[0] == bounds[1] else f"{bounds[0]} to {bounds[1]}"
