"""For the commands that take either a config or bare data: which benchmark the data is for."""

import dataclasses
from pathlib import Path

from medcta.catalogue import entries
from medcta.config.flags import Flags
from medcta.errors import InputError
from medcta.files import accessing

_HEAD_BYTES = 2**20
_DEPTH = 3


def flags_for(source: str | None, data: str | None) -> Flags:
    """`source` is a config, or else data. With neither it nor `data`, the default benchmark's is meant."""
    if source and (source.endswith(".py") or (source.startswith("eval_") and not Path(source).exists())):
        flags = Flags(config=source)
    elif source and data:
        raise InputError(f"--data goes with a config, and {source} is not one")
    else:
        data, default = source or data, str(entries()[0].config)
        flags = Flags(config=default if data is None or data == "sample" else _config_for(data))
    return dataclasses.replace(flags, dataset_keys={"path": data} if data else {})


def _config_for(data: str) -> str:
    if not (path := Path(data).expanduser()).exists():
        raise InputError(f"{data}: no such file or folder")
    found: set[str] = set()
    suffixes = {".json", ".jsonl", *(suffix for entry in entries() for suffix in entry.suffixes)}
    for depth in range(_DEPTH):
        files = path.glob("*/" * depth + "*") if path.is_dir() else [path]
        named = (file for file in files if file is path or file.suffix.lower() in suffixes)
        if found := {config for file in named if file.is_file() for config in _configs(file)}:
            break
    if len(found) != 1:
        problem = "holds data of several benchmarks" if found else "is not data of a benchmark that we know"
        known = {entry.config for entry in entries() if entry.config}
        raise InputError(
            f"{data}: {problem}. Name a config first, and then --data {data}: "
            f"{', '.join(sorted(found or known))}, or your own"
        )
    return found.pop()


def _configs(file: Path) -> list[str]:
    """It goes by field names and parses nothing, so that broken data still reaches its loader's message."""
    if by_name := [str(entry.config) for entry in entries() if file.suffix.lower() in entry.suffixes]:
        return by_name
    with accessing(file), file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
    return [str(e.config) for e in entries() if any(f'"{field}"'.encode() in head for field in e.fields)]
