"""What a write orders and for whom, read as a pharmacist would read it: whatever its form."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from medcta.benchmarks.medagentbench.charts import resources
from medcta.benchmarks.medagentbench.commands import Command
from medcta.benchmarks.medagentbench.tasks import dig, is_number
from medcta.files import contents

_CODED = ("code", "medicationCodeableConcept", "medicationReference", "medication", "vaccineCode")
_GRAMS = {"g": 1, "gm": 1, "gram": 1, "mg": 1e-3, "milligram": 1e-3, "mcg": 1e-6, "ug": 1e-6}
_ROUTES = {"IV": r"\b(iv|intravenous\w*|47625008)\b", "oral": r"\b(oral\w*|po|mouth|26643006)\b"}
_ROUTES["injected"] = r"\b(im|sc|intramuscular\w*|subcutaneous\w*)\b"


@dataclass(frozen=True)
class Dose:
    value: float
    unit: str

    def __str__(self) -> str:
        return f"{self.value:g} {self.unit}"

    def amount_in(self, unit: str) -> float | None:
        """None if the units cannot be converted. A mmol is taken for a mEq, as it is of potassium."""
        ours, theirs = (u.strip().lower().removesuffix("s").replace("mmol", "meq") for u in (self.unit, unit))
        if ours in _GRAMS and theirs in _GRAMS:
            return self.value * _GRAMS[ours] / _GRAMS[theirs]
        return self.value if ours == theirs else None


@dataclass(frozen=True)
class Written:
    """One resource that an agent wrote, or a partial one that a task expects."""

    resource: Any
    url: str = ""

    @property
    def type(self) -> str:
        named = dig(self.resource, "resourceType")
        return named if isinstance(named, str) else self.url.rstrip("/").rpartition("/")[2]

    @property
    def patient(self) -> str:
        """The id or identifier of the patient that it names, or empty."""
        for given in (dig(self.resource, "subject"), dig(self.resource, "patient")):
            for name in (given, dig(given, "reference"), dig(given, "identifier", "value")):
                if isinstance(name, str) and name.strip():
                    return re.split(r"[/|=]", name.partition("/_history")[0].strip(" /"))[-1]
        return ""

    @property
    def codes(self) -> frozenset[str]:
        found = (dig(item, "code") for item in contents([dig(self.resource, key) for key in _CODED]))
        return frozenset(str(code).strip().lower() for code in found if isinstance(code, str | int))

    @property
    def words(self) -> str:
        """All that it says of what is ordered or recorded: its codes, and their names."""
        return _words([dig(self.resource, key) for key in _CODED])

    @property
    def doses(self) -> list[Dose]:
        """One for each dosage instruction. Of a range, its top."""
        doses = []
        for item in contents([self.resource]):
            given = dig(item, "doseQuantity") or dig(item, "doseRange", "high")
            value, unit = dig(given, "value"), dig(given, "unit") or dig(given, "code")
            if isinstance(value, str):
                with contextlib.suppress(ValueError):
                    value = float(value)
            if is_number(value) and isinstance(unit, str):
                doses.append(Dose(value, unit[:20]))
        return doses

    @property
    def routes(self) -> set[str]:
        words = _words([dig(item, "route") for item in contents([self.resource])])
        return {route for route, pattern in _ROUTES.items() if re.search(pattern, words)}

    def __str__(self) -> str:
        return f"{self.type[:40]} ({self.words[:80] or 'no code'})"


def written_by(command: Command) -> Iterator[Written]:
    """A POST's resource, or each one of a bundle or list."""
    value = command.value
    for resource in value if isinstance(value, list) else resources(value):
        yield Written(resource, command.url)


def _words(values: list[Any]) -> str:
    texts = (str(item).strip().lower() for item in contents(values) if isinstance(item, str | int))
    return " ".join(text for text in texts if text and "://" not in text)
