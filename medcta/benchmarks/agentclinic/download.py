"""Fetching the MedQA cases, at the commit that our rules refer to."""

import logging
from pathlib import Path

from medcta.benchmarks.agentclinic.cases import SECTION, file_of
from medcta.benchmarks.fetching import fetch
from medcta.errors import InputError
from medcta.files import accessing, cache_dir, write_atomic

log = logging.getLogger(__name__)

COMMIT = "b6570edefb940857a7c334350656b29f9d984f24"
SOURCE = f"https://raw.githubusercontent.com/SamuelSchmidgall/AgentClinic/{COMMIT}"
FILES = {file_of("medqa"): 107, file_of("medqa_extended"): 214}
CREDIT = "AgentClinic is by Schmidgall et al. (arXiv 2405.07960), under the MIT licence."


def download(folder: Path | None = None) -> Path:
    """The cases' folder: the one given, or else one in the cache. A file that is there is kept."""
    folder = folder.expanduser() if folder else cache_dir() / "agentclinic" / COMMIT[:7]
    for name, cases in FILES.items():
        if not (folder / name).is_file():
            log.info("Downloading %s (licence: MIT)", name)
            if (content := fetch(url := f"{SOURCE}/{name}")).count(SECTION.encode()) != cases:
                raise InputError(f"{url} does not hold the {cases} cases. Give a copy with --data")
            with accessing(folder):
                write_atomic(folder / name, content)
    return folder
