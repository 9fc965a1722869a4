import contextlib
import gc
import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from medcta.cli import execute
from tests.support.runs import Finished
from tests.support.servers import ChatServer

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")
REFERENCE_DATA = (
    os.environ.get("MEDCTA_REFERENCE_DATA") and Path(os.environ["MEDCTA_REFERENCE_DATA"]).resolve()
)
LONGEST = (
    "test_local.py",
    "test_grpo.py",
    "test_frameworks.py",
    "test_slurm.py",
    "test_exams.py",
    "test_real_servers.py",
    "test_image_tools.py",
    "test_published_figures.py",
    "test_upgrades.py",
)
"""These files start first, so that no worker is still busy with one when the others have finished."""
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell has its background jobs ignore Ctrl-C
gc.set_threshold(100_000)  # the default has the collector rescan every imported module many times


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: (*LONGEST, item.path.name).index(item.path.name))
    gc.freeze()


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has a working folder and a cache of its own, and none of the user's keys."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("MEDCTA_CACHE", str(tmp_path / "cache"))
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_", "SERPER_", "MEDCTA_VISION_")):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def reference_data():
    if not REFERENCE_DATA or not REFERENCE_DATA.is_dir():
        pytest.skip("MEDCTA_REFERENCE_DATA does not name a folder of the real benchmark data")
    return REFERENCE_DATA


@pytest.fixture
def medcta(capsys):
    """`medcta("run", ...)` in this process."""

    def run(*arguments):
        capsys.readouterr()
        try:
            status = execute([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return Finished(status, *capsys.readouterr())

    return run


@pytest.fixture
def serve():
    """`serve(script)` starts an OpenAI-compatible endpoint that lasts as long as the test."""
    with contextlib.ExitStack() as stack:
        yield lambda script: stack.enter_context(ChatServer(script))


def pytest_sessionfinish(session):
    """CI installs every program that a test needs, so a skip there is a fault."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("MEDCTA_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture
def quick_retries(monkeypatch):
    """Shortens the waits between tries, in this process."""
    monkeypatch.setattr("medcta.llms.pacing.backoff", lambda attempt: 0.01)
