"""From validated settings to a plan: reading the data, choosing tasks, and pairing models with datasets."""

import hashlib
import itertools
import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from medcta.agents.outside import OutsideAgent
from medcta.benchmarks import Benchmark
from medcta.benchmarks.playing import skip_reason
from medcta.config import stored
from medcta.config.flags import Flags
from medcta.config.load import Source, load_config, read_source
from medcta.config.schema import RunConfig
from medcta.config.twins import meaningful, with_twins
from medcta.errors import InputError
from medcta.files import anchored, digest, read_bytes, shipped
from medcta.llms.absent import AgentsOwn
from medcta.llms.scripted import Recorded
from medcta.llms.spec import ModelSpec
from medcta.runners.dataset import Dataset
from medcta.runners.plan import Pair, Plan, Role, missing_helpers
from medcta.runners.selection import check_patterns
from medcta.settings import naming
from medcta.settings.saving import as_entry
from medcta.store.run import RUN_NAME, RunFolder

log = logging.getLogger(__name__)


def load_plan(
    flags: Flags, source: Source | None = None, run: RunFolder | None = None, *, plays: bool = True
) -> Plan:
    """What the command names, and beside it everything else that `run` holds, which is only scored."""
    source = source or read_source(flags)
    run = source.run or run
    config = with_twins(load_config(flags, source, run, plays=plays))
    if flags.top_level.get("judge_baselines") and not config.judge:
        raise InputError("--judge-baselines needs a judge: add --judge openai/NAME")
    if config.perturb and flags.episodes_from:
        raise InputError("recorded replies cannot be perturbed, so leave out --perturb")
    if flags.models and flags.episodes_from:
        raise InputError("recorded replies are scored in place of models, so leave out --model")
    if not config.models and not flags.episodes_from and not (run and run.manifest.pairs):
        config.models = [_agents_own_model(config, flags)]
    benchmarks = _playable(config) if plays and not flags.episodes_from else config.datasets
    named = [dataset for dataset in map(Dataset.load, benchmarks) if dataset.eligible]
    if not named:
        raise InputError(f"{flags.name}: the data has no task for any of its datasets")
    if run and not plays:
        named = _played(config, named, run)
    others, kept = _other_datasets(run, named) if run else ([], [])
    check_patterns(
        flags.selection.patterns, dict.fromkeys(t.id for d in (*named, *others) for t in d.eligible)
    )
    named = [
        d
        for d in (_with_tasks(d, flags, config, run, plays=plays, by_run=bool(source.run)) for d in named)
        if d.tasks
    ]
    others = [d for d in (_with_tasks(d, flags, config, run, plays=False) for d in others) if d.tasks]
    if not named:
        raise InputError(_nothing_chosen(flags))
    for twin in others if plays else ():
        if any(d.name == twin.benchmark.twin_of and len(d.tasks) > len(twin.tasks) for d in named):
            log.warning(
                "%s stays at %d tasks, and so does its drop. To play the rest, add --perturb %s",
                *(twin.name, len(twin.tasks), twin.perturbation),
            )

    repeats = config.repeats
    if run and "repeats" not in flags.top_level:
        repeats = max(repeats if plays else 1, run.manifest.config.get("repeats", 1))
    if run and plays and replace(flags.selection, limit=None):
        _check_even(run, named, repeats)
    if flags.episodes_from:
        pairs = _recorded_pairs(_outputs(flags.episodes_from), [d for d in named if not d.perturbation])
    else:
        wanted = None if config.only_pairs is None else set(config.only_pairs)
        pairs = [Pair(model, dataset, repeats) for model in config.models for dataset in named]
        pairs = [pair for pair in pairs if wanted is None or pair.names in wanted]
        pairs = meaningful(pairs, config.perturb) if plays else pairs
    if run:
        pairs = _with_held(pairs, [*named, *others], run, repeats, plays=plays)
    return Plan(
        pairs=pairs,
        infer=plays,
        work_dir=run.path.parent if run else anchored(config.work_dir),
        run_name=source.assigned.run_name if source.assigned else RUN_NAME,
        judges=config.judge,
        baselines=config.baselines,
        judge_baselines=config.judge_baselines and bool(config.judge),
        budget=config.budget,
        concurrency=flags.concurrency,
        model_limits=config.episodes_at_once.agent,
        dataset_limits=config.episodes_at_once.task,
        slurm=config.slurm,
        kept=kept,
        rules=config.accept,
        settings={"work_dir": config.work_dir, "slurm": as_entry(config.slurm, [], type(config.slurm))},
    )


