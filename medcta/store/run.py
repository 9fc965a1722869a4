"""One timestamped run folder: finding it, holding it, and what it was started with."""

import contextlib
import difflib
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

import filelock
from pydantic import BaseModel, Field

from medcta import __version__
from medcta.errors import InputError
from medcta.files import read_bytes, read_json, write_atomic
from medcta.settings import naming
from medcta.store.journal import Journal, file_name, storing
from medcta.store.ledger import Ledger
from medcta.store.result_files import Packed, read_episodes, read_result, result_lines
from medcta.store.results import DatasetInfo, EpisodeResult, Result
from medcta.store.texts import Texts
from medcta.store.usage import Usage

FORMAT_VERSION = 2
RUN_NAME = "%Y%m%d_%H%M%S"
_TIMESTAMPED = re.compile(r"(\d{8}_\d{6}|\d{4}(-\d\d){5})$")
M = TypeVar("M", bound=BaseModel)


class Manifest(BaseModel):
    """`run.json`."""

    format_version: int
    package_version: str
    commands: list[str] = Field(default_factory=list)
    """Each command that has worked on the run."""
    identities: dict[str, Any] = Field(default_factory=dict)
    """The settings, data hashes and prompts behind the stored replies. A resume must match them."""
    scored: list[tuple[str, str]] = Field(default_factory=list)
    """The (model, dataset) results of the latest scoring, in order."""
    baselines: list[tuple[str, str]] = Field(default_factory=list)
    shared_usage: dict[str, Usage] = Field(default_factory=dict)
    """Of the models that serve all others, such as "judge gpt-5.4"."""


@dataclass(frozen=True)
class ScoredRun:
    """All that the latest scoring of a run wrote."""

    path: Path
    manifest: Manifest
    datasets: dict[str, DatasetInfo]
    results: list[Result]
    baselines: list[Result]


