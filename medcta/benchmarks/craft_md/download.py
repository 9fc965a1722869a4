"""Fetching the dermatologist's grades, at the commit that our figures refer to."""

import logging
from pathlib import Path

from medcta.benchmarks.craft_md.study import FILE, FOLDER, NAME, holds_grades
from medcta.benchmarks.fetching import fetch
from medcta.errors import InputError
from medcta.files import accessing, cache_dir, write_atomic

log = logging.getLogger(__name__)

COMMIT = "6f9076da2a428d75ec54cd2adb58f99077eb96ab"
SOURCE = f"https://raw.githubusercontent.com/rajpurkarlab/craft-md/{COMMIT}/{FOLDER}"
CREDIT = "The grades are from CRAFT-MD (Johri et al., Nature Medicine, 2025), under the MIT licence."


def download(folder: Path | None = None) -> Path:
    """The file's folder: the one given, or else one in the cache. A file that is there is kept."""
    folder = folder.expanduser() if folder else cache_dir() / NAME / COMMIT[:7]
    if not (folder / FILE).is_file():
        log.info("Downloading %s (licence: MIT)", FILE)
        if not holds_grades(content := fetch(url := f"{SOURCE}/{FILE}")):
            raise InputError(f"{url} does not hold the dermatologist's grades. Give a copy with --data")
        with accessing(folder):
            write_atomic(folder / FILE, content)
    return folder
