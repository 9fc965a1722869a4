"""What the document to sign may repeat of a run. It repeats nothing else that came from data or a model."""

import itertools
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from medcta.report import subgroups
from medcta.report.scores import Row
from medcta.store.results import BriefEpisode, DatasetInfo
from medcta.store.usage import Usage

FEWEST = 5
"""A group of fewer cases, or of fewer patients, could point to a person."""
_ATTRIBUTES = frozenset(
    [
        "age",
        "band",
        "body",
        "category",
        "department",
        "difficulty",
        "disease",
        "disorder",
        "ethnicity",
        "gender",
        "group",
        "hospital",
        "kind",
        "language",
        "modality",
        "race",
        "rare",
        "sex",
        "site",
        "specialty",
        "system",
        "theme",
        "type",
    ]
)
"""The groups of a slice are named if its own name has only these words, or if the user asks for it."""
_SHORT_NAME = re.compile(r"(?!.*\d{4})(?!.*\d[./-]\d+[./-]\d)\S{1,24}( \S{1,24}){0,3}")
"""At most four words, with no date and no long number."""
_MODEL = re.compile(r"[\w.:@-]{1,80}")
_PART = re.compile(r"only \d+ of the \d+ tasks")


@dataclass(frozen=True)
class Disclosure:
    titles: Mapping[str, str]
    """The user's own, for models, datasets and metrics."""
    slices: Collection[str]
    """Those that the user has named in a rule or a flag."""

    def title(self, name: str) -> str:
        return self.titles.get(name, name)

    def model(self, row: Row) -> str:
        """Its name, unless that was taken from the name of a file."""
        name, manifest = row.result.model, row.run.manifest
        said = re.search(rf"(?<![\w-]){re.escape(name)}\.", " ".join(manifest.commands))
        if (
            name not in self.titles
            and provider(row) in ("Recorded", "AgentsOwn")
            and (said or not manifest.commands)
        ):
            return f"Model {manifest.names('model').index(name) + 1}"
        return self.title(name) + " (scripted)" * (row.result.role != "model")

    def groups(self, info: DatasetInfo, name: str) -> dict[str, str]:
        """What to call each group of a slice. One that could point to a person is left out."""
        is_open = name in self.slices or _ATTRIBUTES.issuperset(re.split(r"[\W_]+", name.casefold()))
        patients = {task.id: task.cluster or task.id for task in info.tasks}
        private, found = {*patients, *patients.values()}, dict[str, str]()
        for group, ids in subgroups.members(info.tasks, name).items():
            if len({patients[task] for task in ids}) >= FEWEST:
                is_named = is_open and group not in private and _SHORT_NAME.fullmatch(group)
                found[group] = group if is_named or group == subgroups.NO_VALUE else f"group {len(found) + 1}"
        return found


def provider(row: Row) -> str:
    identity = row.run.manifest.identities.get(f"model {row.result.model}", {})
    return str(identity.get("provider", {}).get("type", "")).rpartition(".")[2]


def served(row: Row) -> str:
    """The models that the server says it ran. A path goes by its last part."""
    names = (name.rpartition("/")[2] for name in row.result.usage.get("model", Usage()).served)
    return f"served as {', '.join(plain)}" if (plain := [*filter(_MODEL.fullmatch, names)]) else ""


def case_numbers(info: DatasetInfo) -> dict[str, int]:
    return dict(zip((task.id for task in info.tasks), info.positions or itertools.count(1), strict=False))


def part(info: DatasetInfo) -> str:
    """Such as "only 20 of the 200 tasks", if the run took a part of the data."""
    return next(filter(_PART.fullmatch, info.notes), "")


def is_synthetic(info: DatasetInfo) -> bool:
    return any(note.startswith("synthetic") for note in info.notes)


def kind_of_harm(info: DatasetInfo, episode: BriefEpisode) -> str:
    """The episode's class of harm, if its benchmark declares that class."""
    failure = (episode.view and episode.view.failure) or ""
    return failure if failure.startswith("harm: ") and failure in info.about.failures else ""
