"""The score table as a paper shows it: over the tasks that all runs have, with readable titles and tests."""

import dataclasses
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from medcta.catalogue import entries
from medcta.report import average, compare, labels, stats
from medcta.report.scores import Choices, Column, ScoreTable
from medcta.settings import refuse_unknown
from medcta.store.results import DatasetInfo, Result, narrowed
from medcta.store.run import ScoredRun

PARTIAL, AT_FLOOR, WORSE, BETTER = "*†‡§"


class PaperTable(ScoreTable):
    def __init__(self, runs: Sequence[ScoredRun], choices: Choices, titles: Mapping[str, str]) -> None:
        """`titles` are the user's own, for models, datasets and metrics."""
        whole = ScoreTable(runs, choices, join=True)
        self.episodes_played = {key: len(row.result.episodes) for key, row in whole.rows.items()}
        """By model and dataset, the episodes that its usage covers, which include those of other tasks."""
        runs, self._narrowed = _on_common_tasks(whole)
        super().__init__(runs, choices, join=True)
        self._titles = titles
        infos = [info for run in runs for info in run.datasets.values()]
        metrics = dict.fromkeys(metric.name for info in infos for metric in info.metrics)
        refuse_unknown(choices.metrics, metrics, "metric")
        known = dict.fromkeys([*self.models, *(info.name for info in infos), *metrics, average.AVERAGE.name])
        refuse_unknown(list(titles), known, "name for --label")
        wanted, most = filter(choices.wants, self.datasets.values()), 1 if choices.average else None
        self.shown = [column for info in wanted for column in self.columns(info)[:most]]
        if not self.shown:
            raise ValueError("none of the chosen models has the chosen datasets and metrics")
        self.tests = {column: self._tests(column) for column in self.shown}
        """Holm's correction covers the comparisons of one column."""
        self.with_average = [*self.shown, *self._average()]
        """The columns of a table. A figure has no average."""

    def marks(self, column: Column, model: str) -> str:
        """A model is tested against the one that the user named, or else against the best of the column."""
        cell, rivals = column.cells[model], [self.against] if self.against else column.best
        won = [
            test.winner.name == model
            for test in self.tests.get(column, ())
            if test.winner and model not in rivals
            if any({test.a.name, test.b.name} == {model, rival} for rival in rivals)
        ]
        verdict = (BETTER if won[0] else WORSE) if won and len(won) == len(rivals) else ""
        return PARTIAL * cell.partial + AT_FLOOR * cell.at_floor + verdict

    def bounds(self, columns: Sequence[Column]) -> list[list[str]]:
        """A table's rows for the floor and the ceiling, if any column has one."""
        found = {"Floor": [c.floor for c in columns], "Ceiling": [c.ceiling for c in columns]}
        return [
            [f"{title} (scripted)", *(f"{bound.value:.2f}" if bound else "--" for bound in row)]
            for title, row in found.items()
            if any(row)
        ]

    def caption(self, columns: Sequence[Column]) -> Iterator[tuple[str, str]]:
        """A table's sentences, each with the mark that it explains, or with ""."""
        counts = ", ".join(dict.fromkeys(self.column_title(c) for c in columns if c.kind == "count"))
        yield "", "Scores in percent, with 95% intervals over tasks." + f" Counts: {counts}." * bool(counts)
        if any(column.best for column in columns):
            yield "", "The best of each column is in bold."
        rival = self.title(self.against) if self.against else "the best"
        meanings = {
            PARTIAL: "Estimated from the scored tasks.",
            AT_FLOOR: "Does not beat the scripted floor.",
            WORSE: f"Significantly worse than {rival}.",
            BETTER: f"Significantly better than {rival}.",
        }
        used = {mark for column in columns for model in self.models for mark in self.marks(column, model)}
        yield from ((mark, meaning) for mark, meaning in meanings.items() if mark in used)
        if used & {WORSE, BETTER}:
            method = f"at the {stats.ALPHA:.0%} level with Holm's correction within each column"
            means = dict.fromkeys(self.column_title(c) for c in columns if c not in self.shown)
            yield "", f"Tests are paired by task, {method}." + "".join(f" {m} is not tested." for m in means)
        yield from (("", c.metric.description) for c in columns if c not in self.shown)
        yield from (("", note) for note in self.notes([c for c in columns if c in self.shown]))

    def renamed(self, name: str) -> str:
        return self._titles.get(name, name)

    def dataset_title(self, info: DatasetInfo) -> str:
        """`medrbench_one_turn` becomes "MedR-Bench one turn"."""
        if info.name in self._titles:
            return self._titles[info.name]
        if clean := self.clean(info):
            return f"{self.dataset_title(clean)} + {info.perturbation}"
        alike = [other for other in self.datasets.values() if other.title == info.title and not other.twin_of]
        if info.title and len(alike) < 2:
            return info.title
        first, *rest = re.split(r"[_ ]+", info.name.replace("_e2e", " end-to-end"))
        titles = (info.benchmark, *(entry.title for entry in entries()))
        spelt = {title.lower().replace("-", ""): title for title in titles}
        return " ".join([spelt.get(first.lower(), first), *rest])

    def column_title(self, column: Column) -> str:
        name, plain = column.metric.name, column.metric.corrects or column.metric.name
        title = self._titles.get(name) or self._titles.get(plain) or _metric_title(plain)
        return (
            title
            + ", corrected" * (plain != name and self.choices.rules != "corrected")
            + " drop" * column.drop
        )

    def notes(self, columns: Sequence[Column]) -> list[str]:
        """The sentences that must go with these columns: the rules, labels and cautions."""
        said, titles = [], {c.info.name: self.dataset_title(c.info) for c in columns}
        if any(c.metric.corrects or c.info.under("corrected", c.metric) != c.metric for c in self.shown):
            marked = self.choices.rules == "published" and any(c.metric.corrects for c in columns)
            said.append(f"{self.choices.rules.capitalize()} rules{', except where marked' * marked}.")
        if any(column.drop for column in columns):
            said.append("A drop is the clean score minus the perturbed one, paired by task.")
        said += labels.sentences({title: self._labels(name) for name, title in titles.items()})
        rows = [
            self.rows[model, name] for model in self.models for name in titles if (model, name) in self.rows
        ]
        said += dict.fromkeys(
            f"{self.title(row.name)} was {label}." for row in rows for label in labels.served(row)
        )
        said += [
            f"The runs have different tasks of {title}. Its scores are over the {self._narrowed[name]} in "
            "common, and its labels describe the whole runs."
            for name, title in titles.items()
            if name in self._narrowed
        ]
        # Within one run, the labels and the mark for unscored tasks already say what a caution would.
        causes = (
            cause for c in columns for test in self.tests[c] for cause in test.cautions.values() if cause
        )
        if differences := dict.fromkeys(causes):
            said.append(f"Caution: the runs have different {', '.join(differences)}.")
        if doubted := dict.fromkeys(
            self.title(m) for c in columns for m, cell in c.cells.items() if cell.doubted
        ):
            said.append(f"Caution: scores of {', '.join(doubted)} may measure a fault in the set-up.")
        return said

    def _average(self) -> list[Column]:
        """Of the shown columns if that was asked for, or else the declared one if nothing was chosen."""
        if not self.choices.average:
            return [] if self.choices.datasets or self.choices.metrics else average.declared(self)
        declared = (name for column in self.shown for name in column.info.averaged)
        lacking = (
            [] if self.choices.datasets else [n for n in dict.fromkeys(declared) if n not in self.datasets]
        )
        return [average.average(self, self.shown, lacking)]

    def _labels(self, dataset: str) -> list[str]:
        """A dataset's labels, but for that of a scripted agent, which its title has."""
        rows = self.on(dataset)
        own = {
            self.renamed(m): [x for x in labels.setting(row) if x != labels.SCRIPTED]
            for m, row in rows.items()
        }
        by_run = {
            f"rows @{run}": [model for model, row in rows.items() if row.run_name == run]
            for run in {row.run_name for row in rows.values()} - {""}
        }
        return [*labels.attributed(own, by_run), *labels.pooled(rows)]

    def _tests(self, column: Column) -> list[compare.Comparison]:
        rows = self.on(column.info.name) if column.kind in compare.TESTED else {}
        both = [(rows[a], rows[b]) for a, b in compare.model_pairs(self) if a in rows and b in rows]
        tests = (compare.compare_pair(column.metric, a, b, compare.overlap(a.info, b.info)) for a, b in both)
        return compare.with_holm([test for test in tests if test])