def find_run(work_dir: Path, timestamp: str = "latest") -> Path:
    runs = sorted(p.name for p in work_dir.glob("*") if p.is_dir() and _TIMESTAMPED.search(p.name))
    if timestamp == "latest" and runs:
        return work_dir / runs[-1]
    if timestamp != "latest" and (work_dir / timestamp).is_dir():
        return work_dir / timestamp
    wanted = "no run" if timestamp == "latest" else f"no run {timestamp!r}"
    there = (
        f"the newest are {', '.join(runs[-5:])}" if runs else "name the folder that holds the runs with -w"
    )
    raise InputError(f"--reuse: there is {wanted} in {work_dir}; {there}")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.images = path, path / "images"
        self.manifest = self._read_manifest()

    @staticmethod
    def create(work_dir: Path, name_format: str = RUN_NAME) -> "RunFolder":
        """Start a run. Of two that start in one second, one takes the next second's name."""
        moment = datetime.now()
        try:
            work_dir.mkdir(parents=True, exist_ok=True)
            while True:
                with contextlib.suppress(FileExistsError):
                    (path := work_dir / moment.strftime(name_format)).mkdir()
                    break
                moment += timedelta(seconds=1)
        except OSError as error:
            raise InputError(f"cannot start a run in {work_dir}: {error.strerror}") from error
        return RunFolder.at(path)

    @staticmethod
    def at(path: Path) -> "RunFolder":
        """The run in this folder, started now if there is none."""
        if not (path / "run.json").exists():
            manifest = Manifest(format_version=FORMAT_VERSION, package_version=__version__)
            with storing(path):
                write_atomic(path / "run.json", manifest.model_dump_json(indent=1))
        return RunFolder(path)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keep other commands out. The system frees the lock when the process dies."""
        lock = filelock.FileLock(self.path / ".lock")
        with storing(self.path):
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                raise InputError(f"{self.path} is in use by another medcta command") from None
        try:
            self.manifest = self._read_manifest()
            yield
        finally:
            lock.release()

    def claim(self, name: str, identity: Any) -> None:
        """Bind a name to the settings behind its replies, or refuse with the difference."""
        stored = self.manifest.identities.setdefault(name, identity)
        if stored != identity:
            difference = difflib.unified_diff(_lines(stored), _lines(identity), lineterm="", n=0)
            changed = [line[:200] for line in list(difference)[2:] if not line.startswith("@@")]
            raise InputError(
                f"{self.path} was run with a different {name} (- then, + now):\n  "
                + "\n  ".join(changed[:20])
                + f"\nIt was started by: {next(iter(self.manifest.commands), 'a program')}"
                + "\nRestore the setting, give this one another abbr, or start a new run without --reuse."
            )

    def claimed(self, kind: str) -> list[str]:
        """The names of the run's models, or of its datasets."""
        return [key.partition(" ")[2] for key in self.manifest.identities if key.startswith(f"{kind} ")]

    def predictions(self, model: str, dataset: str, *, baseline: bool = False) -> Ledger:
        return Ledger(self.journal(model, dataset, baseline=baseline), self.images)

    def journal(self, model: str, dataset: str, *, baseline: bool = False) -> Journal:
        return Journal(self._root(baseline) / "predictions" / file_name(model), dataset)

    def shared_journal(self, name: str) -> Journal:
        return Journal(self.path / "cache", name)

    def cache(self, name: str) -> Ledger:
        """A ledger that all models share."""
        return Ledger(self.shared_journal(name), self.images)

    def cache_names(self) -> list[str]:
        return sorted({unquote(path.stem.partition("@")[0]) for path in self.path.glob("cache/*.jsonl")})

    def save_manifest(self) -> None:
        self.write("run.json", self.manifest.model_dump_json(indent=1))

    def save_dataset(self, info: DatasetInfo) -> None:
        self.write(self._dataset_path(info.name), info.model_dump_json())

    def save_result(self, result: Result, episodes: Iterable[Packed]) -> None:
        path = self._result_path(result.model, result.dataset, result.role in ("floor", "ceiling"))
        self.write(path, result_lines(result, episodes))

    def write(self, name: str | Path, content: str | bytes | Iterable[bytes]) -> Path:
        with storing(path := self.path / name):
            write_atomic(path, content)
        return path

    def load(self) -> ScoredRun:
        scored, baselines = self.manifest.scored, self.manifest.baselines
        if not scored:
            raise InputError(f"{self.path} is not scored yet: run its command with --mode eval --reuse")
        names = dict.fromkeys(dataset for _, dataset in scored)
        return ScoredRun(
            self.path,
            self.manifest,
            {name: self._read(DatasetInfo, self._dataset_path(name)) for name in names},
            [read_result(self.path / self._result_path(*pair, baseline=False)) for pair in scored],
            [read_result(self.path / self._result_path(*pair, baseline=True)) for pair in baselines],
        )

    def episodes(self, result: Result) -> Iterator[EpisodeResult]:
        """A result's episodes one by one, with the entries and details that `load` leaves out."""
        names, baseline = (result.model, result.dataset), result.role in ("floor", "ceiling")
        texts = Texts.of(self.journal(*names, baseline=baseline))
        return read_episodes(self.path / self._result_path(*names, baseline), texts)

    def _root(self, baseline: bool) -> Path:
        return self.path / "baselines" if baseline else self.path

    def _dataset_path(self, name: str) -> Path:
        return Path("datasets", f"{file_name(name)}.json")

    def _result_path(self, model: str, dataset: str, baseline: bool) -> Path:
        return Path(
            "baselines" if baseline else "", "results", file_name(model), f"{file_name(dataset)}.json"
        )

    def _read(self, shape: type[M], name: Path) -> M:
        content = read_bytes(self.path / name)
        with naming(str(self.path / name)):
            return shape.model_validate_json(content)

    def _read_manifest(self) -> Manifest:
        if not (path := self.path / "run.json").is_file():
            raise InputError(f"{self.path} is not a run folder: it has no run.json")
        stored = read_json(path)
        with naming(str(path)):
            version = stored.get("format_version") if isinstance(stored, dict) else None
            if isinstance(version, int) and version > FORMAT_VERSION:
                raise ValueError(
                    f"format {version} is newer than this release's {FORMAT_VERSION}; upgrade medcta"
                )
            return Manifest.model_validate(stored)


def _lines(value: Any, path: str = "") -> list[str]:
    if isinstance(value, dict) and value:
        return [line for key in sorted(value) for line in _lines(value[key], f"{path}.{key}".lstrip("."))]
    if isinstance(value, str) and "\n" in value:
        return [f" {path}: {line}" for line in value.split("\n")]
    return [f" {path}: {json.dumps(value)}"]
