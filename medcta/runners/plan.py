"""What a command is to do: models x datasets x tasks x repeats, checked and ready."""

import enum
import functools
import logging
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from medcta.agents.contract import AgentSettings
from medcta.agents.outside import OutsideAgent
from medcta.benchmarks import Benchmark, Transcript
from medcta.benchmarks.playing import agent_of, has_text_protocol, skip_reason, spare_turns, substitution
from medcta.errors import InputError
from medcta.llms.scripted import BaselineModel
from medcta.llms.spec import ModelSpec
from medcta.parallel import using
from medcta.runners.dataset import Dataset
from medcta.runners.slurm_settings import SlurmSettings
from medcta.settings import naming, refuse_unknown
from medcta.settings.scope import older_run
from medcta.store.ledger import Key, Ledger
from medcta.store.run import RUN_NAME, RunFolder
from medcta.types import Task

log = logging.getLogger(__name__)
OPEN_FOR_BATCH = 10_000
"""How many episodes of a pair wait for one batch."""
_PASSED_OVER = "the model names an agent of its own, so the dataset's outside agent does not play for it"


class Role(enum.Enum):
    """Why a pair is in the plan."""

    NAMED = "a model that the command names"
    HELD = "a model of the run that the command does not name. It is scored, and not played"
    BASELINE = "a floor or ceiling that the engine added. It causes no request"
    JUDGED_BASELINE = "the same, but the judge scores it too"


@dataclass(frozen=True, eq=False)
class Pair:
    """One model on one dataset."""

    model: ModelSpec
    dataset: Dataset
    repeats: int = 1
    role: Role = Role.NAMED
    imported: Mapping[str, Transcript] | None = None
    """Episodes made by other software, by task id."""

    @property
    def is_baseline(self) -> bool:
        return self.role in (Role.BASELINE, Role.JUDGED_BASELINE)

    @property
    def names(self) -> tuple[str, str]:
        return self.model.abbr, self.dataset.name

    @functools.cached_property
    def agent(self) -> AgentSettings:
        return agent_of(self.dataset.benchmark, self.model)

    def episodes(self) -> list[tuple[Key, Task]]:
        return [((task.id, repeat), task) for repeat in range(self.repeats) for task in self.dataset.tasks]

    def requests(self, task: Task) -> tuple[int, int]:
        """The fewest and the most requests to the model for one episode."""
        fewest, most = self.dataset.benchmark.requests(task, self.agent)
        return fewest, most + spare_turns(self.dataset.benchmark)


@dataclass(frozen=True)
class Shard:
    """One Slurm job's part of a run. A shard only appends to journals; its driver writes the rest."""

    tasks: Mapping[tuple[str, str], frozenset[str]]
    """Task ids, by model and dataset name."""
    jobs: int = 1
    """How many jobs divide the endpoints' limits."""
    jobs_at: Mapping[str, int] = field(default_factory=dict)
    """The same by address, for the endpoints that fewer jobs use."""
    spent: float = 0
    """The part of the budget that is not this job's: the cost so far, and the other jobs' shares."""


