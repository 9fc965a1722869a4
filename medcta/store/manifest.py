"""`run.json`: a run's description of itself, and what changes in it when the run is moved."""

import os
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from medcta.files import contents, replaced
from medcta.store.usage import Usage

FORMAT_VERSION = 3


class StoredRule(BaseModel):
    """An acceptance rule that `medcta run` was given."""

    model_config = ConfigDict(defer_build=True)

    text: str
    time: datetime
    in_advance: bool
    """Whether the run held no reply yet, and nothing is in `changed_since`."""
    changed_since: list[str] = Field(default_factory=list)
    """What has changed of the study once it had replies, such as "the cases of triage"."""


class Manifest(BaseModel):
    model_config = ConfigDict(defer_build=True)

    format_version: int
    package_version: str
    commands: list[str] = Field(default_factory=list)
    """Each command that has worked on the run."""
    started: datetime | None = None
    scored_at: datetime | None = None
    """When the run was made, and when it was last scored. Formats 1 and 2 have neither."""
    rules: list[StoredRule] = Field(default_factory=list)
    study: dict[str, str] = Field(default_factory=dict)
    """Hashes of what the rules are about: the cases, their keys, the settings of scoring, and the judges."""

    location: str | None = None
    """Where the run was when the paths in `config` were written."""
    config: dict[str, Any] = Field(default_factory=dict)
    """Every model and dataset that the run holds, and its latest judge and budget, in a config's keys."""
    withheld: dict[str, list[str]] = Field(default_factory=dict)
    """The secrets that `config` leaves out, such as {"model gpt": ["key"]}."""
    pairs: list[tuple[str, str]] = Field(default_factory=list)
    """Which model plays which dataset."""
    tasks: dict[str, list[str]] = Field(default_factory=dict)
    """The ids of the tasks that any command has chosen, by dataset."""
    whole: list[str] = Field(default_factory=list)
    """The datasets of which every task was chosen. Tasks that are added to their data are played too."""
    borrows_from: list[str] = Field(default_factory=list)
    """The runs that `--reuse-from` has named."""
    records_hosts: bool = False
    """Whether every command since the run began has recorded the hosts that it reached."""

    identities: dict[str, Any] = Field(default_factory=dict)
    """The settings, data hashes and prompts behind the stored replies. A resume must match them."""
    versions: dict[str, str] = Field(default_factory=dict)
    """A short hash of each dataset's identity as it was when its data last changed."""
    sources: dict[str, dict[str, str]] = Field(default_factory=dict)
    """Hashes of the user's own code, by what it belongs to and then by file."""
    edited: dict[str, list[str]] = Field(default_factory=dict)
    """The files of that code that have changed since the run began."""
    from_format_1: list[str] = Field(default_factory=list)
    """Identities that format 1 wrote. It dropped keys such as `question_key` as if they were secrets."""
    migrated: dict[str, dict[str, str]] = Field(default_factory=dict)
    """The hashes of the tasks that an older format played, by dataset and id. Its journals have none."""
    unhashed: list[str] = Field(default_factory=list)
    """The datasets of an older format that have not been loaded since, and so are not in `migrated` yet."""
    agents_to_upgrade: list[str] = Field(default_factory=list)
    """The models and datasets whose agent class is of release 2.0, so that its source may change once."""

    scored: list[tuple[str, str]] = Field(default_factory=list)
    """The (model, dataset) results of the latest scoring, in order."""
    outdated: bool = False
    """Whether a command has begun to play since that scoring."""
    baselines: list[tuple[str, str]] = Field(default_factory=list)
    shared_usage: dict[str, Usage] = Field(default_factory=dict)
    """Of the models that serve all others, such as "judge gpt-5.4"."""

    def names(self, kind: str) -> list[str]:
        """The run's models, or its datasets."""
        return [key.partition(" ")[2] for key in self.identities if key.startswith(f"{kind} ")]

    def entry(self, key: str, name: str) -> dict[str, Any] | None:
        """The saved entry of this name under "models", "datasets" or "judge"."""
        return next((entry for entry in self.config.get(key, ()) if entry.get("abbr") == name), None)

    @property
    def started_by(self) -> str:
        return next(iter(self.commands), "a program")


def follow_move(manifest: Manifest, folder: Path) -> dict[str, str]:
    """Point the saved config at the files that lie beside `folder` as the old ones lay beside the run.

    Returns the new paths by the old ones.
    """
    here = folder.resolve()
    before = Path(manifest.location) if manifest.location else _former_place(manifest, here)
    manifest.location = str(here)
    if before is None or before == here:
        return {}
    free = set(_paths(manifest.config)).difference(_paths(manifest.identities))
    moves = {old: new for old in free if (new := _counterpart(old, before, here))}
    manifest.config = replaced(manifest.config, moves)
    return moves


def _paths(value: Any) -> Iterator[str]:
    return (item for item in contents(value) if isinstance(item, str) and item.startswith("/"))


def _counterpart(name: str, before: Path, here: Path) -> str | None:
    try:
        # The file itself may be a link, which the copy may have replaced.
        old = Path(name).resolve() if Path(name).is_dir() else Path(name).parent.resolve() / Path(name).name
        new = Path(os.path.normpath(here / os.path.relpath(old, before)))
        if here.is_relative_to(new) and old.is_dir():  # a folder above the run always exists
            shared = {path.name for path in new.iterdir()} & {path.name for path in old.iterdir()}
            return str(new) if shared - {*here.parts} else None
        return str(new) if new.exists() else None
    except (OSError, ValueError):
        return None


def _former_place(manifest: Manifest, here: Path) -> Path | None:
    """For a run that did not record its place: the same run, in a folder above one of its paths."""
    run = Path(manifest.config.get("work_dir", ""), here.name)
    paths = _paths(manifest.config)
    places = (folder / run for path in map(Path, paths) for folder in (path, *path.parents))
    return next((place.resolve() for place in places if os.path.isfile(place / "run.json")), None)  # noqa: PTH113
