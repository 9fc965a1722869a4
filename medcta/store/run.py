"""One timestamped run folder: finding it, holding it, and what it was started with."""

import contextlib
import difflib
import json
import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import filelock

from medcta import __version__
from medcta.errors import InputError
from medcta.files import anchored, digest, make_folder, read_json, write_atomic
from medcta.settings import naming
from medcta.store.journal import Journal, file_name, storing
from medcta.store.ledger import Ledger
from medcta.store.manifest import FORMAT_VERSION, Manifest, follow_move
from medcta.store.migrations import upgraded
from medcta.store.migrations.format_2 import with_corrections
from medcta.store.rated import Join
from medcta.store.ratings import Answer, Ratings, answers_of, now
from medcta.store.result_files import (
    Packed,
    dataset_lines,
    read_dataset,
    read_episodes,
    read_result,
    result_lines,
)
from medcta.store.results import DatasetInfo, EpisodeResult, Result
from medcta.store.texts import Texts

log = logging.getLogger(__name__)

RUN_NAME = "%Y%m%d_%H%M%S"
_TIMESTAMPED = re.compile(r"(\d{8}_\d{6}|\d{4}(-\d\d){5})$")
_SPARE = "logs/run.json.spare"
"""A second copy of run.json, since a crash of the machine can leave a new file empty."""


@dataclass(frozen=True)
class ScoredRun:
    """All that the latest scoring of a run wrote."""

    path: Path
    manifest: Manifest
    datasets: dict[str, DatasetInfo]
    results: list[Result]
    baselines: list[Result]
    lapsed: int = 0
    """How many rated answers the run no longer holds."""


