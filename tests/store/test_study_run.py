"""A stored study keeps its rules and ratings. Never make format_3_study.tar.xz again.

It has synthetic cases, a script's answers, and a script's ratings of a sample of 30.
"""

import tarfile
from pathlib import Path

from medcta.store.hosts import read_hosts
from medcta.store.run import RunFolder
from tests.support.runs import newest_run


def test_its_verdicts_stand_as_stored_and_when_it_is_scored_again(medcta):
    with tarfile.open(Path(__file__).with_name("format_3_study.tar.xz")) as archive:
        archive.extractall(filter="data")
    run = newest_run("runs")
    for _ in range(2):
        done = medcta("gate", run)
        assert (done.status, "74.02 [57.17, 86.72]" in done.out, "Not fixed" in done.out) == (0, True, False)
        assert medcta("run", run, "--mode", "eval").status == 0
    record = read_hosts(RunFolder(run))
    assert (record.complete, record.allowed, record.sent) == (True, [], {})