def _on_common_tasks(table: ScoreTable) -> tuple[Sequence[ScoredRun], dict[str, int]]:
    """The runs with only the tasks that all chosen models have, and how many are left where some went."""
    runs, sizes = table.runs, {}
    for name, info in table.datasets.items():
        infos = [row.info for row in table.on(name).values()]
        common = frozenset.intersection(*(compare.overlap(info, other).common for other in infos))
        if table.choices.wants(info) and any(len(common) < len(other.tasks) for other in infos):
            if not common:
                why = compare.no_common_task(*infos)
                raise ValueError(f"{name} cannot be shown: {why}. Choose other datasets with --dataset")
            runs = [_only(run, name, common) if name in run.datasets else run for run in runs]
            sizes[name] = len(common)
    return runs, sizes


def _only(run: ScoredRun, dataset: str, ids: Collection[str]) -> ScoredRun:
    """The run as if it had played only these tasks of a dataset."""
    info = run.datasets[dataset]

    def only(result: Result) -> Result:
        is_other = result.dataset != dataset
        return result if is_other else narrowed(result, info, [e for e in result.episodes if e.task in ids])

    tasks = tuple(task for task in info.tasks if task.id in ids)
    return dataclasses.replace(
        run,
        datasets=run.datasets | {dataset: info.model_copy(update={"tasks": tasks})},
        results=list(map(only, run.results)),
        baselines=list(map(only, run.baselines)),
    )


def _metric_title(name: str) -> str:
    """`SuccessRate_query` becomes "Success rate (query)". An abbreviation such as `InstAcc` stays."""
    first, _, rest = name.partition("_")
    if not first[:1].isupper():
        return name.replace("_", " ")
    if re.fullmatch(r"([A-Z][a-z]{3,})+", first):
        first = " ".join(re.findall(r"[A-Z][a-z]+", first)).capitalize()
    return f"{first} ({rest.replace('_', ' ')})" if rest else first
