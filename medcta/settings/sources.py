"""Finding the user's own code in settings, and hashing it."""

import ast
import contextlib
import functools
import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from medcta.files import digest, read_bytes
from medcta.settings.building import Plugin
from medcta.settings.describing import class_of, describe, fields_of
from medcta.settings.recorded import is_ours

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def sources(value: Any) -> dict[str, str]:
    """A hash of each file that holds the user's code, by its name. Comments and layout do not count."""
    found: dict[str, str] = {}
    for thing in _code(value):
        if path := _file_of(thing):
            found[path.name] = _file_digest(path)
        elif text := _cell_source(thing):
            found[thing.__qualname__] = digest(text)[:12]
        if bound := _bound_values(thing):
            found[f"the arguments of {getattr(thing, 'func', thing).__qualname__}"] = digest(bound)[:12]
    return found


def import_folders(value: Any) -> list[str]:
    """The folders from which the user's modules were imported."""
    folders = []
    for thing in _code(value):
        if not isinstance(thing, Path) and (path := _file_of(thing)) and not _is_installed(thing):
            depth = thing.__module__.count(".") + (path.name == "__init__.py")
            folders += [str(folder) for folder in path.absolute().parents[depth : depth + 1]]
    return list(dict.fromkeys(folders))


def _code(value: Any) -> Iterator[Any]:
    """Classes, functions and files. Of installed packages, only what the settings name directly."""
    if isinstance(value, BaseModel | Plugin):
        yield from _code(class_of(value))
        yield from getattr(value, "source_files", tuple)()
        for name, item in fields_of(value).items():
            if name == "agent_type" and isinstance(item, str) and not item.startswith("lagent."):
                module, _, attribute = item.rpartition(".")
                item = getattr(sys.modules.get(module), attribute, None)
            yield from _code(item)
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _code(item)
    elif isinstance(value, Path):
        yield from [value] if value.suffix == ".py" else []
    elif isinstance(value, functools.partial):
        yield from (value, *_code(value.func)) if hasattr(value.func, "__qualname__") else ()
    elif inspect.isclass(value):
        yield from (c for c in value.__mro__ if not is_ours(c) and (c is value or not _is_installed(c)))
    elif inspect.isroutine(value):
        yield from [] if is_ours(value) else [inspect.unwrap(value)]
    elif not _is_installed(type(value)):
        yield from _code(type(value))


def _bound_values(thing: Any) -> Any:
    """The plain values that a partial function or a closure carries, without secrets."""
    values: dict[str, Any] = {}
    if isinstance(thing, functools.partial):
        values = {str(index): value for index, value in enumerate(thing.args)} | thing.keywords
    elif inspect.isfunction(thing):
        with contextlib.suppress(ValueError):  # a cell that is still empty
            values = dict(inspect.getclosurevars(thing).nonlocals)
    return describe({name: value for name, value in values.items() if isinstance(value, str | int | float)})


def _file_of(thing: Any) -> Path | None:
    if isinstance(thing, functools.partial):
        return None
    if isinstance(thing, Path):
        return thing if thing.is_file() else None
    name = getattr(thing, "__module__", "")
    # A script or notebook holds the call to `medcta.run` too, which may change freely.
    file = None if name == "__main__" else getattr(sys.modules.get(name), "__file__", None)
    return Path(file) if file and Path(file).is_file() else None


def _is_installed(thing: Any) -> bool:
    if thing.__module__.partition(".")[0] in sys.stdlib_module_names:
        return True
    return str(_file_of(thing) or "").startswith(_INSTALLED)


def _file_digest(path: Path) -> str:
    content = read_bytes(path)
    if path.suffix == ".py":
        with contextlib.suppress(SyntaxError, ValueError, RecursionError):
            content = ast.unparse(ast.parse(content)).encode()
    return hashlib.sha256(content).hexdigest()[:12]


def _cell_source(thing: Any) -> str:
    """Python keeps the text of a notebook's functions, but not that of its classes."""
    if isinstance(thing, Path | functools.partial):
        return ""
    texts = []
    for member in vars(thing).values() if inspect.isclass(thing) else [thing]:
        if inspect.isfunction(member) and member.__module__ == thing.__module__:
            with contextlib.suppress(OSError):
                texts.append(inspect.getsource(member))
    return "".join(texts)
