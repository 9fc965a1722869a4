"""What a run is to do: models x datasets x tasks x repeats, checked and ready."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from medcta.benchmarks import Benchmark
from medcta.errors import InputError
from medcta.files import digest
from medcta.llms.scripted import BaselineModel
from medcta.llms.spec import ModelSpec
from medcta.settings import naming, refuse_unknown
from medcta.settings.recorded import stable_dump
from medcta.store.ledger import Key
from medcta.store.results import DatasetInfo, TaskInfo
from medcta.store.run import RUN_NAME, RunFolder
from medcta.types import Episode, Task


@dataclass(frozen=True, eq=False)
class Dataset:
    benchmark: Benchmark[Any, Any]
    tasks: Sequence[Task]
    data_hash: str
    """Of every task, so that a run tried with --limit can go on without it."""
    size: int
    """How many tasks the data has, chosen or not."""

    @staticmethod
    def load(benchmark: Benchmark[Any, Any]) -> "Dataset":
        loaded = benchmark.load()
        if not loaded:
            raise InputError(f"dataset {benchmark.abbr}: {benchmark.path} holds no tasks")
        if repeated := [name for name, count in Counter(task.id for task in loaded).items() if count > 1]:
            raise InputError(f"{benchmark.path}: more than one task has the id {repeated[0]!r}")
        data_hash = digest({task.id: digest(stable_dump(task, exclude={"slices"})) for task in loaded})
        return Dataset(benchmark, benchmark.select(loaded)[: benchmark.limit], data_hash, len(loaded))

    @property
    def name(self) -> str:
        return self.benchmark.abbr

    def identity(self) -> dict[str, Any]:
        return {"data": self.data_hash, "settings": self.benchmark.identity()}

    def claim_conditions(self, run: RunFolder, conditions: Mapping[str, str]) -> None:
        """Each is claimed by itself, since which there are depends on who plays."""
        claimed = run.manifest.identities
        for name, value in conditions.items():
            claim, role = f"set-up of dataset {self.name}: {name}", self.benchmark.helpers.get(name)
            ledgers = (run.predictions(model, self.name) for model in run.claimed("model"))
            if role and claimed.get(claim, value) != value and not any(role in x.answered for x in ledgers):
                del claimed[claim]
            run.claim(claim, value)

    def info(self, repeats: int) -> DatasetInfo:
        benchmark, source = self.benchmark, self.benchmark.path
        part = [f"only {len(self.tasks)} of the {self.size} tasks"] if len(self.tasks) < self.size else []
        return DatasetInfo(
            name=self.name,
            benchmark=type(benchmark).__name__,
            mode=str(getattr(benchmark, "mode", "gen")),
            version=digest(self.identity())[:6],
            data_hash=self.data_hash,
            source=source
            if source is None or source == "sample"
            else str(Path(source).expanduser().absolute()),
            repeats=repeats,
            metrics=tuple(benchmark.metrics()),
            notes=(*benchmark.notes(self.tasks), *part),
            published=benchmark.published(self.tasks),
            tasks=tuple(TaskInfo(id=t.id, slices=t.slices, view=benchmark.view_task(t)) for t in self.tasks),
        )


@dataclass(frozen=True, eq=False)
class Pair:
    """One model on one dataset."""

    model: ModelSpec
    dataset: Dataset
    repeats: int = 1
    added: bool = False
    """Whether this is a baseline that the engine added."""
    recorded: Mapping[str, Episode] | None = None
    """Episodes made elsewhere, by task id."""

    @property
    def names(self) -> tuple[str, str]:
        return self.model.abbr, self.dataset.name

    def episodes(self) -> list[tuple[Key, Task]]:
        return [((task.id, repeat), task) for repeat in range(self.repeats) for task in self.dataset.tasks]


@dataclass(frozen=True)
class Plan:
    pairs: Sequence[Pair]
    work_dir: Path
    run_name: str = RUN_NAME
    """The strftime format of a new run's folder."""
    judges: Sequence[ModelSpec] = ()
    baselines: bool = True
    budget: float | None = None
    concurrency: int | None = None
    """Requests in flight per endpoint, in place of the models' own settings."""
    model_limits: Mapping[str, int] = field(default_factory=dict)
    dataset_limits: Mapping[str, int] = field(default_factory=dict)
    """Episodes at once, by name."""
    config: Mapping[str, Any] = field(default_factory=dict)
    """The resolved config, without secrets."""

    @property
    def datasets(self) -> list[Dataset]:
        return list(dict.fromkeys(pair.dataset for pair in self.pairs))

    @property
    def models(self) -> list[ModelSpec]:
        return list({pair.model.abbr: pair.model for pair in self.pairs}.values())

    def added_baselines(self) -> list[Pair]:
        return [
            Pair(ModelSpec(abbr=name, provider=BaselineModel(path=name)), dataset, added=True)
            for dataset in self.datasets
            for name, baseline in dataset.benchmark.baselines().items()
            if self.baselines and baseline.role
        ]

    def check(self, *, infer: bool, evaluate: bool) -> None:
        """Refuse what would fail later, while nothing has been paid for."""
        callers = [("model", model) for model in self.models if infer and model.is_live]
        for role, spec in callers + [("judge", judge) for judge in self.judges if evaluate]:
            with naming(f"{role} {spec.abbr}"):
                spec.check()
                if self.budget is not None and spec.price is None:
                    raise ValueError(
                        "a budget needs its price=dict(input=..., output=...), per million tokens"
                    )
        for dataset in self.datasets:
            models = [p.model for p in self.pairs if p.dataset is dataset and p.recorded is None]
            scripts = [m.provider.path for m in models if isinstance(m.provider, BaselineModel)]
            with naming(f"dataset {dataset.name}"):
                refuse_unknown(scripts, dataset.benchmark.baselines(), "baseline")
                if infer and models:
                    dataset.benchmark.check(dataset.tasks, models, self.judges)

    def claim(self, run: RunFolder) -> None:
        for model in self.models:
            run.claim(f"model {model.abbr}", model.identity())
        for dataset in self.datasets:
            run.claim(f"dataset {dataset.name}", dataset.identity())


@dataclass(frozen=True)
class Shard:
    """One job's part of a run. A shard only appends to journals; its driver writes the rest."""

    tasks: Mapping[tuple[str, str], frozenset[str]]
    """Task ids, by model and dataset name."""
    jobs: int = 1
    """How many jobs divide the endpoints' limits."""
    jobs_at: Mapping[str, int] = field(default_factory=dict)
    """The same by address, for the endpoints that fewer jobs use."""
    spent: float = 0
    """The part of the budget that is not this job's: the cost so far, and the other jobs' shares."""
