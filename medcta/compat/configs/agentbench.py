"""MedAgentBench's YAML configs, which are AgentBench's: their imports, their agents and their task."""

import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from medcta.compat.configs.opencompass_models import Entry, Unused, take_request_fields
from medcta.errors import InputError
from medcta.llms.spec import PROVIDERS
from medcta.settings import hide_secrets, listed, naming, refuse_unknown

MAX_IMPORTS = 1000
_SUFFIXES = (".yaml", ".yml", ".json")
_UNUSED_TASK = ("concurrency", "controller_address")
_PLAIN_CHAT = {"message_key": "messages", "role_key": "role", "content_key": "content", "user_role": "user"}


def expand(config: Any, path: Path, read: Callable[[Path], Any]) -> Any:
    """The config with each `import`, `default` and `overwrite` carried out. `read` parses one file."""
    if not isinstance(config, dict) or config.keys().isdisjoint({"import", "definition", "assignments"}):
        return config
    assigned = [item for item in listed(config.get("assignments")) if isinstance(item, dict)]
    names = [name for item in assigned for side in item.values() for name in listed(side)]
    count = 0

    def load(value: Any, chain: tuple[Path, ...]) -> Any:
        # As in AgentBench, a file's defaults reach what it imports, but not the file that imports it.
        return _share_settings(with_imports(value, chain), names)

    def with_imports(value: Any, chain: tuple[Path, ...]) -> Any:
        nonlocal count
        if isinstance(value, list):
            return [with_imports(item, chain) for item in value]
        if not isinstance(value, dict):
            return value
        merged: Any = {}
        for name in listed(value.get("import")):
            if not isinstance(name, str) or not name.lower().endswith(_SUFFIXES):
                raise InputError(f"{chain[-1]}: import: should name a .yaml or .json file, or a list of them")
            if (file := (chain[-1].parent / name).resolve()) in chain:
                raise InputError(f"{chain[-1]}: import: {name} imports this file in turn")
            if (count := count + 1) > MAX_IMPORTS or len(chain) > 16:
                raise InputError(f"{path}: has more than {MAX_IMPORTS} imports, or nests them over 16 deep")
            with naming(f"{chain[-1]}: import"):
                if not isinstance(imported := read(file) or {}, dict):
                    raise ValueError(f"{name}: should map keys to their values")
            merged = _merge(merged, load(imported, (*chain, file)))
        return _merge(merged, {key: with_imports(v, chain) for key, v in value.items() if key != "import"})

    config = load(config, (path.resolve(),))
    tasks = isinstance(definition := config.get("definition"), dict) and definition.get("task")
    for task in tasks.values() if isinstance(tasks, dict) else ():
        if isinstance(task, dict):
            task.pop("docker", None)  # how AgentBench starts the task's worker
    return config


def _share_settings(value: Any, names: Collection[Any]) -> Any:
    """Merge `default` under, and `overwrite` over, each sibling. An assigned name is just a name."""
    if isinstance(value, list):
        return [_share_settings(item, names) for item in value]
    if not isinstance(value, dict):
        return value
    value = {key: _share_settings(item, names) for key, item in value.items()}
    shared = {key: value[key] for key in ("default", "overwrite") if key in value and key not in names}
    siblings = {key: item for key, item in value.items() if key not in shared}
    if not siblings or {type(item) for item in value.values() if item is not None} not in ({dict}, {int}):
        return value  # data, such as a JSON Schema's {"type": "integer", "default": 1}
    for key, item in siblings.items():
        if "default" in shared:
            item = shared["default"] if item is None else _merge(shared["default"], item)
        siblings[key] = _merge(item, shared["overwrite"]) if "overwrite" in shared else item
    return siblings


def _merge(base: Any, new: Any) -> Any:
    if isinstance(base, dict) and isinstance(new, dict):
        return base | {key: _merge(base[key], item) if key in base else item for key, item in new.items()}
    return base + new if isinstance(base, list) and isinstance(new, list) else new


