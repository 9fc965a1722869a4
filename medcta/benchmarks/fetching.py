"""Downloading a benchmark's release."""

import contextlib
import logging
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urljoin

from medcta.errors import InputError, Stopped
from medcta.files import MAX_FILE_BYTES, accessing, write_atomic
from medcta.hosts import NO_DOWNLOAD, Reaching, current_guard, from_hub

log = logging.getLogger(__name__)


def fetch(url: str) -> bytes:
    import requests

    def declare(response: requests.Response, **_: object) -> None:
        if response.is_redirect:
            stack.enter_context(Reaching(use, urljoin(response.url, response.headers["location"])))

    content, use = bytearray(), "download of data"
    try:
        with (
            Reaching(use, url),
            contextlib.ExitStack() as stack,
            requests.get(url, stream=True, timeout=(10, 60), hooks={"response": declare}) as response,
        ):
            response.raise_for_status()
            for chunk in response.iter_content(2**20):
                content += chunk
                if len(content) > MAX_FILE_BYTES:
                    raise InputError(f"{url} is larger than the limit of {MAX_FILE_BYTES // 2**20} MB")
    except (requests.RequestException, Stopped) as error:
        raise InputError(f"cannot download {url} ({error}). Give a copy with --data") from error
    return bytes(content)


def fetch_once(url: str, folder: Path, licence: str, wanted: str, holds: Callable[[bytes], bool]) -> None:
    """Save a file in `folder`, unless it is there. `holds` tells whether its content is the `wanted` one."""
    if not (path := folder / url.rpartition("/")[2]).is_file():
        log.info("Downloading %s (licence: %s)", path.name, licence)
        if not holds(content := fetch(url)):
            raise InputError(f"{url} does not hold {wanted}. Give a copy with --data")
        with accessing(folder):
            write_atomic(path, content)


def fetch_from_hub(repository: str, revision: str, patterns: list[str], folder: Path | None) -> Path:
    """The folder with these files of a dataset: the one given, or else one in Hugging Face's cache."""
    from huggingface_hub import snapshot_download

    try:
        with from_hub("download of data") as offline:
            path = snapshot_download(
                repository,
                repo_type="dataset",
                revision=revision,
                allow_patterns=patterns,
                local_dir=folder,
                local_files_only=offline,
            )
    except Exception as error:  # the hub's errors, its HTTP library's and the disk's share no base class
        cause = str(error).strip().partition("\n")[0]
        cause = cause if current_guard().allowed is None else f"{NO_DOWNLOAD}: run `medcta download` first"
        raise InputError(
            f"cannot download {repository} from Hugging Face ({cause}). Give a copy with --data"
        ) from error
    return Path(path)
