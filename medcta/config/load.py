"""Config and flags in, plan out."""

import dataclasses
import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from medcta.benchmarks import Benchmark
from medcta.compat.configs.opencompass import TOP_LEVEL_KEYS, translate
from medcta.config.assignments import find_assignments
from medcta.config.flags import DATASET_DEFAULTS, Flags, apply_flags, keys_of
from medcta.config.schema import RunConfig, known_keys
from medcta.config.source import find_config, read_config
from medcta.errors import InputError
from medcta.files import digest, read_bytes
from medcta.llms.provider import RemoteProvider
from medcta.llms.scripted import Recorded
from medcta.llms.spec import ModelSpec
from medcta.runners.plan import Dataset, Pair, Plan
from medcta.settings import describe, listed, naming

log = logging.getLogger(__name__)


def load_config(flags: Flags) -> RunConfig:
    """The validated config. No data is read."""
    variables = read_config(path := find_config(flags.config))
    with naming(str(path)):
        assigned, variables = find_assignments(variables)
        nested = {"data", *ModelSpec.model_fields, *RemoteProvider.model_fields}
        nested.update(*map(keys_of, listed(variables.get("datasets"))))
        variables = known_keys(
            variables, {*RunConfig.model_fields, *DATASET_DEFAULTS, *TOP_LEVEL_KEYS}, nested
        )
        replaced = ["models"] * bool(flags.models or flags.episodes_from) + ["judge"] * bool(flags.judges)
        variables = translate(variables, flags.dataset_keys, replaced)
        config = RunConfig.model_validate(apply_flags(variables, flags))
    config._assigned = assigned
    return config


def load_plan(flags: Flags, config: RunConfig | None = None) -> Plan:
    config = config or load_config(flags)
    if flags.models and flags.episodes_from:
        raise InputError("recorded replies are scored in place of models, so leave out --model")
    if not config.models and not flags.episodes_from:
        raise InputError(f"{flags.config} names no model: add --model openai/NAME --base-url URL")
    benchmarks = config.datasets if flags.episodes_from else _playable(config)
    datasets = [dataset for dataset in map(Dataset.load, benchmarks) if dataset.tasks]
    if not datasets:
        raise InputError(f"{flags.config}: the data has no task for any of its datasets")
    if flags.episodes_from:
        pairs = _recorded_pairs(Path(flags.episodes_from).expanduser(), datasets)
    else:
        pairs = [Pair(model, dataset, config.repeats) for model in config.models for dataset in datasets]
    plan = Plan(
        pairs=pairs,
        work_dir=Path(config.work_dir).expanduser(),
        judges=config.judge,
        baselines=config.baselines,
        budget=config.budget,
        concurrency=flags.concurrency,
        config=describe(dict(config)),
    )
    if (assigned := config._assigned) is None:
        return plan
    if not (flags.models or flags.episodes_from):  # models from the command line run every task
        wanted = set(assigned.pairs)
        pairs = [pair for pair in pairs if pair.names in wanted]
    return dataclasses.replace(
        plan,
        pairs=pairs,
        run_name=assigned.run_name,
        model_limits=assigned.concurrency.agent,
        dataset_limits=assigned.concurrency.task,
        config={
            **plan.config,
            "pairs": [p.names for p in pairs],
            "limits": assigned.concurrency.model_dump(),
        },
    )


def _playable(config: RunConfig) -> list[Benchmark[Any, Any]]:
    reasons = {b.abbr: reason for b in config.datasets if (reason := b.lacks(config.judge))}
    if len(reasons) == len(config.datasets):
        raise InputError("; ".join(f"{name} cannot be run: {reason}" for name, reason in reasons.items()))
    for name, reason in reasons.items():
        log.warning("%s is left out: %s", name, reason)
    return [benchmark for benchmark in config.datasets if benchmark.abbr not in reasons]


def _recorded_pairs(source: Path, datasets: Sequence[Dataset]) -> list[Pair]:
    found = {dataset: dataset.benchmark.import_episodes(source, dataset.tasks) for dataset in datasets}
    pairs: list[Pair] = []
    provider = Recorded(digest=_source_digest(source)) if any(found.values()) else None
    for name in dict.fromkeys(name for models in found.values() for name in models):
        recorded = {dataset: models[name] for dataset, models in found.items() if name in models}
        with naming(f"{source}: model {name!r}"):
            model = ModelSpec(abbr=name, provider=provider)
        pairs += [Pair(model, dataset, recorded=episodes) for dataset, episodes in recorded.items()]
    if not pairs:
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
