"""The keywords of `medcta.run`, which are also the flags of `medcta run`."""

import logging
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from medcta.catalogue import dataset_flags
from medcta.config.flags import Flags
from medcta.config.overrides import ENTRIES, parse_setting
from medcta.errors import InputError
from medcta.llms.spec import MAX_CONCURRENCY, parse_model
from medcta.report.runs import open_run
from medcta.review.filled import Row, read_sheets
from medcta.runners.selection import Selection, failures_in
from medcta.settings import Settings, hide_secrets, listed, naming, refuse_unknown

log = logging.getLogger(__name__)

_Several = BeforeValidator(listed)
_Path = Annotated[
    str | None, BeforeValidator(lambda given: os.fspath(given) if isinstance(given, os.PathLike) else given)
]
_TOP_LEVEL = ("work_dir", "repeats", "budget", "perturb", "judge_baselines")
_SLURM_KEYS = ("partition", "quotatype", "qos", "retry")


def task_ids(given: Any) -> list[str]:
    named = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else given
    return [part.strip() for item in listed(named) for part in str(item).split(",") if part.strip()]


def _settings(given: Any) -> list[tuple[str, Any]]:
    return (
        list(given.items()) if isinstance(given, Mapping) else [parse_setting(str(s)) for s in listed(given)]
    )


class Keywords(Settings):
    mode: Literal["all", "infer", "eval", "viz"] = "all"
    reuse: bool | _Path = None
    work_dir: _Path = None
    dry_run: bool = False
    debug: bool = False
    progress: bool = True
    ratings: Annotated[list[_Path], _Several] = Field(default_factory=list)
    set: Annotated[list[tuple[str, Any]], BeforeValidator(_settings)] = Field(default_factory=list)

    model: Annotated[list[Any], _Several] = Field(default_factory=list)
    base_url: Annotated[list[str], _Several] = Field(default_factory=list)
    serve: Annotated[list[str], _Several] = Field(default_factory=list)
    model_outputs: Annotated[list[_Path], _Several] = Field(default_factory=list)
    agent: Any = None
    agent_command: str | None = None
    judge: Annotated[list[Any], _Several] = Field(default_factory=list)
    judge_base_url: Annotated[list[str], _Several] = Field(default_factory=list)
    judge_baselines: bool | None = None
    vision_model: str | None = None
    vision_base_url: str | None = None
    max_num_workers: PositiveInt | None = None
    budget: float | None = None
    batch: bool = False
    reuse_from: Annotated[list[_Path], _Several] = Field(default_factory=list)

    accept: Annotated[list[str], _Several] = Field(default_factory=list)

    allow_host: Annotated[list[str] | None, _Several] = None

    data: _Path = None
    task: Annotated[list[str] | None, BeforeValidator(task_ids)] = None
    failed_in: _Path = None
    sample: PositiveInt | None = None
    limit: PositiveInt | None = None
    repeats: PositiveInt | None = None
    perturb: Annotated[list[str] | None, _Several] = None

    slurm: bool = False
    partition: str | None = None
    quotatype: str | None = None
    qos: str | None = None
    retry: NonNegativeInt | None = None


@dataclass(frozen=True)
class Options:
    flags: Flags
    mode: str
    reuse: str | None
    dry_run: bool
    debug: bool
    progress: bool
    slurm: Mapping[str, Any] | None
    """With --slurm, what the flags change in the config's `slurm` key."""
    borrows_from: Sequence[str]
    ratings: Sequence[Row]
    """The rows of the filled sheets, to be stored once the run is scored."""
    rules: Sequence[str] = ()
    """Acceptance rules, besides the config's."""
    command: str = "medcta.run in Python"
    """How the run records this call."""
    keeps_results: bool = True
    """Whether the caller may ask for DataFrames, which the command does not."""


