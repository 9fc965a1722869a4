"""A run's record of the hosts that it sent anything to."""

from collections import defaultdict
from dataclasses import dataclass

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


def host_journal(run: RunFolder) -> Journal:
    return Journal(run.path / "hosts", "hosts")


def read_hosts(run: RunFolder) -> HostRecord:
    found = defaultdict[str, defaultdict[str, set[str]]](lambda: defaultdict(set))
    for record in host_journal(run).read():
        found[record["kind"]][record.get("host", "")].add(record.get("use", ""))
    sent, blocked = (
        {host: sorted(uses) for host, uses in sorted(found[kind].items())} for kind in ("sent", "blocked")
    )
    manifest = run.manifest
    complete = manifest.records_hosts and "command" in found
    allowed = manifest.config.get("allow_hosts")
    return HostRecord(sent, blocked, sorted(found["program"][""]), allowed, complete, manifest.borrows_from)
