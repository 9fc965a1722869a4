"""One entry of `dataset.json`, checked and turned into a task."""

import posixpath
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, Json, TypeAdapter

from medcta.agents import Call, Move, Observation, Turn
from medcta.benchmarks.medcta.tasks import AnswerKey, MedCTATask
from medcta.compat.agents.original_steps import result_text
from medcta.settings import naming
from medcta.types import Parameter, Record, ToolSpec

MAX_STEPS = 200
_TYPES = {"integer": "int", "number": "int", "str": "text", "string": "text", "boolean": "bool"}
Folded = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


def _inside_dataset(path: str) -> str:
    relative = posixpath.normpath(path.replace("\\", "/"))
    if PureWindowsPath(relative).anchor or relative.split("/")[0] in ("..", ".") or "\0" in path:
        raise ValueError(f"{path!r} should be a relative path inside the dataset's folder")
    return relative


class _Input(Parameter):
    type: Annotated[str, Folded, AfterValidator(lambda kind: _TYPES.get(kind, kind))] = "text"
    optional: Annotated[bool, BeforeValidator(lambda value: value or False)] = False


class ToolEntry(Record):
    name: str
    description: str | None = None
    inputs: list[_Input] | None = None

    def spec(self) -> ToolSpec:
        inputs = tuple(Parameter(**dict(parameter)) for parameter in self.inputs or ())
        return ToolSpec(name=self.name, description=self.description or "", inputs=inputs)


class _File(Record):
    path: Annotated[str, AfterValidator(_inside_dataset)]


class _Function(Record):
    name: str
    arguments: dict[str, Any] | Json[dict[str, Any]]


class _ToolCall(Record):
    function: _Function


class _Message(Record):
    role: Annotated[Literal["user", "assistant", "tool"], Folded]
    content: Any = None
    tool_calls: list[_ToolCall] | None = None
    thought: str | None = None


class _Entry(Record):
    tools: list[ToolEntry]
    files: list[_File]
    dialogs: list[_Message] = Field(min_length=2, max_length=2 * MAX_STEPS)
    gt_answer: Any
    modality: str | None = None
    task_family: str | None = None
    synthetic: bool = False


def read_task(task_id: str, raw: Any, root: Path, known_tools: Mapping[str, ToolSpec]) -> MedCTATask:
    """Raises `ValueError` naming the field. `known_tools` fills in a tool that is listed by name alone."""
    if not isinstance(raw, dict):
        raise ValueError("should be an object with tools, files, dialogs and gt_answer")
    entry = _Entry.model_validate(raw)
    question = entry.dialogs[0].content
    if entry.dialogs[0].role != "user" or not isinstance(question, str) or not question.strip():
        raise ValueError("dialogs[0]: should be the user's question")
    if bare := [tool.name for tool in entry.tools if tool.inputs is None and tool.name not in known_tools]:
        raise ValueError(f"tools: {bare[0]} has no inputs, here or in toolmeta.json")
    files = tuple(file.path for file in entry.files)
    with naming("gt_answer"):
        key = _read_key(entry.gt_answer)
    task = MedCTATask(
        id=task_id,
        slices={name: [value] for name in ("modality", "task_family") if (value := getattr(entry, name))},
        question=question,
        tools=tuple(known_tools[tool.name] if tool.inputs is None else tool.spec() for tool in entry.tools),
        files=files,
        reference=_read_reference(entry.dialogs, files),
        key=key,
        synthetic=entry.synthetic,
        root=root,
    )
    if key and task.answer is None:
        raise ValueError("dialogs: should end with the assistant's answer")
    if unlisted := [call.name for call in task.calls if call.name not in task.specs]:
        raise ValueError(f"dialogs: the reference calls {unlisted[0]}, which is not in the task's tools")
    return task


def _read_key(raw: Any) -> AnswerKey | list[str] | None:
    if raw is None or raw == []:
        return None
    if isinstance(raw, list):
        return TypeAdapter(list[str]).validate_python(raw)
    if not isinstance(raw, dict):
        raise ValueError('should be {"whitelist": [[alias, ...], ...]}, a list of texts, or null')
    return AnswerKey.model_validate(raw)


def _read_reference(dialogs: list[_Message], files: tuple[str, ...]) -> tuple[Turn, ...]:
    steps: list[tuple[Move, list[Observation]]] = []
    for index, message in enumerate(dialogs[1:], 1):
        awaited = len(steps[-1][0].calls) - len(steps[-1][1]) if steps else 0
        if message.role == "tool" and awaited:
            steps[-1][1].append(Observation(text=result_text(message.content)))
        elif awaited and not steps[-1][1]:
            raise ValueError(f"dialogs[{index}]: should be the result of the call before it")
        elif message.role != "assistant" or (steps and not steps[-1][0].calls):
            raise ValueError(f"dialogs[{index}]: a {message.role} message cannot come here")
        elif message.tool_calls:
            calls = tuple(_read_call(call.function, files) for call in message.tool_calls)
            steps.append((Move(calls=calls, thought=message.thought or ""), []))
        elif message.content is None or isinstance(message.content, str | int | float):
            answer = None if message.content is None else str(message.content)
            steps.append((Move(answer=answer, thought=message.thought or ""), []))
        else:
            raise ValueError(f"dialogs[{index}].content: the answer should be text")
    return tuple(Turn(move=move, observations=tuple(seen)) for move, seen in steps)


def _read_call(function: _Function, files: tuple[str, ...]) -> Call:
    def as_shown(value: Any) -> Any:
        path = posixpath.normpath(value.replace("\\", "/")) if isinstance(value, str) else None
        return path if path in files else value

    return Call(
        name=function.name, arguments={name: as_shown(value) for name, value in function.arguments.items()}
    )
