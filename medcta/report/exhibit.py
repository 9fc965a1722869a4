"""What a paper's table or figure shows: the chosen scores of one run or several, with readable names."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from medcta.errors import InputError
from medcta.report import compare
from medcta.report.board import CORRECTED, Sheet, attributed, remarks
from medcta.report.cells import NOT_RUN, Cell, measure
from medcta.report.compare import Choices, Comparison
from medcta.report.entrants import Entrant, choose
from medcta.settings import naming, refuse_unknown
from medcta.store.results import DatasetInfo
from medcta.store.run import ScoredRun
from medcta.types import Metric


@dataclass(frozen=True)
class Panel:
    """One metric of one dataset: a column of a table, or a panel of a figure."""

    dataset: str
    dataset_title: str
    title: str
    metric: Metric
    cells: dict[Entrant, Cell]
    floor: float | None
    ceiling: float | None
    comparisons: list[Comparison]
    """Holm's correction covers those of this panel."""

    def best(self) -> list[Entrant]:
        """The models with the best score. There are none if all are equal, or if no direction is better."""
        sign = {"higher": 1, "lower": -1, "neither": 0}[self.metric.better]
        shown = {entrant: cell for entrant, cell in self.cells.items() if cell.value is not None}
        scores = {entrant: sign * float(cell.text) for entrant, cell in shown.items()}
        best = [entrant for entrant, score in scores.items() if score == max(scores.values())]
        comparable = self.metric.kind != "count" or len({cell.episodes for cell in shown.values()}) == 1
        return best if comparable and len(best) < len(scores) else []


@dataclass(frozen=True)
class Exhibit:
    titles: dict[Entrant, str]
    """The models in order, and what to call each."""
    against: Entrant | None
    panels: list[Panel]
    notes: list[str]
    """The rules, labels and cautions that must go with the scores."""


def exhibit(runs: Sequence[ScoredRun], choices: Choices, renamed: Mapping[str, str]) -> Exhibit:
    """`renamed` has the user's own titles for models, datasets and metrics."""
    infos = [info for run in runs for info in run.datasets.values()]
    datasets = dict.fromkeys(info.name for info in infos)
    metrics = dict.fromkeys(metric.name for info in infos for metric in info.metrics)
    with naming("export"):
        refuse_unknown(choices.datasets, datasets, "dataset")
        refuse_unknown(choices.metrics, metrics, "metric")
        chosen, against = choose(runs, choices.models, choices.against, join=True)
        rows = list(dict.fromkeys([*chosen, *filter(None, [against])]))
        known = [*(entrant.name for entrant in rows), *datasets, *metrics]
        refuse_unknown(list(renamed), dict.fromkeys(known), "name for --label")

    panels: list[Panel] = []
    said: dict[str, list[str]] = {}
    correctable = False
    for name in dict.fromkeys(choices.datasets or datasets):
        held = {entrant: entrant.runs[name] for entrant in rows if name in entrant.runs}
        if not held or not choices.wants((first := next(iter(held.values()))).datasets[name]):
            continue
        for run in held.values():
            compare.require_same_data(name, first, run)
        by_run = {run.path: run for run in held.values()}
        sheets = {path: Sheet(run, run.datasets[name]) for path, run in by_run.items()}
        found = list(
            _panels(rows, against, {e: sheets[run.path] for e, run in held.items()}, choices, renamed)
        )
        if found:
            panels += found
            correctable |= any(panel.metric.name + CORRECTED in metrics for panel in found)
            own = {
                renamed.get(e.name, e.name): remarks(r.datasets[name], e.results[name])
                for e, r in held.items()
            }
            said[found[0].dataset_title] = attributed(own)
    if not panels:
        raise InputError("export: none of the chosen models has the chosen datasets and metrics")

    mended = [panel.metric.name.endswith(CORRECTED) for panel in panels]
    rules = ["Corrected rules."] if choices.rules == "corrected" and any(mended) else []
    if not rules and correctable:
        rules = ["Published rules, except where marked." if any(mended) else "Published rules."]
    labels = [f"Labels: {'; '.join(found_labels)}."] if (found_labels := attributed(said)) else []
    # Differing conditions and gaps in coverage are among the labels already.
    cautions = dict.fromkeys(
        f"Caution: {text}."
        for panel in panels
        for comparison in panel.comparisons
        for text in comparison.cautions
        if comparison.a.runs[panel.dataset] is not comparison.b.runs[panel.dataset]
    )
    titles = {e: renamed.get(e.name, e.name) + " (scripted)" * e.scripted for e in rows}
    return Exhibit(titles, against, panels, [*rules, *labels, *cautions])


def _panels(
    rows: Sequence[Entrant],
    against: Entrant | None,
    sheets: Mapping[Entrant, Sheet],
    choices: Choices,
    renamed: Mapping[str, str],
) -> Iterator[Panel]:
    """One dataset's panels. A perturbed twin shows its drops, and the shares of its own."""
    # Where only some runs were judged, a judged one decides the default metrics.
    lead = max(sheets.values(), key=lambda sheet: sum(metric.judged for metric in sheet.headline))
    info, own = lead.info, lead.own_shares()
    wanted = choices.metrics_of(lead.run, info) + ([] if choices.metrics else own)
    for metric in dict.fromkeys(wanted):
        plain = metric.name.removesuffix(CORRECTED)
        title = renamed.get(metric.name) or renamed.get(plain) or _metric_title(plain)
        title += ", corrected" * (plain != metric.name and choices.rules != "corrected")
        dropped = bool(lead.clean) and metric.kind == "share" and metric not in own
        cells = {e: _cell(sheets[e], e, metric, dropped) if e in sheets else Cell(NOT_RUN) for e in rows}
        if dropped:
            title, metric = f"{title} drop", Metric(name=metric.name, kind="difference", better="lower")
        both = compare.pairs(list(sheets), against) if metric.kind == "share" else []
        tests = (compare.compare_pair(info.name, metric, a, b) for a, b in both if b in sheets)
        floor, ceiling = (
            None if dropped or metric.name not in side else side[metric.name][0]
            for side in (lead.floor, lead.ceiling)
        )
        comparisons = compare.corrected([test for test in tests if test])
        heading = renamed.get(info.name) or _dataset_title(info)
        yield Panel(info.name, heading, title, metric, cells, floor, ceiling, comparisons)


def _cell(sheet: Sheet, entrant: Entrant, metric: Metric, dropped: bool) -> Cell:
    result = entrant.results[sheet.info.name]
    if result.role in ("floor", "ceiling"):
        return Cell(NOT_RUN) if dropped else measure(result, metric)
    return (sheet.drop if dropped else sheet.cell)(result.model, metric.name)


def _dataset_title(info: DatasetInfo) -> str:
    """`medrbench_one_turn` becomes "MedRBench one turn"."""
    first, *rest = re.split(r"[_ ]+", info.name.replace("+", " + "))
    return " ".join([info.benchmark if first.lower() == info.benchmark.lower() else first, *rest])


def _metric_title(name: str) -> str:
    """`SuccessRate_query` becomes "Success rate (query)". An abbreviation such as `InstAcc` stays."""
    first, _, rest = name.partition("_")
    if not first[:1].isupper():
        return name.replace("_", " ")
    if re.fullmatch(r"([A-Z][a-z]{3,})+", first):
        first = " ".join(re.findall(r"[A-Z][a-z]+", first)).capitalize()
    return f"{first} ({rest.replace('_', ' ')})" if rest else first
