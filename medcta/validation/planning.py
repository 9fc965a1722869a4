"""Acceptance rules before a run: checking them, storing them, and what each needs of so many cases."""

import bisect
from collections.abc import Iterator
from dataclasses import replace

from medcta.benchmarks import Benchmark
from medcta.files import digest
from medcta.report import stats
from medcta.report.subgroups import NO_VALUE, SMALL, members, slice_names
from medcta.report.tables import Table
from medcta.runners.dataset import Dataset
from medcta.runners.plan import Plan
from medcta.settings import listed
from medcta.store.manifest import StoredRule
from medcta.store.ratings import now
from medcta.store.run import RunFolder
from medcta.validation.rules import Rule, read_rule


def check_rules(plan: Plan, run: RunFolder | None) -> None:
    """A stored rule is not checked again, since it could never be mended."""
    stored = [rule.text for rule in run.manifest.rules] if run else []
    for rule in (rule for rule in map(read_rule, plan.rules) if rule.text not in stored):
        rule.check((dataset.metrics(), slice_names(dataset.tasks)) for dataset in plan.datasets)


def store_rules(plan: Plan, run: RunFolder) -> None:
    """A run keeps every rule that it was given, so that one that failed cannot be taken back."""
    manifest = run.manifest
    in_advance = not (manifest.scored or any(run.path.glob("predictions/*/*")) or plan.borrows_from)
    study = dict(_study(plan)) if plan.rules or manifest.rules else {}
    if not in_advance and (
        changed := [name for name in study if manifest.study.get(name, study[name]) != study[name]]
    ):
        for rule in manifest.rules:
            rule.in_advance, rule.changed_since = False, list(dict.fromkeys([*rule.changed_since, *changed]))
    manifest.study |= study
    for text in dict.fromkeys(read_rule(text).text for text in plan.rules):
        if text not in (rule.text for rule in manifest.rules):
            manifest.rules.append(StoredRule(text=text, time=now(), in_advance=in_advance))
    manifest.config["accept"] = [rule.text for rule in manifest.rules]


def _study(plan: Plan) -> Iterator[tuple[str, str]]:
    """What could be changed to turn a verdict, each with its hash. The choice of tasks is labelled anyway."""
    if plan.judges:
        yield "the judges", digest([judge.helper_identity() for judge in plan.judges])
    for dataset in plan.datasets:
        benchmark, whole = dataset.benchmark, replace(dataset, tasks=dataset.loaded)
        yield f"the cases of {dataset.name}", dataset.data_hash
        yield f"the answer keys of {dataset.name}", digest(whole.keys)
        yield f"the subgroups of {dataset.name}", digest([task.slices for task in whole.tasks])
        for key in benchmark.may_change - benchmark.play_only - Benchmark.may_change:
            value = getattr(benchmark, key, None)
            if all(isinstance(each, str | float | int) for each in listed(value)):
                yield f"the setting {key} of {dataset.name}", digest(value)


def needs(plan: Plan) -> Iterator[Table]:
    """For a dry run."""
    clean = [dataset for dataset in plan.datasets if not dataset.perturbation]
    if notes := [note for rule in map(read_rule, plan.rules) for d in clean for note in _needs_of(rule, d)]:
        caveat = "These figures assume independent cases that are each right or wrong."
        yield Table("What the acceptance rules need", notes=[*notes, caveat])


def _needs_of(rule: Rule, dataset: Dataset) -> Iterator[str]:
    if not (metric := rule.find_metric(dataset.metrics())):
        return
    name = rule.find_slice(slice_names(dataset.tasks))
    if rule.slice and not name:
        yield f"{rule.text} ({dataset.name}): cannot pass, since the dataset has no such slice."
        return
    counts_in = dataset.benchmark.extras().counts_in
    counted = {task.id for task in dataset.tasks if counts_in(task, metric.name)}
    for group, ids in sorted(members(dataset.tasks, name).items()) if name else [("", list(counted))]:
        size = len(counted.intersection(ids))
        if group != NO_VALUE or size >= SMALL:
            where = ", ".join(filter(None, (dataset.name, group)))
            yield f"{rule.text} ({where}): {_need(rule, size)}."


def _need(rule: Rule, size: int) -> str:
    allowed = 100 - rule.limit if rule.at_least else rule.limit

    def fails(faults: int) -> bool:
        parts = [(1, 1)] * faults + [(0, 1)] * (size - faults)
        found = stats.difference(parts, [(0, 1)] * size)[0] if rule.change else stats.share(parts)
        return found.high > allowed

    most = bisect.bisect_left(range(size + 1), True, key=fails) - 1 if size else -1
    if most < 0 and not allowed:
        return "no number of cases can pass it, since an interval always has some width"
    if most < 0:
        least = stats.Z**2 * (100 / allowed - 1)  # Wilson's bound where no case is at fault
        return f"{size} cases cannot pass it, even with no fault. That takes about {least + 1:.0f} cases"
    if rule.change:
        return f"passes if at most {most} of {size} cases get worse and none gets better"
    if rule.at_least:
        return f"passes with at least {size - most} of {size} cases ({100 - 100 * most / size:.1f}%)"
    return f"passes with at most {most} of {size} cases ({100 * most / size:.1f}%)"
