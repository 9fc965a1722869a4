"""The top-level keys of a config."""

import difflib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from medcta.agents.choice import build_agent
from medcta.benchmarks import Benchmark
from medcta.environments.perturbations import PERTURBATIONS
from medcta.files import contents
from medcta.llms.spec import ModelSpec
from medcta.runners.slurm_settings import SlurmSettings
from medcta.settings import Settings, build, listed, naming, refuse_unknown

MAX_REPEATS = 1000
_OWN_VARIABLE = "(Start a variable of your own with _)"


def build_benchmark(entry: Any) -> Benchmark[Any]:
    try:
        benchmark = build(entry)
    except TypeError as error:  # an abstract method is missing
        raise ValueError(str(error)) from error
    if not isinstance(benchmark, Benchmark):
        raise ValueError("should be dict(type=CLASS, ...) with a subclass of medcta.benchmarks.Benchmark")
    return benchmark


def _with_agent(model: ModelSpec) -> ModelSpec:
    if model.agent is not None:
        with naming("agent", ValueError):
            model.agent = build_agent(model.agent)
    return model


_WithAgent = Annotated[ModelSpec, AfterValidator(_with_agent)]


def _perturbations(given: Any) -> list[str]:
    names = [name.lower() for item in listed(given) for name in str(item).replace(",", " ").split()]
    refuse_unknown(names, PERTURBATIONS, "perturbation")
    return list(dict.fromkeys(names))


class EpisodeLimits(Settings):
    """How many episodes may be open at once, by the name of a model (`agent`) or a dataset (`task`)."""

    agent: dict[str, PositiveInt] = Field(default_factory=dict)
    task: dict[str, PositiveInt] = Field(default_factory=dict)


class RunConfig(Settings):
    models: Annotated[list[_WithAgent], BeforeValidator(listed)] = Field(default_factory=list)
    datasets: Annotated[list[Annotated[Any, BeforeValidator(build_benchmark)]], BeforeValidator(listed)]
    judge: Annotated[list[ModelSpec], BeforeValidator(listed)] = Field(default_factory=list)
    repeats: int = Field(default=1, ge=1, le=MAX_REPEATS)
    budget: PositiveFloat | None = None
    baselines: bool = True
    """Whether to add each benchmark's floor and ceiling."""
    judge_baselines: bool = False
    """Whether the judge scores them too, which costs requests."""
    perturb: Annotated[list[str], BeforeValidator(_perturbations)] = Field(default_factory=list)
    """Each adds a dataset `<abbr>+<name>` beside each clean one."""
    accept: Annotated[list[str], BeforeValidator(listed)] = Field(default_factory=list)
    """Acceptance rules, such as "Sensitivity >= 90 by sex"."""
    allow_hosts: Any = None
    """The only hosts that the run may reach, or None for any. `config/load.py` reads it."""
    work_dir: str = "outputs/default"
    slurm: SlurmSettings = Field(default_factory=SlurmSettings)
    only_tasks: dict[str, list[str]] = Field(default_factory=dict)
    """The ids of the tasks to use, by dataset. A dataset that is not listed uses all of its tasks."""
    only_pairs: list[tuple[str, str]] | None = None
    """Which model plays which dataset, by their `abbr`. By default every model plays every dataset."""
    episodes_at_once: EpisodeLimits = Field(default_factory=EpisodeLimits)
    python_path: Annotated[list[str], BeforeValidator(listed)] = Field(default_factory=list)
    """Folders that hold the modules which the config names."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.datasets:
            raise ValueError("datasets is empty")
        for key in ("models", "datasets", "judge"):
            # Case is folded because it is on some file systems.
            for name, count in Counter(entry.abbr.casefold() for entry in getattr(self, key)).items():
                if count > 1:
                    raise ValueError(f"{key}: {count} entries are named {name!r}; give each its own abbr")
        if scripted := [judge.abbr for judge in self.judge if not judge.is_live]:
            raise ValueError(f"judge: {scripted[0]} is a baseline, and cannot judge")
        return self


def known_keys(variables: Mapping[str, Any], known: set[str], nested: Collection[str] = ()) -> dict[str, Any]:
    """A config may define other variables. An unused one that looks like a misspelt key is an error.

    `nested` are the keys of its models and datasets.
    """
    kept = {name: value for name, value in variables.items() if name in known}
    inside = [item for value in kept.values() for item in contents(value)]
    for name in sorted(name for name in variables.keys() - known if not name.startswith("_")):
        close = difflib.get_close_matches(name.lower(), known - kept.keys(), n=1, cutoff=0.8)
        is_never_own = close and (name == f"{close[0]}s" or close[0] == "allow_hosts")
        if is_never_own or (close and not _feeds(variables[name], inside)):
            raise ValueError(f"unknown key {name!r}; did you mean {close[0]!r}? {_OWN_VARIABLE}")
        taken = any(isinstance(item, dict) and name in item for item in inside)
        if name in nested and not taken and not _feeds(variables[name], inside):
            raise ValueError(f"{name} has no effect here: it is a key of a model or dataset {_OWN_VARIABLE}")
    return kept


def _feeds(value: Any, inside: Sequence[Any]) -> bool:
    if isinstance(value, str):
        return any(isinstance(item, str) and value in item for item in inside)
    parts = value if isinstance(value, list | tuple) else [value]
    return isinstance(value, dict | list | tuple) and all(part in inside for part in parts)