def _agents_own_model(config: RunConfig, flags: Flags) -> ModelSpec:
    """Outside agents may bring their model. Their results then go by the name of the function or script."""
    agents: list[Any] = [benchmark.agent for benchmark in config.datasets]
    if not all(isinstance(agent, OutsideAgent) for agent in agents):
        raise InputError(f"{flags.name} names no model: add --model openai/NAME --base-url URL")
    scripts = (file.stem for file in getattr(agents[0], "source_files", tuple)())
    name = getattr(getattr(agents[0], "function", None), "__name__", None) or next(scripts, "")
    return ModelSpec(
        abbr=name if re.fullmatch(r"[a-z][\w-]{,79}", name, re.I | re.A) else "agent", provider=AgentsOwn()
    )


def _obstacle(
    benchmark: Benchmark[Any], models: Sequence[ModelSpec], judges: Sequence[ModelSpec]
) -> str | None:
    """Why no model can play this dataset. It is then left out of the run."""
    reasons = [skip_reason(benchmark, model) for model in models]
    unplayed = reasons[0] if reasons and all(reasons) else None
    return missing_helpers(benchmark, judges) or unplayed or benchmark.missing_data()


def _playable(config: RunConfig) -> list[Benchmark[Any]]:
    reasons = {
        b.abbr: reason for b in config.datasets if (reason := _obstacle(b, config.models, config.judge))
    }
    if len(reasons) == len(config.datasets):
        raise InputError("; ".join(f"{name} cannot be run: {reason}" for name, reason in reasons.items()))
    for name in (b.abbr for b in config.datasets if b.abbr in reasons and not b.twin_of):
        log.warning("%s is left out: %s. To add it later, give this config with --reuse", name, reasons[name])
    return [benchmark for benchmark in config.datasets if benchmark.abbr not in reasons]


def _played(config: RunConfig, datasets: list[Dataset], run: RunFolder) -> list[Dataset]:
    """For scoring: refuse a model or dataset that the run does not hold, unless it had to be left out."""
    held = run.manifest.identities
    datasets = [
        d for d in datasets if f"dataset {d.name}" in held or not _obstacle(d.benchmark, config.models, ())
    ] or datasets
    used = {d.perturbation for d in datasets if d.perturbation and f"dataset {d.name}" in held}
    datasets = [d for d in datasets if f"dataset {d.name}" in held or d.perturbation not in used]
    for name in [*(f"model {m.abbr}" for m in config.models), *(f"dataset {d.name}" for d in datasets)]:
        if name not in held:
            raise InputError(
                f"{run.path} has no replies of {name} to score. It was started by: {run.manifest.started_by}"
            )
    return datasets


def _other_datasets(run: RunFolder, named: Sequence[Dataset]) -> tuple[list[Dataset], list[str]]:
    """The run's datasets that the command does not name, and the names of those that cannot be read now."""
    found, unreadable, by_name = [], [], {dataset.name: dataset.benchmark for dataset in named}
    for name in run.manifest.names("dataset"):
        if name not in by_name:
            perturbation = (run.manifest.entry("datasets", name) or {}).get("perturbation")
            clean = by_name.get(name.removesuffix(f"+{perturbation}"))
            try:
                if perturbation and clean:  # both sides of a drop are scored alike
                    dataset = Dataset.load(clean.twin(perturbation))
                else:
                    dataset = Dataset.load(stored.saved_benchmark(run, name))
                dataset.held_ids(run.manifest)
                if dataset.data_hash != run.manifest.identities[f"dataset {name}"]["data"]:
                    raise InputError("its data has changed")
                found.append(dataset)
            except InputError as error:
                log.warning(
                    "%s keeps the scores that it has, since it cannot be scored again: %s", name, error
                )
                unreadable.append(name)
    return found, unreadable


