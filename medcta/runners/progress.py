"""The progress bar."""

import asyncio
import itertools
import sys
from collections import Counter
from typing import Never

from tqdm import tqdm

from medcta.llms.client import Endpoints
from medcta.types import Score

MAX_SHOWN = 3
"""Scores on the bar. `medcta show` gives all of them."""


class RunningScores:
    """Each model's first headline score on each dataset, over the episodes scored so far."""

    def __init__(self) -> None:
        self._sums: dict[tuple[str, str, str], tuple[float, float]] = {}

    def add(self, model: str, dataset: str, metric: str, score: Score) -> None:
        value, total = self._sums.get(key := (model, dataset, metric), (0, 0))
        if score.scored and score.total:
            self._sums[key] = value + score.value, total + score.total

    def shown(self) -> dict[str, str]:
        keys = list(self._sums)[:MAX_SHOWN]
        models, datasets, metrics = ({key[part] for key in self._sums} for part in range(3))
        named = len(models) > 1, len(metrics) < len(datasets), True
        return {
            " ".join(itertools.compress(key, named)): f"{100 * self._sums[key][0] / self._sums[key][1]:.1f}"
            for key in keys
        }


async def show_progress(
    total: int, counts: Counter[str], endpoints: Endpoints, scores: RunningScores | None = None
) -> None:
    """Draw until cancelled. It redraws on a timer, so that retries show while nothing completes."""
    interval = 0.2 if sys.stderr.isatty() else 15  # a log file should not fill up with bars
    with tqdm(
        total=total, initial=counts["done"], unit="task", dynamic_ncols=True, mininterval=0, smoothing=0
    ) as bar:
        try:
            while True:
                await asyncio.sleep(interval)
                _draw(bar, counts, endpoints, scores)
        finally:
            _draw(bar, counts, endpoints, scores)


def _draw(
    bar: "tqdm[Never]", counts: Counter[str], endpoints: Endpoints, scores: RunningScores | None
) -> None:
    facts = {
        **(scores.shown() if scores else {}),
        "cost": round(endpoints.spent, 4),
        "played": counts["played"],
        "retries": endpoints.retries,
        "unscored": counts["unscored"],
    }
    bar.n = counts["done"]
    bar.set_postfix({name: value for name, value in facts.items() if value})
