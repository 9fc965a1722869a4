"""The command line's changes to a config."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from medcta.llms.spec import parse_model
from medcta.settings import listed, resolve

DATASET_DEFAULTS = ("tool_server",)
"""Dataset keys that a config can also give once, at its top level."""


@dataclass(frozen=True)
class Flags:
    """Holds no secret, so a Slurm job can be sent this and load the config for itself."""

    config: str
    models: Sequence[str] = ()
    base_urls: Sequence[str] = ()
    judges: Sequence[str] = ()
    judge_base_urls: Sequence[str] = ()
    top_level: Mapping[str, Any] = field(default_factory=dict)
    dataset_keys: Mapping[str, Any] = field(default_factory=dict)
    """Set on each dataset that has such a key."""
    concurrency: int | None = None
    episodes_from: str | None = None
    """A file or folder of replies made by other software, scored in place of the config's models."""


def apply_flags(variables: Mapping[str, Any], flags: Flags) -> dict[str, Any]:
    config = {**variables, **flags.top_level}
    config["models"] = _models(config.get("models"), flags.models, flags.base_urls, "--base-url")
    config["judge"] = _models(config.get("judge"), flags.judges, flags.judge_base_urls, "--judge-base-url")
    defaults = {key: config.pop(key) for key in DATASET_DEFAULTS if key in config}
    if "datasets" in config:
        entries = [(entry, keys_of(entry)) for entry in listed(config["datasets"])]
        for key in flags.dataset_keys:
            if all(keys and key not in keys for _, keys in entries):
                raise ValueError(f"--{key.replace('_', '-')} applies to none of its datasets")
        config["datasets"] = [
            {**_only(defaults, keys), **entry, **_only(flags.dataset_keys, keys)} if keys else entry
            for entry, keys in entries
        ]
    return config


def _models(configured: Any, names: Sequence[str], urls: Sequence[str], url_flag: str) -> list[Any]:
    entries = list(names) or listed(configured)
    if not urls:
        return entries
    if not entries or len(urls) not in (1, len(entries)):
        raise ValueError(
            f"{url_flag} is given {len(urls)} times for {len(entries)} models; give it once, or once for each"
        )
    return [
        parse_model(entry, url) if isinstance(entry, str) else {**entry, "base_url": url}
        for entry, url in zip(entries, list(urls) * len(entries), strict=False)
    ]


def keys_of(entry: Any) -> set[str]:
    try:
        return set(resolve(entry["type"]).model_fields)
    except (ValueError, TypeError, KeyError, AttributeError):
        return set()  # validation says what is wrong, and where


def _only(values: Mapping[str, Any], keys: set[str]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key in keys}