def agentbench_class(entry: Any) -> str | None:
    """The AgentBench class that an entry names."""
    kind = entry.get("type") if isinstance(entry, Mapping) else None
    is_theirs = isinstance(kind, str) and kind.startswith(("src.client.", "src.server."))
    return str(kind).rpartition(".")[2] if is_theirs else None


def translate_task(given: Mapping[str, Any], unused: Unused) -> Entry:
    """The assigner's config overwrites each task's class with TaskClient, so its keys must tell."""
    name = agentbench_class(given)
    if name != "MedAgentBench" and not (name == "TaskClient" and "func_file" in given):
        raise ValueError(
            f"of AgentBench's tasks only MedAgentBench can be run, and {given.get('abbr')} is not it"
        )
    entry = {key: value for key, value in given.items() if key != "name"}
    unused.take(entry, _UNUSED_TASK)
    return entry | {"type": "medcta.benchmarks.medagentbench.MedAgentBench"}


def translate_agent(given: Mapping[str, Any], unused: Unused) -> Entry:
    hide_secrets(given)
    if (name := agentbench_class(given)) != "HTTPAgent":
        raise ValueError(f"of AgentBench's agents only HTTPAgent can be run, and this is {name}; use --model")
    entry = {key: value for key, value in given.items() if value is not None and key != "return_format"}
    unused.take(entry, ("proxies", "verify"))
    url, label = str(entry.pop("url", "")), entry.pop("name", entry.get("abbr"))
    headers, body, prompter = (_mapping(entry, key) for key in ("headers", "body", "prompter"))
    _check_prompter(prompter)
    if (path := urlsplit(url).path.rstrip("/")).endswith("/chat/completions"):
        entry |= {"type": PROVIDERS["openai"], "base_url": url, "max_tokens": None}
    elif path.endswith("/v1/messages"):
        entry |= {"type": PROVIDERS["anthropic"], "base_url": url.rstrip("/").removesuffix("/v1/messages")}
    else:
        raise ValueError("url: should end in /chat/completions or /v1/messages; for another API, use --model")
    entry |= {"path": body.pop("model", label), "temperature": None}  # the original sends only the body
    take_request_fields(entry, body)
    return _credentials(headers, url) | entry


def _mapping(entry: Entry, key: str) -> Entry:
    if not isinstance(value := entry.pop(key, {}), Mapping):
        raise ValueError(f"{key}: should map names to values")
    return dict(value)


def _check_prompter(prompter: Entry) -> None:
    arguments = _mapping(prompter, "args")
    with naming("prompter", ValueError):
        refuse_unknown([prompter.get("name", "role_content_dict")], ["role_content_dict"], "prompter")
        if changed := [key for key, usual in _PLAIN_CHAT.items() if arguments.get(key, usual) != usual]:
            raise ValueError(f"{changed[0]}: messages are sent in the provider's own form, so leave it out")


def _credentials(headers: Entry, url: str) -> Entry:
    # EMPTY keeps the key in the environment from going to a server that it is not meant for.
    usual = urlsplit(url).hostname in ("api.openai.com", "api.anthropic.com")
    found: Entry = {} if usual else {"key": "EMPTY"}
    others: Entry = {}
    for name, value in ((str(name), str(value or "")) for name, value in headers.items()):
        if name.lower() == "x-api-key" and "/v1/messages" in url:
            value = f"Bearer {value}"
        elif name.lower() != "authorization" or not value.startswith("Bearer"):
            others |= {} if name.lower() == "content-type" else {name: value}
            continue
        key = value.removeprefix("Bearer").strip()
        if variable := re.fullmatch(r"\$\{(\w+)\}", key):
            found = {"key_env": variable[1]}
        elif key and not key.startswith("<"):  # as cloned, the file has a <placeholder>
            found = {"key": key}
    return found | ({"headers": others} if others else {})
