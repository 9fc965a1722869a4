"""Reading a task file, and finding what lies beside it."""

import contextlib
import difflib
import math
import re
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import Field

from medcta.benchmarks.loading import find_file, reading_task
from medcta.benchmarks.medagentbench.orders import answer_key, instant
from medcta.benchmarks.medagentbench.tasks import KINDS, NO_KEY, OWN, EhrTask, dig, is_number
from medcta.errors import InputError
from medcta.files import contents, read_json
from medcta.settings import listed
from medcta.types import Record

TASK_FILE = "test_data_v2.json"
FUNC_FILE = "funcs_v1.json"
GENERATED_TASK_FILE = "tasks.json"
_SOURCES = (TASK_FILE, GENERATED_TASK_FILE, f"data/medagentbench/{TASK_FILE}")
_KIND = re.compile(r"task(\d{1,2})(_|$)", re.I)
_OWN_FIELDS = ("tolerance", "writes", "grader", "searches", "now", "must_read", "basis")
_MEANT_AS_SOL = ("answer", "answers", "expected", "expected_answer", "solution")
_TYPE = re.compile("[A-Z][a-z][A-Za-z]+")
_MAX_WRITES = _MAX_READS = 50
_MAX_SEARCH_VALUES = 1000
_READ = re.compile(r"[A-Z][A-Za-z]+(/[^\s/?]+|\?patient=[^&,\s]+(&(?!patient=)[a-z-]+=[^&]+)*)")
_INSTANT = re.compile(r"(19|2\d)\d\d-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[+-](0\d|1[0-4]):[0-5]\d)")


class _Entry(Record):
    id: str
    instruction: str = Field(min_length=1)
    context: str | None = None
    eval_MRN: str | None = Field(default=None, pattern=r"^\s*[A-Za-z0-9.-]{0,64}\s*$")
    sol: list[Any] | None = None
    synthetic: bool = False


def find_task_file(path: Path) -> Path:
    if (path / "test" / GENERATED_TASK_FILE).is_file() and not any((path / n).is_file() for n in _SOURCES):
        raise InputError(f"{path}: holds two sets of tasks; name {path / 'test'} or {path / 'train'}")
    advice = (
        "`medcta download medagentbench` fetches the published tasks, and `medcta fhir tasks` makes new ones"
    )
    return find_file(path, _SOURCES, f"Check the path. {advice}")


def records_beside(task_file: Path) -> list[Path]:
    return sorted(path for path in task_file.parent.iterdir() if path.suffix.lower() == ".ndjson")


def load_tasks(path: Path, *, need_key: bool = False) -> list[EhrTask]:
    return read_tasks(read_json(path), str(path), need_key=need_key)


def read_tasks(entries: Any, where: str, *, need_key: bool = False) -> list[EhrTask]:
    """`need_key` refuses a task that only a refsol file could grade."""
    if not isinstance(entries, list):
        raise InputError(f"{where}: should be a list of tasks, each with id, instruction and context")
    tasks = []
    for number, raw in enumerate(entries, 1):
        name = str(dig(raw, "id") or f"number {number}")
        with reading_task(name, f"{where}: task {name}"):
            task = _read_task(raw)
            if need_key and task.kind == OWN and not task.has_key:
                raise ValueError(NO_KEY)
            tasks.append(task)
    return tasks


def _read_task(raw: Any) -> EhrTask:
    if isinstance(sol := dig(raw, "sol"), str | int | float):
        raw = raw | {"sol": [sol]}
    entry = _Entry.model_validate(raw)
    if not (task_id := entry.id.strip()):
        raise ValueError("id: is empty")
    kind = int(match[1]) if (match := _KIND.match(task_id)) else OWN
    task = EhrTask(
        id=task_id,
        kind=kind,
        instruction=entry.instruction,
        context=entry.context or "",
        mrn=(entry.eval_MRN or "").strip(),
        sol=entry.sol,
        synthetic=entry.synthetic,
    )
    # Someone who numbers their own tasks "task1", "task2" and so on does not mean the published kinds.
    keyed = "_" not in task_id and entry.sol is not None and (kind != 1 or task.departure())
    if kind in KINDS and not keyed and raw.get("writes") is None and raw.get("grader") is None:
        if raw.get("now") is not None:
            raise ValueError(f"now: is for tasks of your own, and task{kind}_ is a published kind")
        return task.model_copy(update={"slices": {"kind": [f"task{kind}"], "type": [task.type]}})
    task = task.model_copy(update=_own_fields(raw) | {"kind": OWN})
    for value in task.sol or ():
        try:
            answer_key(value, task)
        except ValueError as error:  # its advice names settings that only a table has
            raise ValueError(f"sol: {str(error).partition(', or give')[0]}") from error
    slices = {"kind": task_id.partition("_")[0] if "_" in task_id else "own", "type": task.type}
    return task.model_copy(update={"slices": {name: [value] for name, value in slices.items() if value}})