def read_options(config: Any, keywords: Mapping[str, Any]) -> Options:
    """A keyword that is None counts as not given."""
    if not isinstance(config, str | os.PathLike | Mapping):
        raise InputError(f"the config should be a name, a path or a dict, and is a {type(config).__name__}")
    given = {name: value for name, value in keywords.items() if value is not None}
    own = {flag.keyword: flag for flag in dataset_flags()}
    with naming("medcta.run"):
        refuse_unknown(given, [*Keywords.model_fields, *own], "option")
        words = Keywords.model_validate({name: value for name, value in given.items() if name not in own})
    if (words.max_num_workers or 0) > MAX_CONCURRENCY:
        raise InputError(f"--max-num-workers: the limit is {MAX_CONCURRENCY}")
    if len(words.model_outputs) > 1:
        raise InputError(
            "--model-outputs takes one file. Add another with: medcta run RUN --model-outputs FILE"
        )
    slurm = {name: given[name] for name in _SLURM_KEYS if name in given}
    if slurm and not words.slurm:
        log.warning("--%s has no effect without --slurm: this run is local", next(iter(slurm)))
    slurm |= {"max_num_workers": words.max_num_workers} if words.max_num_workers else {}
    dataset_keys = {
        flag.key: listed(value)
        if flag.each
        else os.fspath(value)
        if isinstance(value, os.PathLike)
        else value
        for name, value in given.items()
        if (flag := own.get(name))
    }
    flags = _flags(config if isinstance(config, Mapping) else os.fspath(config), words, dataset_keys)
    reuse = "latest" if words.reuse is True else words.reuse or None
    with naming("--reuse-from"):
        lenders = [str(open_run(str(path)).path) for path in words.reuse_from]
    jobs = slurm if words.slurm else None
    continues = words.reuse or (not isinstance(config, Mapping) and Path(config).is_dir())
    if words.ratings and not (words.mode in ("eval", "viz") or (words.mode == "all" and continues)):
        raise InputError("--ratings goes with a run that exists: medcta run RUN --mode eval --ratings FILE")
    rows = read_sheets([Path(str(path)) for path in words.ratings])
    return Options(
        flags,
        words.mode,
        reuse,
        words.dry_run,
        words.debug,
        words.progress,
        jobs,
        lenders,
        rows,
        words.accept,
    )


def _flags(config: str | Mapping[str, Any], words: Keywords, dataset_keys: dict[str, Any]) -> Flags:
    for key, value in words.set:
        hide_secrets({key.rpartition(".")[2]: value}, every="headers" in key)
    top_level = {key: value for key, value in words.set if "." not in key}
    for key in top_level.keys() & ENTRIES.keys() - {"judge", "models", "datasets"}:
        raise InputError(f"--set {key}: name one of its keys, as in {key}.KEY=VALUE")
    top_level |= {name: value for name in _TOP_LEVEL if (value := getattr(words, name)) is not None}
    top_level |= {} if words.allow_host is None else {"allow_hosts": words.allow_host}
    if top_level.get("budget") == math.inf:
        top_level["budget"] = None
    overrides = [(key, value) for key, value in words.set if "." in key]
    shared = {"path": words.data, "limit": words.limit, "agent": _agent(words)}
    return Flags(
        config=config,
        models=words.model,
        base_urls=words.base_url,
        judges=words.judge,
        judge_base_urls=words.judge_base_url,
        top_level=top_level,
        dataset_keys={key: value for key, value in shared.items() if value} | dataset_keys,
        concurrency=None if words.slurm else words.max_num_workers,
        episodes_from=next(iter(words.model_outputs), None),
        servers=words.serve,
        batch=words.batch,
        vision=_vision(words),
        overrides=overrides,
        selection=_selection(words, dict(overrides).get("dataset.limit")),
    )


def _agent(words: Keywords) -> Any:
    if words.agent_command is None:
        return words.agent
    if words.agent is not None:
        raise InputError("give --agent or --agent-command, not both")
    return {"type": "medcta.agents.outside.Program", "command": words.agent_command}


def _vision(words: Keywords) -> dict[str, Any] | None:
    if not words.vision_model:
        return {"base_url": words.vision_base_url} if words.vision_base_url else None
    with naming("--vision-model"):
        return parse_model(words.vision_model, words.vision_base_url)


def _selection(words: Keywords, set_limit: Any) -> Selection:
    if words.task == []:
        raise InputError("--task: give at least one id")
    with naming("--failed-in"):
        failures = failures_in(open_run(words.failed_in).load()) if words.failed_in else None
    limit = set_limit if isinstance(set_limit, int) else words.limit
    return Selection(words.task or (), failures, words.sample, limit)
