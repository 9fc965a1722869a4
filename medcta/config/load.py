"""From a config and flags to validated settings. No data is read."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from medcta.addresses import Host, read_host
from medcta.benchmarks import Benchmark
from medcta.catalogue import entries
from medcta.compat.configs.opencompass import TOP_LEVEL_KEYS, translate
from medcta.config import stored
from medcta.config.assignments import AssignmentConfig, find_assignments
from medcta.config.flags import DATASET_DEFAULTS, Flags, apply_flags
from medcta.config.overrides import keys_of
from medcta.config.schema import EpisodeLimits, RunConfig, known_keys
from medcta.config.source import find_config, read_config
from medcta.errors import InputError
from medcta.files import anchored, replaced
from medcta.hosts import current_guard
from medcta.llms.provider import RemoteProvider
from medcta.llms.spec import ModelSpec
from medcta.prompts import reading_stored
from medcta.report.runs import open_run
from medcta.settings import listed, naming, refuse_unknown
from medcta.settings.commands import concealed, revealed
from medcta.settings.describing import is_ours
from medcta.settings.saving import with_imports
from medcta.settings.scope import import_from
from medcta.store.migrations.format_1 import config_of_format_1
from medcta.store.run import RunFolder

_KEYS = {*RunConfig.model_fields, *DATASET_DEFAULTS}


@dataclass(frozen=True)
class Source:
    """A config as it was read, before any flag has changed it."""

    name: str
    variables: Mapping[str, Any]
    assigned: AssignmentConfig | None = None
    run: RunFolder | None = None
    """The run that was named in place of a config."""

    def work_dir(self, flags: Flags) -> Path:
        given = {**self.variables, **flags.top_level}.get("work_dir")
        return anchored(str(given or RunConfig.model_fields["work_dir"].default))


def read_source(flags: Flags) -> Source:
    if isinstance(flags.config, Mapping):
        name, variables = flags.name, dict(flags.config)
    elif is_run(folder := Path(flags.config).expanduser()):
        return Source(flags.config, {}, run=open_run(folder))
    else:
        name, variables = str(path := find_config(flags.config)), config_of_format_1(read_config(path))
        if path.absolute().parent.name == "configs" and (path.absolute().parents[1] / "run.json").is_file():
            with contextlib.suppress(InputError):  # a saved config is of use even if its run is damaged
                variables = replaced(variables, RunFolder(path.absolute().parents[1]).moves)
    with naming(name):
        import_from([*listed(variables.get("python_path")), "."])
        assigned, variables = find_assignments(variables)
        nested = {"data", *ModelSpec.model_fields, *RemoteProvider.model_fields}
        nested.update(*map(keys_of, listed(variables.get("datasets"))))
        return Source(name, known_keys(variables, {*_KEYS, *TOP_LEVEL_KEYS}, nested), assigned)


def load_config(
    flags: Flags, source: Source | None = None, run: RunFolder | None = None, *, plays: bool = True
) -> RunConfig:
    """`run` is the one that is continued. Without `plays`, its episodes are only scored."""
    source = source or read_source(flags)
    variables, run = source.variables, source.run or run
    with naming("allow_hosts"):  # now, since building a user's classes runs their code
        current_guard().allowed = _allowed_hosts(flags, variables, run)
    if source.run:
        variables = stored.run_variables(source.run, plays=plays)
        flags = stored.with_new_models(source.run, flags)
    with naming(source.name):
        refuse_unknown([*flags.top_level], _KEYS)
        by_flags = ["models"] * bool(flags.models or flags.episodes_from) + ["judge"] * bool(flags.judges)
        variables = translate(variables, flags.dataset_keys, by_flags)
    if run:
        variables = stored.inherit(variables, flags, run, plays=plays)
        if not (plays or flags.models or variables["models"]):
            flags = _without_model_flags(flags)
    edits_prompts = any("prompts" in key for key, _ in flags.overrides)
    with naming(source.name), reading_stored(source.run is not None and not edits_prompts):
        variables = apply_flags(variables, flags)
        if source.run and plays and flags.models:  # those that have not finished go on beside the new ones
            named = {model.abbr for model in map(ModelSpec.model_validate, with_imports(variables["models"]))}
            others = [name for name in stored.unfinished(source.run) if name not in named]
            variables["models"] = [*stored.saved_models(source.run, others), *variables["models"]]
        concealed(variables := revealed(variables))  # so that no message quotes a command or a URL whole
        config = RunConfig.model_validate(with_imports(variables))
    for benchmark in config.datasets:
        anchor_paths(benchmark)
    if assigned := source.assigned:
        config.episodes_at_once = EpisodeLimits.model_validate(assigned.concurrency.model_dump())
        config.only_pairs = assigned.pairs
    if flags.models or flags.episodes_from:  # a model from the command line plays every dataset
        config.only_pairs = None
    if source.run:
        known = source.run.manifest.names("model")
        new = [(m.abbr, d.abbr) for m in config.models for d in config.datasets if m.abbr not in known]
        config.only_pairs = [*source.run.manifest.pairs, *new]
    return config


def _allowed_hosts(flags: Flags, variables: Mapping[str, Any], run: RunFolder | None) -> list[Host] | None:
    """Only a flag can widen a run's list. A config that is given with `--reuse` can narrow it."""

    def read(given: Any) -> list[Host] | None:
        entries = (part for e in listed(given) for part in (e.split(",") if isinstance(e, str) else [e]))
        return None if given is None else list(dict.fromkeys(map(read_host, entries)))

    if "allow_hosts" in flags.top_level:
        return read(flags.top_level["allow_hosts"])
    own, kept = read(variables.get("allow_hosts")), read(run and run.manifest.config.get("allow_hosts"))
    if own is None or kept is None:
        return kept if own is None else own
    return [h for h in dict.fromkeys([*kept, *own]) if all({h, Host(h.name)} & {*e} for e in (own, kept))]


def is_run(folder: Path) -> bool:
    return folder.is_dir() and ((folder / "run.json").exists() or any(folder.glob("*/run.json")))


def _without_model_flags(flags: Flags) -> Flags:
    """Scoring calls no model, so where a model is now does not matter."""
    overrides = [(key, value) for key, value in flags.overrides if not key.startswith("model")]
    return replace(flags, base_urls=(), servers=(), overrides=overrides)


def anchor_paths(benchmark: Benchmark[Any]) -> None:
    """Only keys that may change on resume are touched, since the others are compared as they were written.

    A user's class does not declare its paths, so there any text that names a file counts as one.
    """
    declared = {"path", *(key for entry in entries() for key in entry.paths)}
    for cls in type(benchmark).__mro__:
        declared.update(() if is_ours(cls) else getattr(cls, "__annotations__", ()))
    for key in benchmark.may_change & type(benchmark).model_fields.keys() - {"abbr"}:
        vars(benchmark)[key] = _absolute(getattr(benchmark, key), is_path=key in declared)


def _absolute(value: Any, *, is_path: bool = False) -> Any:
    if isinstance(value, Path):
        return anchored(value)
    if isinstance(value, list):
        return [_absolute(item, is_path=is_path) for item in value]
    if isinstance(value, BaseModel) and not isinstance(value, ModelSpec):  # a model's keys are its identity
        vars(value).update({key: _absolute(item) for key, item in value})
    elif is_path and isinstance(value, str) and value not in ("", "sample"):
        return str(anchored(value)) if os.path.exists(anchored(value)) else value  # noqa: PTH110  it may be too long for Path
    return value
