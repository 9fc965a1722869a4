"""Acceptance rules such as `Sensitivity >= 90 by sex`: reading them, and fitting them to a run's metrics."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from medcta.settings import naming, refuse_unknown
from medcta.store.rated import reviewed_metrics
from medcta.tables.table import column_name
from medcta.types import Metric

MAX_LENGTH = 300
_RULE = re.compile(
    r"(?P<metric>.+?)(?: (?P<change>drop|rise))? ?(?P<sign>>=|<=|[<>≥≤]) ?(?P<limit>\d+(?:[.,]\d+)?)"
    r" ?(?P<unit>%|points?)?(?: by (?P<slice>.+))?",
    re.I,
)
_FORMS = "write it as in 'Accuracy >= 80', 'Sensitivity >= 90 by sex' or 'Accuracy drop <= 3'"


@dataclass(frozen=True)
class Rule:
    text: str
    metric: str
    at_least: bool
    limit: float
    """In percent, or for a change in points."""
    change: str = ""
    """Either "drop" or "rise", if the rule is about the change from an earlier run."""
    slice: str = ""
    """If given, the rule must hold in every group of this slice."""

    def find_metric(self, metrics: Sequence[Metric]) -> Metric | None:
        """The metric that it names, which may be one that ratings have yet to add."""
        known = [*metrics, *reviewed_metrics(metrics)]
        alike = (metric for metric in known if metric.name.casefold() == self.metric.casefold())
        return min(alike, key=lambda metric: metric.name != self.metric, default=None)

    def find_slice(self, names: Iterable[str]) -> str | None:
        return next((name for name in names if column_name(name) == column_name(self.slice)), None)

    def check(self, datasets: Iterable[tuple[Sequence[Metric], Collection[str]]]) -> None:
        """Raises `InputError` unless it makes sense for datasets with these metrics and slices."""
        fitting, known = [], []
        for metrics, slices in datasets:
            fitting += [(metric, slices)] if (metric := self.find_metric(metrics)) else []
            known += [metric.name for metric in (*metrics, *reviewed_metrics(metrics))]
        with naming(f"the rule {self.text!r}"):
            refuse_unknown([] if fitting else [self.metric], dict.fromkeys(known), "metric")
            for metric, _ in fitting:
                self._check_direction(metric)
            names = dict.fromkeys(name for _, slices in fitting for name in slices)
            if self.slice and not self.find_slice(names):
                has = f"its slices are {', '.join(names)}" if names else "it has none"
                raise ValueError(
                    f"the data has no slice {self.slice!r}; {has}. On a table, add one with --slice"
                )

    def _check_direction(self, metric: Metric) -> None:
        """A rule that faces the wrong way would pass the worst agent."""
        if metric.kind == "count":
            raise ValueError(f"{metric.name} is a count, which has no interval. Name a percentage")
        if metric.kind == "difference" and (self.change or self.slice):
            raise ValueError(f"{metric.name} is a difference, so it can only be held to a limit")
        wants_high = self.change == "drop" if self.change else self.at_least
        if metric.better != "neither" and wants_high != (metric.better == "higher"):
            right = {"drop": "rise", "rise": "drop"}.get(self.change) or ("<=" if self.at_least else ">=")
            raise ValueError(f"{metric.name} is better when it is {metric.better}, so write {right}")


def read_rule(given: str) -> Rule:
    with naming(f"the rule {(text := ' '.join(given.split()))[:MAX_LENGTH]!r}"):
        if len(text) > MAX_LENGTH or not (found := _RULE.fullmatch(text)):
            raise ValueError(f"cannot be read; {_FORMS}")
        limit, at_least = float(found["limit"].replace(",", ".")), found["sign"][0] in ">≥"
        if limit > 100:
            raise ValueError("scores are in percent, so the limit is 100 at most")
        if found["change"] and at_least:
            raise ValueError("a drop or a rise takes <=, as in 'Accuracy drop <= 3'")
        if at_least and 0 < limit <= 1 and not found["unit"]:
            raise ValueError(f"scores are in percent. Write {100 * limit:g}, or {limit:g}% if you mean that")
    return Rule(
        text, found["metric"].strip(), at_least, limit, (found["change"] or "").lower(), found["slice"] or ""
    )