@dataclass(frozen=True)
class Plan:
    pairs: Sequence[Pair]
    work_dir: Path
    infer: bool = True
    evaluate: bool = True
    """Whether the models play, and whether episodes are scored."""
    rescore: bool = False
    """Whether episodes are scored again even if nothing that their scores rest on has changed."""
    offline: str | None = None
    """If set, no request is sent, and whatever needs one is unscored for this reason."""
    shard: Shard | None = None
    run_name: str = RUN_NAME
    """The strftime format of a new run's folder."""
    judges: Sequence[ModelSpec] = ()
    baselines: bool = True
    judge_baselines: bool = False
    budget: float | None = None
    concurrency: int | None = None
    """Requests in flight per endpoint, in place of the models' own settings."""
    model_limits: Mapping[str, int] = field(default_factory=dict)
    dataset_limits: Mapping[str, int] = field(default_factory=dict)
    """Episodes at once, by name."""
    slurm: SlurmSettings = field(default_factory=SlurmSettings)
    kept: Collection[str] = ()
    """The run's datasets that cannot be scored again now. Their stored results stay in the tables."""
    borrows_from: Sequence[str] = ()
    rules: Sequence[str] = ()
    """The acceptance rules."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The config's other top-level keys, to be saved with the run."""

    @property
    def datasets(self) -> list[Dataset]:
        return list(dict.fromkeys(pair.dataset for pair in self.pairs))

    @property
    def named(self) -> list[Pair]:
        return [pair for pair in self.pairs if pair.role is Role.NAMED]

    @property
    def models(self) -> list[ModelSpec]:
        """Those that the command names."""
        return list({pair.model.abbr: pair.model for pair in self.named}.values())

    @functools.cached_property
    def added_baselines(self) -> list[Pair]:
        """The floors and ceilings of the clean datasets."""
        pairs = []
        for dataset in (dataset for dataset in self.datasets if not dataset.perturbation):
            judged = self.judge_baselines and any(metric.judged for metric in dataset.metrics())
            role = Role.JUDGED_BASELINE if judged else Role.BASELINE
            pairs += [
                Pair(ModelSpec(abbr=name, provider=BaselineModel(path=name)), dataset, role=role)
                for name, baseline in dataset.benchmark.baselines().items()
                if baseline.role and (judged or (self.baselines and not baseline.needs_judge))
            ]
        return pairs

    def paid_pairs(self) -> list[Pair]:
        """The pairs that can cause requests: the models', and the baselines' if those are judged."""
        return [*self.pairs, *(pair for pair in self.added_baselines if pair.role is Role.JUDGED_BASELINE)]

    def plays(self, pair: Pair) -> bool:
        """Whether this command plays the pair's missing episodes."""
        if pair.role is Role.NAMED:
            return self.infer and pair.imported is None
        return pair.role is Role.BASELINE or (pair.role is Role.JUDGED_BASELINE and self.evaluate)

    def bases(self, pair: Pair) -> Mapping[str, str]:
        """What each task's episode must rest on. Scoring alone asks only for the same task and files."""
        is_played = pair.is_baseline or self.plays(pair)
        return pair.dataset.bases(
            None if is_played and not pair.model.is_live else pair.agent, texts=is_played
        )

    def ledger(self, pair: Pair, run: RunFolder, *, writes: bool = False) -> Ledger:
        """The pair's stored episodes that fit today's tasks."""
        bases, migrated = self.bases(pair), run.manifest.migrated.get(pair.dataset.name)
        if pair.is_baseline and any(not basis.endswith("/none") for basis in bases.values()):
            migrated = {"": ""}  # an older format did not say which answer keys a baseline had read
        ledger = Ledger(run.journal(*pair.names, baseline=pair.is_baseline), run.images, bases, migrated)
        if not pair.is_baseline:
            benchmark = pair.dataset.benchmark
            any_id = not (benchmark.ids_matter or benchmark.perturbation or benchmark.wrappers)
            ledger.recover(any_id=any_id, write=writes)
        return ledger

    def check(self, run: RunFolder | None) -> None:
        """Refuse what would fail later, while nothing has been paid for.

        The verdicts of the `run`'s judges may all be stored, so scoring alone does not ask for their keys.
        """
        older = bool(run and run.manifest.package_version.startswith(("1.", "2.")))
        callers = [("model", model) for model in self.models if self.infer and model.is_live]
        for role, spec in callers + [("judge", judge) for judge in self.judges if self.evaluate]:
            with naming(f"{role} {spec.abbr}"):
                if self.infer or not (run and run.manifest.entry("judge", spec.abbr)):
                    spec.check()
                if self.budget is not None and spec.rates is None:
                    raise ValueError(
                        "a budget needs its price=dict(input=..., output=...), per million tokens"
                    )
        for dataset in self.datasets:
            models = [p.model for p in self.named if p.dataset is dataset and p.imported is None]
            scripts = [m.provider.path for m in models if isinstance(m.provider, BaselineModel)]
            with naming(f"dataset {dataset.name}"), using(older_run, older):
                refuse_unknown(scripts, dataset.benchmark.baselines(), "baseline")
                if self.infer and models:
                    check_players(dataset, models, self.judges)
        for pair in (p for p in self.named if self.infer and p.model.batch and p.model.is_live):
            _check_batches(pair)


def _check_batches(pair: Pair) -> None:
    if pair.agent.is_outside:
        raise InputError(
            f"model {pair.model.abbr}: an outside agent cannot wait hours for a batch. "
            "To batch only the judge, give --set judge.batch=true"
        )
    turns = (
        1 if pair.dataset.benchmark.stepwise else max(pair.requests(t)[1] for t in pair.dataset.tasks[:100])
    )
    if (rounds := turns * math.ceil(len(pair.episodes()) / OPEN_FOR_BATCH)) > 1:
        log.warning(
            "%s on %s may need %d batches one after another, since a reply waits for the one before it. "
            "Each can take up to 24 hours",
            *(*pair.names, rounds),
        )


def missing_helpers(benchmark: Benchmark[Any], judges: Sequence[ModelSpec]) -> str | None:
    """Why the dataset cannot be played in a run with these judges, if it cannot."""
    if judges or not (
        lacking := {t: key for t, key in benchmark.helpers.items() if not getattr(benchmark, key)}
    ):
        return None
    keys = " and ".join(f"{key}=..." for key in lacking.values())
    return f"it needs a {' and a '.join(lacking)}: add --judge, or give the dataset {keys}"


def check_players(dataset: Dataset, models: Sequence[ModelSpec], judges: Sequence[ModelSpec]) -> None:
    """Raise `InputError` if these models, their agents or the helpers cannot play the dataset."""
    benchmark = dataset.benchmark
    for model in models:
        if reason := skip_reason(benchmark, model):
            raise InputError(reason)
        with naming(f"model {model.abbr}"):
            (agent := agent_of(benchmark, model)).check()
        if has_text_protocol(benchmark) and (change := substitution(benchmark, agent)):
            log.warning("%s on %s: %s", model.abbr, benchmark.abbr, change)
        if model.is_live and model.agent and isinstance(benchmark.agent, OutsideAgent):
            log.warning("%s on %s: %s", model.abbr, benchmark.abbr, _PASSED_OVER)
    if reason := missing_helpers(benchmark, judges):
        raise InputError(reason)
    for title, key in benchmark.helpers.items():
        with naming(f"{title} {(helper := getattr(benchmark, key) or judges[0]).abbr}"):
            helper.check()
    benchmark.check(dataset.tasks, [agent_of(benchmark, model) for model in models], bool(judges))