def find_run(work_dir: Path, timestamp: str = "latest") -> Path:
    work_dir = anchored(work_dir)
    runs = sorted(p.name for p in work_dir.glob("*") if p.is_dir() and _TIMESTAMPED.search(p.name))
    if timestamp == "latest" and runs:
        return work_dir / runs[-1]
    if timestamp != "latest" and (work_dir / timestamp).is_dir():
        return work_dir / timestamp
    if (anchored(timestamp) / "run.json").is_file():
        return anchored(timestamp)
    wanted = "no run" if timestamp == "latest" else f"no run {timestamp!r}"
    there = (
        f"the newest are {', '.join(runs[-5:])}" if runs else "name the folder that holds the runs with -w"
    )
    raise InputError(f"--reuse: there is {wanted} in {work_dir}; {there}")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.images = anchored(path), anchored(path) / "images"
        self.moves: dict[str, str] = {}
        """If the run was moved or copied with its project: the new paths of its files, by the old ones."""
        self._drafts: dict[Path, Path] = {}
        """The files of a scoring that is under way, by the file that each will replace."""
        self.manifest = self._read_manifest()

    @staticmethod
    def create(work_dir: Path, name_format: str = RUN_NAME) -> "RunFolder":
        """Start a run. Of two that start in one second, one takes the next second's name."""
        moment = datetime.now()
        try:
            make_folder(anchored(work_dir))
            while True:
                with contextlib.suppress(FileExistsError):
                    (path := anchored(work_dir) / moment.strftime(name_format)).mkdir(mode=0o700)
                    break
                moment += timedelta(seconds=1)
        except OSError as error:
            raise InputError(f"cannot start a run in {work_dir}: {error.strerror}") from error
        return RunFolder.at(path)

    @staticmethod
    def at(path: Path) -> "RunFolder":
        """The run in this folder, started now if there is none."""
        if not (path / "run.json").exists():
            manifest = Manifest(started=now(), format_version=FORMAT_VERSION, package_version=__version__)
            manifest.records_hosts = not any(path.glob("*"))
            with storing(path):
                write_atomic(path / "run.json", manifest.model_dump_json(indent=1))
        return RunFolder(path)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keep other commands out. The system frees the lock when the process dies."""
        lock = filelock.FileLock(self.path / ".lock", mode=0o600)
        with storing(self.path):
            try:
                lock.acquire(timeout=0.3)  # `in_use` holds it for a moment
            except filelock.Timeout:
                raise InputError(f"{self.path} is in use by another medcta command") from None
        try:
            self.manifest = self._read_manifest()
            _close_to_others([self.path])  # an earlier release may have made it
            yield
        finally:
            with contextlib.suppress(OSError):
                while self._drafts:
                    self._drafts.popitem()[1].unlink()
            _close_to_others(self.path.glob("logs/**/*"))  # Slurm writes some of these
            lock.release()

    @property
    def in_use(self) -> bool:
        try:
            if (self.path / ".lock").exists():
                with filelock.FileLock(self.path / ".lock", mode=0o600, blocking=False):
                    pass
        except OSError as error:  # a folder that cannot be written is not in use
            return isinstance(error, filelock.Timeout)
        return False

    def claim(self, name: str, identity: Any) -> None:
        """Bind a name to the settings behind its replies, or refuse with the difference."""
        stored = self.manifest.identities.setdefault(name, identity)
        if stored != identity:
            difference = difflib.unified_diff(
                _lines(stored, identity), _lines(identity, stored), lineterm="", n=0
            )
            changed = [line[:200] for line in list(difference)[2:] if not line.startswith("@@")]
            raise InputError(
                f"{self.path} was run with a different {name} (- then, + now):\n  "
                + "\n  ".join(changed[:20])
                + f"\nIt was started by: {self.manifest.started_by}"
                + f"\n{_advice(name, stored, identity)}"
            )

    def predictions(self, model: str, dataset: str) -> Ledger:
        """A model's latest episodes, whatever their tasks are today."""
        return Ledger(self.journal(model, dataset), self.images, migrated=self.manifest.migrated.get(dataset))

    def journal(self, model: str, dataset: str, *, baseline: bool = False) -> Journal:
        return Journal(self._root(baseline) / "predictions" / file_name(model), dataset)

    def shared_journal(self, name: str) -> Journal:
        return Journal(self.path / "cache", name)

    def cache(self, name: str) -> Ledger:
        """A ledger that all models share."""
        return Ledger(self.shared_journal(name), self.images)

    def cache_names(self) -> list[str]:
        return sorted({unquote(path.stem.partition("@")[0]) for path in self.path.glob("cache/*.jsonl")})

    def has_result(self, model: str, dataset: str) -> bool:
        return self.result_path(model, dataset, False).is_file() and self.has_dataset(dataset)

    def has_dataset(self, name: str) -> bool:
        return (self.path / self._dataset_path(name)).is_file()

    def result_path(self, model: str, dataset: str, baseline: bool) -> Path:
        return self._root(baseline) / "results" / file_name(model) / f"{file_name(dataset)}.json"

    def outputs_stamp(self) -> str:
        """A hash that changes with any result, and with any file of the report or the summary."""
        patterns = (
            "results/*/*",
            "baselines/results/*/*",
            "datasets/*",
            "ratings/*",
            "summary/*",
            "report.html",
            "report_files",
        )
        files = sorted(
            (str(p), p.stat().st_mtime_ns) for pattern in patterns for p in self.path.glob(pattern)
        )
        return digest([files, self.manifest.scored, self.manifest.baselines])

    def save_manifest(self) -> None:
        for name in ("run.json", _SPARE):
            self.write(name, self.manifest.model_dump_json(indent=1))

    def save_dataset(self, info: DatasetInfo) -> None:
        self._draft(self._dataset_path(info.name), dataset_lines(info))

    def save_result(self, result: Result, episodes: Iterable[Packed]) -> None:
        path = self.result_path(result.model, result.dataset, result.role in ("floor", "ceiling"))
        self._draft(path, result_lines(result, episodes))

    def publish(self) -> None:
        """Put the saved results and the manifest in place of the earlier ones.

        Every byte is written before any file is replaced, so a full disk leaves the earlier results whole.
        """
        self.manifest.scored_at = now()
        for name in (_SPARE, "run.json"):
            self._draft(Path(name), self.manifest.model_dump_json(indent=1))
        for path, draft in list(self._drafts.items()):
            with storing(path):
                draft.replace(path)
            del self._drafts[path]

    def write(self, name: str | Path, content: str | bytes | Iterable[bytes]) -> Path:
        with storing(path := self.path / name):
            write_atomic(path, content)
        return path

    def load(self, *, warn: bool = True) -> ScoredRun:
        """With `warn`, it says so if the last command scored only part of what the run holds."""
        scored, baselines = self.manifest.scored, self.manifest.baselines
        if not scored:
            raise InputError(f"{self.path} is not scored yet: use `medcta run {self.path} --mode eval`")
        if warn and self.manifest.outdated:
            log.warning(
                "more was played after these results were scored. For all: medcta run %s --mode eval",
                self.path,
            )
        names = dict.fromkeys(dataset for _, dataset in scored)
        infos = {name: self.dataset(name) for name in names}
        for name, info in infos.items() if warn else ():
            if len(info.tasks) < len(held := self.manifest.tasks.get(name, ())):
                log.warning(
                    "these results cover %d of the run's %d tasks of %s. For all: medcta run %s --mode eval",
                    *(len(info.tasks), len(held), name, self.path),
                )
        clusters = {name: {t.id: t.cluster for t in info.tasks if t.cluster} for name, info in infos.items()}

        def read(pairs: Iterable[tuple[str, str]], baseline: bool) -> list[Result]:
            results = (read_result(self.result_path(*pair, baseline)) for pair in pairs)
            return [r.model_copy(update={"clusters": clusters.get(r.dataset, {})}) for r in results]

        run = ScoredRun(self.path, self.manifest, infos, read(scored, False), read(baselines, True))
        return self._with_ratings(run)

    def _with_ratings(self, run: ScoredRun) -> ScoredRun:
        ratings, draws = Ratings(self.path).read()
        if not ratings:
            return run
        join, infos = Join(self.answers(run), ratings, draws), {}
        rated: dict[tuple[str, str], Result] = {}
        for name, info in run.datasets.items():
            infos[name], results = join.dataset(info, [r for r in run.results if r.dataset == name])
            rated |= {(result.model, name): result for result in results}
        results = [rated[result.model, result.dataset] for result in run.results]
        return replace(run, datasets=infos, results=results, lapsed=join.lapsed)

    def dataset(self, name: str) -> DatasetInfo:
        return with_corrections(read_dataset(self.path / self._dataset_path(name)))

    def episodes(self, result: Result) -> Iterator[EpisodeResult]:
        """A result's episodes one by one, with the entries and details that `load` leaves out."""
        return self.episodes_of(result.model, result.dataset, baseline=result.role in ("floor", "ceiling"))

    def episodes_of(self, model: str, dataset: str, *, baseline: bool = False) -> Iterator[EpisodeResult]:
        texts = Texts.of(self.journal(model, dataset, baseline=baseline))
        return read_episodes(self.result_path(model, dataset, baseline), texts)

    def answers(self, run: ScoredRun) -> list[Answer]:
        """The distinct answers of these results, in the order of a random draw."""
        return answers_of((run.datasets[r.dataset], r.model, self.episodes(r)) for r in run.results)

    def _draft(self, name: Path, content: str | Iterable[bytes]) -> None:
        self._drafts[self.path / name] = self.write(name.with_name(f".{name.name}.new"), content)

    def _root(self, baseline: bool) -> Path:
        return self.path / "baselines" if baseline else self.path

    def _dataset_path(self, name: str) -> Path:
        return Path("datasets", f"{file_name(name)}.json")

    def _read_manifest(self) -> Manifest:
        if not (path := self.path / "run.json").is_file():
            raise InputError(f"{self.path} is not a run folder: it has no run.json")
        try:
            stored = read_json(path)
        except InputError as error:
            stored = self._read_spare(error)
        with naming(str(path)):
            version = stored.get("format_version") if isinstance(stored, dict) else None
            if isinstance(version, int) and version > FORMAT_VERSION:
                raise ValueError(
                    f"format {version} is newer than this release's {FORMAT_VERSION}; upgrade medcta"
                )
            manifest = Manifest.model_validate(stored)
        manifest = upgraded(manifest, self.path)
        self.moves = follow_move(manifest, self.path)
        return manifest

    def _read_spare(self, damage: InputError) -> Any:
        try:
            spare = read_json(self.path / _SPARE)
        except InputError:
            raise InputError(
                f"{damage}. The stored replies are intact. Delete that file, and repeat the command that "
                f"started the run with --reuse {self.path.name}; its settings cannot be checked then"
            ) from damage
        log.warning("%s. Its spare copy is used", damage)
        return spare


def _advice(name: str, stored: Any, identity: Any) -> str:
    if name.startswith("dataset ") and stored.get("data") != identity.get("data"):
        return (
            "The data has changed, and the release that began this run did not record which task is which. "
            "Give the earlier data with --data, or start a new run with the data as it is now."
        )
    kind = "model" if name.startswith("model ") else "dataset"
    return f"Restore the setting, start a new run, or rename this {kind}, as with --set {kind}.abbr=NAME."


def _close_to_others(paths: Iterable[Path]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):  # some file systems have no modes
            path.chmod(path.stat().st_mode & ~0o077)


def _lines(value: Any, other: Any, path: str = "") -> list[str]:
    """An identity as lines, to be compared with those of `other`."""
    if isinstance(value, dict) and value:
        other = other if isinstance(other, dict) else {}
        if path and "type" in value and value["type"] != other.get("type"):  # every key would differ
            return [f" {path}: {value['type']}"]
        return [
            line for k in sorted(value) for line in _lines(value[k], other.get(k), f"{path}.{k}".lstrip("."))
        ]
    if isinstance(value, str) and "\n" in value:
        return [f" {path}: {line}" for line in value.split("\n")]
    return [f" {path}: {json.dumps(value)}"]