def _own_fields(raw: dict[str, Any]) -> dict[str, Any]:
    given = {name: raw[name] for name in _OWN_FIELDS if raw.get(name) is not None}
    known = {name.lower(): name for name in (*_Entry.model_fields, *_OWN_FIELDS) if name not in raw}
    extra = {name: value for name, value in raw.items() if name not in (*_Entry.model_fields, *_OWN_FIELDS)}
    for name in extra:  # a misspelt `writes` would otherwise mean that no write is expected
        if close := difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.85):
            raise ValueError(f"unknown field {name!r}; did you mean {known[close[0]]!r}?")
        if name.lower() in _MEANT_AS_SOL and "sol" not in raw and "grader" not in given:
            raise ValueError(f"unknown field {name!r}; the expected answer goes in 'sol'")
    if not (is_number(tolerance := given.get("tolerance", 0)) and tolerance >= 0):
        raise ValueError("tolerance: should be a number, 0 or more")
    if any(isinstance(item, float) and not is_number(item) for item in contents([raw.get("sol"), given])):
        raise ValueError("it expects a number that is NaN or infinite, which no reply can give")
    if not isinstance(given.get("grader", ""), str):
        raise ValueError('grader: should name a function, as in "graders.py:creatinine"')
    searches = given.get("searches", {})
    if not isinstance(searches, dict) or not all(re.match(r"[A-Z]\w+\?", str(q)) for q in searches.values()):
        raise ValueError('searches: should name FHIR searches, as in {"labs": "Observation?patient=S1"}')
    if not isinstance(given.get("basis", ""), str):
        raise ValueError('basis: should be text, as in "the potassium is 3.1"')
    if "must_read" in given:
        given["must_read"] = _read_reads(listed(given["must_read"]))
    if "now" in given:
        given["now"] = _read_instant(given["now"])
    if "writes" in given:
        given["writes"] = writes = listed(given["writes"])
        if not all(_TYPE.fullmatch(str(dig(write, "resourceType") or "")) for write in writes):
            raise ValueError(
                'writes: each should be an object with a type, as in {"resourceType": "Observation"}'
            )
        if len(writes) > _MAX_WRITES:
            raise ValueError(f"writes: there are {len(writes)}, and the limit is {_MAX_WRITES}")
    return given | {"extra": extra}


def _read_reads(entries: list[Any]) -> list[str]:
    if len(entries) > _MAX_READS:
        raise ValueError(f"must_read: there are {len(entries)}, and the limit is {_MAX_READS}")
    for entry in entries:
        if not (isinstance(entry, str) and _READ.fullmatch(entry)):
            raise ValueError(
                f"must_read: {str(entry)[:80]!r} should be a resource, as in Observation/17, or a search "
                "that begins with its patient's id, as in Condition?patient=S1&code=44054006"
            )
        dates = re.findall("&date=([^&]+)", entry)
        if dates and not (len(dates) == 1 and dates[0].startswith("ge") and instant(dates[0][2:])):
            raise ValueError("must_read: a search may have one date, as in date=ge2023-11-12T10:15:00Z")
        if math.prod(part.count(",") + 1 for part in entry.split("&")) > _MAX_SEARCH_VALUES:
            raise ValueError(
                f"must_read: a search's lists may make {_MAX_SEARCH_VALUES} combinations at most"
            )
    return entries


def _read_instant(given: Any) -> datetime:
    if isinstance(given, str) and _INSTANT.fullmatch(given.strip()):
        with contextlib.suppress(ValueError):  # such as 30 February
            return datetime.fromisoformat(given.strip())
    raise ValueError(
        f"now: is {str(given)[:60]!r}, and should be a date and a time with its time zone, "
        "such as 2023-11-13T10:15:00+00:00"
    )