def _with_tasks(
    dataset: Dataset,
    flags: Flags,
    config: RunConfig,
    run: RunFolder | None,
    *,
    plays: bool,
    by_run: bool = False,
) -> Dataset:
    """Flags choose the tasks. Without any, they are those of the config and those that the run holds.

    Where a run stands for the config (`by_run`), a dataset that it holds whole takes any added tasks too.
    """
    held = dataset.held_ids(run.manifest) if run else None
    clean = dataset.benchmark.twin_of or dataset.name
    if run and plays and dataset.perturbation in config.perturb:
        held = [*(held or ()), *run.manifest.tasks.get(clean, ())]
    listed = config.only_tasks.get(dataset.name, config.only_tasks.get(clean))
    if listed and (unknown := set(listed) - {task.id for task in dataset.loaded}):
        raise InputError(f"only_tasks: {dataset.name} has no task {min(unknown)!r}")
    if held is not None and not plays:
        tasks = flags.selection.apply(dataset.among(held), dataset)
    elif flags.selection:
        tasks = flags.selection.apply(dataset.eligible, dataset)
    elif run and by_run and held is not None and dataset.name not in run.manifest.whole:
        tasks = dataset.among(held)
    else:
        tasks = dataset.among({*(listed or (task.id for task in dataset.tasks)), *(held or ())})
    return replace(dataset, tasks=tasks)


def _check_even(run: RunFolder, datasets: Sequence[Dataset], repeats: int) -> None:
    """A score pools episodes, so tasks that were repeated more often would weigh more than the others."""
    for dataset in datasets if repeats > run.manifest.config.get("repeats", 1) else ():
        if set(dataset.held_ids(run.manifest) or ()) - {task.id for task in dataset.tasks}:
            raise InputError(
                f"--repeats: repeating only some tasks of {dataset.name} would skew this run's scores. "
                "Repeat all of them, or give these flags to a new run of its config"
            )


def _nothing_chosen(flags: Flags) -> str:
    if flags.selection.failures is not None:
        return "--failed-in: no task of these datasets lost points in that run"
    return "--task: none of the tasks that the run holds matches"


def _with_held(
    pairs: Sequence[Pair], datasets: Sequence[Dataset], run: RunFolder, repeats: int, *, plays: bool
) -> list[Pair]:
    """The run's own pairs in their order, and then the new ones."""
    named, by_name = {pair.names: pair for pair in pairs}, {dataset.name: dataset for dataset in datasets}
    held = {
        (model, name): Pair(
            stored.stand_in(run, model),
            by_name[name],
            1 if (imported := stored.is_imported(run, model)) else repeats,
            Role.HELD,
            {} if imported else None,
        )
        for model, name in run.manifest.pairs
        if name in by_name
    }
    return list((held | {names: pair for names, pair in named.items() if plays or names in held}).values())


def _outputs(given: str) -> Path:
    return shipped("data") / "study" / "outputs.csv" if given == "sample" else anchored(given)


def _recorded_pairs(source: Path, datasets: Sequence[Dataset]) -> list[Pair]:
    found = {dataset: dataset.benchmark.extras().importer(source, dataset.tasks) for dataset in datasets}
    pairs: list[Pair] = []
    provider = Recorded(digest=_source_digest(source)) if any(found.values()) else None
    for name in dict.fromkeys(name for models in found.values() for name in models):
        recorded = {dataset: models[name] for dataset, models in found.items() if name in models}
        with naming(f"{source}: model {name!r}"):
            model = ModelSpec(abbr=name, provider=provider)
        pairs += [Pair(model, dataset, imported=episodes) for dataset, episodes in recorded.items()]
    for a, b in itertools.combinations(pairs, 2):
        ours, theirs = a.imported or {}, b.imported or {}
        both = ours.keys() & theirs.keys() if a.model is b.model else ()
        if both and a.dataset.data_hash != b.dataset.data_hash and all(ours[t] == theirs[t] for t in both):
            raise InputError(
                f"{source}: {a.dataset.name} and {b.dataset.name} both have the id {min(both)}. "
                "Add a column `dataset` that says which each row answers"
            )
    if not any(pair.imported for pair in pairs):
        raise InputError(
            f"{source} holds no replies to the tasks of {', '.join(d.name for d in datasets)}; "
            "check that the data and the mode are those that it was run with"
        )
    if absent := [dataset.name for dataset, models in found.items() if not models]:
        log.info("%s holds no replies for %s, which is left out", source, ", ".join(absent))
    return pairs


def _source_digest(source: Path) -> str:
    files = sorted(source.rglob("*.json")) if source.is_dir() else [source]
    return digest([hashlib.sha256(read_bytes(file)).hexdigest() for file in files])
