"""A benchmark with its loaded tasks, and the hashes by which a run knows each task again."""

import functools
import json
import logging
import traceback
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from medcta.agents.contract import AgentSettings
from medcta.benchmarks import Baseline, Benchmark, Grading
from medcta.environments.perturbations import WRAPPERS
from medcta.errors import InputError
from medcta.files import digest, files_hash, short_hash
from medcta.llms.scripted import FixedAnswer
from medcta.settings import naming, scrub
from medcta.settings.describing import is_ours
from medcta.settings.sources import sources
from medcta.store.manifest import Manifest
from medcta.store.migrations.format_2 import hash_tasks
from medcta.store.results import DatasetInfo, TaskInfo
from medcta.types import LLM, Metric, Task, TaskView

log = logging.getLogger(__name__)

_canonical = json.JSONEncoder(
    sort_keys=True,
    default=lambda value: (
        sorted(map(repr, value)) if isinstance(value, set | frozenset) else to_jsonable_python(value)
    ),
).encode


def task_hash(task: Task) -> str:
    """A hash of a task's content. It holds no class's name, and no field that has its default."""
    content = task.model_dump(exclude={"id", "slices"}, exclude_defaults=True)
    try:
        return short_hash(_canonical(content))
    except TypeError:  # a dict has keys that JSON cannot hold or sort
        return short_hash(_canonical(to_jsonable_python(content)))


def leading_metric(metrics: Sequence[Metric]) -> Metric | None:
    """The success rate that stands for a dataset: the primary one, or else the first headline."""
    rates = (metric for metric in metrics if (metric.kind, metric.better) == ("share", "higher"))
    return min(rates, key=lambda metric: (not metric.primary, not metric.headline), default=None)


