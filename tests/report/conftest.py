import contextlib
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.support.runs import newest_run

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.fixture
def report():
    """Opens the newest run's report, away from its folder. No script may fail, and nothing may be fetched."""
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    faults = []
    with contextlib.ExitStack() as stack:

        def load(*beside):
            # Playwright holds the thread's event loop, so it starts only after the run.
            browser = stack.enter_context(sync_playwright()).chromium.launch(executable_path=CHROMIUM)
            page = stack.enter_context(contextlib.closing(browser)).new_page(offline=True)
            page.on("pageerror", lambda error: faults.append(error.message))
            page.on("console", lambda message: message.type == "error" and faults.append(message.text))
            page.on("request", lambda sent: sent.url.startswith("http") and faults.append(sent.url))
            for name in beside:
                shutil.copytree(newest_run() / name, name)
            page.goto(Path(shutil.copy(newest_run() / "report.html", "alone.html")).absolute().as_uri())
            return page

        load.faults = faults
        yield load
    assert faults == []
