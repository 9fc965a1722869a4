"""A run's record of the hosts that it sent anything to."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from medcta.hosts import current_guard
from medcta.store.journal import Journal
from medcta.store.run import RunFolder


@dataclass(frozen=True)
class HostRecord:
    sent: dict[str, list[str]]
    """What each host was used as, such as {"api.openai.com:443": ["judge gpt", "model gpt"]}."""
    blocked: dict[str, list[str]]
    """The same for the hosts that the list kept the run from reaching."""
    programs: list[str]
    """What ran in other processes, whose connections the run can neither see nor stop."""
    allowed: list[str] | None
    """The run's `allow_hosts` as it is now, or None if it has none."""
    complete: bool
    """False if a release that kept no record has worked on the run."""
    borrowed_from: list[str]
    """The folders of the runs that `--reuse-from` named. They sent the requests of any borrowed replies."""


@contextlib.contextmanager
def recording_hosts(run: RunFolder) -> Iterator[None]:
    """Store what the current guard has noted so far, and all that it notes in the block."""
    guard = current_guard()
    with contextlib.closing(_journal(run)) as journal:
        journal.append({"kind": "command", "allowed": guard.listed})
        guard.keep_in(journal.append)
        yield


def _journal(run: RunFolder) -> Journal:
    return Journal(run.path / "hosts", "hosts")


def read_hosts(run: RunFolder) -> HostRecord:
    found = defaultdict[str, defaultdict[str, set[str]]](lambda: defaultdict(set))
    for record in _journal(run).read():
        found[record["kind"]][record.get("host", "")].add(record.get("use", ""))
    sent, blocked = (
        {host: sorted(uses) for host, uses in sorted(found[kind].items())} for kind in ("sent", "blocked")
    )
    manifest = run.manifest
    complete = manifest.records_hosts and "command" in found
    allowed = manifest.config.get("allow_hosts")
    return HostRecord(sent, blocked, sorted(found["program"][""]), allowed, complete, manifest.borrows_from)