@dataclass(frozen=True, eq=False)
class Dataset:
    benchmark: Benchmark[Any]
    tasks: Sequence[Task]
    """The chosen ones."""
    loaded: Sequence[Task]
    eligible: Sequence[Task]
    """The loaded tasks that the benchmark can use with its settings."""
    hashes: Mapping[str, str]
    """Of each loaded task, by its id."""
    data_hash: str
    _bases: dict[tuple[int, bool], dict[str, str]] = field(default_factory=dict, init=False)

    @staticmethod
    def load(benchmark: Benchmark[Any]) -> "Dataset":
        try:
            loaded = benchmark.load()
        except Exception as error:
            if isinstance(error, InputError) or is_ours(type(benchmark)):
                raise
            place = traceback.extract_tb(error.__traceback__)[1]
            raise InputError(
                f"dataset {benchmark.abbr}: load() failed at {place.filename}, line {place.lineno}, "
                f"with path={benchmark.path!r}: {type(error).__name__}: {error}"
            ) from error
        if not loaded:
            raise InputError(f"dataset {benchmark.abbr}: {benchmark.path} holds no tasks")
        if benchmark.perturbation == "shuffle":
            loaded = [benchmark.perturbation_rules(task).shuffled() or task for task in loaded]
        if len(hashes := {task.id: task_hash(task) for task in loaded}) < len(loaded):
            repeated = Counter(task.id for task in loaded).most_common(1)[0][0]
            raise InputError(f"{benchmark.path}: more than one task has the id {repeated!r}")
        with naming(f"dataset {benchmark.abbr}: metrics()"):
            benchmark.metrics()
        eligible = benchmark.select(loaded)
        return Dataset(benchmark, eligible[: benchmark.limit], loaded, eligible, hashes, digest(hashes))

    @property
    def name(self) -> str:
        return self.benchmark.abbr

    @property
    def perturbation(self) -> str | None:
        return self.benchmark.perturbation

    def metrics(self, grading: Grading | None = None) -> list[Metric]:
        """The benchmark's, and on a twin the perturbation's own. By default, people rate the primary one."""
        own = [kind.metric] if (kind := WRAPPERS.get(self.perturbation or "")) else []
        metrics = [*((grading and grading.metrics) or self.benchmark.metrics())]
        lead = leading_metric(metrics)
        if lead and not is_ours(type(self.benchmark)) and not any(metric.rated for metric in metrics):
            metrics[metrics.index(lead)] = lead.model_copy(update={"rated": "answer"})
        return [*metrics, *own]

    def script(self, name: str, task: Task) -> LLM:
        """The baseline of this name. On a twin, the reference tries again or declines as it should."""
        script = FixedAnswer(made) if isinstance(made := self._baselines[name].model(task), str) else made
        if name == "reference" and (kind := WRAPPERS.get(self.perturbation or "")):
            return kind.reference(script, self.benchmark.perturbation_rules(task))
        return script

    @functools.cached_property
    def _baselines(self) -> Mapping[str, Baseline[Any]]:
        return self.benchmark.baselines()

    @functools.cached_property
    def keys(self) -> dict[str, str]:
        """For each chosen task, a hash of what its own hash leaves out, such as its answer key."""
        fields = type(self.loaded[0]).model_fields
        usual = {name: about.default for name, about in fields.items() if about.exclude}
        found = (
            {name: v for name in usual if (v := vars(task)[name]) != usual[name] and not isinstance(v, Path)}
            for task in self.tasks
        )
        return {
            task.id: short_hash(repr(values)) if values else ""
            for task, values in zip(self.tasks, found, strict=True)
        }

    def bases(self, agent: AgentSettings | None, *, texts: bool) -> dict[str, str]:
        """What each task's episode rests on. With no agent it is a script's, which may read the key."""
        if (id(agent), texts) not in self._bases:
            code = "" if agent else "".join(sources(type(self.benchmark)).values())
            bases = self._bases[id(agent), texts] = dict(self.hashes)
            for task in self.tasks:
                inputs = self.benchmark.inputs(task, agent)
                words = [i for i in inputs if isinstance(i, str)] + (
                    [] if agent else [code, self.keys[task.id]]
                )
                last = "" if not texts else short_hash("\0".join(words))[:8] if any(words) else "none"
                bases[task.id] += f"/{files_hash([i for i in inputs if isinstance(i, Path)])}/{last}"
        return self._bases[id(agent), texts]

    def among(self, ids: Collection[str]) -> list[Task]:
        wanted, ordered = set(ids), {task.id: task for task in (*self.eligible, *self.loaded)}
        return [task for task in ordered.values() if task.id in wanted]

    def held_ids(self, manifest: Manifest) -> list[str] | None:
        """The tasks that earlier commands chose, or None if this dataset is new to the run."""
        if self.name not in manifest.tasks and (entry := manifest.entry("datasets", self.name)):
            # Format 1 kept only the limit.
            manifest.tasks[self.name] = [task.id for task in self.eligible[: entry.get("limit")]]
        if self.name in manifest.unhashed:
            hash_tasks(manifest, self.name, self.loaded, self.eligible, self.hashes)
        return manifest.tasks.get(self.name)

    def info(self, repeats: int, version: str, grading: Grading, found: Collection[str]) -> DatasetInfo:
        """`found` are the notes that scoring found in the episodes."""
        benchmark, source, size = self.benchmark, self.benchmark.path, len(self.loaded)
        part = [f"only {len(self.tasks)} of the {size} tasks"] if len(self.tasks) < size else []
        perturbed = ["perturbed, so not comparable with published scores"] if self.perturbation else []
        notes, metrics = (
            (*sorted(found), *benchmark.notes(self.tasks), *part, *perturbed),
            self.metrics(grading),
        )
        extras = benchmark.extras()
        rows = {} if perturbed else extras.published(self.tasks, notes)
        names = {metric.name for metric in metrics}
        places = {task.id: place for place, task in enumerate(self.loaded, 1)}
        positions = tuple(places[task.id] for task in self.tasks)
        return DatasetInfo(
            name=self.name,
            benchmark=type(benchmark).__name__,
            mode=str(getattr(benchmark, "mode", "gen")),
            version=version,
            data_hash=self.data_hash,
            source=source if source in (None, "sample") else str(Path(source or "").expanduser().absolute()),
            repeats=repeats,
            metrics=tuple(metrics),
            notes=notes,
            published={model: {k: v for k, v in row.items() if k in names} for model, row in rows.items()},
            tasks=tuple(map(self.task_info, self.tasks)),
            positions=() if positions == tuple(range(1, size + 1)) else positions,
            twin_of=benchmark.twin_of,
            perturbation=self.perturbation,
            title=extras.title,
            averaged=tuple(extras.averaged),
            about=extras.about,
            classes=tuple(extras.classes()),
        )

    def task_info(self, task: Task) -> TaskInfo:
        try:
            view = TaskView.model_validate(self.benchmark.view_task(task))
        except Exception as error:  # a view only shows a task, and everything is paid for by now
            log.error("view_task failed", exc_info=error)
            view = TaskView(question=scrub(f"Not shown: view_task failed: {error}"))
        content = f"{self.hashes[task.id]}/{files_hash([Path(image) for image in view.images])}"
        return TaskInfo(id=task.id, slices=task.slices, view=view, digest=content)
