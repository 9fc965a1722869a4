"""Which agents run which tasks: the other way to write a config."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, PositiveInt, model_validator

from medcta.config.schema import known_keys
from medcta.settings import Name, Settings, listed, refuse_unknown, suggest

log = logging.getLogger(__name__)

_PLACEHOLDER = "{TIMESTAMP}"
_TIME_FORMAT = "%Y-%m-%d-%H-%M-%S"
_Optional = BeforeValidator(lambda given: {} if given is None else given)  # YAML's key with nothing under it
_Names = Annotated[list[Name], BeforeValidator(listed)]


class _Section(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # YAML reads a name such as 7 as a number


class InstanceFactory(_Section):
    """A class, or its dotted name, and the keys that `dict(type=...)` would give it."""

    module: str | type
    parameters: Annotated[dict[str, Any], _Optional] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if "type" in self.parameters:
            raise ValueError("parameters: the class goes in `module`, not in `type`")
        return self


class Assignment(_Section):
    agent: _Names = Field(min_length=1)
    task: _Names = Field(min_length=1)


class Definition(_Section):
    agent: dict[Name, InstanceFactory]
    task: dict[Name, InstanceFactory]


class Limits(_Section):
    """Episodes at once. A name that is left out has no limit of its own."""

    agent: Annotated[dict[Name, PositiveInt], _Optional] = Field(default_factory=dict)
    task: Annotated[dict[Name, PositiveInt], _Optional] = Field(default_factory=dict)


def _check_output(output: str) -> str:
    if _PLACEHOLDER in output.rstrip("/").removesuffix(_PLACEHOLDER):
        raise ValueError(f"{_PLACEHOLDER} has to end the path, since --reuse finds runs by it")
    return output


class AssignmentConfig(_Section):
    """Once validated, it holds only the names that an assignment uses, and `pairs` has each pair once."""

    assignments: list[Assignment] = Field(min_length=1)
    definition: Definition
    concurrency: Annotated[Limits, _Optional] = Field(default_factory=Limits)
    output: Annotated[str, AfterValidator(_check_output)] = f"output/{_PLACEHOLDER}"

    @model_validator(mode="after")
    def _settle(self) -> Self:
        defined, limits = {}, {}
        for side in ("agent", "task"):
            used = dict.fromkeys(name for item in self.assignments for name in getattr(item, side))
            factories, numbers = getattr(self.definition, side), getattr(self.concurrency, side)
            refuse_unknown(used, factories, f"{side} in assignments:")
            for name in sorted(numbers.keys() - factories.keys()):
                log.warning("concurrency: no %s is named %r; %s", side, name, suggest(name, factories))
            defined[side] = {name: factories[name] for name in used}
            limits[side] = {name: numbers[name] for name in used if name in numbers}
        self.definition, self.concurrency = Definition(**defined), Limits(**limits)
        seen: dict[tuple[str, str], None] = {}
        for pair in self.pairs:
            if pair in seen:
                log.warning("assignments: agent %r is given task %r more than once, and runs it once", *pair)
            seen[pair] = None
        self.assignments = [Assignment(agent=[agent], task=[task]) for agent, task in seen]
        return self

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """Each (agent, task), in the order given."""
        return [(agent, task) for item in self.assignments for agent in item.agent for task in item.task]

    @property
    def work_dir(self) -> Path:
        """An `output` with no placeholder holds the timestamped runs, so that none overwrites another."""
        output = Path(self.output)
        return output.parent if _PLACEHOLDER in output.name else output

    @property
    def run_name(self) -> str:
        """The strftime format of a run's folder."""
        prefix, placeholder, _ = Path(self.output).name.partition(_PLACEHOLDER)
        return (prefix.replace("%", "%%") if placeholder else "") + _TIME_FORMAT


def find_assignments(variables: Mapping[str, Any]) -> tuple[AssignmentConfig | None, dict[str, Any]]:
    """A config's assignments, as its keys or as one object, and its variables in their usual form."""
    made = {id(value): value for value in variables.values() if isinstance(value, AssignmentConfig)}
    if len(made) > 1:
        raise ValueError(f"holds {len(made)} AssignmentConfig objects; keep one")
    keys = AssignmentConfig.model_fields
    if not (
        made or "assignments" in variables or ("definition" in variables and "datasets" not in variables)
    ):
        return None, dict(variables)
    if clash := sorted({"models", "datasets", "work_dir"} & variables.keys()):
        raise ValueError(f"{clash[0]} cannot stand beside assignments; use definition and output")
    config = next(iter(made.values()), None) or AssignmentConfig.model_validate(
        known_keys(variables, set(keys))
    )

    def entries(factories: Mapping[str, InstanceFactory]) -> list[dict[str, Any]]:
        return [{**one.parameters, "type": one.module, "abbr": name} for name, one in factories.items()]

    return config, {key: value for key, value in variables.items() if key not in keys} | {
        "models": entries(config.definition.agent),
        "datasets": entries(config.definition.task),
        "work_dir": str(config.work_dir),
    }
