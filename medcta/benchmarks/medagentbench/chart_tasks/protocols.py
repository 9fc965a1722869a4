"""Protocols: when a test is overdue, and when a drug is due or forbidden."""

import itertools
import math
import tomllib
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from medcta.files import read_text
from medcta.settings import Settings, listed, naming

EXAMPLES = Path(__file__).parent / "protocols.toml"
CODE = r"^[A-Za-z0-9_.:-]{1,64}$"
"""A code that a search can name without escapes."""
Code = Annotated[
    str, BeforeValidator(lambda code: str(code) if type(code) is int else code), Field(pattern=CODE)
]
Codes = Annotated[list[Code], BeforeValidator(listed), Field(max_length=50)]
Words = Annotated[str, Field(min_length=1, max_length=200)]
Days = Annotated[int, Field(ge=1, le=36_500)]
Amount = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Range(Settings):
    at_least: float = -math.inf
    below: float = math.inf

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if not self.at_least < self.below or (math.isinf(self.at_least) and math.isinf(self.below)):
            raise ValueError("give at_least, below or both, with at_least the smaller")
        return self

    @property
    def words(self) -> str:
        limits = {"at least": self.at_least, "below": self.below}
        return " and ".join(f"{name} {limit:.10g}" for name, limit in limits.items() if math.isfinite(limit))


class Measure(Settings):
    """What an Observation, or a component of one, measures."""

    name: Words
    code: Code
    unit: Words


class Recent(Measure):
    """A measure's latest result in the past `days`."""

    days: Days


class Limit(Recent, Range):
    """A result that forbids an order."""


class Dose(Range):
    dose: Amount


class Unless(Settings):
    """What forbids an order. A field's name is the reason that the agent must give."""

    allergy: Codes = Field(default_factory=list)
    condition: Codes = Field(default_factory=list)
    medication: Codes = Field(default_factory=list)
    result: Annotated[list[Limit], BeforeValidator(listed)] = Field(default_factory=list, max_length=10)


class Protocol(Settings):
    name: Words
    code: Code
    min_age: int = Field(default=0, ge=0)


class Test(Protocol):
    days: Days


class Drug(Protocol):
    route: Words
    unit: Words
    result: Recent
    doses: list[Dose] = Field(min_length=1, max_length=20)
    per_kg: bool = False
    round_to: Amount | None = None
    unless: Unless = Field(default_factory=Unless)

    @model_validator(mode="after")
    def _gives_one_dose(self) -> Self:
        for lower, upper in itertools.pairwise(sorted(self.doses, key=lambda dose: dose.at_least)):
            if upper.at_least < lower.below:
                raise ValueError(f"doses: '{lower.words}' and '{upper.words}' overlap")
        if self.per_kg != bool(self.round_to):
            raise ValueError("per_kg = true and round_to go together: give both or neither")
        return self


class Protocols(Settings):
    note: str = Field(default="", max_length=500)
    """A sentence for the context of each task that states one of these protocols."""
    test: list[Test] = Field(default_factory=list, max_length=200)
    drug: list[Drug] = Field(default_factory=list, max_length=200)


def read_protocols(path: Path) -> Protocols:
    text = read_text(path, 2**20)
    with naming(str(path)):
        try:
            protocols = Protocols.model_validate(tomllib.loads(text))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise ValueError(f"not valid TOML: {error}") from error
        if not (protocols.test or protocols.drug):
            raise ValueError("holds no [[test]] and no [[drug]]")
    return protocols
