"""The docs' examples, as files."""

import re
from pathlib import Path

from tests.support.runs import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def write_examples(page):
    """Writes each Python, YAML or TOML block that starts with `# FILE_NAME` into the working folder."""
    blocks = re.findall(r"```(?:python|yaml|toml)\n(# (\w+\.\w+)\n.*?)```", page.read_text(), re.S)
    for code, name in blocks:
        Path(name).write_text(code)
    return {name: code for code, name in blocks}
